//! Which engines to try, and what they are given.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::FxBuildHasher;

use crate::Tuning;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Engine {
    Auto,
    MinHop,
    UpDown,
    DownUp,
    FatTree,
    File,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Tried in order. `auto` comes last unless `no_fallback` is set.
    pub engines: Vec<Engine>,
    pub no_fallback: bool,
    /// Root switches for `updn` and `ftree`. The GUID of a host stands for its switch.
    pub roots: Vec<Guid>,
    /// For `file`: each switch's entries, by its GUID.
    pub file: BTreeMap<Guid, Vec<FileEntry>>,
    pub tuning: Tuning,
}

/// One line of a dump of forwarding tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileEntry {
    pub lid: Lid,
    pub port: PortNum,
    /// The destination, where the dump names it. It decides if its LID has changed since.
    pub guid: Option<Guid>,
}

impl Options {
    /// Tells whether the options have changed, without a copy of the file's tables.
    pub(crate) fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

impl Engine {
    const ALL: [Engine; 6] =
        [Engine::Auto, Engine::MinHop, Engine::UpDown, Engine::DownUp, Engine::FatTree, Engine::File];

    /// As `-R` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Engine::Auto => "auto",
            Engine::MinHop => "minhop",
            Engine::UpDown => "updn",
            Engine::DownUp => "dnup",
            Engine::FatTree => "ftree",
            Engine::File => "file",
        }
    }

    /// In any letter case.
    pub fn from_name(name: &str) -> Option<Engine> {
        Engine::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(name))
    }
}
