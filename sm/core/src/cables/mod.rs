//! What devices say of their cables, bit errors and sensors, and what to make of it.
//!
//! [`Cables`] keeps the readings, a [`Judge`] holds them against the limits, and [`auto_drain`] decides which links to
//! take out of routing. Times are those of the counters' ledger. Whatever a device returns is untrusted.

pub mod auto_drain;
mod bits;
mod judge;
mod link;
mod module;
mod sensors;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Guid, PortNum, registers};

pub use bits::{BitRecord, SinceClear};
pub use judge::{Alarm, Judge, Measured, Verdict};
pub use link::{Fec, FecMode, LinkDown};
pub use module::{Light, Module, ModuleKind};
pub use sensors::{Fan, FanState, SwitchTemperature};

use crate::Snapshot;
use crate::counters::{Counter, Counts, Ledger, Record, Restart};
use crate::fabric::{Fabric, PortId};
use auto_drain::{Outcome, Standing};
use judge::SymbolLimit;
use window::Window;

/// All but the bit errors is read in one round out of this many.
pub const ROUNDS_FOR_DETAILS: u32 = 5;

/// Something that was read, and when.
#[derive(Clone, Copy, Debug)]
pub struct Dated<T> {
    pub value: T,
    pub at: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct PortRecord {
    port: PortNum,
    pub bits: Option<BitRecord>,
    pub module: Option<Dated<Module>>,
    pub fec: Option<Dated<Fec>>,
    pub link_down: Option<Dated<LinkDown>>,
    /// The last that was seen here. It outlasts an empty cage, so that the next cable can be told from this one.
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

#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    /// By number.
    ports: Vec<PortRecord>,
    pub temperature: Option<Dated<SwitchTemperature>>,
    pub fans: Option<Dated<Vec<Fan>>>,
    /// It has answered for a register, so it need not be asked again whether it has any.
    pub has_registers: bool,
}

/// A port's symbol errors and losses of link by its performance agent, for longer than the ledger remembers them. Every
/// device has these, whether or not it has registers.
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

/// All that has been read. A node that offers nothing and counts no errors takes no room in it.
///
/// A clone shares each node's records until one of the two changes them.
#[derive(Clone, Debug, Default)]
pub struct Cables {
    nodes: BTreeMap<Guid, Arc<NodeRecord>>,
    counted: BTreeMap<PortId, Arc<Counted>>,
    /// How long a round of readings takes, if that is longer than the configured interval.
    pub long_round: Duration,
    /// What the master has made of each failing link between switches, by its lower end.
    pub standings: Arc<BTreeMap<PortId, Standing>>,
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

    /// When the port was seen to have a new cable. Nothing that it counted before then is held against that cable.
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

    /// False if the reply says nothing that can be believed.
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

    /// With another serial number than before, the cable starts with a clean record at both of its ends.
    pub fn take_module(
        &mut self,
        fabric: &Fabric,
        ledger: impl FnOnce() -> Ledger,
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
        let ledger = ledger();
        // A drain lasts until the master has released it.
        let cable = fabric.cable(id);
        if self.standings.get(&cable).is_some_and(|standing| !matches!(standing.outcome, Outcome::Drained(_))) {
            Arc::make_mut(&mut self.standings).remove(&cable);
        }
        self.start_clean(&ledger, id, now);
        if let Some(peer) = fabric.peer(id) {
            self.start_clean(&ledger, peer, now);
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

    fn start_clean(&mut self, ledger: &Ledger, id: PortId, now: Duration) {
        let record = self.port_mut(id);
        let totals = ledger.get(id).map(Record::totals).unwrap_or_default();
        record.replacement = Some(Box::new(Replacement { at: now, totals }));
        record.bits = None;
    }

    /// Takes over what the ledger has gained. It has to be called more often than the ledger forgets.
    pub fn follow_counters(&mut self, snapshot: &Snapshot, ledger: &Ledger, now: Duration) {
        let fabric = &snapshot.fabric;
        for (id, record) in fabric.nodes().flat_map(|node| ledger.records(node.guid())) {
            let is_of_interest = |counter| record.bursts().iter().any(|burst| burst.errors.get(counter) > 0);
            if is_of_interest(Counter::SymbolErrors) || is_of_interest(Counter::LinkDowned) {
                self.follow_port(snapshot, ledger, id, record);
            }
        }
        self.counted.retain(|&id, counted| {
            let window = SymbolLimit::of(snapshot, id).map_or(snapshot.config.cables.window, |limit| limit.window);
            let has_bursts = ledger.get(id).is_some_and(|record| !record.bursts().is_empty());
            has_bursts || counted.read_at + window > now
        });
    }

    fn follow_port(&mut self, snapshot: &Snapshot, ledger: &Ledger, id: PortId, record: &Record) {
        let ends = || [Some(id), snapshot.fabric.peer(id)].into_iter().flatten();
        let spell = window::spell(&snapshot.config.cables);
        let read_at = record.read_at().unwrap_or_default();
        let counted = Arc::make_mut(self.counted.entry(id).or_default());
        let symbols = record.total(Counter::SymbolErrors);
        let downs = record.total(Counter::LinkDowned);

        // The ledger merges its bursts, so the first that is new may hold some of what was taken last time.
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
            counted.symbols.add(from, to, symbols, spell);
            counted.downs.add(from, to, downs, spell);
        }
        let window = SymbolLimit::of(snapshot, id).map_or(snapshot.config.cables.window, |limit| limit.window);
        counted.symbols.expire(read_at, window);
        counted.downs.expire(read_at, window * 2);
        counted.read_at = read_at;
        counted.total_symbols = symbols;
        counted.total_downs = downs;
        if ends().any(|end| ledger.restart(&snapshot.fabric, end) == Some(Restart::Rebooted)) {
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

    /// A node that is switched off keeps its serial numbers, until those that are away far outnumber those that are here.
    pub fn prune(&mut self, fabric: &Fabric) {
        if self.nodes.len() > 2 * fabric.nodes().len() + 1024 {
            self.nodes.retain(|&guid, _| fabric.node(guid).is_some());
        }
    }
}
