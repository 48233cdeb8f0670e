//! The text of each dump file, as OpenSM's `osm_dump.c` and `fabric_dump_hca_ordering` lay it out.

use std::collections::VecDeque;
use std::io::{self, Write};

use mad_wire::smp::{NodeType, PortState};
use mad_wire::{Lid, LinkSpeed, PortNum};
use rsm_text::printable;
use sm_api::{Dump, DumpFile, DumpedNode, DumpedPort};

/// Writes the text of one file.
pub fn write(dump: &Dump, file: DumpFile, out: &mut impl Write) -> io::Result<()> {
    match file {
        DumpFile::SubnetList => subnet_list(dump, out),
        DumpFile::Lfts => lfts(dump, out),
        DumpFile::Fdbs => fdbs(dump, out),
        DumpFile::MulticastFdbs => multicast_fdbs(dump, out),
        DumpFile::SlToVl => sl_to_vl(dump, out),
        DumpFile::HostOrder => host_order(dump, out),
    }
}

fn is_switch(node: &DumpedNode) -> bool {
    node.node_type == NodeType::Switch.code()
}

/// A node's name, which cannot end its line, or the braces or quotes that it stands in.
fn name(node: &DumpedNode) -> String {
    const LONGEST: usize = 255;
    let harmless = |c| match c {
        '{' => '(',
        '}' => ')',
        '"' | '\'' => '`',
        _ => c,
    };
    let mut name: String = printable(&node.name).chars().map(harmless).collect();
    // OpenSM reads its tables back through a buffer of 1 KiB.
    name.truncate(name.floor_char_boundary(LONGEST));
    name
}

/// The short and the long word for a node's type.
fn type_names(node: &DumpedNode) -> (&'static str, &'static str) {
    match node.node_type {
        code if code == NodeType::Ca.code() => ("CA", "Channel Adapter"),
        code if code == NodeType::Switch.code() => ("SW", "Switch"),
        code if code == NodeType::Router.code() => ("Rt", "Router"),
        _ => ("**", "UNKNOWN"),
    }
}

fn far_end<'a>(dump: &'a Dump, port: &DumpedPort) -> Option<(&'a DumpedNode, &'a DumpedPort)> {
    let (index, number) = port.peer?;
    let node = dump.nodes.get(index as usize)?;
    Some((node, node.ports.iter().find(|port| port.number == number)?))
}

fn end_ports(node: &DumpedNode) -> impl Iterator<Item = &DumpedPort> {
    node.ports.iter().filter(|port| !is_switch(node) || port.number == PortNum::MANAGEMENT)
}

/// For each LID up to the highest in use, the index of its node, and its port.
fn owners(dump: &Dump) -> Vec<Option<(usize, &DumpedPort)>> {
    let mut owners = vec![None];
    for (index, node) in dump.nodes.iter().enumerate() {
        for port in end_ports(node).filter(|port| port.lid.is_unicast()) {
            for lid in port.lid.range(port.lmc) {
                owners.resize(owners.len().max(lid.index() + 1), None);
                owners[lid.index()] = Some((index, port));
            }
        }
    }
    owners
}

/// The port by which a switch forwards a LID, if it has such a port.
fn route(switch: &DumpedNode, lid: usize) -> Option<u8> {
    switch.lft.get(lid).copied().filter(|&port| port <= switch.num_ports && port != PortNum::NONE.0)
}

fn subnet_list(dump: &Dump, out: &mut impl Write) -> io::Result<()> {
    for node in &dump.nodes {
        for port in &node.ports {
            let Some((far_node, far_port)) = far_end(dump, port) else { continue };
            // OpenSM prints the far end's vendor wider, and its device ID in the upper half of 32 bits.
            cable_end(node, port, 6, node.device_id.into(), out)?;
            cable_end(far_node, far_port, 8, u32::from(far_node.device_id) << 16, out)?;
            let state = match port.state {
                code if code == PortState::Active.code() => "ACT",
                code if code == PortState::Armed.code() => "ARM",
                code if code == PortState::Init.code() => "INI",
                _ => "DWN",
            };
            let width = port.lanes.map_or_else(|| "??".into(), |lanes| format!("{lanes}x"));
            writeln!(out, "PHY={width} LOG={state} SPD={}", lane_speed(port.speed))?;
        }
    }
    Ok(())
}

