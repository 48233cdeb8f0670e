//! Keeping the managers' tokens the same, and learning where each serves HTTP.
//!
//! Whatever its role, each manager asks the others for a summary, and merges what differs. It reads that in a
//! [`transfer`](super::transfer).

use std::convert::Infallible;
use std::time::Duration;

use mad_wire::attribute;
use mad_wire::smp::SmState;
use sm_api::TokenLag;
use sm_core::election::Peer;
use sm_core::fabric::FabricView;
use tokio::time::{Instant, sleep, timeout};

use super::Handles;
use super::transfer::{Descriptor, Limits, MAGIC, Question, Reader};
use crate::document::Document;
use crate::published::Mode;

/// The size is twice what the limits on tokens allow one manager. The tries are few, because a silent manager holds up
/// the round, and the next round asks it again.
const LIMITS: Limits = Limits { longest_document: 1 << 20, tries: 2, lost_pieces: 4 };
const INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// How long a command waits for each of the others.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);

attribute! {
    /// The answer to [`Question::Tokens`].
    pub(super) struct Summary {
          0 + 96 => tokens: Descriptor,
         96 + 96 => endpoint: Descriptor,
        192 + 32 => magic: u32,
        /// The digest of the tokens that the manager has on its disk.
        256 + 64 => saved_tokens: u64,
    }
}

/// Answers a manager whose own tokens have the digest `theirs`. If these differ, this manager asks in turn at once.
pub(super) fn summary(handles: &Handles, theirs: u64) -> Summary {
    let access = &handles.access;
    let tokens = Descriptor::of(&access.tokens.document());
    if theirs != tokens.digest {
        access.news.notify_one();
    }
    let endpoint = Descriptor::of(&access.endpoint_document());
    Summary { tokens, endpoint, magic: MAGIC, saved_tokens: access.tokens.saved_digest() }
}

/// The document that has this digest. One that has changed meanwhile is gone, and its reader starts again.
pub(super) fn document(handles: &Handles, digest: u64) -> Option<Document> {
    let documents = [handles.access.tokens.document(), handles.access.endpoint_document()];
    documents.into_iter().find(|document| document.digest == digest)
}

/// Takes in what another manager has. True if that one has all of this one's tokens on its disk.
async fn exchange(handles: &Handles, view: FabricView, peer: &Peer) -> Result<bool, String> {
    let access = &handles.access;
    let question = Question::Tokens { digest: access.tokens.document().digest };
    let (reader, summary) = Reader::open::<Summary>(handles, view, peer.port, question, LIMITS).await?;
    if summary.tokens.digest != access.tokens.document().digest {
        access.tokens.merge(&reader.read(summary.tokens).await?.bytes)?;
    }
    access.note_read(peer.guid);
    let known = access.endpoints.lock().get(&peer.guid).map(|(digest, _)| *digest);
    if known != Some(summary.endpoint.digest) {
        let document = reader.read(summary.endpoint).await?;
        let endpoint = serde_json::from_slice(&document.bytes).unwrap_or_default();
        access.endpoints.lock().insert(peer.guid, (document.digest, endpoint));
    }
    Ok(summary.saved_tokens == access.tokens.document().digest)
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
            has_read_all &= exchange(handles, snapshot.view(), peer).await.is_ok();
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
        let view = handles.snapshot().view();
        match exchange(handles, view, peer).await {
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
