//! PathRecords, and the SA under load and under nonsense.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{Failure, Timing};
use mad_wire::pma::ClassPortInfo;
use mad_wire::sa::{
    Components, InformInfo, JoinState, McMemberRecord, MultiPathRecord, NodeRecord, PathRecord as P, Selector,
};
use mad_wire::{Address, Class, Gid, Key, Lid, LinkSpeed, LinkWidth, Mad, Method, Mtu, PKey, Packet, Rate, Status};
use simfabric::Sim;
use sm_config::Config;
use sm_config::Membership::{Full, Limited};
use sm_core::Snapshot;
use sm_core::sa::{ATTRIBUTES, Requester, RouteIndex, answer_immediately};
use sm_daemon::{Mode, Store};

use crate::host::{Host, SA_KEY, broadcast, ipv4_group, tenants};
use crate::lab::{Lab, Manager, shape, wait};

fn by_lids(from: &Host, to: &Host) -> Mad {
    Mad::sa_request(Method::Get, P::SLID | P::DLID, &P { slid: from.lid(), dlid: to.lid(), ..P::default() })
}

#[tokio::test(start_paused = true)]
async fn a_path_has_the_rate_and_mtu_of_its_narrowest_link() {
    let mut blueprint = shape("leaf-spine:4");
    blueprint.nodes.iter_mut().find(|node| node.description.starts_with("node00005")).unwrap().device.mtu_cap =
        Mtu::B2048;
    let lab = Lab::up(blueprint).await;
    let [a, b, old] = Host::several(&lab.sim, [1, 6, 5]);
    let path = a.path_to(&b).await.unwrap();
    assert_eq!((path.slid, path.dlid, path.pkey, path.reversible), (a.lid(), b.lid(), PKey(0xffff), true));
    assert_eq!((path.mtu, path.rate.mbps(), path.life), (Mtu::B4096, Some(100_000), 18));
    assert_eq!((a.path_to(&old).await.unwrap().mtu, a.path_to(&a).await.unwrap().life), (Mtu::B2048, 0));

    for port in lab.trunks("leaf003") {
        lab.sim.degrade(port, LinkWidth::from_lanes(1), Some(LinkSpeed::Edr));
    }
    wait(30.0).await;
    lab.reconfigure(|config| config.subnet.max_mtu = Mtu::from_bytes(1024)).await.unwrap();
    let path = a.path_to(&b).await.unwrap();
    assert_eq!((path.mtu.bytes(), path.rate.mbps()), (Some(1024), Some(25_000)));
}

