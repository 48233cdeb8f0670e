//! What is cabled, as plain data.

mod lines;
mod reader;
mod shapes;

use std::fmt::{self, Display};

use mad_wire::smp::NodeType;
use mad_wire::{Guid, Lid, LinkSpeed, LinkWidth, Mtu, PortNum};
use rsm_text::{Diagnostic, Source};

pub(crate) use self::reader::{MOST_NODES, MOST_PORTS};

const MELLANOX: u32 = 0x2c9;
const SWITCH_OUI: u64 = 0x0c42a1;
const HOST_OUI: u64 = 0xb8cef6;
const AGGREGATION_NODE: &str = "Mellanox Technologies Aggregation Node";
const AGGREGATION_DEVICE: u16 = 0xcf09;

/// A port, by the GUID that its node has in the blueprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortRef {
    pub node: Guid,
    pub port: PortNum,
}

impl PortRef {
    pub fn new(node: Guid, port: u8) -> PortRef {
        PortRef { node, port: PortNum(port) }
    }
}

impl Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.port)
    }
}

/// The nodes and cables that a [`Sim`](crate::Sim) is made from. [`Blueprint::load`] gives one for a shape or a
/// topology file, and a test can build one with [`Blueprint::switch`], [`Blueprint::host`] and [`Blueprint::cable`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blueprint {
    pub nodes: Vec<NodeSpec>,
    pub cables: Vec<Cable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub guid: Guid,
    pub system_guid: Guid,
    pub kind: NodeType,
    pub description: String,
    /// Without a switch's port 0.
    pub ports: u8,
    pub device: Device,
    /// An end port that is not listed has no LID, and the node's GUID plus its number.
    pub end_ports: Vec<EndPort>,
}

/// The addresses that a host's port or a switch's port 0 starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndPort {
    pub number: PortNum,
    pub guid: Guid,
    pub lid: Lid,
    pub lmc: u8,
}

/// Both ends have this width and speed enabled, and all below them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    pub ends: [PortRef; 2],
    pub width: LinkWidth,
    pub speed: LinkSpeed,
}

/// The counters that a performance agent has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pma {
    /// The node answers that it has no such agent.
    Absent,
    /// PortCounters alone, without XmitWait.
    Basic,
    /// Also XmitWait, and 64-bit counters of data and packets.
    Extended,
    /// Also 64-bit counters of errors.
    ExtendedErrors,
}

/// A model's abilities and quirks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub vendor_id: u32,
    pub device_id: u16,
    pub revision: u32,
    /// What Mellanox's vendor class reports, if the device has it.
    pub firmware: Option<[u32; 3]>,
    pub mtu_cap: Mtu,
    /// As PortInfo codes it: 1 is VL0 alone, 4 is VL0 to VL7.
    pub vl_cap: u8,
    /// The P_Keys of an end port.
    pub partition_cap: u16,
    /// The P_Keys of a switch's other ports; 0 if it cannot enforce partitions.
    pub enforcement_cap: u16,
    pub linear_fdb_cap: u16,
    pub multicast_fdb_cap: u16,
    pub enhanced_port0: bool,
    pub optimized_sl_to_vl: bool,
    /// A switch of NDR or later hides its extended speeds unless bit 31 of PortInfo's modifier is set.
    pub withholds_extended_speeds: bool,
    pub virtualization: bool,
    /// The blocks of an adapter's congestion control table. `None` for a device with no congestion control.
    pub congestion_table_blocks: Option<u8>,
    pub pma: Pma,
    /// The performance agent answers on this queue pair, and redirects to it from QP1.
    pub pma_redirect: Option<u32>,
}

impl Device {
    /// A Quantum switch or a ConnectX-6 adapter.
    pub fn typical(kind: NodeType) -> Device {
        let is_switch = kind == NodeType::Switch;
        Device {
            vendor_id: MELLANOX,
            device_id: if is_switch { 0xd2f0 } else { 0x101b },
            revision: 0xa0,
            firmware: Some(if is_switch { [27, 2010, 6102] } else { [20, 39, 1002] }),
            mtu_cap: Mtu::B4096,
            vl_cap: 4,
            partition_cap: if is_switch { 8 } else { 128 },
            enforcement_cap: 32,
            linear_fdb_cap: 0xc000,
            multicast_fdb_cap: 0x3fff,
            enhanced_port0: false,
            optimized_sl_to_vl: true,
            withholds_extended_speeds: true,
            virtualization: false,
            congestion_table_blocks: Some(2),
            pma: Pma::Extended,
            pma_redirect: None,
        }
    }

    /// From SwitchX and ConnectX-3 on, and Bull's builds of them.
    pub(crate) fn has_mlnx_ext_port_info(&self) -> bool {
        const BULL: u32 = 0x119f;
        let mellanox = matches!(self.device_id, 0x1003..=0x10ff | 0xa2d2..=0xa2df | 0xc738..=0xd2ff);
        mellanox || self.vendor_id == BULL && self.device_id >> 8 == 0x1b
    }
}

