//! Turning traps, discoveries and a new configuration into work.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::{SmState, trap};
use mad_wire::{Guid, Lid};
use rsm_text::{count, printable};
use sm_core::fabric::{Obstacle, PortId};
use tokio::time::Instant;

use super::master::{End, Master};
use super::routes::Basis;
use super::{patrol, set_state};
use crate::discovery::{Changes, Depth, Looks, deepen};
use crate::hub::{blocking, timing};
use crate::saved::SavedKeys;

/// After this many traps in a row that meant nothing, a node is looked at only every [`STORM_PACE`].
const STORM: u8 = 3;
const STORM_PACE: Duration = Duration::from_millis(250);
const ALARM_PACE: Duration = Duration::from_secs(60);
/// The most events of one kind for one round. Beyond that they are counted.
const LISTED: usize = 40;

impl Master {
    /// Gives the cause of the work that it may have added.
    pub(super) async fn read_hints(&mut self) -> Result<&'static str, End> {
        let hints = self.hub.hints.take();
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
                Some(_) => self.survey_within(Duration::from_millis(20)),
                None => self.patrol_soon(),
            }
        }
        if let Some(guid) = hints.predecessor {
            let known = self.peers.iter().find(|peer| peer.guid == guid && peer.claim.is_some());
            known.inspect(|&&peer| {
                _ = self.errands.spawn(patrol::acknowledge(self.hub.clone(), self.site.clone(), peer))
            });
            self.survey_within(Duration::ZERO);
        }
        Ok("trap")
    }

    fn node_at(&self, lid: Lid) -> Option<Guid> {
        let published = self.hub.snapshot().by_lid(lid).filter(|_| self.is_serving);
        published
            .or_else(|| self.site.fabric.end_ports().find(|(_, _, port)| port.info.lid == lid).map(|(id, ..)| id))
            .map(|id| id.node)
    }

    fn patrol_soon(&mut self) {
        let soon = Instant::now() + STORM_PACE;
        self.timers.patrol = Some(self.timers.patrol.map_or(soon, |at| at.min(soon)));
    }

    fn on_trap(&mut self, guid: Guid, depth: Depth) {
        if self.peers.iter().any(|peer| peer.port.node == guid) && depth == Depth::Thorough {
            self.survey_within(Duration::from_millis(20));
        }
        if self.troubles.is_silent(guid) {
            self.troubles.hasten();
        }
        match self.false_alarms.get(&guid).filter(|(run, last)| *run >= STORM && last.elapsed() < STORM_PACE) {
            Some((_, last)) => {
                self.timers.postponed.get_or_insert(*last + STORM_PACE);
                deepen(&mut self.postponed, guid, depth);
            }
            None => deepen(&mut self.work.looks, guid, depth),
        }
    }

    fn on_alarm(&mut self, lid: Lid, number: u16) {
        self.logged.retain(|_, at| at.elapsed() < ALARM_PACE);
        if self.logged.len() >= LISTED || self.logged.contains_key(&(lid, number)) {
            return;
        }
        self.logged.insert((lid, number), Instant::now());
        let meaning = match number {
            trap::LINK_INTEGRITY => "too many physical errors on a link",
            trap::BUFFER_OVERRUN => "too many buffer overruns on a link",
            trap::FLOW_CONTROL_WATCHDOG => "a link that gets no flow control updates",
            trap::BAD_M_KEY => "an SMP with a wrong M_Key",
            trap::BAD_P_KEY | trap::BAD_P_KEY_AT_SWITCH => "a packet from outside its partitions",
            trap::BAD_Q_KEY => "a packet with a wrong Q_Key",
            _ => "something that rsm does not know",
        };
        let name = self.node_at(lid).map_or_else(|| format!("LID {lid}"), |guid| self.site.fabric.node_label(guid));
        self.hub.events.warning("trap", format!("{name} reports {meaning} (trap {number})"));
    }

    /// Takes in what a look at `asked` found.
    pub(super) async fn absorb(&mut self, asked: &Looks, changes: Changes) -> Result<(), End> {
        let local = self.site.fabric.local;
        if changes.down.iter().any(|(near, far, _)| [*near, *far].contains(&local)) {
            set_state(&self.hub, SmState::Discovering, "its own link went down");
            return Err(End::Role);
        }
        let master_lid =
            self.site.fabric.port(local).filter(|port| port.settings.is_none()).map(|port| port.info.master_sm_lid);
        let own_lid = self.plan.lids.of(local).map(|(lid, _)| lid);
        let was_ours = self.hub.snapshot().fabric.port(local).map(|port| port.info.master_sm_lid) == own_lid;
        if self.is_serving && was_ours && master_lid.is_some() && master_lid != own_lid {
            return Err(self.overruled(local));
        }
        self.false_alarms.retain(|guid, (_, last)| !changes.touched.contains(guid) && last.elapsed() < 4 * STORM_PACE);
        for (&guid, _) in
            asked.iter().filter(|(guid, depth)| **depth > Depth::CatchUp && !changes.touched.contains(guid))
        {
            let run = self.false_alarms.get(&guid).map_or(1, |(run, _)| run.saturating_add(1));
            self.false_alarms.insert(guid, (run, Instant::now()));
        }
        self.announce(&changes);
        self.count_flaps(&changes);

        let fabric = &self.site.fabric;
        self.work.nodes.extend(changes.touched.iter().copied().chain(changes.failures.by_node().into_keys()));
        self.work.looks.extend(
            changes.added.iter().filter(|&&guid| fabric.switch(guid).is_some()).map(|&guid| (guid, Depth::CatchUp)),
        );
        self.postponed.extend(&changes.unfinished);
        if !changes.unfinished.is_empty() {
            self.timers.postponed.get_or_insert(Instant::now() + STORM_PACE);
        }
        let ports_of = |guid: &Guid| fabric.node(*guid).into_iter().flat_map(|node| node.end_ports().map(|(id, _)| id));
        self.reregister.extend(changes.added.iter().flat_map(ports_of));
        if !changes.removed.is_empty() {
            self.reregister.retain(|&id| fabric.port(id).is_some());
            self.troubles.clear(|guid, _| fabric.node(guid).is_none());
            self.avoid.distrusted.retain(|&guid| fabric.node(guid).is_some());
            // The device that a duplicate clashed with may be the one that left.
            let duplicates = fabric
                .ports()
                .filter(|(_, _, port)| matches!(port.obstacle.as_deref(), Some(Obstacle::Duplicate { .. })));
            duplicates.for_each(|(id, ..)| deepen(&mut self.work.looks, id.node, Depth::Ports));
        }
        if changes.added.iter().any(|&guid| fabric.switch(guid).is_some()) {
            self.patrol_soon();
        }
        changes.reset.iter().for_each(|&guid| _ = self.troubles.wake(guid));
        for guid in self.troubles.enter(&changes.failures, true) {
            deepen(&mut self.work.looks, guid, Depth::Ports);
        }
        self.meet_new_peers(&changes.touched).await
    }

    fn announce(&self, changes: &Changes) {
        let (events, fabric) = (&self.hub.events, &self.site.fabric);
        let list = |kind: &'static str, noun: &str, verb: &str, names: Vec<String>, is_bad: bool| {
            let rest = names.len().saturating_sub(LISTED);
            let rest = (rest > 0).then(|| count(rest, &format!("more {noun}")));
            for message in names.into_iter().take(LISTED).chain(rest).map(|name| format!("{verb}: {name}")) {
                if is_bad { events.warning(kind, message) } else { events.info(kind, message) }
            }
        };
        list("link_down", "link", "link down", changes.down.iter().map(|(.., label)| label.clone()).collect(), true);
        list(
            "node_gone",
            "node",
            "gone",
            changes.removed.iter().map(|node| printable(&node.name).into()).collect(),
            true,
        );
        let still_up = changes.up.iter().filter(|id| fabric.peer(**id).is_some());
        list("link_up", "link", "link up", still_up.map(|&id| fabric.cable_label(id)).collect(), false);
        let mut added: Vec<String> = changes.added.iter().map(|&guid| fabric.node_label(guid)).collect();
        added.sort_unstable();
        list("node_new", "node", "found", added, false);
        let reset =
            changes.reset.iter().filter(|&&guid| fabric.node(guid).is_some()).map(|&guid| fabric.node_label(guid));
        list("switch_reset", "switch", "to be programmed again", reset.collect(), true);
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
                self.hub.events.warning(
                    "link_held",
                    format!("{label} is flapping: held out of routing until it is steady for {seconds} s"),
                );
            }
        }
        changes.up.iter().for_each(|&id| self.damper.came_up(fabric.cable(id), now));
    }

    /// Takes up the configuration in force, if it has changed.
    pub(super) async fn adopt_config(&mut self) -> &'static str {
        let config = self.hub.config();
        if config == self.config {
            self.config = config;
            return "reload";
        }
        let old = std::mem::replace(&mut self.config, config.clone());
        self.hub.client.set_timing(timing(&config));
        self.work.all_nodes = true;
        if old.routing != config.routing {
            self.basis = Basis::Nothing;
        }
        if old.manager.sweep_interval != config.manager.sweep_interval {
            self.timers.patrol = config.manager.sweep_interval.map(|interval| Instant::now() + interval);
        }
        for guid in
            old.node_names.keys().chain(config.node_names.keys()).filter(|_| old.node_names != config.node_names)
        {
            if let Some(node) = self.site.fabric.node_mut(*guid) {
                node.name =
                    config.node_names.get(guid).map_or_else(|| node.description.clone(), |name| name.as_str().into());
            }
        }
        self.secure_m_key().await;
        self.survey_within(Duration::ZERO);
        "reload"
    }

    /// No port is given an M_Key before that key, and those that ports may still hold, are safe on disk. A manager
    /// that is killed half-way then still finds its way into every port.
    pub(super) async fn secure_m_key(&mut self) {
        let (key, held) = (self.config.keys.m_key, self.hub.keyring.read().keys.clone());
        let keys = SavedKeys::of(std::iter::once(key).chain(held.iter().copied().filter(|&other| other != key)));
        if keys.keys().next().is_none() {
            return;
        }
        self.hub.store.save(&keys);
        let store = self.hub.store.clone();
        match (blocking(move || store.flush()).await, held.first()) {
            (Err(why), Some(&before)) if before != key => {
                self.hub.events.error("m_key", format!("the M_Key was not changed: {why}. Mend that, and reload"));
                Arc::make_mut(&mut self.config).keys.m_key = before;
            }
            _ => self.hub.keyring.write().change_to(key, &self.site.fabric),
        }
    }
}
