//! Healing and takeovers while other things go on. All times are simulated.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mad_wire::smp::{PortState, SmInfo, SmState};
use mad_wire::{Attribute, Guid, PKey};
use simfabric::{Blueprint, PortRef, Sim};
use sm_config::Config;
use sm_daemon::{Command, Mode, Store};
use tokio::time::Instant;

use crate::devices::qos;
use crate::host::Host;
use crate::lab::{Lab, Manager, shape, tampered, wait, with_partitions};

const REPAIR_TIME: Duration = Duration::from_millis(50);
/// The shortest delay that the paused clock can give. It is far longer than a real fabric's, and makes work overlap.
const TICK: Duration = Duration::from_millis(1);
/// How long after the other trouble has begun the cable is cut. These fall into first tries, retries and back-offs.
const MOMENTS: [f64; 5] = [0.0, 0.01, 0.19, 0.9, 2.1];

/// Four spines and four leaves. `leaf1` has the hosts 4 to 39, and each of the others has four.
fn crowded_leaf() -> Blueprint {
    let mut blueprint = Blueprint::default();
    let spines = [0, 1, 2, 3].map(|number| blueprint.switch(&format!("spine{number}"), 4));
    for (number, hosts) in [0..4, 4..40, 40..44, 44..48].into_iter().enumerate() {
        let leaf = blueprint.switch(&format!("leaf{number}"), 40);
        for spine in spines {
            blueprint.cable(leaf, spine);
        }
        for number in hosts {
            let host = blueprint.host(&format!("node{number:05}"), 1);
            blueprint.cable(host, leaf);
        }
    }
    blueprint
}

/// A sound subnet on which each packet takes so long.
async fn busy_lab(config: Config, delay: Duration) -> Lab {
    let lab = Lab::up_with(crowded_leaf(), config).await;
    lab.sim.set_delay(None, delay..=delay);
    lab
}

/// 32 of the hosts on `leaf1`.
fn crowd(sim: &Sim) -> Vec<Guid> {
    (8..40).map(|number| sim.node(&format!("node{number:05}")).unwrap()).collect()
}

fn hang_crowd(sim: &Sim) {
    for host in crowd(sim) {
        sim.set_sma_dead(host, true);
    }
}

/// The links of the crowd train, and no driver answers behind them yet.
fn boot_crowd_silently(sim: &Sim) {
    for host in crowd(sim) {
        sim.reboot(host);
        sim.set_sma_dead(host, true);
    }
}

/// How many ordered pairs of hosts with Active ports cannot reach each other.
fn broken_pairs(sim: &Sim) -> usize {
    let ports = sim.hosts().into_iter().map(|host| PortRef::new(host, 1));
    let active: Vec<PortRef> = ports.filter(|&port| sim.port_info(port).state == PortState::Active).collect();
    active.iter().map(|&from| active.iter().filter(|&&to| sim.route(from, to).is_err()).count()).sum()
}

/// Cuts a trunk in use, and gives the time until all hosts reach each other again.
async fn time_repair(lab: &Lab, trunk: PortRef) -> Duration {
    let began = Instant::now();
    lab.sim.cut(trunk);
    assert!(broken_pairs(&lab.sim) > 0, "{trunk:?} carried nothing");
    while broken_pairs(&lab.sim) > 0 && began.elapsed().as_secs() < 20 {
        tokio::time::sleep((began.elapsed() / 10).max(5 * TICK)).await;
    }
    began.elapsed()
}

/// Starts some trouble on a new fabric for each moment and each trunk, and then cuts the trunk. Where packets take
/// time, the repair is also allowed the time that its own round trips take on a quiet fabric.
async fn assert_quick_repairs(trouble: impl AsyncFn(&Lab)) {
    let mut slow = Vec::new();
    for trunk in TRUNKS {
        let quiet = busy_lab(Config::default(), TICK).await;
        let round_trips = time_repair(&quiet, quiet.port(trunk)).await;
        for (delay, limit) in [(Duration::ZERO, REPAIR_TIME), (TICK, REPAIR_TIME + round_trips)] {
            for moment in MOMENTS {
                let lab = busy_lab(Config::default(), delay).await;
                let cut = async {
                    wait(moment).await;
                    time_repair(&lab, lab.port(trunk)).await
                };
                let ((), time) = tokio::join!(trouble(&lab), cut);
                if time > limit {
                    slow.push(format!("{trunk} at {moment} s with a delay of {delay:?} took {time:?}, not {limit:?}"));
                }
                assert_eq!((lab.sim.check_loops(), lab.sim.violations()), (Ok(()), vec![]), "{trunk} at {moment}");
            }
        }
    }
    assert!(slow.is_empty(), "{slow:#?}");
}

