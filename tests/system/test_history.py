"""The history beside OpenSM, on a disk that fails, and with the programs of the last release."""
import json
import sqlite3
from contextlib import closing

from test_doctor import ask, perfquery, plant
from test_hardship import disk, heals, problems  # noqa: F401

from needs import need_released_programs
from rig import RELEASED, RSM, RSMCTL, bring_up, log_of, node_ids, wait_for

MANAGER = f"{RSM} -F /dev/null"


def kinds(lab, options):
    return [event["kind"] for event in ask(lab, f"events {options}").get("events", [])]


def test_a_watcher_beside_opensm_remembers_the_night_after_a_kill(open_lab):
    lab = open_lab("fat2 4")
    ids = node_ids(lab.topology)
    bring_up(lab, "opensm -F /dev/null -d 2 -s 0", ids["node00007"])
    (lab.dir / "rsm.toml").write_text('manager.sweep_interval = "200ms"\ncounters.interval = "200ms"\n')
    command = f"{RSM} -F {lab.dir}/rsm.toml --watch"
    watcher = lab.start(command)
    wait_for("two readings", lambda: any(port["total"]["seconds_read"] for port in
                                         ask(lab, "history leaf001").get("traffic", {}).get("ports", [])))
    before = perfquery(lab, ids["leaf001"], 3)["SymbolErrorCounter"]
    plant(lab, ids["leaf001"], 3, "SymbolErrorCounter", before + 4321)
    wait_for("the errors", lambda: kinds(lab, "--kind link_errors --node leaf001/3"))
    lab.console(f'Unlink "{ids["leaf002"]}"')
    wait_for("the lost leaf", lambda: "node_gone" in kinds(lab, "--node node00004"))
    assert "link_down" in kinds(lab, "--node leaf002")
    watcher.kill()
    watcher.wait()

    lab.start(command)
    past = wait_for("the watcher", lambda: (past := ask(lab, "history leaf001/3")).get("errors") and past)
    counted = perfquery(lab, ids["leaf001"], 3)["SymbolErrorCounter"] - before
    assert past["errors"][0]["errors"]["SymbolErrorCounter"] == counted
    assert "not_running" in [gap["reason"] for gap in past["unrecorded"]]
    assert "node00004 mlx5_0 (gone)" in lab.run(f"{RSMCTL} history node00004").stdout
    assert [path.parent.suffix for path in lab.home().glob("*/history.sqlite")] == [".watch"]


def test_kills_in_the_middle_of_writing_leave_a_sound_database(open_lab):
    lab = open_lab("fat2 4")
    (lab.dir / "rsm.toml").write_text('history.step = "1s"\ncounters.interval = "100ms"\n')
    for starts in range(1, 5):
        manager = bring_up(lab, f"{RSM} -F {lab.dir}/rsm.toml")
        assert len(kinds(lab, "--kind subnet_up")) == starts
        lab.console(f'{"Unlink" if starts % 2 else "ReLink"} "{node_ids(lab.topology)["leaf001"]}"[4]')
        wait_for("the link's event", lambda starts=starts: log_of(lab).count("leaf001/4") >= starts, pause=0.001)
        manager.kill()
        manager.wait()
    with closing(sqlite3.connect(next(lab.home().glob("0x*/history.sqlite")))) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_full_disk_is_reported_and_what_happened_meanwhile_is_saved_later(open_lab, disk):  # noqa: F811
    lab = open_lab("fat2 4")
    assert disk.run(f"mount -o remount,size=64m {disk.folder}")
    # SQLite follows links itself, so the manager has to be where the disk is mounted.
    command = (f"nsenter -t {disk.shell.pid} -U -m --preserve-credentials -w{lab.home()} "
               f"{MANAGER} --history-file {disk.folder}/history")
    manager = bring_up(lab, command)
    assert kinds(lab, "--kind subnet_up") and "history_not_saved" not in problems(lab)
    assert not disk.run(f"cat /dev/zero > {disk.folder}/ballast 2> /dev/null")
    heals(lab)
    found = ask(lab, "events --kind link_down")
    assert len(found["events"]) == 1 and found["unrecorded"][-1]["reason"] == "not_saved"
    assert "history_not_saved" in problems(lab)
    (disk.path / "ballast").unlink()
    assert "not_saved" not in json.dumps(ask(lab, "events")["unrecorded"]) and "history_not_saved" not in problems(lab)
    manager.terminate()
    assert manager.wait(60) == 0 and disk.run(f"mount -o remount,ro {disk.folder}")

    bring_up(lab, command)
    assert kinds(lab, "--kind link_down") == ["link_down"] and "history_not_saved" in problems(lab)


def test_events_work_between_this_release_and_the_last(open_lab):
    need_released_programs()
    lab = open_lab("fat2 4")
    old = bring_up(lab, f"{RELEASED}/rsm -F /dev/null")
    done = lab.run(f"{RSMCTL} events")
    assert "SUBNET UP" in done.stdout and "too old" in done.stderr
    for command in "events --since 1h", "history leaf001":
        done = lab.run(f"{RSMCTL} {command}")
        assert (done.returncode, done.stdout, "restart rsm" in done.stderr) == (2, "", True)
    old.terminate()
    old.wait()

    bring_up(lab, MANAGER)
    theirs = json.loads(lab.run(f"{RELEASED}/rsmctl events --json").stdout)["events"]
    assert [event["number"] for event in theirs] == list(range(1, len(theirs) + 1)) != []
    assert theirs[0].items() <= ask(lab, "events")["events"][0].items()
