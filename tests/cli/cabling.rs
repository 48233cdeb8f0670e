//! The doctor with a cabling plan.

use crate::sandbox::{Sandbox, items};

const DOCTOR: &str = "doctor --interval 0.25";

/// The fabric's own cables as a plan, with semicolons and a label for each.
fn spreadsheet(sandbox: &Sandbox) -> String {
    let mut text = String::from("Hall 2\nCable;Source;Source port;Destination;Destination port\n");
    for (number, link) in items(&sandbox.json("links")["links"]).iter().enumerate() {
        let ends =
            items(&link["ports"]).iter().map(|end| format!("{};Port {}", end["node"].as_str().unwrap(), end["port"]));
        text += &format!("=C{number};{}\n", ends.collect::<Vec<_>>().join(";"));
    }
    text
}

#[test]
fn a_plan_that_is_not_utf8_is_told_so() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    std::fs::write(sandbox.path("plan.csv"), b"from,from port,to,to port\nleaf01-00,1,node00004\xa0,1\n").unwrap();
    sandbox.run("doctor --topology plan.csv").says("is not UTF-8, so some characters are not read, first in line 2");
}

#[test]
fn the_punch_list_has_the_installers_labels_and_never_replaces_the_plan() {
    let sandbox = Sandbox::simulating("rails:1:4:2");
    let plan = spreadsheet(&sandbox);
    // It is known by its header, whatever the file is called.
    sandbox.write("plan.txt", &plan);
    sandbox
        .run(&format!("{DOCTOR} --topology plan.txt --csv punch.csv"))
        .exits(0)
        .says("In place: 16 of the plan's 16 cables.");
    assert_eq!(sandbox.read("punch.csv").lines().count(), 1);

    sandbox.run("sim cut spine00/1").exits(0);
    sandbox.run("sim degrade spine01/1 --width 1x").exits(0);
    sandbox.run("sweep").exits(0);
    sandbox.run(&format!("{DOCTOR} --topology plan.txt --csv punch.csv")).exits(1).says("Punch list");
    let punch_list = sandbox.read("punch.csv");
    let rows: Vec<&str> = punch_list.lines().skip(1).collect();
    assert_eq!(rows.len(), 2, "{punch_list}");
    assert!(rows[0].starts_with("'=C0,,spine00,Port 1,unit0-rail0,Port 5,missing_cable,"), "{punch_list}");
    assert!(rows[1].starts_with("'=C4,,spine01,Port 1,unit0-rail0,Port 7,slow_link,"), "{punch_list}");

    sandbox.run("doctor --topology plan.txt --csv ./plan.txt").exits(2).says("overwritten");
    assert_eq!(sandbox.read("plan.txt"), plan);
}

#[test]
fn a_topology_file_with_short_names_and_made_up_guids_gives_no_false_swap() {
    let plan = Sandbox::simulating("rails:1:4:2").run("topology").out;
    let mut fabric = plan
        .replace("\"spine00\"", "\"Quantum Mellanox Technologies\"")
        .replace("0c42a1", "0c42a2")
        .replace("b8cef6", "b8cef7");
    fabric = fabric.replace("0xc42a1", "0xc42a2").replace("(c42a1", "(c42a2");
    for rail in 0..2 {
        fabric = fabric.replace(&format!("\"unit0-rail{rail}\""), &format!("\"MF0;UNIT0-RAIL{rail}:MQM9701/U1\""));
        fabric = fabric.replace(&format!("gpu002 mlx5_{rail}"), "MT4129 ConnectX7 Mellanox Technologies");
    }
    let sandbox = Sandbox::new().with("plan.topo", &plan).with("fabric.topo", &fabric).simulate("fabric.topo");
    sandbox.run(&format!("{DOCTOR} --topology plan.topo")).exits(0);

    let links = sandbox.run("links").says("UNIT0-RAIL1/1 ").out;
    assert!(!links.contains("MF0"), "{links}");
    for name in ["UNIT0-RAIL1/1", "unit0-rail1/1", "MF0;UNIT0-RAIL1:MQM9701/U1/1"] {
        assert_eq!(sandbox.json(&format!("smquery portinfo {name}"))["node"], "MF0;UNIT0-RAIL1:MQM9701/U1");
    }
    sandbox.run("sim cut UNIT0-RAIL1/2").exits(0).says("UNIT0-RAIL1/2 <-> gpu001 mlx5_1/1");
    sandbox.run("sim mend UNIT0-RAIL1/2").exits(0);
}
