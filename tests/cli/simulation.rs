//! `rsmctl sim` makes traffic, and switches nodes off and on.

use serde_json::Value;

use crate::sandbox::{Sandbox, items, wait_until};

fn load(sandbox: &Sandbox, port: &str) -> Option<f64> {
    sandbox.json(&format!("counters {port} --interval 0.25"))["ports"][0]["load"].as_f64()
}

fn alarms(sandbox: &Sandbox) -> Vec<String> {
    let mut findings = Value::Null;
    wait_until("current findings", || {
        findings = sandbox.json("status")["findings"].clone();
        findings["current"] == true
    });
    let alarms = items(&findings["list"]).iter().filter(|it| it["severity"] != "note");
    alarms.map(|it| it["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn traffic_to_one_server_shows_as_congestion_on_its_link() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    sandbox.run("sim traffic node0000[1,2,6] --to node00007").exits(0).says("3 servers, in 3 flows");
    wait_until("the congestion", || sandbox.run("doctor --interval 0.25").out.contains("node00007 mlx5_0/1 is full"));
    wait_until("top to show it", || !items(&sandbox.json("top --interval 0.25")["congested"]).is_empty());
    sandbox.run("sim traffic --stop").exits(0);
    wait_until("the traffic to end", || load(&sandbox, "node00001") == Some(0.0));

    sandbox.run("sim traffic node00001").exits(2).says("needs two servers");
    sandbox.run("sim traffic node00001,nod2").exits(2).says("no node `nod2`");
    sandbox.run("sim traffic node00001,leaf000").exits(2).says("is no server");
    sandbox.run("sim traffic --load 101").exits(2);
}

#[test]
fn a_switch_is_switched_off_and_on_and_servers_hang_and_boot() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    assert_eq!(alarms(&sandbox), [""; 0]);
    sandbox.run("sim power off leaf002,leaf009").exits(2);
    sandbox.run("sim power off leaf002").exits(0);
    wait_until("the loss", || alarms(&sandbox).iter().any(|it| it.contains("cuts off 2 servers (node[00004-00005])")));
    assert!(!sandbox.run("status").exits(0).says("the switch leaf002 is missing").out.contains("none"));
    sandbox.run("sim power on leaf002").exits(0);
    wait_until("its return", || alarms(&sandbox).is_empty());

    sandbox.run("sim hang node0000[6-7]").exits(0).says("2 adapters");
    sandbox.run("sweep").exits(1).says("node0000");
    sandbox.run("sim boot node0000[6-7]").exits(0);
    wait_until("the boot", || sandbox.json("status")["subnet_up"] == true);
    sandbox.run("sim replace-switch node00001").exits(2).says("name one switch");
}

#[test]
fn a_switch_that_dies_behind_a_hung_one_is_not_passed_off_as_unplugged_cables() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    assert_eq!(sandbox.json("doctor")["summary"]["nodes_out_of_reach"], 0);
    sandbox.run("sim hang spine001").exits(0);
    sandbox.run("sim power off leaf002").exits(0);
    sandbox.run("sweep").exits(1);
    let run = sandbox.run("doctor").exits(1).says("leaf002 is out of reach, so it may be that switch that has failed");
    // They are the two switches, and the leaf's two hosts.
    run.says("Check the power of leaf002 first").says("Out of reach, and counted as last seen: 4 nodes.");
}

#[test]
fn a_host_that_has_hung_is_not_counted_as_read_nor_blamed_for_another() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    sandbox.run("doctor").exits(0).says("the bit errors of 32 ports");
    sandbox.run("cables --alarms").exits(0).says("No reading that rsm has is past a limit");
    for host in ["node00003", "node00006"] {
        let complaint = format!("counters can no longer be read from {host} mlx5_0\n");
        sandbox.run(&format!("sim hang {host}")).exits(0);
        wait_until("the finding", || sandbox.run("doctor --interval 0.25").out.contains(&complaint));
        wait_until("its record", || sandbox.run("doctor --since 1h").out.contains(&complaint));
        sandbox.run("doctor").says("the bit errors of 31 ports");
        sandbox.run(&format!("sim boot {host}")).exits(0);
        wait_until("its end", || !sandbox.run("doctor --interval 0.25").out.contains("can no longer be read"));
    }
}

#[test]
fn nothing_behind_hung_switches_is_said_to_be_sound() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.write("plan.csv", "from,from port,to,to port\nleaf01-00,1,node00004,1\nleaf00-00,2,node00001,1\n");
    sandbox.run("doctor --hosts node0000[4-5]").exits(0);
    sandbox.run("sim hang spine01-0[0-1]").exits(0);
    sandbox.run("sim power off leaf01-00").exits(0);
    sandbox.run("sweep").exits(1);
    sandbox.run("doctor --hosts node0000[4-5]").exits(1).says("so the job's state is not known");
    sandbox.run("doctor --hosts node0000[0-1]").exits(0);
    sandbox.run("doctor --topology plan.csv").says("In place: 1 of the plan's 2 cables. Out of reach: 1 cable.");
    for listing in ["nodes", "links", "servers"] {
        let table = sandbox.run(listing).exits(0).out;
        let is_marked = |host| table.lines().any(|row| row.contains(host) && row.contains("out of reach, was Active"));
        assert!(is_marked("node00004") && !is_marked("node00001"), "{table}");
    }
}

#[test]
fn a_host_that_hangs_before_it_has_given_counters_is_a_fault() {
    let sandbox = Sandbox::simulating("leaf-spine:4 --no-perfmgr");
    sandbox.run("sim hang node00003").exits(0);
    sandbox.run("doctor").exits(1).says("node00003");
}

#[test]
fn cables_passes_off_no_old_reading_as_new() {
    let sandbox = Sandbox::simulating("leaf-spine:4 --sweep 0");
    sandbox.run("sim ber leaf001/3 1e-6").exits(0);
    assert_eq!(sandbox.json("cables --alarms")["stale_ports"], 0);
    sandbox.run("sim replace leaf001/3").exits(0);
    let table = sandbox.run("cables leaf001").exits(0).out;
    let row = table.lines().find(|row| row.starts_with("leaf001/3")).unwrap();
    assert!(row.ends_with(" unknown") || row.ends_with(" 0"), "{table}");

    sandbox.run("sim hang node00002").exits(0);
    wait_until("the note", || sandbox.run("cables node00002").err.contains("1 port did not answer now"));
    assert_eq!(sandbox.json("cables node00002 --alarms")["stale_ports"], 1);

    // Links that no manager has made Active carry no Get for a register.
    let unmanaged = Sandbox::simulating("leaf-spine:4 --watch");
    assert_eq!(unmanaged.json("cables --alarms")["unknown_ports"], 32);
    unmanaged.run("perf --burn-in 1m --dry-run").exits(1).says("not Active");
}

#[test]
fn the_status_says_what_it_has_no_reading_of() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    wait_until("the first examination", || sandbox.run("status").out.contains("rsm has no reading of the"));
}
