//! The SL, MTU, rate and lifetime of paths in a takeover. Only the running master knows its own, so it is asked for a
//! sample of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::sa::PathRecord;
use mad_wire::{Lid, Mad, PKey, Packet};
use sm_api::{Changes, NotCompared, Subject};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::Plan;
use sm_core::sa::{AliasIndex, PortRules, Requester, RouteIndex, Traffic, answer_immediately};

use super::levels::{LARGEST_CLASS, Levels, describe, end_ports};
use super::sa::note;

const MOST_SAMPLES: usize = 1024;
/// rdma_cm's for Lustre, iSER, NVMe over Fabrics, RDS and NFS. They show a policy that the master has and rsm lacks.
const STORAGE_SERVICES: [u64; 5] = [0x106_03db, 0x106_0cbc, 0x106_1144, 0x106_48ca, 0x106_4e51];

/// One query for the running master.
pub struct Sample {
    pub request: Mad,
    ends: [PortId; 2],
    traffic: Traffic,
    /// What rsm's QoS policy would answer, if there is one.
    sl: Option<u8>,
}

/// A port that a query can be about.
struct Endpoint {
    id: PortId,
    lid: Lid,
    rules: PortRules,
}

/// The usual traffic between two hosts, and one query for each rule of the QoS policy.
pub(super) fn choose(fabric: &Fabric, plan: &Plan) -> Vec<Sample> {
    let levels = Levels::of(plan, fabric);
    let mut ports = Vec::new();
    for id in end_ports(fabric) {
        if let Some(port) = fabric.port(id).filter(|port| port.info.lid.is_unicast()) {
            ports.push(Endpoint { id, lid: port.info.lid, rules: levels.rules_of(fabric, id) });
        }
    }
    let mut queries = Vec::new();
    if let [from, to, ..] = &ports[..] {
        let none = Traffic::default();
        let ipoib = Traffic { pkey: Some(PKey::DEFAULT.full()), ..none };
        let storage = STORAGE_SERVICES.map(|id| Traffic { service_id: Some(id), ..ipoib });
        queries.extend([none, ipoib].into_iter().chain(storage).map(|traffic| (from, to, traffic)));
    }
    for (position, rule) in levels.rules().iter().enumerate().take(MOST_SAMPLES - queries.len()) {
        let Some(from) = ports.iter().find(|port| port.rules.is_source_of(position)) else { continue };
        let Some(to) = ports.iter().find(|port| port.id != from.id && port.rules.is_destination_of(position)) else {
            continue;
        };
        let traffic = Traffic {
            service_id: rule.service_ids.first(),
            qos_class: rule.classes.first().filter(|&class| class <= LARGEST_CLASS).map(|class| class as u16),
            pkey: rule.pkeys.first().map(|pkey| PKey(pkey as u16).full()),
        };
        let is_asked = queries.iter().any(|(a, b, asked)| a.id == from.id && b.id == to.id && *asked == traffic);
        if !is_asked {
            queries.push((from, to, traffic));
        }
    }
    let mut samples = Vec::new();
    for (from, to, traffic) in queries {
        let sl = levels.matcher.as_ref().map(|matcher| matcher.level(&from.rules, &to.rules, &traffic).sl);
        samples.push(Sample { request: traffic.request(from.lid, to.lid), ends: [from.id, to.id], traffic, sl });
    }
    samples
}

/// What rsm's SA would answer, over the links and routes as they are now. `None` if it would give no path between the
/// LIDs that the two ports have now.
fn own_answer(routes: &RouteIndex, sample: &Sample) -> Option<PathRecord> {
    let snapshot = routes.snapshot();
    let no_aliases = AliasIndex::default();
    let packet = Packet { address: snapshot.gsi_address(snapshot.lid(sample.ends[0])?), mad: sample.request.clone() };
    let requester = Requester::of(snapshot, &no_aliases, &packet)?;
    answer_immediately(&packet.mad, &requester, routes).ok().map(|reply| reply.attribute())
}

fn limits(path: &PathRecord) -> [(Subject, &'static str, String); 3] {
    [
        (Subject::Mtus, "MTU", path.mtu.to_string()),
        (Subject::Other, "rate", path.rate.to_string()),
        (Subject::Other, "packet lifetime", path.life.to_string()),
    ]
}

/// `after` has the plan of the takeover. `shown` are the samples that the master gave a path for.
pub(super) fn compare(after: Snapshot, plan: &Plan, shown: &[(Sample, PathRecord)], changes: &mut Changes) {
    let routes = RouteIndex::new(Arc::new(after));
    let mut alike = 0;
    let mut unanswered = 0;
    let mut listed = BTreeSet::new();
    for (sample, path) in shown {
        let paths = describe(&routes.snapshot().fabric, sample.ends, &sample.traffic);
        let partition = plan.config.policy.partitions.iter().find(|partition| partition.pkey == path.pkey.base());
        let sl = sample.sl.or(partition.map(|partition| partition.sl)).unwrap_or(0);
        note(changes, Subject::PathSls, format!("the SL of {paths}"), [path.sl, sl]);
        let Some(own) = own_answer(&routes, sample) else {
            unanswered += 1;
            continue;
        };
        alike += usize::from(sl == path.sl && limits(path) == limits(&own));
        for ((subject, name, held), (.., planned)) in limits(path).into_iter().zip(limits(&own)) {
            // One setting may change every path, and one example of it will do.
            if listed.insert((name, held.clone(), planned.clone())) {
                note(changes, subject, format!("the {name} of {paths}"), [held, planned]);
            }
        }
    }
    let terms = "the SLs, MTUs, rates and lifetimes";
    let mut reason = match shown.len() {
        0 => format!("{terms} that the running master gives paths"),
        asked => {
            format!("{terms} of paths beyond a sample of {asked} from the running master, of which {alike} would stay")
        }
    };
    if unanswered > 0 {
        reason +=
            &format!("; for {unanswered} of them rsm would have other LIDs or no path, so only the SL is compared");
    }
    let subjects = vec![Subject::PathSls, Subject::Mtus, Subject::Other];
    changes.not_compared.push(NotCompared { subjects, reason, ports: Vec::new() });
}
