//! The tasks of the subnet administrator (SA). `sm_core::sa` works out the answers, and this does the I/O round them.
//!
//! `dispatcher` takes requests and replies to them. `term` keeps the registry in step with the snapshot, and saves it.
//! `notices` sends Reports to subscribers, and `guid_tables` writes alias GUIDs to the ports.

mod dispatcher;
mod guid_tables;
mod handles;
mod listings;
mod notices;
mod queue;
mod rate_limit;
mod refusals;
mod stats;
mod term;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mad_io::Client;
use mad_wire::Lid;
use parking_lot::{Mutex, RwLock};
use sm_core::sa::AliasIndex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub(crate) use handles::{Members, SaControl, SaStatus};
pub use listings::{GroupMember, MulticastGroup, RefusedJoin, SaStats};
pub(crate) use term::TermStart;

use crate::events::Events;
use crate::published::Published;
use crate::sender::Smps;
use crate::state::Store;

/// The subnet administrator: the state that its tasks share.
///
/// After [`Sa::start`] it follows the published snapshot, and answers requests while that has a plan. Other tasks reach
/// it through [`SaControl`], [`Members`] and [`SaStatus`].
pub(crate) struct Sa {
    client: Client,
    smps: Smps,
    published: Published,
    store: Store,
    events: Events,
    /// Only while this manager is master.
    term: RwLock<Option<term::Term>>,
    /// The term's registry keeps it up to date.
    aliases: AliasIndex,
    guid_tables: guid_tables::GuidTables,
    /// The MLIDs whose trees are behind their members.
    stale_trees: Mutex<BTreeSet<Lid>>,
    trees_wanted: Notify,
    save_wanted: Notify,
    /// Held from reading the registry until it is in the store, so that an older copy never lands last.
    saving: Mutex<()>,
    dispatcher: dispatcher::Dispatcher,
    notices: notices::Outbox,
    refusals: Mutex<refusals::Refusals>,
    stats: Mutex<stats::Stats>,
}

impl Sa {
    pub fn new(client: Client, smps: Smps, published: Published, store: Store, events: Events) -> Arc<Sa> {
        Arc::new(Sa {
            client,
            smps,
            published,
            store,
            events,
            term: RwLock::default(),
            aliases: AliasIndex::default(),
            guid_tables: Default::default(),
            stale_trees: Mutex::default(),
            trees_wanted: Notify::new(),
            save_wanted: Notify::new(),
            saving: Mutex::default(),
            dispatcher: Default::default(),
            notices: Default::default(),
            refusals: Mutex::default(),
            stats: Mutex::default(),
        })
    }

    /// Takes requests from now on, and starts the tasks that serve them.
    pub fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        dispatcher::open(self, tasks);
        tasks.spawn(term::follow(self.clone()));
        tasks.spawn(term::keep_saved(self.clone()));
        tasks.spawn(guid_tables::program(self.clone()));
        tasks.spawn(notices::deliver(self.clone()));
    }

    pub fn control(self: &Arc<Self>) -> SaControl {
        SaControl(self.clone())
    }

    pub fn members(self: &Arc<Self>) -> Members {
        Members(self.clone())
    }

    pub fn status(self: &Arc<Self>) -> SaStatus {
        SaStatus(self.clone())
    }

    /// The time since 1970, which no change of the system's clock moves while the manager runs.
    fn now(&self) -> Duration {
        self.published.started().as_duration().unsigned_abs() + self.published.start_instant().elapsed()
    }
}
