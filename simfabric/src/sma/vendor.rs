//! Mellanox's own attributes.

use mad_wire::smp::{AdaptiveRoutingInfo, MlnxCapabilities, MlnxExtPortInfo};
use mad_wire::{LinkSpeed, Status};

use super::{Exchange, Outcome, Refused, require};
use crate::Quirk;

impl Exchange<'_> {
    fn require_mellanox(&self) -> Outcome {
        let is_mellanox = self.node().spec.device.has_mlnx_ext_port_info();
        if is_mellanox { Ok(()) } else { Err(Refused::unsupported("only Mellanox's devices have this attribute")) }
    }

    /// Firmware that is too old to give its version is too old for this as well.
    fn can_route_adaptively(&self) -> bool {
        self.node().is_switch() && self.node().spec.device.firmware.is_some()
    }

    pub(super) fn mlnx_capabilities(&mut self) -> Outcome {
        self.require_mellanox()?;
        require(!self.is_set(), || "it is read-only".into())?;
        if self.node().spec.device.firmware.is_none() || self.modifier() != MlnxCapabilities::PAGE {
            return Err(Refused::blameless(Status::UNSUPPORTED_ATTRIBUTE));
        }
        self.reply(&MlnxCapabilities { adaptive_routing_rev1: self.can_route_adaptively(), adaptive_routing: false })
    }

    pub(super) fn adaptive_routing_info(&mut self) -> Outcome {
        self.require_mellanox()?;
        if !self.can_route_adaptively() || self.is_set() {
            return Err(Refused::unsupported("only a switch that says it has this attribute may be asked for it"));
        }
        let enabled = self.switch()?.routes_adaptively;
        self.reply(&AdaptiveRoutingInfo { enabled, fallback_enabled: false })
    }

    pub(super) fn mlnx_ext_port_info(&mut self) -> Outcome {
        self.require_mellanox()?;
        let id = self.addressed_port()?;
        let wanted = self.wanted::<MlnxExtPortInfo>();
        if wanted.is_some() && self.has(id, Quirk::RefusesLinkRates) {
            return Err(Refused::blameless(Status::INVALID_FIELD));
        }
        let port = &mut self.world.fabric[id];
        let supported = port.best_rate.speed >= LinkSpeed::Fdr10;
        if let Some(wanted) = wanted.filter(|wanted| wanted.state_change_enable & 1 != 0) {
            port.fdr10_enabled = supported && wanted.link_speed_enabled & 1 != 0;
        }
        let info = MlnxExtPortInfo {
            state_change_enable: 0,
            link_speed_supported: supported.into(),
            link_speed_enabled: port.fdr10_enabled.into(),
            link_speed_active: port.fdr10_active.into(),
        };
        self.reply(&info)
    }
}
