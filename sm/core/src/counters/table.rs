//! The table of all ports' counter records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Guid;
use serde::{Deserialize, Serialize};

use super::{Reading, Record};
use crate::fabric::{Fabric, PortId};

/// Why a port's counters lately started again from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// By another tool.
    Cleared,
    Rebooted,
}

/// The counter [`Record`] of every port that has been read.
///
/// The daemon's counters task calls [`CounterTable::update`] with each reading, and saves the totals. Other tasks take
/// a clone, which is cheap: it shares each node's records until one of the two changes them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CounterTable {
    nodes: BTreeMap<Guid, Arc<Vec<Record>>>,
}

impl CounterTable {
    /// The record of a port that has been read in this run.
    pub fn get(&self, id: PortId) -> Option<&Record> {
        self.records(id.node).find(|(found, _)| *found == id).map(|(_, record)| record)
    }

    /// Every node that has records, in the order of their GUIDs. That includes nodes which have left the fabric.
    pub fn nodes(&self) -> impl Iterator<Item = Guid> {
        self.nodes.keys().copied()
    }

    /// Those of a node's ports that have been read in this run.
    pub fn records(&self, node: Guid) -> impl Iterator<Item = (PortId, &Record)> {
        let records = self.nodes.get(&node).into_iter().flat_map(|records| records.iter());
        records.filter(|record| record.read_at().is_some()).map(move |record| (PortId::new(node, record.port), record))
    }

