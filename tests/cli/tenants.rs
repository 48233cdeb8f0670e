//! Moves, dry runs, exclusive partitions and the record.

use serde_json::json;

use crate::sandbox::{Sandbox, items};

fn with_tenants() -> Sandbox {
    let sandbox =
        Sandbox::new().with("p.conf", "Default=0x7fff : ALL=limited, SELF=full ;\n").simulate("fat-tree:4 -P p.conf");
    sandbox.run("partitions add red node[00004-00005] --exclusive").exits(0);
    sandbox.run("partitions add blue node00006 --exclusive --membership limited").exits(0);
    sandbox
}

#[test]
fn a_move_keeps_the_membership_is_safe_to_repeat_and_takes_no_stranger() {
    let sandbox = with_tenants();
    sandbox.run("partitions add blue node00004").exits(1).says("which are exclusive").says("p.conf:");
    sandbox.run("partitions add Default node00004 --exclusive").exits(1).says("rsmctl partitions exclusive");
    sandbox.run("partitions move blue red node00006").exits(0).says("- loses: node00006").says("+ gains as limited");
    sandbox.run("partitions move blue red node00006").exits(0).says("Nothing had to change");
    sandbox.run("partitions move red blue node00004 --membership limited").exits(0);
    assert_eq!([sandbox.pkeys("node00004"), sandbox.pkeys("node00006")], [["0x7fff", "0x0002"], ["0x7fff", "0x0001"]]);

    let text = sandbox.read("p.conf");
    sandbox.run("partitions move red blue node00005 node00009").exits(1).says("`node00009` is in neither");
    sandbox.run("partitions move red blue node00005 nobody").exits(2).says("no node is called `nobody`");
    sandbox.run("partitions move red bleu node00005").exits(2).says("there is no partition `bleu`");
    sandbox.run("partitions move red 0x8001 node00005").exits(2).says("are one partition");
    sandbox.run("partitions remove rde node00005").exits(2).says("there is no partition `rde`");
    sandbox.run("partitions remove rde").exits(0).says("there is no partition `rde`");
    assert_eq!(sandbox.read("p.conf"), text);
}

#[test]
fn a_dry_run_of_each_edit_shows_what_that_then_does_and_changes_nothing() {
    let sandbox = with_tenants().with("new.conf", "green=9 : ALL_CAS ;\n");
    for edit in [
        "add green node00008",
        "move red blue node00004",
        "exclusive blue --off",
        "remove blue node00006",
        "remove red",
        "apply new.conf",
        "restore 2",
    ] {
        let state = || (sandbox.read("p.conf"), sandbox.json("partitions"), sandbox.json("partitions history"));
        let before = state();
        let tried = sandbox.json(&format!("partitions {edit} --dry-run"));
        assert!(state() == before && tried["dry_run"] == true && !items(&tried["partitions"]).is_empty(), "{edit}");
        assert_eq!(sandbox.json(&format!("partitions {edit}"))["partitions"], tried["partitions"], "{edit}");
    }
    sandbox.run("partitions add red nobody --dry-run").exits(2);
}

#[test]
fn a_switch_port_cannot_bring_a_port_into_a_second_exclusive_partition() {
    let table = |name, pkey, member| {
        format!("[[partition]]\nname = '{name}'\npkey = {pkey}\nexclusive = true\nfull = [{member}]\n")
    };
    let sandbox = Sandbox::new().with("rsm.toml", &table("red", 1, "'leaf01-00/1'")).simulate("fat-tree:4 -F rsm.toml");
    sandbox.run("partitions add blue node00004 --exclusive").exits(1).says("would be in both red (0x0001) and blue");
    let guid = sandbox.json("smquery nodeinfo node00004")["fields"]["port_guid"].to_string();
    sandbox.write("rsm.toml", &(sandbox.read("rsm.toml") + &table("blue", 2, &guid)));
    sandbox.run("reload").exits(0);
    sandbox.run("status").says("so it gets neither");
    assert_eq!(sandbox.pkeys("node00004"), ["0x7fff"]);
}

#[test]
fn the_record_says_who_changed_what_and_how_and_a_policy_can_be_put_back() {
    let sandbox = with_tenants();
    let before = sandbox.read("p.conf");
    sandbox.run("partitions move red blue node00005").exits(0);
    sandbox.write("p.conf", &(sandbox.read("p.conf") + "all=9 : ALL_CAS ;\n"));
    sandbox.run("reload").exits(0);
    let history = sandbox.json("partitions history");
    let ways: Vec<_> = items(&history["changes"]).iter().map(|change| change["way"].as_str().unwrap()).collect();
    assert_eq!(ways, ["first", "command", "command", "command", "reload"]);
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
    assert!(history["changes"][3]["user"].as_str().unwrap().ends_with(&user));
    sandbox.run("partitions history -n 2").says("rsmctl partitions move red blue node00005").says("limited: ALL_CAS");
    let of_server = sandbox.json("partitions history node00005");
    let lost = &of_server["changes"][1]["partitions"][0]["members"][0];
    assert_eq!(
        (&lost["name"], &lost["before"], &lost["after"]),
        (&json!("node00005 mlx5_0/1"), &json!("full"), &json!(null))
    );

    sandbox.run("partitions restore 9").exits(2).says("no policy is kept for change 9");
    sandbox.run("partitions restore 3").exits(0).says("all (0x0009): removed");
    assert_eq!((sandbox.read("p.conf"), sandbox.pkeys("node00005")), (before, vec!["0x7fff".into(), "0x8001".into()]));
}

