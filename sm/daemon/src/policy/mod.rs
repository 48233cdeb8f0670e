//! One partition policy for all managers: its history, and the rules by which the latest deliberate change wins.
//!
//! Each manager keeps a [`History`] in its state folder. Its partition file is only one way to change that: a file
//! counts when it differs from what it was when it was last read. Histories travel in both directions, but only a
//! master joins two that have gone apart, and a standby takes the master's as soon as that holds its own.
//!
//! Three numbers name a policy. A *stamp* names a whole history. A *fingerprint* ([`Policy::fingerprint`]) names the
//! partitions after one change. A *digest* ([`Policy::digest`]) names what they program, whatever they are
//! called. It is all that SMInfo tells of a manager that shares no history, such as one of release 0.1.0.
//!
//! A master is *in doubt* while an absent manager may have a later policy than its own. That manager is [`Awaited`],
//! and the policy in force is then provisional.

pub(crate) mod file;
mod history;
mod managers;
mod patch;
mod record;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use mad_wire::Guid;
use parking_lot::Mutex;
use rsm_text::Diagnostic;
use serde::{Deserialize, Serialize};
use sm_api::PolicyChange;
use sm_config::{Policy, PolicyText};
use sm_core::election::Hello;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub(crate) use self::history::{History, short_stamp};
use self::history::{Update, Writer};
pub(crate) use self::managers::{Awaited, KnownManager, Managers, today};
pub(crate) use self::record::{Author, api_membership};
use self::rules::Override;
pub(crate) use self::rules::{Decision, FileContents, LocalPolicy};
use crate::state::{POLICY_FILE, Store, Stored};

/// A standby that heard its master this recently has missed no change that was acknowledged without a warning.
const JUST_HEARD: Duration = Duration::from_secs(10);
/// How many stamps of other managers are remembered as having nothing new.
const STAMPS_KEPT: usize = 16;

#[derive(Serialize, Deserialize)]
struct SavedPolicy {
    history: History,
    /// `None` if it is the text in force.
    file: Option<PolicyText>,
    is_file_behind: bool,
}

impl Stored for SavedPolicy {
    const FILE: &'static str = POLICY_FILE;
    const VERSION: u32 = 1;
}

/// What one manager sends to another that asks for its policy.
#[derive(Serialize, Deserialize)]
struct Message {
    version: u32,
    update: Update,
    awaited: Option<Awaited>,
    known: BTreeMap<Guid, KnownManager>,
}

const MESSAGE_VERSION: u32 = 1;

/// Another manager's policy.
pub(crate) struct Offer {
    from: Guid,
    /// From its SMInfo.
    digest: u64,
    history: History,
    awaited: Option<Awaited>,
    known: BTreeMap<Guid, KnownManager>,
}

/// What a standby last heard from a master.
#[derive(Clone, Copy)]
pub(crate) struct LastHello {
    pub master: Guid,
    pub hello: Hello,
    at: Instant,
}

/// What is not saved.
#[derive(Default)]
struct Volatile {
    heard: Option<LastHello>,
    /// Someone has changed the policy here since this manager was last master.
    has_own_change: bool,
    judged_stamps: VecDeque<u32>,
}

/// This manager's copy of the shared policy, and what it knows of the other managers' copies.
///
/// Any task may read it. The settings change the history, one change at a time: by [`SharedPolicy::decide`] for a file,
/// [`SharedPolicy::after_edits`] for edits, and [`SharedPolicy::join`] or [`SharedPolicy::follow`] for another
/// manager's [`Offer`]. Each of those only gives the new history, which [`SharedPolicy::set`] then puts in force.
pub(crate) struct SharedPolicy {
    store: Store,
    /// False for a configuration that comes from no file, and so has no text to share.
    is_shared: bool,
    writer: Mutex<Writer>,
    local_policy: watch::Sender<Arc<LocalPolicy>>,
    changed_at: Mutex<Instant>,
    /// The stamp that SMInfo shows. A standby shows a policy that it has copied only when that is on its disk.
    shown_stamp: AtomicU32,
    managers: Mutex<Managers>,
    volatile: Mutex<Volatile>,
    /// A master has shown its stamp.
    pub master_heard: Notify,
}

