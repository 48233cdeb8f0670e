"""UFM's routes on a simulated fabric: what each does, and what it refuses."""
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from needs import need_released_programs
from rig import RELEASED, wait_for
from served import simulate
from ufm import Ufm, basic

PKEYS, REMOVE = "/resources/pkeys", "/actions/remove_guids_from_pkey"
CONF = "# Ours\nDefault=0x7fff : ALL=limited, SELF=full ;  # closed\nstorage=0x10, ipoib : ALL_CAS=limited ;\n"
TOML = """version = 1
# Ours
[keys]
sm_key = 0x5ec2e7

[[partition]]
name = "storage"  # closed
pkey = 0x10
ipoib = true
limited = ["ALL_CAS"]
"""


def host_guids(ufm):
    """Without the first, which is the manager's."""
    return [port["guid"] for port in ufm.get("/resources/ports?sys_type=Computer")][1:]


def until_examined(api):
    """Before the first examination, the routes for alarms answer with 503."""
    wait_for("the first examination", lambda: api.get("/api/v1/findings")["current"])


@pytest.fixture(scope="module")
def quiet():
    """For the tests that change nothing."""
    with simulate("fat-tree:4") as api:
        until_examined(api)
        yield api


@pytest.fixture(params=["conf", "toml"])
def policy(request, simulated, tmp_path):
    """A client, the partition file, and what that had at first."""
    flag, text = ("-P", CONF) if request.param == "conf" else ("-F", TOML)
    file = tmp_path / f"rsm.{request.param}"
    file.write_text(text)
    return Ufm(simulated("fat-tree:4", flag, str(file))), file, text


def test_partitions_come_change_and_go_and_leave_the_file_as_it_was(policy):
    ufm, file, text = policy
    a, b, c = host_guids(ufm)[:3]
    updated = ufm.get(f"{PKEYS}/last_updated")
    assert ufm.add("0x8021", [a, f"0x{b.upper()}"], memberships=["full", "limited"], partition_name="web").body == b""
    assert ufm.members("0x0021") == {a: ("full", False), b: ("limited", False)}
    assert ufm.get(f"{PKEYS}/0x21") == {"partition": "web", "ip_over_ib": True}
    assert ufm.get(f"{PKEYS}/last_updated") != updated
    assert sorted(ufm.get(f"{PKEYS}?guids_data=False")) == ["0x10", "0x21", "0x7fff"]
    assert ufm.get(f"{PKEYS}/0x21?port_info=true&max_ports=1")["guids"][0]["hostname"] == "node00001"

    qos = {"mtu_limit": 4, "service_level": 5, "rate_limit": 56}
    ufm.send("PUT", PKEYS, {"pkey": "0x21", **qos})
    assert len(ufm.members("0x21")) == 2
    ufm.send("PUT", PKEYS, {"pkey": "0x21", "guids": [b, c], "membership": ["full", "full"], "ip_over_ib": False})
    assert ufm.members("0x21") == {b: ("full", False), c: ("full", False)}
    assert ufm.get(f"{PKEYS}/0x21?qos_conf=True") == {"partition": "web", "ip_over_ib": False, "qos_conf": qos}
    # A reply does not wait long for the ports.
    wait_for("the ports", lambda: ufm.api.run("partitions why node00002 node00003").returncode == 0)
    assert ufm.api.rsmctl("partitions why node00002 node00003")["can_talk"]
    ufm.send("DELETE", PKEYS, {"pkey": "0x21", "guids": [b]})
    ufm.send("DELETE", f"{PKEYS}/0x21/guids/{a},{c}")
    assert ufm.is_gone("0x21")

    for _ in range(2):
        ufm.send("POST", f"{PKEYS}/add", {"pkey": "0x22", "index0": True, "service_level": 1})
    ufm.add("0x22", [a])
    assert ufm.members("0x22") == {a: ("full", True)}
    assert "exists already" in ufm.refused("POST", f"{PKEYS}/add", {"pkey": "0x22"}, 409)
    ufm.send("POST", REMOVE, {"pkey": "0x22", "guids": [a]})
    ufm.api.rsmctl("reload")
    assert ufm.members("0x22") == {}
    ufm.send("DELETE", f"{PKEYS}/0x22")
    ufm.send("DELETE", f"{PKEYS}/0x22", status=404)
    ufm.send("PUT", f"{PKEYS}/qos_conf", {"pkey": "0x22", **qos}, 404)
    assert file.read_text() == text


