//! Devices that reboot at a moment when nothing shows it.

use mad_wire::PKey;
use mad_wire::smp::{PKeyBlock, PortInfo, PortState};
use sm_config::Config;

use crate::fake::host;
use crate::story::{BLUE, Leg, Story, with_blue};

#[test]
fn a_host_that_reboots_in_init_after_its_p_keys_were_written_gets_them_again() {
    let mut story = Story::up(with_blue(&[host(3)]));
    let place = story.cut(host(3));
    story.run(1000);
    story.hold(Leg::Request, |smp| {
        let arms = smp.is_set::<PortInfo>() && smp.mad.attribute::<PortInfo>().state == PortState::Armed;
        arms && smp.target.port() == host(3)
    });
    story.plug_in(host(3), place);
    story.run(1000);
    assert_eq!((story.held.len(), story.fake.state(host(3))), (1, PortState::Init));
    assert!(story.fake.has_pkey(host(3), BLUE));

    // The port is in Init before the reboot and after it. Only its table differs.
    let keys = &mut story.fake.ports.get_mut(&host(3)).unwrap().pkeys.keys;
    keys.fill(PKey::EMPTY);
    keys[0] = PKey(0xffff);
    story.release();
    story.run(100);
    story.assert_at_rest();
    assert!(story.fake.has_pkey(host(3), BLUE));
    assert_eq!(story.fake.state(host(3)), PortState::Active);
}

#[test]
fn a_host_that_keeps_the_p_keys_that_it_starts_with_has_them_read_once() {
    let mut story = Story::up(Config::default());
    let place = story.cut(host(3));
    story.run(1000);
    story.sent.clear();
    story.plug_in(host(3), place);
    story.run(1000);
    assert_eq!(story.fake.state(host(3)), PortState::Active);
    let reads = story.sent.iter().filter(|smp| smp.is_get::<PKeyBlock>() && smp.target.port() == host(3));
    assert_eq!(reads.count(), 1);
}
