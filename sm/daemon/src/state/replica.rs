//! The warm standby: it copies the master's saved state over the fabric, so that a takeover is just a restart.
//!
//! The standby learns from SMInfo that the state has changed, and reads it in pieces by a vendor class. Each request
//! carries the SM_Key. M_Keys and the configuration are never sent, and the partitions go another way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use jiff::Timestamp;
use mad_io::Client;
use mad_wire::smp::SmState;
use mad_wire::{Address, Attribute, Class, Key, Mad, Method, Packet, Status, attribute};
use parking_lot::Mutex;

use super::folder::FILE_LIMIT;
use super::saved::{AUTO_DRAIN_FILE, MISSING_FILE, SERVERS_FILE, SavedLids, SavedRouting};
use super::store::{NOTHING, Store, Stored};

/// Each is one line of JSON, and the copy is those lines in this order. A later release may add more at the end.
const FILES: [&str; 6] =
    [SavedLids::FILE, SavedRouting::FILE, sm_core::sa::Saved::FILE, SERVERS_FILE, MISSING_FILE, AUTO_DRAIN_FILE];
/// Release 0.1.0 sends only so many.
const FEWEST_FILES: usize = 3;
/// So that a piece fits the 224 bytes that ibsim's shim delivers.
const PIECE: usize = 160;
/// The versions that standbys may still be in the middle of.
const KEPT: usize = 4;
const PIECES_IN_FLIGHT: usize = 16;

attribute! {
    /// The modifier numbers the piece. A request for version 0 gets the latest.
    struct Piece = 0xff10 {
          0 +   64 => sm_key: Key,
         64 +   64 => version: u64,
        128 +   32 => total_len: u32,
        192 + 1280 => bytes: [u8; PIECE],
    }
}

/// Both ends of the copy. A master passes each request of the vendor class to [`Replica::serve`], and a standby calls
/// [`Replica::copy`] when the master's SMInfo shows another [`Replica::version`] than its own.
pub(crate) struct Replica {
    client: Client,
    store: Store,
    /// The version of an unchanged store. It differs between managers, and between runs of one.
    first_version: u64,
    /// The latest versions that a master has been asked for, each with its bytes.
    served: Mutex<VecDeque<(u64, Arc<[u8]>)>>,
    /// The version that a standby has copied.
    copied: AtomicU64,
    /// How many of [`FILES`] that copy had.
    files_copied: AtomicUsize,
}

impl Replica {
    /// The version of a standby that has copied nothing from its master. No master's state has it.
    pub const NONE: u64 = 0;

    pub fn new(client: Client, store: Store) -> Replica {
        let first_version = Timestamp::now().as_nanosecond() as u64 ^ client.local_port().guid.0;
        Replica {
            client,
            store,
            first_version,
            served: Mutex::default(),
            copied: AtomicU64::new(Replica::NONE),
            files_copied: AtomicUsize::new(0),
        }
    }

    /// For a master, what names its state now. For a standby, what it has a copy of.
    pub fn version(&self, state: SmState) -> u64 {
        if state != SmState::Master {
            return self.copied.load(Ordering::Relaxed);
        }
        FILES.iter().fold(self.first_version, |version, file| version.wrapping_add(self.store.revision(file))).max(1)
    }

    /// Whether this standby has `file` from the present master. One of an earlier release sends fewer.
    pub fn has_copy_of(&self, file: &str) -> bool {
        self.copied.load(Ordering::Relaxed) != Replica::NONE
            && FILES[..self.files_copied.load(Ordering::Relaxed)].contains(&file)
    }

    /// Call it at each change of state: what was copied earlier says nothing of the present master.
    pub fn forget_copy(&self) {
        self.copied.store(Replica::NONE, Ordering::Relaxed);
    }

    /// Answers a request for a piece. It is refused unless `state` is Master and the request carries `sm_key`.
    pub fn serve(&self, request: Packet, state: SmState, sm_key: Key) {
        let asked: Piece = request.mad.attribute();
        let is_allowed = state == SmState::Master && asked.sm_key == sm_key;
        let is_valid = request.mad.method() == Method::Get && request.mad.attribute_id() == Piece::ID;
        let piece =
            if is_allowed && is_valid { self.piece(asked.version, request.mad.modifier() as usize) } else { None };
        let status = if piece.is_some() { Status::OK } else { Status::INVALID_FIELD };
        self.client.respond(&Packet { mad: request.mad.response(status).with(&piece.unwrap_or_default()), ..request });
    }

