//! What a subnet management agent takes and refuses.

use std::time::Duration;

use mad_wire::smp::*;
use mad_wire::{Class, Guid, Key, Lid, LinkSpeed, LinkWidth, Mad, Method, Mtu, PKey, PortNum, Status};
use simfabric::{Blueprint, Offence, PortRef, Sim};

use crate::probe::{B, LEFT, Probe, RIGHT, directed, get, line, offences, port, set, start, up};

#[tokio::test(start_paused = true)]
async fn a_port_goes_through_its_states_in_order_and_with_its_peer() {
    let (sim, mut probe) = start(&line());
    let to = |state| move |info: &mut PortInfo| info.state = state;
    for (path, state, status) in [
        (LEFT, PortState::Active, Status::INVALID_FIELD),
        (LEFT, PortState::Init, Status::INVALID_FIELD),
        (LEFT, PortState::Armed, Status::OK),
        (LEFT, PortState::Active, Status::INVALID_FIELD),
        (RIGHT, PortState::Armed, Status::OK),
        (LEFT, PortState::Active, Status::OK),
    ] {
        assert_eq!(probe.change_port(path, 2, to(state)).await, status, "{path:?} to {state}");
    }
    // A repeat, and a port with no cable, are refused without blame.
    assert_eq!(probe.change_port(LEFT, 2, to(PortState::Active)).await, Status::INVALID_FIELD);
    assert_eq!(probe.change_port(LEFT, 9, to(PortState::Armed)).await, Status::INVALID_FIELD);
    assert_eq!(offences(&sim), [Offence::IllegalState; 3]);
    assert!(sim.violations()[0].message.contains("left/1: port 2 cannot go from Init to Active"));

    assert_eq!(probe.change_port(LEFT, 2, to(PortState::Down)).await, Status::OK);
    assert_eq!(["left/2", "right/2"].map(|name| sim.port_info(port(&sim, name)).state), [PortState::Init; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_disabled_port_stays_down_until_it_polls() {
    let (sim, mut probe) = up(&line()).await;
    let near = port(&sim, "left/2");
    let far = port(&sim, "right/2");
    probe.change_port(LEFT, 2, |info| info.phys_state = PhysState::Disabled).await;
    sim.cut(near);
    sim.mend(near);
    assert_eq!([near, far].map(|end| sim.port_info(end).phys_state), [PhysState::Disabled, PhysState::Polling]);
    assert_eq!(probe.ask(directed(RIGHT, get::<NodeInfo>(0))).await, None);
    probe.change_port(LEFT, 2, |info| info.phys_state = PhysState::Polling).await;
    assert_eq!(sim.port_info(far).state, PortState::Init);
}

#[tokio::test(start_paused = true)]
async fn a_set_with_one_bad_field_changes_nothing() {
    let mut plan = line();
    plan.nodes[1].device.mtu_cap = Mtu::B2048;
    plan.nodes[1].device.vl_cap = 2;
    let (sim, mut probe) = start(&plan);
    let before = sim.port_info(port(&sim, "b"));
    let faults: [fn(&mut PortInfo); 6] = [
        |info| info.neighbor_mtu = Mtu::B4096,
        |info| info.operational_vls = 3,
        |info| info.master_sm_lid = Lid(0xc000),
        |info| info.link_width_enabled = LinkWidth(8),
        |info| info.link_speed_ext_enabled = 4,
        |info| info.link_down_default_state = PhysState::LinkUp,
    ];
    for fault in faults {
        let status = probe.change_port(B, 1, |info| {
            info.lid = Lid(7);
            fault(info);
        });
        assert_eq!((status.await, sim.port_info(port(&sim, "b"))), (Status::INVALID_FIELD, before));
    }
    assert_eq!(offences(&sim), [Offence::OutOfRange; 6]);
}

#[tokio::test(start_paused = true)]
async fn what_hardware_takes_and_traffic_suffers_from_is_noted() {
    let (sim, mut probe) = start(&line());
    probe.change_port(B, 1, |info| (info.lid, info.lmc) = (Lid(6), 2)).await;
    probe.change_port(LEFT, 1, |info| (info.state, info.neighbor_mtu) = (PortState::Armed, Mtu::B4096)).await;
    probe.change_port(&[], 1, |info| (info.state, info.operational_vls) = (PortState::Armed, 1)).await;
    probe.change_port(&[], 1, |info| info.state = PortState::Active).await;
    probe.set_routes(LEFT, &[21]).await;
    probe.set(LEFT, 0, &PKeyBlock { keys: [PKey(0x8001); 32] }).await;
    let mut kinds = [Offence::Harmful; 6];
    kinds[2] = Offence::UnequalMtus;
    assert_eq!(offences(&sim), kinds);
    let expected = ["not aligned", "without a LID", "MTU 256", "OperationalVLs 1", "port 21", "8 entries"];
    for (violation, says) in sim.violations().iter().zip(expected) {
        assert!(violation.message.contains(says), "{violation}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_past_the_end_of_a_table_is_refused() {
    let mut plan = line();
    plan.nodes[2].device.linear_fdb_cap = 128;
    plan.nodes[2].device.multicast_fdb_cap = 64;
    let (sim, mut probe) = start(&plan);
    let top = |top| set(0, &SwitchInfo { linear_fdb_top: Lid(top), ..SwitchInfo::default() });
    let last_and_past = [
        (LEFT, get::<LftBlock>(1), get::<LftBlock>(2)),
        (LEFT, top(127), top(128)),
        (LEFT, get::<MftBlock>(1), get::<MftBlock>(2)),
        (LEFT, get::<MftBlock>(1 << 28), get::<MftBlock>(2 << 28)),
        (LEFT, get::<PKeyBlock>(20 << 16), get::<PKeyBlock>(20 << 16 | 1)),
        (LEFT, get::<PortInfo>(20), get::<PortInfo>(21)),
        (LEFT, get::<SlToVl>(20 << 8), get::<SlToVl>(21 << 8)),
        (LEFT, get::<VlArbBlock>(1 << 16 | 1), get::<VlArbBlock>(1 << 16)),
        (B, get::<VlArbBlock>(3 << 16), get::<VlArbBlock>(4 << 16)),
        (B, get::<PKeyBlock>(3), get::<PKeyBlock>(4)),
        (B, get::<GuidInfo>(3), get::<GuidInfo>(4)),
    ];
    for (path, last, past) in last_and_past {
        assert_eq!(probe.status(path, last.clone()).await, Status::OK, "{last:?}");
        assert_eq!(probe.status(path, past.clone()).await, Status::INVALID_FIELD, "{past:?}");
    }
    assert_eq!(offences(&sim), [Offence::OutOfRange; 11]);
    assert_eq!(probe.status(B, get::<SwitchInfo>(0)).await, Status::UNSUPPORTED_ATTRIBUTE);
}

#[tokio::test(start_paused = true)]
async fn tables_read_back_as_they_were_written() {
    let mut plan = line();
    plan.nodes[3].device.optimized_sl_to_vl = false;
    let (sim, mut probe) = start(&plan);
    let all = SlToVl { vls: [1; 16] };
    let one = SlToVl { vls: [2; 16] };
    let everywhere = SlToVl::ALL_INPUTS | SlToVl::ALL_OUTPUTS;
    probe.set(LEFT, everywhere, &all).await;
    probe.set(LEFT, SlToVl::modifier(PortNum(0), PortNum(2)), &one).await;
    let held = |output, input| sim.sl_to_vl(port(&sim, output), PortNum(input));
    assert_eq!([held("left/2", 0), held("left/2", 20), held("left/20", 0)], [one, all, all]);
    assert_eq!(probe.status(RIGHT, set(everywhere, &all)).await, Status::INVALID_FIELD);

    let weights = VlArbBlock { entries: [VlWeight { vl: 1, weight: 64 }; 32] };
    assert_eq!(probe.set(B, 3 << 16, &weights).await.entries[7..9], [weights.entries[0], VlWeight::default()]);
    assert_eq!(sim.vl_arbitration(port(&sim, "b")).map(|table| table[0].weight), [0, 64]);

    probe.set(B, 1, &PKeyBlock { keys: [PKey(5); 32] }).await;
    assert_eq!(sim.pkeys(port(&sim, "b"))[..33], [&[PKey(0xffff)][..], &[PKey(0); 31], &[PKey(5)]].concat());
    let guids = probe.set(B, 0, &GuidInfo { guids: [Guid(9); 8] }).await.guids;
    assert_eq!(guids[..2], [sim.port_guid(port(&sim, "b")), Guid(9)]);
    assert_eq!(probe.get::<LftBlock>(LEFT, 700).await.ports, [255; 64]);
}

#[tokio::test(start_paused = true)]
async fn an_m_key_guards_a_port_until_its_lease_ends() {
    let (sim, mut probe) = up(&line()).await;
    let key = Key(0x5ec7e7);
    let mut info = PortInfo { m_key: key, m_key_lease_period: 60, ..probe.get::<PortInfo>(B, 1).await.unchanged() };
    for (level, shown) in [(0, Some(key)), (1, Some(Key(0))), (2, None)] {
        info.m_key_protect_bits = level;
        probe.ok::<PortInfo>(B, set(1, &info).with_m_key(key)).await;
        let read = probe.ask(directed(B, get::<PortInfo>(1))).await;
        assert_eq!(read.map(|mad| mad.attribute::<PortInfo>().m_key), shown, "level {level}");
    }
    probe.send(directed(B, set(1, &info)));
    assert_eq!(probe.traps().await.iter().map(|t| (t.trap_number, t.issuer_lid)).collect::<Vec<_>>(), [(256, Lid(2))]);
    assert_eq!(offences(&sim), [Offence::WrongMKey]);

    // The right key renews the lease. With no use of it for a minute after a wrong one, anyone may read the key.
    assert_eq!(probe.ok::<PortInfo>(B, get::<PortInfo>(1).with_m_key(key)).await.m_key_violations, 2);
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert_eq!(probe.ask(directed(B, get::<PortInfo>(1))).await, None);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(probe.get::<PortInfo>(B, 1).await.m_key, key);
}

async fn rate(probe: &mut Probe, modifier: u32) -> (LinkWidth, LinkSpeed) {
    let owner = probe.get::<PortInfo>(LEFT, 0).await;
    let info = probe.get::<PortInfo>(LEFT, modifier).await;
    let is_fdr10 = probe.get::<MlnxExtPortInfo>(LEFT, 2).await.link_speed_active == 1;
    (info.link_width_active, if is_fdr10 { LinkSpeed::Fdr10 } else { info.active_speed(&owner) })
}

#[tokio::test(start_paused = true)]
async fn every_width_and_speed_is_reported() {
    let widths = [1, 2, 4, 8, 12].map(|lanes| LinkWidth::from_lanes(lanes).unwrap());
    for speed in LinkSpeed::ALL.into_iter().chain([2, 8].map(LinkSpeed::Unknown)) {
        for width in widths {
            let mut plan = line();
            plan.cables[2].width = width;
            plan.cables[2].speed = speed;
            assert_eq!(rate(&mut start(&plan).1, 2 | PortInfo::EXTENDED_SPEEDS).await, (width, speed));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn enabled_speeds_take_effect_when_the_link_next_trains() {
    let (_sim, mut probe) = start(&line());
    probe
        .change_port(LEFT, 2, |info| (info.link_speed_ext_enabled, info.link_width_enabled) = (30, LinkWidth(1)))
        .await;
    assert_eq!(rate(&mut probe, 2).await, (LinkWidth::X4, LinkSpeed::Edr));
    probe.change_port(LEFT, 2, |info| info.phys_state = PhysState::Polling).await;
    assert_eq!(rate(&mut probe, 2).await, (LinkWidth(1), LinkSpeed::Fdr10));
}

#[tokio::test(start_paused = true)]
async fn an_ndr_switch_withholds_its_speeds_without_bit_31() {
    let mut plan = line();
    plan.cables[2].speed = LinkSpeed::Ndr;
    let (sim, mut probe) = start(&plan);
    assert_eq!(rate(&mut probe, 2).await.1, LinkSpeed::Qdr);
    probe.change_port(LEFT, 2 | PortInfo::EXTENDED_SPEEDS, |_| ()).await;
    assert_eq!(offences(&sim), []);
    probe.change_port(LEFT, 2, |_| ()).await;
    assert_eq!(offences(&sim), [Offence::Harmful]);
}

#[tokio::test(start_paused = true)]
async fn devices_differ_as_their_blueprint_says() {
    let mut plan = line();
    plan.nodes[3].device.enhanced_port0 = true;
    plan.nodes[1].device.device_id = 0x7322;
    plan.nodes[1].device.virtualization = true;
    let aggregator = plan.aggregation_node(plan.nodes[2].guid);
    let (sim, mut probe) = start(&plan);
    assert_eq!(probe.get::<NodeInfo>(&[1, 21], 0).await.node_guid, aggregator);
    assert_eq!(["left/0", "right/0"].map(|p| sim.port_info(port(&sim, p)).state), [PortState::Active, PortState::Init]);
    assert_eq!(probe.change_port(RIGHT, 0, |info| (info.lid, info.lmc) = (Lid(4), 1)).await, Status::OK);
    assert_eq!(probe.change_port(LEFT, 0, |info| (info.lid, info.lmc) = (Lid(6), 1)).await, Status::INVALID_FIELD);
    assert_eq!(probe.status(B, get::<MlnxExtPortInfo>(1)).await, Status::UNSUPPORTED_ATTRIBUTE);
    assert!(probe.get::<PortInfo>(B, 0).await.capabilities2.contains(Capabilities2::VIRTUALIZATION));
    probe.change_port(B, 1, |info| info.client_reregister = true).await;
    assert_eq!([1, 2].map(|n| sim.reregistrations(PortRef::new(plan.nodes[1].guid, n))), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_port_must_not_be_armed_with_more_lanes_than_its_peer_has() {
    let (sim, mut probe) = start(&line());
    probe.change_port(RIGHT, 2, |info| info.operational_vls = 1).await;
    probe.change_port(LEFT, 2, |info| info.state = PortState::Armed).await;
    assert!(sim.violations()[0].message.contains("armed with OperationalVLs 4, and its peer has only 1"));
}

#[tokio::test(start_paused = true)]
async fn an_old_agent_takes_bit_31_for_part_of_the_port_number() {
    let mut plan = line();
    plan.cables[1].speed = LinkSpeed::Qdr;
    let (sim, mut probe) = start(&plan);
    let modifier = 1 | PortInfo::EXTENDED_SPEEDS;
    assert_eq!((probe.status(B, get::<PortInfo>(modifier)).await, offences(&sim)), (Status::INVALID_FIELD, vec![]));
    let info = probe.get::<PortInfo>(B, 1).await.unchanged();
    assert_eq!(probe.status(B, set(modifier, &info)).await, Status::INVALID_FIELD);
    assert_eq!(offences(&sim), [Offence::OutOfRange]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_m_key_for_the_own_port_fails_the_write() {
    let (_sim, mut probe) = start(&line());
    probe.change_port(&[], 1, |info| (info.m_key, info.m_key_protect_bits) = (Key(7), 2)).await;
    let sent = probe.transport.send(&directed(&[], get::<NodeInfo>(0)), None);
    assert_eq!(sent.unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    assert_eq!(probe.ok::<PortInfo>(&[], get::<PortInfo>(1).with_m_key(Key(7))).await.m_key_violations, 1);
}

#[tokio::test(start_paused = true)]
async fn no_request_stops_an_agent() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut answered = 0;
    for _ in 0..40 {
        let (sim, mut probe) = up(&line()).await;
        for _ in 0..200 {
            let class = *random.choice(&[Class::SubnLid, Class::SubnDirected, Class::Perf]).unwrap();
            let method = *random.choice(&[Method::Get, Method::Set, Method::Set, Method::Trap]).unwrap();
            let modifier = random.u32(..) & random.choice([0, 3, 0x3_0303, 0x1000_001f, u32::MAX]).unwrap();
            let mut mad = Mad::new(class, method, random.u16(0x10..0x1e), modifier);
            let density = random.u8(..);
            mad.data_mut().fill_with(|| if random.u8(..) < density { random.u8(..) } else { 0 });
            let lid = Lid(random.u16(..6));
            answered += match class {
                Class::SubnDirected => probe.ask(directed(&B[..random.usize(..4)], mad)).await,
                Class::SubnLid => probe.ask(mad_wire::Packet { address: mad_wire::Address::smp(lid), mad }).await,
                _ => probe.ask(mad_wire::Packet { address: mad_wire::Address::gsi(lid), mad }).await,
            }
            .map_or(0, |_| 1);
        }
        let _ = sim.check();
        sim.reboot(sim.node("a").unwrap());
        assert_eq!(probe.get::<NodeDescription>(&[], 0).await.text(), "a");
    }
    assert!(answered > 1000, "{answered}");
    assert!(Sim::new(&Blueprint::default(), 1).attach(None, None).is_err());
}
