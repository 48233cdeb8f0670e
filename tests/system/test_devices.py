"""Link rates, congestion control and alias GUIDs, under OpenSM and under rsm, as the stock tools read them.

ibsim has none of these, so rsm's own simulator stands in for it under the shim, and both managers attach to that.
"""
import json
import re
import sys

from rig import ROOT, RSM, RSMCTL, bring_up, log_of, until_logged, wait_for
from routes import Subnet
from witness import faults

CONFIGURATION = f"""
force_link_width 3
force_link_speed 5
force_link_speed_ext 1
fdr10 2
sm_assigned_guid 0x42
congestion_control TRUE
cc_key 0x5ec2e7
cc_sw_cong_setting_control_map 0x1F
cc_sw_cong_setting_victim_mask 0x16
cc_sw_cong_setting_credit_mask 0x8
cc_sw_cong_setting_threshold 0x0B
cc_sw_cong_setting_packet_size 8
cc_sw_cong_setting_credit_starvation_threshold 3
cc_sw_cong_setting_credit_starvation_return_delay 2:300
cc_sw_cong_setting_marking_rate 513
cc_ca_cong_setting_port_control 0x0001
cc_ca_cong_setting_control_map 0x8001
cc_ca_cong_setting_ccti_timer 0 300
cc_ca_cong_setting_ccti_timer 15 75
cc_ca_cong_setting_ccti_increase 15 2
cc_ca_cong_setting_trigger_threshold 0 4
cc_ca_cong_setting_ccti_min 15 5
cc_cct {",".join(f"{index % 4}:{index * 150}" for index in range(100))}
"""
VF, CHOSEN = 0x0002C90000AA0001, 0x0014054200000001
GET, SET, DELETE = 0x01, 0x02, 0x15
GUIDS, PATH, MEMBER = 0x30, 0x35, 0x38
# The host that asks for aliases. It is not the managers'.
HOST = "node00001"


def simulated(open_lab):
    """A lab whose fabric is three switches with a host each, on rsm's simulator, with no manager."""
    lab = open_lab("fat2 4")
    lab.sim.kill()
    lab.sim.wait()
    flags = f"--simulate ring:3 --ibsim-socket {lab.dir.name} --no-perfmgr --watch"
    lab.start(f"env -u LD_PRELOAD {RSM} {flags}", "simulator")
    wait_for("the simulator", lambda: "Ctrl-C" in (lab.home("simulator") / "output").read_text())
    (lab.dir / "opensm.conf").write_text(CONFIGURATION)
    return lab


def lids(lab):
    """The LID of each host, and of each switch, by a name that does not depend on the manager."""
    net = Subnet.parse(lab.run("ibnetdiscover").stdout)
    hosts = {host.name.split()[0]: host.lid for host in net.hosts}
    return hosts, {f"{guid:#x}": lid for guid, lid in net.switch_lid.items()}


def read(lab, command):
    """The fields that a tool prints, without its heading."""
    done = lab.run(command)
    assert done.returncode == 0, done.stderr
    return [(name, value.strip()) for name, value in re.findall(r"^\s*(\w+):?\.+(.*)$", done.stdout, re.M)]


def device_settings(lab):
    hosts, switches = lids(lab)
    found = {}
    for name, lid in hosts.items():
        found[name] = read(lab, f"ibccquery CS {lid}") + read(lab, f"ibccquery CT {lid}")
    for name, lid in switches.items():
        found[name] = read(lab, f"ibccquery SS {lid}")
    for name, lid in (hosts | switches).items():
        for port in [1] if name in hosts else [1, 2, 3]:
            rates = [field for field in read(lab, f"smpquery portinfo {lid} {port}") if field[0].startswith("Link")]
            found[name, port] = rates + read(lab, f"smpquery mepi {lid} {port}")
    return found


def request(method, attribute, mask, record):
    header = bytes([1, 3, 2, method]).ljust(16, b"\0") + attribute.to_bytes(2)
    return (header.ljust(48, b"\0") + mask.to_bytes(8) + record).hex()


def gid(guid):
    return (0xFE80 << 112 | guid).to_bytes(16)


