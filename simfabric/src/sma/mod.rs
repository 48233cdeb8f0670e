//! The subnet management agent of every node.

mod port;
mod tables;
mod vendor;

use std::time::Duration;

use mad_wire::smp::{
    AdaptiveRoutingInfo, Capabilities2, GuidInfo, LftBlock, MftBlock, MlnxCapabilities, MlnxExtPortInfo,
    NodeDescription, NodeInfo, PKeyBlock, PortInfo, SlToVl, SwitchInfo, VlArbBlock, trap,
};
use mad_wire::{Attribute, Field, Key, Layout, Lid, Mad, Method, PortNum, Status};

use crate::device::{Fabric, Node, PortId};
use crate::packet::Arrival;
use crate::world::World;
use crate::{Offence, Quirk};

const PORT_INFO_EXTENDED: u16 = 0x0033;

/// Why an agent says no.
struct Refused {
    status: Status,
    /// `None` where a careful manager could have asked the same.
    blame: Option<(Offence, String)>,
}

impl Refused {
    fn blameless(status: Status) -> Refused {
        Refused { status, blame: None }
    }

    fn unsupported(what: &str) -> Refused {
        Refused { status: Status::UNSUPPORTED_ATTRIBUTE, blame: Some((Offence::Unsupported, what.into())) }
    }

    fn out_of_range(what: String) -> Refused {
        Refused { status: Status::INVALID_FIELD, blame: Some((Offence::OutOfRange, what)) }
    }
}

type Outcome = Result<(), Refused>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Refused::out_of_range(otherwise())) }
}

/// One request, and the response that is being written. Each attribute has a method that serves both its Get and its
/// Set.
struct Exchange<'a> {
    world: &'a mut World,
    request: &'a Arrival,
    response: Mad,
    /// Whether the requester may read the M_Key.
    trusted: bool,
}

impl World {
    /// `None` if the agent stays silent.
    pub(crate) fn serve_smp(&mut self, request: &Arrival) -> Option<Mad> {
        let mad = &request.packet.mad;
        if !matches!(mad.method(), Method::Get | Method::Set) {
            self.violate(request, Offence::Unsupported, "an agent takes only Get and Set");
            return None;
        }
        self.stats.count_smp(mad);
        let trusted = self.check_m_key(request)?;
        let mut exchange = Exchange { response: mad.response(Status::OK), world: self, request, trusted };
        let Err(refused) = exchange.handle() else { return Some(exchange.response) };
        let mut response = exchange.response;
        response.put(33, 15, refused.status.0);
        if let Some((offence, what)) = refused.blame {
            self.violate(request, offence, &what);
        }
        Some(response)
    }

    /// `None` if the agent ignores the request; else whether the requester may read the M_Key.
    pub(crate) fn check_m_key(&mut self, request: &Arrival) -> Option<bool> {
        if self.fabric.node_of(request.port).faults.dead_sma {
            return None;
        }
        let id = self.fabric.end_port(request.port);
        let mad = &request.packet.mad;
        let port = &mut self.fabric[id];
        if port.lease_ends.take_if(|ends| *ends <= self.now).is_some() {
            port.info.m_key_protect_bits = 0;
        }
        if port.info.m_key == Key(0) || port.info.m_key == mad.m_key() {
            port.lease_ends = None;
            return Some(true);
        }
        if mad.method() == Method::Get && port.info.m_key_protect_bits < 2 {
            return Some(port.info.m_key_protect_bits == 0);
        }
        port.info.m_key_violations = port.info.m_key_violations.saturating_add(1);
        if port.info.m_key_lease_period != 0 {
            port.lease_ends.get_or_insert(self.now + Duration::from_secs(port.info.m_key_lease_period.into()));
        }
        if mad.method() == Method::Set {
            self.violate(request, Offence::WrongMKey, "the M_Key is wrong");
        }
        // A repress with the wrong key must not cause the next trap, or the two would chase each other for ever.
        if mad.method() != Method::TrapRepress {
            let mut notice = self.notice(id, trap::BAD_M_KEY);
            request.packet.address.lid.put(&mut notice.details, 16, 16);
            mad.method().put(&mut notice.details, 48, 8);
            mad.attribute_id().put(&mut notice.details, 64, 16);
            mad.modifier().put(&mut notice.details, 80, 32);
            self.raise(id, notice);
        }
        None
    }
}

impl Fabric {
    /// As seen through `port`.
    pub(crate) fn node_info(&self, port: PortId) -> NodeInfo {
        let node = self.node_of(port);
        let spec = &node.spec;
        let identity = &self[node.identity].spec;
        NodeInfo {
            base_version: 1,
            class_version: 1,
            node_type: spec.kind,
            num_ports: spec.ports,
            system_image_guid: identity.system_guid,
            node_guid: identity.guid,
            port_guid: self.port_guid(port),
            partition_cap: spec.device.partition_cap,
            device_id: spec.device.device_id,
            revision: spec.device.revision,
            local_port: self[port].number,
            vendor_id: spec.device.vendor_id,
        }
    }
}

