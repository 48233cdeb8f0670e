//! The verdict on one cable, from its counters and bit errors before and after. A cable passes only by what they show.

use std::collections::{HashMap, HashSet};

use mad_wire::{Guid, PortNum};
use serde::Serialize;
use sm_api::{BitCounts, CableCondition, CableCounters, CountedCable, CrossedCable, EndCounters, Port};

use crate::check::endpoint::Endpoint;
use crate::port_counters::{CRC_ERRORS, LINK_DOWNS, LOST_PACKETS};

/// The errors of single symbols and packets, of which `--max-errors` allows some. PortRcvRemotePhysicalErrors is not
/// among them: it counts packets that an earlier cable damaged.
const DATA_ERRORS: [&str; 4] = [SYMBOL_COUNTER, SYMBOL_REGISTER, "PortRcvErrors", CRC_ERRORS];
const SYMBOL_COUNTER: &str = "SymbolErrorCounter";
const SYMBOL_REGISTER: &str = "symbol_errors";
/// The register's errors before and after FEC. They are listed only if their rate is over its limit.
const CORRECTED: [&str; 2] = ["raw_errors", "effective_errors"];
/// It takes more errors than this to show a rate. With fewer, chance would decide.
const FEWEST_ERRORS: u64 = 5;
/// The counters of a link that failed or had to recover. Any rise fails the cable, whatever `--max-errors` says.
const LINK_FAILURES: [&str; 5] = [
    "LinkDownedCounter",
    "LinkErrorRecoveryCounter",
    "LocalLinkIntegrityErrors",
    "ExcessiveBufferOverrunErrors",
    LINK_DOWNS,
];
/// Each direction has to carry this share of what it could in the time of one round. A flow may share other cables with
/// several more, or come from a slower adapter.
const LEAST_SHARE: f64 = 0.05;
/// In bytes, for Soft-RoCE, which has no rate.
const LEAST_IN_SOFTWARE: f64 = (1 << 20) as f64;

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    NotCovered,
    Failed,
}

/// Why a cable has not passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NoRoute,
    OneWay,
    Drained,
    NoFarEnd,
    Held,
    Missing,
    NotUp,
    Unread,
    Saturated,
    Cleared,
    UnknownRate,
    LittleLoad,
    LostPackets,
    BitErrors,
    Errors,
    WentDown,
}

impl Reason {
    pub fn of(condition: CableCondition) -> Reason {
        match condition {
            CableCondition::Drained => Reason::Drained,
            CableCondition::Held => Reason::Held,
            CableCondition::Missing => Reason::Missing,
            CableCondition::NotActive => Reason::NotUp,
        }
    }

    pub fn verdict(self) -> Verdict {
        if matches!(self, Reason::BitErrors | Reason::Errors | Reason::WentDown) {
            Verdict::Failed
        } else {
            Verdict::NotCovered
        }
    }

    /// Whether a burn-in can succeed in spite of this: it follows from the choice of hosts or from a drain, or the
    /// cable may be a spare.
    pub fn is_expected(self) -> bool {
        matches!(self, Reason::NoRoute | Reason::OneWay | Reason::Drained | Reason::NoFarEnd)
    }

    pub fn text(self) -> &'static str {
        match self {
            Reason::NoRoute => "no route between these hosts crosses it",
            Reason::OneWay => "their routes cross it in one direction only",
            Reason::Drained => "it is drained",
            Reason::NoFarEnd => "something is plugged in, but there is no link or its far end does not answer",
            Reason::Held => "rsm holds it out of routing, because it flaps or reports errors",
            Reason::Missing => "it is missing: it had a link once, and had none at the start",
            Reason::NotUp => "its link was not Active at the start",
            Reason::Unread => "its counters could not be read, before or after",
            Reason::Saturated => "a counter is saturated, so it shows no rise",
            Reason::Cleared => "its counters were cleared meanwhile",
            Reason::UnknownRate => "its rate is unknown, so its load cannot be judged",
            Reason::LittleLoad => "its counters show too little traffic",
            Reason::LostPackets => "packets that it sent were lost somewhere, and the switch's end cannot be read",
            Reason::BitErrors => "its bit error rate is over the limit",
            Reason::Errors => "errors",
            Reason::WentDown => "its link is down",
        }
    }
}

