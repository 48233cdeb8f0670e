//! Configuration and partition policy, in rsm's formats and OpenSM's.

mod policy;
mod settings;

pub use policy::{Enforcement, Group, Member, Membership, Partition, Policy};
pub use settings::{Config, Counters, Keys, Manager, Ports, Qos, QosTables, Subnet};
