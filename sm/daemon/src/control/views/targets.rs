//! What `SWITCH`, `NODE/PORT` or `SWITCH/RANGE` stands for in a drain, a release or a `port forget`.
//!
//! The node may be away, since that is when its alarm has to be ended.

use std::collections::BTreeSet;

use mad_wire::{Guid, PortNum};
use rsm_text::{guid_part, printable};
use sm_api::Refusal;
use sm_core::drains::{Drain, DrainedCable, Drainer, Drains, Release};
use sm_core::fabric::{Fabric, NameError, PortId};
use sm_core::health::{End, Losses};

use crate::command::CommandError;

/// All that a name is looked up in.
pub struct NameLookup<'a> {
    pub fabric: &'a Fabric,
    pub losses: &'a Losses,
    pub drains: &'a Drains,
}

/// The cables that a drain, a release or a `port forget` is about.
pub struct MaintenanceTarget {
    /// Set if a whole switch was named.
    pub switch: Option<Guid>,
    /// Safe to print.
    pub label: String,
    pub cables: BTreeSet<DrainedCable>,
}

impl MaintenanceTarget {
    pub fn ports(&self) -> BTreeSet<PortId> {
        self.cables.iter().map(|cable| cable.near).collect()
    }

    pub fn into_drain(self, by: Drainer, reason: Option<String>, time: i64) -> Drain {
        Drain { switch: self.switch, label: self.label, cables: self.cables, by, reason, time }
    }

    pub fn into_release(self, by: Drainer, reason: Option<String>) -> Release {
        Release { switch: self.switch, ports: self.ports(), label: self.label, by, reason }
    }
}

/// `1-4,7`, with or without brackets. `None` if the text does not look like ports at all.
fn parse_range(text: &str) -> Option<Result<BTreeSet<PortNum>, Refusal>> {
    let list = text.trim().trim_start_matches('[').trim_end_matches(']');
    if !list.chars().all(|c| c.is_ascii_digit() || ",- ".contains(c)) {
        return None;
    }
    let mut ports = BTreeSet::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<u8>(), last.trim().parse::<u8>()) {
            (Ok(first), Ok(last)) if first <= last => ports.extend((first..=last).map(PortNum)),
            _ => {
                let message = format!("`{part}` is not a port or a rising range of ports. Write them as leaf01/1-4,7");
                return Some(Err(Refusal::usage(message)));
            }
        }
    }
    Some(Ok(ports))
}

fn is_called(end: &End, text: &str) -> bool {
    let name = end.name.as_ref().unwrap_or(&end.node);
    let short = End { ambiguous: false, ..end.clone() }.name();
    let names = [name.trim(), end.node.trim(), &short, name.split_whitespace().next().unwrap_or_default()];
    guid_part(text).parse().ok() == Some(end.guid) || names.iter().any(|name| name.eq_ignore_ascii_case(text))
}

