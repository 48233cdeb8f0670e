//! Replacing a file so that readers see all of the old text or all of the new, and writers take turns.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rsm_text::{Access, Diagnostic, Replace, Source, Synced, folder_of, replace_file};

use crate::load::FILE_LIMIT;

const PATIENCE: Duration = Duration::from_secs(30);

/// The lock is on the folder, because a rename would leave a lock on the file behind with the old text.
struct Locked {
    /// Where any symbolic link leads.
    path: PathBuf,
    _folder: File,
}

impl Locked {
    fn new(path: &Path) -> io::Result<Locked> {
        let path = match fs::canonicalize(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => path.to_owned(),
            resolved => resolved?,
        };
        let folder = File::open(folder_of(&path))?;
        let start = Instant::now();
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(Locked { path, _folder: folder }),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if start.elapsed() > PATIENCE => {
                    return Err(io::Error::other("another program locks its folder"));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    fn write(&self, text: &str) -> io::Result<()> {
        let how = Replace { temporary_name: None, access: Access::KeepModeAndOwner, sync: Synced::ContentsAndName };
        replace_file(&self.path, how, |out| out.write_all(text.as_bytes()))
    }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Diagnostic {
    move |error| {
        Diagnostic::error(format!("cannot write {}: {error}", path.display()))
            .help("this takes the file's owner or root, and a writable folder with free space")
    }
}

/// Replaces or creates the file. It keeps its mode and owner, and a symbolic link to it stays one.
pub fn write_atomically(path: &Path, text: &str) -> Result<(), Diagnostic> {
    Locked::new(path).and_then(|file| file.write(text)).map_err(cannot_write(path))
}

/// Reads the file, and writes what `change` makes of it, while other writers wait. Says whether anything changed.
pub fn update(path: &Path, change: impl FnOnce(&Source) -> Result<String, Diagnostic>) -> Result<bool, Diagnostic> {
    let file = Locked::new(path).map_err(cannot_write(path))?;
    let source = Source::read(path, FILE_LIMIT)?;
    let text = change(&source)?;
    if text == source.text {
        return Ok(false);
    }
    file.write(&text).map(|()| true).map_err(cannot_write(path))
}

/// For a site's first edit: writes a file that must not exist yet, and its folder.
pub fn create(path: &Path, text: &str) -> Result<(), Diagnostic> {
    let file = fs::create_dir_all(folder_of(path)).and_then(|()| Locked::new(path));
    file.and_then(|file| if file.path.exists() { Err(ErrorKind::AlreadyExists.into()) } else { file.write(text) })
        .map_err(cannot_write(path))
}
