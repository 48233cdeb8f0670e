//! Looking at the devices directly, without a packet. Tables that only a switch has are empty on other nodes.

use std::sync::Arc;

use mad_wire::smp::{NodeType, PortInfo, SlToVl, SwitchInfo, VlWeight};
use mad_wire::{Guid, Lid, PKey, PortNum};

use crate::device::counters::Bank;
use crate::device::tables::SwitchTables;
use crate::device::{Fabric, PortId};
use crate::world::{Observer, World};
use crate::{Cable, Counter, PortRef, SetEvent, Sim, Stats, Violation};

impl Sim {
    /// Every channel adapter, in the blueprint's order.
    pub fn hosts(&self) -> Vec<Guid> {
        self.nodes_of(NodeType::Ca)
    }

    pub fn switches(&self) -> Vec<Guid> {
        self.nodes_of(NodeType::Switch)
    }

    /// Each adapter of a server with its description, and its ports that have a cable.
    pub fn adapters(&self) -> Vec<(Guid, String, Vec<PortRef>)> {
        let fabric = &self.lock().fabric;
        let adapters = fabric.nodes.iter().filter(|it| it.spec.kind == NodeType::Ca && !it.spec.is_aggregation_node());
        let cabled = |id: PortId| fabric[id].plug.map(|_| fabric.port_ref(id));
        adapters
            .map(|it| (it.spec.guid, it.spec.description.clone(), it.ports().filter_map(cabled).collect()))
            .collect()
    }

    fn nodes_of(&self, kind: NodeType) -> Vec<Guid> {
        self.lock().fabric.nodes.iter().filter(|node| node.spec.kind == kind).map(|node| node.spec.guid).collect()
    }

    /// The cables that are not cut, each with the best that it can carry now.
    pub fn cables(&self) -> Vec<Cable> {
        let fabric = &self.lock().fabric;
        let cable = |id: PortId| {
            let plug = fabric[id].plug.filter(|plug| !plug.cut && id.0 < plug.peer.0)?;
            let ends = [id, plug.peer].map(|end| fabric.port_ref(end));
            Some(Cable { ends, width: plug.limit.width, speed: plug.limit.speed })
        };
        fabric.port_ids().filter_map(cable).collect()
    }

    /// The far end of the port's cable, even while that is cut.
    pub fn peer(&self, port: PortRef) -> Option<PortRef> {
        self.at_port(port, |fabric, id| fabric[id].plug.map(|plug| fabric.port_ref(plug.peer)))
    }

    pub fn description(&self, node: Guid) -> String {
        let fabric = &self.lock().fabric;
        fabric[fabric.node_id(node)].spec.description.clone()
    }

    pub fn port_info(&self, port: PortRef) -> PortInfo {
        self.at_port(port, |fabric, id| PortInfo { local_port: port.port, ..fabric[id].info })
    }

    /// On a switch, that of port 0.
    pub fn port_guid(&self, port: PortRef) -> Guid {
        self.at_port(port, Fabric::port_guid)
    }

    /// The base LID; on a switch, that of port 0.
    pub fn lid(&self, port: PortRef) -> Lid {
        self.at_port(port, |fabric, id| fabric[fabric.end_port(id)].info.lid)
    }

    /// How often the port's clients have been told to register again.
    pub fn reregistrations(&self, port: PortRef) -> u32 {
        self.at_port(port, |fabric, id| fabric[id].reregistrations)
    }

    /// Whether the port's link may train at FDR10.
    pub fn is_fdr10_enabled(&self, port: PortRef) -> bool {
        self.at_port(port, |fabric, id| fabric[id].fdr10_enabled)
    }

    /// The entries of the port's GUID table that are in use, each with its index. The port's own is not among them.
    pub fn alias_guids(&self, port: PortRef) -> Vec<(usize, Guid)> {
        self.at_port(port, |fabric, id| {
            let entries = fabric[id].tables.alias_guids.iter().copied().enumerate().skip(1);
            entries.filter(|(_, guid)| *guid != Guid(0)).collect()
        })
    }

