//! Saved state: small versioned JSON files, written atomically and in the background, so that a slow, full or
//! read-only disk never holds up the fabric. The latest of each is also kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{Disk, Folder};

/// Stands in for a file that is no longer wanted.
pub(crate) const NOTHING: &[u8] = b"null";
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// The contents of one file.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    const FILE: &'static str;
    /// Raise it only together with a migration in [`Store::load`], and keep a sample of each in the tests.
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: T,
}

#[derive(Default)]
struct Files {
    latest: BTreeMap<&'static str, Arc<[u8]>>,
    unwritten: BTreeSet<&'static str>,
    /// The disk is not asked for these again, since it may hang by then.
    missing: BTreeSet<&'static str>,
    /// How often each has changed.
    revisions: BTreeMap<&'static str, u64>,
    /// Each file has one writer at a time, so that an older version never lands last.
    turns: BTreeMap<&'static str, Arc<Mutex<()>>>,
    save_error: Option<String>,
    /// Why files that a master would start from are not here.
    unread: Vec<String>,
}

#[derive(Default)]
struct Shared {
    files: Mutex<Files>,
    disk: Option<Arc<dyn Disk>>,
}

/// The saved state of one manager. Clones share it, and the default keeps nothing on disk.
///
/// [`Store::save`] returns at once, and a thread writes the file. A caller that must know that it is on disk calls one
/// of the `flush` methods. [`Store::load`] reads the disk only the first time.
#[derive(Clone, Default)]
pub struct Store {
    shared: Arc<Shared>,
    writer: Option<mpsc::Sender<()>>,
}

impl Store {
    /// A thread keeps the folder up to date.
    pub fn open(folder: PathBuf) -> Store {
        let background = Store::on(Arc::new(Folder(folder)));
        let (wake, woken) = mpsc::channel();
        let store = Store { shared: background.shared.clone(), writer: Some(wake) };
        let writer = std::thread::Builder::new().name("store".into()).spawn(move || {
            while woken.recv_timeout(RETRY_AFTER) != Err(RecvTimeoutError::Disconnected) {
                let _ = background.flush();
            }
        });
        store.files().save_error = writer.err().map(|error| format!("cannot save state: {error}"));
        store
    }

    /// Only [`Store::flush`] writes to this disk.
    pub fn on(disk: Arc<dyn Disk>) -> Store {
        Store { shared: Arc::new(Shared { disk: Some(disk), ..Shared::default() }), writer: None }
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.shared.files.lock()
    }

    /// `None` if there is no such file. One that cannot be understood is set aside, with a warning.
    pub(crate) fn load<T: Stored>(&self) -> Option<T> {
        let bytes = self.bytes(T::FILE).filter(|bytes| **bytes != *NOTHING)?;
        match parse(&bytes) {
            Ok(data) => Some(data),
            Err(why) => {
                self.set_aside(T::FILE, &why);
                None
            }
        }
    }

    /// [`Store::load`] for a file that can be damaged and still parse.
    pub(crate) fn load_if<T: Stored>(&self, is_sound: impl FnOnce(&T) -> bool) -> Option<T> {
        let data = self.load()?;
        if !is_sound(&data) {
            self.set_aside(T::FILE, "it is damaged");
            return None;
        }
        Some(data)
    }

    pub(crate) fn save<T: Stored>(&self, data: &T) {
        match serde_json::to_vec(&Envelope { version: T::VERSION, data }) {
            Ok(bytes) => self.put(T::FILE, bytes.into()),
            Err(error) => tracing::error!("cannot save {}: {error}", T::FILE),
        }
    }

    pub(super) fn note_unread(&self, why: String) {
        tracing::warn!("{why}. rsm goes on without it");
        self.files().unread.push(why);
    }

    /// For each file that could not be copied or imported, why not.
    pub(crate) fn unread(&self) -> Vec<String> {
        self.files().unread.clone()
    }

