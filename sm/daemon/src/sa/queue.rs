//! Requests that wait: bounded, and served from each port in turn.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use mad_wire::{Guid, Lid, Mad, Packet};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;
use tokio::time::Instant;

/// What a port may have waiting even when the queue is full, so that no crowd can shut it out.
const RESERVED: usize = 2;

pub(super) struct Job {
    pub packet: Packet,
    pub arrived: Instant,
}

impl Job {
    /// Keeps `most` bytes of the request, since RMPP lets a host send one of any length.
    pub fn new(Packet { address, mad }: &Packet, arrived: Instant, most: usize) -> Option<Job> {
        let mad = Mad::parse(mad.bytes()[..mad.bytes().len().min(most)].to_vec()).ok()?;
        Some(Job { packet: Packet { address: *address, mad }, arrived })
    }

    fn transaction(&self) -> (Lid, u64) {
        (self.packet.address.lid, self.packet.mad.tid())
    }
}

#[derive(Default)]
struct Waiting {
    by_port: FxHashMap<Guid, VecDeque<Job>>,
    /// The ports that have requests waiting, in the order in which they are served.
    turns: VecDeque<Guid>,
    /// The LID and TID of each request, by which a retry is recognised.
    transactions: FxHashSet<(Lid, u64)>,
}

pub(super) struct Queue {
    per_port: usize,
    in_all: usize,
    waiting: Mutex<Waiting>,
    posted: Notify,
}

impl Queue {
    pub fn new(per_port: usize, in_all: usize) -> Queue {
        Queue { per_port, in_all, waiting: Mutex::default(), posted: Notify::new() }
    }

    pub fn len(&self) -> usize {
        self.waiting.lock().transactions.len()
    }

    /// Gives the job back if there is no room. A retry of a request that still waits is dropped: one reply serves both.
    pub fn push(&self, port: Guid, job: Job) -> Option<Job> {
        let Waiting { by_port, turns, transactions } = &mut *self.waiting.lock();
        let own = by_port.get(&port).map_or(0, VecDeque::len);
        if transactions.contains(&job.transaction()) {
            return None;
        } else if own >= self.per_port || transactions.len() >= self.in_all && own >= RESERVED {
            return Some(job);
        }
        transactions.insert(job.transaction());
        if own == 0 {
            turns.push_back(port);
        }
        by_port.entry(port).or_default().push_back(job);
        self.posted.notify_one();
        None
    }

    fn pop(&self) -> Option<Job> {
        let Waiting { by_port, turns, transactions } = &mut *self.waiting.lock();
        let Entry::Occupied(mut own) = by_port.entry(turns.pop_front()?) else { return None };
        let job = own.get_mut().pop_front()?;
        if own.get().is_empty() {
            own.remove();
        } else {
            turns.push_back(*own.key());
        }
        transactions.remove(&job.transaction());
        Some(job)
    }

    pub async fn next(&self) -> Job {
        loop {
            tokio::task::coop::consume_budget().await;
            match self.pop() {
                Some(job) => return job,
                None => self.posted.notified().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::{Address, Class, MAD_SIZE, Method};

    use super::*;

    fn is_taken(queue: &Queue, port: u16, tid: u64) -> bool {
        let mut mad = Mad::new(Class::SubnAdm, Method::Get, 0, 0);
        mad.set_tid(tid);
        let job = Job { packet: Packet { address: Address::gsi(Lid(port)), mad }, arrived: Instant::now() };
        queue.push(Guid(port.into()), job).is_none()
    }

    #[test]
    fn a_request_of_many_segments_waits_as_one() {
        let mut mad = Mad::new(Class::SubnAdm, Method::Set, 0, 0);
        mad.resize(1 << 20);
        let job = Job::new(&Packet { address: Address::gsi(Lid(1)), mad }, Instant::now(), MAD_SIZE);
        assert_eq!(job.unwrap().packet.mad.bytes().len(), MAD_SIZE);
    }

    #[test]
    fn a_quiet_port_gets_in_and_gets_its_turn_however_full_the_queue_is() {
        let queue = Queue::new(3, 5);
        let taken = [(1, 1), (1, 2), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (2, 3), (3, 1)];
        let taken = taken.map(|(port, tid)| is_taken(&queue, port, tid));
        assert_eq!(taken, [true, true, true, true, false, true, true, false, true]);
        let served: Vec<_> = std::iter::from_fn(|| queue.pop()).map(|job| job.transaction().0.0).collect();
        assert_eq!((served, queue.len()), (vec![1, 2, 3, 1, 2, 1], 0));
    }
}
