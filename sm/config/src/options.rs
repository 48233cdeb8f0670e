//! Every setting by its name in rsm.toml. opensm.conf and the flags are translated into these names.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use mad_wire::{Gid, Key, Rate};
use sm_routing::Engine;

use crate::qos::{self, QosDraft};
use crate::report::{nearest, quoted, suggest};
use crate::value::{self, Parsed, boolean, duration, duration_or_off, lifetime, number};
use crate::{Config, Congestion, Enforcement, HttpAddress, cables, congestion, link_rates};

pub(crate) const PARTITION_FILE: &str = "policy.file";
pub(crate) const ROOTS_FILE: &str = "routing.root_guid_file";
pub(crate) const TABLES_FILE: &str = "routing.tables_file";
pub(crate) const COMPUTE_FILE: &str = "routing.compute_guid_file";
pub(crate) const IO_FILE: &str = "routing.io_guid_file";
pub(crate) const ORDER_FILE: &str = "routing.order_guid_file";
pub(crate) const WEIGHTS_FILE: &str = "routing.hop_weights_file";
pub(crate) const IGNORED_FILE: &str = "routing.ignored_ports_file";
pub(crate) const DUMP_FOLDER: &str = "dumps.folder";
pub(crate) const NAMES_FILE: &str = "manager.node_name_map";
pub(crate) const LOG_FILE: &str = "manager.log_file";
pub(crate) const QOS_POLICY_FILE: &str = "qos.policy_file";
pub(crate) const PREFIX_ROUTES_FILE: &str = "sa.prefix_routes_file";
pub(crate) const MAX_RATE_CODE: &str = "sa.max_rate_code";
pub(crate) const ENGINES: &str = "routing.engines";
const CERTIFICATE_FILE: &str = "http.certificate_file";
const KEY_FILE: &str = "http.key_file";
pub(crate) const PATHS: &[&str] = &[
    CERTIFICATE_FILE,
    KEY_FILE,
    PARTITION_FILE,
    ROOTS_FILE,
    TABLES_FILE,
    COMPUTE_FILE,
    IO_FILE,
    ORDER_FILE,
    WEIGHTS_FILE,
    IGNORED_FILE,
    DUMP_FOLDER,
    NAMES_FILE,
    LOG_FILE,
    QOS_POLICY_FILE,
    PREFIX_ROUTES_FILE,
];

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

const OWN_ENGINES: [&str; 7] = ["auto", "minhop", "updn", "dnup", "ftree", "file", "no_fallback"];
const FOREIGN_ENGINES: &str = "lash dor torus-2QoS sssp dfsssp ar_minhop ar_updn ar_ftree ar_dor ar_torus dfp dfp2 pqft \
                               chain kdor-hc";

/// The settings so far, before the files that they name are read.
#[derive(Default)]
pub(crate) struct Draft {
    pub config: Config,
    pub qos: QosDraft,
    /// They count only if `config.congestion` is there to take them.
    pub congestion: Congestion,
    /// The engines of OpenSM or NVIDIA's manager that were named and that rsm lacks. `auto` routes in their place.
    pub foreign_engines: Vec<String>,
}

/// Makes two things of one list of `key => what to do with its text`: `PLAIN_KEYS`, and `Draft::set`, which parses one
/// value. To add a setting, add a line to the list below, and a field to [`Config`].
macro_rules! settings {
    (|$draft:ident, $config:ident, $text:ident| $($key:expr => $action:expr,)*) => {
        const PLAIN_KEYS: &[&str] = &[$($key),*];

        impl Draft {
            pub fn set(&mut self, key: &str, $text: &str) -> Parsed<()> {
                let $draft = self;
                let $config = &mut $draft.config;
                match key {
                    $(_ if key == $key => $action,)*
                    _ => $draft.qos.set(key, $text)?,
                }
                Ok(())
            }
        }
    };
}

