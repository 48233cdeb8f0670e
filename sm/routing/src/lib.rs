//! Unicast routing: engines, repair, verification and grading. Pure and deterministic.
//!
//! [`route`] makes tables afresh, [`adopt`] takes over live ones, and [`repair`] follows a change. Each gives a
//! [`Routing`] that has passed [`verify`], and [`write_order`] says how to send it. `docs/routing.md` has the method.

mod adopt;
mod dmodk;
mod dump;
mod engines;
mod flows;
mod grade;
mod graph;
mod greedy;
mod mend;
mod mesh;
mod options;
mod order;
mod planner;
mod ranks;
mod repair;
mod reroute;
mod routing;
mod search;
mod tally;
mod topology;
mod turns;
mod verify;
mod writes;

pub use adopt::adopt;
pub use dump::parse_dump;
pub use grade::{Grade, grade, moved};
pub use options::{Engine, FileEntry, Options};
pub use repair::repair;
pub use routing::{Error, Routing, route};
pub use topology::{Endpoint, EndpointKind, Link, Switch, Table, Topology};
pub use verify::{Report, verify};
pub use writes::{BlockWrite, write_order};
