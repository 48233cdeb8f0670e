//! Looking at a fabric, and acting on its links.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::sandbox::{RSMCTL, Sandbox, items, wait_until};

#[test]
fn a_new_user_looks_round() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let status = sandbox.run("status").exits(0).says("UP: 20 switches, 16 adapters, 48 links").says("auto: ");
    assert!(status.out.starts_with("SIMULATED"));
    assert!(sandbox.run("smquery state").exits(0).says("SIMULATED").out.starts_with("State: MASTER\n"));
    assert_eq!(sandbox.run("nodes").exits(0).out.lines().count(), 1 + 36);
    let links = sandbox.json("links");
    assert_eq!((items(&links["links"]).len(), &links["simulated"]), (48, &json!(true)));
    assert!(items(&links["links"]).iter().all(|link| link["state"] == "Active" && link["rate_gbps"] == 100.0));
}

#[test]
fn a_node_answers_to_its_description_host_name_guid_and_lid() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let port = sandbox.json("smquery portinfo node00007");
    assert_eq!((&port["node"], &port["port"]), (&json!("node00007 mlx5_0"), &json!(1)));
    assert_eq!((&port["fields"]["state"], &port["fields"]["speed"]), (&json!("Active"), &json!("EDR")));
    for name in [port["guid"].as_str().unwrap(), &port["fields"]["lid"].to_string(), "NODE00007/1"] {
        assert_eq!(sandbox.json(&format!("smquery nodeinfo {name}"))["fields"]["node_guid"], port["guid"]);
    }
    sandbox.run("smquery nodeinfo node99").exits(2).says("no node is called `node99`");
    sandbox.run("smquery lft node00007").exits(2).says("is no switch");
}

#[test]
fn keys_are_never_shown() {
    let sandbox =
        Sandbox::new().with("opensm.conf", "m_key 0x5ec7e75ec7e7\nm_key_protection_level 2\nsm_key 0x5ec7e75ec7e7\n");
    let sandbox = sandbox.simulate("fat-tree:4 -F opensm.conf");
    for command in ["smquery portinfo node00003", "smquery portinfo leaf01-00", "smquery state", "status", "events"] {
        let text = sandbox.run(command).exits(0).out + &sandbox.json(command).to_string();
        assert!(!text.contains("5ec7e7") && !text.contains(&0x5ec7_e75e_c7e7_u64.to_string()), "{text}");
    }
    assert_eq!(sandbox.json("smquery portinfo node00003")["fields"]["m_key_protect_bits"], 2);
}

#[test]
fn a_path_is_the_one_in_the_tables_and_bends_round_a_cut() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let path = sandbox.json("path node00000 node00015");
    let hops = items(&path["hops"]);
    let uplink = &path["hops"][1]["ports"][0];
    assert_eq!((hops.len(), &path["mtu"], &path["partitions"][0]["name"]), (6, &json!(4096), &json!("Default")));
    assert!(hops.windows(2).all(|pair| pair[0]["ports"][1]["guid"] == pair[1]["ports"][0]["guid"]));
    let table = sandbox.json("smquery lft leaf00-00");
    let route = items(&table["routes"]).iter().find(|route| route["destination"] == path["to"]).unwrap();
    assert_eq!(route["port"], uplink["port"]);

    sandbox.run(&format!("sim cut leaf00-00/{}", uplink["port"])).exits(0).says("is cut");
    assert_ne!(&sandbox.json("path node00000 node00015")["hops"][1]["ports"][0], uplink);
    assert_eq!(sandbox.json("status")["links"], 47);
}

#[test]
fn a_slow_link_shows_in_the_path_until_it_is_repaired() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let rate_becomes = |gbps: f64| {
        wait_until("the new rate", || sandbox.run("path node00000 node00009 --json").json()["rate_gbps"] == gbps);
    };
    sandbox.run("sim degrade node00009 --width 1x --speed qdr").exits(0).says("1x QDR");
    rate_becomes(10.0);
    sandbox.run("sim degrade node00009 --speed warp").exits(2);
    sandbox.run("sim mend node00009").exits(0).says("4x EDR");
    rate_becomes(100.0);
}

#[test]
fn a_host_that_was_cut_off_can_be_named_to_repair_it() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("sim cut node00009").exits(0);
    sandbox.run("path node00000 node00009").exits(2);
    sandbox.run("sim errors node00009").exits(1).says("`rsmctl sim mend` first");
    sandbox.run("sim mend node00009").exits(0);
    wait_until("the host", || sandbox.run("path node00000 node00009").status == 0);
}

