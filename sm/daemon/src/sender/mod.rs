//! How the tasks get their SMPs to nodes, and keep account of those that fail.

mod bulk;
mod failures;
mod keyring;
mod send;
mod smps;

pub(crate) use bulk::{Tally, interleave};
pub(crate) use failures::Failures;
pub(crate) use keyring::Keyring;
pub(crate) use send::{BACKLOG, FabricView, Sender, Target};
pub(crate) use smps::Smps;