impl SharedPolicy {
    pub fn unshared() -> SharedPolicy {
        SharedPolicy {
            is_shared: false,
            ..SharedPolicy::open(Store::default(), &PolicyText::default(), &Policy::default())
        }
    }

    /// Goes on with the saved history, or else begins one with this policy.
    pub fn open(store: Store, text: &PolicyText, policy: &Policy) -> SharedPolicy {
        let writer = Writer { run: fastrand::u64(..), manager: Guid(0) };
        let saved =
            store.load_if(|saved: &SavedPolicy| saved.history.is_intact() && saved.history.text.parse(policy).is_ok());
        let local_policy = match saved {
            Some(SavedPolicy { history, file, is_file_behind }) => {
                LocalPolicy { file: file.unwrap_or_else(|| history.text.clone()), history, is_file_behind }
            }
            None => LocalPolicy::first(writer, text, policy),
        };
        let mut managers: Managers = store.load().unwrap_or_default();
        managers.forget_expired();
        SharedPolicy {
            store,
            is_shared: true,
            writer: Mutex::new(writer),
            shown_stamp: AtomicU32::new(short_stamp(local_policy.history.stamp())),
            local_policy: watch::Sender::new(Arc::new(local_policy)),
            changed_at: Mutex::new(Instant::now()),
            managers: Mutex::new(managers),
            volatile: Mutex::default(),
            master_heard: Notify::new(),
        }
    }

    /// Records the manager's port, which is not known yet when the configuration is first read.
    pub fn sign(&self, manager: Guid) {
        self.writer.lock().manager = manager;
        let mut local_policy = LocalPolicy::clone(&self.local_policy());
        local_policy.history.sign(self.writer());
        self.local_policy.send_replace(Arc::new(local_policy));
        self.save();
    }

