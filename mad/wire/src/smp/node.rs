//! What a node, a switch and a subnet manager say of themselves.

use crate::{Guid, Key, Lid, PortNum, attribute, codes};

attribute! {
    /// A name that the node chooses itself: untrusted text.
    pub struct NodeDescription = 0x0010 {
        0 + 512 => bytes: [u8; 64],
    }
}

impl NodeDescription {
    /// Cuts `text` to 64 bytes.
    pub fn new(text: &str) -> NodeDescription {
        let mut bytes = [0; 64];
        for (slot, byte) in bytes.iter_mut().zip(text.bytes()) {
            *slot = byte;
        }
        NodeDescription { bytes }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}

codes! {
    pub enum NodeType {
        Ca = 1,
        Switch = 2,
        Router = 3,
    }
}

attribute! {
    /// The identity of a node, as seen through one of its ports.
    pub struct NodeInfo = 0x0011 {
          0 +  8 => base_version: u8,
          8 +  8 => class_version: u8,
         16 +  8 => node_type: NodeType,
         24 +  8 => num_ports: u8,
         32 + 64 => system_image_guid: Guid,
         96 + 64 => node_guid: Guid,
        160 + 64 => port_guid: Guid,
        224 + 16 => partition_cap: u16,
        240 + 16 => device_id: u16,
        256 + 32 => revision: u32,
        /// The port by which the SMP came in.
        288 +  8 => local_port: PortNum,
        296 + 24 => vendor_id: u32,
    }
}

attribute! {
    pub struct SwitchInfo = 0x0012 {
          0 + 16 => linear_fdb_cap: u16,
         16 + 16 => random_fdb_cap: u16,
         32 + 16 => multicast_fdb_cap: u16,
         48 + 16 => linear_fdb_top: Lid,
         64 +  8 => default_port: PortNum,
         72 +  8 => default_multicast_primary_port: PortNum,
         80 +  8 => default_multicast_not_primary_port: PortNum,
         88 +  5 => life_time: u8,
        /// A link came up or went down. A Set clears it by writing a one.
         93 +  1 => port_state_change: bool,
         94 +  2 => optimized_sl_to_vl: u8,
         96 + 16 => lids_per_port: u16,
        112 + 16 => partition_enforcement_cap: u16,
        128 +  1 => inbound_enforcement_cap: bool,
        129 +  1 => outbound_enforcement_cap: bool,
        130 +  1 => filter_raw_inbound_cap: bool,
        131 +  1 => filter_raw_outbound_cap: bool,
        132 +  1 => enhanced_port0: bool,
        144 + 16 => multicast_fdb_top: Lid,
    }
}

codes! {
    pub enum SmState {
        NotActive = 0,
        Discovering = 1,
        Standby = 2,
        Master = 3,
    }
}

codes! {
    /// The attribute modifier of a Set of SMInfo.
    pub enum SmControl {
        Handover = 1,
        Acknowledge = 2,
        Disable = 3,
        Standby = 4,
        Discover = 5,
    }
}

attribute! {
    pub struct SmInfo = 0x0020 {
          0 + 64 => guid: Guid,
         64 + 64 => sm_key: Key,
        128 + 32 => act_count: u32,
        160 +  4 => priority: u8,
        164 +  4 => state: SmState,
    }
}
