//! Putting each dump file in place whole, so that a reader sees all of the old text or all of the new.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rsm_text::printable;
use sm_api::{Dump, DumpFile};

use super::format;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", printable(&path.to_string_lossy()))]
pub struct DumpError {
    path: PathBuf,
    cause: io::Error,
}

/// Writes the dump's files into `folder`, which is made if need be, and gives their paths. It blocks.
///
/// `writer` names the temporary files. It must differ between processes that may write at once, and a process that
/// always gives the same one clears away what it left when it was killed.
pub fn write_dump(dump: &Dump, folder: &Path, writer: &str) -> Result<Vec<PathBuf>, DumpError> {
    fs::create_dir_all(folder).map_err(|cause| DumpError { path: folder.into(), cause })?;
    let mut paths = Vec::new();
    for &file in &dump.files {
        let path = folder.join(file.name());
        let temporary = folder.join(format!(".{}.{writer}", file.name()));
        if let Err(cause) =
            write_new(dump, file, &temporary, mode_of(&path)).and_then(|()| fs::rename(&temporary, &path))
        {
            // Half a file would keep a full disk full.
            let _ = fs::remove_file(&temporary);
            return Err(DumpError { path, cause });
        }
        paths.push(path);
    }
    Ok(paths)
}

/// The mode of the plain file at `path`, which its successor keeps.
fn mode_of(path: &Path) -> Option<u32> {
    let old = fs::symlink_metadata(path).ok()?;
    old.is_file().then(|| old.permissions().mode() & 0o777)
}

/// The tables of a large fabric are gigabytes of text, so it is never held in memory.
fn write_new(dump: &Dump, file: DumpFile, path: &Path, mode: Option<u32>) -> io::Result<()> {
    // The folder may be one that anyone can write to, so whatever has this name is not opened.
    let _ = fs::remove_file(path);
    let new = File::options().write(true).create_new(true).mode(mode.unwrap_or(0o666)).open(path)?;
    if let Some(mode) = mode {
        // The umask may have taken bits away.
        new.set_permissions(Permissions::from_mode(mode))?;
    }
    let mut out = BufWriter::with_capacity(1 << 16, new);
    format::write(dump, file, &mut out)?;
    out.flush()
}