def test_the_latest_claim_has_index_0_in_a_file_that_the_last_release_reads(policy):
    ufm, file, text = policy
    a, b = host_guids(ufm)[:2]

    def at_index_0(host):
        return ufm.api.rsmctl(f"smquery pkeys {host}")["pkeys"][0]["pkey"]

    ufm.add("0x1", [a, b], index0=True)
    ufm.add("0x2", [a], index0=True)
    assert ufm.members("0x1") == {a: ("full", False), b: ("full", True)} and ufm.members("0x2") == {a: ("full", True)}
    ufm.api.rsmctl("reload")
    assert [at_index_0("node00001"), at_index_0("node00002")] == ["0x8002", "0x8001"]
    assert f"index 0 is given up by 0x{a}" in ufm.api.run("partitions history -n 1").stdout
    shared = file.with_stem("shared")
    shared.write_text(file.read_text())
    ufm.send("DELETE", f"{PKEYS}/0x2")
    wait_for("the default partition at index 0", lambda: at_index_0("node00001") == "0x7fff")
    need_released_programs()
    subprocess.run([RELEASED / "rsmctl", "partitions", "check", shared], check=True)


def test_an_administrators_partitions_are_listed_whole_and_not_damaged(policy):
    ufm, file, text = policy
    guids = host_guids(ufm)
    assert len(ufm.members("0x10")) == 16 and set(ufm.members("0x10").values()) == {("limited", False)}
    for method, path, body in [("DELETE", f"{PKEYS}/0x10", None), ("PUT", PKEYS, {"pkey": "0x10", "guids": guids}),
                               ("POST", PKEYS, {"pkey": "0x10", "guids": guids, "ip_over_ib": False}),
                               ("POST", REMOVE, {"pkey": "0x10", "guids": guids})]:
        assert "storage" in ufm.refused(method, path, body, 409)
    for method, path, body in [("DELETE", f"{PKEYS}/0x7fff", None), ("PUT", PKEYS, {"pkey": "0xffff", "guids": []}),
                               ("POST", PKEYS, {"pkey": "0x7fff", "guids": guids}),
                               ("POST", f"{PKEYS}/hosts", {"pkey": "0x7fff", "hosts_names": "node00001"})]:
        assert "default partition" in ufm.refused(method, path, body)
    assert file.read_text() == text
    ufm.add("0x10", guids[:1], index0=True)
    assert ufm.members("0x10")[guids[0]] == ("full", True) and ufm.members("0x10")[guids[1]] == ("limited", False)

    ufm.api.rsmctl("partitions add red node00003 --pkey 0x30 --exclusive")
    ufm.api.rsmctl("partitions add blue node00004 --pkey 0x31 --exclusive")
    ufm.api.rsmctl("partitions set red --ipoib on --rate 400 --mtu 4096 --index0 on")
    assert ufm.get(f"{PKEYS}/0x30?qos_conf=true")["qos_conf"]["rsm_rate_gbps"] == 400
    assert "exclusive" in ufm.refused("POST", PKEYS, {"pkey": "0x31", "guids": [guids[2]], "index0": True}, 409)
    assert ufm.members("0x30") == {guids[2]: ("full", True)}
    ufm.send("POST", REMOVE, {"pkey": "0x30", "guids": [guids[2]]})
    assert ufm.members("0x30") == {}


