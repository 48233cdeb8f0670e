//! The linear forwarding table. Its blocks have to be written in an order that spans switches, which
//! [`LftWriter`](super::LftWriter) keeps.

use mad_wire::PortNum;
use mad_wire::smp::LftBlock;

use super::{Change, Context, Doubt, Routes, Step, Table};
use crate::fabric::{BlockSet, Located, Node, PortId};

pub(super) struct Lft;

impl Table for Lft {
    fn next_step(&self, _: Context, _: Located, _: Routes) -> Step {
        Step::Nothing
    }

    fn preview(&self, context: Context, (id, node, _): Located, changes: &mut Vec<Change>) {
        let (PortNum::MANAGEMENT, Some(switch)) = (id.port, &node.switch) else { return };
        let Some(planned) = context.plan.table(id.node) else { return };
        let blocks = 0..(planned.len() / LftBlock::LEN) as u16;
        let differing = blocks.filter(|&number| switch.block(number) != planned.block(number.into())).count();
        if differing > 0 {
            changes.push(Change::LftBlocks(differing));
        }
    }

    /// A heavy sweep compares each block with the switch's, and so need not forget any.
    fn forget(&self, node: &mut Node, id: PortId, doubt: Doubt) {
        if let (PortNum::MANAGEMENT, Doubt::Reset, Some(switch)) = (id.port, doubt, &mut node.switch) {
            switch.lft = Default::default();
            switch.unsure_blocks = BlockSet::default();
        }
    }
}
