//! Answers about errors, traffic and cables over time.

use std::cmp::Reverse;

use mad_wire::PortNum;
use rsm_text::count;
use rustc_hash::FxHashMap;
use sm_api::{CountedErrors, PastCable, PastReading, PortErrors, PortTraffic, Rates, Refusal, TrafficSeries};
use sm_core::counters::{Counter, Sparse};
use sm_core::fabric::PortId;

use super::archive::{Archive, CableRecord, Mean, Result, Source};
use super::names::Subject;
use super::query::Search;
use super::records::{ErrorRecord, Millis, Period, rfc3339};

// These bound the size of a reply.
const MOST_NODES: usize = 64;
const MOST_PORTS: usize = 256;
const MOST_POINTS: usize = 1200;
/// Of the whole fabric, the ports with the worst errors.
const WORST_PORTS: usize = 100;

/// A bad signal ranks above any number of packets that were dropped for other reasons.
const SIGNAL: [Counter; 4] =
    [Counter::SymbolErrors, Counter::RcvErrors, Counter::LinkErrorRecovery, Counter::LocalLinkIntegrityErrors];

/// The ports on the fabric that the subject has.
fn present_ports<'a>(search: &'a Search, subject: &'a Subject) -> impl Iterator<Item = PortId> {
    let nodes = subject.nodes().into_iter().filter_map(|guid| search.names.present.node(guid));
    let ports = nodes.flat_map(|node| node.ports()).map(|(id, _)| id);
    ports.filter(|&id| id.port != PortNum::MANAGEMENT && subject.has(id))
}

pub(super) fn check_size(search: Search) -> std::result::Result<Search, Refusal> {
    if let Some(subject) = &search.subject {
        let nodes = subject.nodes().len();
        let ports = present_ports(&search, subject).count();
        if nodes > MOST_NODES || ports > MOST_PORTS {
            let nodes = count(nodes, "node");
            let ports = count(ports, "port");
            return Err(Refusal::usage(format!(
                "that names {nodes} with {ports}, and a history has at most {MOST_NODES} nodes and {MOST_PORTS} ports. \
                 Name fewer, or give a GUID"
            )));
        }
    }
    Ok(search)
}

/// Errors added up over some steps of time.
#[derive(Clone)]
struct Sum {
    period: Period,
    errors: Sparse,
}

impl Sum {
    fn add(&mut self, Sum { period, errors }: &Sum) {
        self.period = Period { from: self.period.from.min(period.from), to: self.period.to.max(period.to) };
        self.errors = self.errors.counts().plus(errors).into();
    }

    fn describe(&self) -> CountedErrors {
        let Sum { period, errors } = self;
        CountedErrors { from: rfc3339(period.from), to: rfc3339(period.to), errors: errors.counts().named_errors() }
    }
}

/// Halves a list that has grown too long, by joining each two neighbours.
fn thin<T>(points: &mut Vec<T>, join: impl Fn(&mut T, T)) {
    let mut old = std::mem::take(points).into_iter();
    while let Some(mut first) = old.next() {
        if let Some(second) = old.next() {
            join(&mut first, second);
        }
        points.push(first);
    }
}

/// Worst first, and how many ports are left out. `former_ends` are those of the subject's links that events name.
pub(super) fn errors(archive: &Archive, search: &Search, former_ends: Vec<PortId>) -> Result<(Vec<PortErrors>, usize)> {
    // A cable's errors are counted by the end that receives them, which may be the far one.
    let both_ends = search.named().map(|subject| {
        let far_ends = present_ports(search, subject).filter_map(|id| search.names.present.peer(id));
        Subject { ports: subject.ports.iter().copied().chain(far_ends).chain(former_ends).collect(), is_job: false }
    });
    let mut ports = FxHashMap::<PortId, (Sum, Vec<Sum>)>::default();
    let add = |ErrorRecord { port, period, errors }| {
        if both_ends.as_ref().or(search.subject.as_ref()).is_none_or(|subject| subject.has(port)) {
            let (total, series) =
                ports.entry(port).or_insert_with(|| (Sum { period, errors: Sparse::default() }, Vec::new()));
            let step = Sum { period, errors };
            total.add(&step);
            if both_ends.is_some() {
                series.push(step);
            }
        }
    };
    match &both_ends {
        Some(subject) => archive.each_error(search.period, &subject.nodes(), add)?,
        None => archive.each_error_sum(search.period, add)?,
    }
    let mut ports = Vec::from_iter(ports);
    ports.sort_by_cached_key(|(id, (Sum { errors, .. }, _))| {
        let signal = SIGNAL.into_iter().fold(0, |sum: u64, counter| sum.saturating_add(errors.get(counter)));
        (Reverse((signal, errors.get(Counter::LinkDowned), errors.counts().errors())), *id)
    });
    let omitted = if both_ends.is_some() { 0 } else { ports.len().saturating_sub(WORST_PORTS) };
    ports.truncate(ports.len() - omitted);
    let describe = |(id, (total, mut series)): (PortId, (Sum, Vec<Sum>))| {
        while series.len() > MOST_POINTS {
            thin(&mut series, |first, second| first.add(&second));
        }
        PortErrors {
            port: search.names.port(id),
            total: total.describe(),
            series: series.iter().map(Sum::describe).collect(),
        }
    };
    Ok((ports.into_iter().map(describe).collect(), omitted))
}

