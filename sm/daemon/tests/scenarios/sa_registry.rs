//! Memberships, services and subscriptions: who may have them, and how long they last.

use std::sync::Arc;

use mad_wire::sa::{Components, InformInfo, InformInfoRecord, JoinState, McMemberRecord, Report, ServiceRecord as S};
use mad_wire::smp::NodeDescription;
use mad_wire::{Class, Gid, Key, Lid, LinkSpeed, LinkWidth, Method, Mtu, PKey, Packet, Status};
use parking_lot::Mutex;
use simfabric::Sim;
use sm_config::Config;
use sm_config::Membership::{Full, Limited};
use sm_daemon::{Command, Mode, Store};

use crate::host::{Host, broadcast, ipv4_group, ports, tenants};
use crate::lab::{Lab, Manager, shape, wait};

const INVALID: Status = Status::REQUEST_INVALID;

pub fn service(host: &Host, id: u64, lease: u32) -> S {
    S { id, gid: host.gid(), pkey: PKey(0xffff), lease, name: NodeDescription::new("lustre").bytes, ..S::default() }
}

pub async fn register(host: &Host, service: &S) -> Result<S, Status> {
    host.ask(Method::Set, S::SERVICE_ID | S::GID | S::PKEY | S::LEASE | S::KEY | S::NAME, service).await
}

pub fn everything() -> InformInfo {
    let severity = u16::MAX;
    let trap_number = u16::MAX;
    let producer_type = 0xff_ffff;
    InformInfo {
        first_lid: Lid::PERMISSIVE,
        is_generic: 1,
        subscribe: 1,
        severity,
        trap_number,
        producer_type,
        ..Default::default()
    }
}

/// Gives each trap's number and subject as it is reported.
async fn subscribe(host: &Host) -> Arc<Mutex<Vec<(u16, Gid)>>> {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    host.client.on_request(Class::SubnAdm, move |client, Packet { address, mad }| {
        let report: Report = mad.attribute();
        log.lock().push((report.notice.trap_number, report.subject));
        client.respond(&Packet { address, mad: mad.response(Status::OK) });
    });
    host.ask(Method::Set, Components::NONE, &everything()).await.unwrap();
    heard
}

fn sizes(manager: &Manager) -> [usize; 3] {
    let stats = manager.daemon.sa_stats();
    [stats.memberships, stats.services, stats.subscriptions]
}

#[tokio::test(start_paused = true)]
async fn a_join_refused_for_its_mtu_is_recorded_with_both_values_until_it_succeeds() {
    let mut blueprint = shape("leaf-spine:4");
    blueprint.nodes.iter_mut().find(|node| node.description.starts_with("node00005")).unwrap().device.mtu_cap =
        Mtu::B2048;
    let mut config = Config::default();
    config.policy.partitions[0].groups[0].mtu = Mtu::B4096;
    let lab = Lab::up_with(blueprint, config).await;
    let [old, new] = Host::several(&lab.sim, [5, 6]);
    assert_eq!(new.join_broadcast(0x7fff).await.unwrap().mtu, Mtu::B4096);
    assert_eq!([old.join_broadcast(0x7fff).await, old.join_broadcast(0x7fff).await], [Err(INVALID); 2]);
    let [refused] = &lab.daemon.refused_joins()[..] else { panic!() };
    assert_eq!((refused.kind, refused.port_guid, refused.count, refused.is_broadcast), ("mtu", old.guid, 2, true));
    let message = "node00005 mlx5_0/1 may not join the IPoIB broadcast group ff12:401b:ffff::ffff:ffff: the group needs \
                   MTU 4096, and the port's link allows MTU 2048";
    assert_eq!(lab.events("join_refused"), [message]);

    let told = [&old, &new].map(|host| lab.sim.reregistrations(host.port));
    lab.reconfigure(|config| config.policy.partitions[0].groups[0].mtu = Mtu::B2048).await.unwrap();
    wait(1.0).await;
    assert_eq!([&old, &new].map(|host| lab.sim.reregistrations(host.port)), [told[0], told[1] + 1]);
    assert_eq!(old.join_broadcast(0x7fff).await.map(|it| (it.mtu, it.mlid)), Ok((Mtu::B2048, Lid(0xc000))));
    assert_eq!(lab.daemon.refused_joins(), []);
}

