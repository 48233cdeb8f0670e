//! The ports that a check covers, and which of them belong together.

use std::collections::BTreeSet;

use mad_wire::Guid;

use crate::finding::{Finding, Severity};
use crate::group::group;
use crate::host_info::HostInfos;
use crate::inventory::{LinkLayer, Port};
use crate::measure::Selection;

/// One port of one host. The rest of the check names it by its index in the list that [`usable`] gives.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub host: String,
    pub port: Port,
}

impl Endpoint {
    /// `node01 mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{} {}", self.host, self.port.name())
    }

    /// What a subnet manager knows it by.
    pub fn guid(&self) -> Option<Guid> {
        match self.port.link_layer {
            LinkLayer::InfiniBand => self.port.gids.first().map(|entry| entry.gid.guid()),
            LinkLayer::Ethernet => None,
        }
    }

    /// In whole Gb/s, and 0 if unknown.
    pub fn rate(&self) -> u32 {
        self.port.data_gbps().unwrap_or_default() as u32
    }

    /// Traffic between a port and itself never reaches the cable. One host may have been listed under two names.
    pub fn is_same_port(&self, other: &Endpoint) -> bool {
        self.name() == other.name() || (!self.port.gids.is_empty() && self.port.gids == other.port.gids)
    }

    pub fn selection(&self) -> (&str, Selection) {
        (&self.host, Selection { device: Some(self.port.name()), ..Selection::default() })
    }
}

/// The usable ports, in the order of their hosts, and a finding for those left out. Ethernet ports beside InfiniBand
/// ones are mostly for management, so they are taken only if `named`.
pub fn usable(host_infos: &HostInfos, named: bool) -> (Vec<Endpoint>, Option<Finding>) {
    let ports =
        || host_infos.iter().flat_map(|(host, info)| info.iter().flat_map(|s| &s.ports).map(move |p| (host, p)));
    let infiniband =
        !named && ports().any(|(_, port)| port.link_layer == LinkLayer::InfiniBand && port.state != "DOWN");
    let working = ports().filter(|(_, port)| port.is_active() && port.verbs_error.is_none());
    let endpoints = working.map(|(host, port)| Endpoint { host: host.clone(), port: port.clone() });
    let (left, taken): (Vec<_>, _) = endpoints.partition(|e| infiniband && e.port.link_layer == LinkLayer::Ethernet);
    let note = (!left.is_empty()).then(|| {
        let message = format!("{} not measured", rsm_text::count(left.len(), "Ethernet port"));
        Finding::new(Severity::Note, "not_measured", message, "Name them with -d.")
            .about(left.iter().map(Endpoint::name))
    });
    (taken, note)
}

/// Sets of endpoints that should reach each other. A host's adapters may be on separate fabrics, so ports of one name
/// go together. Those whose name no other host has are pooled, and a last one joins the largest set.
pub fn rails(endpoints: &[Endpoint]) -> Vec<Vec<usize>> {
    let mut all = Vec::new();
    for layer in group(endpoints.iter().enumerate().map(|(index, end)| (end.port.link_layer, index))).into_values() {
        let by_name = group(layer.into_iter().map(|index| (endpoints[index].port.name(), index)));
        let (mut rails, single): (Vec<_>, Vec<_>) = by_name.into_values().partition(|rail| rail.len() > 1);
        let mut pool = single.concat();
        pool.sort_unstable();
        match rails.iter_mut().min_by_key(|rail| std::cmp::Reverse(rail.len())) {
            Some(largest) if pool.len() == 1 => largest.append(&mut pool),
            _ if pool.is_empty() => {}
            _ => rails.push(pool),
        }
        all.append(&mut rails);
    }
    all
}

/// Pairs every endpoint of a rail, which must be sorted by leaf switch. Partners are half the rail apart, so their
/// traffic crosses the spines unless one leaf holds most of the hosts.
pub fn pairs(rail: &[usize]) -> Vec<(usize, usize)> {
    let half = rail.len() / 2;
    (0..rail.len().div_ceil(2)).map(|index| (rail[index], rail[index + half])).collect()
}

/// Gives [`pairs`], and more pairs for the ports whose partners there are all slower. A slower partner cannot show that
/// a port reaches its full rate.
pub fn pairs_at_full_rate(rail: &[usize], endpoints: &[Endpoint]) -> Vec<(usize, usize)> {
    let mut all = pairs(rail);
    let rate = |index: usize| endpoints[index].rate();
    let ends = all.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
    let proven: BTreeSet<_> = ends.filter(|&(own, other)| rate(other) >= rate(own)).map(|pair| pair.0).collect();
    for equals in group(rail.iter().map(|&index| (rate(index), index))).into_values() {
        all.extend(
            pairs(&equals).into_iter().filter(|&(a, b)| a != b && !(proven.contains(&a) && proven.contains(&b))),
        );
    }
    all
}
