//! The policy's side of a [`transfer`](super::transfer): offering the changes that another manager lacks, and fetching
//! those that this one lacks.

use std::collections::VecDeque;

use mad_wire::attribute;
use parking_lot::Mutex;
use sm_core::election::Peer;
use sm_core::fabric::FabricView;

use super::transfer::{Descriptor, Limits, MAGIC, Question, Reader};
use super::{Handles, peers};
use crate::blocking::blocking;
use crate::document::Document;
use crate::policy::Offer;
use crate::state::FILE_LIMIT;

/// How many documents are kept for managers that may still be in the middle of them.
const KEPT: usize = 4;
const MOST_LOST_PIECES: usize = 16;

attribute! {
    /// The answer to [`Question::Policy`].
    pub(super) struct Summary {
          0 + 96 => changes: Descriptor,
        192 + 32 => magic: u32,
    }
}

/// The documents that were last asked for, newest first. Each is made for one reader's stamp, and is kept so that an
/// edit does not interrupt that reader.
#[derive(Default)]
pub(crate) struct Outbox(Mutex<VecDeque<Document>>);

/// Makes the document for a manager whose history has the stamp `since`. It gives `None` if the policy is not shared.
pub(super) fn summary(handles: &Handles, since: u64) -> Option<Summary> {
    let shared = handles.settings.shared();
    if !shared.is_shared() {
        return None;
    }
    let document = Document::new(shared.message_since(since));
    let changes = Descriptor::of(&document);
    let mut kept = handles.outbox.0.lock();
    kept.retain(|other| other.digest != document.digest);
    kept.truncate(KEPT - 1);
    kept.push_front(document);
    Some(Summary { changes, magic: MAGIC })
}

/// The document that has this digest, if it is still kept.
pub(super) fn document(handles: &Handles, digest: u64) -> Option<Document> {
    if !handles.settings.shared().is_shared() {
        return None;
    }
    handles.outbox.0.lock().iter().find(|document| document.digest == digest).cloned()
}

/// Reads the policy of a trusted manager that shares one. `digest` is from its SMInfo.
pub(super) async fn fetch(handles: &Handles, view: FabricView, peer: &Peer, digest: u64) -> Result<Offer, String> {
    let local_policy = handles.settings.shared().local_policy();
    let question = Question::Policy { since: local_policy.history.stamp() };
    // A new master that cannot read this is left in doubt, so every route and every M_Key is tried.
    let tries = peers::ROUTES.max(peers::keys_to_try(handles, &view).len());
    let limits = Limits { longest_document: FILE_LIMIT, tries, lost_pieces: MOST_LOST_PIECES };
    let (reader, summary) = Reader::open::<Summary>(handles, view, peer.port, question, limits).await?;
    let changes = reader.read(summary.changes).await?;
    let from = peer.guid;
    blocking(move || Offer::read(&changes.bytes, &local_policy.history, from, digest)).await
}
