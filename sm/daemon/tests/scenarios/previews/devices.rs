//! What the simulated devices hold, and how two such readings differ.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::smp::{LftBlock, PortInfo, SlToVl, SwitchInfo, VlWeight};
use mad_wire::{Guid, PKey, PortNum};
use simfabric::{CongestionSettings, PortRef, Sim};
use sm_core::fabric::PortSettings;

use super::hosts;

/// What one port holds.
struct PortState {
    settings: PortSettings,
    pkeys: Vec<PKey>,
    qos: (SlToVl, [Vec<VlWeight>; 2]),
    info: PortInfo,
    is_fdr10_enabled: bool,
    congestion: CongestionSettings,
}

/// What an agent acts on: not its control maps, nor the entries past the end of its table.
fn in_force(mut settings: CongestionSettings) -> CongestionSettings {
    settings.switch.control_map = 0;
    settings.ca.control_map = 0;
    settings.table.resize(usize::from(settings.ccti_limit) + 1, Default::default());
    settings
}

fn speeds(mask: u8, names: &[&str]) -> String {
    let enabled: Vec<&str> = (0..names.len()).filter(|bit| mask >> bit & 1 != 0).map(|bit| names[bit]).collect();
    if mask == 30 { "none".into() } else { enabled.join(" or ") }
}

/// What the simulated devices hold.
pub struct Devices {
    ports: BTreeMap<PortRef, PortState>,
    switches: BTreeMap<Guid, (SwitchInfo, Vec<PortNum>)>,
    /// From each switch with hosts to each host of another, the ports that packets leave by, for each of its LIDs.
    pub routes: BTreeMap<(Guid, PortRef), Vec<Option<Vec<PortRef>>>>,
}

/// A port and a setting, with its values before and after where a preview shows them.
pub type Difference = (PortRef, String, Option<(String, String)>);

impl Devices {
    pub fn read(sim: &Sim) -> Devices {
        let mut ports = BTreeMap::new();
        let cabled = sim.cables().into_iter().flat_map(|cable| cable.ends);
        for port in cabled.chain(sim.switches().into_iter().map(|switch| PortRef::new(switch, 0))) {
            let mut pkeys = sim.pkeys(port);
            pkeys.truncate(pkeys.iter().rposition(|key| key.is_valid()).map_or(0, |last| last + 1));
            let qos = (sim.sl_to_vl(port, PortNum(0)), sim.vl_arbitration(port));
            let info = sim.port_info(port);
            let is_fdr10_enabled = sim.is_fdr10_enabled(port);
            let congestion = in_force(sim.congestion(port));
            ports.insert(
                port,
                PortState { settings: PortSettings::of(&info), pkeys, qos, info, is_fdr10_enabled, congestion },
            );
        }
        let switches = sim.switches().into_iter().map(|it| (it, (sim.switch_info(it), sim.lft(it)))).collect();

        let leaf_of = |host: PortRef| sim.peer(host).unwrap().node;
        let senders: BTreeMap<Guid, PortRef> = hosts(sim).into_iter().map(|host| (leaf_of(host), host)).collect();
        let mut routes = BTreeMap::new();
        for (&leaf, &sender) in &senders {
            for host in hosts(sim).into_iter().filter(|&host| leaf_of(host) != leaf) {
                let path_bits = 0..1 << sim.port_info(host).lmc;
                routes.insert((leaf, host), path_bits.map(|bits| sim.route_with(sender, host, bits).ok()).collect());
            }
        }
        Devices { ports, switches, routes }
    }

    pub fn routes_moved(&self, after: &Devices) -> usize {
        let moved = self.routes.iter().filter(|(route, old)| old.iter().zip(&after.routes[route]).any(|(a, b)| a != b));
        moved.count()
    }

