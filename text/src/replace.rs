//! Putting a file in place whole, so that a reader sees all of the old contents or all of the new.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Who may read and write the new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only its owner.
    Private,
    /// Whoever the umask allows.
    Umask,
    /// It has the mode of the plain file that it replaces, or else follows the umask.
    KeepMode,
    /// It has the mode and the owner of the file that it replaces, which must be a plain one. A first file has 0644.
    KeepModeAndOwner,
}

/// What has reached the disk when the call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Synced {
    Nothing,
    /// The contents, so that a crash leaves the old file or the new one.
    Contents,
    /// The rename too, so that a crash leaves the new one.
    ContentsAndName,
}

/// The options of [`replace_file`].
#[derive(Clone, Copy, Debug)]
pub struct Replace<'a> {
    /// What the file is called until it is whole. A writer that always gives one name clears away what it left when it
    /// was killed, so no other writer may use that name. With `None` it is a random one.
    pub temporary_name: Option<&'a str>,
    pub access: Access,
    pub sync: Synced,
}

/// The folder that holds `path`, also for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces or creates `path` with what `write` writes. A symbolic link there is replaced, and not followed. After a
/// failure nothing is left of the new file, since half a file would keep a full disk full.
pub fn replace_file(
    path: &Path,
    how: Replace,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let new = create_beside(path, how)?;
    let mut out = BufWriter::with_capacity(1 << 16, new.as_file());
    write(&mut out)?;
    out.flush()?;
    drop(out);
    if how.sync >= Synced::Contents {
        new.as_file().sync_all()?;
    }
    new.persist(path)?;
    if how.sync == Synced::ContentsAndName {
        File::open(folder_of(path))?.sync_all()?;
    }
    Ok(())
}

/// Creates the temporary file in the folder of `path`, with the mode and owner that it is to have.
fn create_beside(path: &Path, how: Replace) -> io::Result<NamedTempFile> {
    let (mode, owner) = match (how.access, fs::symlink_metadata(path)) {
        (Access::KeepMode, Ok(old)) if old.is_file() => (Some(old.mode() & 0o777), None),
        (Access::KeepModeAndOwner, Ok(old)) if old.is_file() => (Some(old.mode()), Some((old.uid(), old.gid()))),
        (Access::KeepModeAndOwner, Ok(_)) => return Err(io::Error::other("it is not a regular file")),
        (Access::KeepModeAndOwner, Err(error)) if error.kind() == ErrorKind::NotFound => (Some(0o644), None),
        (Access::KeepModeAndOwner, Err(error)) => return Err(error),
        _ => (None, None),
    };
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rsm-");
    if let Some(name) = how.temporary_name {
        // The folder may be one that anyone can write to, so whatever has this name is not opened.
        let _ = fs::remove_file(folder_of(path).join(name));
        builder.prefix(name).rand_bytes(0);
    }
    let first_mode = if how.access == Access::Private || mode.is_some() { 0o600 } else { 0o666 };
    let open = |path: &Path| File::options().write(true).create_new(true).mode(first_mode).open(path);
    let new = builder.make_in(folder_of(path), open)?;
    // In this order, since the unit's sandbox cannot change the mode of a file that it has given away.
    if let Some(mode) = mode {
        new.as_file().set_permissions(Permissions::from_mode(mode))?;
    }
    if let Some((user, group)) = owner {
        fchown(new.as_file(), Some(user), Some(group))?;
    }
    Ok(new)
}

/// Where any symbolic link leads. A rename would put a plain file in the place of `/dev/stdout` or a pipe.
fn plain_file(path: &Path) -> io::Result<PathBuf> {
    if path.metadata().is_ok_and(|there| !there.is_file()) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a plain file"));
    }
    Ok(path.canonicalize().unwrap_or_else(|_| path.into()))
}

/// [`replace_file`] for an output that a user has named. A symbolic link to it stays one.
pub fn save_file(
    path: &Path,
    access: Access,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    replace_file(&plain_file(path)?, Replace { temporary_name: None, access, sync: Synced::Contents }, write)
}

/// Tries the path of [`save_file`] and changes nothing, so that a wrong one shows before the work is done.
pub fn can_save(path: &Path) -> io::Result<()> {
    let how = Replace { temporary_name: None, access: Access::Private, sync: Synced::Nothing };
    create_beside(&plain_file(path)?, how).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_in(folder: &Path) -> Vec<String> {
        let mut names: Vec<_> =
            fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        fs::write(folder.path().join("file.new"), "left by a killed writer").unwrap();
        for temporary_name in [Some("file.new"), None] {
            let how = Replace { temporary_name, access: Access::Umask, sync: Synced::ContentsAndName };
            let failed = replace_file(&path, how, |out| out.write_all(b"half").and(Err(ErrorKind::StorageFull.into())));
            assert_eq!(failed.unwrap_err().kind(), ErrorKind::StorageFull);
            assert_eq!(
                (fs::read_to_string(&path).unwrap(), names_in(folder.path())),
                ("old".into(), vec!["file".into()])
            );
        }
    }

    #[test]
    fn each_kind_of_access_gives_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mode_after = |access| {
            let how = Replace { temporary_name: None, access, sync: Synced::Nothing };
            replace_file(&path, how, |out| out.write_all(b"new")).unwrap();
            fs::metadata(&path).unwrap().mode() & 0o777
        };
        assert_eq!(mode_after(Access::KeepModeAndOwner), 0o644);
        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        assert_eq!(
            [Access::KeepMode, Access::KeepModeAndOwner, Access::Private].map(mode_after),
            [0o666, 0o666, 0o600]
        );
    }

    #[test]
    fn a_named_output_keeps_its_link_and_is_no_device() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        let file = folder.path().join("file");
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        can_save(&link).unwrap();
        save_file(&link, Access::Umask, |out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink() && fs::read_to_string(&file).unwrap() == "new");
        assert_eq!(names_in(folder.path()), ["file", "link"]);
        assert_eq!(can_save(folder.path()).unwrap_err().to_string(), "it is not a plain file");
        assert_eq!(can_save(&folder.path().join("absent/file")).unwrap_err().kind(), ErrorKind::NotFound);
    }
}
