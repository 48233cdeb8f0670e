//! Topology files: the output of `ibnetdiscover`, and ibsim's net files.

use std::collections::hash_map::Entry;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, LinkSpeed, LinkWidth, PortNum};
use rsm_text::{Diagnostic, Source, count};
use rustc_hash::FxHashMap;

use super::lines::{self, Fault, Header, Line, PortLine, Rate, number};
use super::{Blueprint, Cable, EndPort, NodeSpec, PortRef};

pub(super) const MOST_BYTES: u64 = 128 << 20;
pub(crate) const MOST_NODES: usize = 100_000;
pub(crate) const MOST_PORTS: usize = 1_000_000;

const ONE_RUN: &str = "give each its own; if the file holds several runs of ibnetdiscover, keep one";
const BOTH_ENDS: &str = "list each cable at both its ends, or at neither; if the file was cut short, save it again";

pub(super) fn read(source: &Source) -> Result<Blueprint, Diagnostic> {
    let mut reader = Reader::new(source);
    let located =
        |Fault(part, message, fix): Fault| Diagnostic::error(message).at(source, source.span_of(part)).help(fix);
    for (_, line) in source.lines() {
        reader.take(line).map_err(located)?;
    }
    let cables = reader.cables().map_err(located)?;
    if reader.records.is_empty() {
        let fix = "save what `ibnetdiscover` prints without -l, -p or -H: records that start as Switch 36 \"S-...\"";
        return Err(Diagnostic::error(format!("{} describes no switch and no host", source.name)).help(fix));
    }
    Ok(Blueprint { nodes: reader.records.into_iter().map(|record| record.spec).collect(), cables })
}

struct Record<'a> {
    id: &'a str,
    spec: NodeSpec,
    ports: Vec<PortLine<'a>>,
}

/// What the lines above a header say of its node.
#[derive(Default)]
struct Preamble<'a> {
    vendor_id: Option<u32>,
    device_id: Option<u16>,
    system_guid: Option<Guid>,
    guid: Option<&'a str>,
}

/// ibsim counts up from a base for the nodes that have no GUID of their own.
struct GuidPool {
    base: u64,
    next: u64,
}

struct Reader<'a> {
    source: &'a Source,
    records: Vec<Record<'a>>,
    /// Whether a port's line belongs to the last record.
    open: bool,
    by_id: FxHashMap<&'a str, usize>,
    /// Where each GUID of a node, and of an end port, was first seen.
    node_guids: FxHashMap<Guid, &'a str>,
    port_guids: FxHashMap<Guid, &'a str>,
    ports: usize,
    preamble: Preamble<'a>,
    pools: FxHashMap<NodeType, GuidPool>,
    /// For the ports that name none.
    rate: Rate,
}

fn line_of(source: &Source, part: &str) -> usize {
    source.line_number(source.span_of(part).start)
}

fn claim<'a>(source: &Source, seen: &mut FxHashMap<Guid, &'a str>, guid: Guid, at: &'a str) -> Result<(), Fault<'a>> {
    match seen.insert(guid, at) {
        _ if guid == Guid(0) => Err(Fault(at, "a GUID cannot be 0".into(), "give each node and port its own")),
        Some(first) => Err(Fault(at, format!("the GUID {guid} is also on line {}", line_of(source, first)), ONE_RUN)),
        None => Ok(()),
    }
}

