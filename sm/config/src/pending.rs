//! Signatures for the crates that build on this one. Each is replaced by its module.

use std::collections::BTreeMap;

use mad_wire::{Guid, Key, Lid};
use rsm_text::{Diagnostic, Source};

use crate::{Config, Flags, Policy, Search, Sources};

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    pub notes: Vec<Diagnostic>,
    pub unset: Vec<String>,
    pub sources: Sources,
}

fn pending() -> Diagnostic {
    Diagnostic::error("this build cannot read configuration files")
}

pub fn load(flags: &Flags, _: &Search) -> Result<Loaded, Vec<Diagnostic>> {
    load_saved(flags, &Sources::default())
}

pub fn load_saved(flags: &Flags, saved: &Sources) -> Result<Loaded, Vec<Diagnostic>> {
    let loaded = Loaded { config: Config::default(), notes: Vec::new(), unset: Vec::new(), sources: saved.clone() };
    if flags.config.is_some() { Err(vec![pending()]) } else { Ok(loaded) }
}

pub fn parse_policy(_: &Source, _: &Policy) -> Result<(Policy, Vec<Diagnostic>), Vec<Diagnostic>> {
    Err(vec![pending()])
}

pub fn sample() -> &'static str {
    "version = 1\n"
}

pub fn import_opensm(_: &Source) -> Result<(String, Vec<Diagnostic>), Vec<Diagnostic>> {
    Err(vec![pending()])
}

pub fn parse_guid2lid(_: &Source) -> (BTreeMap<Guid, Lid>, Vec<Diagnostic>) {
    (BTreeMap::new(), vec![pending()])
}

pub fn parse_guid2mkey(_: &Source) -> (BTreeMap<Guid, Key>, Vec<Diagnostic>) {
    (BTreeMap::new(), vec![pending()])
}

impl Policy {
    pub fn digest(&self) -> u64 {
        0
    }
}

pub mod edit {
    use std::path::Path;

    use mad_wire::{Mtu, PKey};

    use super::*;
    use crate::Membership;

    #[derive(Clone, Copy, Debug, Default)]
    pub struct NewPartition {
        pub pkey: Option<PKey>,
        pub mtu: Option<Mtu>,
        pub ipoib: bool,
    }

    pub fn add(
        _: &Source,
        _: &str,
        _: &[(Guid, String)],
        _: Membership,
        _: &NewPartition,
    ) -> Result<String, Diagnostic> {
        Err(pending())
    }

    pub fn remove(_: &Source, _: &str, _: Option<&[Guid]>) -> Result<String, Diagnostic> {
        Err(pending())
    }

    /// Locked read-modify-write. Says whether the file changed.
    pub fn update(_: &Path, _: impl FnOnce(&Source) -> Result<String, Diagnostic>) -> Result<bool, Diagnostic> {
        Err(pending())
    }

    pub fn write_atomically(_: &Path, _: &str) -> Result<(), Diagnostic> {
        Err(pending())
    }
}
