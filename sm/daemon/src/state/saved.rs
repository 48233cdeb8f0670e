//! What the manager itself saves, and what it takes over from OpenSM's cache.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use mad_wire::{Guid, Key};
use rsm_text::{Diagnostic, Source, count};
use serde::{Deserialize, Serialize};
use sm_core::drains::Drains;
use sm_core::fabric::PortId;
use sm_core::plan::LidMap;
use sm_core::sa;
use sm_core::sweep::Saved;

use super::folder::FILE_LIMIT;
use super::store::{Store, Stored};

// The files whose contents other modules define.
pub(crate) const POLICY_FILE: &str = "policy.json";
pub(crate) const MANAGERS_FILE: &str = "managers.json";
pub(crate) const SERVERS_FILE: &str = "servers.json";
pub(crate) const AUTO_DRAIN_FILE: &str = "auto-drain.json";
pub(crate) const MISSING_FILE: &str = "missing.json";

/// Of each file in OpenSM's cache.
const CACHE_LIMIT: u64 = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedLids(pub Arc<LidMap>);

impl Stored for SavedLids {
    const FILE: &'static str = "lids.json";
    const VERSION: u32 = 1;
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedRouting {
    /// The engines and roots that made the tables. Release 0.1.0 adopts the tables only under the same ones.
    pub engines: String,
    pub drained: BTreeSet<PortId>,
    /// Those of them that were the two ends of one cable.
    #[serde(default)]
    pub drained_cables: BTreeSet<[PortId; 2]>,
    /// The same with who, when and why. Release 0.1.0 goes by the two fields above, and drops this one when it saves.
    #[serde(default)]
    pub drains: Drains,
    /// A checksum of each forwarding table that rsm has written, by which the next master knows them for rsm's own.
    #[serde(default)]
    pub own_tables: BTreeSet<u64>,
}

impl SavedRouting {
    pub fn of(options: &sm_routing::Options, drains: Drains, own_tables: BTreeSet<u64>) -> SavedRouting {
        let chosen = options.engines.iter().map(|engine| engine.name()).take_while(|name| *name != "auto");
        let words: Vec<String> = chosen.map(String::from).chain(options.roots.iter().map(Guid::to_string)).collect();
        let cables = drains.iter().flat_map(|drain| &drain.cables);
        let drained_cables = cables.filter_map(|it| it.far.map(|far| [it.near.min(far), it.near.max(far)])).collect();
        SavedRouting { engines: words.join(" "), drained: drains.ends(), drained_cables, drains, own_tables }
    }

    pub fn drains(self) -> Drains {
        self.drains.with_anonymous(&self.drained, &self.drained_cables)
    }
}

impl Stored for SavedRouting {
    const FILE: &'static str = "routing.json";
    const VERSION: u32 = 1;
}

impl Stored for sa::Saved {
    const FILE: &'static str = "registry.json";
    const VERSION: u32 = 1;
}

/// Every M_Key that a port may still hold, latest first.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedKeys(Vec<u64>);

impl Stored for SavedKeys {
    const FILE: &'static str = "m-keys.json";
    const VERSION: u32 = 1;
}

impl SavedKeys {
    /// Each key of the past costs a timeout on a node that is silent.
    pub const KEPT: usize = 8;

    pub fn of(keys: impl IntoIterator<Item = Key>) -> SavedKeys {
        // A port with no key takes any.
        SavedKeys(keys.into_iter().map(|key| key.0).filter(|&key| key != 0).take(Self::KEPT).collect())
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().copied().map(Key).take(Self::KEPT)
    }
}

impl Store {
    /// What a master would start from in a port's state folder, in memory only. It is for a watcher, which must change
    /// nothing there.
    pub fn copy_of(folder: &Path) -> Store {
        let store = Store::default();
        let policy = [POLICY_FILE, MANAGERS_FILE, SERVERS_FILE];
        for file in [SavedLids::FILE, SavedRouting::FILE, SavedKeys::FILE, sa::Saved::FILE].into_iter().chain(policy) {
            match Source::read(&folder.join(file), FILE_LIMIT) {
                Ok(source) => store.put(file, source.text.into_bytes().into()),
                Err(error) if error.is_not_found() => {}
                Err(error) => store.note_unread(error.to_string()),
            }
        }
        store
    }

