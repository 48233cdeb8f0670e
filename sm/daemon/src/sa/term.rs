//! The registry during one term as master: loading it, keeping it in step with the snapshot, and saving it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Guid;
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::sa::{Changes, Registry, Saved};
use tokio::time::{Instant, sleep, timeout};

use super::Sa;
use crate::blocking::blocking;
use crate::events::Event;

/// A change is saved after this long, together with those that follow it.
const GATHER: Duration = Duration::from_millis(50);
/// The least time between the end of one save and the wait for the next.
const PAUSE: Duration = Duration::from_millis(200);
/// How often old refusals, and services whose leases have ended, are forgotten.
const FORGET_EVERY: Duration = Duration::from_secs(10);

/// How a term began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TermStart {
    pub time: Instant,
    /// Hosts were Active already, so the switches may be serving groups.
    pub was_live: bool,
    /// The saved registry does not vouch that the multicast tables are empty.
    pub may_hold_entries: bool,
}

/// What the SA has from the moment that this manager is master with a plan, until it no longer is. [`catch_up`] begins
/// and ends it.
pub(super) struct Term {
    pub start: TermStart,
    /// The snapshot that the registry is in step with.
    pub snapshot: Arc<Snapshot>,
    pub registry: Registry,
    to_reregister: BTreeSet<Guid>,
}

impl Term {
    fn begin(sa: &Sa, snapshot: Arc<Snapshot>, changes: &mut Changes) -> Term {
        let saved: Option<Saved> = sa.store.load();
        let registry = Registry::new(saved.as_ref(), &snapshot, sa.aliases.clone(), sa.now(), changes);
        let was_live = snapshot.fabric.end_ports().any(|(_, node, port)| !node.is_switch() && port.is_active());
        let may_hold_entries = if saved.is_some() { !changes.mlids.is_empty() } else { was_live };
        let start = TermStart { time: Instant::now(), was_live, may_hold_entries };
        Term { start, snapshot, registry, to_reregister: BTreeSet::new() }
    }

    /// Sets in motion all that follows from a change.
    pub(super) fn act_on(&mut self, sa: &Sa, changes: Changes) {
        if changes.unsaved {
            sa.save_wanted.notify_one();
        }
        if !changes.mlids.is_empty() {
            sa.stale_trees.lock().extend(changes.mlids);
            sa.trees_wanted.notify_one();
        }
        if self.registry.has_subscribers() {
            sa.notices.post(changes.notices);
        }
        for outcome in changes.join_outcomes {
            sa.refusals.lock().note(&sa.events, &self.snapshot, outcome);
        }
        sa.guid_tables.post(changes.guid_blocks);
        sa.guid_tables.log(&sa.events, &self.snapshot, changes.alias_refusals);
        self.to_reregister.extend(changes.to_reregister);
        if let Some(&first) = changes.without_mlid.first() {
            sa.events.record(Event::NoMlid { groups: changes.without_mlid.len(), first });
        }
    }
}

/// Brings the term in step with the latest snapshot. Whatever changes the registry does this first, so that a join that
/// came after a port's restart is never taken for one that came before it.
pub(super) fn catch_up<'a>(sa: &Sa, term: &'a mut Option<Term>) -> Option<&'a mut Term> {
    let snapshot = sa.published.snapshot();
    let mut changes = Changes::default();
    if term.as_ref().is_some_and(|term| Arc::ptr_eq(&term.snapshot, &snapshot)) {
        return term.as_mut();
    }
    match term {
        _ if snapshot.plan.is_none() => *term = None,
        Some(term) => {
            term.registry.follow(&snapshot, &mut changes);
            term.snapshot = snapshot.clone();
        }
        None => *term = Some(Term::begin(sa, snapshot.clone(), &mut changes)),
    }
    sa.refusals.lock().follow(&snapshot);
    let term = term.as_mut()?;
    term.act_on(sa, changes);
    Some(term)
}

/// The ports whose groups have changed under them. The manager tells them to register again.
pub(super) fn take_ports_to_reregister(sa: &Sa) -> Vec<PortId> {
    let mut term = sa.term.write();
    let Some(term) = catch_up(sa, &mut term) else { return Vec::new() };
    std::mem::take(&mut term.to_reregister).into_iter().filter_map(|guid| term.snapshot.by_guid(guid)).collect()
}

pub(super) async fn follow(sa: Arc<Sa>) {
    let mut snapshots = sa.published.watch_snapshot();
    loop {
        if let Some(term) = catch_up(&sa, &mut sa.term.write()) {
            let mut changes = Changes::default();
            term.registry.expire(sa.now(), &mut changes);
            term.act_on(&sa, changes);
        }
        sa.refusals.lock().expire();
        // An SA that gets no requests must not keep an old snapshot in memory.
        sa.dispatcher.routes_of(sa.published.snapshot());
        let _ = timeout(FORGET_EVERY, snapshots.changed()).await;
    }
}

pub(super) async fn keep_saved(sa: Arc<Sa>) {
    loop {
        sa.save_wanted.notified().await;
        sleep(GATHER).await;
        let saver = sa.clone();
        let began = Instant::now();
        blocking(move || save_now(&saver)).await;
        sleep(PAUSE.max(began.elapsed() * 10)).await;
    }
}

/// Puts the registry in the store now, rather than with the next batch.
pub(super) fn save_now(sa: &Sa) {
    let _saving = sa.saving.lock();
    let saved = sa.term.read().as_ref().map(|term| Saved::of(&term.registry));
    // Once another manager is master, the store holds a copy of that one's registry.
    if let Some(saved) = saved
        && sa.published.snapshot().plan.is_some()
    {
        sa.store.save(&saved);
    }
}
