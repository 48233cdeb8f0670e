//! A strict simulated subnet behind [`mad_io::Transport`].
//!
//! A [`Blueprint`] says what is cabled. A [`Sim`] runs it: its devices refuse what hardware refuses, forward by the
//! tables that were programmed, and send traps. It shares only the wire formats with the manager, so that it cannot
//! share the manager's mistakes.
//!
//! Methods that take a [`PortRef`] or a node's GUID panic if the blueprint has no such thing. Resolve what a person
//! typed with [`Sim::port`] and [`Sim::node`].

mod attachment;
mod blueprint;
mod congestion;
mod device;
mod engine;
mod faults;
mod forward;
mod ibsim;
mod in_flight;
mod inspect;
mod mellanox;
mod oracle;
mod physical;
mod pma;
mod quirks;
mod record;
mod sim;
mod sma;
mod traffic;
mod transit;
mod traps;
mod twin;
mod virtual_lids;

pub use blueprint::{Blueprint, Cable, Device, EndPort, NodeSpec, Pma, PortRef};
pub use congestion::CongestionSettings;
pub use device::counters::Counter;
pub use faults::Refusal;
pub use ibsim::serve_ibsim;
pub use physical::{Ber, FANS, Registers};
pub use quirks::{PortField, Quirk};
pub use record::{Offence, SetEvent, Stats, Tally, Violation};
pub use sim::{Error, Sim};
pub use traffic::Flow;
pub use transit::TransitLimit;
pub use traps::BadKey;
pub use twin::{Managers, Twin};
