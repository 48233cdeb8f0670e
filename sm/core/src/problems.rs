//! What stands between a snapshot and `SUBNET UP`, and what the manager knows to be amiss besides.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::smp::SmState;
use mad_wire::{Guid, PortNum};
use rsm_text::{count, printable};

use sm_config::Enforcement;

use crate::Snapshot;
use crate::election::Claim;
use crate::fabric::{Fabric, Obstacle, OptionalSetting, Port, PortId};
use crate::plan::{Plan, pkey_table};
use crate::program::{self, Context};

/// The kinds of problem, worst first. Their names are released, in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    OutOfLids,
    DuplicateGuid,
    SilentPort,
    FailingNode,
    NotActive,
    Unrouted,
    PkeysNotHeld,
    TwoMasters,
    // Those above mean that the subnet is not up.
    PkeyTableFull,
    PartitionPolicy,
    Unenforced,
    Flapping,
    ForeignManager,
    PolicyDiffers,
    QosPolicyDiffers,
    LinkSettings,
    Virtualization,
    AdaptiveRouting,
    RefusedSetting,
    Planes,
    LacksMKey,
    LidNotHonored,
}

impl Kind {
    pub fn keeps_subnet_down(self) -> bool {
        self <= Kind::TwoMasters
    }
}

/// One thing that is wrong with the subnet, as the log and `rsmctl status` show it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub kind: Kind,
    /// Safe to print.
    pub message: String,
    /// What the administrator can do about it.
    pub action: &'static str,
    /// Both ends of each cable concerned.
    pub ports: Vec<PortId>,
}

/// Runs the checks over one snapshot. Each method adds the problems of one subject.
struct Finder<'a> {
    snapshot: &'a Snapshot,
    fabric: &'a Fabric,
    found: Vec<Problem>,
    /// Ports and nodes whose trouble has a cause already, so that its effects are not listed too.
    explained: BTreeSet<PortId>,
}

/// Lists a snapshot's problems, worst first. `me` is this manager, if it takes part in the election.
pub fn find(snapshot: &Snapshot, me: Option<&Claim>) -> Vec<Problem> {
    let mut finder = Finder { snapshot, fabric: &snapshot.fabric, found: Vec::new(), explained: BTreeSet::new() };
    finder.obstacles();
    finder.failures();
    if let Some(plan) = &snapshot.plan {
        finder.lids(plan);
        finder.partitions(plan);
        finder.enforcement();
        finder.routes(plan);
        finder.link_settings();
        finder.link_rates(plan);
        finder.refused_settings();
    }
    finder.links();
    finder.managers(me);
    finder.virtualization();
    finder.planes();
    finder.adaptive_routing();
    finder.found.sort();
    finder.found
}

