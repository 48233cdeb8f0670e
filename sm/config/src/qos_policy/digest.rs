//! A number that stands for what a QoS policy says.

use std::collections::HashMap;
use std::sync::Arc;

use super::{PortGroup, QosLevel, QosPolicy, Ranges};
use crate::digest::Digest;

impl QosPolicy {
    /// What managers compare. Comments, spelling, the names of groups and levels, and whatever no rule uses do not
    /// count. It is never 0, which stands for no policy.
    pub fn digest(&self) -> u32 {
        let groups: Vec<u64> = self.groups.iter().map(group).collect();
        let mut digest = Digest::default();
        // Thousands of rules may share a level that has thousands of P_Keys.
        let mut levels = HashMap::new();
        digest.number(level(&self.default));
        for rule in &self.rules {
            for positions in [&rule.sources, &rule.destinations] {
                let mut named: Vec<u64> = positions.iter().map(|&position| groups[position]).collect();
                named.sort_unstable();
                named.dedup();
                digest.number(named.len() as u64);
                for group in named {
                    digest.number(group);
                }
            }
            for numbers in [&rule.service_ids, &rule.classes, &rule.pkeys] {
                ranges(&mut digest, numbers);
            }
            digest.number(*levels.entry(Arc::as_ptr(&rule.level)).or_insert_with(|| level(&rule.level)));
        }
        ((digest.0 >> 32) as u32 ^ digest.0 as u32).max(1)
    }
}

fn ranges(digest: &mut Digest, numbers: &Ranges) {
    digest.number(numbers.as_slice().len() as u64);
    for range in numbers.as_slice() {
        digest.number(*range.start());
        digest.number(*range.end());
    }
}

fn level(level: &QosLevel) -> u64 {
    let mut digest = Digest::default();
    let mtu = level.mtu_limit.map_or(0, |mtu| mtu.0);
    let rate = level.rate_limit.map_or(0, |rate| rate.0);
    digest.bytes(&[level.sl, mtu, rate, level.packet_life.unwrap_or(u8::MAX)]);
    ranges(&mut digest, &level.pkeys);
    digest.0
}

fn group(group: &PortGroup) -> u64 {
    let mut digest = Digest::default();
    digest.bytes(&[group.has_cas, group.has_switches, group.has_routers, group.has_manager].map(u8::from));
    ranges(&mut digest, &group.guids);
    ranges(&mut digest, &group.pkeys);
    // No port has the number 0, so it sets a partition's name apart.
    let ports = group.port_names.iter().map(|(node, port)| (node, port.0));
    for (name, port) in ports.chain(group.partitions.iter().map(|name| (name, 0))) {
        digest.number(name.len() as u64);
        digest.bytes(name.as_bytes());
        digest.bytes(&[port]);
    }
    digest.0
}
