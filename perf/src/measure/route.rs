//! Choosing the two ports, GIDs, P_Keys and the MTU of a run, from what each end offers.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::net::IpAddr;

use mad_wire::{Lid, Mtu, PKey};
use serde::{Deserialize, Serialize};

use super::offer::Offer;
use super::spec::Spec;
use crate::error::{Error, Result};
use crate::inventory::{GidEntry, LinkLayer};
use crate::output::size;
use crate::verbs::Verb;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub device: String,
    pub port: u8,
    pub lid: Lid,
    pub gid: GidEntry,
    pub pkey: PKey,
    pub pkey_index: u16,
    /// For rdma_cm.
    pub address: Option<IpAddr>,
}

impl Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}, ", self.device, self.port)?;
        match self.lid {
            Lid::UNASSIGNED => write!(f, "{}", self.gid),
            lid => write!(f, "LID {lid}, P_Key {}", self.pkey),
        }
    }
}

/// How the two ends of a run reach each other. The server chooses it and sends it to the client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub client: End,
    pub server: End,
    pub link_layer: LinkLayer,
    /// In bytes.
    pub mtu: u16,
    /// Whether packets carry a GRH.
    pub grh: bool,
    pub outstanding_reads: u8,
    pub notes: Vec<String>,
}

/// The best route, or why the likeliest pair of ports has none.
pub fn choose(spec: &Spec, clients: &[Offer], servers: &[Offer]) -> Result<Route> {
    let pairs = clients.iter().flat_map(|client| servers.iter().map(move |server| [client, server]));
    let mut pairs: Vec<_> = pairs.filter(|[a, b]| a.port.link_layer == b.port.link_layer).collect();
    // InfiniBand comes first even so: a host's name usually leads to a management port, which may also do RoCE.
    pairs.sort_by_cached_key(|&[a, b]| {
        let mbps = [a, b].map(|offer| (offer.port.data_gbps().unwrap_or(0.0) * 1e3) as u64);
        let dialled = [a, b].iter().filter(|offer| offer.addresses().any(|own| Some(own) == offer.dialled)).count();
        let closeness = best_gids([a, b]).map(|gids| closeness([a, b], gids));
        let likeness = (a.port.sm_lid == b.port.sm_lid, mbps[0].min(mbps[1]));
        (a.port.link_layer, Reverse((dialled, closeness, likeness, a.port.name() == b.port.name())))
    });
    let mut routes = pairs.into_iter().map(|pair| between(spec, pair));
    let first = routes.next().ok_or_else(|| {
        Error::Unreachable("one end has only InfiniBand ports and the other only Ethernet; see -d".into())
    })?;
    // Falling back on another kind of network would measure something that was not asked for.
    let infiniband =
        [clients, servers].iter().all(|end| end.iter().any(|o| o.port.link_layer == LinkLayer::InfiniBand));
    first.or_else(|error| routes.flatten().find(|r| !infiniband || r.link_layer == LinkLayer::InfiniBand).ok_or(error))
}

/// Orders pairs of GIDs. InfiniBand's all rank alike.
fn closeness(offers: [&Offer; 2], [a, b]: [&GidEntry; 2]) -> impl Ord + use<> {
    (offers[0].port.link_layer == LinkLayer::Ethernet).then(|| {
        let dialled = offers.iter().zip([a, b]).filter(|(offer, gid)| offer.dialled == Some(gid.address())).count();
        // Past a /24 or a /64, shared bits say nothing more about being on one network.
        let shared_bits = (a.gid.0 ^ b.gid.0).leading_zeros().min(if a.address().is_ipv4() { 120 } else { 64 });
        (a.roce_version, !a.is_link_local(), dialled, a.address().is_ipv4(), shared_bits)
    })
}

fn best_gids(offers: [&Offer; 2]) -> Option<[&GidEntry; 2]> {
    let ethernet = offers[0].port.link_layer == LinkLayer::Ethernet;
    let kind = |gid: &GidEntry| ethernet.then(|| (gid.roce_version, gid.address().is_ipv4(), gid.is_link_local()));
    let pairs = offers[0].port.gids.iter().flat_map(|a| offers[1].port.gids.iter().map(move |b| [a, b]));
    pairs.filter(|[a, b]| kind(a) == kind(b)).min_by_key(|&gids| Reverse(closeness(offers, gids)))
}

