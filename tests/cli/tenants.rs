//! Moves, dry runs, exclusive partitions and the record.

use serde_json::json;

use crate::desk::{Desk, items};

fn with_tenants() -> Desk {
    let desk =
        Desk::new().with("p.conf", "Default=0x7fff : ALL=limited, SELF=full ;\n").simulate("fat-tree:4 -P p.conf");
    desk.run("partitions add red node[00004-00005] --exclusive").exits(0);
    desk.run("partitions add blue node00006 --exclusive --membership limited").exits(0);
    desk
}

#[test]
fn a_move_keeps_the_membership_is_safe_to_repeat_and_takes_no_stranger() {
    let desk = with_tenants();
    desk.run("partitions add blue node00004").exits(1).says("which are exclusive").says("p.conf:");
    desk.run("partitions add Default node00004 --exclusive").exits(1).says("rsmctl partitions exclusive");
    desk.run("partitions move blue red node00006").exits(0).says("- loses: node00006").says("+ gains as limited");
    desk.run("partitions move blue red node00006").exits(0).says("Nothing had to change");
    desk.run("partitions move red blue node00004 --membership limited").exits(0);
    assert_eq!([desk.pkeys("node00004"), desk.pkeys("node00006")], [["0x7fff", "0x0002"], ["0x7fff", "0x0001"]]);

    let text = desk.read("p.conf");
    desk.run("partitions move red blue node00005 node00009").exits(1).says("`node00009` is in neither");
    desk.run("partitions move red blue node00005 nobody").exits(2).says("no node is called `nobody`");
    desk.run("partitions move red bleu node00005").exits(2).says("there is no partition `bleu`");
    desk.run("partitions move red 0x8001 node00005").exits(2).says("are one partition");
    desk.run("partitions remove rde node00005").exits(2).says("there is no partition `rde`");
    desk.run("partitions remove rde").exits(0).says("there is no partition `rde`");
    assert_eq!(desk.read("p.conf"), text);
}

#[test]
fn a_dry_run_of_each_edit_shows_what_that_then_does_and_changes_nothing() {
    let desk = with_tenants().with("new.conf", "green=9 : ALL_CAS ;\n");
    for edit in [
        "add green node00008",
        "move red blue node00004",
        "exclusive blue --off",
        "remove blue node00006",
        "remove red",
        "apply new.conf",
        "restore 2",
    ] {
        let state = || (desk.read("p.conf"), desk.json("partitions"), desk.json("partitions history"));
        let before = state();
        let tried = desk.json(&format!("partitions {edit} --dry-run"));
        assert!(state() == before && tried["dry_run"] == true && !items(&tried["partitions"]).is_empty(), "{edit}");
        assert_eq!(desk.json(&format!("partitions {edit}"))["partitions"], tried["partitions"], "{edit}");
    }
    desk.run("partitions add red nobody --dry-run").exits(2);
}

#[test]
fn a_switch_port_cannot_bring_a_port_into_a_second_exclusive_partition() {
    let table = |name, pkey, member| {
        format!("[[partition]]\nname = '{name}'\npkey = {pkey}\nexclusive = true\nfull = [{member}]\n")
    };
    let desk = Desk::new().with("rsm.toml", &table("red", 1, "'leaf01-00/1'")).simulate("fat-tree:4 -F rsm.toml");
    desk.run("partitions add blue node00004 --exclusive").exits(1).says("would be in both red (0x0001) and blue");
    let guid = desk.json("smquery nodeinfo node00004")["fields"]["port_guid"].to_string();
    desk.write("rsm.toml", &(desk.read("rsm.toml") + &table("blue", 2, &guid)));
    desk.run("reload").exits(0);
    desk.run("status").says("so it gets neither");
    assert_eq!(desk.pkeys("node00004"), ["0x7fff"]);
}

#[test]
fn the_record_says_who_changed_what_and_how_and_a_policy_can_be_put_back() {
    let desk = with_tenants();
    let before = desk.read("p.conf");
    desk.run("partitions move red blue node00005").exits(0);
    desk.write("p.conf", &(desk.read("p.conf") + "all=9 : ALL_CAS ;\n"));
    desk.run("reload").exits(0);
    let history = desk.json("partitions history");
    let ways: Vec<_> = items(&history["changes"]).iter().map(|change| change["way"].as_str().unwrap()).collect();
    assert_eq!(ways, ["first", "command", "command", "command", "reload"]);
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
    assert!(history["changes"][3]["user"].as_str().unwrap().ends_with(&user));
    desk.run("partitions history -n 2").says("rsmctl partitions move red blue node00005").says("limited: ALL_CAS");
    let of_server = desk.json("partitions history node00005");
    let lost = &of_server["changes"][1]["partitions"][0]["members"][0];
    assert_eq!(
        (&lost["name"], &lost["before"], &lost["after"]),
        (&json!("node00005 mlx5_0/1"), &json!("full"), &json!(null))
    );

    desk.run("partitions restore 9").exits(2).says("no policy is kept for change 9");
    desk.run("partitions restore 3").exits(0).says("all (0x0009): removed");
    assert_eq!((desk.read("p.conf"), desk.pkeys("node00005")), (before, vec!["0x7fff".into(), "0x8001".into()]));
}
