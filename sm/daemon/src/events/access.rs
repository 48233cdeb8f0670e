//! What is done to tokens, and with them.

use std::fmt;

use rsm_text::{count, printable};
use serde_json::{Value, json};
use sm_api::TokenRole;

use super::Level;

/// None of them holds a secret.
#[derive(Clone, Debug, PartialEq)]
pub enum AccessEvent {
    TokenCreated {
        name: String,
        role: TokenRole,
        by: String,
    },
    TokenRevoked {
        name: String,
        by: String,
    },
    /// Tokens that an absent manager may have revoked are taken again.
    TokensConfirmed {
        by: String,
    },
    /// A change that came over HTTP was made.
    Changed {
        token: String,
        command: String,
    },
    /// It was refused or failed. `omitted` counts the token's earlier ones that have no event.
    Failed {
        token: String,
        command: String,
        cause: String,
        omitted: usize,
    },
}

impl AccessEvent {
    pub(super) fn kind_and_level(&self) -> (&'static str, Level) {
        match self {
            Self::TokenCreated { .. } | Self::TokenRevoked { .. } | Self::TokensConfirmed { .. } => {
                ("token", Level::Info)
            }
            Self::Changed { .. } | Self::Failed { .. } => ("request", Level::Info),
        }
    }

    pub(super) fn fields(&self) -> Value {
        match self {
            Self::TokenCreated { name, role, by } => {
                json!({ "action": "create", "name": name, "role": role, "by": by })
            }
            Self::TokenRevoked { name, by } => json!({ "action": "revoke", "name": name, "by": by }),
            Self::TokensConfirmed { by } => json!({ "action": "confirm", "by": by }),
            Self::Changed { token, command } => json!({ "name": token, "command": command, "done": true }),
            Self::Failed { token, command, cause, omitted } => {
                json!({ "name": token, "command": command, "done": false, "cause": cause, "omitted": omitted })
            }
        }
    }
}

impl fmt::Display for AccessEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = match self {
            Self::TokenCreated { name, role, by } => format!("the token {name} was made with the role {role}, by {by}"),
            Self::TokenRevoked { name, by } => format!("the token {name} was revoked, by {by}"),
            Self::TokensConfirmed { by } => format!("the tokens that were in doubt are confirmed, by {by}"),
            Self::Changed { token, command } => format!("`{command}` was done, by token {token}"),
            Self::Failed { token, command, cause, omitted: 0 } => {
                format!("`{command}` by token {token} failed: {cause}")
            }
            Self::Failed { token, command, cause, omitted } => {
                let others = count(*omitted, "earlier failure");
                format!("`{command}` by token {token} failed, after {others} not logged here: {cause}")
            }
        };
        f.write_str(&printable(&message))
    }
}
