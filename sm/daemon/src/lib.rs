//! The subnet manager's tasks. A [`Daemon`] assembles and runs them.
//!
//! Each task owns its state, and is given handles for what it needs of the others. The manager publishes what it
//! knows in [`Published`], and takes requests as a [`Command`].

mod access;
mod blocking;
mod cables;
mod capture;
mod clock;
mod command;
pub mod control;
mod counters;
mod daemon;
mod document;
mod dump;
mod events;
mod findings;
pub mod history;
mod manager;
mod metrics;
mod multicast;
mod policy;
mod published;
mod reload;
mod sa;
mod sender;
mod settings;
mod state;
mod tenancy;
mod tokens;

pub use access::{Endpoint, HttpServer};
pub use blocking::lower_thread_priority;
pub use command::{Command, CommandError, Done, ServiceAction, ServiceChange};
pub use daemon::Daemon;
pub use dump::{DumpError, DumpFolder, write_dump, write_dump_file};
pub use events::{
    AccessEvent, AutoDrainStep, CableEvent, EditedPartition, Event, Events, Level, LinkEvent, LinkRate, LoggedEvent,
    ManagerEvent, MftFailure,
};
pub use findings::{Examination, Findings, StandingFinding};
pub use manager::Exit;
pub use metrics::Scraper;
pub use published::{Blindness, Mode, Published, Sweep};
pub use sa::{GroupMember, MulticastGroup, RefusedJoin, SaStats};
pub use settings::Settings;
pub use sm_api::PortAction;
pub use sm_core::sweep::Progress;
pub use state::{Disk, Store, import_opensm_cache};
