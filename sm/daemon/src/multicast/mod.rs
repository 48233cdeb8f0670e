//! Keeping the switches' multicast tables in line with the groups' members and the cabling.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::MftBlock;
use mad_wire::{Class, Lid, Mad};
use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::backoff::BackOff;
use sm_core::fabric::Fabric;
use sm_core::fabric::FabricView;
use sm_core::health::MulticastTrees;
use sm_core::multicast::{BlockId, Forwarding};
use sm_core::smp::{Failure, Target};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::blocking::blocking;
use crate::events::{Event, Events, MftFailure};
use crate::published::Published;
use crate::sa::{Members, TermStart};
use crate::sender::Smps;
use crate::settings::Settings;

/// Joins are gathered for this long after the first, and for [`PAUSE`] after a round that sent something.
const GATHER: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(20);
/// How long hosts have to join again after a takeover, before the entries that no one has claimed are cleared.
const GRACE: Duration = Duration::from_secs(15);
/// How long to wait before the switches that have failed are tried again.
const RETRY: BackOff = BackOff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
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
    start: TermStart,
    tables: Forwarding,
    /// The snapshot that `tables` follows.
    seen: Option<Arc<Snapshot>>,
    /// Every tree has to be looked at, and not just those whose members changed.
    revise_all: bool,
    /// Joins start no round before this.
    next_round_at: Instant,
    grace_ends: Option<Instant>,
    retry_at: Option<Instant>,
    /// The retries that have been scheduled since every switch last held its table.
    retries: u32,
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
    fn new(handles: &'a Handles, start: TermStart) -> Self {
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
            next_round_at: start.time,
            grace_ends: start.was_live.then(|| start.time + GRACE),
            retry_at: None,
            retries: 0,
        }
    }

    /// Runs rounds until the term ends.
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
                self.retries = 0;
            } else if self.retry_at.is_none() {
                self.retries = self.retries.saturating_add(1);
                self.retry_at = Some(Instant::now() + RETRY.wait_after(self.retries));
            }
            let joins = async {
                sleep_until(self.next_round_at).await;
                self.handles.members.changed().await;
                sleep(GATHER).await;
            };
            tokio::select! {
                _ = snapshots.changed() => {}
                () = joins => {}
                () = until(self.grace_ends) => {
                    self.tables.drop_inherited();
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

    /// Reads what is not known of the tables, plans the trees that may have changed, and writes the difference. `None`
    /// if the term has ended.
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
        if !self.seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, &snapshot)) {
            self.seen = Some(snapshot.clone());
            self.revise_all |= self.tables.follow(&snapshot);
        }
        let mut view = snapshot.view();
        while let unread = self.tables.take_unread()
            && !unread.is_empty()
        {
            self.exchange(&mut view, unread.into_iter().map(|block_id| (block_id, None))).await;
            self.revise_all = true;
        }

        let mut mlids = self.handles.members.take_changed();
        let revise_all = std::mem::take(&mut self.revise_all);
        if revise_all {
            mlids.extend(self.tables.held_mlids());
        }
        let by_mlid: Vec<_> = self.handles.members.read(self.start, |_, registry| {
            if revise_all {
                mlids.extend(registry.busy_mlids());
            }
            mlids.into_iter().map(|mlid| (mlid, registry.members_of(mlid))).collect()
        })?;
        if by_mlid.is_empty() {
            return Some(());
        }
        // A join that came during the reads may have an MLID in a block that was not read, which needs another round.
        for (mlid, _) in by_mlid.iter().filter(|(_, members)| !members.ports.is_empty()) {
            self.revise_all |= self.tables.cover(*mlid);
        }
        let mut tables = std::mem::take(&mut self.tables);
        let (steps, tables) = blocking(move || (tables.plan(&by_mlid), tables)).await;
        self.tables = tables;
        for sets in [steps.removals, steps.additions] {
            if !sets.is_empty() && !self.revise_all {
                self.exchange(&mut view, sets.into_iter().map(|(block_id, block)| (block_id, Some(block)))).await;
                self.next_round_at = Instant::now() + PAUSE;
                self.handles.status.writes.send_replace(());
            }
        }
        Some(())
    }

    /// Writes the blocks that come with a value, and reads the others. After a failure the trees are planned again.
    async fn exchange(
        &mut self,
        view: &mut FabricView,
        jobs: impl Iterator<Item = (BlockId, Option<MftBlock>)> + Send,
    ) {
        let window = WINDOW.min(self.handles.settings.config().manager.smps_in_flight);
        let build = |_: &_, (block_id, block): &(BlockId, Option<MftBlock>)| {
            let class = Class::SubnDirected;
            let modifier = MftBlock::modifier(block_id.position, block_id.block);
            let mad = block.map_or_else(|| Mad::get::<MftBlock>(class, modifier), |it| Mad::set(class, modifier, &it));
            Some((Target::switch(block_id.switch), mad))
        };
        let sender = self.handles.smps.sender_with_window(window);
        let sent = sender.run(view, jobs, build, |fabric, (block_id, wanted), result| {
            match (result.map(|reply| reply.attribute::<MftBlock>()), wanted) {
                (Ok(held), None) => self.tables.note_read(block_id, held),
                (Ok(held), Some(wanted)) if held == wanted => self.tables.note_written(block_id, held),
                (Ok(_), Some(_)) => self.fail(fabric, block_id, Some(MftFailure::Mismatch)),
                (Err(Failure::Forbidden), _) => self.fail(fabric, block_id, None),
                (Err(failure), _) => self.fail(fabric, block_id, Some(MftFailure::Smp(failure))),
            }
        });
        sent.await;
    }

    /// Has the trees make do with what the block's switch holds. `cause` is `None` if the switch is not to blame.
    fn fail(&mut self, fabric: &Fabric, block_id: BlockId, cause: Option<MftFailure>) {
        self.revise_all = true;
        let is_first_failure = self.tables.note_failure(block_id.switch) && self.retries == 0;
        if is_first_failure && let Some(cause) = cause {
            let name = fabric.node_label(block_id.switch);
            self.handles.events.record(Event::MftFailed { switch: block_id.switch, name, cause });
        }
    }
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
