//! What would change.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, items, wait_until};

fn tables(sandbox: &Sandbox) -> Vec<Value> {
    ["leaf00-00", "leaf01-00", "spine01-00", "core00-00"]
        .map(|name| sandbox.json(&format!("smquery lft {name}")))
        .into()
}

#[test]
fn a_plan_sends_nothing_and_comes_true() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let idle = sandbox.json("plan");
    let before = tables(&sandbox);
    assert_eq!((&idle["routes_moved"], &idle["blocks_written"]), (&json!(0), &json!(0)));

    let plan = sandbox.json("plan --without leaf01-00/3");
    assert!(plan["routes_moved"].as_u64() > Some(0) && items(&plan["cut_off"]).is_empty());
    assert!(plan["after"]["random_bw"].as_f64() < plan["before"]["random_bw"].as_f64());
    assert_eq!(tables(&sandbox), before);
    sandbox.run("sim cut leaf01-00/3").exits(0);
    assert_eq!(sandbox.json("plan")["before"], plan["after"]);
}

#[test]
fn losing_the_managers_own_leaf_cuts_off_only_that_leafs_hosts() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("plan --without leaf00-00").exits(1).says("2 ports: node[00000-00001]").says("the manager too");
    sandbox.run("plan --without leaf01-00/3 --without leaf01-00/4").exits(1).says("node[00004-00005]");
    sandbox.run("plan --without leaf01-00/9").exits(2).says("has no port 9");
}

#[test]
fn a_file_is_planned_with_no_daemon_and_a_credit_loop_is_printed() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json("plan --topology ring:6")["credit_loops"], json!([]));
    let plan = sandbox.run("plan --topology ring:6 -R minhop --json").exits(1).json();
    assert_eq!((&plan["engine"], &plan["credit_loops"][0]["engine"]), (&json!("auto"), &json!("minhop")));
    assert_eq!(items(&plan["credit_loops"][0]["ports"]).len(), 6);
    let refused =
        sandbox.run("plan --topology ring:6 -R minhop,no_fallback").exits(1).says("the credit loop of minhop");
    assert_eq!(refused.err.lines().last().unwrap().matches(" -> ").count(), 6);
    sandbox.run("plan --topology ring:6 -R dfsssp").exits(0).says("no routing engine `dfsssp`");
    sandbox.run("plan --topology ring:6 -R mnihop").exits(2).says("minhop");
    sandbox.write("cut-short.topo", "Switch 8 \"a\"\n[1] \"b\"[1]\n");
    sandbox.run("plan --topology cut-short.topo").exits(1).says("cut-short.topo:2");
}

#[test]
fn a_watcher_cannot_change_anything() {
    let sandbox =
        Sandbox::new().with("p.conf", "Default=0x7fff, ipoib : ALL=full ;\n").simulate("fat-tree:4 --watch -P p.conf");
    sandbox.run("status").exits(0).says("WATCHING").says("INCOMPLETE");
    sandbox.run("smquery state").exits(1).says("State: NONE");
    assert_eq!(sandbox.json("plan")["switches_written"], 20);
    sandbox.run("partitions add storage node00001").exits(1).says("changes nothing");
    sandbox.run("port disable leaf01-00/3").exits(1).says("only the master");
    sandbox.run("path node00000 node00001").exits(1).says("has no LID");
}

#[test]
fn poor_routes_are_graded_as_such_and_a_reroute_that_would_not_help_is_not_advised() {
    // Every leaf sends everything that is not its own up one cable.
    let first = Sandbox::simulating("leaf-spine:8");
    let mut dump = String::new();
    for switch in items(&first.json("nodes")["nodes"]).iter().filter(|node| node["kind"] == "switch") {
        let guid = switch["guid"].as_str().unwrap();
        let is_leaf = switch["node"].as_str().unwrap().starts_with("leaf");
        dump += &format!("Unicast lids [0x0-0x40] of switch Lid 1 guid {guid} (x):\n");
        for route in items(&first.json(&format!("smquery lft {guid}"))["routes"]) {
            let port = route["port"].as_u64().unwrap();
            let to_host = route["destination"]["port"] == 1;
            let port = if is_leaf && to_host { port.min(5) } else { port };
            dump += &format!("{:#06x} {port:03}\n", route["lid"].as_u64().unwrap());
        }
    }
    let sandbox = Sandbox::new().with("lfts", &dump).with("opensm.conf", "routing_engine file\nlfts_file lfts\n");
    let sandbox = sandbox.simulate("leaf-spine:8 -F opensm.conf");
    let plan = sandbox.json("plan -R auto");
    assert!(plan["after"]["random_bw"].as_f64().unwrap() > 1.5 * plan["before"]["random_bw"].as_f64().unwrap());

    // The named engine would give the same routes again, so there is nothing to advise.
    let quality = || sandbox.json("status")["routing"]["quality"].clone();
    wait_until("the grade", || quality().is_object());
    assert_eq!(
        (&quality()["now"]["random_bw"], &quality()["reroute_advised"]),
        (&plan["before"]["random_bw"], &json!(false))
    );
}

