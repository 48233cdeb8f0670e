//! The handle on a running subnet, and the names by which it finds nodes and ports.

use std::sync::{Arc, Weak};

use mad_wire::smp::NodeType;
use mad_wire::{Guid, PortNum};
use parking_lot::{Mutex, MutexGuard};
use rsm_text::printable;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::device::{Fabric, NodeId, PortId};
use crate::world::World;
use crate::{Blueprint, PortRef};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the simulated fabric has no node `{}`: give a description, its first word, or a GUID", printable(.0))]
    NoSuchNode(String),
    #[error("`{}` names {count} simulated nodes: give the whole description, or a GUID such as {first}", printable(.name))]
    Ambiguous { name: String, count: usize, first: Guid },
    #[error("`{}` has no port {}: its last is {last}", printable(.node), printable(.port))]
    NoSuchPort { node: String, port: String, last: u8 },
    #[error("`{0}` has several ports: name one, as in `{0}/1`")]
    WhichPort(String),
    #[error("a program on a switch uses port 0, not {0}")]
    NotAnEndPort(String),
    #[error("{0} cannot take a cable: choose a free port other than 0, or cut its cable first")]
    NotFree(String),
    #[error("the simulated fabric has no cabled host and no switch to attach to")]
    Empty,
    #[error("the simulator needs a tokio runtime")]
    NoRuntime,
}

struct Shared {
    world: Mutex<World>,
    wake: Arc<Notify>,
    /// The task that runs the events. The first transport starts it.
    event_task: Mutex<Option<JoinHandle<()>>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.wake.notify_one();
    }
}

/// A simulated subnet. Clones share it.
///
/// Make one from a [`Blueprint`], and give a manager the transport from [`Sim::attach`]. A task then moves the packets,
/// on tokio's clock, which a test may pause. The other methods cause faults, such as [`Sim::cut`]; look at the devices,
/// such as [`Sim::port_info`]; or judge the whole subnet, such as [`Sim::check`].
#[derive(Clone)]
pub struct Sim(Arc<Shared>);

impl Sim {
    /// Powers the fabric on: every cabled port is in Init. `seed` decides each random fault.
    ///
    /// Panics if two nodes have one GUID, or a cable ends at a port that is missing or taken. The blueprints that
    /// [`Blueprint::load`] and [`Blueprint::parse`] give never do.
    pub fn new(blueprint: &Blueprint, seed: u64) -> Sim {
        let world = Mutex::new(World::new(blueprint, seed));
        Sim(Arc::new(Shared { world, wake: Arc::default(), event_task: Mutex::default() }))
    }

    /// A node by its description, the first word of that, or a GUID of the node or one of its ports.
    pub fn node(&self, name: &str) -> Result<Guid, Error> {
        let fabric = &self.lock().fabric;
        Ok(fabric[fabric.named(name)?].spec.guid)
    }

    /// A port such as `leaf003/5`. A host with one cabled port needs no number.
    pub fn port(&self, name: &str) -> Result<PortRef, Error> {
        let fabric = &self.lock().fabric;
        Ok(fabric.port_ref(fabric.named_port(name)?))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.world.lock();
        world.now = world.now.max(Instant::now());
        world
    }

    /// Changes the world, and has what follows from that happen.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.lock();
        let result = change(&mut world);
        world.report_link_changes();
        drop(world);
        self.0.wake.notify_one();
        result
    }

    /// What [`Sim::change`] notifies, and so does the drop of the last handle.
    pub(crate) fn wake(&self) -> Arc<Notify> {
        self.0.wake.clone()
    }

    pub(crate) fn event_task(&self) -> MutexGuard<'_, Option<JoinHandle<()>>> {
        self.0.event_task.lock()
    }

    pub(crate) fn downgrade(&self) -> WeakSim {
        WeakSim(Arc::downgrade(&self.0))
    }
}

/// A handle that does not keep the simulation alive, for its own task and its observer.
pub(crate) struct WeakSim(Weak<Shared>);

impl WeakSim {
    pub fn upgrade(&self) -> Option<Sim> {
        self.0.upgrade().map(Sim)
    }
}

impl Fabric {
    fn named(&self, name: &str) -> Result<NodeId, Error> {
        let name = name.trim();
        // ibnetdiscover writes a GUID as `H-0002c903000e0b72`.
        let bare = ["H-", "S-", "R-"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let guid = rsm_text::guid_part(bare).parse::<Guid>().ok();
        if let Some(node) = guid.and_then(|guid| self.find(guid)) {
            return Ok(node);
        }
        let description = |id: NodeId| self[id].spec.description.trim();
        let tests: [&dyn Fn(NodeId) -> bool; 3] =
            [&|id| description(id) == name, &|id| description(id).split(' ').next() == Some(name), &|id| {
                guid.is_some() && self[id].ports().any(|port| Some(self.port_guid(port)) == guid)
            }];
        for test in tests {
            match self.node_ids().filter(|&id| test(id)).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok(only),
                ref all => {
                    return Err(Error::Ambiguous {
                        name: name.into(),
                        count: all.len(),
                        first: self[all[0]].spec.guid,
                    });
                }
            }
        }
        Err(Error::NoSuchNode(name.into()))
    }

    fn numbered(&self, node: NodeId, number: &str) -> Result<PortId, Error> {
        let node = &self[node];
        number.parse().ok().and_then(|number| node.port(PortNum(number))).ok_or_else(|| Error::NoSuchPort {
            node: node.spec.description.clone(),
            port: number.into(),
            last: node.spec.ports,
        })
    }

    fn cabled_ports(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        self[node].ports().filter(|&port| self[port].plug.is_some())
    }

    fn named_port(&self, name: &str) -> Result<PortId, Error> {
        // A description may hold a slash itself, as `MF0;leaf:MQM8700/U1` does.
        let node = match (self.named(name), name.rsplit_once('/')) {
            (Err(Error::NoSuchNode(_)), Some((node, number))) => {
                return self.numbered(self.named(node)?, number.trim());
            }
            (node, _) => node?,
        };
        match self.cabled_ports(node).collect::<Vec<_>>()[..] {
            [only] if !self[node].is_switch() => Ok(only),
            _ if self[node].spec.ports == 1 => self.numbered(node, "1"),
            _ => Err(Error::WhichPort(printable(name).into_owned())),
        }
    }

    pub(crate) fn attachment_point(&self, name: Option<&str>, number: Option<PortNum>) -> Result<PortId, Error> {
        if let (None, None, Some(home)) = (name, number, self.home) {
            return Ok(home);
        }
        let is_host = |&id: &NodeId| {
            let spec = &self[id].spec;
            spec.kind == NodeType::Ca && !spec.is_aggregation_node() && self.cabled_ports(id).next().is_some()
        };
        let first = || self.node_ids().find(is_host).or_else(|| self.node_ids().find(|&id| self[id].is_switch()));
        let node = name.map_or_else(|| first().ok_or(Error::Empty), |name| self.named(name))?;
        let guid = name.and_then(|name| name.trim().parse::<Guid>().ok());
        let named = self.cabled_ports(node).find(|&port| Some(self.port_guid(port)) == guid);
        let port = match (number, named.or_else(|| self.cabled_ports(node).next())) {
            (Some(number), _) => self.numbered(node, &number.to_string())?,
            (None, Some(cabled)) => self.end_port(cabled),
            (None, None) => self.numbered(node, if self[node].is_switch() { "0" } else { "1" })?,
        };
        if self.end_port(port) == port { Ok(port) } else { Err(Error::NotAnEndPort(self.name(port))) }
    }
}
