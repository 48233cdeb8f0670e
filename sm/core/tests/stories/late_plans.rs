//! Plans that arrive after the fabric has moved on.

use std::sync::Arc;

use mad_wire::smp::{LftBlock, PKeyBlock, PortState};
use sm_config::Config;
use sm_core::drains::{Drain, Drainer, Release};
use sm_core::fabric::PortId;
use sm_core::sweep::Command;
use sm_core::sweep::PlanKind::{Overhaul, Repair};

use crate::fake::{SPARE, host, leaf};
use crate::story::{BLUE, Leg, Story, with_blue};

/// Whether any block that was sent to its switch routes a LID out of this port.
fn has_routed_into(story: &Story, id: PortId) -> bool {
    let mut blocks = story.sent.iter().filter(|smp| smp.is_set::<LftBlock>() && smp.target.port().node == id.node);
    blocks.any(|smp| smp.mad.attribute::<LftBlock>().ports.contains(&id.port.0))
}

#[test]
fn a_repair_that_arrives_after_a_second_cut_is_followed_by_one_for_both() {
    let mut story = Story::up(Config::default());
    story.slow_plans = vec![Repair];
    story.cut(story.fake.uplink(1, host(0)));
    story.run(10);
    assert!(story.is_planning(Repair));
    story.cut(story.fake.uplink(2, host(0)));
    story.run(10);

    story.finish_plan(Repair);
    story.run(0);
    assert!(story.fake.delivers(host(2), host(0)), "the late plan repairs the first cut");
    assert!(!story.fake.is_routed() && !story.reconciler.is_idle());
    story.finish_plan(Repair);
    story.run(0);
    story.assert_at_rest();
}

/// The commands that start an overhaul.
fn overhauls() -> [Command; 2] {
    [Command::Configure(Arc::new(with_blue(&[host(3)]))), Command::HeavySweep { reroute: true }]
}

#[test]
fn a_repair_does_not_wait_for_an_overhaul_and_is_not_undone_by_it() {
    for command in overhauls() {
        let is_new_configuration = matches!(command, Command::Configure(_));
        let mut story = Story::up(Config::default());
        story.slow_plans = vec![Overhaul];
        story.command(command);
        story.run(10);
        assert!(story.is_planning(Overhaul));
        let near = story.fake.uplink(1, host(0));
        let far = story.cut(near);
        story.run(0);
        assert!(story.fake.is_routed() && story.commands_done == 0);

        story.sent.clear();
        story.finish_plan(Overhaul);
        story.run(100);
        story.assert_at_rest();
        assert!(!has_routed_into(&story, near) && !has_routed_into(&story, far));
        assert_eq!((story.fake.has_pkey(host(3), BLUE), story.commands_done), (is_new_configuration, 1));
    }
}

#[test]
fn an_overhaul_that_arrives_while_a_repair_is_being_planned_loses_neither() {
    for command in overhauls() {
        let is_new_configuration = matches!(command, Command::Configure(_));
        let mut story = Story::up(Config::default());
        story.slow_plans = vec![Repair, Overhaul];
        story.command(command);
        story.run(10);
        let near = story.fake.uplink(1, host(0));
        story.cut(near);
        story.run(10);
        story.finish_plan(Overhaul);
        story.run(10);
        story.finish_plan(Repair);
        story.run(0);
        assert!(story.fake.is_routed());

        story.slow_plans.clear();
        story.run(100);
        story.assert_at_rest();
        assert!(!has_routed_into(&story, near));
        assert_eq!((story.fake.has_pkey(host(3), BLUE), story.commands_done), (is_new_configuration, 1));
    }
}

#[test]
fn of_two_configurations_the_later_holds_although_the_plan_of_the_earlier_is_late() {
    let mut story = Story::up(Config::default());
    story.slow_plans = vec![Overhaul];
    story.command(Command::Configure(Arc::new(with_blue(&[host(3)]))));
    story.run(10);
    story.command(Command::Configure(Arc::new(with_blue(&[host(4)]))));
    story.cut(story.fake.uplink(1, host(0)));
    story.run(10);
    story.slow_plans.clear();
    story.run(100);
    story.assert_at_rest();
    assert_eq!([3, 4].map(|number| story.fake.has_pkey(host(number), BLUE)), [false, true]);
    assert_eq!(story.commands_done, 2);
}

