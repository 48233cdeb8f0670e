//! Previewing, editing and explaining partitions.

use serde_json::json;

use crate::sandbox::{Sandbox, items, wait_until};

const CLOSED: &str = "# Ask Storage before changing this\nDefault=0x7fff, ipoib : ALL=limited, SELF=full ;\n";

fn with_file() -> Sandbox {
    Sandbox::new().with("p.conf", CLOSED).simulate("fat-tree:4 -P p.conf")
}

#[test]
fn hosts_are_added_by_name_stored_by_guid_and_removed_again() {
    let sandbox = with_file();
    sandbox.run("partitions why node00004 node00005").exits(1).says("both are limited members of Default");
    sandbox
        .run("partitions add storage node[00004-00005] --pkey 0x8002 --ipoib --mtu 4092")
        .exits(0)
        .says("node[00004-00005]");
    let text = sandbox.read("p.conf");
    let guid = sandbox.json("smquery nodeinfo node00004")["fields"]["port_guid"].clone();
    assert!(text.starts_with(CLOSED) && text.contains(guid.as_str().unwrap()), "{text}");
    assert_eq!(sandbox.pkeys("node00004"), ["0x7fff", "0x8002"]);
    sandbox.run("partitions why node00004 node00005").exits(0).says("storage (0x0002), in which both are full");
    sandbox.run("path node00004 node00006").exits(1).says("none in which they can talk");

    sandbox.run("partitions add storage node[00004-00005]").exits(0).says("Nothing had to change");
    assert_eq!(sandbox.read("p.conf"), text);
    sandbox.run("partitions remove storage node00004").exits(0).says("loses: node00004");
    assert_eq!(sandbox.pkeys("node00004"), ["0x7fff"]);
    sandbox.run("partitions remove storage").exits(0);
    sandbox.run("partitions remove storage").exits(0).says("Nothing had to change");
    assert_eq!(sandbox.read("p.conf"), CLOSED);
}

#[test]
fn the_listing_has_members_and_absent_guids() {
    let sandbox = with_file();
    sandbox.run("partitions add tenant leaf01-00/1-4 0xdead").exits(0);
    sandbox.run("partitions add tenant node00009 --membership limited").exits(0);
    let listed = sandbox.run("partitions").exits(0).says("full: node[00004-00005]; limited: node00009");
    listed.says("absent from the fabric: 0x000000000000dead");
    let tenant = &sandbox.json("partitions")["partitions"][1];
    assert_eq!((&tenant["member_count"], &tenant["held_count"]), (&json!(3), &json!(3)));
    sandbox.run("partitions remove tenant 0xdead").exits(0).says("loses, though absent");
}

#[test]
fn one_bad_name_adds_nobody() {
    let sandbox = with_file();
    sandbox.run("partitions add storage node[00015-00016]").exits(2).says("no node is called `node00016`");
    sandbox.run("partitions add storage ALL").exits(2).says("is a keyword");
    sandbox.run("partitions add bad;name node00001").exits(1);
    assert_eq!((sandbox.read("p.conf"), sandbox.pkeys("node00015")), (CLOSED.into(), vec!["0x7fff".into()]));
}

#[test]
fn two_hosts_that_claim_one_name_are_not_both_let_in() {
    let hosts = ["db mlx5_0", "db mlx5_0", "gpu mlx5_0", "gpu mlx5_1"];
    let mut topology = String::from("Switch 4 \"s\"\n");
    topology.extend((1..=4).map(|port| format!("[{port}] \"h{port}\"[1]\n")));
    topology
        .extend(hosts.iter().zip(1..).map(|(name, at)| format!("\nCa 1 \"h{at}\" # \"{name}\"\n[1] \"s\"[{at}]\n")));
    let sandbox = Sandbox::new().with("t.topo", &topology).simulate("t.topo");
    sandbox.run("partitions add secret db").exits(2).says("names 2 nodes");
    assert_eq!(items(&sandbox.json("partitions add rails gpu")["partitions"][0]["members"]).len(), 2);
}

#[test]
fn edits_made_at_once_all_land() {
    let sandbox = &with_file();
    std::thread::scope(|scope| {
        for host in 0..16 {
            scope.spawn(move || sandbox.run(&format!("partitions add storage node{host:05}")).exits(0));
        }
    });
    assert_eq!(sandbox.json("partitions")["partitions"][1]["held_count"], 16);
}

