//! The metrics of switches and adapters, under the names and labels of treydock/infiniband_exporter.

use std::fmt::Display;
use std::sync::Arc;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, LinkSpeed};
use sm_core::Snapshot;
use sm_core::counters::{Counter, CounterTable};
use sm_core::fabric::{Node, PortId};

use super::SeriesSet;
use super::exposition::{Escaped, heading, sample};

/// The nodes in one piece of the text.
const PIECE: usize = 128;

/// The counters that the alert rules go by. The small set has a port while one of them has lately risen there.
const ALERTED: [Counter; 4] = [Counter::SymbolErrors, Counter::RcvErrors, Counter::LinkDowned, Counter::XmitDiscards];

#[derive(Clone, Copy)]
enum Measure {
    Info,
    Uplink,
    Rate,
    RawRate,
    Total(Counter),
    Saturated,
}

/// A metric of switches, or of the other nodes.
struct Family {
    name: String,
    help: String,
    of_switches: bool,
    measure: Measure,
}

fn exported_name(counter: Counter) -> &'static str {
    match counter {
        Counter::SymbolErrors => "symbol_error",
        Counter::LinkErrorRecovery => "link_error_recovery",
        Counter::LinkDowned => "link_downed",
        Counter::RcvErrors => "receive_errors",
        Counter::RcvRemotePhysicalErrors => "receive_remote_physical_errors",
        Counter::RcvSwitchRelayErrors => "receive_switch_relay_errors",
        Counter::XmitDiscards => "transmit_discards",
        Counter::XmitConstraintErrors => "transmit_constraint_errors",
        Counter::RcvConstraintErrors => "receive_constraint_errors",
        Counter::LocalLinkIntegrityErrors => "local_link_integrity_errors",
        Counter::ExcessiveBufferOverruns => "excessive_buffer_overrun_errors",
        Counter::Vl15Dropped => "vl15_dropped",
        Counter::XmitData => "transmit_data_bytes",
        Counter::RcvData => "receive_data_bytes",
        Counter::XmitPackets => "transmit_packets",
        Counter::RcvPackets => "receive_packets",
        Counter::XmitWait => "transmit_wait",
        Counter::Qp1Dropped => "qp1_dropped",
        Counter::UnicastXmitPackets => "unicast_transmit_packets",
        Counter::UnicastRcvPackets => "unicast_receive_packets",
        Counter::MulticastXmitPackets => "multicast_transmit_packets",
        Counter::MulticastRcvPackets => "multicast_receive_packets",
    }
}

fn families(of_switches: bool) -> Vec<Family> {
    let (kind, port) = if of_switches { ("switch", "port_") } else { ("hca", "") };
    let family = |name: String, help: String, measure| Family { name, help, of_switches, measure };
    let exported = |end: &str, help: &str, measure| family(format!("infiniband_{kind}_{end}"), help.into(), measure);
    let mut families = vec![
        exported("info", "The node's name and LID.", Measure::Info),
        exported("uplink_info", "The far end of the port's cable.", Measure::Uplink),
        exported(&format!("{port}rate_bytes_per_second"), "The link's data rate.", Measure::Rate),
        exported(&format!("{port}raw_rate_bytes_per_second"), "The link's signalling rate.", Measure::RawRate),
        family(
            format!("rsm_{kind}_port_saturated"),
            "A counter that is stuck at its ceiling.".into(),
            Measure::Saturated,
        ),
    ];
    families.extend(Counter::ALL.map(|counter| {
        let help = format!("The total of {}.", counter.name());
        exported(&format!("port_{}_total", exported_name(counter)), &help, Measure::Total(counter))
    }));
    families
}

/// The exporter asks an adapter by its port's GUID, and labels it so.
pub(super) fn guid(node: &Node, id: PortId) -> Guid {
    match node.port(id.port) {
        Some(port) if !node.is_switch() => port.guid,
        _ => node.guid(),
    }
}

const BYTES_PER_MEGABIT: f64 = 125_000.0;

/// The link's data rate, in bytes a second.
fn data_rate(node: &Node, id: PortId) -> Option<f64> {
    let width = node.port(id.port)?.info.link_width_active;
    Some(f64::from(node.speed(id.port)?.data_mbps(width)?) * BYTES_PER_MEGABIT)
}

/// The link's signalling rate, which includes the overhead of its encoding, in bytes a second.
fn raw_rate(node: &Node, id: PortId) -> Option<f64> {
    let speed = node.speed(id.port)?;
    let width = node.port(id.port)?.info.link_width_active;
    let mbps = match speed {
        LinkSpeed::Fdr10 | LinkSpeed::Edr => f64::from(speed.data_mbps(width)?) * 66.0 / 64.0,
        LinkSpeed::Fdr => 14_062.5 * f64::from(width.lanes()?),
        _ => speed.mbps(width)?.into(),
    };
    Some(mbps * BYTES_PER_MEGABIT)
}