/// One end of a line of the subnet list. `digits` is the width of the vendor ID.
fn cable_end(node: &DumpedNode, port: &DumpedPort, digits: usize, device: u32, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{ {}{} Ports:{:02X} ", type_names(node).0, if port.is_master { "-SM" } else { "" }, node.num_ports)?;
    write!(out, "SystemGUID:{:016x} NodeGUID:{:016x} ", node.system_image_guid.0, node.guid.0)?;
    write!(out, "PortGUID:{:016x} VenID:{:0digits$X} DevID:{device:04X} ", port.guid.0, node.vendor_id)?;
    write!(out, "Rev:{:08X} {{{}}} LID:{:04X} PN:{:02X} }} ", node.revision, name(node), port.lid.0, port.number.0)
}

/// In Gb/s. Open OpenSM stops at HDR, and the later speeds go on in the same way.
fn lane_speed(speed: Option<LinkSpeed>) -> &'static str {
    match speed {
        Some(LinkSpeed::Sdr) => "2.5",
        Some(LinkSpeed::Ddr) => "5",
        Some(LinkSpeed::Qdr) => "10",
        Some(LinkSpeed::Fdr10) => "FDR10",
        Some(LinkSpeed::Fdr) => "14",
        Some(LinkSpeed::Edr) => "25",
        Some(LinkSpeed::Hdr) => "50",
        Some(LinkSpeed::Ndr) => "100",
        Some(LinkSpeed::Xdr) => "200",
        Some(LinkSpeed::Unknown(_)) | None => "??",
    }
}

fn lfts(dump: &Dump, out: &mut impl Write) -> io::Result<()> {
    let describe = |owner: Option<(usize, &DumpedPort)>| match owner {
        Some((index, port)) => {
            let node = &dump.nodes[index];
            format!("{} portguid {:#018x}: '{}'", type_names(node).1, port.guid.0, name(node))
        }
        None => "unknown node and type".into(),
    };
    let comments: Vec<String> = owners(dump).into_iter().map(describe).collect();
    let top = comments.len() - 1;
    for switch in dump.nodes.iter().filter(|node| is_switch(node)) {
        let own_lid = switch.ports.first().map_or(0, |port| port.lid.0);
        let guid = switch.guid.0;
        writeln!(out, "Unicast lids [0-{top}] of switch Lid {own_lid} guid {guid:#018x} ('{}'):", name(switch))?;
        for (lid, comment) in comments.iter().enumerate().skip(1) {
            if let Some(port) = route(switch, lid) {
                writeln!(out, "{lid:#06x} {port:03} # {comment}")?;
            }
        }
        writeln!(out, "{top} lids dumped")?;
    }
    Ok(())
}

/// The fewest cables between any two switches.
struct Distances {
    /// For each node that is a switch, its number among them.
    numbers: Vec<Option<usize>>,
    rows: Vec<Vec<u8>>,
}

impl Distances {
    const FAR: u8 = u8::MAX;

    fn new(dump: &Dump) -> Distances {
        let switches: Vec<usize> = (0..dump.nodes.len()).filter(|&index| is_switch(&dump.nodes[index])).collect();
        let mut numbers = vec![None; dump.nodes.len()];
        for (number, &index) in switches.iter().enumerate() {
            numbers[index] = Some(number);
        }
        let neighbour = |port: &DumpedPort| *numbers.get(port.peer?.0 as usize)?;
        let neighbours: Vec<Vec<usize>> =
            switches.iter().map(|&index| dump.nodes[index].ports.iter().filter_map(neighbour).collect()).collect();
        let mut rows = Vec::new();
        for start in 0..switches.len() {
            let mut row = vec![Distances::FAR; switches.len()];
            row[start] = 0;
            let mut queue = VecDeque::from([start]);
            while let Some(at) = queue.pop_front() {
                for &next in &neighbours[at] {
                    if row[next] == Distances::FAR && row[at] < Distances::FAR - 1 {
                        row[next] = row[at] + 1;
                        queue.push_back(next);
                    }
                }
            }
            rows.push(row);
        }
        Distances { numbers, rows }
    }

    /// The fewest hops to an end port for a packet that leaves a switch by `exit`. Nodes are given by their indexes.
    fn by_way_of(&self, switch: usize, exit: &DumpedPort, (node, port): (usize, &DumpedPort)) -> Option<u32> {
        let Some((next, entry)) = exit.peer else { return (switch == node).then_some(0) };
        if next as usize == node && entry == port.number {
            return Some(1);
        }
        let (home, last_hop) = port.peer.map_or((node, 0), |(leaf, _)| (leaf as usize, 1));
        let [next, home] = [next as usize, home].map(|index| self.numbers.get(index).copied().flatten());
        let between = self.rows[next?][home?];
        (between != Distances::FAR).then(|| 1 + u32::from(between) + last_hop)
    }

