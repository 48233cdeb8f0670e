//! Where packets go, and how the transport behaves.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mad_io::Received;
use mad_wire::pma::ClassPortInfo;
use mad_wire::smp::*;
use mad_wire::{Address, Attribute, Class, Lid, Mad, Method, PKey, Packet, PortNum, Status};
use simfabric::{Blueprint, Counter, Error, Offence, Sim, Tally};

use crate::probe::{B, LEFT, Probe, RIGHT, WAIT, directed, get, line, offences, port, start, up};

fn smp(lid: u16) -> Packet {
    Packet { address: Address::smp(Lid(lid)), mad: get::<NodeInfo>(0) }
}

fn gmp(lid: u16, pkey_index: u16) -> Packet {
    Packet { address: Address { pkey_index, ..Address::gsi(Lid(lid)) }, mad: Mad::get::<ClassPortInfo>(Class::Perf, 0) }
}

fn keys(first: &[u16]) -> PKeyBlock {
    PKeyBlock { keys: std::array::from_fn(|i| PKey(first.get(i).copied().unwrap_or(0))) }
}

#[tokio::test(start_paused = true)]
async fn a_host_does_not_forward() {
    let mut plan = Blueprint::default();
    let [a, b] = ["a", "b"].map(|name| plan.host(name, 2));
    plan.cable(a, b);
    plan.cable(a, b);
    let (sim, mut probe) = start(&plan);
    let info: NodeInfo = probe.get(&[1], 0).await;
    assert_eq!((info.node_guid, info.local_port, info.port_guid.0), (b, PortNum(1), b.0 + 1));
    assert_eq!(probe.ask(directed(&[1, 2], get::<NodeInfo>(0))).await, None);
    let by_the_other_port = probe.transport.send(&directed(&[2], get::<NodeInfo>(0)), Some(WAIT));
    assert_eq!(by_the_other_port.unwrap_err().kind(), ErrorKind::InvalidInput);

    // The second cable is a subnet of its own, which this manager does not answer for.
    probe.activate(&[(&[], 0), (&[1], 0)]).await;
    assert_eq!(sim.check(), Ok(()));
    let second = sim.attach(Some("a"), Some(PortNum(2))).unwrap();
    assert_eq!(second.local_port().to_string(), "sim0:2");
    assert_eq!(sim.check(), Err("a/2 is in Init, not Active".into()));
}

#[tokio::test(start_paused = true)]
async fn a_manager_may_run_on_a_switch() {
    let sim = Sim::new(&line(), 1);
    assert_eq!(Probe::at(&sim, "right").get::<NodeDescription>(&[2, 1], 0).await.text(), "a");
    assert!(matches!(sim.attach(Some("right"), Some(PortNum(1))), Err(Error::NotAnEndPort(_))));
}

#[tokio::test(start_paused = true)]
async fn lid_routed_packets_follow_the_tables_and_data_needs_active_ports() {
    let (sim, mut probe) = up(&line()).await;
    assert!(probe.ask(smp(2)).await.is_some() && probe.ask(gmp(2, 0)).await.is_some());
    sim.flap(port(&sim, "left/2"));
    assert!(probe.ask(smp(2)).await.is_some() && probe.ask(gmp(2, 0)).await.is_none());

    // Directed to `left`, and by LID from there.
    let mut mixed = directed(LEFT, get::<NodeDescription>(0));
    mixed.mad.put(272, 16, Lid(2));
    assert_eq!(probe.ask(mixed).await.unwrap().attribute::<NodeDescription>().text(), "b");

    probe.set(LEFT, 0, &SwitchInfo { linear_fdb_top: Lid(3), ..SwitchInfo::default() }).await;
    assert!(probe.ask(smp(3)).await.is_some() && probe.ask(smp(4)).await.is_none());
    for (why, routes) in [("no way back", [255, 1]), ("a loop", [2, 2]), ("the wrong port", [2, 0])] {
        probe.set_routes(RIGHT, &routes).await;
        assert_eq!(probe.ask(smp(2)).await, None, "{why}");
    }
}

