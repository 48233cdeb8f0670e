//! A few series for each switch, which show its load and its errors without those of each port.

use std::fmt::Display;

use sm_core::Snapshot;
use sm_core::counters::{Counter, CounterTable};
use sm_core::health;

use super::exposition::{Escaped, heading, sample};

/// Each is a sum over the switch's ports, times a unit.
const TOTALS: [(&str, &str, &[Counter], u8); 4] = [
    ("rsm_switch_transmit_bytes_total", "The data that the switch has sent.", &[Counter::XmitData], Counter::WORD),
    ("rsm_switch_transmit_wait_total", "PortXmitWait, over its ports.", &[Counter::XmitWait], 1),
    ("rsm_switch_discards_total", "PortXmitDiscards, over its ports.", &[Counter::XmitDiscards], 1),
    (
        "rsm_switch_errors_total",
        "SymbolErrorCounter and PortRcvErrors, over its ports.",
        &[Counter::SymbolErrors, Counter::RcvErrors],
        1,
    ),
];

pub(super) fn render(snapshot: &Snapshot, counter_table: &CounterTable) -> String {
    let fabric = &snapshot.fabric;
    let mut text = String::new();
    let read =
        fabric.switches().map(|(node, _)| node).filter(|node| counter_table.records(node.guid()).next().is_some());
    let switches: Vec<_> =
        read.map(|node| (node.guid(), Escaped(&fabric.node_label(node.guid())).to_string())).collect();
    for (name, help, counters, unit) in TOTALS {
        heading(&mut text, name, help);
        for (guid, label) in &switches {
            // The ports that have lost their link count too, or the sum would fall.
            let totals =
                counter_table.records(*guid).flat_map(|(_, record)| counters.iter().map(|&it| record.total(it)));
            let labels: [(&str, &dyn Display); 2] = [("guid", guid), ("switch", label)];
            sample(&mut text, name, &labels, totals.map(u128::from).sum::<u128>() * u128::from(unit));
        }
    }
    let name = "rsm_switch_busiest_port_ratio";
    heading(&mut text, name, "The share of its link's rate that the switch's busiest port sends.");
    for (guid, label) in &switches {
        let linked = counter_table.records(*guid).filter(|(id, _)| fabric.peer(*id).is_some());
        if let Some(load) = linked.filter_map(|(id, record)| health::load(fabric, id, record)).reduce(f64::max) {
            sample(&mut text, name, &[("guid", guid), ("switch", label)], format_args!("{load:.3}"));
        }
    }
    text
}
