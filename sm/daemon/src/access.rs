//! What the manager knows of access over HTTP: the tokens, its own server, and the other managers' servers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use mad_wire::Guid;
use parking_lot::Mutex;
use rsm_text::Diagnostic;
use serde::{Deserialize, Serialize};
use sm_api::HttpStatus;
use sm_config::Config;
use tokio::sync::Notify;

use crate::document::Document;
use crate::policy::{Managers, SharedPolicy};
use crate::state::{Store, Stored};
use crate::tokens::Tokens;

/// The HTTP server, as far as the manager has to know it.
pub trait HttpServer: Send + Sync {
    fn endpoint(&self) -> Endpoint;

    /// Why the configured certificate is not in use.
    fn trouble(&self) -> Option<String>;

    /// Reads the certificate again, and gives warnings. It blocks.
    fn reload(&self, config: &Config) -> Vec<Diagnostic>;
}

/// Where a manager serves HTTP, as it tells the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub http: HttpStatus,
    /// The kernel's boot ID, which shows whether a loopback address means the same to two managers.
    pub machine: String,
}

/// Whether another manager may have revoked tokens while this one was down.
///
/// It begins with the doubt about the partitions, but an edit ends that one and must not bring a token back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Doubt {
    #[default]
    None,
    /// The manager with this port GUID was master, and its tokens have not been read since.
    Open(Guid),
    /// They have been, or root has confirmed this manager's. The doubt about the partitions may go on.
    Settled(Guid),
}

/// What this manager knows of the others' tokens. It is not shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct SyncState {
    /// The policy's list of managers will not do, since it forgets them after a month.
    has_met_others: bool,
    doubt: Doubt,
}

impl Stored for SyncState {
    const FILE: &'static str = "tokens-standing.json";
    const VERSION: u32 = 1;
}

/// Shared by the control handlers, the reloader, and the manager, which exchanges it with the other managers.
pub(crate) struct Access {
    pub tokens: Tokens,
    pub server: OnceLock<Arc<dyn HttpServer>>,
    /// By port GUID, with the digest of each.
    pub endpoints: Mutex<BTreeMap<Guid, (u64, Option<Endpoint>)>>,
    /// Another manager has shown other tokens than this one's.
    pub news: Notify,
    /// Whether this manager has read the tokens of all others in reach since it started.
    has_caught_up: AtomicBool,
    sync_state: Mutex<SyncState>,
    store: Store,
}

impl Access {
    pub fn new(store: Store) -> Arc<Access> {
        Arc::new(Access {
            tokens: Tokens::open(store.clone()),
            sync_state: Mutex::new(store.load().unwrap_or_default()),
            store,
            server: OnceLock::new(),
            endpoints: Mutex::default(),
            news: Notify::new(),
            has_caught_up: AtomicBool::new(false),
        })
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        self.server.get().map(|server| server.endpoint())
    }

    pub fn endpoint_document(&self) -> Document {
        Document::of(&self.endpoint())
    }

    /// Whether this manager has just started, and has yet to ask the others for their tokens.
    pub fn is_catching_up(&self) -> bool {
        !self.has_caught_up.load(Ordering::Relaxed) && self.sync_state.lock().has_met_others
    }

    pub fn note_caught_up(&self) {
        self.has_caught_up.store(true, Ordering::Relaxed);
    }

    fn update(&self, change: impl FnOnce(&mut SyncState)) -> SyncState {
        let mut sync_state = self.sync_state.lock();
        let before = *sync_state;
        change(&mut sync_state);
        if *sync_state != before {
            self.store.save(&*sync_state);
        }
        *sync_state
    }

    /// Brings the doubt up to date with that about the partitions. It gives the manager that may have revoked tokens
    /// of which this one knows nothing.
    pub fn update_doubt(&self, policy: &SharedPolicy) -> Option<Guid> {
        if self.tokens.is_unused() {
            // There is none to revoke.
            self.confirm(policy);
            return None;
        }
        let absent_master = policy.awaited().map(|awaited| awaited.manager);
        let sync_state = self.update(|sync_state| {
            sync_state.doubt = match (sync_state.doubt, absent_master) {
                (Doubt::Open(manager), _) => Doubt::Open(manager),
                (Doubt::Settled(manager), Some(absent)) if manager == absent => Doubt::Settled(manager),
                (_, Some(absent)) => Doubt::Open(absent),
                (_, None) => Doubt::None,
            }
        });
        if let Doubt::Open(manager) = sync_state.doubt { Some(manager) } else { None }
    }

    /// Takes this manager's tokens as they are.
    pub fn confirm(&self, policy: &SharedPolicy) {
        let doubt = policy.awaited().map_or(Doubt::None, |awaited| Doubt::Settled(awaited.manager));
        self.update(|sync_state| sync_state.doubt = doubt);
    }

    /// Notes that this manager has merged the tokens of another.
    pub fn note_read(&self, other: Guid) {
        self.update(|sync_state| {
            sync_state.has_met_others = true;
            if let Doubt::Open(manager) = sync_state.doubt
                && (manager == other || manager == Managers::UNKNOWN)
            {
                sync_state.doubt = Doubt::Settled(manager);
            }
        });
    }

    /// Why the tokens from before this start are not taken, and what to do.
    pub fn doubt(&self, policy: &SharedPolicy) -> Option<(String, &'static str)> {
        let manager = self.update_doubt(policy)?;
        let name = policy.managers().name_of(manager);
        let cause = format!("the manager on {name} has been master, is away, and may have revoked tokens");
        Some((cause, "Start that manager. Or revoke here what it has revoked, and run `rsmctl token confirm`."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_of_version_1_opens() {
        let store = Store::default();
        store.put(SyncState::FILE, include_bytes!("../tests/state-v1/tokens-standing.json")[..].into());
        assert_eq!(store.load(), Some(SyncState { has_met_others: true, doubt: Doubt::Open(Guid(0x11)) }));
    }
}
