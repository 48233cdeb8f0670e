//! What should be programmed. Equal inputs give equal plans, whatever the order in which replies arrived.

mod lids;
mod members;
mod pkeys;
mod ports;
mod qos;
mod topology;

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::Guid;
use sm_routing::{Routing, Table};

pub use lids::{LidBook, Lids};
pub use members::{Keys, Members};
pub use pkeys::{pkey_blocks, pkey_table};
pub use ports::{PortSettings, switch_settings};
pub use qos::{QosPlan, QosPlans};
pub use topology::{adopt, topology};

use crate::fabric::PortId;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub lids: Arc<Lids>,
    pub members: Arc<Members>,
    /// `None` until some engine has given tables.
    pub routing: Option<Arc<Routing>>,
}

impl Plan {
    pub fn table(&self, switch: Guid) -> Option<&Table> {
        let routing = self.routing.as_ref()?;
        let index = routing.topology().switches.binary_search_by_key(&switch, |switch| switch.guid).ok()?;
        routing.tables().get(index)
    }
}

/// What routing should keep away from. A cable is named by either of its ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Avoid {
    /// By an administrator. Like `held` cables, they still carry what has no other way.
    pub drained: BTreeSet<PortId>,
    /// Because they flap.
    pub held: BTreeSet<PortId>,
    /// They will not go Active, so they carry nothing.
    pub dead: BTreeSet<PortId>,
    /// Switches that do not take their tables.
    pub distrusted: BTreeSet<Guid>,
}
