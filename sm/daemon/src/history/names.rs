//! The names of nodes that are here, and of those that the history remembers.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use mad_wire::smp::{NodeInfo, NodeType};
use mad_wire::{Guid, PortNum};
use rsm_text::{count, guid_part, hostlist, printable};
use rustc_hash::FxHashSet;
use sm_api::{Port, Refusal};
use sm_core::fabric::{Fabric, Node, PortId, server_name};

use super::archive::{Archive, Result};

/// Each name takes a pass over every node.
const MOST_NAMES: usize = 1024;
/// Of an event or a finding, so many ports are listed.
const MOST_PORTS: usize = 64;

/// Gives a port as every reply names it.
pub(crate) type Describe = fn(&Fabric, PortId) -> Port;

/// The ports that a question is about. Port 0 stands for a whole node.
#[derive(Default)]
pub(super) struct Subject {
    pub ports: BTreeSet<PortId>,
    /// What concerns no port in particular concerns a job too. It has too many ports for a series of each.
    pub is_job: bool,
}

/// What the servers of a job use.
pub(crate) struct JobPorts {
    pub ports: BTreeSet<PortId>,
    /// The names of its servers that are on the fabric, and of those that are away.
    pub present: BTreeSet<String>,
    pub absent: Vec<String>,
}

impl Subject {
    /// Whether the port is among them. An event of a whole node concerns each of its ports.
    pub fn has(&self, id: PortId) -> bool {
        let mut named = self.ports.range(PortId::whole(id.node)..=PortId::new(id.node, PortNum(u8::MAX)));
        named.any(|named| named.port == id.port || [named.port, id.port].contains(&PortNum::MANAGEMENT))
    }

    pub fn nodes(&self) -> Vec<Guid> {
        let mut nodes: Vec<Guid> = self.ports.iter().map(|id| id.node).collect();
        nodes.dedup();
        nodes
    }
}

/// `None` is the whole fabric.
pub(super) fn concerns(subject: Option<&Subject>, ports: &[PortId]) -> bool {
    subject.is_none_or(|subject| subject.is_job && ports.is_empty() || ports.iter().any(|&id| subject.has(id)))
}

pub(super) struct Names<'a> {
    pub present: &'a Fabric,
    /// The nodes that are gone or had another name, without cables, so that the same rules find both.
    former: Fabric,
    describe: Describe,
    present_names: OnceCell<FxHashSet<&'a str>>,
}

impl<'a> Names<'a> {
    pub fn of_present(present: &'a Fabric, describe: Describe) -> Names<'a> {
        Names { present, former: Fabric::default(), describe, present_names: OnceCell::new() }
    }

    /// Loads the names that nodes used to have.
    pub fn recall(&mut self, archive: &Archive) -> Result<()> {
        let is_former = |guid, name: &str| self.present.node(guid).is_none_or(|node| &*node.name != name);
        for record in archive.nodes(is_former)? {
            let node_type = if record.is_switch { NodeType::Switch } else { NodeType::Ca };
            let info = NodeInfo { node_type, node_guid: record.guid, port_guid: record.guid, ..NodeInfo::default() };
            let mut node = Node::new(info);
            node.description = record.description;
            node.name = record.name;
            self.former.insert(node);
        }
        Ok(())
    }

    pub fn port(&self, id: PortId) -> Port {
        if self.present.node(id.node).is_some() {
            return (self.describe)(self.present, id);
        }
        let Some(former) = self.former.node(id.node) else {
            return (self.describe)(self.present, id);
        };
        // A switch that was replaced has the name of its successor.
        let taken = self.present_names.get_or_init(|| self.present.nodes().map(|node| &*node.name).collect());
        let port = (self.describe)(&self.former, id);
        Port { ambiguous: port.ambiguous || taken.contains(&*former.name), ..port }
    }

    /// The first few, and how many are left out. Of too many, those that were asked about come first.
    pub fn ports(&self, ids: &[PortId], subject: Option<&Subject>) -> (Vec<Port>, usize) {
        let mut ids = ids.to_vec();
        if ids.len() > MOST_PORTS
            && let Some(subject) = subject
        {
            ids.sort_by_key(|&id| !subject.has(id));
        }
        (ids.iter().take(MOST_PORTS).map(|&id| self.port(id)).collect(), ids.len().saturating_sub(MOST_PORTS))
    }

    /// A name means every node that has it or had it last, so a server's history includes an adapter that was replaced.
    fn nodes_called(&self, name: &str) -> Vec<Guid> {
        self.present.matching(name).into_iter().chain(self.former.matching(name)).map(Node::guid).collect()
    }

    fn ports_called(&self, name: &str) -> Vec<PortId> {
        if let Some((owner, number)) = name.rsplit_once('/')
            && let Ok(number) = number.trim().parse().map(PortNum)
            && let owners @ [_, ..] = &self.nodes_called(owner)[..]
        {
            let has_port = |&&guid: &&Guid| self.present.node(guid).is_none_or(|node| number.0 <= node.info.num_ports);
            return owners.iter().filter(has_port).map(|&guid| PortId::new(guid, number)).collect();
        }
        self.nodes_called(name).into_iter().map(PortId::whole).collect()
    }

    pub fn of_job(&self, job: &JobPorts) -> Subject {
        let absent = job.absent.iter().flat_map(|name| self.nodes_called(name)).map(PortId::whole);
        // A server that is here may have lost an adapter, whose leaf is then on none of the job's routes.
        let is_of_job = |node: &&Node| server_name(&node.name).is_some_and(|name| job.present.contains(name));
        let former = self.former.nodes().filter(is_of_job).map(|node| PortId::whole(node.guid()));
        Subject { ports: job.ports.iter().copied().chain(absent).chain(former).collect(), is_job: true }
    }

    /// A name that names nothing is refused, so that a typo never reads as a quiet node.
    pub fn find(&self, text: &str) -> std::result::Result<Subject, Refusal> {
        let ports = self.ports_called(text);
        if !ports.is_empty() {
            return Ok(Subject { ports: ports.into_iter().collect(), is_job: false });
        }
        let is_list = text.contains([',', '[']) && guid_part(text) == text;
        let names = if is_list { hostlist::expand(text).map_err(Refusal::usage)? } else { vec![text.into()] };
        if names.is_empty() || names.len() > MOST_NAMES {
            return Err(Refusal::usage(format!("give from 1 to {}", count(MOST_NAMES, "name"))));
        }
        let mut subject = Subject::default();
        for name in names {
            let ports = self.ports_called(&name);
            if ports.is_empty() {
                return Err(Refusal::usage(format!(
                    "no node or port is called `{}`, here or in the history. Give a description, a host name, a GUID \
                     or a LID, as `rsmctl nodes` lists them",
                    printable(&name)
                )));
            }
            subject.ports.extend(ports);
        }
        Ok(subject)
    }
}
