//! The fields of PortInfo and SwitchInfo that the manager sets.

use mad_wire::smp::{Capabilities, NodeType, PhysState, PortInfo, PortState, SwitchInfo};
use mad_wire::{Key, Lid, Mtu, PortNum};
use sm_config::{Config, Enforcement};

use super::Lids;
use crate::fabric::{Fabric, Node, Port, PortId};

macro_rules! port_settings {
    ($($field:ident: $ty:ty),* $(,)?) => {
        /// A field that does not apply to a port keeps the value that the port has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct PortSettings { $(pub $field: $ty),* }

        impl PortSettings {
            pub fn of(info: &PortInfo) -> PortSettings {
                PortSettings { $($field: info.$field),* }
            }

            /// The Set that gives a port these settings and changes nothing else.
            pub fn onto(&self, info: &PortInfo) -> PortInfo {
                PortInfo { $($field: self.$field,)* ..info.unchanged() }
            }
        }
    };
}

port_settings! {
    m_key: Key,
    m_key_lease_period: u16,
    m_key_protect_bits: u8,
    gid_prefix: u64,
    lid: Lid,
    lmc: u8,
    master_sm_lid: Lid,
    master_sm_sl: u8,
    subnet_timeout: u8,
    link_down_default_state: PhysState,
    neighbor_mtu: Mtu,
    operational_vls: u8,
    vl_high_limit: u8,
    vl_stall_count: u8,
    hoq_life: u8,
    local_phy_errors: u8,
    overrun_errors: u8,
    partition_enforcement_inbound: bool,
    partition_enforcement_outbound: bool,
}

impl PortSettings {
    /// `None` for a port that is to be left as it is: one with no known cable, or no LID to be had.
    pub fn wanted(
        fabric: &Fabric,
        lids: &Lids,
        config: &Config,
        (id, node, port): (PortId, &Node, &Port),
    ) -> Option<PortSettings> {
        let mut settings = PortSettings::of(&port.info);
        if node.is_end_port(id.port) {
            (settings.lid, settings.lmc) = lids.of(id)?;
            settings.master_sm_lid = lids.of(fabric.local)?.0;
            settings.master_sm_sl = config.subnet.sm_sl;
            settings.gid_prefix = config.subnet.prefix;
            settings.subnet_timeout = config.subnet.subnet_timeout;
            settings.m_key = config.keys.m_key;
            settings.m_key_lease_period = config.keys.m_key_lease;
            settings.m_key_protect_bits = config.keys.m_key_protection;
        }
        if node.is_switch() && id.port == PortNum::MANAGEMENT {
            if !node.is_base_port0(id.port) {
                settings.neighbor_mtu = fabric.link_mtu(id, config.subnet.max_mtu)?;
            }
            return Some(settings);
        }

        let peer = port.peer?;
        let far_node = fabric.node(peer.node)?;
        let far = far_node.port(peer.port).filter(|far| far.is_read() && port.info.state.is_up())?;
        let ports = &config.ports;
        settings.link_down_default_state = PhysState::Polling;
        settings.neighbor_mtu =
            port.info.mtu_cap.min(far.info.mtu_cap).min(config.subnet.max_mtu.unwrap_or(Mtu::B4096)).max(Mtu::B256);
        // Changing the lanes of a link in use breaks its flow control, so that waits until the link next comes up.
        if port.info.state == PortState::Init || settings.operational_vls == 0 {
            settings.operational_vls = port.info.vl_cap.min(far.info.vl_cap).min(ports.max_operational_vls).max(1);
        }
        (settings.local_phy_errors, settings.overrun_errors) = (ports.local_phy_errors, ports.overrun_errors);
        if let Some(tables) = super::qos::tables_for(config, node, id.port) {
            settings.vl_high_limit = if port.info.vl_cap > 1 { tables.high_limit } else { 0 };
        }
        if node.is_switch() {
            let faces_end_node = !far_node.is_switch();
            (settings.hoq_life, settings.vl_stall_count) = match faces_end_node {
                true => (ports.leaf_hoq_life, ports.leaf_vl_stall_count),
                false => (ports.hoq_life, ports.vl_stall_count),
            };
            let enforces = faces_end_node && node.pkey_capacity(id.port) > 0;
            let wants = |direction| enforces && [direction, Enforcement::Both].contains(&config.policy.enforcement);
            settings.partition_enforcement_inbound = wants(Enforcement::Inbound);
            settings.partition_enforcement_outbound = wants(Enforcement::Outbound);
        } else if node.info.node_type == NodeType::Router {
            settings.hoq_life = ports.leaf_hoq_life;
        }
        Some(settings)
    }

    /// Whether the port has these settings, as read or as acknowledged.
    pub fn are_on(&self, port: &Port) -> bool {
        port.settings == Some(*self) || PortSettings::of(&port.info) == *self
    }
}

/// The SwitchInfo for a switch whose table ends at `top`. As a Set, it leaves PortStateChange alone.
pub fn switch_settings(node: &Node, config: &Config, top: Lid) -> Option<SwitchInfo> {
    let held = node.switch.as_ref()?.info;
    let mut info =
        SwitchInfo { linear_fdb_top: top, life_time: config.ports.packet_life_time, port_state_change: false, ..held };
    // At its highest, so that multicast never has to share this attribute with unicast.
    if node.port(PortNum::MANAGEMENT)?.info.capabilities.contains(Capabilities::MULTICAST_FDB_TOP) {
        info.multicast_fdb_top = Lid(Lid::MAX_UNICAST.0.saturating_add(held.multicast_fdb_cap)).min(Lid::MAX_MULTICAST);
    }
    Some(info)
}
