//! `rsm --check`.

use std::fs;

use serde_json::json;

use crate::sandbox::{RSM, Run, Sandbox, words};

fn check(sandbox: &Sandbox, flags: &str) -> Run {
    Run::of(sandbox.program(RSM).args(["--check", "--state-dir", "state"]).args(words(flags)))
}

#[test]
fn a_line_that_opensm_would_not_obey_is_in_the_verdict() {
    let sandbox = Sandbox::new().with("opensm.conf", "qos true\nreassign_lids true\n");
    let run = check(&sandbox, "--simulate -F opensm.conf").exits(0);
    assert!(!run.says("but OpenSM would not obey 2 keys as written: qos, reassign_lids").out.contains("is good"));
}

#[test]
fn what_a_start_would_refuse_because_of_its_saved_copy_is_refused() {
    let sandbox = Sandbox::new().with("p.conf", "Default=0x7fff : ALL=full ;\n").with("qos", "");
    let flags = "-F /dev/null -P p.conf -Q -Y qos";
    check(&sandbox, flags).exits(0);

    let file = |name: &str, text: &str| json!({ "path": sandbox.path(name), "text": text });
    let qos = file("qos", "qos-ulps\ndefault : 1\nend-qos-ulps\n");
    let files = json!({ "partitions": file("p.conf", &sandbox.read("p.conf")), "qos_policy": qos });
    let saved = json!({ "version": 1, "data": { "files": files, "policy": "partitions", "pkeys": {} } }).to_string();
    let folder = "state/0x0002c90300000001";
    fs::create_dir_all(sandbox.path(folder)).unwrap();
    sandbox.write(&format!("{folder}/last-good-config.json"), &saved);

    check(&sandbox, flags).exits(1).says("qos is empty").says("judged by the last good configuration");
    check(&sandbox, &format!("{flags} -g 0x0002c90300000001")).exits(1);
    check(&sandbox, &format!("{flags} -g 0x0002c90300000002")).exits(0);
    check(&sandbox, &format!("{flags} --simulate")).exits(0);
    sandbox.write("qos", "# none\n");
    check(&sandbox, flags).exits(0);
    assert_eq!(sandbox.read(&format!("{folder}/last-good-config.json")), saved);
    assert_eq!(fs::read_dir(sandbox.path(folder)).unwrap().count(), 1);
}