    fn writer(&self) -> Writer {
        *self.writer.lock()
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn local_policy(&self) -> Arc<LocalPolicy> {
        self.local_policy.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<LocalPolicy>> {
        self.local_policy.subscribe()
    }

    /// Of the history in memory.
    pub fn stamp(&self) -> u32 {
        short_stamp(self.local_policy.borrow().history.stamp())
    }

    /// For SMInfo.
    pub fn shown_stamp(&self) -> u32 {
        if self.is_shared { self.shown_stamp.load(Ordering::Relaxed) } else { 0 }
    }

    /// Sets the stamp that SMInfo shows.
    pub fn show(&self, stamp: u32) {
        self.shown_stamp.store(stamp, Ordering::Relaxed);
    }

    /// How long the history has been as it is.
    pub fn age(&self) -> Duration {
        self.changed_at.lock().elapsed()
    }

    pub fn set(&self, local_policy: LocalPolicy) {
        if local_policy.history.stamp() != self.local_policy().history.stamp() {
            *self.changed_at.lock() = Instant::now();
        }
        self.local_policy.send_replace(Arc::new(local_policy));
    }

    pub fn save(&self) {
        let LocalPolicy { history, file, is_file_behind } = LocalPolicy::clone(&self.local_policy());
        if self.is_shared {
            let file = if file == history.text { None } else { Some(file) };
            self.store.save(&SavedPolicy { history, file, is_file_behind });
        }
    }

    /// What a file that has been read makes of the policy.
    pub fn decide(&self, file: FileContents) -> Result<Decision, Diagnostic> {
        self.local_policy().after_reading(self.writer(), file)
    }

    /// The local policy after edits that have led to `text`.
    pub fn after_edits(&self, changes: Vec<PolicyChange>, text: PolicyText, policy: &Policy) -> LocalPolicy {
        let mut local_policy = LocalPolicy::clone(&self.local_policy());
        if !changes.is_empty() {
            local_policy.history.append(self.writer(), changes, text, policy.fingerprint());
        }
        local_policy
    }

    pub fn managers(&self) -> Managers {
        self.managers.lock().clone()
    }

    /// A checksum of the managers that this one knows, itself included. SMInfo carries it, so that a standby can tell
    /// whether the master knows of others.
    pub fn roster(&self) -> u16 {
        let of = |guid: &Guid| sm_config::checksum([&guid.0.to_be_bytes()[..]]);
        let own = of(&self.writer().manager);
        let sum = self.managers.lock().known.keys().map(of).fold(own, u64::wrapping_add);
        (sum ^ sum >> 16 ^ sum >> 32 ^ sum >> 48) as u16
    }

    pub fn awaited(&self) -> Option<Awaited> {
        self.managers.lock().awaited
    }

    /// Changes what is known of the other managers, and saves it.
    pub fn update_managers(&self, update: impl FnOnce(&mut Managers)) {
        update(&mut self.managers.lock());
        self.save_managers();
    }

    pub fn save_managers(&self) {
        let managers = self.managers.lock();
        if self.is_shared && !managers.known.is_empty() {
            self.store.save(&*managers);
        }
    }

    /// Someone has said what the policy is to be, so no other manager's is waited for.
    pub fn note_own_change(&self) {
        self.volatile.lock().has_own_change = true;
        self.update_managers(|managers| managers.awaited = None);
    }

    /// Notes a trusted rsm manager that has answered. `name` is safe to print.
    pub fn meet(&self, guid: Guid, name: String, hello: &Hello) {
        // The digest of a manager that shares its policy changes with each edit, and is not worth a write.
        let old = self.managers.lock().known.get(&guid).cloned();
        let digest = match &old {
            Some(old) if hello.shares_policy() => old.digest,
            _ => hello.policy_digest,
        };
        let known = KnownManager { name, last_heard: today(), digest };
        if old.as_ref() != Some(&known) {
            self.update_managers(|managers| managers.note(guid, known));
        }
    }

    /// Notes what a trusted master says of its policy. Call it before [`SharedPolicy::meet`].
    pub fn hear_master(&self, master: Guid, hello: Hello, own_digest: u64) {
        if !self.is_shared {
            return;
        }
        self.volatile.lock().heard = Some(LastHello { master, hello, at: Instant::now() });
        let lacked = Some(Awaited { manager: master, digest: hello.policy_digest });
        let is_known = self.local_policy().history.has_had_stamp(hello.policy_stamp);
        let mut managers = self.managers.lock();
        let is_news = managers.known.get(&master).is_none_or(|known| known.digest != hello.policy_digest);
        if hello.shares_policy() {
            if !is_known {
                managers.awaited = lacked;
            } else if !hello.doubts_policy {
                managers.awaited = None;
            }
        } else if hello.policy_digest == own_digest {
            managers.awaited = None;
        } else if is_news {
            // The policy of an earlier release cannot be copied. It is the later one if it has changed last.
            managers.awaited = lacked;
        }
        drop(managers);
        self.master_heard.notify_one();
    }

    pub fn heard(&self) -> Option<LastHello> {
        self.volatile.lock().heard
    }

    /// Notes that this manager becomes master. `absent_master` was master last, and does not answer.
    pub fn begin_term(&self, absent_master: Option<Guid>) {
        let Volatile { heard, has_own_change, .. } = std::mem::take(&mut *self.volatile.lock());
        let followed = heard.filter(|heard| heard.at.elapsed() < JUST_HEARD).map(|heard| heard.master);
        self.update_managers(|managers| {
            let was_standby = std::mem::take(&mut managers.was_standby);
            let Some(manager) = absent_master else { return };
            let digest = managers.known.get(&manager).map(|known| known.digest);
            let may_be_later = match digest {
                Some(_) => followed != Some(manager),
                // A manager that is not known may have come and gone while this standby was down.
                None => was_standby && followed.is_none(),
            };
            // A manager that shares no policy is never sent another's, so it would wait for ever.
            if may_be_later && !has_own_change && self.is_shared {
                managers.awaited.get_or_insert(Awaited { manager, digest: digest.unwrap_or_default() });
            }
        });
        self.show(self.stamp());
    }

    pub fn end_term(&self) {
        self.volatile.lock().has_own_change = false;
    }

    /// Whether a manager that shows this stamp is known to have nothing new.
    pub fn has_judged(&self, stamp: u32) -> bool {
        self.local_policy().history.has_had_stamp(stamp) || self.volatile.lock().judged_stamps.contains(&stamp)
    }

    /// The answer to a manager whose history has this stamp.
    pub fn message_since(&self, stamp: u64) -> Vec<u8> {
        let Managers { known, awaited, .. } = self.managers();
        let update = self.local_policy().history.update_since(stamp);
        serde_json::to_vec(&Message { version: MESSAGE_VERSION, update, awaited, known }).unwrap_or_default()
    }

    /// The history that a master has once it has taken in `offer`, unless that stays as it is. It also stops waiting
    /// for the manager that has made the offer.
    pub fn join(&self, offer: &Offer, base: &Policy) -> Result<Option<History>, Diagnostic> {
        let local_policy = self.local_policy();
        let writer = self.writer();
        let ours = &local_policy.history;
        let theirs = &offer.history;
        let awaited = self.awaited().filter(|awaited| awaited.manager == offer.from);
        // A manager that comes from an earlier release has no history to show that its policy is the later one.
        let is_awaiting_us = offer.awaited.is_some_and(|it| it.manager == writer.manager && it.digest == base.digest());
        let overriding = match awaited {
            Some(awaited) if theirs.is_untouched() && offer.digest != base.digest() => {
                if awaited.digest != offer.digest {
                    return Ok(None);
                }
                Override::Them
            }
            _ if ours.is_untouched() && is_awaiting_us => Override::Us,
            _ => Override::Nobody,
        };
        let joined = rules::join(writer, ours, theirs, overriding, base)?;
        if awaited.is_some() {
            self.update_managers(|managers| managers.awaited = None);
        }
        Ok(joined)
    }

    /// Spares the master from asking for this offer again.
    pub fn note_judged(&self, stamp: u32) {
        let stamps = &mut self.volatile.lock().judged_stamps;
        stamps.truncate(STAMPS_KEPT - 1);
        stamps.push_front(stamp);
    }

    /// The master's history, if a standby may take that in place of its own. It then shares the master's doubt.
    pub fn follow(&self, offer: Offer) -> Option<History> {
        let me = self.writer().manager;
        let is_awaiting_us = offer.awaited.is_some_and(|awaited| awaited.manager == me);
        let may_take = !is_awaiting_us && offer.history.holds(&self.local_policy().history);
        self.update_managers(|managers| {
            if may_take {
                managers.awaited = offer.awaited;
            }
            for (guid, known) in offer.known {
                if guid != me && managers.known.get(&guid).is_none_or(|own| own.last_heard < known.last_heard) {
                    managers.note(guid, known);
                }
            }
        });
        may_take.then_some(offer.history)
    }
}

impl Offer {
    /// Reads a [`SharedPolicy::message_since`] the stamp of `asked_with`.
    pub fn read(bytes: &[u8], asked_with: &History, from: Guid, digest: u64) -> Result<Offer, String> {
        let message: Message = serde_json::from_slice(bytes).map_err(|_| "it is not understood")?;
        if message.version != MESSAGE_VERSION {
            return Err(format!("it has format version {}", message.version));
        }
        let history = asked_with.updated_by(message.update).ok_or("it is damaged")?;
        Ok(Offer { from, digest, history, awaited: message.awaited, known: message.known })
    }

    pub fn stamp(&self) -> u32 {
        short_stamp(self.history.stamp())
    }
}
