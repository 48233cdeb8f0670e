//! Unicast routing: engines, repair, verification and grading. Pure and deterministic.

mod dump;
mod options;
mod simple;
mod topology;

pub use dump::parse_dump;
pub use options::{Engine, FileEntry, Options};
pub use simple::{BlockWrite, Error, Grade, Report, Routing, adopt, grade, moved, repair, route, verify, write_order};
pub use topology::{Endpoint, EndpointKind, Link, Switch, Table, Topology};
