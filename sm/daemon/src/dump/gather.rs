//! What the dump files show: the snapshot, and the tables that no snapshot has, which are read with Gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_wire::smp::{Capabilities, MftBlock, SlToVl};
use mad_wire::{Class, Guid, Lid, Mad, PortNum};
use rustc_hash::FxHashMap;
use sm_api::{Dump, DumpFile, DumpedNode, DumpedPort};
use sm_core::Snapshot;
use sm_core::fabric::{Located, Node, OptionalSetting, PortId};
use sm_core::plan::QosPlan;
use sm_core::smp::Target;

use crate::blocking::blocking;
use crate::sa::SaStatus;
use crate::sender::Smps;

/// A quarter of a sweep's default, so that dumps leave the window to the manager.
const WINDOW: usize = 16;

/// The contents of those of `files` that apply: SL-to-VL tables only with QoS on, and a host order only on a tree.
pub(crate) async fn gather(smps: &Smps, sa: &SaStatus, snapshot: Arc<Snapshot>, files: Vec<DumpFile>) -> Dump {
    let known = snapshot.clone();
    let mut dump = blocking(move || from_snapshot(&known, files)).await;
    if dump.files.contains(&DumpFile::MulticastFdbs) {
        let groups = sa.multicast_groups();
        let top_in_use = groups.iter().filter(|group| !group.members.is_empty()).map(|group| group.mlid.index()).max();
        // Another manager's groups are not known, but those of the policy get the first MLIDs.
        let of_policy = || snapshot.config.policy.partitions.iter().map(|partition| partition.groups.len()).sum();
        let entries = match top_in_use {
            Some(top) => (top + 1).saturating_sub(Lid::FIRST_MULTICAST.index()),
            None if snapshot.plan.is_some() => 0,
            None => of_policy(),
        };
        read_multicast(smps, &snapshot, entries, &mut dump).await;
    }
    if dump.files.contains(&DumpFile::SlToVl) {
        read_sl_to_vl(smps, &snapshot, &mut dump).await;
    }
    dump
}

/// All of the dump that needs no Get.
fn from_snapshot(snapshot: &Snapshot, mut files: Vec<DumpFile>) -> Dump {
    let fabric = &snapshot.fabric;
    let routing = snapshot.plan.as_ref().and_then(|plan| Some((plan.routing.as_ref()?, &plan.config.routing)));
    let host_order = match routing {
        Some((routing, options)) if files.contains(&DumpFile::HostOrder) => sm_routing::host_order(routing, options),
        _ => None,
    };
    files.retain(|file| match file {
        DumpFile::SlToVl => snapshot.config.qos.is_some(),
        DumpFile::HostOrder => host_order.is_some(),
        _ => true,
    });
    let mut dump = Dump { files, host_order: host_order.unwrap_or_default(), ..Dump::default() };

    // OpenSM lists nodes by their GUIDs as they lie in a little-endian machine's memory.
    let mut nodes: Vec<&Node> = fabric.nodes().collect();
    nodes.sort_by_key(|node| node.guid().0.swap_bytes());
    let index: FxHashMap<Guid, u32> = nodes.iter().map(|node| node.guid()).zip(0..).collect();
    dump.nodes = nodes.iter().map(|node| copy_node(node, &index)).collect();
    let has_unicast = dump.files.iter().any(|file| matches!(file, DumpFile::Lfts | DumpFile::Fdbs));
    for (node, dumped) in nodes.iter().zip(&mut dump.nodes) {
        if has_unicast && let Some(switch) = &node.switch {
            let top = switch.info.linear_fdb_top.min(Lid::MAX_UNICAST);
            dumped.lft = switch.known_lft().resized(top.index() + 1).to_vec();
            if switch.lft.is_empty() || !switch.unsure_blocks.is_empty() || switch.routes_adaptively {
                dump.gaps.push(format!("the forwarding table of {} is not known", fabric.node_label(node.guid())));
            }
        }
        if dump.files.contains(&DumpFile::SlToVl) {
            for (id, port) in node.ports().filter(|(_, port)| port.peer.is_some()) {
                let held = acknowledged_sl_to_vl(snapshot, (id, node, port));
                dumped.sl_to_vl.extend(held.map(|table| (id.port, vec![table.vls])));
            }
        }
    }
    dump
}

fn copy_node(node: &Node, index: &FxHashMap<Guid, u32>) -> DumpedNode {
    let mut ports = Vec::new();
    for (id, port) in node.ports().filter(|(id, port)| port.peer.is_some() || node.is_end_port(id.port)) {
        let end = &node.end_port(id.port).unwrap_or(port).info;
        ports.push(DumpedPort {
            number: id.port,
            guid: port.guid,
            lid: end.lid,
            lmc: end.lmc,
            is_master: end.lid.is_unicast() && end.lid == end.master_sm_lid,
            peer: port.peer.and_then(|peer| Some((*index.get(&peer.node)?, peer.port))),
            state: port.info.state.code(),
            lanes: port.info.link_width_active.lanes(),
            speed: node.speed(id.port),
        });
    }
    ports.shrink_to_fit();
    DumpedNode {
        node_type: node.info.node_type.code(),
        num_ports: node.info.num_ports,
        system_image_guid: node.info.system_image_guid,
        guid: node.guid(),
        vendor_id: node.info.vendor_id,
        device_id: node.info.device_id,
        revision: node.info.revision,
        name: node.name.clone(),
        ports,
        lft: Vec::new(),
        mft: Vec::new(),
        sl_to_vl: Vec::new(),
    }
}

