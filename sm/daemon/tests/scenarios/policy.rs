//! Partitions, MTU, QoS and M_Keys, as the devices come to hold them.

use std::sync::Arc;

use mad_wire::smp::{PKeyBlock, PortInfo, PortState, VlWeight};
use mad_wire::{Attribute, Key, Mtu, PortNum};
use parking_lot::Mutex;
use simfabric::{Blueprint, PortRef, Refusal, Sim};
use sm_config::{Config, Enforcement, Flags, Qos, QosTables, Search};
use sm_core::problems::Kind;
use sm_daemon::{Mode, Store};

use crate::lab::{Lab, Manager, shape, wait, with_partitions};

fn keys(sim: &Sim, port: PortRef) -> Vec<u16> {
    sim.pkeys(port).iter().map(|key| key.0).collect()
}

fn tenants(sim: &Sim, rules: &[(&str, &[&str])]) -> Config {
    let guid = |host: &&str| sim.port_guid(sim.port(&format!("{host}/1")).unwrap()).to_string();
    let rules = rules.iter().map(|(head, hosts)| {
        format!("{head},defmember=full: {};\n", hosts.iter().map(guid).collect::<Vec<_>>().join(","))
    });
    with_partitions(&format!("Default=0x7fff: ALL=limited, SELF=full;\n{}", rules.collect::<String>()))
}

#[tokio::test(start_paused = true)]
async fn no_port_is_ever_armed_with_more_than_the_policy_gives_it() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let host = sim.port("node00003/1").unwrap();
    let too_early = Arc::new(Mutex::new(0));
    let ends = [host, sim.peer(host).unwrap()];
    sim.on_set({
        let too_early = too_early.clone();
        move |sim, _| {
            let is_live = ends.iter().any(|&end| sim.port_info(end).state.code() >= PortState::Armed.code());
            *too_early.lock() += usize::from(is_live && ends.iter().any(|&end| keys(sim, end) != [0x7fff, 0x8001]));
        }
    });
    sim.refuse_sets(host.node, Refusal::Attribute(PKeyBlock::ID));
    let lab = Lab::start(sim.clone(), tenants(&sim, &[("a=1", &["node00003"])]));
    wait(5.0).await;
    assert_eq!((sim.port_info(host).state, lab.is_up()), (PortState::Init, false));
    sim.refuse_sets(host.node, Refusal::None);
    wait(30.0).await;
    sim.reboot(host.node);
    wait(1.0).await;
    sim.reboot(ends[1].node);
    wait(1.0).await;
    lab.assert_sound();
    let PortInfo { partition_enforcement_inbound, partition_enforcement_outbound, .. } = sim.port_info(ends[1]);
    assert_eq!((*too_early.lock(), partition_enforcement_inbound, partition_enforcement_outbound), (0, true, true));
}

