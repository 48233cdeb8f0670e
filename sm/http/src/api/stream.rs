//! The stream of events.
//!
//! Nothing is pushed to a client. Each stream looks at the manager's revisions when its connection can take more, so
//! one whose reader has stalled does no work, and learns later what it has missed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event as Message, Sse};
use jiff::Timestamp;
use rsm_text::Severity;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sm_api::{EventFilter, Events, Request, Revisions, Scope};
use tokio::time::{Instant, sleep};
use utoipa::IntoParams;

use super::input::{Params, bad_input, comma_list};
use super::{Api, Reply};
use crate::error::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Clients ask for more when they hear of a change, so they are not told in the middle of a repair, unless it is long.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    /// Only events of these kinds, such as `link_down,link_up`.
    kind: Option<String>,
    /// Only events that are at least this bad.
    severity: Option<Severity>,
    /// Only events that concern a server, a switch, a port or a list of them.
    node: Option<String>,
    /// The last id that was received. The header `Last-Event-ID` takes its place. With neither, it begins now.
    #[param(pattern = "^[0-9]+-[0-9]+$")]
    after: Option<String>,
    /// End after this many seconds. Without it, the stream goes on.
    #[param(maximum = 65535)]
    seconds: Option<u16>,
}

/// A place in the events of one run of the daemon. It displays as the id of a message.
#[derive(Clone, Copy)]
struct Position {
    /// When the daemon started, in milliseconds since 1970.
    run: u64,
    number: u64,
}

impl Position {
    fn latest(revisions: &Revisions) -> Position {
        let started = revisions.started.parse::<Timestamp>().map_or(0, Timestamp::as_millisecond);
        Position { run: started.unsigned_abs(), number: revisions.events }
    }

    fn parse(id: &str) -> Option<Position> {
        let number = |text: &str| {
            let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
            is_number.then(|| text.parse().unwrap_or(u64::MAX))
        };
        let (run, last) = id.split_once('-')?;
        Some(Position { run: number(run)?, number: number(last)? })
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.run, self.number)
    }
}

/// One client's stream. [`EventStream::next`] is called whenever the connection can take another message.
struct EventStream {
    api: Api,
    filter: EventFilter,
    /// All events up to here have been sent, are waiting, or were not wanted.
    position: Position,
    /// What the client was last told.
    told: Revisions,
    waiting: VecDeque<Message>,
    last_sent: Instant,
    /// Since when the messages have been held back because the manager is busy.
    held_since: Option<Instant>,
    ends: Option<Instant>,
    has_ended: bool,
}

fn message(name: &str, data: impl Serialize) -> Message {
    Message::default().event(name).data(json!(data).to_string())
}

impl EventStream {
    async fn next(&mut self) -> Option<Message> {
        while !self.has_ended {
            if !self.api.client.is_in_force() {
                return self.end(Error::no_token());
            }
            if let Some(message) = self.waiting.pop_front() {
                self.last_sent = Instant::now();
                return Some(message);
            }
            if self.ends.is_some_and(|ends| Instant::now() >= ends) {
                break;
            }
            sleep(POLL_INTERVAL).await;
            if let Err(error) = self.poll().await {
                return self.end(error);
            }
            if self.waiting.is_empty() && self.last_sent.elapsed() >= HEARTBEAT {
                self.waiting.push_back(message("heartbeat", json!({})).id(self.position.to_string()));
            }
        }
        None
    }

    fn end(&mut self, error: Error) -> Option<Message> {
        self.has_ended = true;
        Some(message("end", error.refusal))
    }

    /// Queues the new events, and a `changed` message if a revision has changed.
    async fn poll(&mut self) -> Result<(), Error> {
        let now = self.api.revisions().await?;
        if now.busy && self.held_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_HOLD {
            return Ok(());
        }
        self.held_since = None;
        self.take_events(&now).await?;
        let told = &self.told;
        let subjects = [
            ("role", now.role != told.role),
            ("fabric", now.fabric != told.fabric),
            ("findings", now.findings != told.findings),
            ("drains", now.drains != told.drains),
            ("partitions", now.partitions != told.partitions),
            ("counters", now.counters != told.counters),
        ];
        let what: Vec<&str> = subjects.iter().filter(|(_, differs)| *differs).map(|(subject, _)| *subject).collect();
        if !what.is_empty() {
            self.waiting.push_back(message("changed", json!({ "what": what, "revisions": now })));
        }
        self.told = now;
        Ok(())
    }

