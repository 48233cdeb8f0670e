//! `events`, `history` and `doctor --since`, over restarts.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::sandbox::{RSMCTL, Sandbox, items, wait_until};

const KEEPING: &str = "fat-tree:4 --history-file past.sqlite -F rsm.toml";

fn sandbox() -> Sandbox {
    Sandbox::new().with("rsm.toml", "counters.interval = '200ms'\nhistory.step = '1s'\n").simulate(KEEPING)
}

#[test]
fn last_night_is_still_there_after_a_kill() {
    let mut sandbox = sandbox();
    wait_until("a reading", || {
        sandbox.json("history node00003")["traffic"]["ports"][0]["total"]["seconds_read"].as_f64() > Some(0.0)
    });
    sandbox.run("sim cut leaf01-00/3").exits(0);
    sandbox.run("sim errors node00003 --rate 1000").exits(0);
    wait_until("the errors", || !items(&sandbox.json("events --kind link_errors")["events"]).is_empty());
    sandbox.kill();
    let sandbox = sandbox.simulate(KEEPING);

    sandbox.run("events").exits(0).says("link down: ").says("note: not on record from ").says("rsm was not running");
    let found = sandbox.json("events --since 12h --kind link_down,link_up --node leaf01-00/3");
    let [event] = items(&found["events"]) else { panic!("{found}") };
    assert!(event["number"] == 0 && items(&event["ports"]).iter().any(|port| port["node"] == "leaf01-00"), "{event}");
    assert_eq!(sandbox.run("events --kind link_down --node leaf00-00").exits(0).out, "");
    assert_eq!(sandbox.run("events --until 1h").exits(0).says("had not begun").out, "");
    assert_eq!(sandbox.run("events -n 1").says("earlier events match too").out.lines().count(), 1);
    sandbox
        .run("history node00003")
        .exits(0)
        .says("SymbolErrorCounter=")
        .says("Traffic in Gb/s")
        .says("Not on record:");

    sandbox.run("doctor").exits(0);
    sandbox
        .run("doctor --since 12h")
        .exits(1)
        .says("No faults")
        .says("leaf01-00/3")
        .says("There were faults in that time");
    sandbox.run("doctor --since 0s").exits(0).says("No fault is on record for that time");
    let report = sandbox.run("doctor --since 12h --json").exits(1);
    assert_eq!(report.json()["history"]["errors"][0]["node"], "node00003 mlx5_0");
    // It is a report like any other, and a file's name goes before a time.
    sandbox.write("12h", &report.out);
    assert!(!sandbox.run("doctor --since 12h").exits(0).out.contains("on record"));
}

#[test]
fn a_question_that_is_wrong_never_reads_as_a_quiet_night() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("events --kind link_dwon").exits(2).says("link_down");
    sandbox.run("events --node node99").exits(2).says("no node or port is called `node99`");
    sandbox.run("history node[00001-00002],nod3").exits(2).says("`nod3`");
    sandbox.run("events --since 22:00").exits(2).says("with its zone");
    sandbox.run("history node00001 --since 1h --until 2h").exits(2).says("after its end");
    sandbox.run("doctor --since 12hh").exits(1).says("neither a file nor a time");
    Sandbox::new().run("history node00001").exits(3).says("no rsm daemon");
}

#[test]
fn a_follower_gets_only_what_it_asked_for_and_each_once() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("sim cut leaf01-00/3").exits(0);
    let mut follower = sandbox.program(RSMCTL);
    follower.args(["events", "-f", "--since", "1h", "--node", "leaf01-00/3", "--kind", "link_down,link_up"]);
    let mut follower = follower.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("link down"));
    sandbox.run("sim cut leaf02-00/3").exits(0);
    sandbox.run("sim mend leaf01-00/3").exits(0);
    assert!(lines.next().unwrap().contains("link up"));
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn a_switch_in_maintenance_is_on_record_and_is_no_fault() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    sandbox.run("port drain spine01-00 --reason firmware").exits(0);
    sandbox.run("status").exits(0);
    sandbox.run("sim power off spine01-00").exits(0);
    let gone = || sandbox.json("events --kind node_gone --node spine01-00");
    wait_until("the loss", || !items(&gone()["events"]).is_empty());
    assert_eq!(gone()["events"][0]["severity"], "note");
    assert_eq!(sandbox.json("events --kind port --node spine01-00")["events"][0]["fields"]["reason"], "firmware");
    assert!(items(&sandbox.json("events --kind link_down")["events"]).iter().all(|event| event["severity"] == "note"));
}
