//! `rsmctl cables`.

use std::time::{Duration, Instant};

use rsm_text::{Table, count};
use serde::Serialize;
use sm_api::{
    CableModule, CablePage, CablePort, FanState, MeasuredRate, Poller, Ports, Refusal, Request, SwitchSensors,
};

use super::arguments::seconds;
use crate::ctl::Outcome;
use crate::ctl::formatting::{Summary, duration, or_dash};
use crate::ctl::session::{Session, remark};

const UNKNOWN: &str = "unknown";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A node, many as node[01-16], or one port in full as NODE/PORT [default: every port]
    node: Option<String>,
    /// Only the ports and switches with a reading past its limit
    #[arg(long)]
    alarms: bool,
    /// Take two readings this far apart, so that the bit error rates are those of that time
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

fn exponent(rate: f64) -> String {
    if rate == 0.0 { "0".into() } else { format!("{rate:.1e}") }
}

/// A reading of a module's sensor, or a dash if there is no module or it is passive copper, which has no sensors.
fn sensor_value(port: &CablePort, value: impl FnOnce(&CableModule) -> Option<String>) -> String {
    match &port.module {
        Some(module) if matches!(module.kind.as_str(), "passive_copper" | "unplugged") => "-".into(),
        module => or_unknown(module.as_ref().and_then(value)),
    }
}

/// A fixed fact of a module, such as its serial number, or a dash if there is no module.
fn label_value(port: &CablePort, value: impl FnOnce(&CableModule) -> Option<String>) -> String {
    match &port.module {
        Some(module) if module.kind == "unplugged" => "-".into(),
        module => or_unknown(module.as_ref().and_then(value)),
    }
}

fn temperature(port: &CablePort) -> String {
    sensor_value(port, |module| Some(format!("{:.1} C", module.temperature_celsius?)))
}

fn length(port: &CablePort) -> String {
    label_value(port, |module| Some(format!("{} m", module.length_meters?)))
}

/// The lowest optical power of any lane, with a question mark if some lane is unknown.
fn weakest_lane(lanes: &[Option<f64>]) -> Option<String> {
    let doubt = if lanes.contains(&None) { "?" } else { "" };
    Some(format!("{:.1} dBm{doubt}", lanes.iter().flatten().copied().min_by(f64::total_cmp)?))
}

fn by_lane(lanes: &[Option<f64>]) -> Option<String> {
    weakest_lane(lanes)?;
    let each: Vec<String> = lanes.iter().map(|dbm| or_unknown(dbm.map(|dbm| format!("{dbm:.1}")))).collect();
    Some(format!("{} dBm", each.join(", ")))
}

/// The symbol error rate. After one reading rsm has measured none yet, so it shows the device's own figure. That is
/// left out after a change of cable, which the lack of a raw rate shows, since it is then the old cable's.
fn symbol_rate(port: &CablePort) -> Option<f64> {
    match (&port.symbol_ber, &port.raw_ber) {
        (Some(measured), _) => Some(measured.rate),
        (None, Some(_)) => port.since_clear.as_ref()?.symbol_ber,
        (None, None) => None,
    }
}

fn alarms(port: &CablePort) -> String {
    let all: Vec<&str> = port.alarms.iter().chain(&port.auto_drain).map(String::as_str).collect();
    all.join(",")
}

fn ports_table(ports: &[CablePort]) -> String {
    let mut table = Table::new(&[
        "PORT",
        "PEER",
        "PART",
        "SERIAL",
        "LENGTH",
        "TEMP",
        "RX",
        "FEC",
        "RAW",
        "EFFECTIVE",
        "SYMBOL",
        "ALARMS",
    ]);
    for port in ports {
        let rate =
            |measured: &Option<MeasuredRate>| or_unknown(measured.as_ref().map(|measured| exponent(measured.rate)));
        table.row(&[
            &port.port,
            &or_dash(port.peer.as_ref()),
            &label_value(port, |module| module.part.clone()),
            &label_value(port, |module| module.serial.clone()),
            &length(port),
            &temperature(port),
            &sensor_value(port, |module| weakest_lane(&module.rx_power_dbm)),
            &or_unknown(port.fec.as_ref().map(|fec| &fec.mode)),
            &rate(&port.raw_ber),
            &rate(&port.effective_ber),
            &or_unknown(symbol_rate(port).map(exponent)),
            &alarms(port),
        ]);
    }
    table.to_string()
}