/// By how much a counter rose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rise {
    pub end: String,
    pub counter: String,
    pub by: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cable {
    pub from: String,
    /// `None` where the far end is unknown, as on Ethernet.
    pub to: Option<String>,
    /// Empty on Ethernet.
    pub ports: Vec<Port>,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    /// What it carried from `from`, and to it.
    pub bytes: Option<[u64; 2]>,
    pub errors: Vec<Rise>,
    /// Whether the bit error registers of both its ends were compared.
    pub bit_errors_judged: bool,
}

/// The limits by which the cables of one burn-in are judged.
#[derive(Clone, Copy)]
pub struct Rules {
    /// For how long each round was to run, in all its turns.
    pub round_seconds: f64,
    pub max_errors: u64,
    /// At least this long has passed between the first reading and the last.
    pub seconds_apart: u64,
}

/// What one end has counted between two readings.
struct Increase {
    xmit_bytes: u64,
    rcv_bytes: u64,
    errors: Vec<Rise>,
    /// Why errors may have gone uncounted.
    doubt: Option<Reason>,
    has_bits: bool,
}

fn is_judged(counter: &str) -> bool {
    DATA_ERRORS.contains(&counter) || LINK_FAILURES.contains(&counter)
}

impl Increase {
    fn new(end: &str, before: &EndCounters, after: &EndCounters) -> Increase {
        let total = |reading: &EndCounters, counter: &str| reading.errors.get(counter).copied().unwrap_or(0);
        let mut errors = Vec::new();
        for (counter, &now) in &after.errors {
            let by = now.saturating_sub(total(before, counter));
            if by > 0 && (is_judged(counter) || counter == LOST_PACKETS) {
                errors.push(Rise { end: end.into(), counter: counter.clone(), by });
            }
        }
        let has_fallen = before.errors.iter().any(|(counter, &then)| total(after, counter) < then)
            || after.xmit_bytes < before.xmit_bytes
            || after.rcv_bytes < before.rcv_bytes;
        let doubt = if after.saturated.iter().any(|counter| is_judged(counter)) {
            Some(Reason::Saturated)
        } else if has_fallen || after.clears != before.clears {
            Some(Reason::Cleared)
        } else {
            None
        };
        let xmit_bytes = after.xmit_bytes.saturating_sub(before.xmit_bytes);
        Increase {
            xmit_bytes,
            rcv_bytes: after.rcv_bytes.saturating_sub(before.rcv_bytes),
            errors,
            doubt,
            has_bits: false,
        }
    }

    /// Adds what the port's bit error register shows. A device that has none goes by its counters alone.
    fn add_bits(&mut self, end: &str, readings: [Option<&BitCounts>; 2], limits: [f64; 2], seconds_apart: u64) {
        let [Some(before), Some(after)] = readings else {
            if readings != [None; 2] {
                self.doubt.get_or_insert(Reason::Unread);
            }
            return;
        };
        let counts =
            |it: &BitCounts| [it.seconds, it.received_bits, it.raw_errors, it.effective_errors, it.symbol_errors];
        let then = counts(before);
        let now = counts(after);
        let [seconds, bits, raw, effective, symbols] = std::array::from_fn(|at| now[at].saturating_sub(then[at]));
        let rise = |counter: &str, by| Rise { end: end.into(), counter: counter.into(), by };

        // The register and the counter see the same symbol errors, so only the larger number counts.
        let counted = self.errors.iter().find(|rise| rise.counter == SYMBOL_COUNTER).map_or(0, |rise| rise.by);
        if symbols > counted {
            self.errors.retain(|rise| rise.counter != SYMBOL_COUNTER);
            self.errors.push(rise(SYMBOL_REGISTER, symbols));
        }
        // After a clear the counts may have passed their old values again, but the register's clock is behind.
        let is_behind = seconds.saturating_add(1 + seconds_apart / 100) < seconds_apart;
        if is_behind || now.iter().zip(then).any(|(&now, then)| now < then) {
            self.doubt.get_or_insert(Reason::Cleared);
        } else if bits == 0 {
            self.doubt.get_or_insert(Reason::Unread);
        } else {
            self.has_bits = true;
            for ((counter, errors), limit) in CORRECTED.into_iter().zip([raw, effective]).zip(limits) {
                if errors > FEWEST_ERRORS && errors as f64 > limit * bits as f64 {
                    self.errors.push(rise(counter, errors));
                }
            }
        }
    }
}

