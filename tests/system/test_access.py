"""Tokens, TLS, limits and `rsmctl --server`, against `rsm --simulate`."""
import gzip
import hashlib
import json
import os
import re
import select
import shutil
import signal
import socket
import ssl
import subprocess
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from needs import need_program
from rig import RSM, wait_for
from served import ROLES, simulate

REQUESTS = "/api/v1/requests"


@pytest.fixture(scope="module")
def api():
    with simulate("fat-tree:4") as served:
        yield served


def remotely(api, command, role="operator", **variables):
    return api.run(command, **{"RSM_SERVER": api.url, "RSM_TOKEN": api.tokens[role]} | variables)


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def connect(api):
    return socket.create_connection(("127.0.0.1", urlsplit(api.url).port), timeout=60)


def messages(api, kind):
    return [event["message"] for event in api.rsmctl(f"events --kind {kind}")["events"]]


def server_threads(api):
    """The nice value of each."""
    stats = [path.read_text() for path in Path(f"/proc/{api.process.pid}/task").glob("*/stat")]
    return [int(stat.rpartition(")")[2].split()[16]) for stat in stats if "(http)" in stat]


def test_the_link_of_a_simulation_has_a_token_that_is_in_no_log(api):
    link = wait_for("the link", lambda: re.search(r"(http://\S+)/#token=(\S+)", (api.home / "output").read_text()))
    assert link[1] == api.url
    assert api.request("POST", REQUESTS, None, {"sweep": {"reroute": False}}, bearer(link[2])).status == 200
    assert "`sweep` was done, by token simulation" in messages(api, "request")
    shown = api.log() + json.dumps([api.rsmctl("events"), api.rsmctl("token list"), api.rsmctl("status")])
    assert "token simulation" in shown and "rsm_" not in shown


