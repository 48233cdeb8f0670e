//! The traps that name a port, a key or a GUID.

use std::time::Duration;

use mad_wire::smp::*;
use mad_wire::{Guid, Lid, PKey, PortNum};
use simfabric::{BadKey, Counter};

use crate::probe::{RIGHT, line, port, up};

#[tokio::test(start_paused = true)]
async fn error_traps_repeat_while_the_link_is_up_until_they_are_stopped() {
    for number in [trap::LINK_INTEGRITY, trap::BUFFER_OVERRUN, trap::FLOW_CONTROL_WATCHDOG] {
        let (sim, mut probe) = up(&line()).await;
        let noisy = port(&sim, "right/1");
        // The probe listens for 100 ms at a time.
        sim.repeat_trap(noisy, number, Duration::from_millis(35));
        let named = |trap: &Notice| (trap.trap_number, trap.subject(), trap.port());
        assert_eq!(Vec::from_iter(probe.traps().await.iter().map(named)), [(number, Lid(4), Some(PortNum(1))); 3]);
        let counted = [Counter::LocalLinkIntegrityErrors, Counter::ExcessiveBufferOverruns];
        let wanted = [trap::LINK_INTEGRITY, trap::BUFFER_OVERRUN].map(|own| if own == number { 3 } else { 0 });
        assert_eq!(counted.map(|counter| sim.counter(noisy, counter)), wanted);

        sim.cut(noisy);
        assert!(probe.traps().await.iter().all(|trap| trap.trap_number != number));
        sim.mend(noisy);
        assert!(probe.traps().await.iter().any(|trap| trap.trap_number == number));
        sim.stop_traps(noisy);
        assert_eq!(probe.traps().await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_key_is_reported_with_its_sender() {
    let (sim, mut probe) = up(&line()).await;
    let [a, b] = ["a", "b"].map(|name| port(&sim, name));
    for (key, number, value) in
        [(BadKey::PKey(PKey(0x8042)), 257, 0x8042), (BadKey::QKey(0xdead_beef), 258, 0xdead_beef)]
    {
        sim.send_bad_key(a, b, key);
        let [notice] = probe.traps().await[..] else { panic!("one trap") };
        let violation = notice.key_violation().unwrap();
        assert_eq!((notice.trap_number, notice.issuer_lid, violation.key), (number, Lid(2), value));
        assert_eq!((violation.source_lid, violation.source_gid.guid()), (Lid(1), sim.port_guid(a)));
        assert_eq!((violation.destination_lid, violation.destination_gid.guid()), (Lid(2), sim.port_guid(b)));
    }
    assert_eq!((sim.port_info(b).p_key_violations, sim.port_info(b).q_key_violations), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_new_system_image_guid_is_announced() {
    let (sim, mut probe) = up(&line()).await;
    let guid = Guid(0x1234_5678_9abc_def0);
    sim.set_system_image_guid(sim.node("right").unwrap(), guid);
    let [notice] = probe.traps().await[..] else { panic!("one trap") };
    assert_eq!((notice.trap_number, notice.subject(), notice.system_image_guid()), (145, Lid(4), Some(guid)));
    assert_eq!(probe.get::<NodeInfo>(RIGHT, 0).await.system_image_guid, guid);
}
