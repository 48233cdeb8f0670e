//! Turning traps and discoveries into work.

use std::time::Duration;

use mad_wire::smp::SmState;
use mad_wire::{Guid, Lid};
use sm_core::fabric::{Obstacle, PortId};

use super::{End, Master, announce, errands, storms};
use crate::manager::discovery::{Changes, Depth, Looks};
use crate::manager::set_state;

/// Lets a manager that has just spoken finish its change of state before it is asked.
const SETTLING: Duration = Duration::from_millis(20);

impl Master {
    /// Gives the cause of the work that it may have added.
    pub(super) async fn read_hints(&mut self) -> Result<&'static str, End> {
        let hints = self.handles.hints.take();
        if hints.woke {
            self.check_role().await?;
        }
        for (lid, depth) in hints.changed {
            match self.node_at(lid) {
                Some(guid) => self.on_trap(guid, depth),
                None => self.patrol_soon(),
            }
        }
        hints.alarms.into_iter().for_each(|(lid, number)| self.on_alarm(lid, number));
        for guid in hints.callers {
            let caller = self.site.fabric.end_ports().find(|(_, _, port)| port.guid == guid);
            match caller.map(|(id, _, port)| (id.node, port.is_manager())) {
                Some((node, false)) => self.on_trap(node, Depth::Ports),
                Some(_) => self.survey_within(SETTLING),
                None => self.patrol_soon(),
            }
        }
        if let Some(guid) = hints.predecessor {
            if let Some(&peer) = self.peers.iter().find(|peer| peer.guid == guid && peer.claim.is_some()) {
                self.errands.spawn(errands::acknowledge(self.handles.clone(), self.site.clone(), peer));
            }
            self.survey_within(Duration::ZERO);
        }
        Ok("trap")
    }

    fn node_at(&self, lid: Lid) -> Option<Guid> {
        let published = self.handles.snapshot().by_lid(lid).filter(|_| self.is_serving);
        published
            .or_else(|| self.site.fabric.end_ports().find(|(_, _, port)| port.info.lid == lid).map(|(id, ..)| id))
            .map(|id| id.node)
    }

    fn patrol_soon(&mut self) {
        self.patrol.within(storms::PACE);
    }

    fn on_trap(&mut self, guid: Guid, depth: Depth) {
        if self.peers.iter().any(|peer| peer.port.node == guid) && depth == Depth::Thorough {
            self.survey_within(SETTLING);
        }
        if self.troubles.is_silent(guid) {
            self.troubles.hasten();
        }
        if self.storms.admit(guid, depth) {
            self.work.look_at(guid, depth);
        }
    }

    fn on_alarm(&mut self, lid: Lid, number: u16) {
        if self.storms.admit_alarm(lid, number) {
            let name = self.node_at(lid).map_or_else(|| format!("LID {lid}"), |guid| self.site.fabric.node_label(guid));
            announce::alarm(&self.handles.events, &name, number);
        }
    }

    /// Takes in what a look at `asked` found.
    pub(super) async fn absorb(&mut self, asked: &Looks, changes: Changes) -> Result<(), End> {
        self.check_own_port(&changes)?;
        self.storms.judge(asked, &changes.touched);
        self.storms.postpone(&changes.unfinished);
        announce::changes(&self.handles.events, &self.site.fabric, &changes);
        self.count_flaps(&changes);
        self.work.nodes.extend(changes.touched.iter().copied().chain(changes.failures.by_node().into_keys()));
        changes.added.iter().for_each(|&guid| self.welcome(guid));
        if !changes.removed.is_empty() {
            self.forget_the_gone();
        }
        changes.reset.iter().for_each(|&guid| _ = self.troubles.wake(guid));
        for guid in self.troubles.enter(&changes.failures, true) {
            self.work.look_at(guid, Depth::Ports);
        }
        self.meet_new_peers(&changes.touched).await
    }

    /// The term ends if the master's link went down, or if another manager has put its LID into the master's port.
    fn check_own_port(&self, changes: &Changes) -> Result<(), End> {
        let local = self.site.fabric.local;
        if changes.down.iter().any(|(near, far, _)| [*near, *far].contains(&local)) {
            set_state(&self.handles, SmState::Discovering, "its own link went down");
            return Err(End::Role);
        }
        let master_lid =
            self.site.fabric.port(local).filter(|port| port.settings.is_none()).map(|port| port.info.master_sm_lid);
        let own_lid = self.plan.lids.of(local).map(|(lid, _)| lid);
        let was_ours = self.handles.snapshot().fabric.port(local).map(|port| port.info.master_sm_lid) == own_lid;
        if self.is_serving && was_ours && master_lid.is_some() && master_lid != own_lid {
            return Err(self.overruled(local));
        }
        Ok(())
    }

    fn welcome(&mut self, guid: Guid) {
        let Some(node) = self.site.fabric.node(guid) else { return };
        self.reregister.extend(node.end_ports().map(|(id, _)| id));
        if node.is_switch() {
            self.work.look_at(guid, Depth::CatchUp);
            // Its traps cannot get here until it has its table.
            self.patrol_soon();
        }
    }

    fn forget_the_gone(&mut self) {
        let fabric = &self.site.fabric;
        self.reregister.retain(|&id| fabric.port(id).is_some());
        self.troubles.clear(|guid, _| fabric.node(guid).is_none());
        self.avoid.distrusted.retain(|&guid| fabric.node(guid).is_some());
        // The device that a duplicate clashed with may be the one that left.
        let duplicates =
            fabric.ports().filter(|(_, _, port)| matches!(port.obstacle.as_deref(), Some(Obstacle::Duplicate { .. })));
        self.work.look_at_all(duplicates.map(|(id, ..)| (id.node, Depth::Ports)));
    }

    fn count_flaps(&mut self, changes: &Changes) {
        let (now, fabric) = (self.clock(), &self.site.fabric);
        let is_switch = |id: &PortId| {
            fabric.switch(id.node).is_some() || changes.removed.iter().any(|n| n.guid() == id.node && n.is_switch())
        };
        let mut cables: Vec<_> =
            changes.down.iter().filter(|(near, far, _)| is_switch(near) && is_switch(far)).collect();
        cables.sort_by_key(|(near, far, _)| *near.min(far));
        cables.dedup_by_key(|(near, far, _)| *near.min(far));
        for (near, far, label) in cables {
            if let Some(hold) = self.damper.went_down(*near.min(far), now) {
                let seconds = hold.as_secs();
                self.handles.events.warning(
                    "link_held",
                    format!("{label} is flapping: held out of routing until it is steady for {seconds} s"),
                );
            }
        }
        changes.up.iter().for_each(|&id| self.damper.came_up(fabric.cable(id), now));
    }
}