    /// The master's drains, of which a standby has a copy. It may read the disk.
    pub(crate) fn drains(&self) -> Drains {
        self.load::<SavedRouting>().unwrap_or_default().drains()
    }

    /// What a term as master starts from.
    pub(crate) fn saved(&self) -> Saved {
        let lid_map = self.load::<SavedLids>().unwrap_or_default().0;
        let routing = self.load::<SavedRouting>().unwrap_or_default();
        Saved { lid_map, own_tables: routing.own_tables.clone(), drains: routing.drains() }
    }
}

fn warn_of(notes: &[Diagnostic]) {
    for note in notes {
        tracing::warn!("{}", note.brief());
    }
}

/// At the first start, takes the LIDs and M_Keys that OpenSM gave out from its cache in `folder`.
pub fn import_opensm_cache(store: &Store, folder: &Path) {
    let read = |name: &str| match Source::read(&folder.join(name), CACHE_LIMIT) {
        Err(error) if !error.is_not_found() => {
            store.note_unread(error.to_string());
            None
        }
        source => source.ok(),
    };
    if store.bytes(SavedLids::FILE).is_some() {
        return;
    }
    if let Some(source) = read("guid2lid") {
        let (lid_map, notes) = sm_config::parse_guid2lid(&source);
        warn_of(&notes);
        tracing::info!("took {} from {}", count(lid_map.len(), "LID"), source.name);
        store.save(&SavedLids(lid_map.into()));
    }
    if let Some(source) = read("guid2mkey")
        && store.bytes(SavedKeys::FILE).is_none()
    {
        let (by_port, notes) = sm_config::parse_guid2mkey(&source);
        warn_of(&notes);
        let keys: BTreeSet<Key> = by_port.into_values().filter(|&key| key != Key(0)).collect();
        if keys.len() > SavedKeys::KEPT {
            let found = count(keys.len(), "M_Key");
            let kept = SavedKeys::KEPT;
            tracing::warn!("{} has {found}, and rsm tries only {kept}: some ports may not answer", source.name);
        }
        store.save(&SavedKeys::of(keys));
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::{Lid, PortNum};

    use super::*;

    #[test]
    fn the_samples_of_version_1_open_whole() {
        let store = Store::default();
        store.put(SavedLids::FILE, include_bytes!("../../tests/state-v1/lids.json")[..].into());
        store.put(SavedRouting::FILE, include_bytes!("../../tests/state-v1/routing.json")[..].into());
        store.put(SavedKeys::FILE, include_bytes!("../../tests/state-v1/m-keys.json")[..].into());
        let routing: SavedRouting = store.load().unwrap();
        assert_eq!(
            *store.load::<SavedLids>().unwrap().0,
            LidMap::from([(Guid(0x11), Lid(1)), (Guid(0x22), Lid(49151))])
        );
        assert_eq!(
            (&routing.engines[..], routing.drained),
            ("updn 0x0000000000000022", [PortId::new(Guid(0x22), PortNum(7))].into())
        );
        assert!(store.load::<SavedKeys>().unwrap().keys().eq([Key(u64::MAX), Key(5)]));
    }

    #[test]
    fn a_file_that_was_repaired_on_windows_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let text = "\u{feff}{\"version\": 1,\r\n\"data\": {\"0x11\": 7}}\r\n";
        for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
            std::fs::write(folder.path().join(SavedLids::FILE), bytes).unwrap();
            let lids: SavedLids = Store::open(folder.path().into()).load().unwrap();
            assert_eq!(*lids.0, LidMap::from([(Guid(0x11), Lid(7))]));
        }
    }

    #[test]
    fn opensms_lids_are_taken_only_at_the_first_start() {
        let store = Store::default();
        let cache = tempfile::tempdir().unwrap();
        for lid in ["0x0007", "0x0009"] {
            std::fs::write(cache.path().join("guid2lid"), format!("0x0002c90300000001 {lid} {lid}\r\n\r\n")).unwrap();
            import_opensm_cache(&store, cache.path());
            assert_eq!(*store.load::<SavedLids>().unwrap().0, LidMap::from([(Guid(0x0002_c903_0000_0001), Lid(7))]));
        }
    }
}
