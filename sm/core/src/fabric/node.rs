//! Nodes and their ports.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mad_wire::smp::{
    Capabilities, Capabilities2, LftBlock, NodeInfo, NodeType, PKeyBlock, PortInfo, PortState, SwitchInfo,
};
use mad_wire::{Guid, Lid, LinkSpeed, Mtu, PKey, PortNum};
use sm_routing::Lft;

use super::{BlockSet, Extras, OptionalSettings, PortId, PortSettings, SetStyle, Stamp};

/// A switch, an adapter or a router.
#[derive(Clone, Debug)]
pub struct Node {
    /// As seen through the first port that was found.
    pub info: NodeInfo,
    /// What the node calls itself. Untrusted.
    pub description: Arc<str>,
    /// What to call it: its entry in the node name map, or else its description. Untrusted.
    pub name: Arc<str>,
    pub switch: Option<Box<Switch>>,
    pub extras: Extras,
    /// By number, from `first_port` on. An adapter has only those that are cabled into this subnet. A clone shares
    /// them, so that a change to a switch's forwarding table does not copy its ports.
    ports: Arc<[Option<Port>]>,
    first_port: PortNum,
}

/// What only a switch has.
#[derive(Clone, Debug, Default)]
pub struct Switch {
    pub info: SwitchInfo,
    /// The forwarding table, as far as it has been read or written.
    pub lft: Lft,
    /// Blocks of `lft` whose Set failed, so that the switch may hold anything there.
    pub unsure_blocks: BlockSet,
    /// Changes whenever the switch may have lost what was programmed.
    pub epoch: u64,
    /// Another manager has turned adaptive routing on, so the switch forwards by other tables than `lft`.
    pub routes_adaptively: bool,
    /// Counts the starts and ends of Sets of SwitchInfo, and so is odd while one is on its way. Two at once could undo
    /// each other, and a Get that overlaps one may show either value.
    pub info_revision: u32,
}

/// One port, with what it has reported and what it has acknowledged.
#[derive(Clone, Debug, Default)]
pub struct Port {
    /// For every port of a switch, that of its port 0.
    pub guid: Guid,
    /// Its state is `NoChange` until it has been read. Ports of one node that read alike share it.
    pub info: Arc<PortInfo>,
    pub peer: Option<PortId>,
    /// Why a port whose link is up has no peer.
    pub obstacle: Option<Box<Obstacle>>,
    /// Whether a link that PortInfo shows as QDR runs at FDR10, which only MlnxExtPortInfo tells.
    pub fdr10: bool,
    /// The P_Key table without its empty tail, where it is known.
    pub pkeys: Option<Arc<[PKey]>>,
    /// The last settings that the port took. Some agents do not give back all that was set.
    pub settings: Option<Arc<PortSettings>>,
    /// The fingerprint of the SL-to-VL and VL arbitration tables that the port was last sent.
    pub qos: Option<NonZeroU64>,
    /// What the port would not take. On port 0, that includes what concerns the whole switch.
    pub refused: OptionalSettings,
    pub set_style: SetStyle,
    /// The P_Key table is to be read again. Until then `pkeys` is still the best that is known.
    pub doubts_pkeys: bool,
    /// Its clients have been told to register with this master's SA.
    pub has_reregistered: bool,
    /// When its cable last changed, or its device was reset. A plan or a reply from before that is not about this link.
    pub linked_at: Stamp,
    /// Counts the changes of `info`. The reply to a Get that left before the latest change may be out of date.
    pub revision: u32,
}

/// Why a port whose link is up has no known peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Nothing answers at the far end.
    Silent,
    /// The far end has a GUID that `original` has too.
    Duplicate { guid: Guid, original: PortId },
    /// The far end is no valid node, or is further than a directed route can go.
    Unusable,
}

impl Port {
    pub fn is_read(&self) -> bool {
        self.info.state != PortState::NoChange
    }

    pub fn is_active(&self) -> bool {
        self.info.state == PortState::Active
    }

