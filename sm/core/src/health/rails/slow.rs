//! Links that are slower than those of the same rail in similar servers.
//!
//! Comparing the links of one switch misses a leaf whose links are all slow, and excuses a link that runs on two lanes.

use std::collections::BTreeMap;

use rsm_text::count;
use rustc_hash::FxHashMap;

use crate::fabric::{Fabric, PortId};
use crate::health::diagnosis::Diagnosis;
use crate::health::finding::servers;
use crate::health::links::{Rate, model};
use crate::health::{Finding, Kind, Severity};
use crate::rails::{Plug, Slot, Unit};

const ACTION: &str = "Compare the enabled widths and speeds of both ends with those of the other rails (`rsmctl smquery \
                      portinfo`), and check the cable's rating.";

/// Links are alike if they join the same two models, from the same slot of the same design of server.
fn similarity<'a>(fabric: &Fabric, unit: &Unit, plug: &Plug<'a>) -> impl std::hash::Hash + Eq + use<'a> {
    let slot: Slot<'a> = plug.slot;
    (unit.design, slot, [plug.id, plug.far].map(|end| fabric.node(end.node).map(model)))
}

pub(super) fn check(diagnosis: &mut Diagnosis, units: &[Unit]) {
    let fabric = diagnosis.fabric;
    let mut rates = FxHashMap::<_, Vec<Rate>>::default();
    for unit in units {
        for plug in unit.servers.iter().flat_map(|server| &server.plugs) {
            rates.entry(similarity(fabric, unit, plug)).or_default().extend(Rate::active(fabric, plug.id));
        }
    }
    for alike in rates.values_mut() {
        alike.sort_by_key(|rate| rate.mbps);
    }
    for unit in units {
        // By leaf and rate, so that a leaf with many slow links is one finding.
        let mut slow = BTreeMap::<_, Vec<(&str, &Plug, String)>>::new();
        for server in &unit.servers {
            let fastest = server.plugs.iter().filter_map(|plug| Some(Rate::active(fabric, plug.id)?.mbps)).max();
            for plug in server.plugs.iter().filter(|plug| !diagnosis.is_blamed(plug.id)) {
                let alike = &rates[&similarity(fabric, unit, plug)];
                let (Some(active), Some(&usual)) = (Rate::active(fabric, plug.id), alike.get(alike.len() / 2)) else {
                    continue;
                };
                // A server whose links are all as slow may be meant so, as with split ports.
                if active.mbps < usual.mbps && Some(active.mbps) < fastest {
                    let faster = alike.len() - alike.partition_point(|rate| rate.mbps < usual.mbps);
                    let evidence =
                        format!("{active}, but {} runs at {usual} in {}", plug.slot, count(faster, "similar server"));
                    slow.entry((plug.far.node, active.mbps)).or_default().push((server.name, plug, evidence));
                }
            }
        }
        for ((leaf, _), links) in slow {
            let (_, first, evidence) = &links[0];
            if links.len() == 1 {
                diagnosis.blame(Kind::SlowLink, Severity::Warning, first.id, &format!("runs at {evidence}"), ACTION);
                continue;
            }
            let leaf = fabric.node_label(leaf);
            let names = servers(links.iter().map(|(name, ..)| *name));
            let message = format!("{} from {leaf} to {names} run at {evidence}", count(links.len(), "link"));
            let ports = diagnosis.ends(&links.iter().map(|(_, plug, _)| plug.id).collect::<Vec<PortId>>());
            let action = ACTION.into();
            diagnosis.push_cause(Finding { kind: Kind::SlowLink, severity: Severity::Warning, message, action, ports });
        }
    }
}
