//! `rsmctl sim` makes traffic, and switches nodes off and on.

use serde_json::Value;

use crate::desk::{Desk, items, wait_until};

fn load(desk: &Desk, port: &str) -> f64 {
    desk.json(&format!("counters {port} --interval 0.25"))["ports"][0]["load"].as_f64().unwrap()
}

fn alarms(desk: &Desk) -> Vec<String> {
    let mut findings = Value::Null;
    wait_until("current findings", || {
        findings = desk.json("status")["findings"].clone();
        findings["current"] == true
    });
    let alarms = items(&findings["list"]).iter().filter(|it| it["severity"] != "note");
    alarms.map(|it| it["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn traffic_to_one_server_shows_as_congestion_on_its_link() {
    let desk = Desk::simulating("leaf-spine:4");
    desk.run("sim traffic node0000[1,2,6] --to node00007").exits(0).says("3 servers, in 3 flows");
    wait_until("the congestion", || desk.run("doctor --interval 0.25").out.contains("node00007 mlx5_0/1 is full"));
    assert!(!items(&desk.json("top --interval 0.25")["congested"]).is_empty());
    desk.run("sim traffic --stop").exits(0);
    assert_eq!(load(&desk, "node00001"), 0.0);

    desk.run("sim traffic node00001").exits(2).says("needs two servers");
    desk.run("sim traffic node00001,nod2").exits(2).says("no node `nod2`");
    desk.run("sim traffic node00001,leaf000").exits(2).says("is no server");
    desk.run("sim traffic --load 101").exits(2);
}

#[test]
fn a_switch_is_switched_off_and_on_and_servers_hang_and_boot() {
    let desk = Desk::simulating("leaf-spine:4");
    assert_eq!(alarms(&desk), [""; 0]);
    desk.run("sim power off leaf002,leaf009").exits(2);
    desk.run("sim power off leaf002").exits(0);
    wait_until("the loss", || alarms(&desk).iter().any(|it| it.contains("cuts off 2 servers (node[00004-00005])")));
    assert!(!desk.run("status").exits(0).says("the switch leaf002 is missing").out.contains("none"));
    desk.run("sim power on leaf002").exits(0);
    wait_until("its return", || alarms(&desk).is_empty());

    desk.run("sim hang node0000[6-7]").exits(0).says("2 adapters");
    desk.run("sweep").exits(1).says("node0000");
    desk.run("sim boot node0000[6-7]").exits(0);
    wait_until("the boot", || desk.json("status")["subnet_up"] == true);
    desk.run("sim replace-switch node00001").exits(2).says("name one switch");
}

#[test]
fn cables_passes_off_no_old_reading_as_new() {
    let desk = Desk::simulating("leaf-spine:4 --sweep 0");
    desk.run("sim ber leaf001/3 1e-6").exits(0);
    assert_eq!(desk.json("cables --alarms")["stale_ports"], 0);
    desk.run("sim replace leaf001/3").exits(0);
    let table = desk.run("cables leaf001").exits(0).out;
    let row = table.lines().find(|row| row.starts_with("leaf001/3")).unwrap();
    assert!(row.ends_with(" unknown") || row.ends_with(" 0"), "{table}");

    desk.run("sim hang node00002").exits(0);
    wait_until("the note", || desk.run("cables node00002").err.contains("1 port did not answer now"));
    assert_eq!(desk.json("cables node00002 --alarms")["stale_ports"], 1);

    // Links that no manager has made Active carry no Get for a register.
    let unmanaged = Desk::simulating("leaf-spine:4 --watch");
    assert_eq!(unmanaged.json("cables --alarms")["unknown_ports"], 32);
    unmanaged.run("perf --burn-in 1m --dry-run").exits(1).says("not Active");
}
