//! Configuration and partition policy, in rsm's formats and OpenSM's.

mod flags;
mod pending;
mod policy;
mod settings;
mod sources;

pub use flags::Flags;
pub use pending::*;
pub use policy::{Enforcement, Group, Member, Membership, Partition, Policy};
pub use settings::{Config, Counters, Keys, Manager, Ports, Qos, QosTables, Subnet};
pub use sources::{Search, Sources, find_opensm_conf};
