//! Keeping the managers' tokens the same, and learning where each serves HTTP.
//!
//! Whatever its role, each manager asks the others for a summary, and reads and merges what differs. As with the
//! policy, the questions are Gets of SMInfo that carry the SM_Key. Release 0.1.0 is never asked.

use std::convert::Infallible;
use std::time::Duration;

use mad_wire::smp::{SmInfo, SmState};
use mad_wire::{Class, Key, Layout, Mad, Status, attribute};
use sm_api::TokenLag;
use sm_core::election::Peer;
use sm_core::fabric::FabricView;
use tokio::time::{Instant, sleep, timeout};

use super::{Handles, peers};
use crate::published::Mode;
use crate::tokens::Document;

const MAGIC: u32 = u32::from_be_bytes(*b"rsmT");
const PIECE: usize = 64;
/// Twice what the limits on tokens allow one manager.
const LONGEST_DOCUMENT: u32 = 1 << 20;
const INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// How long a command waits for each of the others.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);

attribute! {
    /// It has the SM_Key where SMInfo has it, and its magic where a `Hello` has its own.
    struct Request {
         64 + 64 => sm_key: Key,
        192 + 32 => magic: u32,
        /// The digest of the sender's tokens.
        256 + 64 => tokens: u64,
        /// The digest of the document that a piece is wanted of. 0 asks for the summary.
        320 + 64 => document: u64,
        384 + 32 => piece: u32,
    }
}

attribute! {
    /// The digests and lengths of a manager's documents.
    struct Summary {
          0 + 64 => tokens: u64,
        /// The digest of the tokens that it has on its disk.
         64 + 64 => saved_tokens: u64,
        128 + 64 => endpoint: u64,
        192 + 32 => magic: u32,
        224 + 32 => tokens_len: u32,
        256 + 32 => endpoint_len: u32,
    }
}

attribute! {
    struct Piece {
        0 + 512 => bytes: [u8; PIECE],
    }
}

pub(super) fn is_request(mad: &Mad) -> bool {
    mad.attribute::<Request>().magic == MAGIC
}

/// `has_m_key` says whether the request has passed the M_Key's check.
pub(super) fn answer(handles: &Handles, mad: &Mad, has_m_key: bool) -> Mad {
    let request: Request = mad.attribute();
    let sm_key = handles.config().keys.sm_key;
    if !has_m_key || (sm_key != Key(0) && request.sm_key != sm_key) {
        return mad.response(Status::INVALID_FIELD);
    }
    let tokens = handles.access.tokens.document();
    let endpoint = handles.access.endpoint_document();
    let mut reply = mad.response(Status::OK);
    reply.data_mut().fill(0);
    if request.document == 0 {
        if request.tokens != tokens.digest {
            handles.access.news.notify_one();
        }
        let summary = Summary {
            tokens: tokens.digest,
            saved_tokens: handles.access.tokens.saved_digest(),
            endpoint: endpoint.digest,
            magic: MAGIC,
            tokens_len: tokens.bytes.len() as u32,
            endpoint_len: endpoint.bytes.len() as u32,
        };
        summary.encode(reply.data_mut());
        return reply;
    }
    // A document that has changed meanwhile is gone, and the other manager starts again.
    let document = [&tokens, &endpoint].into_iter().find(|document| document.digest == request.document);
    let Some(bytes) = document.and_then(|document| document.bytes.chunks(PIECE).nth(request.piece as usize)) else {
        return mad.response(Status::INVALID_FIELD);
    };
    let mut piece = Piece::default();
    piece.bytes[..bytes.len()].copy_from_slice(bytes);
    piece.encode(reply.data_mut());
    reply
}

/// One exchange with another manager.
struct Exchange<'a> {
    handles: &'a Handles,
    peer: &'a Peer,
    view: FabricView,
}

