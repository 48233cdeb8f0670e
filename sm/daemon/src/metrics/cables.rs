//! The metrics of cables, bit errors and sensors. What is unknown has no series.

use std::fmt::Display;
use std::sync::Arc;

use mad_wire::Guid;
use sm_core::cables::auto_drain::Outcome;
use sm_core::cables::{CableView, Measured};
use sm_core::fabric::{Node, PortId};

use super::SeriesSet;
use super::exposition::{Escaped, heading, sample};
use super::fabric::guid;
use crate::cables::Readings;

/// The nodes in one piece of the text.
const PIECE: usize = 32;

#[derive(Clone, Copy)]
enum Measure {
    Info,
    OfPort(fn(&CableView, PortId) -> Option<f64>),
    /// It is written with an exponent.
    Rate(fn(&CableView, PortId) -> Option<Measured>),
    Alarm,
    OfSwitch(fn(&CableView, Guid) -> Option<f64>),
    FanSpeed,
    FanAlarm,
}

/// A metric's name, its help text and how its values are found.
type Family = (&'static str, &'static str, Measure);

/// Their series are few, so every scrape has them.
const SMALL: [Family; 4] = [
    ("rsm_cable_alarm", "A reading of a cable's end that is past its limit.", Measure::Alarm),
    (
        "rsm_switch_temperature_celsius",
        "The temperature of the switch's ASIC.",
        Measure::OfSwitch(|cable_view, switch| Some(cable_view.switch_temperature(switch)?.celsius)),
    ),
    (
        "rsm_switch_temperature_limit_celsius",
        "The switch's own limit for that.",
        Measure::OfSwitch(|cable_view, switch| cable_view.switch_temperature(switch)?.limit),
    ),
    ("rsm_switch_fan_alarm", "A fan that is too slow or too fast.", Measure::FanAlarm),
];

const LARGE: [Family; 12] = [
    ("rsm_switch_fan_rpm", "The speed of a fan.", Measure::FanSpeed),
    ("rsm_cable_info", "What is plugged into the port, and the link's FEC mode.", Measure::Info),
    (
        "rsm_cable_length_meters",
        "The cable's length.",
        Measure::OfPort(|cable_view, id| cable_view.module(id)?.value.meters()),
    ),
    (
        "rsm_cable_temperature_celsius",
        "The temperature of the port's module.",
        Measure::OfPort(|cable_view, id| cable_view.module(id)?.value.celsius()),
    ),
    (
        "rsm_cable_rx_power_dbm",
        "The light on the weakest lane that the port receives.",
        Measure::OfPort(|cable_view, id| cable_view.light(id)[0].weakest()),
    ),
    (
        "rsm_cable_tx_power_dbm",
        "The light on the weakest lane that the port sends.",
        Measure::OfPort(|cable_view, id| cable_view.light(id)[1].weakest()),
    ),
    (
        "rsm_cable_raw_ber",
        "The port's bit error rate before FEC.",
        Measure::Rate(|cable_view, id| cable_view.corrected_bers(id)[0]),
    ),
    (
        "rsm_cable_effective_ber",
        "The port's bit error rate after FEC.",
        Measure::Rate(|cable_view, id| cable_view.corrected_bers(id)[1]),
    ),
    (
        "rsm_cable_symbol_ber",
        "The port's rate of errors that damage packets.",
        // Without the register, the total of SymbolErrorCounter says it all, and is exported already.
        Measure::Rate(|cable_view, id| cable_view.bits(id).and_then(|_| cable_view.symbol_ber(id))),
    ),
    (
        "rsm_cable_fec_corrected_blocks_total",
        "The blocks that FEC has corrected, as the device holds it.",
        Measure::OfPort(|cable_view, id| Some(cable_view.fec(id)?.blocks?[0] as f64)),
    ),
    (
        "rsm_cable_fec_uncorrectable_blocks_total",
        "The blocks that FEC could not correct, as the device holds it.",
        Measure::OfPort(|cable_view, id| Some(cable_view.fec(id)?.blocks?[1] as f64)),
    ),
    (
        "rsm_cable_link_down_reason",
        "The device's code for why the link last went down.",
        Measure::OfPort(|cable_view, id| Some(cable_view.link_down(id)?.0.local_reason.into())),
    ),
];

