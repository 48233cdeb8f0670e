//! Everything that an administrator can set, whichever file or flag set it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Gid, Guid, Key, Lid, Mtu, Rate};

use crate::{AutoDrain, Cables, Congestion, LinkRates, Policy, PrefixRoute, Qos, QosPolicy};

/// A checked configuration, with the contents of every file that it names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub manager: Manager,
    pub subnet: Subnet,
    pub ports: Ports,
    pub routing: sm_routing::Options,
    pub policy: Policy,
    /// `None` leaves the SL-to-VL and VL arbitration tables alone.
    pub qos: Option<Qos>,
    /// There is one only with QoS on. It then decides the SL of every path, and no partition's `sl` does.
    pub qos_policy: Option<Arc<QosPolicy>>,
    pub sa: Sa,
    pub multicast: Multicast,
    pub keys: Keys,
    /// `None` leaves the devices' congestion control alone.
    pub congestion: Option<Congestion>,
    pub counters: Counters,
    pub cables: Cables,
    pub auto_drain: AutoDrain,
    pub dumps: Dumps,
    pub history: History,
    pub http: Http,
    /// Names that replace node descriptions, by node GUID.
    pub node_names: BTreeMap<Guid, String>,
    /// The hosts that a bare `rsmctl perf` tests, as a host list.
    pub perf_hosts: Option<String>,
}

/// The server of the API and the console.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Http {
    pub address: HttpAddress,
    /// A PEM file with the site's certificate and its chain.
    pub certificate: Option<PathBuf>,
    /// A PEM file with its private key, if the other file lacks it.
    pub key: Option<PathBuf>,
    /// How other machines reach the server, with no slash at the end.
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HttpAddress {
    /// Only a simulation serves HTTP then.
    #[default]
    Unset,
    Off,
    At(SocketAddr),
}

/// How this manager runs: its port, its rank in the election, its timeouts and its log.
#[derive(Clone, Debug, PartialEq)]
pub struct Manager {
    /// The local port: a GUID, or a name such as `mlx5_0:1`.
    pub port: Option<String>,
    pub priority: u8,
    pub start_inactive: bool,
    /// Stay master when a manager of higher rank returns.
    pub keep_master: bool,
    /// The same, but only against priorities up to this one. With 0 it has no effect.
    pub master_priority: u8,
    /// `routing.improve`. It is not among the routing options, because changing one of those recomputes all routes.
    pub improve_routes: bool,
    /// `None` sweeps on traps only.
    pub sweep_interval: Option<Duration>,
    pub smps_in_flight: usize,
    pub timeout: Duration,
    pub retries: u8,
    /// How often a standby asks the master whether it is alive.
    pub poll_interval: Duration,
    /// The polls in a row that must fail before a standby takes over.
    pub poll_retries: u8,
    /// `stdout`, `-` and `stderr` name the streams.
    pub log_file: Option<PathBuf>,
    /// In bytes. A log file that has reached this size starts again from nothing.
    pub log_limit: Option<u64>,
    /// Whether a start keeps what the log file holds.
    pub log_append: bool,
    pub metrics: Option<SocketAddr>,
}

impl Default for Manager {
    fn default() -> Self {
        Manager {
            port: None,
            priority: 0,
            start_inactive: false,
            keep_master: false,
            master_priority: 0,
            improve_routes: true,
            sweep_interval: Some(Duration::from_secs(10)),
            smps_in_flight: 64,
            timeout: Duration::from_millis(200),
            retries: 3,
            poll_interval: Duration::from_millis(250),
            poll_retries: 6,
            log_file: None,
            log_limit: None,
            log_append: true,
            metrics: None,
        }
    }
}

/// Addresses, and the other settings that hold for the whole subnet.
#[derive(Clone, Debug, PartialEq)]
pub struct Subnet {
    /// `None` keeps the prefix that is in use. The plan has the one that counts.
    pub prefix: Option<u64>,
    /// For a subnet that has no prefix yet, if none is configured.
    pub default_prefix: u64,
    pub lmc: u8,
    /// Whether an enhanced switch port 0 gets the LMC too.
    pub lmc_on_switches: bool,
    pub reassign_lids: bool,
    /// Whether OpenSM's `guid2lid` decides the LIDs.
    pub honor_guid2lid: bool,
    /// What that file holds, if so: base LIDs by port GUID.
    pub guid2lid: BTreeMap<Guid, Lid>,
    /// No link, path or group gets a larger MTU.
    pub max_mtu: Option<Mtu>,
    /// The SL on which ports talk to the manager.
    pub sm_sl: u8,
    /// This and the other lifetimes are exponents: 4.096 us times two to this power.
    pub subnet_timeout: u8,
    /// Whether all IPv6 solicited-node groups of a partition share one MLID.
    pub share_solicited_node_mlid: bool,
    /// Whether MulticastFDBTop is set on the switches that advertise it.
    pub use_mfttop: bool,
    /// The fourth byte of the alias GUIDs that the SA chooses.
    pub assigned_guid_byte: u8,
}

