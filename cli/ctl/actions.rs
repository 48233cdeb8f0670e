//! Acting on the manager and its links, and following what comes of it.

use rsm_text::printable;
use sm_api::{Done, Event, Events, PortAction, Request};

use super::{Outcome, Session};

#[derive(Debug, clap::Subcommand)]
pub(super) enum PortCommand {
    /// Move the routes off a link, and turn it off
    Disable(Risky),
    /// Turn a disabled port on again
    Enable(Target),
    /// Take a link down, and let it train again
    Reset(Risky),
    /// Move the routes off a link, and leave it up
    Drain(Risky),
    /// Route over a link again that was drained, or held for flapping
    Release(Target),
}

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// Either end of the cable, such as leaf01/7
    #[arg(value_name = "NODE/PORT")]
    pub port: String,
}

#[derive(Debug, clap::Args)]
pub(super) struct Risky {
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
            PortCommand::Drain(Risky { target, force }) => (PortAction::Drain, target, force),
            PortCommand::Release(target) => (PortAction::Release, target, false),
        };
        Request::Port { port, action, force }
    }
}

pub(super) fn change(session: &Session, request: &Request) -> Outcome {
    let done: Done = session.ask(request)?;
    session.warn(&done.notes);
    session.show(&done, |done| done.message.lines().map(|line| printable(line).into_owned() + "\n").collect())?;
    Ok(true)
}

pub(super) fn events(session: &Session, follow: bool) -> Outcome {
    let line = |event: &Event| {
        format!("{}  {:7}  {:16}  {}\n", event.time, event.severity, event.kind, printable(&event.message))
    };
    let mut latest: Events = session.ask(&Request::Events { after: 0, wait: false })?;
    if !follow {
        return session.show(&latest, |latest| latest.events.iter().map(line).collect()).map(|()| true);
    }
    let mut after = 0;
    loop {
        latest.events.iter().try_for_each(|event| session.show(event, line))?;
        if session.pipe_closed() {
            return Ok(true);
        }
        after = latest.events.last().map_or(after, |last| last.number);
        let started = latest.started;
        latest = session.ask(&Request::Events { after, wait: true })?;
        if latest.started != started {
            (after, latest.events) = (0, Vec::new());
        }
    }
}