/// Puts another host on the cable of host 3, faster than the switch can be read.
fn swap_host(story: &mut Story) {
    let place = story.fake.cut(host(3));
    story.plug_in(host(9), place);
}

#[track_caller]
fn assert_new_host_is_up_outside_blue(story: &Story) {
    story.assert_at_rest();
    assert_eq!(story.fake.state(host(9)), PortState::Active);
    assert!(!story.fake.has_pkey(host(9), BLUE) && !story.fake.has_pkey(leaf(1, 5), BLUE));
}

#[test]
fn a_plan_that_arrives_after_a_host_was_swapped_gives_the_new_host_none_of_the_old_ones_p_keys() {
    for kind in [Repair, Overhaul] {
        let mut story = Story::up(if kind == Repair { with_blue(&[host(3)]) } else { Config::default() });
        story.slow_plans = vec![Repair, Overhaul];
        match kind {
            Repair => {
                let place = story.fake.cut(host(3));
                story.plug_in(host(3), place);
            }
            Overhaul => story.command(Command::Configure(Arc::new(with_blue(&[host(3)])))),
        }
        story.run(10);
        swap_host(&mut story);
        story.run(10);
        story.finish_plan(kind);
        story.run(100);
        assert_eq!([host(9), leaf(1, 5)].map(|id| story.fake.state(id)), [PortState::Init; 2], "{kind:?}");

        story.slow_plans.clear();
        story.run(100);
        assert_new_host_is_up_outside_blue(&story);
        let mut tables = story.sent.iter().filter(|smp| smp.is_set::<PKeyBlock>());
        assert!(!tables.any(|smp| smp.mad.attribute::<PKeyBlock>().keys.contains(&BLUE)), "{kind:?}");
    }
}

#[test]
fn p_keys_that_land_on_a_swapped_host_are_taken_back_before_it_goes_active() {
    let mut story = Story::up(Config::default());
    story.hold(Leg::Request, |smp| smp.is_set::<PKeyBlock>());
    story.command(Command::Configure(Arc::new(with_blue(&[host(3)]))));
    story.run(10);
    assert_eq!(story.held.len(), 2);
    swap_host(&mut story);
    story.release();
    assert!(story.fake.has_pkey(host(9), BLUE));
    story.run(100);
    assert_new_host_is_up_outside_blue(&story);
}

#[test]
fn a_new_plan_while_a_block_is_in_flight_leaves_the_switch_with_the_new_block() {
    for leg in [Leg::Request, Leg::Reply] {
        let mut story = Story::up(Config::default());
        story.hold(leg, |smp| smp.is_set::<LftBlock>() && smp.target.port().node == leaf(1, 0).node);
        story.cut(leaf(1, 1));
        story.run(30);
        assert_eq!(story.held.len(), 1);
        story.stop_holding();
        story.cut(leaf(1, 2));
        story.plug_in(host(9), leaf(2, SPARE));
        story.run(30);
        assert!(!story.reconciler.is_idle());

        story.release();
        story.run(100);
        story.assert_at_rest();
    }
}

#[test]
fn a_block_in_flight_is_not_taken_for_unwritten_when_the_next_plan_goes_back_to_the_old_routes() {
    for leg in [Leg::Request, Leg::Reply] {
        let mut story = Story::up(Config::default());
        let trunk = story.fake.uplink(1, host(0));
        story.hold(leg, |smp| smp.is_set::<LftBlock>());
        let fabric = story.reconciler.view().fabric.clone();
        story.command(Command::Drain(Drain::of_cable(&fabric, trunk, Drainer::Unknown, None, 0)));
        story.run(30);
        assert!(!story.held.is_empty());
        story.stop_holding();
        story.command(Command::Release(Release::of_cable(&fabric, trunk, Drainer::Unknown, None)));
        story.run(30);
        story.release();
        story.run(100);
        story.assert_at_rest();
        assert_eq!(story.commands_done, 2);
    }
}
