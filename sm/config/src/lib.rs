//! Configuration and partition policy, in rsm's formats and OpenSM's.

mod assignments;
mod cables;
mod congestion;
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
pub use flags::Flags;
pub use guid_files::{honored_lids, opensm_cache, parse_guid2lid, parse_guid2mkey};
pub use link_rates::{Enabled, Fdr10, LinkRates};
pub use load::{FILE_LIMIT, Loaded, describe_lost, load, load_saved, load_with_last_qos_policy};
pub use opensm::{Launcher, LauncherPorts, OpensmConf, create_opensm_conf, import_opensm};
pub use partitions::{Difference, checksum, parse_policy};
pub use policy::{Enforcement, Group, Member, Membership, Partition, Policy, WrittenQos};
pub use policy_text::PolicyText;
pub use prefix_routes::PrefixRoute;
pub use qos_policy::{PortGroup, QosLevel, QosPolicy, QosRule, Ranges, parse_qos_policy};
pub use settings::{
    Config, Counters, Dumps, History, Http, HttpAddress, Keys, Manager, Multicast, Ports, Qos, QosTables, Sa, Subnet,
};
pub use sources::{Search, Sources, find_opensm_conf};
pub use value::long_duration;

/// A commented rsm.toml that changes nothing.
pub fn sample() -> &'static str {
    include_str!("../../../configs/rsm.toml")
}
