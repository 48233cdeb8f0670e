//! The database by itself, on a clock that the tests set.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use mad_wire::{Guid, PortNum};
use rsm_text::Severity;
use sm_api::{CableIdentity, CableValues, Lapse};
use sm_core::counters::{Counter, Counts};
use sm_core::fabric::PortId;

use super::archive::{Error, Mean};
use super::records::{DAY, HOUR};
use super::*;

/// 2026-01-01.
const START: Millis = 1_767_225_600_000;
const STEP: Millis = 300_000;
const ALWAYS: Period = Period { from: 0, to: START * 2 };
const PORT: PortId = PortId { node: Guid(0xb8ce_f600_0000_0001), port: PortNum(1) };
const ROOMY: u64 = 1 << 30;

fn open(path: &Path) -> Archive {
    Archive::open(Some(path), START, Lapse::NotBegun).unwrap()
}

fn event(time: Millis, message: String) -> EventRecord {
    let kind = "link_down".into();
    let fields = serde_json::json!({ "count": 1 });
    EventRecord { run: START, number: 1, time, kind, severity: Severity::Warning, message, ports: vec![PORT], fields }
}

fn symbol_errors(time: Millis, count: u64) -> ErrorRecord {
    let mut errors = Counts::default();
    errors[Counter::SymbolErrors] = count;
    ErrorRecord { port: PORT, period: Period { from: time - 30_000, to: time }, errors: errors.into() }
}

fn cable(serial: &str, raw_ber: f64, temperature: f64) -> CableSample {
    let cable = Some(CableIdentity { vendor: "v".into(), part: "p".into(), serial: serial.into() });
    let values = CableValues { raw_ber: Some(raw_ber), temperature_celsius: Some(temperature), ..Default::default() };
    CableSample { port: PORT, cable, values }
}

/// Writes steps of five minutes. In every other one each port sends 4,000 bytes a second, and [`PORT`] has 3 errors.
fn live(
    archive: &mut Archive,
    steps: Millis,
    switches: u64,
    (keep, size): (Millis, u64),
    mut after_step: impl FnMut(),
) {
    for step in 0..=steps {
        let now = START + step * STEP;
        archive.tidy(now, keep, size).unwrap();
        let mut batch = Batch { events: vec![event(now, format!("step {step}"))], ..Batch::default() };
        batch.errors.extend((step % 2 == 1).then(|| symbol_errors(now - 1, 3)));
        batch.spans.insert((None, START), now);
        archive.write(&batch, now, STEP).unwrap();
        let totals = |shard| {
            let nodes = (0..switches).map(|number| Guid(PORT.node.0 + number)).filter(|&node| shard_of(node) == shard);
            let ports = nodes.flat_map(|node| (1..=36).map(move |number| PortId::new(node, PortNum(number))));
            let counts = [Some((step as u64).div_ceil(2) * 300_000), Some(0), None];
            ports.map(|port| Totals { port, read: Period { from: 0, to: step * STEP }, counts }).collect()
        };
        archive.sample(now, &totals).unwrap();
        after_step();
    }
}

fn traffic(archive: &Archive) -> Vec<(Period, Mean)> {
    let mut steps = Vec::new();
    let note = |period, means: Vec<(PortId, Mean)>| steps.extend(means.first().map(|(_, mean)| (period, *mean)));
    archive.each_step(ALWAYS, &[PORT.node], (0, &|_| Vec::new()), note).unwrap();
    steps
}

fn errors_of(archive: &Archive, node: Guid) -> Vec<u64> {
    let mut counts = Vec::new();
    archive.each_error(ALWAYS, &[node], |record| counts.push(record.errors.get(Counter::SymbolErrors))).unwrap();
    counts
}

fn errors(archive: &Archive) -> Vec<u64> {
    errors_of(archive, PORT.node)
}

/// Each port's symbol errors with their first and last times, and how many rows they took.
#[derive(Default)]
struct Tally {
    ports: BTreeMap<PortId, (u64, Millis, Millis)>,
    rows: usize,
}

impl Tally {
    fn add(&mut self, ErrorRecord { port, period, errors }: ErrorRecord) {
        let (count, from, to) = self.ports.entry(port).or_insert((0, period.from, period.to));
        *count += errors.get(Counter::SymbolErrors);
        *from = period.from.min(*from);
        *to = period.to.max(*to);
        self.rows += 1;
    }
}

/// Checks the totals of [`PORT`]'s node against the plain sum of its steps, and gives the rows that each of them took.
#[track_caller]
fn check_sums(archive: &Archive, period: Period) -> [usize; 2] {
    let mut quick = Tally::default();
    archive.each_error_sum(period, |record| quick.add(record)).unwrap();
    let mut plain = Tally::default();
    archive.each_error(period, &[PORT.node], |record| plain.add(record)).unwrap();
    assert_eq!(quick.ports, plain.ports, "{period:?}");
    [quick.rows, plain.rows]
}

