//! The records of all ports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Guid;
use serde::{Deserialize, Serialize};

use super::{Counter, Reading, Record};
use crate::fabric::{Fabric, PortId};

/// Why a port's counters lately started again from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// By another tool.
    Cleared,
    Rebooted,
}

/// A clone shares each node's records until one of the two changes them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    nodes: BTreeMap<Guid, Arc<Vec<Record>>>,
}

impl Ledger {
    /// The record of a port that has been read in this run.
    pub fn get(&self, id: PortId) -> Option<&Record> {
        self.records(id.node).find(|(found, _)| *found == id).map(|(_, record)| record)
    }

    /// In order, and with those that are away.
    pub fn nodes(&self) -> impl Iterator<Item = Guid> {
        self.nodes.keys().copied()
    }

    /// Those of a node's ports that have been read in this run.
    pub fn records(&self, node: Guid) -> impl Iterator<Item = (PortId, &Record)> {
        let records = self.nodes.get(&node).into_iter().flat_map(|records| records.iter());
        records.filter(|record| record.read_at().is_some()).map(move |record| (PortId::new(node, record.port), record))
    }

    /// Those of [`Ledger::records`] for ports that have a cable, or have counted the loss of one.
    pub fn in_use<'a>(&'a self, fabric: &'a Fabric, node: Guid) -> impl Iterator<Item = (PortId, &'a Record)> {
        let is_up = move |id| fabric.port(id).map(|port| port.info.state.is_up());
        self.records(node).filter(move |&(id, record)| is_up(id).is_some_and(|up| up || record.totals().errors() > 0))
    }

    pub fn get_mut(&mut self, id: PortId) -> Option<&mut Record> {
        Arc::make_mut(self.nodes.get_mut(&id.node)?).iter_mut().find(|record| record.port == id.port)
    }

    /// Errors count as recent for as long as `memory`.
    pub fn update(&mut self, id: PortId, reading: &Reading, now: Duration, memory: Duration) -> &mut Record {
        let records = Arc::make_mut(self.nodes.entry(id.node).or_default());
        let at = records.iter().position(|record| record.port == id.port).unwrap_or_else(|| {
            let at = records.partition_point(|record| record.port < id.port);
            records.reserve_exact(1);
            records.insert(at, Record::new(id.port, reading.abilities));
            at
        });
        records[at].update(reading, now, memory);
        &mut records[at]
    }

    /// Only a reboot both empties the counts of traffic and takes the link down, which the far end counts.
    pub fn restart(&self, fabric: &Fabric, id: PortId) -> Option<Restart> {
        let fall = self.get(id)?.fall()?;
        let far = fabric.peer(id).and_then(|peer| self.get(peer)).map(Record::bursts).unwrap_or_default();
        let mut downs = far.iter().filter(|burst| burst.errors.get(Counter::LinkDowned) > 0);
        let bounced = downs.any(|burst| burst.from <= fall.to && fall.from <= burst.to);
        Some(if fall.traffic_too && bounced { Restart::Rebooted } else { Restart::Cleared })
    }

    /// A node that is switched off keeps its totals, until those that are away far outnumber those that are here.
    pub fn prune(&mut self, fabric: &Fabric) {
        if self.nodes.len() > 2 * fabric.nodes().len() + 16_384 {
            self.nodes.retain(|&guid, _| fabric.node(guid).is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::PortNum;
    use mad_wire::pma::{ClassPortInfo, PortCounters, PortCountersExtended, capability};

    use super::*;
    use crate::counters::Abilities;

    const PORT: PortId = PortId { node: Guid(7), port: PortNum(1) };
    const MEMORY: Duration = Duration::from_secs(300);

    fn reading(narrow: PortCounters, words: Option<u64>) -> Reading {
        let capabilities = capability::XMIT_WAIT | if words.is_some() { capability::EXTENDED } else { 0 };
        let mut reading = Reading::new(Abilities::of(&ClassPortInfo { capabilities, ..ClassPortInfo::default() }));
        reading.take_narrow(&narrow);
        reading.take_wide(&PortCountersExtended { xmit_data: words.unwrap_or(0), ..Default::default() });
        reading
    }

    fn read(ledger: &mut Ledger, second: u64, narrow: PortCounters, words: Option<u64>) -> &mut Record {
        ledger.update(PORT, &reading(narrow, words), Duration::from_secs(second), MEMORY)
    }

    fn symbols(symbol_errors: u16) -> PortCounters {
        PortCounters { symbol_errors, ..PortCounters::default() }
    }

    #[test]
    fn stuck_counters_have_no_rate_and_their_totals_survive_another_tools_clear() {
        let mut ledger = Ledger::default();
        let zero = PortCounters::default();
        let stuck = PortCounters { link_downed: 255, xmit_wait: u32::MAX, ..zero };
        read(&mut ledger, 0, stuck, None);
        let record = read(&mut ledger, 30, stuck, None);
        assert_eq!(record.saturated().iter().collect::<Vec<_>>(), [Counter::LinkDowned, Counter::XmitWait]);
        assert_eq!((record.rate(Counter::XmitWait), record.rate(Counter::XmitData)), (None, Some(0.0)));
        let record = read(&mut ledger, 60, PortCounters { link_downed: 1, xmit_wait: 60, ..zero }, None);
        assert_eq!((record.total(Counter::LinkDowned), record.total(Counter::XmitWait)), (256, (1 << 32) + 59));
        assert_eq!(record.rate(Counter::XmitWait), Some(2.0));
        assert_eq!(ledger.restart(&Fabric::default(), PORT), Some(Restart::Cleared));
    }

    #[test]
    fn a_wrap_is_no_clear() {
        let mut ledger = Ledger::default();
        let waits = |xmit_wait| PortCounters { xmit_wait, ..symbols(3) };
        read(&mut ledger, 0, waits(u32::MAX - 9), Some(u64::MAX - 99));
        assert_eq!(read(&mut ledger, 1, waits(u32::MAX - 9), Some(50)).rate(Counter::XmitData), Some(150.0));
        assert_eq!(read(&mut ledger, 2, waits(5), Some(50)).total(Counter::XmitWait), (1 << 32) + 5);
        assert_eq!(ledger.restart(&Fabric::default(), PORT), None);
    }

    #[test]
    fn our_own_clear_loses_nothing_whether_or_not_it_is_confirmed() {
        for (confirmed, after, total) in [(true, 60_000, 110_000), (false, 7, 50_007), (false, 50_001, 50_001)] {
            let mut ledger = Ledger::default();
            let record = read(&mut ledger, 0, symbols(50_000), None);
            record.expect_clear(reading(symbols(50_000), None).nearly_full());
            if confirmed {
                record.confirm_clear();
            }
            assert_eq!(read(&mut ledger, 30, symbols(after), None).total(Counter::SymbolErrors), total);
            assert_eq!(ledger.restart(&Fabric::default(), PORT), None);
        }
    }

    #[test]
    fn new_firmware_with_wide_counters_makes_no_jump() {
        let mut ledger = Ledger::default();
        read(&mut ledger, 0, PortCounters { xmit_data: 100, ..symbols(0) }, None);
        assert_eq!(read(&mut ledger, 30, symbols(0), Some(1 << 40)).total(Counter::XmitData), 100);
        assert_eq!(read(&mut ledger, 60, symbols(0), Some((1 << 40) + 5)).total(Counter::XmitData), 105);
    }

    #[test]
    fn history_stays_short_and_errors_of_unknown_age_are_not_recent() {
        let mut ledger = Ledger::default();
        for second in 0..2000 {
            assert!(read(&mut ledger, second, symbols(second as u16), None).bursts().len() <= 21);
        }
        assert!((300..=330).contains(&ledger.get(PORT).unwrap().recent_errors().errors()));
        let record = read(&mut ledger, 9000, symbols(9000), None);
        assert_eq!((record.total(Counter::SymbolErrors), record.recent_errors().errors()), (9000, 0));
    }

    #[test]
    fn totals_equal_what_happened_under_random_clears() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut ledger = Ledger::default();
        let mut held = 0;
        let mut truth = 0;
        for second in 0..5000 {
            // A clear that the counter has made good by the next reading cannot be seen.
            let gain = random.u16(..40);
            held = if held > 40 && random.u8(..20) == 0 { gain } else { held + gain };
            truth += u64::from(gain);
            assert_eq!(read(&mut ledger, second, symbols(held), None).total(Counter::SymbolErrors), truth);
        }
    }
}