    /// The same by whichever port is best.
    fn least(&self, switch: usize, (node, port): (usize, &DumpedPort)) -> Option<u32> {
        let (home, last_hop) = port.peer.map_or((node, 0), |(leaf, _)| (leaf as usize, 1));
        Some(u32::from(self.rows[self.numbers[switch]?][(*self.numbers.get(home)?)?]) + last_hop)
    }
}

fn fdbs(dump: &Dump, out: &mut impl Write) -> io::Result<()> {
    let owners = owners(dump);
    let distances = Distances::new(dump);
    for (index, switch) in dump.nodes.iter().enumerate().filter(|(_, node)| is_switch(node)) {
        writeln!(out, "dump_ucast_routes: Switch {:#018x}\nLID    : Port : Hops : Optimal", switch.guid.0)?;
        for (lid, &owner) in owners.iter().enumerate().skip(1) {
            write!(out, "0x{lid:04X} : ")?;
            let (Some(owner), Some(number)) = (owner, route(switch, lid)) else {
                writeln!(out, "UNREACHABLE")?;
                continue;
            };
            let hops_by = |exit: &DumpedPort| distances.by_way_of(index, exit, owner);
            let exit = switch.ports.iter().find(|port| port.number.0 == number);
            match (exit.and_then(hops_by), distances.least(index, owner)) {
                (Some(hops), Some(least)) if hops > least => {
                    let best = switch.ports.iter().find(|exit| hops_by(exit) == Some(least));
                    let best = best.map_or(number, |exit| exit.number.0);
                    writeln!(out, "{number:03}  : {hops:02}   : No {least} hop path possible via port {best}!")?;
                }
                (Some(hops), _) => writeln!(out, "{number:03}  : {hops:02}   : yes")?,
                (None, _) => writeln!(out, "{number:03}  : HOPS UNKNOWN")?,
            }
        }
    }
    Ok(())
}

fn multicast_fdbs(dump: &Dump, out: &mut impl Write) -> io::Result<()> {
    for switch in dump.nodes.iter().filter(|node| !node.mft.is_empty()) {
        writeln!(out, "\nSwitch {:#018x}\nLID    : Out Port(s)", switch.guid.0)?;
        for (Lid(mlid), ports) in &switch.mft {
            write!(out, "0x{mlid:04X} :")?;
            for PortNum(port) in ports {
                write!(out, " 0x{port:03X} ")?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

fn sl_to_vl(dump: &Dump, out: &mut impl Write) -> io::Result<()> {
    let heading: Vec<String> = (0..16).map(|sl| format!("{sl:<2}")).collect();
    let heading = format!("#in out : {}", heading.join(" "));
    let rule = format!("#{}", "-".repeat(56));
    let mut ends: Vec<_> = dump.nodes.iter().flat_map(|node| end_ports(node).map(move |port| (node, port))).collect();
    ends.sort_by_key(|(_, port)| port.guid.0.swap_bytes());
    for (node, end) in ends {
        let kind = type_names(node).1;
        let guid = end.guid.0;
        let lid = end.lid.0;
        writeln!(out, "{kind} {guid:#018x}, base LID {lid}, \"{}\"\n{heading}\n{rule}", name(node))?;
        for (output, tables) in node.sl_to_vl.iter().filter(|(output, _)| is_switch(node) || *output == end.number) {
            let (last_input, output) = if is_switch(node) { (node.num_ports, output.0) } else { (0, 0) };
            for (input, vls) in (0..=last_input).zip(tables.iter().cycle()) {
                write!(out, "{input:<3} {output:<3} :")?;
                for vl in vls {
                    write!(out, " {vl:<2}")?;
                }
                writeln!(out)?;
            }
        }
        writeln!(out, "{rule}\n")?;
    }
    Ok(())
}

fn host_order(dump: &Dump, out: &mut impl Write) -> io::Result<()> {
    let owners = owners(dump);
    for lid in &dump.host_order {
        if let Some(Some((index, _))) = owners.get(lid.index()) {
            writeln!(out, "{:#06x}\t{}", lid.0, name(&dump.nodes[*index]))?;
        }
    }
    Ok(())
}
