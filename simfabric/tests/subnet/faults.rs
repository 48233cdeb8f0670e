//! Each fault, as a manager meets it.

use std::time::Duration;

use mad_wire::smp::*;
use mad_wire::{Lid, LinkSpeed, LinkWidth, PKey, Status};
use simfabric::{Error, Refusal, Sim};
use tokio::time::sleep;

use crate::probe::{B, LEFT, Probe, RIGHT, directed, get, line, port, set, start, up};

fn subjects(traps: Vec<Notice>) -> Vec<(u16, u16)> {
    traps.iter().map(|trap| (trap.trap_number, trap.subject().0)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_reported_until_the_trap_is_repressed() {
    let (sim, mut probe) = up(&line()).await;
    let clear = SwitchInfo { port_state_change: true, ..probe.get(LEFT, 0).await };
    assert!(!probe.set(LEFT, 0, &clear).await.port_state_change);
    sim.cut(port(&sim, "right/2"));
    assert!(sim.switch_info(sim.node("left").unwrap()).port_state_change);
    sleep(Duration::from_millis(2500)).await;
    assert_eq!(subjects(probe.traps().await), [(128, 3); 3]);
    sleep(Duration::from_secs(3600)).await;
    assert_eq!((probe.traps().await, sim.cables().len(), sim.check()), (vec![], 2, Ok(())));

    sim.mend(port(&sim, "left/2"));
    assert_eq!(subjects(probe.traps().await), [(128, 3), (128, 4)]);
    assert_eq!(sim.check(), Err("left/2 is in Init, not Active".into()));
}

#[tokio::test(start_paused = true)]
async fn traps_can_be_lost_or_come_in_a_storm() {
    let (sim, mut probe) = up(&line()).await;
    sim.drop_traps(true);
    sim.flap(port(&sim, "b"));
    sim.drop_traps(false);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(probe.traps().await, []);

    sim.trap_storm(port(&sim, "right/1"), trap::LINK_INTEGRITY, 50, Duration::from_millis(1));
    assert_eq!(subjects(probe.traps().await), [(129, 4); 50]);
    sim.set_description(sim.node("b").unwrap(), "renamed");
    let [notice] = probe.traps().await[..] else { panic!("one trap") };
    assert_eq!((notice.trap_number, notice.details[5], notice.details[11]), (144, 1, 1));
    assert_eq!(probe.get::<NodeDescription>(B, 0).await.text(), "renamed");
}

#[tokio::test(start_paused = true)]
async fn a_rebooted_switch_has_forgotten_everything() {
    let (sim, mut probe) = up(&line()).await;
    let (right, inner) = (sim.node("right").unwrap(), port(&sim, "right/1"));
    probe.set(RIGHT, 1 << 16, &PKeyBlock { keys: [PKey(1); 32] }).await;
    sim.power_off(right);
    assert_eq!(probe.ask(directed(RIGHT, get::<NodeInfo>(0))).await, None);
    sim.power_on(right);
    assert_eq!(subjects(probe.traps().await), [(128, 3)]);
    assert_eq!(sim.port_info(inner), Sim::new(&line(), 1).port_info(inner));
    assert_eq!((sim.lid(inner), sim.lid(port(&sim, "b")), sim.pkeys(inner)), (Lid(0), Lid(2), vec![PKey(0xffff)]));
    assert_eq!(probe.get::<LftBlock>(RIGHT, 0).await.ports, [255; 64]);
}

#[tokio::test(start_paused = true)]
async fn a_cable_can_be_moved_and_can_train_slow() {
    let (sim, mut probe) = start(&line());
    let b = port(&sim, "b");
    let free = port(&sim, "left/7");
    assert_eq!(sim.connect(free, b), Err(Error::NotFree("b/1".into())));
    sim.cut(b);
    sim.connect(free, b).unwrap();
    assert_eq!((sim.peer(b), sim.peer(port(&sim, "right/1"))), (Some(free), None));

    sim.degrade(b, LinkWidth::from_lanes(1), Some(LinkSpeed::Ddr));
    let info: PortInfo = probe.get(&[1, 7], 1).await;
    assert_eq!((info.link_width_active.lanes(), info.active_speed(&info)), (Some(1), LinkSpeed::Ddr));
    assert_eq!((info.link_width_enabled.lanes(), info.enabled_speeds(&info).max()), (Some(4), Some(LinkSpeed::Edr)));
    sim.mend(free);
    assert_eq!(sim.port_info(b).active_speed(&info), LinkSpeed::Edr);
}

#[tokio::test(start_paused = true)]
async fn an_agent_can_be_dead_refuse_sets_or_have_anothers_guid() {
    let (sim, mut probe) = start(&line());
    let [a, b, left] = ["a", "b", "left"].map(|name| sim.node(name).unwrap());
    sim.set_sma_dead(left, true);
    assert_eq!(probe.ask(directed(LEFT, get::<NodeInfo>(0))).await, None);
    sim.duplicate_guid(b, a);
    let twin: NodeInfo = probe.get(B, 0).await;
    assert_eq!((twin.node_guid, twin.port_guid), (a, probe.transport.local_port().guid));

    sim.set_sma_dead(left, false);
    sim.refuse_sets(left, Refusal::Tables);
    assert_eq!(probe.status(LEFT, set(0, &LftBlock::default())).await, Status::INVALID_FIELD);
    assert_eq!(probe.status(LEFT, set(0, &SwitchInfo::default())).await, Status::OK);
    assert_eq!((probe.get::<LftBlock>(LEFT, 0).await.ports, sim.violations()), ([255; 64], vec![]));
}

/// The TIDs of the responses to 1,000 requests to `b`, in the order of their arrival.
async fn responses(seed: u64, fault: impl Fn(&Sim)) -> Vec<u32> {
    let sim = Sim::new(&line(), seed);
    fault(&sim);
    let mut probe = Probe::at(&sim, "a");
    for _ in 0..1000 {
        probe.send(directed(B, get::<NodeInfo>(0)));
    }
    probe.drain().await.iter().map(|packet| packet.mad.tid() as u32).collect()
}

#[tokio::test(start_paused = true)]
async fn loss_delay_and_duplicates_follow_the_seed() {
    let lossy = |node| move |sim: &Sim| sim.set_loss(sim.node(node).ok(), 0.2);
    assert_eq!(responses(1, lossy("left")).await, Vec::from_iter(1..=1000));
    for node in ["b", "everywhere"] {
        assert!((760..840).contains(&responses(1, lossy(node)).await.len()));
    }
    assert_eq!(responses(1, |sim| sim.duplicate_replies(1.0)).await.len(), 2000);

    let slow = |sim: &Sim| sim.set_delay(None, Duration::from_millis(1)..=Duration::from_millis(40));
    let reordered = responses(1, slow).await;
    assert!(reordered.len() == 1000 && !reordered.is_sorted());
    assert!(reordered == responses(1, slow).await && reordered != responses(2, slow).await);
    let stuck = |sim: &Sim| sim.set_delay(sim.node("b").ok(), Duration::from_secs(1)..=Duration::from_secs(1));
    assert_eq!(responses(1, stuck).await, [0; 0]);
}
