//! One reading of some devices: sending their Gets at a pace, and entering the replies.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::pma::{ClassPortInfo, FecCounters, capability};
use mad_wire::registers::{self, Query};
use mad_wire::smp::PortInfoExtended;
use mad_wire::{Layout, Mad, PortNum};
use sm_core::Snapshot;
use sm_core::cables::{Dated, Fan, Fec, FecMode, Judge, LinkDown, Module, NewCable, SwitchTemperature};
use sm_core::counters::Ledger;
use sm_core::fabric::PortId;
use sm_core::smp::{Effort, Priority, Request, Target};
use tokio::time::{Instant, sleep_until, timeout};

use super::job::{Ask, Job, Scope};
use super::models::{Topic, Topics};
use super::{CableMonitor, State, samples, schedule};
use crate::events::{CableEvent, Event};

/// The devices that are read at once, in the background and for someone who waits.
const GENTLE_WINDOW: usize = 16;
const EAGER_WINDOW: usize = 64;
/// In the background, the Gets of a second leave in so many parts.
const PARTS: u32 = 10;
/// Healing comes first, but a manager that is never idle must not leave the cables unread.
const FOR_IDLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// No faster than configured, and only while the manager has nothing else to do.
    Gentle,
    Eager,
}

pub(super) struct Pass<'a> {
    monitor: &'a CableMonitor,
    pace: Pace,
    snapshot: Arc<Snapshot>,
    /// When the next part of a second begins, and how many Gets the present one has left.
    next_part: Instant,
    allowance: u32,
    pub gets: u64,
}

