//! Counters, cables, a job's routes, and single attributes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Guid, PortNum};
use serde::{Deserialize, Serialize};
use sm_api::{
    ArbitrationTables, Ask, Attribute, CablePage, CablePort, CounterPage, Decoded, ForwardingTable, Known, PKeyTable,
    Poller, Port, PortCounters, Ports, Request, SlToVlTable, SwitchSensors, Top,
};
use sm_core::health::Job;
use utoipa::{IntoParams, ToSchema};

use super::input::Params;
use super::listings::WithDates;
use super::paging::{Cursor, Limit, Paged, Paging};
use super::{Api, Reply};
use crate::blocking::blocking;

/// Long enough for the counters to have rates.
const WATCH_FOR_RATES: Duration = Duration::from_secs(1);
const DEFAULT_ROWS: u8 = 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CountersQuery {
    /// A node, a host list, or one port as `NODE/PORT`. Without it, every port.
    node: Option<String>,
    /// Only the ports that have counted errors.
    #[serde(default)]
    errors: bool,
    /// Read the devices first. Give it for the first page only.
    #[serde(default)]
    fresh: bool,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

#[derive(Serialize, ToSchema)]
struct Counters {
    ports: Vec<PortCounters>,
    /// The ports whose devices give no counters. Any that are listed for those devices are old.
    silent: Vec<Port>,
}

/// The ports' counters, with their totals and rates, as they were last read.
#[utoipa::path(get, path = "/counters", tag = "health", params(CountersQuery),
    responses((status = 200, body = Paged<Counters>, description = "A page of `ports`.")))]