impl<'a> Reader<'a> {
    fn new(source: &'a Source) -> Reader<'a> {
        Reader {
            source,
            records: Vec::new(),
            open: false,
            by_id: FxHashMap::default(),
            node_guids: FxHashMap::default(),
            port_guids: FxHashMap::default(),
            ports: 0,
            preamble: Preamble::default(),
            pools: FxHashMap::default(),
            rate: Rate::default(),
        }
    }

    fn take(&mut self, line: &'a str) -> Result<(), Fault<'a>> {
        match lines::parse(line)? {
            Line::Setting { key, value } => self.setting(&key.to_ascii_lowercase(), value),
            Line::Header(header) => self.header(header),
            Line::Port(port) => self.port(port),
            Line::Other => Ok(()),
        }
    }

    fn pool(&mut self, kind: NodeType) -> &mut GuidPool {
        let base = u64::from(kind.code()) << 20;
        self.pools.entry(kind).or_insert(GuidPool { base, next: base })
    }

    fn setting(&mut self, key: &str, value: &'a str) -> Result<(), Fault<'a>> {
        match key {
            "vendid" => self.preamble.vendor_id = Some(number(value)?),
            "devid" => self.preamble.device_id = Some(number(value)?),
            "sysimgguid" => self.preamble.system_guid = Some(Guid(number(value)?)),
            "switchguid" | "switchguids" => self.rebase(NodeType::Switch, value)?,
            "caguid" | "hcaguid" | "hcaguids" => self.rebase(NodeType::Ca, value)?,
            "rtguid" | "rtguids" => self.rebase(NodeType::Router, value)?,
            "width" | "speed" | "extspeed" => return self.rate.set(key, value),
            _ => return Ok(()),
        }
        self.open = false;
        Ok(())
    }

    fn rebase(&mut self, kind: NodeType, value: &'a str) -> Result<(), Fault<'a>> {
        let pool = self.pool(kind);
        if let Some(offset) = value.strip_prefix('+') {
            pool.next = pool.base.wrapping_add(number(offset)?);
        } else {
            pool.base = number(value)?;
            pool.next = pool.base;
        }
        self.preamble.guid = Some(value);
        Ok(())
    }

    fn header(&mut self, header: Header<'a>) -> Result<(), Fault<'a>> {
        let Header { kind, ports, id, .. } = header;
        self.ports += usize::from(ports);
        if self.records.len() == MOST_NODES || self.ports > MOST_PORTS {
            let nodes = count(MOST_NODES, "node");
            let ports = count(MOST_PORTS, "port");
            let message = format!("the simulator takes at most {nodes} with {ports} in all");
            return Err(Fault(id, message, "a subnet has only 49,151 LIDs: check that this is one subnet"));
        }
        let preamble = std::mem::take(&mut self.preamble);
        let in_name = id.split_once('-').filter(|(kind, _)| kind.len() == 1).and_then(|(_, hex)| hex.parse().ok());
        let pool = self.pool(kind);
        let guid = match in_name {
            Some(guid) if preamble.guid.is_none() => guid,
            _ => Guid(pool.next),
        };
        pool.next = guid.0.wrapping_add(if kind == NodeType::Switch { 1 } else { u64::from(ports) + 1 });
        claim(self.source, &mut self.node_guids, guid, preamble.guid.unwrap_or(id))?;
        match self.by_id.entry(id) {
            Entry::Vacant(slot) => slot.insert(self.records.len()),
            Entry::Occupied(first) => {
                let line = line_of(self.source, first.key());
                return Err(Fault(id, format!("a node on line {line} is also called `{id}`"), ONE_RUN));
            }
        };
        let mut spec = NodeSpec::new(kind, guid, header.description.unwrap_or(id), ports);
        spec.system_guid = preamble.system_guid.unwrap_or(guid);
        spec.device.vendor_id = preamble.vendor_id.unwrap_or(spec.device.vendor_id);
        let usual = if spec.is_aggregation_node() { super::AGGREGATION_DEVICE } else { spec.device.device_id };
        spec.device.device_id = preamble.device_id.unwrap_or(usual);
        if kind == NodeType::Switch {
            claim(self.source, &mut self.port_guids, guid, id)?;
            spec.device.enhanced_port0 = header.enhanced_port0;
            spec.preset_lid(PortNum::MANAGEMENT, header.lid.0, if header.enhanced_port0 { header.lid.1 } else { 0 });
        }
        self.records.push(Record { id, spec, ports: Vec::new() });
        self.open = true;
        Ok(())
    }

    fn port(&mut self, mut port: PortLine<'a>) -> Result<(), Fault<'a>> {
        let record = if self.open { self.records.last_mut() } else { None };
        let Some(Record { id, spec, ports }) = record else {
            let fix = "put a line such as Switch 36 \"name\" or Ca 1 \"name\" above it";
            return Err(Fault(port.text, "this port belongs to no node".into(), fix));
        };
        let number = PortNum(port.number);
        if port.number > spec.ports {
            let message = format!("`{id}` has {}, so it has no port {number}", count(spec.ports.into(), "port"));
            return Err(Fault(port.text, message, "correct the port, or the count in the node's first line"));
        }
        if let Some(first) = ports.iter().find(|other| other.number == port.number) {
            let message = format!("port {number} of `{id}` is also on line {}", line_of(self.source, first.text));
            return Err(Fault(port.text, message, "a port takes one cable: remove one of the lines"));
        }
        if spec.kind != NodeType::Switch {
            let guid = port.guid.unwrap_or(spec.end_port(number).guid);
            claim(self.source, &mut self.port_guids, guid, port.text)?;
            spec.set_end_port(EndPort { number, guid, lid: port.lid.0, lmc: port.lid.1 });
        }
        port.rate = Rate { width: port.rate.width.or(self.rate.width), speed: port.rate.speed.or(self.rate.speed) };
        ports.push(port);
        Ok(())
    }

    fn cables(&self) -> Result<Vec<Cable>, Fault<'a>> {
        let mut cables = Vec::new();
        for (index, record) in self.records.iter().enumerate() {
            for port in &record.ports {
                let (far_index, far) = self.far_end(record, port)?;
                if (index, port.number) > (far_index, far.number) {
                    continue;
                }
                let far_node = self.records[far_index].spec.guid;
                // Where the ends differ the link trains at the lesser, and where neither names a rate at 4x SDR, as in
                // ibsim.
                let rates = [port.rate, far.rate];
                cables.push(Cable {
                    ends: [PortRef::new(record.spec.guid, port.number), PortRef::new(far_node, far.number)],
                    width: rates.iter().filter_map(|r| r.width).min_by_key(|w| w.lanes()).unwrap_or(LinkWidth::X4),
                    speed: rates.iter().filter_map(|rate| rate.speed).min().unwrap_or(LinkSpeed::Sdr),
                });
            }
        }
        Ok(cables)
    }

    /// The record and the line at the other end of `port`'s cable, if they agree with it.
    fn far_end(&self, record: &Record<'a>, port: &PortLine<'a>) -> Result<(usize, &PortLine<'a>), Fault<'a>> {
        let PortLine { text, peer, peer_port, .. } = *port;
        let Some(&index) = self.by_id.get(peer) else {
            let fix = "add its record or remove this line; if the file was cut short, save it again";
            return Err(Fault(peer, format!("the file has no node `{peer}`"), fix));
        };
        let far = &self.records[index];
        let message = match far.ports.iter().find(|line| line.number == peer_port) {
            Some(line) if std::ptr::eq(line, port) => {
                return Err(Fault(text, "the port is cabled to itself".into(), "name another port as its peer"));
            }
            Some(line) if line.peer == record.id && line.peer_port == port.number => return Ok((index, line)),
            Some(line) => {
                let at = line_of(self.source, line.text);
                let node = line.peer;
                let port = line.peer_port;
                format!("line {at} cables port {peer_port} of `{peer}` to port {port} of `{node}` instead")
            }
            None if peer_port > far.spec.ports => {
                let message =
                    format!("`{peer}` has {}, so it has no port {peer_port}", count(far.spec.ports.into(), "port"));
                return Err(Fault(text, message, "correct the port, or the count in that node's first line"));
            }
            None => format!("`{peer}` on line {} lists no cable at port {peer_port}", line_of(self.source, far.id)),
        };
        Err(Fault(text, message, BOTH_ENDS))
    }
}
