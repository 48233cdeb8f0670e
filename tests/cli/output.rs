//! What comes out, whatever the nodes are called and wherever it goes.

use std::fs::File;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::sandbox::{RSMCTL, Run, Sandbox, items};

const AWKWARD: &str = "\
switchguid=0x10\nSwitch 4 \"s\" # \"MF0;core:MQM9700/U1\" enhanced port 0 lid 0 lmc 0\n\
[1] \"a\"[1] # \"\" lid 0 4xNDR\n[2] \"b\"[2] # \"\" lid 0 2xHDR\n[3] \"r\"[1] # \"\" lid 0 4xFDR10\n\n\
caguid=0x20\nCa 1 \"a\" # \"evil\u{1b}[2J\u{9b}\u{202e} w=0 \\\"\n[1] \"s\"[1] # lid 0 lmc 0 \"\" lid 0 4xNDR\n\n\
caguid=0x30\nCa 2 \"b\" # \"gpu7 \"quoted\" lid 9\"\n[2] \"s\"[2] # lid 0 lmc 0 \"\" lid 0 2xHDR\n\n\
rtguid=0x40\nRt 1 \"r\" # \"\"\n[1] \"s\"[3] # lid 0 lmc 0 \"\" lid 0 4xFDR10\n";

fn cabling(sandbox: &Sandbox) -> Vec<Value> {
    let end = |port: &Value| json!([port["guid"], port["port"]]);
    let cable = |link: &Value| json!([end(&link["ports"][0]), end(&link["ports"][1]), link["lanes"], link["speed"]]);
    items(&sandbox.json("links")["links"]).iter().map(cable).collect()
}

#[test]
fn a_saved_topology_loads_back_with_the_same_cables() {
    let first = Sandbox::new().with("t.topo", AWKWARD).simulate("t.topo");
    let saved = first.run("topology").exits(0).says("4xNDR").says("2xHDR").says("4xFDR10").out;
    let second = Sandbox::new().with("t.topo", &saved).simulate("t.topo");
    assert_eq!((cabling(&second), second.run("topology").out), (cabling(&first), saved));
}

#[test]
fn no_description_can_drive_the_terminal() {
    let sandbox = Sandbox::new().with("t.topo", AWKWARD).simulate("t.topo");
    let queries = ["status", "nodes", "links", "path 0x20 0x30", "partitions", "partitions why 0x20 0x30", "events"];
    let others = ["topology", "topology --format dot", "topology --format slurm", "smquery lft core", "smquery state"];
    for command in queries.into_iter().chain(others).chain(["partitions add x 0x20", "plan --without 0x20"]) {
        for run in [sandbox.run(command), sandbox.run(&format!("--json {command}"))] {
            assert!(
                !run.out.is_empty() && !(run.out + &run.err).contains(['\u{1b}', '\u{9b}', '\u{202e}']),
                "{command}"
            );
        }
    }
    assert_eq!(sandbox.json("smquery nodeinfo 0x20")["node"], "evil\u{1b}[2J\u{9b}\u{202e} w=0 \\");
    sandbox.run("topology --format dot").says(r#"w=0 \\", shape"#).says(r#"gpu7 \"quoted\" lid 9"#);
    sandbox.run("topology --format slurm").says("SwitchName=core Nodes=gpu7\n").says("Left out: 1 adapter");
}

#[test]
fn slurm_gets_one_tree_even_from_a_ring() {
    let tree = Sandbox::simulating("fat-tree:4").run("topology --format slurm").exits(0);
    let tree = tree.says("SwitchName=leaf01-00 Nodes=node[00004-00005]\n").says("spine01-00 Switches=leaf01-[00-01]\n");
    assert_eq!(tree.out.matches("SwitchName=").count(), 20);
    Sandbox::simulating("ring:4").run("topology --format slurm").says("SwitchName=whole-fabric Switches=");
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Run::of(sandbox.program(RSMCTL).arg("links").stdout(writer.try_clone().unwrap()).stderr(Stdio::from(writer)))
        .exits(0);
    let full = File::options().write(true).open("/dev/full").unwrap();
    Run::of(sandbox.program(RSMCTL).arg("topology").stdout(full)).exits(1).says("cannot write the output");
}

#[test]
fn options_go_before_or_after_the_command() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let elsewhere = Sandbox::new();
    let socket = format!("--socket {}", sandbox.path("socket").display());
    for command in ["{} smquery state", "smquery {} state", "smquery state {}"] {
        assert_eq!(elsewhere.run(&command.replace("{}", &format!("{socket} --json"))).json()["state"], "MASTER");
    }
}

#[test]
fn with_no_daemon_files_are_still_checked_and_the_rest_exits_with_3() {
    let sandbox = Sandbox::new()
        .with("p.conf", "\u{feff}Default=0x7fff : ALL=FULL ;\r\n")
        .with("opensm.conf", "sm_priority 7\nvirt_enabled 2\n");
    sandbox.run("partitions check p.conf").exits(0).says("p.conf is valid: 1 partition");
    sandbox.run("partitions check none.conf").exits(1).says("none.conf");
    let imported = sandbox.run("import-opensm opensm.conf").exits(0);
    assert!(imported.out.contains("priority = 7") && imported.err.contains("virt_enabled"), "{imported:?}");
    for command in ["status", "sweep", "plan", "partitions", "events -f", "sim cut a/1"] {
        sandbox.run(command).exits(3).says("no rsm daemon listens on");
    }
    assert!(sandbox.run("status --json").json()["error"].is_string());
    sandbox.run("status extra").exits(2);
}

#[test]
fn every_failure_is_one_json_object_for_a_script_that_asked() {
    let sandbox = Sandbox::new();
    for (command, status, cause) in [
        ("status --bogus", 2, "--bogus"),
        ("path a", 2, "<B>"),
        ("smquery", 2, "command"),
        ("roce --sysfs nowhere", 3, "nowhere"),
        ("host --sysfs nowhere", 3, "nowhere"),
        ("import-opensm nowhere", 1, "refused"),
    ] {
        let run = sandbox.run(&format!("--json {command}")).exits(status);
        assert!(run.json()["error"].as_str().unwrap().contains(cause) && !run.err.is_empty(), "{run:?}");
    }
}

#[test]
fn hosts_that_were_never_named_are_listed_by_whole_guids_and_kept_from_slurm() {
    let factory = "MT4129 ConnectX7   Mellanox Technologies";
    let mut topology = String::from("Switch 4 \"s\" # \"rack 1, top\"\n");
    topology.extend((1..=4).map(|port| format!("[{port}] \"h{port}\"[1]\n")));
    for (port, name) in (1..).zip([factory, factory, "localhost mlx5_0", "n1 mlx5_0"]) {
        topology += &format!("\ncaguid=0xe0{port}0\nCa 1 \"h{port}\" # \"{name}\"\n[1] \"s\"[{port}]\n");
    }
    let sandbox = Sandbox::new().with("t.topo", &topology).simulate("t.topo");
    let added = sandbox.run("partitions add a 'rack 1, top/1-4'").exits(0);
    added.says("localhost,n1,0x000000000000e010,0x000000000000e020");
    sandbox.run("topology --format slurm").says("Left out: 3 adapters").says("Nodes=n1\n");
}
