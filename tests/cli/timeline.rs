//! `events`, `history` and `doctor --since`, over restarts.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::desk::{Desk, RSMCTL, items, wait_until};

const KEEPING: &str = "fat-tree:4 --history-file past.sqlite -F rsm.toml";

fn desk() -> Desk {
    Desk::new().with("rsm.toml", "counters.interval = '200ms'\nhistory.step = '1s'\n").simulate(KEEPING)
}

#[test]
fn last_night_is_still_there_after_a_kill() {
    let mut desk = desk();
    wait_until("a reading", || desk.json("history node00003")["traffic"]["ports"][0]["total"]["seconds_read"] != 0.0);
    desk.run("sim cut leaf01-00/3").exits(0);
    desk.run("sim errors node00003 --rate 1000").exits(0);
    wait_until("the errors", || !items(&desk.json("events --kind link_errors")["events"]).is_empty());
    desk.kill();
    let desk = desk.simulate(KEEPING);

    desk.run("events").exits(0).says("link down: ").says("note: not on record from ").says("rsm was not running");
    let found = desk.json("events --since 12h --kind link_down,link_up --node leaf01-00/3");
    let [event] = items(&found["events"]) else { panic!("{found}") };
    assert!(event["number"] == 0 && items(&event["ports"]).iter().any(|port| port["node"] == "leaf01-00"), "{event}");
    assert_eq!(desk.run("events --kind link_down --node leaf00-00").exits(0).out, "");
    assert_eq!(desk.run("events --until 1h").exits(0).says("had not begun").out, "");
    assert_eq!(desk.run("events -n 1").says("earlier events match too").out.lines().count(), 1);
    desk.run("history node00003").exits(0).says("SymbolErrorCounter=").says("Traffic in Gb/s").says("Not on record:");

    desk.run("doctor").exits(0);
    desk.run("doctor --since 12h")
        .exits(1)
        .says("No faults")
        .says("leaf01-00/3")
        .says("There were faults in that time");
    desk.run("doctor --since 0s").exits(0).says("No fault is on record for that time");
    let report = desk.run("doctor --since 12h --json").exits(1);
    assert_eq!(report.json()["history"]["errors"][0]["node"], "node00003 mlx5_0");
    // It is a report like any other, and a file's name goes before a time.
    desk.write("12h", &report.out);
    assert!(!desk.run("doctor --since 12h").exits(0).out.contains("on record"));
}

#[test]
fn a_question_that_is_wrong_never_reads_as_a_quiet_night() {
    let desk = Desk::simulating("fat-tree:4");
    desk.run("events --kind link_dwon").exits(2).says("link_down");
    desk.run("events --node node99").exits(2).says("no node or port is called `node99`");
    desk.run("history node[00001-00002],nod3").exits(2).says("`nod3`");
    desk.run("events --since 22:00").exits(2).says("with its zone");
    desk.run("history node00001 --since 1h --until 2h").exits(2).says("after its end");
    desk.run("doctor --since 12hh").exits(1).says("neither a file nor a time");
    Desk::new().run("history node00001").exits(3).says("no rsm daemon");
}

#[test]
fn a_follower_gets_only_what_it_asked_for_and_each_once() {
    let desk = Desk::simulating("fat-tree:4");
    desk.run("sim cut leaf01-00/3").exits(0);
    let mut follower = desk.program(RSMCTL);
    follower.args(["events", "-f", "--since", "1h", "--node", "leaf01-00/3", "--kind", "link_down,link_up"]);
    let mut follower = follower.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("link down"));
    desk.run("sim cut leaf02-00/3").exits(0);
    desk.run("sim mend leaf01-00/3").exits(0);
    assert!(lines.next().unwrap().contains("link up"));
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn a_switch_in_maintenance_is_on_record_and_is_no_fault() {
    let desk = Desk::simulating("fat-tree:4");
    desk.run("port drain spine01-00 --reason firmware").exits(0);
    desk.run("status").exits(0);
    desk.run("sim power off spine01-00").exits(0);
    let gone = || desk.json("events --kind node_gone --node spine01-00");
    wait_until("the loss", || !items(&gone()["events"]).is_empty());
    assert_eq!(gone()["events"][0]["severity"], "note");
    assert_eq!(desk.json("events --kind port --node spine01-00")["events"][0]["fields"]["reason"], "firmware");
    assert!(items(&desk.json("events --kind link_down")["events"]).iter().all(|event| event["severity"] == "note"));
}
