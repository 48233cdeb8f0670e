//! Which links the master takes out of routing by itself, and when it puts them back.
//!
//! The master calls [`AutoDrain::step`] every few seconds, carries out the actions, and reports each that succeeded with
//! [`AutoDrain::note_drained`] or [`AutoDrain::note_released`]. Who has drained what is never taken from these records,
//! but from the drains themselves, so an operator's word always comes first.

mod guards;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::Guid;
use rsm_text::count;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use sm_config::AutoDrainMode;

use super::{Judge, Verdict};
use crate::fabric::{Fabric, PortId};
pub use guards::Guard;
use guards::Guards;

/// A link keeps failing if it has done so in this many separate spells. One burst may fall into two.
const SPELLS: usize = 3;
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);
/// A link that has not failed for this long starts with a clean record.
const FORGIVEN: Duration = Duration::from_secs(7 * 24 * 3600);

/// The lower end first.
pub type Ends = [PortId; 2];

/// What the master has made of a link that keeps failing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub outcome: Outcome,
    /// False once it has stopped failing, while it waits to be sound for long enough.
    pub is_failing: bool,
    /// Such as `leaf01/3 has a symbol BER of 2.0e-11`. Safe to print.
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Until it has been sound for this long.
    Drained(Duration),
    /// In a dry run.
    WouldDrain,
    ReleasedByOperator,
    Kept(Guard),
}

impl Outcome {
    pub const NAMES: [&str; 6] =
        ["drained", "would_drain", "released_by_operator", "over_budget", "uplink_share", "last_way"];

    pub fn name(self) -> &'static str {
        let at = match self {
            Outcome::Drained(_) => 0,
            Outcome::WouldDrain => 1,
            Outcome::ReleasedByOperator => 2,
            Outcome::Kept(Guard::Budget { .. }) => 3,
            Outcome::Kept(Guard::UplinkShare { .. }) => 4,
            Outcome::Kept(Guard::LastWay) => 5,
        };
        Outcome::NAMES[at]
    }
}

/// Each `why` is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Drain {
        ends: Ends,
        why: String,
    },
    Release {
        ends: Ends,
        why: String,
    },
    /// The three below are only to be told.
    WouldDrain {
        ends: Ends,
        why: String,
    },
    WouldRelease {
        ends: Ends,
        why: String,
    },
    /// This link, and `others` that were not told of before either, keep failing and stay in routing.
    Kept {
        ends: Ends,
        why: String,
        guard: Guard,
        others: Vec<Ends>,
    },
}

/// All that a step goes by.
pub struct Situation<'a> {
    pub judge: Judge<'a>,
    /// The links that the master has drained by itself.
    pub own: BTreeSet<Ends>,
    /// The ends of those that anyone else has.
    pub operators: BTreeSet<PortId>,
    /// The ends of the cables of switches in maintenance, which says nothing of what an operator wants for one link.
    pub in_maintenance: BTreeSet<PortId>,
    /// Gives each switch's distance from the hosts.
    pub tiers: fn(&Fabric) -> FxHashMap<Guid, u8>,
}

enum Condition {
    Failing {
        why: String,
        times_the_limit: f64,
    },
    /// Both ends have been within their limits for a whole window.
    Sound,
    Unsure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    InService,
    Drained,
    WouldDrain,
    DrainedByOperator,
    /// It is left alone until it has been sound, or is replaced.
    ReleasedByOperator,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    ends: Ends,
    serials: [Option<String>; 2],
    state: State,
    /// How often the master has drained this cable.
    drains: u32,
    why: String,
    /// The times are not saved, so a new master watches a link for the whole of its hold.
    #[serde(skip)]
    sound_since: Option<Duration>,
    #[serde(skip)]
    last_failing: Option<Duration>,
    #[serde(skip)]
    is_failing: bool,
}

/// The links that have been drained, or would have been. It is saved, and copied to the standbys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AutoDrain {
    links: Vec<Record>,
    /// Those that keep failing, and that a guard keeps in routing.
    #[serde(skip)]
    kept: BTreeMap<Ends, (Guard, String)>,
    /// The most links to other switches that each switch has had in this term. The fabric forgets one that is down.
    #[serde(skip)]
    most_trunks: FxHashMap<Guid, usize>,
}

