//! The requests and replies of the control socket.
//!
//! A connection carries one line of JSON each way. The replies are also what `rsmctl --json` prints, so their field
//! names are promised; the requests and the framing are not, and have a version.

mod common;
mod frame;
mod manager;
mod paths;
mod request;

pub use common::{Done, Note, Port, Refusal, RefusalKind};
pub use frame::{REQUEST_LIMIT, Reply, decode_request, encode_request, exchange};
pub use manager::*;
pub use paths::{Daemons, default_socket, simulation_socket};
pub use request::{Fault, PortAction, Reading, Request};
