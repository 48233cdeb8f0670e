//! The tables of traffic.
//!
//! Every port has traffic all the time, and a row for each would take gigabytes a day. So the nodes are dealt into
//! [`SHARDS`] by their GUIDs, and each step of time has one blob for each shard. Writing a step appends a few rows,
//! and a question about a node reads one row for each step.
//!
//! A blob is a list of runs. A run has its first port as in a list of ports, the number of ports in a byte, and an
//! entry of fixed length for each. A port that was not read has no entry. Numbers have their most significant byte
//! first.
//!
//! | Blob | An entry |
//! |---|---|
//! | A step | Three [rates](encode): bytes sent, bytes received and ticks waited, each a second |
//! | An hour | Their means, the peaks of the first two, and the 65,535ths of the hour in which the port was read |
//! | `last_totals` | When the port was read and its three totals, in 64 bits each. The next step starts from them |
//!
//! Since those totals are on the disk, the history keeps nothing in memory for each port.

use std::collections::BTreeMap;

use mad_wire::{Guid, PortNum};
use rusqlite::{OptionalExtension, Row};
use sm_core::counters::Counter;
use sm_core::fabric::PortId;

use super::{Archive, Error, Result, columns};
use crate::history::records::{HOUR, Millis, Period, Totals};

pub const SHARDS: u8 = 64;
const STEP_ENTRY: usize = 6;
const HOUR_ENTRY: usize = 12;
const TOTALS_ENTRY: usize = 32;

/// Three rates, each in its two bytes.
type StepEntry = [[u8; 2]; 3];

/// Gives the totals of the ports in a shard, in the order of the ports.
pub type Source<'a> = &'a dyn Fn(u8) -> Vec<Totals>;

/// Part of the format, so it cannot change.
pub fn shard_of(node: Guid) -> u8 {
    (node.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as u8
}

/// A rate in 16 bits: an `f32` without its sign, rounded to 8 bits of fraction. That is within 0.2%.
fn encode(rate: Option<f32>) -> u16 {
    rate.map_or(u16::MAX, |rate| ((rate.clamp(0.0, 1e30).to_bits() + (1 << 14)) >> 15) as u16)
}

fn decode(code: u16) -> Option<f32> {
    Some(f32::from_bits(u32::from(code) << 15)).filter(|rate| rate.is_finite())
}

/// Makes a blob of ports that come in order.
#[derive(Default)]
struct Packer {
    blob: Vec<u8>,
    /// The last port, and where the count of its run is.
    run: Option<(PortId, usize)>,
}

impl Packer {
    fn push(&mut self, port: PortId, entry: &[u8]) {
        let follows = |last: PortId| last.node == port.node && last.port.0.checked_add(1) == Some(port.port.0);
        let count_at = match self.run {
            Some((last, count_at)) if follows(last) && self.blob[count_at] < u8::MAX => count_at,
            _ => {
                self.blob.extend(columns::pack_port(port));
                self.blob.push(0);
                self.blob.len() - 1
            }
        };
        self.blob[count_at] += 1;
        self.blob.extend_from_slice(entry);
        self.run = Some((port, count_at));
    }
}

fn unpack(mut blob: &[u8], entry_len: usize) -> Result<Vec<(PortId, &[u8])>> {
    const CUT_SHORT: Error = Error::Damaged("traffic that is cut short");
    let mut entries = Vec::with_capacity(blob.len() / entry_len);
    while !blob.is_empty() {
        let (first, rest) = blob.split_first_chunk().ok_or(CUT_SHORT)?;
        let (&count, rest) = rest.split_first().ok_or(CUT_SHORT)?;
        let (run, rest) = rest.split_at_checked(usize::from(count) * entry_len).ok_or(CUT_SHORT)?;
        let first = columns::unpack_port(first);
        for (entry, number) in run.chunks_exact(entry_len).zip(first.port.0..=u8::MAX) {
            entries.push((PortId::new(first.node, PortNum(number)), entry));
        }
        blob = rest;
    }
    Ok(entries)
}

/// A port's traffic, added up over some steps of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    /// For how long the port was read.
    pub seconds: f64,
    /// Bytes sent, bytes received and ticks waited, each with the seconds for which it is known.
    sums: [(f64, f64); 3],
    /// Of the first two.
    pub peaks: [Option<f32>; 2],
}

