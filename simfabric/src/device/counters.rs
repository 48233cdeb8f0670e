//! A port's counters, which are brought up to date only when something looks at them.

use tokio::time::Instant;

/// In the order of PortCounters' two CounterSelects. Data is counted in four-byte words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counter {
    SymbolErrors,
    LinkErrorRecovery,
    LinkDowned,
    RcvErrors,
    RcvRemotePhysicalErrors,
    RcvSwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvConstraintErrors,
    LocalLinkIntegrityErrors,
    ExcessiveBufferOverruns,
    Vl15Dropped,
    XmitData,
    RcvData,
    XmitPackets,
    RcvPackets,
    XmitWait,
    Qp1Dropped,
}

const COUNTERS: usize = Counter::Qp1Dropped as usize + 1;

/// PortCounters and PortCountersExtended count the same events, and are cleared apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bank {
    Basic,
    Extended,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    /// By [`Bank`]. The basic one is cut to its field when it is read.
    values: [u64; 2],
    per_second: f64,
    /// What the rate has earned short of a whole event.
    fraction: f64,
}

impl Cell {
    fn add(&mut self, events: u64) {
        self.values = [self.values[0].saturating_add(events), self.values[1].wrapping_add(events)];
    }
}

struct Running {
    cells: [Cell; COUNTERS],
    settled: Instant,
}

/// Empty until the port first counts something.
#[derive(Default)]
pub(crate) struct Counters(Option<Box<Running>>);

impl Counters {
    /// Adds what the rates have earned up to `now`. They earn nothing while the link is down.
    pub fn settle(&mut self, now: Instant, was_up: bool) {
        let Some(running) = &mut self.0 else { return };
        let seconds = now.duration_since(std::mem::replace(&mut running.settled, now)).as_secs_f64();
        if !was_up {
            return;
        }
        for cell in &mut running.cells {
            // The margin keeps three a minute from coming to 2.999 after a minute.
            let earned = cell.fraction + cell.per_second * seconds;
            let whole = (earned + 1e-9).floor();
            cell.fraction = if earned.is_finite() { earned - whole } else { 0.0 };
            cell.add(whole as u64);
        }
    }

    fn cell(&mut self, counter: Counter, now: Instant, was_up: bool) -> &mut Cell {
        self.settle(now, was_up);
        let fresh = || Box::new(Running { cells: Default::default(), settled: now });
        &mut self.0.get_or_insert_with(fresh).cells[counter as usize]
    }

    pub fn add(&mut self, counter: Counter, events: u64, now: Instant, was_up: bool) {
        self.cell(counter, now, was_up).add(events);
    }

    pub fn set_rate(&mut self, counter: Counter, per_second: f64, now: Instant, was_up: bool) {
        self.cell(counter, now, was_up).per_second = per_second.max(0.0);
    }

    /// Gives one bank's counter a value, as a twin starts with.
    pub fn preset(&mut self, bank: Bank, counter: Counter, value: u64, now: Instant) {
        self.cell(counter, now, false).values[bank as usize] = value;
    }

    /// As of the last [`Self::settle`].
    pub fn read(&self, bank: Bank, counter: Counter) -> u64 {
        self.0.as_ref().map_or(0, |running| running.cells[counter as usize].values[bank as usize])
    }

    /// Clears the counters whose bits, in the order of [`Counter`], are set.
    pub fn clear(&mut self, bank: Bank, select: u32) {
        let Some(running) = &mut self.0 else { return };
        for (bit, cell) in running.cells.iter_mut().enumerate() {
            if select >> bit & 1 != 0 {
                cell.values[bank as usize] = 0;
            }
        }
    }

    /// The rates stay: they belong to the cable and the load.
    pub fn reset(&mut self) {
        self.clear(Bank::Basic, u32::MAX);
        self.clear(Bank::Extended, u32::MAX);
    }
}
