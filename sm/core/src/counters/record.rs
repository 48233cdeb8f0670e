//! One port's totals, rates and recent errors.

use std::time::Duration;

use mad_wire::PortNum;
use serde::{Deserialize, Serialize};

use super::{AgentCapabilities, Counter, CounterSet, Counts, Reading, Sparse};

/// Readings closer than this say more about the reader's timing than about the traffic.
const SHORTEST_RATE: Duration = Duration::from_millis(250);
const MOST_UNMERGED_BURSTS: usize = 32;
const TRAFFIC: [Counter; 5] =
    [Counter::XmitData, Counter::RcvData, Counter::XmitPackets, Counter::RcvPackets, Counter::XmitWait];

/// Errors that came between two times.
#[derive(Clone, Debug)]
pub struct Burst {
    pub from: Duration,
    pub to: Duration,
    pub errors: Sparse,
}

impl Burst {
    pub fn has_link_down(&self) -> bool {
        self.errors.get(Counter::LinkDowned) > 0
    }
}

/// Errors that come within this time count as one [`Burst`].
pub(crate) fn merging_time(memory: Duration) -> Duration {
    memory / 10
}

/// Counters fell between two times, and not because this manager cleared them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fall {
    pub from: Duration,
    pub to: Duration,
    pub traffic_too: bool,
}

/// What the counters of [`TRAFFIC`] gained in some time.
#[derive(Clone, Debug)]
struct Traffic {
    elapsed: Duration,
    gained: [u64; TRAFFIC.len()],
}

#[derive(Clone, Debug, Default)]
struct Incidents {
    /// Oldest first.
    bursts: Vec<Burst>,
    fall: Option<Fall>,
}

/// The part of a [`Record`] that is not saved, since its times mean nothing to another process.
#[derive(Clone, Debug, Default)]
struct Live {
    present: CounterSet,
    saturated: CounterSet,
    /// A clear was sent for these, and may have been carried out.
    clearing: CounterSet,
    /// How many readings have shown a [`Fall`]. The count wraps.
    falls: u16,
    /// The first of an unbroken run of readings, and the last.
    watched: Option<(Duration, Duration)>,
    /// By [`TRAFFIC`], in counts a second.
    rates: Option<[f32; TRAFFIC.len()]>,
    /// The traffic since `rates` were taken, while that time is too short for new ones. Few ports have any.
    unrated: Option<Box<Traffic>>,
    incidents: Option<Box<Incidents>>,
}

/// All that is known of one port's counters.
///
/// A counter's total is what the device holds now plus what it had counted before its last clear. Only those two parts
/// are saved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub(super) port: PortNum,
    /// The counters that were read from PortCountersExtended.
    #[serde(rename = "wide")]
    extended: CounterSet,
    /// What the device held when it was last read.
    held: Sparse,
    /// What it had counted before it was last cleared.
    #[serde(default, skip_serializing_if = "Sparse::is_empty")]
    carried: Sparse,
    #[serde(skip)]
    live: Live,
}

/// Whether a counter that went down from `before` has wrapped, and was not cleared.
///
/// Counters are meant to stop at their ceiling, yet some roll over. A clear takes several counters at once, and is
/// unlikely to come just as one nears its end.
fn wrapped(before: u64, ceiling: u64, fell_alone: bool) -> bool {
    let near_the_end = before < ceiling && before > ceiling - ceiling / 16;
    near_the_end && (ceiling == u64::MAX || ceiling == u64::from(u32::MAX) && fell_alone)
}

impl Record {
    pub(super) fn new(port: PortNum, capabilities: AgentCapabilities) -> Record {
        Record { port, extended: capabilities.extended, ..Record::default() }
    }