    /// A file as it is stored.
    pub(crate) fn bytes(&self, file: &'static str) -> Option<Arc<[u8]>> {
        if let Some(bytes) = self.files().latest.get(file) {
            return Some(bytes.clone());
        }
        let disk = self.shared.disk.as_ref()?;
        if self.files().missing.contains(file) {
            return None;
        }
        match disk.read(file) {
            Ok(Some(bytes)) => Some(self.files().latest.entry(file).or_insert(bytes.into()).clone()),
            Ok(None) => {
                self.files().missing.insert(file);
                None
            }
            Err(error) => {
                self.set_aside(file, &error.to_string());
                None
            }
        }
    }

    pub(crate) fn put(&self, file: &'static str, bytes: Arc<[u8]>) {
        let mut files = self.files();
        if files.latest.insert(file, bytes.clone()) == Some(bytes) {
            return;
        }
        *files.revisions.entry(file).or_default() += 1;
        if files.unwritten.insert(file)
            && let Some(writer) = &self.writer
        {
            let _ = writer.send(());
        }
    }

    /// Grows with each change of `file`.
    pub(crate) fn revision(&self, file: &str) -> u64 {
        self.files().revisions.get(file).copied().unwrap_or_default()
    }

    fn set_aside(&self, file: &'static str, why: &str) {
        self.files().latest.remove(file);
        let Some(disk) = &self.shared.disk else { return tracing::warn!("cannot use {file}: {why}") };
        let outcome = match disk.set_aside(file) {
            Ok(name) => format!("It is set aside as {name}"),
            Err(error) => format!("It could not be set aside ({error})"),
        };
        tracing::warn!("cannot use {}/{file}: {why}. {outcome}, and rsm goes on without it", disk.name());
    }

    /// Blocks until all that was saved is on disk, or gives the reason why it is not.
    pub fn flush(&self) -> Result<(), String> {
        let Some(disk) = &self.shared.disk else { return Ok(()) };
        let mut save_error = None;
        // One that is not among the unwritten may be on its way to the disk in another thread.
        let files: Vec<&'static str> = self.files().latest.keys().copied().collect();
        for file in files {
            save_error = self.flush_file(file).err().or(save_error);
        }
        let before = std::mem::replace(&mut self.files().save_error, save_error.clone());
        match (before, &save_error) {
            (None, Some(save_error)) => tracing::warn!(
                "{save_error}. The fabric is still managed, and rsm keeps trying. --state-dir names another folder"
            ),
            (Some(_), None) => tracing::info!("the state is saved in {} again", disk.name()),
            _ => {}
        }
        save_error.map_or(Ok(()), Err)
    }

    /// [`Store::flush`] for a caller that has a fabric to look after, and cannot wait for a disk that hangs.
    pub async fn flush_within(&self, limit: Duration) -> Result<(), String> {
        let store = self.clone();
        within(limit, move || store.flush()).await
    }

    /// Blocks until one file is on disk, without waiting for the others.
    pub(crate) fn flush_file(&self, file: &'static str) -> Result<(), String> {
        let Some(disk) = &self.shared.disk else { return Ok(()) };
        let turn = self.files().turns.entry(file).or_default().clone();
        let _turn = turn.lock();
        let unwritten = {
            let mut files = self.files();
            if files.unwritten.remove(file) { files.latest.get(file).cloned() } else { None }
        };
        let Some(bytes) = unwritten else { return Ok(()) };
        disk.write(file, &bytes).map_err(|error| {
            self.files().unwritten.insert(file);
            format!("cannot save state in {}: {error}", disk.name())
        })
    }

    /// [`Store::flush_file`] for a caller that cannot wait for a disk that hangs.
    pub(crate) async fn flush_file_within(&self, file: &'static str, limit: Duration) -> Result<(), String> {
        let store = self.clone();
        within(limit, move || store.flush_file(file)).await
    }

