//! How the tasks get their SMPs to nodes.

mod keyring;
mod send;
mod smps;

pub(crate) use keyring::Keyring;
pub(crate) use send::SmpSender;
pub(crate) use smps::Smps;
