//! Carrying out what the rules of [`sm_core::cables::auto_drain`] decide.

use std::collections::BTreeSet;
use std::sync::Arc;

use sm_core::cables::auto_drain::{Action, AutoDrain, Ends, Situation};
use sm_core::drains::{Drain, Drainer, Drains, Release};
use sm_core::fabric::PortId;
use sm_core::health;

use super::{CableMonitor, Readings};
use crate::blocking::blocking;
use crate::command::Command;
use crate::events::{AutoDrainStep, CableEvent, Event};
use crate::state::{AUTO_DRAIN_FILE, Stored};

impl Stored for AutoDrain {
    const FILE: &'static str = AUTO_DRAIN_FILE;
    const VERSION: u32 = 1;
}

/// The links that rsm has drained, and the ends of those that operators have. Switches in maintenance are left out.
fn by_author(drains: &Drains) -> (BTreeSet<Ends>, BTreeSet<PortId>) {
    let mut own = BTreeSet::new();
    let mut operators = BTreeSet::new();
    for drain in drains.iter() {
        if drain.by == Drainer::Rsm {
            own.extend(
                drain.cables.iter().filter_map(|cable| Some([cable.near.min(cable.far?), cable.near.max(cable.far?)])),
            );
        } else if drain.switch.is_none() {
            operators.extend(drain.ends());
        }
    }
    (own, operators)
}

/// Runs the rules and sends their drains and releases to the manager as commands. It lasts for one term as master.
pub(super) struct Driver {
    rules: AutoDrain,
    /// A site at which no link ever failed gets no file.
    has_file: bool,
}

impl Driver {
    /// From what this manager has saved, or copied from the last master.
    pub async fn load(monitor: &CableMonitor) -> Driver {
        let store = monitor.handles.store.clone();
        let saved: Option<AutoDrain> = blocking(move || store.load()).await;
        Driver { has_file: saved.is_some(), rules: saved.unwrap_or_default() }
    }

    /// A drain takes its time, in which operators may act and cables fail. So after each change all is decided anew.
    pub async fn step(&mut self, monitor: &CableMonitor) {
        while self.decide_and_act(monitor).await {}
    }

    /// Runs the rules once, reports all that they say, and tries their first drain or release. Returns true if that
    /// succeeded.
    async fn decide_and_act(&mut self, monitor: &CableMonitor) -> bool {
        let handles = &monitor.handles;
        let readings = monitor.readings();
        // The snapshot takes a moment to show a configuration that was just loaded.
        if readings.snapshot.plan.is_none()
            || readings.snapshot.config.auto_drain != handles.settings.config().auto_drain
        {
            return false;
        }
        let drains = handles.store.drains();
        let (own, operators) = by_author(&drains);
        let in_maintenance = drains.in_maintenance();
        let situation =
            Situation { cable_view: readings.cable_view(), own, operators, in_maintenance, tiers: health::tiers };
        let mut has_tried = false;
        let mut has_changed = false;
        for action in self.rules.step(&situation) {
            let is_a_change = matches!(action, Action::Drain { .. } | Action::Release { .. });
            if is_a_change && has_tried {
                continue;
            }
            let has_succeeded = self.carry_out(monitor, &readings, action).await;
            if is_a_change {
                has_tried = true;
                has_changed = has_succeeded;
            }
        }
        self.has_file |= !self.rules.is_empty();
        if self.has_file {
            handles.store.save(&self.rules);
        }
        monitor.state.lock().cables.failing_links =
            Arc::new(self.rules.failing_links(&readings.snapshot.config.auto_drain));
        has_changed
    }

    /// False if a drain or a release was not carried out. It is decided on again in the next step.
    async fn carry_out(&mut self, monitor: &CableMonitor, readings: &Readings, action: Action) -> bool {
        let handles = &monitor.handles;
        let fabric = &readings.snapshot.fabric;
        let is_own = |ends| by_author(&handles.store.drains()).0.contains(&ends);
        let mut others = Vec::new();
        let (step, ends, why) = match action {
            Action::Drain { ends, why } => {
                let drain =
                    Drain::of_cable(fabric, ends[0], Drainer::Rsm, Some(why.clone()), crate::clock::now().as_second());
                let _ = handles.commands.send(Command::Drain { drain, force: false }).await;
                // The reply is no guide: a drain whose routes could not all be moved gives an error, and is in force.
                if !is_own(ends) {
                    return false;
                }
                self.rules.note_drained(&readings.cable_view(), ends, why.clone());
                (AutoDrainStep::Drained, ends, why)
            }
            Action::Release { ends, why } => {
                let mut release = Release::of_cable(fabric, ends[0], Drainer::Rsm, Some(why.clone()));
                release.ports.insert(ends[1]);
                let _ = handles.commands.send(Command::Release(release)).await;
                if is_own(ends) {
                    return false;
                }
                self.rules.note_released(ends);
                (AutoDrainStep::Released, ends, why)
            }
            Action::WouldDrain { ends, why } => (AutoDrainStep::WouldDrain, ends, why),
            Action::WouldRelease { ends, why } => (AutoDrainStep::WouldRelease, ends, why),
            Action::Kept { ends, why, guard, others: more } => {
                others = more;
                (AutoDrainStep::Kept { because: guard.explain(fabric), others: others.len() }, ends, why)
            }
        };
        let ports = std::iter::once(ends).chain(others).flatten().collect();
        let name = format!("{} <-> {}", fabric.label(ends[0]), fabric.label(ends[1]));
        handles.events.record(Event::Cable(CableEvent::AutoDrain { step, ports, name, why }));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Store;

    #[test]
    fn the_sample_of_version_1_opens_whole() {
        const SAMPLE: &str = include_str!("../../tests/state-v1/auto-drain.json");
        let store = Store::default();
        store.put(AUTO_DRAIN_FILE, SAMPLE.as_bytes().into());
        let rules: AutoDrain = store.load().unwrap();
        let outcomes: Vec<_> = rules.failing_links(&Default::default()).values().map(|it| it.outcome.name()).collect();
        assert_eq!(outcomes, ["drained", "released_by_operator"]);
        store.save(&rules);
        assert_eq!(*store.bytes(AUTO_DRAIN_FILE).unwrap(), *SAMPLE.trim_end().as_bytes());
    }
}
