//! OpenSM's dump files, for the scripts and tools that read them.
//!
//! [`gather`] copies what a snapshot has and reads the rest from the devices, and [`write_dump`] turns that into files.
//! The [`Dumper`] does both after each change, and `rsmctl dump` does the second itself.

mod files;
mod format;
mod gather;
mod task;

pub use self::files::{DumpError, write_dump};
pub use self::format::write as write_dump_file;
pub(crate) use self::gather::gather;
pub use self::task::DumpFolder;
pub(crate) use self::task::{DumpStatus, Dumper};