#[tokio::test(start_paused = true)]
async fn a_host_cannot_keep_a_partition_by_keeping_silent() {
    // It is taken out by a reload, by a restart, or by a manager that follows one which enforced nothing.
    for (restarts, enforcement) in [(false, Enforcement::Both), (true, Enforcement::Both), (true, Enforcement::Off)] {
        let sim = Sim::new(&shape("leaf-spine:4"), 1);
        let host = sim.port("node00003/1").unwrap();
        let mut before = tenants(&sim, &[("a=1", &["node00003"])]);
        before.policy.enforcement = enforcement;
        let mut lab = Lab::start(sim.clone(), before);
        wait(1.0).await;
        sim.set_sma_dead(host.node, true);
        let after = tenants(&sim, &[("a=1", &["node00004"]), ("b=2", &["node00003"])]);
        if restarts {
            lab.restart(after);
        } else {
            lab.reconfigure(|config| *config = after).await.unwrap_err();
        }
        wait(10.0).await;
        let gate = sim.peer(host).unwrap();
        let PortInfo { state, partition_enforcement_inbound, partition_enforcement_outbound, .. } = sim.port_info(gate);
        assert_eq!(
            (state, partition_enforcement_inbound, partition_enforcement_outbound),
            (PortState::Active, true, true)
        );
        let passes = |key| keys(&sim, gate).contains(&key);
        assert_eq!([0x7fff, 0xffff, 0x8001].map(passes), [true, false, false], "{restarts} {enforcement:?}");

        sim.set_sma_dead(host.node, false);
        wait(40.0).await;
        lab.assert_sound();
        assert_eq!([0x7fff, 0x8001, 0x8002].map(passes), [true, false, true]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_manager_leaves_the_tenants_behind_a_silent_switch_their_links() {
    for (spec, silent) in [("leaf-spine:8", "leaf002"), ("leaf-spine:8", "spine001"), ("fat-tree:4", "leaf01-00")] {
        let sim = Sim::new(&shape(spec), 1);
        let config = tenants(&sim, &[("a=1", &["node00001", "node00004", "node00009"])]);
        let mut lab = Lab::start(sim.clone(), config.clone());
        wait(1.0).await;
        let gates: Vec<PortRef> = lab.trunks(silent).into_iter().filter_map(|port| sim.peer(port)).collect();
        let is_enforcing = |&gate: &PortRef| {
            let info = sim.port_info(gate);
            info.partition_enforcement_inbound || info.partition_enforcement_outbound
        };
        sim.set_sma_dead(lab.node(silent), true);
        lab.restart(config);
        wait(20.0).await;
        let after = tenants(&sim, &[("a=1", &["node00001", "node00002", "node00004", "node00009"])]);
        lab.reconfigure(|config| *config = after).await.unwrap_err();
        let closed: Vec<PortRef> = gates.iter().copied().filter(is_enforcing).collect();
        for (pair, route) in lab.routes() {
            let mut ports = route.iter().flat_map(|&port| [Some(port), sim.peer(port)]).flatten();
            assert!(!ports.any(|port| closed.contains(&port)), "{silent}: {pair:?} crosses one of {closed:?}");
        }
        assert_eq!(lab.routes().len(), sim.hosts().len().pow(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_was_silent_at_the_start_carries_every_partition_once_it_answers() {
    let config = with_partitions("a=1: ALL=full; b=2: ALL=full, 0x1234=limited; c=3: ALL_CAS=full;");
    let mut lab = Lab::up_with(shape("leaf-spine:4"), config.clone()).await;
    let gates: Vec<PortRef> = lab.trunks("spine001").into_iter().filter_map(|port| lab.sim.peer(port)).collect();
    // With no route by it, nothing tells this link from that of a host.
    for (lid, _) in (0..).zip(&lab.tables()[&gates[0].node]).filter(|(_, port)| **port == gates[0].port) {
        lab.sim.set_lft_entry(gates[0].node, mad_wire::Lid(lid), lab.trunks("leaf000")[0].port);
    }
    lab.sim.set_sma_dead(lab.node("spine001"), true);
    lab.restart(config);
    wait(20.0).await;
    let mut held = keys(&lab.sim, gates[0]);
    held.retain(|&key| key != 0);
    assert_eq!((held, lab.routes().len()), (vec![0x7fff, 0x8001, 0x0002], 8 * 8));
    lab.sim.set_sma_dead(lab.node("spine001"), false);
    wait(40.0).await;
    lab.assert_sound();
    let ends = gates.into_iter().map(|gate| lab.sim.port_info(gate));
    assert!(ends.into_iter().all(|end| !end.partition_enforcement_inbound && !end.partition_enforcement_outbound));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_that_is_in_use_when_two_fabrics_are_joined_is_taken_back_to_init() {
    let mut blueprint = shape("leaf-spine:4");
    let island = blueprint.switch("island", 4);
    let original = blueprint.host("original", 1);
    let twin = blueprint.host("twin", 1);
    let other = blueprint.host("other", 1);
    let spine = blueprint.nodes.iter().find(|n| n.description == "spine000").unwrap().guid;
    blueprint.node_mut(spine).ports += 2;
    for (a, b) in [(other, island), (twin, island), (island, spine), (original, spine)] {
        blueprint.cable(a, b);
    }
    let sim = Sim::new(&blueprint, 1);
    let bridge = PortRef::new(island, 3);
    sim.cut(bridge);
    sim.duplicate_guid(twin, original);
    let islander = Manager::start(&sim, Some("other"), Mode::Manage, Config::default(), Store::default());
    let lab = Lab::start(sim.clone(), Config::default());
    wait(1.0).await;
    let states = || [original, twin].map(|node| sim.port_info(PortRef::new(node, 1)).state);
    assert_eq!(states(), [PortState::Active; 2]);
    drop(islander);
    sim.mend(bridge);
    wait(10.0).await;
    assert_eq!((states(), lab.problems()[0].0), ([PortState::Active, PortState::Init], Kind::DuplicateGuid));
}

#[tokio::test(start_paused = true)]
async fn indexes_stay_put_across_a_reload_and_a_restart_and_a_new_member_costs_two_sets() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let (host, one): (_, &[&str]) = (sim.port("node00003/1").unwrap(), &["node00003"]);
    let mut lab = Lab::start(sim.clone(), tenants(&sim, &[("b=5", one), ("c=9", one)]));
    wait(1.0).await;
    sim.take_stats();
    let more = tenants(&sim, &[("c=9", one), ("a=1", one), ("b=5", one)]);
    lab.reconfigure(|config| *config = more).await.unwrap();
    assert_eq!((keys(&sim, host), sim.stats().smps), (vec![0x7fff, 0x8005, 0x8009, 0x8001], 2));
    lab.restart(tenants(&sim, &[("a=1", one), ("c=9", one)]));
    wait(1.0).await;
    assert_eq!(keys(&sim, host), [0x7fff, 0, 0x8009, 0x8001]);
}

#[tokio::test(start_paused = true)]
async fn index_0_goes_to_its_claimant_and_back_to_the_default_partition() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = lab.port("node00003/1");
    for (rules, expected) in [(&[("a=1,indx0", &["node00003"][..])][..], &[0x8001, 0x7fff][..]), (&[], &[0x7fff])] {
        lab.reconfigure(|config| *config = tenants(&lab.sim, rules)).await.unwrap();
        assert_eq!(keys(&lab.sim, host), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_too_small_is_reported_by_port() {
    let mut blueprint = shape("leaf-spine:4");
    blueprint.nodes.iter_mut().find(|node| node.description.starts_with("node00003")).unwrap().device.partition_cap = 2;
    let lab = Lab::up_with(blueprint, with_partitions("a=1: ALL=full; b=2: ALL=full;")).await;
    let problems = lab.problems();
    assert!(
        matches!(&problems[..], [(Kind::PkeyTableFull, text)] if text.contains("node00003 mlx5_0/1 holds 2")),
        "{problems:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_18_port_sample_separates_compute_from_storage_by_where_a_host_is_plugged_in() {
    let mut blueprint = Blueprint::default();
    let switch = blueprint.switch("leaf01", 18);
    // One host takes the switch's name, which must gain it nothing.
    for name in (1..18).map(|number| format!("host{number}")).chain(["leaf01".into()]) {
        let host = blueprint.host(&name, 1);
        blueprint.cable(host, switch);
    }
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../configs/18-port-switch.toml");
    let mut flags = Flags::default();
    flags.config = Some(sample.into());
    let loaded = sm_config::load(&flags, &Search::default()).unwrap();
    let lab = Lab::up_with(blueprint, loaded.config).await;
    let behind = |port| keys(&lab.sim, lab.sim.peer(PortRef::new(switch, port)).unwrap())[1..].to_vec();
    assert!((1..=18).all(|port| behind(port) == [if port <= 16 { 0x8001 } else { 0x8002 }]));

    let storage = lab.port("host17/1");
    let compute = lab.port("host2/1");
    for port in [storage, compute] {
        lab.sim.cut(port);
    }
    lab.sim.connect(storage, PortRef::new(switch, 2)).unwrap();
    wait(1.0).await;
    assert_eq!(behind(2).into_iter().filter(|&key| key != 0).collect::<Vec<_>>(), [0x8001]);
}

#[tokio::test(start_paused = true)]
async fn the_subnets_mtu_cap_reaches_every_link() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.reconfigure(|config| config.subnet.max_mtu = Some(Mtu::B2048)).await.unwrap();
    assert!(
        lab.sim
            .cables()
            .iter()
            .flat_map(|cable| cable.ends)
            .all(|end| lab.sim.port_info(end).neighbor_mtu == Mtu::B2048)
    );
}

#[tokio::test(start_paused = true)]
async fn qos_tables_are_fitted_to_each_ports_lanes() {
    let weights = vec![VlWeight { vl: 0, weight: 8 }, VlWeight { vl: 5, weight: 64 }];
    let sl_to_vl = [0, 5, 15, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let tables = QosTables { high_limit: 6, vlarb_high: Vec::new(), vlarb_low: weights.clone(), sl_to_vl };
    let qos = Qos { ca: tables.clone(), router: tables.clone(), switch_port0: tables.clone(), switch_external: tables };
    let mut blueprint = shape("leaf-spine:4");
    for node in &mut blueprint.nodes {
        node.device.optimized_sl_to_vl = node.description != "leaf001";
        node.device.vl_cap = if node.description.starts_with("node00003") { 3 } else { 4 };
    }
    let lab = Lab::up_with(blueprint, Config { qos: Some(qos), ..Config::default() }).await;
    for (host, lane) in [("node00000/1", 5), ("node00002/1", 5), ("node00003/1", 1)] {
        for end in [lab.port(host), lab.sim.peer(lab.port(host)).unwrap()] {
            assert_eq!(lab.sim.sl_to_vl(end, PortNum(3)).vls[..3], [0, lane, 15], "{host}");
            assert!(
                lab.sim
                    .vl_arbitration(end)
                    .iter()
                    .any(|table| table[..2] == [weights[0], VlWeight { vl: lane, weight: 64 }])
            );
            assert_eq!(lab.sim.port_info(end).vl_high_limit, 6);
        }
    }
}

fn keyed(key: u64, protection: u8) -> Config {
    let mut config = Config::default();
    config.keys.m_key = Key(key);
    config.keys.m_key_protection = protection;
    config
}

#[tokio::test(start_paused = true)]
async fn a_manager_killed_while_it_changes_the_m_key_is_not_locked_out() {
    // Killed after this many Sets, and started again with the new key, the old one, or none. Where its own port has
    // another key than it tries first, the kernel fails the write, and there is no timeout.
    for (protection, sets, next) in [(2, 1, 0xb), (2, 7, 0xa), (1, 7, 0xb), (0, 7, 0xb), (2, 9, 0)] {
        let mut lab = Lab::up_with(shape("leaf-spine:4"), keyed(0xa, protection)).await;
        let client = lab.daemon.client.clone();
        let count = Mutex::new(0);
        lab.sim.on_set(move |_, _| {
            *count.lock() += 1;
            if *count.lock() == sets {
                client.close();
            }
        });
        lab.daemon.settings.replace(keyed(0xb, protection));
        wait(0.1).await;
        lab.restart(keyed(next, protection));
        wait(60.0).await;
        assert!(lab.is_up() && lab.sim.check().is_ok(), "{protection} {sets} {next}: {:?}", lab.problems());
        let ends = lab
            .sim
            .hosts()
            .into_iter()
            .map(|n| PortRef::new(n, 1))
            .chain(lab.sim.switches().into_iter().map(|n| PortRef::new(n, 0)));
        assert!(ends.into_iter().all(|end| lab.sim.port_info(end).m_key == Key(next)));

        lab.sim.reboot(lab.node("leaf002"));
        wait(1.0).await;
        assert_eq!(lab.sim.check(), Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_takes_anothers_port_guid_gets_neither_its_lid_nor_its_partitions() {
    let mut blueprint = shape("leaf-spine:4");
    let hosts: Vec<_> =
        blueprint.nodes.iter().filter(|node| node.description.starts_with("node")).map(|node| node.guid).collect();
    for (victim, thief) in [(hosts[2], hosts[5]), (hosts[5], hosts[2])] {
        for node in &mut blueprint.nodes {
            node.end_ports.clear();
        }
        let stolen = blueprint.node_mut(victim).end_port(PortNum(1));
        blueprint.node_mut(thief).end_ports.push(stolen);
        let sim = Sim::new(&blueprint, 1);
        sim.power_off(thief);
        let lab = Lab::start(sim.clone(), with_partitions(&format!("a=1: {}=full;", stolen.guid)));
        wait(1.0).await;
        let [victim, thief] = [victim, thief].map(|node| PortRef::new(node, 1));
        let lid = sim.lid(victim);
        sim.power_on(thief.node);
        wait(1.0).await;
        assert_eq!((keys(&sim, victim), sim.lid(victim)), (vec![0x7fff, 0x8001], lid));
        assert_eq!((sim.port_info(thief).state, lab.problems()[0].0), (PortState::Init, Kind::DuplicateGuid));
    }
}

#[tokio::test(start_paused = true)]
async fn switches_that_cannot_enforce_partitions_are_reported() {
    let mut blueprint = shape("leaf-spine:4");
    blueprint.nodes.iter_mut().find(|node| node.description == "leaf002").unwrap().device.enforcement_cap = 0;
    let lab = Lab::up_with(blueprint, with_partitions("a=1: ALL=full;")).await;
    assert!(
        matches!(&lab.problems()[..], [(Kind::Unenforced, text)] if text.contains("2 switch ports, such as leaf002/"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_second_switch_with_a_name_from_the_policy_gives_no_host_more() {
    let policy = "[[partition]]\nname='a'\npkey=1\nfull=['ALL_CAS']\nlimited=['leaf001/1']\n\
                  [[partition]]\nname='b'\npkey=2\nfull=['leaf001/1']\n\
                  [[partition]]\nname='c'\npkey=3\nlimited=['leaf001/1']\n";
    let lab = Lab::up_with(shape("leaf-spine:4"), with_partitions(policy)).await;
    let hosts = ["leaf001/1", "leaf002/1", "leaf002/2"].map(|port| lab.sim.peer(lab.port(port)).unwrap());
    assert_eq!(keys(&lab.sim, hosts[0]), [0x7fff, 0x0001, 0x8002, 0x0003]);
    lab.sim.set_description(lab.node("leaf002"), "leaf001");
    let _ = lab.daemon.command(sm_daemon::Command::Sweep { reroute: false }).await;
    assert_eq!(hosts.map(|host| keys(&lab.sim, host)), [[0x7fff, 0x0001], [0x7fff, 0x0001], [0x7fff, 0x8001]]);
    assert!(lab.problems().iter().any(|(_, text)| text.contains("several switches are called `leaf001`")));
}
