//! Reading another manager's policy, in Gets of SMInfo.
//!
//! A manager has to know the latest policy before its first Set. Only directed routes work then, and SMInfo is the one
//! attribute that every adapter passes on to its manager. Each request carries the SM_Key.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mad_io::Failure;
use mad_wire::smp::SmInfo;
use mad_wire::{Class, Key, Layout, Mad, Status, attribute};
use parking_lot::Mutex;
use sm_core::election::Peer;
use sm_core::fabric::FabricView;
use tokio::time::timeout;

use super::{Handles, peers};
use crate::blocking::blocking;
use crate::policy::Offer;
use crate::state::FILE_LIMIT;

const PIECE: usize = 56;
const PIECES_IN_FLIGHT: usize = 4;
/// The messages that other managers may still be in the middle of.
const KEPT: usize = 4;
const LONGEST_TRANSFER: Duration = Duration::from_secs(60);
/// How often a piece is asked for again, after the retries of its own request.
const MOST_FAILURES: usize = 16;

attribute! {
    /// It has the SM_Key where SMInfo has it, and its magic where a `Hello` has its own.
    struct Request {
         64 + 64 => sm_key: Key,
        192 + 32 => magic: u32,
        /// The stamp of the history that the sender has.
        256 + 64 => since: u64,
        /// 0 asks for a new message.
        320 + 32 => message: u32,
        352 + 32 => piece: u32,
    }
}

attribute! {
    struct Piece {
          0 +  32 => message: u32,
         32 +  32 => total_len: u32,
         64 + 448 => bytes: [u8; PIECE],
    }
}

const MAGIC: u32 = u32::from_be_bytes(*b"rsmP");

/// The messages that were last asked for, newest first.
#[derive(Default)]
pub(crate) struct Outbox(Mutex<VecDeque<(u32, Arc<[u8]>)>>);

pub(super) fn is_request(mad: &Mad) -> bool {
    mad.attribute::<Request>().magic == MAGIC
}

/// `has_m_key` says whether the request has passed the M_Key's check.
pub(super) fn answer(handles: &Handles, mad: &Mad, has_m_key: bool) -> Mad {
    let request = mad.attribute::<Request>();
    let sm_key = handles.config().keys.sm_key;
    let is_trusted = has_m_key && (sm_key == Key(0) || request.sm_key == sm_key);
    let piece = if is_trusted && handles.settings.shared().is_shared() { piece(handles, &request) } else { None };
    let mut reply = mad.response(if piece.is_some() { Status::OK } else { Status::INVALID_FIELD });
    piece.unwrap_or_default().encode(reply.data_mut());
    reply
}

fn piece(handles: &Handles, request: &Request) -> Option<Piece> {
    let mut messages = handles.outbox.0.lock();
    let mut message = request.message;
    if message == 0 {
        message = fastrand::u32(1..);
        messages.truncate(KEPT - 1);
        messages.push_front((message, handles.settings.shared().message_since(request.since).into()));
    }
    let (_, whole) = messages.iter().find(|(number, _)| *number == message)?;
    let mut piece = Piece { message, total_len: whole.len() as u32, ..Piece::default() };
    for (to, from) in piece.bytes.iter_mut().zip(whole.get((request.piece as usize).checked_mul(PIECE)?..)?) {
        *to = *from;
    }
    Some(piece)
}

/// Reads the policy of a trusted manager that shares one. `digest` is from its SMInfo.
pub(super) async fn fetch(handles: &Handles, view: FabricView, peer: &Peer, digest: u64) -> Result<Offer, String> {
    let standing = handles.settings.shared().local_policy();
    let bytes = timeout(LONGEST_TRANSFER, read(handles, view, peer, standing.history.stamp())).await;
    let bytes = bytes.map_err(|_| "it takes too long")??;
    let from = peer.guid;
    blocking(move || Offer::read(&bytes, &standing.history, from, digest)).await
}

async fn read(handles: &Handles, mut view: FabricView, peer: &Peer, since: u64) -> Result<Vec<u8>, String> {
    let sm_key = handles.config().keys.sm_key;
    let request = |message, piece: usize| {
        let request = Request { sm_key, magic: MAGIC, since, message, piece: piece as u32 };
        Mad::get::<SmInfo>(Class::SubnDirected, 0).with(&request)
    };
    let keys = peers::keys_to_try(handles, &view);
    let mut opened = Err(Failure::Silent);
    for &key in keys.iter().cycle().take(peers::ROUTES.max(keys.len())) {
        opened = peers::request(handles, &view, peer.port, key, request(0, 0), None).await.map(|reply| (key, reply));
        if opened.is_ok() {
            break;
        }
        view.detour([peer.port]);
    }
    let (key, reply) = opened.map_err(|failure| failure.to_string())?;
    let first: Piece = reply.attribute();
    if u64::from(first.total_len) > FILE_LIMIT {
        return Err(format!("it is larger than {} MiB", FILE_LIMIT >> 20));
    }
    let packet = |number| peers::packet(&view, peer.port, key, request(first.message, number));
    let mut pieces = vec![first.bytes];
    let numbers = 1..(first.total_len as usize).div_ceil(PIECE);
    let mut requests = numbers.clone().filter_map(|number| Some((number, peer.port.node.0, packet(number)?)));
    let mut batch = handles.client.batch(PIECES_IN_FLIGHT);
    let mut failures = 0;
    while let Some((number, reply)) = batch.next_from(&mut requests).await {
        match (reply, packet(number)) {
            (Ok(reply), _) => {
                pieces.resize(pieces.len().max(number + 1), [0; PIECE]);
                pieces[number] = reply.attribute::<Piece>().bytes;
            }
            (Err(Failure::Silent), Some(again)) if failures < MOST_FAILURES => {
                failures += 1;
                batch.push(number, peer.port.node.0, again);
            }
            (Err(failure), _) => return Err(failure.to_string()),
        }
    }
    let mut bytes = pieces.into_flattened();
    bytes.truncate(first.total_len as usize);
    Ok(bytes)
}
