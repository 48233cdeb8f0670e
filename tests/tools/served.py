"""A manager that serves HTTP, with a token for each role."""
import http.client
import json
import os
import shlex
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rig import RSM, RSMCTL, wait_for
from simlab import Lab

ROLES = ("viewer", "tenants", "operator")


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Served:
    """`home` holds the manager's socket, its `log`, and in `output` what it has printed."""

    home: Path
    process: subprocess.Popen[bytes] | None = None

    def __post_init__(self) -> None:
        self.url = ""
        self.tokens: dict[str, str] = {}

    def run(self, command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """Run rsmctl, through the control socket unless the variables say otherwise."""
        env = os.environ | {"RSM_SOCKET": str(self.home / "rsm.sock")} | variables
        return subprocess.run([RSMCTL, *shlex.split(command)], env=env, cwd=self.home, text=True, capture_output=True,
                              stdin=subprocess.DEVNULL, timeout=300, check=False)

    def rsmctl(self, command: str, status: int = 0) -> Any:
        done = self.run(f"--json {command}")
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def log(self) -> str:
        return (self.home / "log").read_text(errors="replace")

    def connect(self) -> http.client.HTTPConnection:
        """Over TLS it takes any certificate."""
        url = urlsplit(self.url)
        if url.scheme == "http":
            return http.client.HTTPConnection("127.0.0.1", url.port, timeout=120)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return http.client.HTTPSConnection("127.0.0.1", url.port, timeout=120, context=context)

    def request(self, method: str, path: str, role: str | None = "operator", body: Any = None,
                headers: dict[str, str] | None = None) -> Reply:
        """With no role it sends no token. A body that is not bytes is sent as JSON."""
        sent = {"Authorization": f"Bearer {self.tokens[role]}"} if role else {}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        connection = self.connect()
        try:
            connection.request(method, path, body, sent | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path: str, role: str = "viewer") -> Any:
        reply = self.request("GET", path, role)
        assert reply.status == 200, (path, reply.status, reply.body)
        return reply.json()

    def attach(self, tokens: dict[str, str] | None = None) -> None:
        """Wait for the first sweep, learn the URL, and make the tokens unless they are given."""
        def swept() -> Any:
            if self.process and self.process.poll() is not None:
                raise RuntimeError(f"rsm ended: {(self.home / 'output').read_text()}")
            status = json.loads(self.run("--json status").stdout)
            return status if status.get("last_sweep") else None

        self.url = wait_for("the first sweep", swept, pause=0.05)["http"]["url"]
        if tokens is None:
            tokens = {role: self.rsmctl(f"token create {role} --role {role}")["token"] for role in ROLES}
        self.tokens = dict(tokens)


def serve(lab: Lab, host: str = "", tokens: dict[str, str] | None = None) -> Served:
    """The manager that was started on this host with `--http 127.0.0.1:0`. A standby takes the master's tokens."""
    served = Served(lab.home(host))
    served.attach(tokens)
    if "viewer" in served.tokens:
        wait_for("the tokens to be taken", lambda: served.request("GET", "/api/v1/status", "viewer").status == 200)
    return served


@contextmanager
def simulate(fabric: str | Path = "fat-tree:4", *flags: str) -> Iterator[Served]:
    """Run `rsm --simulate` on a free port."""
    with tempfile.TemporaryDirectory(prefix="served") as folder:
        home = Path(folder)
        command = [RSM, "--simulate", str(fabric), "--socket", f"{home}/rsm.sock", "-f", f"{home}/log", *flags]
        with (home / "output").open("w") as out:
            process = subprocess.Popen(command, cwd=home, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        try:
            served = Served(home, process)
            served.attach()
            yield served
        finally:
            process.kill()
            process.wait()