/// The table that a port has taken from this master. A switch has one for each pair of its ports, which would take
/// millions of Gets on a large fabric.
fn acknowledged_sl_to_vl(snapshot: &Snapshot, located @ (id, node, port): Located) -> Option<SlToVl> {
    let plan = snapshot.plan.as_ref()?;
    let operational_vls = plan.port_settings(&snapshot.fabric, located)?.operational_vls;
    let tables = QosPlan::for_port(&plan.config, node, id.port, operational_vls)?;
    let is_held = sm_core::program::has_qos_tables(port, &tables) && !port.refused.contains(OptionalSetting::SlToVl);
    if is_held { tables.sl_to_vl } else { None }
}

/// Reads the SL-to-VL tables of the cabled ports that the dump lacks.
async fn read_sl_to_vl(smps: &Smps, snapshot: &Snapshot, dump: &mut Dump) {
    let mut wanted = Vec::new();
    for (index, dumped) in dump.nodes.iter().enumerate() {
        let Some(node) = snapshot.fabric.node(dumped.guid) else { continue };
        let inputs = if node.is_switch() { usize::from(dumped.num_ports) + 1 } else { 1 };
        for port in dumped.ports.iter().filter(|port| port.peer.is_some()) {
            let maps =
                node.end_port(port.number).is_some_and(|end| end.info.capabilities.contains(Capabilities::SL_MAPPING));
            if maps && !dumped.sl_to_vl.iter().any(|(output, _)| *output == port.number) {
                wanted.push((index, PortId::new(dumped.guid, port.number), inputs));
            }
        }
    }
    // A node takes only a few SMPs at a time, so neighbours in this list should be on different nodes.
    wanted.sort_by_key(|(_, id, _)| id.port);
    let mut tables: Vec<Option<Vec<[u8; 16]>>> =
        wanted.iter().map(|&(.., inputs)| Some(vec![[0; 16]; inputs])).collect();
    let jobs = wanted.iter().enumerate().flat_map(|(at, &(.., inputs))| (0..inputs).map(move |input| (at, input)));
    let build = |_: &_, &(at, input): &(usize, usize)| {
        let (_, id, inputs) = wanted[at];
        let modifier = if inputs > 1 { SlToVl::modifier(PortNum(input as u8), id.port) } else { 0 };
        Some((Target::Port(id), Mad::get::<SlToVl>(Class::SubnDirected, modifier)))
    };
    let mut view = snapshot.view();
    let sent = smps.sender_with_window(WINDOW).run(&mut view, jobs, build, |_, (at, input), outcome| {
        match (outcome, &mut tables[at]) {
            (Ok(reply), Some(rows)) => rows[input] = reply.attribute::<SlToVl>().vls,
            (_, rows) => *rows = None,
        }
    });
    sent.await;
    for ((index, id, _), rows) in wanted.into_iter().zip(tables) {
        let Some(mut rows) = rows else {
            dump.gaps.push(format!("the SL-to-VL tables of {} could not be read", snapshot.fabric.label(id)));
            continue;
        };
        if rows.iter().all(|row| *row == rows[0]) {
            rows = vec![rows[0]];
        }
        let of_node = &mut dump.nodes[index].sl_to_vl;
        of_node.insert(of_node.partition_point(|(output, _)| *output < id.port), (id.port, rows));
    }
}

/// Reads at least `entries` of each multicast table, and on until a block is empty on every switch. Managers give
/// MLIDs out from the bottom, and the whole tables are thousands of blocks.
async fn read_multicast(smps: &Smps, snapshot: &Snapshot, entries: usize, dump: &mut Dump) {
    const PORTS_IN_A_MASK: u8 = 16;
    let mut view = snapshot.view();
    let mut ports = BTreeMap::<(Guid, Lid), Vec<PortNum>>::new();
    let mut failed = BTreeSet::new();
    for first in (0..=Lid::MAX_MULTICAST.0 - Lid::FIRST_MULTICAST.0).step_by(MftBlock::LEN) {
        let mut jobs = Vec::new();
        for (node, switch) in snapshot.fabric.switches() {
            if first < switch.info.multicast_fdb_cap && !failed.contains(&node.guid()) {
                jobs.extend((0..=node.info.num_ports / PORTS_IN_A_MASK).map(|position| (node.guid(), position)));
            }
        }
        let build = |_: &_, &(switch, position): &(Guid, u8)| {
            let modifier = MftBlock::modifier(position, first / MftBlock::LEN as u16);
            Some((Target::switch(switch), Mad::get::<MftBlock>(Class::SubnDirected, modifier)))
        };
        let before = ports.len();
        let sent = smps.sender_with_window(WINDOW).run(&mut view, jobs, build, |_, (switch, position), outcome| {
            let Ok(reply) = outcome else {
                failed.insert(switch);
                return;
            };
            let mlids = Lid::FIRST_MULTICAST.0 + first..=Lid::MAX_MULTICAST.0;
            for (mlid, mask) in mlids.zip(reply.attribute::<MftBlock>().masks) {
                for bit in (0..PORTS_IN_A_MASK).filter(|bit| mask >> bit & 1 != 0) {
                    ports.entry((switch, Lid(mlid))).or_default().push(PortNum(position * PORTS_IN_A_MASK + bit));
                }
            }
        });
        sent.await;
        if ports.len() == before && usize::from(first) + MftBlock::LEN >= entries {
            break;
        }
    }
    let index: FxHashMap<Guid, usize> = dump.nodes.iter().map(|node| node.guid).zip(0..).collect();
    for ((switch, mlid), mut ports) in ports {
        ports.sort_unstable();
        dump.nodes[index[&switch]].mft.push((mlid, ports));
    }
    for switch in failed {
        dump.gaps.push(format!("the multicast table of {} could not be read", snapshot.fabric.node_label(switch)));
    }
}