impl Finder<'_> {
    fn add(&mut self, kind: Kind, ports: &[PortId], message: String, action: &'static str) {
        let ports: Vec<PortId> = ports.iter().flat_map(|&id| [Some(id), self.fabric.peer(id)]).flatten().collect();
        if kind.keeps_subnet_down() {
            self.explained.extend(&ports);
        }
        self.found.push(Problem { kind, message, action, ports });
    }

    fn is_failing(&self, node: Guid) -> bool {
        self.snapshot.failures.contains_key(&node)
    }

    fn duplicate(&mut self, guid: Guid, newcomer: PortId, original: PortId) {
        let first = self.fabric.cable_label(original);
        let second = self.fabric.cable_label(newcomer);
        let message = format!("GUID {guid} answers on two cables: {first} is kept, and {second} is left in Init");
        self.add(Kind::DuplicateGuid, &[newcomer, original], message, "Give one of the two devices a GUID of its own.");
    }

    fn obstacles(&mut self) {
        for (id, _, port) in self.fabric.ports() {
            let what = match port.obstacle.as_deref() {
                None if id.port == PortNum::MANAGEMENT || self.is_failing(id.node) => continue,
                None if !port.is_read() => {
                    let message = format!("{} has not answered yet", self.fabric.label(id));
                    self.add(Kind::SilentPort, &[id], message, "Check its firmware and M_Key if that goes on.");
                    continue;
                }
                None if port.peer.is_none() && port.info.state.is_up() => "nothing has been found yet",
                None => continue,
                Some(&Obstacle::Duplicate { guid, original }) => {
                    self.duplicate(guid, id, original);
                    continue;
                }
                Some(Obstacle::Silent) => "nothing answers",
                Some(Obstacle::Unusable) => "no usable node answers",
            };
            let mut message = format!("the link of {} is up, but {what} at its far end", self.fabric.label(id));
            if self.snapshot.carries_host_routes(id) {
                message += "; routes to hosts elsewhere lead there, so it is a switch, and traffic still crosses it";
            }
            self.add(Kind::SilentPort, &[id], message, "Check that device's driver, firmware and M_Key.");
        }
    }

    fn failures(&mut self) {
        let snapshot = self.snapshot;
        let mut unasked = snapshot.behind_silent_switches();
        unasked.retain(|guid, _| snapshot.failures.get(guid).is_none_or(|failure| failure.fault.is_silence()));
        for (&guid, failure) in snapshot.failures.iter().filter(|(guid, _)| !unasked.contains_key(guid)) {
            let ports: Vec<PortId> =
                self.fabric.node(guid).iter().flat_map(|n| n.end_ports()).map(|(id, _)| id).collect();
            let mut message = format!("{}: {failure}", self.fabric.node_label(guid));
            let is_crossed = self.fabric.switch(guid).is_some() && snapshot.is_crossed_by_traffic(guid);
            message += match (snapshot.avoid.distrusted.contains(&guid), is_crossed) {
                (true, true) => {
                    "; routes go round it where they can, but some traffic still crosses it, and its \
                     outdated table may lose that"
                }
                (true, false) => "; routes go round it",
                (false, true) if failure.fault.is_silence() => {
                    "; traffic still crosses it, by the tables that it last held"
                }
                (false, _) => "",
            };
            let behind = unasked.values().filter(|&&switch| switch == guid).count();
            if behind > 0 {
                message += &format!("; it is the only way to {}, whose state is not known", count(behind, "node"));
            }
            let action = "Check its firmware and M_Key, or restart it. rsm keeps trying.";
            self.add(Kind::FailingNode, &ports, message, action);
        }
    }

    fn lids(&mut self, plan: &Plan) {
        let lids = &plan.lids;
        for &(newcomer, original) in &lids.duplicates {
            self.duplicate(self.fabric.port(original).map_or(Guid(0), |port| port.guid), newcomer, original);
        }
        if !lids.unserved.is_empty() {
            let needed = count(lids.needed, "LID");
            let left_out = count(lids.unserved.len(), "port");
            let message =
                format!("the subnet needs {needed} and has only {}: there is none for {left_out}", lids.limit);
            self.add(Kind::OutOfLids, &lids.unserved, message, "Lower the LMC, or split the fabric into subnets.");
        }
        let mut passed_over = Vec::new();
        for (id, _, port) in self.fabric.end_ports() {
            if let (Some(&wanted), Some((given, _))) = (plan.config.subnet.guid2lid.get(&port.guid), lids.of(id))
                && wanted != given
            {
                passed_over.push((id, wanted, given));
            }
        }
        if let Some(&(first, wanted, given)) = passed_over.first() {
            let number = count(passed_over.len(), "port");
            let example = self.fabric.label(first);
            let message = format!("guid2lid is not followed on {number}: {example} has LID {given}, not {wanted}");
            let ports: Vec<PortId> = passed_over.iter().map(|port| port.0).collect();
            let action =
                "Give each port a range of its own that is aligned to the LMC and fits every switch, and reload.";
            self.add(Kind::LidNotHonored, &ports, message, action);
        }
    }

    fn partitions(&mut self, plan: &Plan) {
        let fabric = self.fabric;
        let members = &plan.members;
        for (id, node, port) in fabric.ports().filter(|(id, ..)| !self.snapshot.failures.contains_key(&id.node)) {
            let Some(table) = pkey_table(fabric, members, &self.snapshot.config.policy, (id, node, port)) else {
                continue;
            };
            if port.pkeys.as_deref() != Some(&*table) && port.is_active() {
                let message = format!("{} does not hold the P_Keys that the policy gives it", fabric.label(id));
                self.add(Kind::PkeysNotHeld, &[id], message, "Run `rsmctl sweep`.");
            }
            let keys = members.of(if node.is_end_port(id.port) { id } else { port.peer.unwrap_or(id) });
            let keys = keys.iter().flat_map(|keys| &keys.keys);
            let missing: Vec<_> = keys.filter(|key| !table.contains(key) && !table.contains(&key.full())).collect();
            // A provisional policy leaves keys out on purpose.
            if let Some(first) = missing.first()
                && !self.snapshot.config.policy.is_provisional
            {
                let label = fabric.label(id);
                let capacity = node.pkey_capacity(id.port);
                let left_out = count(missing.len(), "partition");
                let message =
                    format!("the P_Key table of {label} holds {capacity}, which leaves out {left_out}, from {first}");
                self.add(Kind::PkeyTableFull, &[id], message, "Put this port in fewer partitions.");
            }
        }
        for &(id, holder, other) in &members.index0_clashes {
            let message =
                format!("{holder} and {other} both claim index 0 of {}, and {holder} has it", fabric.label(id));
            self.add(Kind::PartitionPolicy, &[id], message, "Leave the port in only one partition that has indx0.");
        }
        for &(id, first, second) in &members.exclusive_clashes {
            let message = format!(
                "{} is in both {first} and {second}, which are exclusive, so it gets neither",
                fabric.label(id)
            );
            self.add(Kind::PartitionPolicy, &[id], message, "Take the port or its switch port out of one of them.");
        }
        for name in &members.ambiguous {
            let message =
                format!("several switches are called `{}`, so no port joins a partition by it", printable(name));
            self.add(Kind::PartitionPolicy, &[], message, "Name the switch by its GUID in the policy.");
        }
    }

    fn enforcement(&mut self) {
        let fabric = self.fabric;
        let policy = &self.snapshot.config.policy;
        if policy.enforcement == Enforcement::Off || policy.partitions.len() < 2 {
            return;
        }
        let checks = |port: &Port| port.info.partition_enforcement_inbound || port.info.partition_enforcement_outbound;
        let faced = fabric
            .end_ports()
            .filter(|(_, node, port)| node.is_host() && port.is_active())
            .filter_map(|(_, _, port)| port.peer);
        let open: Vec<PortId> =
            faced.filter(|&id| fabric.switch(id.node).is_some() && !fabric.port(id).is_some_and(checks)).collect();
        if let Some(&first) = open.first() {
            let ports = count(open.len(), "switch port");
            let example = fabric.label(first);
            let message = format!("P_Key enforcement did not take on {ports}, such as {example}");
            self.add(Kind::Unenforced, &open, message, "There, only the hosts' own adapters keep partitions apart.");
        }
    }

    fn routes(&mut self, plan: &Plan) {
        let fabric = self.fabric;
        if let Some(error) = &plan.routing_error {
            let action = "Use the `auto` routing engine, or allow a fallback to it.";
            self.explained.extend(fabric.ports().map(|(id, ..)| id));
            return self.add(
                Kind::Unrouted,
                &[],
                format!("no routes were sent: {}", printable(&error.to_string())),
                action,
            );
        }
        let stale = fabric.switches().filter(|(node, switch)| {
            !self.is_failing(node.guid()) && !plan.table(node.guid()).is_some_and(|table| switch.holds(table))
        });
        let stale: Vec<PortId> = stale.map(|(node, _)| PortId::new(node.guid(), PortNum::MANAGEMENT)).collect();
        if let Some(first) = stale.first() {
            let switches = count(stale.len(), "switch");
            let example = fabric.node_label(first.node);
            let message = format!("the planned routes are not on {switches}, such as {example}");
            self.add(Kind::Unrouted, &stale, message, "See the log for why.");
        }
    }

    fn links(&mut self) {
        let fabric = self.fabric;
        let avoid = &self.snapshot.avoid;
        let state = |id| fabric.port(id).map(|port| port.info.state);
        for (id, node, port) in fabric.ports().filter(|(_, _, port)| port.info.state.is_up() && !port.is_active()) {
            let peer = port.peer.unwrap_or(id);
            let is_explained = self.explained.contains(&id) || self.is_failing(id.node) || self.is_failing(peer.node);
            if !is_explained && !node.is_base_port0(id.port) {
                let states = format!("{} and {}", port.info.state, state(peer).unwrap_or(port.info.state));
                let message = format!("{} is not Active: its ends are {states}", fabric.cable_label(id));
                self.add(Kind::NotActive, &[id], message, "Check that a master is running, and see its log.");
            }
        }
        for &cable in &avoid.held {
            let reason = if avoid.held_for_errors.contains(&cable) { "keeps reporting errors" } else { "is flapping" };
            let message = format!("{} {reason}, and is held out of routing", fabric.cable_label(cable));
            self.add(
                Kind::Flapping,
                &[cable],
                message,
                "Reseat or replace the cable. `rsmctl port release` ends the hold.",
            );
        }
    }

    /// Judged by what the ports say, and not by what they were sent.
    fn link_settings(&mut self) {
        let fabric = self.fabric;
        let config = &self.snapshot.config;
        let wanted = |near: &Port, far: &Port| {
            // With no setting, any number of VLs will do that both ends have.
            let vls =
                config.ports.configured_vls().map_or(near.info.operational_vls, |limit| near.vls_with(far, limit));
            (near.mtu_with(far, config.subnet.max_mtu), vls)
        };
        let held = |port: &Port| (port.info.neighbor_mtu, port.info.operational_vls);
        let differing = fabric.ports().filter_map(|(id, _, near)| {
            let peer = near.peer.filter(|&peer| id < peer && near.is_active())?;
            let far = fabric.port(peer).filter(|far| far.is_active())?;
            let odd = [near, far].map(held).into_iter().find(|&held| held != wanted(near, far))?;
            let refuses = |port: &Port| {
                port.refused.contains(OptionalSetting::NeighborMtu)
                    || port.refused.contains(OptionalSetting::OperationalVls)
            };
            let is_explained = self.is_failing(id.node) || self.is_failing(peer.node) || refuses(near) || refuses(far);
            (!is_explained).then(|| (id, odd, wanted(near, far)))
        });
        let differing: Vec<_> = differing.collect();
        if let Some(&(first, held, wanted)) = differing.first() {
            let links = count(differing.len(), "link");
            let example = fabric.cable_label(first);
            let [held, wanted] =
                [held, wanted].map(|(mtu, vls)| format!("MTU {mtu} and {}", count(data_vls(vls), "VL")));
            let message = format!("the settings are not in force on {links}: {example} has {held}, not {wanted}");
            let ports: Vec<PortId> = differing.iter().map(|link| link.0).collect();
            let action = "A link takes them when it next comes up. `rsmctl port reset` does that now.";
            self.add(Kind::LinkSettings, &ports, message, action);
        }
    }

    fn link_rates(&mut self, plan: &Plan) {
        let cables = program::links_past_their_limits(Context { fabric: self.fabric, plan });
        if let Some(&first) = cables.first() {
            let links = count(cables.len(), "link");
            let example = self.fabric.cable_label(first);
            let message = format!("the forced widths and speeds are not in force on {links}, such as {example}");
            let action = "A link takes them when it next comes up. `rsmctl port reset` does that now.";
            self.add(Kind::LinkSettings, &cables, message, action);
        }
    }

    fn refused_settings(&mut self) {
        let mut refusing = BTreeMap::<OptionalSetting, Vec<PortId>>::new();
        for (id, _, port) in self.fabric.ports().filter(|(_, _, port)| !port.refused.is_empty()) {
            for setting in port.refused.iter() {
                refusing.entry(setting).or_default().push(id);
            }
        }
        for (setting, ports) in refusing {
            let number = count(ports.len(), "port");
            let message = format!("{number} did not take {setting}, such as {}", self.fabric.label(ports[0]));
            self.add(Kind::RefusedSetting, &ports, message, setting.advice());
        }
    }

    fn planes(&mut self) {
        for node in self.fabric.nodes().filter(|node| node.has_planes()) {
            let ports: Vec<PortId> = node.ports().map(|(id, _)| id).collect();
            let name = self.fabric.node_label(node.guid());
            let message = format!("ports of {name} share one port GUID, as planes do, and planes are not supported");
            let action = "rsm leaves that node's links as they are. Keep NVIDIA's manager if you need them brought up.";
            self.add(Kind::Planes, &ports, message, action);
        }
    }

    fn adaptive_routing(&mut self) {
        let adaptive = self.fabric.switches().filter(|(_, switch)| switch.routes_adaptively);
        let ports: Vec<PortId> = adaptive.map(|(node, _)| PortId::new(node.guid(), PortNum::MANAGEMENT)).collect();
        if let Some(first) = ports.first() {
            let switches = count(ports.len(), "switch");
            let example = self.fabric.node_label(first.node);
            let message =
                format!("rsm does not program adaptive routing, which is on in {switches}, such as {example}");
            let action =
                "rsm routes statically, so bandwidth may fall under load. Keep NVIDIA's manager if you rely on it.";
            self.add(Kind::AdaptiveRouting, &ports, message, action);
        }
    }

    fn managers(&mut self, me: Option<&Claim>) {
        let heard = self.snapshot.peers.iter().filter_map(|peer| Some((peer.port, peer.claim?)));
        let everyone = me.map(|me| (self.fabric.local, *me)).into_iter().chain(heard);
        let masters: Vec<PortId> =
            everyone.filter(|(_, claim)| claim.info.state == SmState::Master).map(|(id, _)| id).collect();
        if masters.len() > 1 {
            let names = masters.iter().map(|&id| self.fabric.label(id)).collect::<Vec<_>>().join(" and ");
            self.add(
                Kind::TwoMasters,
                &masters,
                format!("{names} each act as master"),
                "Give them one SM_Key, or stop one.",
            );
        }
        if let Some(me) = me {
            self.lacking_m_keys();
            self.differing_managers(me);
        }
    }

    fn lacking_m_keys(&mut self) {
        for peer in self.snapshot.peers.iter().filter(|peer| peer.lacks_m_key) {
            let name = self.fabric.label(peer.port);
            let message = match peer.claim {
                Some(_) => format!("the manager on {name} lacks the M_Key in force, so it could not take over"),
                None => format!("the manager on {name} does not answer to the M_Key in force, and may lack it"),
            };
            self.add(Kind::LacksMKey, &[peer.port], message, "Give every manager the same M_Key, and reload.");
        }
    }

    /// Finds the managers whose SM_Key, partitions or QoS policy are not this one's.
    fn differing_managers(&mut self, me: &Claim) {
        for peer in self.snapshot.peers.iter().filter(|peer| !peer.lacks_m_key) {
            let Some(claim) = peer.claim else { continue };
            let id = peer.port;
            let name = self.fabric.label(id);
            if !me.trusts(&claim) {
                let message = format!("the manager on {name} has another SM_Key, and is ignored");
                self.add(Kind::ForeignManager, &[id], message, "Give every manager the same SM_Key.");
            } else if me.hello.zip(claim.hello).is_some_and(|(mine, theirs)| mine.is_at_odds_with(&theirs)) {
                let message =
                    format!("the manager on {name} has different partitions, so a failover would change them");
                self.add(
                    Kind::PolicyDiffers,
                    &[id],
                    message,
                    "Give every manager the same partition file and [policy] settings, and reload.",
                );
            }
            if me.trusts(&claim)
                && let Some((mine, theirs)) = me.hello.zip(claim.hello)
                && mine.qos_digest != theirs.qos_digest
            {
                let what = if theirs.qos_digest == 0 { "no" } else { "another" };
                let message = format!("the manager on {name} has {what} QoS policy, so a failover could change SLs");
                self.add(Kind::QosPolicyDiffers, &[id], message, "Give every manager the same QoS policy, and reload.");
            }
        }
    }

    fn virtualization(&mut self) {
        let virtualized = self.fabric.end_ports().filter(|(_, node, port)| node.is_host() && port.has_virtualization());
        let ports: Vec<PortId> = virtualized.map(|(id, ..)| id).collect();
        if let Some(&first) = ports.first() {
            let number = count(ports.len(), "port");
            let example = self.fabric.label(first);
            let message =
                format!("rsm does not program virtualization, which is offered by {number}, such as {example}");
            self.add(
                Kind::Virtualization,
                &ports,
                message,
                "Virtual functions stay down under rsm. Keep NVIDIA's manager if you use them.",
            );
        }
    }
}

/// How many VLs a code of OperationalVLs stands for.
pub fn data_vls(code: u8) -> usize {
    [0, 1, 2, 4, 8].get(usize::from(code)).copied().unwrap_or(15)
}
