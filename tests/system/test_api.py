"""/api/v1 against `rsm --simulate`, and on a master and a watcher against ibsim."""
import gzip
import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest

from rig import ROOT, RSM, bring_up, node_ids, wait_for
from served import serve, simulate

HERE = Path(__file__).parent
# All that a console asks again and again.
FROM_MEMORY = ["overview", "findings", "ports", "map", "nodes", "links", "servers", "partitions", "partitions/history",
               "drains", "events", "history", "counters", "cables", "top"]


def get(api, route, **query):
    return api.get(f"/api/v1/{route}?{urlencode(query, doseq=True)}")


def post(api, route, status=200, **body):
    reply = api.request("POST", f"/api/v1/{route}", body=body)
    assert reply.status == status, reply.body
    return reply.json()


def pages(api, route, **query):
    page = get(api, route, **query)
    yield page
    while page["next"]:
        page = get(api, route, **query, after=page["next"])
        yield page


def label(port):
    return f"{port['node']}/{port['port']}"


def members(api, name):
    [partition] = get(api, "partitions", name=name)["partitions"]
    return sorted(member["node"].split()[0] for member in partition["members"])


class Stream:
    def __init__(self, api, role="viewer", headers=None, **query):
        self.connection = api.connect()
        headers = {"Authorization": f"Bearer {api.tokens[role]}"} | (headers or {})
        self.connection.request("GET", f"/api/v1/events/stream?{urlencode(query)}", headers=headers)
        self.response = self.connection.getresponse()
        assert (self.response.status, self.response.headers["Content-Type"]) == (200, "text/event-stream")
        self.id = None

    def __iter__(self):
        fields = {}
        for line in self.response:
            if line.strip():
                name, _, value = line.decode().strip().partition(": ")
                fields[name] = value
            else:
                self.id = fields.get("id", self.id)
                yield fields["event"], json.loads(fields["data"])
                fields = {}

    def until(self, wanted, test=lambda data: True):
        return next(data for name, data in self if name == wanted and test(data))

    def close(self):
        self.connection.close()


@pytest.fixture(scope="module")
def unchanged():
    """For the tests that leave the fabric as it is."""
    with simulate("fat-tree:4") as api:
        yield api


def test_replies_have_what_rsmctl_prints(unchanged):
    api = unchanged
    assert get(api, "status").keys() == api.rsmctl("status").keys()
    assert get(api, "whoami") == {"name": "viewer", "role": "viewer", "simulated": True}
    for route in "nodes", "links", "servers", "partitions", "groups", "topology":
        printed, replied = api.rsmctl(route), get(api, route)
        printed.pop("simulated", None)
        for field, value in printed.items():
            order = (lambda items: sorted(items, key=str)) if isinstance(value, list) else (lambda it: it)
            assert order(replied[field]) == order(value), (route, field)
    ends = {"from": "node00000", "to": "node00015"}
    for command, route, query in [
        ("path node00000 node00015", "path", ends),
        ("partitions why node00000 node00015", "partitions/why", ends),
        ("partitions isolation", "partitions/isolation", {}),
        ("smquery portinfo node00001", "attributes", {"name": "node00001", "attribute": "port_info"}),
        ("plan --without core00-00 --without core00-01", "plan", {"without": ["core00-00", "core00-01"]}),
        ("counters", "counters", {"fresh": "true"}),
        ("history leaf00-00 --since 12h", "history", {"node": "leaf00-00", "since": "12h"}),
        ("events", "events", {}),
    ]:
        printed = json.loads(api.run(f"--json {command}").stdout)
        assert printed.keys() - {"simulated"} <= get(api, route, **query).keys(), route
    assert len(get(api, "plan", without=["core00-00", "core00-01"])["without"]) == 8
    api.rsmctl("dump files")
    assert api.request("GET", "/api/v1/dump/lfts").body == (api.home / "files/opensm-lfts.dump").read_bytes()
    packed = api.request("GET", "/api/v1/nodes", headers={"Accept-Encoding": "gzip"})
    assert json.loads(gzip.decompress(packed.body))["total"] == 36


