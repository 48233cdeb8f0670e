//! What a reload would change in the levels that the QoS policy gives paths.
//!
//! Ports that both policies treat alike form a class. For each pair of classes, one query stands for all those between
//! two neighbouring bounds of the rules' ranges. So every query is covered, and only few are tried.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use mad_wire::PKey;
use sm_api::{Changes, NotCompared, SettingChange, Subject};
use sm_config::{QosLevel, QosRule, Ranges};
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::Plan;
use sm_core::sa::{PortRules, QosMatcher, Traffic};

/// Bounds the work to a second or so. A step is about one try of a rule.
const MOST_STEPS: usize = 100_000_000;
const MOST_LISTED: usize = 1000;
/// A PathRecord's QoSClass has 12 bits.
pub(super) const LARGEST_CLASS: u64 = 0xfff;

/// The policy of one plan.
pub(super) struct Levels<'a> {
    plan: &'a Plan,
    pub matcher: Option<QosMatcher>,
    /// It matches every query, and has the default level.
    last_rule: QosRule,
    /// There is no policy, and the partitions have several SLs.
    goes_by_partition: bool,
}

impl<'a> Levels<'a> {
    pub fn of(plan: &'a Plan, fabric: &Fabric) -> Levels<'a> {
        let policy = &plan.config.qos_policy;
        let partitions = &plan.config.policy;
        let sls: BTreeSet<u8> = partitions.partitions.iter().map(|partition| partition.sl).collect();
        let level = match policy {
            Some(policy) => policy.default.clone(),
            None => Arc::new(QosLevel { sl: sls.first().copied().unwrap_or(0), ..QosLevel::default() }),
        };
        Levels {
            plan,
            matcher: policy.clone().map(|policy| QosMatcher::new(policy, fabric, partitions)),
            last_rule: QosRule { level, ..QosRule::default() },
            goes_by_partition: policy.is_none() && sls.len() > 1,
        }
    }

    pub fn rules_of(&self, fabric: &Fabric, id: PortId) -> PortRules {
        let keys = self.plan.members.of(id).map_or(&[][..], |granted| &granted.keys);
        self.matcher.as_ref().map(|matcher| matcher.rules_of(fabric, id, keys)).unwrap_or_default()
    }

    pub fn rules(&self) -> &[QosRule] {
        self.matcher.as_ref().map_or(&[], |matcher| &matcher.policy().rules)
    }

    fn digest(&self) -> Option<u32> {
        self.matcher.as_ref().map(|matcher| matcher.policy().digest())
    }

    /// The positions of the rules that can decide a path. The last of them matches every query.
    fn deciding(&self, from: &PortRules, to: &PortRules) -> Vec<usize> {
        let mut positions = Vec::new();
        for position in from.towards(to) {
            positions.push(position);
            if Traffic::default().meets(self.rule(position)) {
                return positions;
            }
        }
        positions.push(self.rules().len());
        positions
    }

    fn rule(&self, position: usize) -> &QosRule {
        self.rules().get(position).unwrap_or(&self.last_rule)
    }

    /// What a rule gives its paths, each with its subject and its name.
    fn terms(&self, position: usize) -> [(Subject, &'static str, String); 5] {
        let level = &self.rule(position).level;
        let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".into());
        let pkeys: Vec<String> = level.pkeys.as_slice().iter().map(show_pkeys).collect();
        [
            (
                Subject::PathSls,
                "SL",
                if self.goes_by_partition { "their partition's".into() } else { level.sl.to_string() },
            ),
            (Subject::Mtus, "MTU limit", or_none(level.mtu_limit.map(|mtu| mtu.to_string()))),
            (Subject::Other, "rate limit", or_none(level.rate_limit.map(|rate| rate.to_string()))),
            (Subject::Other, "own packet lifetime", or_none(level.packet_life.map(|life| life.to_string()))),
            (Subject::Other, "allowed P_Keys", if pkeys.is_empty() { "any".into() } else { pkeys.join(", ") }),
        ]
    }
}

fn show_pkeys(range: &std::ops::RangeInclusive<u64>) -> String {
    let [first, last] = [range.start(), range.end()].map(|&key| PKey(key as u16));
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

/// Such as `paths with service ID 0x10603db, such as from node01 mlx5_0/1 to node02 mlx5_0/1`.
pub(super) fn describe(fabric: &Fabric, [from, to]: [PortId; 2], traffic: &Traffic) -> String {
    let mut parts = Vec::new();
    parts.extend(traffic.service_id.map(|id| format!("service ID {id:#x}")));
    parts.extend(traffic.qos_class.map(|class| format!("QoS class {class}")));
    parts.extend(traffic.pkey.map(|pkey| format!("P_Key {}", pkey.base())));
    let with = if parts.is_empty() { String::new() } else { format!(" with {}", parts.join(" and ")) };
    format!("paths such as from {} to {}{with}", fabric.label(from), fabric.label(to))
}

/// The end ports, with those of hosts first, since they make the better examples.
pub(super) fn end_ports(fabric: &Fabric) -> Vec<PortId> {
    let mut ports: Vec<_> = fabric.end_ports().map(|(id, node, _)| (!node.is_host(), &node.name, id)).collect();
    ports.sort_unstable();
    ports.into_iter().map(|(.., id)| id).collect()
}

/// The comparison has taken [`MOST_STEPS`], or has found [`MOST_LISTED`] changes.
struct TooLarge;

struct Comparison<'a> {
    fabric: &'a Fabric,
    before: Levels<'a>,
    after: Levels<'a>,
    steps: usize,
    /// The pairs of rules, before and after, that some query has been seen to go by.
    seen: HashSet<[usize; 2]>,
    found: Vec<SettingChange>,
}

pub(super) fn compare(fabric: &Fabric, before: &Plan, after: &Plan, changes: &mut Changes) {
    if before.config.qos_policy.is_none() && after.config.qos_policy.is_none() {
        return;
    }
    let before = Levels::of(before, fabric);
    let after = Levels::of(after, fabric);
    let mut comparison = Comparison { fabric, before, after, steps: 0, seen: HashSet::new(), found: Vec::new() };
    if comparison.run().is_err() {
        let reason = "further paths: the two QoS policies differ in too many ways to go through them all".into();
        let subjects = vec![Subject::PathSls, Subject::Mtus, Subject::Other];
        changes.not_compared.push(NotCompared { subjects, reason, ports: Vec::new() });
    }
    changes.settings.append(&mut comparison.found);
}

impl Comparison<'_> {
    fn spend(&mut self, steps: usize) -> Result<(), TooLarge> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps <= MOST_STEPS && self.found.len() < MOST_LISTED { Ok(()) } else { Err(TooLarge) }
    }

