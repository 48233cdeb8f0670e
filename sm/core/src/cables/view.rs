//! Compares the readings of cables and sensors with their limits. A result of `None` means unknown, and never healthy.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::{Guid, LinkSpeed};

use super::window::{self, Episode, Window};
use super::{BitRecord, Cables, Dated, Fan, Fec, Light, LinkDown, Module, ROUNDS_FOR_DETAILS, SwitchTemperature};
use crate::Snapshot;
use crate::counters::{Counter, CounterTable};
use crate::fabric::PortId;

/// Links from HDR on always have FEC, which leaves a healthy one with next to no errors.
const SYMBOL_BER_FROM_HDR: f64 = 1e-14;
/// What the InfiniBand specification asks of every link.
const SYMBOL_BER_BEFORE_HDR: f64 = 1e-12;
/// A window lasts until its limit allows this many errors. With fewer, chance would decide.
const FEWEST_ERRORS: f64 = 5.0;
const LONGEST_WINDOW: Duration = Duration::from_secs(24 * 3600);
/// Errors count as stopped once the port has been quiet for this many times the mean gap between their episodes.
const GAPS_OF_QUIET: u32 = 4;
/// A reading is too old to go by when this many more should have followed it.
const MISSED_READINGS: u32 = 3;
/// Readings closer than this say more about the reader's timing than about the link.
const SHORTEST_SPAN: Duration = Duration::from_millis(250);

/// The limit on one link's symbol errors.
pub(super) struct SymbolLimit {
    pub rate: f64,
    pub window: Duration,
    pub episode_length: Duration,
    pub interval: Duration,
    pub bits_a_second: f64,
}

impl SymbolLimit {
    /// `None` unless the link is up, at a speed that is known.
    pub fn of(snapshot: &Snapshot, id: PortId) -> Option<SymbolLimit> {
        let (_, node, port) = snapshot.fabric.locate(id)?;
        if !port.info.state.is_up() {
            return None;
        }
        let config = &snapshot.config.cables;
        let usual = if node.speed(id.port)? >= LinkSpeed::Hdr { SYMBOL_BER_FROM_HDR } else { SYMBOL_BER_BEFORE_HDR };
        let rate = config.symbol_ber.unwrap_or(usual);
        let bits_a_second = f64::from(node.mbps(id.port)?) * 1e6;
        let needed = (FEWEST_ERRORS / (rate * bits_a_second)).min(LONGEST_WINDOW.as_secs_f64());
        let window = Duration::from_secs(needed.round() as u64).max(config.window);
        Some(SymbolLimit {
            rate,
            window,
            episode_length: window::episode_length(config),
            interval: config.interval,
            bits_a_second,
        })
    }
}

/// How a bit error rate compares with its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Over,
    /// The window holds too many errors, but they have ceased.
    Stopped,
    Within,
    /// It is too early to say.
    Watching,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Over => "over",
            Verdict::Stopped => "stopped",
            Verdict::Within => "within",
            Verdict::Watching => "watching",
        }
    }
}

/// A bit error rate, and what it rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    pub rate: f64,
    pub limit: f64,
    pub errors: u64,
    pub time: Duration,
    /// In how many separate episodes the errors came. Only symbol errors are kept so.
    pub episodes: usize,
    pub verdict: Verdict,
}

/// How often a link has gone down.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flaps {
    pub downs: u64,
    pub episodes: usize,
    /// How long ago the first of them was.
    pub time: Duration,
}

/// Something on one end of a cable that is past its limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alarm {
    SymbolBer(Measured),
    EffectiveBer(Measured),
    RawBer(Measured),
    Temperature { celsius: f64, limit: f64 },
    RxPower { lane: usize, dbm: f64, limit: f64 },
    TxPower { lane: usize, dbm: f64, limit: f64 },
}

impl Alarm {
    pub fn name(&self) -> &'static str {
        match self {
            Alarm::SymbolBer(_) => "symbol_ber",
            Alarm::EffectiveBer(_) => "effective_ber",
            Alarm::RawBer(_) => "raw_ber",
            Alarm::Temperature { .. } => "temperature",
            Alarm::RxPower { .. } => "rx_power",
            Alarm::TxPower { .. } => "tx_power",
        }
    }
}

