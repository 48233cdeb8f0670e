//! What devices report about their cables, bit errors and sensors, and whether that is within the limits.
//!
//! [`Cables`] keeps the readings, a [`CableView`] compares them with the limits, and [`auto_drain`] decides which links
//! to take out of routing. Times are on the same scale as those of the counter table. Whatever a device returns is
//! untrusted.
//!
//! A link has three bit error rates (BER). The *raw* BER is measured before forward error correction (FEC), the
//! *effective* BER after it, and the *symbol* BER counts the errors that damage packets.

pub mod auto_drain;
mod bits;
mod link;
mod module;
mod sensors;
mod view;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Guid, PortNum, registers};

pub use bits::{BitRecord, SinceClear};
pub use link::{Fec, FecMode, LinkDown};
pub use module::{Light, Module, ModuleKind};
pub use sensors::{Fan, FanState, SwitchTemperature};
pub use view::{Alarm, CableView, Measured, Verdict};

use crate::Snapshot;
use crate::counters::{Counter, CounterTable, Counts, Record, Restart};
use crate::fabric::{Fabric, PortId};
use auto_drain::{FailingLink, Outcome};
use view::SymbolLimit;
use window::Window;

/// Bit errors are read in every round. The *details* (modules, FEC and sensors) are read in one round out of this many.
pub const ROUNDS_FOR_DETAILS: u32 = 5;

/// Something that was read, and when.
#[derive(Clone, Copy, Debug)]
pub struct Dated<T> {
    pub value: T,
    pub at: Duration,
}

/// The latest readings of one port and its cable.
#[derive(Clone, Debug, Default)]
pub struct PortRecord {
    port: PortNum,
    pub bits: Option<BitRecord>,
    pub module: Option<Dated<Module>>,
    pub fec: Option<Dated<Fec>>,
    pub link_down: Option<Dated<LinkDown>>,
    /// The last serial number that was seen here. It outlasts an empty cage, so that the next cable can be told from
    /// this one.
    last_serial: Option<Box<str>>,
    replacement: Option<Box<Replacement>>,
    /// The link has gone down since the module was read, so another cable may be in the port.
    pub has_bounced: bool,
}

/// When a port was seen to have a new cable, and what it had counted with the old ones.
#[derive(Clone, Debug)]
struct Replacement {
    at: Duration,
    totals: Counts,
}

/// The latest readings of one node.
#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    /// In the order of their port numbers.
    ports: Vec<PortRecord>,
    pub temperature: Option<Dated<SwitchTemperature>>,
    pub fans: Option<Dated<Vec<Fan>>>,
    /// It has answered for a register, so it need not be asked again whether it has any.
    pub has_registers: bool,
}

/// A port's symbol errors and losses of link as its performance agent counts them, kept for longer than the counter
/// table does. Every device has these counters, whether or not it has vendor registers.
#[derive(Clone, Debug, Default)]
struct Counted {
    read_at: Duration,
    total_symbols: u64,
    total_downs: u64,
    symbols: Window,
    downs: Window,
    /// A reboot of one end explains the losses of link up to this time.
    rebooted_at: Duration,
}

/// A port has another cable than before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewCable {
    pub old_serial: String,
    pub serial: String,
}

/// All that has been read about the fabric's cables and sensors.
///
/// The daemon's cable monitor enters replies with the `take_` methods, and calls [`Cables::follow_counters`] regularly.
/// Readers go through a [`CableView`] on a clone, which shares each node's records until one of the two changes them. A
/// node that offers no readings and counts no errors takes no room.
#[derive(Clone, Debug, Default)]
pub struct Cables {
    nodes: BTreeMap<Guid, Arc<NodeRecord>>,
    counted: BTreeMap<PortId, Arc<Counted>>,
    /// How long a round of readings takes, if that is longer than the configured interval.
    pub long_round: Duration,
    /// The links between switches that keep failing or are drained for that, by their lower ends.
    pub failing_links: Arc<BTreeMap<PortId, FailingLink>>,
}

/// For how long a port's symbol errors are kept.
fn window_length(snapshot: &Snapshot, id: PortId) -> Duration {
    SymbolLimit::of(snapshot, id).map_or(snapshot.config.cables.window, |limit| limit.window)
}

impl Cables {
    pub fn node(&self, guid: Guid) -> Option<&NodeRecord> {
        self.nodes.get(&guid).map(Arc::as_ref)
    }

