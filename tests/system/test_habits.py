"""The flags, files and surroundings that sites have for OpenSM, given to rsm as they are."""
import json
import re
import shlex
import subprocess

from rig import RSM, RSMCTL, bring_up, log_of, node_ids, until_role, until_sound, wait_for
from witness import faults, port_info

MANAGER = f"{RSM} -F /dev/null"


def run(command, folder):
    return subprocess.run(shlex.split(command), cwd=folder, text=True, capture_output=True, timeout=120)


def settings(path):
    return [line.split() for line in path.read_text().splitlines() if line.strip() and not line.startswith("#")]


def test_with_nowhere_to_write_the_fabric_is_managed_all_the_same(open_lab):
    lab = open_lab("fat2 4")
    # Not even root can make a folder there.
    manager = bring_up(lab, f"{MANAGER} --socket /proc/rsm/rsm.sock --state-dir /proc/rsm")
    assert "warning: cannot make the control socket" in log_of(lab) and faults(lab) == []
    manager.terminate()
    assert manager.wait(60) == 0


def test_a_long_flag_with_one_dash_is_obeyed(open_lab):
    lab = open_lab("fat2 4")
    lab.start(f"{MANAGER} -inactive -qos")
    until_role(lab, "", "NOTACT")
    assert lab.tap().sets == 0


def test_the_log_goes_to_the_stream_that_is_named(tmp_path):
    for name in "stdout", "stderr":
        done = run(f"{RSM} --simulate leaf-spine:2 -o -f {name}", tmp_path)
        assert ("SUBNET UP" in done.stdout, "SUBNET UP" in done.stderr) == (name == "stdout", name == "stderr")
    assert list(tmp_path.iterdir()) == []


def test_a_created_opensm_conf_has_opensms_own_lines_and_takes_an_edit(tmp_path):
    flags = "-F /dev/null -p 5 -R updn -Q"
    assert run(f"opensm {flags} -c theirs", tmp_path).returncode == 0
    assert run(f"{RSM} {flags} -c opensm.conf", tmp_path).returncode == 0
    conf = tmp_path / "opensm.conf"
    assert settings(conf) == settings(tmp_path / "theirs")
    conf.write_text(re.sub(r"(?m)^lmc .*", "lmc 1", conf.read_text()))
    assert "lmc = 1" in run(f"{RSMCTL} import-opensm opensm.conf", tmp_path).stdout

    (tmp_path / "opensm").symlink_to(RSM)
    for command, start in [("./opensm -c -", "# The keys of opensm.conf"), (f"{RSM} -c -", "# rsm's configuration"),
                           (f"{RSM} -c - --config-format opensm", "# The keys of opensm.conf")]:
        assert run(f"{command} --simulate", tmp_path).stdout.startswith(start)
    assert run(f"{RSM} -F /dev/null -k abc -c opensm.secret", tmp_path).returncode == 0
    assert (tmp_path / "opensm.secret").stat().st_mode & 0o077 == 0


def test_the_prefix_that_opensm_was_launched_with_is_kept_and_the_file_in_use_is_named(open_lab):
    lab = open_lab("fat2 4")
    opensm = bring_up(lab, "opensm -F /dev/null -d 2 --subnet_prefix 0xfe80000000000001")
    opensm.kill()
    opensm.wait()
    conf = lab.dir / "opensm.conf"
    conf.write_text("subnet_prefix 0xfe80000000000000\n")
    bring_up(lab, f"{RSM} -F {conf}")
    assert port_info(lab, "-D 0")["GidPrefix"] == "0xfe80000000000001" and "0xfe80000000000001 is kept" in log_of(lab)
    assert f"the configuration is read from {conf}" in log_of(lab) and str(conf) in lab.run(f"{RSMCTL} status").stdout
    assert json.loads(lab.run(f"{RSMCTL} --json status").stdout)["config_file"] == str(conf)


def test_an_edited_guid2lid_is_followed_at_a_reload_and_at_a_takeover(open_lab):
    lab = open_lab("fat2 4")
    hosts = [node for node in node_ids(lab.topology).values() if node.startswith("H-")]
    first, second, pinned = hosts[0], hosts[-1], hosts[1]
    master = bring_up(lab, f"{MANAGER} -x -p 9", first)
    lab.start(f"{MANAGER} -x", second)
    until_role(lab, second, "STANDBY")
    guid = re.search(r"PortGuid:\.*(\w+)", lab.run("smpquery nodeinfo -D 0", pinned).stdout)[1]

    (lab.home(first) / "guid2lid").write_text(f"{guid} 0x0064 0x0064\n\n")
    assert lab.run(f"{RSMCTL} reload", first).returncode == 0
    assert port_info(lab, "-D 0", pinned)["Lid"] == "100"

    (lab.home(second) / "guid2lid").write_text(f"{guid} 0x0065 0x0065\n\n")
    master.terminate()
    wait_for("the new LID", lambda: port_info(lab, "-D 0", pinned)["Lid"] == "101")
    until_sound(lab, second)


def test_a_gid_index_that_is_empty_is_told_the_right_one(tmp_path):
    port = tmp_path / "sys/class/infiniband/mlx5_0/ports/1"
    for name, text in [("link_layer", "Ethernet"), ("state", "4: ACTIVE"), ("gids/3", ":".join(["0000"] * 8)),
                       ("gids/5", "0000:0000:0000:0000:0000:ffff:c000:0201"), ("gid_attrs/types/5", "RoCE v2")]:
        (port / name).parent.mkdir(parents=True, exist_ok=True)
        (port / name).write_text(f"{text}\n")
    for command in "roce", "host":
        done = run(f"env NCCL_IB_GID_INDEX=3 {RSMCTL} {command} --sysfs sys", tmp_path)
        assert done.returncode == 1 and "export NCCL_IB_GID_INDEX=5" in done.stdout, done.stdout
    assert run(f"env NCCL_IB_GID_INDEX=5 {RSMCTL} host --sysfs sys", tmp_path).returncode == 0
