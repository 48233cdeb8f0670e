//! Judging a subnet by what its devices hold, whoever programmed them.
//!
//! The checks cover each part of the fabric that has a manager. With no manager they cover the parts that have had a
//! transport, and failing that everything. So what is cut off does not count against the rest.

use std::collections::BTreeMap;

use mad_wire::{Lid, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::device::{Fabric, PortId};
use crate::forward::{PacketKind, Stop};
use crate::world::World;
use crate::{PortRef, Sim};

const DATA: PacketKind = PacketKind::Data(None);

/// End ports that links and switches join. A host joins nothing, since it does not forward.
struct Island<'a> {
    fabric: &'a Fabric,
    /// Each one's port 0.
    switches: Vec<PortId>,
    /// The ports of adapters and routers.
    hosts: Vec<PortId>,
}

type Check = fn(&Island) -> Result<(), String>;

impl World {
    fn islands(&self) -> Vec<Island<'_>> {
        let fabric = &self.fabric;
        let mut seeds: Vec<PortId> = self.clients.values().filter(|c| c.is_sm).map(|client| client.port).collect();
        if seeds.is_empty() {
            seeds.clone_from(&self.attached);
        }
        if seeds.is_empty() {
            seeds = fabric.port_ids().filter(|&port| fabric[port].peer().is_some()).collect();
        }
        let mut seen = vec![false; fabric.ports.len()];
        let explore = |seed: PortId| {
            let mut island = Island { fabric, switches: Vec::new(), hosts: Vec::new() };
            let mut next = vec![seed];
            while let Some(end) = next.pop().map(|port| fabric.end_port(port)) {
                if std::mem::replace(&mut seen[end.0 as usize], true) {
                    continue;
                }
                if fabric.node_of(end).is_switch() {
                    island.switches.push(end);
                    next.extend(fabric.node_of(end).ports().filter_map(|port| fabric[port].peer()));
                } else {
                    island.hosts.push(end);
                    next.extend(fabric[end].peer());
                }
            }
            island.switches.sort_by_key(|port| port.0);
            island.hosts.sort_by_key(|port| port.0);
            island
        };
        seeds.into_iter().map(explore).filter(|island| island.end_ports().next().is_some()).collect()
    }
}

impl Fabric {
    fn explain(&self, from: PortId, to: PortId, lid: Lid, (at, stop): (PortId, Stop)) -> String {
        let why = match stop {
            Stop::NoRoute => "there is no route at",
            Stop::LinkDown => "the link is down at",
            Stop::NotActive => "the port is not Active at",
            Stop::WrongPort => "the route ends at",
            Stop::Loop => "there is a forwarding loop through",
            Stop::Partition => "the P_Key is refused at",
        };
        format!("{} does not reach {} (LID {lid}): {why} {}", self.name(from), self.name(to), self.name(at))
    }

    fn lids(&self, port: PortId) -> impl Iterator<Item = Lid> + use<> {
        self[port].info.lid.range(self[port].info.lmc)
    }

    /// The next switch for `lid`: the port that the packet leaves `switch` by, and that switch's port 0.
    fn next_switch(&self, switch: PortId, lid: Lid) -> Option<(PortId, PortId)> {
        let out = self.forward(switch, lid, PacketKind::Smp).ok()??;
        let peer = self[out].peer().filter(|&peer| self.node_of(peer).is_switch())?;
        Some((out, self.end_port(peer)))
    }
}

/// Which walk along a route has last passed each node. Walks are numbered, so that no marks need to be cleared.
struct Marks {
    stamps: Vec<u64>,
    stamp: u64,
}

impl Marks {
    fn new(fabric: &Fabric) -> Marks {
        Marks { stamps: vec![0; fabric.nodes.len()], stamp: 0 }
    }

    /// Starts a walk, and gives its stamp.
    fn start(&mut self) -> u64 {
        self.stamp += 1;
        self.stamp
    }

