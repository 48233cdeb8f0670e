//! What should be programmed. Equal inputs give equal plans, whatever the order in which replies arrived.
//!
//! [`plan`] is the only planner. The master calls it and sends the difference; a preview calls it and shows that.

mod lids;
mod members;
mod pkeys;
mod ports;
mod prefix;
mod qos;
mod routes;
mod topology;

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use mad_wire::Guid;
use rustc_hash::FxHasher;
use sm_config::{Config, LinkRates};
use sm_routing::{Endpoint, Lft, Routing};

pub use lids::{Earlier, LidMap, Lids};
pub use members::{Keys, Members};
pub use pkeys::pkey_table;
pub(crate) use pkeys::{pkey_blocks, pkeys_on_the_way};
pub(crate) use prefix::live_prefix;
pub use qos::QosPlan;
pub(crate) use routes::describe_cycle;
pub use routes::{Defect, Rejection, RoutingError, RoutingNote};
pub use topology::topology;

use crate::fabric::{Fabric, PortId, Stamp};

/// All that a plan is made from.
#[derive(Clone, Debug)]
pub struct PlanInput {
    pub fabric: Fabric,
    pub config: Arc<Config>,
    /// The saved GUID-to-LID map.
    pub lid_map: Arc<LidMap>,
    pub avoid: Avoid,
    /// The plan in force, which the new one changes as little as it can. A new master has none.
    pub previous: Option<Arc<Plan>>,
    pub scope: Scope,
}

/// How much of what is in use a plan may discard. Where several scopes apply, the largest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Nothing that works. It repairs the previous routes, or else adopts the live tables if they verify.
    Keep,
    /// The routes.
    Reroute,
    /// The LIDs and the routes.
    ReassignLids,
}

impl Scope {
    /// For the first plan of a manager that is master from its start. The master and the previews both go by it.
    pub fn at_start(config: &Config) -> Scope {
        if config.subnet.reassign_lids { Scope::ReassignLids } else { Scope::Keep }
    }
}

/// Brings `fabric` in line with a new configuration, and gives the scope of the plan that is to follow it. The master
/// and the preview of a reload both call this.
///
/// `has_planned` is false before a master's first plan, which adopts the live tables whichever engine is configured.
pub fn follow_reload(fabric: &mut Fabric, old: &Config, new: &Config, has_planned: bool) -> Scope {
    // A partition may choose its members by name.
    if old.node_names != new.node_names {
        fabric.follow_name_map(&old.node_names, &new.node_names);
    }
    if has_planned && old.routing != new.routing { Scope::Reroute } else { Scope::Keep }
}

/// What every device should hold: LIDs, partitions, link settings and verified routes.
///
/// [`plan`] makes one, and it never changes afterwards. What follows from it for a single port, such as
/// [`Plan::port_settings`] and [`pkey_table`], is worked out when it is needed.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub config: Arc<Config>,
    /// The stamp of the fabric that it was made from. It covers only the ports whose links have not changed since.
    pub as_of: Stamp,
    pub lids: Arc<Lids>,
    /// The GUID-to-LID map with this plan's LIDs in it. It is the input's own if nothing had to be entered.
    pub lid_map: Arc<LidMap>,
    pub members: Arc<Members>,
    /// The subnet prefix.
    pub prefix: u64,
    /// The code of OperationalVLs that a link gets at most.
    pub vl_limit: u8,
    /// The widths and speeds to enable. Where a limit has been taken out of the configuration during this term, that is
    /// all that the ports support.
    pub link_rates: LinkRates,
    /// `None` until some engine has given tables.
    pub routing: Option<Arc<Routing>>,
    /// Why the routes, if there are any, are those of an earlier fabric.
    pub routing_error: Option<RoutingError>,
    /// How the routes came about, unless they are the previous ones or a repair of them.
    pub routing_notes: Vec<RoutingNote>,
    /// The end ports as routing sees them.
    endpoints: Arc<Vec<Endpoint>>,
    /// Of what `lids`, `members` and `endpoints` were worked out from.
    fingerprints: Fingerprints,
}

impl Plan {
    pub fn table(&self, switch: Guid) -> Option<&Lft> {
        let routing = self.routing.as_ref()?;
        let index = routing.topology().switches.binary_search_by_key(&switch, |switch| switch.guid).ok()?;
        routing.tables().get(index)
    }
}

