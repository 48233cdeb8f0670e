//! Sending the difference between a plan and what the devices hold, and checking each reply.

mod lft;
mod pkeys;
mod port_info;
mod ports;
mod qos;

use std::collections::BTreeSet;

use mad_wire::Guid;
use sm_config::Config;
use sm_core::fabric::{Located, PortId};
use sm_core::plan::{Plan, PortSettings};

use crate::manager::Handles;
use crate::sender::{FabricView, Failures};

/// The ports that are worked on together: those of enough switches to fill the window, and few enough for the cache.
const PORTS_AT_ONCE: usize = 4096;

/// One round of programming. A node or port is left alone for the rest of the round once an SMP to it has failed.
pub(crate) struct Applier<'a> {
    pub handles: &'a Handles,
    pub config: &'a Config,
    pub site: &'a mut FabricView,
    /// Nodes that are known to fail, and are not due to be tried again.
    pub resting: &'a BTreeSet<Guid>,
    pub failures: &'a mut Failures,
}

impl Applier<'_> {
    fn is_usable(&self, node: Guid) -> bool {
        !self.resting.contains(&node) && !self.failures.has(node)
    }

    fn is_port_usable(&self, id: PortId) -> bool {
        self.is_usable(id.node) && !self.failures.ports.contains_key(&id)
    }

    /// Those of `ports` that can be programmed, ordered so that neighbours in the list are on different nodes.
    fn usable<'s>(&'s self, ports: &[PortId]) -> impl Iterator<Item = Located<'s>> + use<'s> {
        let mut usable: Vec<PortId> = ports.iter().copied().filter(|&id| self.is_port_usable(id)).collect();
        for group in usable.chunks_mut(PORTS_AT_ONCE) {
            group.sort_unstable_by_key(|id| (id.port, id.node));
        }
        let fabric = &self.site.fabric;
        usable.into_iter().filter_map(move |id| fabric.locate(id))
    }

    fn wanted(&self, plan: &Plan, port: Located) -> Option<PortSettings> {
        PortSettings::wanted(&self.site.fabric, &plan.lids, self.config, port)
    }
}