#[tokio::test(start_paused = true)]
async fn rates_have_the_codes_that_linux_takes() {
    use LinkSpeed::{Hdr, Ndr, Xdr};
    for (lanes, speed, code) in [(2, Hdr, 16), (4, Hdr, 17), (4, Ndr, 21), (4, Xdr, 23), (12, Ndr, 23)] {
        let mut blueprint = shape("leaf-spine:2");
        let width = LinkWidth::from_lanes(lanes).unwrap();
        for cable in &mut blueprint.cables {
            cable.width = width;
            cable.speed = speed;
        }
        let lab = Lab::up(blueprint).await;
        let [a, b] = Host::several(&lab.sim, [0, 1]);
        assert_eq!(a.path_to(&b).await.unwrap().rate, Rate(code), "{width} {speed}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_of_linuxs_clients_gets_its_path() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [a, b] = Host::several(&lab.sim, [1, 6]);
    let sgid = a.gid();
    let dgid = b.gid();
    let slid = a.lid();
    let dlid = b.lid();
    let pkey = PKey(0xffff);
    let asked =
        P { sgid, dgid, slid, dlid, pkey, service_id: 0x0106_1144, numb_path: 1, reversible: true, ..P::default() };
    for (client, mask) in [("IPoIB", 0x340c), ("rdma_cm", 0x780f), ("ib_srp", 0x300f), ("srp_daemon", 0x2030)] {
        let path = a.ask(Method::Get, Components(mask), &asked).await.unwrap();
        assert_eq!(
            (path.sgid, path.dgid, path.dlid, path.pkey, path.hop_limit),
            (sgid, dgid, dlid, pkey, 0),
            "{client}"
        );
    }
    // srp_daemon finds a port's LID from the raw path between that port and itself.
    let own = P { sgid: dgid, raw_traffic: true, ..asked };
    assert_eq!(a.ask(Method::Get, Components(0x124c), &own).await.unwrap().dlid, dlid);
}

#[tokio::test(start_paused = true)]
async fn selectors_narrow_a_path_or_rule_it_out() {
    use Selector::{Best, Exactly, GreaterThan, LessThan};
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [a, b] = Host::several(&lab.sim, [1, 6]);
    let ends = P::SGID | P::DGID;
    let base = P { sgid: a.gid(), dgid: b.gid(), ..P::default() };
    let none = Err(Status::NO_RECORDS);
    let invalid = Err(Status::REQUEST_INVALID);
    let cases = [(GreaterThan, 3, Ok(5)), (GreaterThan, 5, none), (LessThan, 4, Ok(3)), (LessThan, 1, none)];
    for (mtu_selector, code, outcome) in
        cases.into_iter().chain([(Exactly, 2, Ok(2)), (Best, 1, Ok(5)), (Exactly, 9, invalid)])
    {
        let asked = P { mtu_selector, mtu: Mtu(code), ..base };
        assert_eq!(a.ask(Method::Get, ends | P::MTU_SELECTOR | P::MTU, &asked).await.map(|it| it.mtu.0), outcome);
    }
    let asked = P { rate_selector: LessThan, rate: Rate::at_most(56_000), ..base };
    let path = a.ask(Method::Get, ends | P::RATE_SELECTOR | P::RATE, &asked).await.unwrap();
    assert_eq!((path.rate.mbps(), path.rate_selector), (Some(40_000), Exactly), "these hosts do not know 50 Gb/s");
    assert_eq!(a.ask(Method::Get, ends | P::DLID, &P { dlid: a.lid(), ..base }).await, Err(Status::REQUEST_INVALID));
    assert_eq!(a.ask(Method::Get, ends, &P { dgid: Gid(1), ..base }).await, Err(Status::NO_RECORDS));
}

#[tokio::test(start_paused = true)]
async fn with_lmc_the_paths_that_share_no_lid_come_first() {
    let mut config = Config::default();
    config.subnet.lmc = 2;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    let [a, b] = Host::several(&lab.sim, [1, 6]);
    let asked = P { sgid: a.gid(), dgid: b.gid(), numb_path: 5, ..P::default() };
    let paths = a.table(P::SGID | P::DGID | P::NUMB_PATH, &asked).await.unwrap();
    let offsets: Vec<_> =
        paths.iter().map(|it| (it.slid.0 - a.lid().0, it.dlid.0 - b.lid().0, it.preference)).collect();
    assert_eq!(offsets, [(0, 0, 0), (1, 1, 0), (2, 2, 0), (3, 3, 0), (0, 1, 2)]);
    assert_eq!(a.table(P::SGID | P::DGID, &asked).await.unwrap().len(), 16);
    let third = Lid(b.lid().0 + 2);
    assert_eq!(a.ask(Method::Get, P::SGID | P::DLID, &P { dlid: third, ..asked }).await.unwrap().dlid, third);
}

fn among(sources: &[&Host], targets: &[&Host], numb_path: u8) -> Mad {
    let mut asked =
        MultiPathRecord { sources: sources.len() as u8, targets: targets.len() as u8, ..Default::default() };
    asked.path[5] = numb_path;
    let mut mad = Mad::sa_request(Method::GetMulti, MultiPathRecord::COUNTS | Components::bit(6), &asked);
    for (host, at) in sources.iter().chain(targets).zip(0..) {
        mad.put((80 + 16 * at) * 8, 128, host.gid());
    }
    mad
}

#[tokio::test(start_paused = true)]
async fn of_the_paths_between_two_pairs_of_ports_those_that_share_none_come_first() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [a, b, c, d] = Host::several(&lab.sim, [1, 2, 5, 6]);
    let reply = a.send(among(&[&a, &b], &[&c, &d], 3)).await.unwrap();
    let ends: Vec<_> = reply.records::<P>().map(|path| (path.slid, path.dlid)).collect();
    assert_eq!(ends, [(a.lid(), c.lid()), (b.lid(), d.lid()), (a.lid(), d.lid())]);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_sees_its_own_partition_and_the_key_shows_all() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [server, a, b, outsider] = Host::several(&sim, [1, 3, 5, 7]);
    let mut config = tenants(&[&[(server.guid, Full), (a.guid, Limited), (b.guid, Limited)]]);
    config.policy.partitions[1].sl = 3;
    let _lab = Lab::start(sim, config);
    wait(1.0).await;
    assert_eq!(a.path_to(&server).await.map(|path| (path.pkey, path.sl)), Ok((PKey(1), 3)));
    assert_eq!([a.path_to(&b).await, outsider.path_to(&server).await], [Err(Status::NO_RECORDS); 2]);
    assert_eq!(outsider.send(by_lids(&a, &server)).await.unwrap_err().status(), Some(Status::NO_RECORDS));
    assert_eq!([a.all::<NodeRecord>().await.len(), outsider.all::<NodeRecord>().await.len()], [3, 2]);
    assert_eq!([a.all::<McMemberRecord>().await.len(), outsider.all::<McMemberRecord>().await.len()], [2, 1]);

    let mut admin = outsider.trusted();
    assert_eq!(admin.all::<NodeRecord>().await.len(), 8 + 6);
    assert_eq!(admin.send(by_lids(&a, &server)).await.unwrap().sa_key(), Key(0));
    admin.key = Key(2);
    assert_eq!(admin.send(by_lids(&a, &server)).await, Err(Failure::Silent));
}

#[tokio::test(start_paused = true)]
async fn a_member_finds_the_path_to_its_group() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 2);
    let asked = P { sgid: host.gid(), dgid: broadcast(0x7fff), ..P::default() };
    assert_eq!(host.ask(Method::Get, P::SGID | P::DGID, &asked).await, Err(Status::NO_RECORDS));
    let group = host.join_broadcast(0x7fff).await.unwrap();
    let path = host.ask(Method::Get, P::SGID | P::DGID, &asked).await.unwrap();
    assert_eq!((path.dlid, path.mtu, path.rate), (group.mlid, group.mtu, group.rate));
}

