//! Carrying a packet across the fabric, by a directed route or by the programmed tables.

use mad_wire::{Address, Class, DirectedPath, Gid, Grh, Lid, Mad, PKey, Packet, PortNum};

use crate::device::{Fabric, PortId};
use crate::packet::Arrival;

/// Where HopPointer starts in a directed-route SMP, in bits.
const HOP_POINTER: usize = 48;

/// Why a LID-routed packet went no further than a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    NoRoute,
    LinkDown,
    NotActive,
    WrongPort,
    Loop,
    Partition,
}

/// The kind of a packet decides what it needs of the ports on its way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PacketKind {
    /// An SMP travels on VL15, and needs only links that are up.
    Smp,
    /// Data needs Active ports. With a P_Key, the ports that enforce partitions must also hold that.
    Data(Option<PKey>),
}

/// Sees each port that a packet leaves by.
type Visit<'a> = &'a mut dyn FnMut(PortId);

impl Fabric {
    /// `None` if the packet is dropped on its way. `visit` sees the way of an SMP only.
    pub fn carry(&mut self, from: PortId, packet: Packet, visit: Visit) -> Option<Arrival> {
        let Packet { address: to, mut mad } = packet;
        let (port, address) = match mad.class() {
            Class::SubnDirected if mad.method().is_response() => {
                (self.carry_directed_response(from, to.lid, &mut mad, visit)?, Address::DIRECTED)
            }
            Class::SubnDirected => self.carry_directed_request(from, to.lid, &mut mad, visit)?,
            Class::SubnLid => {
                let port = self.walk(from, to.lid, PacketKind::Smp, visit).ok()?;
                (port, self.sender(from, port, &to, 0))
            }
            _ => self.carry_data(from, &to)?,
        };
        Some(Arrival { from, port, qpn: to.qpn, packet: Packet { address, mad } })
    }

    /// The address to which the node that `port` belongs to would answer.
    fn sender(&self, from: PortId, port: PortId, to: &Address, qpn: u32) -> Address {
        let low_bits = |end: PortId, lid: u16| lid & ((1 << self[end].info.lmc) - 1);
        let source = &self[from].info;
        Address {
            lid: Lid(source.lid.0 | low_bits(from, to.path_bits.into())),
            qpn,
            sl: to.sl,
            path_bits: low_bits(self.end_port(port), to.lid.0) as u8,
            pkey_index: 0,
            grh: to.grh.map(|grh| Grh { gid: Gid::new(source.gid_prefix, self.port_guid(from)), gid_index: 0, ..grh }),
        }
    }

    fn carry_data(&mut self, from: PortId, to: &Address) -> Option<(PortId, Address)> {
        let key = *self[from].tables.pkeys().get(usize::from(to.pkey_index)).filter(|key| key.is_valid())?;
        let port = self.walk(from, to.lid, PacketKind::Data(Some(key)), |_| ()).ok()?;
        let end = self.end_port(port);
        let Some(index) = self[end].tables.pkeys().iter().position(|own| own.reaches(key)) else {
            self[end].info.p_key_violations = self[end].info.p_key_violations.saturating_add(1);
            return None;
        };
        Some((port, Address { pkey_index: index as u16, ..self.sender(from, port, to, 1) }))
    }

    /// A directed route may start and end with a part that is routed by LID.
    fn by_lid_unless_permissive(&self, at: PortId, lid: Lid, visit: Visit) -> Option<PortId> {
        match lid {
            Lid::PERMISSIVE => Some(at),
            _ => self.walk(self.end_port(at), lid, PacketKind::Smp, visit).ok(),
        }
    }

    /// Crosses one link. A host sends by its own port alone, and only what it made itself.
    fn hop(&self, at: PortId, out: u8, first: bool, visit: Visit) -> Option<PortId> {
        let node = self.node_of(at);
        let out = node.port(PortNum(out)).filter(|&out| node.is_switch() || first && out == at)?;
        visit(out);
        self[out].peer()
    }

