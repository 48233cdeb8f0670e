//! Files that describe a fabric: its cables, its forwarding tables, and lists of its GUIDs.

use std::collections::HashSet;

use mad_wire::{Guid, Lid};
use simfabric::{Blueprint, Sim};
use sm_config::{Config, parse_guid2lid, parse_guid2mkey};
use sm_core::plan::{Earlier, Lids};
use sm_daemon::Store;
use sm_routing::{Engine, Options, parse_dump, route, verify};

use crate::config::load_named;
use crate::lab::{Manager, SUBNET, simulate, wait};
use crate::{Inputs, Used, accepted, sample, show, text};

pub fn topology(input: &[u8]) -> Used {
    let sim = Sim::new(&accepted(Blueprint::parse(&text(input)?).map_err(|error| vec![error]))?, 1);
    simulate(async {
        let manager = Manager::with_forgery(sim.attach(None, None).ok()?, Config::default(), Store::default(), |_| ());
        wait(0.5).await;
        manager.assert_alive().await;
        assert!(sim.violations().is_empty(), "{:?}", sim.violations()[0]);
        Some(())
    })
}

pub fn topology_seeds() -> Inputs {
    let net_file = "switchguids=0x100\nhcaguids+0x10\nwidth=2\nSwitch 8 \"s\"\n[1] \"a\"[1] w=2 s=4\n[2] \"a\"[2] e=2\n\n\
                    Hca 2 \"a\"\n[1] \"s\"[1]\n[2] \"s\"[2]\n";
    let back_to_back =
        "Ca 1 \"a\"\n[1] \"b\" # lid 3 lmc 1 \"b\" 4xundefined (8)\nCa 1 \"b\"\n[1] \"a\" # lid 3 lmc 0\n";
    vec![sample("simfabric/tests/subnet/sample.topo"), net_file.into(), back_to_back.into()]
}

/// Whatever a file asks for, no packet goes round for ever.
fn route_with(options: &Options) {
    let topology = SUBNET.plan.as_ref().unwrap().routing.as_ref().unwrap().topology();
    let routing = route(topology.clone(), options).expect("`auto` comes last");
    let report = verify(topology, routing.tables());
    assert!(report.is_sound(), "{report:?}");
}

pub fn tables(input: &[u8]) -> Used {
    let file = accepted(parse_dump(&text(input)?).map_err(|error| vec![error]))?;
    route_with(&Options { engines: vec![Engine::File], file, ..Options::default() });
    Some(())
}

pub fn table_seeds() -> Inputs {
    let dumps = ["dump_fts.txt", "opensm-lfts.dump"].map(|name| sample(&format!("sm/routing/tests/samples/{name}")));
    let first_lines = |dump: &Vec<u8>| dump.split_inclusive(|&byte| byte == b'\n').take(5).collect::<Vec<_>>().concat();
    dumps.iter().map(first_lines).chain(dumps.clone()).collect()
}

/// As guid2lid, guid2mkey, a node name map, a list of roots, and each file that tunes routing.
pub fn guids(input: &[u8]) -> Used {
    let source = text(input)?;
    let fabric = &SUBNET.fabric;
    let (lid_map, notes) = parse_guid2lid(&source);
    show(&notes);
    assert!(lid_map.values().all(|lid| lid.is_unicast()));
    let lids = Lids::assign(fabric, &SUBNET.config.subnet, &lid_map, Earlier::Nothing);
    let given: HashSet<Lid> = fabric.end_ports().map(|(id, ..)| lids.of(id).unwrap().0).collect();
    assert_eq!(given.len(), fabric.end_ports().count());
    assert!(!parse_guid2mkey(&source).0.contains_key(&Guid(0)));
    let names = load_named("node_names", "node_name_map_name", &source.text).map(|loaded| loaded.config.node_names);
    assert!(!names.iter().flatten().any(|(_, name)| name.is_empty()));
    let roots = load_named("roots", "root_guid_file", &source.text).map(|loaded| loaded.config.routing.roots);
    if let Some(roots) = &roots {
        assert!(!roots.contains(&Guid(0)));
        route_with(&Options {
            engines: vec![Engine::FatTree, Engine::UpDown],
            roots: roots.clone(),
            ..Options::default()
        });
    }
    for (role, key) in [
        ("compute_nodes", "cn_guid_file"),
        ("io_nodes", "io_guid_file"),
        ("routing_order", "guid_routing_order_file"),
        ("hop_weights", "hop_weights_file"),
        ("ignored_ports", "port_prof_ignore_file"),
    ] {
        let options = load_named(role, key, &source.text).map(|loaded| loaded.config.routing);
        if let Some(options) = options.filter(|options| options.tuning != Default::default()) {
            route_with(&options);
        }
    }
    (!lid_map.is_empty() || names.is_some() || roots.is_some()).then_some(())
}

pub fn guid_seeds() -> Inputs {
    let nodes: Vec<String> = SUBNET.fabric.nodes().map(|node| format!("{}\n", node.guid())).collect();
    let lids = "0x1 0x0004 0x0007\n\n0x2 0x0008 0x0008\n";
    let names = "# names\n0x1 \"one\"\n0x2 two # 2\n";
    let weights: String = SUBNET.fabric.switches().map(|(node, _)| format!("{} 3 7\n", node.guid())).collect();
    nodes.chunks(3).map(|roots| roots.concat().into()).chain([lids.into(), names.into(), weights.into()]).collect()
}
