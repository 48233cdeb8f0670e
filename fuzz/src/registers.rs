//! Devices that lie about their cables, bit errors and sensors, to a master that may drain links for it.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use mad_wire::pma::FecCounters;
use mad_wire::smp::PortInfoExtended;
use mad_wire::{Attribute, Class, Guid, Mad, Packet};
use sm_api::Request;
use sm_config::{AutoDrainMode, Config};
use sm_core::health::Report;
use sm_daemon::Store;

use crate::lab::{Manager, ring, simulate, wait};
use crate::{Inputs, Used};

/// The low bytes of the IDs of PPCNT, PDDR, MTMP, MFCR, MFSM and FORE, and of the two attributes about FEC.
const SUBJECTS: [u8; 8] = [0x08, 0x31, 0x0a, 0x01, 0x03, 0x07, 0x33, 0x1f];

fn subject(mad: &Mad) -> Option<u8> {
    match (mad.class(), mad.attribute_id()) {
        (Class::Mellanox, _) => Some(mad.modifier() as u8),
        (Class::SubnDirected, id @ PortInfoExtended::ID) | (Class::Perf, id @ FecCounters::ID) => Some(id as u8),
        _ => None,
    }
}

/// A lie is what it is about, where in the data it starts, how many bytes it covers, their value, and by how much that
/// grows from one reply to the next. One that covers no bytes cuts the reply short there.
fn tell(&[about, start, length, value, step]: &[u8; 5], mad: &mut Mad, replies: u8) {
    let start = usize::from(start);
    if !mad.method().is_response() || subject(mad) != Some(about) {
        return;
    }
    if length == 0 && !mad.class().is_smp() {
        mad.resize(start);
    }
    for byte in mad.data_mut().iter_mut().skip(start).take(length.into()) {
        *byte = value.wrapping_add(step.wrapping_mul(replies));
    }
}

pub fn replies(input: &[u8]) -> Used {
    let lies: Vec<[u8; 5]> = input.as_chunks().0.iter().copied().take(8).collect();
    let replies = AtomicU8::new(0);
    let forgery = move |packet: &mut Packet| {
        let number = replies.fetch_add(1, Ordering::Relaxed);
        for lie in &lies {
            tell(lie, &mut packet.mad, number);
        }
    };
    let mut config = Config::default();
    config.cables.interval = Duration::from_secs(1);
    config.cables.window = Duration::from_secs(10);
    config.auto_drain.mode = AutoDrainMode::On;
    config.auto_drain.uplink_percent = 100;
    simulate(async {
        let sim = ring();
        let manager = Manager::with_forgery(sim.attach(None, None).unwrap(), config, Store::default(), forgery);
        wait(5.5).await;
        let page = manager.ask(Request::Cables { name: None, from: Guid(0) }).await.unwrap();
        // A number that is not finite would not come back.
        serde_json::from_str::<sm_api::CablePage>(page.get()).unwrap();
        let report = manager.ask(Request::Doctor { cabling: false }).await.unwrap();
        let mut text: String = manager.daemon.metrics().collect();
        text.extend(serde_json::from_str::<Report>(report.get()).unwrap().findings.into_iter().map(|it| it.message));
        text.extend(manager.daemon.events.after(0).iter().map(|logged| logged.event.to_string()));
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
        manager.assert_sound(&sim);
    });
    Some(())
}

pub fn seeds() -> Inputs {
    let lies = |about| [[about, 20, 200, 0x1b, 0], [about, 20, 200, 1, 1], [about, 60, 0, 0, 0]];
    let mut seeds: Inputs = SUBJECTS.into_iter().flat_map(lies).map(Vec::from).collect();
    // Symbol errors that keep rising.
    seeds.push(vec![0x08, 41, 1, 0, 1]);
    seeds
}