def alias_story(lab):
    """What one host is told as it gets, uses and gives up aliases, and what the tools then read."""
    hosts, _ = lids(lab)
    lid, master = hosts[HOST], hosts["node00000"]
    taken = int(dict(read(lab, f"smpquery nodeinfo {master}"))["PortGuid"], 16)

    def entries(method, block, guids):
        table = b"".join(guids.get(index, 0).to_bytes(8) for index in range(8))
        mask = 3 | sum(16 << index for index in guids)
        return request(method, GUIDS, mask, lid.to_bytes(2) + bytes([block, 0, 0, 0, 0, 0]) + table)

    broadcast = bytes.fromhex("ff12401bffff000000000000ffffffff")
    member = broadcast + gid(VF) + bytes(8) + b"\xff\xff" + bytes(6) + b"\x01"
    path = request(GET, PATH, 0xC, bytes(8) + gid(CHOSEN) + gid(taken))
    steps = {
        "a path to nobody": path,
        "one of its own and two of the SA's": entries(SET, 0, {1: VF, 2: 0, 7: 0}),
        "the same again": entries(SET, 0, {1: VF, 2: 0}),
        "another block": entries(SET, 3, {0: VF + 1, 5: 0}),
        "GUIDs that are taken": entries(SET, 1, {1: VF, 2: taken}),
        "the port's own entry": entries(SET, 0, {0: VF + 2}),
        "past the table": entries(SET, 4, {1: VF + 2}),
        "a path": path,
        "a join": request(SET, MEMBER, 0x10083, member),
        "deleting a member": entries(DELETE, 0, {1: 0}),
        "deleting": entries(DELETE, 0, {2: 0, 7: 0}),
        "a path to what was deleted": path,
        "the SA's GUID comes back": entries(SET, 0, {2: 0}),
    }
    (lab.dir / "requests").write_text("\n".join(steps.values()))
    replies = lab.run(f"{sys.executable} {ROOT}/tests/tools/saprobe.py requests {master}", HOST).stdout.split()
    told = {}
    for step, reply in zip(steps, map(bytes.fromhex, replies), strict=True):
        status, record = reply[4:6].hex(), reply[56:128]
        if status != "0000":
            record = b""
        elif reply[17] == GUIDS:
            record = record[2:]
        elif reply[17] == PATH:
            assert record[40:44] == lid.to_bytes(2) + master.to_bytes(2)
            record = record[:40] + record[44:58]
        told[step] = f"{status} {record.hex()}"

    def on_device():
        return "".join("".join(lab.run(f"smpdump {lid} 0x14 {block}").stdout.split()[:32]) for block in (0, 3))

    wait_for("the port's table", lambda: f"{CHOSEN:016x}" in on_device() and f"{CHOSEN + 1:016x}" not in on_device())
    listed = [re.findall(r"GUID \d\.+(0x\w+)", lab.run(f"saquery GIR {lid}/{block}").stdout) for block in range(4)]
    return told, listed, on_device()


def test_the_stock_tools_read_the_same_under_either_manager(open_lab):
    theirs, ours = simulated(open_lab), simulated(open_lab)
    opensm = bring_up(theirs, f"opensm -F {theirs.dir}/opensm.conf -s 0 -d 2")
    bring_up(ours, f"{RSM} -F {ours.dir}/opensm.conf --no-perfmgr")
    settings = device_settings(theirs)
    assert device_settings(ours) == settings
    everything = {field for fields in settings.values() for field in fields}
    assert {("Marking_Rate", "513"), ("CCTI_Timer", "75"), ("CCT_Multiplier", "14850"),
            ("LinkWidthEnabled", "1X or 4X"), ("LinkSpeedExtEnabled", "14.0625 Gbps"),
            ("LinkSpeedEnabled", "0x00")} <= everything

    told, listed, on_device = alias_story(theirs)
    assert alias_story(ours) == (told, listed, on_device)
    assert listed[0][1:3] == [f"{VF:#018x}", f"{CHOSEN:#018x}"]
    assert told["a path"].startswith("0000") and told["a join"].startswith("0000")
    assert "5ec2e7" not in log_of(ours)

    # On the fabric that OpenSM has set up, rsm finds nothing of this to change.
    opensm.kill()
    opensm.wait()
    theirs.start(f"{RSM} -F {theirs.dir}/opensm.conf --no-perfmgr --watch")
    plan = f"{RSMCTL} plan --json"
    changes = wait_for("a preview", lambda: json.loads(theirs.run(plan).stdout or "{}").get("changes"))
    assert not [change for change in changes["settings"] if re.search("Link|FDR10|congestion", change["setting"])]
    assert not [gap for gap in changes["not_compared"] if "other" in gap["subjects"] and gap["ports"]]


def test_ibsim_gets_no_set_of_congestion_control_which_it_would_take_for_one_of_its_p_keys(open_lab):
    lab = open_lab("fat2 4")
    (lab.dir / "opensm.conf").write_text(CONFIGURATION)
    bring_up(lab, f"{RSM} -F {lab.dir}/opensm.conf --no-perfmgr")
    until_logged(lab, "14 ports did not take congestion control")
    assert faults(lab) == []
    hosts, _ = lids(lab)
    assert "0: 0xffff 0x0000 0x0000" in lab.run(f"smpquery pkeys {hosts[HOST]} 1").stdout
