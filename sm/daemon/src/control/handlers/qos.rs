//! Service levels and virtual lanes: the SL that the SA gives a path, and the tables that the devices hold.

use std::sync::Arc;

use mad_io::Client;
use mad_wire::sa::PathRecord;
use mad_wire::smp::{Capabilities, SlToVl, VlArbBlock};
use mad_wire::{Address, Mad, Packet, PortNum};
use sm_api::{ArbitrationEntry, ArbitrationTables, Refusal, Service, SlToVlRow, SlToVlTable};
use sm_core::Snapshot;
use sm_core::fabric::{Node, PortId};
use sm_core::sa::{AliasIndex, Requester, RouteIndex, Traffic, answer_immediately};

use super::devices::DeviceReader;
use super::master_sa;
use crate::control::views::{gbps, port};

/// In an SL-to-VL table: drop the packet.
pub const DROP: u8 = 15;

/// What the SA answers when the first port asks for this traffic's path to the second. A master works it out, and
/// anyone else asks the master.
pub async fn service(client: &Client, snapshot: &Arc<Snapshot>, ends: [PortId; 2], traffic: Traffic) -> Service {
    let [Some(slid), Some(dlid)] = ends.map(|id| snapshot.lid(id)) else { return Service::Unknown };
    let mad = traffic.request(slid, dlid);
    let routes = RouteIndex::new(snapshot.clone());
    if snapshot.plan.is_none() {
        return match master_sa::ask(client, snapshot, mad).await {
            Ok(reply) => service_of(Some(reply), None, None),
            // The master hides the paths of other partitions than this port's, so a refusal proves nothing.
            Err(_) => Service::Unknown,
        };
    }
    let packet = Packet { address: Address::gsi(slid), mad };
    let no_aliases = AliasIndex::default();
    let Some(requester) = Requester::of(snapshot, &no_aliases, &packet) else { return Service::Unknown };
    let rule = routes.qos_rule(ends, &traffic);
    let level = rule.map(|rule| &rule.level).or(snapshot.config.qos_policy.as_ref().map(|policy| &policy.default));
    let reply = answer_immediately(&packet.mad, &requester, &routes).ok();
    service_of(reply, level.and_then(|level| level.name.clone()), rule.map(|rule| rule.line))
}

/// `reply` has the PathRecord, unless the SA refused the query.
fn service_of(reply: Option<Mad>, qos_level: Option<String>, qos_rule_line: Option<usize>) -> Service {
    match reply.map(|reply| reply.attribute::<PathRecord>()) {
        Some(PathRecord { sl, mtu, rate, pkey, .. }) => {
            Service::Granted { sl, mtu: mtu.bytes(), rate_gbps: rate.mbps().map(gbps), pkey, qos_level, qos_rule_line }
        }
        None => Service::Refused { qos_level, qos_rule_line },
    }
}

fn maps_sls(node: &Node, number: PortNum) -> bool {
    node.end_port(number).is_some_and(|port| port.info.capabilities.contains(Capabilities::SL_MAPPING))
}

async fn read_map(
    reader: &mut DeviceReader<'_>,
    node: &Node,
    input: PortNum,
    output: PortId,
) -> Result<SlToVl, Refusal> {
    reader.get(output, if node.is_switch() { SlToVl::modifier(input, output.port) } else { 0 }).await
}

/// The VL on which each cable carries `sl`, by the tables that the devices hold now. `None` where one is not known.
pub async fn vls(
    reader: &mut DeviceReader<'_>,
    snapshot: &Snapshot,
    cables: &[[PortId; 2]],
    sl: u8,
) -> Vec<Option<u8>> {
    let mut vls = Vec::new();
    let mut input = PortNum::MANAGEMENT;
    for &[output, next] in cables {
        let vl = match snapshot.fabric.node(output.node) {
            Some(node) if maps_sls(node, output.port) => {
                read_map(reader, node, input, output).await.ok().map(|map| map.vls[usize::from(sl & 15)])
            }
            // A port with one data VL needs no table.
            Some(node) if node.port(output.port).is_some_and(|port| port.info.vl_cap == 1) => Some(0),
            _ => None,
        };
        vls.push(vl);
        input = next.port;
    }
    vls
}

/// A switch has a table for each port that a packet can come in by.
pub async fn sl_to_vl(
    reader: &mut DeviceReader<'_>,
    snapshot: &Snapshot,
    node: &Node,
    id: PortId,
) -> Result<SlToVlTable, Refusal> {
    refuse_base_port0(snapshot, node, id)?;
    if !maps_sls(node, id.port) {
        return Err(Refusal::refused(format!("{} has no SL-to-VL table", snapshot.fabric.label(id))));
    }
    let inputs = if node.is_switch() { 0..=node.info.num_ports } else { 0..=0 };
    let mut tables = Vec::new();
    for input in inputs.map(PortNum) {
        let vls = read_map(reader, node, input, id).await?.vls;
        tables.push(SlToVlRow { input_port: node.is_switch().then_some(input), vls });
    }
    Ok(SlToVlTable { port: port(&snapshot.fabric, id), tables })
}

pub async fn arbitration(
    reader: &mut DeviceReader<'_>,
    snapshot: &Snapshot,
    node: &Node,
    id: PortId,
) -> Result<ArbitrationTables, Refusal> {
    refuse_base_port0(snapshot, node, id)?;
    let info: mad_wire::smp::PortInfo = reader.get(id, node.port_info_modifier(id.port)).await?;
    let table_port = if node.is_switch() { id.port } else { PortNum::MANAGEMENT };
    let mut tables = [Vec::new(), Vec::new()];
    let kinds = [(VlArbBlock::HIGH_PRIORITY, info.vl_arb_high_cap), (VlArbBlock::LOW_PRIORITY, info.vl_arb_low_cap)];
    for (table, (first, capacity)) in tables.iter_mut().zip(kinds) {
        // A port with one data VL has nothing to arbitrate.
        let capacity = if info.vl_cap > 1 { usize::from(capacity).min(2 * VlArbBlock::LEN) } else { 0 };
        for number in (first..).take(capacity.div_ceil(VlArbBlock::LEN)) {
            let block: VlArbBlock = reader.get(id, VlArbBlock::modifier(table_port, number)).await?;
            table.extend(block.entries.map(|entry| ArbitrationEntry { vl: entry.vl, weight: entry.weight }));
        }
        table.truncate(capacity);
    }
    let [high, low] = tables;
    Ok(ArbitrationTables { port: port(&snapshot.fabric, id), high_limit: info.vl_high_limit, high, low })
}

fn refuse_base_port0(snapshot: &Snapshot, node: &Node, id: PortId) -> Result<(), Refusal> {
    if node.is_base_port0(id.port) {
        let name = snapshot.fabric.node_label(id.node);
        return Err(Refusal::usage(format!("port 0 of {name} has no such table. Name the port that packets leave by")));
    }
    Ok(())
}
