//! QoS policies and prefix routes, and the paths that the SA gives under them.

use std::sync::Arc;

use mad_wire::sa::PathRecord;
use mad_wire::{Address, Gid, Guid, Lid, Mad, Method, PKey, Packet};
use rsm_text::Source;
use sm_config::{Config, parse_qos_policy};
use sm_core::Snapshot;
use sm_core::sa::{AliasIndex, Requester, RouteIndex, Traffic, answer_immediately};

use crate::lab::SUBNET;
use crate::{Inputs, Used, accepted, config, sample, show, text};

fn index_with(config: Config) -> RouteIndex {
    let mut snapshot = Snapshot::clone(&SUBNET);
    snapshot.config = Arc::new(config);
    RouteIndex::new(Arc::new(snapshot))
}

fn ask(routes: &RouteIndex, from: Lid, mad: Mad) -> Option<PathRecord> {
    let packet = Packet { address: Address::gsi(from), mad };
    let no_aliases = AliasIndex::default();
    let requester = Requester::of(routes.snapshot(), &no_aliases, &packet)?;
    answer_immediately(&packet.mad, &requester, routes).ok().map(|reply| reply.attribute())
}

/// A comment changes nothing, and each path has the SL of the rule that is said to decide it.
pub fn policy(input: &[u8]) -> Used {
    let source = text(input)?;
    let (policy, notes) = accepted(parse_qos_policy(&source, &SUBNET.config))?;
    show(&notes);
    let policy = Arc::new(policy?);
    let commented = Source::new("commented", &source.text.replace('\n', " # a remark\n"));
    assert_eq!(parse_qos_policy(&commented, &SUBNET.config).unwrap().0.unwrap().digest(), policy.digest());

    let routes = index_with(Config { qos_policy: Some(policy.clone()), ..Config::clone(&SUBNET.config) });
    let ports: Vec<_> = SUBNET.fabric.end_ports().map(|(id, _, port)| (id, port.info.lid)).collect();
    for (rule, pair) in policy.rules.iter().take(8).zip(ports.windows(2).cycle()) {
        let [(from, slid), (to, dlid)] = [pair[0], pair[1]];
        let traffic = Traffic {
            service_id: rule.service_ids.first(),
            qos_class: rule.classes.first().map(|class| class as u16 & 0xfff),
            pkey: rule.pkeys.first().map(|pkey| PKey(pkey as u16)),
        };
        let level = routes.qos_rule([from, to], &traffic).map_or(&policy.default, |rule| &rule.level);
        assert!(ask(&routes, slid, traffic.request(slid, dlid)).is_none_or(|path| path.sl == level.sl));
    }
    Some(())
}

pub fn policy_seeds() -> Inputs {
    let short =
        "qos-setup sl2vl-tables end-sl2vl-tables end-qos-setup\nqos-ulps default: 1 ipoib, pkey 2: 3 end-qos-ulps";
    vec![sample("sm/config/tests/data/qos-policy.conf"), short.into()]
}

/// A subnet with no router has no path to another, whatever the routes say.
pub fn prefix_routes(input: &[u8]) -> Used {
    let config = config::load("prefix_routes", &text(input)?.text)?.config;
    let prefix = config.sa.prefix_routes.first()?.prefix.unwrap_or(1);
    let slid = SUBNET.lid(SUBNET.fabric.local)?;
    let asked = PathRecord { slid, dgid: Gid::new(prefix, Guid(u64::MAX)), ..PathRecord::default() };
    let request = Mad::sa_request(Method::Get, PathRecord::SLID | PathRecord::DGID, &asked);
    assert_eq!(ask(&index_with(config), slid, request), None);
    Some(())
}

pub fn route_seeds() -> Inputs {
    vec!["# east\nfec0000000000002 0x0002c903000e0b72\n* *\n".into()]
}