#[tokio::test(start_paused = true)]
async fn all_paths_of_a_large_fabric_are_refused_and_those_from_one_port_are_not() {
    let lab = Lab::start(Sim::new(&shape("leaf-spine:32"), 1), Config::default());
    wait(1.0).await;
    let host = Host::new(&lab.sim, 2);
    assert_eq!(host.table(Components::NONE, &P::default()).await, Err(Status::NO_RESOURCES));
    assert_eq!(host.table(P::SLID, &P { slid: host.lid(), ..P::default() }).await.unwrap().len(), 512 + 48);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_starts_during_a_sweep_gets_every_path() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let hosts: Vec<Host> = (0..16).map(|number| Host::new(&lab.sim, number)).collect();
    lab.sim.set_delay(Some(lab.node("leaf01-00")), Duration::from_millis(50)..=Duration::from_millis(50));
    let daemon = lab.daemon.clone();
    let sweep = tokio::spawn(async move { daemon.command(sm_daemon::Command::Sweep { reroute: true }).await });
    let mut ranks = tokio::task::JoinSet::new();
    for host in &hosts {
        let mut batch = host.client.batch_with(128, Timing { retries: 0, ..Timing::default() });
        for (rank, peer) in (0..128).flat_map(|rank| hosts.iter().map(move |peer| (rank, peer))) {
            batch.push(peer.lid(), rank, host.packet(by_lids(host, peer)));
        }
        ranks.spawn(async move {
            while let Some((dlid, reply)) = batch.next().await {
                assert_eq!(reply.unwrap().attribute::<P>().dlid, dlid);
            }
        });
    }
    ranks.join_all().await;
    assert!(!sweep.is_finished());
    let stats = lab.daemon.sa_stats();
    assert_eq!(
        (stats.requests, stats.by_attribute[0], stats.busy, stats.errors),
        (32_768, ("PathRecord", 32_768), 0, 0)
    );
    assert!(stats.per_second > 3000.0);
}