def test_a_generated_pkey_stays_with_its_partition(simulated, tmp_path):
    file = tmp_path / "partitions.conf"
    file.write_text("first : 0x11 ;\nsecond : 0x12 ;\n")
    ufm = Ufm(simulated("fat-tree:4", "-P", str(file)))
    file.write_text("second : 0x12 ;\n")
    ufm.api.rsmctl("reload")
    ufm.add("0x1", ["0x21"])
    ufm.add("0x2", ["0x22"])
    assert [int(guid, 16) for key in ("0x1", "0x2") for guid in ufm.members(key)] == [0x21, 0x12, 0x22]


def test_clients_that_run_at_once_lose_no_change(policy):
    ufm, file, text = policy
    guids, contested = [f"02{number:014x}" for number in range(24)], host_guids(ufm)[0]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ufm.add(hex(1 + n % 3), [guids[n], contested], index0=True), range(24)))
        members = [ufm.members(hex(key)) for key in (1, 2, 3)]
        assert [sorted(it.keys() - {contested}) for it in members] == [guids[0::3], guids[1::3], guids[2::3]]
        assert sorted(it[contested][1] for it in members) == [False, False, True]
        list(pool.map(lambda n: ufm.send("DELETE", f"{PKEYS}/{hex(1 + n % 3)}/guids/{guids[n]},{contested}"),
                      range(24)))
    assert file.read_text() == text


def test_a_change_is_answered_while_hosts_hang_and_says_that_they_lack_it(simulated):
    ufm = Ufm(simulated("fat-tree:4", "-t", "5000"))
    guids = host_guids(ufm)[:3]
    ufm.api.rsmctl("sim hang node[00001-00002]")
    assert "not known to hold" in ufm.add("0x5", guids).headers["Rsm-Warning"]
    assert len(ufm.members("0x5")) == 3
    wait_for("the other host", lambda: "0x8005" in ufm.api.run("smquery pkeys node00003").stdout)


def test_a_stale_name_in_a_removal_keeps_no_other_host_in(simulated):
    ufm = Ufm(simulated("fat-tree:4"))
    ufm.send("POST", f"{PKEYS}/hosts", {"pkey": "0x40", "hosts_names": "node0000[1-2]"})
    ufm.refused("DELETE", f"{PKEYS}/0x40/hosts/gone01")
    assert "gone01" in ufm.send("DELETE", f"{PKEYS}/0x40/hosts/node00001,gone01,node00002").headers["Rsm-Warning"]
    assert ufm.is_gone("0x40")


def test_what_lies_behind_a_hung_switch_is_not_called_healthy(simulated):
    ufm = Ufm(simulated("fat-tree:4"), "viewer")
    until_examined(ufm.api)
    ufm.api.rsmctl("sim hang leaf03-01")
    ufm.api.run("sweep")
    wait_for("the finding", lambda: ufm.get("/app/alarms?severity=Critical"))
    assert ufm.get("/resources/ports?system=node00015")[0]["severity"] != "Info"
    assert [row["state"] for row in ufm.api.get("/api/v1/ports?q=leaf03-01&show=faults")["ports"]] == ["silent"] * 4


def test_smconf_tells_a_default_key_from_a_secret_one(policy):
    ufm, file, text = policy
    assert ufm.get("/app/smconf") == {
        "subnet_prefix": "0xfe80000000000000", "m_key": "0x0000000000000000", "m_key_per_port": False,
        "sm_key": "hidden" if text == TOML else "0x0000000000000001", "sa_key": "0x0000000000000001"}


