//! `rsmctl cables`.

use std::time::{Duration, Instant};

use rsm_text::{Table, count};
use serde::Serialize;
use sm_api::{CableModule, CablePage, CablePort, FanState, MeasuredRate, Refusal, Request, SwitchSensors};

use super::counters::{Poller, Ports, seconds};
use crate::ctl::Outcome;
use crate::ctl::session::{Session, remark};
use crate::ctl::words::{Summary, duration, or_dash};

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

fn known(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

fn exponent(rate: f64) -> String {
    if rate == 0.0 { "0".into() } else { format!("{rate:.1e}") }
}

/// What a module says, or a dash for what its kind cannot have.
fn sensed(port: &CablePort, value: impl FnOnce(&CableModule) -> Option<String>) -> String {
    match &port.module {
        Some(module) if matches!(module.kind.as_str(), "passive_copper" | "unplugged") => "-".into(),
        module => known(module.as_ref().and_then(value)),
    }
}

fn printed_on(port: &CablePort, value: impl FnOnce(&CableModule) -> Option<String>) -> String {
    match &port.module {
        Some(module) if module.kind == "unplugged" => "-".into(),
        module => known(module.as_ref().and_then(value)),
    }
}

fn temperature(port: &CablePort) -> String {
    sensed(port, |module| Some(format!("{:.1} C", module.temperature_celsius?)))
}

fn length(port: &CablePort) -> String {
    printed_on(port, |module| Some(format!("{} m", module.length_meters?)))
}

fn weakest(lanes: &[Option<f64>]) -> Option<String> {
    let doubt = if lanes.contains(&None) { "?" } else { "" };
    Some(format!("{:.1} dBm{doubt}", lanes.iter().flatten().copied().min_by(f64::total_cmp)?))
}

fn by_lane(lanes: &[Option<f64>]) -> Option<String> {
    weakest(lanes)?;
    let each: Vec<String> = lanes.iter().map(|dbm| known(dbm.map(|dbm| format!("{dbm:.1}")))).collect();
    Some(format!("{} dBm", each.join(", ")))
}

/// With one reading only, rsm has measured nothing yet, and the device's own figure stands in. After a change of
/// cable that figure is the old cable's, and the daemon gives no raw rate either.
fn symbol_rate(port: &CablePort) -> Option<f64> {
    match (&port.symbol_ber, &port.raw_ber) {
        (Some(measured), _) => Some(measured.rate),
        (None, Some(_)) => port.since_clear.as_ref()?.symbol_ber,
        (None, None) => None,
    }
}

fn remarks(port: &CablePort) -> String {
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
        let rate = |measured: &Option<MeasuredRate>| known(measured.as_ref().map(|measured| exponent(measured.rate)));
        table.row(&[
            &port.port,
            &or_dash(port.peer.as_ref()),
            &printed_on(port, |module| module.part.clone()),
            &printed_on(port, |module| module.serial.clone()),
            &length(port),
            &temperature(port),
            &sensed(port, |module| weakest(&module.rx_power_dbm)),
            &known(port.fec.as_ref().map(|fec| &fec.mode)),
            &rate(&port.raw_ber),
            &rate(&port.effective_ber),
            &known(symbol_rate(port).map(exponent)),
            &remarks(port),
        ]);
    }
    table.to_string()
}

fn switches_table(switches: &[SwitchSensors]) -> String {
    let mut table = Table::new(&["SWITCH", "TEMP", "LIMIT", "FANS (RPM)", "ALARMS"]);
    let celsius = |value: Option<f64>| known(value.map(|value| format!("{value:.1} C")));
    let fan = |fan: &FanState| match fan.state.as_deref() {
        Some("ok") | None => known(fan.rpm),
        Some(state) => format!("{}({state})", known(fan.rpm)),
    };
    for switch in switches {
        let fans = known(switch.fans.as_ref().map(|fans| fans.iter().map(fan).collect::<Vec<_>>().join(" ")));
        let now = celsius(switch.temperature_celsius);
        let limit = celsius(switch.temperature_limit_celsius);
        table.row(&[&switch.port.node_label(), &now, &limit, &fans, &switch.alarms.join(",")]);
    }
    table.to_string()
}

fn judged(measured: &MeasuredRate) -> String {
    let verdict = match measured.verdict.as_str() {
        "over" => "over the limit of",
        "stopped" => "they have stopped, but were over the limit of",
        "within" => "within the limit of",
        _ => "too early to judge by the limit of",
    };
    let errors = count(measured.errors as usize, "error");
    let time = duration(measured.seconds);
    format!("{} ({errors} in {time}): {verdict} {:e}", exponent(measured.rate), measured.limit)
}