fn events(archive: &Archive) -> Vec<EventRecord> {
    let mut events = Vec::new();
    let visit = |event: archive::EventHeading| {
        events.push((event.load)()?);
        Ok(ControlFlow::Continue(()))
    };
    archive.each_event(ALWAYS, visit).unwrap();
    events
}

fn bytes_in(folder: &Path) -> u64 {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn after_a_day_steps_become_hours_with_the_same_sums_and_their_peaks() {
    let mut archive = Archive::open(None, START, Lapse::NotBegun).unwrap();
    live(&mut archive, 27 * 12, 1, (30 * DAY, ROOMY), || ());
    let steps = traffic(&archive);
    let lengths: Vec<Millis> = steps.iter().map(|(period, _)| period.to - period.from).collect();
    assert_eq!(lengths, [vec![HOUR; 3], vec![STEP; 24 * 12]].concat());
    let hour = steps[0].1;
    assert_eq!((hour.seconds, hour.rates(), hour.peaks[0]), (3600.0, [Some(2000.0), Some(0.0), None], Some(4000.0)));
    assert_eq!([3, 4].map(|at| steps[at].1.rates()[0]), [Some(4000.0), Some(0.0)]);
    assert_eq!(errors(&archive), [vec![18; 3], vec![3; 24 * 6]].concat());
    assert_eq!(check_sums(&archive, ALWAYS), [2, 3 + 24 * 6]);
    assert_eq!(errors_of(&archive, Guid(1)), [0; 0]);
}

#[test]
fn a_port_that_stops_answering_in_the_present_step_was_read_only_until_then() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(&folder.path().join(FILE_NAME));
    let read_until = |to: Millis| {
        let totals = move || Totals { port: PORT, read: Period { from: 0, to }, counts: [Some(to as u64); 3] };
        move |shard| if shard == shard_of(PORT.node) { vec![totals()] } else { Vec::new() }
    };
    archive.sample(START, &read_until(1000)).unwrap();
    let mut seconds = Vec::new();
    let note = |_, means: Vec<(PortId, Mean)>| seconds.extend(means.iter().map(|(_, mean)| mean.seconds));
    archive.each_step(ALWAYS, &[PORT.node], (START + 200_000, &read_until(31_000)), note).unwrap();
    assert_eq!(seconds, [30.0]);
}

#[test]
fn what_is_too_old_goes_and_the_horizon_says_so() {
    let mut archive = Archive::open(None, START, Lapse::NotBegun).unwrap();
    live(&mut archive, 36, 1, (HOUR, ROOMY), || ());
    assert_eq!(archive.horizon().unwrap(), (START + 2 * HOUR, Lapse::AgedOut));
    assert_eq!((events(&archive).len(), traffic(&archive).len(), errors(&archive).len()), (13, 12, 6));
    archive.tidy(START + 900 * DAY, HOUR, ROOMY).unwrap();
    assert_eq!((events(&archive).len(), traffic(&archive).len(), errors(&archive).len()), (0, 0, 0));
}

#[test]
fn the_files_never_outgrow_their_size_and_shrink_to_a_smaller_one() {
    const SIZE: u64 = 2 << 20;
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(&folder.path().join("history"));
    live(&mut archive, 60 * 12, 70, (30 * DAY, SIZE), || assert!(bytes_in(folder.path()) <= SIZE));
    let end = START + 60 * HOUR;
    for size in [SIZE, SIZE / 2] {
        archive.tidy(end, 30 * DAY, size).unwrap();
        assert!((size / 2..=size).contains(&bytes_in(folder.path())), "{}", bytes_in(folder.path()));
        let (horizon, reason) = archive.horizon().unwrap();
        assert!(reason == Lapse::SizeLimit && horizon < end - HOUR, "{reason:?}, {} ms kept", end - horizon);
        // Nothing after the horizon is missing.
        let steps = traffic(&archive);
        assert!(steps[0].0.from <= horizon && steps.windows(2).all(|pair| pair[0].0.to == pair[1].0.from));
        assert_eq!(events(&archive).len() as Millis, (end - horizon) / STEP + 1);
    }
}

#[test]
fn a_steady_cable_takes_a_row_a_day_and_a_new_serial_starts_clean() {
    let archive = Archive::open(None, START, Lapse::NotBegun).unwrap();
    let mut batch = Batch::default();
    for minute in (0..3 * 24 * 60).step_by(10) {
        let sample = match minute {
            ..1500 => cable("A", 1e-12, 50.0 + f64::from(minute % 20) / 10.0),
            1500..3000 => cable("A", 1e-6, 50.0),
            _ => cable("B", 1e-13, 50.0),
        };
        batch.cables.push((START + Millis::from(minute) * 60_000, sample));
    }
    archive.write(&batch, START, STEP).unwrap();
    let cables = archive.cables(ALWAYS, PORT.node).unwrap();
    let minutes = |at: usize| Vec::from_iter(cables[at].readings.iter().map(|(time, _)| (time - START) / 60_000));
    assert_eq!(Vec::from_iter(cables.iter().map(|it| it.cable.clone().unwrap().serial)), ["A", "B"]);
    assert_eq!([minutes(0), minutes(1)], [vec![0, 1440, 1500, 2880], vec![3000]]);
}

