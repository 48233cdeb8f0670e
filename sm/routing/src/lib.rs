//! Unicast routing: engines, repair, verification and grading. Pure and deterministic.
//!
//! [`route`] makes tables from scratch, [`adopt`] takes over live ones, [`repair`] follows a change, and [`improve`]
//! undoes what repairs have cost. Each gives a [`Routing`] that has passed [`verify`], and [`write_order`] says how to
//! send it. `docs/routing.md` has the methods.
//!
//! Each folder builds on those before it: `verify` follows routes, `planner` changes those to one destination,
//! `engines` makes whole tables, `healing` keeps them up to date, and `improve` keeps them good.

mod bits;
mod engines;
mod grade;
mod graph;
mod healing;
mod improve;
mod lft;
mod multicast;
mod names;
mod options;
mod paths;
mod planner;
mod routing;
mod topology;
mod tuning;
mod verify;
mod writes;

pub use engines::{Error, host_order, parse_dump, route};
pub use grade::{Grade, grade, moved};
pub use healing::{adopt, adopt_keeping, repair};
pub use improve::{Gain, improve, reroute_gain};
pub use lft::{Lft, PagePool, Table};
pub use multicast::{ChannelDependencyGraph, verify_with_multicast};
pub use names::natural_order;
pub use options::{Engine, FileEntry, Options};
pub use routing::{Author, Routing};
pub use topology::{Endpoint, EndpointKind, Link, Switch, Topology};
pub use tuning::Tuning;
pub use verify::{Report, verify};
pub use writes::{BlockWrite, write_order};