impl Mean {
    fn new(seconds: f64, rates: [Option<f32>; 3], peaks: [Option<f32>; 2]) -> Mean {
        let sums = rates.map(|rate| rate.map_or((0.0, 0.0), |rate| (f64::from(rate) * seconds, seconds)));
        Mean { seconds, sums, peaks }
    }

    fn of_entry(entry: &[u8], period: Period) -> Mean {
        let code = |at: usize| u16::from_be_bytes([entry[2 * at], entry[2 * at + 1]]);
        let seconds = seconds(period);
        let rates = [0, 1, 2].map(|at| decode(code(at)));
        if entry.len() == STEP_ENTRY {
            return Mean::new(seconds, rates, [rates[0], rates[1]]);
        }
        Mean::new(seconds * f64::from(code(5)) / f64::from(u16::MAX), rates, [3, 4].map(|at| decode(code(at))))
    }

    pub fn add(&mut self, more: &Mean) {
        self.seconds += more.seconds;
        for (sum, more) in self.sums.iter_mut().zip(more.sums) {
            *sum = (sum.0 + more.0, sum.1 + more.1);
        }
        for (peak, more) in self.peaks.iter_mut().zip(more.peaks) {
            if more > *peak {
                *peak = more;
            }
        }
    }

    pub fn rates(&self) -> [Option<f32>; 3] {
        self.sums.map(|(sum, seconds)| (seconds > 0.0).then(|| (sum / seconds) as f32))
    }
}

fn seconds(period: Period) -> f64 {
    (period.to - period.from).max(0) as f64 / 1000.0
}

/// A row of `steps`.
#[derive(Clone, Copy)]
struct Step {
    id: i64,
    period: Period,
    entry_len: usize,
}

impl Step {
    fn read(row: &Row) -> Result<Step> {
        let period = Period { from: columns::time(row, 1)?, to: columns::time(row, 2)? };
        let id = row.get::<_, u32>(0)?.into();
        Ok(Step { id, period, entry_len: if row.get(3)? { HOUR_ENTRY } else { STEP_ENTRY } })
    }
}

fn row_id(step: i64, shard: u8) -> i64 {
    step.saturating_mul(SHARDS.into()).saturating_add(shard.into())
}

/// Each port that has been read again since `last_totals` with no gap, the time between the two readings, and its entry
/// for the step.
fn rates_since(last_totals: &[u8], totals: &[Totals]) -> Result<Vec<(PortId, Millis, StepEntry)>> {
    const UNITS: [f32; 3] = [Counter::WORD as f32, Counter::WORD as f32, 1.0];
    let mut earlier = unpack(last_totals, TOTALS_ENTRY)?.into_iter().peekable();
    let mut rates = Vec::new();
    for Totals { port, read, counts } in totals {
        while earlier.next_if(|(id, _)| id < port).is_some() {}
        let Some((_, entry)) = earlier.next_if(|(id, _)| id == port) else { continue };
        let number = |at: usize| u64::from_be_bytes(entry.as_chunks().0[at]);
        let read_before = number(0) as Millis;
        if !(read.from..read.to).contains(&read_before) {
            continue;
        }
        let seconds = (read.to - read_before) as f32 / 1000.0;
        // A total that was unknown is stored as the largest number, so nothing can be taken from it.
        let rate = |at: usize| Some(counts[at]?.checked_sub(number(at + 1))? as f32 * UNITS[at] / seconds);
        rates.push((*port, read.to - read_before, [0, 1, 2].map(|at| encode(rate(at)).to_be_bytes())));
    }
    Ok(rates)
}

