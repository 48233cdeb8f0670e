//! What a plan takes over from the one before it.

use std::sync::Arc;

use sm_config::Config;
use sm_core::sweep::Command;
use sm_routing::Endpoint;

use crate::fake::host;
use crate::story::Story;

fn routed_endpoints(story: &Story) -> Arc<Vec<Endpoint>> {
    let plan = story.published.as_ref().unwrap().plan.as_ref().unwrap();
    plan.routing.as_ref().unwrap().topology().endpoints.clone()
}

#[test]
fn a_cut_between_switches_keeps_the_endpoints_unless_a_host_has_changed() {
    let mut story = Story::up(Config::default());
    let first = routed_endpoints(&story);
    story.cut(story.fake.uplink(1, host(0)));
    story.run(1000);
    assert!(story.fake.is_routed());
    assert!(Arc::ptr_eq(&first, &routed_endpoints(&story)));

    story.fake.descriptions.insert(host(3).node, "renamed");
    story.command(Command::HeavySweep { reroute: false });
    story.run(1000);
    story.cut(story.fake.uplink(2, host(0)));
    story.run(1000);
    let renamed = routed_endpoints(&story).iter().find(|endpoint| endpoint.node == host(3).node).cloned();
    assert_eq!(&*renamed.unwrap().name, "renamed");

    story.cut(host(5));
    story.run(1000);
    assert!(routed_endpoints(&story).iter().all(|endpoint| endpoint.node != host(5).node));
}
