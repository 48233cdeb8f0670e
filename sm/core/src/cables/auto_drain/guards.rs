//! The limits on automatic drains. Each keeps a failing link in routing when the fabric would lose too much without it.

use std::collections::VecDeque;

use mad_wire::Guid;
use rsm_text::count;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Ends, Situation};
use crate::Snapshot;
use crate::fabric::{Fabric, PortId};

/// Why a failing link is not drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// As many links as the configuration allows are drained already.
    Budget { links: usize },
    /// If it were drained, `out` of the switch's `uplinks` would carry nothing.
    UplinkShare { switch: Guid, out: usize, uplinks: usize, percent: usize },
    /// No other path joins its two switches.
    LastWay,
}

impl Guard {
    /// The reason in words, to follow "because". Safe to print.
    pub fn explain(&self, fabric: &Fabric) -> String {
        match *self {
            Guard::Budget { links } => format!("the budget of {} is used up", count(links, "link")),
            Guard::UplinkShare { switch, out, uplinks, percent } => {
                let switch = fabric.node_label(switch);
                let uplinks = count(uplinks, "uplink");
                format!("{switch} would be without {out} of its {uplinks}, which is more than {percent}%")
            }
            Guard::LastWay => "it is the last way between two parts of the fabric".into(),
        }
    }
}

/// The links from a switch to other switches.
pub(super) fn trunks(fabric: &Fabric, switch: Guid) -> impl Iterator<Item = (PortId, PortId)> {
    let ports = fabric.node(switch).into_iter().flat_map(|node| node.ports());
    let links = ports.filter_map(|(near, port)| Some((near, port.peer?)));
    links.filter(move |(_, far)| far.node != switch && fabric.switch(far.node).is_some())
}

/// Applies the guards during one step. [`Guards::take`] is called for each failing link, worst first, and counts those
/// that it allows as out of routing for the later ones.
pub(super) struct Guards<'a> {
    snapshot: &'a Snapshot,
    tiers: FxHashMap<Guid, u8>,
    most_trunks: FxHashMap<Guid, usize>,
    /// Those that count against the budget.
    taken: Vec<Ends>,
    /// An end, or both, of each link that routes keep off for whatever reason.
    avoided: FxHashSet<PortId>,
}

impl<'a> Guards<'a> {
    pub fn new(situation: &Situation<'a>, taken: Vec<Ends>, most_trunks: FxHashMap<Guid, usize>) -> Guards<'a> {
        let snapshot = situation.cable_view.snapshot;
        let avoid = &snapshot.avoid;
        let sets = [&avoid.drained, &avoid.held, &avoid.dead, &situation.operators, &situation.in_maintenance];
        let avoided = sets.into_iter().flatten().chain(taken.iter().flatten()).copied().collect();
        Guards { snapshot, tiers: (situation.tiers)(&snapshot.fabric), most_trunks, taken, avoided }
    }

    /// Counts the link as out of routing, unless a guard objects.
    pub fn take(&mut self, ends: Ends) -> Result<(), Guard> {
        let links = self.snapshot.config.auto_drain.budget;
        if self.taken.len() >= links {
            return Err(Guard::Budget { links });
        }
        self.check_share(ends[0], ends[1])?;
        self.check_share(ends[1], ends[0])?;
        if !self.has_another_way(ends) {
            return Err(Guard::LastWay);
        }
        self.taken.push(ends);
        self.avoided.extend(ends);
        Ok(())
    }

    fn carries_routes(&self, near: PortId, far: PortId) -> bool {
        let is_distrusted = self.snapshot.avoid.distrusted.contains(&far.node);
        let is_avoided = self.avoided.contains(&near) || self.avoided.contains(&far);
        !is_avoided && !is_distrusted && !self.snapshot.fabric.is_inactive_link(near)
    }

    /// An uplink leads no closer to the hosts, so in a ring or a mesh every link between switches is one.
    fn is_uplink(&self, near: PortId, far: PortId) -> bool {
        self.tiers.get(&far.node) >= self.tiers.get(&near.node)
    }

    fn check_share(&self, near: PortId, far: PortId) -> Result<(), Guard> {
        if !self.is_uplink(near, far) {
            return Ok(());
        }
        let mut uplinks = 0;
        let mut out = 0;
        for (own, other) in trunks(&self.snapshot.fabric, near.node).filter(|&(own, other)| self.is_uplink(own, other))
        {
            uplinks += 1;
            out += usize::from(own == near || !self.carries_routes(own, other));
        }
        // A link that is down does not show where it led, so each that the switch has lost counts as an uplink. Those
        // that were drained before this term are known from their drains.
        let fabric = &self.snapshot.fabric;
        let most = self.most_trunks.get(&near.node).copied().unwrap_or(0);
        let is_down = |end: &&PortId| end.node == near.node && fabric.peer(**end).is_none();
        let lost = most.saturating_sub(trunks(fabric, near.node).count());
        let lost = lost.max(self.taken.iter().flatten().filter(is_down).count());
        uplinks += lost;
        out += lost;
        let percent = self.snapshot.config.auto_drain.uplink_percent;
        if out * 100 > uplinks * percent {
            return Err(Guard::UplinkShare { switch: near.node, out, uplinks, percent });
        }
        Ok(())
    }

    /// Whether the two switches are joined by other links that carry routes.
    fn has_another_way(&self, ends: Ends) -> bool {
        let mut seen = FxHashSet::from_iter([ends[0].node]);
        let mut queue = VecDeque::from([ends[0].node]);
        while let Some(switch) = queue.pop_front() {
            if switch == ends[1].node {
                return true;
            }
            for (near, far) in trunks(&self.snapshot.fabric, switch) {
                if !ends.contains(&near) && self.carries_routes(near, far) && seen.insert(far.node) {
                    queue.push_back(far.node);
                }
            }
        }
        false
    }
}