    async fn take_events(&mut self, now: &Revisions) -> Result<(), Error> {
        let after = self.position.number;
        if now.events <= after {
            return Ok(());
        }
        let recent = self.api.events_after(after, now).await?;
        if let Some(first) = recent.events.first()
            && first.number > after + 1
        {
            self.waiting.push_back(message("missed", json!({ "count": first.number - after - 1 })));
        }
        // Only the history knows what a name stands for.
        let mut at_the_node = None;
        if self.filter.scope.node.is_some() {
            let filter = EventFilter { after: Some(after), last: usize::MAX, ..self.filter.clone() };
            let found: Events = self.api.ask(Request::FindEvents(filter)).await?;
            at_the_node = Some(Vec::from_iter(found.events.iter().map(|event| event.number)));
        }
        for event in &recent.events {
            self.position.number = event.number;
            if (self.filter.kinds.is_empty() || self.filter.kinds.contains(&event.kind))
                && self.filter.severity.is_none_or(|least| event.severity <= least)
                && at_the_node.as_ref().is_none_or(|numbers| numbers.contains(&event.number))
            {
                self.waiting.push_back(message("event", event).id(self.position.to_string()));
            }
        }
        Ok(())
    }
}

/// Follow the events, as server-sent events whose data is JSON.
///
/// - `hello` comes first, with the `Revisions`.
/// - `event` has an `Event`.
/// - `changed` has the `revisions`, and in `what` those of `role`, `fabric`, `findings`, `drains`, `partitions` and
///   `counters` that may have changed. The filters do not apply to it.
/// - `restarted` says that the id was of an earlier run or of another manager. This run's events follow.
/// - `missed` has the `count` of events that are no longer in memory. `/events` may have them.
/// - `heartbeat` comes after 10 seconds of silence.
/// - `end` has a `Refusal`, as when the token has been revoked, and is the last.
#[utoipa::path(get, path = "/events/stream", tag = "history", params(StreamQuery),
    responses((status = 200, content_type = "text/event-stream", description = "The stream.")))]
pub async fn event_stream(api: Api, headers: HeaderMap, Params(query): Params<StreamQuery>) -> Reply {
    let id = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default()).or(query.after.as_deref());
    let wrong_id = || bad_input("after: give the id of a message, such as 1772402400000-17");
    let resumed = id.map(|id| Position::parse(id).ok_or_else(wrong_id)).transpose()?;
    let filter = EventFilter {
        scope: Scope { node: query.node, ..Scope::default() },
        kinds: comma_list(query.kind.as_deref()),
        severity: query.severity,
        ..EventFilter::default()
    };
    let now = api.revisions().await?;
    if filter.scope.node.is_some() || !filter.kinds.is_empty() {
        // A misspelt name is refused now, so that it does not pass for a quiet fabric.
        let scope = Scope { since: Some(sm_api::Moment::Ago(Duration::ZERO)), ..filter.scope.clone() };
        api.ask::<Events>(Request::FindEvents(EventFilter { scope, ..filter.clone() })).await?;
    }

    let latest = Position::latest(&now);
    let is_of_another_run = resumed.is_some_and(|it| it.run != latest.run || it.number > latest.number);
    let position = if is_of_another_run { Position { number: 0, ..latest } } else { resumed.unwrap_or(latest) };
    // A client that is cut off after `hello` must still hear of the restart, so `hello` repeats the id that it gave.
    let mut waiting = VecDeque::from([message("hello", &now).id(resumed.unwrap_or(latest).to_string())]);
    if is_of_another_run {
        waiting.push_back(message("restarted", json!({ "started": now.started })).id(position.to_string()));
    }
    let mut stream = EventStream {
        api,
        filter,
        position,
        told: now.clone(),
        waiting,
        last_sent: Instant::now(),
        held_since: None,
        ends: query.seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
        has_ended: false,
    };
    stream.take_events(&now).await?;
    let messages = futures_util::stream::unfold(stream, |mut stream| async move {
        Some((Ok::<_, Infallible>(stream.next().await?), stream))
    });
    // nginx would otherwise hold the messages back until its buffer is full.
    Ok(([("x-accel-buffering", "no")], Sse::new(messages)).into_response())
}
