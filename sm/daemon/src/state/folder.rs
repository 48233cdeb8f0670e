//! Where the saved state is kept: the [`Disk`] trait, which tests can fake, and the state folder on a real disk.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use rsm_text::{Access, ReadError, Replace, Source, Synced, replace_file};

pub(crate) const FILE_LIMIT: u64 = 256 << 20;

/// Where the files stay between runs. Each call may block for as long as the disk likes.
pub trait Disk: Send + Sync {
    /// For messages.
    fn name(&self) -> String;

    /// `None` if there is no such file.
    fn read(&self, file: &str) -> io::Result<Option<Vec<u8>>>;

    /// Replaces a file whole or not at all, even if the process is killed or the power fails.
    fn write(&self, file: &str, bytes: &[u8]) -> io::Result<()>;

    /// Renames a file so that no write replaces it, and gives its new name.
    fn set_aside(&self, file: &str) -> io::Result<String>;
}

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
        let temporary = format!("{file}.new");
        let how = Replace { temporary_name: Some(&temporary), access: Access::Private, sync: Synced::ContentsAndName };
        replace_file(&self.0.join(file), how, |out| out.write_all(bytes))
    }

    fn set_aside(&self, file: &str) -> io::Result<String> {
        let mut names = (1..=u16::MAX).map(|number| format!("{file}.unreadable-{number}"));
        let name = names.find(|name| !self.0.join(name).exists()).ok_or(io::ErrorKind::AlreadyExists)?;
        fs::rename(self.0.join(file), self.0.join(&name))?;
        Ok(name)
    }
}