fn in_full(port: &CablePort) -> String {
    let mut lines = Summary::default();
    lines.line("Port", &port.port);
    lines.line("Peer", or_dash(port.peer.as_ref()));
    lines.line("Kind", known(port.module.as_ref().map(|module| module.kind.replace('_', " "))));
    lines.line("Vendor", printed_on(port, |module| module.vendor.clone()));
    lines.line("Part", printed_on(port, |module| module.part.clone()));
    lines.line("Revision", printed_on(port, |module| module.revision.clone()));
    lines.line("Serial", printed_on(port, |module| module.serial.clone()));
    lines.line("Length", length(port));
    lines.line("Temperature", temperature(port));
    lines.line("Receives", sensed(port, |module| by_lane(&module.rx_power_dbm)));
    lines.line("Sends", sensed(port, |module| by_lane(&module.tx_power_dbm)));
    let fec = port.fec.as_ref().map(|fec| match (fec.corrected_blocks, fec.uncorrectable_blocks) {
        (Some(corrected), Some(lost)) => format!("{}; {corrected} blocks corrected, {lost} not", fec.mode),
        _ => fec.mode.clone(),
    });
    lines.line("FEC", known(fec));
    lines.line("Raw BER", known(port.raw_ber.as_ref().map(judged)));
    lines.line("Effective BER", known(port.effective_ber.as_ref().map(judged)));
    lines.line("Symbol BER", known(port.symbol_ber.as_ref().map(judged)));
    let since_clear = port.since_clear.as_ref().map(|own| {
        let rates = [own.raw_ber, own.effective_ber, own.symbol_ber];
        let [raw, effective, symbol] = rates.map(|rate| known(rate.map(exponent)));
        format!("raw {raw}, effective {effective}, symbol {symbol}, over {}", duration(own.seconds))
    });
    lines.line("Since its clear", known(since_clear));
    let down = port.link_down.as_ref().map(|down| match &down.reason {
        Some(reason) => format!("because of {reason}"),
        None => "not that the device remembers".into(),
    });
    lines.line("Last down", known(down));
    if !remarks(port).is_empty() {
        lines.line("Alarms", remarks(port));
    }
    lines.text()
}

fn render(all: &CablePage, is_one_port: bool) -> String {
    let mut parts = Vec::new();
    match &all.ports[..] {
        [] => {}
        [only] if is_one_port => parts.push(in_full(only)),
        ports => parts.push(ports_table(ports)),
    }
    if !all.switches.is_empty() {
        parts.push(switches_table(&all.switches));
    }
    parts.join("\n")
}

/// What is shown, and how much of it is in doubt. With `--alarms`, the lists alone would not tell.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    all: CablePage,
    unknown_ports: usize,
    unknown_switches: usize,
    /// They have not answered this time, so their values are those of an earlier reading.
    stale_ports: usize,
}

impl Shown {
    /// Says what is in doubt. `took` is the time since the last reading began.
    fn with_notes(all: CablePage, took: Duration) -> Shown {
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
            remark(&format!("note: not all is known of {unknown}: the devices do not offer it, or did not answer"));
        }
        let ages = all.ports.iter().filter_map(|port| Some((port.since_clear.as_ref()?.age_seconds, &port.port)));
        let stale: Vec<_> = ages.filter(|&(age, _)| age > took.as_secs()).collect();
        let stale_ports = stale.len();
        if let Some(&(age, port)) = stale.iter().max_by_key(|(age, _)| *age) {
            let ports = count(stale_ports, "port");
            let age = duration(age as f64);
            remark(&format!(
                "note: {ports} did not answer now, so earlier readings stand in. That of {port} is {age} old"
            ));
        }
        Shown { all, unknown_ports, unknown_switches, stale_ports }
    }
}

fn read(session: &Session, args: &Args) -> Result<Shown, Refusal> {
    let read_once = || session.ask::<()>(&Request::ReadCables { name: args.node.clone() });
    if args.interval.is_some() {
        // The counters say when a link goes down, and give the symbol errors of devices that have no registers.
        let mut poller = Poller::new(session, Ports::Named(args.node.clone()));
        let first = poller.poll()?;
        read_once()?;
        poller.go_on(first, args.interval, Duration::ZERO)?;
    }
    let began = Instant::now();
    read_once()?;
    let all = sm_api::all_cables(session, args.node.clone())?;
    Ok(Shown::with_notes(all, began.elapsed()))
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let mut shown = read(session, &args)?;
    let all = &mut shown.all;
    if args.alarms {
        all.ports.retain(|port| !remarks(port).is_empty());
        all.switches.retain(|switch| !switch.alarms.is_empty());
    }
    all.ports.sort_by_cached_key(|row| (row.port.node_label(), row.port.guid, row.port.port));
    all.switches.sort_by_cached_key(|row| (row.port.node_label(), row.port.guid));
    session.show(&shown, |shown| render(&shown.all, args.node.is_some() && !args.alarms))?;
    Ok(true)
}
