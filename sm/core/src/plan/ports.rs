//! What each port's PortInfo should hold.

use mad_wire::PortNum;
use mad_wire::smp::{NodeType, PhysState, PortState};
use sm_config::{Config, Enforcement};

use super::Plan;
use super::qos::high_limit;
use crate::fabric::{Fabric, Located, OptionalSetting, Port, PortSettings};

/// The code of OperationalVLs that links get at most. With no setting, that is what the links in use have, so that a
/// fabric which another manager set up does not drift to a mixture.
pub(super) fn vl_limit(fabric: &Fabric, config: &Config) -> u8 {
    if let Some(configured) = config.ports.configured_vls() {
        return configured;
    }
    let mut most_in_use = 0;
    let mut is_limited = false;
    for (_, _, port) in fabric.ports().filter(|(_, _, port)| port.is_active()) {
        most_in_use = most_in_use.max(if port.peer.is_some() { port.info.operational_vls } else { 0 });
        if let Some(far) = port.peer.and_then(|peer| fabric.port(peer)).filter(|far| far.is_active()) {
            is_limited |= port.info.operational_vls < port.vls_with(far, u8::MAX);
        }
    }
    if is_limited && most_in_use > 0 { most_in_use } else { config.ports.max_operational_vls }
}

impl Plan {
    /// `None` for a port that is to be left as it is: an idle one with no known cable, or one with no LID to be had.
    /// A setting that the port has refused keeps the port's value.
    pub fn port_settings(&self, fabric: &Fabric, located @ (_, _, port): Located) -> Option<PortSettings> {
        let mut settings = self.settings_if_taken(fabric, located)?;
        if !port.refused.is_empty() {
            let held = PortSettings::of(&port.info);
            for setting in port.refused.iter() {
                setting.copy(&held, &mut settings);
            }
        }
        Some(settings)
    }

    /// The settings that a port should have if it refuses none of them.
    fn settings_if_taken(&self, fabric: &Fabric, (id, node, port): Located) -> Option<PortSettings> {
        let config = &*self.config;
        let mut settings = PortSettings::of(&port.info);
        if node.is_end_port(id.port) {
            (settings.lid, settings.lmc) = self.lids.of(id)?;
            settings.master_sm_lid = self.lids.of(fabric.local)?.0;
            settings.gid_prefix = self.prefix;
            set_subnet_wide_fields(&mut settings, config);
        }
        if let Some(limit) = high_limit(config, (id, node, port)) {
            settings.vl_high_limit = limit;
        }
        if node.is_switch() && id.port == PortNum::MANAGEMENT {
            if !node.is_base_port0(id.port) {
                settings.neighbor_mtu = port.mtu_with(port, config.subnet.max_mtu);
            }
            return Some(settings);
        }

        let far = port.peer.and_then(|peer| fabric.locate(peer));
        if node.has_planes() || far.is_some_and(|(_, far_node, _)| far_node.has_planes()) {
            return None;
        }
        let faces_switch = far.is_some_and(|(_, far_node, _)| far_node.is_switch());
        match far.filter(|(.., far)| far.is_read() && port.info.state.is_up()) {
            Some((.., far)) => self.agree_on_link(&mut settings, port, far),
            // A host must not escape enforcement by keeping silent.
            None if node.is_switch() && port.info.state.takes_data() && far.is_some() && !faces_switch => {}
            None if fabric.may_face_unidentified_host(id) => {}
            None => return None,
        }
        match node.info.node_type {
            NodeType::Switch => {
                protect_switch_port(&mut settings, config, faces_switch, node.pkey_capacity(id.port) > 0)
            }
            NodeType::Router => settings.hoq_life = config.ports.leaf_hoq_life,
            _ => {}
        }
        Some(settings)
    }

    /// What both ends of a cable are told alike. Where the far end refuses a value, this one follows it if it can.
    fn agree_on_link(&self, settings: &mut PortSettings, port: &Port, far: &Port) {
        let config = &*self.config;
        settings.link_down_default_state = PhysState::Polling;
        settings.neighbor_mtu = if far.refused.contains(OptionalSetting::NeighborMtu) {
            port.mtu_with(far, Some(far.info.neighbor_mtu))
        } else {
            port.mtu_with(far, config.subnet.max_mtu)
        };
        // Changing the VLs of a link in use breaks its flow control, so that waits until the link next comes up.
        let is_in_use = port.info.state != PortState::Init && (port.is_active() || far.is_active());
        if !is_in_use || settings.operational_vls == 0 {
            let far_refuses = far.refused.contains(OptionalSetting::OperationalVls);
            let limit = if far_refuses { far.info.operational_vls } else { self.vl_limit };
            settings.operational_vls = port.vls_with(far, limit);
        }
        settings.local_phy_errors = config.ports.local_phy_errors;
        settings.overrun_errors = config.ports.overrun_errors;
    }
}

/// What every end port is told alike.
fn set_subnet_wide_fields(settings: &mut PortSettings, Config { subnet, keys, .. }: &Config) {
    settings.master_sm_sl = subnet.sm_sl;
    settings.subnet_timeout = subnet.subnet_timeout;
    settings.m_key = keys.m_key;
    settings.m_key_lease_period = keys.m_key_lease;
    settings.m_key_protect_bits = keys.m_key_protection;
}

/// How a switch port protects the fabric from its far end: from stalls, and from other partitions' packets.
fn protect_switch_port(
    settings: &mut PortSettings,
    Config { ports, policy, .. }: &Config,
    faces_switch: bool,
    can_enforce: bool,
) {
    settings.hoq_life = if faces_switch { ports.hoq_life } else { ports.leaf_hoq_life };
    settings.vl_stall_count = if faces_switch { ports.vl_stall_count } else { ports.leaf_vl_stall_count };
    let enforces = |way| can_enforce && !faces_switch && [way, Enforcement::Both].contains(&policy.enforcement);
    settings.partition_enforcement_inbound = enforces(Enforcement::Inbound);
    settings.partition_enforcement_outbound = enforces(Enforcement::Outbound);
}
