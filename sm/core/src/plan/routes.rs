//! Choosing between repairing, adopting and making routes, and saying why.

use std::fmt;
use std::sync::Arc;

use mad_wire::{Guid, PortNum};
use rsm_text::count;
use sm_routing::{Endpoint, Engine, Options, Report, Routing};

use super::topology::{adopt, topology_with};
use super::{Avoid, Lids, Scope};
use crate::fabric::{Fabric, PortId};

/// The worst that verification found in a set of tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    ForwardingLoops(usize),
    CreditLoop,
    MissingRoutes(usize),
}

impl Defect {
    fn of(report: &Report) -> Defect {
        match report {
            Report { loops: 1.., .. } => Defect::ForwardingLoops(report.loops),
            Report { credit_loop: Some(_), .. } => Defect::CreditLoop,
            _ => Defect::MissingRoutes(report.unreachable),
        }
    }
}

impl fmt::Display for Defect {
    /// Follows "the tables".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Defect::ForwardingLoops(loops) => write!(f, "have {}", count(loops, "forwarding loop")),
            Defect::CreditLoop => f.write_str("have a credit loop"),
            Defect::MissingRoutes(routes) => write!(f, "lack {}", count(routes, "route")),
        }
    }
}

/// An engine whose tables failed verification.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub engine: Engine,
    pub defect: Defect,
    /// The ports that the packets of its credit loop leave by. It is empty if there is none.
    pub cycle: Vec<PortId>,
    /// The same by name.
    pub cycle_text: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was not used, because its tables {}", self.engine.name(), self.defect)?;
        if self.cycle.is_empty() { Ok(()) } else { write!(f, ": {}", self.cycle_text) }
    }
}

/// No engine that was allowed gave sound tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutingError {
    pub rejections: Vec<Rejection>,
    pub reason: String,
}

impl fmt::Display for RoutingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rejection in &self.rejections {
            write!(f, "{rejection}; ")?;
        }
        f.write_str(&self.reason)
    }
}

/// One step of how a plan came by its routes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RoutingNote {
    Adopted { switches: usize },
    LiveTablesRefused(Defect),
    Rejected(Rejection),
    Routed { engine: Engine, reason: String },
}

impl fmt::Display for RoutingNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RoutingNote::Adopted { switches } => write!(f, "adopted the tables of {}", count(*switches, "switch")),
            RoutingNote::LiveTablesRefused(defect) => {
                write!(f, "routing from scratch, because the live tables {defect}")
            }
            RoutingNote::Rejected(rejection) => rejection.fmt(f),
            RoutingNote::Routed { engine, reason } => write!(f, "routed with {}: {reason}", engine.name()),
        }
    }
}

/// `a/1 -> b/2 -> a/1`, by the ports that the packets leave by.
pub(crate) fn describe_cycle(fabric: &Fabric, cycle: &[PortId]) -> String {
    cycle.iter().chain(cycle.first()).map(|&id| fabric.label(id)).collect::<Vec<_>>().join(" -> ")
}

/// What is to be routed.
pub(super) struct Subject<'a> {
    pub fabric: &'a Fabric,
    pub lids: &'a Lids,
    pub avoid: &'a Avoid,
    pub endpoints: Arc<Vec<Endpoint>>,
}

/// Gives verified routes for the fabric. Where `scope` allows, it repairs the `earlier` routes or else the live tables,
/// and otherwise it routes from scratch. It adds to `notes` what the log should say of that.
pub(super) fn route(
    Subject { fabric, lids, avoid, endpoints }: Subject,
    options: &Options,
    earlier: Option<&Arc<Routing>>,
    scope: Scope,
    notes: &mut Vec<RoutingNote>,
) -> Result<Arc<Routing>, RoutingError> {
    let start = match (scope, earlier) {
        (Scope::Reroute | Scope::ReassignLids, _) => None,
        (Scope::Keep, Some(earlier)) if !is_outgrown(earlier, fabric) => Some(earlier.clone()),
        (Scope::Keep, _) => adopt_live_tables(fabric, lids, avoid, options, notes).or(earlier.cloned()),
    };
    let topology = topology_with(fabric, lids, avoid, endpoints);
    let switches: Vec<Guid> = topology.switches.iter().map(|switch| switch.guid).collect();
    let routed = match &start {
        Some(start) if *start.topology() == topology => return Ok(start.clone()),
        Some(start) => sm_routing::repair(start, topology, options),
        None => sm_routing::route(topology, options),
    };
    let reject = |(engine, report): &(Engine, Report)| {
        let port = |&(at, port): &(u32, PortNum)| Some(PortId::new(*switches.get(at as usize)?, port));
        let cycle: Vec<PortId> = report.credit_loop.iter().flatten().filter_map(port).collect();
        Rejection { engine: *engine, defect: Defect::of(report), cycle_text: describe_cycle(fabric, &cycle), cycle }
    };
    let routing = routed.map_err(|error| RoutingError {
        rejections: error.rejected().iter().map(reject).collect(),
        reason: error.to_string(),
    })?;
    if start.is_none_or(|start| start.reason() != routing.reason()) {
        notes.extend(routing.rejected().iter().map(reject).map(RoutingNote::Rejected));
        notes.push(RoutingNote::Routed { engine: routing.engine(), reason: routing.reason().into() });
    }
    Ok(Arc::new(routing))
}

/// Whether most of the switches that hold tables have been found since these routes were made. Their tables are then
/// worth more than the routes, as when the way to the rest of a live fabric was slow to answer.
fn is_outgrown(routing: &Routing, fabric: &Fabric) -> bool {
    let with_tables = fabric.switches().filter(|(_, switch)| !switch.lft.is_empty()).count();
    with_tables > 2 * routing.tables().len()
}

/// Live tables that verify are kept, whichever engine is configured and whichever manager wrote them.
fn adopt_live_tables(
    fabric: &Fabric,
    lids: &Lids,
    avoid: &Avoid,
    options: &Options,
    notes: &mut Vec<RoutingNote>,
) -> Option<Arc<Routing>> {
    match adopt(fabric, lids, avoid, options)? {
        Ok(routing) => {
            notes.push(RoutingNote::Adopted { switches: routing.tables().len() });
            Some(Arc::new(routing))
        }
        Err(report) => {
            notes.push(RoutingNote::LiveTablesRefused(Defect::of(&report)));
            None
        }
    }
}