/// A read-only view of the cables and sensors at one moment, which says what is known of each port and what is past a
/// limit.
///
/// The doctor, the metrics, `rsmctl cables` and the automatic drains all read through it, so they agree. It leaves out
/// readings that are too old.
#[derive(Clone, Copy)]
pub struct CableView<'a> {
    pub snapshot: &'a Snapshot,
    pub cables: &'a Cables,
    pub counter_table: &'a CounterTable,
    pub now: Duration,
}

impl<'a> CableView<'a> {
    fn is_fresh(&self, at: Duration, period: Duration) -> bool {
        // A command that reads the whole of a large fabric takes its time, whatever the interval is.
        self.now.saturating_sub(at) <= (period * MISSED_READINGS).max(Duration::from_secs(60))
    }

    fn detail<T>(&self, dated: &'a Option<Dated<T>>) -> Option<&'a Dated<T>> {
        let period = self.cables.round(&self.snapshot.config.cables) * ROUNDS_FOR_DETAILS;
        dated.as_ref().filter(|dated| self.is_fresh(dated.at, period))
    }

    fn is_up(&self, id: PortId) -> bool {
        self.snapshot.fabric.port(id).is_some_and(|port| port.info.state.is_up())
    }

    pub fn module(&self, id: PortId) -> Option<&'a Dated<Module>> {
        self.detail(&self.cables.port(id)?.module)
    }

    pub fn fec(&self, id: PortId) -> Option<Fec> {
        if self.is_up(id) { Some(self.detail(&self.cables.port(id)?.fec)?.value) } else { None }
    }

    /// `None` also if the link has gone down again since it was read.
    pub fn link_down(&self, id: PortId) -> Option<LinkDown> {
        let record = self.cables.port(id).filter(|record| !record.has_bounced)?;
        Some(self.detail(&record.link_down)?.value)
    }

    pub fn switch_temperature(&self, switch: Guid) -> Option<SwitchTemperature> {
        Some(self.detail(&self.cables.node(switch)?.temperature)?.value)
    }

