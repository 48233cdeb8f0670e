//! The state folder on a real disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use rsm_text::{ReadError, Source};

use super::store::{Disk, FILE_LIMIT};

/// It is made when there is something to save.
pub(super) struct Folder(pub PathBuf);

impl Disk for Folder {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn read(&self, file: &str) -> io::Result<Option<Vec<u8>>> {
        // Someone may have repaired it in an editor.
        match Source::read(&self.0.join(file), FILE_LIMIT) {
            Ok(source) => Ok(Some(source.text.into())),
            Err(ReadError::Io { source, .. }) => match source.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(None),
                _ => Err(source),
            },
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn write(&self, file: &str, bytes: &[u8]) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let temporary = self.0.join(format!("{file}.new"));
        let replace = || {
            let mut new = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
            new.write_all(bytes)?;
            new.sync_all()?;
            fs::rename(&temporary, self.0.join(file))
        };
        // Half a file would keep a full disk full.
        replace().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        File::open(&self.0)?.sync_all()
    }

    fn set_aside(&self, file: &str) -> io::Result<String> {
        let mut names = (1..=u16::MAX).map(|number| format!("{file}.unreadable-{number}"));
        let name = names.find(|name| !self.0.join(name).exists()).ok_or(io::ErrorKind::AlreadyExists)?;
        fs::rename(self.0.join(file), self.0.join(&name))?;
        Ok(name)
    }
}