    pub(super) fn update(&mut self, reading: &Reading, now: Duration, memory: Duration) {
        let capabilities = reading.capabilities;
        let before = self.held.counts();
        let mut carried = self.carried.counts();
        let same_source = |counter| self.extended.contains(counter) == capabilities.extended.contains(counter);
        let comparable = || capabilities.present.iter().filter(|&counter| same_source(counter));
        let fallen: CounterSet = comparable().filter(|&counter| reading.counts[counter] < before[counter]).collect();
        let mut gained = Counts::default();
        let mut cleared = Vec::new();
        for counter in comparable() {
            let old = before[counter];
            let new = reading.counts[counter];
            let ceiling = capabilities.ceiling(counter);
            gained[counter] = match new.checked_sub(old) {
                Some(gain) => gain,
                None if self.live.clearing.contains(counter) => new,
                None if wrapped(old, ceiling, fallen.iter().count() == 1) => new.wrapping_sub(old) & ceiling,
                None => {
                    cleared.push(counter);
                    new
                }
            };
        }
        for counter in Counter::ALL {
            let total = carried[counter].wrapping_add(before[counter]).wrapping_add(gained[counter]);
            carried[counter] = total.wrapping_sub(reading.counts[counter]);
        }
        self.extended = capabilities.extended;
        self.held = reading.counts.into();
        self.carried = carried.into();

        let live = &mut self.live;
        live.present = capabilities.present;
        live.clearing = CounterSet::default();
        live.falls = live.falls.wrapping_add((!cleared.is_empty()).into());
        live.saturated = live.present.iter().filter(|&c| reading.counts[c] == capabilities.ceiling(c)).collect();
        match live.watched {
            Some((first, last)) if now.saturating_sub(last) <= memory => {
                live.watched = Some((first, now));
                let traffic_too = cleared.contains(&Counter::XmitPackets);
                let fall = if cleared.is_empty() { None } else { Some(Fall { from: last, to: now, traffic_too }) };
                live.note(gained, fall, last, now, memory);
            }
            // After a long gap, nothing says when in it the counts were gained.
            _ => {
                live.watched = Some((now, now));
                live.rates = None;
                live.unrated = None;
                live.incidents = None;
            }
        }
    }

    /// Says that a clear is on its way, so that it is not taken for another tool's even if its reply is lost.
    pub fn expect_clear(&mut self, counters: CounterSet) {
        self.live.clearing = counters;
    }

    /// Says that the device has carried out the expected clear.
    pub fn confirm_clear(&mut self) {
        let mut held = self.held.counts();
        let mut carried = self.carried.counts();
        for counter in std::mem::take(&mut self.live.clearing).iter() {
            carried[counter] = carried[counter].wrapping_add(std::mem::take(&mut held[counter]));
        }
        self.held = held.into();
        self.carried = carried.into();
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.held.get(counter).wrapping_add(self.carried.get(counter))
    }

    pub fn totals(&self) -> Counts {
        Counts(Counter::ALL.map(|counter| self.total(counter)))
    }

    /// What the device itself held at the last reading, as `perfquery` would have shown it.
    pub fn held(&self) -> Counts {
        self.held.counts()
    }

    /// The counters that the device has. None until it has been read in this run.
    pub fn present(&self) -> CounterSet {
        self.live.present
    }

    /// Those that stood at their ceiling when last read, so that their totals and rates are too low.
    pub fn saturated(&self) -> CounterSet {
        self.live.saturated
    }

    /// How many readings in this run have shown a clear that this manager did not make.
    pub fn falls(&self) -> u16 {
        self.live.falls
    }

    pub fn read_at(&self) -> Option<Duration> {
        Some(self.live.watched?.1)
    }

    /// For how long the port has been read without a gap.
    pub fn watched(&self) -> Duration {
        self.live.watched.map_or(Duration::ZERO, |(first, last)| last.saturating_sub(first))
    }

    /// Counts a second between the last two readings, for data, packets and XmitWait. A saturated counter gives the
    /// least that it can have been. Readings that are closer than a quarter of a second are taken together.
    pub fn least_rate(&self, counter: Counter) -> Option<f64> {
        if !self.present().contains(counter) {
            return None;
        }
        let at = TRAFFIC.iter().position(|&known| known == counter)?;
        Some(self.live.rates?[at].into())
    }

