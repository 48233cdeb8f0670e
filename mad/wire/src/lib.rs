//! The wire formats of InfiniBand management datagrams (MADs). No I/O.
//!
//! Decoding never fails and never panics: bytes that are missing read as zero, and a code that this crate does not
//! know is kept as `Unknown`. [`Mad::parse`] is the one place where a datagram is refused.

mod attribute;
pub mod congestion;
mod ids;
mod link;
mod mad;
pub mod mellanox;
mod path;
pub mod pma;
pub mod registers;
mod request;
pub mod sa;
pub mod smp;

pub use attribute::{Attribute, Field, FieldSpec, Layout};
pub use ids::{Gid, Guid, Key, Lid, PKey, ParseError, PortNum};
pub use link::{LinkSpeed, LinkWidth, Mtu, Rate};
pub use mad::{Address, Class, Grh, MAD_SIZE, Mad, Malformed, Method, Packet, Status};
pub use path::DirectedPath;
pub use request::{Failure, Priority};
