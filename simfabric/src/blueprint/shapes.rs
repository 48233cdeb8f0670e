//! Fabrics by size. The trees have the names, GUIDs and cabling that `topogen` gives them, so that one partition file
//! serves both.

use std::ops::RangeInclusive;
use std::path::Path;

use mad_wire::Guid;
use mad_wire::smp::NodeType;
use rand_mt::Mt;
use rsm_text::Diagnostic;
use rustc_hash::FxHashSet;

use super::{Blueprint, HOST_OUI, NodeSpec, PortRef, SWITCH_OUI};

pub(super) const SHAPES: &str = "give a file that ibnetdiscover wrote, or one of fat-tree:K, leaf-spine:K, rails:UNITS:SERVERS:RAILS, ring:N and random:N[:SEED]";

/// `None` if `spec` is meant as a file.
pub(super) fn build(spec: &str) -> Option<Result<Blueprint, Diagnostic>> {
    let (name, size) = spec.split_once(':').unwrap_or((spec, ""));
    let name = name.to_ascii_lowercase();
    let known = ["fat-tree", "leaf-spine", "rails", "ring", "random"].contains(&name.as_str());
    if !known || size.is_empty() && Path::new(spec).exists() {
        return None;
    }
    let number = |text: &str, what: &str, range: RangeInclusive<u32>, step: u32| {
        text.parse().ok().filter(|n: &u32| range.contains(n) && n.is_multiple_of(step)).ok_or_else(|| {
            let even = if step == 2 { "an even" } else { "a" };
            let low = range.start();
            let high = range.end();
            Diagnostic::error(format!("cannot build `{spec}`"))
                .help(format!("give {what}, {even} number from {low} to {high}, as in {name}:8"))
        })
    };
    let ports = "the ports of a switch";
    let switches = "the number of switches";
    Some(match name.as_str() {
        "fat-tree" => number(size, ports, 2..=64, 2).map(fat_tree),
        "leaf-spine" => number(size, ports, 2..=254, 2).map(leaf_spine),
        "rails" => match size.split(':').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[units @ 1..=127, servers @ 2..=126, count @ 1..=16]) if units * count <= 127 => {
                Ok(rails(units, servers, count))
            }
            _ => Err(Diagnostic::error(format!("cannot build `{spec}`")).help(
                "give the units, 2 to 126 servers in each, and 1 to 16 rails, as in rails:2:8:4. The units times the \
                 rails are the leaves, of which there may be 127",
            )),
        },
        "ring" => number(size, switches, 1..=4096, 1).map(ring),
        _ => {
            let (size, seed) = size.split_once(':').unwrap_or((size, "1"));
            let seed = seed.parse().map_err(|_| {
                Diagnostic::error(format!("cannot build `{spec}`")).help("the seed is a number, as in random:8:42")
            });
            number(size, switches, 1..=4096, 1).and_then(|size| Ok(random(size, seed?)))
        }
    })
}

struct Builder {
    blueprint: Blueprint,
    /// The generator and seed of Python's `random.Random(1)`.
    random: Mt,
    used: FxHashSet<u64>,
    hosts: usize,
}

impl Builder {
    fn new() -> Builder {
        Builder { blueprint: Blueprint::default(), random: Mt::new_with_key([1]), used: FxHashSet::default(), hosts: 0 }
    }

    fn node(&mut self, kind: NodeType, oui: u64, name: &str) -> usize {
        let guid = loop {
            let guid = oui << 40 | u64::from(self.random.next_u32() & !15);
            if self.used.insert(guid) {
                break Guid(guid);
            }
        };
        self.blueprint.nodes.push(NodeSpec::new(kind, guid, name, 0));
        self.blueprint.nodes.len() - 1
    }

    fn switch(&mut self, name: String, hosts: u32) -> usize {
        let switch = self.node(NodeType::Switch, SWITCH_OUI, &name);
        for _ in 0..hosts {
            let host = self.node(NodeType::Ca, HOST_OUI, &format!("node{:05} mlx5_0", self.hosts));
            self.hosts += 1;
            self.cable(switch, host);
        }
        switch
    }

