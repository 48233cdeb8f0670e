//! Reading the tables that devices hold.

use std::sync::Arc;

use mad_io::Failure;
use mad_wire::smp::{LftBlock, PKeyBlock};
use mad_wire::{Class, Guid, Mad, PKey, PortNum};
use sm_core::fabric::{Node, PortId};

use crate::Hub;
use crate::courier::{Courier, Site, Target};
use crate::failures::Failures;

/// Reads the forwarding table of each of these switches that is in use and whose table is not known.
pub(crate) async fn read_lfts(hub: &Hub, site: &mut Site, switches: &[Guid], failures: &mut Failures) {
    let top_of = |node: &Node| {
        let switch = node.switch.as_ref().filter(|switch| switch.lft.is_empty() && switch.info.linear_fdb_top.0 > 0)?;
        let in_use = node.ports().skip(1).any(|(_, port)| port.is_active());
        in_use.then(|| switch.info.linear_fdb_top.index())
    };
    let mut tables: Vec<(Guid, Arc<[u8]>)> = (switches.iter())
        .filter_map(|&guid| Some((guid, top_of(site.fabric.node(guid)?)?)))
        .map(|(guid, top)| (guid, vec![PortNum::NONE.0; (top + 1).next_multiple_of(LftBlock::LEN)].into()))
        .collect();
    let sizes: Vec<(Guid, usize)> = tables.iter().map(|(guid, table)| (*guid, table.len() / LftBlock::LEN)).collect();
    let (most, total) = (sizes.iter().map(|size| size.1).max().unwrap_or(0), sizes.iter().map(|size| size.1).sum());
    let jobs = (0..most)
        .flat_map(|block| (0..sizes.len()).map(move |at| (at, block)))
        .filter(|&(at, block)| block < sizes[at].1);
    let (mut done, mut refused) = (0usize, Vec::new());
    Courier::new(hub)
        .run(
            site,
            jobs,
            |_, &(at, block)| {
                Some((Target::switch(sizes[at].0), Mad::get::<LftBlock>(Class::SubnDirected, block as u32)))
            },
            |_, (at, block), result| {
                let (guid, table) = &mut tables[at];
                match result {
                    Ok(reply) => Arc::make_mut(table)[block * LftBlock::LEN..]
                        .iter_mut()
                        .zip(reply.data())
                        .for_each(|(to, from)| *to = *from),
                    // It is written whole instead.
                    Err(Failure::Refused(_)) => refused.push(*guid),
                    Err(failure) => failures.on_node(*guid, "Get of its forwarding table", &failure),
                }
                done += 1;
                if done.is_multiple_of(1024) {
                    hub.report("reading tables", done, total);
                }
            },
        )
        .await;
    for (guid, table) in tables.into_iter().filter(|(guid, ..)| !failures.has(*guid) && !refused.contains(guid)) {
        site.fabric.switch_mut(guid).into_iter().for_each(|switch| switch.lft = table.clone());
    }
}

/// Reads the whole P_Key table of each of these ports.
pub(crate) async fn read_pkeys(hub: &Hub, site: &mut Site, ports: &[PortId], failures: &mut Failures) {
    let capacity = |id: &PortId| site.fabric.node(id.node).map_or(0, |node| node.pkey_capacity(id.port));
    let capacities: Vec<usize> = ports.iter().map(capacity).collect();
    let most = capacities.iter().max().map_or(0, |most| most.div_ceil(PKeyBlock::LEN));
    let jobs = (0..most).flat_map(|block| (0..ports.len()).map(move |at| (at, block)));
    let mut tables: Vec<Option<Vec<PKey>>> = vec![Some(Vec::new()); ports.len()];
    Courier::new(hub)
        .run(
            site,
            jobs.filter(|&(at, block)| block * PKeyBlock::LEN < capacities[at]),
            |fabric, &(at, block)| {
                let modifier = fabric.node(ports[at].node)?.pkey_modifier(ports[at].port, block as u16);
                Some((Target::Port(ports[at]), Mad::get::<PKeyBlock>(Class::SubnDirected, modifier)))
            },
            |_, (at, block), result| match (result, &mut tables[at]) {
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
            },
        )
        .await;
    let mut last: Arc<[PKey]> = Arc::default();
    for (&id, table) in ports.iter().zip(tables) {
        if let (Some(port), Some(table)) = (site.fabric.port_mut(id), table) {
            last = if *last == *table { last } else { table.into() };
            port.pkeys = Some(last.clone());
        }
    }
}
