//! Shapes and topology files.

use std::path::Path;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, Lid, LinkSpeed, LinkWidth, PortNum};
use rsm_text::Source;
use simfabric::{Blueprint, Error, PortRef, Sim};

const SAMPLE: &str = include_str!("sample.topo");

fn parse(text: &str) -> Blueprint {
    Blueprint::parse(&Source::new("f", text)).unwrap_or_else(|error| panic!("{error}"))
}

/// Each cable from its lower end, in order.
pub fn cabling(plan: &Blueprint) -> Vec<([PortRef; 2], LinkWidth, LinkSpeed)> {
    let mut cables: Vec<_> =
        plan.cables.iter().map(|c| ([c.ends[0].min(c.ends[1]), c.ends[0].max(c.ends[1])], c.width, c.speed)).collect();
    cables.sort_by_key(|cable| cable.0);
    cables
}

fn rates(plan: &Blueprint) -> Vec<String> {
    plan.cables.iter().map(|cable| format!("{}{}", cable.width, cable.speed)).collect()
}

#[test]
fn a_file_gives_names_guids_live_lids_and_rates() {
    let plan = parse(SAMPLE);
    let kinds: Vec<_> = plan.nodes.iter().map(|node| node.kind).collect();
    assert_eq!(kinds, [NodeType::Switch, NodeType::Switch, NodeType::Ca, NodeType::Ca, NodeType::Router]);
    assert_eq!(rates(&plan), ["4xFDR10", "2xHDR", "4xEDR", "4xFDR", "1xSDR", "12xQDR"]);
    assert_eq!(plan.nodes[3].description, r#"the "odd" one # 2"#);
    assert_eq!([0, 1].map(|i| plan.nodes[i].device.enhanced_port0), [true, false]);
    assert_eq!((plan.nodes[1].device.device_id, plan.nodes[1].system_guid), (0xc738, Guid(0x2c9_0300_0000_02ff)));

    let sim = Sim::new(&plan, 1);
    let port = |name| sim.port(name).unwrap();
    assert_eq!(sim.peer(port("MF0;leaf:MQM8700/U1/3")), Some(port("MF0;leaf:MQM8700/U1/4")));
    assert_eq!((sim.lid(port("spine/0")), sim.lid(port("alpha/2"))), (Lid(2), Lid(8)));
    assert_eq!((sim.port_info(port("alpha/2")).lmc, sim.lid(port("gateway"))), (1, Lid(0)));
    assert_eq!(sim.port_guid(port("the")), Guid(0x2c9_0300_0000_0400));
    assert!(sim.port("alpha").is_err_and(|error| matches!(error, Error::WhichPort(_))));
    assert!(sim.port("spine/37").is_err_and(|error| error.to_string().contains("its last is 36")));
    for name in ["alpha mlx5_0", "0x2c9030000000300", "H-02c9030000000300", "0x2c9030000000302"] {
        assert_eq!(sim.node(name), Ok(plan.nodes[2].guid), "{name}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let log = format!(
        "Script started\n[root@head ~]# ibnetdiscover -g &\n[1] 4242\n\x1b[?2004l\ribwarn: [77] mad_rpc: failed\n\
         Switch 36 was replaced\nChassis 1 (guid 0x1)\n{}\n[1]+  Done  ibnetdiscover\n[root@head ~]$ echo \"done\"\n",
        SAMPLE.replace("\n[3]", "\nsrc/query_smp.c:195; umad (DR path) bad status 110\n[3][ext 14]")
    );
    let indented: String = SAMPLE.lines().map(|line| format!("    {line}  \n")).collect();
    let lower_case = SAMPLE.replace("Switch\t", "switch ").replace("EDR", "edr");
    let unnumbered: String = SAMPLE.lines().filter(|l| !l.starts_with("caguid")).map(|l| format!("{l}\n")).collect();
    let no_blanks = SAMPLE.replace("\n\n", "\n");
    for text in [&log, &indented, &lower_case, &unnumbered, &no_blanks, &SAMPLE.replace('\n', "\r\r\n")] {
        assert_eq!(parse(text), parse(SAMPLE), "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Blueprint::parse(&Source::decode(Path::new("f"), &utf16).unwrap()).unwrap(), parse(SAMPLE));
}

#[test]
fn a_code_that_ibnetdiscover_did_not_know_is_kept() {
    let plan = parse(&SAMPLE.replace("2xHDR", "undefined (16)HDR").replace("1xSDR", "1xundefined (8)"));
    assert_eq!((plan.cables[1].width.lanes(), plan.cables[4].speed), (Some(2), LinkSpeed::Unknown(8)));
}

#[test]
fn ibsims_own_dialect_is_read() {
    let plan = parse(
        "Switch 8 \"Switch1\"\n[1] \"Hca1\"\n[2] \"Hca2\"[2] w=1 s=3\n[3] \"Hca3\"[1] e=2\n\nHca 2 \"Hca1\"\n\
         [1] \"Switch1\"[1]\n\nHca 2 \"Hca2\"\n[2] \"Switch1\"[2]\n\nhcaguids+0x100\nwidth=4\nHca 1 \"Hca3\"\n\
         [1] \"Switch1\"[3]\n",
    );
    let guids: Vec<u64> = plan.nodes.iter().map(|node| node.guid.0).collect();
    assert_eq!(guids, [0x20_0000, 0x10_0000, 0x10_0003, 0x10_0100]);
    assert_eq!(rates(&plan), ["4xSDR", "1xDDR", "8xEDR"]);
    assert_eq!(plan.nodes[1].description, "Hca1");
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_a_fix() {
    for (from, to, line, says) in [
        ("caguid=0x2c9030000000400", "caguid=0x2c9030000000300", 34, "is also on line 26"),
        ("\n[1](2c9030000000400)", "\n[1](2c9030000000301)", 36, "is also on line 28"),
        ("[4]\t\"S-02c9030000000100\"[3]", "#", 11, "lists no cable at port 4"),
        ("[4]\t\"S-02c9030000000100\"[3]", "[4]\t\"S-02c9030000000100\"[9]", 11, "line 12 cables port 4"),
        ("[3]\t\"S-02c9030000000100\"[4]", "[3]\t\"S-02c9030000000100\"[3]", 11, "cabled to itself"),
        ("[3]\t\"S-02c9030000000100\"[4]", "[3]\t\"S-02c9030000000100\"[41]", 11, "has no port 41"),
        ("[3]\t\"S-02c9030000000100\"[4]", "[3]\tS-02c9030000000100[4]", 11, "no peer in quotes"),
        ("[4]\t\"S", "[3]\t\"S", 12, "also on line 11"),
        ("[4]\t\"S", "[0]\t\"S", 12, "`0` is not a port"),
        ("Switch\t40", "Switch\t3", 12, "has 3 ports, so it has no port 4"),
        ("Switch\t40", "Switch\t255", 8, "not a count of ports"),
        ("Switch\t36", "Swich\t36", 19, "belongs to no node"),
        ("Rt\t1 \"R-", "Rt\t1 \"X-", 22, "no node `R-02c9030000000500`"),
        ("4xFDR10", "4xFRD10", 9, "not a link's rate"),
        ("lmc 1", "lmc 9", 29, "not an LMC"),
        ("devid=0xc738", "devid=0xc7381", 15, "at most 16 bits"),
        ("vendid=0x2c9", "include \"other.net\"", 4, "not supported"),
    ] {
        assert!(SAMPLE.contains(from), "{from}");
        let error = Blueprint::parse(&Source::new("f", &SAMPLE.replacen(from, to, 1))).unwrap_err();
        assert!(error.line() == Some(line) && error.message.contains(says) && error.help.is_some(), "{to}: {error}");
    }
    for other in ["", "Default=0x7fff : ALL=full;", "Ca\t : 0x1 ports 2 devid 0x1 vendid 0x2c9 \"alpha\""] {
        let error = Blueprint::parse(&Source::new("f", other)).unwrap_err();
        assert_eq!(error.message, "f describes no switch and no host");
    }
    let huge: String = (0..4000).map(|i| format!("Switch 254 \"s{i}\"\n")).collect();
    assert!(Blueprint::parse(&Source::new("f", &huge)).unwrap_err().message.contains("1,000,000 ports"));
}

#[test]
fn a_damaged_file_is_refused_or_runs() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut text: Vec<char> = SAMPLE.chars().collect();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..text.len());
            let end = text.len().min(start + random.usize(..4));
            text.splice(start..end, random.choice("0129[]()\"#=+x\n é\x1b".chars().collect::<Vec<_>>()));
        }
        match Blueprint::parse(&Source::new("f", &String::from_iter(text))) {
            Ok(plan) => accepted += usize::from(Sim::new(&plan, 1).cables().len() == plan.cables.len()),
            Err(error) => assert!(error.line().is_some(), "{error}"),
        }
    }
    assert!(accepted > 300);
}

#[test]
#[ignore = "needs shared/data/topologies"]
fn real_clusters_load() {
    let folder = crate::real_topologies();
    for (name, switches, hosts, cables) in [
        ("ibtopotool-3", 2, 6, 10),
        ("loginoff", 8, 144, 192),
        ("ndr-topograph", 40, 582, 1114),
        ("selene-compute", 666, 4341, 12852),
        ("ufm-small", 2, 13, 16),
    ] {
        let sim = Sim::new(&Blueprint::load(folder.join(format!("{name}.topo")).to_str().unwrap()).unwrap(), 1);
        assert_eq!((sim.switches().len(), sim.hosts().len(), sim.cables().len()), (switches, hosts, cables), "{name}");
        assert_eq!(sim.check_lids(), Ok(()), "{name}");
        for cable in sim.cables().into_iter().filter(|cable| cable.speed != LinkSpeed::Fdr10) {
            let end = cable.ends[0];
            let is_switch = sim.switch_info(end.node).linear_fdb_cap > 0;
            let owner = sim.port_info(if is_switch { PortRef { port: PortNum(0), ..end } } else { end });
            assert_eq!(sim.port_info(end).active_speed(&owner), cable.speed, "{name}: {end}");
        }
    }
}

#[test]
#[ignore = "needs python3"]
fn the_trees_are_topogens() {
    for (spec, arguments) in [("leaf-spine:8", ["fat2", "8"]), ("fat-tree:6", ["fat3", "6"])] {
        let topogen = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tools/topogen");
        let output = std::process::Command::new("python3").arg(topogen).args(arguments).output().unwrap();
        let theirs = parse(&String::from_utf8_lossy(&output.stdout));
        let ours = Blueprint::load(spec).unwrap();
        let nodes = |plan: &Blueprint| -> Vec<_> {
            plan.nodes.iter().map(|node| (node.guid, node.description.clone(), node.ports, node.device)).collect()
        };
        assert_eq!((nodes(&ours), cabling(&ours)), (nodes(&theirs), cabling(&theirs)), "{spec}");
    }
}

#[test]
fn a_shape_is_built_or_explained() {
    for (spec, nodes, cables) in [("fat-tree:4", 36, 48), ("ring:4", 8, 8), ("ring:1", 2, 1), ("Leaf-Spine:2", 5, 4)] {
        let sim = Sim::new(&Blueprint::load(spec).unwrap(), 1);
        assert_eq!((sim.hosts().len() + sim.switches().len(), sim.cables().len()), (nodes, cables), "{spec}");
    }
    assert_eq!(Blueprint::load("random:9:5"), Blueprint::load("random:9:5"));
    assert_ne!(Blueprint::load("random:9:5"), Blueprint::load("random:9:6"));
    for (spec, fix) in [
        ("fat-tree:7", "an even number from 2 to 64"),
        ("fat-tree:9999999999", "an even number from 2 to 64"),
        ("fat-tree", "as in fat-tree:8"),
        ("ring:0", "from 1 to 4096"),
        ("random:4:x", "the seed is a number"),
        ("fattree:8", "one of fat-tree:K"),
    ] {
        assert!(Blueprint::load(spec).unwrap_err().help.unwrap().contains(fix), "{spec}");
    }
}