@pytest.mark.parametrize("method, address, body, status, words", [
    ("GET", "nodes?limt=3", None, 400, "limt"),
    ("GET", "nodes?limit=5001", None, 400, "limit: give a number from 1 to 5000"),
    ("GET", "nodes?after=x", None, 400, "after"),
    ("GET", "status?x=1", None, 400, "`x`"),
    ("GET", "events?since=yesterday", None, 400, "since: write a length of time"),
    ("GET", "events/stream?kind=link_dwon", None, 400, "link_dwon"),
    ("GET", "findings?kind=missing_cabel", None, 400, "missing_cabel"),
    ("GET", "findings?guid=0x1", None, 404, "no node has the GUID"),
    ("GET", "ports?guid=0x1", None, 404, "no node has the GUID"),
    ("GET", "ports?q=node[1-2000]", None, 400, "at most 1024"),
    ("GET", "path?from=node00001", None, 400, "`to`"),
    ("GET", "path?from=node00001&to=nope", None, 404, "nope"),
    ("GET", "counters?node=leaf00-00/99", None, 404, "no port 99"),
    ("GET", "servers?hosts=nope", None, 404, "nope"),
    ("GET", "history?node=nope", None, 404, "nope"),
    ("GET", "events/stream?node=nope", None, 404, "nope"),
    ("GET", "partitions?name=nope", None, 404, "nope"),
    ("GET", "partitions/isolation?names=nope", None, 404, "nope"),
    ("GET", "nothing/here", None, 404, "no such route"),
    ("GET", "sweep", None, 405, "POST"),
    ("POST", "ports/drain", {"target": "leaf00-00/3", "dryrun": True}, 400, "dryrun"),
    ("POST", "ports/drain?dry_run=true", {"target": "leaf00-00/3"}, 400, "no query"),
    ("POST", "ports/drain", {"target": "leaf00-00/3", "dry_run": "yes"}, 400, "dry_run"),
    ("POST", "ports/drain", ["leaf00-00/3", None], 400, "object"),
    ("POST", "ports/drain", b"target=leaf00-00/3", 415, "application/json"),
    ("POST", "ports/drain", {"target": "nope/3"}, 404, "nope"),
    ("POST", "partitions/remove", {"name": "Default", "members": []}, 400, "members"),
    ("POST", "partitions/add", {"name": "a", "members": ["nope"]}, 404, "nope"),
    ("POST", "partitions/move", {"from": "nope", "to": "Default", "members": ["node00001"]}, 404, "nope"),
    ("POST", "partitions/restore", {"number": 99}, 404, "99"),
    ("POST", "sim/faults", {"fault": "cut", "target": "nope/1"}, 404, "nope"),
    ("POST", "handover", {}, 409, ""),
])
def test_a_wrong_request_is_told_why_and_changes_nothing(unchanged, method, address, body, status, words):
    reply = unchanged.request(method, f"/api/v1/{address}", body=body)
    assert (reply.status, reply.json().keys()) == (status, {"kind", "message", "notes"}), reply.body
    assert words in reply.json()["message"]
    assert status != 405 or reply.headers["Allow"] == "POST"
    now = get(unchanged, "overview")["status"]
    assert (now["drains"], now["partitions"]) == ([], 1)


def test_a_handover_with_no_standby_is_not_previewed_as_safe(unchanged):
    assert "would be refused" in post(unchanged, "handover", dry_run=True)["message"]


def test_the_manual_lists_every_route(unchanged):
    listed = set(re.findall(r"`(?:/api/v1)?(/[\w/{}.-]+)`", (ROOT / "docs/api.md").read_text()))
    routes = {path.removeprefix("/api/v1") for path in get(unchanged, "openapi.json")["paths"]}
    assert routes - listed == set()


