//! The tokens by which clients of the HTTP API are known.

use std::fmt;

use mad_wire::Guid;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Note, Refusal, RefusalKind};

/// What a token may do. Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenRole {
    /// May read, and change nothing.
    Viewer,
    /// May also change partitions.
    Tenants,
    /// May also act on ports and managers.
    Operator,
}

/// Who has sent a request over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TokenHolder {
    /// The token's name, under which its changes are recorded.
    pub name: String,
    pub role: TokenRole,
}

impl fmt::Display for TokenRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            TokenRole::Viewer => "viewer",
            TokenRole::Tenants => "tenants",
            TokenRole::Operator => "operator",
        })
    }
}

impl TokenHolder {
    pub fn require(&self, needed: TokenRole) -> Result<(), Refusal> {
        let TokenHolder { name, role } = self;
        if *role >= needed {
            return Ok(());
        }
        let message = format!("this needs the role {needed}, and the token {name} has the role {role}");
        Err(Refusal::new(RefusalKind::Denied, message))
    }
}

/// A token that is in force.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenRecord {
    pub name: String,
    pub role: TokenRole,
    /// In RFC 3339.
    pub created: String,
    pub created_by: String,
}

/// Another manager that is not known to have this one's tokens and revocations on its disk.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenLag {
    /// Of its port. Safe to print.
    pub name: String,
    pub port_guid: Guid,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenRecord>,
    pub behind: Vec<TokenLag>,
    pub notes: Vec<Note>,
}

/// It is the only reply that holds a secret, and goes only over the control socket.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TokenCreated {
    pub name: String,
    pub role: TokenRole,
    /// The secret.
    pub token: String,
    pub behind: Vec<TokenLag>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenRevoked {
    pub name: String,
    pub behind: Vec<TokenLag>,
    pub notes: Vec<Note>,
}

/// Where a manager serves HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HttpStatus {
    pub url: String,
    /// The SHA-256 of its certificate, in hexadecimal. There is none for plain HTTP.
    pub fingerprint: Option<String>,
}
