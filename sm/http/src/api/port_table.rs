//! The table of cables and ports, which is filtered, searched, sorted and paged here so that a client need not hold it.

use mad_wire::{Guid, PortNum};
use serde::Deserialize;
use sm_api::{Known, PortEnd, PortRow, PortTable};
use utoipa::{IntoParams, ToSchema};

use super::input::{Params, Search, hex, names_of};
use super::listings::Place;
use super::paging::{Cursor, Limit, Paged, Paging};
use super::{Api, Reply};

/// Which rows to list. `cabled` is all but the empty ports. `faults` has those that are not Active, are avoided, or have
/// an alarm or a finding. `down` has those that are not Active. `errors` has those that have counted any.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PortFilter)]
pub enum Show {
    #[default]
    Cabled,
    All,
    Faults,
    Drained,
    Down,
    Errors,
}

impl Show {
    fn has(self, row: &PortRow) -> bool {
        let is_empty = row.ends.len() == 1 && row.state == "Down";
        let is_down = !is_empty && row.state != "Active";
        let has_alarm = row.ends.iter().any(|end| !end.alarms.is_empty());
        match self {
            Show::Cabled => !is_empty,
            Show::All => true,
            Show::Faults => is_down || has_alarm || row.severity.is_some() || (!is_empty && row.avoided.is_some()),
            Show::Drained => row.avoided.as_deref() == Some("drained"),
            Show::Down => is_down,
            Show::Errors => row.ends.iter().any(|end| end.errors.is_some_and(|count| count > 0)),
        }
    }
}

/// What to sort by. A cable has the value of its worse end, and its errors are those of both. `ber` is the bit error
/// rate after all correction, and among equals the one before.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PortColumn)]
pub enum Column {
    #[default]
    Name,
    State,
    Rate,
    Load,
    Wait,
    Errors,
    Ber,
    Temperature,
    RxPower,
    Severity,
}

impl Column {
    /// `None` if the row's value is unknown.
    fn key(self, row: &PortRow, first: &PortEnd) -> Option<Cursor> {
        let values = |value: fn(&PortEnd) -> Option<f64>| row.ends.iter().filter_map(value);
        let highest = |value| values(value).reduce(f64::max);
        let key = Cursor::default();
        Some(match self {
            Column::Name => key.port(&first.port),
            Column::State => key.name(&row.state).name(row.avoided.as_deref().unwrap_or_default()),
            Column::Rate => key.real(row.rate_gbps?),
            Column::Load => key.real(highest(|end| end.load)?),
            Column::Wait => key.real(highest(|end| end.xmit_wait_per_second)?),
            Column::Errors => key.number(row.ends.iter().filter_map(|end| end.errors).reduce(u64::saturating_add)?),
            Column::Ber => key.real(highest(|end| end.symbol_ber)?).real(highest(|end| end.raw_ber).unwrap_or(0.0)),
            Column::Temperature => key.real(highest(|end| end.temperature_celsius)?),
            Column::RxPower => key.real(values(|end| end.rx_power_dbm).reduce(f64::min)?),
            // An error is the highest, as the largest count of errors is.
            Column::Severity => key.byte(row.severity? as u8).reversed(),
        })
    }
}

/// Rows whose value is unknown come last in both orders.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SortOrder)]
pub enum Order {
    #[default]
    Asc,
    Desc,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PortsQuery {
    /// Words that must all be in its names, GUIDs, state, speed, parts or serial numbers.
    q: Option<String>,
    /// Only the rows of the node with this GUID, whose end then comes first.
    #[serde(default, deserialize_with = "hex")]
    guid: Option<Guid>,
    /// Only the row of this port of that node.
    port: Option<PortNum>,
    /// The default is `cabled`, or `all` if a `port` is named.
    show: Option<Show>,
    sort: Option<Column>,
    order: Option<Order>,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

fn text_of(row: &PortRow) -> String {
    let mut text: String = row.ends.iter().map(|end| names_of(&end.port)).collect();
    let of_modules = row.ends.iter().flat_map(|end| end.part.iter().chain(&end.serial).chain(&end.alarms));
    for word in of_modules.chain([&row.state]).chain(&row.speed).chain(&row.avoided) {
        text += word;
        text.push(' ');
    }
    text
}

/// Every cable and port, with its state, load, errors and module as they were last read.
#[utoipa::path(get, path = "/ports", tag = "fabric", params(PortsQuery),
    responses((status = 200, body = Paged<PortTable>, description = "A page of `ports`.")))]
pub async fn ports(api: Api, Params(query): Params<PortsQuery>) -> Reply {
    let place = Place::new(query.guid, query.port)?;
    if let Some(place) = place {
        place.check_known(&api).await?;
    }
    let show = query.show.unwrap_or(if query.port.is_some() { Show::All } else { Show::Cabled });
    let search = Search::new(query.q.as_deref())?;
    let paging = Paging { limit: query.limit, after: query.after };
    // The index of the end that comes first, or `None` if the row is elsewhere.
    let first_end = move |row: &PortRow| row.ends.iter().position(|end| place.is_none_or(|it| it.has(&end.port)));
    let key = move |key: Cursor, row: &PortRow| {
        let first = &row.ends[first_end(row).unwrap_or(0)];
        // The first byte puts the rows whose value is unknown last.
        let mut key = match (query.sort.unwrap_or_default().key(row, first), query.order.unwrap_or_default()) {
            (Some(value), Order::Asc) => key.byte(0).append(value),
            (Some(value), Order::Desc) => key.byte(0).append(value.reversed()),
            (None, _) => key.byte(1),
        };
        key = key.port(&first.port);
        // A port that has been recabled is in two rows: its cable's, and that of the cable which is missing. Only both
        // ends tell those apart.
        for end in &row.ends {
            key = key.number(end.port.guid.0).byte(end.port.port.0);
        }
        key
    };
    let shape = move |table: &PortTable, as_of| {
        let is_wanted = |row: &&PortRow| first_end(row).is_some() && show.has(row) && search.finds(|| text_of(row));
        let mut page = paging.page(table.ports.iter().filter(is_wanted), as_of, key);
        for row in &mut page.reply {
            let first = first_end(row).unwrap_or(0);
            row.ends.swap(0, first);
        }
        Ok(page.map(|rows| PortTable { ports: rows }))
    };
    api.listing(Known::Ports, None, shape).await
}