fn identity(ports: &[Port; 2]) -> [(Guid, PortNum); 2] {
    ports.each_ref().map(|port| (port.guid, port.port))
}

impl Rules {
    fn has_failed(&self, errors: &[Rise]) -> bool {
        let sum = |counters: &[&str]| {
            let rises = errors.iter().filter(|rise| counters.contains(&rise.counter.as_str()));
            rises.fold(0u64, |sum, rise| sum.saturating_add(rise.by))
        };
        sum(&LINK_FAILURES) > 0 || sum(&DATA_ERRORS) > self.max_errors
    }

    fn least_bytes(&self, gbps: f64) -> f64 {
        gbps * 1e9 / 8.0 * self.round_seconds * LEAST_SHARE
    }

    /// Judges every cable that the fabric had when the pairs were chosen, at the first reading or at the last.
    pub fn judge_fabric(&self, planned: &[CrossedCable], before: CableCounters, after: CableCounters) -> Vec<Cable> {
        let plans: HashMap<_, _> = planned.iter().map(|cable| (identity(&cable.ports), cable)).collect();
        let [earlier, later] = [&before, &after].map(|reading| {
            reading.cables.iter().map(|cable| (identity(&cable.ports), cable)).collect::<HashMap<_, _>>()
        });
        let counted = before.cables.iter().chain(&after.cables).map(|cable| &cable.ports);
        let mut all: Vec<&[Port; 2]> = planned.iter().map(|cable| &cable.ports).chain(counted).collect();
        all.sort_by_key(|ports| identity(ports));
        all.dedup_by_key(|ports| identity(ports));
        let judge = |ports: &[Port; 2]| {
            let id = identity(ports);
            self.judge_cable(
                ports,
                plans.get(&id).copied(),
                [&earlier, &later].map(|it| it.get(&id).copied()),
                after.ber_limits,
            )
        };
        let mut listed: HashSet<_> = all.iter().flat_map(|ports| identity(ports)).collect();
        let mut cables: Vec<Cable> = all.into_iter().map(judge).collect();
        for end in before.loose_ends.iter().chain(&after.loose_ends) {
            if listed.insert((end.guid, end.port)) {
                cables.push(Cable {
                    from: end.to_string(),
                    to: None,
                    ports: vec![end.clone()],
                    verdict: Verdict::NotCovered,
                    reason: Some(Reason::NoFarEnd),
                    bytes: None,
                    errors: Vec::new(),
                    bit_errors_judged: false,
                });
            }
        }
        cables
    }

