//! The policy in force, with the changes that led to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::{Guid, PKey};
use serde::{Deserialize, Serialize};
use sm_api::PolicyChange;
use sm_config::{PolicyText, checksum};

use super::patch::Patch;

pub(super) const MOST_ENTRIES: usize = 2000;
const MOST_BYTES: usize = 32 << 20;
/// About what a change takes in JSON for itself, and for each of its partitions and members.
const BYTES_OF_CHANGE: usize = 400;
const BYTES_OF_ITEM: usize = 100;

/// One run of one manager, which numbers its changes from 1. A manager that starts from a backup, or with no state at
/// all, is another run, and so never reuses a number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Writer {
    pub run: u64,
    pub manager: Guid,
}

/// One change. `run` and `count` name it among the changes of all managers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    run: u64,
    /// 0 for a manager's first policy, which is only what its file happened to say and no deliberate change.
    count: u64,
    pub change: PolicyChange,
    /// From the text of the entry before.
    patch: Patch,
    /// See [`sm_config::Policy::fingerprint`]. Of edits that were put in force together, only the last has one.
    pub fingerprint: Option<u64>,
    /// What [`History::stamp`] was while this entry was the last.
    stamp: Option<u64>,
}

/// The policy's text, and the changes that have led to it.
///
/// One history *holds* another if it has seen each of that one's changes. `seen` is a version vector, so clocks play no
/// part in that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    /// For each run, how many of its changes have been taken in. It outlasts the entries.
    seen: BTreeMap<u64, u64>,
    /// Oldest first.
    entries: Vec<Arc<Entry>>,
    pub text: PolicyText,
}

/// What another manager needs to have this history.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Update {
    Whole(History),
    /// For one whose history this continues.
    Rest {
        seen: BTreeMap<u64, u64>,
        entries: Vec<Arc<Entry>>,
        generated: BTreeMap<String, PKey>,
    },
}

/// The form of a stamp that fits into SMInfo. 0 stands for none there.
pub(crate) fn short_stamp(stamp: u64) -> u32 {
    ((stamp ^ stamp >> 32) as u32).max(1)
}

impl History {
    pub(super) fn first(writer: Writer, mut change: PolicyChange, text: PolicyText, fingerprint: u64) -> History {
        change.number = 1;
        change.manager_guid = writer.manager;
        change.can_restore = true;
        let patch = Patch::default();
        let fingerprint = Some(fingerprint);
        let entry = Entry { run: writer.run, count: 0, change, patch, fingerprint, stamp: None };
        let mut history = History { seen: BTreeMap::new(), entries: vec![Arc::new(entry)], text };
        history.seal();
        history
    }

    /// Names this history among all others.
    pub fn stamp(&self) -> u64 {
        self.entries.last().and_then(|entry| entry.stamp).unwrap_or_default()
    }

    fn work_out_stamp(&self) -> u64 {
        let numbers: Vec<u8> =
            self.seen.iter().flat_map(|(run, count)| [*run, *count]).flat_map(u64::to_be_bytes).collect();
        let keys = self.text.generated.iter().map(|(name, pkey)| format!("{name}={pkey};")).collect::<String>();
        checksum([&numbers[..], keys.as_bytes(), self.text.text.as_bytes()])
    }

    /// Whether it is as a manager has left it.
    pub(super) fn is_intact(&self) -> bool {
        !self.entries.is_empty() && self.stamp() == self.work_out_stamp()
    }

    /// Whether another manager's [`short_stamp`] stamp is that of this history, now or earlier.
    pub fn has_had_stamp(&self, stamp: u32) -> bool {
        self.entries.iter().rev().any(|entry| entry.stamp.map(short_stamp) == Some(stamp))
    }

    pub fn has_had_policy(&self, fingerprint: u64) -> bool {
        self.entries.iter().any(|entry| entry.fingerprint == Some(fingerprint))
    }

    /// Whether nobody has changed the first policy.
    pub fn is_untouched(&self) -> bool {
        self.seen.is_empty()
    }

    fn has_seen(&self, run: u64, count: u64) -> bool {
        self.seen.get(&run).copied().unwrap_or(0) >= count
    }

    pub(super) fn holds(&self, other: &History) -> bool {
        other.seen.iter().all(|(&run, &count)| self.has_seen(run, count))
    }

    /// The changes that `other` has not seen, or `None` if some of them are no longer kept.
    pub(super) fn beyond(&self, other: &History) -> Option<Vec<&Entry>> {
        let entries = self.entries.iter().map(Arc::as_ref);
        let kept: Vec<&Entry> = entries.filter(|entry| !other.has_seen(entry.run, entry.count)).collect();
        let mut unseen: u64 = 0;
        for (run, count) in &self.seen {
            let seen_by_other = other.seen.get(run).copied().unwrap_or(0);
            unseen = unseen.saturating_add(count.saturating_sub(seen_by_other));
        }
        if kept.len() as u64 == unseen { Some(kept) } else { None }
    }

    /// Those that are kept of the changes that `other` has not seen.
    pub fn changes_beyond(&self, other: &History) -> impl Iterator<Item = &PolicyChange> {
        self.entries.iter().filter(|entry| !other.has_seen(entry.run, entry.count)).map(|entry| &entry.change)
    }

    /// Oldest first.
    pub fn changes(&self) -> impl DoubleEndedIterator<Item = &PolicyChange> + ExactSizeIterator {
        self.entries.iter().map(|entry| &entry.change)
    }

