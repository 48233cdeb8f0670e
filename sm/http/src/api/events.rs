//! What the history has on record.

use jiff::Timestamp;
use rsm_text::Severity;
use serde::{Deserialize, Serialize};
use sm_api::{Event, EventFilter, Events, Moment, Request, Scope, Timeline};
use utoipa::{IntoParams, ToSchema};

use super::input::{Params, Time, bad_input, comma_list};
use super::paging::{Cursor, Limit};
use super::{Api, Reply};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    since: Option<Time>,
    until: Option<Time>,
    /// Only these kinds, such as `link_down,link_up`.
    kind: Option<String>,
    /// Only those that are at least this bad.
    severity: Option<Severity>,
    /// Only those that concern a server, a switch, a port or a list of them, even if it is gone.
    node: Option<String>,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

#[derive(Serialize, ToSchema)]
struct EventPage {
    #[serde(flatten)]
    found: Events,
    /// What to give as `after` for the page of earlier events. `None` if there are none.
    #[schema(value_type = Option<String>)]
    next: Option<Cursor>,
}

/// Where a page of events ends. Events of earlier runs have no numbers, and many may share a millisecond.
#[derive(Clone, Copy)]
struct Boundary {
    millisecond: i64,
    /// How many of that millisecond's events the earlier pages have listed. They are its latest ones.
    listed: u32,
}

impl Boundary {
    fn read(cursor: &Cursor) -> Option<Boundary> {
        let (time, listed) = cursor.0.split_first_chunk()?;
        Some(Boundary { millisecond: i64::from_be_bytes(*time), listed: u32::from_be_bytes(listed.try_into().ok()?) })
    }

    fn cursor(self) -> Cursor {
        Cursor([&self.millisecond.to_be_bytes()[..], &self.listed.to_be_bytes()].concat())
    }
}

fn millisecond(event: &Event) -> i64 {
    event.time.parse::<Timestamp>().map_or(0, Timestamp::as_millisecond)
}

/// What has happened, also before a restart.
///
/// The first page has the latest events, and each page is oldest first. `unrecorded` names the times of which the
/// history does not know everything.
#[utoipa::path(get, path = "/events", tag = "history", params(EventsQuery),
    responses((status = 200, body = EventPage, description = "A page of `events`.")))]
pub async fn events(api: Api, Params(query): Params<EventsQuery>) -> Reply {
    let wrong_cursor = || bad_input("after: give the `next` of the page of events before");
    let boundary = query.after.map(|cursor| Boundary::read(&cursor).ok_or_else(wrong_cursor)).transpose()?;
    let listed = boundary.map_or(0, |boundary| boundary.listed as usize);
    let until = boundary.map(|boundary| Moment::At(boundary.millisecond)).or(query.until.map(|time| time.0));
    let filter = EventFilter {
        scope: Scope { since: query.since.map(|time| time.0), until, node: query.node, hosts: None },
        kinds: comma_list(query.kind.as_deref()),
        severity: query.severity,
        last: Limit::or_default(query.limit) + listed,
        after: None,
    };
    api.cached(async {
        let mut found: Events = api.ask(Request::FindEvents(filter)).await?;
        let oldest = found.events.first().map(millisecond).unwrap_or_default();
        let of_that_time = found.events.iter().take_while(|event| millisecond(event) == oldest).count();
        found.events.truncate(found.events.len().saturating_sub(listed));
        let has_next = found.has_earlier && !found.events.is_empty();
        let next = has_next.then(|| Boundary { millisecond: oldest, listed: of_that_time as u32 }.cursor());
        Ok(EventPage { found, next })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// A server, a switch, a port or a list of them, even if it is gone. Without it, the whole fabric.
    node: Option<String>,
    /// In place of `node`: the servers of this host list, and the ways between them.
    hosts: Option<String>,
    since: Option<Time>,
    until: Option<Time>,
}

/// What happened at a place, and when: findings, events, errors, traffic and cables.
#[utoipa::path(get, path = "/history", tag = "history", params(HistoryQuery),
    responses((status = 200, body = Timeline, description = "What is on record, and what is not.")))]
pub async fn history(api: Api, Params(query): Params<HistoryQuery>) -> Reply {
    if query.node.is_some() && query.hosts.is_some() {
        return Err(bad_input("give `node` or `hosts`, and not both"));
    }
    let since = query.since.map(|time| time.0);
    let until = query.until.map(|time| time.0);
    let request = Request::Timeline(Scope { since, until, node: query.node, hosts: query.hosts });
    api.cached(api.ask::<Box<serde_json::value::RawValue>>(request)).await
}
