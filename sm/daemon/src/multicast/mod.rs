//! Keeping the switches' multicast tables in line with the groups' members and the cabling.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::MftBlock;
use mad_wire::{Class, Lid, Mad};
use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::fabric::Fabric;
use sm_core::fabric::FabricView;
use sm_core::health::MulticastTrees;
use sm_core::multicast::{Cell, Forwarding};
use sm_core::smp::{Failure, Target};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::blocking::blocking;
use crate::events::{Event, Events, MftFailure};
use crate::published::Published;
use crate::sa::{Members, Start};
use crate::sender::Smps;
use crate::settings::Settings;

/// Joins are gathered for this long after the first, and for [`REST`] after a round that sent something.
const GATHER: Duration = Duration::from_millis(1);
const REST: Duration = Duration::from_millis(20);
/// How long hosts have to join again after a takeover, before the entries that no one has claimed are cleared.
const GRACE: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// Half of a sweep's default, so that both together stay within what a switch's agent holds.
const WINDOW: usize = 32;

/// What the last round found out about the trees, for the doctor. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct MulticastStatus {
    trees: Arc<Mutex<Option<MulticastTrees>>>,
    writes: watch::Sender<()>,
}

impl MulticastStatus {
    /// `None` unless this manager is the master, and has looked at the trees.
    pub fn trees(&self) -> Option<MulticastTrees> {
        self.trees.lock().clone()
    }

    /// It wakes when a round has written to the switches.
    pub fn watch_writes(&self) -> watch::Receiver<()> {
        self.writes.subscribe()
    }

    fn set(&self, trees: Option<MulticastTrees>) {
        *self.trees.lock() = trees;
    }
}

/// All that the multicast task can reach.
pub(crate) struct Handles {
    pub members: Members,
    pub status: MulticastStatus,
    pub published: Published,
    pub settings: Arc<Settings>,
    pub smps: Smps,
    pub events: Events,
}

/// Programs the switches' multicast forwarding tables (MFTs) during one term as master. `serve` runs a round whenever
/// the members or the snapshot change, and each round writes only the blocks that differ.
struct MftProgrammer<'a> {
    handles: &'a Handles,
    start: Start,
    tables: Forwarding,
    /// The snapshot that `tables` follows.
    seen: Option<Arc<Snapshot>>,
    /// Every tree has to be looked at, and not just those whose members changed.
    revise_all: bool,
    rested_at: Instant,
    grace_ends: Option<Instant>,
    retry_at: Option<Instant>,
    backoff: Duration,
}

pub(crate) async fn run(handles: Handles) {
    let mut snapshots = handles.published.watch_snapshot();
    loop {
        match handles.members.term_start() {
            Some(start) => MftProgrammer::new(&handles, start).serve(&mut snapshots).await,
            None => drop(snapshots.changed().await),
        }
        handles.status.set(None);
    }
}

impl<'a> MftProgrammer<'a> {
    fn new(handles: &'a Handles, start: Start) -> Self {
        let mut tables = Forwarding::new(start.was_live);
        if start.may_hold_entries {
            tables.cover(Lid::FIRST_MULTICAST);
        }
        MftProgrammer {
            handles,
            start,
            tables,
            seen: None,
            revise_all: true,
            rested_at: start.time,
            grace_ends: start.was_live.then(|| start.time + GRACE),
            retry_at: None,
            backoff: FIRST_RETRY,
        }
    }

    /// Until the term ends.
    async fn serve(mut self, snapshots: &mut watch::Receiver<Arc<Snapshot>>) {
        while self.round().await.is_some() {
            if self.revise_all {
                continue;
            }
            self.handles.status.set(Some(MulticastTrees {
                may_deadlock: self.tables.mlids_that_may_deadlock().clone(),
                has_failing_switch: self.tables.has_stuck_switches(),
            }));
            if !self.tables.has_stuck_switches() {
                self.retry_at = None;
                self.backoff = FIRST_RETRY;
            } else if self.retry_at.is_none() {
                self.retry_at = Some(Instant::now() + self.backoff);
                self.backoff = (self.backoff * 2).min(LAST_RETRY);
            }
            let joins = async {
                sleep_until(self.rested_at).await;
                self.handles.members.changed().await;
                sleep(GATHER).await;
            };
            tokio::select! {
                _ = snapshots.changed() => {}
                () = joins => {}
                () = until(self.grace_ends) => {
                    self.tables.disinherit();
                    self.grace_ends = None;
                    self.revise_all = true;
                }
                () = until(self.retry_at) => {
                    self.tables.retry();
                    self.retry_at = None;
                    self.revise_all = true;
                }
            }
        }
    }