def test_the_server_runs_at_the_lowest_priority_and_not_at_all_when_it_is_off(api, tmp_path):
    wait_for("the lowest priority", lambda: set(server_threads(api)) == {19})
    command = [RSM, "--simulate", "ring:3", "--http", "off", "--socket", tmp_path / "s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as rsm:
        printed = "".join(iter(rsm.stdout.readline, "Ctrl-C ends the simulation.\n"))
        threads = [path.read_text() for path in Path(f"/proc/{rsm.pid}/task").glob("*/comm")]
        rsm.kill()
    assert "console" not in printed and "http\n" not in threads


def test_a_token_is_made_listed_and_revoked(api):
    secret = api.run("token create ci --role viewer").stdout.strip()
    assert api.request("GET", "/metrics", None, headers=bearer(secret)).status == 200
    assert ("ci", "viewer") in [(token["name"], token["role"]) for token in api.rsmctl("token list")["tokens"]]
    api.rsmctl("token create ci --role operator", status=1)
    api.rsmctl("token create a:b --role viewer", status=2)
    assert remotely(api, "token create more --role viewer").returncode == 1
    assert remotely(api, "token revoke ci", "tenants").returncode == 1
    mistaken = remotely(api, f"token revoke {secret}")
    assert mistaken.returncode == 2 and secret not in mistaken.stderr + api.log()
    assert remotely(api, "token revoke ci").returncode == 0
    assert api.request("GET", "/metrics", None, headers=bearer(secret)).status == 401
    assert "the token ci was revoked, by token operator" in messages(api, "token")


@pytest.mark.parametrize("command, least", [
    ("status", "viewer"), ("doctor --interval 0.25", "viewer"), ("dump dumps", "viewer"), ("partitions", "viewer"),
    ("port drain leaf01-00/3 --dry-run", "viewer"), ("partitions add blue node00001", "tenants"),
    ("partitions add red node00002 --dry-run", "tenants"), ("capture fabric.capture", "operator"),
    ("reload --dry-run", "operator"), ("reload", "operator"), ("port release leaf01-00/3", "operator"),
    ("sim errors node00003 --rate 0", "operator"), ("token list", "operator"),
])
def test_rsmctl_needs_the_role_of_its_command(api, command, least):
    for role in ROLES[: ROLES.index(least)]:
        denied = remotely(api, command, role)
        assert denied.returncode == 1 and f"needs the role {least}" in denied.stderr
    done = remotely(api, command, least)
    assert done.returncode == api.run(command).returncode and "needs the role" not in done.stderr
    assert "SIMULATED" in done.stdout + done.stderr


def test_changes_carry_the_name_of_the_token_and_failures_cannot_flood_the_log(simulated):
    api = simulated("fat-tree:4")
    assert remotely(api, "partitions add blue node00001", "tenants").returncode == 0
    assert api.rsmctl("partitions history")["changes"][-1]["user"] == "token tenants"
    assert remotely(api, "port drain leaf01-00/3").returncode == 0
    assert api.rsmctl("status")["drains"][0]["by"] == "token operator"
    assert {api.request("POST", REQUESTS, "viewer", "handover").status for _ in range(40)} == {403}
    assert api.request("POST", REQUESTS, "operator", "handover").status == 409
    failures = messages(api, "request")
    assert sum("token viewer" in it for it in failures) == 10 and "`handover` by token operator failed" in failures[-1]


def test_rsmctl_with_a_server_asks_nothing_else(api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert remotely(api, "nodes", RSM_SERVER=nobody).returncode == 3
        assert remotely(api, "nodes", ALL_PROXY=nobody, HTTP_PROXY=nobody, NO_PROXY="").returncode == 0
    assert remotely(api, "nodes", RSM_TOKEN="rsm_wrong").returncode == 3
    assert remotely(api, "nodes", RSM_TOKEN="").returncode == 2
    assert remotely(api, "nodes --socket other").returncode == 2
    assert remotely(api, "path node00000 nod").returncode == 2
    assert "does not speak TLS" in remotely(api, "nodes", RSM_SERVER=api.url.replace("http", "https")).stderr


def test_failed_logins_are_limited_and_lock_nobody_out(simulated):
    api = simulated("ring:3")

    def status(secret):
        return api.request("GET", "/metrics", None, headers=bearer(secret)).status

    assert {status("rsm_guess0") for _ in range(25)} == {401}
    assert [status(f"rsm_guess{number}") for number in range(25)] == [401] * 20 + [429] * 5
    assert api.request("GET", "/metrics", "viewer").status == 200
    wait_for("the warning", lambda: "too many logins" in api.log())
    assert api.log().count("too many logins") == 1 and "rsm_guess" not in api.log()


def test_a_change_that_a_route_denies_is_recorded(simulated):
    api = simulated("ring:3")
    assert api.request("POST", "/api/v1/partitions/delete", "viewer", {"name": "red"}).status == 403
    assert api.request("DELETE", "/ufmRest/resources/pkeys/0x10", "viewer").status == 403
    assert api.request("GET", "/api/v1/tokens", "viewer").status == 403
    first, second = [event["message"] for event in api.rsmctl("events --kind request")["events"]]
    assert "POST /api/v1/partitions/delete" in first and "DELETE /ufmRest/resources/pkeys/0x10" in second


def test_a_page_of_another_site_gets_nothing(api):
    for headers in {"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}:
        for path in REQUESTS, "/ufmRest/resources/pkeys", "/dologin":
            assert api.request("POST", path, "operator", "status", headers).status == 403
    assert api.request("POST", REQUESTS, "viewer", "status", {"Origin": api.url}).status == 200
    assert api.request("GET", "/", None, headers={"Sec-Fetch-Site": "cross-site"}).status == 200
    basic = {"Authorization": "Basic " + b64encode(f"viewer:{api.tokens['viewer']}".encode()).decode()}
    assert api.request("POST", REQUESTS, None, "status", basic).status == 401


def test_every_reply_has_the_guarding_headers(api):
    for path, role in ("/", None), ("/metrics", None), ("/metrics", "viewer"), ("/nothing", "viewer"):
        headers = api.request("GET", path, role).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert path == "/" or headers["Cache-Control"] == "no-store"
    packed = api.request("GET", "//metrics/", "viewer", headers={"Accept-Encoding": "gzip"})
    assert b"rsm_findings" in gzip.decompress(packed.body)


def test_what_is_too_large_is_refused_before_it_has_arrived(api):
    for path, role, size in ("/dologin", None, 4 << 10), (REQUESTS, "viewer", 1 << 20), (REQUESTS, "tenants", 32 << 20):
        assert api.request("POST", path, role, headers={"Content-Length": str(size + 1)}).status == 413
    chunks = b"1000\r\n%s\r\n" % (b" " * 4096) * 257 + b"0\r\n\r\n"
    assert api.request("POST", REQUESTS, "viewer", chunks, {"Transfer-Encoding": "chunked"}).status == 413
    assert api.request("GET", "/", None, headers={"Padding": "x" * (64 << 10)}).status == 431
    assert api.request("POST", REQUESTS, "viewer", {"job": {"hosts": "x" * (65 << 10)}}).status == 400
    (api.home / "long.conf").write_text("# a comment\n" * 200_000 + "Default=0x7fff : ALL=full ;\n")
    assert "at most 1 MiB" in remotely(api, "partitions diff long.conf", "viewer").stderr
    assert not remotely(api, "partitions diff long.conf", "tenants").stderr.count("error")


def test_stalled_clients_harm_only_themselves(simulated):
    api = simulated("fat-tree:4")
    with ExitStack() as stack:
        strangers = [stack.enter_context(connect(api)) for _ in range(450)]
        assert strangers[0].recv(1) == b""
        head = f"POST {REQUESTS} HTTP/1.1\r\nAuthorization: Bearer {api.tokens['viewer']}\r\nContent-Length: 9\r\n\r\n"
        stalled = select.poll()
        for _ in range(260):
            connection = stack.enter_context(connect(api))
            connection.sendall(head.encode())
            stalled.register(connection, select.POLLIN)
        # A request that asked for the limit meanwhile could take the place of one of these, and then give it back.
        wait_for("the refusal of the four past the token's limit", lambda: len(stalled.poll(0)) >= 4)
        assert api.request("GET", "/metrics", "viewer").status == 429
        assert len(os.listdir(f"/proc/{api.process.pid}/fd")) < 450
        assert remotely(api, "sim cut leaf01-00/3").returncode == 0
        wait_for("the repair", lambda: api.get("/api/v1/status", "tenants")["links"] == 47)
    wait_for("room again", lambda: api.request("GET", "/metrics", "viewer").status == 200)


def test_a_change_goes_on_when_its_client_hangs_up(simulated):
    api = simulated("fat-tree:4")
    connection = api.connect()
    # A hung node makes the sweep outlast the client.
    api.rsmctl("sim hang node00003")
    connection.request("POST", REQUESTS, b'{"sweep":{"reroute":true}}', bearer(api.tokens["operator"]))
    wait_for("the new routes", lambda: api.log().count("routed with") > 1)
    connection.close()
    wait_for("its record", lambda: any("sweep --reroute" in it for it in messages(api, "request")))


def make_certificate(folder, name, is_authority="FALSE"):
    need_program("openssl")
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-addext",
                    f"basicConstraints=CA:{is_authority}", "-keyout", f"{name}.key", "-out", f"{name}.pem"],
                   cwd=folder, check=True, capture_output=True)
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert((folder / f"{name}.pem").read_text())).hexdigest()


