//! Both ends of a run, on a model of two adapters that is as strict as the real ones about their queues.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::link;
use crate::measure::loops::{Flow, Run};
use crate::measure::row::{Row, histogram};
use crate::measure::session::run_all_sizes;
use crate::measure::spec::Side;
use crate::measure::{Carrier, Length, Message, Peer, Spec, Test};
use crate::verbs::{BATCH, Queues, Verb, Work};

struct Host {
    memory: Vec<AtomicU64>,
    receives: Mutex<Vec<VecDeque<Work>>>,
    completions: Mutex<VecDeque<u64>>,
}

fn host(spec: &Spec, side: Side) -> Host {
    let shape = spec.shape(side);
    Host {
        memory: (0..shape.bytes / 8).map(|_| AtomicU64::default()).collect(),
        receives: Mutex::new(vec![VecDeque::new(); shape.queues]),
        completions: Mutex::new(VecDeque::with_capacity(1 << 14)),
    }
}

struct Model<'a> {
    spec: &'a Spec,
    own: &'a Host,
    far: &'a Host,
    /// Requests take effect one at a time when the queue is polled.
    pending: VecDeque<Work>,
    faulty: bool,
}

impl<'a> Model<'a> {
    fn new(spec: &'a Spec, own: &'a Host, far: &'a Host, faulty: bool) -> Model<'a> {
        Model { spec, own, far, pending: VecDeque::with_capacity(1 << 14), faulty }
    }

    fn copy(&self, from: &[AtomicU64], to: &[AtomicU64], length: u32) {
        for (word, (from, to)) in from.iter().zip(to).take(length.div_ceil(8) as usize).enumerate() {
            let flipped = u64::from(self.faulty && word == 0);
            to.store(from.load(SeqCst) ^ flipped.to_le(), SeqCst);
        }
    }

    fn execute(&mut self, work: Work) {
        let local = &self.own.memory[work.local / 8..];
        let remote = &self.far.memory[work.remote / 8..];
        match self.spec.test.verb() {
            Verb::Write => self.copy(local, remote, work.length),
            Verb::Read => self.copy(remote, local, work.length),
            Verb::Atomic => local[0].store(remote[0].fetch_add(1 + u64::from(self.faulty), SeqCst), SeqCst),
            Verb::Send => {
                let Some(receive) = self.far.receives.lock()[work.queue].pop_front() else {
                    return self.pending.push_front(work);
                };
                assert!(receive.length >= work.length);
                self.copy(local, &self.far.memory[receive.local / 8..], work.length);
                self.far.completions.lock().push_back(receive.id);
            }
        }
        if work.signaled {
            self.own.completions.lock().push_back(work.id);
        }
    }
}

impl Queues for Model<'_> {
    fn post(&mut self, work: Work) -> Result<()> {
        assert!(self.pending.iter().filter(|other| other.queue == work.queue).count() < self.spec.depth as usize);
        assert!(work.local.max(work.remote) + work.length as usize <= self.own.memory.len() * 8);
        self.pending.push_back(work);
        Ok(())
    }

    fn post_receive(&mut self, work: Work) -> Result<()> {
        let queue = &mut self.own.receives.lock()[work.queue];
        queue.push_back(work);
        assert!(queue.len() <= self.spec.shape(Side::Server).receive_depth as usize);
        Ok(())
    }

    fn poll(&mut self, ids: &mut [u64; BATCH]) -> Result<usize> {
        if let Some(work) = self.pending.pop_front() {
            self.execute(work);
        }
        let mut finished = self.own.completions.lock();
        Ok(ids.iter_mut().map_while(|id| finished.pop_front().map(|done| *id = done)).count())
    }

    fn memory(&self) -> &[AtomicU64] {
        &self.own.memory
    }
}

struct Wire(Sender<Message>, Receiver<Message>);

