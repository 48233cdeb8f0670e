//! Creating the control socket's file, and removing it again.

use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The bytes of `sun_path`, less its final zero.
const LONGEST_PATH: usize = 107;

/// A listening control socket. Dropping it removes its file.
#[derive(Debug)]
pub struct Socket {
    pub(super) listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

/// Makes the folder, and replaces a socket that a dead daemon left. Fails with [`io::ErrorKind::AddrInUse`] if a live
/// one listens there. It needs no runtime.
pub fn bind(path: &Path) -> io::Result<Socket> {
    listen(path).map_err(|error| {
        let message = format!("cannot make the control socket {}: {error}. --socket names another", path.display());
        io::Error::new(error.kind(), message)
    })
}

fn listen(path: &Path) -> io::Result<Socket> {
    let length = path.as_os_str().len();
    if length > LONGEST_PATH {
        let message = format!("its path has {length} bytes, and Linux allows {LONGEST_PATH}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    if let Some(folder) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    }
    if let Ok(found) = path.symlink_metadata() {
        if !found.file_type().is_socket() {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "something that is no socket is there"));
        }
        match UnixStream::connect(path) {
            Ok(_) => return Err(io::Error::new(io::ErrorKind::AddrInUse, "another rsm already listens there")),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error),
        }
    }
    let listener = UnixListener::bind(path)?;
    let socket = Socket { listener, path: std::path::absolute(path)?, inode: path.symlink_metadata()?.ino() };
    // Anyone may connect. What they may do is decided by their credentials.
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    socket.listener.set_nonblocking(true)?;
    Ok(socket)
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_socket_is_refused_and_a_stale_one_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/rsm.sock");
        let first = bind(&path).unwrap();
        assert_eq!(bind(&path).unwrap_err().kind(), io::ErrorKind::AddrInUse);
        drop(first);
        assert!(!path.exists());
        drop(UnixListener::bind(&path).unwrap());
        bind(&path).unwrap();
    }

    #[test]
    fn a_file_in_the_way_is_kept_and_a_long_path_explained() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("partitions.conf");
        fs::write(&path, "precious").unwrap();
        assert!(bind(&path).unwrap_err().to_string().contains("no socket"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
        assert!(bind(&folder.path().join("x".repeat(108))).unwrap_err().to_string().contains("Linux allows 107"));
    }
}