    fn run(&mut self) -> Result<(), TooLarge> {
        let mut members = HashMap::<[PortRules; 2], Vec<(usize, PortId)>>::new();
        for (rank, id) in end_ports(self.fabric).into_iter().enumerate() {
            let rules = [&self.before, &self.after].map(|levels| levels.rules_of(self.fabric, id));
            members.entry(rules).or_default().push((rank, id));
        }
        if self.before.digest() == self.after.digest() && members.keys().all(|[before, after]| before == after) {
            return Ok(());
        }
        let mut classes: Vec<_> = members.into_iter().collect();
        classes.sort_unstable_by_key(|(_, ports)| ports[0]);

        let mut compared = HashSet::new();
        // A port's path to itself is the example only where there is no other, so those pairs of classes come last.
        let mut loopbacks = Vec::new();
        for (from, sources) in &classes {
            let (_, source) = sources[0];
            for (to, destinations) in &classes {
                match destinations.iter().find(|&&(_, id)| id != source) {
                    Some(&(_, destination)) => self.classes(from, to, [source, destination], &mut compared)?,
                    None => loopbacks.push((from, source)),
                }
            }
        }
        for (class, port) in loopbacks {
            self.classes(class, class, [port, port], &mut compared)?;
        }
        Ok(())
    }

    /// Compares the paths from one class of ports to another, each with its rules before and after. `ends` are the
    /// example. `compared` has the lists of deciding rules that have been tried, which many pairs of classes share.
    fn classes(
        &mut self,
        from: &[PortRules; 2],
        to: &[PortRules; 2],
        ends: [PortId; 2],
        compared: &mut HashSet<[Vec<usize>; 2]>,
    ) -> Result<(), TooLarge> {
        let lists = [self.before.deciding(&from[0], &to[0]), self.after.deciding(&from[1], &to[1])];
        let listed = lists[0].len() + lists[1].len();
        // Finding the lists goes through one bit for each rule.
        let words = (self.before.rules().len() + self.after.rules().len()) / 64;
        self.spend(words + listed)?;
        if !compared.contains(&lists) {
            // To remember a list costs more than to make it.
            self.spend(16 * listed)?;
            self.queries(ends, &lists)?;
            compared.insert(lists);
        }
        Ok(())
    }

