//! What goes before what.

use mad_wire::Method;
use mad_wire::smp::{LftBlock, PortInfo, PortState};
use sm_config::Config;
use sm_core::smp::{Priority, Target};
use sm_core::sweep::{Command, PlanKind};

use crate::fake::{Fake, SPARE, host, leaf};
use crate::story::{Leg, Story};

#[test]
fn nothing_is_set_or_planned_before_the_election() {
    let mut story = Story::new(Fake::new(), Config::default());
    story.slow_plans = vec![PlanKind::Repair, PlanKind::Overhaul];
    story.run(1000);
    assert_eq!(story.reconciler.view().fabric.nodes().count(), 12);
    story.cut(leaf(1, 1));
    story.command(Command::HeavySweep { reroute: true });
    story.run(60_000);
    assert!(story.sent.iter().all(|smp| smp.mad.method() == Method::Get));
    assert!(!story.is_planning(PlanKind::Repair) && !story.is_planning(PlanKind::Overhaul));

    story.slow_plans.clear();
    story.elect();
    story.run(100);
    story.assert_at_rest();
}

#[test]
fn a_cut_is_repaired_while_a_probe_is_unanswered() {
    let mut story = Story::up(Config::default());
    story.hold(Leg::Request, |smp| smp.target == Target::Beyond(leaf(1, SPARE)));
    story.plug_in(host(9), leaf(1, SPARE));
    story.run(1);
    story.cut(story.fake.uplink(1, host(0)));
    assert!(!story.fake.is_routed());
    story.run(10);
    assert!(story.fake.is_routed() && story.held.len() == 1);

    story.release();
    story.run(100);
    story.assert_at_rest();
    assert!(story.fake.delivers(host(9), host(5)) && story.fake.delivers(host(5), host(9)));
}

#[test]
fn repairs_are_polled_before_probes_and_those_before_sweeps() {
    let mut story = Story::up(Config::default());
    story.command(Command::HeavySweep { reroute: false });
    story.plug_in(host(9), leaf(2, SPARE));
    story.run_with_room(0, |priority| priority == Priority::Repair);
    story.cut(story.fake.uplink(1, host(0)));

    let smps = story.poll(|_| true);
    let mut priorities: Vec<Priority> = smps.iter().map(|smp| smp.priority).collect();
    priorities.dedup();
    assert_eq!(priorities, Priority::ALL);
    assert!(smps.iter().any(|smp| (smp.target, smp.priority) == (Target::switch(leaf(1, 0).node), Priority::Repair)));
    assert!(smps.iter().any(|smp| (smp.target, smp.priority) == (Target::Beyond(leaf(2, SPARE)), Priority::Normal)));
    story.carry(smps);
    story.run(100);
    story.assert_at_rest();
}

#[test]
fn a_repair_needs_no_room_for_any_other_priority() {
    let mut story = Story::up(Config::default());
    story.command(Command::HeavySweep { reroute: false });
    story.plug_in(host(9), leaf(1, SPARE));
    story.cut(story.fake.uplink(1, host(0)));
    story.run_with_room(50, |priority| priority == Priority::Repair);
    assert!(story.fake.is_routed() && story.sent.iter().any(|smp| smp.is_set::<LftBlock>()));
}

#[test]
fn a_host_goes_active_only_after_a_snapshot_with_its_lid_is_published() {
    let mut story = Story::new(Fake::new(), Config::default());
    story.run(100);
    story.elect();
    story.run(100);
    story.plug_in(host(9), leaf(2, SPARE));
    story.run(100);
    story.assert_at_rest();

    let mut activated = 0;
    for smp in story.sent.iter().filter(|smp| smp.is_set::<PortInfo>()) {
        let id = smp.target.port();
        if smp.mad.attribute::<PortInfo>().state == PortState::Active && !story.fake.switches.contains_key(&id.node) {
            let snapshot = smp.published.as_ref().unwrap();
            assert_eq!(snapshot.by_lid(story.fake.lid(id)), Some(id));
            assert!(snapshot.plan.is_some());
            activated += 1;
        }
    }
    assert_eq!(activated, 7);
}

#[test]
fn a_host_does_not_go_active_while_a_route_to_it_is_unacknowledged() {
    let mut story = Story::up(Config::default());
    story.hold(Leg::Request, |smp| smp.is_set::<LftBlock>() && smp.target.port().node == leaf(1, 0).node);
    story.plug_in(host(9), leaf(2, SPARE));
    story.run(150);
    assert_eq!((story.held.len(), story.fake.state(host(9))), (1, PortState::Armed));
    story.release();
    story.run(100);
    assert_eq!(story.fake.state(host(9)), PortState::Active);
    story.assert_at_rest();
}
