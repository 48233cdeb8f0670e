//! The multicast forwarding table. It follows joins and not the plan, so the MFT programmer writes it, by
//! [`crate::multicast`]. That reads a switch's table again whenever the switch has a new epoch.

use mad_wire::PortNum;

use super::{Change, Context, Doubt, Routes, Step, Table};
use crate::fabric::{Located, Node, PortId};

pub(super) struct Mft;

impl Table for Mft {
    fn next_step(&self, _: Context, _: Located, _: Routes) -> Step {
        Step::Nothing
    }

    fn preview(&self, _: Context, _: Located, _: &mut Vec<Change>) {}

    fn forget(&self, node: &mut Node, id: PortId, doubt: Doubt) {
        if let (PortNum::MANAGEMENT, Doubt::Reset | Doubt::HeavySweep, Some(switch)) =
            (id.port, doubt, &mut node.switch)
        {
            switch.start_epoch();
        }
    }
}
