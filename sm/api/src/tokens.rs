//! The tokens by which clients of the HTTP API are known.

use serde::{Deserialize, Serialize};

/// What a token may do. Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TokenHolder {
    /// The token's name, under which its changes are recorded.
    pub name: String,
    pub role: TokenRole,
}
