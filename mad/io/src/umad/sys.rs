//! File descriptors through libc's plain `open`, `read`, `write`, `poll` and `ioctl`.
//!
//! Those are the calls that ibsim's shim replaces. `std::fs` goes round it, and `OwnedFd` aborts on its fake
//! descriptors.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

pub struct Fd(libc::c_int);

impl Fd {
    pub fn open(path: &Path) -> io::Result<Fd> {
        Fd::open_with(path, libc::O_RDWR | libc::O_NONBLOCK)
    }

    fn open_with(path: &Path, flags: libc::c_int) -> io::Result<Fd> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path ends in NUL, and without O_CREAT no mode is read.
        let fd = unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC) };
        if fd < 0 { Err(io::Error::last_os_error()) } else { Ok(Fd(fd)) }
    }

    /// `None` when nothing is waiting.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        // SAFETY: the pointer and the length describe one writable slice.
        let result = unsafe { libc::read(self.0, buffer.as_mut_ptr().cast(), buffer.len()) };
        match usize::try_from(result) {
            Ok(len) => Ok(Some(len.min(buffer.len()))),
            // The shim returns the negated error, and leaves errno alone.
            Err(_) if result == -(libc::EWOULDBLOCK as isize) => Ok(None),
            Err(_) => match io::Error::last_os_error() {
                error if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
                error => Err(error),
            },
        }
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the pointer and the length describe one readable slice.
        let result = unsafe { libc::write(self.0, bytes.as_ptr().cast(), bytes.len()) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Returns when there may be something to read. The next read reports any error.
    pub fn wait(&self, limit: Duration) {
        let mut poll = libc::pollfd { fd: self.0, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one pollfd, as the count says.
        unsafe { libc::poll(&raw mut poll, 1, limit.as_millis() as libc::c_int) };
    }

    /// One of ib_umad's read-write ioctls, whose argument is `argument`.
    pub fn ioctl<const SIZE: usize>(&self, number: u8, argument: &mut Aligned<SIZE>) -> io::Result<()> {
        let request = nix::request_code_readwrite!(0x1b, number, SIZE);
        // SAFETY: the request's code carries SIZE, so the driver takes only a structure of the argument's own size,
        // and none of ib_umad's holds a pointer.
        let result = unsafe { libc::ioctl(self.0, request, argument.0.as_mut_ptr()) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

#[repr(C, align(8))]
pub struct Aligned<const SIZE: usize>(pub [u8; SIZE]);

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor, and nothing uses it after this.
        unsafe { libc::close(self.0) };
    }
}

/// A small sysfs file's text, trimmed.
pub fn read_line(path: &Path) -> Option<String> {
    let mut buffer = [0; 256];
    let len = Fd::open_with(path, libc::O_RDONLY).ok()?.read(&mut buffer).ok()??;
    Some(String::from_utf8_lossy(&buffer[..len]).trim().to_owned())
}

/// The name and id of a process that has `path` open, as far as this user may see.
pub fn holder_of(path: &Path) -> Option<String> {
    std::fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let mut files = std::fs::read_dir(process.path().join("fd")).ok()?.flatten();
        files.find(|file| std::fs::read_link(file.path()).is_ok_and(|target| target == path))?;
        let name = read_line(&process.path().join("comm"))?;
        Some(format!("{} (process {})", name.escape_default(), process.file_name().display()))
    })
}
