//! What is known of cables and sensors, a page at a time.

use mad_wire::{Guid, PortNum};
use sm_api::{
    CableModule, CablePage, CablePort, FanState, FecState, LinkDownReason, MeasuredRate, SinceClear, SwitchSensors,
};
use sm_core::cables::{CableView, Fan, Measured, ModuleKind};
use sm_core::fabric::{Node, PortId};

use super::names::Selection;
use super::port;

/// About this many ports go in one reply, which bounds the daemon's memory.
const PAGE: usize = 1000;

/// It has the ports that have a link or a module, and those that are named by their number.
pub fn page(cable_view: &CableView, selection: Option<&Selection>, from: Guid) -> CablePage {
    let fabric = &cable_view.snapshot.fabric;
    let mut page = CablePage::default();
    let is_selected = |id: &PortId| selection.is_none_or(|selection| selection.ports.contains(id));
    let is_in_use = |id: PortId| match fabric.peer(id) {
        Some(peer) => !fabric.node(peer.node).is_some_and(Node::is_aggregation),
        None => {
            let has_module = cable_view.module(id).is_some_and(|module| module.value.kind() != ModuleKind::Unplugged);
            has_module || fabric.port(id).is_some_and(|port| port.info.state.is_up())
        }
    };
    let is_named = |id: &PortId| selection.is_some_and(|selection| selection.by_number.contains(id));
    for node in fabric.nodes().filter(|node| node.guid() >= from && !node.is_aggregation()) {
        if page.ports.len() >= PAGE {
            page.next = Some(node.guid());
            break;
        }
        for id in node.ports().map(|(id, _)| id).filter(is_selected) {
            if node.is_switch() && id.port == PortNum::MANAGEMENT {
                page.switches.push(switch(cable_view, id));
            } else if is_in_use(id) || is_named(&id) {
                page.ports.push(cable_port(cable_view, id));
            }
        }
    }
    page
}

fn rate(measured: Measured) -> MeasuredRate {
    let Measured { rate, limit, errors, time, verdict, .. } = measured;
    MeasuredRate { rate, limit, errors, seconds: time.as_secs_f64(), verdict: verdict.name().into() }
}

fn cable_port(cable_view: &CableView, id: PortId) -> CablePort {
    let fabric = &cable_view.snapshot.fabric;
    let age = |at| cable_view.now.saturating_sub(at).as_secs();
    let [received, sent] = cable_view.light(id);
    let [raw_ber, effective_ber] = cable_view.corrected_bers(id).map(|measured| measured.map(rate));
    CablePort {
        port: port(fabric, id),
        peer: fabric.peer(id).map(|peer| port(fabric, peer)),
        module: cable_view.module(id).map(|dated| CableModule {
            kind: dated.value.kind().name().into(),
            vendor: dated.value.vendor(),
            part: dated.value.part(),
            revision: dated.value.revision(),
            serial: dated.value.serial(),
            length_meters: dated.value.meters(),
            temperature_celsius: dated.value.celsius(),
            rx_power_dbm: received.lanes,
            tx_power_dbm: sent.lanes,
            age_seconds: age(dated.at),
        }),
        fec: cable_view.fec(id).map(|fec| FecState {
            mode: fec.mode.to_string(),
            corrected_blocks: fec.blocks.map(|[corrected, _]| corrected),
            uncorrectable_blocks: fec.blocks.map(|[_, uncorrectable]| uncorrectable),
        }),
        raw_ber,
        effective_ber,
        symbol_ber: cable_view.symbol_ber(id).map(rate),
        since_clear: cable_view.bits(id).map(|bits| {
            let [raw_ber, effective_ber, symbol_ber] = bits.latest.rates();
            SinceClear {
                seconds: bits.latest.time().as_secs_f64(),
                received_bits: bits.latest.received_bits,
                raw_errors: bits.latest.raw_errors,
                effective_errors: bits.latest.effective_errors,
                symbol_errors: bits.latest.symbol_errors,
                raw_ber,
                effective_ber,
                symbol_ber,
                age_seconds: age(bits.read_at),
            }
        }),
        link_down: cable_view.link_down(id).map(|down| LinkDownReason {
            local_code: down.0.local_reason,
            remote_code: down.0.remote_reason,
            blame: down.blame().map(String::from),
            reason: down.reason(),
        }),
        alarms: cable_view.alarms(id).iter().map(|alarm| alarm.name().into()).collect(),
        auto_drain: cable_view.cables.failing_links.get(&fabric.cable(id)).map(|link| link.outcome.name().into()),
    }
}

fn switch(cable_view: &CableView, id: PortId) -> SwitchSensors {
    let heat = cable_view.switch_temperature(id.node);
    let fans = cable_view.fans(id.node);
    let mut alarms = Vec::new();
    if heat.is_some_and(|heat| heat.is_too_hot()) {
        alarms.push("temperature".into());
    }
    if fans.is_some_and(|fans| fans.iter().any(Fan::has_failed)) {
        alarms.push("fan".into());
    }
    let fan =
        |fan: &Fan| FanState { number: fan.number, rpm: fan.rpm, state: fan.state.map(|state| state.name().into()) };
    SwitchSensors {
        port: port(&cable_view.snapshot.fabric, id),
        temperature_celsius: heat.map(|heat| heat.celsius),
        temperature_limit_celsius: heat.and_then(|heat| heat.limit),
        fans: fans.map(|fans| fans.iter().map(fan).collect()),
        alarms,
    }
}
