//! Keeps live tables, and follows each change in the fabric with as few changes to them as will do.
//!
//! Start reading at `repair`, which calls the others in this order. `change` compares the two fabrics. `memory` puts
//! back what a returning cable carried. `reconnect` finds ways for the broken routes, and `room` moves working routes
//! where those leave no way. `new_cables` gives gained cables their share. `recheck` verifies the result, and `tree`
//! fits a spanning tree for multicast.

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
pub use self::repair::repair;