#[test]
fn a_port_is_not_disabled_under_hosts_without_force() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("port drain leaf01-00/3").exits(0);
    assert_eq!(items(&sandbox.json("status")["drained"]).len(), 1);
    sandbox.run("links").says("drained");
    sandbox.run("port release leaf01-00/3").exits(0);
    sandbox.run("port disable leaf01-00/3").exits(0);
    assert_eq!(sandbox.json("links")["loose_ports"][0]["state"], "disabled");
    sandbox.run("port disable leaf01-00/4").exits(1).says("--force");
    assert_eq!(sandbox.json("status")["hosts"], 16);
    sandbox.run("port disable leaf01-00/4 --force").exits(0);
    assert_eq!(sandbox.json("status")["hosts"], 14);
}

#[test]
fn followed_events_arrive_once_each_as_they_happen() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let mut follower = sandbox.program(RSMCTL);
    let mut follower =
        follower.args(["events", "-f", "--json"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap).zip(1..);
    assert!(lines.any(|(line, _)| line.contains("SUBNET UP")));
    sandbox.run("sim cut leaf01-00/3").exits(0);
    let (line, number) = lines.find(|(line, _)| line.contains("leaf01-00/3")).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["number"], number);
    drop(lines);
    sandbox.run("sim mend leaf01-00/3").exits(0);
    assert!(follower.wait().unwrap().success());
}

#[test]
fn a_handover_needs_a_standby() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("handover").exits(1).says("no standby");
    sandbox.run("sweep").exits(0).says("SUBNET UP");
}

#[test]
fn a_path_shows_which_end_of_which_cable_counts_errors() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("sim errors node00001 --rate 1000").exits(0);
    let symbol_errors = |hop: usize, end: usize| {
        let path = sandbox.json("path node00000 node00001");
        path["hops"][hop]["counters"][end]["errors"].get("SymbolErrorCounter").map_or(0, |n| n.as_u64().unwrap())
    };
    wait_until("the first error", || symbol_errors(1, 1) > 0);
    assert_eq!([symbol_errors(0, 0), symbol_errors(0, 1), symbol_errors(1, 0)], [0; 3]);
    sandbox.run("path node00000 node00001").exits(0).says("node00001 mlx5_0/1: ");
}

#[test]
fn a_new_ipoib_partition_gets_its_group() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("partitions add storage node00001 --ipoib --mtu 4096").exits(0);
    let is_storage = |group: &serde_json::Value| group["mgid"] == "ff12:401b:8001::ffff:ffff" && group["mtu"] == 4096;
    wait_until("the group", || items(&sandbox.json("groups")["groups"]).iter().any(is_storage));
    sandbox.run("groups").exits(0).says("storage (0x0001)");
}

#[test]
fn a_host_list_names_many_nodes_or_ports() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let ports = |names: &str| items(&sandbox.json(&format!("counters {names} --interval 0.25"))["ports"]).len();
    assert_eq!([ports("node[00001-00003]"), ports("leaf01-[00-01]/3,node00001")], [3, 3]);
    assert_eq!(items(&sandbox.json("plan --without leaf[01-02]-00/3")["without"]).len(), 2);
    sandbox.run("counters node[00015-00016]").exits(2).says("no node is called `node00016`");
    sandbox.run("plan --without n[1-1025]").exits(2).says("at most 1024 names");
}

#[test]
fn lanes_and_speeds_are_named_and_not_left_as_codes() {
    let fields = &Sandbox::simulating("fat-tree:4").json("smquery portinfo node00007")["fields"];
    let shown = ["vl_cap", "link_speed_supported", "link_speed_ext_active", "link_speed_ext2_active"];
    assert_eq!(shown.map(|name| fields[name].as_str().unwrap()), ["VL0-7", "SDR or DDR or QDR", "EDR", "none"]);
}

#[test]
fn a_command_for_another_local_port_does_not_reach_this_daemon() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let guid = sandbox.json("smquery state")["managers"][0]["port_guid"].as_str().unwrap().to_owned();
    for port in ["sim0:1", "sim0", &guid] {
        sandbox.run(&format!("-g {port} status")).exits(0);
    }
    sandbox.run("sim cut leaf01-00/3 -g absent0:1").exits(3).says("on absent0:1 (one is on sim0:1)");
    sandbox.run("links -g absent0:1").exits(3).says("the fabric cannot be read");
    assert_eq!(sandbox.json("status")["links"], 48);
}
