//! From rules to a policy, with the meaning that OpenSM gives them.

use std::collections::{BTreeMap, HashMap};

use mad_wire::{Gid, PKey};
use rsm_text::{Diagnostic, Source};

use super::{Entry, GroupRule, Rule, meaning, pkeys};
use crate::report::{Report, Span, quoted};
use crate::{Group, Member, Membership, Partition, Policy, WrittenQos};

const LINK_LOCAL: u16 = 2;
/// Of IPv4 and IPv6.
const IP_SIGNATURES: [u16; 2] = [0x401b, 0x601b];
/// Where an MGID has its three reserved flags, its scope and, for an IP group, its signature and P_Key.
const RESERVED_SHIFT: u32 = 117;
const SCOPE_SHIFT: u32 = 112;
const SIGNATURE_SHIFT: u32 = 96;
const PKEY_SHIFT: u32 = 80;

/// The result of [`build`].
pub(crate) struct Built {
    pub policy: Policy,
    /// The partition of each rule.
    pub pkeys: Vec<PKey>,
}

struct Builder<'a> {
    source: &'a Source,
    report: &'a mut Report,
    /// Every group so far, with its partition.
    groups: HashMap<Gid, (PKey, Group)>,
}

/// `base` gives everything but the partitions. `kept` has the P_Keys that partitions had before, by name.
pub(crate) fn build(
    source: &Source,
    rules: &[Rule],
    base: &Policy,
    kept: &BTreeMap<String, PKey>,
    report: &mut Report,
) -> Built {
    let mut policy = Policy { partitions: Vec::new(), ..*base };
    if report.failed() {
        return Built { policy, pkeys: Vec::new() };
    }
    let pkeys = pkeys::assign(source, rules, kept, report);
    let mut builder = Builder { source, report, groups: HashMap::new() };
    let mut merged: Vec<(PKey, Vec<&Rule>)> = Vec::new();
    if !pkeys.contains(&PKey::DEFAULT) {
        merged.push((PKey::DEFAULT, Vec::new()));
    }
    let mut positions = HashMap::new();
    for (rule, &pkey) in rules.iter().zip(&pkeys) {
        let position = *positions.entry(pkey).or_insert(merged.len());
        if position == merged.len() {
            merged.push((pkey, Vec::new()));
        }
        merged[position].1.push(rule);
    }
    policy.partitions = merged.iter().map(|(pkey, rules)| builder.partition(*pkey, rules, base.qos)).collect();
    // Where two rules define one group the first in the file wins, so groups cannot be made partition by partition.
    for (rule, pkey) in rules.iter().zip(&pkeys) {
        builder.add_groups(rule, &mut policy.partitions[positions[pkey]], base.qos);
    }
    builder.check(&policy, &merged);
    Built { policy, pkeys }
}

fn with_field(mgid: Gid, shift: u32, mask: u16, value: u16) -> Gid {
    Gid(mgid.0 & !(u128::from(mask) << shift) | u128::from(value) << shift)
}

/// An IP group cannot do without a Q_Key.
fn with_ip_qkey(group: Group, pkey: PKey) -> Group {
    Group { qkey: if group.qkey == 0 { Group::ipoib_broadcast(pkey).qkey } else { group.qkey }, ..group }
}

/// The first rule with `ipoib` decides the MTU and the rate, and the last rule the SL.
fn written_qos(rules: &[&Rule]) -> WrittenQos {
    let default = WrittenQos::default();
    let deciding = rules.iter().position(|rule| rule.ipoib).map_or(rules, |at| &rules[at..=at]);
    WrittenQos {
        mtu: deciding.iter().find_map(|rule| rule.flags.mtu).unwrap_or(default.mtu),
        rate: deciding.iter().find_map(|rule| rule.flags.rate).unwrap_or(default.rate),
        sl: rules.last().and_then(|rule| rule.flags.sl).unwrap_or(default.sl),
    }
}

