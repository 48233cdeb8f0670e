//! A transport on a simulated port, which behaves as the kernel's does.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{HostPort, LocalPort, Sink, Transport};
use mad_wire::smp::{Capabilities, SmInfo};
use mad_wire::{Attribute, Class, Lid, MAD_SIZE, Mad, Method, Packet, PortNum};

use crate::client::{Client, ClientId, invalid};
use crate::device::PortId;
use crate::packet::Arrival;
use crate::world::{Event, World};
use crate::{Error, Sim};

/// The kernel hands these to the driver inside `write`, so one that the agent drops makes that fail.
fn is_for_own_agent(mad: &Mad) -> bool {
    let is_local =
        mad.class() == Class::SubnDirected && mad.hop_count() == 0 && mad.directed_lids() == [Lid::PERMISSIVE; 2];
    is_local && matches!(mad.method(), Method::Get | Method::Set) && mad.attribute_id() != SmInfo::ID
}

/// As `rdma-ndd` and NVIDIA's driver describe an adapter.
fn host_and_device(description: &str) -> Option<(&str, &str)> {
    description.trim().split_once(' ').filter(|(_, device)| device.starts_with("mlx") || device.starts_with("HCA-"))
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the simulated port is closed")
}

impl Sim {
    /// Opens a port, as a program on that node would. Without `node` it is the first cabled host, or else the first
    /// switch; without `port` it is the one whose GUID `node` is, or else the first cabled one. Packets move on the
    /// runtime that first calls this.
    pub fn attach(&self, node: Option<&str>, port: Option<PortNum>) -> Result<Arc<dyn Transport>, Error> {
        Ok(Arc::new(self.open(node, port)?))
    }

    pub(crate) fn open(&self, node: Option<&str>, port: Option<PortNum>) -> Result<Attachment, Error> {
        let port = self.lock().fabric.attachment_point(node, port)?;
        self.start_event_task()?;
        Ok(Attachment::new(self, port))
    }
}

impl World {
    /// Delivers what came while the transport was not listening.
    pub fn flush(&mut self, id: ClientId) {
        let unread = self.clients.get_mut(&id).map(|client| std::mem::take(&mut client.unread));
        for received in unread.into_iter().flatten() {
            self.schedule(Duration::ZERO, Event::Deliver(id, received));
        }
    }

    pub fn set_is_sm(&mut self, id: ClientId, is_sm: bool) {
        let Some(client) = self.clients.get_mut(&id).filter(|client| client.is_sm != is_sm) else { return };
        client.is_sm = is_sm;
        let port = client.port;
        self.fabric[port].info.capabilities.set(Capabilities::IS_SM, is_sm);
        self.raise_local_change(port, 0);
    }

    pub fn has_manager(&self, port: PortId) -> bool {
        self.clients.values().any(|client| client.port == port && client.is_sm)
    }
}

/// The program's side of a transport.
pub(crate) struct Attachment {
    sim: Sim,
    pub id: ClientId,
    pub port: PortId,
    local: Arc<LocalPort>,
}

impl Attachment {
    pub fn new(sim: &Sim, port: PortId) -> Attachment {
        let mut world = sim.lock();
        world.attached.push(port);
        let id = ClientId(world.attached.len() as u32);
        let number = world.fabric[port].number;
        let guid = world.fabric.port_guid(port);
        let local = Arc::new(LocalPort { device: "sim0".into(), number, guid });
        world.clients.insert(id, Client::new(port, local.clone()));
        Attachment { sim: sim.clone(), id, port, local }
    }

    fn check_route(&self, mad: &Mad) -> io::Result<()> {
        if mad.class() != Class::SubnDirected {
            return Ok(());
        }
        let is_response = mad.method().is_response();
        let direction_bit: bool = mad.field(32, 1);
        if direction_bit != is_response {
            return Err(invalid("the direction bit does not suit the method"));
        }
        let starts_here = !is_response && mad.directed_lids()[0] == Lid::PERMISSIVE;
        let other_port = mad.initial_path().ports().first().is_some_and(|&first| first != self.local.number.0);
        if starts_here && (mad.hop_pointer() != 0 || other_port && self.local.number.0 != 0) {
            return Err(invalid("a directed route must start at the local port, with hop pointer 0"));
        }
        Ok(())
    }
}

