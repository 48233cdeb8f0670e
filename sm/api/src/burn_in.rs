//! What a burn-in needs of the fabric: pairs whose routes cross every cable, and the counters of those cables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{NamedPort, Port};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BurnInPairs {
    /// Those that were asked about and can carry traffic.
    pub ports: Vec<NamedPort>,
    /// A sender and a receiver, as indexes into `ports`. In one round, a port sends once at most and receives once.
    pub rounds: Vec<Vec<[usize; 2]>>,
    /// Every cable of the fabric, and those that are known to be missing.
    pub cables: Vec<CrossedCable>,
    pub broken_routes: Option<BrokenRoutes>,
}

/// The routes from a switch with hosts to a host that loop, end elsewhere, or meet a table that could not be read.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BrokenRoutes {
    pub count: usize,
    /// A host on such a switch, and the host that it does not reach.
    pub example: [Port; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CrossedCable {
    pub ports: [Port; 2],
    /// For each of the ports, whether the route of some pair leaves by it.
    pub crossed: [bool; 2],
    /// `None` for a cable that is in service.
    pub condition: Option<CableCondition>,
}

/// Why a cable is not in service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CableCondition {
    Drained,
    /// The master keeps routes off it, because it flaps or reports errors.
    Held,
    /// It has been seen before, and has no link now.
    Missing,
    NotActive,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct CableCounters {
    pub cables: Vec<CountedCable>,
    /// Ports that have a module or a link, and no known far end.
    pub loose_ends: Vec<Port>,
    /// The limits on the raw and on the effective bit error rate.
    pub ber_limits: [f64; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CountedCable {
    pub ports: [Port; 2],
    /// Whether both ends are Active.
    pub active: bool,
    pub data_gbps: Option<f64>,
    /// For each of the ports, or `None` if it did not answer just now.
    pub counters: [Option<EndCounters>; 2],
}

/// Totals, as in [`crate::PortCounters`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct EndCounters {
    pub xmit_bytes: u64,
    pub rcv_bytes: u64,
    pub errors: BTreeMap<String, u64>,
    pub saturated: Vec<String>,
    /// How often they were seen to fall, other than by the manager's own clears, which lose nothing.
    pub clears: u16,
    /// `None` if the port has not given its bit error register just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<Box<BitCounts>>,
}

/// What a port's bit error register has counted since it was last cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BitCounts {
    pub seconds: u64,
    pub received_bits: u64,
    pub raw_errors: u64,
    pub effective_errors: u64,
    pub symbol_errors: u64,
}