fn pack_totals(totals: &[Totals]) -> Vec<u8> {
    let mut packer = Packer::default();
    for Totals { port, read, counts } in totals {
        let [sent, received, waited] = counts.map(|count| count.unwrap_or(u64::MAX));
        packer.push(*port, [read.to as u64, sent, received, waited].map(u64::to_be_bytes).as_flattened());
    }
    packer.blob
}

impl Archive {
    /// An empty one if there is no such row.
    fn blob(&self, sql: &str, id: i64) -> Result<Vec<u8>> {
        Ok(self.db.prepare_cached(sql)?.query_row([id], |row| row.get(0)).optional()?.unwrap_or_default())
    }

    fn traffic_blob(&self, step: i64, shard: u8) -> Result<Vec<u8>> {
        self.blob("SELECT ports FROM traffic WHERE id = ?", row_id(step, shard))
    }

    fn last_totals(&self, shard: u8) -> Result<Vec<u8>> {
        self.blob("SELECT ports FROM last_totals WHERE shard = ?", shard.into())
    }

    /// Adds a step with the blob that `make` gives for each shard. A step with no port is left out.
    fn add_step(&self, period: Period, is_hour: bool, mut make: impl FnMut(u8) -> Result<Vec<u8>>) -> Result<()> {
        let id = self.number("SELECT coalesce(max(id), 0) FROM steps")?.saturating_add(1);
        let mut bytes = 0;
        for shard in 0..SHARDS {
            let blob = make(shard)?;
            if !blob.is_empty() {
                bytes += blob.len() as i64;
                self.db.prepare_cached("INSERT INTO traffic VALUES (?, ?)")?.execute((row_id(id, shard), blob))?;
            }
        }
        if bytes > 0 {
            self.db
                .execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", (id, period.from, period.to, is_hour, bytes))?;
        }
        Ok(())
    }

    /// When the step of time began that is not written yet.
    pub fn sampled(&self) -> Option<Millis> {
        self.sampled
    }

    /// Ends a step of time, and begins the next.
    pub fn sample(&mut self, now: Millis, source: Source) -> Result<()> {
        let began = self.sampled.filter(|&began| began < now);
        let transaction = self.db.unchecked_transaction()?;
        self.add_step(Period { from: began.unwrap_or(now), to: now }, false, |shard| {
            let before = self.last_totals(shard)?;
            let totals = source(shard);
            let after = pack_totals(&totals);
            if after != before {
                self.db.prepare_cached("INSERT OR REPLACE INTO last_totals VALUES (?, ?)")?.execute((shard, after))?;
            }
            let mut packer = Packer::default();
            if began.is_some() {
                for (port, _, entry) in rates_since(&before, &totals)? {
                    packer.push(port, entry.as_flattened());
                }
            }
            Ok(packer.blob)
        })?;
        transaction.commit()?;
        self.sampled = Some(now);
        Ok(())
    }

    fn steps(&self, condition: &str, times: [Millis; 2]) -> Result<Vec<Step>> {
        let mut select = self.db.prepare(&format!("SELECT * FROM steps WHERE {condition} ORDER BY began"))?;
        select.query_and_then(times, Step::read)?.collect()
    }

    fn delete_steps(&self, steps: &[Step]) -> Result<()> {
        for Step { id, .. } in steps {
            let rows = (row_id(*id, 0), row_id(*id, SHARDS - 1));
            self.db.prepare_cached("DELETE FROM traffic WHERE id BETWEEN ? AND ?")?.execute(rows)?;
            self.db.prepare_cached("DELETE FROM steps WHERE id = ?")?.execute([id])?;
        }
        Ok(())
    }

    pub(super) fn forget_traffic(&self, until: Millis) -> Result<()> {
        self.delete_steps(&self.steps("ended BETWEEN ? AND ?", [0, until])?)
    }

