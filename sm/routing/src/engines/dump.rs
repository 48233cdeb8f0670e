//! Reads forwarding tables as OpenSM (`opensm-lfts.dump`), `dump_fts` and `ibroute` print them.

use std::collections::BTreeMap;

use mad_wire::{Guid, Lid, PortNum};
use rsm_text::{Diagnostic, Source};
use rustc_hash::FxHashMap;

use crate::graph::Graph;
use crate::{FileEntry, Lft, Topology};

const ENTRY_HELP: &str = "write the LID in hex and then the port, as in `0x001a 007`";

/// Each switch's entries, by its GUID. Titles, prompts and totals are passed over; a damaged entry is an error.
pub fn parse_dump(source: &Source) -> Result<BTreeMap<Guid, Vec<FileEntry>>, Diagnostic> {
    let at = |part: &str, message: String| Diagnostic::error(message).at(source, source.span_of(part));
    let mut tables: BTreeMap<Guid, Vec<FileEntry>> = BTreeMap::new();
    let mut section = Section::Preamble;
    for (_, line) in source.lines() {
        let mut words = line.split_whitespace();
        let Some(first) = words.next() else { continue };
        if first.contains('\x1b') {
            return Err(
                at(first, "the line has a terminal's colour codes".into()).help("save the dump with `dump_fts > FILE`")
            );
        } else if first.eq_ignore_ascii_case("multicast") {
            section = Section::Multicast;
        } else if first.eq_ignore_ascii_case("unicast") {
            let guid = guid_after(line, "guid").ok_or_else(|| {
                at(line, "this heading names no switch".into()).help("it needs the switch's `guid 0x...`")
            })?;
            if tables.insert(guid, Vec::new()).is_some() {
                return Err(at(line, format!("a second table for switch {guid}")).help("keep one dump in the file"));
            }
            section = Section::Unicast(guid);
        } else if let Some(digits) = first.strip_prefix("0x").or_else(|| first.strip_prefix("0X")) {
            let guid = match section {
                Section::Unicast(guid) => guid,
                Section::Multicast => continue,
                Section::Preamble => {
                    return Err(at(first, "an entry before any switch".into())
                        .help("each table starts with `Unicast lids [...] of switch Lid N guid 0x...`"));
                }
            };
            let lid = u16::from_str_radix(digits, 16).map(Lid).ok().filter(|&lid| lid <= Lid::MAX_UNICAST);
            let lid = lid.ok_or_else(|| at(first, format!("`{first}` is not a unicast LID")).help(ENTRY_HELP))?;
            let word = words.next().ok_or_else(|| at(line, "the entry has no port".into()).help(ENTRY_HELP))?;
            let port = word.split(['#', ':']).next().and_then(|digits| digits.parse().ok()).map(PortNum);
            let port = port.ok_or_else(|| at(word, format!("`{word}` is not a port number")).help(ENTRY_HELP))?;
            if lid.is_unicast() && port != PortNum::NONE {
                tables.entry(guid).or_default().push(FileEntry { lid, port, guid: guid_after(line, "portguid") });
            }
        }
    }
    if tables.values().all(Vec::is_empty) {
        return Err(Diagnostic::error(format!("{} holds no unicast forwarding table", source.name))
            .help("give OpenSM's opensm-lfts.dump, or the output of dump_fts"));
    }
    Ok(tables)
}

#[derive(Clone, Copy)]
enum Section {
    Preamble,
    Unicast(Guid),
    Multicast,
}

/// The GUID that follows the word `key`. Only the first such word counts, because a later one is part of a node's name.
fn guid_after(line: &str, key: &str) -> Option<Guid> {
    let word = line.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case(key)).nth(1)?;
    word.trim_end_matches([':', ')', ',']).parse().ok()
}

/// The file's entries under today's LIDs, or `None` if it is about other switches.
pub(super) fn tables(topology: &Topology, graph: &Graph, file: &BTreeMap<Guid, Vec<FileEntry>>) -> Option<Vec<Lft>> {
    let ports: FxHashMap<_, _> = topology.endpoints.iter().map(|endpoint| (endpoint.guid, endpoint)).collect();
    let present_lid = |entry: &FileEntry| match entry.guid.filter(|guid| guid.0 != 0) {
        Some(guid) => ports.get(&guid).map(|port| port.lid.index() + entry.lid.index() % (1 << (port.lmc & 7))),
        None => Some(entry.lid.index()),
    };
    let table = |entries: &[FileEntry]| {
        let mut table = graph.blank_table().to_vec();
        for entry in entries {
            if let Some(destination) = present_lid(entry).and_then(|lid| graph.destination(lid)) {
                table[destination.index()] = entry.port.0;
            }
        }
        Lft::from(table)
    };
    let entries = topology.switches.iter().map(|switch| file.get(&switch.guid).map_or(&[][..], Vec::as_slice));
    let knows_a_switch = entries.clone().any(|entries| !entries.is_empty());
    if !knows_a_switch && !topology.switches.is_empty() {
        return None;
    }
    Some(entries.map(table).collect())
}
