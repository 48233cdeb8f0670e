//! The subnet at one moment. It never changes, so its readers never wait for a sweep.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use mad_wire::pma::ClassPortInfo;
use mad_wire::{Address, Guid, Lid, PKey, PortNum};
use rustc_hash::FxHashMap;
use sm_config::Config;

use crate::election::Peer;
use crate::fabric::{DirectedRoutes, Fabric, FabricView, Port, PortId};
use crate::plan::{Avoid, Keys, Plan};
use crate::smp::NodeFault;

/// All that the manager knows of the subnet at one moment.
///
/// The manager publishes one behind an `Arc` whenever there is something new, and the SA, multicast, the counters and
/// `rsmctl` each work from the latest. It shares its nodes with the manager's own [`Fabric`], so it costs little.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// What the devices are known to hold.
    pub fabric: Fabric,
    pub directed_routes: Arc<DirectedRoutes>,
    pub config: Arc<Config>,
    /// What they should hold. Only a master has one.
    pub plan: Option<Plan>,
    pub avoid: Avoid,
    /// The other managers.
    pub peers: Vec<Peer>,
    /// For each node that an SMP failed on, what failed.
    pub failures: BTreeMap<Guid, NodeFault>,
    index: OnceLock<Index>,
}

/// The lookups of a snapshot, which are built when the first is needed.
#[derive(Clone, Debug, Default)]
struct Index {
    by_lid: FxHashMap<Lid, PortId>,
    by_guid: FxHashMap<Guid, PortId>,
    /// The P_Key tables of nodes that have failed, without the keys that the policy has taken from them since.
    allowed_pkeys: FxHashMap<PortId, Arc<[PKey]>>,
}

/// One cable of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub from: PortId,
    pub to: PortId,
}

/// Where and why a packet would be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoute {
    #[error("no port has that LID")]
    UnknownLid,
    #[error("the switch has no entry for that LID")]
    NoEntry(Guid),
    #[error("the route leaves by a port with no cable")]
    NoCable(PortId),
    #[error("the route ends at the wrong port")]
    WrongPort(PortId),
    #[error("the route loops")]
    Loop,
}

impl Snapshot {
    pub fn new(fabric: Fabric, directed_routes: Arc<DirectedRoutes>, config: Arc<Config>) -> Snapshot {
        Snapshot { fabric, directed_routes, config, ..Snapshot::default() }
    }

    /// The subnet prefix that the SA goes by.
    pub fn prefix(&self) -> u64 {
        let subnet = &self.config.subnet;
        self.plan.as_ref().map(|plan| plan.prefix).or(subnet.prefix).unwrap_or(subnet.default_prefix)
    }