    fn piece(&self, asked: u64, number: usize) -> Option<Piece> {
        let mut served = self.served.lock();
        let version = if asked == 0 { self.version(SmState::Master) } else { asked };
        if asked == 0 && served.iter().all(|(kept, _)| *kept != version) {
            served.truncate(KEPT - 1);
            served.push_front((version, join(FILES.map(|file| self.store.bytes(file))).into()));
        }
        let (_, whole) = served.iter().find(|(kept, _)| *kept == version)?;
        let mut piece = Piece { version, total_len: whole.len() as u32, ..Piece::default() };
        for (to, from) in piece.bytes.iter_mut().zip(whole.get(number.checked_mul(PIECE)?..)?) {
            *to = *from;
        }
        Some(piece)
    }

    /// Copies the state of the master at `address` into the store, whole or not at all.
    pub async fn copy(&self, address: Address, sm_key: Key) -> Result<(), String> {
        if !address.lid.is_unicast() {
            return Err("it has not given this port its LID".into());
        }
        let request = |version, number: usize| {
            let asked = Piece { sm_key, version, ..Piece::default() };
            Packet { address, mad: Mad::get::<Piece>(Class::Vendor, number as u32).with(&asked) }
        };
        let first: Piece = self.client.request(request(0, 0)).await.map_err(|failure| failure.to_string())?.attribute();
        if u64::from(first.total_len) > FILE_LIMIT {
            return Err(format!("it is larger than {} MiB", FILE_LIMIT >> 20));
        }
        let mut whole = vec![0; first.total_len as usize];
        let mut pieces =
            (0..whole.len().div_ceil(PIECE)).map(|number| (number, number as u64, request(first.version, number)));
        let mut batch = self.client.batch(PIECES_IN_FLIGHT);
        while let Some((number, reply)) = batch.next_from(&mut pieces).await {
            let piece: Piece = reply.map_err(|failure| failure.to_string())?.attribute();
            for (to, from) in whole[number * PIECE..].iter_mut().zip(piece.bytes) {
                *to = from;
            }
        }
        let lines = split(&whole).ok_or("it is damaged")?;
        self.files_copied.store(lines.len(), Ordering::Relaxed);
        for (file, line) in FILES.into_iter().zip(lines) {
            self.store.put(file, line.into());
        }
        self.copied.store(first.version, Ordering::Relaxed);
        Ok(())
    }
}

/// A file that someone has edited may have many lines. JSON takes a space wherever it takes a line end.
fn join(files: [Option<Arc<[u8]>>; FILES.len()]) -> Vec<u8> {
    let one_line = |bytes: &[u8]| bytes.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).collect::<Vec<_>>();
    files.map(|bytes| one_line(bytes.as_deref().map_or(NOTHING, <[u8]>::trim_ascii))).join(&b'\n')
}

fn split(whole: &[u8]) -> Option<Vec<&[u8]>> {
    let lines: Vec<&[u8]> = whole.split(|&byte| byte == b'\n').take(FILES.len()).collect();
    let is_json = |line: &&[u8]| serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok();
    (lines.len() >= FEWEST_FILES && lines.iter().all(is_json)).then_some(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_taken_whole_or_not_at_all() {
        let whole = b"{\"version\":1}\n{}\nnull\n1\n2\n3\n[\"from a later release\"]";
        assert_eq!(split(whole).unwrap(), [&b"{\"version\":1}"[..], b"{}", b"null", b"1", b"2", b"3"]);
        assert_eq!(split(&whole[..21]).unwrap().len(), FEWEST_FILES);
        assert!((0..21).all(|len| split(&whole[..len]).is_none()));
    }

    #[test]
    fn a_file_that_was_edited_into_many_lines_is_still_copied() {
        let whole = join([Some(b"{\n\"version\": 1\n}\n"[..].into()), None, Some(b"{}"[..].into()), None, None, None]);
        assert_eq!(split(&whole).unwrap(), [&b"{ \"version\": 1 }"[..], b"null", b"{}", b"null", b"null", b"null"]);
    }
}