def test_each_prefix_takes_its_credential_and_a_session_dies_with_its_token(quiet):
    secret = quiet.rsmctl("token create ab --role viewer")["token"]

    def status(path, headers):
        return quiet.request("GET", path, None, headers=headers).status

    def log_in(form):
        return quiet.request("POST", "/dologin", None, form.encode(),
                             {"Content-Type": "application/x-www-form-urlencoded"})

    unpadded = {"Authorization": basic("ab", secret)["Authorization"].rstrip("=")}
    cookie = log_in(f"httpd_username=ab&httpd_password={secret}").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and secret not in cookie
    ways = [("//ufmRest/app/ufm_version/", unpadded), ("/ufmRestV2/app/ufm_version", {"Cookie": cookie.split(";")[0]}),
            ("/ufmRestV3/app/ufm_version", {"Authorization": f"Basic {secret}"})]
    assert [status(*way) for way in ways] == [200] * 3
    assert log_in("httpd_username=ab&httpd_password=wrong").status == 401
    assert b"httpd_password" in log_in("httpd_username=ab").body
    quiet.rsmctl("token revoke ab")
    assert [status(*way) for way in ways] == [401] * 3
    ufm = Ufm(quiet, "operator")
    assert ufm.get("/app/tokens") == [{"access_token": "hidden", "revoked": False, "username": "operator"}]
    assert "rsmctl token" in ufm.refused("POST", "/app/tokens", status=403)


GOOD = {"pkey": "0x9", "guids": ["0002c90300aa0011"]}
BAD_VALUES = {
    "pkey": [None, 9, "9", "0x0", "0x8000", "0x10000", "0x", "0xg", "", ["0x9"], "0x9\n;"],
    "guids": [None, "0002c90300aa0011", [1], ["node00001"], ["ALL"], ["0" * 16], ["0x" + "1" * 17], [""],
              ["1"] * 70000],
    "index0": [1, "maybe", []], "ip_over_ib": ["", {}],
    "membership": ["both", 1, [], ["full", "full"]], "memberships": ["full", ["some"], ["full", "full"]],
    "mtu_limit": [0, 3, 5, 4096, "big", True], "service_level": [-1, 16, 1.5, 1e99], "rate_limit": [0, 400, 2.4, "nan"],
    "partition_name": [5, "a b", "x" * 32, "a;b=1 : ALL", "0x10"],
}


def test_bad_input_is_refused_by_its_field_and_changes_nothing(quiet):
    ufm = Ufm(quiet, "operator")
    for field, values in BAD_VALUES.items():
        for value in values:
            for method in "POST", "PUT":
                assert f"`{field}`" in ufm.refused(method, PKEYS, GOOD | {field: value})
    for body in b"", b"{", b"[]", b"\xff\xfe", b"[" * 9999:
        assert "body" in ufm.refused("POST", PKEYS, body)
    reset, isolate = {"action": "reset"}, {"ports": ["0002c90300aa0011_1"], "ports_policy": "UNHEALTHY"}
    for field, method, path, body in [
        ("memberships", "POST", PKEYS, GOOD | {"membership": "full", "memberships": ["full"]}),
        ("guids", "POST", REMOVE, {"pkey": "0x9"}), ("guids", "DELETE", PKEYS, {"pkey": "0x9"}),
        ("guids", "POST", f"{PKEYS}/add", GOOD), ("guids", "DELETE", f"{PKEYS}/0x9/guids/1,2", None),
        ("mtu_limit", "PUT", f"{PKEYS}/qos_conf", {"pkey": "0x9"}), ("pkey", "GET", f"{PKEYS}/nine", None),
        *(("hosts_names", "POST", f"{PKEYS}/hosts", {"pkey": "0x9", "hosts_names": hosts})
          for hosts in (None, ",", "node[1", "node[1-99999999]", "node00001,nobody", "ALL", "22", "leaf00-00",
                         ["node00001"])),
        *((query.split("=")[0], "GET", f"/resources/{route}?{query}", None) for route, query in [
            ("pkeys", "guids_data=2"), ("ports", "sys_type=Toaster"), ("ports", "cable_info=true"), ("ports", "rpp=0"),
            ("links", "page_number=x&rpp=1"), ("systems", "type=cable"), ("systems", "ip=10.0.0.1")]),
        ("severity", "GET", "/app/alarms?severity=Critcal", None),
        ("name", "GET", "/resources/ports/leaf", None), ("action", "POST", "/actions", {"action": "reboot"}),
        ("port_id", "POST", "/actions", reset), ("params", "POST", "/actions", reset | {"params": 1}),
        ("object_ids", "POST", "/actions", {"action": "mark_device_unhealthy", "object_ids": host_guids(ufm)[:1]}),
        ("ports", "PUT", "/app/unhealthy_ports", isolate),
        ("action", "PUT", "/app/unhealthy_ports", isolate | {"action": "no_discover"}),
        ("ports_policy", "PUT", "/app/unhealthy_ports", isolate | {"ports_policy": None}),
    ]:
        assert f"`{field}`" in ufm.refused(method, path, body)
    for path in ("/resources/vports", "/app/alarms/1", "/app/events/0", "/jobs/1", "/jobs?parent_id=x", "/monitoring",
                 "/resources/systems/x", "/resources/ports/0002c90300aa0011_1"):
        assert ufm.refused("GET", path, status=404)
    for path in "/fabricValidation/tests/CheckLids", "/app/events/external_event":
        assert "does not have" in ufm.refused("POST", path, {}, 404)
    assert ufm.get(PKEYS) == ["0x7fff"] and ufm.get("/jobs") == []


