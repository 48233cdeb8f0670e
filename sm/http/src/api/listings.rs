//! The standing findings, and what the fabric is made of.

use mad_wire::{Guid, PortNum};
use rsm_text::Severity;
use serde::{Deserialize, Serialize};
use sm_api::{
    AsOf, Findings, Groups, Known, Link, Links, Map, Nodes, Port, PortTable, Request, Servers, StandingFinding,
};
use sm_core::health::Kind;
use utoipa::{IntoParams, ToSchema};

use super::call::json;
use super::input::{Nothing, Params, Search, bad_input, comma_list, hex, names_of};
use super::paging::{Cursor, Limit, Paged, Paging};
use super::{Api, Reply};
use crate::error::Error;

/// A reply, and how old it is.
#[derive(Serialize, ToSchema)]
pub struct WithDates<T> {
    #[serde(flatten)]
    pub reply: T,
    pub as_of: AsOf,
}

/// The node or the port that a list is narrowed to.
#[derive(Clone, Copy)]
pub struct Place {
    guid: Guid,
    port: Option<PortNum>,
}

impl Place {
    pub fn new(guid: Option<Guid>, port: Option<PortNum>) -> Result<Option<Place>, Error> {
        if guid.is_none() && port.is_some() {
            return Err(bad_input("`port` needs the `guid` of its node"));
        }
        Ok(guid.map(|guid| Place { guid, port }))
    }

    /// A misspelt GUID must not read as a node with no faults.
    pub async fn check_known(self, api: &Api) -> Result<(), Error> {
        let table = api.known::<PortTable>(Known::Ports).await?;
        let mut ends = table.reply.ports.iter().flat_map(|row| &row.ends);
        if ends.any(|end| end.port.guid == self.guid) {
            return Ok(());
        }
        Err(Error::not_found(format!("no node has the GUID {}", self.guid)))
    }

    pub fn has(self, port: &Port) -> bool {
        port.guid == self.guid && self.port.is_none_or(|number| number == port.port)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FindingsQuery {
    /// Only those that are at least this bad.
    severity: Option<Severity>,
    /// Only these kinds, such as `missing_cable,slow_link`.
    kind: Option<String>,
    /// Only those that name the node with this GUID.
    #[serde(default, deserialize_with = "hex")]
    guid: Option<Guid>,
    /// Only those that name this port of that node.
    port: Option<PortNum>,
    /// Words that must all be in its message, its kind or the names of its ports.
    q: Option<String>,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

fn kind_named(name: &str) -> Kind {
    serde_json::from_value(name.into()).unwrap_or(Kind::Unknown)
}

/// The faults that the manager found when it last examined the fabric, worst first.
///
/// It starts no examination. An empty list means no faults only if `current` is true. The counts are those of all
/// findings, whatever the filters.
#[utoipa::path(get, path = "/findings", tag = "health", params(FindingsQuery),
    responses((status = 200, body = Paged<Findings>, description = "A page of `list`.")))]
pub async fn findings(api: Api, Params(query): Params<FindingsQuery>) -> Reply {
    let kinds = comma_list(query.kind.as_deref());
    if let Some(unknown) = kinds.iter().find(|kind| kind_named(kind) == Kind::Unknown) {
        return Err(bad_input(format!("kind: no finding is of the kind `{unknown}`")));
    }
    let place = Place::new(query.guid, query.port)?;
    if let Some(place) = place {
        place.check_known(&api).await?;
    }
    let search = Search::new(query.q.as_deref())?;
    let paging = Paging { limit: query.limit, after: query.after };
    let is_wanted = move |StandingFinding { finding, .. }: &StandingFinding| {
        let ports = || finding.ports.iter().map(names_of).collect::<String>();
        query.severity.is_none_or(|least| finding.severity <= least)
            && (kinds.is_empty() || kinds.contains(&finding.kind))
            && place.is_none_or(|place| finding.ports.iter().any(|port| place.has(port)))
            && search.finds(|| format!("{} {} {}", finding.kind, finding.message, ports()))
    };
    let shape = move |all: &Findings, as_of| {
        let page = paging.page(all.list.iter().filter(|it| is_wanted(it)), as_of, |key, it| {
            key.byte(it.finding.severity as u8).byte(kind_named(&it.finding.kind) as u8).text(&it.key)
        });
        Ok(page.map(|list| Findings { list, ..*all }))
    };
    api.listing(Known::Findings, None, shape).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Words that must all be in its names or GUIDs.
    q: Option<String>,
    /// Have a standby or a watcher read the fabric first. A master is always up to date.
    #[serde(default)]
    fresh: bool,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

/// The switches and adapters: switches first, and then by name.
#[utoipa::path(get, path = "/nodes", tag = "fabric", params(ListQuery),
    responses((status = 200, body = Paged<Nodes>, description = "A page of `nodes`.")))]
