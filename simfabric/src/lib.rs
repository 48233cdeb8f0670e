//! A strict simulated subnet behind [`mad_io::Transport`].
//!
//! A [`Blueprint`] says what is cabled. A [`Sim`] runs it: its devices refuse what hardware refuses, forward by the
//! tables that were programmed, and send traps. It shares only the wire formats with the manager, so that it cannot
//! share the manager's mistakes.
//!
//! Methods that take a [`PortRef`] or a node's GUID panic if the blueprint has no such thing. Resolve what a person
//! typed with [`Sim::port`] and [`Sim::node`].
//!
//! # Layers
//!
//! A module imports only from its own layer and from those before it, and never in a cycle.
//!
//! 1. **Plain state**, which knows nothing of `World` or [`Sim`]. `blueprint` is what is cabled, `device` the nodes and
//!    ports with all that they hold, `packet` a packet on its way, and `client` an open transport. `in_flight` and
//!    `record` count what managers do.
//! 2. **The whole.** `world` has `World`, which owns all that state, the pending traps, the switches' buffers, the
//!    flows and the queue of events. `sim` has the [`Sim`] handle, which keeps the `World` behind a lock.
//! 3. **Behaviour**, as methods that each module adds to `Fabric`, `World` and [`Sim`].
//!    - Packets: `attachment` and `ibsim` take them from programs, `forward` and `transit` carry them, and `engine`
//!      runs the events and hands each packet to its agent or transport.
//!    - Devices: `sma`, `pma`, `congestion`, `mellanox` and `physical` answer, `traps` sends traps, and `twin` replays
//!      a capture.
//!    - Tests: `faults`, `quirks`, `traffic` and `virtual_lids` change the subnet, `inspect` reads it, and `oracle`
//!      judges it.
//!
//! The modules of behaviour call each other's methods, which takes no import. One call goes up a layer: `Sim::change`
//! has `traps` report the links that changed. New state belongs in the first two layers, and what acts on it in the
//! third.

mod attachment;
mod blueprint;
mod client;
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
mod packet;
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
mod world;

pub use blueprint::{Blueprint, Cable, Device, EndPort, NodeSpec, Pma, PortRef};
pub use device::congestion::CongestionSettings;
pub use device::counters::Counter;
pub use device::faults::Refusal;
pub use device::physical::{Ber, Registers};
pub use device::quirks::{PortField, Quirk};
pub use ibsim::serve_ibsim;
pub use physical::FANS;
pub use record::{Offence, SetEvent, Stats, Tally, Violation};
pub use sim::{Error, Sim};
pub use traffic::Flow;
pub use traps::BadKey;
pub use twin::{Managers, Twin};
pub use world::transit::TransitLimit;
