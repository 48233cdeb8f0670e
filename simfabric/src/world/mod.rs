//! All the state of a simulation, with the queue of things that are about to happen.

pub(crate) mod transit;
pub(crate) mod traps;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use mad_io::Received;
use mad_wire::{Mad, Packet};
use tokio::time::Instant;

use self::transit::Transit;
use self::traps::Traps;
use crate::client::{Client, ClientId};
use crate::device::{Fabric, NodeId, PortId};
use crate::in_flight::InFlight;
use crate::packet::{Arrival, Journey};
use crate::{Blueprint, Offence, SetEvent, Stats, Violation};

/// So that a simulation that runs for days does not grow.
const MOST_VIOLATIONS: usize = 10_000;

/// Is told of each Set of subnet management.
pub(crate) type Observer = Arc<dyn Fn(&SetEvent) + Send + Sync>;

/// Something that happens in the simulation, now or after a delay.
pub(crate) enum Event {
    /// A packet leaves an end port.
    Depart(PortId, Packet),
    /// A switch gets round to an SMP that passes through it.
    PassOn(NodeId, Box<Journey>),
    /// An agent gets round to a request.
    Serve(Arrival, Slot),
    Deliver(ClientId, Received),
    /// The trap with this TID is sent, unless it has been repressed.
    Trap(PortId, u64),
    /// One trap of a storm, and how many follow at what interval.
    Storm(PortId, u16, u32, Duration),
    /// The next trap of the series that has this number.
    RepeatTrap(u64),
    /// The flows take the routes that the tables give them now.
    RouteTraffic,
}

/// Whether a request takes up room in its agent's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    Taken,
    None,
}

/// The faults that belong to no one node.
#[derive(Default)]
pub(crate) struct PacketFaults {
    /// The chance that a packet is lost.
    pub loss: f64,
    pub delay: Option<RangeInclusive<Duration>>,
    /// The chance that a response arrives twice.
    pub duplicates: f64,
}

/// The flows of data between hosts.
#[derive(Default)]
pub(crate) struct Traffic {
    /// The sender, the receiver and the share of each.
    pub flows: Vec<(PortId, PortId, f64)>,
    /// The ports whose rates the flows have set.
    pub loaded: Vec<PortId>,
    pub is_due: bool,
}

/// All the state of a simulation, which a [`Sim`](crate::Sim) keeps behind its lock.
///
/// Whatever is to happen is queued with [`World::schedule`]. The engine asks [`World::due`] how many events are
/// ready, and runs each. The agents, traps and traffic add their methods in their own modules.
pub(crate) struct World {
    pub now: Instant,
    pub fabric: Fabric,
    pub clients: BTreeMap<ClientId, Client>,
    /// Every port that has had a transport.
    pub attached: Vec<PortId>,
    pub traps: Traps,
    pub packet_faults: PacketFaults,
    pub transit: Transit,
    pub traffic: Traffic,
    pub in_flight: InFlight,
    pub stats: Stats,
    pub violations: Vec<Violation>,
    pub observer: Option<Observer>,
    random: fastrand::Rng,
    ready: VecDeque<Event>,
    /// The number keeps events of one instant in order.
    later: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
}

impl World {
    pub fn new(blueprint: &Blueprint, seed: u64) -> World {
        let now = Instant::now();
        World {
            now,
            fabric: Fabric::new(blueprint, now),
            clients: BTreeMap::new(),
            attached: Vec::new(),
            traps: Traps::default(),
            packet_faults: PacketFaults::default(),
            transit: Transit::default(),
            traffic: Traffic::default(),
            in_flight: InFlight::default(),
            stats: Stats::default(),
            violations: Vec::new(),
            observer: None,
            random: fastrand::Rng::with_seed(seed),
            ready: VecDeque::new(),
            later: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        if after.is_zero() {
            self.ready.push_back(event);
        } else if let Some(due) = self.now.checked_add(after) {
            self.scheduled += 1;
            self.later.insert((due, self.scheduled), event);
        }
    }

    /// How many events are due, and when the next one after them is.
    pub fn due(&mut self) -> (usize, Option<Instant>) {
        while let Some(entry) = self.later.first_entry().filter(|entry| entry.key().0 <= self.now) {
            self.ready.push_back(entry.remove());
        }
        (self.ready.len(), self.later.first_key_value().map(|(key, _)| key.0))
    }

    /// Takes the first of the events that are due.
    pub fn next_event(&mut self) -> Option<Event> {
        self.ready.pop_front()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }

    pub fn draw(&mut self, delay: Option<RangeInclusive<Duration>>) -> Duration {
        let Some((least, most)) = delay.map(RangeInclusive::into_inner) else { return Duration::ZERO };
        least + most.saturating_sub(least).mul_f64(self.random.f64())
    }

    pub fn send(&mut self, from: PortId, packet: Packet) {
        let delay = self.draw(self.packet_faults.delay.clone());
        self.schedule(delay, Event::Depart(from, packet));
    }

    pub fn answer(&mut self, request: &Arrival, response: Mad) {
        self.send(self.fabric.end_port(request.port), Packet { address: request.packet.address, mad: response });
    }

    /// Records that a manager has misused a device.
    pub fn violate(&mut self, request: &Arrival, offence: Offence, what: &str) {
        if self.violations.len() < MOST_VIOLATIONS {
            let message = format!("{:?} in by {}: {what}", request.packet.mad, self.fabric.name(request.port));
            self.violations.push(Violation { offence, at: self.fabric.port_ref(request.port), message });
        }
    }
}