    /// Whether the port has PortInfoExtended. On a switch, port 0 says so for all ports.
    pub fn has_port_info_extended(&self) -> bool {
        self.info.capabilities.contains(Capabilities::MASK2)
            && self.info.capabilities2.contains(Capabilities2::PORT_INFO_EXTENDED)
    }

    pub fn is_manager(&self) -> bool {
        self.info.capabilities.contains(Capabilities::IS_SM)
    }

    /// Whether the link is in use although its far end does not say who it is.
    pub fn faces_unidentified_node(&self) -> bool {
        self.info.state.takes_data() && matches!(self.obstacle.as_deref(), Some(Obstacle::Silent | Obstacle::Unusable))
    }

    /// Whether packets of any partition may pass to and from such a node, which may be a switch with hosts behind it.
    pub fn is_open_to_unidentified_node(&self) -> bool {
        let checks_pkeys = self.info.partition_enforcement_inbound || self.info.partition_enforcement_outbound;
        self.faces_unidentified_node() && !checks_pkeys
    }

    /// Whether traffic may be passing to ports that are not known, because the far end or this port has not answered.
    pub fn may_hide_ports(&self) -> bool {
        let is_duplicate = matches!(self.obstacle.as_deref(), Some(Obstacle::Duplicate { .. }));
        self.peer.is_none() && !is_duplicate && (self.info.state.takes_data() || !self.is_read())
    }

    /// Whether the port can have virtual ports behind it.
    pub(crate) fn has_virtualization(&self) -> bool {
        self.info.capabilities.contains(Capabilities::MASK2)
            && self.info.capabilities2.contains(Capabilities2::VIRTUALIZATION)
    }

    /// Whether the port has these settings, as read or as acknowledged.
    pub(crate) fn has_settings(&self, settings: &PortSettings) -> bool {
        self.settings.as_deref() == Some(settings) || PortSettings::of(&self.info) == *settings
    }

    /// Its settings as acknowledged, or else as read.
    pub(crate) fn held_settings(&self) -> PortSettings {
        self.settings.as_deref().copied().unwrap_or_else(|| PortSettings::of(&self.info))
    }

    /// For changing what is known of this port alone.
    pub fn info_mut(&mut self) -> &mut PortInfo {
        Arc::make_mut(&mut self.info)
    }

    /// The largest MTU that this port and `far` can both do, within the subnet's cap.
    pub(crate) fn mtu_with(&self, far: &Port, cap: Option<Mtu>) -> Mtu {
        self.info.mtu_cap.min(far.info.mtu_cap).min(cap.unwrap_or(Mtu::B4096)).max(Mtu::B256)
    }

    /// The same for OperationalVLs.
    pub(crate) fn vls_with(&self, far: &Port, cap: u8) -> u8 {
        self.info.vl_cap.min(far.info.vl_cap).min(cap).max(1)
    }
}

