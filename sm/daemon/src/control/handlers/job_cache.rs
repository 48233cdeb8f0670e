//! Following a job's routes, once for each snapshot.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::health::{Job, Members};

/// A job that spans a large fabric takes some MiB.
const MOST_KEPT: usize = 4;

struct Traced {
    /// It does not keep an outdated fabric in memory.
    snapshot: Weak<Snapshot>,
    members: Members,
    job: Arc<Job>,
}

/// The jobs that were last asked about. One command needs a job's routes in several requests, and `top` in each
/// refresh.
#[derive(Default)]
pub struct JobCache(Mutex<VecDeque<Traced>>);

impl JobCache {
    /// It blocks.
    pub fn trace(&self, snapshot: &Arc<Snapshot>, members: Members) -> Arc<Job> {
        let snapshot_now = Arc::downgrade(snapshot);
        let is_same = |traced: &&Traced| traced.snapshot.ptr_eq(&snapshot_now) && traced.members == members;
        if let Some(traced) = self.0.lock().iter().find(is_same) {
            return traced.job.clone();
        }
        let job = Arc::new(Job::trace(snapshot, &members));
        let mut kept = self.0.lock();
        kept.retain(|traced| traced.snapshot.strong_count() > 0);
        kept.truncate(MOST_KEPT - 1);
        kept.push_front(Traced { snapshot: snapshot_now, members, job: job.clone() });
        job
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_traced_again_only_for_another_snapshot_or_other_servers() {
        let jobs = JobCache::default();
        let snapshot = Arc::new(Snapshot::default());
        let members = |name: &str| Members { present: Vec::new(), absent: vec![name.into()] };
        let first = jobs.trace(&snapshot, members("a"));
        assert_eq!(jobs.trace(&snapshot, members("b")).absent, ["b"]);
        assert!(Arc::ptr_eq(&first, &jobs.trace(&snapshot, members("a"))));
        assert!(!Arc::ptr_eq(&first, &jobs.trace(&Arc::default(), members("a"))));
    }
}
