//! What outlives a manager: on its own disk, and as a copy on each standby.

mod folder;
mod replica;
mod saved;
mod store;

pub use folder::Disk;
pub(crate) use folder::FILE_LIMIT;
pub(crate) use replica::Replica;
pub use saved::import_opensm_cache;
pub(crate) use saved::{AUTO_DRAIN_FILE, MANAGERS_FILE, MISSING_FILE, POLICY_FILE, SERVERS_FILE};
pub(crate) use saved::{SavedKeys, SavedLids, SavedRouting};
pub use store::Store;
pub(crate) use store::Stored;