impl Transport for Attachment {
    fn local_port(&self) -> &LocalPort {
        &self.local
    }

    /// Adapters that are described as `head mlx5_0` and `head mlx5_1` are in one host.
    fn host_ports(&self) -> Vec<HostPort> {
        let world = self.sim.lock();
        let fabric = &world.fabric;
        let own = fabric.node_of(self.port);
        let host = host_and_device(&own.spec.description).map(|(host, _)| host);
        let mut ports = Vec::new();
        for node in fabric.node_ids().map(|id| &fabric[id]).filter(|node| !node.is_switch()) {
            let device = match host_and_device(&node.spec.description) {
                _ if node.spec.guid == own.spec.guid => self.local.device.as_str(),
                Some((other, device)) if Some(other) == host => device,
                _ => continue,
            };
            for id in node.ports().filter(|&id| fabric[id].info.state.is_up()) {
                let port = LocalPort { device: device.into(), number: fabric[id].number, guid: fabric.port_guid(id) };
                ports.push(HostPort { port, state: fabric[id].info.state, sm_lid: fabric[id].info.master_sm_lid });
            }
        }
        ports
    }

    fn open_beside(&self, port: &LocalPort) -> io::Result<Arc<dyn Transport>> {
        self.sim.attach(Some(&port.guid.to_string()), Some(port.number)).map_err(io::Error::other)
    }

    fn start(&self, sink: Sink) {
        let mut sink = Some(sink);
        self.sim.change(|world| {
            if let Some(client) = world.clients.get_mut(&self.id) {
                std::mem::swap(&mut client.sink, &mut sink);
            }
            world.flush(self.id);
        });
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()> {
        let mut packet = packet.clone();
        let mad = &mut packet.mad;
        let has_rmpp = mad.class() == Class::SubnAdm && mad.field::<bool>(215, 1);
        if !has_rmpp {
            if mad.bytes().len() > MAD_SIZE {
                return Err(invalid("more than 256 bytes without RMPP"));
            }
            mad.resize(MAD_SIZE);
        }
        if mad.class().is_smp() != (packet.address.qpn == 0) {
            return Err(invalid("SMPs go to QP0, and no other class does"));
        }
        self.check_route(mad)?;
        self.sim.change(|world| {
            let client = world.clients.get_mut(&self.id).ok_or_else(closed)?;
            if client.frozen {
                return Ok(());
            }
            let mad = &mut packet.mad;
            if !mad.method().is_response() {
                client.uses_sa |= mad.class() == Class::SubnAdm && mad.method() != Method::Report;
                mad.set_tid(u64::from(self.id.0) << 32 | mad.tid() & 0xffff_ffff);
                if let Some(within) = reply_within {
                    client.expect(mad, world.now, within)?;
                }
            }
            let port = client.port;
            if is_for_own_agent(mad) {
                let request = Arrival { from: port, port, qpn: 0, packet: packet.clone() };
                if !world.fabric.node_of(port).faults.dead_sma && world.check_m_key(&request).is_none() {
                    return Err(invalid("the local agent does not take this M_Key"));
                }
            }
            if let Some(timeout) = reply_within {
                world.in_flight.count_sent(&packet.mad, timeout, world.now, &mut world.stats);
            }
            world.send(port, packet);
            Ok(())
        })
    }

    fn claim_sm(&self) -> io::Result<()> {
        self.sim.change(|world| {
            let client = world.clients.get(&self.id).ok_or_else(closed)?;
            if !client.is_sm && world.has_manager(client.port) {
                return Err(io::Error::new(io::ErrorKind::WouldBlock, "another manager holds the port"));
            }
            world.set_is_sm(self.id, true);
            Ok(())
        })
    }

    fn close(&self) {
        // The sink may own transports, so it is dropped after the lock.
        drop(self.sim.change(|world| {
            world.set_is_sm(self.id, false);
            world.in_flight.forget(self.id);
            world.clients.remove(&self.id)
        }));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.close();
    }
}
