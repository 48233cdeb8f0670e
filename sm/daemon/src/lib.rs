//! The subnet manager's tasks. They share one [`Hub`]: the manager publishes snapshots there, and the others read them.

pub mod control;
pub mod counters;
mod courier;
mod events;
mod hub;
pub mod metrics;
mod sa;
mod settings;
mod store;

pub use events::{Event, Events, Level};
pub use hub::{Command, Hub, Mode, PortAction, Progress, Standing, Sweep};
pub use sa::{GroupMember, MulticastGroup, RefusedJoin, SaStats};
pub use settings::Settings;
pub use store::Store;
