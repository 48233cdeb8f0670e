//! Several managers on one fabric.

use mad_wire::smp::SmState::{self, Master, NotActive, Standby};
use mad_wire::smp::{PKeyBlock, SmControl, SmInfo, SwitchInfo};
use mad_wire::{Address, Class, Key, Mad, PKey, Packet, PortNum};
use simfabric::{PortRef, Sim};
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::{Command, Exit, Mode, PortAction, Store};

use crate::lab::{Lab, Manager, id, shape, tampered, wait, with_partitions};

fn priority(priority: u8) -> Config {
    let mut config = Config::default();
    config.manager.priority = priority;
    config
}

fn join(sim: &Sim, host: &str, config: Config) -> Manager {
    Manager::start(sim, Some(host), Mode::Manage, config, Store::default())
}

fn states<const N: usize>(managers: [&Manager; N]) -> [SmState; N] {
    managers.map(|manager| manager.daemon.state())
}

async fn pair() -> (Lab, Manager) {
    let lab = Lab::up_with(shape("fat-tree:4"), priority(5)).await;
    let standby = join(&lab.sim, "node00015", priority(1));
    wait(2.0).await;
    assert_eq!(states([&lab, &standby]), [Master, Standby]);
    lab.sim.take_stats();
    (lab, standby)
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_from_a_killed_master_with_all_that_it_knew() {
    let (lab, standby) = pair().await;
    let drained = lab.trunks("leaf01-01")[0];
    let absent = lab.port("node00004/1");
    let lid = lab.sim.lid(absent);
    lab.daemon.command(Command::Port { port: id(drained), action: PortAction::Drain, force: false }).await.unwrap();
    lab.sim.power_off(absent.node);
    wait(1.0).await;
    let before = lab.routes();
    lab.sim.take_stats();
    lab.kill();
    wait(3.0).await;
    assert!(standby.daemon.state() == Master && standby.is_up());
    assert_eq!((lab.routes(), lab.sim.stats().lft_sets), (before, 0));
    let host = lab.port("node00007/1");
    assert_eq!(
        (lab.sim.reregistrations(host), lab.sim.port_info(host).master_sm_lid),
        (2, lab.sim.lid(lab.port("node00015/1")))
    );
    lab.sim.power_on(absent.node);
    wait(1.0).await;
    assert_eq!((lab.sim.lid(absent), lab.load(drained), lab.sim.check()), (lid, 0, Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_hands_over_first() {
    let (mut lab, standby) = pair().await;
    assert!(lab.daemon.command(Command::Stop).await.unwrap().to_string().contains("node00015"));
    assert_eq!(((&mut lab.manager.task).await.unwrap(), standby.daemon.state()), (Exit::Stopped, Master));
    lab.kill();
    wait(0.5).await;
    assert!(standby.daemon.snapshot().plan.is_some() && lab.sim.stats().lft_sets == 0);
}

#[tokio::test(start_paused = true)]
async fn a_handover_to_a_lower_standby_lasts_until_that_one_dies() {
    let (lab, standby) = pair().await;
    lab.daemon.command(Command::Handover).await.unwrap();
    wait(60.0).await;
    assert_eq!(states([&lab, &standby]), [Standby, Master]);
    assert!(lab.daemon.command(Command::Handover).await.unwrap_err().to_string().contains("only the master"));
    standby.kill();
    wait(3.0).await;
    lab.assert_sound();
    assert!(lab.daemon.command(Command::Handover).await.unwrap_err().to_string().contains("no standby"));
}

#[tokio::test(start_paused = true)]
async fn a_higher_manager_takes_over_unless_the_master_is_to_be_kept() {
    for (keep_master, expected) in [(false, [Standby, Master]), (true, [Master, Standby])] {
        let mut config = Config::default();
        config.manager.keep_master = keep_master;
        config.manager.sweep_interval = None;
        let lab = Lab::up_with(shape("fat-tree:4"), config).await;
        let higher = join(&lab.sim, "node00009", priority(9));
        wait(2.0).await;
        assert_eq!((states([&lab, &higher]), lab.sim.stats().lft_sets, lab.sim.check()), (expected, 0, Ok(())));
    }
}

#[tokio::test(start_paused = true)]
async fn master_priority_holds_only_against_priorities_up_to_it() {
    for (returning, expected) in [(14, [Master, Standby]), (15, [Standby, Master])] {
        let mut config = priority(3);
        config.manager.master_priority = 14;
        let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
        let higher = join(&lab.sim, "node00005", priority(returning));
        wait(30.0).await;
        assert_eq!((states([&lab, &higher]), lab.sim.check()), (expected, Ok(())));
    }
}

#[tokio::test(start_paused = true)]
async fn loss_and_a_cut_on_the_way_to_the_master_start_no_takeover() {
    let (lab, standby) = pair().await;
    lab.sim.set_loss(Some(lab.node("node00000")), 0.2);
    for trunk in lab.trunks("leaf00-00") {
        lab.sim.cut(trunk);
        wait(150.0).await;
        lab.sim.mend(trunk);
        wait(150.0).await;
    }
    assert_eq!(
        (states([&lab, &standby]), standby.events("role").len()),
        ([Master, Standby], 1),
        "{:?}",
        standby.events("role")
    );
}

#[tokio::test(start_paused = true)]
async fn a_master_that_wakes_from_a_freeze_sends_no_set_before_it_has_checked_its_role() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let standby = join(&lab.sim, "node00015", Config::default());
    wait(2.0).await;
    let (old, new) = if lab.daemon.state() == Master { (&lab.manager, &standby) } else { (&standby, &lab.manager) };
    new.reconfigure(|config| config.manager.keep_master = true).await.unwrap();
    let frozen = old.freeze(&lab.sim);
    lab.sim.cut(lab.trunks("leaf01-00")[0]);
    wait(10.0).await;
    assert_eq!((new.daemon.state(), lab.sim.check()), (Master, Ok(())));
    lab.sim.take_stats();
    drop(frozen);
    wait(10.0).await;
    assert_eq!((states([old, new]), lab.sim.stats().sets), ([Standby, Master], 0));
}

#[tokio::test(start_paused = true)]
async fn two_fabrics_that_are_joined_end_with_one_master_and_no_clashing_lid() {
    let sim = Sim::new(&shape("ring:4"), 1);
    let switches = sim.switches();
    let trunks: Vec<_> = sim
        .cables()
        .into_iter()
        .map(|cable| cable.ends)
        .filter(|ends| ends.iter().all(|end| switches.contains(&end.node)))
        .collect();
    let seams = [trunks[0][0], trunks[2][0]];
    for seam in seams {
        sim.cut(seam);
    }
    let host_on = |switch| {
        sim.hosts()
            .into_iter()
            .find(|&host| sim.peer(simfabric::PortRef::new(host, 1)).unwrap().node == switch)
            .unwrap()
    };
    let [a, b] = trunks[0].map(|end| host_on(end.node));
    let low = join(&sim, &a.to_string(), priority(1));
    let high = join(&sim, &b.to_string(), priority(2));
    wait(2.0).await;
    assert_eq!(states([&low, &high]), [Master, Master]);
    let told = sim.reregistrations(simfabric::PortRef::new(a, 1));
    for seam in seams {
        sim.mend(seam);
    }
    wait(5.0).await;
    assert_eq!((states([&low, &high]), sim.check(), high.is_up()), ([Standby, Master], Ok(()), true));
    assert!(sim.reregistrations(simfabric::PortRef::new(a, 1)) > told);
}

#[tokio::test(start_paused = true)]
async fn different_partitions_are_reported_on_both_sides() {
    let (lab, standby) = pair().await;
    let differs = |manager: &Manager| manager.problems().iter().any(|(kind, _)| *kind == Kind::PolicyDiffers);
    for (manager, expected) in [(&standby, true), (&lab.manager, false)] {
        manager.reconfigure(|config| config.policy = with_partitions("a=1: ALL=full;").policy).await.unwrap();
        wait(1.0).await;
        assert_eq!([differs(&lab), differs(&standby)], [expected; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_manager_with_another_key_is_named_and_gets_no_handover() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let mut config = priority(9);
    config.keys.sm_key = Key(7);
    config.manager.start_inactive = true;
    let foreign = join(&lab.sim, "node00005", config);
    wait(15.0).await;
    assert_eq!((states([&lab, &foreign]), lab.problems()[0].0), ([Master, NotActive], Kind::ForeignManager));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_sees_changes_and_never_sends_a_set() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let watcher = Manager::start(&sim, Some("node00005"), Mode::Watch, Config::default(), Store::default());
    wait(60.0).await;
    assert_eq!((sim.stats().sets, sim.stats().pma_sets, watcher.is_up()), (0, 0, false));
    let lab = Lab::start(sim, Config::default());
    wait(15.0).await;
    let snapshot = watcher.daemon.snapshot();
    assert!(watcher.is_up() && lab.daemon.snapshot().peers.is_empty());
    assert_eq!(snapshot.peers[0].claim.unwrap().info.state, Master);
    assert_eq!(snapshot.walk(id(lab.port("node00001/1")), lab.sim.lid(lab.port("node00007/1")), drop), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn changing_the_m_key_one_manager_at_a_time_makes_no_second_master() {
    for protection in [1, 2] {
        let (lab, standby) = pair().await;
        for (manager, key) in [(&lab.manager, 0xa), (&standby, 0xa), (&standby, 0xb), (&lab.manager, 0xb)] {
            let _ = manager.reconfigure(|c| (c.keys.m_key, c.keys.m_key_protection) = (Key(key), protection)).await;
            wait(20.0).await;
            assert!(!standby.events("role").concat().contains("MASTER"), "{:?}", standby.events("role"));
        }
        assert_eq!(states([&lab, &standby]), [Master, Standby]);
        lab.kill();
        wait(10.0).await;
        assert!(standby.daemon.state() == Master && standby.is_up());
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_passing_foreign_manager_changed_is_put_right() {
    let lab = Lab::up_with(shape("leaf-spine:4"), with_partitions("a=1: ALL=full;")).await;
    let host = lab.port("node00006/1");
    let mut config = Config::default();
    let before = (lab.sim.pkeys(host), lab.sim.port_info(host).master_sm_lid);
    config.keys.sm_key = Key(7);
    (&mut Manager::start(&lab.sim, Some("node00005"), Mode::Once, config, Store::default()).task).await.unwrap();
    assert_ne!(lab.sim.pkeys(host), before.0);
    wait(15.0).await;
    assert_eq!((lab.sim.pkeys(host), lab.sim.port_info(host).master_sm_lid), before);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_restarted_with_the_next_m_key_still_knows_the_one_that_the_ports_hold() {
    let (lab, standby) = pair().await;
    let rekey = |key| move |config: &mut Config| (config.keys.m_key, config.keys.m_key_protection) = (Key(key), 2);
    for manager in [&standby, &lab.manager] {
        manager.reconfigure(rekey(0xa)).await.unwrap();
    }
    wait(20.0).await;
    let host = standby.daemon.snapshot().fabric.local.node.to_string();
    let mut config = Config::default();
    rekey(0xb)(&mut config);
    lab.kill();
    let successor = Manager::start(&lab.sim, Some(&host), Mode::Manage, config, standby.kill());
    wait(60.0).await;
    assert!(successor.daemon.state() == Master && successor.is_up(), "{:?}", successor.problems());
    assert_eq!(lab.sim.port_info(lab.port("node00003/1")).m_key, Key(0xb));
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_returns_gets_the_subnet_back_with_what_was_drained_meanwhile() {
    // Its requests for the state are lost for this long.
    for (seconds, is_in_time) in [(5, true), (500, false)] {
        let (lab, standby) = pair().await;
        let old_files = lab.kill();
        let drained = lab.trunks("leaf01-01")[0];
        wait(3.0).await;
        let drain = Command::Port { port: id(drained), action: PortAction::Drain, force: false };
        standby.daemon.command(drain).await.unwrap();

        let until = tokio::time::Instant::now() + std::time::Duration::from_secs(seconds);
        let is_sent =
            move |mad: &mut mad_wire::Mad| mad.class() != Class::Vendor || tokio::time::Instant::now() > until;
        let port = tampered(lab.sim.attach(None, None).unwrap(), is_sent);
        let first = Manager::start_on(port, Mode::Manage, priority(5), old_files);
        wait(4.0).await;
        assert_eq!(states([&first, &standby]), [Standby, Master]);
        wait(if is_in_time { 5.0 } else { 30.0 }).await;
        assert_eq!((states([&first, &standby]), lab.sim.check()), ([Master, Standby], Ok(())));
        let is_warned = standby.events("standby").concat().contains("has no copy of this master's state");
        assert_eq!((first.daemon.snapshot().avoid.drained.is_empty(), is_warned), (!is_in_time, !is_in_time));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_only_the_old_master_heard_of_is_found_by_the_one_that_was_discovering() {
    // Some of these cables carry the newcomer's SMPs, whose loss gives the cut away. Others do not.
    for (leaf, uplink) in [("leaf01-01", 0), ("leaf01-01", 1), ("leaf02-01", 0), ("leaf02-01", 1)] {
        let lab = Lab::up(shape("fat-tree:4")).await;
        let cable = lab.trunks(leaf)[uplink];
        // The newcomer has read every switch at once, and then waits for this host.
        lab.sim.set_sma_dead(lab.node("node00009"), true);
        let newcomer = join(&lab.sim, "node00015", priority(1));
        wait(0.05).await;
        lab.sim.cut(cable);
        wait(0.05).await;
        assert_eq!(lab.daemon.snapshot().fabric.peer(id(cable)), None);
        lab.kill();
        lab.sim.set_sma_dead(lab.node("node00009"), false);

        wait(60.0).await;
        assert_eq!(newcomer.daemon.state(), Master);
        assert_eq!(newcomer.daemon.snapshot().fabric.peer(id(cable)), None);
        assert_eq!(lab.sim.check(), Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_only_a_second_master_heard_of_is_found_when_that_one_hands_over() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let rival = mad_io::Client::new(lab.sim.attach(Some("node00015"), None).unwrap(), Default::default());
    rival.allow_sets_until(Some(tokio::time::Instant::now() + std::time::Duration::from_secs(60)));
    let send = async |port: PortRef, mad: Mad| {
        rival.request(Packet { address: Address::smp(lab.sim.lid(port)), mad }).await.unwrap()
    };
    let port0 = |port: PortRef| PortRef { port: PortNum::MANAGEMENT, ..port };
    let ends = |port: PortRef| [port, lab.sim.peer(port).unwrap()];
    let from = lab.port("node00015/1");
    let master = lab.port("node00000/1");
    let is_out_of_the_way = |cable: &PortRef| {
        let targets = [master, port0(ends(*cable)[0]), port0(ends(*cable)[1])];
        let routes = targets.into_iter().flat_map(|to| [lab.sim.route(from, to), lab.sim.route(to, from)]);
        routes.flat_map(Result::unwrap).all(|hop| !ends(*cable).contains(&hop))
    };
    let mut trunks = lab.sim.switches().into_iter().flat_map(|switch| lab.trunks(&lab.sim.description(switch)));
    let cable = trunks.find(is_out_of_the_way).unwrap();
    let switches = ends(cable).map(port0);

    lab.sim.drop_traps(true);
    lab.sim.cut(cable);
    for switch in switches {
        let info: SwitchInfo = send(switch, Mad::get::<SwitchInfo>(Class::SubnLid, 0)).await.attribute();
        assert!(info.port_state_change);
        send(switch, Mad::set(Class::SubnLid, 0, &info)).await;
    }
    wait(30.0).await;
    assert!(lab.sim.check().is_err());

    let claim = SmInfo { guid: lab.sim.port_guid(from), state: Master, ..SmInfo::default() };
    send(master, Mad::set(Class::SubnLid, SmControl::Handover.code().into(), &claim)).await;
    wait(5.0).await;
    assert_eq!(lab.sim.check(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn what_a_manager_may_have_written_while_it_was_out_of_sight_is_put_right_when_it_appears() {
    let (lab, standby) = pair().await;
    let standbys_port = lab.port("node00015/1");
    lab.sim.cut(standbys_port);
    wait(1.0).await;

    // The SM LIDs stay as they are, so that no light sweep can tell that another manager was at work.
    let host = lab.port("node00006/1");
    let mut keys = [PKey::EMPTY; PKeyBlock::LEN];
    keys[..2].copy_from_slice(&[PKey(0xffff), PKey(0x8001)]);
    let rival = mad_io::Client::new(lab.sim.attach(Some("node00004"), None).unwrap(), Default::default());
    rival.allow_sets_until(Some(tokio::time::Instant::now() + std::time::Duration::from_secs(60)));
    let mad = Mad::set(Class::SubnLid, 0, &PKeyBlock { keys });
    rival.request(Packet { address: Address::smp(lab.sim.lid(host)), mad }).await.unwrap();
    assert_eq!(lab.sim.pkeys(host), keys[..2]);

    lab.sim.mend(standbys_port);
    wait(30.0).await;
    assert_eq!(states([&lab, &standby]), [Master, Standby]);
    assert_eq!(lab.sim.pkeys(host), [PKey(0xffff)]);
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_shares_no_policy_does_not_wait_for_that_of_a_master_that_died_out_of_sight() {
    let (lab, standby) = pair().await;
    let standbys_port = lab.port("node00015/1");
    lab.sim.cut(standbys_port);
    lab.kill();
    wait(120.0).await;
    lab.sim.mend(standbys_port);
    wait(60.0).await;
    assert!(standby.daemon.state() == Master && standby.is_up(), "{:?}", standby.problems());
    assert!(!standby.daemon.config().policy.is_provisional);

    standby.reconfigure(|config| config.policy = with_partitions("a=1: ALL=full;").policy).await.unwrap();
    assert!(lab.sim.pkeys(lab.port("node00006/1")).contains(&PKey(0x8001)));
}
