//! Faults of a running fabric.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::Attribute;
use mad_wire::smp::{LftBlock, PhysState, PortState, trap};
use parking_lot::Mutex;
use simfabric::{PortRef, Refusal, Sim};
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::{Command, PortAction};
use sm_routing::Engine;

use crate::lab::{Lab, id, shape, wait};

fn kinds(lab: &Lab) -> Vec<Kind> {
    lab.problems().into_iter().map(|(kind, _)| kind).collect()
}

fn transit(lab: &Lab, switch: &str) -> usize {
    lab.trunks(switch).into_iter().map(|port| lab.load(port)).sum()
}

#[tokio::test(start_paused = true)]
async fn a_pulled_cable_moves_only_the_routes_that_crossed_it_and_gets_them_back() {
    let lab = Lab::up(shape("fat-tree:6")).await;
    let cable = lab.trunks("leaf01-01")[0];
    let before = lab.routes();
    let load = lab.load(lab.trunks("leaf01-01")[0]);
    let loops = Arc::new(Mutex::new(Vec::new()));
    lab.sim.on_set({
        let loops = loops.clone();
        move |sim, _| loops.lock().extend(sim.check_loops().err())
    });
    lab.sim.cut(cable);
    wait(0.01).await;
    lab.assert_sound();
    let moved = lab.routes().into_iter().filter(|(pair, route)| before[pair] != *route).count();
    assert!((load..=load * 5 / 4).contains(&moved), "{moved} moved and {load} had to");
    assert!(lab.sim.stats().smps < 100, "{:?}", lab.sim.stats());

    lab.sim.mend(cable);
    wait(0.01).await;
    lab.assert_sound();
    assert_eq!((lab.load(cable), &loops.lock()[..]), (load, &[][..]));
}