def test_pages_list_each_item_once_while_the_fabric_changes(simulated):
    api = simulated("fat-tree:4")
    before = [node["node"] for node in get(api, "nodes")["nodes"]]
    seen = []
    for page in pages(api, "nodes", limit=7):
        if not seen:
            post(api, "sim/nodes", nodes=page["nodes"][0]["node"], action="power_off")
            wait_for("the switch to go", lambda: get(api, "nodes")["total"] == len(before) - 1)
        seen += [node["node"] for node in page["nodes"]]
    assert seen == before
    for route, field, query in [("ports", "ports", {"sort": "state", "order": "desc"}), ("links", "links", {}),
                                ("servers", "servers", {})]:
        paged = [row for page in pages(api, route, limit=5, **query) for row in page[field]]
        whole = get(api, route, **query)
        assert len(paged) == whole["total"] > 5 and len({str(row) for row in paged}) == len(paged)

    # The lost links share their millisecond, or nearly so. The repair may still add an event, which ends the list.
    events = get(api, "events", kind="link_down,node_gone,subnet_up")["events"]
    paged = [page["events"] for page in pages(api, "events", kind="link_down,node_gone,subnet_up", limit=1)]
    assert len(events) > 2 and [event for page in reversed(paged) for event in page][:len(events)] == events


def test_the_table_and_the_map_show_a_cut_a_drain_and_errors(simulated):
    api = simulated("fat-tree:4")
    assert get(api, "ports", show="faults")["ports"] == []
    post(api, "sim/faults", fault="cut", target="leaf00-00/3")
    post(api, "sim/faults", fault="errors", target="leaf01-00/4", per_second=1000)
    assert "routes_moved" in post(api, "ports/drain", target="leaf02-00/3", dry_run=True)
    assert get(api, "drains")["drains"] == []
    post(api, "ports/drain", target="leaf02-00/3", reason="dusty")
    [drain] = get(api, "drains")["drains"]
    assert drain["reason"] == "dusty" and "operator" in drain["by"]
    [drained] = get(api, "ports", show="drained")["ports"]
    assert label(drained["ends"][0]) == "leaf02-00/3"

    [cut] = wait_for("the finding", lambda: [row for row in get(api, "ports", show="down")["ports"] if row["severity"]])
    near, far = cut["ends"]
    assert (label(near), cut["state"]) == ("leaf00-00/3", "missing")
    assert [label(end) for end in get(api, "ports", guid=far["guid"], port=far["port"])["ports"][0]["ends"]] == [
        label(far), label(near)]
    assert get(api, "ports", q="MISSING leaf00-00")["total"] == 1
    assert get(api, "findings", q="leaf00-0[0-1]", kind="missing_cable")["total"] == 1
    assert "missing_cable" in [it["kind"] for it in get(api, "findings", guid=near["guid"], port=3)["list"]]
    graph = get(api, "map")
    [missing] = [cable for cable in graph["cables"] if cable["state"] == "missing"]
    assert graph["nodes"][missing["nodes"][0]]["name"] == "leaf00-00" and missing["severity"] == cut["severity"]
    assert (len(graph["nodes"]), len(graph["servers"]), len(graph["cables"])) == (36, 16, 48)

    wait_for("errors", lambda: get(api, "counters", fresh="true", errors="true", node="leaf01-00/4")["ports"])
    worst = get(api, "ports", sort="errors", order="desc", limit=1)
    assert label(worst["ports"][0]["ends"][0]) == "leaf01-00/4" and worst["as_of"]["live"]
    job = get(api, "job", hosts="node0000[0-1]")
    assert (job["switches"], sorted(job["sending"][near["guid"]])) == (1, [1, 2])
    post(api, "ports/release", target="leaf02-00/3")
    assert get(api, "ports", show="drained")["ports"] == []


def test_partitions_are_edited_previewed_and_restored(simulated):
    api = simulated("fat-tree:4")
    post(api, "partitions/add", name="blue", members=["node0000[0-2]"], pkey="0x11", mtu=4096, ipoib=True)
    number = post(api, "partitions/add", name="green", members=["node00008"])["number"]
    move = {"from": "blue", "to": "green", "members": ["node00002"]}
    assert post(api, "partitions/move", **move, dry_run=True)["dry_run"]
    assert members(api, "green") == ["node00008"]
    assert post(api, "partitions/move", **move)["held"]
    assert (members(api, "0x11"), members(api, "green")) == (["node00000", "node00001"], ["node00002", "node00008"])
    post(api, "partitions/remove", name="blue", members=["node00000"])
    post(api, "partitions/delete", name="green")
    assert [it["name"] for it in get(api, "partitions", members="false")["partitions"]] == ["blue", "Default"]
    post(api, "partitions/restore", number=number)
    assert members(api, "blue") == ["node00000", "node00001", "node00002"]
    numbers = [it["number"] for page in pages(api, "partitions/history", limit=2) for it in reversed(page["changes"])]
    assert numbers == [it["number"] for it in reversed(api.rsmctl("partitions history")["changes"])]


