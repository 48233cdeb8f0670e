//! Multicast trees, as the simulated switches forward by them.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::sa::JoinState;
use mad_wire::smp::MftBlock;
use mad_wire::{Attribute, Gid, Lid, Mtu, PortNum};
use parking_lot::Mutex;
use simfabric::{PortRef, Refusal, Tally};
use sm_config::Config;
use sm_daemon::{Command, Mode, PortAction, Store};

use crate::host::{Host, broadcast, ipv4_group, ports};
use crate::lab::{Lab, Manager, id, shape, tampered, wait};

const MLID: Lid = Lid::FIRST_MULTICAST;

/// A lab in which the first `count` hosts have brought IPoIB up.
async fn joined(spec: &str, count: usize) -> (Lab, Vec<Host>) {
    let lab = Lab::up(shape(spec)).await;
    let hosts: Vec<Host> = (0..count).map(|number| Host::new(&lab.sim, number)).collect();
    for host in &hosts {
        assert_eq!(host.join_broadcast(0x7fff).await.unwrap().mlid, MLID);
    }
    wait(1.0).await;
    assert_all_hear_all(&hosts);
    lab.sim.take_stats();
    (lab, hosts)
}

#[track_caller]
fn assert_all_hear_all(hosts: &[Host]) {
    for sender in hosts {
        assert_eq!(sender.reaches(MLID), ports(hosts.iter().filter(|host| host.port != sender.port)));
    }
}

fn smps(lab: &Lab) -> Tally {
    lab.sim.take_stats().of::<MftBlock>()
}

fn in_tree(lab: &Lab, switch: &str) -> PortRef {
    lab.trunks(switch).into_iter().find(|port| lab.sim.mft(port.node, MLID).contains(&port.port)).unwrap()
}

fn entries(lab: &Lab, mlid: Lid) -> usize {
    lab.sim.switches().into_iter().map(|switch| lab.sim.mft(switch, mlid).len()).sum()
}

