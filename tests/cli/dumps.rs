//! The dump files. tests/system/test_dumps.py has OpenSM and ibdmchk judge what is in them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::sandbox::{Sandbox, items, wait_until};

#[test]
fn files_that_cannot_be_written_are_a_problem_until_they_can() {
    let sandbox = Sandbox::new().with("blocked", "a file").simulate("leaf-spine:4 --dump_files_dir blocked/dumps");
    let is_reported =
        || items(&sandbox.json("status")["problems"]).iter().any(|problem| problem["kind"] == "dump_files");
    wait_until("the problem", is_reported);
    sandbox.run("doctor").exits(1).says("the dump files are not up to date");
    fs::remove_file(sandbox.path("blocked")).unwrap();
    sandbox.run("sweep").exits(0);
    wait_until("the problem to go", || !is_reported());
    sandbox.run("doctor").exits(0);
}

#[test]
fn a_new_file_has_the_mode_of_the_old_one() {
    let sandbox = Sandbox::simulating("leaf-spine:4");
    let list = sandbox.path("dumps/opensm-subnet.lst");
    sandbox.run("dump dumps").exits(0);
    for mode in [0o600, 0o666] {
        fs::set_permissions(&list, Permissions::from_mode(mode)).unwrap();
        sandbox.run("dump dumps").exits(0);
        assert_eq!(fs::metadata(&list).unwrap().permissions().mode() & 0o777, mode);
    }
}
