//! Requests on the control socket, and the lists of hosts in them.

use std::collections::BTreeSet;

use mad_wire::{Guid, Mtu, PKey};
use rsm_text::hostlist;
use sm_api::{Edit, File, Membership, PortAction, Request, decode_request, encode_request};
use sm_config::Config;
use sm_daemon::Store;

use crate::lab::{Manager, ring, simulate, wait};
use crate::{Inputs, Used};

/// One on each line. The manager has no configuration file, so an edit stays in its memory.
pub fn requests(input: &[u8]) -> Used {
    let requests: Vec<_> = input.split(|&byte| byte == b'\n').flat_map(decode_request).take(6).collect();
    if requests.is_empty() {
        return None;
    }
    simulate(async {
        let sim = ring();
        let manager = Manager::start(&sim, Config::default(), Store::default());
        manager.daemon.history.keep_in(sm_daemon::history::Place::Memory);
        wait(0.1).await;
        for request in requests {
            let _ = manager.ask(request).await;
        }
        manager.assert_alive().await;
        assert!(sim.violations().is_empty(), "{:?}", sim.violations()[0]);
    });
    Some(())
}

pub fn seeds() -> Inputs {
    use Request::*;
    use sm_api::Attribute::*;
    let from = || "node00001".to_owned();
    let to = || "node00002 mlx5_0".to_owned();
    let file = |text: &str| File { name: "file".into(), text: text.into() };
    let name = "a".to_owned();
    let membership = Membership::Limited;
    let pkey = Some(PKey(2));
    let mtu = Some(Mtu::B4096);
    let members = vec!["node0000[0-1]".into(), "sw002/1-2".into(), "0x77".into()];
    let add = Edit::Add { name: name.clone(), members, membership, pkey, mtu, ipoib: true, exclusive: true };
    let port = |action| Port { port: "sw001/2".into(), action, force: false };
    let since = Some(sm_api::Moment::Ago(std::time::Duration::from_secs(60)));
    let scope = sm_api::Scope {
        since,
        until: Some(sm_api::Moment::At(1 << 42)),
        hosts: None,
        node: Some("sw00[0-1]/2".into()),
    };
    let filter =
        sm_api::EventFilter { scope: scope.clone(), kinds: vec!["port".into()], severity: None, last: 2, after: None };
    let mut stories = vec![
        vec![
            Drain { target: "sw001".into(), reason: Some("a fan".into()), force: true },
            Release { target: "sw001/[1-2,3]".into(), reason: None },
            Forget { target: "sw002/1-3".into(), reason: None },
            Status,
        ],
        vec![port(PortAction::Reset), Timeline(scope), FindEvents(filter)],
        vec![Managers, Topology, PerfHosts, Events { after: 1, wait: true }],
        vec![
            port(PortAction::Drain),
            Path { from: from(), to: to(), traffic: Default::default() },
            port(PortAction::Release),
        ],
        vec![port(PortAction::Disable), port(PortAction::Enable), Sweep { reroute: true }],
        vec![
            Servers { list: Some("node0000[0-1]".into()) },
            Job { hosts: "node0000[0-2]".into() },
            TopAmong { ports: vec![(Guid(1), mad_wire::PortNum(1))], rows: 2 },
        ],
        vec![Capture { full: false, anonymize: true }, BurnInPairs { ports: Some(vec![Guid(7)]) }, CableCounters],
        vec![port(PortAction::Reset), Reload, Handover],
        vec![Plan { without: vec!["sw001/3".into(), "sw002".into()], engines: Some("ftree,updn".into()) }],
        vec![PartitionsDiff(file("a=1, ipoib, indx0, mtu=5, rate=17 : ALL_CAS, SELF=full ;"))],
        vec![PartitionsEdit(Edit::Apply(file("partition = [{ name = 'a', pkey = 1, full = ['sw001/1'] }]")))],
        vec![
            PartitionsEdit(add),
            Why { from: from(), to: to() },
            PartitionsEdit(Edit::Remove { name, members: vec![from()] }),
        ],
        vec![
            PartitionsEdit(Edit::Apply(file("a=1 : ; b=2 : ;"))),
            PartitionsEdit(Edit::Exclusive { name: "a".into(), exclusive: true }),
            PartitionsEdit(Edit::Move {
                from: "Default".into(),
                to: "a".into(),
                members: vec![from()],
                membership: None,
            }),
            PartitionsDryRun(Edit::Restore { number: 2 }),
            PartitionsHistory { last: 2, about: Some(from()) },
            HandoverRisks,
        ],
        vec![
            Poll { name: Some("sw000/1".into()), since: std::time::Duration::from_secs(2) },
            Counters { name: Some("2".into()), errors_only: false, from: Guid(0) },
            Top { rows: 2 },
        ],
    ];
    let attributes = [NodeInfo, PortInfo, SwitchInfo, Pkeys, Lft];
    stories.extend(attributes.map(|attribute| vec![Attribute { attribute, name: "sw001".into() }]));
    stories.iter().map(|requests| requests.iter().flat_map(encode_request).collect()).collect()
}

pub fn hosts(input: &[u8]) -> Used {
    let names = hostlist::expand(std::str::from_utf8(input).ok()?).ok()?;
    let is_plain = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let plain: BTreeSet<String> = names.iter().take(500).filter(is_plain).cloned().collect();
    let list = hostlist::compress(plain.iter().map(String::as_str));
    assert_eq!(BTreeSet::from_iter(hostlist::expand(&list).unwrap()), plain, "{list}");
    Some(())
}

pub fn host_seeds() -> Inputs {
    ["node[01-16,20],login1", "r[1-2]c[8-11]-ib\r\nn18446744073709551615"].map(Vec::from).into()
}
