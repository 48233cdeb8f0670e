//! The command-line flags that change the configuration, with OpenSM's letters and long names.

#[cfg(feature = "clap")]
mod command_line;

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::path::PathBuf;

use mad_wire::Guid;
use rsm_text::Diagnostic;

use self::Effect::*;
use crate::assignments::{Assignment, Origin};
use crate::opensm::{self, Launch, Launcher, NUE_VLS, Settings};
use crate::report::Report;
use crate::value::Parsed;

/// What a flag does.
#[derive(Clone, Copy)]
enum Effect {
    /// Gives its value, or TRUE, to this key of opensm.conf.
    Key(&'static str),
    /// The same for a number that is hexadecimal with or without `0x`.
    HexKey(&'static str),
    /// Sets this key of rsm.toml to its value, or to false.
    Own(&'static str),
    /// Sets this key of rsm.toml to true.
    OwnSwitch(&'static str),
    /// Of OpenSM's debug options only 0 and 3, which ignore other managers and multicast, touch the subnet.
    DebugOption,
    /// Accepted, with this note.
    Noted(&'static str),
    /// Accepted, with a warning that this key of opensm.conf is not supported.
    Ignored(&'static str),
}

/// The letter, the long name and the value's name, each of which may be absent; the effect; and the help, without which
/// the flag is hidden.
type Flag = (&'static str, Effect, &'static str);

const ENGINE_TUNING: Effect = Noted("it tunes a routing engine that rsm does not have");

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    ("-g --guid GUID", HexKey("guid"), "The local port, by GUID or as mlx5_0:1 [default: the first InfiniBand port that is up]"),
    ("-p --priority N", Key("sm_priority"), "Priority in the election, 0 to 15; the highest becomes master [default: 0]"),
    ("-k --smkey KEY", HexKey("sm_key"), "The SM_Key in hex, the same on every manager. Other users can see a command line, so prefer the file [default: 1]"),
    ("--subnet_prefix PREFIX", HexKey("subnet_prefix"), "The subnet prefix in hex [default: the one in use, or else 0xfe80000000000000]"),
    ("-l --lmc LMC", Key("lmc"), "Give each adapter port 2^LMC LIDs, 0 to 7 [default: 0]"),
    ("-r --reassign_lids", Key("reassign_lids"), "Give every port a new LID. This disturbs running jobs"),
    ("-x --honor_guid2lid", Key("honor_guid2lid_file"), "Give each port the LID that OpenSM's guid2lid has for it, even if it holds another"),
    ("-P --Pconfig FILE", Key("partition_config_file"), "Read the partitions from this file [default: partitions.conf in /etc/rsm, /etc/opensm or /etc/rdma]"),
    ("-Z --part_enforce MODE", Key("part_enforce"), "Where switches check P_Keys: both, in, out or off [default: both]"),
    ("-W --allow_both_pkeys", Key("allow_both_pkeys"), "Let a port be a full and a limited member of one partition"),
    ("-Q --qos", Key("qos"), "Program the SL-to-VL and VL arbitration tables, and use each partition's SL"),
    ("-Y --qos_policy_file FILE", Key("qos_policy_file"), "With -Q, give paths their SLs by this QoS policy [default: qos-policy.conf in /etc/rsm, /etc/opensm or /etc/rdma]"),
    ("--prefix_routes_file FILE", Key("prefix_routes_file"), "The routers that lead to other subnets [default: prefix-routes.conf in /etc/rsm, /etc/opensm or /etc/rdma]"),
    ("--congestion_control", Key("congestion_control"), "Give switches and adapters the congestion control settings of the configuration file"),
    ("--cc_key KEY", Key("cc_key"), "The CC_Key that the devices have. Other users can see a command line, so prefer the file [default: 0]"),
    ("-R --routing_engine LIST", Key("routing_engine"), "Engines to try in order: auto, minhop, updn, dnup, ftree, file. auto comes last unless the list has no_fallback"),
    ("-a --root_guid_file FILE", Key("root_guid_file"), "The root switches for updn and ftree, one GUID on each line"),
    ("-U --lfts_file FILE", Key("lfts_file"), "Forwarding tables for the file engine, as dump_fts prints them"),
    ("-u --cn_guid_file FILE", Key("cn_guid_file"), "The compute nodes, for which routes are balanced first, one port GUID on each line"),
    ("-G --io_guid_file FILE", Key("io_guid_file"), "The I/O nodes, whose routes are spread among themselves, one port GUID on each line"),
    ("-X --guid_routing_order_file FILE", Key("guid_routing_order_file"), "Route these ports first and in this order, one port GUID on each line"),
    ("-w --hop_weights_file FILE", Key("hop_weights_file"), "For auto and minhop, what a hop costs: a switch's GUID, its port and a weight on each line"),
    ("-i --ignore_guids FILE", Key("port_prof_ignore_file"), "Ports that never count as loaded: a switch's GUID and its port on each line"),
    ("-H --max_reverse_hops N", Noted("rsm always routes between all hosts, I/O nodes included"), ""),
    ("--dump_files_dir DIR", Key("dump_files_dir"), "Write OpenSM's dump files here [default: $OSM_TMP_DIR, or else /var/log]"),
    ("-D --D FLAGS", Key("log_flags"), "With the bit 0x40, also dump the forwarding and SL-to-VL tables. For more log, use -v"),
    ("-V --V", OwnSwitch("dumps.tables"), "As -D 0xff"),
    ("-s --sweep SECONDS", Key("sweep_interval"), "Seconds between sweeps; 0 sweeps on traps only [default: 10]"),
    ("-I --inactive", Key("sm_inactive"), "Start in the not-active state"),
    ("-n --maxsmps N", Key("max_wire_smps"), "The most SMPs in flight [default: 64]"),
    ("-t --timeout MS", Key("transaction_timeout"), "Milliseconds to wait for the reply to an SMP [default: 200]"),
    ("--retries N", Key("transaction_retries"), "How many times an unanswered SMP is sent again [default: 3]"),
    ("-f --log_file FILE", Key("log_file"), "Log to this file, or to stdout [default: standard error, or the journal under systemd]"),
    ("-L --log_limit MB", Key("log_max_size"), "Empty the log file whenever it has reached this size"),
    ("-e --erase_log_file", Own("manager.log_append"), "Empty the log file at the start"),
    ("--metrics ADDR", Own("manager.metrics"), "Serve /metrics for Prometheus on this address, such as 127.0.0.1:9315"),
    ("--http ADDR", Own("http.address"), "Serve the API, the console and /metrics on this address, such as 0.0.0.0:9443, or off [default: off, or with --simulate on 127.0.0.1]"),
    ("--perfmgr", Key("perfmgr"), ""),
    ("--no-perfmgr", Own("counters.enabled"), "Do not poll port counters"),
    ("--perfmgr_sweep_time_s SECONDS", Key("perfmgr_sweep_time_s"), "Seconds between polls of the port counters [default: 30]"),
    ("-N --no_part_enforce", Key("no_partition_enforcement"), ""),
    ("--sm_sl SL", Key("sm_sl"), ""),
    ("--consolidate_ipv6_snm_req", Key("consolidate_ipv6_snm_req"), ""),
    ("-A --ucast_cache", Noted("rsm always keeps the routes that a change does not touch"), ""),
    ("-z --connect_roots", Noted("rsm always routes to every switch"), ""),
    ("-y --stay_on_fatal", Noted("rsm always carries on past a duplicate GUID or a bad link"), ""),
    ("--log_prefix TEXT", Noted("the journal names the unit, and -f gives a manager a log of its own"), ""),
    ("--do_mesh_analysis", ENGINE_TUNING, ""),
    ("--lash_start_vl VL", ENGINE_TUNING, ""),
    ("--nue_max_num_vls N", ENGINE_TUNING, ""),
    ("--torus_config FILE", ENGINE_TUNING, ""),
    ("--guid_routing_order_no_scatter", ENGINE_TUNING, ""),
    ("-q --console MODE", Ignored("console"), ""),
    ("-C --console-port PORT", Ignored("console"), ""),
    ("-S --sadb_file FILE", Ignored("sa_db_file"), ""),
    ("-m --ids_guid_file FILE", Ignored("ids_guid_file"), ""),
    ("-O --port_search_ordering_file FILE", Ignored("port_search_ordering_file"), ""),
    ("--dimn_ports_file FILE", Ignored("dimn_ports_file"), ""),
    ("--port-shifting", Ignored("port_shifting"), ""),
    ("--scatter-ports SEED", Ignored("scatter_ports"), ""),
    ("-M --lid_matrix_file FILE", Ignored("lid_matrix_dump_file"), ""),
    ("-d --debug N", DebugOption, ""),
    ("--pgrp_policy_file FILE", Ignored("pgrp_policy_file"), ""),
    ("--topo_policy_file FILE", Ignored("topo_policy_file"), ""),
    ("--rch_policy_file FILE", Ignored("rch_policy_file"), ""),
    ("--enhanced_qos_policy_file FILE", Ignored("enhanced_qos_policy_file"), ""),
    ("--congestion_control_policy_file FILE", Ignored("congestion_control_policy_file"), ""),
];

/// The flags that were given. With the `clap` feature a program flattens this into its own arguments, and then passes
/// it to [`crate::load`], where the flags win over the files.
#[derive(Clone, Default)]
pub struct Flags {
    /// `-F`.
    pub config: Option<PathBuf>,
    /// By long name. A flag without a value has the empty one, and `-d` has all of its own with spaces between.
    given: BTreeMap<&'static str, String>,
    pub(crate) launch: Launch,
}

/// The parts of a usage such as `-g --guid GUID`.
struct Spelling {
    short: Option<char>,
    long: &'static str,
    value: Option<&'static str>,
}

impl Spelling {
    fn of(usage: &'static str) -> Spelling {
        let (short, rest) = usage.split_once("--").unwrap_or_default();
        let (long, value) = rest.split_once(' ').map_or((rest, None), |(long, value)| (long, Some(value)));
        Spelling { short: short.chars().nth(1), long, value }
    }

    fn shown(&self) -> String {
        self.short.map_or_else(|| format!("--{}", self.long), |short| format!("-{short} (--{})", self.long))
    }
}

impl Effect {
    /// The key of rsm.toml that the flag sets, and its value.
    fn setting(self, text: Option<&str>) -> Option<Parsed<(&'static str, String)>> {
        Some(match (self, text) {
            (HexKey(key), Some(text)) if !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit()) => {
                opensm::translate(key, &format!("0x{text}"))
            }
            (Key(key) | HexKey(key), _) => opensm::translate(key, text.unwrap_or("TRUE")),
            (Own(key), _) => Ok((key, text.unwrap_or("false").into())),
            (OwnSwitch(key), _) => Ok((key, "true".into())),
            _ => return None,
        })
    }

    /// What is said of a flag that sets nothing.
    fn remark(self, name: &str, text: &str) -> Option<Diagnostic> {
        let instead = |key| opensm::instead_of(key).unwrap_or_default();
        match (self, text) {
            (Noted(why), _) => Some(Diagnostic::note(format!("{name} is not needed: {why}"))),
            (Ignored(key), _) => Some(Diagnostic::warning(format!("{name} is ignored")).help(instead(key))),
            (DebugOption, "0") => Ignored("ignore_other_sm").remark("-d 0", text),
            (DebugOption, "3") => Ignored("disable_multicast").remark("-d 3", text),
            (DebugOption, _) => Noted("rsm says more with -v").remark(name, text),
            (Key(_) | HexKey(_) | Own(_) | OwnSwitch(_), _) => None,
        }
    }

    fn add_to(self, spelling: &Spelling, text: &str, settings: &mut Settings, report: &mut Report) {
        let name = spelling.shown();
        let assignment =
            |key: &str, value| Assignment { key: key.into(), value, written: name.clone(), origin: Origin::Flag };
        match (self, text) {
            (Ignored(_), _) => report.note_lost(&format!("--{}", spelling.long)),
            (DebugOption, "0" | "3") => report.note_lost(&format!("-d {text}")),
            _ if spelling.long == NUE_VLS => settings.nue_vls = Some(assignment(NUE_VLS, text.into())),
            _ => {}
        }
        let value = if spelling.value.is_some() { Some(text) } else { None };
        match self.setting(value) {
            Some(Ok((key, value))) => settings.assignments.push(assignment(key, value)),
            Some(Err(help)) => report.add(Diagnostic::error(format!("bad value for {name}")).help(help)),
            None => {
                if let Some(remark) = self.remark(&name, text) {
                    report.add(remark);
                }
            }
        }
    }
}

impl Flags {
    /// These flags, after those that the distribution's launcher gave OpenSM on this port.
    pub fn with_launcher(&self, launcher: &Launcher, port: Option<Guid>) -> Flags {
        Flags { launch: launcher.launch(port), ..self.clone() }
    }

    /// The keys of opensm.conf that the flags set, with their values, and the names of the flags that have no such key.
    pub(crate) fn opensm_keys(&self) -> (BTreeMap<&'static str, String>, Vec<String>) {
        let mut keys = BTreeMap::new();
        let mut others = Vec::new();
        for &(usage, effect, _) in FLAGS {
            let spelling = Spelling::of(usage);
            let Some(text) = self.given.get(spelling.long) else { continue };
            let (key, value) = match effect {
                HexKey(key) if text.chars().all(|c| c.is_ascii_hexdigit()) => (key, format!("0x{text}")),
                Key(key) if spelling.value.is_none() => (key, "TRUE".into()),
                Key(key) | HexKey(key) => (key, text.clone()),
                _ => {
                    others.push(spelling.shown());
                    continue;
                }
            };
            keys.insert(key, value);
        }
        (keys, others)
    }

    pub(crate) fn add_to(&self, settings: &mut Settings, report: &mut Report) {
        for &(usage, effect, _) in FLAGS {
            let spelling = Spelling::of(usage);
            match (effect, self.given.get(spelling.long)) {
                (_, None) => {}
                (DebugOption, Some(all)) => {
                    for option in all.split(' ') {
                        effect.add_to(&spelling, option, settings, report);
                    }
                }
                (_, Some(text)) => effect.add_to(&spelling, text, settings, report),
            }
        }
    }
}

/// Names the flags but not their values, one of which is a key.
impl Debug for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flags").field("config", &self.config).field("given", &self.given.keys()).finish()
    }
}
