//! Which links the master takes out of routing by itself, and when it puts them back.
//!
//! The master calls [`AutoDrain::step`] every few seconds, carries out the actions, and reports each that succeeded
//! with [`AutoDrain::note_drained`] or [`AutoDrain::note_released`]. Who has drained what is never taken from these
//! records, but from the drains themselves, so an operator's word always comes first.

mod guards;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::Guid;
use rsm_text::count;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use sm_config::AutoDrainMode;

use super::view::Flaps;
use super::{CableView, Verdict};
use crate::backoff::BackOff;
use crate::fabric::{Fabric, PortId};
pub use guards::Guard;
use guards::Guards;

/// A link counts as failing once its faults have come in this many separate episodes. One burst may fall into two.
const EPISODES: usize = 3;
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);
/// A link that has not failed for this long starts with a clean record.
const CLEAN_RECORD_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// The two ends of a link, the lower one first.
pub type Ends = [PortId; 2];

/// A link that keeps failing, and what the master has done about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailingLink {
    pub outcome: Outcome,
    /// False once it has stopped failing, while it waits to be healthy for long enough.
    pub is_failing: bool,
    /// Such as `leaf01/3 has a symbol BER of 2.0e-11`. Safe to print.
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is drained until it has been healthy for this long.
    Drained(Duration),
    /// It would be drained, but this is a dry run.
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

/// What the daemon is to do or to report after a step. Each `why` is safe to print.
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
    /// This action and the two below change nothing. They only become events.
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
    pub cable_view: CableView<'a>,
    /// The links that the master has drained by itself.
    pub own: BTreeSet<Ends>,
    /// The ends of the links that an operator has drained.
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
    Healthy,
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
    /// It is left alone until it has been healthy, or is replaced.
    ReleasedByOperator,
}

/// What is remembered of one link that has failed.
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
    healthy_since: Option<Duration>,
    #[serde(skip)]
    last_failing: Option<Duration>,
    #[serde(skip)]
    is_failing: bool,
}

/// The state of the automatic drains: the links that have been drained, or would have been. It is saved, and copied to
/// the standbys. The module's comment says how it is driven.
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

fn condition(cable_view: &CableView, ends: Ends) -> Condition {
    let fabric = &cable_view.snapshot.fabric;
    let config = &cable_view.snapshot.config.auto_drain;
    if fabric.peer(ends[0]) != Some(ends[1]) {
        return Condition::Unsure;
    }
    let measured = ends.map(|end| cable_view.symbol_ber(end));
    for (end, measured) in ends.into_iter().zip(measured) {
        if let Some(it) = measured.filter(|it| it.verdict == Verdict::Over && it.episodes >= EPISODES) {
            let why =
                format!("{} has a symbol BER of {:.1e}, and the limit is {:e}", fabric.label(end), it.rate, it.limit);
            return Condition::Failing { why, times_the_limit: it.rate / it.limit };
        }
    }
    let Flaps { downs, episodes, time } = cable_view.flaps(ends[0]);
    if downs >= config.flaps && episodes >= EPISODES {
        let minutes = count(time.as_secs().div_ceil(60) as usize, "minute");
        let why = format!("its link went down {} in {minutes}", count(downs as usize, "time"));
        // Each loss of link drops all that is on its way, which is worse than any rate of errors.
        return Condition::Failing { why, times_the_limit: f64::INFINITY };
    }
    let is_within = measured.iter().all(|it| it.is_some_and(|it| it.verdict == Verdict::Within));
    if is_within && downs == 0 { Condition::Healthy } else { Condition::Unsure }
}

impl Record {
    /// It doubles with each drain.
    fn hold(&self, config: &sm_config::AutoDrain) -> Duration {
        BackOff { first: config.hold, longest: LONGEST_HOLD.max(config.hold) }.wait_after(self.drains)
    }

    /// Remembers the first serial number that is seen at each end.
    fn note_serials(&mut self, cable_view: &CableView) {
        for (known, end) in self.serials.iter_mut().zip(self.ends) {
            if known.is_none() {
                *known = cable_view.cables.serial(end).map(String::from);
            }
        }
    }

    /// Whether the record is about a cable that has been replaced, or moved to another port.
    fn is_outdated(&self, cable_view: &CableView) -> bool {
        [0, 1].into_iter().any(|side| {
            let end = self.ends[side];
            let is_replaced = cable_view.cables.serial(end).is_some_and(|it| self.serials[side].as_deref() != Some(it));
            let is_moved = cable_view.snapshot.fabric.peer(end).is_some_and(|peer| peer != self.ends[1 - side]);
            is_replaced || is_moved
        })
    }