#[tokio::test(start_paused = true)]
async fn each_reason_for_an_interface_without_carrier_is_named() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [member, outsider, slow] = Host::several(&sim, [1, 3, 5]);
    sim.degrade(slow.port, LinkWidth::from_lanes(1), Some(LinkSpeed::Sdr));
    let lab = Lab::start(sim, tenants(&[&[(member.guid, Limited)]]));
    wait(1.0).await;
    member.join_broadcast(1).await.unwrap();
    assert_eq!([outsider.join_broadcast(1).await, slow.join_broadcast(0x7fff).await], [Err(INVALID); 2]);
    assert_eq!(member.join_broadcast(2).await, Err(Status::INSUFFICIENT_COMPONENTS));
    assert_eq!(member.join(ipv4_group(9), JoinState::SEND_ONLY).await, Err(INVALID), "routine, so not recorded");
    let mut refused: Vec<_> =
        lab.daemon.refused_joins().iter().map(|it| format!("{}: {}; {}", it.kind, it.asked, it.allowed)).collect();
    refused.sort();
    let no_group = "no_group: the IPoIB broadcast group of partition 0x0002; no such group";
    assert_eq!(refused, [no_group, "partition: partition 0x0001; only 0x7fff", "rate: rate 10 Gb/s; rate 2.5 Gb/s"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_forgotten_once_the_host_has_stopped_trying() {
    let lab = Lab::up(shape("leaf-spine:2")).await;
    let host = Host::new(&lab.sim, 1);
    for _ in 0..3 {
        assert!(host.join_broadcast(5).await.is_err());
        wait(400.0).await;
    }
    assert_eq!(lab.daemon.refused_joins()[0].count, 3);
    wait(220.0).await;
    assert_eq!(lab.daemon.refused_joins(), []);
}

#[tokio::test(start_paused = true)]
async fn under_another_prefix_a_host_may_still_join_as_fe80() {
    let mut config = Config::default();
    config.subnet.prefix = Some(0xfec0 << 48 | 7);
    let lab = Lab::up_with(shape("leaf-spine:2"), config).await;
    let host = Host::new(&lab.sim, 1);
    assert_eq!(host.join_broadcast(0x7fff).await.unwrap().port_gid, host.gid());
    let foreign =
        McMemberRecord { port_gid: Gid::new(1, host.guid), ..host.member(broadcast(0x7fff), JoinState::FULL) };
    assert_eq!(host.ask(Method::Set, Components(0x10003), &foreign).await, Err(Status::INVALID_GID));
    assert_eq!(host.leave(broadcast(0x7fff), JoinState::FULL).await.unwrap().join_state, JoinState::empty());
}

#[tokio::test(start_paused = true)]
async fn no_host_can_undo_what_another_registered() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [owner, other] = Host::several(&lab.sim, [1, 2]);
    let membership = owner.join_broadcast(0x7fff).await.unwrap();
    assert_eq!(other.ask(Method::Delete, Components(0x10003), &membership).await, Err(INVALID));
    let keyed = S { key: [Key(5); 2], ..service(&owner, 1, S::FOR_EVER) };
    register(&owner, &keyed).await.unwrap();
    let [seen] = other.all::<S>().await[..] else { panic!() };
    assert_eq!(seen, S { key: [Key(0); 2], ..keyed });
    assert_eq!(register(&other, &seen).await, Err(Status::DENIED));
    assert_eq!(other.ask(Method::Delete, Components::NONE, &seen).await, Err(Status::DENIED));
    assert_eq!(other.ask(Method::Delete, Components::NONE, &keyed).await, Ok(seen));
    assert_eq!(other.all::<McMemberRecord>().await[0].port_gid, Gid(0));
    assert_eq!(other.trusted().all::<McMemberRecord>().await, [membership]);
}

#[tokio::test(start_paused = true)]
async fn a_service_lasts_for_its_lease_unless_it_is_renewed() {
    let lab = Lab::up(shape("leaf-spine:2")).await;
    let host = Host::new(&lab.sim, 1);
    for id in [1, 2] {
        register(&host, &service(&host, id, 4)).await.unwrap();
    }
    wait(3.0).await;
    register(&host, &service(&host, 2, 4)).await.unwrap();
    wait(1.0).await;
    assert_eq!(host.all::<S>().await, [service(&host, 2, 4)]);
    wait(20.0).await;
    assert_eq!(sizes(&lab), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn one_port_cannot_use_up_the_sa() {
    let lab = Lab::up(shape("leaf-spine:2")).await;
    let [other, greedy] = Host::several(&lab.sim, [0, 1]);
    let mut granted = [0; 3];
    for number in 1..=600u16 {
        let info = InformInfo { trap_number: 1000 + number, ..everything() };
        let outcomes = [
            greedy.join(ipv4_group(number.into()), JoinState::FULL).await.err(),
            register(&greedy, &service(&greedy, number.into(), S::FOR_EVER)).await.err(),
            greedy.ask(Method::Set, Components::NONE, &info).await.err(),
        ];
        assert!(outcomes.iter().flatten().all(|status| *status == Status::NO_RESOURCES));
        for (count, outcome) in granted.iter_mut().zip(outcomes) {
            *count += usize::from(outcome.is_none());
        }
    }
    assert_eq!((granted, lab.daemon.refused_joins().len()), ([600, 256, 64], 0));
    other.join(ipv4_group(9999), JoinState::FULL).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_mlid_is_given_out_that_a_switch_cannot_hold() {
    let mut blueprint = shape("leaf-spine:2");
    for node in &mut blueprint.nodes {
        node.device.multicast_fdb_cap = 2;
    }
    let lab = Lab::up(blueprint).await;
    let host = Host::new(&lab.sim, 1);
    host.join(ipv4_group(1), JoinState::FULL).await.unwrap();
    assert_eq!(host.join(ipv4_group(2), JoinState::FULL).await, Err(Status::NO_RESOURCES));
    assert_eq!(lab.daemon.refused_joins()[0].kind, "no_mlid");
    host.leave(ipv4_group(1), JoinState::FULL).await.unwrap();
    assert_eq!(host.join(ipv4_group(2), JoinState::FULL).await.unwrap().mlid, Lid(0xc001));
}

#[tokio::test(start_paused = true)]
async fn subscribers_hear_of_what_comes_and_goes_in_their_partitions() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [watcher, peer, outsider] = Host::several(&sim, [1, 3, 5]);
    let lab = Lab::start(sim, tenants(&[&[(watcher.guid, Full), (peer.guid, Full)]]));
    wait(1.0).await;
    let heard = subscribe(&watcher).await;
    let overheard = subscribe(&outsider).await;
    let group = Gid(broadcast(1).0 - 9);
    peer.join(group, JoinState::FULL).await.unwrap();
    register(&peer, &service(&peer, 1, S::FOR_EVER)).await.unwrap();
    subscribe(&peer).await;
    assert_eq!(sizes(&lab), [1, 1, 3]);
    lab.sim.cut(peer.port);
    wait(1.0).await;
    assert_eq!(sizes(&lab), [0, 0, 2]);
    lab.sim.mend(peer.port);
    wait(5.0).await;
    assert_eq!(*heard.lock(), [(66, group), (65, peer.gid()), (67, group), (64, peer.gid())]);
    assert_eq!(*overheard.lock(), []);

    watcher.ask(Method::Set, Components::NONE, &InformInfo { subscribe: 0, ..everything() }).await.unwrap();
    assert_eq!(watcher.all::<InformInfoRecord>().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_reboots_starts_with_nothing() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 3);
    host.join(ipv4_group(1), JoinState::FULL).await.unwrap();
    lab.sim.reboot(host.port.node);
    wait(1.0).await;
    assert_eq!(sizes(&lab), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn groups_and_members_follow_a_reload() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [a, b, c] = Host::several(&sim, [1, 3, 5]);
    let lab = Lab::start(sim, tenants(&[&[(a.guid, Full), (b.guid, Full), (c.guid, Full)]]));
    wait(1.0).await;
    for host in [&a, &b, &c] {
        assert_eq!(host.join_broadcast(1).await.unwrap().mlid, Lid(0xc001));
    }
    let policy = tenants(&[&[(a.guid, Full), (b.guid, Full)], &[(c.guid, Full)]]).policy;
    lab.reconfigure(|config| config.policy = policy).await.unwrap();
    wait(1.0).await;
    assert_eq!(a.reaches(Lid(0xc001)), ports([&b]));
    assert_eq!(c.join_broadcast(2).await.unwrap().mlid, Lid(0xc002));
    lab.reconfigure(|config| config.policy = tenants(&[]).policy).await.unwrap();
    wait(1.0).await;
    assert_eq!((lab.daemon.multicast_groups().len(), a.reaches(Lid(0xc001))), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn everything_survives_a_restart_a_failover_and_a_handover() {
    let mut config = Config::default();
    config.manager.priority = 5;
    config.manager.keep_master = true;
    let mut lab = Lab::up_with(shape("leaf-spine:4"), config.clone()).await;
    let [a, b] = Host::several(&lab.sim, [3, 6]);
    let mlid = a.join(ipv4_group(1), JoinState::FULL).await.unwrap().mlid;
    register(&a, &service(&a, 1, 3600)).await.unwrap();
    let heard = subscribe(&b).await;
    wait(1.0).await;
    lab.restart(config.clone());
    wait(2.0).await;
    assert_eq!(sizes(&lab), [1; 3]);

    config.manager.priority = 1;
    let second = Manager::start(&lab.sim, Some("node00004"), Mode::Manage, config.clone(), Store::default());
    wait(10.0).await;
    lab.kill();
    wait(10.0).await;
    assert_eq!(sizes(&second), [1; 3]);

    let third = Manager::start(&lab.sim, Some("node00005"), Mode::Manage, Config::default(), Store::default());
    wait(10.0).await;
    b.join(ipv4_group(1), JoinState::FULL).await.unwrap();
    second.daemon.command(Command::Stop).await.unwrap();
    wait(10.0).await;
    assert_eq!((sizes(&third), a.reaches(mlid)), ([2, 1, 1], ports([&b])));
    assert_eq!(b.all::<S>().await, [service(&a, 1, 3600)]);
    a.join(ipv4_group(2), JoinState::FULL).await.unwrap();
    wait(1.0).await;
    // Each manager that came set IsSM on its port.
    let [(144, _), (144, _), last] = heard.lock()[..] else { panic!("{:?}", heard.lock()) };
    assert_eq!(last, (66, ipv4_group(2)));
}

#[tokio::test(start_paused = true)]
async fn the_sample_of_version_1_opens_whole() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let folder = tempfile::tempdir().unwrap();
    let host = Host::new(&lab.sim, 3);
    std::fs::write(folder.path().join("registry.json"), include_bytes!("../state-v1/registry.json")).unwrap();
    lab.kill();
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::open(folder.path().into()));
    wait(2.0).await;
    assert_eq!(host.all::<S>().await, [service(&host, 1, S::FOR_EVER)]);
    assert_eq!(host.all::<InformInfoRecord>().await[0].info, everything());
    assert_eq!(host.leave(ipv4_group(1), JoinState::FULL).await.map(|it| (it.mlid, it.qkey)), Ok((Lid(0xc001), 0xb1b)));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_takes_no_smp_loses_in_the_sa_what_the_policy_takes_from_it() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [deaf, peer] = Host::several(&sim, [3, 5]);
    let lab = Lab::start(sim, tenants(&[&[(deaf.guid, Full), (peer.guid, Full)]]));
    wait(1.0).await;
    deaf.join_broadcast(1).await.unwrap();
    // Its trap has the manager look, and find it silent.
    lab.sim.set_description(deaf.port.node, "renamed");
    lab.sim.set_sma_dead(deaf.port.node, true);
    wait(10.0).await;
    assert!(!lab.is_up());
    assert_eq!((sizes(&lab)[0], deaf.path_to(&peer).await.is_ok()), (1, true));

    let _ = lab.reconfigure(|config| *config = tenants(&[&[(deaf.guid, Limited), (peer.guid, Limited)]])).await;
    wait(1.0).await;
    assert_eq!((sizes(&lab)[0], deaf.path_to(&peer).await.is_ok()), (1, false));
    let _ = lab.reconfigure(|config| *config = tenants(&[&[(peer.guid, Full)]])).await;
    wait(1.0).await;
    assert_eq!((sizes(&lab)[0], deaf.join_broadcast(1).await), (0, Err(INVALID)));
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_link_becomes_too_small_for_its_group_is_told() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [member, bystander] = Host::several(&lab.sim, [3, 5]);
    let asked =
        McMemberRecord { pkey: PKey(0xffff), qkey: 7, ..member.member(Gid(0xff12 << 112 | 9), JoinState::FULL) };
    assert_eq!(member.ask(Method::Set, Components(0x130c7), &asked).await.unwrap().mtu, Mtu::B4096);
    let told = || [&member, &bystander].map(|host| lab.sim.reregistrations(host.port));
    let before = told();
    lab.reconfigure(|config| config.subnet.max_mtu = Some(Mtu::B2048)).await.unwrap();
    wait(1.0).await;
    assert_eq!((sizes(&lab)[0], told()), (0, [before[0] + 1, before[1]]));
}
