"""Tokens and forwarded changes among two managers on ibsim."""
import json
import ssl
import stat
import urllib.request
from urllib.parse import urlsplit

import pytest

from needs import need_released_programs
from rig import RELEASED, RSM, bring_up, node_ids, until_role, until_standby_known, wait_for
from served import Served, serve

REQUESTS = "/api/v1/requests"
SWEEP = {"sweep": {"reroute": False}}


class Pair:
    def __init__(self, lab):
        ids = node_ids(lab.topology)
        self.lab, self.first, self.second = lab, ids["node00000"], ids["node00015"]
        self.processes = {}

    def start(self, host, role, http="127.0.0.1:0", program=RSM):
        policy = self.lab.home(host) / "partitions.conf"
        if not policy.exists():
            policy.write_text("Default=0x7fff : ALL=full ;\n")
        command = f"{program} -F /dev/null --no-perfmgr -P {policy} -p {5 if host == self.first else 1}"
        command += f" --http {http}" if http else ""
        if role == "MASTER":
            self.processes[host] = bring_up(self.lab, command, host)
        else:
            self.processes[host] = self.lab.start(command, host)
            until_role(self.lab, host, role)
            until_standby_known(self.lab, self.first if host == self.second else self.second)

    def kill(self, host):
        self.processes[host].kill()
        self.processes[host].wait()


@pytest.fixture
def pair(open_lab):
    return Pair(open_lab("fat3 4"))


def verdict(api, role):
    return api.request("GET", "/metrics", role).status


def test_a_standby_forwards_over_tls_and_takes_over_with_the_tokens(pair):
    # Only an address that is not loopback gets a generated certificate.
    pair.start(pair.first, "MASTER", ":0")
    port = urlsplit(serve(pair.lab, pair.first, {}).url).port
    pair.processes[pair.first].terminate()
    pair.processes[pair.first].wait()
    settings = pair.lab.dir / "first.toml"
    settings.write_text(f'[http]\nurl = "https://127.0.0.1:{port}"\n')
    [certificate] = pair.lab.home(pair.first).glob("*/http-certificate.pem")
    trusted = ssl.create_default_context(cadata=certificate.read_text())
    pair.start(pair.first, "MASTER", f":{port} -F {settings}")
    pair.start(pair.second, "STANDBY")
    master = serve(pair.lab, pair.first)
    standby = serve(pair.lab, pair.second, master.tokens)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusted))
    assert opener.open(master.url).status == 200
    for name in "http-key.pem", "tokens.json":
        assert stat.S_IMODE(certificate.with_name(name).stat().st_mode) == 0o600
    assert not any(secret in certificate.with_name("tokens.json").read_text() for secret in master.tokens.values())

    def add(name, status):
        done = standby.run(f"partitions add {name} node00003", RSM_SERVER=standby.url,
                           RSM_TOKEN=master.tokens["tenants"])
        assert done.returncode == status, done.stderr

    add("blue", 0)
    [change] = [it for it in master.rsmctl("partitions history")["changes"] if it["user"]]
    assert change["user"] == "token tenants"
    assert standby.request("POST", REQUESTS, "viewer", SWEEP).status == 403
    looped = standby.request("POST", REQUESTS, "operator", SWEEP, {"Rsm-Forwarded": "1"})
    assert (looped.status, looped.json()["kind"]) == (503, "busy") and master.url in looped.json()["message"]

    pair.kill(pair.first)
    until_role(pair.lab, pair.second, "MASTER")
    wait_for("the new master's sweep", lambda: standby.run("sweep").returncode == 0)
    add("red", 0)
    assert {"blue", "red"} <= {it["name"] for it in standby.rsmctl("partitions")["partitions"]}


def test_a_manager_that_was_down_neither_revives_a_token_nor_loses_one(pair):
    pair.start(pair.first, "MASTER")
    pair.start(pair.second, "STANDBY")
    tokens = serve(pair.lab, pair.first).tokens
    second = serve(pair.lab, pair.second, tokens)
    assert second.rsmctl("token revoke tenants")["behind"] == []
    pair.kill(pair.first)
    until_role(pair.lab, pair.second, "MASTER")
    [behind] = second.rsmctl("token revoke operator")["behind"]
    assert "node00000" in behind["name"]
    tokens["late"] = second.rsmctl("token create late --role viewer")["token"]

    # The first returns alone, and cannot know what was revoked.
    pair.kill(pair.second)
    pair.start(pair.first, "MASTER")
    first = Served(pair.lab.home(pair.first))
    first.attach(tokens)
    assert [verdict(first, role) for role in ("tenants", "operator", "viewer")] == [401, 503, 503]
    first.tokens["rescue"] = first.rsmctl("token create rescue --role viewer")["token"]
    assert verdict(first, "rescue") == 200
    # This ends the doubt about the partitions.
    first.rsmctl(f"partitions apply {first.home}/partitions.conf")
    assert verdict(first, "operator") == 503
    assert "tokens_in_doubt" in [problem["kind"] for problem in first.rsmctl("status")["problems"]]

    pair.start(pair.second, "STANDBY")
    second.attach(first.tokens)
    for api in first, second:
        def is_settled(api=api):
            assert verdict(api, "operator") != 200
            return [verdict(api, role) for role in ("viewer", "late", "rescue")] == [200] * 3
        wait_for("the merged tokens", is_settled, pause=0.3)
    wait_for("no manager to be behind", lambda: first.rsmctl("token list")["behind"] == [])


def test_root_can_confirm_the_tokens_of_a_manager_that_is_left_alone(pair):
    pair.start(pair.first, "MASTER")
    pair.start(pair.second, "STANDBY")
    tokens = serve(pair.lab, pair.first).tokens
    pair.kill(pair.second)
    pair.kill(pair.first)
    pair.start(pair.second, "MASTER")
    alone = Served(pair.lab.home(pair.second))
    alone.attach(tokens)
    wait_for("the doubt", lambda: b"token confirm" in alone.request("GET", "/metrics").body)
    alone.rsmctl("token confirm")
    assert verdict(alone, "viewer") == 200


def test_the_released_manager_is_a_peer_and_harms_no_token(pair):
    need_released_programs()
    pair.start(pair.second, "MASTER")
    api = serve(pair.lab, pair.second)
    pair.start(pair.first, "MASTER", http=None, program=RELEASED / "rsm")
    until_role(pair.lab, pair.second, "STANDBY")
    wait_for("the master's name", lambda: "node00000" in api.request("POST", REQUESTS, body=SWEEP).json()["message"])
    [behind] = api.rsmctl("token revoke tenants")["behind"]
    assert "earlier rsm" in behind["reason"]

    pair.processes[pair.first].terminate()
    until_role(pair.lab, pair.second, "MASTER")
    wait_for("a sweep", lambda: api.request("POST", REQUESTS, body=SWEEP).status == 200)
    assert verdict(api, "tenants") == 401


def test_a_watcher_keeps_tokens_of_its_own(pair):
    command = f"{RSM} -F /dev/null --watch --http 127.0.0.1:0"
    watcher = pair.lab.start(command, pair.second)
    tokens = serve(pair.lab, pair.second).tokens
    watcher.kill()
    watcher.wait()
    pair.lab.start(command, pair.second)
    assert serve(pair.lab, pair.second, tokens).get("/api/v1/status")["state"] == "WATCHING"
    [saved] = pair.lab.home(pair.second).glob("*.watch/tokens.json")
    assert json.loads(saved.read_text())["version"] == 1