fn has_recent_errors(counter_table: &CounterTable, id: PortId) -> bool {
    let bursts = counter_table.get(id).map_or(&[][..], |record| record.bursts());
    bursts.iter().any(|burst| ALERTED.iter().any(|&counter| burst.errors.get(counter) > 0))
}

impl Family {
    fn is_in(&self, set: SeriesSet) -> bool {
        match self.measure {
            _ if set == SeriesSet::Full => true,
            Measure::Info | Measure::Uplink | Measure::Rate => true,
            Measure::Total(counter) => ALERTED.contains(&counter),
            Measure::RawRate | Measure::Saturated => false,
        }
    }

    fn write(&self, text: &mut String, snapshot: &Snapshot, counter_table: &CounterTable, node: &Node, set: SeriesSet) {
        let fabric = &snapshot.fabric;
        let kind = if self.of_switches { "switch" } else { "hca" };
        let name = Escaped(&node.name);
        let lid = |node: &Node, id: PortId| node.end_port(id.port).map_or(0, |end| end.info.lid.0);
        let mut put = |id: PortId, with_port: bool, more: &[(&str, &dyn Display)], value: &dyn Display| {
            if set == SeriesSet::Small
                && !matches!(self.measure, Measure::Info)
                && !has_recent_errors(counter_table, id)
            {
                return;
            }
            let own: [(&str, &dyn Display); 2] = [("guid", &guid(node, id)), ("port", &id.port)];
            let own = if with_port { &own[..] } else { &own[..1] };
            if more.is_empty() {
                sample(text, &self.name, own, value)
            } else {
                sample(text, &self.name, &[own, more].concat(), value)
            }
        };
        let cabled = node.ports().filter_map(|(id, port)| Some((id, port.peer?)));
        match self.measure {
            Measure::Info => {
                for (id, _) in node.end_ports() {
                    put(id, false, &[(kind, &name), ("lid", &lid(node, id))], &1);
                }
            }
            Measure::Uplink => {
                for (id, peer, far) in cabled.filter_map(|(id, peer)| Some((id, peer, fabric.node(peer.node)?))) {
                    let far_kind = match far.info.node_type {
                        NodeType::Switch => "SW",
                        NodeType::Router => "RT",
                        _ => "CA",
                    };
                    let labels: [(&str, &dyn Display); 6] = [
                        (kind, &name),
                        ("uplink", &Escaped(&far.name)),
                        ("uplink_guid", &guid(far, peer)),
                        ("uplink_type", &far_kind),
                        ("uplink_port", &peer.port),
                        ("uplink_lid", &lid(far, peer)),
                    ];
                    put(id, true, &labels, &1);
                }
            }
            Measure::Rate | Measure::RawRate => {
                let rate = if matches!(self.measure, Measure::RawRate) { raw_rate } else { data_rate };
                for (id, _) in cabled {
                    if let Some(rate) = rate(node, id) {
                        put(id, self.of_switches, &[], &rate);
                    }
                }
            }
            Measure::Total(counter) => {
                let unit = if matches!(counter, Counter::XmitData | Counter::RcvData) { Counter::WORD } else { 1 };
                for (id, record) in
                    counter_table.in_use(fabric, node.guid()).filter(|(_, r)| r.present().contains(counter))
                {
                    put(id, true, &[], &(u128::from(record.total(counter)) * u128::from(unit)));
                }
            }
            Measure::Saturated => {
                for (id, record) in counter_table.in_use(fabric, node.guid()) {
                    for counter in record.saturated().iter() {
                        put(id, true, &[("counter", &counter.name())], &1);
                    }
                }
            }
        }
    }
}

pub(super) fn render(
    snapshot: Arc<Snapshot>,
    counter_table: CounterTable,
    set: SeriesSet,
) -> impl Iterator<Item = String> + Send {
    let counter_table = Arc::new(counter_table);
    [true, false].into_iter().flat_map(move |of_switches| {
        let nodes = snapshot.fabric.nodes().filter(|node| node.is_switch() == of_switches && !node.is_aggregation());
        let is_shown =
            |node: &&Node| set == SeriesSet::Full || node.ports().any(|(id, _)| has_recent_errors(&counter_table, id));
        let guids: Arc<[Guid]> = nodes.filter(is_shown).map(Node::guid).collect();
        let snapshot = snapshot.clone();
        let counter_table = counter_table.clone();
        let size = if of_switches { PIECE / 16 } else { PIECE };
        families(of_switches).into_iter().filter(move |family| family.is_in(set)).flat_map(move |family| {
            let snapshot = snapshot.clone();
            let counter_table = counter_table.clone();
            let guids = guids.clone();
            (0..guids.len()).step_by(size).map(move |start| {
                let mut text = String::new();
                if start == 0 {
                    heading(&mut text, &family.name, &family.help);
                }
                for node in guids[start..].iter().take(size).filter_map(|&guid| snapshot.fabric.node(guid)) {
                    family.write(&mut text, &snapshot, &counter_table, node, set);
                }
                text
            })
        })
    })
}
