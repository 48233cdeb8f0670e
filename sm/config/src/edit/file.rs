//! Replacing a partition file so that readers see all of the old text or all of the new, writers take turns, and bytes
//! that are not UTF-8 stay as they are.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rsm_text::{
    Access, Diagnostic, Replace, Restored, Source, Synced, folder_of, read_bytes, replace_file, restore_undecoded,
};

use crate::FILE_LIMIT;
use crate::report::quoted;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// A file that no other rsm process writes until this is dropped.
///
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
                Err(_) if start.elapsed() > LOCK_TIMEOUT => {
                    return Err(io::Error::other("another program locks its folder"));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let how = Replace { temporary_name: None, access: Access::KeepModeAndOwner, sync: Synced::ContentsAndName };
        replace_file(&self.path, how, |out| out.write_all(bytes))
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
    write_bytes(path, text.as_bytes())
}

fn write_bytes(path: &Path, bytes: &[u8]) -> Result<(), Diagnostic> {
    Locked::new(path).and_then(|file| file.write(bytes)).map_err(cannot_write(path))
}

/// Writes `text`, which was read from `original`, to `copy`, with the bytes of the original that are not UTF-8.
pub fn write_copy(original: &Path, copy: &Path, text: &str) -> Result<(), Diagnostic> {
    // If the original is gone, the text is all that is left of it.
    let old_bytes = read_bytes(original, FILE_LIMIT).unwrap_or_default();
    write_bytes(copy, &restore_undecoded(&old_bytes, text).bytes)
}

/// Where the new text of an [`update`] comes from. Both kinds keep the file's bytes that are not UTF-8, as far as they
/// can be found in the new text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// It is the file's own text with some changes. The update is refused if it would damage such bytes.
    Edit,
    /// It comes from another file, from the history or from another manager, and may have U+FFFD of its own. To refuse
    /// it would keep a standby's file behind the partitions in force.
    Replacement,
}

/// An [`update`] that has changed the file.
#[derive(Debug)]
pub struct Written {
    old_bytes: Vec<u8>,
    new_bytes: Vec<u8>,
    /// The first line, from 1, that was written with a new U+FFFD, because the bytes behind that are not known here.
    pub line_with_unknown_bytes: Option<usize>,
}

impl Written {
    /// Puts the old file back byte for byte, unless someone else has changed it since.
    pub fn undo(self, path: &Path) -> Result<(), Diagnostic> {
        let file = Locked::new(path).map_err(cannot_write(path))?;
        let now = Source::read(path, FILE_LIMIT)?;
        if now == Source::decode(path, &self.new_bytes)? {
            file.write(&self.old_bytes).map_err(cannot_write(path))?;
        }
        Ok(())
    }
}

/// Reads the file, and writes what `change` makes of it, while other writers wait. It returns `None` if the text stays
/// as it is.
pub fn update(
    path: &Path,
    rewrite: Rewrite,
    change: impl FnOnce(&Source) -> Result<String, Diagnostic>,
) -> Result<Option<Written>, Diagnostic> {
    let file = Locked::new(path).map_err(cannot_write(path))?;
    let old_bytes = read_bytes(path, FILE_LIMIT)?;
    let source = Source::decode(path, &old_bytes)?;
    let text = change(&source)?;
    if text == source.text {
        return Ok(None);
    }
    let restored = encode(path, rewrite, &old_bytes, &text)?;
    file.write(&restored.bytes).map_err(cannot_write(path))?;
    Ok(Some(Written { old_bytes, new_bytes: restored.bytes, line_with_unknown_bytes: restored.unknown_line }))
}

/// Refuses `text` if an [`update`] to it would be refused over the file's bytes. It writes and locks nothing.
pub fn check_update(path: &Path, rewrite: Rewrite, text: &str) -> Result<(), Diagnostic> {
    let old_bytes = read_bytes(path, FILE_LIMIT)?;
    if text != Source::decode(path, &old_bytes)?.text {
        encode(path, rewrite, &old_bytes, text)?;
    }
    Ok(())
}

/// The bytes to write for `text`, in place of `old_bytes`.
fn encode(path: &Path, rewrite: Rewrite, old_bytes: &[u8], text: &str) -> Result<Restored, Diagnostic> {
    let restored = restore_undecoded(old_bytes, text);
    if let Some(line) = restored.unknown_line
        && restored.has_dropped_bytes
        && rewrite == Rewrite::Edit
    {
        return Err(would_damage(path, text, line));
    }
    Ok(restored)
}

fn would_damage(path: &Path, new_text: &str, line: usize) -> Diagnostic {
    let name = path.display();
    let line = quoted(new_text.lines().nth(line - 1).unwrap_or_default().trim());
    Diagnostic::error(format!("{name} has bytes that are not UTF-8, and this edit would damage those in {line}"))
        .help("save the file as UTF-8, for example with `iconv -f latin1 -t utf-8`, and run `rsmctl reload`")
}

/// For a site's first edit: writes a file that must not exist yet, and its folder.
pub fn create(path: &Path, text: &str) -> Result<(), Diagnostic> {
    let file = fs::create_dir_all(folder_of(path)).and_then(|()| Locked::new(path)).map_err(cannot_write(path))?;
    if file.path.exists() {
        return Err(cannot_write(path)(ErrorKind::AlreadyExists.into()));
    }
    file.write(text.as_bytes()).map_err(cannot_write(path))
}