#[test]
fn a_typo_changes_nothing_and_names_its_line() {
    let sandbox = with_file().with("new.conf", "Default=0x7fff : ALL=limited ;\nx=0x1 : ALL=ful1 ;\n");
    for command in ["check", "diff", "apply"] {
        sandbox.run(&format!("partitions {command} new.conf")).exits(1).says("new.conf:2:");
    }
    assert_eq!((sandbox.read("p.conf"), &sandbox.json("status")["problems"]), (CLOSED.into(), &json!([])));

    sandbox.write("p.conf", &sandbox.read("new.conf"));
    sandbox.run("reload").exits(1).says("p.conf:2:").says("stays in force");
    sandbox.run("status").exits(0).says("p.conf:2:");
    assert_eq!(sandbox.pkeys("node00005"), ["0x7fff"]);
    sandbox.write("good.conf", CLOSED);
    sandbox.run("partitions apply good.conf").exits(0);
    assert_eq!((sandbox.read("p.conf"), &sandbox.json("status")["problems"]), (CLOSED.into(), &json!([])));
}

#[test]
fn an_edit_is_undone_if_another_file_spoils_the_reload() {
    let crlf = CLOSED.replace('\n', "\r\n");
    let sandbox = Sandbox::new()
        .with("p.conf", &crlf)
        .with("rsm.toml", "version = 1\n")
        .simulate("fat-tree:4 -F rsm.toml -P p.conf");
    sandbox.write("rsm.toml", "version = 1\n[manager\n");
    sandbox.run("partitions add storage node00004").exits(1).says("rsm.toml:2").says("nothing was changed");
    assert_eq!((sandbox.read("p.conf"), sandbox.pkeys("node00004")), (crlf, vec!["0x7fff".into()]));
}

#[test]
fn a_preview_flags_index_0_slow_links_and_full_tables() {
    let sandbox = with_file();
    sandbox.run("partitions diff p.conf").exits(0).says("No partition would change");
    let many: String = (0x10..0x18).map(|pkey| format!("p{pkey}={pkey:#x} : ALL_SWITCHES=full ;\n")).collect();
    sandbox.write("new.conf", &format!("{CLOSED}fast=0x5, indx0, ipoib, rate=17 : ALL_CAS=full ;\n{many}"));
    let preview = sandbox.run("partitions diff new.conf --json").exits(1).json();
    let flagged: Vec<_> =
        items(&preview["problems"]).iter().map(|p| (p["kind"].as_str().unwrap(), items(&p["ports"]).len())).collect();
    assert_eq!(flagged, [("index0", 16), ("pkey_table_full", 20), ("rate", 16)]);
    assert_eq!(sandbox.pkeys("node00004"), ["0x7fff"]);

    sandbox.run("partitions apply new.conf").exits(1).says("Not every port is known to hold");
    assert_eq!(sandbox.pkeys("node00004"), ["0x8005", "0x7fff"]);
    sandbox.run("partitions").says("is MISSING from the P_Key tables of 20 ports");
    sandbox
        .run("partitions why node00004 node00005")
        .exits(1)
        .says("needs a rate of 200 Gb/s, and the link has 100 Gb/s");
}

#[test]
fn partitions_in_rsm_toml_are_replaced_and_its_other_settings_kept() {
    let table = |name, pkey, ports| {
        format!("[[partition]]\nname = \"{name}\"\npkey = {pkey}\nindex0 = true\nfull = [\"{ports}\"]\n")
    };
    let sandbox = Sandbox::new().with("rsm.toml", "version = 1\n# Above the standby\n[manager]\npriority = 7\n");
    let sandbox = sandbox.simulate("fat-tree:4 -F rsm.toml");
    sandbox.run("partitions remove nothing").exits(0).says("Nothing had to change");
    sandbox.run("partitions add first node00004").exits(0).says("rsm.toml");
    sandbox.write("new.toml", &format!("version = 1\n{}", table("second", 9, "leaf01-00/2")));
    sandbox.run("partitions apply new.toml").exits(0).says("first (0x0001): removed");
    let text = sandbox.read("rsm.toml");
    assert!(text.contains("# Above the standby\n[manager]\npriority = 7") && !text.contains("first"), "{text}");
    assert_eq!(sandbox.pkeys("node00005"), ["0x8009", "0x7fff"]);

    sandbox.write("clash.toml", &(sandbox.read("new.toml") + &table("third", 10, "ALL_CAS")));
    sandbox.run("partitions apply clash.toml").exits(1).says("index 0");
    sandbox.write("p.conf", CLOSED);
    sandbox.run("partitions apply p.conf").exits(1).says("which is TOML");
    assert_eq!(sandbox.read("rsm.toml"), text);
}

