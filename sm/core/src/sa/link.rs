//! What a port or a route can carry.

use mad_wire::{Mtu, PortNum, Rate};
use sm_config::Config;

use crate::Snapshot;
use crate::fabric::{Node, PortId};

pub(super) fn mtus() -> impl Iterator<Item = Mtu> {
    (Mtu::B256.0..=Mtu::B4096.0).map(Mtu)
}

/// The data that a rate carries, in Mb/s. The codes up to 120 Gb/s name the signalling rate of links with 8b/10b
/// coding, and later ones the data rate, so 120 Gb/s is slower than 100. OpenSM orders rates in this way.
fn data_mbps(rate: Rate) -> u32 {
    const LAST_WITH_8B10B: u8 = 10;
    let mbps = rate.mbps().unwrap_or(0);
    if rate.0 <= LAST_WITH_8B10B { mbps / 10 * 8 } else { mbps }
}

/// The rate under a QoS level's limit.
pub(super) fn within_limit(rate: Rate, limit: Option<Rate>) -> Rate {
    match limit {
        Some(limit) if data_mbps(limit) < data_mbps(rate) => limit,
        _ => rate,
    }
}

/// The rate itself if its code is allowed, and otherwise the next slower one that is allowed and does not exceed the
/// highest code's. It follows `osm_sa_limit_rate` of OpenSM.
pub(super) fn with_allowed_code(rate: Rate, config: &Config) -> Rate {
    match config.sa.max_rate_code {
        Some(highest) if rate.0 > highest.0 => {
            let most = data_mbps(rate).min(data_mbps(highest));
            let allowed = Rate::all().filter(|other| other.0 <= highest.0 && data_mbps(*other) <= most);
            allowed.max_by_key(|other| data_mbps(*other)).unwrap_or(Rate::SLOWEST)
        }
        _ => rate,
    }
}

/// Linux's drivers refuse a queue pair whose path has a faster rate code.
const FASTEST_MBPS: u32 = 800_000;

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub mtu: Mtu,
    mbps: u32,
}

impl Capacity {
    pub const UNLIMITED: Capacity = Capacity { mtu: Mtu::B4096, mbps: FASTEST_MBPS };

    /// What a port can carry within the subnet's cap on the MTU.
    pub fn of(snapshot: &Snapshot, id: PortId) -> Capacity {
        let cap = Capacity { mtu: snapshot.config.subnet.max_mtu.unwrap_or(Mtu::B4096), mbps: FASTEST_MBPS };
        snapshot.fabric.node(id.node).map_or(cap, |node| cap.min(Capacity::of_port(node, id.port)))
    }

    /// A speed with an unknown code is newer than all known ones, so it limits nothing.
    pub fn of_port(node: &Node, port: PortNum) -> Capacity {
        Capacity { mtu: node.programmed_mtu(port), mbps: node.mbps(port).unwrap_or(u32::MAX) }
    }

    /// What a route can carry that passes through both.
    pub fn min(self, other: Capacity) -> Capacity {
        Capacity { mtu: self.mtu.min(other.mtu), mbps: self.mbps.min(other.mbps) }
    }

    pub fn rate(self) -> Rate {
        Rate::at_most(self.mbps)
    }
}
