//! Talking to a manager on another machine, for `--server`.

use std::time::Instant;

use sm_api::{Refusal, RefusalKind, Reply, Request};
use sm_http::remote::{Answer, Failure, Hop, Remote, Trust};

use super::daemon::BUSY_TIMEOUT;
use crate::ctl::Options;

const BUSY_PAUSE: std::time::Duration = std::time::Duration::from_millis(250);
const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;

/// A variable that is set to nothing counts as unset.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

/// `None` if the command is for this machine.
pub fn choose(options: &Options) -> Option<Result<Remote, Refusal>> {
    given(&options.server).map(|url| connect(options, url).map_err(Refusal::usage))
}

fn connect(options: &Options, url: &str) -> Result<Remote, String> {
    // RSM_SOCKET gives way, but a flag shows that the user means a local daemon.
    let names_socket =
        options.socket.as_ref().map(|path| path.as_os_str()) != std::env::var_os("RSM_SOCKET").as_deref();
    if names_socket || options.local_port.is_some() {
        return Err("--socket and -g are for this machine, but --server or RSM_SERVER names another".into());
    }
    let trust = match (given(&options.fingerprint), given(&options.ca_file)) {
        (Some(_), Some(_)) => return Err("give a fingerprint or a CA file, not both".into()),
        (Some(fingerprint), None) => Trust::fingerprint(fingerprint)?,
        (None, Some(file)) => Trust::File(file.into()),
        (None, None) => Trust::System,
    };
    // There is no flag for it, since other users can read a command line.
    let secret = std::env::var("RSM_TOKEN").unwrap_or_default();
    if secret.is_empty() {
        return Err("--server needs a token in RSM_TOKEN. `rsmctl token create` makes one, on a manager's host".into());
    }
    Remote::new(url, trust, &secret, Hop::First)
}

pub fn ask(remote: &Remote, request: &Request) -> Result<Reply, Refusal> {
    let start = Instant::now();
    let url = remote.url();
    loop {
        let Answer { status, reply } = remote.ask(request).map_err(|failure| match failure {
            Failure::NotSent(cause) => Refusal::unreachable(format!("cannot connect to {url}: {cause}")),
            Failure::Unanswered(cause) => Refusal::unreachable(format!("{url} did not answer: {cause}")),
        })?;
        match reply.result.as_ref().map_err(|refusal| refusal.kind) {
            Err(RefusalKind::Busy) if start.elapsed() < BUSY_TIMEOUT => std::thread::sleep(BUSY_PAUSE),
            // A wrong token exits with 3, so that a script does not mistake it for a failed check.
            Err(kind) if status == UNAUTHORIZED || (kind == RefusalKind::Denied && status != FORBIDDEN) => {
                return Err(Refusal::unreachable(format!("{url} does not take the token in RSM_TOKEN")));
            }
            _ => return Ok(reply),
        }
    }
}