impl Switch {
    /// Gives the switch a new [`Switch::epoch`], which makes the MFT programmer read its multicast table again.
    pub(crate) fn start_epoch(&mut self) {
        static EPOCH: AtomicU64 = AtomicU64::new(1);
        self.epoch = EPOCH.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn is_setting_info(&self) -> bool {
        self.info_revision % 2 == 1
    }

    /// Marks the start of a Set of SwitchInfo.
    pub(crate) fn begin_setting_info(&mut self) {
        self.info_revision |= 1;
    }

    pub(crate) fn end_setting_info(&mut self) {
        self.info_revision = (self.info_revision | 1).wrapping_add(1);
    }

    /// One block of the forwarding table, if the switch is known to hold it.
    pub fn block(&self, number: u16) -> Option<&[u8; LftBlock::LEN]> {
        let block = self.lft.block(number.into())?;
        (!self.unsure_blocks.contains(number)).then_some(block)
    }

    /// Enters one block of the forwarding table.
    pub fn set_block(&mut self, number: u16, ports: &[u8; LftBlock::LEN]) {
        self.lft.set_block(number.into(), ports);
        self.unsure_blocks.remove(number);
    }

    /// Whether the switch is known to hold all of `table`.
    pub fn holds(&self, table: &Lft) -> bool {
        self.unsure_blocks.is_empty() && (Lft::ptr_eq(table, &self.lft) || self.lft.starts_with(table))
    }

    /// The forwarding table, with no route in the blocks whose contents are in doubt. It is copied only if there are any.
    pub fn known_lft(&self) -> Lft {
        if self.unsure_blocks.is_empty() {
            return self.lft.clone();
        }
        let lids = (0..=u16::MAX).take(self.lft.len());
        lids.map(|lid| self.route(Lid(lid)).unwrap_or(PortNum::NONE).0).collect()
    }

    /// The port by which the switch is known to forward `lid`.
    pub fn route(&self, lid: Lid) -> Option<PortNum> {
        let sure = lid <= self.info.linear_fdb_top && !self.unsure_blocks.contains(lid.0 / LftBlock::LEN as u16);
        self.lft.get(lid.index()).map(|&port| PortNum(port)).filter(|&port| sure && port != PortNum::NONE)
    }
}

impl Node {
    /// A switch with all its ports unread, or another node with the one port that `info` came through.
    pub fn new(info: NodeInfo) -> Node {
        let is_switch = info.node_type == NodeType::Switch;
        let first_port = if is_switch { PortNum::MANAGEMENT } else { info.local_port };
        let count = if is_switch { usize::from(info.num_ports) + 1 } else { 1 };
        let ports = std::iter::repeat_n(Some(Port { guid: info.port_guid, ..Port::default() }), count).collect();
        let switch = is_switch.then(Box::default);
        Node {
            info,
            description: Arc::default(),
            name: Arc::default(),
            switch,
            extras: Extras::default(),
            ports,
            first_port,
        }
    }

    pub fn guid(&self) -> Guid {
        self.info.node_guid
    }

    pub fn is_switch(&self) -> bool {
        self.switch.is_some()
    }

    /// A SHARP aggregation node: an adapter inside a switch.
    pub fn is_aggregation(&self) -> bool {
        // A host chooses its own description, but not the device ID of its ConnectX or BlueField.
        let is_adapter = matches!(self.info.device_id >> 8, 0x10 | 0xa2);
        self.info.node_type == NodeType::Ca && !is_adapter && self.description.ends_with("Aggregation Node")
    }

    /// An adapter or a router that carries users' traffic.
    pub fn is_host(&self) -> bool {
        !self.is_switch() && !self.is_aggregation()
    }

    /// The first word of the name: `node01` of `node01 mlx5_0`.
    pub fn host_name(&self) -> &str {
        self.name.split_whitespace().next().unwrap_or_default()
    }

    pub fn port(&self, number: PortNum) -> Option<&Port> {
        self.ports[self.slot(number)?].as_ref()
    }

    pub fn port_mut(&mut self, number: PortNum) -> Option<&mut Port> {
        let slot = self.slot(number)?;
        Arc::make_mut(&mut self.ports)[slot].as_mut()
    }

    /// `value`, in the memory of another port's if one has the same. Most ports of a switch are alike, and their
    /// PortInfo and settings would otherwise be most of what a large fabric takes.
    pub(crate) fn share<T: PartialEq>(&self, value: T, of: impl Fn(&Port) -> Option<&Arc<T>>) -> Arc<T> {
        let same = self.ports.iter().flatten().filter_map(of).find(|held| ***held == value);
        same.cloned().unwrap_or_else(|| Arc::new(value))
    }

    /// Where in `ports` the port with this number would be.
    fn slot(&self, number: PortNum) -> Option<usize> {
        number.index().checked_sub(self.first_port.index()).filter(|&slot| slot < self.ports.len())
    }

    pub fn add_port(&mut self, number: PortNum, guid: Guid) {
        if self.slot(number).is_none() {
            let first = self.first_port.min(number);
            let last = self.ports().last().map_or(number, |(id, _)| id.port.max(number));
            self.ports = (first.0..=last.0).map(|number| self.port(PortNum(number)).cloned()).collect();
            self.first_port = first;
        }
        let slot = number.index() - self.first_port.index();
        Arc::make_mut(&mut self.ports)[slot].get_or_insert_default().guid = guid;
    }