def test_the_doctor_compares_a_plan(unchanged):
    plan = b"\xef\xbb\xbffrom,from_port,to,to_port\r\nnode00000,1,leaf00-00,1\r\nnode00001,1,leaf03-00,1\r\n"
    reply = unchanged.request("POST", "/api/v1/doctor?cabling=false", "viewer", plan, {"Content-Type": "text/csv"})
    report = reply.json()
    assert (report["healthy"], report["plan"]["cables"], report["plan"]["in_place"]) == (False, 2, 1)
    assert report["punch_list"] and report["cables"] == []


def test_a_stream_tells_of_changes_resumes_and_ends_with_its_token(simulated):
    api = simulated("fat-tree:4")
    with closing(Stream(api, "tenants", kind="link_down", node="leaf01-00")) as stream:
        assert stream.until("hello")["role"] == "MASTER"
        start = stream.id
        post(api, "sim/faults", fault="cut", target="leaf00-00/3")
        post(api, "sim/faults", fault="cut", target="leaf01-00/3")
        assert "leaf01-00/3" in stream.until("event")["message"]
        stream.until("changed", lambda data: "findings" in data["what"])
        post(api, "partitions/add", name="blue", members=["node00000"])
        stream.until("changed", lambda data: "partitions" in data["what"])
        api.rsmctl("token revoke tenants")
        assert [name for name, _ in stream][-1] == "end"

    resumed = list(Stream(api, headers={"Last-Event-ID": start}, kind="link_down", seconds=0))
    assert [name for name, _ in resumed] == ["hello", "event", "event"]
    of_another_run = list(Stream(api, after="1-5", seconds=0))
    assert [name for name, _ in of_another_run[:3]] == ["hello", "restarted", "event"]
    assert of_another_run[2][1]["number"] == 1


def test_a_console_makes_no_manager_send_a_mad(open_lab):
    lab = open_lab("fat2 4")
    hosts = [node for node in node_ids(lab.topology).values() if node.startswith("H-")]
    quiet = f"{RSM} -F /dev/null -s 0 --no-perfmgr --http 127.0.0.1:0"
    bring_up(lab, f"{quiet} -p 9", hosts[0])
    master = serve(lab, hosts[0])
    lab.start(f"{quiet} --watch", hosts[1])
    watcher = serve(lab, hosts[1])

    def is_silent(api):
        before = get(api, "overview")["status"]["mads"]["sent"]
        for route in FROM_MEMORY:
            get(api, route)
        list(Stream(api, seconds=1))
        for route in FROM_MEMORY:
            get(api, route, **({"limit": 9} if route in ("nodes", "links", "servers", "partitions") else {}))
        return api.rsmctl("status")["mads"]["sent"] == before

    # The first tries may meet the readings that a manager makes once, after its start.
    for api in master, watcher:
        wait_for("a round of questions with no MAD", lambda: is_silent(api))  # noqa: B023
    as_of = get(watcher, "ports")["as_of"]
    assert not as_of["live"] and as_of["counters_read_at"] is None and as_of["ports_unread"] > 0
    assert all(end["errors"] is None for row in get(watcher, "ports")["ports"] for end in row["ends"])
    host = get(watcher, "servers")["servers"][0]["name"]
    assert watcher.request("GET", f"/api/v1/job?hosts={host}").status == 409
    assert get(watcher, "job", hosts=host, fresh="true")["servers"] == 1


def test_schemathesis_finds_no_fault(simulated, tmp_path):
    api = simulated("fat-tree:4")
    command = [Path(sys.executable).with_name("schemathesis"), "--config-file", HERE / "schemathesis.toml",
               "--no-color", "run", f"{api.url}/api/v1/openapi.json",
               "--header", f"Authorization: Bearer {api.tokens['operator']}",
               "--checks", "all", "--seed", "1", "--max-examples", "5", "--generation-database", "none"]
    done = subprocess.run(command, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          check=False)
    assert done.returncode == 0, done.stdout[-30_000:]
    assert api.process.poll() is None