    /// The same as [`Record::least_rate`], but `None` for a saturated counter, whose true rate is unknown.
    pub fn rate(&self, counter: Counter) -> Option<f64> {
        if self.saturated().contains(counter) { None } else { self.least_rate(counter) }
    }

    /// The port's recent errors, oldest first.
    pub fn bursts(&self) -> &[Burst] {
        self.live.incidents.as_ref().map_or(&[], |incidents| &incidents.bursts)
    }

    /// Forgets the recent losses of link and the errors that came with them, because their cause is known. The totals
    /// stay.
    pub fn excuse_link_downs(&mut self) {
        if let Some(incidents) = &mut self.live.incidents {
            incidents.bursts.retain(|burst| !burst.has_link_down());
        }
    }

    /// The sum of [`Record::bursts`].
    pub fn recent_errors(&self) -> Counts {
        self.bursts().iter().fold(Counts::default(), |sum, burst| sum.plus(&burst.errors))
    }

    /// When a reading lately showed that the counters had started again from zero.
    pub(crate) fn restarted_at(&self) -> Option<Duration> {
        Some(self.fall()?.to)
    }

    pub(super) fn fall(&self) -> Option<Fall> {
        self.live.incidents.as_ref()?.fall
    }
}

impl Live {
    /// Takes new rates from the traffic between two readings. If those are too close, their traffic is added up with
    /// that of the next ones, so that frequent readings do not leave the rates stale.
    fn update_rates(&mut self, mut traffic: Traffic) {
        if let Some(earlier) = self.unrated.take()
            && traffic.elapsed < SHORTEST_RATE
        {
            traffic.elapsed += earlier.elapsed;
            for (sum, gained) in traffic.gained.iter_mut().zip(earlier.gained) {
                *sum = sum.saturating_add(gained);
            }
        }
        if traffic.elapsed < SHORTEST_RATE {
            self.unrated = Some(Box::new(traffic));
        } else {
            self.rates = Some(traffic.gained.map(|gained| (gained as f64 / traffic.elapsed.as_secs_f64()) as f32));
        }
    }

    /// Enters what the counters gained between two readings, and drops the incidents that are older than `memory`.
    fn note(&mut self, gained: Counts, fall: Option<Fall>, from: Duration, to: Duration, memory: Duration) {
        self.update_rates(Traffic { elapsed: to.saturating_sub(from), gained: TRAFFIC.map(|counter| gained[counter]) });
        if self.incidents.is_none() && fall.is_none() && gained.errors() == 0 {
            return;
        }
        let Incidents { bursts, fall: last_fall } = &mut **self.incidents.get_or_insert_default();
        *last_fall = fall.or(*last_fall).filter(|fall| fall.to + memory > to);
        bursts.retain(|burst| burst.to + memory > to);
        let errors = Counts(Counter::ALL.map(|counter| if counter.is_error() { gained[counter] } else { 0 }));
        // Merging bounds the history, however often the port is read. A loss of link is kept apart while there is
        // room, because a reboot or a new cable excuses the errors up to it, and none of the later ones.
        let has_link_down = errors[Counter::LinkDowned] > 0 || bursts.last().is_some_and(Burst::has_link_down);
        let is_kept_apart = has_link_down && bursts.len() < MOST_UNMERGED_BURSTS;
        match bursts.last_mut() {
            _ if errors.errors() == 0 => {}
            Some(last) if !is_kept_apart && last.from + merging_time(memory) > to => {
                last.to = to;
                last.errors = errors.plus(&last.errors).into();
            }
            _ => bursts.push(Burst { from, to, errors: errors.into() }),
        }
        if bursts.is_empty() && last_fall.is_none() {
            self.incidents = None;
        }
    }
}
