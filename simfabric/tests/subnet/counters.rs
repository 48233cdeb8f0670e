//! The performance agent.

use std::time::Duration;

use mad_wire::pma::{ClassPortInfo, PortCounters, PortCountersExtended, capability};
use mad_wire::{Address, Attribute, Class, Lid, Mad, Method, Packet, PortNum, Status};
use simfabric::{Counter, Pma};
use tokio::time::sleep;

use crate::probe::{Probe, line, port, up};

const LEFT: Lid = Lid(3);

fn request<A: Attribute>(lid: Lid, port: u8) -> Packet {
    let mut mad = Mad::get::<A>(Class::Perf, 0);
    mad.data_mut()[1] = port;
    Packet { address: Address::gsi(lid), mad }
}

async fn read<A: Attribute>(probe: &mut Probe, lid: Lid, port: u8) -> A {
    let response = probe.ask(request::<A>(lid, port)).await.unwrap();
    assert_eq!(response.status(), Status::OK);
    response.attribute()
}

#[tokio::test(start_paused = true)]
async fn rates_run_while_the_link_is_up_and_narrow_counters_saturate() {
    let (sim, mut probe) = up(&line()).await;
    let uplink = port(&sim, "left/2");
    sim.set_rate(uplink, Counter::SymbolErrors, 3.0 / 60.0);
    sim.set_traffic(port(&sim, "right/2"), 4e9);
    sleep(Duration::from_secs(60)).await;
    sim.cut(uplink);
    sleep(Duration::from_secs(60)).await;
    let basic: PortCounters = read(&mut probe, LEFT, 2).await;
    assert_eq!((basic.symbol_errors, basic.link_downed, basic.rcv_data, basic.xmit_data), (3, 1, u32::MAX, 0));
    assert_eq!(read::<PortCountersExtended>(&mut probe, LEFT, 2).await.rcv_data, 60_000_000_000);

    sim.mend(uplink);
    for _ in 0..300 {
        sim.flap(uplink);
    }
    assert_eq!(read::<PortCounters>(&mut probe, LEFT, 255).await.link_downed, 255);
    assert_eq!(sim.counter(uplink, Counter::LinkDowned), 301);
}

#[tokio::test(start_paused = true)]
async fn a_clear_touches_only_what_it_selects() {
    let mut plan = line();
    plan.nodes[2].device.pma = Pma::ExtendedErrors;
    let (sim, mut probe) = up(&plan).await;
    let uplink = port(&sim, "left/2");
    for counter in [Counter::SymbolErrors, Counter::XmitDiscards, Counter::XmitWait] {
        sim.add_errors(uplink, counter, 5);
    }
    let select = PortCounters { port_select: PortNum(2), counter_select: 1, counter_select2: 1, ..Default::default() };
    let clear = Packet {
        address: Address::gsi(LEFT),
        mad: Mad::new(Class::Perf, Method::Set, PortCounters::ID, 0).with(&select),
    };
    let after: PortCounters = probe.ask(clear).await.unwrap().attribute();
    assert_eq!((after.symbol_errors, after.xmit_discards, after.xmit_wait, sim.stats().pma_sets), (0, 5, 0, 1));
    sim.clear_counters(uplink, false);
    assert_eq!(read::<PortCounters>(&mut probe, LEFT, 2).await.xmit_discards, 0);
    let wide: PortCountersExtended = read(&mut probe, LEFT, 2).await;
    assert_eq!((wide.symbol_errors, wide.xmit_discards, wide.xmit_wait), (5, 5, 5));
    sim.reboot(uplink.node);
    assert_eq!(sim.counter(uplink, Counter::XmitWait), 0);
}

#[tokio::test(start_paused = true)]
async fn an_agent_may_redirect_lack_counters_or_be_dead() {
    let mut plan = line();
    plan.nodes[0].device.pma = Pma::Absent;
    plan.nodes[1].device.pma = Pma::Basic;
    plan.nodes[2].device.pma_redirect = Some(0x48);
    let (sim, mut probe) = up(&plan).await;
    let mut status = async |packet| probe.ask(packet).await.map(|response| response.status());
    assert_eq!(status(request::<ClassPortInfo>(Lid(1), 0)).await, Some(Status::UNSUPPORTED_ATTRIBUTE));
    assert_eq!(status(request::<PortCountersExtended>(Lid(2), 1)).await, Some(Status::UNSUPPORTED_ATTRIBUTE));
    assert_eq!(status(request::<PortCounters>(Lid(4), 21)).await, Some(Status::INVALID_FIELD));
    sim.set_pma_dead(sim.node("right").unwrap(), true);
    assert_eq!(status(request::<PortCounters>(Lid(4), 1)).await, None);
    assert_eq!(read::<ClassPortInfo>(&mut probe, Lid(2), 0).await.capabilities & capability::EXTENDED, 0);

    let mut asking = request::<PortCounters>(LEFT, 1);
    let redirect = probe.ask(asking.clone()).await.unwrap();
    let to: ClassPortInfo = redirect.attribute();
    assert_eq!((redirect.status(), to.redirect_lid, to.redirect_qp), (Status::REDIRECT, LEFT, 0x48));
    asking.address.qpn = to.redirect_qp;
    assert_eq!(probe.ask(asking).await.unwrap().status(), Status::OK);
}
