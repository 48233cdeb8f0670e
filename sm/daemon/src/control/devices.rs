//! Reading devices on a client's behalf. It sends only Gets, and what it learns stays out of the manager's model.

use std::sync::Arc;

use mad_wire::smp::SmState;
use mad_wire::{Attribute, Class, Guid, Mad, PKey};
use sm_api::Refusal;
use sm_core::Snapshot;
use sm_core::fabric::PortId;

use super::lanes::Caller;
use super::{Control, discovered};
use crate::Hub;
use crate::courier::{Courier, Site, Target};
use crate::discovery::tables;
use crate::failures::Failures;

pub(super) struct Reader<'a> {
    hub: &'a Hub,
    site: Site,
}

impl<'a> Reader<'a> {
    pub fn new(hub: &'a Hub, snapshot: &Snapshot) -> Reader<'a> {
        Reader { hub, site: Site::of(snapshot) }
    }

    pub async fn get<A: Attribute>(&mut self, id: PortId, modifier: u32) -> Result<A, Refusal> {
        let mut courier = Courier::new(self.hub).impatient();
        courier.send(&self.site, (), Target::Port(id), Mad::get::<A>(Class::SubnDirected, modifier));
        let result = courier.next(&mut self.site).await.map_or(Err(mad_io::Failure::Silent), |((), result)| result);
        result.map(|reply| reply.attribute()).map_err(|failure| {
            let node = self.site.fabric.node_label(id.node);
            Refusal::unreachable(format!("{node}: Get of its {}: {failure}", A::NAME))
        })
    }

    /// The port's P_Key table, without its empty tail.
    pub async fn pkeys(&mut self, id: PortId) -> Result<Arc<[PKey]>, Refusal> {
        let mut failures = Failures::default();
        tables::read_pkeys(self.hub, &mut self.site, &[id], &mut failures).await;
        let fabric = &self.site.fabric;
        match failures.nodes.into_values().next() {
            Some(failure) => Err(Refusal::unreachable(format!("{}: {failure}", fabric.label(id)))),
            None => Ok(fabric.port(id).and_then(|port| port.pkeys.clone()).unwrap_or_default()),
        }
    }
}

impl Control {
    /// The latest snapshot with the end ports' P_Keys, and with `routes` the forwarding tables. The master knows them;
    /// anyone else has to read them, because the master may have changed them at any time.
    pub(super) async fn with_tables(&self, caller: Caller, routes: bool) -> Result<Arc<Snapshot>, Refusal> {
        let (hub, snapshot) = (&self.hub, discovered(&self.hub)?);
        if hub.state() == SmState::Master && snapshot.plan.is_some() {
            return Ok(snapshot);
        }
        let _turn = self.lanes.devices(caller).await;
        let (mut site, mut failures) = (Site::of(&snapshot), Failures::default());
        let ports: Vec<PortId> = site.fabric.end_ports().map(|(id, ..)| id).collect();
        ports.iter().for_each(|&id| site.fabric.port_mut(id).into_iter().for_each(|port| port.pkeys = None));
        tables::read_pkeys(hub, &mut site, &ports, &mut failures).await;
        if routes {
            let switches: Vec<Guid> = site.fabric.switches().map(|(node, _)| node.guid()).collect();
            for &guid in &switches {
                site.fabric.switch_mut(guid).into_iter().for_each(|switch| switch.lft = Default::default());
            }
            tables::read_lfts(hub, &mut site, &switches, &mut failures).await;
            hub.report("", 0, 0);
        }
        let mut read = Snapshot::new(site.fabric, site.paths, hub.config());
        (read.avoid, read.failures) = (snapshot.avoid.clone(), failures.nodes);
        Ok(Arc::new(read))
    }
}