pub async fn counters(api: Api, Params(query): Params<CountersQuery>) -> Reply {
    if query.fresh {
        let node = query.node.clone();
        api.composed(move |requester| sm_api::read_counters(requester, node, None)).await?;
        api.clear_caches();
    }
    api.cached(async {
        let as_of = api.as_of().await?;
        let is_whole = query.node.is_none() && !query.errors;
        let get = api.composed(move |requester| sm_api::all_counters(requester, query.node, query.errors));
        let all: Arc<CounterPage> = if is_whole { api.whole_list("counters", get).await? } else { get.await?.into() };
        let paging = Paging { limit: query.limit, after: query.after };
        blocking(move || {
            let page = paging.page(&all.ports, as_of, |key, row| key.port(&row.port));
            Ok(page.map(|ports| Counters { ports, silent: paging.in_first_page(&all.silent) }))
        })
        .await
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CablesQuery {
    /// A node, a host list, or one port as `NODE/PORT`. Without it, every port.
    node: Option<String>,
    /// Read the devices first, which may take minutes on a large fabric. Give it for the first page only.
    #[serde(default)]
    fresh: bool,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

#[derive(Serialize, ToSchema)]
struct Cables {
    ports: Vec<CablePort>,
    switches: Vec<SwitchSensors>,
}

/// Each cable end's part, serial number, temperature, light and bit error rates, and the switches' sensors.
///
/// A value that is null is unknown: the device does not offer it, or it has not been read lately.
#[utoipa::path(get, path = "/cables", tag = "health", params(CablesQuery),
    responses((status = 200, body = Paged<Cables>, description = "A page of `ports`.")))]
pub async fn cables(api: Api, Params(query): Params<CablesQuery>) -> Reply {
    if query.fresh {
        api.ask::<()>(Request::ReadCables { name: query.node.clone() }).await?;
        api.clear_caches();
    }
    api.cached(async {
        let as_of = api.as_of().await?;
        let is_whole = query.node.is_none();
        let get = api.composed(move |requester| sm_api::all_cables(requester, query.node));
        let all: Arc<CablePage> = if is_whole { api.whole_list("cables", get).await? } else { get.await?.into() };
        let paging = Paging { limit: query.limit, after: query.after };
        blocking(move || {
            let page = paging.page(&all.ports, as_of, |key, row| key.port(&row.port));
            Ok(page.map(|ports| Cables { ports, switches: paging.in_first_page(&all.switches) }))
        })
        .await
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TopQuery {
    /// The most ports in each list. The default is 20.
    #[param(maximum = 255)]
    rows: Option<u8>,
    /// Only the links on the routes between the servers of this host list.
    hosts: Option<String>,
    /// Read the devices first.
    #[serde(default)]
    fresh: bool,
}

/// The ports by which a job's routes leave their nodes.
fn sending(traced: &Job) -> Vec<(Guid, PortNum)> {
    traced.scope.iter().flat_map(|scope| &scope.sending).map(|id| (id.node, id.port)).collect()
}

/// The busiest ports, the most congested ones, and those with the most errors.
#[utoipa::path(get, path = "/top", tag = "health", params(TopQuery),
    responses((status = 200, body = WithDates<Top>, description = "The three lists.")))]
pub async fn top(api: Api, Params(query): Params<TopQuery>) -> Reply {
    let mut traced = None;
    if query.fresh {
        let hosts = query.hosts.clone();
        let read = api.composed(move |requester| {
            let traced = hosts.map(|hosts| requester.ask::<Job>(&Request::Job { hosts })).transpose()?;
            Poller::new(requester, Ports::Named(None)).watch(None, WATCH_FOR_RATES)?;
            Ok(traced)
        });
        traced = read.await?;
        api.clear_caches();
    }
    let rows = query.rows.unwrap_or(DEFAULT_ROWS).into();
    api.cached(async {
        let as_of = api.as_of().await?;
        let request = match (traced, query.hosts) {
            (Some(traced), _) => Request::TopAmong { ports: sending(&traced), rows },
            (None, Some(hosts)) => {
                Request::TopAmong { ports: sending(&api.known(Known::Job { hosts }).await?.reply), rows }
            }
            (None, None) => Request::Top { rows },
        };
        Ok(WithDates::<Top> { reply: api.ask(request).await?, as_of })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// The job's servers, as a host list such as `gpu[01-16]`.
    #[param(example = "node0000[0-3]")]
    hosts: String,
    /// Have a standby or a watcher read the switches' tables. Without it, only the master answers.
    #[serde(default)]
    fresh: bool,
}

#[derive(Serialize, ToSchema)]
struct JobRoutes {
    #[serde(flatten)]
    job: Job,
    /// By the GUID of each node, the ports by which the routes leave it.
    #[schema(value_type = BTreeMap<String, Vec<u8>>)]
    sending: BTreeMap<Guid, Vec<PortNum>>,
    as_of: sm_api::AsOf,
}

/// The routes between the servers of a job, and the links on which they crowd.
#[utoipa::path(get, path = "/job", tag = "fabric", params(JobQuery),
    responses((status = 200, body = JobRoutes, description = "The routes.")))]
pub async fn job(api: Api, Params(JobQuery { hosts, fresh }): Params<JobQuery>) -> Reply {
    let shape = |traced: &Job, as_of| {
        let mut by_node = BTreeMap::<Guid, Vec<PortNum>>::new();
        for (node, port) in sending(traced) {
            by_node.entry(node).or_default().push(port);
        }
        Ok(JobRoutes { job: Job { scope: None, ..traced.clone() }, sending: by_node, as_of })
    };
    let fresh = fresh.then(|| Request::Job { hosts: hosts.clone() });
    api.listing(Known::Job { hosts }, fresh, shape).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AttributeQuery {
    /// A node, or a port as `NODE/PORT`.
    #[param(example = "node00001")]
    name: String,
    attribute: Attribute,
}

/// It depends on the attribute that was asked for.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the manager's own JSON")]
enum AttributeValue {
    Decoded(Decoded),
    PKeys(PKeyTable),
    Forwarding(ForwardingTable),
    SlToVl(SlToVlTable),
    Arbitration(ArbitrationTables),
}

/// Read one attribute or table from its device, as `rsmctl smquery` does.
#[utoipa::path(get, path = "/attributes", tag = "fabric", params(AttributeQuery),
    responses((status = 200, body = AttributeValue, description = "What the device holds now.")))]
pub async fn attributes(api: Api, Params(AttributeQuery { name, attribute }): Params<AttributeQuery>) -> Reply {
    api.relay(Request::Attribute { attribute, name }).await
}
