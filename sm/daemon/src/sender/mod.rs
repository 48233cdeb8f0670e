//! How the tasks get their SMPs to nodes.

mod keyring;
mod send;
mod smps;

pub(crate) use keyring::Keyring;
pub(crate) use send::Sender;
pub(crate) use smps::Smps;