    /// Marks the port's node, unless a walk from `since` on has done so; then gives that walk's stamp.
    fn visit(&mut self, fabric: &Fabric, port: PortId, since: u64) -> Option<u64> {
        let stamp = &mut self.stamps[fabric[port].node.0 as usize];
        if *stamp >= since {
            return Some(*stamp);
        }
        *stamp = self.stamp;
        None
    }
}

impl Island<'_> {
    fn end_ports(&self) -> impl Iterator<Item = PortId> {
        self.hosts.iter().chain(&self.switches).copied()
    }

    /// One of `hosts` for each switch that has any: the others' packets go the same way.
    fn one_per_switch(&self, hosts: impl Iterator<Item = PortId>) -> Vec<PortId> {
        let mut seen = FxHashSet::default();
        hosts.filter(|&host| self.fabric[host].peer().is_some_and(|peer| seen.insert(self.fabric[peer].node))).collect()
    }

    fn active(&self) -> Result<(), String> {
        let fabric = self.fabric;
        let of_switches = self.switches.iter().flat_map(|&switch| fabric.node_of(switch).ports());
        let mut ports = self.hosts.iter().copied().chain(of_switches);
        match ports.find(|&port| fabric[port].info.state.is_up() && !fabric[port].is_active()) {
            Some(port) => Err(format!("{} is in {}, not Active", fabric.name(port), fabric[port].info.state)),
            None => Ok(()),
        }
    }

    fn lids(&self) -> Result<(), String> {
        let fabric = self.fabric;
        let mut owners = FxHashMap::default();
        for port in self.end_ports().filter(|&port| fabric[port].info.state.is_up()) {
            let info = &fabric[port].info;
            if !info.lid.is_unicast() || info.lid.0.trailing_zeros() < info.lmc.into() {
                return Err(format!("{} has LID {} with LMC {}", fabric.name(port), info.lid, info.lmc));
            }
            if let Some((lid, other)) = fabric.lids(port).find_map(|lid| Some((lid, owners.insert(lid, port)?))) {
                return Err(format!("{} and {} both have LID {lid}", fabric.name(other), fabric.name(port)));
            }
        }
        Ok(())
    }

    fn reach(&self) -> Result<(), String> {
        let fabric = self.fabric;
        for &host in self.hosts.iter().filter(|&&host| fabric[host].peer().is_some()) {
            fabric.cross(host, DATA).map_err(|(at, _)| format!("{} is not Active", fabric.name(at)))?;
        }
        let hosts = self.one_per_switch(self.hosts.iter().copied());
        let everyone: Vec<PortId> = hosts.iter().chain(&self.switches).copied().collect();
        let mut marks = Marks::new(fabric);
        for to in self.end_ports() {
            let sources = if fabric.node_of(to).is_switch() { &hosts } else { &everyone };
            for lid in fabric.lids(to) {
                let since = marks.start();
                for &from in sources {
                    self.follow(from, to, lid, &mut marks, since)
                        .map_err(|stop| fabric.explain(from, to, lid, stop))?;
                }
            }
        }
        Ok(())
    }

    fn virtual_lids(&self) -> Result<(), String> {
        let fabric = self.fabric;
        let mut sources = self.one_per_switch(self.hosts.iter().copied());
        sources.extend(&self.switches);
        let mut marks = Marks::new(fabric);
        for &to in &self.hosts {
            for &lid in &fabric[to].virtual_lids {
                if let Some(other) = self.end_ports().find(|&other| other != to && fabric[other].owns(lid)) {
                    let [other, to] = [other, to].map(|port| fabric.name(port));
                    return Err(format!("{other} and a virtual function of {to} both have LID {lid}"));
                }
                let since = marks.start();
                for &from in &sources {
                    self.follow(from, to, lid, &mut marks, since)
                        .map_err(|stop| fabric.explain(from, to, lid, stop))?;
                }
            }
        }
        Ok(())
    }

    /// Follows `lid` until it arrives, or meets the way of an earlier walk that did.
    fn follow(&self, from: PortId, to: PortId, lid: Lid, marks: &mut Marks, since: u64) -> Result<(), (PortId, Stop)> {
        let fabric = self.fabric;
        let walk = marks.start();
        let mut at = fabric[from].peer().unwrap_or(from);
        if from == to && !fabric.node_of(at).is_switch() {
            return Ok(());
        }
        while let Some(out) = fabric.forward(at, lid, DATA)? {
            match marks.visit(fabric, at, since) {
                Some(stamp) if stamp == walk => return Err((out, Stop::Loop)),
                Some(_) => return Ok(()),
                None => at = fabric.cross(out, DATA)?,
            }
        }
        if fabric.end_port(at) == to { Ok(()) } else { Err((at, Stop::WrongPort)) }
    }

    fn loops(&self) -> Result<(), String> {
        let fabric = self.fabric;
        let mut marks = Marks::new(self.fabric);
        let tops = self.switches.iter().filter_map(|&switch| fabric.node_of(switch).switch.as_ref());
        for lid in (1..=tops.map(|switch| switch.info.linear_fdb_top.0).max().unwrap_or(0)).map(Lid) {
            let since = marks.start();
            for mut at in self.switches.iter().copied() {
                let walk = marks.start();
                while let Some((out, next)) = fabric.next_switch(at, lid) {
                    // A link that is not Active carries no data, so it closes no loop.
                    match marks.visit(fabric, at, since) {
                        Some(stamp) if stamp == walk => {
                            return Err(format!("LID {lid} has a forwarding loop through {}", fabric.name(out)));
                        }
                        None if fabric.cross(out, DATA).is_ok() => at = next,
                        _ => break,
                    }
                }
            }
        }
        Ok(())
    }

    /// For each port of a switch, the ports of the next switch that host-to-host packets go on to wait for.
    fn dependencies(&self) -> Vec<Vec<PortId>> {
        let fabric = self.fabric;
        let hosts = || self.hosts.iter().copied().filter(|&host| !fabric.node_of(host).spec.is_aggregation_node());
        let leaves = self.one_per_switch(hosts());
        let mut waits = vec![Vec::new(); fabric.ports.len()];
        let mut marks = Marks::new(fabric);
        for lid in hosts().flat_map(|host| fabric.lids(host)) {
            let since = marks.start();
            for mut at in leaves.iter().filter_map(|&host| fabric[host].peer()) {
                let mut held: Option<PortId> = None;
                while let Some((out, next)) = fabric.next_switch(at, lid) {
                    if let Some(waits) = held.map(|held| &mut waits[held.0 as usize]).filter(|w| !w.contains(&out)) {
                        waits.push(out);
                    }
                    if marks.visit(fabric, at, since).is_some() {
                        break;
                    }
                    at = next;
                    held = Some(out);
                }
            }
        }
        waits
    }

    fn credit_loops(&self) -> Result<(), String> {
        let mut waits = self.dependencies();
        let mut on_path = vec![false; waits.len()];
        // A search that uses up each edge as it goes: a port with none left leads to no cycle.
        for start in self.fabric.port_ids() {
            let mut path = vec![start];
            while let Some(&port) = path.last() {
                on_path[port.0 as usize] = true;
                match waits[port.0 as usize].pop() {
                    Some(next) if on_path[next.0 as usize] => {
                        let cycle = path.iter().skip_while(|&&port| port != next).chain([&next]);
                        let names: Vec<String> = cycle.map(|&port| self.fabric.name(port)).collect();
                        return Err(format!("there is a credit loop: {}", names.join(" -> ")));
                    }
                    Some(next) => path.push(next),
                    None => {
                        on_path[port.0 as usize] = false;
                        path.pop();
                    }
                }
            }
        }
        Ok(())
    }
}

