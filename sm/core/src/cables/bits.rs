//! A port's bit errors, from one reading of the vendor register PPCNT to the next.

use std::time::Duration;

use mad_wire::registers::{self, CodedRate};

use super::view::SymbolLimit;
use super::window::Window;

/// The device's clock and the manager's may differ by this much over one round.
const SLACK: Duration = Duration::from_secs(1);

/// What a device has counted since its counts were last cleared.
#[derive(Clone, Copy, Debug)]
pub struct SinceClear {
    milliseconds: u64,
    pub received_bits: u64,
    pub raw_errors: u64,
    pub effective_errors: u64,
    pub symbol_errors: u64,
    rates: [CodedRate; 3],
}

impl SinceClear {
    /// `None` for a register of zeros, which a device may give for a group that it lacks, and for counts that cannot
    /// be.
    pub(super) fn of(reply: &registers::BitErrors) -> Option<SinceClear> {
        let raw_errors = reply.raw_errors.iter().try_fold(0u64, |sum, &lane| sum.checked_add(lane))?;
        let most = raw_errors.max(reply.effective_errors).max(reply.symbol_errors);
        if reply.received_bits == 0 || most == u64::MAX || reply.milliseconds == u64::MAX {
            return None;
        }
        Some(SinceClear {
            milliseconds: reply.milliseconds,
            received_bits: reply.received_bits,
            raw_errors,
            effective_errors: reply.effective_errors,
            symbol_errors: reply.symbol_errors,
            rates: [reply.raw_rate, reply.effective_rate, reply.symbol_rate],
        })
    }

    pub fn time(&self) -> Duration {
        Duration::from_millis(self.milliseconds)
    }

    fn errors(&self) -> [u64; 3] {
        [self.raw_errors, self.effective_errors, self.symbol_errors]
    }

    /// The raw, effective and symbol BER as the device gives them. The largest magnitude stands for no error at all.
    pub fn rates(&self) -> [Option<f64>; 3] {
        self.rates.map(|CodedRate { magnitude, coefficient }| match magnitude {
            u8::MAX => Some(0.0),
            // Through text, so that 3e-15 is the number that prints so.
            _ => format!("{coefficient}e-{magnitude}").parse().ok().filter(|&rate| rate > 0.0 && rate <= 1.0),
        })
    }
}

/// The raw and the effective errors that have been seen since a time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub from: Duration,
    pub errors: [u64; 2],
}

impl Span {
    fn starting(from: Duration) -> Span {
        Span { from, errors: [0; 2] }
    }
}

/// One port's bit errors over time. [`super::Cables::take_bit_errors`] adds each reading to it.
#[derive(Clone, Debug)]
pub struct BitRecord {
    pub latest: SinceClear,
    pub read_at: Duration,
    /// The first of an unbroken run of readings.
    pub(super) watched_since: Duration,
    pub(super) symbols: Window,
    /// Every link has raw errors all the time, so no list of them is kept. The older span is the one that is judged,
    /// and the newer takes its place when it is half a window long.
    pub(super) older: Span,
    newer: Span,
    /// The link has gone down, and the next reading may hold the errors of its training.
    skips_next: bool,
    /// The link has gone down at some time, so the device's own rates hold such errors.
    pub(super) has_trained: bool,
}

impl BitRecord {
    pub(super) fn new(latest: SinceClear, now: Duration) -> BitRecord {
        let span = Span::starting(now);
        BitRecord {
            latest,
            read_at: now,
            watched_since: now,
            symbols: Window::default(),
            older: span,
            newer: span,
            skips_next: false,
            has_trained: false,
        }
    }

    pub(super) fn update(&mut self, reading: SinceClear, now: Duration, limit: &SymbolLimit) {
        let old = self.latest.errors();
        let new = reading.errors();
        let elapsed = now.saturating_sub(self.read_at);
        let has_fallen = reading.milliseconds < self.latest.milliseconds || (0..3).any(|at| new[at] < old[at]);
        let gained = if !has_fallen {
            std::array::from_fn(|at| new[at] - old[at])
        } else if reading.time() <= elapsed + SLACK {
            // Another tool has cleared the counts, or the device has rebooted. All that it holds is new.
            new
        } else {
            [0; 3]
        };
        let most_bits = limit.bits_a_second * (elapsed + SLACK).as_secs_f64();
        let is_absurd = gained.iter().any(|&errors| errors as f64 > most_bits);
        let is_stuck = elapsed > SLACK && reading.received_bits == self.latest.received_bits && gained == [0; 3];
        // After a long gap, nothing says when in it the errors came.
        if is_absurd || is_stuck || elapsed > (limit.window * 2).max(limit.interval * 3) {
            *self = BitRecord::new(reading, now);
            return;
        }
        let [raw, effective, symbol] = gained;
        self.symbols.expire(now, limit.window);
        self.symbols.add(self.read_at, now, symbol, limit.episode_length);
        for span in [&mut self.older, &mut self.newer] {
            span.errors = [span.errors[0].saturating_add(raw), span.errors[1].saturating_add(effective)];
        }
        if now.saturating_sub(self.newer.from) >= limit.window / 2 {
            self.older = std::mem::replace(&mut self.newer, Span::starting(now));
        }
        if std::mem::take(&mut self.skips_next) {
            self.older = Span::starting(now);
            self.newer = self.older;
        }
        self.latest = reading;
        self.read_at = now;
    }

    /// Starts the count of raw and effective errors again, because the link has gone down. The errors of its training
    /// say nothing of its cable.
    pub(super) fn start_new_span(&mut self) {
        self.skips_next = true;
        self.has_trained = true;
        self.older = Span::starting(self.read_at);
        self.newer = self.older;
    }
}
