//! Following a route through the switches' LFTs quickly, for PathRecords.

use std::sync::{Arc, OnceLock};

use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::FxHashMap;
use sm_config::QosRule;
use sm_routing::Lft;

use super::link::Capacity;
use super::policy_index::PolicyIndex;
use super::qos::Traffic;
use super::requester::EndPort;
use crate::Snapshot;
use crate::fabric::PortId;

/// A snapshot's switches, cut down to what a PathRecord needs of each hop.
///
/// [`Snapshot::walk`] follows six pointers at each hop, through a model that does not fit the processor's cache, and a
/// PathRecord walks there and back. This gives the same answers from two small arrays for each switch.
///
/// Make one for each snapshot, and pass it with every request. It is filled in as routes cross it, so a new snapshot
/// costs nothing until a path is asked for.
pub struct RouteIndex {
    snapshot: Arc<Snapshot>,
    switches: OnceLock<Switches>,
    pub(super) policies: PolicyIndex,
}

struct Switches {
    /// Each switch's place in `rows`.
    places: FxHashMap<Guid, u32>,
    rows: Vec<(Guid, OnceLock<Row>)>,
}

/// One switch.
#[derive(Default)]
struct Row {
    lft: Lft,
    /// The switch forwards no LID above this.
    top: Lid,
    /// By port number.
    exits: Box<[Exit]>,
}

/// What a packet meets when it leaves a switch by one port.
#[derive(Clone, Copy)]
struct Exit {
    capacity: Capacity,
    next: Next,
}

#[derive(Clone, Copy)]
enum Next {
    /// The switch at this place in [`Switches::rows`].
    Switch(u32),
    /// The end port with this base LID. For port 0 that is the switch itself.
    EndPort(Lid),
    Nothing,
}

impl RouteIndex {
    pub fn new(snapshot: Arc<Snapshot>) -> RouteIndex {
        RouteIndex { snapshot, switches: OnceLock::new(), policies: PolicyIndex::default() }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// The rule of the QoS policy that decides a path from the first end port to the second, if any does.
    pub fn qos_rule(&self, ends: [PortId; 2], traffic: &Traffic) -> Option<&QosRule> {
        let (matcher, [from, to]) = self.policies.qos(&self.snapshot, ends)?;
        matcher.rule(from, to, traffic)
    }

    /// What the switch ports on the route from `from` to `dlid` can carry, or `None` if a packet would not reach `to`.
    /// `dlid` is one of the LIDs of `to`.
    pub(super) fn capacity(&self, from: &EndPort, to: &EndPort, dlid: Lid) -> Option<Capacity> {
        let mut capacity = Capacity::UNLIMITED;
        let entry = if from.node.is_switch() { from.id } else { from.port.peer.unwrap_or(from.id) };
        if from.id == to.id || entry == to.id {
            return Some(capacity);
        }
        let switches = self.switches.get_or_init(|| Switches::of(&self.snapshot));
        let mut place = *switches.places.get(&entry.node)?;
        // A route of more hops than this is a loop.
        for _ in 0..u8::MAX {
            let (guid, row) = switches.rows.get(place as usize)?;
            let row = row.get_or_init(|| switches.row(&self.snapshot, *guid));
            let port = *row.lft.get(dlid.index())?;
            if dlid > row.top || PortNum(port) == PortNum::NONE {
                return None;
            }
            let exit = row.exits.get(usize::from(port))?;
            capacity = capacity.min(exit.capacity);
            match exit.next {
                Next::Switch(next) => place = next,
                Next::EndPort(lid) if lid == to.lid() => return Some(capacity),
                Next::EndPort(_) | Next::Nothing => return None,
            }
        }
        None
    }
}

impl Switches {
    fn of(snapshot: &Snapshot) -> Switches {
        let guids = snapshot.fabric.switches().map(|(node, _)| node.guid());
        let rows: Vec<_> = guids.map(|guid| (guid, OnceLock::new())).collect();
        Switches { places: rows.iter().map(|(guid, _)| *guid).zip(0..).collect(), rows }
    }

    fn row(&self, snapshot: &Snapshot, guid: Guid) -> Row {
        let Some(node) = snapshot.fabric.node(guid) else { return Row::default() };
        let Some(switch) = &node.switch else { return Row::default() };
        let exit = |number| {
            let id = PortId::new(guid, PortNum(number));
            Exit { capacity: Capacity::of_port(node, id.port), next: self.next(snapshot, id) }
        };
        Row {
            lft: switch.known_lft(),
            top: switch.info.linear_fdb_top,
            exits: (0..=node.info.num_ports).map(exit).collect(),
        }
    }

    fn next(&self, snapshot: &Snapshot, exit: PortId) -> Next {
        let mut end = exit;
        if exit.port != PortNum::MANAGEMENT {
            let Some(peer) = snapshot.fabric.peer(exit) else { return Next::Nothing };
            if let Some(&place) = self.places.get(&peer.node) {
                return Next::Switch(place);
            }
            end = peer;
        }
        // A port that is still to be given its LID may hold another's.
        match snapshot.lid(end) {
            Some(lid) if snapshot.by_lid(lid) == Some(end) => Next::EndPort(lid),
            _ => Next::Nothing,
        }
    }
}
