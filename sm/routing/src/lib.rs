//! Unicast routing: engines, repair, verification and grading. Pure and deterministic.

mod options;
mod topology;

pub use options::{Engine, FileEntry, Options};
pub use topology::{Endpoint, EndpointKind, Link, Switch, Table, Topology};
