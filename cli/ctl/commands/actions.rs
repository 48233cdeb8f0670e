//! Acting on the manager and its links.

use rsm_text::printable;
use sm_api::{Done, PortAction, Refusal, RefusalKind, Request};

use crate::ctl::session::remark;
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Subcommand)]
pub enum PortCommand {
    /// Move the routes off a link, and turn it off
    Disable(Risky),
    /// Turn a disabled port on again
    Enable(Target),
    /// Take a link down, and let it train again
    Reset(Risky),
    /// Move the routes off a link, and leave it up
    Drain {
        #[command(flatten)]
        risky: Risky,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Route over a link again that was drained, or held for flapping
    Release(Target),
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// Such as leaf01/7. While the link is up, either end will do
    #[arg(value_name = "NODE/PORT")]
    pub port: String,
}

#[derive(Debug, clap::Args)]
pub struct Risky {
    #[command(flatten)]
    target: Target,
    /// Do it even if it cuts hosts off
    #[arg(long)]
    force: bool,
}

impl PortCommand {
    pub fn request(self) -> Request {
        let (action, Target { port }, force) = match self {
            PortCommand::Disable(Risky { target, force }) => (PortAction::Disable, target, force),
            PortCommand::Enable(target) => (PortAction::Enable, target, false),
            PortCommand::Reset(Risky { target, force }) => (PortAction::Reset, target, force),
            PortCommand::Drain { risky, dry_run: false } => (PortAction::Drain, risky.target, risky.force),
            PortCommand::Drain { risky, dry_run: true } => {
                return Request::PlanDrain { port: risky.target.port, force: risky.force };
            }
            PortCommand::Release(target) => (PortAction::Release, target, false),
        };
        Request::Port { port, action, force }
    }
}

pub(super) fn change(session: &Session, request: &Request) -> Outcome {
    let done: Done = session.ask(request)?;
    session.warn(&done.notes);
    show(session, done)
}

pub(super) fn handover(session: &Session, is_confirmed: bool) -> Outcome {
    let risks = match session.ask::<Done>(&Request::HandoverRisks) {
        // The daemon is of an earlier release, as in the middle of an upgrade.
        Err(Refusal { kind: RefusalKind::Usage, .. }) => Vec::new(),
        risks => risks?.notes,
    };
    for risk in &risks {
        remark(&risk.rendered);
    }
    if !risks.is_empty() && !is_confirmed && session.can_ask() {
        session.confirm("Hand over all the same?")?;
    }
    show(session, session.ask(&Request::Handover)?)
}

fn show(session: &Session, done: Done) -> Outcome {
    session.show(&done, |done| done.message.lines().map(|line| printable(line).into_owned() + "\n").collect())?;
    Ok(true)
}
