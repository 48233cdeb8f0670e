//! Configuration and partition policy, in rsm's formats and OpenSM's.
//!
//! [`load`] is the entry point. It makes a [`Config`] in three steps:
//!
//! 1. rsm.toml (`rsm_toml`), opensm.conf (`opensm`) and the command line (`flags`) each become a list of `assignments`
//!    of a text to a key of rsm.toml.
//! 2. `options` has every such key, and parses its text into a field of the [`Config`].
//! 3. The files that the keys name are read: the `partitions`, the `qos_policy` and the lists of GUIDs.
//!
//! Errors and warnings are collected on the way in a `report`. [`edit`] changes the partitions in a file's text.

mod assignments;
mod cables;
mod congestion;
mod create_conf;
mod digest;
mod document;
pub mod edit;
mod flags;
mod guid_files;
mod link_rates;
mod load;
mod opensm;
mod options;
mod partitions;
mod policy;
mod policy_text;
mod prefix_routes;
mod qos;
mod qos_policy;
mod report;
mod rsm_toml;
mod settings;
mod sources;
mod tuning_files;
mod value;

pub use assignments::with_engines;
pub use cables::{AutoDrain, AutoDrainMode, Cables};
pub use congestion::Congestion;
pub use create_conf::{OpensmConf, create_opensm_conf};
pub use flags::Flags;
pub use guid_files::{honored_lids, opensm_cache, parse_guid2lid, parse_guid2mkey};
pub use link_rates::{Enabled, Fdr10, LinkRates};
pub use load::{Loaded, describe_lost, load, load_saved, load_with_last_qos_policy, parse_qos_policy};
pub use opensm::{Launcher, LauncherPorts, import_opensm};
pub use partitions::{Difference, checksum};
pub use policy::{Enforcement, Group, Member, Membership, Partition, Policy, WrittenQos};
pub use policy_text::{PolicyText, parse_policy};
pub use prefix_routes::PrefixRoute;
pub use qos::{Qos, QosTables};
pub use qos_policy::{PortGroup, QosLevel, QosPolicy, QosRule, Ranges};
pub use settings::{Config, Counters, Dumps, History, Http, HttpAddress, Keys, Manager, Multicast, Ports, Sa, Subnet};
pub use sources::{FILE_LIMIT, Search, Sources, find_opensm_conf};
pub use value::long_duration;

/// A commented rsm.toml that changes nothing.
pub fn sample() -> &'static str {
    include_str!("../../../configs/rsm.toml")
}
