//! One reading of some agents' ports.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use mad_io::{Batch, Failure, Revision, Stage, Timing};
use mad_wire::pma::{ClassPortInfo, PortCounters, PortCountersExtended};
use mad_wire::smp::SmState;
use mad_wire::{Class, Mad, Packet, PortNum, Status};
use rustc_hash::FxHashMap;
use sm_core::Snapshot;
use sm_core::counters::{AgentCapabilities, CounterSet, Reading};
use sm_core::fabric::PortId;
use sm_core::health::AgentFailure;
use tokio::time::{Instant, timeout_at};

use super::agents::AgentPorts;
use super::{Counters, Pace, State};
use crate::blocking::blocking;
use crate::events::Event;
use crate::published::Mode;
use crate::settings::timing;

/// Requests that are made ready ahead of the wire.
const BACKLOG: usize = 1024;
/// A pass ends after this long however many agents are slow, since other passes wait for their turn.
const LONGEST: Duration = Duration::from_secs(60);
/// The requests in flight to agents that have failed.
const FAILED_WINDOW: usize = 32;
/// After this many unanswered requests an agent is asked no more in this pass.
const SILENCES: u8 = 3;

#[derive(Clone, Copy)]
enum Request {
    Capabilities,
    Basic(PortNum),
    Extended(PortNum),
    Clear(PortNum, CounterSet),
}

#[derive(Clone, Copy)]
struct Tag {
    target: usize,
    request: Request,
    redirected: bool,
}

/// How an agent has fared in this pass.
#[derive(Clone, Copy, Default)]
struct Tally {
    outstanding: u16,
    silences: u8,
    gave_counters: bool,
    refused_extended: bool,
    /// The pass could not ask it, which is not its fault.
    excused: bool,
}

/// One batch of requests. An agent is first asked which counters it has, unless that is known, and then for each port's
/// counters.
struct Pass<'a> {
    counters: &'a Counters,
    snapshot: &'a Snapshot,
    memory: Duration,
    may_clear: bool,
    targets: Vec<AgentPorts>,
    /// One for each of `targets`.
    tallies: Vec<Tally>,
    /// The indexes of the targets that are still to be asked.
    waiting: VecDeque<usize>,
    batch: Batch<Tag>,
    /// The readings that still lack a reply.
    partial: FxHashMap<PortId, Reading>,
}

/// Reads the ports of `targets` into the counter table. The caller must hold [`Counters::turn`].
///
/// Agents that have failed before get one try each, in a batch of their own, so that they hold up nobody.
pub(super) async fn run(
    counters: &Counters,
    snapshot: &Snapshot,
    targets: Vec<AgentPorts>,
    pace: Pace,
    since: Duration,
) {
    if counters.state.lock().counter_table.is_none() {
        let store = counters.store.clone();
        let saved = blocking(move || store.load()).await;
        counters.state.lock().counter_table = Some(saved.unwrap_or_default());
    }
    let (failed, working): (Vec<_>, Vec<_>) = {
        let mut state = counters.state.lock();
        targets.into_iter().partition(|target| state.agents.get(target.agent).failure().is_some())
    };
    let config = counters.settings.config();
    let now = Instant::now();
    let pass = |targets: Vec<AgentPorts>, window, timing| Pass {
        counters,
        snapshot,
        memory: counters.memory(since),
        may_clear: config.counters.clear
            && counters.published.mode() != Mode::Watch
            && counters.published.state() == SmState::Master,
        tallies: vec![Tally::default(); targets.len()],
        waiting: (0..targets.len()).collect(),
        targets,
        batch: counters.client.batch_with(window, timing),
        partial: FxHashMap::default(),
    };
    let once = Timing { retries: 0, ..timing(&config) };
    tokio::join!(
        pass(working, pace.window(), timing(&config)).run(now + LONGEST),
        pass(failed, FAILED_WINDOW, once).run(now + once.timeout * 2),
    );
}