#[tokio::test(start_paused = true)]
async fn a_noisy_host_loses_requests_and_a_quiet_one_is_served_at_once() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [noisy, quiet] = Host::several(&lab.sim, [3, 6]);
    let flood = |mad: Mad, count: u64| {
        for tid in 0..count {
            let mut packet = noisy.packet(mad.clone());
            packet.mad.set_tid(tid);
            noisy.client.respond(&packet);
        }
    };
    flood(by_lids(&noisy, &quiet), 20_000);
    quiet.join_broadcast(0x7fff).await.unwrap();
    let stats = lab.daemon.sa_stats();
    assert!(stats.busy > 0 && stats.queued > 10_000 && stats.queued <= 16_384, "{stats:?}");
    wait(1.0).await;
    assert_eq!((lab.daemon.sa_stats().queued, lab.daemon.sa_stats().requests), (0, 20_001));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_finds_no_room_is_dropped_and_its_retry_is_answered() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [host, peer] = Host::several(&lab.sim, [3, 6]);
    let request = host.packet(by_lids(&host, &peer));
    for number in 0..20_000 {
        let mut packet = request.clone();
        packet.mad.set_tid(0x8000_0000 + number);
        host.client.respond(&packet);
    }
    let reply = host.client.request(request).await.unwrap();
    assert_eq!((reply.attribute::<P>().dlid, host.client.stats().retries), (peer.lid(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_standby_answers_nothing() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let mut config = Config::default();
    lab.reconfigure(|config| config.manager.priority = 5).await.unwrap();
    config.manager.priority = 1;
    let _standby = Manager::start(&lab.sim, Some("node00004"), Mode::Manage, config, Store::default());
    wait(2.0).await;
    let host = Host::new(&lab.sim, 2);
    let mut packet = host.packet(Mad::get::<ClassPortInfo>(Class::SubnAdm, 0));
    let info: ClassPortInfo = host.client.request(packet.clone()).await.unwrap().attribute();
    assert_eq!((info.class_version, info.capabilities2 >> 12 & 1), (2, 1), "send-only full members");
    packet.address.lid = lab.sim.lid(lab.port("node00004"));
    assert_eq!(host.client.request(packet).await, Err(Failure::Silent));
}

#[tokio::test(start_paused = true)]
async fn what_is_not_served_gets_the_specifications_status() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 2);
    let request = |method, attribute| Mad::new(Class::SubnAdm, method, attribute, 0);
    let mut old = request(Method::Get, 0x35);
    old.put(16, 8, 1u8);
    for (mad, status) in [
        (old, Status::BAD_VERSION),
        (request(Method::GetTraceTable, 0x35), Status::UNSUPPORTED_METHOD),
        (request(Method::GetMulti, 0x3a), Status::INSUFFICIENT_COMPONENTS),
        (request(Method::Set, 0x11), Status::UNSUPPORTED_ATTRIBUTE),
        (request(Method::Get, 0x77), Status::UNSUPPORTED_ATTRIBUTE),
        (request(Method::Get, 0x11), Status::TOO_MANY_RECORDS),
        (request(Method::Set, 0x38), Status::INSUFFICIENT_COMPONENTS),
        (request(Method::GetTable, 0x33), Status::REQUEST_INVALID),
    ] {
        assert_eq!(host.send(mad.clone()).await.unwrap_err().status(), Some(status), "{mad:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_garbled_request_gets_an_answer_and_no_key() {
    const M_KEY: u64 = 0x5ec7_e75e_c7e7_0001;
    let mut config = Config::default();
    config.keys.m_key = Key(M_KEY);
    config.keys.sm_key = Key(M_KEY);
    config.subnet.lmc = 1;
    let lab = Lab::up_with(shape("leaf-spine:2"), config).await;
    let mut random = fastrand::Rng::with_seed(3);
    let mut host = Host::new(&lab.sim, 1);
    let mut successes = BTreeSet::new();
    let join = Mad::sa_request(Method::Set, Components(0x170c7), &host.member(ipv4_group(1), JoinState::FULL));
    let sound = [
        join,
        among(&[&host], &[&host], 3),
        Mad::sa_request(Method::Set, Components::NONE, &InformInfo { subscribe: 1, ..Default::default() }),
    ];
    for _ in 0..6000 {
        let method =
            *random.choice(&[Method::Get, Method::GetTable, Method::GetTable, Method::Set, Method::Delete]).unwrap();
        let mut mad = Mad::new(Class::SubnAdm, method, random.choice(ATTRIBUTES).unwrap().0, random.u32(..) & 1 << 31);
        let sparse = |random: &mut fastrand::Rng| (0..random.u8(1..6)).fold(u64::MAX, |mask, _| mask & random.u64(..));
        mad.put(48 * 8, 64, sparse(&mut random));
        match random.u8(..4) {
            0 => random.fill(mad.data_mut()),
            1 => mad = random.choice(&sound).unwrap().clone(),
            _ => mad.put(56 * 8, 16, host.lid()),
        }
        for _ in 0..random.u8(..4) {
            mad.put(random.usize(48..112) * 8, 8, *random.choice(&[0, 1, 2, 0x7f, 0x80, 0xffu8]).unwrap());
        }
        host.key = if random.bool() { SA_KEY } else { Key(0) };
        let reply = match host.send(mad.clone()).await {
            Ok(reply) | Err(Failure::Refused(reply)) => reply,
            Err(failure) => panic!("{mad:?}: {failure}"),
        };
        assert!(!reply.bytes().windows(8).any(|bytes| bytes == M_KEY.to_be_bytes()), "{mad:?}");
        successes.extend((reply.status() == Status::OK).then_some(mad.attribute_id()));
    }
    assert_eq!(successes.len(), ATTRIBUTES.len(), "{:x?}", successes);
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_path_exists_exactly_where_the_tables_lead_however_damaged_they_are() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let host = Host::new(&lab.sim, 1);
    let mut random = fastrand::Rng::with_seed(1);
    let mut snapshot = Snapshot::clone(&lab.daemon.snapshot());
    let ends: Vec<_> = snapshot.fabric.end_ports().map(|(id, _, port)| (id, port.info.lid)).collect();
    let switches: Vec<_> = snapshot.fabric.switches().map(|(node, _)| node.guid()).collect();
    let aliases = sm_core::sa::AliasIndex::default();
    let mut outcomes = BTreeSet::new();
    for round in 0..12 {
        let routes = RouteIndex::new(Arc::new(snapshot.clone()));
        for (&(from, slid), &(to, dlid)) in ends.iter().flat_map(|from| ends.iter().map(move |to| (from, to))) {
            let mad = Mad::sa_request(Method::Get, P::SLID | P::DLID, &P { slid, dlid, ..P::default() });
            let packet = Packet { address: Address::gsi(host.lid()), mad };
            let requester = Requester::of(routes.snapshot(), &aliases, &packet).unwrap();
            let answer = answer_immediately(&packet.mad, &requester, &routes);
            let reversible = answer.ok().map(|reply| reply.attribute::<P>().reversible);
            let leads = |from, lid| snapshot.walk(from, lid, |_| {}).is_ok();
            assert_eq!(reversible, leads(from, dlid).then(|| leads(to, slid)), "round {round}: {slid} to {dlid}");
            outcomes.insert(reversible);
        }
        let node = snapshot.fabric.node_mut(switches[random.usize(..switches.len())]).unwrap();
        let switch = node.switch.as_mut().unwrap();
        match round {
            4 => {
                switch.unsure_blocks.insert(0);
            }
            8 => switch.info.linear_fdb_top = Lid(10),
            _ => {
                switch.lft = switch.lft.iter().map(|&port| if random.bool() { port } else { random.u8(..6) }).collect()
            }
        }
    }
    assert_eq!(outcomes, BTreeSet::from([None, Some(false), Some(true)]));
}
