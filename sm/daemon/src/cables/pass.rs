//! One reading of some devices: sending their Gets at a pace, and entering the replies.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::pma::{ClassPortInfo, FecCounters, capability};
use mad_wire::registers::{self, Query};
use mad_wire::smp::PortInfoExtended;
use mad_wire::{Layout, Mad, PortNum};
use sm_core::Snapshot;
use sm_core::cables::{CableView, Dated, Fan, Fec, FecMode, LinkDown, Module, NewCable, SwitchTemperature};
use sm_core::counters::CounterTable;
use sm_core::fabric::PortId;
use sm_core::smp::{Effort, Priority, Request, Target};
use tokio::time::{Instant, sleep_until, timeout};

use super::device::{DeviceRead, Get, Scope};
use super::models::{Topic, Topics};
use super::{CableMonitor, State, samples};
use crate::counters::Pace;
use crate::events::{CableEvent, Event};

/// In the background, the Gets of a second leave in so many parts.
const PARTS: u32 = 10;
/// Repairs come first, but a manager that is never idle must not leave the cables unread.
const IDLE_WAIT: Duration = Duration::from_secs(10);

/// Reads some devices. In the background it sends no faster than configured, and only while the manager is idle.
pub(super) struct Pass<'a> {
    monitor: &'a CableMonitor,
    pace: Pace,
    snapshot: Arc<Snapshot>,
    /// When the next part of a second begins, and how many Gets the present one has left.
    next_part: Instant,
    allowance: u32,
}

/// Notes that a device has answered for a register, and which port has something new for the history.
fn note_register_read(state: &mut State, device: &mut DeviceRead, query: Query) {
    let port = match query {
        Query::BitErrors(port) | Query::Module(port) => Some(port),
        Query::Temperature => Some(PortNum::MANAGEMENT),
        _ => None,
    };
    if let Some(port) = port
        && device.read_ports.last() != Some(&port)
    {
        device.read_ports.push(port);
    }
    if state.cables.node(device.agent.node).is_some_and(|record| !record.has_registers) {
        state.cables.node_mut(device.agent.node).has_registers = true;
    }
}

/// Enters a port's FEC mode, and has its FEC counters read next. Returns the topic if the device offers it.
fn take_fec_mode(
    state: &mut State,
    device: &mut DeviceRead,
    port: PortNum,
    info: PortInfoExtended,
    at: Duration,
) -> Option<Topic> {
    if !info.has_fec_modes {
        return None;
    }
    let mode = FecMode(info.fec_mode);
    let record = state.cables.port_mut(PortId::new(device.agent.node, port));
    record.fec = Some(Dated { value: Fec { mode, blocks: None }, at });
    if !device.wanted.has(Topic::Module) {
        record.has_bounced = false;
    }
    if mode.has_counters() {
        device.gets.push_front(Get::FecCounters(port, mode));
        if device.has_rs_fec_counters.is_none() {
            device.gets.push_front(Get::ClassPortInfo);
        }
    }
    Some(Topic::FecMode)
}