    fn judge_cable(
        &self,
        ports: &[Port; 2],
        planned: Option<&CrossedCable>,
        [before, after]: [Option<&CountedCable>; 2],
        ber_limits: [f64; 2],
    ) -> Cable {
        let (crossed, condition) = planned.map_or(([false; 2], None), |cable| (cable.crossed, cable.condition));
        let names = ports.each_ref().map(Port::to_string);
        let increases = [0, 1].map(|end| {
            let before = before?.counters[end].as_ref()?;
            let after = after?.counters[end].as_ref()?;
            let mut increase = Increase::new(&names[end], before, after);
            increase.add_bits(
                &names[end],
                [before.bits.as_deref(), after.bits.as_deref()],
                ber_limits,
                self.seconds_apart,
            );
            Some(increase)
        });
        let errors: Vec<Rise> = increases.iter().flatten().flat_map(|increase| increase.errors.clone()).collect();
        // Both ends have to agree that it was carried.
        let (bytes, doubt) = match &increases {
            [Some(a), Some(b)] => {
                (Some([a.xmit_bytes.min(b.rcv_bytes), b.xmit_bytes.min(a.rcv_bytes)]), a.doubt.or(b.doubt))
            }
            _ => (None, Some(Reason::Unread)),
        };
        let least = before.and_then(|cable| cable.data_gbps).map(|gbps| self.least_bytes(gbps));
        let is_loaded = [0, 1].map(|end| bytes.zip(least).is_some_and(|(bytes, least)| bytes[end] as f64 >= least));
        let was_up = crossed.contains(&true) || before.is_some_and(|cable| cable.active);
        let reason = if self.has_failed(&errors) {
            Some(Reason::Errors)
        } else if was_up && !after.is_some_and(|cable| cable.active) {
            Some(Reason::WentDown)
        } else if errors.iter().any(|rise| CORRECTED.contains(&rise.counter.as_str())) {
            Some(Reason::BitErrors)
        } else if let Some(condition) = condition {
            Some(Reason::of(condition))
        } else if !before.is_some_and(|cable| cable.active) {
            Some(Reason::NotUp)
        } else if doubt.is_none() && is_loaded == [true; 2] {
            None
        } else if crossed == [false; 2] {
            Some(Reason::NoRoute)
        } else if doubt.is_some() {
            doubt
        } else if least.is_none() {
            Some(Reason::UnknownRate)
        } else if (0..2).any(|end| crossed[end] && !is_loaded[end]) {
            Some(Reason::LittleLoad)
        } else {
            Some(Reason::OneWay)
        };
        let [from, to] = names;
        let verdict = reason.map_or(Verdict::Passed, Reason::verdict);
        let bit_errors_judged =
            increases.iter().all(|increase| increase.as_ref().is_some_and(|increase| increase.has_bits));
        Cable { from, to: Some(to), ports: ports.to_vec(), verdict, reason, bytes, errors, bit_errors_judged }
    }

    /// An Ethernet port counts only the errors of what it receives. For what it sends, the evidence is that no receiver
    /// has missed a packet.
    pub fn judge_host_cable(
        &self,
        end: &Endpoint,
        has_partner: bool,
        readings: Option<(EndCounters, EndCounters)>,
    ) -> Cable {
        let from = end.name();
        let increase = readings.map(|(before, after)| Increase::new(&from, &before, &after));
        let least = if end.port.software {
            Some(LEAST_IN_SOFTWARE)
        } else {
            end.port.data_gbps().map(|gbps| self.least_bytes(gbps))
        };
        let reason = match (&increase, least) {
            (Some(increase), _) if self.has_failed(&increase.errors) => Some(Reason::Errors),
            _ if !has_partner => Some(Reason::NoRoute),
            (None, _) => Some(Reason::Unread),
            (Some(increase), _) if increase.doubt.is_some() => increase.doubt,
            (_, None) => Some(Reason::UnknownRate),
            (Some(increase), Some(least)) if (increase.xmit_bytes.min(increase.rcv_bytes) as f64) < least => {
                Some(Reason::LittleLoad)
            }
            // Soft-RoCE counts gaps even between two ends of a veth pair, where there is no cable.
            _ if end.port.software => None,
            (Some(increase), _)
                if increase.errors.iter().any(|rise| rise.counter == LOST_PACKETS && rise.by > self.max_errors) =>
            {
                Some(Reason::LostPackets)
            }
            _ => None,
        };
        Cable {
            from,
            to: None,
            ports: Vec::new(),
            verdict: reason.map_or(Verdict::Passed, Reason::verdict),
            reason,
            bytes: increase.as_ref().map(|increase| [increase.xmit_bytes, increase.rcv_bytes]),
            errors: increase.map(|increase| increase.errors).unwrap_or_default(),
            bit_errors_judged: false,
        }
    }
}