impl Builder<'_> {
    fn warn(&mut self, span: &Span, message: impl Into<String>, help: impl Into<String>) {
        self.report.at(self.source, span.clone(), Diagnostic::warning(message).help(help));
    }

    fn partition(&mut self, pkey: PKey, rules: &[&Rule], qos: bool) -> Partition {
        let entries = || {
            rules.iter().flat_map(|rule| rule.entries.iter().map(|entry| (entry, rule.claims_index0(&entry.member))))
        };
        let mut members = Vec::with_capacity(rules.iter().map(|rule| rule.entries.len()).sum());
        if pkey == PKey::DEFAULT && !entries().any(|(entry, _)| entry.member == Member::All) {
            members.extend([(Member::All, Membership::Limited), (Member::Manager, Membership::Full)]);
        }
        let index0 = rules.iter().any(|rule| rule.index0) || entries().any(|(_, claims)| claims);
        // The entries that were implied above claim nothing.
        let mut index0_exempt: Vec<usize> = if index0 { (0..members.len()).collect() } else { Vec::new() };
        // Only a keyword's last entry counts, and each would cost a pass over the fabric.
        let keywords = entries().map(|(entry, _)| entry).filter(|entry| entry.member.is_keyword());
        let last: HashMap<&Member, &Entry> = keywords.map(|entry| (&entry.member, entry)).collect();
        let counts = |entry: &Entry| !entry.member.is_keyword() || std::ptr::eq(last[&entry.member], entry);
        for (entry, claims) in entries().filter(|(entry, _)| counts(entry)) {
            if index0 && !claims {
                index0_exempt.push(members.len());
            }
            members.push((entry.member.clone(), entry.membership));
        }
        let name = match rules.first().and_then(|rule| rule.name.clone()) {
            _ if pkey == PKey::DEFAULT => "Default".into(),
            name => name.unwrap_or_else(|| format!("{:04x}", pkey.0)),
        };
        let written = written_qos(rules);
        let sl = if qos { written.sl } else { 0 };
        if let Some(rule) = rules.iter().find(|rule| rule.flags.sl.is_some_and(|wanted| wanted != sl)) {
            let help = if qos { "its last rule decides, so repeat `sl` there" } else { "turn QoS on, as with -Q" };
            self.warn(&rule.head, format!("partition {} uses SL {sl}, not the one written here", quoted(&name)), help);
        }
        let exclusive = rules.iter().any(|rule| matches!(rule.exclusive, Some((true, _))));
        if exclusive
            && pkey == PKey::DEFAULT
            && let Some(rule) = rules.first()
        {
            let error = Diagnostic::error("the default partition cannot be exclusive").help("every port is in it");
            self.report.at(self.source, rule.head.clone(), error);
        }
        Partition { name, pkey, exclusive, index0, index0_exempt, sl, written, members, groups: Vec::new() }
    }

    fn add_groups(&mut self, rule: &Rule, partition: &mut Partition, qos: bool) {
        let mut inherited = rule.flags.over(Group { qkey: 0, ..Group::ipoib_broadcast(partition.pkey) });
        inherited.sl = if qos { inherited.sl } else { 0 };
        // The scopes of a rule apply to its `mgid` lines only: this group is always link-local.
        if rule.ipoib {
            let broadcast = with_ip_qkey(inherited, partition.pkey);
            let first = self.groups.get(&broadcast.mgid).map(|(_, first)| *first);
            if first.is_some_and(|first| rule.flags.over(first) != Group { sl: rule.flags.over(first).sl, ..first }) {
                let help = "the first rule with `ipoib` decides, so set the flags there";
                self.warn(&rule.head, "these flags do not change the partition's IPoIB group", help);
            }
            self.create(broadcast, partition, &rule.head);
        }
        for group in &rule.groups {
            if let Err(why) = self.add_group(group, inherited, rule.flags.scopes, partition) {
                self.warn(&group.span, "this multicast group is left out, as OpenSM leaves it out", why);
            }
        }
    }

    fn add_group(
        &mut self,
        rule: &GroupRule,
        inherited: Group,
        scopes: u16,
        partition: &mut Partition,
    ) -> Result<(), &'static str> {
        let mut group = rule.flags.over(Group { mgid: rule.mgid, ..inherited });
        let same_link = |a: &Group, b: &Group| (a.mtu, a.rate) == (b.mtu, b.rate);
        let other_link = "an IP group must have the MTU and rate of its rule and of its broadcast group";
        let is_ip = IP_SIGNATURES.contains(&((rule.mgid.0 >> SIGNATURE_SHIFT) as u16));
        if is_ip {
            let written = (rule.mgid.0 >> PKEY_SHIFT) as u16;
            let own = partition.pkey.full().0;
            if written != 0 && written != own && rule.mgid != Group::ipoib_broadcast(PKey::DEFAULT).mgid {
                return Err("its third group of digits must be 0, or the partition's P_Key with the top bit set");
            }
            if !same_link(&group, &inherited) {
                return Err(other_link);
            }
            group =
                with_ip_qkey(Group { mgid: with_field(rule.mgid, PKEY_SHIFT, 0xffff, own), ..group }, partition.pkey);
        } else if rule.mgid.0 >> RESERVED_SHIFT & 0b111 != 0 {
            return Err("an MGID starts with ff0 or ff1");
        }
        if self.groups.get(&group.mgid).is_some_and(|(owner, _)| *owner == partition.pkey) {
            return Ok(());
        }
        let scopes = Some(scopes | rule.flags.scopes).filter(|&bits| bits != 0).unwrap_or(1 << LINK_LOCAL);
        let mut result = Ok(());
        for scope in (1..16).filter(|scope| scopes >> scope & 1 != 0) {
            let scoped = |mgid| with_field(mgid, SCOPE_SHIFT, 0xf, scope);
            let group = Group { mgid: scoped(group.mgid), ..group };
            let broadcast = scoped(inherited.mgid);
            let needs_broadcast = is_ip && group.mgid != broadcast;
            match self.groups.get(&broadcast) {
                None if needs_broadcast => {
                    result = Err("an IP group needs a broadcast group of its scope: add `ipoib`")
                }
                Some((_, broadcast)) if needs_broadcast && !same_link(&group, broadcast) => result = Err(other_link),
                Some((_, broadcast)) if needs_broadcast && group != (Group { mgid: group.mgid, ..*broadcast }) => {
                    let help = "give it the SL, Q_Key, traffic class and flow label of its broadcast group";
                    self.warn(&rule.span, "IPoIB cannot join this group, as it differs from its broadcast group", help);
                    self.create(group, partition, &rule.span);
                }
                _ => self.create(group, partition, &rule.span),
            }
        }
        result
    }

    fn create(&mut self, group: Group, partition: &mut Partition, span: &Span) {
        match self.groups.get(&group.mgid) {
            None => {
                self.groups.insert(group.mgid, (partition.pkey, group));
                partition.groups.push(group);
            }
            Some(&(owner, _)) if owner != partition.pkey => {
                let message = format!("the group {} already belongs to partition {owner}", group.mgid);
                self.warn(span, message, "give each partition's group an MGID of its own");
            }
            Some(_) => {}
        }
    }

    /// Reports what is wrong with the policy as a whole. `merged` has the rules of each partition, in the same order.
    fn check(&mut self, policy: &Policy, merged: &[(PKey, Vec<&Rule>)]) {
        let partitions = || policy.partitions.iter().zip(merged.iter().map(|(_, rules)| rules));
        for (partition, rules) in partitions().filter(|(partition, _)| partition.pkey == PKey::DEFAULT) {
            let Some(last) = rules.last() else {
                let message = format!(
                    "{} has no rule for the default partition, so hosts are limited members of it and IPoIB on ib0 \
                     does not work",
                    self.source.name
                );
                let help = "if hosts should talk there, define `Default` with P_Key 0x7fff, `ipoib` and ALL as full";
                self.report.add(Diagnostic::warning(message).help(help));
                continue;
            };
            if meaning::manager_is_limited(partition) {
                let message =
                    "the manager is a limited member of the default partition, so limited hosts cannot query it";
                self.warn(&last.head, message, "make SELF a full member, at the end of this rule");
            }
        }
        let mut entries = merged.iter().flat_map(|(_, rules)| rules).flat_map(|rule| &rule.entries);
        if let Some(entry) = entries.find(|entry| !policy.allow_both && entry.membership == Membership::Both) {
            self.warn(&entry.span, "`both` means full here", "allow both memberships, as with -W");
        }
        let name = |position: usize| quoted(&policy.partitions[position].name);
        if let Some((port, first, second)) = meaning::exclusive_clash(policy) {
            let message = format!("{port} would be in both {} and {}, which are exclusive", name(first), name(second));
            let head = merged[second].1.first().map_or(0..0, |rule| rule.head.clone());
            let help = "take it out of one of them. `rsmctl partitions move` does that and adds it in one step";
            self.report.at(self.source, head, Diagnostic::error(message).help(help));
        }
        if let Some((port, first, second)) = meaning::index0_clash(policy) {
            let message = format!("partitions {} and {} both claim index 0 of {port}", name(first), name(second));
            let claims = |rule: &&&Rule| rule.index0 || !rule.index0_ports.is_empty();
            let head = merged[second].1.iter().find(claims).map_or(0..0, |rule| rule.head.clone());
            let help = "a port has one index 0, so take the claim or the port out of one of them";
            self.report.at(self.source, head, Diagnostic::error(message).help(help));
        }
    }
}
