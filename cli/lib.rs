//! The command lines of `rsm` and `rsmctl`.

pub mod ctl;
pub mod daemon;
mod examples;