#[test]
fn a_dry_run_of_a_reload_shows_the_files_on_disk_and_puts_nothing_in_force() {
    let open = "Default=0x7fff, ipoib : ALL=full ;\n";
    let sandbox = Sandbox::new()
        .with("p.conf", open)
        .with("opensm.conf", "sm_sl 0\n")
        .simulate("fat-tree:4 -F opensm.conf -P p.conf");
    let idle = sandbox.run("reload --dry-run").exits(0);
    assert_eq!(idle.out.matches("none would change").count(), 11, "{}", idle.out);

    sandbox.write("p.conf", "Default=0x7fff, ipoib, sl=1 : ALL=full ;\nstorage=0x5 : ALL_CAS=full ;\n");
    sandbox.write("opensm.conf", "qos TRUE\nsm_sl 2\nm_key 0x5ec2e7\n");
    let run = sandbox.run("reload --dry-run").exits(0).says("[0xffff] -> [0xffff 0x8005] on 32 ports");
    let run = run.says("MasterSMSL: 0 -> 2 on 36 ports").says("the SL of partition 0x7fff: 0 -> 1").says("the M_Key");
    assert!(!run.out.contains("5ec2e7"));
    assert_eq!(sandbox.pkeys("node00001"), ["0xffff"]);

    sandbox.write("p.conf", "storage=0x5 : nobody\n");
    sandbox.run("reload --dry-run").exits(1).says("a reload would be refused").says("p.conf:1");
    sandbox.run("status").exits(0);
}

#[test]
fn a_dry_run_of_a_drain_refuses_what_the_drain_refuses_and_cuts_nobody_off() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let before = tables(&sandbox);
    let plan = sandbox.json("port drain leaf01-00/3 --dry-run");
    assert!(plan["routes_moved"].as_u64() > Some(0) && plan["drain"]["still_used"] == false);
    assert_eq!(tables(&sandbox), before);

    sandbox.run("sim cut leaf01-00/4").exits(0);
    sandbox.run("port drain leaf01-00/3 --dry-run").exits(1).says("is the only way to 2 host ports");
    sandbox.run("port drain leaf01-00/3 --dry-run --force").exits(0).says("would still carry what has no other way");
}

#[test]
fn a_dry_run_of_a_reload_names_the_managers_own_settings_without_their_values() {
    let sandbox = Sandbox::new().with("rsm.toml", "[manager]\npriority = 1\n").simulate("fat-tree:4 -F rsm.toml");
    assert_eq!(sandbox.json("reload --dry-run")["manager_settings"], json!([]));
    sandbox.write("rsm.toml", "[manager]\npriority = 2\n[counters]\nenabled = false\n[keys]\ncc_key = '0x5ec2e7'\n");
    let run = sandbox.run("reload --dry-run").exits(0).says("can make another manager the master");
    let run = run.says("would change: manager.priority, counters.enabled, keys.cc_key\n");
    assert!(!run.out.contains("5ec2e7"));
}

#[test]
fn the_drain_of_a_leafs_last_uplink_says_that_drained_cables_still_carry_traffic() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    assert_eq!(sandbox.json("port drain leaf01-00/3")["notes"], json!([]));
    let warning = "the traffic of 2 servers (node[00004-00005]) stays on drained cables, because there is no other way";
    sandbox.run("port drain leaf01-00/4 --dry-run").says(warning);
    for _ in 0..2 {
        sandbox.run("port drain leaf01-00/4").exits(0).says(warning);
    }
}

#[test]
fn a_switch_that_has_hung_fails_a_drain_only_if_traffic_crosses_it() {
    let sandbox = Sandbox::simulating("leaf-spine:8");
    sandbox.run("port drain spine002").exits(0);
    sandbox.run("sim hang spine002").exits(0);
    sandbox.run("sweep").exits(1);
    sandbox.run("port drain spine001").exits(0);
    sandbox.run("sim hang leaf003").exits(0);
    sandbox.run("sweep").exits(1);
    sandbox.run("port drain spine003").exits(1).says("may still carry routes");
}

#[test]
fn a_loss_is_not_called_harmless_if_its_repair_needs_a_switch_that_has_hung() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("plan --without spine03-00").exits(0).says("Hosts cut off: none");
    sandbox.run("sim hang leaf03-00").exits(0);
    sandbox.run("sweep");
    let run = sandbox.run("plan --without spine03-00").exits(1).says("Hosts cut off: not known");
    run.says("needs a new table, and does not answer or refuses Sets");
    assert_eq!(sandbox.json("plan")["failing_switches"], json!([]));
}