    /// Whether several ports of this adapter have one port GUID, as the planes of an XDR port are believed to.
    pub(crate) fn has_planes(&self) -> bool {
        let shares_guid = |(id, port): (PortId, &Port)| {
            self.ports().any(|(other_id, other)| other_id < id && other.guid == port.guid)
        };
        !self.is_switch() && self.ports.len() > 1 && self.ports().any(shares_guid)
    }

    pub(super) fn remove_port(&mut self, number: PortNum) {
        if let Some(slot) = self.slot(number) {
            Arc::make_mut(&mut self.ports)[slot] = None;
        }
        if let Some(extras) = self.extras.noted_mut(number) {
            *extras = Default::default();
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = (PortId, &Port)> + Clone {
        let numbered = self.ports.iter().zip(self.first_port.0..=u8::MAX);
        numbered.filter_map(|(port, number)| Some((PortId::new(self.guid(), PortNum(number)), port.as_ref()?)))
    }

    pub fn end_ports(&self) -> impl Iterator<Item = (PortId, &Port)> + Clone {
        self.ports().take(if self.is_switch() { 1 } else { usize::MAX })
    }

    pub fn is_end_port(&self, number: PortNum) -> bool {
        !self.is_switch() || number == PortNum::MANAGEMENT
    }

    /// The port that holds the LID, keys and capabilities for port `number`.
    pub fn end_port(&self, number: PortNum) -> Option<&Port> {
        self.port(if self.is_switch() { PortNum::MANAGEMENT } else { number })
    }

    /// A switch's port 0 that is not enhanced has no link settings and no states to go through.
    pub fn is_base_port0(&self, number: PortNum) -> bool {
        number == PortNum::MANAGEMENT && self.switch.as_ref().is_some_and(|switch| !switch.info.enhanced_port0)
    }

    /// The attribute modifier for this port's PortInfo.
    pub fn port_info_modifier(&self, number: PortNum) -> u32 {
        let extended =
            self.end_port(number).is_some_and(|p| p.info.capabilities.contains(Capabilities::EXTENDED_SPEEDS));
        u32::from(number.0) | if extended { PortInfo::EXTENDED_SPEEDS } else { 0 }
    }

    /// How the modifier of a port's table names it. Any node but a switch takes the port by which the SMP came in.
    pub(crate) fn table_port(&self, number: PortNum) -> PortNum {
        if self.is_switch() { number } else { PortNum::MANAGEMENT }
    }

    /// The attribute modifier for a block of this port's P_Key table.
    pub fn pkey_modifier(&self, number: PortNum, block: u16) -> u32 {
        PKeyBlock::modifier(self.table_port(number), block)
    }

    pub fn speed(&self, number: PortNum) -> Option<LinkSpeed> {
        let port = self.port(number)?;
        match port.info.active_speed(&self.end_port(number)?.info) {
            LinkSpeed::Qdr if port.fdr10 => Some(LinkSpeed::Fdr10),
            speed => Some(speed),
        }
    }

    /// The port's nominal rate, where its speed and width are known codes.
    pub fn mbps(&self, number: PortNum) -> Option<u32> {
        self.speed(number)?.mbps(self.port(number)?.info.link_width_active)
    }

    /// The MTU that the port was sent or says it has, whichever is less. A base port 0 has only a capacity.
    pub(crate) fn programmed_mtu(&self, number: PortNum) -> Mtu {
        let Some(port) = self.port(number) else { return Mtu::B256 };
        let programmed = if self.is_base_port0(number) {
            [None, None]
        } else {
            [port.settings.as_ref().map(|settings| settings.neighbor_mtu), Some(port.info.neighbor_mtu)]
        };
        let limits = programmed.into_iter().flatten().chain([port.info.mtu_cap]);
        limits.filter(|mtu| mtu.bytes().is_some()).min().unwrap_or(Mtu::B256)
    }

    /// The entries in the port's P_Key table.
    pub fn pkey_capacity(&self, number: PortNum) -> usize {
        usize::from(match &self.switch {
            Some(switch) if number != PortNum::MANAGEMENT => switch.info.partition_enforcement_cap,
            _ => self.info.partition_cap,
        })
    }
}