#[test]
fn a_database_of_another_kind_or_in_use_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |name: &str| Archive::open(Some(&folder.path().join(name)), START, Lapse::NotBegun).err().unwrap();
    let _in_use = open(&folder.path().join("busy"));
    assert!(!refusal("busy").is_damage());
    drop(open(&folder.path().join("newer")));
    for (name, sql) in [("newer", "PRAGMA user_version = 3"), ("foreign", "CREATE TABLE t (x)")] {
        rusqlite::Connection::open(folder.path().join(name)).unwrap().execute_batch(sql).unwrap();
        let before = fs::read(folder.path().join(name)).unwrap();
        assert!(matches!((name, refusal(name)), ("newer", Error::OtherVersion(3)) | ("foreign", Error::Foreign)));
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), before);
    }
}

#[test]
fn version_1_is_still_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history?#%.sqlite");
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/state-v1/history.sqlite"), &path).unwrap();
    assert_eq!(events(&Archive::open_to_read(&path).unwrap()).len(), 25);
    assert_eq!(check_sums(&Archive::open_to_read(&path).unwrap(), ALWAYS), [7, 7]);
    let archive = open(&path);
    let latest = events(&archive).remove(0);
    assert_eq!((&*latest.message, latest.ports, latest.fields["count"].as_u64()), ("step 24", vec![PORT], Some(1)));
    let sent = Vec::from_iter(traffic(&archive).iter().map(|(_, mean)| mean.rates()[0].unwrap()));
    assert_eq!((sent.len(), &sent[..3]), (13, &[2000.0, 4000.0, 0.0][..]));
    assert_eq!(errors(&archive), [18, 3, 3, 3, 3, 3, 3]);
    assert_eq!(archive.cables(ALWAYS, PORT.node).unwrap()[0].readings, [(START, cable("A", 1e-12, 50.0).values)]);
    assert_eq!(&*archive.nodes(|_, _| true).unwrap()[0].name, "MF0;leaf01:MQM9700/U1");
    assert!(archive.spans(ALWAYS).unwrap().contains(&(Some(Lapse::Standby), Period { from: START, to: START + STEP })));
    // Its writer was killed while this stood.
    let mut findings = Vec::new();
    archive.each_finding(ALWAYS, |_| true, |it| findings.push((it.began, it.ended, it.may_have_lasted))).unwrap();
    assert_eq!(findings, [(START, Some(START + 2 * HOUR), true)]);

    // Its own day gets no sums, and the next one does.
    let errors = [3 * HOUR, DAY + HOUR, DAY + 2 * HOUR].map(|time| symbol_errors(START + time, 5)).into();
    archive.write(&Batch { errors, ..Batch::default() }, START + 2 * DAY, STEP).unwrap();
    drop(archive);
    assert_eq!(check_sums(&open(&path), ALWAYS), [9, 10]);
}

#[test]
fn version_2_is_still_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history");
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/state-v1/history-v2.sqlite"), &path).unwrap();
    let archive = open(&path);
    assert_eq!((errors(&archive), check_sums(&archive, ALWAYS)), (vec![3; 12], [1, 12]));
}

#[test]
fn sums_by_day_equal_those_of_the_steps_whatever_is_merged_or_deleted() {
    let mut rows = [0, 0];
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut archive = Archive::open(None, START, Lapse::NotBegun).unwrap();
        let keep = [2 * DAY, 5 * DAY, 30 * DAY][seed as usize % 3];
        let mut now = START + DAY;
        for _ in 0..150 {
            // Now and then the clock is set back, and many times are whole hours.
            now += if random.u8(..40) == 0 { -random.i64(0..2 * DAY) } else { random.i64(0..4 * HOUR) };
            if random.bool() {
                now = now / HOUR * HOUR;
            }
            archive.tidy(now, keep, ROOMY).unwrap();
            let mut batch = Batch::default();
            for _ in 0..random.u8(..6) {
                let record = symbol_errors(now - random.i64(0..3) * HOUR, random.u64(1..1000));
                batch.errors.push(ErrorRecord { port: PortId::new(PORT.node, PortNum(random.u8(1..4))), ..record });
            }
            archive.write(&batch, now, [STEP, 7 * 60_000, 50 * 60_000, HOUR][random.usize(..4)]).unwrap();

            let unit = [1, HOUR, DAY][random.usize(..3)];
            let from = (now - random.i64(0..8 * DAY)) / unit * unit;
            let to = if random.bool() { ALWAYS.to } else { from + random.i64(0..8 * DAY) / unit * unit };
            let [quick, plain] = check_sums(&archive, Period { from, to });
            rows = [rows[0] + quick, rows[1] + plain];
        }
    }
    assert!(rows[0] < rows[1] / 2, "{rows:?}");
}
