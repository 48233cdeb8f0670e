//! Saved state: small versioned JSON files, written atomically and in the background, so that a slow, full or
//! read-only disk never holds up the fabric. The latest of each is also kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) const FILE_LIMIT: u64 = 256 << 20;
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
    /// How often each has changed.
    revisions: BTreeMap<&'static str, u64>,
    trouble: Option<String>,
}

struct Folder {
    path: PathBuf,
    /// One writer at a time, so that an older version never lands last.
    writing: Mutex<()>,
}

/// The default keeps nothing on disk.
#[derive(Clone, Default)]
pub struct Store {
    files: Arc<Mutex<Files>>,
    disk: Option<(Arc<Folder>, mpsc::Sender<()>)>,
}

impl Store {
    /// The folder is made when there is something to save.
    pub fn open(path: PathBuf) -> Store {
        let (files, folder) = (Arc::<Mutex<Files>>::default(), Arc::new(Folder { path, writing: Mutex::default() }));
        let (wake, woken) = mpsc::channel();
        let store = Store { files: files.clone(), disk: Some((folder.clone(), wake)) };
        let writer = std::thread::Builder::new().name("store".into()).spawn(move || {
            while woken.recv_timeout(RETRY_AFTER) != Err(RecvTimeoutError::Disconnected) {
                folder.write_out(&files);
            }
        });
        store.files.lock().trouble = writer.err().map(|error| format!("cannot save state: {error}"));
        store
    }

    /// `None` if there is no such file. One that cannot be understood is set aside, with a warning.
    pub(crate) fn load<T: Stored>(&self) -> Option<T> {
        let bytes = self.bytes(T::FILE).filter(|bytes| **bytes != *NOTHING)?;
        let parsed = match serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(&bytes) {
            Ok(Envelope { version, .. }) if version != T::VERSION => Err(format!("it has format version {version}")),
            // The parser's own message can quote a key.
            _ => serde_json::from_slice(&bytes).map_err(|error| format!("it is damaged at byte {}", error.column())),
        };
        parsed.map(|Envelope { data, .. }| data).inspect_err(|why| self.set_aside(T::FILE, why)).ok()
    }

    pub(crate) fn save<T: Stored>(&self, data: &T) {
        match serde_json::to_vec(&Envelope { version: T::VERSION, data }) {
            Ok(bytes) => self.put(T::FILE, bytes.into()),
            Err(error) => tracing::error!("cannot save {}: {error}", T::FILE),
        }
    }

    /// A file as it is stored.
    pub(crate) fn bytes(&self, file: &'static str) -> Option<Arc<[u8]>> {
        if let Some(bytes) = self.files.lock().latest.get(file) {
            return Some(bytes.clone());
        }
        let (path, mut bytes) = (self.disk.as_ref()?.0.path.join(file), Vec::new());
        match File::open(&path).and_then(|opened| opened.take(FILE_LIMIT).read_to_end(&mut bytes)) {
            Ok(_) => return Some(self.files.lock().latest.entry(file).or_insert(bytes.into()).clone()),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            Err(error) => self.set_aside(file, &error.to_string()),
        }
        None
    }

    pub(crate) fn put(&self, file: &'static str, bytes: Arc<[u8]>) {
        let mut files = self.files.lock();
        if files.latest.insert(file, bytes.clone()) == Some(bytes) {
            return;
        }
        *files.revisions.entry(file).or_default() += 1;
        if let Some((_, wake)) = &self.disk
            && files.unwritten.insert(file)
        {
            let _ = wake.send(());
        }
    }

    /// Grows with each change of `file`.
    pub(crate) fn revision(&self, file: &str) -> u64 {
        self.files.lock().revisions.get(file).copied().unwrap_or_default()
    }

    fn set_aside(&self, file: &'static str, why: &str) {
        self.files.lock().latest.remove(file);
        let Some((folder, _)) = &self.disk else { return tracing::warn!("cannot use {file}: {why}") };
        let path = folder.path.join(file);
        let names = (1..100).map(|number| folder.path.join(format!("{file}.unreadable-{number}")));
        let outcome = match names.into_iter().find(|name| !name.exists()).filter(|name| fs::rename(&path, name).is_ok())
        {
            Some(name) => format!("It is set aside as {}", name.display()),
            None => "It could not be set aside".into(),
        };
        tracing::warn!("cannot use {}: {why}. {outcome}, and rsm goes on without it", path.display());
    }

    /// Blocks until all that was saved is on disk, or gives the reason why it is not.
    pub fn flush(&self) -> Result<(), String> {
        if let Some((folder, _)) = &self.disk {
            folder.write_out(&self.files);
        }
        self.trouble().map_or(Ok(()), Err)
    }

    /// Why the disk is behind.
    pub fn trouble(&self) -> Option<String> {
        self.files.lock().trouble.clone()
    }
}

impl Folder {
    fn write_out(&self, files: &Mutex<Files>) {
        let (_writing, mut trouble) = (self.writing.lock(), None);
        let unwritten = std::mem::take(&mut files.lock().unwritten);
        for file in unwritten {
            let Some(bytes) = files.lock().latest.get(file).cloned() else { continue };
            if let Err(error) = write_atomically(&self.path, file, &bytes) {
                trouble = Some(format!("cannot save state in {}: {error}", self.path.display()));
                files.lock().unwritten.insert(file);
            }
        }
        let before = std::mem::replace(&mut files.lock().trouble, trouble.clone());
        if let Some(trouble) = trouble.filter(|_| before.is_none()) {
            tracing::warn!(
                "{trouble}. The fabric is still managed, and rsm keeps trying. --state-dir names another folder"
            );
        }
    }
}

fn write_atomically(folder: &Path, file: &str, bytes: &[u8]) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let temporary = folder.join(format!("{file}.new"));
    let written =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary).and_then(|mut new| {
            new.write_all(bytes)?;
            new.sync_all()?;
            fs::rename(&temporary, folder.join(file))
        });
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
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
        (1..=7).for_each(|number| store.save(&Number(number)));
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
}