#[test]
fn a_simulation_with_no_file_keeps_its_edits_in_memory() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    assert_eq!(sandbox.json("partitions add a node00004")["file"], json!(null));
    sandbox.run("partitions add b node00004").exits(0).says("Kept in memory");
    assert_eq!(sandbox.pkeys("node00004"), ["0xffff", "0x8001", "0x8002"]);
    sandbox.run("reload").exits(0);
    sandbox.run("partitions add c node00005").exits(0);
    assert_eq!(sandbox.pkeys("node00004"), ["0xffff"]);
}

#[test]
fn a_rehearsed_edit_that_changes_nothing_says_so() {
    Sandbox::simulating("fat-tree:4").run("partitions remove misspelt").exits(0).says("Nothing had to change");
}

#[test]
fn a_refused_reload_does_not_delete_the_file_that_replaced_an_unreadable_one() {
    let sandbox = Sandbox::new().with("p.conf", CLOSED).with("new.conf", CLOSED).with("opensm.conf", "sm_priority 1\n");
    let sandbox = sandbox.simulate("fat-tree:4 -P p.conf -F opensm.conf");
    sandbox.write("p.conf", "\u{7f}ELF\u{2}\u{1}\0\0");
    sandbox.write("opensm.conf", "m_key_protection_level 9\n");
    sandbox.run("partitions apply new.conf").exits(1).says("p.conf was changed, but is not in force");
    assert_eq!(sandbox.read("p.conf"), CLOSED);
}

#[test]
fn ipoib_is_a_switch_or_has_a_state_and_never_swallows_a_name() {
    let sandbox = with_file();
    for (command, name, has_ipoib) in [
        ("add --ipoib a node00004", "a", true),
        ("add b --ipoib node00004", "b", true),
        ("add --ipoib off node00004", "off", true),
        ("add c node00004 --ipoib=on", "c", true),
        ("add d --ipoib=off node00004", "d", false),
        ("set d --ipoib", "d", true),
        ("set --ipoib off d", "d", false),
        ("set d --ipoib --mtu 4096", "d", true),
        ("set d --ipoib=off", "d", false),
    ] {
        sandbox.run(&format!("partitions {command}")).exits(0);
        let listed = sandbox.json("partitions");
        let partition = items(&listed["partitions"]).iter().find(|partition| partition["name"] == name).unwrap();
        assert_eq!(partition["ipoib"], has_ipoib, "{command}");
    }
    let text = sandbox.read("p.conf");
    sandbox.run("partitions add e node00004 --ipoib off").exits(2).says("write `--ipoib=off`");
    sandbox.run("partitions add a node00005 --ipoib=off").exits(1).says("exists already, with IPoIB");
    assert_eq!(sandbox.read("p.conf"), text);
}

#[test]
fn a_table_that_could_not_be_written_is_not_confirmed_and_not_missing() {
    for (hung, removed) in [("node00005", "node00005"), ("leaf01-01", "node00006")] {
        let sandbox = with_file();
        sandbox.run("partitions add blue node[00004-00007]").exits(0);
        assert_eq!(sandbox.json("partitions")["unconfirmed"], json!([]));
        sandbox.run(&format!("sim hang {hung}")).exits(0);
        sandbox.run(&format!("partitions remove blue {removed}")).exits(1);
        let run = sandbox.run("partitions").says("35, and 1 not confirmed").says("NOT CONFIRMED: the P_Key tables of");
        assert!(!run.out.contains("MISSING") && run.out.lines().any(|it| it.starts_with("NOT") && it.contains(hung)));
        let blue = run.out.lines().find(|line| line.starts_with("blue")).unwrap();
        assert!(!blue.contains("yes"), "{blue}");
    }
}

