//! Every name that is printed finds one node, and each node is counted as what it is.

use std::collections::BTreeSet;

use crate::sandbox::{RSMCTL, Run, Sandbox, items, words};

/// Two unmanaged leaves and a spine, a router, and hosts whose names are taken or look like something else.
const FABRIC: &str = r#"
Switch 8 "S-a000000000000001" # "SwitchIB Mellanox Technologies"
[1] "H-b000000000000010"[1] # 4xEDR
[2] "H-b000000000000020"[1] # 4xEDR
[3] "H-b000000000000030"[1] # 4xEDR
[7] "S-a000000000000003"[1] # 4xEDR
[8] "S-a000000000000003"[2] # 4xEDR
Switch 8 "S-a000000000000002" # "SwitchIB Mellanox Technologies"
[1] "H-b000000000000040"[1] # 4xEDR
[2] "H-b000000000000050"[1] # 4xEDR
[3] "R-c000000000000010"[1] # 4xEDR
[7] "S-a000000000000003"[3] # 4xEDR
[8] "S-a000000000000003"[4] # 4xDDR
Switch 8 "S-a000000000000003" # "spine"
[1] "S-a000000000000001"[7] # 4xEDR
[2] "S-a000000000000001"[8] # 4xEDR
[3] "S-a000000000000002"[7] # 4xEDR
[4] "S-a000000000000002"[8] # 4xDDR
Ca 1 "H-b000000000000010" # "n1 HCA-1"
[1] "S-a000000000000001"[1] # 4xEDR
Ca 1 "H-b000000000000020" # "spine/1"
[1] "S-a000000000000001"[2] # 4xEDR
Ca 1 "H-b000000000000030" # "0xa000000000000003"
[1] "S-a000000000000001"[3] # 4xEDR
Ca 1 "H-b000000000000040" # "n1 (0xb000000000000010)"
[1] "S-a000000000000002"[1] # 4xEDR
Ca 1 "H-b000000000000050" # "bell BELL"
[1] "S-a000000000000002"[2] # 4xEDR
Rt 1 "R-c000000000000010" # "gateway"
[1] "S-a000000000000002"[3] # 4xEDR
"#;

fn sandbox() -> Sandbox {
    Sandbox::new().with("fabric.topo", &FABRIC.replace("BELL", "\x07")).simulate("fabric.topo")
}

/// Runs rsmctl with a last argument that has spaces.
fn run_on(sandbox: &Sandbox, arguments: &str, name: &str) -> Run {
    Run::of(sandbox.program(RSMCTL).args(words(arguments)).arg(name))
}

#[test]
fn each_port_that_links_prints_finds_that_port() {
    let sandbox = sandbox();
    let table = sandbox.run("links").out;
    let links = sandbox.json("links");
    let mut seen = BTreeSet::new();
    for (line, link) in table.lines().skip(1).zip(items(&links["links"])) {
        let columns = line.split("  ").map(str::trim).filter(|column| !column.is_empty());
        for (label, port) in columns.zip(items(&link["ports"])) {
            let found = run_on(&sandbox, "--json smquery portinfo", label).exits(0).json();
            assert_eq!((&found["guid"], &found["port"]), (&port["guid"], &port["port"]), "{label}");
            seen.insert(label);
        }
    }
    assert!(seen.len() == 20 && seen.contains("spine/1") && seen.contains("n1 HCA-1/1"), "{seen:?}");
}

#[test]
fn the_cable_that_the_doctor_names_can_be_drained_and_cut() {
    let sandbox = sandbox();
    let label = "SwitchIB Mellanox Technologies (0xa000000000000002)/8";
    let cable = format!("{label} <-> spine/4");
    sandbox.run("doctor --interval 0.25").exits(1).says(&format!("{cable} runs at 4x DDR"));
    run_on(&sandbox, "port drain", label).exits(0).says(&cable);
    run_on(&sandbox, "sim cut", label).exits(0).says(&cable);
    sandbox.run("events").says(label);
}

#[test]
fn a_router_is_counted_as_a_router() {
    let sandbox = sandbox();
    for command in ["status", "plan", "doctor --interval 0.25"] {
        sandbox.run(command).says("5 adapters, 1 router");
        let reply = sandbox.run(&format!("--json {command}")).json();
        let counts = reply.get("summary").unwrap_or(&reply);
        assert_eq!((counts["hosts"].as_u64(), counts["routers"].as_u64()), (Some(5), Some(1)), "{command}");
    }
}

#[test]
fn a_topology_with_colour_codes_reads_like_a_clean_one() {
    let mut colored = FABRIC.replace("\"SwitchIB Mellanox Technologies\"", "\"SwitchIB\" base port 0 lid 0 lmc 0");
    let sandbox = Sandbox::new().with("clean.topo", &colored);
    for word in ["Switch ", "lmc 0", "4xEDR", "S-a000000000000003"] {
        colored = colored.replace(word, &format!("\x1b[01;31m\x1b[K{word}\x1b[m\x1b[K"));
    }
    sandbox.write("colored.topo", &colored);
    assert_eq!(sandbox.json("plan --topology colored.topo"), sandbox.json("plan --topology clean.topo"));
}