    /// Those of [`CounterTable::records`] for ports that have a cable, or have counted the loss of one.
    pub fn in_use<'a>(&'a self, fabric: &'a Fabric, node: Guid) -> impl Iterator<Item = (PortId, &'a Record)> {
        self.records(node).filter(move |&(id, record)| {
            fabric.port(id).is_some_and(|port| port.info.state.is_up() || record.totals().errors() > 0)
        })
    }

    pub fn get_mut(&mut self, id: PortId) -> Option<&mut Record> {
        Arc::make_mut(self.nodes.get_mut(&id.node)?).iter_mut().find(|record| record.port == id.port)
    }

    /// Enters a port's reading. Its errors count as recent for as long as `memory`.
    pub fn update(&mut self, id: PortId, reading: &Reading, now: Duration, memory: Duration) -> &mut Record {
        let records = Arc::make_mut(self.nodes.entry(id.node).or_default());
        let at = records.iter().position(|record| record.port == id.port).unwrap_or_else(|| {
            let at = records.partition_point(|record| record.port < id.port);
            records.reserve_exact(1);
            records.insert(at, Record::new(id.port, reading.capabilities));
            at
        });
        records[at].update(reading, now, memory);
        &mut records[at]
    }

    /// Says why a port's counters lately went down, if they did.
    ///
    /// A reboot is told from a clear by two signs together: the traffic counters went down too, and the far end counted
    /// a loss of link at that time.
    pub fn restart(&self, fabric: &Fabric, id: PortId) -> Option<Restart> {
        let fall = self.get(id)?.fall()?;
        let far = fabric.peer(id).and_then(|peer| self.get(peer)).map(Record::bursts).unwrap_or_default();
        let mut downs = far.iter().filter(|burst| burst.has_link_down());
        let bounced = downs.any(|burst| burst.from <= fall.to && fall.from <= burst.to);
        Some(if fall.traffic_too && bounced { Restart::Rebooted } else { Restart::Cleared })
    }

    /// Drops the records of absent nodes once they far outnumber the present ones. Until then, a node that is switched
    /// off keeps its totals.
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
    use crate::counters::{AgentCapabilities, Counter};

    const PORT: PortId = PortId { node: Guid(7), port: PortNum(1) };
    const MEMORY: Duration = Duration::from_secs(300);

    fn reading(basic: PortCounters, words: Option<u64>) -> Reading {
        let capabilities = capability::XMIT_WAIT | if words.is_some() { capability::EXTENDED } else { 0 };
        let mut reading =
            Reading::new(AgentCapabilities::of(&ClassPortInfo { capabilities, ..ClassPortInfo::default() }));
        reading.take_basic(&basic);
        reading.take_extended(&PortCountersExtended { xmit_data: words.unwrap_or(0), ..Default::default() });
        reading
    }

    fn read(counter_table: &mut CounterTable, second: u64, basic: PortCounters, words: Option<u64>) -> &mut Record {
        counter_table.update(PORT, &reading(basic, words), Duration::from_secs(second), MEMORY)
    }

    fn symbols(symbol_errors: u16) -> PortCounters {
        PortCounters { symbol_errors, ..PortCounters::default() }
    }

    #[test]
    fn stuck_counters_have_no_rate_and_their_totals_survive_another_tools_clear() {
        let mut counter_table = CounterTable::default();
        let zero = PortCounters::default();
        let stuck = PortCounters { link_downed: 255, xmit_wait: u32::MAX, ..zero };
        read(&mut counter_table, 0, stuck, None);
        let record = read(&mut counter_table, 30, stuck, None);
        assert_eq!(record.saturated().iter().collect::<Vec<_>>(), [Counter::LinkDowned, Counter::XmitWait]);
        assert_eq!((record.rate(Counter::XmitWait), record.rate(Counter::XmitData)), (None, Some(0.0)));
        let record = read(&mut counter_table, 60, PortCounters { link_downed: 1, xmit_wait: 60, ..zero }, None);
        assert_eq!((record.total(Counter::LinkDowned), record.total(Counter::XmitWait)), (256, (1 << 32) + 59));
        assert_eq!(record.rate(Counter::XmitWait), Some(2.0));
        assert_eq!(counter_table.restart(&Fabric::default(), PORT), Some(Restart::Cleared));
    }

    #[test]
    fn rates_follow_the_traffic_however_often_the_port_is_read() {
        for step in [1, 100, 249, 250, 251] {
            let mut counter_table = CounterTable::default();
            let mut millis = 0;
            let mut words = 0;
            for words_per_milli in [7, 0, 3] {
                for _ in 0..1000 / step {
                    millis += step;
                    words += step * words_per_milli;
                    counter_table.update(
                        PORT,
                        &reading(symbols(0), Some(words)),
                        Duration::from_millis(millis),
                        MEMORY,
                    );
                }
                let rate = counter_table.get(PORT).unwrap().rate(Counter::XmitData);
                assert_eq!(rate, Some(words_per_milli as f64 * 1000.0), "a reading every {step} ms");
            }
        }
    }

    #[test]
    fn two_close_readings_give_no_rate_and_do_not_blur_the_next_one() {
        let mut counter_table = CounterTable::default();
        let mut rate_at = |millis, words| {
            let now = Duration::from_millis(millis);
            counter_table.update(PORT, &reading(symbols(0), Some(words)), now, MEMORY).rate(Counter::XmitData)
        };
        assert_eq!([rate_at(0, 0), rate_at(100, 9000), rate_at(350, 9010)], [None, None, Some(40.0)]);
    }

    #[test]
    fn a_wrap_is_no_clear() {
        let mut counter_table = CounterTable::default();
        let waits = |xmit_wait| PortCounters { xmit_wait, ..symbols(3) };
        read(&mut counter_table, 0, waits(u32::MAX - 9), Some(u64::MAX - 99));
        assert_eq!(read(&mut counter_table, 1, waits(u32::MAX - 9), Some(50)).rate(Counter::XmitData), Some(150.0));
        assert_eq!(read(&mut counter_table, 2, waits(5), Some(50)).total(Counter::XmitWait), (1 << 32) + 5);
        assert_eq!(counter_table.restart(&Fabric::default(), PORT), None);
    }

    #[test]
    fn our_own_clear_loses_nothing_whether_or_not_it_is_confirmed() {
        for (confirmed, after, total) in [(true, 60_000, 110_000), (false, 7, 50_007), (false, 50_001, 50_001)] {
            let mut counter_table = CounterTable::default();
            let record = read(&mut counter_table, 0, symbols(50_000), None);
            record.expect_clear(reading(symbols(50_000), None).nearly_full());
            if confirmed {
                record.confirm_clear();
            }
            assert_eq!(read(&mut counter_table, 30, symbols(after), None).total(Counter::SymbolErrors), total);
            assert_eq!(counter_table.restart(&Fabric::default(), PORT), None);
        }
    }

    #[test]
    fn new_firmware_with_extended_counters_makes_no_jump() {
        let mut counter_table = CounterTable::default();
        read(&mut counter_table, 0, PortCounters { xmit_data: 100, ..symbols(0) }, None);
        assert_eq!(read(&mut counter_table, 30, symbols(0), Some(1 << 40)).total(Counter::XmitData), 100);
        assert_eq!(read(&mut counter_table, 60, symbols(0), Some((1 << 40) + 5)).total(Counter::XmitData), 105);
    }

    #[test]
    fn history_stays_short_and_errors_of_unknown_age_are_not_recent() {
        let mut counter_table = CounterTable::default();
        for second in 0..2000 {
            assert!(read(&mut counter_table, second, symbols(second as u16), None).bursts().len() <= 21);
        }
        assert!((300..=330).contains(&counter_table.get(PORT).unwrap().recent_errors().errors()));
        let record = read(&mut counter_table, 9000, symbols(9000), None);
        assert_eq!((record.total(Counter::SymbolErrors), record.recent_errors().errors()), (9000, 0));
    }

    #[test]
    fn totals_equal_what_happened_under_random_clears() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut counter_table = CounterTable::default();
        let mut held = 0;
        let mut truth = 0;
        for second in 0..5000 {
            // A clear that the counter has made good by the next reading cannot be seen.
            let gain = random.u16(..40);
            held = if held > 40 && random.u8(..20) == 0 { gain } else { held + gain };
            truth += u64::from(gain);
            assert_eq!(read(&mut counter_table, second, symbols(held), None).total(Counter::SymbolErrors), truth);
        }
    }
}