#[tokio::test(start_paused = true)]
async fn with_no_members_neither_a_start_nor_a_restart_nor_a_cut_touches_a_table() {
    let mut lab = Lab::start(simfabric::Sim::new(&shape("fat-tree:4"), 1), Config::default());
    wait(30.0).await;
    lab.restart(Config::default());
    wait(30.0).await;
    lab.sim.cut(lab.trunks("leaf01-00")[0]);
    wait(30.0).await;
    assert_eq!((smps(&lab), lab.daemon.multicast_groups().len()), (Tally::default(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_boot_storm_writes_each_switch_once() {
    let (lab, hosts) = joined("fat-tree:8", 128).await;
    let switches = lab.sim.switches().into_iter().filter(|&switch| !lab.sim.mft(switch, MLID).is_empty()).count();
    assert_eq!(switches, 32 + 8 + 1, "each leaf, one switch above it in each pod, and one core");
    for host in &hosts {
        host.join(ipv4_group(1), JoinState::FULL).await.unwrap();
    }
    wait(1.0).await;
    assert_eq!(smps(&lab), Tally { gets: 0, sets: 41 });
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_join_or_a_leave_beside_a_member_costs_one_smp_and_the_last_leave_clears_all() {
    let (lab, mut hosts) = joined("fat-tree:4", 15).await;
    hosts.push(Host::new(&lab.sim, 15));
    for _retry in 0..2 {
        hosts[15].join_broadcast(0x7fff).await.unwrap();
        wait(1.0).await;
    }
    assert_all_hear_all(&hosts);
    assert_eq!(smps(&lab).sets, 1);
    while let Some(host) = hosts.pop() {
        host.leave(broadcast(0x7fff), JoinState::FULL).await.unwrap();
        wait(1.0).await;
        assert_all_hear_all(&hosts);
        assert!(hosts.len() < 15 || smps(&lab).sets == 1);
    }
    assert_eq!(entries(&lab, MLID), 0);
}

#[tokio::test(start_paused = true)]
async fn a_send_only_member_is_heard_and_hears_nothing() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let [sender, receiver, router] = Host::several(&lab.sim, [1, 7, 12]);
    let mlid = sender.join(ipv4_group(5), JoinState::SEND_ONLY_FULL).await.unwrap().mlid;
    receiver.join(ipv4_group(5), JoinState::FULL).await.unwrap();
    router.join(ipv4_group(5), JoinState::NON_MEMBER).await.unwrap();
    wait(1.0).await;
    assert_eq!((sender.reaches(mlid), receiver.reaches(mlid)), (ports([&receiver, &router]), ports([&router])));

    receiver.leave(ipv4_group(5), JoinState::FULL).await.unwrap();
    assert_eq!(lab.daemon.multicast_groups().len(), 2, "a send-only full member keeps the group");
    sender.leave(ipv4_group(5), JoinState::SEND_ONLY_FULL).await.unwrap();
    wait(1.0).await;
    assert_eq!((lab.daemon.multicast_groups().len(), entries(&lab, mlid)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_pulled_cable_costs_a_few_smps_and_putting_it_back_none() {
    let (lab, hosts) = joined("fat-tree:8", 128).await;
    let cable = in_tree(&lab, "leaf02-01");
    lab.sim.cut(cable);
    wait(1.0).await;
    assert_all_hear_all(&hosts);
    let cost = smps(&lab);
    assert!(cost.gets == 0 && cost.sets <= 5, "{cost:?}");
    lab.sim.mend(cable);
    wait(1.0).await;
    assert_all_hear_all(&hosts);
    assert_eq!(smps(&lab), Tally::default());
}

#[tokio::test(start_paused = true)]
async fn a_drained_cable_leaves_the_tree_with_no_loop_on_the_way() {
    let (lab, hosts) = joined("ring:6", 6).await;
    let sender = hosts[0].port;
    let loops = Arc::new(Mutex::new(Vec::new()));
    let found = loops.clone();
    lab.sim.on_set(move |sim, _| found.lock().extend(sim.multicast(sender, MLID).err()));
    let cable = in_tree(&lab, &lab.sim.description(lab.sim.peer(sender).unwrap().node));
    lab.daemon.command(Command::Port { port: id(cable), action: PortAction::Drain, force: false }).await.unwrap();
    wait(1.0).await;
    assert_all_hear_all(&hosts);
    assert!(!lab.sim.mft(cable.node, MLID).contains(&cable.port));
    assert_eq!(*loops.lock(), Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn a_tree_keeps_off_a_switch_that_cannot_carry_the_groups_mtu() {
    let mut blueprint = shape("leaf-spine:4");
    let spines = blueprint.nodes.iter_mut().filter(|node| node.description.starts_with("spine"));
    let narrow = spines.take(1).map(|node| (node.device.mtu_cap = Mtu::B256, node.guid).1).next().unwrap();
    let lab = Lab::up(blueprint).await;
    let [a, b] = Host::several(&lab.sim, [0, 7]);
    for group in (1..=4).map(ipv4_group) {
        let mlid = a.join(group, JoinState::FULL).await.unwrap().mlid;
        b.join(group, JoinState::FULL).await.unwrap();
        wait(1.0).await;
        assert_eq!((a.reaches(mlid), lab.sim.mft(narrow, mlid)), (ports([&b]), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebooted_switch_gets_its_part_of_the_tree_back() {
    let (lab, hosts) = joined("fat-tree:4", 16).await;
    lab.sim.reboot(lab.sim.peer(in_tree(&lab, "leaf01-01")).unwrap().node);
    wait(30.0).await;
    assert_all_hear_all(&hosts);
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_refuses_its_table_is_gone_round_reported_and_caught_up_with() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let hosts = Host::several(&lab.sim, [0, 3, 7]);
    let spine = lab.sim.peer(lab.trunks("leaf000")[0]).unwrap().node;
    let leaf = lab.sim.peer(hosts[2].port).unwrap().node;
    for node in [spine, leaf] {
        lab.sim.refuse_sets(node, Refusal::Attribute(MftBlock::ID));
    }
    for group in [broadcast(0x7fff), ipv4_group(1)] {
        let mut mlid = MLID;
        for host in &hosts {
            mlid = host.join(group, JoinState::FULL).await.unwrap().mlid;
        }
        wait(100.0).await;
        assert_eq!(hosts[0].reaches(mlid), ports([&hosts[1]]));
    }
    assert!(lab.events("multicast_failed").iter().any(|message| message.contains("leaf003")));
    assert!(lab.events("multicast_failed").len() <= 2);
    lab.sim.refuse_sets(leaf, Refusal::None);
    wait(61.0).await;
    assert_all_hear_all(&hosts);
}

#[tokio::test(start_paused = true)]
async fn a_block_that_is_acknowledged_and_not_stored_is_reported() {
    let sim = simfabric::Sim::new(&shape("leaf-spine:2"), 1);
    let transport = tampered(sim.attach(None, None).unwrap(), |mad| {
        if mad.class().is_smp() && mad.attribute_id() == MftBlock::ID {
            mad.data_mut().fill(0);
        }
        true
    });
    let manager = Manager::start_on(transport, Mode::Manage, Config::default(), Store::default());
    wait(1.0).await;
    Host::new(&sim, 1).join_broadcast(0x7fff).await.unwrap();
    wait(100.0).await;
    let [message] = &manager.events("multicast_failed")[..] else { panic!() };
    assert!(message.contains("leaf001: it does not hold what was sent"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_members_and_writes_nothing() {
    let (mut lab, hosts) = joined("fat-tree:4", 16).await;
    lab.sim.cut(in_tree(&lab, "leaf01-00"));
    wait(1.0).await;
    let before = (lab.daemon.multicast_groups(), smps(&lab));
    lab.restart(Config::default());
    wait(60.0).await;
    assert_all_hear_all(&hosts);
    assert_eq!((lab.daemon.multicast_groups(), smps(&lab).sets), (before.0, 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_stranger_live_groups_carry_on_until_hosts_have_had_time_to_join_again() {
    let (mut lab, mut hosts) = joined("fat-tree:4", 16).await;
    let mut stale = MLID;
    for (group, host) in (1..=40).flat_map(|number| [(number, 2), (number, 9)]) {
        stale = hosts[host].join(ipv4_group(group), JoinState::FULL).await.unwrap().mlid;
    }
    wait(1.0).await;
    lab.kill();
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::default());
    wait(2.0).await;
    for host in &hosts[..10] {
        host.join_broadcast(0x7fff).await.unwrap();
        wait(0.1).await;
        assert_all_hear_all(&hosts);
    }
    assert_eq!(hosts[2].reaches(stale), ports([&hosts[9]]));
    wait(20.0).await;
    hosts.truncate(10);
    assert_all_hear_all(&hosts);
    assert_eq!(entries(&lab, stale), 0);
}

#[tokio::test(start_paused = true)]
async fn solicited_node_groups_share_an_mlid_unless_told_not_to() {
    for (share, mlids) in [(true, 2), (false, 9)] {
        let mut config = Config::default();
        config.subnet.share_solicited_node_mlid = share;
        let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
        let hosts = Host::several(&lab.sim, [0, 1, 2, 3, 4, 5, 6, 7]);
        let own = |host: &Host| Gid("ff12:601b:ffff::1:ff00:0".parse::<Gid>().unwrap().0 | u128::from(host.lid().0));
        for host in &hosts {
            host.join(own(host), JoinState::FULL).await.unwrap();
        }
        let mlid = hosts[0].join(own(&hosts[7]), JoinState::SEND_ONLY_FULL).await.unwrap().mlid;
        hosts[3].leave(own(&hosts[3]), JoinState::FULL).await.unwrap();
        hosts[3].join(own(&hosts[3]), JoinState::FULL).await.unwrap();
        wait(1.0).await;
        let used: std::collections::BTreeSet<Lid> = lab.daemon.multicast_groups().iter().map(|it| it.mlid).collect();
        assert_eq!((used.len(), hosts[0].reaches(mlid)), (mlids, ports(&hosts[if share { 1 } else { 7 }..])));
    }
}

async fn random_run(spec: &str, seed: u64) {
    const STATES: [JoinState; 4] =
        [JoinState::FULL, JoinState::NON_MEMBER, JoinState::SEND_ONLY, JoinState::SEND_ONLY_FULL];
    let mut lab = Lab::up(shape(spec)).await;
    let mut random = fastrand::Rng::with_seed(seed);
    let hosts: Vec<Host> = (0..lab.sim.hosts().len()).map(|number| Host::new(&lab.sim, number)).collect();
    let mut groups: BTreeMap<Gid, (Lid, BTreeMap<usize, JoinState>)> = BTreeMap::new();
    let switches = lab.sim.switches();
    let mut cuts = Vec::new();
    for step in 0..120 {
        let at = random.usize(..hosts.len());
        let mgid = ipv4_group(random.u32(1..4));
        let state = STATES[random.usize(..4)];
        let held = groups.get(&mgid).and_then(|group| group.1.get(&at)).copied();
        match (random.u8(..20), held) {
            (0..3, _) => {
                let trunks =
                    lab.sim.cables().into_iter().filter(|it| it.ends.iter().all(|end| switches.contains(&end.node)));
                let cable = random.choice(trunks.collect::<Vec<_>>()).unwrap().ends[0];
                lab.sim.cut(cable);
                if is_connected(&lab) {
                    cuts.push(cable)
                } else {
                    lab.sim.mend(cable)
                }
                wait(1.0).await;
            }
            (3..5, _) if !cuts.is_empty() => {
                lab.sim.mend(cuts.swap_remove(random.usize(..cuts.len())));
                wait(1.0).await;
            }
            (5, _) if step % 4 == 0 => {
                wait(1.0).await;
                lab.restart(Config::default());
                wait(20.0).await;
            }
            (6..14, Some(held)) => {
                hosts[at].leave(mgid, held).await.unwrap();
                groups.get_mut(&mgid).unwrap().1.remove(&at);
                groups.retain(|_, group| group.1.values().any(|state| state.sustains()));
            }
            _ => match hosts[at].join(mgid, state).await {
                Ok(reply) => {
                    *groups.entry(mgid).or_insert((reply.mlid, BTreeMap::new())).1.entry(at).or_default() |= state
                }
                Err(_) => assert!(!groups.contains_key(&mgid) && !state.sustains(), "{spec} {seed} {step}"),
            },
        }
        if random.bool() {
            continue;
        }
        wait(0.1).await;
        for (mlid, members) in groups.values() {
            for &sender in members.keys() {
                let receivers = members.iter().filter(|&(&at, state)| at != sender && state.receives());
                let receivers = ports(receivers.map(|(&at, _)| &hosts[at]));
                assert_eq!(hosts[sender].reaches(*mlid), receivers, "{spec}, seed {seed}, step {step}");
            }
        }
    }
    assert_eq!(lab.sim.violations(), []);
}

fn is_connected(lab: &Lab) -> bool {
    let cables = lab.sim.cables();
    let mut reached = vec![lab.sim.switches()[0]];
    while let Some(cable) =
        cables.iter().find(|it| reached.contains(&it.ends[0].node) != reached.contains(&it.ends[1].node))
    {
        reached.extend(cable.ends.map(|end| end.node));
    }
    lab.sim.switches().iter().all(|switch| reached.contains(switch))
}

#[tokio::test(start_paused = true)]
async fn after_any_joins_leaves_and_cuts_each_receiver_gets_exactly_one_copy() {
    let seeds = std::env::var("RSM_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        for spec in ["fat-tree:4", "leaf-spine:6", "ring:5", &format!("random:9:{seed}")] {
            random_run(spec, seed).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_with_a_members_port_guid_does_not_take_its_traffic() {
    for (victim, thief) in [(2, 5), (5, 2)] {
        let mut blueprint = shape("leaf-spine:4");
        let hosts = blueprint.nodes.iter().filter(|node| node.description.starts_with("node"));
        let guids: Vec<_> = hosts.map(|node| node.guid).collect();
        let stolen = blueprint.node_mut(guids[victim]).end_port(PortNum(1));
        blueprint.node_mut(guids[thief]).end_ports = vec![stolen];
        let sim = simfabric::Sim::new(&blueprint, 1);
        sim.power_off(guids[thief]);
        let lab = Lab::start(sim, Config::default());
        wait(1.0).await;
        let hosts = Host::several(&lab.sim, [1, victim]);
        for host in &hosts {
            host.join_broadcast(0x7fff).await.unwrap();
        }
        lab.sim.power_on(guids[thief]);
        wait(2.0).await;
        assert_all_hear_all(&hosts);
    }
}