impl Pass<'_> {
    async fn run(mut self, deadline: Instant) {
        loop {
            self.top_up();
            let Ok(Some((tag, result))) = timeout_at(deadline, self.batch.next()).await else { return };
            let state = &mut *self.counters.state.lock();
            self.tallies[tag.target].outstanding -= 1;
            match result {
                Ok(reply) => self.take(state, tag, &reply),
                Err(failure) => self.miss(state, tag, failure),
            }
            if self.tallies[tag.target].outstanding == 0 && self.waiting.front() != Some(&tag.target) {
                self.conclude(state, tag.target);
            }
        }
    }

    fn top_up(&mut self) {
        while self.batch.outstanding() < BACKLOG
            && let Some(target) = self.waiting.pop_front()
        {
            let state = &mut *self.counters.state.lock();
            let Some(capabilities) = state.agents.get(self.targets[target].agent).capabilities else {
                self.send(state, Tag { target, request: Request::Capabilities, redirected: false });
                continue;
            };
            for at in 0..self.targets[target].ports.len() {
                let port = self.targets[target].ports[at];
                self.partial.insert(PortId::new(self.targets[target].agent.node, port), Reading::new(capabilities));
                if capabilities.needs_basic() {
                    self.send(state, Tag { target, request: Request::Basic(port), redirected: false });
                }
                if capabilities.needs_extended() {
                    self.send(state, Tag { target, request: Request::Extended(port), redirected: false });
                }
            }
        }
    }

    fn send(&mut self, state: &mut State, tag: Tag) {
        let mad = match tag.request {
            Request::Capabilities => Mad::get::<ClassPortInfo>(Class::Perf, 0),
            Request::Basic(port_select) => {
                Mad::get::<PortCounters>(Class::Perf, 0).with(&PortCounters { port_select, ..Default::default() })
            }
            Request::Extended(port_select) => Mad::get::<PortCountersExtended>(Class::Perf, 0)
                .with(&PortCountersExtended { port_select, ..Default::default() }),
            Request::Clear(port, counters) => Mad::set(Class::Perf, 0, &counters.clearing(port)),
        };
        let target = &self.targets[tag.target];
        let redirect = state.agents.get(target.agent).redirect.as_deref().copied();
        let address = redirect.unwrap_or_else(|| self.snapshot.gsi_address(target.lid));
        self.tallies[tag.target].outstanding += 1;
        self.batch.push(tag, self.targets[tag.target].agent.node.0, Packet { address, mad });
    }

    /// Has the agent's ports read next, with these capabilities.
    fn start_over(&mut self, state: &mut State, target: usize, capabilities: AgentCapabilities) {
        state.agents.get(self.targets[target].agent).capabilities = Some(capabilities);
        self.waiting.push_front(target);
    }

    fn take(&mut self, state: &mut State, tag: Tag, reply: &Mad) {
        let node = self.targets[tag.target].agent.node;
        match tag.request {
            Request::Capabilities => self.start_over(state, tag.target, AgentCapabilities::of(&reply.attribute())),
            Request::Basic(port) => self.gather(state, tag, port, |reading| reading.take_basic(&reply.attribute())),
            Request::Extended(port) => {
                self.gather(state, tag, port, |reading| reading.take_extended(&reply.attribute()))
            }
            Request::Clear(port, _) => {
                if let Some(record) = state.counter_table.get_or_insert_default().get_mut(PortId::new(node, port)) {
                    record.confirm_clear();
                }
            }
        }
    }

    /// Adds to a port's reading. Once that is whole it goes in the counter table, and what is about to saturate is
    /// cleared.
    fn gather(&mut self, state: &mut State, tag: Tag, port: PortNum, add: impl FnOnce(&mut Reading)) {
        let id = PortId::new(self.targets[tag.target].agent.node, port);
        let Entry::Occupied(mut partial) = self.partial.entry(id) else { return };
        add(partial.get_mut());
        if !partial.get().is_whole() {
            return;
        }
        let reading = partial.remove();
        let record = state.counter_table.get_or_insert_default().update(id, &reading, self.counters.now(), self.memory);
        self.tallies[tag.target].gave_counters = true;
        let full = reading.nearly_full();
        if self.may_clear && !full.is_empty() {
            record.expect_clear(full);
            state.unsaved_clear = true;
            self.send(state, Tag { request: Request::Clear(port, full), ..tag });
        }
    }

    fn miss(&mut self, state: &mut State, tag: Tag, failure: Failure) {
        let tally = &mut self.tallies[tag.target];
        match (failure, tag.request) {
            (Failure::Refused(reply), _) if reply.status() == Status::REDIRECT && !tag.redirected => {
                let address = self.snapshot.redirection(self.targets[tag.target].lid, &reply.attribute());
                state.agents.get(self.targets[tag.target].agent).redirect = Some(Box::new(address));
                self.send(state, Tag { redirected: true, ..tag });
            }
            // An agent that is busy at every try has said nothing of what it can do.
            (Failure::Refused(reply), _) if reply.status() == Status::BUSY => self.note_silence(tag.target),
            (Failure::Silent, _) => self.note_silence(tag.target),
            // The oldest agents have PortCounters and nothing else.
            (Failure::Refused(reply), Request::Capabilities) if reply.status() != Status::REDIRECT => {
                self.start_over(state, tag.target, AgentCapabilities::of(&ClassPortInfo::default()));
            }
            (Failure::Refused(reply), Request::Extended(_)) => {
                tally.refused_extended |= reply.status() == Status::UNSUPPORTED_ATTRIBUTE
            }
            (Failure::Refused(_) | Failure::Forbidden, _) => {}
            (Failure::NotSent(_), _) => tally.excused = true,
        }
    }

    fn note_silence(&mut self, target: usize) {
        let tally = &mut self.tallies[target];
        tally.silences = tally.silences.saturating_add(1);
        if tally.silences == SILENCES {
            self.batch.revise(|tag, _, stage| {
                if tag.target == target && stage == Stage::Waiting { Revision::GiveUp } else { Revision::Keep }
            });
        }
    }

    /// Updates what is known of an agent when all its requests of this pass have ended.
    fn conclude(&mut self, state: &mut State, at: usize) {
        let tally = std::mem::take(&mut self.tallies[at]);
        let target = &self.targets[at];
        let node = target.agent.node;
        for &port in &target.ports {
            self.partial.remove(&PortId::new(node, port));
        }
        let agent = state.agents.get(target.agent);
        let name = || self.snapshot.fabric.node_label(node);
        let events = &self.counters.events;
        if tally.gave_counters {
            if agent.note_answer() {
                events.record(Event::CountersResumed { node, name: name() });
            }
        } else if tally.refused_extended
            && let Some(capabilities) = agent.capabilities
            && capabilities.needs_extended()
        {
            self.start_over(state, at, capabilities.without_extended());
        } else if !tally.excused {
            match agent.note_miss() {
                Some(AgentFailure::Stopped) => events.record(Event::CountersStopped { node, name: name() }),
                Some(AgentFailure::NoAgent) => events.record(Event::CountersUnavailable { node, name: name() }),
                None => {}
            }
        }
    }
}