def shown_fingerprint(api):
    shown = ssl.get_server_certificate(("127.0.0.1", urlsplit(api.url).port))
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(shown)).hexdigest()


def test_the_certificate_of_the_site_is_used_checked_and_reloaded(simulated, tmp_path):
    first, second = make_certificate(tmp_path, "site"), make_certificate(tmp_path, "next", "TRUE")
    settings = tmp_path / "rsm.toml"
    settings.write_text('[http]\naddress = "127.0.0.1:0"\ncertificate_file = "site.pem"\nkey_file = "site.key"\n')
    api = simulated("ring:3", "-F", str(settings))
    assert api.rsmctl("status")["http"]["fingerprint"] == shown_fingerprint(api) == first
    assert remotely(api, f"nodes --ca-file {tmp_path}/site.pem").returncode == 0
    assert remotely(api, f"nodes --fingerprint {first}").returncode == 0
    assert remotely(api, "nodes", SSL_CERT_FILE=f"{tmp_path}/site.pem").returncode == 0
    for flags in "", f"--ca-file {tmp_path}/next.pem", f"--fingerprint {second}":
        refused = remotely(api, f"sweep {flags}")
        assert refused.returncode == 3 and "cannot connect" in refused.stderr and "fingerprint" in refused.stderr
    with connect(api) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert b"https://" in plain.makefile("rb").read()

    shutil.copy(tmp_path / "next.pem", tmp_path / "site.pem")
    check = subprocess.run([RSM, "--simulate", "--check", "-F", settings], capture_output=True, text=True)
    assert check.returncode == 1 and "is not that of the first certificate" in check.stderr
    assert "The earlier one stays in use" in api.run("reload").stderr
    assert "certificate" in [problem["kind"] for problem in api.rsmctl("status")["problems"]]
    assert shown_fingerprint(api) == first

    shutil.copy(tmp_path / "next.key", tmp_path / "site.key")
    api.process.send_signal(signal.SIGHUP)
    wait_for("the new certificate", lambda: shown_fingerprint(api) == second)
    assert remotely(api, f"nodes --ca-file {tmp_path}/next.pem").returncode == 0
    assert "certificate" not in [problem["kind"] for problem in api.rsmctl("status")["problems"]]