fn condition(judge: &Judge, ends: Ends) -> Condition {
    let fabric = &judge.snapshot.fabric;
    let config = &judge.snapshot.config.auto_drain;
    if fabric.peer(ends[0]) != Some(ends[1]) {
        return Condition::Unsure;
    }
    let measured = ends.map(|end| judge.symbol_ber(end));
    for (end, measured) in ends.into_iter().zip(measured) {
        if let Some(it) = measured.filter(|it| it.verdict == Verdict::Over && it.spells >= SPELLS) {
            let why =
                format!("{} has a symbol BER of {:.1e}, and the limit is {:e}", fabric.label(end), it.rate, it.limit);
            return Condition::Failing { why, times_the_limit: it.rate / it.limit };
        }
    }
    let (downs, spells, time) = judge.flaps(ends[0]);
    if downs >= config.flaps && spells >= SPELLS {
        let minutes = count(time.as_secs().div_ceil(60) as usize, "minute");
        let why = format!("its link went down {} in {minutes}", count(downs as usize, "time"));
        // Each loss of link drops all that is on its way, which is worse than any rate of errors.
        return Condition::Failing { why, times_the_limit: f64::INFINITY };
    }
    let is_within = measured.iter().all(|it| it.is_some_and(|it| it.verdict == Verdict::Within));
    if is_within && downs == 0 { Condition::Sound } else { Condition::Unsure }
}

impl Record {
    /// It doubles with each drain.
    fn hold(&self, config: &sm_config::AutoDrain) -> Duration {
        let doubled = config.hold.saturating_mul(1 << self.drains.saturating_sub(1).min(20));
        doubled.min(LONGEST_HOLD.max(config.hold))
    }

    /// Notes the serial numbers, and says whether the record is about a cable that is no longer there.
    fn is_outdated(&mut self, judge: &Judge) -> bool {
        let mut is_outdated = false;
        for (at, end) in self.ends.into_iter().enumerate() {
            if let Some(serial) = judge.cables.serial(end) {
                is_outdated |= self.serials[at].get_or_insert_with(|| serial.into()).as_str() != serial;
            }
            is_outdated |= judge.snapshot.fabric.peer(end).is_some_and(|peer| peer != self.ends[1 - at]);
        }
        is_outdated
    }

    /// Follows what has been drained and released since the last step, by whomever.
    fn follow_drains(&mut self, situation: &Situation) {
        let mode = situation.judge.snapshot.config.auto_drain.mode;
        if self.ends.iter().any(|end| situation.operators.contains(end)) {
            self.state = State::DrainedByOperator;
        } else if situation.own.contains(&self.ends) {
            self.state = State::Drained;
            self.drains = self.drains.max(1);
        } else if matches!(self.state, State::Drained | State::DrainedByOperator) {
            self.state = State::ReleasedByOperator;
        } else if self.state == State::WouldDrain && mode != AutoDrainMode::DryRun {
            self.state = State::InService;
        }
    }

    /// False if the record is of no more use.
    fn review(&mut self, situation: &Situation, actions: &mut Vec<Action>) -> bool {
        let judge = &situation.judge;
        let ends = self.ends;
        let now = judge.now;
        let config = &judge.snapshot.config.auto_drain;
        self.follow_drains(situation);
        let condition = condition(judge, ends);
        self.sound_since = if matches!(condition, Condition::Sound) { self.sound_since.or(Some(now)) } else { None };
        self.is_failing = matches!(condition, Condition::Failing { .. });
        if self.is_failing || self.last_failing.is_none() {
            self.last_failing = Some(now);
        }

        let is_outdated = self.is_outdated(judge);
        let hold = self.hold(config);
        if is_outdated || self.sound_since.is_some_and(|since| since + hold <= now) {
            let why = match is_outdated {
                true => "its cable has been replaced".into(),
                false => format!("it has been sound for {}", count(hold.as_secs().div_ceil(60) as usize, "minute")),
            };
            match self.state {
                State::Drained if config.mode == AutoDrainMode::On => actions.push(Action::Release { ends, why }),
                State::Drained => {}
                State::WouldDrain => {
                    actions.push(Action::WouldRelease { ends, why });
                    self.state = State::InService;
                }
                State::InService | State::DrainedByOperator | State::ReleasedByOperator => {
                    self.state = State::InService
                }
            }
        }
        let is_forgiven = self.last_failing.is_some_and(|at| at + FORGIVEN <= now);
        let has_no_past = self.state == State::InService && self.drains == 0;
        self.state == State::Drained || !(is_outdated || is_forgiven || has_no_past)
    }
}

