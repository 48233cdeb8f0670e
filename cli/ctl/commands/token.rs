//! `rsmctl token`.

use rsm_text::{Table, printable};
use sm_api::{Request, TokenCreated, TokenList, TokenRevoked, TokenRole};

use crate::ctl::session::remark;
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print its secret, which is shown only this once
    Create {
        /// A name for it, under which its changes are recorded
        name: String,
        /// What it may do
        #[arg(long, value_enum)]
        role: Role,
    },
    /// List the tokens that are in force
    List,
    /// Revoke a token, and name the managers that do not know that yet
    Revoke {
        /// As `rsmctl token list` shows it
        name: String,
    },
    /// Accept the listed tokens again, although a manager that cannot be reached may have revoked some
    Confirm,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Role {
    /// May read, and change nothing
    Viewer,
    /// May also change partitions
    Tenants,
    /// May also act on ports and managers
    Operator,
}

pub(super) fn run(session: &Session, command: TokenCommand) -> Outcome {
    match command {
        TokenCommand::Create { name, role } => {
            let role = match role {
                Role::Viewer => TokenRole::Viewer,
                Role::Tenants => TokenRole::Tenants,
                Role::Operator => TokenRole::Operator,
            };
            let created: TokenCreated = session.ask(&Request::TokenCreate { name, role })?;
            session.warn(&created.notes);
            // The secret alone is on standard output, for `RSM_TOKEN=$(rsmctl token create ...)`.
            session.show(&created, |created| format!("{}\n", printable(&created.token)))?;
            if !session.json() {
                remark("note: keep this secret now. rsm has only its hash, and cannot show it again");
            }
        }
        TokenCommand::Confirm => return super::actions::change(session, &Request::TokenConfirm),
        TokenCommand::List => {
            let list: TokenList = session.ask(&Request::Tokens)?;
            session.warn(&list.notes);
            session.show(&list, table)?;
        }
        TokenCommand::Revoke { name } => {
            let revoked: TokenRevoked = session.ask(&Request::TokenRevoke { name })?;
            session.warn(&revoked.notes);
            let reach = if revoked.behind.is_empty() { "" } else { ", but not yet on every manager" };
            session.show(&revoked, |revoked| format!("the token {} is revoked{reach}\n", printable(&revoked.name)))?;
        }
    }
    Ok(true)
}

fn table(list: &TokenList) -> String {
    if list.tokens.is_empty() {
        return "There are no tokens. `rsmctl token create` makes one.\n".into();
    }
    let mut table = Table::new(&["NAME", "ROLE", "CREATED", "BY"]);
    for token in &list.tokens {
        table.row(&[&token.name, &token.role, &token.created, &token.created_by]);
    }
    table.to_string()
}
