//! What the other tasks can do with the SA. Each gets the handle for its own needs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::Lid;
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::sa::Registry;

use super::listings::describe;
use super::term::{self, TermStart, catch_up};
use super::{MulticastGroup, RefusedJoin, Sa, SaStats};

/// The manager's handle.
#[derive(Clone)]
pub(crate) struct SaControl(pub(super) Arc<Sa>);

impl SaControl {
    /// Puts the registry in the store now, so that a successor can copy all of it.
    pub fn save_now(&self) {
        term::save_now(&self.0);
    }

    /// The ports whose groups have changed under them since the last call. They need ClientReregister.
    pub fn take_ports_to_reregister(&self) -> Vec<PortId> {
        term::take_ports_to_reregister(&self.0)
    }
}

/// The multicast task's handle: who is in which group, and which groups have changed.
pub(crate) struct Members(pub(super) Arc<Sa>);

impl Members {
    /// How this manager's term as master began, or `None` if it is not master.
    pub fn term_start(&self) -> Option<TermStart> {
        catch_up(&self.0, &mut self.0.term.write()).map(|term| term.start)
    }

    /// Shows `look` the registry and the snapshot that it is in step with, or gives `None` if the term that began
    /// with `start` has ended. Joins wait meanwhile.
    pub fn read<T>(&self, start: TermStart, look: impl FnOnce(&Arc<Snapshot>, &Registry) -> T) -> Option<T> {
        let mut term = self.0.term.write();
        let term = catch_up(&self.0, &mut term)?;
        if term.start != start {
            return None;
        }
        Some(look(&term.snapshot, &term.registry))
    }

    /// Waits until the members of some MLID have changed.
    pub async fn changed(&self) {
        self.0.trees_wanted.notified().await;
    }

    /// The MLIDs whose members have changed since the last call.
    pub fn take_changed(&self) -> BTreeSet<Lid> {
        std::mem::take(&mut *self.0.stale_trees.lock())
    }
}

/// A read-only handle, for the control socket and the metrics.
#[derive(Clone)]
pub(crate) struct SaStatus(pub(super) Arc<Sa>);

impl SaStatus {
    /// By MGID. There are none unless this manager is master.
    pub fn multicast_groups(&self) -> Vec<MulticastGroup> {
        let term = self.0.term.read();
        term.iter().flat_map(|term| term.registry.groups().map(|group| describe(group, &term.snapshot))).collect()
    }

    /// Newest first.
    pub fn refused_joins(&self) -> Vec<RefusedJoin> {
        let mut refused: Vec<_> = self.0.refusals.lock().iter().cloned().collect();
        refused.sort_by_key(|refused| Reverse(refused.time));
        refused
    }

    /// The ports that do not take the alias GUIDs which they were granted.
    pub fn ports_without_their_aliases(&self) -> Vec<PortId> {
        let term = self.0.term.read();
        let Some(term) = &*term else { return Vec::new() };
        term.registry.ports_without_their_aliases().filter_map(|guid| term.snapshot.by_guid(guid)).collect()
    }

    pub fn stats(&self) -> SaStats {
        let mut stats = self.0.stats.lock().summary();
        stats.queued = self.0.dispatcher.queued();
        if let Some(term) = &*self.0.term.read() {
            stats.groups = term.registry.groups().len();
            stats.memberships = term.registry.membership_count();
            stats.services = term.registry.service_count();
            stats.subscriptions = term.registry.subscription_count();
        }
        stats
    }
}
