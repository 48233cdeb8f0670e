//! The records that no sweep collects. They are read from the devices when someone asks.

use mad_wire::sa::{Components, GuidInfoRecord, MftRecord, PKeyTableRecord, Record, SlToVlRecord, VlArbRecord};
use mad_wire::smp::{Capabilities, GuidInfo, MftBlock, PKeyBlock, SlToVl, VlArbBlock};
use mad_wire::{Attribute, Class, Field, Layout, Lid, Mad, Method, PKey, PortNum, Status};

use super::record_set::{RecordSet, given};
use super::requester::EndPort;
use super::{Answer, GuidBlock, Registry, Requester, limits};
use crate::fabric::PortId;
use crate::multicast::{block_of, positions};

/// Each of these records is this many bytes that say what it is about, and then an SMP's attribute.
const HEAD: usize = 8;

/// One SMP to send, and the start of the record that its reply completes.
struct Read {
    head: [u8; HEAD],
    port: PortId,
    modifier: u32,
}

/// A request whose records have to be read from the devices. [`DeviceQuery::new`] works out the Gets, the caller sends
/// [`DeviceQuery::smps`], and [`DeviceQuery::finish`] makes the answer from the replies.
pub struct DeviceQuery<'a> {
    request: &'a Mad,
    table: RecordSet<'a>,
    attribute: u16,
    reads: Vec<Read>,
}

impl<'a> DeviceQuery<'a> {
    pub fn new(request: &'a Mad, requester: &Requester, registry: &Registry) -> Result<Self, Status> {
        let ends = requester.subjects(request).filter(|end| requester.sees(end));
        let mut query;
        match request.attribute_id() {
            // Other ports' P_Keys are secrets in themselves.
            PKeyTableRecord::ID if !requester.is_trusted => return Err(Status::REQUEST_INVALID),
            PKeyTableRecord::ID => {
                query = Self::of::<PKeyTableRecord, PKeyBlock>(request, PKeyTableRecord::PORT);
                for end in ends {
                    query.pkeys(&end)?;
                }
            }
            SlToVlRecord::ID => {
                query = Self::of::<SlToVlRecord, SlToVl>(request, SlToVlRecord::INPUT | SlToVlRecord::OUTPUT);
                for end in ends {
                    query.sl_to_vl(&end)?;
                }
            }
            VlArbRecord::ID => {
                query = Self::of::<VlArbRecord, VlArbBlock>(request, VlArbRecord::PORT);
                for end in ends {
                    query.arbitration(&end)?;
                }
            }
            GuidInfoRecord::ID => {
                query = Self::of::<GuidInfoRecord, GuidInfo>(request, Components::NONE);
                for end in ends {
                    query.guids(&end, registry)?;
                }
            }
            _ => {
                let top_mlid = registry.busy_mlids().next_back();
                query = Self::of::<MftRecord, MftBlock>(request, Components::NONE);
                for end in ends {
                    query.multicast(&end, top_mlid)?;
                }
            }
        }
        Ok(query)
    }

    /// `ports` are the components that count only on a switch.
    fn of<R: Record, A: Attribute>(request: &'a Mad, ports: Components) -> Self {
        let table = RecordSet::new::<R>(request, Components::bit(0) | ports);
        DeviceQuery { request, table, attribute: A::ID, reads: Vec::new() }
    }

    fn read(&mut self, record: &impl Layout, port: PortId, modifier: u32) -> Result<(), Status> {
        let mut head = [0; HEAD];
        record.encode(&mut head);
        self.reads.push(Read { head, port, modifier });
        if self.reads.len() > limits::DEVICE_QUERY_SMPS { Err(Status::NO_RESOURCES) } else { Ok(()) }
    }

    /// The ports of `end` that the request is about.
    fn ports(&self, end: &EndPort, component: Components, asked: PortNum) -> Vec<PortNum> {
        let asked = if end.node.is_switch() { given(self.request, component, asked) } else { None };
        end.ports().map(|(id, _)| id.port).filter(|&port| asked.is_none_or(|asked| asked == port)).collect()
    }

    /// Those of `all` that the request is about.
    fn asked_for<T: Copy + Eq, I: Iterator<Item = T>>(&self, all: I, component: Components, asked: T) -> Vec<T> {
        let asked = given(self.request, component, asked);
        all.filter(|&value| asked.is_none_or(|asked| asked == value)).collect()
    }

    fn pkeys(&mut self, end: &EndPort) -> Result<(), Status> {
        let asked: PKeyTableRecord = self.request.attribute();
        for port in self.ports(end, PKeyTableRecord::PORT, asked.port) {
            let blocks = 0..end.node.pkey_capacity(port).div_ceil(PKeyBlock::LEN) as u16;
            for block in self.asked_for(blocks, PKeyTableRecord::BLOCK, asked.block) {
                let mut record = PKeyTableRecord { lid: end.lid(), block, port, ..Default::default() };
                if let Some(keys) = end.node.port(port).and_then(|port| port.pkeys.as_deref()) {
                    let key = |at| keys.get(usize::from(block) * PKeyBlock::LEN + at).copied().unwrap_or(PKey::EMPTY);
                    record.table.keys = std::array::from_fn(key);
                    self.table.offer(&record)?;
                } else {
                    self.read(&record, end.id, PKeyBlock::modifier(on_switch(end, port), block))?;
                }
            }
        }
        Ok(())
    }

