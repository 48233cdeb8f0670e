//! `rsmctl capture`, and `rsm --simulate` on what it writes.

use std::fs;

use crate::sandbox::{RSM, Run, Sandbox, items, wait_until};

/// `rsm --simulate leaf-spine:4 -P FILE`, with node00003 in the partition 0x0005, as format 1 has it.
const SAMPLE: &[u8] = include_bytes!("capture-v1.gz");

fn with_file(bytes: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("site"), bytes).unwrap();
    sandbox
}

#[test]
fn format_1_still_makes_its_twin() {
    let sandbox = with_file(SAMPLE).simulate("site --watch");
    assert_eq!(items(&sandbox.json("links")["links"]).len(), 16);
    assert_eq!(sandbox.pkeys("node00003"), ["0xffff", "0x8005"]);
    sandbox.run("smquery state").exits(0).says("MASTER");
    sandbox.run("path node00000 node00007").exits(0).says("spine00");
    let preview = sandbox.json("plan");
    assert_eq!((&preview["routes_moved"], items(&preview["takeover"]["pkeys"]).len()), (&0.into(), 1));
    wait_until("the summary", || sandbox.read("log").contains("It does not reproduce:\n  - what the managers do"));
}

#[test]
fn a_capture_says_what_it_holds_and_a_wrong_path_costs_no_reading() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    sandbox.run("capture absent/file").exits(1).says("cannot write absent/file");
    sandbox.run("capture site --anonymize").exits(0).says("8 adapters, 6 switches, 16 links; no keys").says("Left out");
    let twin = with_file(&fs::read(sandbox.path("site")).unwrap()).simulate("site");
    assert!(!twin.run("nodes").exits(0).out.contains("node0"));
    assert_eq!(twin.json("status")["routing"]["engine"], "adopted");
}

#[test]
fn a_damaged_capture_is_refused_with_its_cause() {
    let mut changed = SAMPLE.to_vec();
    changed[SAMPLE.len() / 2] ^= 1;
    for (bytes, cause) in [
        (&SAMPLE[..SAMPLE.len() / 2], "site is damaged: it is cut short after line"),
        (&changed, "site is damaged"),
        (b"rsm-capture 7\n", "site has format 7"),
    ] {
        let sandbox = with_file(bytes);
        for flag in ["--check", "--once"] {
            Run::of(sandbox.program(RSM).args(["--simulate", "site", flag])).exits(1).says(cause);
        }
    }
    let sandbox = with_file(SAMPLE);
    fs::File::options().write(true).open(sandbox.path("site")).unwrap().set_len(1 << 30).unwrap();
    Run::of(sandbox.program(RSM).args(["--simulate", "site"])).exits(1).says("past the limit of 256 MiB");
}

#[test]
fn a_burn_in_shows_its_pairs_on_a_simulation() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    sandbox.run("perf --burn-in 10m --dry-run").exits(0).says("would load 16 of 16 cables").says("SIMULATED");
    sandbox.run("sim cut leaf000/3").exits(0);
    sandbox.run("port drain leaf001/3").exits(0);
    let choice = sandbox.run("perf --burn-in 10m --dry-run").says("would load 14 of 16 cables");
    choice.says(": it is missing").says(": it is drained");
    sandbox.run("perf --burn-in soon").exits(2).says("such as 90s");
    sandbox.run("perf --dry-run").exits(2);
}

#[test]
fn a_twin_refuses_to_change_its_cables_and_sensors() {
    let sandbox = with_file(SAMPLE).simulate("site");
    for fault in
        ["ber leaf001/3 1e-9", "light leaf001/3 -13", "fan leaf001 2 0", "temperature leaf001 99", "replace leaf001/3"]
    {
        sandbox.run(&format!("sim {fault}")).exits(1).says("stay as they were captured");
    }
    sandbox.run("sim cut leaf001/3").exits(0);
}
