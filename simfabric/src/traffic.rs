//! Traffic along the programmed routes. It exists only as the rates of the ports' counters.
//!
//! A flow is slowed by the most crowded link on its way, in proportion to how far that is overbooked. The ports before
//! that link count PortXmitWait for the time that they are held back, as they do on a lossless fabric.

use std::time::Duration;

use mad_wire::LinkSpeed;
use rustc_hash::FxHashMap;

use crate::device::{Fabric, PortId};
use crate::forward::PacketKind;
use crate::world::{Event, World};
use crate::{Counter, PortRef, Sim};

const PACKET_BYTES: f64 = 2048.0;
/// A tick of PortXmitWait is taken to be 4 ns.
const TICKS_PER_SECOND: f64 = 250e6;
/// After a link or a table has changed, the flows follow this much later, so that many Sets cost one pass.
const REROUTE_AFTER: Duration = Duration::from_millis(100);

/// A steady stream from one host's port to another's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub from: PortRef,
    pub to: PortRef,
    /// What it tries to send, as a share of the rate of the sender's link.
    pub share: f64,
}

/// What a port does in a second.
#[derive(Clone, Copy, Default)]
struct Load {
    sent: f64,
    received: f64,
    /// The share of the time.
    waiting: f64,
}

impl Sim {
    /// Replaces all flows. They follow the routes as those change, and pause while they have none or a host is hung.
    /// Gives how many of them arrive now.
    pub fn set_flows(&self, flows: &[Flow]) -> usize {
        let mut world = self.lock();
        let ids = |flow: &Flow| (world.fabric.port_id(flow.from), world.fabric.port_id(flow.to), flow.share);
        let flows = flows.iter().map(ids).collect();
        world.traffic.flows = flows;
        world.route_traffic()
    }

    pub fn flows(&self) -> Vec<Flow> {
        let World { fabric, traffic, .. } = &*self.lock();
        let flow = |&(from, to, share): &_| Flow { from: fabric.port_ref(from), to: fabric.port_ref(to), share };
        traffic.flows.iter().map(flow).collect()
    }
}

impl Fabric {
    /// The bytes a second that a port's link carries.
    fn capacity(&self, port: PortId) -> f64 {
        let info = &self[port].info;
        let speed =
            if self[port].fdr10_active { LinkSpeed::Fdr10 } else { info.active_speed(&self[self.end_port(port)].info) };
        f64::from(speed.data_mbps(info.link_width_active).unwrap_or(2000)) * 125_000.0
    }

    /// The ports that a flow leaves by, if it arrives.
    fn flow_route(&self, from: PortId, to: PortId) -> Option<Vec<PortId>> {
        if self.node_of(from).faults.dead_sma || self.node_of(to).faults.dead_sma {
            return None;
        }
        let mut exits = Vec::new();
        let end = self.walk(from, self[to].info.lid, PacketKind::Data(None), |exit| exits.push(exit)).ok()?;
        (end == to && !exits.is_empty()).then_some(exits)
    }
}

impl World {
    /// Notes that the flows may have other routes now.
    pub fn disturb_traffic(&mut self) {
        if !self.traffic.flows.is_empty() && !std::mem::replace(&mut self.traffic.is_due, true) {
            self.schedule(REROUTE_AFTER, Event::RouteTraffic);
        }
    }

    /// Sets the counters' rates, and gives how many flows arrive.
    pub fn route_traffic(&mut self) -> usize {
        let World { fabric, traffic, now, .. } = self;
        traffic.is_due = false;
        let mut routes = Vec::new();
        let mut booked = FxHashMap::<PortId, f64>::default();
        for &(from, to, share) in &traffic.flows {
            let Some(exits) = fabric.flow_route(from, to) else { continue };
            let wanted = share * fabric.capacity(from);
            for &exit in &exits {
                *booked.entry(exit).or_default() += wanted / fabric.capacity(exit);
            }
            routes.push((wanted, exits));
        }

        let mut loads: FxHashMap<PortId, Load> = traffic.loaded.iter().map(|&port| (port, Load::default())).collect();
        for (wanted, exits) in &routes {
            let worst = exits.iter().map(|exit| booked[exit]).fold(1.0, f64::max);
            let bottleneck = exits.iter().position(|exit| booked[exit] >= worst).unwrap_or(0);
            let rate = wanted / worst;
            for (at, &exit) in exits.iter().enumerate() {
                let load = loads.entry(exit).or_default();
                load.sent += rate;
                if at < bottleneck {
                    load.waiting += (wanted - rate) / fabric.capacity(exit);
                }
                if let Some(far) = fabric[exit].peer() {
                    loads.entry(far).or_default().received += rate;
                }
            }
        }

        traffic.loaded.clear();
        for (id, Load { sent, received, waiting }) in loads {
            // A port cannot wait while it sends.
            let waiting = waiting.min(1.0 - sent / fabric.capacity(id));
            let port = &mut fabric[id];
            for (counter, rate) in [
                (Counter::XmitData, sent / 4.0),
                (Counter::XmitPackets, sent / PACKET_BYTES),
                (Counter::RcvData, received / 4.0),
                (Counter::RcvPackets, received / PACKET_BYTES),
                (Counter::XmitWait, waiting * TICKS_PER_SECOND),
            ] {
                port.counters.set_rate(counter, rate, *now, port.info.state.is_up());
            }
            if sent + received > 0.0 {
                traffic.loaded.push(id);
            }
        }
        routes.len()
    }
}
