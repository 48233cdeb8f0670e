//! The cables and switches that have been taken out of service, by whom and why.

use std::collections::BTreeSet;
use std::fmt;

use mad_wire::{Guid, PortNum};
use rsm_text::printable;
use serde::{Deserialize, Serialize};

use crate::fabric::{Fabric, FabricView, PortId};

/// Who has drained or released something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drainer {
    /// The user at the other end of the control socket.
    User(String),
    /// The master itself, which has isolated a failing link.
    Rsm,
    /// Release 0.1.0 does not save who it was.
    Unknown,
}

impl fmt::Display for Drainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Drainer::User(name) => f.write_str(&printable(name)),
            Drainer::Rsm => f.write_str("rsm"),
            Drainer::Unknown => f.write_str("an unknown user"),
        }
    }
}

/// A port, and the far end of its cable if that is known. The fabric forgets the far end while the link is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DrainedCable {
    pub near: PortId,
    pub far: Option<PortId>,
}

impl DrainedCable {
    pub fn ends(&self) -> impl Iterator<Item = PortId> + use<> {
        std::iter::once(self.near).chain(self.far)
    }

    fn touches(&self, ports: &BTreeSet<PortId>) -> bool {
        self.ends().any(|end| ports.contains(&end))
    }
}

/// What one command has taken out of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// The switch that is in maintenance, if a whole one was named. `cables` then has all its ports.
    pub switch: Option<Guid>,
    /// What it was called, since it may be away when this is read. It is empty for a drain by release 0.1.0.
    pub label: String,
    pub cables: BTreeSet<DrainedCable>,
    pub by: Drainer,
    /// The user's own words, which are not safe to print as they are.
    pub reason: Option<String>,
    /// In seconds since 1970, or 0 if it is not known.
    pub time: i64,
}

impl Drain {
    /// A drain of the one cable in `port`.
    pub fn of_cable(fabric: &Fabric, port: PortId, by: Drainer, reason: Option<String>, time: i64) -> Drain {
        let cables = [DrainedCable { near: port, far: fabric.peer(port) }].into();
        Drain { switch: None, label: fabric.cable_label(port), cables, by, reason, time }
    }

    pub fn ends(&self) -> impl Iterator<Item = PortId> {
        self.cables.iter().flat_map(DrainedCable::ends)
    }

    pub fn is_of_one_cable(&self) -> bool {
        self.switch.is_none() && self.cables.len() == 1
    }

    /// What to call it, safe to print. Some cables of a range may have been released since it got its label.
    pub fn name(&self, fabric: &Fabric) -> String {
        match self.cables.first() {
            Some(only) if self.is_of_one_cable() && (self.label.is_empty() || fabric.peer(only.near).is_some()) => {
                fabric.cable_label(only.near)
            }
            _ => printable(&self.label).into_owned(),
        }
    }

    /// The hosts' ports that the manager reaches now, and would not without these cables.
    ///
    /// A drain of several cables also counts those that are `drained` already as gone. Otherwise one spine after the
    /// other could be drained without a word, until all traffic shares the few cables that keep the fabric whole.
    pub fn cut_off(&self, fabric: &Fabric, drained: &BTreeSet<PortId>) -> Vec<PortId> {
        if self.is_of_one_cable() {
            self.cut_off_after(fabric, &BTreeSet::new())
        } else {
            self.cut_off_after(fabric, drained)
        }
    }

    /// The hosts' ports that this drain leaves with no way but over drained cables, be they its own or others.
    pub fn left_on_drained_cables(&self, fabric: &Fabric, drained: &BTreeSet<PortId>) -> Vec<PortId> {
        let mut others = drained.clone();
        for end in self.ends() {
            others.remove(&end);
        }
        self.cut_off_after(fabric, &others)
    }

    /// The hosts' ports that losing these cables would cut off, once those between switches among `gone` are lost.
    fn cut_off_after(&self, fabric: &Fabric, gone: &BTreeSet<PortId>) -> Vec<PortId> {
        let mut rest = fabric.clone();
        for &id in gone.iter().filter(|&&id| fabric.is_trunk(id)) {
            rest.unlink(id);
        }
        let before = FabricView::new(rest.clone());
        for end in self.ends() {
            rest.unlink(end);
        }
        let after = FabricView::new(rest);
        let hosts = fabric.end_ports().filter(|(_, node, _)| node.is_host()).map(|(id, ..)| id);
        hosts.filter(|&id| before.reaches(id) && !after.reaches(id)).collect()
    }

