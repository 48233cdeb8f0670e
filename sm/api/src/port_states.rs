//! Every port with its state, for an inventory, and what may be told of the keys.

use mad_wire::{Guid, Lid, PortNum};
use serde::{Deserialize, Serialize};

use crate::NodeKind;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortStates {
    /// Those on the fabric, and then the adapters that the manager remembers and cannot reach.
    pub nodes: Vec<NodePorts>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodePorts {
    pub guid: Guid,
    /// Its entry in the node name map, or else its description. Untrusted.
    pub name: String,
    pub kind: NodeKind,
    /// `None` for an adapter that is only remembered.
    pub device: Option<DeviceIdentity>,
    /// It is silent or behind a silent switch, so nothing has been checked of it.
    pub is_out_of_reach: bool,
    /// All that take a cable, as far as they are known.
    pub ports: Vec<PortStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceIdentity {
    pub system_image_guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortStatus {
    pub port: PortNum,
    /// This and the LID are a switch's own for each of its ports.
    pub port_guid: Guid,
    pub lid: Lid,
    /// As PortInfo has them. `None` where the port could not be read.
    pub state: Option<String>,
    pub physical_state: Option<String>,
    /// These three are `None` while it has no link.
    pub lanes: Option<u8>,
    pub speed: Option<String>,
    pub mtu: Option<u16>,
    pub enabled_lanes: Vec<u8>,
    pub supported_lanes: Vec<u8>,
    pub enabled_speeds: Vec<String>,
    /// The node and the port at the far end of its cable.
    pub peer: Option<(Guid, PortNum)>,
    /// As in [`crate::Link`].
    pub avoided: Option<String>,
    pub runs_manager: bool,
}

/// No secret is in it: a key is given only if it is 0 or 1, which are the defaults and anyone's first guesses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyStatus {
    pub subnet_prefix: u64,
    pub m_key: Option<u8>,
    pub sm_key: Option<u8>,
    pub sa_key: Option<u8>,
}
