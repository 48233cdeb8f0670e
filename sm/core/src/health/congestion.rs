//! The rule for congestion. It follows the ports that wait for credits downstream, to the port that holds them up.

use std::collections::BTreeMap;

use rsm_text::count;
use rustc_hash::FxHashSet;

use super::diagnosis::Diagnosis;
use super::finding::some_of;
use super::{Kind, Severity, errors};
use crate::counters::{Counter, Record};
use crate::fabric::{Fabric, PortId};

/// Ticks of PortXmitWait a second. A tick's length depends on the device; at 4 ns this is a tenth of the time.
const HEAVY_WAIT: f64 = 25e6;
/// From here on a port is also held up if it waits more ticks than it sends words.
const LIGHT_WAIT: f64 = 1e6;
/// A link counts as full from this share of its data rate.
const FULL: f64 = 0.8;
const LONGEST_TRAIL: usize = 64;

/// The share of its link's data rate that a port sends.
pub fn load(fabric: &Fabric, id: PortId, record: &Record) -> Option<f64> {
    let mbps = fabric.speed(id)?.data_mbps(fabric.port(id)?.info.link_width_active)?;
    Some(record.rate(Counter::XmitData)? * f64::from(8 * Counter::WORD) / (f64::from(mbps) * 1e6))
}

/// The ticks a second that a port waits, if it is held up.
fn wait(record: &Record) -> Option<f64> {
    let words = record.rate(Counter::XmitData).unwrap_or(f64::MAX);
    record.least_rate(Counter::XmitWait).filter(|&wait| wait >= HEAVY_WAIT || wait >= LIGHT_WAIT.max(words))
}

/// The output that holds up the port `at`. A link that is merely full does not wait itself: those that feed it do.
fn source(diagnosis: &Diagnosis, mut at: PortId) -> PortId {
    let fabric = diagnosis.fabric;
    let mut trail = Vec::new();
    while !diagnosis.is_blamed(at) && trail.len() < LONGEST_TRAIL {
        trail.push(at);
        let Some(entry) = fabric.peer(at).filter(|entry| fabric.switch(entry.node).is_some()) else { break };
        let outputs = || diagnosis.evidence.counter_table.records(entry.node).filter(|(id, _)| *id != entry);
        let most = |measure: &dyn Fn(PortId, &Record) -> Option<f64>| {
            let measured = outputs().filter_map(|(id, record)| Some((measure(id, record)?, id)));
            measured.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id)
        };
        let Some(next) = most(&|_, record| wait(record)) else {
            let full = most(&|id, record| load(fabric, id, record).filter(|&load| load >= FULL));
            let faulty =
                most(&|id, record| load(fabric, id, record).filter(|&load| load > 0.01 && diagnosis.is_blamed(id)));
            return faulty.or(full).unwrap_or(at);
        };
        // Every way into a circle of waiting ports has to name the same one.
        if let Some(start) = trail.iter().position(|&seen| seen == next) {
            return trail[start..].iter().copied().min().unwrap_or(at);
        }
        at = next;
    }
    at
}

/// The output that holds up this port, if it is held up.
pub(super) fn source_of(diagnosis: &Diagnosis, id: PortId) -> Option<PortId> {
    wait(diagnosis.evidence.counter_table.get(id)?)?;
    Some(source(diagnosis, id))
}

/// Reports each source of congestion, and returns all the ports that are held up.
pub(super) fn trace(diagnosis: &mut Diagnosis) -> FxHashSet<PortId> {
    let fabric = diagnosis.fabric;
    let mut trees = BTreeMap::<PortId, Vec<(PortId, f64)>>::new();
    for (id, wait) in diagnosis.records().filter_map(|(id, record)| Some((id, wait(record)?))) {
        trees.entry(source(diagnosis, id)).or_default().push((id, wait));
    }
    for (&root, waiting) in &mut trees {
        waiting.sort_by(|a, b| b.1.total_cmp(&a.1));
        let names = some_of(waiting.iter().map(|&(id, _)| fabric.label(id)));
        let ports = count(waiting.len(), "port");
        let millions = waiting[0].1 / 1e6;
        let mut effect =
            format!("it holds up {ports} ({names}), with PortXmitWait at up to {millions:.0} million a second");
        if let Some(discards) = waiting.iter().find_map(|&(id, _)| errors::discards(diagnosis, id)) {
            effect += &format!(", and {discards}");
        }
        if diagnosis.add_effect(root, &effect) {
            continue;
        }
        let far = fabric.peer(root).map_or(root.node, |peer| peer.node);
        let load = diagnosis.evidence.counter_table.get(root).and_then(|record| load(fabric, root, record));
        let (cause, action) = match load.filter(|&load| load >= FULL) {
            Some(load) => (
                format!("is full, at {:.0}% of its rate", load * 100.0),
                "More is sent this way than the link carries. Spread the traffic; `rsmctl top` shows who sends.",
            ),
            None if fabric.switch(far).is_none() => (
                format!("leads to {}, which takes data too slowly", fabric.node_label(far)),
                "Check that host's PCIe link with `rsmctl host`, and its memory and CPU load.",
            ),
            None => (
                format!("waits for {}, where no single output port is the cause", fabric.node_label(far)),
                "Watch that switch's ports with `rsmctl top` while the load runs.",
            ),
        };
        let message =
            format!("congestion, with no sign of a bad cable: {} {cause}; {effect}", diagnosis.cable_label(root));
        diagnosis.add(Kind::Congestion, Severity::Warning, &[root], message, action);
    }
    trees.into_values().flatten().map(|(id, _)| id).collect()
}