pub async fn nodes(api: Api, Params(query): Params<ListQuery>) -> Reply {
    let search = Search::new(query.q.as_deref())?;
    let paging = Paging { limit: query.limit, after: query.after };
    let shape = move |all: &Nodes, as_of| {
        let found = all.nodes.iter().filter(|node| search.finds(|| names_of(&node.port(PortNum::MANAGEMENT))));
        let page =
            paging.page(found, as_of, |key, node| key.byte(node.kind as u8).port(&node.port(PortNum::MANAGEMENT)));
        Ok(page.map(|found| Nodes { nodes: found }))
    };
    api.listing(Known::Nodes, query.fresh.then_some(Request::Nodes), shape).await
}

/// The cables that have a link, with their state, rate and MTU.
#[utoipa::path(get, path = "/links", tag = "fabric", params(ListQuery),
    responses((status = 200, body = Paged<Links>, description = "A page of `links`.")))]
pub async fn links(api: Api, Params(query): Params<ListQuery>) -> Reply {
    let search = Search::new(query.q.as_deref())?;
    let paging = Paging { limit: query.limit, after: query.after };
    let shape = move |all: &Links, as_of| {
        let is_found = |link: &&Link| search.finds(|| link.ports.iter().map(names_of).collect());
        let page = paging.page(all.links.iter().filter(is_found), as_of, |key, link| key.port(&link.ports[0]));
        let mut loose_ports = paging.in_first_page(&all.loose_ports);
        loose_ports.retain(|loose| search.finds(|| names_of(&loose.port)));
        Ok(page.map(|found| Links { links: found, loose_ports }))
    };
    api.listing(Known::Links, query.fresh.then_some(Request::Links), shape).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ServersQuery {
    /// Only the servers of this host list, such as `gpu[01-16]`.
    hosts: Option<String>,
    /// Words that must all be in the names of its adapters or leaves.
    q: Option<String>,
    /// Only those that lack a rail, or have a port that is not Active or is on the wrong leaf.
    #[serde(default)]
    faults: bool,
    /// Have a standby or a watcher read the fabric first. A master is always up to date.
    #[serde(default)]
    fresh: bool,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

fn has_faults(server: &sm_api::Server) -> bool {
    server.ports.is_empty()
        || !server.missing_rails.is_empty()
        || server.ports.iter().any(|port| port.belongs_on.is_some() || port.disputed || port.state != "Active")
}

/// The servers by name, with their adapters, rails and leaves.
///
/// A rail is the adapters that have one place in each of the similar servers, and a leaf is the switch that they go to.
#[utoipa::path(get, path = "/servers", tag = "fabric", params(ServersQuery),
    responses((status = 200, body = Paged<Servers>, description = "A page of `servers`.")))]
pub async fn servers(api: Api, Params(query): Params<ServersQuery>) -> Reply {
    let search = Search::new(query.q.as_deref())?;
    let paging = Paging { limit: query.limit, after: query.after };
    let is_wanted = move |server: &sm_api::Server| {
        let ports = server.ports.iter().flat_map(|port| std::iter::once(&port.port).chain(&port.leaf));
        (!query.faults || has_faults(server))
            && search.finds(|| ports.map(names_of).chain(server.name.clone()).collect())
    };
    let shape = move |all: &Servers, as_of| {
        let page =
            paging.page(all.servers.iter().filter(|it| is_wanted(it)), as_of, |key, server| match &server.name {
                Some(name) => key.byte(0).name(name).text(name),
                None => key.byte(1).number(server.ports.first().map_or(0, |first| first.port.guid.0)),
            });
        Ok(page.map(|found| Servers { servers: found }))
    };
    let fresh = query.fresh.then(|| Request::Servers { list: query.hosts.clone() });
    api.listing(Known::Servers { list: query.hosts }, fresh, shape).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    limit: Option<Limit>,
    after: Option<Cursor>,
}

/// The multicast groups by MGID, with their members. Only the master knows them.
#[utoipa::path(get, path = "/groups", tag = "fabric", params(PageQuery),
    responses((status = 200, body = Paged<Groups>, description = "A page of `groups`.")))]
pub async fn groups(api: Api, Params(PageQuery { limit, after }): Params<PageQuery>) -> Reply {
    // A join changes no revision, so this reply is not kept.
    let as_of = api.as_of().await?;
    let all: Groups = api.ask(Request::Groups).await?;
    let page = Paging { limit, after }
        .page(&all.groups, as_of, |key, group| key.number(group.mgid.prefix()).number(group.mgid.guid().0));
    json(page.map(|found| Groups { groups: found }))
}

/// The whole fabric as a compact graph, with loads and faults.
#[utoipa::path(get, path = "/map", tag = "fabric",
    responses((status = 200, body = WithDates<Map>, description = "The graph.")))]
pub async fn map(api: Api, _: Params<Nothing>) -> Reply {
    api.cached(async {
        let sm_api::Dated::<Map> { as_of, reply } = api.ask(Request::Known(Known::Map)).await?;
        Ok(WithDates { reply, as_of })
    })
    .await
}
