//! The record of the changes that come over HTTP.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use sm_api::{Refusal, Request};
use tokio::time::Instant;

use crate::events::{AccessEvent, Event, Events};

/// How many of one token's failures get an event in each [`WINDOW`].
const FAILURES_RECORDED: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);
/// In bytes, of a command and of a cause.
const LONGEST_TEXT: usize = 300;

/// One token's recent failures.
struct Failures {
    since: Instant,
    recorded: usize,
    omitted: usize,
}

/// A change that is about to be tried.
pub(super) struct Attempt {
    token: String,
    command: String,
    /// If the change is made, the history of the partitions or another event names the token, so it needs none here.
    is_recorded_elsewhere: bool,
}

fn shortened(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(LONGEST_TEXT)];
    if shown.len() < text.len() { format!("{shown}...") } else { shown.into() }
}

impl Attempt {
    /// `route` is the method and the path.
    pub fn of_route(route: &str, token: &str) -> Attempt {
        Attempt { token: token.into(), command: shortened(route), is_recorded_elsewhere: false }
    }

    /// `None` if the request changes nothing.
    pub fn of(request: &Request, token: &str) -> Option<Attempt> {
        if !request.effect().is_change() {
            return None;
        }
        let is_recorded_elsewhere = matches!(
            request,
            Request::PartitionsEdit(_)
                | Request::Drain { .. }
                | Request::Release { .. }
                | Request::Forget { .. }
                | Request::TokenRevoke { .. }
        );
        let command = match request {
            // A revocation that fails may have a secret in the place of the name.
            Request::TokenRevoke { .. } => "token revoke".into(),
            _ => shortened(&request.command()),
        };
        Some(Attempt { token: token.into(), command, is_recorded_elsewhere })
    }
}

/// Records an event for each change that a token makes or is refused. It limits those for refusals, so that one client
/// cannot flood the log.
pub(super) struct Audit {
    events: Events,
    /// By the token's name.
    failures: Mutex<HashMap<String, Failures>>,
}

impl Audit {
    pub fn new(events: Events) -> Audit {
        Audit { events, failures: Mutex::default() }
    }

    pub fn record(&self, Attempt { token, command, is_recorded_elsewhere }: Attempt, refusal: Option<&Refusal>) {
        let event = match refusal {
            None if is_recorded_elsewhere => return,
            None => AccessEvent::Changed { token, command },
            Some(refusal) => {
                let Some(omitted) = self.admit_failure(&token) else { return };
                AccessEvent::Failed { token, command, cause: shortened(&refusal.message), omitted }
            }
        };
        self.events.record(Event::Access(event));
    }

    /// If this failure is to have an event, how many before it had none.
    fn admit_failure(&self, token: &str) -> Option<usize> {
        let mut all = self.failures.lock();
        let failures = all.entry(token.into()).or_insert(Failures { since: Instant::now(), recorded: 0, omitted: 0 });
        if failures.since.elapsed() > WINDOW {
            failures.since = Instant::now();
            failures.recorded = 0;
        }
        if failures.recorded == FAILURES_RECORDED {
            failures.omitted += 1;
            return None;
        }
        failures.recorded += 1;
        Some(std::mem::take(&mut failures.omitted))
    }
}