// `c` is the `Config`, and `v` the text of the value. The key of a file is only checked here, and `load` reads the
// file.
settings! { |draft, c, v|
    "manager.port" => c.manager.port = port(v)?,
    "manager.priority" => c.manager.priority = number(v, 0..=15)?,
    "manager.start_inactive" => c.manager.start_inactive = boolean(v)?,
    "manager.keep_master" => c.manager.keep_master = boolean(v)?,
    "manager.master_priority" => c.manager.master_priority = number(v, 0..=15)?,
    "manager.sweep_interval" => c.manager.sweep_interval = duration_or_off(v, SECOND / 10..=DAY)?,
    "manager.smps_in_flight" => c.manager.smps_in_flight = number(v, 1..=4096)?,
    "manager.timeout" => c.manager.timeout = duration(v, MILLISECOND..=HOUR)?,
    "manager.retries" => c.manager.retries = number(v, 0..=255)?,
    "manager.poll_interval" => c.manager.poll_interval = duration(v, MILLISECOND * 10..=HOUR)?,
    "manager.poll_retries" => c.manager.poll_retries = number(v, 1..=255)?,
    LOG_FILE => c.manager.log_file = Some(path(v)?),
    "manager.log_limit_mib" => c.manager.log_limit = NonZero::new(number::<u64>(v, 0..=u32::MAX.into())? << 20).map(u64::from),
    "manager.log_append" => c.manager.log_append = boolean(v)?,
    "manager.metrics" => c.manager.metrics = address(v)?,
    "http.address" => c.http.address = address(v)?.map_or(HttpAddress::Off, HttpAddress::At),
    CERTIFICATE_FILE => c.http.certificate = Some(path(v)?),
    KEY_FILE => c.http.key = Some(path(v)?),
    "http.url" => c.http.url = Some(url(v)?),
    NAMES_FILE => check_path(v)?,
    "subnet.prefix" => c.subnet.prefix = Some(prefix(v)?),
    "subnet.lmc" => c.subnet.lmc = number(v, 0..=7)?,
    "subnet.lmc_on_switches" => c.subnet.lmc_on_switches = boolean(v)?,
    "subnet.reassign_lids" => c.subnet.reassign_lids = boolean(v)?,
    "subnet.honor_guid2lid" => c.subnet.honor_guid2lid = boolean(v)?,
    "subnet.max_mtu" => c.subnet.max_mtu = Some(value::mtu(v)?),
    "subnet.sm_sl" => c.subnet.sm_sl = number(v, 0..=15)?,
    "subnet.timeout" => c.subnet.subnet_timeout = lifetime(v)?,
    "subnet.share_solicited_node_mlid" => c.subnet.share_solicited_node_mlid = boolean(v)?,
    "subnet.use_mfttop" => c.subnet.use_mfttop = boolean(v)?,
    "subnet.assigned_guid_byte" => c.subnet.assigned_guid_byte = number(v, 0..=255)?,
    "ports.packet_lifetime" => c.ports.packet_life_time = lifetime(v)?,
    "ports.hoq_lifetime" => c.ports.hoq_life = lifetime(v)?,
    "ports.leaf_hoq_lifetime" => c.ports.leaf_hoq_life = lifetime(v)?,
    "ports.vl_stall_count" => c.ports.vl_stall_count = number(v, 0..=7)?,
    "ports.leaf_vl_stall_count" => c.ports.leaf_vl_stall_count = number(v, 0..=7)?,
    "ports.data_vls" => {
        c.ports.max_operational_vls = operational_vls(v)?;
        c.ports.max_operational_vls_is_set = true;
    },
    "ports.local_phy_errors" => c.ports.local_phy_errors = number(v, 0..=15)?,
    "ports.overrun_errors" => c.ports.overrun_errors = number(v, 0..=15)?,
    link_rates::WIDTHS_KEY => c.ports.link_rates.widths = link_rates::WIDTHS.parse(v)?,
    link_rates::SPEEDS_KEY => c.ports.link_rates.speeds = link_rates::SPEEDS.parse(v)?,
    link_rates::EXTENDED_SPEEDS_KEY => c.ports.link_rates.extended_speeds = link_rates::EXTENDED_SPEEDS.parse(v)?,
    "ports.fdr10" => c.ports.link_rates.fdr10 = link_rates::fdr10(v)?,
    ENGINES => draft.set_engines(v)?,
    ROOTS_FILE => check_path(v)?,
    TABLES_FILE => check_path(v)?,
    COMPUTE_FILE => check_path(v)?,
    IO_FILE => check_path(v)?,
    ORDER_FILE => check_path(v)?,
    WEIGHTS_FILE => check_path(v)?,
    IGNORED_FILE => check_path(v)?,
    "routing.improve" => c.manager.improve_routes = boolean(v)?,
    PREFIX_ROUTES_FILE => check_path(v)?,
    // Two keys of opensm.conf set it, and the stricter one counts.
    MAX_RATE_CODE => {
        let rate = value::rate_code(v)?;
        c.sa.max_rate_code = Some(c.sa.max_rate_code.map_or(rate, |earlier| Rate(earlier.0.min(rate.0))));
    },
    "multicast.default_mtu" => c.multicast.default_mtu = Some(value::mtu(v)?),
    "multicast.default_rate" => c.multicast.default_rate = Some(value::rate(v)?),
    "multicast.sl" => c.multicast.sl = Some(number(v, 0..=15)?),
    "multicast.check_joins" => c.multicast.check_joins = boolean(v)?,
    "multicast.check_new_groups" => c.multicast.check_new_groups = boolean(v)?,
    "keys.sm_key" => c.keys.sm_key = key(v)?,
    "keys.sa_key" => c.keys.sa_key = key(v)?,
    "keys.m_key" => c.keys.m_key = key(v)?,
    "keys.m_key_lease" => c.keys.m_key_lease = lease(v)?,
    "keys.m_key_protection" => c.keys.m_key_protection = number(v, 0..=3)?,
    "keys.cc_key" => c.keys.cc_key = key(v)?,
    congestion::ENABLED => c.congestion = boolean(v)?.then(Congestion::default),
    congestion::SWITCH_MAP => draft.congestion.switch.control_map = number(v, 0..=u32::MAX.into())?,
    congestion::VICTIM_PORTS => draft.congestion.switch.victim_mask = congestion::ports(v)?,
    congestion::CREDIT_PORTS => draft.congestion.switch.credit_mask = congestion::ports(v)?,
    congestion::THRESHOLD => draft.congestion.switch.threshold = number(v, 0..=15)?,
    congestion::PACKET_SIZE => draft.congestion.switch.packet_size = number(v, 0..=255)?,
    congestion::STARVATION_THRESHOLD => draft.congestion.switch.starvation_threshold = number(v, 0..=15)?,
    congestion::STARVATION_DELAY => draft.congestion.switch.starvation_return_delay = congestion::delay(v)?,
    congestion::MARKING_RATE => draft.congestion.switch.marking_rate = number(v, 0..=0xffff)?,
    congestion::PORT_CONTROL => draft.congestion.ca.port_control = number(v, 0..=0xffff)?,
    congestion::CA_MAP => draft.congestion.ca.control_map = number(v, 0..=0xffff)?,
    congestion::CCTI_TIMER => draft.congestion.set_by_sl(v, 0xffff, |entry| &mut entry.ccti_timer)?,
    congestion::CCTI_INCREASE => draft.congestion.set_by_sl(v, 255, |entry| &mut entry.ccti_increase)?,
    congestion::TRIGGER_THRESHOLD => draft.congestion.set_by_sl(v, 255, |entry| &mut entry.trigger_threshold)?,
    congestion::CCTI_MIN => draft.congestion.set_by_sl(v, 255, |entry| &mut entry.ccti_min)?,
    congestion::TABLE => draft.congestion.table = congestion::table(v)?,
    "counters.enabled" => c.counters.enabled = boolean(v)?,
    "counters.interval" => c.counters.interval = duration(v, SECOND / 10..=DAY)?,
    "counters.clear" => c.counters.clear = boolean(v)?,
    "cables.enabled" => c.cables.enabled = boolean(v)?,
    "cables.interval" => c.cables.interval = duration(v, SECOND / 2..=DAY)?,
    "cables.gets_per_second" => c.cables.gets_per_second = number(v, 1..=100_000)?,
    "cables.window" => c.cables.window = duration(v, SECOND * 10..=DAY)?,
    "cables.symbol_ber" => c.cables.symbol_ber = cables::rate_or_auto(v)?,
    "cables.effective_ber" => c.cables.effective_ber = cables::rate(v)?,
    "cables.raw_ber" => c.cables.raw_ber = cables::rate(v)?,
    "cables.max_temperature" => c.cables.max_temperature = number(v, 20..=125)?,
    "auto_drain.mode" => c.auto_drain.mode = cables::mode(v)?,
    "auto_drain.budget" => c.auto_drain.budget = number(v, 0..=1000)?,
    "auto_drain.uplink_percent" => c.auto_drain.uplink_percent = number(v, 0..=100)?,
    "auto_drain.flaps" => c.auto_drain.flaps = number(v, 3..=1000)?,
    "auto_drain.hold" => c.auto_drain.hold = duration(v, SECOND..=DAY)?,
    "history.enabled" => c.history.enabled = boolean(v)?,
    "history.keep" => c.history.keep = keep(v)?,
    "history.size_mib" => c.history.size = number::<u64>(v, 16..=1 << 20)? << 20,
    "history.step" => c.history.step = duration(v, SECOND..=HOUR)?,
    "dumps.enabled" => c.dumps.enabled = boolean(v)?,
    DUMP_FOLDER => c.dumps.folder = Some(path(v)?),
    "dumps.tables" => c.dumps.tables = boolean(v)?,
    "perf.hosts" => c.perf_hosts = Some(hosts(v)?),
    PARTITION_FILE => check_path(v)?,
    "policy.enforcement" => c.policy.enforcement = enforcement(v)?,
    "policy.allow_both" => c.policy.allow_both = boolean(v)?,
    "qos.enabled" => c.policy.qos = boolean(v)?,
    QOS_POLICY_FILE => check_path(v)?,
}