impl<'a> Pass<'a> {
    pub fn new(monitor: &'a CableMonitor, pace: Pace) -> Pass<'a> {
        let snapshot = monitor.handles.published.snapshot();
        Pass { monitor, pace, snapshot, next_part: Instant::now(), allowance: 0 }
    }

    /// Finds out what the models of these devices offer, from a few of each.
    pub async fn scout(&mut self, agents: &[PortId]) {
        let scouts = self.monitor.state.lock().models.choose_scouts(&self.snapshot.fabric, agents);
        self.run(&scouts, Scope::Scout).await;
    }

    pub async fn run(&mut self, agents: &[PortId], scope: Scope<'_>) {
        let monitor = self.monitor;
        let window = self.pace.window();
        let mut sender = monitor.handles.smps.sender_with_window::<(DeviceRead, Get)>(window);
        let mut view = self.snapshot.view();
        let mut waiting = agents.iter().enumerate();
        let mut answered = None;
        loop {
            while sender.outstanding() < window {
                let next_device = || waiting.find_map(|(place, &agent)| self.plan(agent, place, scope));
                let Some(mut device) = answered.take().or_else(next_device) else { break };
                let Some(get) = device.next_get() else {
                    self.finish(device);
                    continue;
                };
                if self.pace == Pace::Background && self.allowance == 0 {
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
                let target = Target::Port(device.agent);
                let request = Request::new((device, get), target, get.mad(), Priority::Background);
                sender.submit(&view, request.with_effort(Effort::SingleRoute));
            }
            let Some(((mut device, get), outcome)) = sender.next(&mut view).await else { return };
            match outcome {
                Ok(reply) => self.take(&mut device, get, &reply),
                Err(failure) => device.note_failure(get, &failure),
            }
            answered = Some(device);
        }
    }

    /// Waits for the next part of a second, and renews the allowance. Returns false if this manager has stopped
    /// polling.
    async fn await_next_part(&mut self) -> bool {
        let handles = &self.monitor.handles;
        sleep_until(self.next_part).await;
        let _ = timeout(IDLE_WAIT, handles.published.idle()).await;
        let per_second = handles.settings.config().cables.gets_per_second.max(1);
        self.allowance = per_second.div_ceil(PARTS);
        self.next_part = Instant::now() + Duration::from_secs(self.allowance.into()) / per_second;
        self.monitor.is_polling()
    }

    fn now(&self) -> Duration {
        self.monitor.handles.counters.now()
    }

    fn plan(&self, agent: PortId, place: usize, scope: Scope) -> Option<DeviceRead> {
        DeviceRead::plan(&self.snapshot, &self.monitor.state.lock(), agent, place, scope, self.now())
    }

    fn take(&self, device: &mut DeviceRead, get: Get, reply: &Mad) {
        let state = &mut *self.monitor.state.lock();
        let at = self.now();
        let node = device.agent.node;
        let offered = match get {
            Get::GeneralInfo => {
                if !registers::is_offered(reply) {
                    device.wanted = device.wanted.without(Topics::REGISTERS);
                }
                None
            }
            Get::Register(query) => {
                let offered = self.take_register(state, device, query, reply);
                if offered.is_some() {
                    note_register_read(state, device, query);
                }
                offered
            }
            Get::FecMode(port) => take_fec_mode(state, device, port, reply.attribute(), at),
            Get::ClassPortInfo => {
                let capabilities = reply.attribute::<ClassPortInfo>().capabilities;
                device.has_rs_fec_counters = Some(capabilities & capability::RS_FEC_COUNTERS != 0);
                None
            }
            Get::FecCounters(port, mode) => {
                let counters: FecCounters = reply.attribute();
                if reply.data().len() < FecCounters::SIZE || counters.port_select != port {
                    return;
                }
                let value = Fec::with_counters(mode, &counters, device.has_rs_fec_counters == Some(true));
                state.cables.port_mut(PortId::new(node, port)).fec = Some(Dated { value, at });
                Some(Topic::FecCounters)
            }
        };
        if let Some(topic) = offered {
            state.models.note_offered(device.model, topic);
        }
    }

    /// Gives what the device has shown to offer. A reply that is short or absurd shows nothing.
    fn take_register(&self, state: &mut State, device: &mut DeviceRead, query: Query, reply: &Mad) -> Option<Topic> {
        let cables = &mut state.cables;
        let node = device.agent.node;
        let at = self.now();
        let id = |port: PortNum| PortId::new(node, port);
        match query {
            Query::BitErrors(port) => {
                let is_usable = cables.take_bit_errors(&self.snapshot, id(port), &query.decode(reply)?, at);
                is_usable.then_some(Topic::BitErrors)
            }
            Query::Module(port) => {
                let module = Module::of(query.decode(reply)?)?;
                // One bad read of an EEPROM must not wipe a cable's record and release it.
                if let Some(serial) = module.identity()
                    && cables.serial(id(port)).is_some_and(|known| known != serial)
                {
                    match device.unconfirmed_serial.take().filter(|(at_port, _)| *at_port == port) {
                        Some((_, first)) if first == serial => {}
                        Some(_) => return None,
                        None => {
                            device.unconfirmed_serial = Some((port, serial));
                            device.gets.push_front(Get::Register(query));
                            return None;
                        }
                    }
                }
                let counter_table = || self.monitor.handles.counters.table();
                if let Some(new) = cables.take_module(&self.snapshot.fabric, counter_table, id(port), module, at) {
                    self.report_new_cable(id(port), new);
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
                device.fans.speeds = fans.tachometers().map(|number| (number, None)).collect();
                if device.fans.speeds.is_empty() {
                    return None;
                }
                device.gets.push_back(Get::Register(Query::FanAlarms));
                device.gets.extend(fans.tachometers().map(|number| Get::Register(Query::FanSpeed(number))));
                Some(Topic::Fans)
            }
            Query::FanAlarms => {
                device.fans.alarms = query.decode(reply);
                None
            }
            Query::FanSpeed(number) => {
                device.fans.speeds.iter_mut().find(|fan| fan.0 == number)?.1 = query.decode(reply);
                None
            }
        }
    }

    fn report_new_cable(&self, port: PortId, NewCable { old_serial, serial }: NewCable) {
        let fabric = &self.snapshot.fabric;
        let ports = [Some(port), fabric.peer(port)].into_iter().flatten().collect();
        let event = CableEvent::Replaced { ports, name: fabric.cable_label(port), old_serial, serial };
        self.monitor.handles.events.record(Event::Cable(event));
    }

    /// Hands a device's new readings to the history, and enters its fans, which take several replies.
    fn finish(&self, device: DeviceRead) {
        {
            // A copy of the counter table for each device would cost too much, and the history has the counters
            // already.
            let state = self.monitor.state.lock();
            let counter_table = CounterTable::default();
            let cable_view = CableView {
                snapshot: &self.snapshot,
                cables: &state.cables,
                counter_table: &counter_table,
                now: self.now(),
            };
            for &port in &device.read_ports {
                if let Some(sample) = samples::of(&cable_view, PortId::new(device.agent.node, port)) {
                    self.monitor.handles.history.record_cable(sample);
                }
            }
        }
        if !device.fans.speeds.is_empty() {
            let value =
                device.fans.speeds.iter().map(|&(number, speed)| Fan::of(number, speed, device.fans.alarms)).collect();
            self.monitor.state.lock().cables.node_mut(device.agent.node).fans = Some(Dated { value, at: self.now() });
        }
    }
}
