//! Sending the SMPs that keep the ports' GUID tables in step with the aliases in the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Guid, Mad};
use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::sa::{AliasRefusal, Changes, GuidBlock};
use sm_core::smp::{Failure, Target};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Sa;
use super::rate_limit::RateLimit;
use super::term::catch_up;
use crate::events::{Event, Events};

/// So that no host's requests compete with a sweep.
const WINDOW: usize = 16;
/// A port that was silent is tried again this often at most, for as long as it stays up.
const RETRY: Duration = Duration::from_secs(2);
/// A driver asks again and again for an alias that it was refused.
const EVENTS_PER_MINUTE: u32 = 20;

/// The blocks that wait for an SMP. [`GuidTables::post`] adds to them, and the task [`program`] sends them.
pub(super) struct GuidTables {
    stale: Mutex<BTreeSet<GuidBlock>>,
    posted: Notify,
    events: RateLimit,
}

impl Default for GuidTables {
    fn default() -> GuidTables {
        let events = RateLimit::new(EVENTS_PER_MINUTE, Duration::from_secs(60));
        GuidTables { stale: Mutex::default(), posted: Notify::new(), events }
    }
}

impl GuidTables {
    pub fn post(&self, blocks: BTreeSet<GuidBlock>) {
        if !blocks.is_empty() {
            self.stale.lock().extend(blocks);
            self.posted.notify_one();
        }
    }

    pub fn log(&self, events: &Events, snapshot: &Snapshot, refusals: Vec<(Guid, AliasRefusal)>) {
        for (guid, refusal) in refusals {
            if let Some(port) = snapshot.by_guid(guid)
                && self.events.take(Instant::now())
            {
                events.record(Event::AliasRefused { port, name: snapshot.fabric.label(port), refusal });
            }
        }
    }
}

pub(super) async fn program(sa: Arc<Sa>) {
    let mut unanswered = BTreeSet::new();
    let mut retries = interval(RETRY);
    retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = sa.guid_tables.posted.notified() => {}
            _ = retries.tick(), if !unanswered.is_empty() => sa.guid_tables.post(std::mem::take(&mut unanswered)),
        }
        send_stale_blocks(&sa, &mut unanswered).await;
    }
}

/// Returns when no block is stale. Each has one SMP under way at most, so that an earlier Set never undoes a later one.
async fn send_stale_blocks(sa: &Sa, unanswered: &mut BTreeSet<GuidBlock>) {
    let mut sender = sa.smps.sender_with_window(WINDOW).single_route();
    let mut snapshot = sa.published.snapshot();
    let mut view = snapshot.view();
    let mut under_way: BTreeMap<GuidBlock, Mad> = BTreeMap::new();
    loop {
        let latest = sa.published.snapshot();
        if !Arc::ptr_eq(&latest, &snapshot) {
            view = latest.view();
            snapshot = latest;
        }
        while under_way.len() < WINDOW {
            let free = sa.guid_tables.stale.lock().extract_if(.., |block| !under_way.contains_key(block)).next();
            let Some(block) = free else { break };
            let mad = sa.term.read().as_ref().and_then(|term| term.registry.guid_smp(block));
            if let Some((mad, port)) = mad.zip(snapshot.by_guid(block.port)) {
                sender.send(&view, block, Target::Port(port), mad.clone());
                under_way.insert(block, mad);
            }
        }
        let (block, outcome) = tokio::select! {
            biased;
            next = sender.next(&mut view) => match next {
                Some(next) => next,
                None => return,
            },
            () = sa.guid_tables.posted.notified() => continue,
        };
        match (under_way.remove(&block), outcome) {
            (Some(request), Ok(reply) | Err(Failure::Refused(reply))) => record_reply(sa, block, &request, &reply),
            _ => {
                unanswered.insert(block);
            }
        }
    }
}

fn record_reply(sa: &Sa, block: GuidBlock, request: &Mad, reply: &Mad) {
    if let Some(term) = catch_up(sa, &mut sa.term.write()) {
        let mut changes = Changes::default();
        term.registry.on_guid_reply(block, request, reply, &mut changes);
        term.act_on(sa, changes);
    }
}