fn switches_table(switches: &[SwitchSensors]) -> String {
    let mut table = Table::new(&["SWITCH", "TEMP", "LIMIT", "FANS (RPM)", "ALARMS"]);
    let celsius = |value: Option<f64>| or_unknown(value.map(|value| format!("{value:.1} C")));
    let fan = |fan: &FanState| match fan.state.as_deref() {
        Some("ok") | None => or_unknown(fan.rpm),
        Some(state) => format!("{}({state})", or_unknown(fan.rpm)),
    };
    for switch in switches {
        let fans = or_unknown(switch.fans.as_ref().map(|fans| fans.iter().map(fan).collect::<Vec<_>>().join(" ")));
        let now = celsius(switch.temperature_celsius);
        let limit = celsius(switch.temperature_limit_celsius);
        table.row(&[&switch.port.node_label(), &now, &limit, &fans, &switch.alarms.join(",")]);
    }
    table.to_string()
}

fn rate_and_verdict(measured: &MeasuredRate) -> String {
    let verdict = match measured.verdict.as_str() {
        "over" => "over the limit of",
        "stopped" => "the errors have stopped, but were over the limit of",
        "within" => "within the limit of",
        _ => "too early to judge by the limit of",
    };
    let errors = count(measured.errors as usize, "error");
    let time = duration(measured.seconds);
    format!("{} ({errors} in {time}): {verdict} {:e}", exponent(measured.rate), measured.limit)
}

fn port_details(port: &CablePort) -> String {
    let mut lines = Summary::default();
    lines.line("Port", &port.port);
    lines.line("Peer", or_dash(port.peer.as_ref()));
    lines.line("Kind", or_unknown(port.module.as_ref().map(|module| module.kind.replace('_', " "))));
    lines.line("Vendor", label_value(port, |module| module.vendor.clone()));
    lines.line("Part", label_value(port, |module| module.part.clone()));
    lines.line("Revision", label_value(port, |module| module.revision.clone()));
    lines.line("Serial", label_value(port, |module| module.serial.clone()));
    lines.line("Length", length(port));
    lines.line("Temperature", temperature(port));
    lines.line("Receives", sensor_value(port, |module| by_lane(&module.rx_power_dbm)));
    lines.line("Sends", sensor_value(port, |module| by_lane(&module.tx_power_dbm)));
    let fec = port.fec.as_ref().map(|fec| match (fec.corrected_blocks, fec.uncorrectable_blocks) {
        (Some(corrected), Some(lost)) => format!("{}; {corrected} blocks corrected, {lost} not", fec.mode),
        _ => fec.mode.clone(),
    });
    lines.line("FEC", or_unknown(fec));
    lines.line("Raw BER", or_unknown(port.raw_ber.as_ref().map(rate_and_verdict)));
    lines.line("Effective BER", or_unknown(port.effective_ber.as_ref().map(rate_and_verdict)));
    lines.line("Symbol BER", or_unknown(port.symbol_ber.as_ref().map(rate_and_verdict)));
    let since_clear = port.since_clear.as_ref().map(|own| {
        let rates = [own.raw_ber, own.effective_ber, own.symbol_ber];
        let [raw, effective, symbol] = rates.map(|rate| or_unknown(rate.map(exponent)));
        format!("raw {raw}, effective {effective}, symbol {symbol}, over {}", duration(own.seconds))
    });
    lines.line("Since cleared", or_unknown(since_clear));
    let down = port.link_down.as_ref().map(|down| match &down.reason {
        Some(reason) => format!("because of {reason}"),
        None => "the device has no record of one".into(),
    });
    lines.line("Last link down", or_unknown(down));
    if !alarms(port).is_empty() {
        lines.line("Alarms", alarms(port));
    }
    lines.text()
}