    async fn round(&mut self) -> Option<()> {
        let (snapshot, top) = self
            .handles
            .members
            .read(self.start, |snapshot, registry| (snapshot.clone(), registry.busy_mlids().next_back()))?;
        if let Some(mlid) = top {
            self.tables.cover(mlid);
        }
        if !self.tables.is_in_use() {
            self.revise_all = false;
            return Some(());
        }
        if !self.seen.replace(snapshot.clone()).is_some_and(|seen| Arc::ptr_eq(&seen, &snapshot)) {
            self.revise_all |= self.tables.follow(&snapshot);
        }
        let mut view = snapshot.view();
        while let unread = self.tables.take_unread()
            && !unread.is_empty()
        {
            self.exchange(&mut view, unread.into_iter().map(|cell| (cell, None))).await;
            self.revise_all = true;
        }

        let mut mlids = self.handles.members.take_changed();
        let revise_all = std::mem::take(&mut self.revise_all);
        mlids.extend(if revise_all { self.tables.held_mlids() } else { BTreeSet::new() });
        let audiences: Vec<_> = self.handles.members.read(self.start, |_, registry| {
            mlids.extend(registry.busy_mlids().filter(|_| revise_all));
            mlids.into_iter().map(|mlid| (mlid, registry.audience(mlid))).collect()
        })?;
        if audiences.is_empty() {
            return Some(());
        }
        // A join that came during the reads can be past them.
        for (mlid, _) in audiences.iter().filter(|(_, audience)| !audience.ports.is_empty()) {
            self.revise_all |= self.tables.cover(*mlid);
        }
        let mut tables = std::mem::take(&mut self.tables);
        let steps;
        (steps, self.tables) = blocking(move || (tables.plan(&audiences), tables)).await;
        for sets in [steps.removals, steps.additions] {
            if !sets.is_empty() && !self.revise_all {
                self.exchange(&mut view, sets.into_iter().map(|(cell, block)| (cell, Some(block)))).await;
                self.rested_at = Instant::now() + REST;
                self.handles.status.writes.send_replace(());
            }
        }
        Some(())
    }

    /// Writes the cells that come with a block, and reads the others. After a failure the trees are planned again.
    async fn exchange(&mut self, view: &mut FabricView, jobs: impl Iterator<Item = (Cell, Option<MftBlock>)> + Send) {
        let window = WINDOW.min(self.handles.settings.config().manager.smps_in_flight);
        let build = |_: &_, (cell, block): &(Cell, Option<MftBlock>)| {
            let class = Class::SubnDirected;
            let modifier = MftBlock::modifier(cell.position, cell.block);
            let mad = block.map_or_else(|| Mad::get::<MftBlock>(class, modifier), |it| Mad::set(class, modifier, &it));
            Some((Target::switch(cell.switch), mad))
        };
        let sender = self.handles.smps.sender_with_window(window);
        let sent = sender.run(view, jobs, build, |fabric, (cell, wanted), result| {
            match (result.map(|reply| reply.attribute::<MftBlock>()), wanted) {
                (Ok(held), None) => self.tables.was_read(cell, held),
                (Ok(held), Some(wanted)) if held == wanted => self.tables.was_written(cell, held),
                (Ok(_), Some(_)) => self.fail(fabric, cell, Some(MftFailure::Mismatch)),
                (Err(Failure::Forbidden), _) => self.fail(fabric, cell, None),
                (Err(failure), _) => self.fail(fabric, cell, Some(MftFailure::Smp(failure))),
            }
        });
        sent.await;
    }

    /// Has the trees make do without the cell's switch. `cause` is `None` if the switch is not to blame.
    fn fail(&mut self, fabric: &Fabric, cell: Cell, cause: Option<MftFailure>) {
        self.revise_all = true;
        let is_first_failure = self.tables.has_failed(cell.switch) && self.backoff == FIRST_RETRY;
        if is_first_failure && let Some(cause) = cause {
            let name = fabric.node_label(cell.switch);
            self.handles.events.record(Event::MftFailed { switch: cell.switch, name, cause });
        }
    }
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