impl NodeSpec {
    pub fn new(kind: NodeType, guid: Guid, description: &str, ports: u8) -> NodeSpec {
        let description = description.to_owned();
        let device = Device::typical(kind);
        NodeSpec { guid, system_guid: guid, kind, description, ports, device, end_ports: Vec::new() }
    }

    pub fn end_port(&self, number: PortNum) -> EndPort {
        let listed = self.end_ports.iter().find(|port| port.number == number).copied();
        let guid = Guid(self.guid.0.wrapping_add(number.0.into()));
        listed.unwrap_or(EndPort { number, guid, lid: Lid::UNASSIGNED, lmc: 0 })
    }

    /// Has an end port start with a live LID, as if a manager had run before.
    pub fn preset_lid(&mut self, number: PortNum, lid: Lid, lmc: u8) {
        self.set_end_port(EndPort { lid, lmc, ..self.end_port(number) });
    }

    fn set_end_port(&mut self, port: EndPort) {
        self.end_ports.retain(|other| other.number != port.number);
        self.end_ports.push(port);
    }

    /// SHARP's adapter inside a switch, on which no job runs.
    pub(crate) fn is_aggregation_node(&self) -> bool {
        self.kind == NodeType::Ca && self.description.contains("Aggregation Node")
    }
}

impl Blueprint {
    /// Reads the output of `ibnetdiscover`, or a net file of ibsim.
    pub fn parse(source: &Source) -> Result<Blueprint, Diagnostic> {
        reader::read(source)
    }

    /// A shape, such as `fat-tree:8`, or else a topology file.
    pub fn load(spec: &str) -> Result<Blueprint, Diagnostic> {
        shapes::build(spec).unwrap_or_else(|| match Source::read(spec.as_ref(), reader::MOST_BYTES) {
            Err(error) if error.is_not_found() => Err(Diagnostic::from(error).help(shapes::SHAPES)),
            source => Blueprint::parse(&source?),
        })
    }

    pub fn switch(&mut self, description: &str, ports: u8) -> Guid {
        self.add(NodeType::Switch, SWITCH_OUI, description, ports)
    }

    pub fn host(&mut self, description: &str, ports: u8) -> Guid {
        self.add(NodeType::Ca, HOST_OUI, description, ports)
    }

    pub fn router(&mut self, description: &str, ports: u8) -> Guid {
        self.add(NodeType::Router, HOST_OUI, description, ports)
    }

    /// Gives `switch` one more port, with a SHARP aggregation node behind it.
    pub fn aggregation_node(&mut self, switch: Guid) -> Guid {
        let node = self.add(NodeType::Ca, SWITCH_OUI, AGGREGATION_NODE, 1);
        self.node_mut(node).system_guid = switch;
        self.node_mut(node).device.device_id = AGGREGATION_DEVICE;
        self.node_mut(switch).ports += 1;
        let port = self.node_mut(switch).ports;
        self.cable_ports(PortRef::new(switch, port), PortRef::new(node, 1));
        node
    }

    /// These GUIDs lie above those of the shapes, so that nodes can be added to a shape.
    fn add(&mut self, kind: NodeType, oui: u64, description: &str, ports: u8) -> Guid {
        let guid = Guid(oui << 40 | 1 << 32 | (self.nodes.len() as u64 + 1) << 8);
        self.nodes.push(NodeSpec::new(kind, guid, description, ports));
        guid
    }

    /// Joins the first free port of each node at 4x EDR. Panics if a node is full.
    pub fn cable(&mut self, a: Guid, b: Guid) -> &mut Cable {
        let a = self.free_port(a, None);
        let b = self.free_port(b, Some(a));
        self.cable_ports(a, b)
    }

    /// Joins two ports at 4x EDR.
    pub fn cable_ports(&mut self, a: PortRef, b: PortRef) -> &mut Cable {
        self.cables.push_mut(Cable { ends: [a, b], width: LinkWidth::X4, speed: LinkSpeed::Edr })
    }

    fn free_port(&mut self, node: Guid, besides: Option<PortRef>) -> PortRef {
        let ports = self.node_mut(node).ports;
        let ends = self.cables.iter().flat_map(|cable| cable.ends).chain(besides);
        let taken: Vec<PortRef> = ends.filter(|end| end.node == node).collect();
        let free = (1..=ports).map(|port| PortRef::new(node, port)).find(|port| !taken.contains(port));
        free.unwrap_or_else(|| panic!("all {ports} ports of {node} are cabled"))
    }

    /// Panics if there is no such node.
    pub fn node_mut(&mut self, guid: Guid) -> &mut NodeSpec {
        self.nodes.iter_mut().find(|node| node.guid == guid).unwrap_or_else(|| panic!("no node has the GUID {guid}"))
    }
}
