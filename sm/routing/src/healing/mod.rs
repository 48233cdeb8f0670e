//! Keeps live tables, and follows each change in the fabric with as few changes to them as will do.
//!
//! `repair` leads: it sees the `change`, takes back from `memory` what a returning cable carried, has `reconnect` find
//! ways for what is broken and `room` for what is stuck, gives `new_cables` their share, and ends with `recheck` and a
//! spanning `tree` for multicast.

mod adopt;
mod change;
mod memory;
mod new_cables;
mod recheck;
mod reconnect;
mod repair;
mod room;
mod tree;
mod unused;

pub use self::adopt::{adopt, adopt_keeping};
pub(crate) use self::memory::Memory;
pub use self::repair::repair;