impl NameLookup<'_> {
    /// The node that `text` names among those that are here, or else among those that are missing or in maintenance.
    pub fn node(&self, text: &str) -> Result<Guid, NameError> {
        let unknown = match self.fabric.find_node(text) {
            Err(unknown @ NameError::Unknown(_)) if !text.trim().is_empty() => unknown,
            found => return found.map(|node| node.guid()),
        };
        let text = text.trim();
        let absent = self.losses.absent_nodes(self.fabric).filter(|end| is_called(end, text));
        let mut found: BTreeSet<Guid> = absent.map(|end| end.guid).collect();
        for drain in self.drains.iter() {
            if let Some(guid) = drain.switch
                && (drain.label == text || guid_part(text).parse().ok() == Some(guid))
            {
                found.insert(guid);
            }
        }
        match Vec::from_iter(found)[..] {
            [] => Err(unknown),
            [only] => Ok(only),
            ref all => {
                let examples = all.iter().take(3).map(Guid::to_string).collect::<Vec<_>>().join(", ");
                Err(NameError::Ambiguous { name: printable(text).into(), count: all.len(), examples })
            }
        }
    }

    fn maintenance_of(&self, guid: Guid) -> Option<&Drain> {
        self.drains.iter().find(|drain| drain.switch == Some(guid))
    }

    fn node_label(&self, guid: Guid) -> String {
        match self.maintenance_of(guid) {
            _ if self.fabric.node(guid).is_some() => self.fabric.node_label(guid),
            Some(drain) => drain.name(self.fabric),
            None => self.losses.end(PortId::new(guid, PortNum::MANAGEMENT)).name(),
        }
    }

    /// The ports of a node that take a cable, as far as they are known.
    fn ports_of(&self, guid: Guid) -> BTreeSet<PortId> {
        let is_inside = |peer: PortId| self.fabric.node(peer.node).is_some_and(|node| node.is_aggregation());
        let mut ports: BTreeSet<PortId> = self.losses.ports_of(guid).collect();
        for (id, port) in self.fabric.node(guid).iter().flat_map(|node| node.ports()) {
            if id.port != PortNum::MANAGEMENT && !port.peer.is_some_and(is_inside) {
                ports.insert(id);
            }
        }
        ports.extend(self.maintenance_of(guid).iter().flat_map(|drain| &drain.cables).map(|cable| cable.near));
        ports
    }

    fn with_far_ends(&self, ports: BTreeSet<PortId>) -> BTreeSet<DrainedCable> {
        let cable = |near| DrainedCable { near, far: self.fabric.peer(near).or(self.losses.far_port(near)) };
        ports.into_iter().map(cable).collect()
    }

    fn one_port(&self, id: PortId) -> Result<MaintenanceTarget, Refusal> {
        let label = match (self.fabric.node(id.node), self.losses.far_port(id)) {
            (_, Some(far)) => format!("{} <-> {}", self.losses.end(id), self.losses.end(far)),
            (Some(_), None) => self.fabric.cable_label(id),
            (None, None) => format!("{}/{}", self.node_label(id.node), id.port),
        };
        if id.port == PortNum::MANAGEMENT {
            return Err(Refusal::refused(CommandError::NoCablePort { label }));
        }
        Ok(MaintenanceTarget { switch: None, label, cables: self.with_far_ends([id].into()) })
    }

    fn whole_node(&self, guid: Guid) -> Result<MaintenanceTarget, Refusal> {
        let label = self.node_label(guid);
        let ports = self.ports_of(guid);
        let is_switch =
            self.fabric.switch(guid).is_some() || self.losses.is_switch(guid) || self.maintenance_of(guid).is_some();
        match ports.first() {
            _ if is_switch => Ok(MaintenanceTarget { switch: Some(guid), label, cables: self.with_far_ends(ports) }),
            Some(&only) if ports.len() == 1 => self.one_port(only),
            _ => Err(Refusal::usage(NameError::NeedsPort(label))),
        }
    }

    pub fn target(&self, text: &str) -> Result<MaintenanceTarget, Refusal> {
        match self.fabric.find_port(text) {
            Ok(id) if self.fabric.switch(id.node).is_some() && !self.fabric.matching(text).is_empty() => {
                return self.whole_node(id.node);
            }
            Ok(id) => return self.one_port(id),
            Err(_) => {}
        }
        // A description may end in a slash and a number itself.
        let unknown = match self.node(text) {
            Ok(guid) => return self.whole_node(guid),
            Err(error) => error,
        };
        let Some((name, numbers)) = text.rsplit_once('/').and_then(|(name, rest)| Some((name, parse_range(rest)?)))
        else {
            return Err(Refusal::usage(unknown));
        };
        let guid = self.node(name).map_err(Refusal::usage)?;
        let ports: BTreeSet<PortId> = numbers?.into_iter().map(|number| PortId::new(guid, number)).collect();
        let known = self.ports_of(guid);
        // Of a switch that is away only the cabled ports are known, and a range may span others.
        let is_here = self.fabric.node(guid).is_some();
        if (is_here || ports.is_disjoint(&known))
            && let Some(id) = ports.difference(&known).next()
        {
            let message = format!("{} has no port {} that takes a cable", self.node_label(guid), id.port);
            return Err(Refusal::usage(message));
        }
        match Vec::from_iter(ports.intersection(&known).copied())[..] {
            [only] => self.one_port(only),
            ref many => {
                let label = format!("{}/{}", self.node_label(guid), range_text(many));
                Ok(MaintenanceTarget {
                    switch: None,
                    label,
                    cables: self.with_far_ends(many.iter().copied().collect()),
                })
            }
        }
    }
}

/// `1-4,7`.
fn range_text(ports: &[PortId]) -> String {
    let runs = ports.chunk_by(|a, b| a.port.index() + 1 == b.port.index()).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.port, last.port),
        _ => run[0].port.to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