fn render(all: &CablePage, is_one_port: bool) -> String {
    let mut parts = Vec::new();
    match &all.ports[..] {
        [] => {}
        [only] if is_one_port => parts.push(port_details(only)),
        ports => parts.push(ports_table(ports)),
    }
    if !all.switches.is_empty() {
        parts.push(switches_table(&all.switches));
    }
    parts.join("\n")
}

/// The readings to print, with counts of those that are missing or old. With `--alarms`, empty lists would otherwise
/// look like a clean result.
#[derive(Serialize)]
struct Readings {
    #[serde(flatten)]
    all: CablePage,
    unknown_ports: usize,
    unknown_switches: usize,
    /// They have not answered this time, so their values are those of an earlier reading.
    stale_ports: usize,
}

impl Readings {
    /// Counts the missing and old readings, and prints a note on each kind. `took` is the time since the last reading
    /// began.
    fn with_notes(all: CablePage, took: Duration) -> Readings {
        let is_unknown =
            |port: &&CablePort| port.peer.is_some() && (port.module.is_none() || port.since_clear.is_none());
        let unknown_ports = all.ports.iter().filter(is_unknown).count();
        let unknown_switches =
            all.switches.iter().filter(|it| it.temperature_celsius.is_none() || it.fans.is_none()).count();
        let mut unknown = Vec::new();
        for (number, what) in [(unknown_ports, "port"), (unknown_switches, "switch")] {
            if number > 0 {
                unknown.push(count(number, what));
            }
        }
        if !unknown.is_empty() {
            let unknown = unknown.join(" and ");
            remark(&format!(
                "note: some readings of {unknown} are unknown: the devices do not offer them, or did not answer"
            ));
        }
        let ages = all.ports.iter().filter_map(|port| Some((port.since_clear.as_ref()?.age_seconds, &port.port)));
        let stale: Vec<_> = ages.filter(|&(age, _)| age > took.as_secs()).collect();
        let stale_ports = stale.len();
        if let Some(&(age, port)) = stale.iter().max_by_key(|(age, _)| *age) {
            let ports = count(stale_ports, "port");
            let age = duration(age as f64);
            remark(&format!(
                "note: {ports} did not answer now, so earlier readings are shown. That of {port} is {age} old"
            ));
        }
        Readings { all, unknown_ports, unknown_switches, stale_ports }
    }
}

fn read(session: &Session, args: &Args) -> Result<Readings, Refusal> {
    let read_once = || session.ask::<()>(&Request::ReadCables { name: args.node.clone() });
    if args.interval.is_some() {
        // The counters say when a link goes down, and give the symbol errors of devices that have no registers.
        let mut poller = Poller::new(session, Ports::Named(args.node.clone()));
        let first = poller.poll()?;
        read_once()?;
        poller.finish_watch(first, args.interval, Duration::ZERO)?;
    }
    let began = Instant::now();
    read_once()?;
    let all = sm_api::all_cables(session, args.node.clone())?;
    Ok(Readings::with_notes(all, began.elapsed()))
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let mut shown = read(session, &args)?;
    let all = &mut shown.all;
    if args.alarms {
        all.ports.retain(|port| !alarms(port).is_empty());
        all.switches.retain(|switch| !switch.alarms.is_empty());
    }
    all.ports.sort_by_cached_key(|row| (row.port.node_label(), row.port.guid, row.port.port));
    all.switches.sort_by_cached_key(|row| (row.port.node_label(), row.port.guid));
    session.show(&shown, |Readings { all, .. }| {
        if args.alarms && all.ports.is_empty() && all.switches.is_empty() {
            return "No reading that rsm has is past a limit.\n".into();
        }
        render(all, args.node.is_some() && !args.alarms)
    })?;
    Ok(true)
}