    fn sl_to_vl(&mut self, end: &EndPort) -> Result<(), Status> {
        let asked: SlToVlRecord = self.request.attribute();
        let has_sl_mapping = end.port.info.capabilities.contains(Capabilities::SL_MAPPING);
        let inputs = self.ports(end, SlToVlRecord::INPUT, asked.input);
        for output in self.ports(end, SlToVlRecord::OUTPUT, asked.output) {
            if !has_sl_mapping && end.node.is_end_port(output) {
                continue;
            }
            for &input in &inputs {
                let input = on_switch(end, input);
                let output = on_switch(end, output);
                let record = SlToVlRecord { lid: end.lid(), input, output, ..Default::default() };
                self.read(&record, end.id, SlToVl::modifier(input, output))?;
            }
        }
        Ok(())
    }

    fn arbitration(&mut self, end: &EndPort) -> Result<(), Status> {
        let asked: VlArbRecord = self.request.attribute();
        for port in self.ports(end, VlArbRecord::PORT, asked.port) {
            let Some(info) = end.node.port(port).map(|port| &port.info).filter(|info| info.vl_cap > 1) else {
                continue;
            };
            if end.node.is_base_port0(port) {
                continue;
            }
            let blocks = |first: u8, entries: u8| first..first + entries.div_ceil(32).min(2);
            let all = blocks(VlArbBlock::LOW_PRIORITY, info.vl_arb_low_cap)
                .chain(blocks(VlArbBlock::HIGH_PRIORITY, info.vl_arb_high_cap));
            for block in self.asked_for(all, VlArbRecord::BLOCK, asked.block) {
                let record = VlArbRecord { lid: end.lid(), port, block, ..Default::default() };
                self.read(&record, end.id, VlArbBlock::modifier(on_switch(end, port), block))?;
            }
        }
        Ok(())
    }

    fn guids(&mut self, end: &EndPort, registry: &Registry) -> Result<(), Status> {
        let asked: GuidInfoRecord = self.request.attribute();
        for block in self.asked_for(0..end.port.info.guid_cap.div_ceil(8), GuidInfoRecord::BLOCK, asked.block) {
            let record = GuidInfoRecord { lid: end.lid(), block, ..Default::default() };
            match registry.guid_block(GuidBlock { port: end.port.guid, number: block }) {
                Some(table) => self.table.offer(&GuidInfoRecord { table, ..record })?,
                None => self.read(&record, end.id, block.into())?,
            }
        }
        Ok(())
    }

    /// `top_mlid` is the highest MLID that has members.
    fn multicast(&mut self, end: &EndPort, top_mlid: Option<Lid>) -> Result<(), Status> {
        let Some(switch) = &end.node.switch else { return Ok(()) };
        let asked: MftRecord = self.request.attribute();
        let last = given(self.request, MftRecord::BLOCK, asked.block).or(top_mlid.map(block_of));
        let blocks = last.map_or(0, |last| last + 1).min(switch.info.multicast_fdb_cap.div_ceil(MftBlock::LEN as u16));
        for block in self.asked_for(0..blocks, MftRecord::BLOCK, asked.block) {
            for position in self.asked_for(0..positions(end.node), MftRecord::POSITION, asked.position) {
                let record = MftRecord { lid: end.lid(), position, block, ..Default::default() };
                self.read(&record, end.id, MftBlock::modifier(position, block))?;
            }
        }
        Ok(())
    }

    pub fn smps(&self) -> impl ExactSizeIterator<Item = (PortId, Mad)> {
        self.reads
            .iter()
            .map(|read| (read.port, Mad::new(Class::SubnDirected, Method::Get, self.attribute, read.modifier)))
    }

    /// Takes the reply to each SMP, or `None` where the device has no such table.
    pub fn finish(mut self, replies: &[Option<Mad>]) -> Answer {
        for (read, reply) in self.reads.iter().zip(replies) {
            let Some(reply) = reply else { continue };
            self.table.offer_with(|bytes| {
                read.head.put(bytes, 0, HEAD * 8);
                for (byte, value) in bytes[HEAD..].iter_mut().zip(reply.data()) {
                    *byte = *value;
                }
            })?;
        }
        self.table.finish()
    }
}

/// The port number for an SMP's modifier. Only a switch reads it: other nodes answer for the port by which the SMP came
/// in.
fn on_switch(end: &EndPort, port: PortNum) -> PortNum {
    if end.node.is_switch() { port } else { PortNum(0) }
}
