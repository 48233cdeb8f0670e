//! Cabling plans from spreadsheets, and the installer's punch list.
//!
//! A file becomes rows of text (`sheet`), whose header says what each column is (`columns`). That gives a [`Plan`],
//! with names as people wrote them. `ends` finds the ports that those names mean in a doctor's report, and [`compare`]
//! adds what differs to that report. Nothing here asks the fabric or a daemon.

mod columns;
mod compare;
mod ends;
mod live;
mod plan;
mod punch_list;
mod sheet;
mod spelling;
mod task;

pub use compare::{Comparison, Coverage, compare};
pub use plan::Plan;
pub use punch_list::PunchList;
pub use task::Task;