    fn carry_directed_request(
        &self,
        from: PortId,
        first_lid: Lid,
        mad: &mut Mad,
        visit: Visit,
    ) -> Option<(PortId, Address)> {
        let [source, destination] = mad.directed_lids();
        let mut at =
            if source == Lid::PERMISSIVE { from } else { self.by_lid_unless_permissive(from, first_lid, visit)? };
        let mut entered = [0; DirectedPath::MAX_HOPS];
        let path = mad.initial_path();
        for (hop, &out) in path.ports().iter().enumerate() {
            at = self.hop(at, out, hop == 0 && at == from, visit)?;
            entered[hop] = self[at].number.0;
        }
        mad.set_return_path(&DirectedPath::new(&entered[..path.hops()])?);
        mad.put(HOP_POINTER, 8, mad.hop_count() + 1);
        let last_sender = if destination == Lid::PERMISSIVE { destination } else { self[self.end_port(at)].info.lid };
        Some((self.by_lid_unless_permissive(at, destination, visit)?, Address::smp(last_sender)))
    }

    fn carry_directed_response(&self, from: PortId, first_lid: Lid, mad: &mut Mad, visit: Visit) -> Option<PortId> {
        let [source, destination] = mad.directed_lids();
        let mut at =
            if destination == Lid::PERMISSIVE { from } else { self.by_lid_unless_permissive(from, first_lid, visit)? };
        for (hop, &out) in mad.return_path().ports().iter().rev().enumerate() {
            at = self.hop(at, out, hop == 0 && at == from, visit)?;
        }
        mad.put(HOP_POINTER, 8, 0u8);
        self.by_lid_unless_permissive(at, source, visit)
    }

    /// Follows `lid` from the end port `from`, and gives the port by which the packet enters its last node. `visit`
    /// sees each port that it leaves by.
    pub fn walk(
        &self,
        from: PortId,
        lid: Lid,
        kind: PacketKind,
        mut visit: impl FnMut(PortId),
    ) -> Result<PortId, (PortId, Stop)> {
        if kind != PacketKind::Smp && !self[from].is_active() {
            return Err((from, Stop::NotActive));
        }
        if self[from].owns(lid) {
            return Ok(from);
        }
        let mut at = from;
        if !self.node_of(from).is_switch() {
            visit(from);
            at = self.cross(from, kind)?;
        }
        // Brent's method: a packet that loops comes back to the last node that was marked.
        let mut marked = None;
        for hops in 1u32.. {
            let Some(out) = self.forward(at, lid, kind)? else { break };
            if marked == Some(out) {
                return Err((out, Stop::Loop));
            }
            if hops.is_power_of_two() {
                marked = Some(out);
            }
            visit(out);
            at = self.cross(out, kind)?;
        }
        Ok(at)
    }

    /// The port by which a packet that came in by `at` leaves, or `None` if it has arrived.
    pub fn forward(&self, at: PortId, lid: Lid, kind: PacketKind) -> Result<Option<PortId>, (PortId, Stop)> {
        let node = self.node_of(at);
        let end = self.end_port(at);
        let out = match &node.switch {
            Some(switch) => node.port(switch.route(lid)).ok_or((end, Stop::NoRoute))?,
            None => end,
        };
        if out != end {
            Ok(Some(out))
        } else if !self[end].owns(lid) {
            Err((end, Stop::WrongPort))
        } else if kind != PacketKind::Smp && !self[end].is_active() {
            Err((end, Stop::NotActive))
        } else {
            Ok(None)
        }
    }

    /// The far end of the link at `out`.
    pub fn cross(&self, out: PortId, kind: PacketKind) -> Result<PortId, (PortId, Stop)> {
        let peer = self[out].peer().ok_or((out, Stop::LinkDown))?;
        let PacketKind::Data(key) = kind else { return Ok(peer) };
        if let Some(idle) = [out, peer].into_iter().find(|&end| !self[end].is_active()) {
            return Err((idle, Stop::NotActive));
        }
        let Some(key) = key else { return Ok(peer) };
        let near = &self[out];
        let far = &self[peer];
        if near.info.partition_enforcement_outbound && !near.tables.pkeys().iter().any(|own| own.reaches(key)) {
            return Err((out, Stop::Partition));
        }
        // Inbound, the table stands for the sender: it must hold the key, or the full member's.
        let vouches = |own: &PKey| *own == key || *own == key.full();
        if far.info.partition_enforcement_inbound && !far.tables.pkeys().iter().any(vouches) {
            return Err((peer, Stop::Partition));
        }
        Ok(peer)
    }
}
