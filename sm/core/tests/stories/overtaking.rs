//! Replies that are older than what has been learned since their requests left.

use mad_wire::smp::{LftBlock, PortInfo, PortState, SwitchInfo};
use sm_config::Config;
use sm_core::sweep::{Command, PlanKind};

use crate::fake::{SPARE, host, leaf};
use crate::story::{Leg, Story};

#[test]
fn a_get_that_a_set_has_overtaken_is_not_taken_for_a_bounce() {
    for port in [host(9), leaf(1, SPARE)] {
        let mut story = Story::up(Config::default());
        story.slow_plans = vec![PlanKind::Repair];
        story.plug_in(host(9), leaf(1, SPARE));
        story.run(10);
        story.hold(Leg::Reply, move |smp| smp.is_get::<PortInfo>() && smp.target.port() == port);
        story.command(Command::Look(port.node));
        story.run(10);
        let [(_, Some(Ok(reply)))] = &story.held[..] else { panic!("{:?}", story.held) };
        assert_eq!(reply.attribute::<PortInfo>().state, PortState::Init);

        story.stop_holding();
        story.slow_plans.clear();
        story.run(100);
        assert_eq!(story.fake.state(port), PortState::Active);
        story.sent.clear();
        story.release();
        story.run(100);
        story.assert_at_rest();
        assert!(!story.logged.contains(&"link_down"), "{:?}", story.logged);
        assert!(!story.sent.iter().any(|smp| smp.is_set::<PortInfo>()));
    }
}

#[test]
fn a_late_reply_to_a_set_does_not_hide_that_the_link_has_fallen_since() {
    let mut story = Story::up(Config::default());
    let activates = |smp: &crate::story::Smp| {
        smp.is_set::<PortInfo>() && smp.mad.attribute::<PortInfo>().state == PortState::Active
    };
    story.hold(Leg::Reply, activates);
    story.plug_in(host(9), leaf(1, SPARE));
    story.run(100);
    assert_eq!(story.held.len(), 2);
    story.stop_holding();
    story.fake.cut(host(9));
    story.plug_in(host(9), leaf(1, SPARE));
    story.run(10);
    story.release();
    story.run(100);
    story.assert_at_rest();
    assert_eq!([host(9), leaf(1, SPARE)].map(|id| story.fake.state(id)), [PortState::Active; 2]);
}

#[test]
fn a_sweeps_late_reading_of_a_table_does_not_undo_a_repair() {
    let mut story = Story::up(Config::default());
    story.hold(Leg::Reply, |smp| smp.is_get::<LftBlock>());
    story.command(Command::HeavySweep { reroute: false });
    story.run(10);
    assert_eq!(story.held.len(), 6);
    story.stop_holding();
    story.cut(story.fake.uplink(1, host(0)));
    story.run(10);
    assert!(story.fake.is_routed());
    story.sent.clear();
    story.release();
    story.run(100);
    story.assert_at_rest();
    assert!(!story.sent.iter().any(|smp| smp.is_set::<LftBlock>()));
}

#[test]
fn a_sweeps_late_reading_of_a_port_does_not_bring_a_cut_cable_back() {
    let mut story = Story::up(Config::default());
    story.hold(Leg::Reply, |smp| smp.is_get::<PortInfo>() && smp.target.port() == leaf(1, 1));
    story.command(Command::HeavySweep { reroute: false });
    story.run(10);
    assert!(!story.held.is_empty());
    story.stop_holding();
    story.cut(leaf(1, 1));
    story.run(10);
    assert!(story.fake.is_routed());
    story.release();
    story.run(100);
    story.assert_at_rest();
    assert_eq!(story.reconciler.view().fabric.peer(leaf(1, 1)), None);
}

#[test]
fn a_second_cut_is_repaired_while_the_look_at_its_switch_waits_for_a_lost_smp() {
    let mut story = Story::up(Config::default());
    story.hold(Leg::Request, |smp| smp.is_get::<SwitchInfo>() && smp.target.port().node == leaf(1, 0).node);
    story.cut(leaf(1, 1));
    story.run(10);
    assert!(story.fake.is_routed() && story.held.len() == 1);
    story.cut(leaf(1, 2));
    story.run(10);
    assert!(story.fake.is_routed());
    story.release();
    story.run(100);
    story.assert_at_rest();
}