    /// By index, up to the last entry in use.
    pub fn pkeys(&self, port: PortRef) -> Vec<PKey> {
        self.at_port(port, |fabric, id| {
            let keys = fabric[id].tables.pkeys();
            keys[..keys.iter().rposition(|key| key.is_valid()).map_or(0, |last| last + 1)].to_vec()
        })
    }

    /// For packets that leave by `output`. Only a switch reads `input`.
    pub fn sl_to_vl(&self, output: PortRef, input: PortNum) -> SlToVl {
        self.at_port(output, |fabric, id| fabric[id].tables.sl_to_vl(input))
    }

    /// The low-priority table, then the high-priority one.
    pub fn vl_arbitration(&self, port: PortRef) -> [Vec<VlWeight>; 2] {
        self.at_port(port, |fabric, id| {
            let block = |number| fabric[id].tables.vl_arbitration(&fabric[id].info, number);
            [[block(1), block(2)].concat(), [block(3), block(4)].concat()]
        })
    }

    /// The 64-bit count since the last reboot or extended clear, whether or not the port's agent can show it.
    pub fn counter(&self, port: PortRef, counter: Counter) -> u64 {
        let World { fabric, now, .. } = &mut *self.lock();
        let id = fabric.port_id(port);
        let port = &mut fabric[id];
        port.counters.settle(*now, port.info.state.is_up());
        port.counters.read(Bank::Extended, counter)
    }

    pub fn switch_info(&self, switch: Guid) -> SwitchInfo {
        self.at_switch(switch, |tables| tables.info)
    }

    pub fn routes_adaptively(&self, switch: Guid) -> bool {
        self.at_switch(switch, |tables| tables.routes_adaptively)
    }

    /// The output port by LID, up to LinearFDBTop.
    pub fn lft(&self, switch: Guid) -> Vec<PortNum> {
        self.at_switch(switch, |tables| (0..=tables.info.linear_fdb_top.0).map(|lid| tables.route(Lid(lid))).collect())
    }

    /// The ports that get a copy of a packet to `mlid`.
    pub fn mft(&self, switch: Guid, mlid: Lid) -> Vec<PortNum> {
        self.at_switch(switch, |tables| tables.fan_out(mlid))
    }

    fn at_port<T>(&self, port: PortRef, look: impl FnOnce(&Fabric, PortId) -> T) -> T {
        let fabric = &self.lock().fabric;
        look(fabric, fabric.port_id(port))
    }

    fn at_switch<T: Default>(&self, switch: Guid, look: impl FnOnce(&SwitchTables) -> T) -> T {
        let fabric = &self.lock().fabric;
        fabric[fabric.node_id(switch)].switch.as_deref().map(look).unwrap_or_default()
    }

    pub fn stats(&self) -> Stats {
        self.lock().stats.clone()
    }

    /// Gives the counts, and starts them again from zero.
    pub fn take_stats(&self) -> Stats {
        std::mem::take(&mut self.lock().stats)
    }

    /// The first 10,000.
    pub fn violations(&self) -> Vec<Violation> {
        self.lock().violations.clone()
    }

    /// Calls `observer` after each Set of subnet management, before anything else happens, in place of an earlier
    /// observer. It may inspect the subnet, cause faults and close transports. A panic in it stops the simulation
    /// rather than the test, so have it collect what it finds.
    pub fn on_set(&self, observer: impl Fn(&Sim, &SetEvent) + Send + Sync + 'static) {
        let sim = self.downgrade();
        let observer: Observer = Arc::new(move |event| {
            if let Some(sim) = sim.upgrade() {
                observer(&sim, event);
            }
        });
        // The earlier one may own transports, so it is dropped after the lock.
        let earlier = self.lock().observer.replace(observer);
        drop(earlier);
    }
}