def test_ports_links_and_systems_agree_with_each_other_and_with_rsmctl(quiet):
    ufm = Ufm(quiet, "viewer")
    ports = {port["name"]: port for port in ufm.get("/resources/ports")}
    systems = {system["guid"]: system for system in ufm.get("/resources/systems")}
    links = ufm.get("/resources/links")
    status = quiet.rsmctl("status")
    assert (len(systems), len(links)) == (status["switches"] + status["hosts"], status["links"])
    assert sorted(name for system in systems.values() for name in system["ports"]) == sorted(ports)
    for link in links:
        near, far = ports[link["source_port_name"]], ports[link["destination_port_name"]]
        assert (near["peer"], far["peer"], near["peer_lid"]) == (far["name"], near["name"], far["lid"])
        assert (near["physical_state"], near["logical_state"], near["active_width"]) == ("Link Up", "Active", "4x")
        assert systems[link["destination_guid"]]["system_name"] == far["node_description"].split(":")[0]
    assert [len(ufm.get(f"/resources/systems?{it}")) for it in ("type=host", "role=tor", "role=core")] == [16, 8, 12]
    name, port = next(iter(ports.items()))
    assert [it["name"] for it in ufm.get(f"/resources/ports/{name},{port['peer']}")] == [name, port["peer"]]
    assert len(ufm.get(f"/resources/ports?system={port['systemID']}")) == 4
    assert ufm.get(f"/resources/systems/{port['systemID']}?ports=true")[0]["ports"][0]["name"] == name
    page = ufm.get("/resources/ports?sys_type=Computer&page_number=2&rpp=10")
    assert len(page.pop("data")) == 6
    assert page == {"total_resources": 96, "filtered_resources": 16, "num_of_pages": 2, "first_index": 11,
                    "last_index": 16}
    assert len(ufm.get("/resources/links?page_number=1&rpp=1000000000")["data"]) == len(links)
    assert ufm.get("/resources/links?page_number=1e30&rpp=1e30")["data"] == []


def trunk_and_host_port(ufm):
    """Two ports of one leaf, which is not the manager's."""
    host = ufm.get("/resources/ports?system=node00015")[0]
    ports = ufm.get(f"/resources/ports?system={host['peer_node_guid']}")
    return next(port for port in ports if ":" in port["peer_node_description"]), host