#[tokio::test(start_paused = true)]
async fn no_cut_or_dead_switch_waits_for_a_timeout() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let home = lab.sim.peer(lab.port("node00000/1")).unwrap().node;
    for cable in
        lab.sim.cables().into_iter().filter(|cable| cable.ends.iter().all(|end| end.node != lab.node("node00000")))
    {
        for change in [Sim::cut, Sim::mend] {
            change(&lab.sim, cable.ends[0]);
            wait(0.01).await;
            lab.assert_sound();
        }
    }
    for switch in lab.sim.switches().into_iter().filter(|&switch| switch != home) {
        wait(61.0).await;
        for change in [Sim::power_off, Sim::power_on] {
            change(&lab.sim, switch);
            wait(0.01).await;
            lab.assert_sound();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hosts_reboot_moves_no_route() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let host = lab.node("node00009");
    let before = lab.routes();
    lab.sim.power_off(host);
    wait(30.0).await;
    assert!(lab.routes().iter().all(|(pair, route)| before[pair] == *route));
    assert!(lab.daemon.snapshot().fabric.node(host).is_none());
    lab.sim.power_on(host);
    wait(0.01).await;
    lab.assert_sound();
    assert_eq!(lab.routes(), before);
}

#[tokio::test(start_paused = true)]
async fn a_restart_adopts_the_tables_whichever_engine_is_configured_and_a_reroute_uses_that_engine() {
    let mut lab = Lab::up(shape("fat-tree:4")).await;
    lab.sim.cut(lab.trunks("leaf01-00")[0]);
    wait(1.0).await;
    lab.sim.take_stats();
    lab.restart(Config::default());
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!((lab.sim.stats().lft_sets, lab.sim.reregistrations(lab.port("node00005/1"))), (0, 2));

    let mut config = Config::default();
    config.routing.engines = vec![Engine::UpDown];
    lab.restart(config);
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!(
        (lab.events("routing"), lab.sim.stats().lft_sets),
        (vec!["adopted the tables of 20 switches".into()], 0)
    );
    lab.daemon.command(Command::Sweep { reroute: true }).await.unwrap();
    lab.assert_sound();
    assert!(lab.events("routing")[1].starts_with("routed with updn"), "{:?}", lab.events("routing"));
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_would_deadlock_a_ring_is_turned_down_with_its_cycle() {
    let mut config = Config::default();
    config.routing.engines = vec![Engine::MinHop];
    let mut lab = Lab::up_with(shape("ring:5"), config.clone()).await;
    assert!(
        lab.events("routing")[0].contains("credit loop: ") && lab.events("routing")[0].matches(" -> ").count() == 5
    );

    config.routing.no_fallback = true;
    lab = Lab::start(Sim::new(&shape("ring:5"), 1), config);
    wait(1.0).await;
    assert_eq!((lab.sim.stats().lft_sets, kinds(&lab)), (0, vec![Kind::Unrouted]));
    assert_eq!(lab.problems()[0].1.matches(" -> ").count(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_lost_trap_is_made_up_for_by_the_periodic_sweep() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    lab.sim.drop_traps(true);
    lab.sim.cut(lab.trunks("leaf02-01")[0]);
    lab.sim.reboot(lab.node("leaf01-00"));
    wait(5.0).await;
    assert!(lab.sim.check().is_err());
    wait(10.0).await;
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_trap_storm_costs_little_and_does_not_delay_healing() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    lab.sim.trap_storm(lab.port("leaf00-01/0"), trap::LINK_STATE_CHANGED, 5000, Duration::from_millis(1));
    lab.sim.trap_storm(lab.port("leaf01-00/1"), trap::LINK_INTEGRITY, 5000, Duration::from_millis(1));
    wait(3.0).await;
    lab.sim.cut(lab.trunks("leaf03-00")[0]);
    wait(0.01).await;
    lab.assert_sound();
    assert!(lab.sim.stats().smps < 300, "{:?}", lab.sim.stats());
    assert_eq!(lab.events("trap").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_loses_a_third_of_its_smps_loses_no_port_and_no_route() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    sim.set_loss(Some(sim.node("leaf02-00").unwrap()), 0.33);
    let lab = Lab::start(sim, Config::default());
    wait(30.0).await;
    lab.assert_sound();
    let before = lab.tables();
    for _ in 0..5 {
        lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
        wait(60.0).await;
    }
    assert_eq!((lab.tables(), lab.events("node_gone"), lab.events("link_down")), (before, vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn silence_is_reported_and_never_taken_for_absence() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let before = lab.tables();
    lab.sim.set_sma_dead(lab.node("spine000"), true);
    wait(60.0).await;
    assert_eq!((kinds(&lab), lab.tables(), lab.events("node_gone")), (vec![Kind::FailingNode], before, vec![]));

    // The rest of the fabric is still reached, and what would have to change on that switch goes round it.
    lab.sim.cut(
        lab.trunks("leaf003").into_iter().find(|&p| lab.sim.peer(p).unwrap().node == lab.node("spine000")).unwrap(),
    );
    wait(10.0).await;
    assert_eq!((lab.routes().len(), transit(&lab, "spine000")), (32 * 32, 0));
    lab.sim.set_sma_dead(lab.node("spine000"), false);
    wait(40.0).await;
    lab.assert_sound();
    assert!(transit(&lab, "spine000") > 0);
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_agent_starts_late_comes_up_without_a_trap() {
    let mut config = Config::default();
    config.manager.sweep_interval = None;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    lab.sim.set_sma_dead(lab.node("node00005"), true);
    lab.sim.reboot(lab.node("node00005"));
    wait(20.0).await;
    assert_eq!(kinds(&lab), [Kind::SilentPort]);
    lab.sim.set_sma_dead(lab.node("node00005"), false);
    wait(40.0).await;
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_refuses_sets_is_routed_round_until_it_takes_them() {
    for refusal in [Refusal::Tables, Refusal::All] {
        let sim = Sim::new(&shape("leaf-spine:8"), 1);
        sim.refuse_sets(sim.node("spine001").unwrap(), refusal);
        let lab = Lab::start(sim, Config::default());
        wait(1.5).await;
        assert_eq!((lab.routes().len(), transit(&lab, "spine001")), (32 * 32, 0), "{refusal:?}");
        assert!(!lab.is_up() && lab.problems()[0].1.starts_with("spine001"), "{:?}", lab.problems());
        let before = lab.tables();
        wait(100.0).await;
        assert_eq!(lab.tables(), before);

        lab.sim.refuse_sets(lab.node("spine001"), Refusal::None);
        wait(40.0).await;
        lab.assert_sound();
        assert!(transit(&lab, "spine001") > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_devices_with_one_guid_the_newcomer_stays_in_init() {
    for (original, newcomer) in [("node00007", "node00002"), ("leaf003", "leaf001"), ("spine001", "spine000")] {
        let mut lab = Lab::up(shape("leaf-spine:4")).await;
        let original = lab.node(original);
        let newcomer = lab.node(newcomer);
        lab.sim.duplicate_guid(newcomer, original);
        for restart in [true, false] {
            wait(3.0).await;
            let states = [original, newcomer].map(|node| lab.sim.port_info(PortRef::new(node, 1)).state);
            assert_eq!(states, [PortState::Active, PortState::Init], "{:?}", lab.problems());
            assert!(
                kinds(&lab).iter().all(|kind| *kind == Kind::DuplicateGuid) && !lab.is_up(),
                "{:?}",
                lab.problems()
            );
            assert!(lab.problems().iter().all(|(_, text)| text.matches("<->").count() >= 1));
            if restart {
                lab.restart(Config::default());
            }
        }
        lab.sim.duplicate_guid(newcomer, newcomer);
        wait(3.0).await;
        lab.assert_sound();
    }
}

#[tokio::test(start_paused = true)]
async fn cables_that_are_swapped_unseen_are_no_duplicates() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.drop_traps(true);
    for (a, b) in
        [(lab.port("node00002/1"), lab.port("node00007/1")), (lab.trunks("leaf001")[0], lab.trunks("leaf002")[1])]
    {
        let far_a = lab.sim.peer(a).unwrap();
        let far_b = lab.sim.peer(b).unwrap();
        let lid = lab.sim.lid(lab.port("node00002/1"));
        for port in [a, b] {
            lab.sim.cut(port);
        }
        lab.sim.connect(a, far_b).and(lab.sim.connect(b, far_a)).unwrap();
        wait(15.0).await;
        lab.assert_sound();
        assert_eq!((lab.events("problem"), lab.sim.lid(lab.port("node00002/1"))), (vec![], lid));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flapping_cable_is_held_out_until_it_is_steady_unless_it_is_the_only_way() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [flapper, other] = lab.trunks("leaf002")[..] else { panic!() };
    for flap in 0..6 {
        assert_eq!(lab.load(flapper) > 0, flap < 3);
        lab.sim.take_stats();
        lab.sim.flap(flapper);
        wait(5.0).await;
    }
    assert_eq!((lab.sim.stats().lft_sets, kinds(&lab)), (0, vec![Kind::Flapping]));
    for (change, is_used) in [(Sim::cut as fn(&Sim, PortRef), true), (Sim::mend, false)] {
        change(&lab.sim, other);
        wait(1.0).await;
        lab.assert_sound();
        assert_eq!(lab.load(flapper) > 0, is_used);
    }
    wait(120.0).await;
    assert!(lab.load(flapper) > 0 && lab.problems().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_managers_own_link_goes_down_and_nothing_is_torn_down() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let own = lab.port("node00000/1");
    let before = lab.tables();
    lab.sim.cut(own);
    wait(30.0).await;
    assert!(lab.events("local_link").concat().contains("is down") && !lab.is_up());
    assert!(lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap_err().to_string().contains("is down"));
    lab.sim.mend(own);
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!((lab.tables(), lab.sim.stats().lft_sets), (before, 0));
}

#[tokio::test(start_paused = true)]
async fn port_commands_say_when_they_have_not_done_it() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let near = lab.trunks("leaf002")[0];
    let far = lab.sim.peer(near).unwrap();
    let act = async |port, action| lab.daemon.command(Command::Port { port: id(port), action, force: false }).await;
    act(near, PortAction::Drain).await.unwrap();
    act(near, PortAction::Disable).await.unwrap();
    wait(1.0).await;
    act(far, PortAction::Release).await.unwrap();
    assert!(lab.daemon.snapshot().avoid.drained.is_empty());
    act(near, PortAction::Drain).await.unwrap();
    for action in [PortAction::Release, PortAction::Enable] {
        assert!(act(far, action).await.unwrap_err().to_string().contains("Name the end that is: leaf002/"));
        act(near, action).await.unwrap();
    }
    wait(1.0).await;
    assert!(lab.load(near) > 0);

    lab.sim.refuse_sets(near.node, Refusal::Attribute(LftBlock::ID));
    for action in [PortAction::Disable, PortAction::Drain] {
        assert!(act(near, action).await.unwrap_err().to_string().contains("may still carry routes"), "{action:?}");
    }
    assert_eq!(lab.sim.port_info(near).phys_state, PhysState::LinkUp);
}

#[tokio::test(start_paused = true)]
async fn a_cable_can_be_drained_and_disabled_but_not_if_hosts_need_it() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let [first, second] = lab.trunks("leaf002")[..] else { panic!() };
    let act = async |lab: &Lab, port, action, force| {
        lab.daemon.command(Command::Port { port: id(port), action, force }).await
    };
    act(&lab, first, PortAction::Drain, false).await.unwrap();
    lab.restart(Config::default());
    wait(1.0).await;
    assert_eq!(lab.load(first), 0);
    act(&lab, first, PortAction::Release, false).await.unwrap();
    assert!(lab.load(first) > 0);

    act(&lab, first, PortAction::Disable, false).await.unwrap();
    assert_eq!(lab.sim.port_info(first).phys_state, PhysState::Disabled);
    lab.assert_sound();
    assert!(
        act(&lab, second, PortAction::Disable, false)
            .await
            .unwrap_err()
            .to_string()
            .contains("only way to 2 host ports")
    );
    assert!(
        act(&lab, lab.port("node00000/1"), PortAction::Disable, true)
            .await
            .unwrap_err()
            .to_string()
            .contains("own cable")
    );
    for action in [PortAction::Enable, PortAction::Reset, PortAction::Reset, PortAction::Reset] {
        act(&lab, first, action, false).await.unwrap();
        wait(1.0).await;
        lab.assert_sound();
        assert!(lab.load(first) > 0, "{action:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_comes_up_although_its_switch_reboots_while_it_is_being_read() {
    // Each SMP takes 2 ms there and back, so that the reboot falls between each two of them in turn.
    let one_way = std::time::Duration::from_millis(1);
    for milliseconds in 0..40 {
        let lab = Lab::up(shape("leaf-spine:4")).await;
        lab.sim.set_delay(None, one_way..=one_way);
        let host = lab.port("node00005/1");
        lab.sim.reboot(host.node);
        wait(f64::from(milliseconds) / 1000.0).await;
        lab.sim.reboot(lab.sim.peer(host).unwrap().node);
        wait(90.0).await;
        assert_eq!(lab.sim.check(), Ok(()), "after {milliseconds} ms");
        assert!(lab.is_up(), "after {milliseconds} ms: {:?}", lab.problems());
    }
}

#[tokio::test(start_paused = true)]
async fn adopted_entries_of_an_unused_lid_make_no_loop_when_the_cable_between_them_comes_back() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let near = lab.trunks("leaf001")[0];
    let far = lab.sim.peer(near).unwrap();
    lab.sim.cut(near);
    wait(1.0).await;
    // An earlier manager has left each end of the cable routing this LID to the other.
    for end in [near, far] {
        lab.sim.set_lft_entry(end.node, mad_wire::Lid(40), end.port);
    }
    lab.restart(Config::default());
    wait(5.0).await;
    lab.sim.mend(near);
    wait(5.0).await;
    assert_eq!(lab.sim.check(), Ok(()));
}
