//! Text that people write and read: files as they are really saved, errors that point at a line, lists of hosts, names
//! that are safe to print, and replacing a file whole.

mod colors;
mod diagnostic;
pub mod hostlist;
mod label;
mod printable;
#[cfg(feature = "write")]
mod replace;
mod severity;
mod source;
mod table;
mod undecoded;

pub use diagnostic::Diagnostic;
pub use label::{guid_part, nearest, node_label, short_name};
pub use printable::{count, hosts_and_routers, printable};
#[cfg(feature = "write")]
pub use replace::{Access, Replace, Synced, can_save, folder_of, replace_file, save_file};
pub use severity::Severity;
pub use source::{ReadError, Source, read_bytes};
pub use table::Table;
pub use undecoded::{Restored, restore_undecoded};