def test_a_cut_cable_shows_in_ports_events_alarms_and_versions(simulated):
    ufm = Ufm(simulated("fat-tree:4"), "viewer")
    (trunk, host), versions = trunk_and_host_port(ufm), ufm.get("/app/versioning")
    wait_for("the first examination", lambda: ufm.get(f"/resources/ports/{trunk['name']}")[0]["severity"] == "Info")
    ufm.api.rsmctl(f"sim cut {trunk['system_name']}/{trunk['number']}")
    ufm.api.rsmctl("sim cut node00015/1")
    alarm = wait_for("the alarm", lambda: ufm.get(f"/app/alarms?object_name={trunk['name']}&event_type=329"))[0]
    assert ufm.get(f"/app/alarms/{alarm['id']}")["reason"] == alarm["reason"]
    down, away = ufm.get(f"/resources/ports/{trunk['name']},{host['name']}")
    assert (down["logical_state"], down["peer"], down["active_speed"]) == ("Down", "N/A", None)
    assert down["severity"] == alarm["severity"] != "Info"
    assert (away["logical_state"], away["guid"], away["system_name"]) == ("Down", host["guid"], "node00015")
    assert len(ufm.get("/resources/ports?sys_type=Computer&active=true")) == 15
    [event] = ufm.get(f"/app/events?type=329&object_name={trunk['name']}")
    assert event == ufm.get(f"/app/events/{event['id']}") and event["type"] == "Link"
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", event["timestamp"])
    assert not versions.items() & ufm.get("/app/versioning").items()


def test_an_unhealthy_port_is_drained_unless_that_cuts_a_host_off(simulated):
    ufm = Ufm(simulated("fat-tree:4"), "operator")
    trunk, host = trunk_and_host_port(ufm)
    isolate = {"ports": [trunk["name"]], "ports_policy": "UNHEALTHY", "action": "isolate"}
    for _ in range(2):
        ufm.send("PUT", "/app/unhealthy_ports", isolate)
    [listed] = ufm.get("/app/unhealthy_ports")
    assert (listed["PeerPort"], listed["UnhealthyPort"]) == (trunk["name"], trunk["peer"])
    assert listed["Condition"] == "MANUAL"
    assert "operator" in ufm.api.rsmctl("status")["drains"][0]["by"]
    assert "0 of 1" in ufm.refused("PUT", "/app/unhealthy_ports", isolate | {"ports": [host["peer"]]}, 409)
    for _ in range(2):
        ufm.send("PUT", "/app/unhealthy_ports", {"ports": [trunk["name"]], "ports_policy": "HEALTHY"})
    assert ufm.get("/app/unhealthy_ports") == [] == ufm.api.rsmctl("status")["drained"]


def test_an_action_is_a_job_that_tells_how_it_ended(simulated):
    ufm = Ufm(simulated("fat-tree:4"), "operator", "/ufmRestV3")
    trunk, host = trunk_and_host_port(ufm)

    def act(action, system=trunk["systemID"], /, **params):
        body = {"action": action, "object_type": "System", "identifier": "id", "object_ids": [system], "params": params}
        reply = ufm.send("POST", "/actions", body, 202)
        number = reply.headers["Location"].removeprefix("/ufmRestV3/jobs/")
        wait_for("the job", lambda: ufm.get(reply.json())["Progress"] == 100)
        job, [part] = ufm.get(f"/jobs/{number}"), ufm.get(f"/jobs?parent_id={number}")
        assert (job["ID"], job["CreatedBy"], job["Status"]) == (number, "operator", part["Status"])
        assert ufm.get(f"/jobs/{part['ID']}") == part
        return job["Status"]

    def until(port, field, state):
        wait_for(state, lambda: ufm.get(f"/resources/ports/{port['name']}")[0][field] == state)

    assert act("disable", port_id=trunk["name"]) == "Completed"
    until(trunk, "physical_state", "Disabled")
    assert act("enable", port_id=trunk["name"]) == "Completed"
    until(trunk, "logical_state", "Active")
    assert act("disable", port_id=host["peer"]) == "Completed With Errors"
    assert act("reset", port_id=host["name"]) == "Completed"
    wait_for("the link to fall", lambda: ufm.get(f"/app/events?type=328,329&object_name={host['peer']}"))
    until(host, "logical_state", "Active")
    spine = ufm.get("/resources/systems?role=core")[0]["guid"]
    assert act("mark_device_unhealthy", spine, action="isolate", device_policy="UNHEALTHY") == "Completed"
    assert len(ufm.get("/app/unhealthy_ports")) == 4
    assert act("mark_device_healthy", spine) == "Completed" and ufm.get("/app/unhealthy_ports") == []
    assert len(ufm.get("/jobs")) == 6