/// What routing should keep away from. A cable is named by either of its ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Avoid {
    /// The cables that have been drained. Like `held` cables, they still carry what has no other way.
    pub drained: BTreeSet<PortId>,
    /// The cables that are held out of routing because they flap, or keep reporting errors.
    pub held: BTreeSet<PortId>,
    /// Those of `held` that are there for their errors.
    pub held_for_errors: BTreeSet<PortId>,
    /// The trunks that are not Active and are no longer waited for. They carry nothing.
    pub dead: BTreeSet<PortId>,
    /// The switches that do not take their tables. Routes go round them where they can.
    pub distrusted: BTreeSet<Guid>,
}

/// Works out what every device should hold. It can take seconds, on all cores.
pub fn plan(input: PlanInput) -> Plan {
    let PlanInput { fabric, config, mut lid_map, avoid, previous, scope } = input;
    let previous = previous.as_deref();
    let fingerprints = Fingerprints::of(&fabric);
    // A cut between two switches changes no LID and no partition, and its repair should not wait for them.
    let unchanged = previous.filter(|previous| {
        let is_complete = previous.lids.unserved.is_empty() && previous.lids.duplicates.is_empty();
        let is_same =
            previous.fingerprints.end_ports == fingerprints.end_ports && Arc::ptr_eq(&previous.config, &config);
        is_same && is_complete && scope != Scope::ReassignLids
    });
    let lids = match unchanged {
        Some(unchanged) => unchanged.lids.clone(),
        None => {
            let earlier = match previous {
                _ if scope == Scope::ReassignLids => Earlier::Disregarded,
                Some(previous) => Earlier::Planned(&previous.lids),
                None => Earlier::Nothing,
            };
            let lids = Lids::assign(&fabric, &config.subnet, &lid_map, earlier);
            lids.record(&fabric, &mut lid_map);
            Arc::new(lids)
        }
    };
    let members = match unchanged {
        Some(unchanged) => unchanged.members.clone(),
        None => Arc::new(Members::resolve(&fabric, &config.policy)),
    };
    let endpoints = match unchanged {
        Some(unchanged) if unchanged.fingerprints == fingerprints => unchanged.endpoints.clone(),
        _ => topology::endpoints(&fabric, &lids),
    };
    let prefix = prefix::choose(&fabric, &config.subnet, previous);
    let vl_limit = match previous {
        Some(previous) if previous.config.ports == config.ports => previous.vl_limit,
        _ => ports::vl_limit(&fabric, &config),
    };
    let link_rates = config.ports.link_rates.after(previous.map(|previous| previous.link_rates).unwrap_or_default());

    let earlier_routes = previous.and_then(|previous| previous.routing.as_ref());
    let mut routing_notes = Vec::new();
    let subject = routes::Subject { fabric: &fabric, lids: &lids, avoid: &avoid, endpoints: endpoints.clone() };
    let routed = routes::route(subject, &config.routing, earlier_routes, scope, &mut routing_notes);
    let (routing, routing_error) = match routed {
        Ok(routing) => (Some(routing), None),
        Err(error) => (earlier_routes.cloned(), Some(error)),
    };
    let as_of = fabric.now();
    Plan {
        config,
        as_of,
        lids,
        lid_map,
        members,
        prefix,
        vl_limit,
        link_rates,
        routing,
        routing_error,
        routing_notes,
        endpoints,
        fingerprints,
    }
}

/// They tell which parts of the previous plan still hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Fingerprints {
    /// Changes with all that LIDs and memberships depend on, besides the configuration and the LIDs that ports hold.
    end_ports: u64,
    /// Changes with what else routing knows of a node: its description, and what kind of device it is.
    identities: u64,
}

impl Fingerprints {
    fn of(fabric: &Fabric) -> Fingerprints {
        let mut end_ports = FxHasher::default();
        let mut identities = FxHasher::default();
        for (id, node, port) in fabric.end_ports() {
            (id, port.guid, port.peer, port.linked_at, port.is_read()).hash(&mut end_ports);
            if let Some(switch) = &node.switch {
                let info = &switch.info;
                (&node.name, &node.description, info.linear_fdb_cap, info.enhanced_port0).hash(&mut end_ports);
            }
            (&node.description, node.is_aggregation()).hash(&mut identities);
        }
        Fingerprints { end_ports: end_ports.finish(), identities: identities.finish() }
    }
}