    /// For sending SMPs to what the snapshot shows.
    pub fn view(&self) -> FabricView {
        FabricView { fabric: self.fabric.clone(), directed_routes: self.directed_routes.clone() }
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for (id, _, port) in self.fabric.end_ports() {
                let planned_lid = self.plan.as_ref().and_then(|plan| plan.lids.of(id)).map(|(lid, _)| lid);
                // A port that is still to be given its LID may hold another's.
                let holds_own_lid = self.plan.is_none() || planned_lid == Some(port.info.lid);
                if port.info.lid.is_unicast() && holds_own_lid {
                    index.by_lid.extend(port.info.lid.range(port.info.lmc).map(|lid| (lid, id)));
                }
                // A port with no LID in the plan may be a duplicate, and must not stand in for the original.
                if self.plan.is_none() || planned_lid.is_some() {
                    index.by_guid.entry(port.guid).or_insert(id);
                }
            }
            let failed = self.failures.keys().filter_map(|&guid| self.fabric.node(guid));
            for (id, port) in failed.flat_map(|node| node.end_ports()) {
                if let Some((held, granted)) = port.pkeys.as_ref().zip(self.granted(id)) {
                    index.allowed_pkeys.insert(id, held.iter().map(|&key| granted.allowed_form_of(key)).collect());
                }
            }
            index
        })
    }

    /// What the policy gives an end port.
    pub(crate) fn granted(&self, id: PortId) -> Option<&Keys> {
        self.plan.as_ref()?.members.of(id)
    }

    /// The P_Key table of an end port as the SA goes by it, if it is known. Keys that the policy no longer gives the
    /// port are left out, so that a host cannot stay in a partition by ignoring Sets.
    pub(crate) fn pkeys_in_force(&self, id: PortId) -> Option<&Arc<[PKey]>> {
        self.index().allowed_pkeys.get(&id).or_else(|| self.fabric.port(id)?.pkeys.as_ref())
    }

    /// The end port that answers to `lid`.
    pub fn by_lid(&self, lid: Lid) -> Option<PortId> {
        self.index().by_lid.get(&lid).copied()
    }

    /// The end port with this port GUID.
    pub fn by_guid(&self, guid: Guid) -> Option<PortId> {
        self.index().by_guid.get(&guid).copied()
    }

    /// The base LID by which a port is reached, if it holds a valid one. A switch's ports share that of port 0.
    pub fn lid(&self, id: PortId) -> Option<Lid> {
        let lid = self.fabric.node(id.node)?.end_port(id.port)?.info.lid;
        let owner = self.by_lid(lid)?;
        (owner.node == id.node).then_some(lid)
    }

    /// How to reach the QP1 of a port, in the default partition.
    pub fn gsi_address(&self, lid: Lid) -> Address {
        Address { sl: self.config.subnet.sm_sl, ..self.fabric.gsi_address(lid) }
    }

    /// Where an end port's agents are asked. `None` if no packet that is routed by LID could arrive.
    pub fn agent_address(&self, id: PortId) -> Option<Address> {
        let fabric = &self.fabric;
        let is_active = |id: PortId| fabric.switch(id.node).is_some() || fabric.port(id).is_some_and(Port::is_active);
        if is_active(fabric.local) && is_active(id) { Some(self.gsi_address(self.lid(id)?)) } else { None }
    }

    /// Where an agent at `lid` wants to be asked. It may name the place by LID or by GID.
    pub fn redirection(&self, lid: Lid, info: &ClassPortInfo) -> Address {
        let by_gid = || self.lid(self.by_guid(info.redirect_gid.guid())?);
        let named = Some(info.redirect_lid).filter(|lid| lid.is_unicast()).or_else(by_gid);
        let usual = self.gsi_address(named.unwrap_or(lid));
        let keys = self.fabric.port(self.fabric.local).and_then(|port| port.pkeys.as_deref());
        let index = keys.unwrap_or_default().iter().position(|key| key.reaches(info.redirect_pkey));
        let pkey_index = index.map_or(usual.pkey_index, |index| index as u16);
        Address { qpn: info.redirect_qp.max(1), sl: info.redirect_sl, pkey_index, ..usual }
    }

    /// Follows the tables that the switches hold from the end port `from` to `lid`, and calls `visit` for each cable.
    pub fn walk(&self, from: PortId, lid: Lid, mut visit: impl FnMut(Hop)) -> Result<(), NoRoute> {
        let target = self.by_lid(lid).ok_or(NoRoute::UnknownLid)?;
        let mut at = from;
        for hops in 0..=u8::MAX {
            let out = match self.fabric.switch(at.node) {
                _ if at == target => return Ok(()),
                Some(switch) => PortId::new(at.node, switch.route(lid).ok_or(NoRoute::NoEntry(at.node))?),
                None if hops == 0 => at,
                None => return Err(NoRoute::WrongPort(at)),
            };
            if out.port == PortNum::MANAGEMENT {
                return if out == target { Ok(()) } else { Err(NoRoute::WrongPort(out)) };
            }
            at = self.fabric.peer(out).ok_or(NoRoute::NoCable(out))?;
            visit(Hop { from: out, to: at });
        }
        Err(NoRoute::Loop)
    }
}