    fn cable(&mut self, a: usize, b: usize) {
        let [a, b] = [a, b].map(|index| {
            let node = &mut self.blueprint.nodes[index];
            node.ports += 1;
            PortRef::new(node.guid, node.ports)
        });
        self.blueprint.cable_ports(a, b);
    }

    fn ring(&mut self, switches: u32, hosts: u32) -> Vec<usize> {
        let ring: Vec<usize> = (0..switches).map(|i| self.switch(format!("sw{i:03}"), hosts)).collect();
        for (&a, &b) in ring.iter().zip(ring.iter().cycle().skip(1)).filter(|(a, b)| a != b) {
            self.cable(a, b);
        }
        ring
    }

    /// Puts the hosts first, and gives every switch `radix` ports.
    fn finish(mut self, radix: u32) -> Blueprint {
        self.blueprint.nodes.sort_by_key(|node| node.kind == NodeType::Switch);
        for switch in self.blueprint.nodes[self.hosts..].iter_mut() {
            switch.ports = radix as u8;
        }
        self.blueprint
    }
}

fn leaf_spine(radix: u32) -> Blueprint {
    let mut builder = Builder::new();
    let leaves: Vec<usize> = (0..radix).map(|i| builder.switch(format!("leaf{i:03}"), radix / 2)).collect();
    for i in 0..radix / 2 {
        let spine = builder.switch(format!("spine{i:03}"), 0);
        for &leaf in leaves.iter() {
            builder.cable(leaf, spine);
        }
    }
    builder.finish(radix)
}

fn fat_tree(radix: u32) -> Blueprint {
    let mut builder = Builder::new();
    let half = radix / 2;
    let cores: Vec<Vec<usize>> =
        (0..half).map(|i| (0..half).map(|j| builder.switch(format!("core{i:02}-{j:02}"), 0)).collect()).collect();
    for pod in 0..radix {
        let leaves: Vec<usize> = (0..half).map(|i| builder.switch(format!("leaf{pod:02}-{i:02}"), half)).collect();
        for (i, cores) in cores.iter().enumerate() {
            let spine = builder.switch(format!("spine{pod:02}-{i:02}"), 0);
            for &peer in leaves.iter().chain(cores) {
                builder.cable(spine, peer);
            }
        }
    }
    builder.finish(radix)
}

/// Each server has one adapter on each leaf of its unit, and each leaf has two cables to each spine.
fn rails(units: u32, servers: u32, count: u32) -> Blueprint {
    let mut builder = Builder::new();
    let leaves: Vec<usize> =
        (0..units * count).map(|i| builder.switch(format!("unit{}-rail{}", i / count, i % count), 0)).collect();
    for server in 0..units * servers {
        for rail in 0..count {
            let adapter = builder.node(NodeType::Ca, HOST_OUI, &format!("gpu{server:03} mlx5_{rail}"));
            builder.hosts += 1;
            builder.cable(leaves[(server / servers * count + rail) as usize], adapter);
        }
    }
    for i in 0..servers / 2 {
        let spine = builder.switch(format!("spine{i:02}"), 0);
        for &leaf in &leaves {
            builder.cable(leaf, spine);
            builder.cable(leaf, spine);
        }
    }
    builder.finish((servers + servers / 2 * 2).max(2 * units * count))
}

fn ring(switches: u32) -> Blueprint {
    let mut builder = Builder::new();
    builder.ring(switches, 1);
    builder.finish(8)
}

/// A ring with two hosts on each switch, and about two chords from each.
fn random(switches: u32, seed: u64) -> Blueprint {
    let mut builder = Builder::new();
    let mut stubs = builder.ring(switches, 2).repeat(2);
    fastrand::Rng::with_seed(seed).shuffle(&mut stubs);
    for pair in stubs.chunks_exact(2).filter(|pair| pair[0] != pair[1]) {
        builder.cable(pair[0], pair[1]);
    }
    builder.finish(8)
}