    /// The policy as it was after the change with this number, if that is kept.
    pub fn text_after(&self, number: u64) -> Option<String> {
        let is_it = |entry: &Arc<Entry>| entry.change.number == number && entry.fingerprint.is_some();
        self.text_at(self.entries.iter().position(is_it)?)
    }

    fn text_at(&self, position: usize) -> Option<String> {
        let later = self.entries.get(position + 1..)?;
        later.iter().rev().try_fold(self.text.text.to_string(), |text, entry| entry.patch.undo(&text))
    }

    fn push(&mut self, mut entry: Entry) {
        entry.change.number = self.entries.last().map_or(0, |last| last.change.number).saturating_add(1);
        entry.change.can_restore = entry.fingerprint.is_some();
        self.entries.push(Arc::new(entry));
    }

    /// Adds changes that together lead to `text`. There must be at least one.
    pub(super) fn append(&mut self, writer: Writer, changes: Vec<PolicyChange>, text: PolicyText, fingerprint: u64) {
        let mut changes = changes.into_iter().peekable();
        while let Some(mut change) = changes.next() {
            let count = self.seen.entry(writer.run).or_default();
            *count = count.saturating_add(1);
            change.manager_guid = writer.manager;
            let mut entry = Entry {
                run: writer.run,
                count: *count,
                change,
                patch: Patch::default(),
                fingerprint: None,
                stamp: None,
            };
            if changes.peek().is_none() {
                entry.patch = Patch::between(&self.text.text, &text.text);
                entry.fingerprint = Some(fingerprint);
            }
            self.push(entry);
        }
        self.text = text;
        self.seal();
    }

    /// Takes over the record of the changes that only `other` has seen. An [`History::append`] has to follow, to say
    /// which policy has come of both.
    pub(super) fn absorb(&mut self, other: &History) {
        let is_new = |history: &History, entry: &Entry| !history.has_seen(entry.run, entry.count);
        let first = other.entries.iter().position(|entry| is_new(self, entry)).unwrap_or(other.entries.len());
        let mut text = other.text_at(first);
        for (position, entry) in other.entries.iter().enumerate().skip(first) {
            if position > first {
                text = text.and_then(|text| entry.patch.apply(&text));
            }
            if !is_new(self, entry) {
                continue;
            }
            let mut copy = Entry { patch: Patch::default(), stamp: None, ..Entry::clone(entry) };
            match &text {
                Some(text) if entry.fingerprint.is_some() => {
                    copy.patch = Patch::between(&self.text.text, text);
                    self.text.text = text[..].into();
                }
                _ => copy.fingerprint = None,
            }
            self.push(copy);
        }
        for (&run, &count) in &other.seen {
            let seen = self.seen.entry(run).or_default();
            *seen = count.max(*seen);
        }
    }

    /// Says which manager has made the changes of a run, once its port is known.
    pub(super) fn sign(&mut self, writer: Writer) {
        for entry in self.entries.iter_mut().filter(|entry| entry.run == writer.run) {
            Arc::make_mut(entry).change.manager_guid = writer.manager;
        }
    }

    /// Ends a change: stamps the last entry, and keeps the history within its limits.
    fn seal(&mut self) {
        let stamp = self.work_out_stamp();
        if let Some(last) = self.entries.last_mut() {
            Arc::make_mut(last).stamp = Some(stamp);
        }
        self.drop_oldest();
    }

    fn drop_oldest(&mut self) {
        let mut kept = 0;
        let mut bytes = 0;
        for entry in self.entries.iter().rev().take(MOST_ENTRIES) {
            let items: usize = entry.change.partitions.iter().map(|partition| 1 + partition.members.len()).sum();
            bytes += BYTES_OF_CHANGE + items * BYTES_OF_ITEM + entry.patch.bytes();
            // The last two always stay, so that even the largest change can be taken back.
            if bytes > MOST_BYTES && kept >= 2 {
                break;
            }
            kept += 1;
        }
        self.entries.drain(..self.entries.len() - kept);
    }

    /// For a manager whose history has this stamp.
    pub(super) fn update_since(&self, stamp: u64) -> Update {
        let Some(position) = self.entries.iter().rposition(|entry| entry.stamp == Some(stamp)) else {
            return Update::Whole(self.clone());
        };
        // Managers that began with one file have first entries that differ only in where and when, so that is sent too.
        let first = if self.entries[position].count == 0 { position } else { position + 1 };
        Update::Rest {
            seen: self.seen.clone(),
            entries: self.entries[first..].to_vec(),
            generated: self.text.generated.clone(),
        }
    }

    /// The history of the manager that has sent `update` for this one. `None` if it is damaged.
    pub(super) fn updated_by(&self, update: Update) -> Option<History> {
        let mut history = match update {
            Update::Whole(history) => history,
            Update::Rest { seen, entries, generated } => {
                let text =
                    entries.iter().try_fold(self.text.text.to_string(), |text, entry| entry.patch.apply(&text))?;
                let is_from_the_first = entries.first().is_some_and(|entry| entry.count == 0);
                let entries = if is_from_the_first { entries } else { [&self.entries[..], &entries].concat() };
                History { seen, entries, text: PolicyText { text: text.into(), generated } }
            }
        };
        history.drop_oldest();
        if history.is_intact() { Some(history) } else { None }
    }
}