/// Every key, in the order of the sample.
pub(crate) static KEYS: LazyLock<Vec<String>> =
    LazyLock::new(|| PLAIN_KEYS.iter().map(|key| (*key).to_owned()).chain(qos::keys()).collect());

/// The keys and sections directly under `prefix`, which is empty or ends in a dot.
pub(crate) fn names_under(prefix: &str) -> Vec<&'static str> {
    let mut names = Vec::new();
    for name in KEYS.iter().filter_map(|key| key.strip_prefix(prefix)?.split('.').next()) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if prefix.is_empty() {
        names.extend(["version", "partition"]);
    }
    names
}

/// Says what was probably meant by `name`, which is not among the `known` names of its section in rsm.toml: a key of
/// another section, a misspelt one of this section, or a misspelt one of another.
pub(crate) fn suggest_key(name: &str, known: &[&str]) -> Option<String> {
    let sections_and_names = || KEYS.iter().filter_map(|key| key.rsplit_once('.'));
    let section_of = |name: &str| sections_and_names().find(|(_, own)| *own == name).map(|(section, _)| section);
    if let Some(section) = section_of(name) {
        return Some(format!("write `{name}` under [{section}]"));
    }
    if let Some(similar) = nearest(name, known.iter().copied()) {
        return Some(format!("did you mean `{similar}`?"));
    }
    let similar = nearest(name, sections_and_names().map(|(_, own)| own))?;
    Some(format!("did you mean `{similar}` under [{}]?", section_of(similar)?))
}

