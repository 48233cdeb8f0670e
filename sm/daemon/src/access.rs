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

use crate::state::Store;
use crate::tokens::{Document, Tokens};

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

/// Shared by the control handlers, the reloader, and the manager, which exchanges it with the other managers.
pub(crate) struct Access {
    pub tokens: Tokens,
    pub server: OnceLock<Arc<dyn HttpServer>>,
    /// By port GUID, with the digest of each.
    pub endpoints: Mutex<BTreeMap<Guid, (u64, Option<Endpoint>)>>,
    /// Another manager has shown other tokens than this one's.
    pub news: Notify,
    has_caught_up: AtomicBool,
}

impl Access {
    pub fn new(store: Store) -> Arc<Access> {
        Arc::new(Access {
            tokens: Tokens::open(store),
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

    /// Whether this manager has read the tokens of all others in reach since it started.
    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(Ordering::Relaxed)
    }

    pub fn note_caught_up(&self) {
        self.has_caught_up.store(true, Ordering::Relaxed);
    }
}