impl Sim {
    /// All of the checks below, but for that of virtual LIDs. The error describes the first fault.
    pub fn check(&self) -> Result<(), String> {
        self.judge(&[|i| i.active(), |i| i.lids(), |i| i.reach(), |i| i.loops(), |i| i.credit_loops()])
    }

    /// Every port whose link is up is Active, and so is every port 0.
    pub fn check_active(&self) -> Result<(), String> {
        self.judge(&[|island| island.active()])
    }

    /// Every end port has LIDs of its own.
    pub fn check_lids(&self) -> Result<(), String> {
        self.judge(&[|island| island.lids()])
    }

    /// Every end port reaches each LID of every host, and every host each switch, over Active links.
    pub fn check_reach(&self) -> Result<(), String> {
        self.judge(&[|island| island.reach()])
    }

    /// No LID goes round in a circle of Active links. A LID may lack a route, so this can hold during a sweep.
    pub fn check_loops(&self) -> Result<(), String> {
        self.judge(&[|island| island.loops()])
    }

    /// Traffic between hosts, other than aggregation nodes, cannot deadlock on one VL.
    pub fn check_credit_loops(&self) -> Result<(), String> {
        self.judge(&[|island| island.credit_loops()])
    }

    /// No other port has the LID of a virtual function, and every end port reaches it. This is not part of
    /// [`Sim::check`], since a manager cannot learn of such a LID once the live tables have lost it.
    pub fn check_virtual_lids(&self) -> Result<(), String> {
        self.judge(&[|island| island.virtual_lids()])
    }