    /// Tries the queries between two ports, which these rules decide before and after.
    fn queries(&mut self, ends: [PortId; 2], [old, new]: &[Vec<usize>; 2]) -> Result<(), TooLarge> {
        let old_rules: Vec<&QosRule> = old.iter().map(|&position| self.before.rule(position)).collect();
        let new_rules: Vec<&QosRule> = new.iter().map(|&position| self.after.rule(position)).collect();
        let all = [&old_rules[..], &new_rules[..]].concat();
        let suspects = if self.before.goes_by_partition || self.after.goes_by_partition {
            all.clone()
        } else {
            differing(&old_rules, &new_rules)
        };
        let service_ids = samples(&all, &suspects, |rule| &rule.service_ids, u64::MAX);
        let classes = samples(&all, &suspects, |rule| &rule.classes, LARGEST_CLASS);
        let pkeys = samples(&all, &suspects, |rule| &rule.pkeys, PKey::DEFAULT.0.into());
        let sampling = all.len() * suspects.len();
        let tries = all.len();
        self.spend(sampling)?;

        for &service_id in &service_ids {
            for &class in &classes {
                for &pkey in &pkeys {
                    self.spend(tries)?;
                    let qos_class = class.map(|class| class as u16);
                    let pkey = pkey.map(|pkey| PKey(pkey as u16));
                    let traffic = Traffic { service_id, qos_class, pkey };
                    let old = old.iter().find(|&&position| traffic.meets(self.before.rule(position)));
                    let new = new.iter().find(|&&position| traffic.meets(self.after.rule(position)));
                    if let (Some(&old), Some(&new)) = (old, new)
                        && self.seen.insert([old, new])
                    {
                        self.list(ends, &traffic, [old, new]);
                    }
                }
            }
        }
        Ok(())
    }

    fn list(&mut self, ends: [PortId; 2], traffic: &Traffic, [old, new]: [usize; 2]) {
        for ((subject, name, before), (.., after)) in self.before.terms(old).into_iter().zip(self.after.terms(new)) {
            if before != after {
                let rule = self.after.rules().get(new).map(|rule| format!(" (line {})", rule.line)).unwrap_or_default();
                let setting = format!("the {name} of {}{rule}", describe(self.fabric, ends, traffic));
                let before = Some(before);
                let after = Some(after);
                self.found.push(SettingChange { subject, setting, before, after, ports: Vec::new() });
            }
        }
    }
}

/// The rules of both lists, without those at the start and at the end in which the lists agree. A query that meets
/// none of them gets the same from either list.
fn differing<'a>(mut old: &[&'a QosRule], mut new: &[&'a QosRule]) -> Vec<&'a QosRule> {
    let is_same = |a: &QosRule, b: &QosRule| {
        (&a.service_ids, &a.classes, &a.pkeys, &a.level) == (&b.service_ids, &b.classes, &b.pkeys, &b.level)
    };
    while let ([a, old_rest @ ..], [b, new_rest @ ..]) = (old, new)
        && is_same(a, b)
    {
        old = old_rest;
        new = new_rest;
    }
    while let ([old_rest @ .., a], [new_rest @ .., b]) = (old, new)
        && is_same(a, b)
    {
        old = old_rest;
        new = new_rest;
    }
    [old, new].concat()
}

/// One value of a field for each stretch in which no rule tells values apart, as far as a suspect can match there.
/// `None` leaves the field out, which is as good as a value that no rule names.
fn samples(all: &[&QosRule], suspects: &[&QosRule], field: fn(&QosRule) -> &Ranges, largest: u64) -> Vec<Option<u64>> {
    let mut bounds = BTreeSet::from([None]);
    for range in all.iter().flat_map(|rule| field(rule).as_slice()) {
        bounds.extend([Some(*range.start()), range.end().checked_add(1)]);
    }
    let can_match = |rule: &&QosRule, value: Option<u64>| {
        field(rule).is_empty() || value.is_some_and(|value| field(rule).contains(value))
    };
    bounds.retain(|&value| value <= Some(largest) && suspects.iter().any(|rule| can_match(rule, value)));
    bounds.into_iter().collect()
}