impl Exchange<'_> {
    async fn ask(&mut self, document: u64, piece: usize) -> Result<Mad, String> {
        let request = Request {
            sm_key: self.handles.config().keys.sm_key,
            magic: MAGIC,
            tokens: self.handles.access.tokens.document().digest,
            document,
            piece: piece as u32,
        };
        let keys = peers::keys_to_try(self.handles, &self.view);
        for &key in keys.iter().cycle().take(2) {
            let mad = Mad::get::<SmInfo>(Class::SubnDirected, 0).with(&request);
            if let Ok(reply) = peers::request(self.handles, &self.view, self.peer.port, key, mad, None).await {
                return Ok(reply);
            }
            self.view.detour([self.peer.port]);
        }
        Err("it does not answer".into())
    }

    async fn read(&mut self, digest: u64, len: u32) -> Result<Document, String> {
        if len > LONGEST_DOCUMENT {
            return Err("it has too many tokens".into());
        }
        let mut bytes = Vec::new();
        for piece in 0..(len as usize).div_ceil(PIECE) {
            bytes.extend(self.ask(digest, piece).await?.attribute::<Piece>().bytes);
        }
        bytes.truncate(len as usize);
        let document = Document::new(bytes);
        if document.digest == digest { Ok(document) } else { Err("what it sent is damaged".into()) }
    }

    /// Takes in what the other manager has. True if that one has all of this one's on its disk.
    async fn run(mut self) -> Result<bool, String> {
        let access = &self.handles.access;
        let summary: Summary = self.ask(0, 0).await?.attribute();
        if summary.magic != MAGIC {
            return Err("it runs an rsm that knows no tokens".into());
        }
        if summary.tokens != access.tokens.document().digest {
            access.tokens.merge(&self.read(summary.tokens, summary.tokens_len).await?.bytes)?;
        }
        access.note_read(self.peer.guid);
        let known = access.endpoints.lock().get(&self.peer.guid).map(|(digest, _)| *digest);
        if known != Some(summary.endpoint) {
            let document = self.read(summary.endpoint, summary.endpoint_len).await?;
            let endpoint = serde_json::from_slice(&document.bytes).unwrap_or_default();
            access.endpoints.lock().insert(self.peer.guid, (summary.endpoint, endpoint));
        }
        Ok(summary.saved_tokens == access.tokens.document().digest)
    }
}

/// Why a manager cannot be asked for its tokens.
fn why_not_asked(handles: &Handles, peer: &Peer) -> Option<&'static str> {
    let Some(claim) = peer.claim else { return Some("it does not answer") };
    match claim.hello {
        _ if !handles.claim().trusts(&claim) => Some("it has another SM_Key or M_Key"),
        None => Some("it is not rsm, and takes no token"),
        // The release that first shared its policy is the first with tokens.
        Some(hello) if !hello.shares_policy() => Some("it runs an earlier rsm, which takes no token"),
        Some(_) => None,
    }
}

/// Asks the others for as long as the manager runs. One that has no tokens and no server asks only when it is asked.
pub(super) async fn keep_in_step(handles: &Handles) -> Infallible {
    let access = &handles.access;
    if handles.mode != Mode::Manage {
        return std::future::pending().await;
    }
    loop {
        if access.server.get().is_none() && access.tokens.is_unused() {
            access.news.notified().await;
        }
        let knows_peers = handles.published.last_sweep().is_some() && handles.state() != SmState::Discovering;
        // This takes note of a doubt, also while no client asks.
        access.update_doubt(handles.settings.shared());
        let snapshot = handles.snapshot();
        let mut has_read_all = true;
        for peer in snapshot.peers.iter().filter(|peer| why_not_asked(handles, peer).is_none()) {
            has_read_all &= Exchange { handles, peer, view: snapshot.view() }.run().await.is_ok();
        }
        drop(snapshot);
        if knows_peers && has_read_all {
            access.note_caught_up();
        }
        // The store reports a disk that fails, and the next round tries again.
        let _ = access.tokens.save().await;
        sleep(SHORTEST_INTERVAL).await;
        if handles.published.last_sweep().is_some() {
            let _ = timeout(INTERVAL, access.news.notified()).await;
        }
    }
}

async fn await_peer(handles: &Handles, peer: &Peer) -> Result<(), String> {
    if let Some(reason) = why_not_asked(handles, peer) {
        return Err(reason.into());
    }
    let began = Instant::now();
    loop {
        let outcome = Exchange { handles, peer, view: handles.snapshot().view() }.run().await;
        match outcome {
            Ok(true) => return Ok(()),
            _ if began.elapsed() < PEER_TIMEOUT => sleep(SHORTEST_INTERVAL).await,
            Ok(false) => return Err("it has not copied and saved the tokens yet".into()),
            Err(cause) => return Err(cause),
        }
    }
}

/// Waits until the other managers have this one's tokens on their disks, and lists those that do not, or are away.
pub(super) async fn await_others(handles: &Handles) -> Vec<TokenLag> {
    if handles.mode != Mode::Manage {
        return Vec::new();
    }
    // The loop may be asleep, if this is the first token.
    handles.access.news.notify_one();
    let snapshot = handles.snapshot();
    let mut lags = Vec::new();
    for peer in &snapshot.peers {
        if let Err(reason) = await_peer(handles, peer).await {
            lags.push(TokenLag { name: snapshot.fabric.label(peer.port), port_guid: peer.guid, reason });
        }
    }
    let managers = handles.settings.shared().managers();
    for &port_guid in managers.known.keys() {
        if snapshot.peers.iter().all(|peer| peer.guid != port_guid) {
            let reason = "it is not running, or out of reach".into();
            lags.push(TokenLag { name: managers.name_of(port_guid), port_guid, reason });
        }
    }
    lags
}