    pub fn port(&self, id: PortId) -> Option<&PortRecord> {
        let ports = &self.node(id.node)?.ports;
        ports.get(ports.binary_search_by_key(&id.port, |record| record.port).ok()?)
    }

    pub fn ports(&self) -> impl Iterator<Item = (PortId, &PortRecord)> {
        self.nodes.iter().flat_map(|(&guid, node)| node.ports.iter().map(move |it| (PortId::new(guid, it.port), it)))
    }

    /// The time from one reading of a port's bit errors to the next.
    pub fn round(&self, config: &sm_config::Cables) -> Duration {
        self.long_round.max(config.interval)
    }

    /// The serial number of the cable that is in the port, or that last was.
    pub fn serial(&self, id: PortId) -> Option<&str> {
        self.port(id)?.last_serial.as_deref()
    }

    /// When the port was seen to have a new cable. Errors from before then are not blamed on that cable.
    pub fn replaced_at(&self, id: PortId) -> Option<Duration> {
        Some(self.port(id)?.replacement.as_ref()?.at)
    }

    /// A port's totals, less what it had counted before it got its present cable.
    pub fn totals_of_cable(&self, id: PortId, record: &Record) -> Counts {
        let mut totals = record.totals();
        if let Some(replacement) = self.port(id).and_then(|port| port.replacement.as_ref()) {
            for counter in Counter::ALL {
                totals[counter] = totals[counter].saturating_sub(replacement.totals[counter]);
            }
        }
        totals
    }

    pub fn node_mut(&mut self, guid: Guid) -> &mut NodeRecord {
        Arc::make_mut(self.nodes.entry(guid).or_default())
    }

    pub fn port_mut(&mut self, id: PortId) -> &mut PortRecord {
        let ports = &mut self.node_mut(id.node).ports;
        let at = ports.binary_search_by_key(&id.port, |record| record.port).unwrap_or_else(|at| {
            ports.reserve_exact(1);
            ports.insert(at, PortRecord { port: id.port, ..PortRecord::default() });
            at
        });
        &mut ports[at]
    }

    /// Enters a reading of a port's bit errors. Returns false if the reply is empty or absurd, and was ignored.
    pub fn take_bit_errors(
        &mut self,
        snapshot: &Snapshot,
        id: PortId,
        reply: &registers::BitErrors,
        now: Duration,
    ) -> bool {
        let Some(reading) = SinceClear::of(reply) else { return false };
        let limit = SymbolLimit::of(snapshot, id);
        let bits = &mut self.port_mut(id).bits;
        match (bits.as_mut(), limit) {
            (Some(record), Some(limit)) => record.update(reading, now, &limit),
            _ => *bits = Some(BitRecord::new(reading, now)),
        }
        true
    }

    /// Enters a reading of a port's module. If its serial number has changed, the cable starts with a clean record at
    /// both ends, and the change is returned.
    ///
    /// `counter_table` is called only then, since a copy of it is costly.
    pub fn take_module(
        &mut self,
        fabric: &Fabric,
        counter_table: impl FnOnce() -> CounterTable,
        id: PortId,
        module: Module,
        now: Duration,
    ) -> Option<NewCable> {
        if module.kind() == ModuleKind::Unplugged && self.port(id).is_none() {
            return None;
        }
        let record = self.port_mut(id);
        record.module = Some(Dated { value: module, at: now });
        record.has_bounced = false;
        let serial = module.identity()?;
        let old_serial = String::from(record.last_serial.replace(serial.as_str().into())?);
        if old_serial == serial {
            return None;
        }
        let counter_table = counter_table();
        // A drain lasts until the master has released it.
        let cable = fabric.cable(id);
        if self.failing_links.get(&cable).is_some_and(|link| !matches!(link.outcome, Outcome::Drained(_))) {
            Arc::make_mut(&mut self.failing_links).remove(&cable);
        }
        self.start_clean(&counter_table, id, now);
        if let Some(peer) = fabric.peer(id) {
            self.start_clean(&counter_table, peer, now);
            // One cable has one serial number at both ends, where two optical modules have one each.
            let far = self.port_mut(peer);
            far.has_bounced = true;
            if far.last_serial.as_deref() == Some(&old_serial) {
                far.last_serial = Some(serial.as_str().into());
                far.module = None;
            }
        }
        Some(NewCable { old_serial, serial })
    }