impl Exchange<'_> {
    fn handle(&mut self) -> Outcome {
        let mad = &self.request.packet.mad;
        if mad.class_version() != 1 {
            return Err(Refused { status: Status::BAD_VERSION, ..Refused::unsupported("the class version is not 1") });
        }
        if self.is_set() && self.node().faults.refusal.covers(mad.attribute_id()) {
            return Err(Refused::blameless(Status::INVALID_FIELD));
        }
        match mad.attribute_id() {
            NodeInfo::ID | NodeDescription::ID if self.is_set() => Err(Refused::unsupported("it is read-only")),
            NodeInfo::ID => self.reply(&self.world.fabric.node_info(self.request.port)),
            NodeDescription::ID => self.reply(&NodeDescription::new(&self.node().spec.description)),
            SwitchInfo::ID => self.switch_info(),
            PortInfo::ID => self.port_info(),
            PORT_INFO_EXTENDED => self.port_info_extended(),
            MlnxExtPortInfo::ID => self.mlnx_ext_port_info(),
            MlnxCapabilities::ID => self.mlnx_capabilities(),
            AdaptiveRoutingInfo::ID => self.adaptive_routing_info(),
            GuidInfo::ID => self.guid_info(),
            PKeyBlock::ID => self.pkeys(),
            SlToVl::ID => self.sl_to_vl(),
            VlArbBlock::ID => self.vl_arbitration(),
            LftBlock::ID => self.lft(),
            MftBlock::ID => self.mft(),
            _ if self.is_set() => Err(Refused::unsupported("the device has no such attribute")),
            _ => Err(Refused::blameless(Status::UNSUPPORTED_ATTRIBUTE)),
        }
    }

    fn is_set(&self) -> bool {
        self.request.packet.mad.method() == Method::Set
    }

    /// The attribute, if the request is a Set.
    fn wanted<A: Layout>(&self) -> Option<A> {
        self.is_set().then(|| self.request.packet.mad.attribute())
    }

    fn modifier(&self) -> u32 {
        self.request.packet.mad.modifier()
    }

    fn node(&self) -> &Node {
        self.world.fabric.node_of(self.request.port)
    }

    fn has(&self, port: PortId, quirk: Quirk) -> bool {
        self.world.fabric.has_quirk(port, quirk)
    }

    /// Port 0 of a switch, or else the port that the request came in by.
    fn end_port(&self) -> PortId {
        self.world.fabric.end_port(self.request.port)
    }

    fn numbered(&self, number: u8) -> Result<PortId, Refused> {
        self.node().port(PortNum(number)).ok_or_else(|| Refused::out_of_range(format!("there is no port {number}")))
    }

    /// The port that a table belongs to. Only a switch reads the number in the modifier.
    fn table_port(&self, number: u8) -> Result<PortId, Refused> {
        if self.node().is_switch() { self.numbered(number) } else { Ok(self.request.port) }
    }

    fn is_base_port0(&self, port: PortId) -> bool {
        self.world.fabric[port].number == PortNum::MANAGEMENT && !self.node().spec.device.enhanced_port0
    }

    fn harm(&mut self, what: &str) {
        self.world.violate(self.request, Offence::Harmful, what);
    }

    fn reply<A: Layout>(&mut self, value: &A) -> Outcome {
        self.response.data_mut().fill(0);
        value.encode(self.response.data_mut());
        Ok(())
    }

    fn port_info_extended(&mut self) -> Outcome {
        let capabilities = self.world.fabric[self.end_port()].info.capabilities2;
        if self.is_set() || !capabilities.contains(Capabilities2::PORT_INFO_EXTENDED) {
            return Err(Refused::unsupported("only a port that says it has this attribute may be asked for it"));
        }
        let port = self.addressed_port()?;
        self.world.fabric.write_port_info_extended(port, self.response.data_mut());
        Ok(())
    }

    fn switch_info(&mut self) -> Outcome {
        let wanted = self.wanted::<SwitchInfo>();
        let refuses_top = self.has(self.end_port(), Quirk::RefusesMulticastFdbTop);
        let info = &mut self.switch()?.info;
        if let Some(wanted) = wanted {
            if refuses_top && wanted.multicast_fdb_top != info.multicast_fdb_top {
                return Err(Refused::blameless(Status::INVALID_FIELD));
            }
            let top = wanted.linear_fdb_top;
            let cap = info.linear_fdb_cap;
            require(top.0 < cap, || format!("LinearFDBTop {top} is past a table of {cap} entries"))?;
            // The LID below the first multicast one says that there is no group.
            let groups = wanted.multicast_fdb_top.0.checked_sub(Lid::MAX_UNICAST.0);
            let fits = wanted.multicast_fdb_top == Lid(0) || groups.is_some_and(|n| n <= info.multicast_fdb_cap);
            require(fits, || format!("MulticastFDBTop {} is outside the table", wanted.multicast_fdb_top))?;
            *info = SwitchInfo {
                linear_fdb_top: top,
                multicast_fdb_top: wanted.multicast_fdb_top,
                default_port: wanted.default_port,
                default_multicast_primary_port: wanted.default_multicast_primary_port,
                default_multicast_not_primary_port: wanted.default_multicast_not_primary_port,
                life_time: wanted.life_time,
                port_state_change: info.port_state_change && !wanted.port_state_change,
                ..*info
            };
        }
        let info = *info;
        self.reply(&info)
    }
}