impl Default for Subnet {
    fn default() -> Self {
        Subnet {
            prefix: None,
            default_prefix: Gid::DEFAULT_PREFIX,
            lmc: 0,
            lmc_on_switches: false,
            reassign_lids: false,
            honor_guid2lid: false,
            guid2lid: BTreeMap::new(),
            max_mtu: None,
            sm_sl: 0,
            subnet_timeout: 18,
            share_solicited_node_mlid: true,
            use_mfttop: true,
            assigned_guid_byte: 0,
        }
    }
}

/// Link-level settings, as PortInfo and SwitchInfo encode them. `leaf` means a switch port that faces an end node.
#[derive(Clone, Debug, PartialEq)]
pub struct Ports {
    pub packet_life_time: u8,
    pub hoq_life: u8,
    pub leaf_hoq_life: u8,
    pub vl_stall_count: u8,
    pub leaf_vl_stall_count: u8,
    pub max_operational_vls: u8,
    /// Whether a file gave `max_operational_vls`, even if as the largest code. See [`Ports::configured_vls`].
    pub max_operational_vls_is_set: bool,
    pub local_phy_errors: u8,
    pub overrun_errors: u8,
    pub link_rates: LinkRates,
}

/// The code of OperationalVLs for VL0 to VL14.
const ALL_VLS: u8 = 5;

impl Ports {
    /// The limit on OperationalVLs that the administrator chose, if any. `max_op_vls 5` in opensm.conf is no choice,
    /// since OpenSM writes that line into every file that it generates.
    pub fn configured_vls(&self) -> Option<u8> {
        if self.max_operational_vls_is_set || self.max_operational_vls != ALL_VLS {
            Some(self.max_operational_vls)
        } else {
            None
        }
    }
}

impl Default for Ports {
    fn default() -> Self {
        Ports {
            packet_life_time: 0x12,
            hoq_life: 0x12,
            leaf_hoq_life: 0x10,
            vl_stall_count: 7,
            leaf_vl_stall_count: 7,
            max_operational_vls: ALL_VLS,
            max_operational_vls_is_set: false,
            local_phy_errors: 8,
            overrun_errors: 8,
            link_rates: LinkRates::default(),
        }
    }
}

/// What shapes the answers of the subnet administrator (SA).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sa {
    pub prefix_routes: Vec<PrefixRoute>,
    /// The highest code that a path's or a group's rate may have. Old drivers refuse those that came after them.
    pub max_rate_code: Option<Rate>,
}

/// How the SA treats the groups that hosts create, and their joins.
#[derive(Clone, Debug, PartialEq)]
pub struct Multicast {
    /// For a new group whose creator leaves the choice to the SA. Without it, the group gets that of the creator's
    /// link.
    pub default_mtu: Option<Mtu>,
    pub default_rate: Option<Rate>,
    /// It takes the place of the SL in each request to create or join a group.
    pub sl: Option<u8>,
    /// Whether a join is refused that names another Q_Key, SL or the like than its group has.
    pub check_joins: bool,
    /// Whether a new group needs a well-formed MGID and, for IPoIB, the parameters of its broadcast group.
    pub check_new_groups: bool,
}

impl Default for Multicast {
    fn default() -> Self {
        Multicast { default_mtu: None, default_rate: None, sl: None, check_joins: true, check_new_groups: true }
    }
}

/// The secrets that protect management traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    pub sm_key: Key,
    pub sa_key: Key,
    pub m_key: Key,
    /// In seconds; 0 never expires.
    pub m_key_lease: u16,
    pub m_key_protection: u8,
    /// The one that devices have already. rsm gives none out.
    pub cc_key: Key,
}

impl Default for Keys {
    fn default() -> Self {
        Keys { sm_key: Key(1), sa_key: Key(1), m_key: Key(0), m_key_lease: 0, m_key_protection: 0, cc_key: Key(0) }
    }
}

/// The polling of port counters.
#[derive(Clone, Debug, PartialEq)]
pub struct Counters {
    pub enabled: bool,
    pub interval: Duration,
    /// Whether the master clears a device's counter that is about to saturate.
    pub clear: bool,
}

impl Default for Counters {
    fn default() -> Self {
        Counters { enabled: true, interval: Duration::from_secs(30), clear: true }
    }
}

/// What is kept of the past.
#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub enabled: bool,
    pub keep: Duration,
    /// In bytes, of all its files together.
    pub size: u64,
    /// Errors and traffic are added up over this long.
    pub step: Duration,
}

impl Default for History {
    fn default() -> Self {
        History { enabled: true, keep: Duration::from_secs(30 * 86_400), size: 1 << 30, step: Duration::from_secs(300) }
    }
}

/// OpenSM's dump files, which the master writes after each change.
#[derive(Clone, Debug, PartialEq)]
pub struct Dumps {
    pub enabled: bool,
    /// `None` is where OpenSM would put them.
    pub folder: Option<PathBuf>,
    /// Whether the forwarding and SL-to-VL tables are among them.
    pub tables: bool,
}

impl Default for Dumps {
    fn default() -> Self {
        Dumps { enabled: true, folder: None, tables: false }
    }
}