    /// The blocks of the forwarding tables in which some entry differs.
    pub fn blocks_changed(&self, after: &Devices) -> usize {
        let mut blocks = BTreeSet::new();
        for (guid, (_, table)) in &after.switches {
            for (lid, port) in table.iter().enumerate() {
                if self.switches[guid].1.get(lid).unwrap_or(&PortNum::NONE) != port {
                    blocks.insert((guid, lid / LftBlock::LEN));
                }
            }
        }
        blocks.len()
    }

    pub fn differences(&self, after: &Devices) -> BTreeSet<Difference> {
        let mut found = BTreeSet::new();
        for (&port, old) in &self.ports {
            let new = &after.ports[&port];
            for ((name, before), (_, after)) in self.values(port).into_iter().zip(after.values(port)) {
                if before != after {
                    found.insert((port, name.into(), Some((before, after))));
                }
            }
            let mut names = Vec::new();
            if old.settings.m_key != new.settings.m_key {
                names.push("the M_Key".to_string());
            }
            if old.qos != new.qos {
                names.push("the SL-to-VL or VL arbitration tables".into());
            }
            let is_end_port = port.port == PortNum::MANAGEMENT || !self.switches.contains_key(&port.node);
            if is_end_port && old.congestion != new.congestion {
                names.push("congestion control".into());
            }
            found.extend(names.into_iter().map(|name| (port, name, None)));
        }
        found
    }

    /// The settings of a port whose values a preview shows.
    pub fn values(&self, port: PortRef) -> Vec<(&'static str, String)> {
        let PortState { settings, pkeys, info, is_fdr10_enabled, .. } = &self.ports[&port];
        let vls = ["none", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"][usize::from(settings.operational_vls)];
        let mut values = vec![
            ("P_Keys", format!("{pkeys:?}")),
            ("NeighborMTU", settings.neighbor_mtu.to_string()),
            ("OperationalVLs", vls.into()),
            ("LinkWidthEnabled", info.link_width_enabled.to_string()),
            ("LinkSpeedEnabled", speeds(info.link_speed_enabled, &["SDR", "DDR", "QDR"])),
            ("LinkSpeedExtEnabled", speeds(info.link_speed_ext_enabled, &["FDR", "EDR", "HDR", "NDR"])),
            ("the setting for FDR10", if *is_fdr10_enabled { "enabled" } else { "disabled" }.into()),
        ];
        let on_or_off = |is_on| if is_on { "on" } else { "off" }.to_string();
        values.extend([
            ("PartitionEnforcementInbound", on_or_off(settings.partition_enforcement_inbound)),
            ("PartitionEnforcementOutbound", on_or_off(settings.partition_enforcement_outbound)),
            ("SubnetTimeOut", settings.subnet_timeout.to_string()),
            ("LinkDownDefaultState", settings.link_down_default_state.to_string()),
            ("VLHighLimit", settings.vl_high_limit.to_string()),
            ("VLStallCount", settings.vl_stall_count.to_string()),
            ("HOQLife", settings.hoq_life.to_string()),
            ("LocalPhyErrors", settings.local_phy_errors.to_string()),
            ("OverrunErrors", settings.overrun_errors.to_string()),
        ]);
        let switch = self.switches.get(&port.node);
        if switch.is_none() || port.port == PortNum::MANAGEMENT {
            values.extend([
                ("LID", settings.lid.to_string()),
                ("LMC", settings.lmc.to_string()),
                ("GIDPrefix", format!("{:#018x}", settings.gid_prefix)),
                ("MasterSMLID", settings.master_sm_lid.to_string()),
                ("MasterSMSL", settings.master_sm_sl.to_string()),
                ("M_KeyLeasePeriod", settings.m_key_lease_period.to_string()),
                ("M_KeyProtectBits", settings.m_key_protect_bits.to_string()),
            ]);
            values.extend(switch.map(|(info, _)| ("LinearFDBTop", info.linear_fdb_top.to_string())));
            values.extend(switch.map(|(info, _)| ("the switch's LifeTimeValue", info.life_time.to_string())));
        }
        values
    }
}
