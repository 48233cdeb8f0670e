//! The task that runs the events, and who gets each packet.

use std::sync::Arc;
use std::time::Duration;

use mad_io::{Received, Sink};
use mad_wire::smp::{NodeInfo, SmInfo};
use mad_wire::{Attribute, Class, Method, Packet, Status};
use parking_lot::MutexGuard;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::client::{Client, ClientId};
use crate::device::PortId;
use crate::packet::{Arrival, Journey};
use crate::sim::WeakSim;
use crate::twin::Replayed;
use crate::world::{Event, Observer, Slot, World};
use crate::{Counter, Error, Offence, SetEvent, Sim};

/// The SMPs that a switch's agent can hold.
const AGENT_QUEUE: usize = 8;

/// A call to the outside, which is made without the lock.
enum Call {
    Sink(Sink, Received),
    Observer(Observer, SetEvent),
}

impl Sim {
    /// Starts the task on the current runtime, unless it is running.
    pub(crate) fn start_event_task(&self) -> Result<(), Error> {
        let mut event_task = self.event_task();
        if event_task.as_ref().is_none_or(JoinHandle::is_finished) {
            let runtime = Handle::try_current().map_err(|_| Error::NoRuntime)?;
            *event_task = Some(runtime.spawn(run(self.downgrade(), self.wake())));
        }
        Ok(())
    }

    /// Runs the events that are due, but not those that they cause, so that packets sent together also arrive
    /// together. Gives whether there were any, and when the next timed one is due.
    fn run_round(&self) -> (bool, Option<Instant>) {
        let mut world = self.lock();
        let (due, next) = world.due();
        for _ in 0..due {
            if let Some(call) = world.step() {
                MutexGuard::unlocked(&mut world, || match call {
                    Call::Sink(sink, received) => sink(received),
                    Call::Observer(observer, event) => observer(&event),
                });
            }
        }
        (due > 0, next)
    }
}

async fn run(sim: WeakSim, wake: Arc<Notify>) {
    while let Some(round) = sim.upgrade().map(|sim| sim.run_round()) {
        match round {
            (true, _) => tokio::task::yield_now().await,
            (false, Some(next)) => drop(timeout_at(next, wake.notified()).await),
            (false, None) => wake.notified().await,
        }
    }
}

impl World {
    /// Runs the next event that is due. The caller makes the call that it gives, once it has let go of the lock.
    fn step(&mut self) -> Option<Call> {
        match self.next_event()? {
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
        let (sink, received) = self.clients.get_mut(&id)?.take(received)?;
        if is_last {
            self.clients.remove(&id);
        }
        Some(Call::Sink(sink, received))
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
        self.in_flight.count_routed(&arrival, &self.fabric, self.now, &mut self.stats);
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
            self.schedule(Duration::ZERO, Event::Deliver(id, Received::Packet(packet.clone())));
        }
        self.schedule(Duration::ZERO, Event::Deliver(id, Received::Packet(packet)));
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
        for id in takers {
            self.schedule(Duration::ZERO, Event::Deliver(id, Received::Packet(arrival.packet.clone())));
        }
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
}