#[test]
fn an_edit_that_names_no_port_keeps_failing_while_a_hung_host_lacks_it() {
    for edit in ["set blue --index0", "remove blue --yes", "apply old.conf", "restore 1"] {
        let sandbox = with_file();
        sandbox.write("old.conf", &sandbox.read("p.conf"));
        sandbox.run("partitions add blue node[00004-00007]").exits(0);
        sandbox.run("sim hang node00005").exits(0);
        for _ in 0..2 {
            let edited = sandbox.run(&format!("--json partitions {edit}")).exits(1).json();
            assert_eq!((&edited["held"], items(&edited["unreached"]).len()), (&json!(false), 1), "{edit}");
        }
        sandbox.run("partitions add green node00001").exits(0);
    }
}

#[test]
fn a_watcher_that_cannot_read_a_host_does_not_say_that_nothing_would_change() {
    let mut sandbox = with_file();
    sandbox.run("partitions add blue node[00004-00007]").exits(0);
    sandbox.run("capture whole.capture").exits(0);
    sandbox.run("sim hang node00005").exits(0);
    sandbox.run("capture hung.capture").exits(1);
    sandbox.kill();
    let mut sandbox = sandbox.simulate("whole.capture -P p.conf --watch");
    sandbox.run("partitions diff p.conf").exits(0).says("No partition would change");
    sandbox.kill();
    let sandbox = sandbox.simulate("hung.capture -P p.conf --watch");
    let run = sandbox.run("partitions diff p.conf").exits(1).says("were not read, so they may change too");
    assert!(!run.out.contains("No partition would change"), "{}", run.out);
}

#[test]
fn an_edit_is_not_said_to_hold_behind_a_switch_that_was_silent_at_the_takeover() {
    let mut sandbox = with_file();
    sandbox.write("old.conf", &sandbox.read("p.conf"));
    sandbox.run("partitions add blue node00001 node00005").exits(0);
    let behind = items(&sandbox.json("nodes")["nodes"]).iter().find(|it| it["node"] == "node00005 mlx5_0").cloned();
    let guid = behind.unwrap()["ports"][0]["port_guid"].as_str().unwrap().to_owned();
    sandbox.run("sim hang leaf01-00").exits(0);
    sandbox.run("capture hung.capture").exits(1);
    sandbox.kill();
    let sandbox = sandbox.simulate("hung.capture -P p.conf");
    wait_until("the silent links", || !items(&sandbox.json("partitions")["unconfirmed"]).is_empty());
    sandbox.run("partitions add blue node00002").exits(0);
    sandbox.run(&format!("partitions remove blue {guid}")).exits(1).says("Not every port is known");
    sandbox.run("partitions apply old.conf").exits(1).says("Not every port is known");
}

#[test]
fn a_setting_that_is_turned_off_is_said_to_be_off() {
    let sandbox = with_file();
    sandbox.run("partitions add blue node00004 --exclusive --ipoib").exits(0);
    sandbox.run("partitions exclusive blue --off").exits(0).says("exclusive: yes -> no\n");
    sandbox.run("partitions set blue --ipoib off").exits(0).says("IPoIB: on -> off\n");
}

#[test]
fn hosts_are_not_said_to_be_apart_because_a_device_has_hung() {
    for hung in ["node00005", "leaf01-00", "spine01-00 spine01-01"] {
        let sandbox = with_file();
        sandbox.run("partitions add blue node00001 node00005").exits(0);
        sandbox.run("partitions why node00005 node00001").exits(0);
        for node in hung.split(' ') {
            sandbox.run(&format!("sim hang {node}")).exits(0);
        }
        let run = sandbox.run("path node00005 node00001").exits(1).says("not known: ");
        assert_eq!(sandbox.run("--json path node00005 node00001").json()["unknown"], true);
        assert!(!run.out.contains("does not reach") && !run.out.contains("none in which"), "{}", run.out);
        sandbox.run("partitions why node00005 node00001").exits(3).says("no reply");
    }
}

#[test]
fn a_reload_is_not_said_to_be_in_force_on_a_host_that_has_hung() {
    let sandbox = with_file();
    sandbox.run("reload").exits(0).says("and is in force");
    let before = sandbox.read("p.conf");
    sandbox.run("partitions add blue node00005").exits(0);
    sandbox.run("sim hang node00005").exits(0);
    sandbox.write("p.conf", &before);
    sandbox.run("reload").exits(0).says("not every device is known to hold it");
}