    /// Why the disk is behind.
    pub fn save_error(&self) -> Option<String> {
        self.files().save_error.clone()
    }
}

fn parse<T: Stored>(bytes: &[u8]) -> Result<T, String> {
    if let Ok(Envelope { version, .. }) = serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(bytes)
        && version != T::VERSION
    {
        return Err(format!("it has format version {version}"));
    }
    match serde_json::from_slice::<Envelope<T>>(bytes) {
        Ok(envelope) => Ok(envelope.data),
        // The parser's own message could quote an M_Key.
        Err(error) => Err(format!("it is damaged at line {}, column {}", error.line(), error.column())),
    }
}

async fn within(limit: Duration, flush: impl FnOnce() -> Result<(), String> + Send + 'static) -> Result<(), String> {
    let flushed = tokio::time::timeout(limit, crate::blocking::blocking(flush)).await;
    flushed.unwrap_or_else(|_| Err(format!("cannot save state: the disk has not answered for {limit:?}")))
}

#[cfg(test)]
mod tests {
    use std::{fs, io};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Number(u32);

    impl Stored for Number {
        const FILE: &'static str = "number.json";
        const VERSION: u32 = 1;
    }

    #[test]
    fn what_was_saved_is_there_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("port"));
        for number in 1..=7 {
            store.save(&Number(number));
        }
        store.flush().unwrap();
        assert_eq!(Store::open(folder.path().join("port")).load(), Some(Number(7)));
    }

    #[test]
    fn a_damaged_or_newer_file_is_set_aside_whole() {
        let folder = tempfile::tempdir().unwrap();
        for (text, number) in [r#"{"version":1,"da"#, "", r#"{"version":2,"data":7}"#].into_iter().zip(1..) {
            fs::write(folder.path().join("number.json"), text).unwrap();
            assert_eq!(Store::open(folder.path().into()).load::<Number>(), None);
            assert_eq!(
                fs::read_to_string(folder.path().join(format!("number.json.unreadable-{number}"))).unwrap(),
                text
            );
        }
    }

    #[test]
    fn a_folder_that_cannot_be_written_is_reported_and_caught_up_with() {
        let folder = tempfile::tempdir().unwrap();
        let blocked = folder.path().join("blocked");
        fs::write(&blocked, "a file in the way").unwrap();
        let store = Store::open(blocked.join("port"));
        store.save(&Number(7));
        assert!(store.flush().unwrap_err().contains("cannot save state in"));
        assert_eq!(store.load(), Some(Number(7)));
        fs::remove_file(&blocked).unwrap();
        store.flush().unwrap();
        assert_eq!(Store::open(blocked.join("port")).load(), Some(Number(7)));
    }

    /// Its reads and writes end when the test lets go of the lock.
    struct Hung(Arc<Mutex<()>>);

    impl Disk for Hung {
        fn name(&self) -> String {
            "hung".into()
        }

        fn read(&self, _: &str) -> io::Result<Option<Vec<u8>>> {
            drop(self.0.lock());
            Ok(None)
        }

        fn write(&self, _: &str, _: &[u8]) -> io::Result<()> {
            drop(self.0.lock());
            Ok(())
        }

        fn set_aside(&self, _: &str) -> io::Result<String> {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    #[test]
    fn a_disk_that_hangs_holds_up_no_save_and_no_load() {
        let gate = Arc::<Mutex<()>>::default();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let store = Store::on(Arc::new(Hung(gate.clone())));
        assert_eq!(store.load::<Number>(), None);
        let closed = gate.lock();
        assert_eq!(store.load::<Number>(), None);
        store.save(&Number(1));
        assert!(runtime.block_on(store.flush_within(Duration::from_millis(10))).unwrap_err().contains("not answered"));
        store.save(&Number(2));
        assert_eq!(store.load(), Some(Number(2)));
        drop(closed);
        assert_eq!(store.flush(), Ok(()));
    }
}
