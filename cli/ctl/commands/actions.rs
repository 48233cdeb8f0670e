//! The commands that change something and get a message back: `port`, `sweep`, `reload` and `handover`.

use rsm_text::{Diagnostic, printable};
use sm_api::{Done, PortAction, Refusal, RefusalKind, Request, Serviced};

use super::arguments::OnePort;
use crate::ctl::session::remark;
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Subcommand)]
pub enum PortCommand {
    /// Move the routes off a link, and turn it off
    Disable(ForcedPort),
    /// Turn a disabled port on again
    Enable(OnePort),
    /// Take a link down, and let it train again
    Reset(ForcedPort),
    /// Move the routes off a link, a range of ports or a whole switch, and leave the links up
    ///
    /// A whole switch is then in maintenance, and raises no alarm until it is released. Under `rsm --watch` no route
    /// moves, and a drain only silences the alarms.
    Drain {
        #[command(flatten)]
        cables: Cables,
        /// Do it even if hosts depend on it
        #[arg(long)]
        force: bool,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Route again over links that were drained or avoided for flapping, and end a switch's maintenance
    Release(Cables),
    /// Stop reporting a missing cable or switch that is gone for good
    Forget(Cables),
}

#[derive(Debug, clap::Args)]
pub struct Cables {
    /// Such as spine01, leaf01/7 or leaf01/1-4,7. While a link is up, either end will do
    #[arg(value_name = "NODE[/PORTS]")]
    target: String,
    /// Why, for the record. `rsmctl status` shows it beside your name
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct ForcedPort {
    #[command(flatten)]
    target: OnePort,
    /// Do it even if it cuts hosts off
    #[arg(long)]
    force: bool,
}

pub(super) fn port(session: &Session, command: PortCommand) -> Outcome {
    let set = |action, OnePort { port }, force| change(session, &Request::Port { port, action, force });
    match command {
        PortCommand::Disable(ForcedPort { target, force }) => set(PortAction::Disable, target, force),
        PortCommand::Enable(target) => set(PortAction::Enable, target, false),
        PortCommand::Reset(ForcedPort { target, force }) => set(PortAction::Reset, target, force),
        PortCommand::Drain { cables, force, dry_run: true } => {
            super::plan::dry_run(session, &Request::PlanDrain { port: cables.target, force })
        }
        PortCommand::Drain { cables: Cables { target, reason }, force, dry_run: false } => {
            let fallback = Request::Port { port: target.clone(), action: PortAction::Drain, force };
            change_drains(session, reason.is_none().then_some(fallback), &Request::Drain { target, reason, force })
        }
        PortCommand::Release(Cables { target, reason }) => {
            let fallback = Request::Port { port: target.clone(), action: PortAction::Release, force: false };
            change_drains(session, reason.is_none().then_some(fallback), &Request::Release { target, reason })
        }
        PortCommand::Forget(Cables { target, reason }) => {
            change_drains(session, None, &Request::Forget { target, reason })
        }
    }
}

/// Sends a drain, release or forget. A daemon of release 0.1.0, as in the middle of an upgrade, does not know those
/// requests, and gets `fallback` instead.
fn change_drains(session: &Session, fallback: Option<Request>, request: &Request) -> Outcome {
    let done: Serviced = match (session.ask(request), fallback) {
        (Err(refusal), Some(fallback)) if refusal.is_of_an_unknown_request() => {
            let note = Diagnostic::warning("the daemon is of an earlier release, which takes one cable at a time");
            session.ask(&fallback).map_err(|refusal| refusal.because(&[note]))?
        }
        (done, _) => done?,
    };
    session.warn(&done.notes);
    session.show(&done, |done| format!("{}\n", printable(&done.message)))?;
    Ok(true)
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
    if !risks.is_empty() && !is_confirmed && session.is_interactive() {
        session.confirm("Hand over all the same?")?;
    }
    show(session, session.ask(&Request::Handover)?)
}

fn show(session: &Session, done: Done) -> Outcome {
    session.show(&done, |done| done.message.lines().map(|line| printable(line).into_owned() + "\n").collect())?;
    Ok(true)
}
