//! Reading devices on a client's behalf. It sends only Gets, and what it learns stays out of the manager's model.

use std::sync::Arc;

use mad_wire::smp::{LftBlock, PKeyBlock};
use mad_wire::{Attribute, Class, Mad, PKey};
use sm_api::Refusal;
use sm_core::Snapshot;
use sm_core::fabric::FabricView;
use sm_core::fabric::PortId;
use sm_core::smp::{Failure, Target};

use crate::sender::Smps;

/// Reads attributes for one request. It routes its Gets by its own copy of the fabric view.
pub struct DeviceReader<'a> {
    smps: &'a Smps,
    view: FabricView,
}

impl<'a> DeviceReader<'a> {
    pub fn new(smps: &'a Smps, snapshot: &Snapshot) -> DeviceReader<'a> {
        DeviceReader { smps, view: snapshot.view() }
    }

    pub async fn get<A: Attribute>(&mut self, id: PortId, modifier: u32) -> Result<A, Refusal> {
        let mut sender = self.smps.sender().single_route();
        sender.send(&self.view, (), Target::Port(id), Mad::get::<A>(Class::SubnDirected, modifier));
        let result = match sender.next(&mut self.view).await {
            Some(((), result)) => result,
            None => Err(Failure::Silent),
        };
        result.map(|reply| reply.attribute()).map_err(|failure| {
            let node = self.view.fabric.node_label(id.node);
            let what = if A::ID == LftBlock::ID { "forwarding table" } else { A::NAME };
            Refusal::unreachable(format!("{node}: Get of its {what}: {failure}"))
        })
    }

    /// The port's P_Key table, without its empty tail.
    pub async fn pkeys(&mut self, id: PortId) -> Result<Arc<[PKey]>, Refusal> {
        let Some(node) = self.view.fabric.node(id.node) else { return Ok(Arc::default()) };
        let capacity = node.pkey_capacity(id.port);
        let mut sender = self.smps.sender();
        for block in 0..capacity.div_ceil(PKeyBlock::LEN) {
            let mad = Mad::get::<PKeyBlock>(Class::SubnDirected, node.pkey_modifier(id.port, block as u16));
            sender.send(&self.view, block, Target::Port(id), mad);
        }
        let mut table = vec![PKey::EMPTY; capacity];
        while let Some((block, result)) = sender.next(&mut self.view).await {
            let fabric = &self.view.fabric;
            let keys = match result {
                Ok(reply) => reply.attribute::<PKeyBlock>().keys,
                // A port that will not show its table is taken to hold what the manager last knew, if it knew any.
                Err(Failure::Refused(_)) if let Some(known) = fabric.port(id).and_then(|port| port.pkeys.clone()) => {
                    return Ok(known);
                }
                Err(failure) => {
                    let port = fabric.label(id);
                    return Err(Refusal::unreachable(format!("{port}: Get of its P_Key table: {failure}")));
                }
            };
            for (entry, key) in table.iter_mut().skip(block * PKeyBlock::LEN).zip(keys) {
                if key.is_valid() {
                    *entry = key;
                }
            }
        }
        let used = table.iter().rposition(|key| key.is_valid()).map_or(0, |last| last + 1);
        table.truncate(used);
        Ok(table.into())
    }
}
