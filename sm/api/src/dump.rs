//! All that goes into OpenSM's dump files. As text they are tens of times larger, so `rsmctl` writes that itself.

use std::sync::Arc;

use mad_wire::{Guid, Lid, LinkSpeed, PortNum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DumpFile {
    SubnetList,
    Lfts,
    Fdbs,
    MulticastFdbs,
    SlToVl,
    HostOrder,
}

impl DumpFile {
    pub const ALL: [DumpFile; 6] = [
        DumpFile::SubnetList,
        DumpFile::Lfts,
        DumpFile::Fdbs,
        DumpFile::MulticastFdbs,
        DumpFile::SlToVl,
        DumpFile::HostOrder,
    ];

    pub fn name(self) -> &'static str {
        match self {
            DumpFile::SubnetList => "opensm-subnet.lst",
            DumpFile::Lfts => "opensm-lfts.dump",
            DumpFile::Fdbs => "opensm.fdbs",
            DumpFile::MulticastFdbs => "opensm.mcfdbs",
            DumpFile::SlToVl => "opensm-sl2vl.dump",
            DumpFile::HostOrder => "opensm-ftree-ca-order.dump",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dump {
    /// Those that it has the contents of.
    pub files: Vec<DumpFile>,
    pub nodes: Vec<DumpedNode>,
    /// The compute nodes' LIDs, in the order for which the routes are made.
    pub host_order: Vec<Lid>,
    /// The tables that are missing from those files, in words that are safe to print.
    pub gaps: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DumpedNode {
    /// The code of NodeInfo's NodeType.
    pub node_type: u8,
    pub num_ports: u8,
    pub system_image_guid: Guid,
    pub guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    pub revision: u32,
    /// Untrusted.
    pub name: Arc<str>,
    /// Those with a cable, and a switch's port 0, by number.
    pub ports: Vec<DumpedPort>,
    /// The output port for each LID.
    pub lft: Vec<u8>,
    /// Each MLID that has any output ports, with those, in rising order.
    pub mft: Vec<(Lid, Vec<PortNum>)>,
    /// For each output port, the VL of each SL: one table for each input port, or one for all.
    pub sl_to_vl: Vec<(PortNum, Vec<[u8; 16]>)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DumpedPort {
    pub number: PortNum,
    pub guid: Guid,
    /// This and the next two are those of port 0 for every port of a switch.
    pub lid: Lid,
    pub lmc: u8,
    pub is_master: bool,
    /// An index into [`Dump::nodes`], and that node's port.
    pub peer: Option<(u32, PortNum)>,
    /// The code of PortInfo's PortState.
    pub state: u8,
    pub lanes: Option<u8>,
    pub speed: Option<LinkSpeed>,
}
