//! Computing an answer once for all who ask the same question while nothing changes.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sm_api::Revisions;
use tokio::time::{Instant, sleep};

use crate::error::Error;

/// Some things change with no new revision, such as a cable's temperature, so nothing is used for longer than this.
const LIFETIME: Duration = Duration::from_secs(5);
const MOST_ANSWERS: usize = 256;
const MOST_BYTES: usize = 32 << 20;

struct Answer {
    revisions: Revisions,
    began: Instant,
    value: Arc<dyn Any + Send + Sync>,
}

struct Slot {
    /// Whoever computes the answer holds the lock, and the others wait for it.
    answer: Arc<tokio::sync::Mutex<Option<Answer>>>,
    used: Instant,
    bytes: usize,
}

#[derive(Default)]
struct Slots {
    by_question: HashMap<String, Slot>,
    has_expiry_task: bool,
}

/// Recent answers, by their questions. Clones share them.
///
/// [`Cache::answer`] reuses an answer while the manager's revisions stay the same, for at most [`LIFETIME`]. A task of
/// the cache's own drops those that nobody asks for any more.
///
/// Only what a viewer may read is put here, since an answer goes to whoever asks next, with any role.
#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<Slots>>);

impl Cache {
    /// The answer for these `revisions`. `compute` gives it with its size in bytes, and is awaited only if need be.
    pub async fn answer<T: Any + Send + Sync>(
        &self,
        question: &str,
        revisions: Revisions,
        compute: impl Future<Output = Result<(T, usize), Error>>,
    ) -> Result<Arc<T>, Error> {
        let asked = Instant::now();
        let mut answer = self.slot(question).lock_owned().await;
        if let Some(known) = &*answer {
            // One that was begun while this client waited is as new as one of its own would be.
            let began_since = known.began > asked;
            let is_current = known.revisions == revisions && known.began + LIFETIME > asked;
            if (began_since || is_current)
                && let Ok(value) = known.value.clone().downcast()
            {
                return Ok(value);
            }
        }
        *answer = None;
        let began = Instant::now();
        let (value, bytes) = compute.await?;
        let value = Arc::new(value);
        *answer = Some(Answer { revisions, began, value: value.clone() });
        let mut slots = self.0.lock();
        if let Some(slot) = slots.by_question.get_mut(question) {
            slot.bytes = bytes + question.len();
        }
        slots.keep_within_limits();
        Ok(value)
    }

    pub fn clear(&self) {
        self.0.lock().by_question.clear();
    }

    fn slot(&self, question: &str) -> Arc<tokio::sync::Mutex<Option<Answer>>> {
        let mut slots = self.0.lock();
        if !slots.has_expiry_task {
            slots.has_expiry_task = true;
            tokio::spawn(self.clone().expire());
        }
        let used = Instant::now();
        let empty = || Slot { answer: Arc::default(), used, bytes: question.len() };
        let slot = slots.by_question.entry(question.into()).or_insert_with(empty);
        slot.used = used;
        let answer = slot.answer.clone();
        slots.keep_within_limits();
        answer
    }

    /// Gives the memory back when the clients have gone.
    async fn expire(self) {
        loop {
            sleep(LIFETIME).await;
            let mut slots = self.0.lock();
            slots.by_question.retain(|_, slot| slot.used.elapsed() < LIFETIME);
            if slots.by_question.is_empty() {
                slots.has_expiry_task = false;
                return;
            }
        }
    }
}

impl Slots {
    /// Drops those that were used longest ago.
    fn keep_within_limits(&mut self) {
        let slots = &mut self.by_question;
        while slots.len() > MOST_ANSWERS || slots.values().map(|slot| slot.bytes).sum::<usize>() > MOST_BYTES {
            let Some((oldest, _)) = slots.iter().min_by_key(|(_, slot)| slot.used) else { return };
            slots.remove(&oldest.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn revisions(fabric: u64) -> Revisions {
        Revisions {
            started: Default::default(),
            role: Default::default(),
            fabric,
            findings: 0,
            drains: 0,
            partitions: 0,
            counters: 0,
            events: 0,
            busy: false,
        }
    }

    /// The number of the computation that gave the answer.
    async fn ask(cache: &Cache, computed: &AtomicUsize, question: &str, fabric: u64, bytes: usize) -> usize {
        let compute = async {
            sleep(Duration::from_millis(10)).await;
            Ok((computed.fetch_add(1, Ordering::Relaxed) + 1, bytes))
        };
        *cache.answer(question, revisions(fabric), compute).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn equal_questions_are_computed_once_for_each_state_and_not_kept_for_long() {
        let cache = Cache::default();
        let computed = AtomicUsize::new(0);
        let all = futures_util::future::join_all((0..50).map(|_| ask(&cache, &computed, "a", 1, 0))).await;
        assert_eq!(all, [1; 50]);
        assert_eq!(ask(&cache, &computed, "b", 1, 0).await, 2);
        assert_eq!(ask(&cache, &computed, "a", 2, 0).await, 3);
        assert_eq!(ask(&cache, &computed, "a", 2, 0).await, 3);
        sleep(LIFETIME).await;
        assert_eq!(ask(&cache, &computed, "a", 2, 0).await, 4);
        sleep(3 * LIFETIME).await;
        assert!(cache.0.lock().by_question.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn many_different_questions_stay_within_the_limits() {
        let cache = Cache::default();
        let computed = AtomicUsize::new(0);
        for (bytes, kept) in [(0, MOST_ANSWERS), (MOST_BYTES / 4, 3)] {
            for number in 0..2 * MOST_ANSWERS {
                ask(&cache, &computed, &format!("{bytes} {number}"), 1, bytes).await;
            }
            assert_eq!(cache.0.lock().by_question.len(), kept);
        }
    }
}
