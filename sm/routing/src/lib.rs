//! Unicast routing: computes each switch's linear forwarding table (LFT), repairs it and verifies it. The crate does no
//! I/O, and equal inputs give equal tables on any number of cores.
//!
//! [`route`] makes tables from scratch, [`adopt`] takes over live ones, [`repair`] follows a change, and [`improve`]
//! undoes what repairs have cost. Each gives a [`Routing`] that has passed [`verify`], and [`write_order`] says how to
//! send it. `docs/routing.md` explains the methods with pictures.
//!
//! Each folder builds on those before it: `verify` follows routes, `planner` changes those to one destination,
//! `engines` makes whole tables, `healing` keeps them up to date, and `improve` keeps them balanced.
//!
//! | Word | Meaning here |
//! |---|---|
//! | destination | A LID in use. Its *home* is the switch that delivers it |
//! | leaf | Any switch that has hosts, also in a fabric that is no tree |
//! | mesh | Any fabric that is no tree, such as a torus or a dragonfly |
//! | island | A set of switches that are connected to each other |
//! | channel | One direction of a cable between switches |
//! | turn | A packet's step from one channel to the next. A cycle of turns is a *credit loop* |
//! | ascend | To go on to a channel that is later in an order of all channels. Such turns close no cycle |
//! | flow | The traffic from one host to one destination. A channel's *load* is its number of flows |
//! | shift | A phase of an all-to-all: each host sends to the one a fixed number of places on |
//! | sound | Said of tables in which every packet arrives, and host traffic has no credit loop |
//! | untrusted | Said of a switch that may not hold its table. Routes avoid it if they can |

mod bits;
mod engines;
mod fault_memory;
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
pub use lft::{Lft, PagePool};
pub use multicast::{ChannelDependencyGraph, verify_with_multicast};
pub use names::natural_order;
pub use options::{Engine, FileEntry, Options};
pub use routing::{Author, Routing};
pub use topology::{Endpoint, EndpointKind, Link, Switch, Topology};
pub use tuning::Tuning;
pub use verify::{Report, verify};
pub use writes::{BlockWrite, write_order};