    /// Makes one step of those that began in the hour that begins then.
    pub(super) fn merge_traffic(&self, hour: Millis) -> Result<()> {
        let steps = self.steps("NOT is_hour AND began >= ? AND began < ?", [hour, hour + HOUR])?;
        let Some(first) = steps.first() else { return Ok(()) };
        let period = Period { from: first.period.from, to: steps.iter().fold(0, |to, step| step.period.to.max(to)) };
        self.add_step(period, true, |shard| {
            let mut means = BTreeMap::<PortId, Mean>::new();
            for step in &steps {
                for (port, entry) in unpack(&self.traffic_blob(step.id, shard)?, STEP_ENTRY)? {
                    means.entry(port).or_default().add(&Mean::of_entry(entry, step.period));
                }
            }
            let mut packer = Packer::default();
            for (port, mean) in means {
                let [sent, received, waited] = mean.rates().map(encode);
                let peaks = mean.peaks.map(encode);
                let share = (mean.seconds / seconds(period) * f64::from(u16::MAX)).round() as u16;
                let codes = [sent, received, waited, peaks[0], peaks[1], share];
                packer.push(port, codes.map(u16::to_be_bytes).as_flattened());
            }
            Ok(packer.blob)
        })?;
        self.delete_steps(&steps)
    }

    /// The steps that reach into `period`, oldest first, each with those of these nodes' ports that were read in it.
    /// The last may be the one that is not written yet, which `source` has.
    pub fn each_step(
        &self,
        period: Period,
        nodes: &[Guid],
        (now, source): (Millis, Source),
        mut visit: impl FnMut(Period, Vec<(PortId, Mean)>),
    ) -> Result<()> {
        let mut shards: Vec<u8> = nodes.iter().map(|&node| shard_of(node)).collect();
        shards.sort_unstable();
        shards.dedup();
        for step in self.steps("ended > ? AND began < ?", [period.from, period.to])? {
            let mut means = Vec::new();
            for &shard in &shards {
                for (port, entry) in unpack(&self.traffic_blob(step.id, shard)?, step.entry_len)? {
                    if nodes.contains(&port.node) {
                        means.push((port, Mean::of_entry(entry, step.period)));
                    }
                }
            }
            visit(step.period, means);
        }
        if let Some(began) = self.sampled.filter(|&began| began < period.to.min(now)) {
            let step = Period { from: began, to: now };
            let mut means = Vec::new();
            for &shard in &shards {
                let mut totals = source(shard);
                totals.retain(|it| nodes.contains(&it.port.node));
                for (port, span, rates) in rates_since(&self.last_totals(shard)?, &totals)? {
                    // A port that has stopped answering counts as read only until its last reply.
                    let read = Period { from: began, to: now.min(began.saturating_add(span)) };
                    means.push((port, Mean::of_entry(rates.as_flattened(), read)));
                }
            }
            visit(step, means);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_comes_back_within_a_fifth_of_a_percent() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let rate = 10f32.powf(random.f32() * 15.0 - 2.0);
            assert!((decode(encode(Some(rate))).unwrap() / rate - 1.0).abs() < 0.002, "{rate}");
        }
        assert_eq!([Some(0.0), None].map(|rate| decode(encode(rate))), [Some(0.0), None]);
    }

    #[test]
    fn any_ports_come_back_from_their_runs() {
        let numbers = (0..=255).map(|number| (7, number)).chain([(8, 1), (8, 3), (9, 4)]);
        let ports: Vec<PortId> = numbers.map(|(node, port)| PortId::new(Guid(node), PortNum(port))).collect();
        let mut packer = Packer::default();
        for port in &ports {
            packer.push(*port, &[port.port.0]);
        }
        let entries = unpack(&packer.blob, 1).unwrap();
        assert!(entries.iter().map(|(port, entry)| (*port, entry[0])).eq(ports.iter().map(|id| (*id, id.port.0))));
        assert!(unpack(&packer.blob[..packer.blob.len() - 1], 1).is_err());
    }
}