    /// Whether the switch in maintenance has gone, and the cables that led to it now lead to `switch`.
    fn is_replaced_by(&self, switch: Guid, fabric: &Fabric) -> bool {
        let leads_there = |far: PortId| fabric.peer(far).is_some_and(|peer| peer.node == switch);
        self.switch.is_some_and(|old| fabric.node(old).is_none())
            && self.cables.iter().filter_map(|cable| cable.far).any(leads_there)
    }
}

/// What one command puts back in service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// Set if a whole switch was named.
    pub switch: Option<Guid>,
    /// Safe to print.
    pub label: String,
    pub ports: BTreeSet<PortId>,
    /// A release by [`Drainer::Rsm`] ends only the drains that rsm has made.
    pub by: Drainer,
    pub reason: Option<String>,
}

impl Release {
    /// A release of the one cable in `port`.
    pub fn of_cable(fabric: &Fabric, port: PortId, by: Drainer, reason: Option<String>) -> Release {
        Release { switch: None, label: fabric.cable_label(port), ports: [port].into(), by, reason }
    }

    /// The ports, and the far ends of their cables.
    pub fn ends(&self, fabric: &Fabric) -> BTreeSet<PortId> {
        self.ports.iter().flat_map(|&id| [Some(id), fabric.peer(id)]).flatten().collect()
    }
}

/// The drains in force, oldest first. A cable is out of routing for as long as any of them has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drains(Vec<Drain>);

impl Drains {
    pub fn iter(&self) -> impl Iterator<Item = &Drain> {
        self.0.iter()
    }

    pub fn ends(&self) -> BTreeSet<PortId> {
        self.iter().flat_map(Drain::ends).collect()
    }

    /// Both ends of the cables of each switch in maintenance, and its port 0.
    pub fn in_maintenance(&self) -> BTreeSet<PortId> {
        let mut ports = BTreeSet::new();
        for drain in self.iter() {
            if let Some(switch) = drain.switch {
                ports.insert(PortId::new(switch, PortNum::MANAGEMENT));
                ports.extend(drain.ends());
            }
        }
        ports
    }

    /// A later drain of the same cable or switch takes the place of the earlier one, unless rsm's follows a user's.
    pub fn add(&mut self, mut drain: Drain) {
        let ends = drain.ends().collect();
        for earlier in self.0.iter_mut().filter(|earlier| earlier.switch == drain.switch) {
            if drain.switch.is_some() {
                drain.cables.append(&mut earlier.cables);
            } else if drain.by != Drainer::Rsm || earlier.by == Drainer::Rsm {
                earlier.cables.retain(|cable| !cable.touches(&ends));
            }
        }
        self.0.push(drain);
        self.0.retain(|drain| !drain.cables.is_empty());
    }

    /// The end of a switch's maintenance leaves the cables drained that were also drained for a reason of their own, or
    /// that lead to another switch in maintenance.
    pub fn release(&mut self, release: &Release, fabric: &Fabric) {
        if let Some(switch) = release.switch {
            let before = self.0.len();
            self.0.retain(|drain| drain.switch != Some(switch) && !drain.is_replaced_by(switch, fabric));
            if self.0.len() < before {
                return;
            }
        }
        let ends = release.ends(fabric);
        for drain in &mut self.0 {
            let is_neighbour = release.switch.is_some() && drain.switch.is_some();
            if !is_neighbour && (release.by != Drainer::Rsm || drain.by == Drainer::Rsm) {
                drain.cables.retain(|cable| !cable.touches(&ends));
            }
        }
        self.0.retain(|drain| !drain.cables.is_empty());
    }

    /// Adds the `ends` that no drain has, as release 0.1.0 saves them. `cables` says which of them belong together.
    pub fn with_anonymous(mut self, ends: &BTreeSet<PortId>, cables: &BTreeSet<[PortId; 2]>) -> Drains {
        let mut known = self.ends();
        let pairs = cables.iter().map(|&[near, far]| DrainedCable { near, far: Some(far) });
        for cable in pairs.chain(ends.iter().map(|&near| DrainedCable { near, far: None })) {
            if ends.contains(&cable.near) && !cable.touches(&known) {
                known.extend(cable.ends());
                let label = String::new();
                let cables = [cable].into();
                self.0.push(Drain { switch: None, label, cables, by: Drainer::Unknown, reason: None, time: 0 });
            }
        }
        self
    }
}