fn write_switch(text: &mut String, cable_view: &CableView, node: &Node, (name, _, measure): Family) {
    let switch = node.guid();
    if let Measure::OfSwitch(value) = measure
        && let Some(value) = value(cable_view, switch)
    {
        sample(text, name, &[("guid", &switch)], value);
    }
    for fan in cable_view.fans(switch).unwrap_or_default() {
        let labels: [(&str, &dyn Display); 2] = [("guid", &switch), ("fan", &fan.number)];
        match (measure, fan.rpm) {
            (Measure::FanSpeed, Some(rpm)) => sample(text, name, &labels, rpm),
            (Measure::FanAlarm, _) if fan.has_failed() => sample(text, name, &labels, 1),
            _ => {}
        }
    }
}

fn write_port(text: &mut String, cable_view: &CableView, node: &Node, id: PortId, (name, _, measure): Family) {
    let guid = guid(node, id);
    let own: [(&str, &dyn Display); 2] = [("guid", &guid), ("port", &id.port)];
    match measure {
        Measure::OfPort(value) => {
            if let Some(value) = value(cable_view, id) {
                sample(text, name, &own, value);
            }
        }
        Measure::Rate(measured) => {
            if let Some(measured) = measured(cable_view, id) {
                sample(text, name, &own, format_args!("{:.2e}", measured.rate));
            }
        }
        Measure::Alarm => {
            for alarm in cable_view.alarms(id) {
                sample(text, name, &[own[0], own[1], ("alarm", &alarm.name())], 1);
            }
        }
        Measure::Info => {
            let Some(module) = cable_view.module(id).map(|dated| dated.value) else { return };
            let [vendor, part, serial] =
                [module.vendor(), module.part(), module.serial()].map(Option::unwrap_or_default);
            let fec = cable_view.fec(id).map(|fec| fec.mode.to_string()).unwrap_or_default();
            let more: [(&str, &dyn Display); 5] = [
                ("kind", &module.kind().name()),
                ("vendor", &Escaped(&vendor)),
                ("part", &Escaped(&part)),
                ("serial", &Escaped(&serial)),
                ("fec", &fec),
            ];
            sample(text, name, &[&own[..], &more].concat(), 1);
        }
        Measure::OfSwitch(_) | Measure::FanSpeed | Measure::FanAlarm => {}
    }
}

fn auto_drains(cable_view: &CableView) -> String {
    const NAME: &str = "rsm_auto_drain_links";
    let mut text = String::new();
    heading(&mut text, NAME, "The links that keep failing, by what the master has done about them.");
    for state in Outcome::NAMES {
        let links = cable_view.cables.failing_links.values().filter(|link| link.outcome.name() == state).count();
        sample(&mut text, NAME, &[("state", &state)], links);
    }
    text
}

pub(super) fn render(readings: Readings, set: SeriesSet) -> impl Iterator<Item = String> + Send {
    let first = auto_drains(&readings.cable_view());
    let guids: Arc<[Guid]> = readings.snapshot.fabric.nodes().map(Node::guid).collect();
    let readings = Arc::new(readings);
    let mut families = SMALL.to_vec();
    if set == SeriesSet::Full {
        families.extend(LARGE);
    }
    std::iter::once(first).chain(families.into_iter().flat_map(move |family| {
        let readings = readings.clone();
        let guids = guids.clone();
        (0..guids.len()).step_by(PIECE).map(move |start| {
            let cable_view = readings.cable_view();
            let mut text = String::new();
            if start == 0 {
                heading(&mut text, family.0, family.1);
            }
            for node in guids[start..].iter().take(PIECE).filter_map(|&guid| cable_view.snapshot.fabric.node(guid)) {
                write_switch(&mut text, &cable_view, node, family);
                for (id, _) in node.ports() {
                    write_port(&mut text, &cable_view, node, id, family);
                }
            }
            text
        })
    }))
}
