//! How a watcher notices a change between two readings of a large fabric.
//!
//! It hears no traps, and the master clears PortStateChange before a watcher could see it. So it reads one end of each
//! cable in each sweep interval. A round is sent in slices that each have some ports of every switch, so that no switch
//! gets a burst, and a lost one shows in the next slice.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::{LftBlock, PortInfo};
use mad_wire::{Class, Mad, PortNum};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, Node, PortId, Switch};
use sm_core::smp::{Outcome, Priority, Target};
use tokio::time::{Instant, sleep};

use super::Handles;

/// The slices of a round.
const SLICES: usize = 10;
/// The pause after a slice is at least this many times as long as the slice took.
const PAUSE_FACTOR: u32 = 4;

/// How a fabric differs from its snapshot. The least urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    /// A server's link, a new link, or a forwarding table. On a large fabric these may never cease.
    Routine,
    /// A link between switches, or a switch that does not answer.
    BetweenSwitches,
}

#[derive(Clone, Copy)]
enum Check {
    Port(PortId),
    /// A block of the forwarding table that still leads to this port, which has no link. The master may not have
    /// finished its repair when the table was read.
    Routes(PortId, u16),
}

/// The Gets that show whether a snapshot still holds. [`LinkChecks::next_slice`] is called again and again.
pub(super) struct LinkChecks {
    snapshot: Arc<Snapshot>,
    /// Those of one switch follow each other, so that every tenth has a share of each switch.
    checks: Vec<Check>,
    slices_sent: usize,
}

impl LinkChecks {
    pub fn of(snapshot: Arc<Snapshot>) -> LinkChecks {
        let fabric = &snapshot.fabric;
        let mut checks = Vec::new();
        let answers = |id: PortId| fabric.switch(id.node).is_some() && !snapshot.failures.contains_key(&id.node);
        for (node, switch) in fabric.switches() {
            for (id, port) in node.ports().skip(1) {
                let is_checked_at_far_end = port.peer.is_some_and(|peer| peer < id && answers(peer));
                if answers(id) && port.is_read() && !is_checked_at_far_end {
                    checks.push(Check::Port(id));
                }
            }
            if !snapshot.failures.contains_key(&node.guid()) {
                checks.extend(routes_to_lost_links(node, switch));
            }
        }
        LinkChecks { snapshot, checks, slices_sent: 0 }
    }

    /// Sends a slice, and pauses unless it has shown a change as urgent as `wanted`. Gives the most urgent that it
    /// showed.
    pub async fn next_slice(&mut self, handles: &Handles, interval: Duration, wanted: Change) -> Option<Change> {
        let began = Instant::now();
        let mut view = self.snapshot.view();
        let mut sender = handles.smps.sender().single_route();
        // Neighbours in this order are on different switches, which answer side by side.
        let mut slice = Vec::from_iter(self.checks.iter().copied().skip(self.slices_sent % SLICES).step_by(SLICES));
        slice.sort_by_key(|&(Check::Port(id) | Check::Routes(id, _))| id.port);
        self.slices_sent += 1;
        let mut unsent = slice.into_iter();
        let mut worst = None;
        loop {
            while sender.has_room(Priority::Normal)
                && let Some(check) = unsent.next()
            {
                if let Some((target, mad)) = check.request(&view.fabric) {
                    sender.send(&view, check, target, mad);
                }
            }
            let Some((check, outcome)) = sender.next(&mut view).await else { break };
            worst = worst.max(check.judge(&self.snapshot.fabric, outcome));
            if worst.is_some() {
                handles.publisher.note_unread_change();
            }
            // The rest may be on their way into a lost switch, and each would wait for its timeout.
            if worst >= Some(wanted) {
                return worst;
            }
        }
        sleep((interval / SLICES as u32).saturating_sub(began.elapsed()).max(began.elapsed() * PAUSE_FACTOR)).await;
        worst
    }
}

/// One check for each port with no link that the switch's table still uses.
fn routes_to_lost_links(node: &Node, switch: &Switch) -> Vec<Check> {
    let mut is_down = [false; 256];
    for (id, port) in node.ports().skip(1) {
        is_down[id.port.index()] = port.is_read() && !port.info.state.is_up();
    }
    let mut checks = Vec::new();
    if is_down.contains(&true) {
        for (lid, &port) in switch.lft.iter().enumerate() {
            if std::mem::take(&mut is_down[usize::from(port)]) {
                checks.push(Check::Routes(PortId::new(node.guid(), PortNum(port)), (lid / LftBlock::LEN) as u16));
            }
        }
    }
    checks
}

impl Check {
    fn request(self, fabric: &Fabric) -> Option<(Target, Mad)> {
        Some(match self {
            Check::Port(id) => {
                let modifier = fabric.node(id.node)?.port_info_modifier(id.port);
                (Target::Port(id), Mad::get::<PortInfo>(Class::SubnDirected, modifier))
            }
            Check::Routes(id, block) => (Target::Port(id), Mad::get::<LftBlock>(Class::SubnDirected, block.into())),
        })
    }

    fn judge(self, fabric: &Fabric, outcome: Outcome) -> Option<Change> {
        let Ok(reply) = outcome else { return Some(Change::BetweenSwitches) };
        match self {
            Check::Port(id) => {
                let link = |info: &PortInfo| {
                    let rate = (info.link_width_active, info.link_speed_active, info.link_speed_ext_active);
                    info.state.is_up().then_some((info.state, rate))
                };
                if link(&reply.attribute()) == link(&fabric.port(id)?.info) {
                    None
                } else if fabric.is_trunk(id) {
                    Some(Change::BetweenSwitches)
                } else {
                    Some(Change::Routine)
                }
            }
            Check::Routes(id, block) => {
                let held = fabric.switch(id.node)?.block(block)?;
                (reply.attribute::<LftBlock>().ports != *held).then_some(Change::Routine)
            }
        }
    }
}