/// One at the manager's leaf, one at the crowded leaf, and one elsewhere.
const TRUNKS: [&str; 3] = ["leaf0/1", "leaf1/1", "leaf2/3"];

#[tokio::test(start_paused = true)]
async fn a_cut_is_routed_round_in_50_ms_while_32_hosts_boot_silently() {
    assert_quick_repairs(async |lab| boot_crowd_silently(&lab.sim)).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_routed_round_in_50_ms_while_hosts_hang_during_a_heavy_sweep() {
    assert_quick_repairs(async |lab| {
        hang_crowd(&lab.sim);
        let _ = lab.daemon.command(Command::Sweep { reroute: false }).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_routed_round_in_50_ms_while_hosts_hang_during_a_reload() {
    assert_quick_repairs(async |lab| {
        hang_crowd(&lab.sim);
        let policy = with_partitions("Default=0x7fff: ALL=full; blue=0x12: ALL=full;").policy;
        let _ = lab.reconfigure(|config| *config = Config { policy, qos: qos(3), ..Config::default() }).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_routed_round_in_50_ms_while_another_spine_is_lossy() {
    assert_quick_repairs(async |lab| {
        lab.sim.set_loss(Some(lab.node("spine3")), 0.3);
        let _ = lab.daemon.command(Command::Sweep { reroute: false }).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_routed_round_in_50_ms_while_the_agent_of_another_spine_is_dead() {
    assert_quick_repairs(async |lab| {
        lab.sim.set_sma_dead(lab.node("spine3"), true);
        let _ = lab.daemon.command(Command::Sweep { reroute: false }).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_routed_round_in_50_ms_just_after_another_spine_has_lost_power() {
    assert_quick_repairs(async |lab| lab.sim.power_off(lab.node("spine3"))).await;
}

#[tokio::test(start_paused = true)]
async fn a_healthy_host_comes_up_within_a_second_on_a_leaf_full_of_silent_ones() {
    for moment in MOMENTS {
        let lab = busy_lab(Config::default(), TICK).await;
        let host = lab.port("node00005");
        boot_crowd_silently(&lab.sim);
        wait(moment).await;
        lab.sim.reboot(host.node);
        wait(1.0).await;
        assert_eq!(lab.sim.port_info(host).state, PortState::Active, "at {moment}");
        assert_eq!(broken_pairs(&lab.sim), 0, "at {moment}");
    }
}

/// A master on the first host and a standby on the last.
async fn pair(mut config: Config) -> (Lab, Manager) {
    config.manager.priority = 5;
    let lab = busy_lab(config.clone(), TICK).await;
    config.manager.priority = 1;
    let standby = Manager::start(&lab.sim, Some("node00047"), Mode::Manage, config, Store::default());
    wait(2.0).await;
    assert_eq!(standby.daemon.state(), SmState::Standby);
    (lab, standby)
}

#[tokio::test(start_paused = true)]
async fn a_standby_repairs_and_answers_within_3_s_of_the_masters_death_although_hosts_are_silent() {
    for silence in [hang_crowd, boot_crowd_silently] {
        let (lab, standby) = pair(Config::default()).await;
        let [requester, other] = Host::several(&lab.sim, [5, 41]);
        silence(&lab.sim);
        lab.kill();
        lab.sim.cut(lab.port("leaf1/1"));
        assert!(broken_pairs(&lab.sim) > 0);
        wait(2.99).await;
        assert_eq!((standby.daemon.state(), broken_pairs(&lab.sim)), (SmState::Master, 0));
        let path = tokio::time::timeout(Duration::from_millis(10), requester.path_to(&other)).await;
        assert_eq!(path.unwrap().unwrap().dlid, other.lid());
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_probe_is_slow_loses_no_p_key_in_a_takeover() {
    let twin = Sim::new(&crowded_leaf(), 1);
    let guid = twin.port_guid(twin.port("node00009").unwrap());
    let policy = format!("Default=0x7fff: ALL=limited, SELF=full; blue=0x12: {guid}=full;");
    let (lab, standby) = pair(with_partitions(&policy)).await;
    let host = lab.port("node00009");
    let ends = [host, lab.sim.peer(host).unwrap()];
    let has_key = move |sim: &Sim| ends.iter().all(|&end| sim.pkeys(end).contains(&PKey(0x8012)));
    assert!(has_key(&lab.sim));
    let lost = Arc::new(AtomicBool::new(false));
    let flag = lost.clone();
    lab.sim.on_set(move |sim, _| {
        flag.fetch_or(!has_key(sim), Ordering::Relaxed);
    });

    hang_crowd(&lab.sim);
    lab.kill();
    // The new master goes ahead without the host, which then answers one of its further tries.
    while standby.daemon.snapshot().plan.is_none() {
        wait(0.01).await;
    }
    assert!(standby.daemon.snapshot().fabric.node(host.node).is_none());
    lab.sim.set_sma_dead(host.node, false);
    wait(10.0).await;
    assert!(standby.daemon.snapshot().fabric.node(host.node).is_some());
    assert!(!lost.load(Ordering::Relaxed));
}

/// A master that answers SMInfo as OpenSM does, with no greeting, and a standby of rsm behind it.
async fn behind_a_foreign_master() -> (Lab, Manager) {
    /// The bytes of SMInfo that the specification defines.
    const SM_INFO_LEN: usize = 21;
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let port = tampered(sim.attach(None, None).unwrap(), |mad| {
        if mad.class().is_smp() && mad.attribute_id() == SmInfo::ID {
            mad.data_mut()[SM_INFO_LEN..64].fill(0);
        }
        true
    });
    let mut config = Config::default();
    config.manager.priority = 5;
    let lab = Lab { manager: Manager::start_on(port, Mode::Manage, config, Store::default()), sim };
    wait(1.0).await;
    let standby = Manager::start(&lab.sim, Some("node00007"), Mode::Manage, Config::default(), Store::default());
    wait(2.0).await;
    assert!(standby.daemon.state() == SmState::Standby && !standby.daemon.snapshot().peers[0].is_rsm());
    (lab, standby)
}

#[tokio::test(start_paused = true)]
async fn a_busy_master_of_another_make_is_waited_for_40_s() {
    for loss in [0.0, 0.1] {
        let (lab, standby) = behind_a_foreign_master().await;
        lab.sim.set_loss(None, loss);
        let _frozen = lab.freeze(&lab.sim);
        wait(39.0).await;
        assert_eq!(standby.events("role").len(), 1, "loss {loss}: {:?}", standby.events("role"));
        lab.sim.set_loss(None, 0.0);
        wait(4.0).await;
        assert_eq!(standby.daemon.state(), SmState::Master);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_on_the_way_to_a_busy_master_of_another_make_does_not_end_the_wait() {
    for spine in 0..2 {
        let (lab, standby) = behind_a_foreign_master().await;
        let _frozen = lab.freeze(&lab.sim);
        wait(5.0).await;
        lab.sim.cut(lab.trunks("leaf000")[spine]);
        wait(34.0).await;
        assert_eq!(standby.events("role").len(), 1, "{:?}", standby.events("role"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_master_of_another_make_is_not_waited_for() {
    for has_lost_power in [false, true] {
        let (lab, standby) = behind_a_foreign_master().await;
        lab.kill();
        if has_lost_power {
            lab.sim.power_off(lab.node("node00000"));
        }
        wait(5.0).await;
        assert!(standby.daemon.state() == SmState::Master && standby.is_up(), "{has_lost_power}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_hangs_on_a_quiet_fabric_is_reported_until_it_answers() {
    let lab = busy_lab(Config::default(), Duration::ZERO).await;
    let host = lab.sim.hosts()[5];
    lab.sim.set_sma_dead(host, true);
    wait(20.0).await;
    assert!(lab.problems().iter().any(|(_, message)| message.contains("node00005")), "{:?}", lab.problems());
    lab.sim.set_sma_dead(host, false);
    wait(40.0).await;
    assert_eq!(lab.problems(), []);
}