    fn start_clean(&mut self, counter_table: &CounterTable, id: PortId, now: Duration) {
        let record = self.port_mut(id);
        let totals = counter_table.get(id).map(Record::totals).unwrap_or_default();
        record.replacement = Some(Box::new(Replacement { at: now, totals }));
        record.bits = None;
    }

    /// Copies the new symbol errors and losses of link from the counter table. The caller must do this before they
    /// cease to be recent there.
    pub fn follow_counters(&mut self, snapshot: &Snapshot, counter_table: &CounterTable, now: Duration) {
        let fabric = &snapshot.fabric;
        for (id, record) in fabric.nodes().flat_map(|node| counter_table.records(node.guid())) {
            let is_of_interest = |counter| record.bursts().iter().any(|burst| burst.errors.get(counter) > 0);
            if is_of_interest(Counter::SymbolErrors) || is_of_interest(Counter::LinkDowned) {
                self.follow_port(snapshot, counter_table, id, record);
            }
        }
        self.counted.retain(|&id, counted| {
            let window = window_length(snapshot, id);
            let has_bursts = counter_table.get(id).is_some_and(|record| !record.bursts().is_empty());
            has_bursts || counted.read_at + window > now
        });
    }

    fn follow_port(&mut self, snapshot: &Snapshot, counter_table: &CounterTable, id: PortId, record: &Record) {
        let ends = || [Some(id), snapshot.fabric.peer(id)].into_iter().flatten();
        let episode_length = window::episode_length(&snapshot.config.cables);
        let read_at = record.read_at().unwrap_or_default();
        let counted = Arc::make_mut(self.counted.entry(id).or_default());
        let symbols = record.total(Counter::SymbolErrors);
        let downs = record.total(Counter::LinkDowned);

        // The counter table merges its bursts, so the first that is new may hold some of what was taken last time.
        let mut new_symbols = symbols.saturating_sub(counted.total_symbols);
        let mut new_downs = downs.saturating_sub(counted.total_downs);
        let mut gains = Vec::new();
        for burst in record.bursts().iter().rev().take_while(|burst| burst.to > counted.read_at) {
            let symbols = burst.errors.get(Counter::SymbolErrors).min(new_symbols);
            let downs = burst.errors.get(Counter::LinkDowned).min(new_downs);
            new_symbols -= symbols;
            new_downs -= downs;
            gains.push((burst.from.max(counted.read_at), burst.to, symbols, downs));
        }
        for &(from, to, symbols, downs) in gains.iter().rev() {
            counted.symbols.add(from, to, symbols, episode_length);
            counted.downs.add(from, to, downs, episode_length);
        }
        let window = window_length(snapshot, id);
        counted.symbols.expire(read_at, window);
        counted.downs.expire(read_at, window * 2);
        counted.read_at = read_at;
        counted.total_symbols = symbols;
        counted.total_downs = downs;
        if ends().any(|end| counter_table.restart(&snapshot.fabric, end) == Some(Restart::Rebooted)) {
            counted.rebooted_at = read_at;
        }
        if gains.iter().any(|&(.., downs)| downs > 0) {
            for end in ends() {
                self.note_bounce(end);
            }
        }
        // The new serial number may be read before the counters show the old cable's last errors and its unplugging.
        if let Some(at) = self.replaced_at(id)
            && read_at <= at + snapshot.config.counters.interval * 2
            && gains.iter().any(|&(from, to, _, downs)| downs > 0 && from <= at && at < to)
        {
            self.port_mut(id).replacement = Some(Box::new(Replacement { at, totals: record.totals() }));
        }
    }

    fn note_bounce(&mut self, id: PortId) {
        if self.port(id).is_some() {
            let record = self.port_mut(id);
            record.has_bounced = true;
            if let Some(bits) = &mut record.bits {
                bits.start_new_span();
            }
        }
    }

    /// Drops the records of absent nodes once they far outnumber the present ones. Until then, a node that is switched
    /// off keeps its serial numbers.
    pub fn prune(&mut self, fabric: &Fabric) {
        if self.nodes.len() > 2 * fabric.nodes().len() + 1024 {
            self.nodes.retain(|&guid, _| fabric.node(guid).is_some());
        }
    }
}
