//! Reading the tables that devices hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_io::Failure;
use mad_wire::smp::{LftBlock, PKeyBlock};
use mad_wire::{Class, Guid, Mad, PKey, PortNum};
use sm_core::fabric::{Fabric, Node, PortId};

use crate::manager::Handles;
use crate::sender::{FabricView, Failures, Tally, Target, interleave};

/// The blocks of a switch's forwarding table, if that is in use and not known.
fn unread_blocks(node: &Node) -> Option<usize> {
    let switch = node.switch.as_ref().filter(|switch| switch.lft.is_empty() && switch.info.linear_fdb_top.0 > 0)?;
    let is_in_use = node.ports().skip(1).any(|(_, port)| port.is_active());
    is_in_use.then(|| switch.info.linear_fdb_top.index() / LftBlock::LEN + 1)
}

/// Reads the forwarding table of each of these switches that is in use and whose table is not known.
pub(crate) async fn read_lfts(handles: &Handles, site: &mut FabricView, switches: &[Guid], failures: &mut Failures) {
    let (guids, sizes): (Vec<Guid>, Vec<usize>) =
        switches.iter().filter_map(|&guid| Some((guid, unread_blocks(site.fabric.node(guid)?)?))).unzip();
    let mut tables: Vec<Arc<[u8]>> =
        sizes.iter().map(|size| vec![PortNum::NONE.0; size * LftBlock::LEN].into()).collect();
    let (mut tally, mut refused) =
        (Tally::new(&handles.publisher, "reading tables", sizes.iter().sum()), BTreeSet::new());
    let build = |_: &Fabric, &(at, block): &(usize, usize)| {
        Some((Target::switch(guids[at]), Mad::get::<LftBlock>(Class::SubnDirected, block as u32)))
    };
    handles
        .smps
        .sender()
        .run(site, interleave(sizes), build, |_, (at, block), result| {
            tally.count();
            match result {
                Ok(reply) => {
                    let entries = &mut Arc::make_mut(&mut tables[at])[block * LftBlock::LEN..];
                    entries.iter_mut().zip(reply.data()).for_each(|(to, from)| *to = *from);
                }
                // It is written whole instead.
                Err(Failure::Refused(_)) => drop(refused.insert(guids[at])),
                Err(failure) => failures.on_node(guids[at], "Get of its forwarding table", &failure),
            }
        })
        .await;
    for (guid, table) in
        guids.into_iter().zip(tables).filter(|(guid, _)| !failures.has(*guid) && !refused.contains(guid))
    {
        if let Some(switch) = site.fabric.switch_mut(guid) {
            switch.lft = table;
        }
    }
}

/// Reads the whole P_Key table of each of these ports.
pub(crate) async fn read_pkeys(handles: &Handles, site: &mut FabricView, ports: &[PortId], failures: &mut Failures) {
    let capacity = |id: &PortId| site.fabric.node(id.node).map_or(0, |node| node.pkey_capacity(id.port));
    let capacities: Vec<usize> = ports.iter().map(capacity).collect();
    let jobs = interleave(capacities.iter().map(|capacity| capacity.div_ceil(PKeyBlock::LEN)).collect());
    let mut tables: Vec<Option<Vec<PKey>>> = vec![Some(Vec::new()); ports.len()];
    let build = |fabric: &Fabric, &(at, block): &(usize, usize)| {
        let modifier = fabric.node(ports[at].node)?.pkey_modifier(ports[at].port, block as u16);
        Some((Target::Port(ports[at]), Mad::get::<PKeyBlock>(Class::SubnDirected, modifier)))
    };
    handles
        .smps
        .sender()
        .run(site, jobs, build, |_, (at, block), result| match (result, &mut tables[at]) {
            (Ok(reply), Some(table)) => {
                let keys = (block * PKeyBlock::LEN..capacities[at]).zip(reply.attribute::<PKeyBlock>().keys);
                for (index, key) in keys.filter(|(_, key)| key.is_valid()) {
                    table.resize(table.len().max(index + 1), PKey::EMPTY);
                    table[index] = key;
                }
            }
            (Ok(_), None) => {}
            (Err(failure), table) => {
                *table = None;
                failures.on_port(ports[at], "Get of its P_Key table", &failure);
            }
        })
        .await;
    let mut last: Arc<[PKey]> = Arc::default();
    for (&id, table) in ports.iter().zip(tables) {
        if let (Some(port), Some(table)) = (site.fabric.port_mut(id), table) {
            last = if *last == *table { last } else { table.into() };
            port.pkeys = Some(last.clone());
        }
    }
}