#[tokio::test(start_paused = true)]
async fn data_needs_a_shared_partition_and_the_leave_of_each_switch_port() {
    let (sim, mut probe) = up(&line()).await;
    probe.set(&[], 0, &keys(&[0x7fff, 0x8001, 0x8002])).await;
    probe.set(B, 0, &keys(&[0x0001, 0x7fff])).await;
    for (index, arrives) in [(0, false), (1, true), (2, false), (3, false), (500, false)] {
        assert_eq!(probe.ask(gmp(2, index)).await.is_some(), arrives, "index {index}");
    }
    assert_eq!(sim.port_info(port(&sim, "b")).p_key_violations, 2);

    let enforce =
        |info: &mut PortInfo| (info.partition_enforcement_inbound, info.partition_enforcement_outbound) = (true, true);
    probe.change_port(LEFT, 1, enforce).await;
    for (key, arrives) in [(0xffff, false), (0x0001, false), (0x8001, true)] {
        probe.set(LEFT, 1 << 16, &keys(&[key])).await;
        assert_eq!(probe.ask(gmp(2, 1)).await.is_some(), arrives, "{key:#x} at the switch");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_go_to_the_manager_and_responses_to_the_one_that_asked() {
    let (sim, mut manager) = up(&line()).await;
    let mut neighbour = Probe::at(&sim, "a");
    let mut remote = Probe::at(&sim, "b");
    assert_eq!(neighbour.transport.claim_sm().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(neighbour.status(B, get::<SmInfo>(0)).await, Status::UNSUPPORTED_ATTRIBUTE);

    remote.send(directed(&[1, 2, 1], get::<SmInfo>(0)));
    remote.send(Packet { address: Address::gsi(Lid(1)), mad: Mad::new(Class::SubnAdm, Method::GetTable, 0x11, 0) });
    let [poll, query] = &manager.drain().await[..] else { panic!("two requests") };
    assert_eq!((query.address, query.mad.tid() as u32), (Address::gsi(Lid(2)), 2));
    assert_ne!(query.mad.tid() >> 32, 0);
    assert_eq!(neighbour.drain().await, []);

    // These come too late, as they would through the kernel.
    tokio::time::sleep(WAIT).await;
    manager.answer(poll, poll.mad.response(Status::OK));
    assert_eq!(remote.drain().await, []);

    let mut table = query.mad.response(Status::OK);
    table.resize(5000);
    let unsegmented = manager.transport.send(&Packet { address: query.address, mad: table.clone() }, None);
    assert_eq!(unsegmented.unwrap_err().kind(), ErrorKind::InvalidInput);
    table.put(215, 1, true);
    let again = Packet { address: Address::gsi(Lid(1)), mad: query.mad.clone() };
    remote.transport.send(&again, Some(10 * WAIT)).unwrap();
    assert_eq!(remote.transport.send(&again, Some(WAIT)).unwrap_err().kind(), ErrorKind::InvalidInput);
    manager.answer(query, table.clone());
    assert_eq!(remote.drain().await.into_iter().map(|packet| packet.mad).collect::<Vec<_>>(), [table]);

    let report = Mad::new(Class::SubnAdm, Method::Report, Notice::ID, 0);
    manager.send(Packet { address: query.address, mad: report });
    assert_eq!(remote.drain().await[0].mad.method(), Method::Report);
}

#[tokio::test(start_paused = true)]
async fn is_sm_is_announced_and_ends_with_the_transport() {
    let (sim, mut manager) = up(&line()).await;
    let standby = Probe::at(&sim, "b");
    let is_sm = || sim.port_info(port(&sim, "b")).capabilities.contains(Capabilities::IS_SM);
    standby.transport.claim_sm().unwrap();
    let [notice] = manager.traps().await[..] else { panic!("one trap") };
    assert_eq!((notice.trap_number, notice.subject(), notice.details[9] & 2, is_sm()), (144, Lid(2), 2, true));
    standby.transport.close();
    assert_eq!((manager.traps().await[0].details[9] & 2, is_sm()), (0, false));
    assert!(standby.transport.send(&smp(1), None).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_frozen_manager_holds_its_port_and_hears_everything_when_it_thaws() {
    let (sim, mut manager) = up(&line()).await;
    sim.freeze(&*manager.transport);
    assert_eq!(Probe::at(&sim, "b").ask(directed(&[1, 2, 1], get::<SmInfo>(0))).await, None);
    assert_eq!(manager.ask(smp(2)).await, None);
    sim.thaw(&*manager.transport);
    assert_eq!(manager.drain().await.iter().map(|p| p.mad.attribute_id()).collect::<Vec<_>>(), [SmInfo::ID]);

    sim.remove_device(&*manager.transport);
    assert!(matches!(manager.arrivals.recv().await, Some(Received::Closed(_))));
    assert!(manager.arrivals.recv().await.is_none() && manager.transport.claim_sm().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_switch_drops_what_floods_its_agent() {
    let (sim, mut probe) = start(&line());
    for port in 1..=12 {
        probe.send(directed(LEFT, get::<PortInfo>(port)));
    }
    assert_eq!((probe.drain().await.len(), sim.take_stats().most_queued), (8, 8));
    assert_eq!(offences(&sim), [Offence::Flood; 4]);
    probe.set_routes(LEFT, &[1]).await;
    let stats = sim.stats();
    assert_eq!((stats.smps, stats.sets, stats.lft_sets, stats.most_queued), (2, 2, 1, 1));
    assert_eq!(stats.of::<SwitchInfo>(), Tally { gets: 0, sets: 1 });
}

#[tokio::test(start_paused = true)]
async fn a_slow_agent_serves_one_smp_after_another_and_drops_what_it_cannot_hold() {
    let (sim, mut probe) = start(&line());
    sim.set_pace(sim.node("left").unwrap(), WAIT * 2 / 5, 3);
    for port in 1..=5 {
        probe.send(directed(LEFT, get::<PortInfo>(port)));
    }
    assert_eq!((probe.drain().await.len(), sim.stats().smps), (2, 2));
    probe.drain().await;
    assert_eq!((sim.stats().smps, sim.counter(port(&sim, "left/1"), Counter::Vl15Dropped)), (3, 2));
    assert_eq!(offences(&sim), []);
}

#[tokio::test(start_paused = true)]
async fn an_observer_sees_each_set_before_the_next_lands() {
    let (sim, mut probe) = start(&line());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    sim.on_set(move |sim, set| {
        log.lock().unwrap().push(sim.switch_info(set.at.node).life_time);
        if set.number == 2 {
            sim.power_off(set.at.node);
        }
    });
    for life_time in [7, 8, 9] {
        probe.send(directed(RIGHT, Mad::set(Class::SubnLid, 0, &SwitchInfo { life_time, ..SwitchInfo::default() })));
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(*seen.lock().unwrap(), [7, 8]);
}
