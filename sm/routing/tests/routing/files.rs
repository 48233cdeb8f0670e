//! The `file` engine. The samples are OpenSM's `ftree` routes for `topogen fat2 4`, as it and `dump_fts` print them.

use mad_wire::{Guid, Lid, PortNum};
use rsm_text::Source;
use sm_routing::{Engine, FileEntry, Options, adopt, moved, parse_dump, repair, route};

use crate::checker::assert_sound;
use crate::fabrics::Fabric;
use crate::{only, routed};

const OPENSM: &str = include_str!("../samples/opensm-lfts.dump");
const DUMP_FTS: &str = include_str!("../samples/dump_fts.txt");
const SPINE: Guid = Guid(0x0c42_a100_a6ce_cc10);

fn options(text: &str) -> Options {
    Options { file: parse_dump(&Source::new("lfts", text)).unwrap(), ..only(Engine::File) }
}

fn fabric() -> Fabric {
    Fabric::parse(include_str!("../samples/ibnetdiscover.topo"))
}

#[test]
fn both_tools_dumps_read_alike_however_they_were_saved() {
    let file = options(OPENSM).file;
    assert_eq!(file[&SPINE][0], FileEntry { lid: Lid(1), port: PortNum(1), guid: Some(Guid(0xb8ce_f600_91b7_5841)) });
    let multicast = "Multicast mlids [0xc000-0xc3ff] of switch Lid 2 guid 0x0c42a100a6cecc10 (spine000):\n0xc000 x x\n";
    for text in [
        DUMP_FTS.to_owned(),
        format!("\u{feff}[root@head ~]# dump_fts\r\n{}\r\n{multicast}", DUMP_FTS.replace('\n', " \r\n")),
        OPENSM.to_uppercase().replace(' ', "\t"),
    ] {
        assert_eq!(options(&text).file, file);
    }
}

#[test]
fn a_damaged_dump_is_refused_with_its_line() {
    let heading = OPENSM.lines().next().unwrap();
    for (text, line, message) in [
        (format!("{heading}\n0x0001 0o1\n"), Some(2), "`0o1` is not a port number"),
        (format!("{heading}\n0x0001 300\n"), Some(2), "`300` is not a port number"),
        (format!("{heading}\n0x0001 001\n0x0002"), Some(3), "has no port"),
        (format!("{heading}\n0xc001 001\n"), Some(2), "not a unicast LID"),
        (format!("{heading}\n0x0001 001\n{heading}\n"), Some(3), "a second table"),
        ("Unicast lids [0-14] of switch Lid 2\n".into(), Some(1), "names no switch"),
        ("\n0x0001 001\n".into(), Some(2), "before any switch"),
        (format!("{heading}\n\x1b[31m0x0001 001\n"), Some(2), "colour codes"),
        (String::new(), None, "holds no unicast forwarding table"),
    ] {
        let error = parse_dump(&Source::new("lfts", &text)).unwrap_err();
        assert!(error.line() == line && error.message.contains(message), "{error}");
    }
}

#[test]
fn the_files_routes_follow_their_hosts_to_new_lids() {
    let options = options(OPENSM);
    let topology = fabric().topology();
    let routing = route(topology.clone(), &options).unwrap();
    assert_sound(&routing);
    for (switch, table) in topology.switches.iter().zip(routing.tables()) {
        for entry in &options.file[&switch.guid] {
            let port = topology.endpoints.iter().find(|port| Some(port.guid) == entry.guid).unwrap();
            assert_eq!(table[port.lid.index()], entry.port.0);
        }
    }
    assert_eq!(routing.reason(), "the tables of the file, and 2 routes that it lacks");
}

#[test]
fn the_file_rules_again_after_a_mend_and_after_a_restart() {
    let options = options(OPENSM);
    let mut fabric = fabric();
    let before = route(fabric.topology(), &options).unwrap();
    fabric.cables[0].present = false;
    let cut = repair(&before, fabric.topology(), &options).unwrap();
    assert_sound(&cut);
    fabric.cables[0].present = true;
    assert!(repair(&cut, fabric.topology(), &options).unwrap().tables() == before.tables());
    assert!(adopt(fabric.topology(), routed(&fabric).tables().to_vec(), &options).unwrap().tables() == before.tables());
}

#[test]
fn an_edit_of_one_entry_takes_effect() {
    let mut options = options(OPENSM);
    let topology = fabric().topology();
    let before = route(topology.clone(), &options).unwrap();
    let leaf = options.file.get_mut(&Guid(0x0c42_a100_414c_3430)).unwrap();
    assert_eq!(std::mem::replace(&mut leaf[0].port, PortNum(4)), PortNum(3));
    assert_eq!(moved(&before, &repair(&before, topology, &options).unwrap()), 1);
}

#[test]
fn a_file_with_a_loop_or_for_another_fabric_is_not_sent() {
    let mut options = options(OPENSM);
    let error = route(Fabric::shape("fat2 4", 1).topology(), &options).unwrap_err();
    assert!(error.to_string().contains("no table for a switch of this fabric"));
    options.file.get_mut(&SPINE).unwrap()[0].port = PortNum(2);
    assert!(route(fabric().topology(), &options).unwrap_err().rejected()[0].1.loops > 0);
}
