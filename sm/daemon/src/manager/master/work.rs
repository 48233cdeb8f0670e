//! What has to be brought in line with the plan.

use std::collections::BTreeSet;

use mad_wire::Guid;
use sm_core::fabric::Fabric;

use crate::manager::discovery::{Depth, Looks, deepen};

#[derive(Default)]
pub(super) struct Work {
    /// Nodes to read first.
    pub looks: Looks,
    pub nodes: BTreeSet<Guid>,
    pub all_nodes: bool,
    pub routes: bool,
}

impl Work {
    pub fn look_at(&mut self, node: Guid, depth: Depth) {
        deepen(&mut self.looks, node, depth);
    }

    pub fn look_at_all(&mut self, looks: impl IntoIterator<Item = (Guid, Depth)>) {
        looks.into_iter().for_each(|(node, depth)| self.look_at(node, depth));
    }

    pub fn has_programming(&self) -> bool {
        self.all_nodes || self.routes || !self.nodes.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.looks.is_empty() && !self.has_programming()
    }

    /// The nodes to program.
    pub fn nodes_in(&self, fabric: &Fabric) -> BTreeSet<Guid> {
        if self.all_nodes { fabric.nodes().map(|node| node.guid()).collect() } else { self.nodes.clone() }
    }

    /// Gives the nodes to program, and leaves only the looks.
    pub fn take_programming(&mut self, fabric: &Fabric) -> BTreeSet<Guid> {
        let nodes = self.nodes_in(fabric);
        *self = Work { looks: std::mem::take(&mut self.looks), ..Work::default() };
        nodes
    }
}
