//! The files behind a configuration: where they are looked for, and the copy that outlives them.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};

use mad_wire::PKey;
use serde::{Deserialize, Serialize};

/// Where to look for the files that nothing names.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// `/etc`, or `None` to read nothing there.
    pub system: Option<PathBuf>,
    /// The files that the last good configuration read. One that is looked for and missing is an error.
    pub in_use: Vec<PathBuf>,
    /// The last good configuration. Its generated P_Keys stay, and its partitions cannot vanish into the open default.
    pub previous: Option<Sources>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Settings,
    Partitions,
    Roots,
    Tables,
    NodeNames,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Copy {
    path: PathBuf,
    text: String,
}

/// Every file that a configuration was read from. The text may hold keys, so store it for the owner's eyes only.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    files: BTreeMap<Role, Copy>,
    /// The file that holds the partitions, or would take the first one.
    pub(crate) policy: Option<Role>,
    /// The P_Keys of the partitions that name none.
    pub(crate) generated: BTreeMap<String, PKey>,
}

impl Sources {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.values().map(|copy| copy.path.clone()).collect()
    }

    /// The file that holds the partitions. `None` when the open default is in force because no file has any.
    pub fn policy_path(&self) -> Option<&Path> {
        Some(&self.files.get(&self.policy?)?.path)
    }
}

impl Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.paths()).finish()
    }
}

/// OpenSM's configuration file under `system`, which is `/etc`, if there is one.
pub fn find_opensm_conf(system: &Path) -> Option<PathBuf> {
    ["opensm/opensm.conf", "rdma/opensm.conf"].iter().map(|name| system.join(name)).find(|path| path.exists())
}
