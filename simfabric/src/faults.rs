//! The faults that a test or `rsmctl sim` can cause: of cables, nodes, packets, transports and counters.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use mad_io::{Received, Transport};
use mad_wire::smp::{Capabilities, NodeDescription};
use mad_wire::{Guid, LinkSpeed, LinkWidth};

use crate::client::ClientId;
use crate::device::counters::Bank;
use crate::device::faults::NodeFaults;
use crate::device::{Fabric, LinkRate, Plug, Port, PortId};
use crate::traps::DESCRIPTION_CHANGED;
use crate::world::{Event, World};
use crate::{Counter, Error, PortRef, Refusal, Sim};

/// Cables.
impl Sim {
    /// Pulls the port's cable, if it has one.
    pub fn cut(&self, port: PortRef) {
        self.change_cable(port, |plug| plug.cut = true);
    }

    /// Puts a pulled cable back, or replaces a degraded one.
    pub fn mend(&self, port: PortRef) {
        self.change_cable(port, |plug| {
            plug.cut = false;
            plug.limit = plug.sound;
        });
    }

    /// Has the link train again, no wider or faster than this, until [`Sim::mend`]. What its ends enable stays. With
    /// `LinkSpeed::Unknown(8)` it reports a code that no speed has.
    pub fn degrade(&self, port: PortRef, width: Option<LinkWidth>, speed: Option<LinkSpeed>) {
        self.change_cable(port, |plug| {
            plug.limit =
                LinkRate { width: width.unwrap_or(plug.limit.width), speed: speed.unwrap_or(plug.limit.speed) };
        });
    }

    /// Has the link go down and come straight back to Init.
    pub fn flap(&self, port: PortRef) {
        self.change(|world| world.fabric.retrain(world.fabric.port_id(port), world.now));
    }

    /// Lays a new cable between two ports that have none, or whose cables are cut.
    pub fn connect(&self, a: PortRef, b: PortRef) -> Result<(), Error> {
        self.change(|World { fabric, now, .. }| {
            let [a, b] = [a, b].map(|end| fabric.port_id(end));
            let taken = |&end: &PortId| fabric[end].number.0 == 0 || fabric[end].plug.is_some_and(|plug| !plug.cut);
            if let Some(end) = [a, b].into_iter().find(taken).or((a == b).then_some(a)) {
                return Err(Error::NotFree(fabric.name(end)));
            }
            for end in [a, b] {
                if let Some(old) = fabric[end].plug {
                    fabric[old.peer].plug = None;
                }
            }
            let limit = fabric[a].best_rate;
            fabric.lay(a, Plug { peer: b, cut: false, limit, sound: limit });
            fabric.train(a, *now);
            Ok(())
        })
    }

    fn change_cable(&self, port: PortRef, change: impl FnOnce(&mut Plug)) {
        self.change(|World { fabric, now, .. }| {
            let id = fabric.port_id(port);
            let Some(before) = fabric[id].plug else { return };
            let mut plug = before;
            change(&mut plug);
            if plug != before {
                fabric.lay(id, plug);
                fabric.retrain(id, *now);
            }
        });
        self.change(World::disturb_traffic);
    }
}

impl Fabric {
    pub(crate) fn lay(&mut self, port: PortId, plug: Plug) {
        self[port].plug = Some(plug);
        self[plug.peer].plug = Some(Plug { peer: port, ..plug });
    }
}

/// Nodes and their agents.
impl Sim {
    /// The node's links go down, and it forgets all that was programmed and counted.
    pub fn power_off(&self, node: Guid) {
        self.change(|world| {
            let id = world.fabric.node_id(node);
            world.fabric[id].powered = false;
            for port in world.fabric[id].ports() {
                world.fabric.drop_link(port, world.now);
                world.traps.forget(port);
            }
            world.fabric.reset(id);
            world.disturb_traffic();
        });
    }

