//! Choosing among the daemons on this host, and talking to one over its control socket.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mad_io::{LocalPort, umad};
use sm_api::{Daemons, Refusal, RefusalKind, Reply, Request};

use super::decode;
use crate::ctl::Options;

/// How long to keep asking a daemon that has too many connections.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A daemon on this host, known by the path of its control socket. Each request makes a new connection.
pub struct LocalDaemon(PathBuf);

/// The message that there is no daemon to ask. It is no error yet, since some commands can do without one.
#[derive(Clone)]
pub struct NoDaemon(pub String);

impl LocalDaemon {
    /// Finds the daemon that the options mean. The outer error says that there are several, among which it will not
    /// guess.
    pub fn choose(options: &Options, request: &Request) -> Result<Result<LocalDaemon, NoDaemon>, Refusal> {
        let mut daemons = options.socket.clone().map_or_else(Daemons::find, Daemons::named);
        let mut absent = String::from("no rsm daemon runs");
        if let Some(wanted) = &options.local_port {
            let mut others = Vec::new();
            daemons.retain(|socket| LocalDaemon::is_on(socket, wanted, &mut others));
            absent = format!("no rsm daemon is known on {wanted}");
            absent.extend(others.iter().map(|other| format!(" ({other})")));
        }
        Ok(daemons.choose(request.is_for_owner())?.map(LocalDaemon).ok_or(NoDaemon(absent)))
    }

    /// Whether the daemon on this socket runs on the `wanted` port. If not, `others` gets what to tell the user of it.
    fn is_on(socket: &Path, wanted: &str, others: &mut Vec<String>) -> bool {
        let Ok(reply) = LocalDaemon(socket.into()).ask(&Request::LocalPort) else { return false };
        let port = reply.result.and_then(|port| decode(&port));
        match port.map(|(device, number, guid)| LocalPort { device, number, guid }) {
            Ok(port) if port.is_named(wanted) || umad::guids_named(wanted).contains(&port.guid) => return true,
            Ok(port) => others.push(format!("one is on {port}")),
            Err(refusal) => others.push(refusal.message),
        }
        false
    }

    pub fn ask(&self, request: &Request) -> Result<Reply, NoDaemon> {
        let name = self.0.display();
        let start = Instant::now();
        let failed = |message: String| Ok(Reply { simulated: false, result: Err(Refusal::unreachable(message)) });
        loop {
            let stream = match UnixStream::connect(&self.0) {
                Ok(stream) => stream,
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    return Err(NoDaemon(format!("no rsm daemon listens on {name}")));
                }
                Err(error) => return failed(format!("cannot connect to {name}: {error}")),
            };
            match sm_api::exchange(stream, request, request.timeout()) {
                Ok(Reply { result: Err(Refusal { kind: RefusalKind::Busy, .. }), .. })
                    if start.elapsed() < BUSY_TIMEOUT => {}
                Ok(reply) => return Ok(reply),
                Err(error) => {
                    return failed(format!(
                        "the daemon on {name} did not answer: {}",
                        describe_failure(&error, request)
                    ));
                }
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

fn describe_failure(error: &io::Error, request: &Request) -> String {
    let cause = match error.kind() {
        ErrorKind::WouldBlock => format!("nothing came in {} s", request.timeout().as_secs()),
        _ => error.to_string(),
    };
    if request.effect().is_change() { cause + ". The change may or may not have been made" } else { cause }
}