#[test]
fn the_refusal_of_a_clash_names_the_host() {
    let sandbox = with_tenants();
    let guid = sandbox.json("smquery nodeinfo node00004")["fields"]["port_guid"].clone();
    let guid = guid.as_str().unwrap();
    let port = format!("node00004 mlx5_0/1 ({guid})");
    let clash = format!("{port} would be in both");
    sandbox.run("partitions add blue node00004").exits(1).says(&clash);
    sandbox.run("partitions add blue node00004 --dry-run --json").exits(1).says(&clash);
    sandbox.run("partitions add green node00004").exits(0);
    sandbox.run("partitions exclusive green").exits(1).says(&clash);
    sandbox.run("partitions set red --index0").exits(0);
    sandbox.run("partitions set green --index0").exits(1).says(&format!("both claim index 0 of {port}"));

    let both = format!("a=1, exclusive : {guid} ;\nb=2, exclusive : {guid} ;\n");
    sandbox.write("p.conf", &both);
    for command in ["partitions diff p.conf", "partitions apply p.conf", "reload --dry-run", "reload"] {
        sandbox.run(command).exits(1).says(&clash);
    }
    sandbox.write("p.conf", &both.replace(guid, "0x7"));
    sandbox.run("reload").exits(1).says("port 0x0000000000000007 would be in both");
}

#[test]
fn a_dry_run_foresees_that_an_edit_would_damage_bytes_that_are_not_utf8() {
    // Without 0x2, one line goes and the other changes, and both comments read alike.
    let old = b"a=1 :\n  0x1,  # \xe9\n  0x2 ;  # \xe0\n";
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("p.conf"), old).unwrap();
    let sandbox = sandbox.simulate("fat-tree:4 -P p.conf");
    for flag in ["--dry-run", ""] {
        sandbox.run(&format!("partitions remove a 0x2 {flag}")).exits(1).says("this edit would damage those in");
    }
    sandbox.run("partitions add b node00004 --dry-run").exits(0);
    assert_eq!(std::fs::read(sandbox.path("p.conf")).unwrap(), old);
}

#[test]
fn tenants_that_share_a_leaf_which_is_cut_off_are_not_called_isolated() {
    let sandbox =
        Sandbox::new().with("p.conf", "Default=0x7fff : ALL=limited, SELF=full ;\n").simulate("fat-tree:4 -P p.conf");
    sandbox.run("partitions add red node[00001-00005]").exits(0);
    sandbox.run("partitions add blue node[00006-00007]").exits(0);
    sandbox.run("sim cut leaf01-00/3").exits(0);
    sandbox.run("sim cut leaf01-00/4").exits(0);
    sandbox.run("partitions isolation").exits(0).says("Absent:");
    sandbox.run("partitions move red blue node00004").exits(0);
    sandbox.run("partitions isolation").exits(1).says("members of red and blue were last cabled").says("CANNOT TELL");

    sandbox.run("sim mend leaf01-00/3").exits(0);
    sandbox.run("sweep").exits(0);
    sandbox.run("partitions isolation").exits(0);
    sandbox.run("sim hang leaf01-00").exits(0);
    let run = sandbox.run("partitions isolation").exits(1).says("Not read:");
    assert!(!run.out.contains("Absent:"), "{}", run.out);
}

#[test]
fn nor_are_tenants_that_are_given_by_the_ports_of_such_a_leaf() {
    let policy = "[[partition]]\nname = 'red'\npkey = 1\nfull = ['leaf000/2', 'leaf001/1']\n\
                  [[partition]]\nname = 'blue'\npkey = 2\nfull = ['leaf002/1-2', 'leaf001/2']\n";
    let sandbox = Sandbox::new().with("rsm.toml", policy).simulate("leaf-spine:4 -F rsm.toml");
    sandbox.run("partitions isolation").exits(0);
    sandbox.run("sim cut leaf001/3").exits(0);
    sandbox.run("sim cut leaf001/4").exits(0);
    sandbox.run("partitions isolation").exits(1).says("CANNOT TELL");
}

#[test]
fn tenants_are_called_isolated_only_if_some_pair_was_compared() {
    let sandbox =
        Sandbox::new().with("p.conf", "Default=0x7fff : ALL=limited, SELF=full ;\n").simulate("fat-tree:4 -P p.conf");
    let cannot_tell = |names: &str| {
        let command = format!("partitions isolation {names}");
        sandbox.run(&command).exits(1).says("CANNOT TELL: no pair of tenants was compared");
        assert_eq!(sandbox.run(&format!("{command} --json")).json()["isolated"], false);
    };
    sandbox.run("partitions add red node00004").exits(0);
    cannot_tell("");
    cannot_tell("red");
    sandbox.run("partitions add absent 0xdead").exits(0);
    cannot_tell("");
    sandbox.run("partitions add blue node00006").exits(0);
    cannot_tell("absent");
    cannot_tell("absent red");
    for names in ["", "red", "red blue"] {
        sandbox
            .run(&format!("partitions isolation {names}"))
            .exits(0)
            .says("Isolated: no member of one tenant can talk");
    }
}
