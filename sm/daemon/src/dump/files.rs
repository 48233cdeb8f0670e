//! Putting each dump file in place whole, so that a reader sees all of the old text or all of the new.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rsm_text::{Access, Replace, Synced, printable, replace_file};
use sm_api::Dump;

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
        let temporary = format!(".{}.{writer}", file.name());
        let how = Replace { temporary_name: Some(&temporary), access: Access::KeepMode, sync: Synced::Nothing };
        // The tables of a large fabric are gigabytes of text, so it is never held in memory.
        match replace_file(&path, how, |out| format::write(dump, file, out)) {
            Ok(()) => paths.push(path),
            Err(cause) => return Err(DumpError { path, cause }),
        }
    }
    Ok(paths)
}
