//! Where a command's answers come from, and how they are printed.

mod daemon;
mod direct;
mod output;
mod server;

use std::cell::{Cell, OnceCell};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use sm_api::{Refusal, Request};
use sm_daemon::control::Answer;
use sm_http::remote::Remote;

use self::daemon::{LocalDaemon, NoDaemon};
pub(super) use self::direct::{Direct, host_config};
pub(super) use self::output::{SIMULATED, remark};
use super::Options;

/// One run of `rsmctl`. A command gets its replies from [`Session::ask`], and prints them with [`Session::show`].
///
/// The replies come from the manager that `--server` names, or else from a daemon on this host. If there is no daemon,
/// a request that only reads is answered by discovering the fabric in this process.
#[derive(Default)]
pub(super) struct Session {
    options: Options,
    /// Chosen once, so that a command never goes on with another daemon.
    daemon: OnceCell<Result<LocalDaemon, NoDaemon>>,
    /// Set once there has turned out to be no daemon.
    direct: OnceCell<Direct>,
    /// With `--server`, nothing else is asked.
    server: Option<Result<Remote, Refusal>>,
    was_answered: Cell<bool>,
    /// Whether the last reply came from a simulation.
    simulated: Cell<bool>,
    /// Whether the user has been told so.
    said_simulated: Cell<bool>,
    pipe_closed: Cell<bool>,
}

impl Session {
    pub fn new(options: Options) -> Session {
        Session { server: server::choose(&options), options, ..Session::default() }
    }

    /// Asks the daemon. With none, it reads the fabric itself, if that can answer the request.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        let answer = match self.direct.get() {
            Some(direct) if request.without_daemon() => direct.answer(request),
            _ => match self.ask_daemon(request) {
                Ok(answer) => answer,
                // What began on a simulation must not go on with the real fabric.
                Err(NoDaemon(absent)) if self.was_answered.get() => {
                    Err(Refusal::unreachable(format!("{absent} any more")))
                }
                Err(absent) => self.ask_fabric(request, absent),
            },
        };
        decode(&answer?)
    }

    /// Asks a daemon that manages a real fabric, if there is one.
    pub fn ask_real_daemon<T: DeserializeOwned>(&self, request: &Request) -> Option<T> {
        let reply = self.ask_daemon(request).ok()?.ok()?;
        // A simulation's reply is dropped, so the output that follows must not be marked as simulated.
        if self.simulated.take() {
            return None;
        }
        decode(&reply).ok()
    }

    fn ask_daemon(&self, request: &Request) -> Result<Answer, NoDaemon> {
        if let Some(remote) = &self.server {
            let reply = remote.as_ref().map_err(Refusal::clone).and_then(|remote| server::ask(remote, request));
            return Ok(reply.and_then(|reply| {
                self.simulated.set(reply.simulated);
                reply.result
            }));
        }
        let daemon = match self.daemon.get() {
            Some(chosen) => chosen,
            None => match LocalDaemon::choose(&self.options, request) {
                Ok(chosen) => self.daemon.get_or_init(|| chosen),
                Err(ambiguous) => return Ok(Err(ambiguous)),
            },
        };
        let reply = daemon.as_ref().map_err(NoDaemon::clone)?.ask(request)?;
        self.was_answered.set(true);
        self.simulated.set(reply.simulated);
        Ok(reply.result)
    }

    fn ask_fabric(&self, request: &Request, NoDaemon(absent): NoDaemon) -> Answer {
        if !request.without_daemon() {
            let help = "Start it with `systemctl start rsm`, or try `rsm --simulate`";
            return Err(Refusal::unreachable(format!("{absent}. {help}")));
        }
        let neither = |error| Refusal::unreachable(format!("{absent}, and the fabric cannot be read: {error}"));
        let direct = Direct::open(self.options.local_port.as_deref()).map_err(neither)?;
        let hint = if self.options.local_port.is_none() { "; -g names another port" } else { "" };
        remark(&format!("note: {absent}, so this reads the fabric through {}{hint}", direct.port()));
        self.direct.get_or_init(|| direct).answer(request)
    }
}

impl sm_api::Ask for Session {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        Session::ask(self, request)
    }

    fn remark(&self, text: &str) {
        remark(text);
    }
}

fn decode<T: DeserializeOwned>(reply: &RawValue) -> Result<T, Refusal> {
    serde_json::from_str(reply.get()).map_err(|error| {
        Refusal::unreachable(format!("the daemon's reply is not understood: {error}. Restart rsm if it was upgraded"))
    })
}
