//! The habits of real devices: what each refuses, and that it ends.

use mad_wire::smp::*;
use mad_wire::{Lid, Mtu, PortNum, Status};
use simfabric::{PortField, Quirk};

use crate::probe::{B, LEFT, RIGHT, line, port, set, start, up};

#[tokio::test(start_paused = true)]
async fn a_switch_advertises_the_multicast_top_and_refuses_it() {
    let (sim, mut probe) = start(&line());
    let left = sim.node("left").unwrap();
    sim.add_quirk(left, Quirk::RefusesMulticastFdbTop);
    assert!(probe.get::<PortInfo>(LEFT, 0).await.capabilities.contains(Capabilities::MULTICAST_FDB_TOP));
    let unicast = SwitchInfo { linear_fdb_top: Lid(9), ..SwitchInfo::default() };
    let both = SwitchInfo { multicast_fdb_top: Lid(0xc001), ..unicast };
    assert_eq!(probe.status(LEFT, set(0, &both)).await, Status::INVALID_FIELD);
    assert_eq!(sim.switch_info(left).linear_fdb_top, Lid(0));
    assert_eq!(probe.set(LEFT, 0, &unicast).await.linear_fdb_top, Lid(9));

    sim.remove_quirk(left, Quirk::RefusesMulticastFdbTop);
    assert_eq!((probe.set(LEFT, 0, &both).await.multicast_fdb_top, sim.violations()), (Lid(0xc001), vec![]));
}