    fn judge(&self, checks: &[Check]) -> Result<(), String> {
        let world = self.lock();
        for island in world.islands() {
            for check in checks {
                check(&island)?;
            }
        }
        Ok(())
    }

    /// The ports that data from `from` to the base LID of `to` leaves by. Any port of a switch stands for its port 0.
    pub fn route(&self, from: PortRef, to: PortRef) -> Result<Vec<PortRef>, String> {
        self.route_with(from, to, 0)
    }

    /// The same for the LID that is `path_bits` above the base.
    pub fn route_with(&self, from: PortRef, to: PortRef, path_bits: u8) -> Result<Vec<PortRef>, String> {
        let fabric = &self.lock().fabric;
        let [from, to] = [from, to].map(|port| fabric.end_port(fabric.port_id(port)));
        let lid = Lid(fabric[to].info.lid.0.saturating_add(path_bits.into()));
        let mut hops = Vec::new();
        match fabric.walk(from, lid, DATA, |out| hops.push(fabric.port_ref(out))) {
            Ok(at) if fabric.end_port(at) == to => Ok(hops),
            Ok(at) => Err(fabric.explain(from, to, lid, (at, Stop::WrongPort))),
            Err(stop) => Err(fabric.explain(from, to, lid, stop)),
        }
    }

    /// How many copies each end port gets of one packet from `sender` to `mlid`. A loop in the tree is an error.
    pub fn multicast(&self, sender: PortRef, mlid: Lid) -> Result<BTreeMap<PortRef, usize>, String> {
        let fabric = &self.lock().fabric;
        let sender = fabric.end_port(fabric.port_id(sender));
        let first = if fabric[sender].number == PortNum::MANAGEMENT { Ok(sender) } else { fabric.cross(sender, DATA) };
        // Each copy on its way: the port that it comes in by, and how many switches it has passed.
        let mut copies: Vec<(PortId, usize)> = first.into_iter().map(|port| (port, 0)).collect();
        let mut path = Vec::new();
        let mut delivered = BTreeMap::new();
        while let Some((at, depth)) = copies.pop() {
            let node = fabric.node_of(at);
            let mut deliver = |port| *delivered.entry(fabric.port_ref(port)).or_default() += 1;
            let Some(switch) = &node.switch else {
                deliver(at);
                continue;
            };
            path.truncate(depth);
            if path.contains(&at) {
                return Err(format!("{mlid} has a forwarding loop through {}", fabric.name(at)));
            }
            path.push(at);
            for out in switch.fan_out(mlid).into_iter().filter_map(|port| node.port(port)).filter(|&out| out != at) {
                if fabric[out].number == PortNum::MANAGEMENT {
                    deliver(out);
                }
                copies.extend(fabric.cross(out, DATA).map(|peer| (peer, depth + 1)));
            }
        }
        Ok(delivered)
    }
}