impl Carrier for Wire {
    fn send(&mut self, message: Message) {
        let _ = self.0.send(message);
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Message>> {
        link::receive(&self.1, wait)
    }
}

fn wires() -> [Wire; 2] {
    let a = mpsc::channel();
    let b = mpsc::channel();
    [Wire(a.0, b.1), Wire(b.0, a.1)]
}

/// The client's result.
fn run(spec: &Spec, faulty: bool) -> Result<Vec<Row>> {
    let client = host(spec, Side::Client);
    let server = host(spec, Side::Server);
    let [ours, theirs] = wires();
    let end = |side, own, far, mut wire: Wire| {
        let mut peer = Peer::new(&mut wire, "peer");
        let result = run_all_sizes(&mut Model::new(spec, own, far, faulty), &mut peer, spec, side, 7, &mut |_| ());
        peer.conclude(result)
    };
    thread::scope(|scope| {
        scope.spawn(|| end(Side::Server, &server, &client, theirs));
        end(Side::Client, &client, &server, ours)
    })
}

fn short(test: Test) -> Spec {
    let sizes = if test.verb() == Verb::Atomic { vec![8] } else { vec![2, 100, 10_001] };
    Spec { sizes, length: Length::Iterations(if test.is_bandwidth() { 301 } else { 5 }), ..Spec::new(test) }
}

const BANDWIDTH: [Test; 4] = [Test::WriteBw, Test::ReadBw, Test::SendBw, Test::AtomicBw];
const LATENCY: [Test; 4] = [Test::WriteLat, Test::ReadLat, Test::SendLat, Test::AtomicLat];

#[test]
fn every_test_moves_the_messages_that_it_reports() {
    let both_ways = BANDWIDTH.map(|test| Spec { queues: 3, depth: 7, bidirectional: true, ..short(test) });
    for spec in BANDWIDTH.into_iter().chain(LATENCY).map(short).chain(both_ways) {
        let Length::Iterations(each) = spec.length else { unreachable!() };
        let rows = run(&spec, false).unwrap();
        let expected: Vec<_> = spec.sizes.iter().map(|&size| (size, u64::from(each * spec.queues), true)).collect();
        assert_eq!(
            rows.iter().map(|r| (r.bytes, r.iterations, r.headline() > 0.0)).collect::<Vec<_>>(),
            expected,
            "{spec:?}"
        );
    }
}

#[test]
fn a_timed_run_ends_with_every_addition_accounted_for() {
    let spec = Spec { length: Length::Seconds(1), queues: 2, ..Spec::new(Test::AtomicBw) };
    assert!(run(&spec, false).unwrap()[0].iterations > 256);
}

#[test]
fn one_flipped_bit_gives_an_error_and_no_figure() {
    for test in BANDWIDTH.into_iter().chain(LATENCY) {
        let error = run(&short(test), true).unwrap_err();
        assert!(
            matches!(error, crate::Error::Failed(_)) && error.to_string().contains("the data is corrupt"),
            "{test}: {error}"
        );
    }
}

/// Runs the client's loop against a server that does nothing.
fn alone<T>(spec: &Spec, alive: bool, work: impl FnOnce(&mut Run<Model>) -> T) -> T {
    let client = host(spec, Side::Client);
    let server = host(spec, Side::Server);
    let [mut ours, theirs] = wires();
    let _theirs = alive.then_some(theirs);
    let mut model = Model::new(spec, &client, &server, false);
    let mut peer = Peer::new(&mut ours, "peer");
    work(&mut Run::new(&mut model, &mut peer, spec, Side::Client, spec.sizes[0]))
}

#[test]
fn a_loop_that_waits_for_a_dead_peer_ends() {
    let result = alone(&Spec::new(Test::WriteLat), false, |run| run.time_trips(&mut histogram()));
    assert!(matches!(result, Err(Error::Unreachable(_))), "{result:?}");
}

#[test]
fn the_posting_loops_allocate_nothing() {
    let mut trips = histogram();
    let mut sent = 0;
    for test in [Test::WriteBw, Test::ReadLat] {
        let counted = alone(&Spec { sizes: vec![64], ..Spec::new(test) }, true, |run| {
            allocation_counter::measure(|| {
                sent += if test.is_bandwidth() { run.stream() } else { run.time_trips(&mut trips) }.unwrap().messages;
            })
        });
        assert_eq!(counted.count_total, 0, "{test}");
    }
    assert_eq!(sent, 6000);
}

#[test]
fn the_columns_are_worked_out_as_perftests_are() {
    let flow = Flow { messages: 5000, average: 100_000.0, peak: 125_000.0 };
    let words = |row: Row, gbits| row.line(gbits).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words(Row::bandwidth(65_536, flow, Flow::default()), false), "65536 5000 7812.50 6250.00 0.100000");
    assert_eq!(words(Row::bandwidth(65_536, flow, flow), true), "65536 5000 131.07 104.86 0.200000");
    let mut trips = histogram();
    for step in 1..=100 {
        trips.saturating_record(step * 20);
    }
    assert_eq!(words(Row::latency(Test::SendLat, 2, &trips), false), "2 100 0.01 1.00 0.50 0.51 0.29 0.99 1.00");
    assert_eq!(Row::latency(Test::ReadLat, 2, &trips).headline(), 1.0);
}