impl AutoDrain {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    fn record(&mut self, ends: Ends) -> &mut Record {
        let at = self.links.iter().position(|record| record.ends == ends).unwrap_or_else(|| {
            self.links.push(Record { ends, ..Record::default() });
            self.links.len() - 1
        });
        &mut self.links[at]
    }

    fn state(&self, ends: Ends) -> State {
        self.links.iter().find(|record| record.ends == ends).map_or(State::InService, |record| record.state)
    }

    /// Releases come first. The room that they make is used in the next step.
    pub fn step(&mut self, situation: &Situation) -> Vec<Action> {
        let judge = &situation.judge;
        let mut actions = Vec::new();
        let fabric = &judge.snapshot.fabric;
        let mode = judge.snapshot.config.auto_drain.mode;
        // A master may have died between a drain and the saving of its record.
        for &ends in &situation.own {
            self.record(ends);
        }
        self.links.retain_mut(|record| record.review(situation, &mut actions));

        let was_kept = std::mem::take(&mut self.kept);
        if mode == AutoDrainMode::Off {
            return actions;
        }
        for (node, _) in fabric.switches() {
            let most = self.most_trunks.entry(node.guid()).or_default();
            *most = guards::trunks(fabric, node.guid()).count().max(*most);
        }
        let mut failing = Vec::new();
        for near in judge.suspects().into_iter().filter(|&near| fabric.is_trunk(near)) {
            let Some(ends) = fabric.peer(near).map(|far| [near, far]) else { continue };
            let Condition::Failing { why, times_the_limit } = condition(judge, ends) else { continue };
            if ends.iter().any(|end| situation.operators.contains(end)) {
                // So that the operator's release is not undone at once.
                let record = self.record(ends);
                record.state = State::DrainedByOperator;
                record.why = why;
            } else if self.state(ends) == State::InService
                && !ends.iter().any(|end| situation.in_maintenance.contains(end))
            {
                failing.push((times_the_limit, ends, why));
            }
        }
        if failing.is_empty() {
            return actions;
        }

        failing.sort_by(|a, b| b.0.total_cmp(&a.0));
        let pretended = self.links.iter().filter(|record| record.state == State::WouldDrain).map(|record| record.ends);
        let taken = situation.own.iter().copied().chain(pretended).collect();
        let mut guards = Guards::new(situation, taken, self.most_trunks.clone());
        let mut newly_kept = Vec::new();
        for (_, ends, why) in failing {
            match guards.take(ends) {
                Ok(()) if mode == AutoDrainMode::On => actions.push(Action::Drain { ends, why }),
                Ok(()) => {
                    let record = self.record(ends);
                    record.state = State::WouldDrain;
                    record.is_failing = true;
                    record.why.clone_from(&why);
                    actions.push(Action::WouldDrain { ends, why });
                }
                Err(guard) => {
                    if !was_kept.contains_key(&ends) {
                        newly_kept.push(ends);
                    }
                    self.kept.insert(ends, (guard, why));
                }
            }
        }
        if let Some((&ends, others)) = newly_kept.split_first() {
            let (guard, why) = self.kept[&ends].clone();
            actions.push(Action::Kept { ends, why, guard, others: others.to_vec() });
        }
        actions
    }

    pub fn note_drained(&mut self, judge: &Judge, ends: Ends, why: String) {
        let record = self.record(ends);
        let serials = ends.map(|end| judge.cables.serial(end).map(String::from));
        let drains = record.drains.saturating_add(1);
        *record = Record { ends, serials, state: State::Drained, drains, why, ..Record::default() };
    }

    pub fn note_released(&mut self, ends: Ends) {
        self.record(ends).state = State::InService;
    }

    /// By the lower end of each link.
    pub fn standings(&self, config: &sm_config::AutoDrain) -> BTreeMap<PortId, Standing> {
        let mut standings = BTreeMap::new();
        for record in &self.links {
            let outcome = match record.state {
                State::Drained => Outcome::Drained(record.hold(config)),
                State::WouldDrain => Outcome::WouldDrain,
                State::ReleasedByOperator if config.mode != AutoDrainMode::Off => Outcome::ReleasedByOperator,
                _ => continue,
            };
            // It may come from a saved file.
            let why =
                if record.why.is_empty() { "it kept failing".into() } else { rsm_text::printable(&record.why).into() };
            standings.insert(record.ends[0], Standing { outcome, is_failing: record.is_failing, why });
        }
        for (ends, (guard, why)) in &self.kept {
            standings.insert(ends[0], Standing { outcome: Outcome::Kept(*guard), is_failing: true, why: why.clone() });
        }
        standings
    }
}