    /// Follows what has been drained and released since the last step, by whomever.
    fn follow_drains(&mut self, situation: &Situation) {
        let mode = situation.cable_view.snapshot.config.auto_drain.mode;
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

    /// Brings the record up to date, and releases its link if that is due. Returns false if the record can be dropped.
    fn review(&mut self, situation: &Situation, actions: &mut Vec<Action>) -> bool {
        let cable_view = &situation.cable_view;
        let ends = self.ends;
        let now = cable_view.now;
        let config = &cable_view.snapshot.config.auto_drain;
        self.follow_drains(situation);
        let condition = condition(cable_view, ends);
        self.healthy_since =
            if matches!(condition, Condition::Healthy) { self.healthy_since.or(Some(now)) } else { None };
        self.is_failing = matches!(condition, Condition::Failing { .. });
        if self.is_failing || self.last_failing.is_none() {
            self.last_failing = Some(now);
        }

        self.note_serials(cable_view);
        let is_outdated = self.is_outdated(cable_view);
        let hold = self.hold(config);
        if is_outdated || self.healthy_since.is_some_and(|since| since + hold <= now) {
            let why = if is_outdated {
                "its cable has been replaced".into()
            } else {
                format!("it has been healthy for {}", count(hold.as_secs().div_ceil(60) as usize, "minute"))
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
        let has_expired = self.last_failing.is_some_and(|at| at + CLEAN_RECORD_AFTER <= now);
        let has_no_past = self.state == State::InService && self.drains == 0;
        self.state == State::Drained || !(is_outdated || has_expired || has_no_past)
    }
}

impl AutoDrain {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// The link's record, which is added if there is none.
    fn record_mut(&mut self, ends: Ends) -> &mut Record {
        let at = self.links.iter().position(|record| record.ends == ends).unwrap_or_else(|| {
            self.links.push(Record { ends, ..Record::default() });
            self.links.len() - 1
        });
        &mut self.links[at]
    }

    fn state(&self, ends: Ends) -> State {
        self.links.iter().find(|record| record.ends == ends).map_or(State::InService, |record| record.state)
    }

    /// Decides what to drain and to release now. Releases come first, and the room that they make in the budget is used
    /// in the next step.
    pub fn step(&mut self, situation: &Situation) -> Vec<Action> {
        let cable_view = &situation.cable_view;
        let mut actions = Vec::new();
        let fabric = &cable_view.snapshot.fabric;
        let mode = cable_view.snapshot.config.auto_drain.mode;
        // A master may have died between a drain and the saving of its record.
        for &ends in &situation.own {
            self.record_mut(ends);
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
        let failing = self.find_failing(situation);
        if !failing.is_empty() {
            self.drain_within_guards(situation, failing, &was_kept, &mut actions);
        }
        actions
    }

    /// The links between switches that are in service and keep failing, worst first, each with the evidence.
    fn find_failing(&mut self, situation: &Situation) -> Vec<(Ends, String)> {
        let cable_view = &situation.cable_view;
        let fabric = &cable_view.snapshot.fabric;
        let mut failing = Vec::new();
        for near in cable_view.suspects().into_iter().filter(|&near| fabric.is_trunk(near)) {
            let Some(ends) = fabric.peer(near).map(|far| [near, far]) else { continue };
            let Condition::Failing { why, times_the_limit } = condition(cable_view, ends) else { continue };
            if ends.iter().any(|end| situation.operators.contains(end)) {
                // The record keeps rsm from draining the link again as soon as the operator has released it.
                let record = self.record_mut(ends);
                record.state = State::DrainedByOperator;
                record.why = why;
            } else if self.state(ends) == State::InService
                && !ends.iter().any(|end| situation.in_maintenance.contains(end))
            {
                failing.push((times_the_limit, ends, why));
            }
        }
        failing.sort_by(|a, b| b.0.total_cmp(&a.0));
        failing.into_iter().map(|(_, ends, why)| (ends, why)).collect()
    }

    /// Drains each failing link that no guard objects to. Of the others, it reports those that are not in `was_kept`.
    fn drain_within_guards(
        &mut self,
        situation: &Situation,
        failing: Vec<(Ends, String)>,
        was_kept: &BTreeMap<Ends, (Guard, String)>,
        actions: &mut Vec<Action>,
    ) {
        let mode = situation.cable_view.snapshot.config.auto_drain.mode;
        let in_dry_run = self.links.iter().filter(|record| record.state == State::WouldDrain).map(|record| record.ends);
        let taken = situation.own.iter().copied().chain(in_dry_run).collect();
        let mut guards = Guards::new(situation, taken, self.most_trunks.clone());
        let mut newly_kept = Vec::new();
        for (ends, why) in failing {
            match guards.take(ends) {
                Ok(()) if mode == AutoDrainMode::On => actions.push(Action::Drain { ends, why }),
                Ok(()) => {
                    let record = self.record_mut(ends);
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
    }

    pub fn note_drained(&mut self, cable_view: &CableView, ends: Ends, why: String) {
        let record = self.record_mut(ends);
        let serials = ends.map(|end| cable_view.cables.serial(end).map(String::from));
        let drains = record.drains.saturating_add(1);
        *record = Record { ends, serials, state: State::Drained, drains, why, ..Record::default() };
    }

    pub fn note_released(&mut self, ends: Ends) {
        self.record_mut(ends).state = State::InService;
    }

    /// Every link that is drained or keeps failing, by its lower end.
    pub fn failing_links(&self, config: &sm_config::AutoDrain) -> BTreeMap<PortId, FailingLink> {
        let mut failing_links = BTreeMap::new();
        for record in &self.links {
            let outcome = match record.state {
                State::Drained => Outcome::Drained(record.hold(config)),
                State::WouldDrain => Outcome::WouldDrain,
                State::ReleasedByOperator if config.mode != AutoDrainMode::Off => Outcome::ReleasedByOperator,
                _ => continue,
            };
            // The reason may come from a saved file, so it is not trusted.
            let why =
                if record.why.is_empty() { "it kept failing".into() } else { rsm_text::printable(&record.why).into() };
            failing_links.insert(record.ends[0], FailingLink { outcome, is_failing: record.is_failing, why });
        }
        for (ends, (guard, why)) in &self.kept {
            failing_links
                .insert(ends[0], FailingLink { outcome: Outcome::Kept(*guard), is_failing: true, why: why.clone() });
        }
        failing_links
    }
}
