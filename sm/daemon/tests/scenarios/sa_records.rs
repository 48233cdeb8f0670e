//! The records that describe the fabric, against what the simulated devices hold.

use mad_wire::sa::{
    Components, GuidInfoRecord, LftRecord, LinkRecord, MftRecord, NodeRecord, PKeyTableRecord, PortInfoRecord,
    SlToVlRecord, SmInfoRecord, SwitchInfoRecord, VlArbRecord,
};
use mad_wire::smp::{Capabilities, NodeDescription, NodeInfo, NodeType, PortInfo, SmState};
use mad_wire::{Key, Lid, Mad, Method, PKey, PortNum, Status};
use simfabric::PortRef;
use sm_config::Config;

use crate::host::Host;
use crate::lab::{Lab, shape, wait};

#[tokio::test(start_paused = true)]
async fn the_tables_describe_the_whole_fabric() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let host = Host::new(&lab.sim, 5);
    let nodes = host.all::<NodeRecord>().await;
    assert_eq!(nodes.len(), 16 + 20);
    assert!(nodes.iter().all(|node| node.description.text() == lab.sim.description(node.info.node_guid)));
    let node_at = |lid| nodes.iter().find(|node| node.lid == lid).unwrap().info.node_guid;

    let links = host.all::<LinkRecord>().await;
    assert_eq!(links.len(), lab.sim.cables().len() * 2);
    for link in links {
        let far = lab.sim.peer(PortRef { node: node_at(link.from_lid), port: link.from_port });
        assert_eq!(far, Some(PortRef { node: node_at(link.to_lid), port: link.to_port }));
    }
    assert_eq!(host.all::<PortInfoRecord>().await.len(), 16 + 20 * 5);
    let switches = host.all::<SwitchInfoRecord>().await;
    let tables = host.all::<LftRecord>().await;
    assert_eq!((switches.len(), tables.len()), (20, 20));
    for (switch, record) in switches.iter().zip(tables) {
        let held = lab.sim.lft(node_at(record.lid));
        assert_eq!(switch.info.linear_fdb_top.index() + 1, held.len());
        assert!(held.iter().zip(record.table.ports).all(|(held, told)| held.0 == told));
    }
    let managers = host.all::<SmInfoRecord>().await;
    assert_eq!(
        managers.iter().map(|it| (it.info.state, it.info.sm_key)).collect::<Vec<_>>(),
        [(SmState::Master, Key(0))]
    );
}

#[tokio::test(start_paused = true)]
async fn any_component_selects_records() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    let host = Host::new(&lab.sim, 5);
    let info = NodeInfo { node_type: NodeType::Switch, port_guid: host.guid, ..NodeInfo::default() };
    let asked = NodeRecord { lid: Lid(999), info, description: NodeDescription::new("node00005 mlx5_0") };
    assert_eq!(host.table(Components::bit(4), &asked).await.unwrap().len(), 20);
    for component in [NodeRecord::PORT_GUID, NodeRecord::DESCRIPTION] {
        assert_eq!(host.ask(Method::Get, component, &asked).await.unwrap().lid, host.lid());
    }
    assert_eq!(host.table(NodeRecord::LID, &asked).await, Ok(vec![]));

    let info = PortInfo { capabilities: Capabilities::IS_SM, ..PortInfo::default() };
    let mut mad =
        Mad::sa_request(Method::GetTable, PortInfoRecord::CAPABILITIES, &PortInfoRecord { info, ..Default::default() });
    assert_eq!(host.send(mad.clone()).await.unwrap().records::<PortInfoRecord>().count(), 0);
    mad.put(160, 32, PortInfoRecord::SOME_CAPABILITIES);
    let managers: Vec<Lid> = host.send(mad).await.unwrap().records::<PortInfoRecord>().map(|port| port.lid).collect();
    assert_eq!(managers, [lab.sim.lid(lab.port("node00000"))]);
}

#[tokio::test(start_paused = true)]
async fn a_host_cannot_search_for_the_m_key() {
    let mut config = Config::default();
    config.keys.m_key = Key(77);
    let lab = Lab::up_with(shape("leaf-spine:2"), config).await;
    let guess = PortInfoRecord { info: PortInfo { m_key: Key(77), ..PortInfo::default() }, ..Default::default() };
    assert_eq!(Host::new(&lab.sim, 1).trusted().table(Components::bit(3), &guess).await, Ok(vec![]));
}

#[tokio::test(start_paused = true)]
async fn what_no_sweep_collects_is_read_from_the_device() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 5).trusted();
    let trunk = lab.trunks("leaf002")[0];
    let lid = lab.sim.lid(trunk);
    let input = PortNum(1);
    let asked = SlToVlRecord { lid, input, output: trunk.port, ..Default::default() };
    let record = host.ask(Method::Get, SlToVlRecord::LID | SlToVlRecord::INPUT | SlToVlRecord::OUTPUT, &asked).await;
    assert_eq!((record.unwrap().table, lab.sim.take_stats().smps), (lab.sim.sl_to_vl(trunk, input), 1));

    let asked = VlArbRecord { lid, port: trunk.port, ..Default::default() };
    let blocks = host.table(VlArbRecord::LID | VlArbRecord::PORT, &asked).await.unwrap();
    assert_eq!(blocks.iter().map(|record| record.block).collect::<Vec<_>>(), [1, 3]);
    assert!(blocks[0].table.entries.starts_with(&lab.sim.vl_arbitration(trunk)[0]));

    let guids = host.table(GuidInfoRecord::LID, &GuidInfoRecord { lid: host.lid(), ..Default::default() }).await;
    assert_eq!(guids.unwrap()[0].table.guids[0], host.guid);
    let keys =
        host.table(PKeyTableRecord::LID, &PKeyTableRecord { lid: host.lid(), ..Default::default() }).await.unwrap();
    assert_eq!((keys.len(), keys[0].table.keys[0]), (4, PKey(0xffff)));

    assert_eq!(host.all::<MftRecord>().await, []);
    host.join_broadcast(0x7fff).await.unwrap();
    wait(1.0).await;
    let used: Vec<_> =
        host.all::<MftRecord>().await.iter().map(|it| (it.lid, it.table.masks[0])).filter(|it| it.1 != 0).collect();
    assert_eq!(used, [(lid, 1 << lab.sim.peer(host.port).unwrap().port.0)]);

    host.all::<SlToVlRecord>().await;
    host.all::<VlArbRecord>().await;
    host.all::<PKeyTableRecord>().await;
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_table_is_refused_rather_than_sent_with_holes_or_at_any_cost() {
    let lab = Lab::up(shape("leaf-spine:24")).await;
    let host = Host::new(&lab.sim, 5);
    assert_eq!(host.table(Components::NONE, &SlToVlRecord::default()).await, Err(Status::NO_RESOURCES));
    assert_eq!(lab.sim.take_stats().smps, 0);

    lab.sim.set_sma_dead(lab.node("node00009"), true);
    let asked = GuidInfoRecord { lid: lab.sim.lid(lab.port("node00009")), ..Default::default() };
    let mut batch = host.client.batch_with(1, mad_io::Timing { retries: 10, ..Default::default() });
    batch.push((), 0, host.packet(Mad::sa_request(Method::GetTable, GuidInfoRecord::LID, &asked)));
    assert_eq!(batch.next().await.unwrap().1.unwrap_err().status(), Some(Status::NO_RESOURCES));
}