fn list<T: Display>(items: impl Iterator<Item = T>) -> String {
    let items: Vec<_> = items.take(8).map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

fn pkeys(wanted: Option<PKey>, offers: [&Offer; 2]) -> Result<[(u16, PKey); 2]> {
    let [ours, theirs] = offers.map(|offer| &offer.port.pkeys);
    let pairs = ours.iter().flat_map(|&a| theirs.iter().map(move |&b| [a, b]));
    let mut usable = pairs.filter(|[a, b]| a.1.reaches(b.1) && wanted.is_none_or(|key| key.base() == a.1.base()));
    usable.next().ok_or_else(|| {
        let what = wanted.map_or("any partition".into(), |key| format!("partition {}", key.base()));
        let [ours, theirs] = [ours, theirs].map(|table| list(table.iter().map(|entry| entry.1)));
        Error::Unreachable(format!(
            "the ports cannot talk in {what}: both must be members, and one a full member. The client holds {ours} \
             and the server {theirs}. See `rsmctl partitions why`"
        ))
    })
}

fn between(spec: &Spec, offers: [&Offer; 2]) -> Result<Route> {
    let [client, server] = offers;
    let link_layer = client.port.link_layer;
    let gids = best_gids(offers).ok_or_else(|| {
        let [ours, theirs] = offers.map(|offer| list(offer.port.gids.iter()));
        Error::Unreachable(format!(
            "no two GIDs have the same RoCE version and IP version. The client offers {ours} and the server {theirs}"
        ))
    })?;
    let routed = link_layer == LinkLayer::InfiniBand && gids[0].gid.prefix() != gids[1].gid.prefix();
    if routed && !spec.rdma_cm {
        return Err(Error::Unreachable("the ports have different subnet prefixes. Through a router, use -R".into()));
    }
    let keys = pkeys(spec.pkey, offers)?;
    let [ours, theirs] = offers.map(|offer| offer.abilities);
    if spec.test.verb() == Verb::Atomic && !(ours.atomics && theirs.atomics) {
        return Err(Error::Failed("one of the adapters cannot do atomics".into()));
    }
    let largest = ours.largest_message.min(theirs.largest_message);
    if spec.largest() > largest {
        return Err(Error::Failed(format!("the adapters carry messages of up to {}; lower -s", size(largest.into()))));
    }

    let mut notes = Vec::new();
    let mtu = ours.mtu.min(theirs.mtu).min(spec.mtu.unwrap_or(Mtu::B4096));
    if spec.mtu.map_or(ours.mtu != theirs.mtu, |wanted| wanted != mtu) {
        notes.push(format!("the client's MTU is {} and the server's {}, so the run uses {mtu}", ours.mtu, theirs.mtu));
    }
    if spec.pkey.is_none() && keys.iter().any(|key| key.0 != 0) {
        notes.push(format!("the P_Keys at index 0 cannot talk, so the run uses partition {}", keys[0].1.base()));
    }
    let end = |side: usize| {
        let offer = offers[side];
        let gid = gids[side];
        let (pkey_index, pkey) = keys[side];
        let address = match link_layer {
            LinkLayer::Ethernet if gid.is_link_local() => None,
            LinkLayer::Ethernet => Some(gid.address()),
            LinkLayer::InfiniBand => offer.ipoib.iter().find(|(key, _)| key.base() == pkey.base()).map(|own| own.1),
        };
        if spec.rdma_cm && address.is_none() {
            return Err(Error::Unreachable(format!(
                "rdma_cm needs an IP address, and the {}'s {} has none in partition {}. Give it one, or leave out -R",
                ["client", "server"][side],
                offer.port.name(),
                pkey.base()
            )));
        }
        let device = offer.port.device.clone();
        let port = offer.port.port;
        let lid = offer.port.lid;
        Ok(End { device, port, lid, gid: gid.clone(), pkey, pkey_index, address })
    };
    let asked = client.gid_given || server.gid_given || spec.traffic_class.is_some();
    Ok(Route {
        client: end(0)?,
        server: end(1)?,
        link_layer,
        mtu: mtu.bytes().ok_or_else(|| Error::Failed(format!("a port's MTU is {mtu}")))?,
        grh: link_layer == LinkLayer::Ethernet || ours.grh_required || theirs.grh_required || routed || asked,
        outstanding_reads: ours.reads.min(theirs.reads),
        notes,
    })
}
