//! What the master tells the log and `rsmctl events`.

use mad_wire::smp::trap;
use rsm_text::{count, printable};
use sm_core::fabric::Fabric;

use crate::events::{Events, Level};
use crate::manager::discovery::Changes;
use crate::published::Sweep;

/// The most events of one kind for one round. Beyond that they are counted.
const LISTED: usize = 40;

pub(super) fn changes(events: &Events, fabric: &Fabric, changes: &Changes) {
    let list = |level: Level, kind: &'static str, verb: &str, noun: &str, names: Vec<String>| {
        let rest = names.len().saturating_sub(LISTED);
        let rest = (rest > 0).then(|| count(rest, &format!("more {noun}")));
        for name in names.into_iter().take(LISTED).chain(rest) {
            events.record_text(level, kind, format!("{verb}: {name}"));
        }
    };
    let down = changes.down.iter().map(|(.., label)| label.clone());
    list(Level::Warning, "link_down", "link down", "link", down.collect());
    let gone = changes.removed.iter().map(|node| printable(&node.name).into());
    list(Level::Warning, "node_gone", "gone", "node", gone.collect());
    let still_up = changes.up.iter().filter(|id| fabric.peer(**id).is_some());
    list(Level::Info, "link_up", "link up", "link", still_up.map(|&id| fabric.cable_label(id)).collect());
    let mut added: Vec<String> = changes.added.iter().map(|&guid| fabric.node_label(guid)).collect();
    added.sort_unstable();
    list(Level::Info, "node_new", "found", "node", added);
    let reset = changes.reset.iter().filter(|&&guid| fabric.node(guid).is_some()).map(|&guid| fabric.node_label(guid));
    list(Level::Warning, "switch_reset", "to be programmed again", "switch", reset.collect());
}

pub(super) fn alarm(events: &Events, sender: &str, number: u16) {
    let meaning = match number {
        trap::LINK_INTEGRITY => "too many physical errors on a link",
        trap::BUFFER_OVERRUN => "too many buffer overruns on a link",
        trap::FLOW_CONTROL_WATCHDOG => "a link that gets no flow control updates",
        trap::BAD_M_KEY => "an SMP with a wrong M_Key",
        trap::BAD_P_KEY | trap::BAD_P_KEY_AT_SWITCH => "a packet from outside its partitions",
        trap::BAD_Q_KEY => "a packet with a wrong Q_Key",
        _ => "something that rsm does not know",
    };
    events.warning("trap", format!("{sender} reports {meaning} (trap {number})"));
}

/// `was_up` is what the term's last sweep found.
pub(super) fn outcome(events: &Events, fabric: &Fabric, sweep: &Sweep, was_up: Option<bool>) {
    match (was_up, sweep.shortfall()) {
        (Some(false), Some(_)) => {}
        (_, Some(shortfall)) => events.error("subnet_incomplete", shortfall),
        (Some(true), None) => tracing::info!("SUBNET UP, after a sweep of {} ({})", sweep.cost(), sweep.cause),
        (_, None) => {
            let hosts = count(fabric.nodes().filter(|node| node.is_host()).count(), "host");
            let switches = count(fabric.switches().count(), "switch");
            events.info("subnet_up", format!("SUBNET UP: {hosts} and {switches}, in {}", sweep.cost()));
        }
    }
}