    /// Transports on the node outlive a loss of power, and a manager among them sets IsSM again.
    pub fn power_on(&self, node: Guid) {
        self.change(|world| {
            let id = world.fabric.node_id(node);
            world.fabric[id].powered = true;
            world.fabric.start_counting_bits(id, world.now);
            for port in world.fabric[id].ports() {
                let is_sm = world.has_manager(port);
                world.fabric[port].info.capabilities.set(Capabilities::IS_SM, is_sm);
                world.fabric.train(port, world.now);
            }
        });
    }

    pub fn reboot(&self, node: Guid) {
        self.power_off(node);
        self.power_on(node);
    }

    pub fn is_powered(&self, node: Guid) -> bool {
        let fabric = &self.lock().fabric;
        fabric[fabric.node_id(node)].powered
    }

    /// A hung node keeps its links up, answers nothing, and neither sends nor takes traffic.
    pub fn set_hung(&self, node: Guid, hung: bool) {
        self.change_node(node, |faults| {
            faults.dead_sma = hung;
            faults.dead_pma = hung;
        });
        self.change(World::disturb_traffic);
    }

    /// Puts a device of the same model with the same name and cables in the node's place, switches it on, and gives its
    /// GUID.
    pub fn replace_node(&self, node: Guid) -> Guid {
        self.power_off(node);
        let new = self.lock().fabric.renumber(node);
        self.power_on(new);
        new
    }

    /// Reboots `node` with the GUIDs of `original`; with its own, to end that. It keeps its own GUID in this API.
    pub fn duplicate_guid(&self, node: Guid, original: Guid) {
        self.change(|World { fabric, .. }| {
            let id = fabric.node_id(node);
            fabric[id].identity = fabric.node_id(original);
        });
        self.reboot(node);
    }

    /// The node says so with trap 144.
    pub fn set_description(&self, node: Guid, description: &str) {
        self.change(|world| {
            let id = world.fabric.node_id(node);
            world.fabric[id].spec.description = NodeDescription::new(description).text();
            for port in world.fabric[id].ports() {
                if world.fabric.end_port(port) == port {
                    world.raise_local_change(port, DESCRIPTION_CHANGED);
                }
            }
        });
    }

    /// A dead agent answers no SMP and sends no trap. Its switch still forwards, directed routes included.
    pub fn set_sma_dead(&self, node: Guid, dead: bool) {
        self.change_node(node, |faults| faults.dead_sma = dead);
    }

    pub fn set_pma_dead(&self, node: Guid, dead: bool) {
        self.change_node(node, |faults| faults.dead_pma = dead);
    }

    /// A busy agent answers everything with that status.
    pub fn set_pma_busy(&self, node: Guid, busy: bool) {
        self.change_node(node, |faults| faults.busy_pma = busy);
    }

    pub fn refuse_sets(&self, node: Guid, refusal: Refusal) {
        self.change_node(node, |faults| faults.refusal = refusal);
    }

    pub(crate) fn change_node(&self, node: Guid, change: impl FnOnce(&mut NodeFaults)) {
        let fabric = &mut self.lock().fabric;
        let id = fabric.node_id(node);
        change(&mut fabric[id].faults);
    }
}

/// Packets.
impl Sim {
    /// Has this share of the exchanges with `node`, or of all, fail: in some the request is lost, and in others the
    /// response. What only passes through `node`, or never leaves its port, is not lost.
    pub fn set_loss(&self, node: Option<Guid>, share: f64) {
        let each_way = 1.0 - (1.0 - share.clamp(0.0, 1.0)).sqrt();
        match node {
            Some(node) => self.change_node(node, |faults| faults.loss = each_way),
            None => self.lock().packet_faults.loss = each_way,
        }
    }

    /// Has `node`'s agents take this long over each request, or every packet this long on its way. Each draws its
    /// own time from the range, so a wide one reorders them. At first nothing takes any time.
    pub fn set_delay(&self, node: Option<Guid>, delay: RangeInclusive<Duration>) {
        match node {
            Some(node) => self.change_node(node, |faults| faults.delay = Some(delay)),
            None => self.lock().packet_faults.delay = Some(delay),
        }
    }