    pub fn fans(&self, switch: Guid) -> Option<&'a [Fan]> {
        Some(&self.detail(&self.cables.node(switch)?.fans)?.value)
    }

    pub fn bits(&self, id: PortId) -> Option<&'a BitRecord> {
        let record = self.cables.port(id)?.bits.as_ref()?;
        let round = self.cables.round(&self.snapshot.config.cables);
        if self.is_up(id) && self.is_fresh(record.read_at, round) { Some(record) } else { None }
    }

    /// The light that the port receives, and that it sends.
    pub fn light(&self, id: PortId) -> [Light; 2] {
        let lanes = self.snapshot.fabric.port(id).and_then(|port| port.info.link_width_active.lanes());
        let lanes = usize::from(lanes.unwrap_or(4));
        self.module(id).map(|module| [module.value.received(lanes), module.value.sent(lanes)]).unwrap_or_default()
    }

    fn ends(&self, id: PortId) -> impl Iterator<Item = PortId> + Clone + use<> {
        [Some(id), self.snapshot.fabric.peer(id)].into_iter().flatten()
    }

    /// The port's symbol errors, by its register or by its SymbolErrorCounter, whichever has seen more of them.
    pub fn symbol_ber(&self, id: PortId) -> Option<Measured> {
        let limit = SymbolLimit::of(self.snapshot, id)?;
        // The counters say when the link went down, so errors from a gap in their readings cannot be judged.
        let counted_since =
            self.counter_table.get(id).and_then(|record| record.read_at()?.checked_sub(record.watched()));
        let by_register = self.bits(id).map(|bits| {
            let since = bits.watched_since.max(counted_since.unwrap_or_default());
            self.measure(id, &limit, &bits.symbols, since, bits.read_at)
        });
        let by_counter = self.symbol_ber_by_counter(id, &limit);
        let known = [by_register, by_counter].into_iter().flatten().filter(|measured| !measured.time.is_zero());
        known.max_by_key(|measured| (measured.verdict == Verdict::Over, measured.errors, measured.time))
    }

    fn symbol_ber_by_counter(&self, id: PortId, limit: &SymbolLimit) -> Option<Measured> {
        let record = self.counter_table.get(id)?;
        let read_at = record.read_at()?;
        if !self.is_fresh(read_at, self.snapshot.config.counters.interval) {
            return None;
        }
        let since = read_at.saturating_sub(record.watched()).max(self.cables.replaced_at(id).unwrap_or_default());
        let none = Window::default();
        let window = self.cables.counted.get(&id).map_or(&none, |counted| &counted.symbols);
        let measured = self.measure(id, limit, window, since, read_at);
        // A counter at its ceiling can show that there were too many errors, but not that there are few.
        let is_stuck = record.saturated().contains(Counter::SymbolErrors);
        (!is_stuck || measured.verdict == Verdict::Over).then_some(measured)
    }

    /// Works out a port's symbol BER from the errors in `window` that came after `since`.
    ///
    /// A short burst can exceed what the whole window allows, but only a whole window can show a link to be healthy.
    fn measure(
        &self,
        id: PortId,
        limit: &SymbolLimit,
        window: &Window,
        since: Duration,
        read_at: Duration,
    ) -> Measured {
        let mut episodes: Vec<Episode> =
            window.recent(read_at, limit.window).filter(|episode| episode.from >= since).collect();
        // A link that goes down and trains again counts errors that say nothing of its cable.
        for counted in self.ends(id).filter_map(|end| self.cables.counted.get(&end)) {
            let downs = counted.downs.recent(read_at, limit.window * 2);
            episodes.retain(|episode| !downs.clone().any(|down| down.overlaps(episode)));
        }
        let errors = episodes.iter().fold(0u64, |sum, episode| sum.saturating_add(episode.count));
        let erring = episodes.first().map_or(Duration::ZERO, |first| read_at.saturating_sub(first.from));
        let watched = read_at.saturating_sub(since);
        let allowed = limit.rate * limit.bits_a_second * limit.window.max(erring).as_secs_f64();
        let (verdict, time) = match episodes.last() {
            Some(last) if errors as f64 > allowed.max(1.0) => {
                let gap = last.to.saturating_sub(episodes[0].from) / episodes.len() as u32;
                let has_stopped = read_at.saturating_sub(last.to) > gap.max(limit.episode_length) * GAPS_OF_QUIET;
                (if has_stopped { Verdict::Stopped } else { Verdict::Over }, erring.max(SHORTEST_SPAN))
            }
            _ if watched >= limit.window => (Verdict::Within, limit.window.max(erring)),
            _ if watched >= SHORTEST_SPAN => (Verdict::Watching, watched),
            _ => (Verdict::Watching, Duration::ZERO),
        };
        let rate = errors as f64 / (limit.bits_a_second * time.max(SHORTEST_SPAN).as_secs_f64());
        Measured { rate: rate.min(1.0), limit: limit.rate, errors, time, episodes: episodes.len(), verdict }
    }

    /// The raw and the effective BER. Until the port has been read twice, they are the device's own since its last
    /// clear.
    pub fn corrected_bers(&self, id: PortId) -> [Option<Measured>; 2] {
        let Some((bits, link)) = self.bits(id).zip(SymbolLimit::of(self.snapshot, id)) else { return [None; 2] };
        let limits = [self.snapshot.config.cables.raw_ber, self.snapshot.config.cables.effective_ber];
        let span = bits.read_at.saturating_sub(bits.older.from);
        [0, 1].map(|at| {
            let (errors, time, rate) = if span >= SHORTEST_SPAN {
                let errors = bits.older.errors[at];
                (errors, span, (errors as f64 / (link.bits_a_second * span.as_secs_f64())).min(1.0))
            } else if self.cables.replaced_at(id).is_some() {
                return None;
            } else {
                let errors = [bits.latest.raw_errors, bits.latest.effective_errors][at];
                (errors, bits.latest.time(), bits.latest.rates()[at]?)
            };
            let allowed = limits[at] * link.bits_a_second * time.as_secs_f64();
            let verdict = if span < SHORTEST_SPAN && bits.has_trained {
                Verdict::Watching
            } else if rate > limits[at] && errors as f64 > FEWEST_ERRORS {
                Verdict::Over
            } else if rate <= limits[at] && allowed >= FEWEST_ERRORS {
                Verdict::Within
            } else {
                Verdict::Watching
            };
            Some(Measured { rate, limit: limits[at], errors, time, episodes: 0, verdict })
        })
    }

    /// The device's own symbol BER, if it is over the limit by errors that came before the port was watched, and the
    /// port has not shown since that it is healthy.
    pub(crate) fn earlier_symbol_ber(&self, id: PortId) -> Option<Measured> {
        let bits = self.bits(id)?;
        let errors = bits.latest.symbol_errors;
        if errors as f64 <= FEWEST_ERRORS {
            return None;
        }
        let limit = SymbolLimit::of(self.snapshot, id)?;
        let rate = bits.latest.rates()[2]?;
        let is_judged = self.symbol_ber(id).is_some_and(|measured| measured.verdict != Verdict::Watching);
        let is_of_this_cable = self.cables.replaced_at(id).is_none();
        let time = bits.latest.time();
        let measured = Measured { rate, limit: limit.rate, errors, time, episodes: 0, verdict: Verdict::Watching };
        (rate > limit.rate && !is_judged && is_of_this_cable).then_some(measured)
    }

    /// The link's losses within the window, by the end that counted more. A reboot or a new cable excuses earlier ones.
    pub(super) fn flaps(&self, id: PortId) -> Flaps {
        let counted = || self.ends(id).filter_map(|end| self.cables.counted.get(&end));
        let rebooted_at = counted().map(|counted| counted.rebooted_at).max();
        let excused_until = rebooted_at.max(self.cables.replaced_at(id)).unwrap_or_default();
        let by_end = counted().map(|counted| {
            let downs = counted.downs.recent(self.now, self.snapshot.config.cables.window);
            let episodes: Vec<Episode> = downs.filter(|episode| episode.to > excused_until).collect();
            Flaps {
                downs: episodes.iter().fold(0u64, |sum, episode| sum.saturating_add(episode.count)),
                episodes: episodes.len(),
                time: episodes.first().map_or(Duration::ZERO, |first| self.now.saturating_sub(first.from)),
            }
        });
        by_end.max().unwrap_or_default()
    }

    /// All that is past a limit on one port, worst first.
    pub fn alarms(&self, id: PortId) -> Vec<Alarm> {
        self.alarms_given(id, self.symbol_ber(id), self.corrected_bers(id))
    }

    /// [`CableView::alarms`], for a caller that has the port's [`CableView::symbol_ber`] and
    /// [`CableView::corrected_bers`] already.
    pub(crate) fn alarms_given(
        &self,
        id: PortId,
        symbol: Option<Measured>,
        corrected: [Option<Measured>; 2],
    ) -> Vec<Alarm> {
        let over = |measured: Option<Measured>| measured.filter(|measured| measured.verdict == Verdict::Over);
        let [raw, effective] = corrected;
        let mut alarms = Vec::new();
        alarms.extend(over(symbol).map(Alarm::SymbolBer));
        alarms.extend(over(effective).map(Alarm::EffectiveBer));
        alarms.extend(over(raw).map(Alarm::RawBer));
        if let Some(Dated { value: module, .. }) = self.module(id)
            && let Some(celsius) = module.celsius()
        {
            let configured = f64::from(self.snapshot.config.cables.max_temperature);
            let limit = module.celsius_limit().map_or(configured, |own| own.min(configured));
            if celsius > limit {
                alarms.push(Alarm::Temperature { celsius, limit });
            }
        }
        // The laser at the far end of a link that is down may well be off.
        if self.is_up(id) {
            let [received, sent] = self.light(id);
            alarms.extend(received.out_of_range().map(|(lane, dbm, limit)| Alarm::RxPower { lane, dbm, limit }));
            alarms.extend(sent.out_of_range().map(|(lane, dbm, limit)| Alarm::TxPower { lane, dbm, limit }));
        }
        alarms
    }

    /// The cables that have had symbol errors or losses of link, by their lower ends.
    pub(super) fn suspects(&self) -> BTreeSet<PortId> {
        let has_errors = |bits: &BitRecord| !bits.symbols.is_empty();
        let by_register = self.cables.ports().filter(|(_, record)| record.bits.as_ref().is_some_and(has_errors));
        let ports = by_register.map(|(id, _)| id).chain(self.cables.counted.keys().copied());
        ports.map(|id| self.snapshot.fabric.cable(id)).collect()
    }
}
