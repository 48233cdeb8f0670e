//! Reports, as srp_daemon needs them.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::sa::{Components, InformInfo, JoinState, Report};
use mad_wire::smp::{Capabilities, trap};
use mad_wire::{Address, Class, Field, Mad, Method, PKey, Packet, Status};
use parking_lot::Mutex;
use simfabric::Sim;
use sm_config::Membership::Full;
use sm_core::sa::{Changes, Registry, Requester};

use crate::host::{Host, ipv4_group, tenants};
use crate::lab::{Lab, shape, wait};
use crate::sa_registry::everything;

/// Gives the reports as they come. The host takes `seconds` to acknowledge each.
fn listen(host: &Host, seconds: f64) -> Arc<Mutex<Vec<(Address, Report)>>> {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    host.client.on_request(Class::SubnAdm, move |client, Packet { address, mad }| {
        log.lock().push((address, mad.attribute()));
        let client = client.clone();
        tokio::spawn(async move {
            wait(seconds).await;
            client.respond(&Packet { address, mad: mad.response(Status::OK) });
        });
    });
    heard
}

fn subscription(info: InformInfo) -> Mad {
    Mad::sa_request(Method::Set, Components::NONE, &info)
}

#[tokio::test(start_paused = true)]
async fn a_port_that_gains_a_capability_is_reported_to_its_partition() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [initiator, target, outsider] = Host::several(&sim, [1, 3, 5]);
    let _lab = Lab::start(sim, tenants(&[&[(initiator.guid, Full), (target.guid, Full)]]));
    wait(1.0).await;
    let from_adapters = InformInfo { trap_number: trap::LOCAL_CHANGE, severity: 4, producer_type: 1, ..everything() };
    let heard = listen(&initiator, 0.0);
    let overheard = listen(&outsider, 0.0);
    for host in [&initiator, &outsider] {
        host.send(subscription(from_adapters)).await.unwrap();
    }
    target.client.claim_sm().unwrap();
    wait(10.0).await;
    let [(_, Report { notice, issuer, .. })] = heard.lock()[..] else { panic!("{:?}", heard.lock()) };
    assert_eq!((notice.subject(), notice.issuer_lid, issuer), (target.lid(), target.lid(), target.gid()));
    assert!(Capabilities::get(&notice.details, 48, 32).contains(Capabilities::IS_SM | Capabilities::TRAP));
    assert!(overheard.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_report_comes_in_the_partition_of_its_subscription_also_after_a_restart() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let host = Host::new(&sim, 3);
    let manager = sim.port_guid(sim.port("node00000").unwrap());
    let config = tenants(&[&[(host.guid, Full), (manager, Full)]]);
    let mut lab = Lab::start(sim, config.clone());
    wait(1.0).await;
    let index = lab.sim.pkeys(host.port).iter().position(|key| *key == PKey(0x8001)).unwrap() as u16;
    let heard = listen(&host, 0.0);
    let mut packet = host.packet(subscription(everything()));
    packet.address.pkey_index = index;
    host.client.request(packet).await.unwrap();
    wait(1.0).await;
    lab.restart(config);
    wait(2.0).await;
    host.join(ipv4_group(1), JoinState::FULL).await.unwrap();
    wait(1.0).await;
    assert_eq!(heard.lock().iter().map(|(address, _)| address.pkey_index).collect::<Vec<_>>(), [index]);
    assert_ne!(index, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_that_is_far_behind_holds_up_no_other() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [slow, quick, leaving] = Host::several(&lab.sim, [1, 3, 5]);
    let behind = listen(&slow, 0.4);
    let heard = listen(&quick, 0.0);
    slow.send(subscription(everything())).await.unwrap();
    quick.send(subscription(InformInfo { trap_number: trap::GID_OUT_OF_SERVICE, ..everything() })).await.unwrap();
    for _ in 0..8500 {
        slow.join(ipv4_group(1), JoinState::FULL).await.unwrap();
        slow.leave(ipv4_group(1), JoinState::FULL).await.unwrap();
    }
    lab.sim.cut(leaving.port);
    wait(2.0).await;
    assert_eq!(heard.lock().iter().map(|(_, report)| report.subject).collect::<Vec<_>>(), [leaving.gid()]);
    let first: Vec<_> = behind.lock().iter().take(4).map(|(_, report)| report.notice.trap_number).collect();
    assert_eq!(first, [66, 67, 66, 67]);
}

/// The simulator's hosts have only QP1, so this one asks the registry itself.
#[tokio::test(start_paused = true)]
async fn a_daemon_that_is_killed_again_and_again_can_still_subscribe() {
    let lab = Lab::up(shape("leaf-spine:2")).await;
    let host = Host::new(&lab.sim, 1);
    let snapshot = lab.daemon.snapshot();
    let mut changes = Changes::default();
    let aliases = sm_core::sa::AliasIndex::default();
    let mut registry = Registry::new(None, &snapshot, aliases.clone(), Duration::ZERO, &mut changes);
    for qpn in 100..200 {
        let packet = Packet { address: Address { qpn, ..Address::gsi(host.lid()) }, mad: subscription(everything()) };
        let requester = Requester::of(&snapshot, &aliases, &packet).unwrap();
        registry.change(&packet.mad, &requester, Duration::ZERO, &mut changes).unwrap();
    }
    assert_eq!(registry.subscription_count(), 64);
}
