//! Fabrics to route: the shapes of `topogen` and a few more, files of `ibnetdiscover`, and damage to either.

use std::collections::BTreeMap;

use fastrand::Rng;
use mad_wire::{Guid, Lid, PortNum};
use sm_routing::{Endpoint, EndpointKind, Link, Switch, Topology};

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub guid: Guid,
    pub lid: Lid,
    pub present: bool,
    pub transit: bool,
    ports: u8,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub guid: Guid,
    pub lid: Lid,
    pub present: bool,
    pub kind: EndpointKind,
    pub at: (usize, u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Cable {
    pub ends: [(usize, u8); 2],
    pub present: bool,
    pub mbps: u32,
}

/// Everything that was ever installed. What is not `present` is left out of the topology.
#[derive(Clone, Debug)]
pub struct Fabric {
    pub switches: Vec<Node>,
    pub hosts: Vec<Host>,
    pub cables: Vec<Cable>,
    pub lmc: u8,
    pub rng: Rng,
    lids: u16,
}

impl Fabric {
    pub fn new(seed: u64) -> Fabric {
        Fabric {
            switches: Vec::new(),
            hosts: Vec::new(),
            cables: Vec::new(),
            lmc: 0,
            rng: Rng::with_seed(seed),
            lids: 0,
        }
    }

    /// As `topogen` takes it: `fat3 12 --cut 3`.
    pub fn shape(spec: &str, seed: u64) -> Fabric {
        let (shape, cut) = spec.split_once(" --cut ").unwrap_or((spec, "0"));
        let mut words = shape.split(' ');
        let name = words.next().unwrap();
        let mut fabric = Fabric::new(seed);
        match (name, &words.map(|size| size.parse().unwrap()).collect::<Vec<usize>>()[..]) {
            ("fat2", &[radix]) => fabric.tree(radix, radix / 2, radix / 2, 1),
            ("fat3", &[radix]) => fabric.fat3(radix, radix),
            ("fat3", &[radix, pods]) => fabric.fat3(radix, pods),
            ("tree", &[leaves, spines, hosts, parallel]) => fabric.tree(leaves, spines, hosts, parallel),
            ("rails", &[units, rails, hosts]) => fabric.rails(units, rails, hosts),
            ("dragonfly+", &[groups, size]) => fabric.dragonfly_plus(groups, size),
            ("chain", &[length, hosts]) => fabric.chain(length, hosts),
            ("dragonfly", &[a, p, h]) => fabric.dragonfly(a, p, h),
            ("torus", &[x, y, z, hosts]) => fabric.torus([x, y, z], hosts),
            ("random", &[n, degree, hosts]) => fabric.random(n, degree, hosts),
            _ => panic!("no such shape: {spec}"),
        }
        let mut order: Vec<usize> = (0..fabric.cables.len()).collect();
        fabric.rng.shuffle(&mut order);
        order.truncate((order.len() as f64 * cut.parse::<f64>().unwrap() / 100.0).round() as usize);
        for cable in order {
            fabric.cables[cable].present = false;
        }
        fabric.scatter_lids();
        fabric
    }

    /// Reads well-formed output of `ibnetdiscover`.
    pub fn parse(text: &str) -> Fabric {
        let mut fabric = Fabric::new(0);
        let mut index = BTreeMap::new();
        let mut lines = Vec::new();
        let hex = |digits: &str| Guid(u64::from_str_radix(digits, 16).unwrap());
        let guid = |id: &str| hex(&id[2..]);
        for record in text.split("\n\n") {
            let Some(title) = record.lines().find(|line| line.starts_with("Switch")) else { continue };
            let quoted: Vec<&str> = title.split('"').collect();
            let switch = fabric.switch(quoted[3], 0);
            fabric.switches[switch].guid = guid(quoted[1]);
            index.insert(quoted[1], switch);
            lines.extend(record.lines().filter(|line| line.starts_with('[')).map(|line| (switch, line)));
        }
        let number = |text: &str| text[1..].split([']', '[']).next().unwrap().parse::<u8>().unwrap();
        for (switch, line) in lines {
            let quoted: Vec<&str> = line.split('"').collect();
            let near = (switch, number(line));
            let far_port = number(quoted[2]);
            fabric.switches[switch].ports = fabric.switches[switch].ports.max(near.1);
            match index.get(quoted[1]).map(|&peer| (peer, far_port)) {
                Some(far) if near < far => {
                    fabric.cables.push(Cable { ends: [near, far], present: true, mbps: 100_000 })
                }
                Some(_) => {}
                None => {
                    let name = quoted[3].to_owned();
                    let guid = quoted[2].split(['(', ')']).nth(1).map_or(guid(quoted[1]), hex);
                    let kind =
                        if name.contains("Aggregation Node") { EndpointKind::Aggregation } else { EndpointKind::Host };
                    fabric.hosts.push(Host { name, guid, lid: Lid(0), present: true, kind, at: near });
                }
            }
        }
        fabric.scatter_lids();
        fabric
    }

    /// Numbers all ports in a random order, which is the worst for writes. Each gets room for `lmc`.
    pub fn scatter_lids(&mut self) {
        let switches = self.switches.iter_mut().map(|switch| &mut switch.lid);
        let mut lids: Vec<&mut Lid> = switches.chain(self.hosts.iter_mut().map(|host| &mut host.lid)).collect();
        self.rng.shuffle(&mut lids);
        self.lids = lids.len() as u16;
        for (number, lid) in (1..).zip(lids) {
            *lid = Lid(number << self.lmc);
        }
    }

    /// Numbers the ports switch by switch, as rsm does.
    pub fn give_lids_by_cabling(&mut self) {
        let guids: Vec<Guid> = self.switches.iter().map(|switch| switch.guid).collect();
        let switches = self.switches.iter_mut().map(|switch| ((switch.guid, 0), &mut switch.lid));
        let hosts = self.hosts.iter_mut().map(|host| ((guids[host.at.0], host.at.1), &mut host.lid));
        let by_place: BTreeMap<_, _> = switches.chain(hosts).collect();
        for (number, lid) in (1..).zip(by_place.into_values()) {
            *lid = Lid(number << self.lmc);
        }
    }

    pub fn with_lmc(mut self, lmc: u8) -> Fabric {
        self.lmc = lmc;
        self.scatter_lids();
        self
    }

    pub fn unused_lid(&mut self) -> Lid {
        self.lids += 1;
        Lid(self.lids << self.lmc)
    }

    pub fn free_port(&mut self, switch: usize) -> (usize, u8) {
        self.switches[switch].ports += 1;
        (switch, self.switches[switch].ports)
    }

    pub fn switch(&mut self, name: &str, hosts: usize) -> usize {
        let guid = Guid(self.rng.u64(..));
        let lid = self.unused_lid();
        self.switches.push(Node { name: name.into(), guid, lid, present: true, transit: true, ports: 0 });
        let switch = self.switches.len() - 1;
        for _ in 0..hosts {
            self.host(switch);
        }
        switch
    }

    pub fn host(&mut self, switch: usize) -> usize {
        let name = format!("node{:05}", self.hosts.len());
        let guid = Guid(self.rng.u64(..));
        let lid = self.unused_lid();
        let at = self.free_port(switch);
        self.hosts.push(Host { name, guid, lid, present: true, kind: EndpointKind::Host, at });
        self.hosts.len() - 1
    }

    pub fn cable(&mut self, a: usize, b: usize) -> usize {
        let ends = [self.free_port(a), self.free_port(b)];
        self.cables.push(Cable { ends, present: true, mbps: 100_000 });
        self.cables.len() - 1
    }

    pub fn named(&self, name: &str) -> usize {
        self.switches.iter().position(|switch| switch.name == name).unwrap()
    }

    pub fn between(&self, a: &str, b: &str) -> usize {
        let a = self.named(a);
        let b = self.named(b);
        self.cables.iter().position(|cable| [[a, b], [b, a]].contains(&cable.ends.map(|end| end.0))).unwrap()
    }

    /// The cables of a switch that are plugged in.
    pub fn cables_of(&self, switch: usize) -> Vec<usize> {
        let is_its = |cable: &Cable| cable.present && cable.ends.iter().any(|end| end.0 == switch);
        (0..self.cables.len()).filter(|&cable| is_its(&self.cables[cable])).collect()
    }

    pub fn ends_of(&self, cable: usize) -> [(Guid, u8); 2] {
        self.cables[cable].ends.map(|(switch, port)| (self.switches[switch].guid, port))
    }

    fn row(&mut self, prefix: &str, count: usize, hosts: usize) -> Vec<usize> {
        (0..count).map(|i| self.switch(&format!("{prefix}{i}"), hosts)).collect()
    }

    /// Two levels, with so many `parallel` cables from each leaf to each spine.
    fn tree(&mut self, leaves: usize, spines: usize, hosts: usize, parallel: usize) {
        let leaves = self.row("leaf", leaves, hosts).repeat(parallel);
        for spine in self.row("spine", spines, 0) {
            for &leaf in &leaves {
                self.cable(leaf, spine);
            }
        }
    }

    /// Each machine has one adapter on each leaf of its unit, so neighbours by name are on different leaves.
    fn rails(&mut self, units: usize, rails: usize, machines: usize) {
        self.tree(units * rails, machines, 0, 1);
        for unit in 0..units {
            for adapter in 0..machines * rails {
                self.host(unit * rails + adapter % rails);
            }
        }
    }

    /// Groups of two levels, with a cable from each spine to its like in each other group.
    fn dragonfly_plus(&mut self, groups: usize, size: usize) {
        let mut earlier: Vec<Vec<usize>> = Vec::new();
        for group in 0..groups {
            let leaves = self.row(&format!("leaf{group}-"), size, size);
            let spines = self.row(&format!("spine{group}-"), size, 0);
            for (plane, &spine) in spines.iter().enumerate() {
                let peers = leaves.iter().copied().chain(earlier.iter().map(|spines| spines[plane]));
                for peer in peers {
                    self.cable(spine, peer);
                }
            }
            earlier.push(spines);
        }
    }

    fn chain(&mut self, length: usize, hosts: usize) {
        for pair in self.row("sw", length, hosts).windows(2) {
            self.cable(pair[0], pair[1]);
        }
    }

    fn fat3(&mut self, radix: usize, pods: usize) {
        let half = radix / 2;
        let cores: Vec<_> = (0..half).map(|plane| self.row(&format!("core{plane}-"), half, 0)).collect();
        for pod in 0..pods {
            let leaves = self.row(&format!("leaf{pod}-"), half, half);
            for (spine, cores) in self.row(&format!("spine{pod}-"), half, 0).into_iter().zip(&cores) {
                for &peer in leaves.iter().chain(cores) {
                    self.cable(spine, peer);
                }
            }
        }
    }

    fn dragonfly(&mut self, a: usize, p: usize, h: usize) {
        let pairs = |n: usize| (0..n).flat_map(move |x| (x + 1..n).map(move |y| (x, y)));
        let groups: Vec<_> = (0..=a * h).map(|group| self.row(&format!("g{group}-"), a, p)).collect();
        for group in &groups {
            for (x, y) in pairs(a) {
                self.cable(group[x], group[y]);
            }
        }
        for (g, k) in pairs(groups.len()) {
            self.cable(groups[g][(k - 1) / h], groups[k][g / h]);
        }
    }

    fn torus(&mut self, size: [usize; 3], hosts: usize) {
        let all = self.row("t", size.iter().product(), hosts);
        for (size, step) in size.into_iter().zip([size[1] * size[2], size[2], 1]) {
            for &at in &all {
                let place = at / step % size;
                if size > 2 || place + 1 < size {
                    self.cable(at, at - place * step + (place + 1) % size * step);
                }
            }
        }
    }

    fn random(&mut self, count: usize, degree: usize, hosts: usize) {
        let ring = self.row("sw", count, hosts);
        for &at in &ring {
            self.cable(at, (at + 1) % count);
        }
        let mut stubs = ring.repeat(degree - 2);
        self.rng.shuffle(&mut stubs);
        for pair in stubs.chunks_exact(2).filter(|pair| pair[0] != pair[1]) {
            self.cable(pair[0], pair[1]);
        }
    }

    /// Without the switches that a manager on the first host cannot reach.
    pub fn seen_from_first_host(&self) -> Fabric {
        let mut seen = self.clone();
        for switch in &mut seen.switches {
            switch.present = false;
        }
        let mut open = vec![self.hosts[0].at.0];
        while let Some(at) = open.pop() {
            if self.switches[at].present && !std::mem::replace(&mut seen.switches[at].present, true) {
                open.extend(self.cables_of(at).into_iter().flat_map(|cable| self.cables[cable].ends.map(|end| end.0)));
            }
        }
        seen
    }

    pub fn topology(&self) -> Topology {
        let mut present: Vec<usize> = (0..self.switches.len()).filter(|&at| self.switches[at].present).collect();
        present.sort_by_key(|&at| self.switches[at].guid);
        let mut topology = Topology::default();
        let mut endpoints = Vec::new();
        let mut index = vec![None; self.switches.len()];
        for (switch, at) in (0..).zip(present) {
            let Node { ref name, guid, lid, transit, .. } = self.switches[at];
            index[at] = Some(switch);
            topology.switches.push(Switch { guid, links: Vec::new(), transit });
            let name = name.as_str().into();
            let kind = EndpointKind::Switch;
            endpoints.push(Endpoint { guid, node: guid, name, kind, lid, lmc: 0, switch, port: PortNum(0) });
        }
        for &Host { ref name, guid, lid, kind, at, .. } in self.hosts.iter().filter(|host| host.present) {
            let name = name.as_str().into();
            let lmc = self.lmc;
            let port = PortNum(at.1);
            endpoints.extend(index[at.0].map(|switch| Endpoint {
                guid,
                node: guid,
                name,
                kind,
                lid,
                lmc,
                switch,
                port,
            }));
        }
        for &Cable { ends: [a, b], mbps, .. } in self.cables.iter().filter(|cable| cable.present) {
            for (near, far) in [(a, b), (b, a)] {
                if let (Some(at), Some(peer)) = (index[near.0], index[far.0]) {
                    let link = Link { port: PortNum(near.1), peer, peer_port: PortNum(far.1), mbps };
                    topology.switches[at as usize].links.push(link);
                }
            }
        }
        for switch in &mut topology.switches {
            switch.links.sort_by_key(|link| link.port);
        }
        endpoints.sort_by_key(|endpoint| endpoint.node);
        topology.endpoints = endpoints.into();
        topology
    }
}