/// The names that OpenSM takes in place of a log file's.
pub(crate) fn is_terminal(name: &str) -> bool {
    matches!(name, "stderr" | "stdout" | "-")
}

fn check_path(text: &str) -> Parsed<()> {
    if text.is_empty() { Err("write the file's path".into()) } else { Ok(()) }
}

fn path(text: &str) -> Parsed<PathBuf> {
    check_path(text)?;
    Ok(text.into())
}

fn port(text: &str) -> Parsed<Option<String>> {
    if value::integer(text) == Some(0) {
        return Ok(None);
    }
    let (device, port) = text.split_once([':', '/']).unwrap_or((text, "1"));
    let named = device.starts_with(char::is_alphabetic) && !device.contains(' ') && port.parse::<u8>().is_ok();
    match value::guid(text) {
        Some(guid) => Ok(Some(guid.to_string())),
        None if named => Ok(Some(text.replace('/', ":"))),
        None => Err("write the port's GUID, or its device and number, such as mlx5_0:1".into()),
    }
}

fn address(text: &str) -> Parsed<Option<std::net::SocketAddr>> {
    let full = match text.rsplit_once(':') {
        None if text == "off" => return Ok(None),
        None => format!("127.0.0.1:{text}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.into(),
    };
    full.parse().map(Some).map_err(|_| "write an IP address and a port, such as 127.0.0.1:9315".into())
}

fn url(text: &str) -> Parsed<String> {
    let url = text.trim_end_matches('/');
    let is_host = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
    match url.strip_prefix("https://") {
        Some(host) if host.len() < 300 && is_host(host) => Ok(url.into()),
        _ => Err("write https:// with a host and a port, such as https://sm1.example.org:9443".into()),
    }
}

fn prefix(text: &str) -> Parsed<u64> {
    let gid = || text.trim_end_matches("/64").parse::<Gid>().ok().filter(|gid| gid.guid().0 == 0).map(Gid::prefix);
    let prefix = value::integer(text).or_else(gid).filter(|prefix| *prefix != 0 && prefix >> 56 != 0xff);
    prefix.ok_or_else(|| "write a unicast prefix of 64 bits, such as 0xfe80000000000000".into())
}

fn key(text: &str) -> Parsed<Key> {
    value::integer(text).map(Key).ok_or_else(|| "write 0x and up to 16 hex digits".into())
}

fn keep(text: &str) -> Parsed<Duration> {
    let keep = value::long_duration(text).filter(|keep| (HOUR..=DAY * 3650).contains(keep));
    keep.ok_or_else(|| "write a time from \"1h\" to \"3650d\", such as \"30d\"".into())
}

fn lease(text: &str) -> Parsed<u16> {
    Ok(duration_or_off(text, SECOND..=SECOND * 0xffff)?.map_or(0, |lease| lease.as_secs() as u16))
}

/// The number of data VLs for each code of OperationalVLs, from 1.
pub(crate) const DATA_VLS: [u64; 5] = [1, 2, 4, 8, 15];

fn operational_vls(text: &str) -> Parsed<u8> {
    let code = (1..).zip(DATA_VLS).find(|(_, count)| value::integer(text) == Some(*count));
    code.map(|(code, _)| code).ok_or_else(|| "write 1, 2, 4, 8 or 15".into())
}

fn hosts(text: &str) -> Parsed<String> {
    match rsm_text::hostlist::expand(text).map_err(|error| error.to_string())?.len() {
        0 => Err("write hosts, such as \"node[01-16]\"".into()),
        _ => Ok(text.into()),
    }
}

fn enforcement(text: &str) -> Parsed<Enforcement> {
    match text.to_ascii_lowercase().as_str() {
        "both" => Ok(Enforcement::Both),
        "in" => Ok(Enforcement::Inbound),
        "out" => Ok(Enforcement::Outbound),
        "off" => Ok(Enforcement::Off),
        _ => Err("write both, in, out or off".into()),
    }
}

impl Draft {
    fn set_engines(&mut self, text: &str) -> Parsed<()> {
        let routing = &mut self.config.routing;
        routing.engines = Vec::new();
        routing.no_fallback = false;
        self.foreign_engines = Vec::new();
        for name in value::items(text) {
            let is = |known: &str| known.eq_ignore_ascii_case(name);
            let engine = match Engine::from_name(name) {
                Some(engine) => engine,
                None if is("no_fallback") => {
                    routing.no_fallback = true;
                    continue;
                }
                // Both route any fabric without deadlock on one VL.
                None if is("nue") => Engine::Auto,
                None if value::items(FOREIGN_ENGINES).any(is) => {
                    self.foreign_engines.push(quoted(name));
                    Engine::Auto
                }
                None => return Err(format!("{} is no engine; {}", quoted(name), suggest(name, &OWN_ENGINES))),
            };
            if !routing.engines.contains(&engine) {
                routing.engines.push(engine);
            }
        }
        if routing.engines.is_empty() { Err("name an engine, such as auto".into()) } else { Ok(()) }
    }
}