#[tokio::test(start_paused = true)]
async fn one_port_refuses_sl_to_vl() {
    let (sim, mut probe) = start(&line());
    let refuser = port(&sim, "left/2");
    let table = <SlToVl as mad_wire::Layout>::decode(&[0x11; 8]);
    sim.add_port_quirk(refuser, Quirk::RefusesSlToVl);
    for modifier in [2, SlToVl::ALL_INPUTS | SlToVl::ALL_OUTPUTS] {
        assert_eq!(probe.status(LEFT, set(modifier, &table)).await, Status::UNSUPPORTED_ATTRIBUTE);
    }
    assert_eq!(probe.get::<SlToVl>(LEFT, 2).await, SlToVl::default());
    assert_eq!(probe.set(LEFT, 1, &table).await, table);

    sim.remove_quirk(refuser.node, Quirk::RefusesSlToVl);
    assert_eq!((probe.set(LEFT, 2, &table).await, sim.violations()), (table, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_host_refuses_vl_arbitration_after_a_reboot_too() {
    let (sim, mut probe) = start(&line());
    let b = sim.node("b").unwrap();
    let mut table = VlArbBlock::default();
    table.entries[0].weight = 4;
    sim.add_quirk(b, Quirk::RefusesVlArbitration);
    sim.reboot(b);
    assert_eq!(probe.status(B, set(1 << 16, &table)).await, Status::UNSUPPORTED_ATTRIBUTE);
    assert_eq!(probe.get::<VlArbBlock>(B, 1 << 16).await, VlArbBlock::default());

    sim.clear_quirks(b);
    assert_eq!((probe.set(B, 1 << 16, &table).await, sim.violations()), (table, vec![]));
}

fn change(field: PortField, info: &mut PortInfo) {
    match field {
        PortField::HoqLife => info.hoq_life = 18,
        PortField::VlStallCount => info.vl_stall_count = 7,
        PortField::VlHighLimit => info.vl_high_limit = 3,
        PortField::SubnetTimeout => info.subnet_timeout = 18,
        PortField::LocalPhyErrors => info.local_phy_errors = 8,
        PortField::OverrunErrors => info.overrun_errors = 8,
        PortField::NeighborMtu => info.neighbor_mtu = Mtu::B4096,
        PortField::OperationalVls => info.operational_vls = 2,
        PortField::InboundEnforcement => info.partition_enforcement_inbound = true,
        PortField::OutboundEnforcement => info.partition_enforcement_outbound = true,
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_refuses_one_field_and_takes_all_the_others() {
    for refused in PortField::ALL {
        let (sim, mut probe) = start(&line());
        // Only an end port has a subnet timeout, and only a switch's other ports enforce partitions.
        let (name, path) = if refused == PortField::SubnetTimeout { ("b/1", B) } else { ("right/1", RIGHT) };
        let refuser = port(&sim, name);
        sim.add_port_quirk(refuser, Quirk::RefusesField(refused));
        let before = sim.port_info(refuser);
        let arm_with = |fields: Vec<PortField>| {
            move |info: &mut PortInfo| {
                info.state = PortState::Armed;
                for field in fields {
                    change(field, info);
                }
            }
        };
        assert_eq!(probe.change_port(path, 1, arm_with(PortField::ALL.into())).await, Status::INVALID_FIELD);
        assert_eq!(sim.port_info(refuser), before, "{refused:?}");

        let others = PortField::ALL.into_iter().filter(|&field| field != refused).collect();
        assert_eq!(probe.change_port(path, 1, arm_with(others)).await, Status::OK, "{refused:?}");
        assert_eq!(sim.port_info(refuser).state, PortState::Armed);

        sim.remove_quirk(refuser.node, Quirk::RefusesField(refused));
        assert_eq!(probe.change_port(path, 1, |info| change(refused, info)).await, Status::OK);
        assert!(refused.differs(&before, &sim.port_info(refuser)), "{refused:?}");
        assert_eq!(sim.violations(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn the_planes_of_an_adapter_share_a_port_guid() {
    let (sim, mut probe) = start(&line());
    let b = sim.node("b").unwrap();
    sim.connect(port(&sim, "b/2"), port(&sim, "right/3")).unwrap();
    sim.add_quirk(b, Quirk::SharedPortGuid);
    let first: NodeInfo = probe.get(B, 0).await;
    assert_eq!(probe.get::<NodeInfo>(&[1, 2, 3], 0).await, NodeInfo { local_port: PortNum(2), ..first });

    sim.remove_quirk(b, Quirk::SharedPortGuid);
    assert_ne!(probe.get::<NodeInfo>(&[1, 2, 3], 0).await.port_guid, first.port_guid);
}

#[tokio::test(start_paused = true)]
async fn links_run_or_start_with_other_vls() {
    let (sim, _probe) = up(&line()).await;
    let ends = ["b", "right/1"].map(|name| port(&sim, name));
    let vls = || ends.map(|end| sim.port_info(end).operational_vls);
    sim.set_operational_vls(ends[0], 2);
    assert_eq!((vls(), sim.check()), ([2, 2], Ok(())));

    sim.add_quirk(ends[0].node, Quirk::StartsWithVls(1));
    sim.flap(ends[0]);
    assert_eq!(vls(), [1, 2]);
    sim.clear_quirks(ends[0].node);
    sim.reboot(ends[0].node);
    assert_eq!(vls(), [4, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_live_tables_deliver_the_lid_of_a_virtual_function() {
    let (sim, mut probe) = up(&line()).await;
    let b = port(&sim, "b");
    let left = sim.node("left").unwrap();
    let lid = Lid(70);
    sim.add_virtual_lid(b, lid);
    assert!(probe.get::<PortInfo>(B, 1).await.capabilities2.contains(Capabilities2::VIRTUALIZATION));
    assert_eq!(probe.get::<SwitchInfo>(LEFT, 0).await.linear_fdb_top, lid);
    assert_eq!(probe.get::<LftBlock>(RIGHT, 1).await.ports[70 - 64], 1);
    assert_eq!((sim.check(), sim.check_virtual_lids()), (Ok(()), Ok(())));

    sim.set_lft_entry(left, lid, PortNum::NONE);
    assert_eq!(sim.check(), Ok(()));
    assert_eq!(sim.check_virtual_lids(), Err("a/1 does not reach b/1 (LID 70): there is no route at left/0".into()));
    probe.change_port(LEFT, 0, |info| info.lid = lid).await;
    assert_eq!(sim.check_virtual_lids(), Err("left/0 and a virtual function of b/1 both have LID 70".into()));
    sim.remove_virtual_lid(b, lid);
    assert_eq!(sim.check_virtual_lids(), Ok(()));
}
