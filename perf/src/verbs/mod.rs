//! A safe wrapper round the few verbs that the measurements need, from rdma-core's libraries loaded at run time.
#![allow(unsafe_code)]

/// Written by `bindings.sh`.
#[allow(dead_code, non_camel_case_types, clippy::all)]
mod bindings;
mod cm;
mod device;
mod library;
mod queues;

use std::io;
use std::ptr::NonNull;

pub use cm::Manager as ConnectionManager;
pub use device::{Abilities, Device};
pub use queues::{Adapter, BATCH, Path, Queues, RemoteMemory, Shape, Verb, Work};

use crate::error::{Error, Result};

/// Something that the library made, with the function that destroys it. A struct that holds several declares them in
/// the order in which they must go.
struct Owned<T, R = libc::c_int> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> R,
}

impl<T, R> Owned<T, R> {
    /// # Safety
    /// `pointer` is null with errno set, or else a live object that nothing but `destroy` will free.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T) -> R) -> io::Result<Self> {
        NonNull::new(pointer).map(|pointer| Owned { pointer, destroy }).ok_or_else(io::Error::last_os_error)
    }

    fn raw(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T, R> Drop for Owned<T, R> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that this is the object's one destruction.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// Verbs return an errno, and librdmacm returns -1 and sets it.
fn status(code: libc::c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// Turns a failed call into an error that says "cannot ..." and what was tried.
trait Doing<T> {
    fn doing(self, what: &str) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, what: &str) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("cannot {what}: {error}")))
    }
}