/// A step of time, with the ports that were read in it, in their order.
type Point = (Period, Vec<(PortId, Mean)>);

fn join_points(first: &mut Point, (period, means): Point) {
    first.0.to = first.0.to.max(period.to);
    for (port, mean) in means {
        match first.1.binary_search_by_key(&port, |(port, _)| *port) {
            Ok(at) => first.1[at].1.add(&mean),
            Err(at) => first.1.insert(at, (port, mean)),
        }
    }
}

fn rates(mean: &Mean) -> Rates<f64, Option<f32>> {
    let [xmit_bytes_per_second, rcv_bytes_per_second, xmit_wait_per_second] = mean.rates();
    Rates {
        seconds_read: (mean.seconds * 1e3).round() / 1e3,
        xmit_bytes_per_second,
        rcv_bytes_per_second,
        xmit_wait_per_second,
        peak_xmit_bytes_per_second: mean.peaks[0],
        peak_rcv_bytes_per_second: mean.peaks[1],
    }
}

pub(super) fn traffic(archive: &Archive, search: &Search, unwritten: (Millis, Source)) -> Result<TrafficSeries> {
    let Some(subject) = search.named() else { return Ok(TrafficSeries::default()) };
    // Each point stands for `span` steps, of which the last has `filled` so far.
    let mut points = Vec::<Point>::new();
    let mut span = 1;
    let mut filled = 1;
    archive.each_step(search.period, &subject.nodes(), unwritten, |period, mut means| {
        means.retain(|(port, _)| subject.has(*port));
        means.sort_by_key(|(port, _)| *port);
        match points.last_mut() {
            _ if means.is_empty() => {}
            Some(last) if filled < span => {
                join_points(last, (period, means));
                filled += 1;
            }
            _ => {
                if points.len() == MOST_POINTS {
                    thin(&mut points, join_points);
                    span *= 2;
                }
                points.push((period, means));
                filled = 1;
            }
        }
    })?;

    // A port that was never read is listed too, since that is why it shows no errors.
    let mut ports: Vec<PortId> = present_ports(search, subject).collect();
    ports.extend(points.iter().flat_map(|(_, means)| means).map(|(port, _)| *port));
    ports.sort_unstable();
    ports.dedup();
    let describe = |port: PortId| {
        let mut total = Mean::default();
        let mut series = Rates::<Vec<f64>, Vec<Option<f32>>>::default();
        for (_, means) in &points {
            let mean = means.binary_search_by_key(&port, |(port, _)| *port).map(|at| means[at].1).unwrap_or_default();
            total.add(&mean);
            let point = rates(&mean);
            series.seconds_read.push(point.seconds_read);
            series.xmit_bytes_per_second.push(point.xmit_bytes_per_second);
            series.rcv_bytes_per_second.push(point.rcv_bytes_per_second);
            series.xmit_wait_per_second.push(point.xmit_wait_per_second);
            series.peak_xmit_bytes_per_second.push(point.peak_xmit_bytes_per_second);
            series.peak_rcv_bytes_per_second.push(point.peak_rcv_bytes_per_second);
        }
        PortTraffic { port: search.names.port(port), total: rates(&total), series }
    };
    Ok(TrafficSeries {
        from: points.iter().map(|(period, _)| period.from as f64 / 1e3).collect(),
        to: points.iter().map(|(period, _)| period.to as f64 / 1e3).collect(),
        ports: ports.into_iter().map(describe).collect(),
    })
}

pub(super) fn cables(archive: &Archive, search: &Search) -> Result<Vec<PastCable>> {
    let Some(subject) = search.named() else { return Ok(Vec::new()) };
    let mut cables = Vec::new();
    for node in subject.nodes() {
        for CableRecord { port, cable, first_seen, readings } in archive.cables(search.period, node)? {
            if subject.ports.contains(&port) || subject.ports.contains(&PortId::whole(node)) {
                let latest = readings[readings.len().saturating_sub(MOST_POINTS)..].iter();
                let readings = latest.map(|&(time, values)| PastReading { time: rfc3339(time), values }).collect();
                cables.push(PastCable {
                    port: search.names.port(port),
                    cable,
                    first_seen: rfc3339(first_seen),
                    readings,
                });
            }
        }
    }
    Ok(cables)
}
