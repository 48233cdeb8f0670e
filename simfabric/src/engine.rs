//! The queue of things that are about to happen, and who gets each packet.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{Received, Sink};
use mad_wire::smp::{NodeInfo, SmInfo};
use mad_wire::{Attribute, Class, Mad, Method, Packet, Status};
use tokio::time::Instant;

use crate::attachment::{Client, ClientId};
use crate::device::{Fabric, NodeId, PortId};
use crate::forward::Arrival;
use crate::in_flight::InFlight;
use crate::traffic::Traffic;
use crate::transit::{Journey, Transit};
use crate::traps::Traps;
use crate::twin::Replayed;
use crate::{Blueprint, Counter, Offence, SetEvent, Sim, Stats, Violation};

/// The SMPs that a switch's agent can hold.
const AGENT_QUEUE: usize = 8;
/// So that a simulation that runs for days does not grow.
const MOST_VIOLATIONS: usize = 10_000;

pub(crate) type Observer = Arc<dyn Fn(&Sim, &SetEvent) + Send + Sync>;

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

/// A call to the outside, which is made without the lock.
pub(crate) enum Call {
    Sink(Sink, Received),
    Observer(Observer, SetEvent),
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

/// All the state of a simulation, which a [`Sim`] keeps behind its lock.
///
/// Whatever is to happen is queued with [`World::schedule`]. The task of the `Sim` asks [`World::due`] how many events
/// are ready, and calls [`World::step`] for each. The agents, traps and traffic add their methods in their own modules.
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

    /// Runs the next event that is due. The caller makes the call that it gives, once it has let go of the lock.
    pub fn step(&mut self) -> Option<Call> {
        match self.ready.pop_front()? {
            Event::Depart(from, packet) => self.depart(from, packet),
            Event::PassOn(switch, journey) => self.pass_on(switch, *journey),
            Event::Serve(arrival, slot) => return self.serve(arrival, slot),
            Event::Deliver(client, received) => return self.deliver(client, received),
            Event::Trap(port, tid) => self.send_trap(port, tid),
            Event::Storm(port, number, left, interval) => self.storm(port, number, left, interval),
            Event::RepeatTrap(series) => self.repeat_trap(series),
            Event::RouteTraffic => {
                self.route_traffic();
            }
        }
        None
    }

    fn deliver(&mut self, id: ClientId, received: Received) -> Option<Call> {
        let is_last = matches!(received, Received::Closed(_));
        let call = self.clients.get_mut(&id)?.take(received)?;
        if is_last {
            self.clients.remove(&id);
        }
        Some(call)
    }

    fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }

    fn draw(&mut self, delay: Option<RangeInclusive<Duration>>) -> Duration {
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

    fn depart(&mut self, from: PortId, packet: Packet) {
        if !self.fabric.node_of(from).powered {
            return;
        }
        let is_limited = self.transit.is_limited() && packet.mad.class().is_smp();
        let mut exits = Vec::new();
        let mut visit = |exit| {
            if is_limited {
                exits.push(exit);
            }
        };
        let Some(arrival) = self.fabric.carry(from, packet, &mut visit) else { return };
        self.count_routed(&arrival);
        let [near, far] = [from, arrival.port].map(|port| self.fabric.node_of(port).faults.loss);
        if arrival.port != from && [self.packet_faults.loss, near, far].into_iter().any(|loss| self.chance(loss)) {
            return;
        }
        // The last link leads to the destination, which does not pass the packet on.
        exits.pop();
        let ahead = exits.into_iter().filter_map(|exit| self.fabric[exit].peer()).collect();
        self.travel(Journey { arrival, ahead });
    }

    /// Gives a packet to the agent or the transport that it is for.
    pub fn arrive(&mut self, arrival: Arrival) {
        let mad = &arrival.packet.mad;
        let for_manager = mad.attribute_id() == SmInfo::ID || mad.method() == Method::Trap;
        match (mad.class(), mad.method()) {
            (class, Method::TrapRepress) if class.is_smp() => {
                self.repress(&arrival);
                self.deliver_response(arrival);
            }
            (_, method) if method.is_response() => self.deliver_response(arrival),
            (class, _)
                if class.is_smp() && !for_manager
                    || matches!(class, Class::Perf | Class::Mellanox | Class::Congestion) =>
            {
                self.enqueue(arrival)
            }
            _ => self.deliver_request(arrival),
        }
    }

    /// Gives a response to the transport that asked, whose number is the top half of the TID.
    fn deliver_response(&mut self, Arrival { port, packet, .. }: Arrival) {
        let id = ClientId((packet.mad.tid() >> 32) as u32);
        let port = self.fabric.end_port(port);
        let client = self.clients.get_mut(&id).filter(|client| client.port == port);
        if !client.is_some_and(|client| client.awaits(&packet.mad, self.now)) {
            return;
        }
        self.in_flight.note_response(&packet.mad);
        if self.chance(self.packet_faults.duplicates) {
            self.ready.push_back(Event::Deliver(id, Received::Packet(packet.clone())));
        }
        self.ready.push_back(Event::Deliver(id, Received::Packet(packet)));
    }

    /// Gives a request to the port's manager, and the SA's reports to the transports there that use the SA.
    fn deliver_request(&mut self, arrival: Arrival) {
        let port = self.fabric.end_port(arrival.port);
        let mad = &arrival.packet.mad;
        let takes = |client: &Client| {
            client.port == port && if mad.method() == Method::Report { client.uses_sa } else { client.is_sm }
        };
        let takers: Vec<ClientId> =
            self.clients.iter().filter(|(_, client)| takes(client)).map(|(&id, _)| id).collect();
        if takers.is_empty() {
            match self.replay(&arrival) {
                Some(Replayed::Response(response)) => self.answer(&arrival, response),
                None if matches!(mad.method(), Method::Get | Method::Set) => {
                    self.answer(&arrival, mad.response(Status::UNSUPPORTED_ATTRIBUTE));
                }
                Some(Replayed::Silence) | None => {}
            }
        }
        self.ready.extend(takers.into_iter().map(|id| Event::Deliver(id, Received::Packet(arrival.packet.clone()))));
    }

    /// Puts a request in the queue of its node's agent, or drops it if that is full.
    fn enqueue(&mut self, arrival: Arrival) {
        let node = self.fabric[arrival.port].node;
        let mad = &arrival.packet.mad;
        let pace = if mad.class().is_smp() { self.fabric[node].faults.pace } else { None };
        // A manager cannot know whose NodeInfo it asks for, so those do not count as a flood.
        let can_flood = mad.class().is_smp() && mad.attribute_id() != NodeInfo::ID && self.fabric[node].is_switch();
        let slot = if pace.is_some() || can_flood { Slot::Taken } else { Slot::None };
        let mut delay = self.draw(self.fabric[node].faults.delay.clone());
        let agent = &mut self.fabric[node];
        let now = self.now;
        match pace {
            Some(pace) if agent.queued >= pace.room => {
                return self.fabric[arrival.port].counters.add(Counter::Vl15Dropped, 1, now, true);
            }
            Some(pace) => {
                delay += agent.busy_until.map_or(Duration::ZERO, |until| until.duration_since(now)) + pace.each;
                agent.busy_until = now.checked_add(delay);
            }
            None if can_flood && agent.queued >= AGENT_QUEUE => {
                return self.violate(&arrival, Offence::Flood, &format!("dropped, since {AGENT_QUEUE} SMPs wait"));
            }
            None => {}
        }
        agent.queued += usize::from(slot == Slot::Taken);
        self.stats.most_queued = self.stats.most_queued.max(agent.queued);
        self.schedule(delay, Event::Serve(arrival, slot));
    }

    /// Has an agent answer a request. After a Set of subnet management it gives the call of the observer.
    fn serve(&mut self, arrival: Arrival, slot: Slot) -> Option<Call> {
        let node = self.fabric[arrival.port].node;
        self.fabric[node].queued -= usize::from(slot == Slot::Taken);
        let is_hung = self.fabric[node].faults.dead_sma && self.fabric[node].faults.dead_pma;
        if !self.fabric[node].powered || is_hung {
            return None;
        }
        if let Some(replayed) = self.replay(&arrival) {
            if let Replayed::Response(response) = replayed {
                self.answer(&arrival, response);
            }
            return None;
        }
        let is_smp_set = arrival.packet.mad.class().is_smp() && arrival.packet.mad.method() == Method::Set;
        let response = match arrival.packet.mad.class() {
            Class::Perf => self.serve_pma(&arrival)?,
            Class::Mellanox => self.serve_mellanox(&arrival)?,
            Class::Congestion => self.serve_congestion(&arrival)?,
            _ => self.serve_smp(&arrival)?,
        };
        let status = response.status();
        self.answer(&arrival, response);
        self.report_link_changes();
        if !is_smp_set {
            return None;
        }
        self.disturb_traffic();
        let observer = self.observer.clone()?;
        let [from, at] = [arrival.from, arrival.port].map(|port| self.fabric.port_ref(port));
        Some(Call::Observer(observer, SetEvent { number: self.stats.sets, from, at, mad: arrival.packet.mad, status }))
    }

    /// Records that a manager has misused a device.
    pub fn violate(&mut self, request: &Arrival, offence: Offence, what: &str) {
        if self.violations.len() < MOST_VIOLATIONS {
            let message = format!("{:?} in by {}: {what}", request.packet.mad, self.fabric.name(request.port));
            self.violations.push(Violation { offence, at: self.fabric.port_ref(request.port), message });
        }
    }
}