    /// Has this share of responses arrive twice.
    pub fn duplicate_replies(&self, share: f64) {
        self.lock().packet_faults.duplicates = share;
    }

    /// A trap that is raised meanwhile is lost for good.
    pub fn drop_traps(&self, dropped: bool) {
        self.lock().traps.dropped = dropped;
    }

    /// Has the port's node send `count` traps `number` about it, one each `interval`, though nothing has changed.
    pub fn trap_storm(&self, port: PortRef, number: u16, count: u32, interval: Duration) {
        self.change(|world| world.storm(world.fabric.port_id(port), number, count, interval));
    }
}

/// Transports that [`Sim::attach`] gave. One that is closed is left alone.
impl Sim {
    /// As if its process were stopped: IsSM stays set, what arrives waits, and what it sends goes nowhere.
    pub fn freeze(&self, transport: &dyn Transport) {
        self.change_client(transport, |world, id| {
            if let Some(client) = world.clients.get_mut(&id) {
                client.frozen = true;
            }
        });
    }

    pub fn thaw(&self, transport: &dyn Transport) {
        self.change_client(transport, |world, id| {
            if let Some(client) = world.clients.get_mut(&id) {
                client.frozen = false;
            }
            world.flush(id);
        });
    }

    /// As if its adapter's driver were unloaded: the transport gets [`Received::Closed`].
    pub fn remove_device(&self, transport: &dyn Transport) {
        self.change_client(transport, |world, id| {
            let closed = Received::Closed(io::Error::other("the simulated adapter was removed"));
            world.set_is_sm(id, false);
            world.schedule(Duration::ZERO, Event::Deliver(id, closed));
        });
    }

    fn change_client(&self, transport: &dyn Transport, change: impl FnOnce(&mut World, ClientId)) {
        self.change(|world| {
            let found = world.clients.iter().find(|(_, client)| std::ptr::eq(&*client.local, transport.local_port()));
            if let Some((&id, _)) = found {
                change(world, id);
            }
        });
    }
}

/// Counters.
impl Sim {
    pub fn add_errors(&self, port: PortRef, counter: Counter, events: u64) {
        self.change_port(port, |port, now, up| port.counters.add(counter, events, now, up));
    }

    /// Has a counter grow steadily while the link is up.
    pub fn set_rate(&self, port: PortRef, counter: Counter, per_second: f64) {
        self.change_port(port, |port, now, up| port.counters.set_rate(counter, per_second, now, up));
    }

    /// Has the port send, and its peer receive, this many bytes a second in packets of 2 KiB.
    pub fn set_traffic(&self, port: PortRef, bytes_per_second: f64) {
        let sender = (port, Counter::XmitData, Counter::XmitPackets);
        let receiver = self.peer(port).map(|peer| (peer, Counter::RcvData, Counter::RcvPackets));
        for (port, data, packets) in std::iter::once(sender).chain(receiver) {
            self.set_rate(port, data, bytes_per_second / 4.0);
            self.set_rate(port, packets, bytes_per_second / 2048.0);
        }
    }

    /// Clears PortCounters as `perfquery -R` does, and with `extended` the 64-bit counters too.
    pub fn clear_counters(&self, port: PortRef, extended: bool) {
        self.change_port(port, |port, now, up| {
            port.counters.settle(now, up);
            if extended { port.counters.reset() } else { port.counters.clear(Bank::Basic, u32::MAX) }
        });
    }

    fn change_port(&self, port: PortRef, change: impl FnOnce(&mut Port, tokio::time::Instant, bool)) {
        let World { fabric, now, .. } = &mut *self.lock();
        let id = fabric.port_id(port);
        let up = fabric[id].info.state.is_up();
        change(&mut fabric[id], *now, up);
    }
}