impl<'a> Pass<'a> {
    pub fn new(monitor: &'a CableMonitor, pace: Pace) -> Pass<'a> {
        let snapshot = monitor.handles.published.snapshot();
        Pass { monitor, pace, snapshot, next_part: Instant::now(), allowance: 0, gets: 0 }
    }

    /// Finds out what the models of these devices offer, from a few of each.
    pub async fn scout(&mut self, agents: &[PortId]) {
        let scouts = self.monitor.state.lock().models.choose_scouts(&self.snapshot.fabric, agents);
        self.run(&scouts, Scope::Scout).await;
    }

    pub async fn run(&mut self, agents: &[PortId], scope: Scope<'_>) {
        let monitor = self.monitor;
        let window = if self.pace == Pace::Gentle { GENTLE_WINDOW } else { EAGER_WINDOW };
        let mut sender = monitor.handles.smps.sender_with_window::<(Job, Ask)>(window);
        let mut view = self.snapshot.view();
        let mut waiting = agents.iter().enumerate();
        let mut answered = None;
        loop {
            while sender.outstanding() < window {
                let next_job = || waiting.find_map(|(place, &agent)| self.plan(agent, place, scope));
                let Some(mut job) = answered.take().or_else(next_job) else { break };
                let Some(ask) = job.next_ask() else {
                    self.finish(job);
                    continue;
                };
                if self.pace == Pace::Gentle && self.allowance == 0 {
                    if !self.await_next_part().await {
                        return;
                    }
                    let latest = monitor.handles.published.snapshot();
                    if !Arc::ptr_eq(&latest, &self.snapshot) {
                        view = latest.view();
                        self.snapshot = latest;
                    }
                }
                self.allowance = self.allowance.saturating_sub(1);
                self.gets += 1;
                let target = Target::Port(job.agent);
                let request = Request::new((job, ask), target, ask.mad(), Priority::Background);
                sender.submit(&view, request.with_effort(Effort::OneWay));
            }
            let Some(((mut job, ask), outcome)) = sender.next(&mut view).await else { return };
            match outcome {
                Ok(reply) => self.take(&mut job, ask, &reply),
                Err(failure) => job.note_failure(ask, &failure),
            }
            answered = Some(job);
        }
    }

    /// False if this manager is no longer to read in the background.
    async fn await_next_part(&mut self) -> bool {
        let handles = &self.monitor.handles;
        sleep_until(self.next_part).await;
        let _ = timeout(FOR_IDLE, handles.published.idle()).await;
        let per_second = handles.settings.config().cables.gets_per_second.max(1);
        self.allowance = per_second.div_ceil(PARTS);
        self.next_part = Instant::now() + Duration::from_secs(self.allowance.into()) / per_second;
        schedule::should_read(self.monitor)
    }

    fn now(&self) -> Duration {
        self.monitor.handles.counters.now()
    }

    fn plan(&self, agent: PortId, place: usize, scope: Scope) -> Option<Job> {
        Job::plan(&self.snapshot, &self.monitor.state.lock(), agent, place, scope, self.now())
    }

    fn take(&self, job: &mut Job, ask: Ask, reply: &Mad) {
        let state = &mut *self.monitor.state.lock();
        let at = self.now();
        let node = job.agent.node;
        let offered = match ask {
            Ask::GeneralInfo => {
                if !registers::is_offered(reply) {
                    job.wanted = job.wanted.without(Topics::REGISTERS);
                }
                None
            }
            Ask::Register(query) => {
                let offered = self.take_register(state, job, query, reply);
                let port = match query {
                    Query::BitErrors(port) | Query::Module(port) => Some(port),
                    Query::Temperature => Some(PortNum::MANAGEMENT),
                    _ => None,
                };
                if offered.is_some() && job.read_ports.last() != port.as_ref() {
                    job.read_ports.extend(port);
                }
                if offered.is_some() && state.cables.node(node).is_some_and(|record| !record.has_registers) {
                    state.cables.node_mut(node).has_registers = true;
                }
                offered
            }
            Ask::FecMode(port) => {
                let info: PortInfoExtended = reply.attribute();
                if !info.has_fec_modes {
                    return;
                }
                let mode = FecMode(info.fec_mode);
                state.cables.port_mut(PortId::new(node, port)).fec =
                    Some(Dated { value: Fec { mode, blocks: None }, at });
                if !job.wanted.has(Topic::Module) {
                    state.cables.port_mut(PortId::new(node, port)).has_bounced = false;
                }
                if mode.has_counters() {
                    job.asks.push_front(Ask::FecCounters(port, mode));
                    if job.has_rs_fec_counters.is_none() {
                        job.asks.push_front(Ask::ClassPortInfo);
                    }
                }
                Some(Topic::FecMode)
            }
            Ask::ClassPortInfo => {
                let capabilities = reply.attribute::<ClassPortInfo>().capabilities;
                job.has_rs_fec_counters = Some(capabilities & capability::RS_FEC_COUNTERS != 0);
                None
            }
            Ask::FecCounters(port, mode) => {
                let counters: FecCounters = reply.attribute();
                if reply.data().len() < FecCounters::SIZE || counters.port_select != port {
                    return;
                }
                let value = Fec::with_counters(mode, &counters, job.has_rs_fec_counters == Some(true));
                state.cables.port_mut(PortId::new(node, port)).fec = Some(Dated { value, at });
                Some(Topic::FecCounters)
            }
        };
        if let Some(topic) = offered {
            state.models.note_offered(job.model, topic);
        }
    }

    /// Gives what the device has shown to offer. A reply that is short or absurd shows nothing.
    fn take_register(&self, state: &mut State, job: &mut Job, query: Query, reply: &Mad) -> Option<Topic> {
        let cables = &mut state.cables;
        let node = job.agent.node;
        let at = self.now();
        let id = |port: PortNum| PortId::new(node, port);
        match query {
            Query::BitErrors(port) => {
                cables.take_bit_errors(&self.snapshot, id(port), &query.decode(reply)?, at).then_some(Topic::BitErrors)
            }
            Query::Module(port) => {
                let module = Module::of(query.decode(reply)?)?;
                // One bad read of an EEPROM must not wipe a cable's record and release it.
                if let Some(serial) = module.identity()
                    && cables.serial(id(port)).is_some_and(|known| known != serial)
                {
                    match job.doubted.take().filter(|(doubted, _)| *doubted == port) {
                        Some((_, first)) if first == serial => {}
                        Some(_) => return None,
                        None => {
                            job.doubted = Some((port, serial));
                            job.asks.push_front(Ask::Register(query));
                            return None;
                        }
                    }
                }
                let ledger = || self.monitor.handles.counters.ledger();
                if let Some(new) = cables.take_module(&self.snapshot.fabric, ledger, id(port), module, at) {
                    self.tell_of(id(port), new);
                }
                Some(Topic::Module)
            }
            Query::LinkDown(port) => {
                let value = LinkDown(query.decode(reply)?);
                if value.reason().is_some() || cables.port(id(port)).is_some() {
                    let record = cables.port_mut(id(port));
                    record.link_down = Some(Dated { value, at });
                    record.has_bounced = false;
                }
                Some(Topic::LinkDown)
            }
            Query::Temperature => {
                let value = SwitchTemperature::of(&query.decode(reply)?)?;
                cables.node_mut(node).temperature = Some(Dated { value, at });
                Some(Topic::Temperature)
            }
            Query::Fans => {
                let fans: registers::Fans = query.decode(reply)?;
                job.fans.speeds = fans.tachometers().map(|number| (number, None)).collect();
                if job.fans.speeds.is_empty() {
                    return None;
                }
                job.asks.push_back(Ask::Register(Query::FanAlarms));
                job.asks.extend(fans.tachometers().map(|number| Ask::Register(Query::FanSpeed(number))));
                Some(Topic::Fans)
            }
            Query::FanAlarms => {
                job.fans.alarms = query.decode(reply);
                None
            }
            Query::FanSpeed(number) => {
                job.fans.speeds.iter_mut().find(|fan| fan.0 == number)?.1 = query.decode(reply);
                None
            }
        }
    }

    fn tell_of(&self, port: PortId, NewCable { old_serial, serial }: NewCable) {
        let fabric = &self.snapshot.fabric;
        let ports = [Some(port), fabric.peer(port)].into_iter().flatten().collect();
        let event = CableEvent::Replaced { ports, name: fabric.cable_label(port), old_serial, serial };
        self.monitor.handles.events.record(Event::Cable(event));
    }

    fn finish(&self, job: Job) {
        {
            // A copy of the ledger for each device would cost too much, and the history has the counters already.
            let state = self.monitor.state.lock();
            let ledger = Ledger::default();
            let judge = Judge { snapshot: &self.snapshot, cables: &state.cables, ledger: &ledger, now: self.now() };
            for sample in
                job.read_ports.iter().filter_map(|&port| samples::of(&judge, PortId::new(job.agent.node, port)))
            {
                self.monitor.handles.history.record_cable(sample);
            }
        }
        if !job.fans.speeds.is_empty() {
            let value =
                job.fans.speeds.iter().map(|&(number, speed)| Fan::of(number, speed, job.fans.alarms)).collect();
            self.monitor.state.lock().cables.node_mut(job.agent.node).fans = Some(Dated { value, at: self.now() });
        }
    }
}
