//! Training a link, and losing it.

use mad_wire::smp::{PhysState, PortState};
use mad_wire::{LinkSpeed, LinkWidth};
use tokio::time::Instant;

use super::{Fabric, Port, PortId};
use crate::{Counter, Quirk};

const BASE: [LinkSpeed; 3] = [LinkSpeed::Sdr, LinkSpeed::Ddr, LinkSpeed::Qdr];
const EXTENDED: [LinkSpeed; 4] = [LinkSpeed::Fdr, LinkSpeed::Edr, LinkSpeed::Hdr, LinkSpeed::Ndr];
const LANES: [u8; 5] = [12, 8, 4, 2, 1];
/// In LinkSpeedExtEnabled: no extended speed.
const EXTENDED_OFF: u8 = 30;

/// A width and a speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkRate {
    pub width: LinkWidth,
    pub speed: LinkSpeed,
}

impl LinkRate {
    /// Replaces a speed that has no name yet by the fastest known one, since such a port supports all of those too.
    pub fn known(self) -> LinkRate {
        LinkRate {
            speed: if matches!(self.speed, LinkSpeed::Unknown(_)) { LinkSpeed::Xdr } else { self.speed },
            ..self
        }
    }

    fn widths(self) -> impl Iterator<Item = LinkWidth> {
        LANES.into_iter().filter(move |&lanes| Some(lanes) <= self.width.lanes()).filter_map(LinkWidth::from_lanes)
    }
}

/// The bits of those `speeds` that are `chosen`.
fn mask(speeds: &[LinkSpeed], chosen: impl Fn(LinkSpeed) -> bool) -> u8 {
    speeds.iter().enumerate().map(|(bit, &speed)| u8::from(chosen(speed)) << bit).sum()
}

impl Port {
    pub(super) fn enable_all(&mut self, has_fdr10: bool) {
        let rate = self.best_rate;
        let info = &mut self.info;
        // 2x came with HDR.
        let has = |width: &LinkWidth| width.lanes() != Some(2) || *width == rate.width || rate.speed >= LinkSpeed::Hdr;
        info.link_width_supported = LinkWidth(rate.widths().filter(has).map(|width| width.0).sum());
        info.link_speed_supported = mask(&BASE, |speed| speed <= rate.speed);
        info.link_speed_ext_supported = mask(&EXTENDED, |speed| speed <= rate.speed);
        info.link_speed_ext2_supported = u8::from(rate.speed == LinkSpeed::Xdr);
        info.link_width_enabled = info.link_width_supported;
        info.link_speed_enabled = info.link_speed_supported;
        info.link_speed_ext_enabled = info.link_speed_ext_supported;
        info.link_speed_ext2_enabled = info.link_speed_ext2_supported;
        self.fdr10_enabled = has_fdr10 && rate.speed >= LinkSpeed::Fdr10;
        self.set_active_rate(LinkRate { width: rate.width, speed: LinkSpeed::Sdr });
    }

    fn enables(&self, wanted: LinkSpeed) -> bool {
        let info = &self.info;
        let extended = if info.link_speed_ext_enabled == EXTENDED_OFF { 0 } else { info.link_speed_ext_enabled };
        match wanted {
            LinkSpeed::Fdr10 => self.fdr10_enabled,
            LinkSpeed::Xdr => info.link_speed_ext2_enabled & 1 != 0 && extended != 0,
            _ => {
                let is_wanted = |speed| speed == wanted;
                info.link_speed_enabled & mask(&BASE, is_wanted) | extended & mask(&EXTENDED, is_wanted) != 0
            }
        }
    }

    /// Sets the active width and speed in PortInfo. Each older field shows the fastest speed that it can name.
    fn set_active_rate(&mut self, LinkRate { width, speed }: LinkRate) {
        let info = &mut self.info;
        info.link_width_active = width;
        info.link_speed_active = mask(&BASE, |base| base == speed.min(LinkSpeed::Qdr));
        info.link_speed_ext_active = mask(&EXTENDED, |extended| extended == speed.min(LinkSpeed::Ndr));
        info.link_speed_ext2_active = u8::from(speed == LinkSpeed::Xdr);
        self.fdr10_active = speed == LinkSpeed::Fdr10;
        match speed {
            // The one free code of the newest field; in the oldest it would mean DDR.
            LinkSpeed::Unknown(2) => {
                info.link_speed_active = 4;
                info.link_speed_ext2_active = 2;
            }
            LinkSpeed::Unknown(code) => info.link_speed_active = code,
            _ => {}
        }
    }

    pub(super) fn come_up(&mut self, rate: LinkRate) {
        self.info.state = PortState::Init;
        self.info.phys_state = PhysState::LinkUp;
        self.set_active_rate(rate);
    }
}

impl Fabric {
    /// Brings a link that is down to Init, if its cable and both its ends allow.
    pub fn train(&mut self, id: PortId, now: Instant) {
        let Some(plug) = self[id].plug.filter(|plug| !plug.cut) else { return };
        let ends = [id, plug.peer];
        let polls = |end| self.node_of(end).powered && self[end].info.phys_state == PhysState::Polling;
        if !ends.into_iter().all(polls) {
            return;
        }
        let both = |test: &dyn Fn(&Port) -> bool| ends.iter().all(|&end| test(&self[end]));
        let width = plug.limit.widths().find(|width| both(&|port| port.info.link_width_enabled.0 & width.0 != 0));
        let mut speeds = LinkSpeed::ALL.into_iter().rev().filter(|&speed| speed <= plug.limit.speed);
        let speed = match plug.limit.speed {
            unknown @ LinkSpeed::Unknown(_) => Some(unknown),
            _ => speeds.find(|&speed| both(&|port| port.enables(speed))),
        };
        let (Some(width), Some(speed)) = (width, speed) else { return };
        for end in ends {
            self[end].counters.settle(now, false);
            self[end].come_up(LinkRate { width, speed });
            self.start_vls(end);
            self.note_change(end);
        }
    }

    /// Without [`Quirk::StartsWithVls`], a port keeps its OperationalVLs when its link trains.
    fn start_vls(&mut self, port: PortId) {
        let mut vls = self[port].info.operational_vls;
        for quirk in self.quirks(port) {
            if let Quirk::StartsWithVls(code) = quirk {
                vls = code.min(self[port].info.vl_cap).max(1);
            }
        }
        self[port].info.operational_vls = vls;
    }

    /// Takes a link that is up to Down at both ends.
    pub fn drop_link(&mut self, id: PortId, now: Instant) {
        let Some(peer) = self[id].peer() else { return };
        self.note_down_reason([id, peer]);
        for end in [id, peer] {
            let port = &mut self[end];
            port.counters.add(Counter::LinkDowned, 1, now, true);
            port.info.state = PortState::Down;
            port.info.phys_state = PhysState::Polling;
            port.set_active_rate(LinkRate { width: port.best_rate.width, speed: LinkSpeed::Sdr });
            self.note_change(end);
        }
    }

    pub fn retrain(&mut self, id: PortId, now: Instant) {
        self.drop_link(id, now);
        self.train(id, now);
    }

    pub fn note_change(&mut self, port: PortId) {
        let node = self[port].node;
        if let Some(switch) = &mut self[node].switch {
            switch.info.port_state_change = true;
            self.changed.push(node);
        }
    }
}
