//! What is known of the tables that few fabrics use. It is kept beside the ports, so that it costs them nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::PortNum;

/// What is known of one port's rarely used tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortExtras {
    /// All of MlnxExtPortInfo, since a Set has to repeat the fields that are not known here. It is all zeros for a port
    /// that refuses the Get.
    pub mlnx_ext_port_info: Option<[u8; 64]>,
    pub congestion: CongestionState,
}

/// How far the programming of one port's congestion control has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CongestionState {
    /// The size of its congestion control table, once its agent has answered.
    pub table_blocks: Option<u8>,
    /// How many jobs in a row have gone unanswered.
    pub silences: u8,
    /// The fingerprint of the settings that the port has taken, has refused, or was sent in vain.
    pub settled: Option<u64>,
}

/// The [`PortExtras`] of one node's ports. A clone shares them.
#[derive(Clone, Debug, Default)]
pub struct Extras(Option<Arc<BTreeMap<PortNum, PortExtras>>>);

impl Extras {
    pub fn of(&self, port: PortNum) -> PortExtras {
        self.0.as_ref().and_then(|ports| ports.get(&port)).copied().unwrap_or_default()
    }

    pub(crate) fn of_mut(&mut self, port: PortNum) -> &mut PortExtras {
        Arc::make_mut(self.0.get_or_insert_default()).entry(port).or_default()
    }

    /// `None` for a port of which nothing has been noted.
    pub(crate) fn noted_mut(&mut self, port: PortNum) -> Option<&mut PortExtras> {
        let ports = self.0.as_mut().filter(|ports| ports.contains_key(&port))?;
        Arc::make_mut(ports).get_mut(&port)
    }
}
