//! The requests and replies of the control socket.
//!
//! A connection carries one line of JSON each way. The replies are also what `rsmctl --json` prints, so their field
//! names are promised; the requests and the framing are not, and have a version.

mod burn_in;
mod cables;
mod capture;
mod common;
mod composed;
mod counters;
mod dump;
mod edit;
mod fabric;
mod frame;
mod handling;
mod isolation;
mod known;
mod maintenance;
mod manager;
mod partitions;
mod paths;
mod plan;
mod port_states;
mod provision;
mod qos;
mod record;
mod request;
mod servers;
mod sim;
mod timeline;
mod tokens;

pub use burn_in::*;
pub use cables::*;
pub use capture::*;
pub use common::{Done, Note, Port, Refusal, RefusalKind, host_list};
pub use composed::*;
pub use counters::*;
pub use dump::*;
pub use edit::{Edit, File};
pub use fabric::*;
pub use frame::{REPLY_LIMIT, REQUEST_LIMIT, Reply, SMALL_REQUEST, decode_request, encode_request, exchange};
pub use handling::Effect;
pub use isolation::*;
pub use known::*;
pub use maintenance::*;
pub use manager::*;
pub use partitions::*;
pub use paths::{Daemons, default_socket, simulation_socket, waiting_socket};
pub use plan::*;
pub use port_states::*;
pub use provision::*;
pub use qos::*;
pub use record::*;
pub use request::{Attribute, Fault, PortAction, Request};
pub use servers::*;
pub use sim::*;
pub use timeline::*;
pub use tokens::*;
