//! The files behind a configuration: where they are looked for, and the copy that outlives them.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};

use mad_wire::PKey;
use rsm_text::Source;
use serde::{Deserialize, Serialize};

/// In bytes, for each file of a configuration but a dump of tables.
pub const FILE_LIMIT: u64 = 64 << 20;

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

impl Search {
    /// Where a stock path lies for this search.
    pub(crate) fn locate(&self, stock: &Path) -> Option<PathBuf> {
        let system = self.system.as_ref()?;
        Some(stock.strip_prefix("/etc").map_or_else(|_| stock.into(), |rest| system.join(rest)))
    }

    /// The places where a file is looked for: rsm's folder under the name `own`, and then OpenSM's under `theirs`.
    pub(crate) fn usual(&self, own: &str, theirs: &str) -> Vec<PathBuf> {
        let Some(system) = &self.system else { return Vec::new() };
        let mut paths = vec![system.join("rsm").join(own)];
        paths.extend(opensm_paths(system, theirs));
        paths
    }

    pub(crate) fn usual_partitions(&self) -> Vec<PathBuf> {
        self.usual("partitions.conf", "partitions.conf")
    }

    /// Whether something is at `path`, or should be. A dangling link and a folder that cannot be entered count.
    pub(crate) fn expects(&self, path: &Path) -> bool {
        let absent = path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        !absent || self.was_using(path)
    }

    pub(crate) fn was_using(&self, path: &Path) -> bool {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        self.in_use.iter().any(|used| std::path::absolute(used).is_ok_and(|used| used == path))
    }
}

/// What a file is for. The names are stored in the copy of the last good configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Settings,
    Partitions,
    Roots,
    Tables,
    NodeNames,
    QosPolicy,
    PrefixRoutes,
    ComputeNodes,
    IoNodes,
    RoutingOrder,
    HopWeights,
    IgnoredPorts,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct File {
    path: PathBuf,
    text: String,
}

/// Every file that a configuration was read from. The text may hold keys, so store it for the owner's eyes only.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    files: BTreeMap<Role, File>,
    /// The file that holds the partitions.
    pub(crate) policy: Option<Role>,
    /// The P_Key of each partition by its name, since a generated one depends on what came before.
    pub(crate) pkeys: BTreeMap<String, PKey>,
    /// By rsm.toml's key, the values that stay in force because their lines in opensm.conf have gone bad.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) kept_values: BTreeMap<String, String>,
}

impl Sources {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.values().map(|file| file.path.clone()).collect()
    }

    /// The file that holds the partitions. `None` when the open default is in force because no file has any.
    pub fn policy_path(&self) -> Option<&Path> {
        Some(&self.files.get(&self.policy?)?.path)
    }

    /// The text of that file.
    pub fn policy_source(&self) -> Option<Source> {
        Some(self.get(self.policy?)?.1)
    }

    /// Has the next load give the partitions that name no P_Key those that they have in `policy`.
    pub fn keep_pkeys_of(&mut self, policy: &crate::Policy) {
        self.pkeys = policy.pkeys();
    }

    /// Notes that the file that holds the partitions has been written.
    pub fn set_policy_file(&mut self, text: String) {
        if let Some(file) = self.policy.and_then(|role| self.files.get_mut(&role)) {
            file.text = text;
        }
    }

    /// The rsm.toml or opensm.conf that was read.
    pub fn settings_path(&self) -> Option<&Path> {
        Some(&self.files.get(&Role::Settings)?.path)
    }

    /// The rsm.toml that was read, if the configuration is one.
    pub fn toml_path(&self) -> Option<PathBuf> {
        self.get(Role::Settings).filter(|(_, source)| crate::document::is_toml(source)).map(|(path, _)| path)
    }

    pub(crate) fn get(&self, role: Role) -> Option<(PathBuf, Source)> {
        self.files.get(&role).map(|file| (file.path.clone(), Source::new(file.path.display().to_string(), &file.text)))
    }

    pub fn has_qos_policy(&self) -> bool {
        self.files.contains_key(&Role::QosPolicy)
    }

    pub(crate) fn keep(&mut self, role: Role, path: PathBuf, source: &Source) {
        self.files.insert(role, File { path, text: source.text.clone() });
    }

    pub(crate) fn discard(&mut self, role: Role) {
        self.files.remove(&role);
    }
}

impl Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.paths()).finish()
    }
}

/// The folders under `/etc` in which distributions keep OpenSM's files.
const OPENSM_FOLDERS: [&str; 2] = ["opensm", "rdma"];

/// Where OpenSM would keep its file of this name under `system`.
pub(crate) fn opensm_paths(system: &Path, name: &str) -> [PathBuf; 2] {
    OPENSM_FOLDERS.map(|folder| system.join(folder).join(name))
}

/// Whether this is a *stock* path: one that `opensm -c` writes into opensm.conf whether or not the file exists. Builds
/// from source put it under their prefix.
pub(crate) fn is_stock(path: &Path) -> bool {
    let etc = ["/etc", "/usr/etc", "/usr/local/etc"].map(Path::new);
    let names = ["partitions.conf", "qos-policy.conf", "prefix-routes.conf", "root_guid.conf"];
    etc.iter().any(|etc| names.iter().any(|name| opensm_paths(etc, name).iter().any(|stock| stock == path)))
}

/// OpenSM's configuration file under `system`, which is `/etc`, if there is one.
pub fn find_opensm_conf(system: &Path) -> Option<PathBuf> {
    opensm_paths(system, "opensm.conf").into_iter().find(|path| path.exists())
}
