"""Light clients of the HTTP API, for a benchmark: open consoles, and clients that change, flood or stall."""
import http.client
import json
import multiprocessing
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import urlsplit

# The pace of sm/http/console/lib/refresher.js, and the shorter of the console's two periods. In seconds.
GATHER = 0.15
JITTER = 0.5
LEAST_REST = 1.0
PERIOD = 15.0
STREAM = "/api/v1/events/stream"
FORK = multiprocessing.get_context("fork")


@dataclass
class Tally:
    """What the clients have got. It is shared with their process."""

    answered: "multiprocessing.sharedctypes.Synchronized[int]" = field(default_factory=lambda: FORK.Value("q", 0))
    failed: "multiprocessing.sharedctypes.Synchronized[int]" = field(default_factory=lambda: FORK.Value("q", 0))

    def note(self, is_answered: bool) -> None:
        counter = self.answered if is_answered else self.failed
        with counter.get_lock():
            counter.value += 1


@dataclass
class Caller:
    """The clients of one token."""

    url: str
    token: str
    tally: Tally = field(default_factory=Tally)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", urlsplit(self.url).port, timeout=120)

    def send(self, connection: http.client.HTTPConnection, path: str, body: object = None) -> None:
        headers = {"Authorization": f"Bearer {self.token}", "Accept-Encoding": "gzip"}
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            connection.request("POST", path, json.dumps(body), headers | {"Content-Type": "application/json"})

    def ask(self, connection: http.client.HTTPConnection, path: str, body: object = None) -> None:
        """As a browser does, it tries once more if the server has closed an idle connection."""
        for _ in range(2):
            try:
                self.send(connection, path, body)
                response = connection.getresponse()
                response.read()
            except (OSError, http.client.HTTPException):
                connection.close()
            else:
                self.tally.note(response.status == 200)
                return
        self.tally.note(False)

    def console(self, paths: list[str]) -> None:
        """Follow the stream, and ask for all of `paths` again after each message that tells of a change."""
        changed = threading.Event()

        def follow() -> None:
            stream = self.connect()
            self.send(stream, STREAM)
            response = stream.getresponse()
            for line in response:
                if line.strip() in (b"event: hello", b"event: changed", b"event: event"):
                    changed.set()
            self.tally.note(False)

        threading.Thread(target=follow, daemon=True).start()
        connection = self.connect()
        rest_until = 0.0
        while True:
            changed.wait(PERIOD)
            time.sleep(max(GATHER, rest_until - time.monotonic()) + random.random() * JITTER)
            changed.clear()
            began = time.monotonic()
            for path in paths:
                self.ask(connection, path)
            rest_until = time.monotonic() + max(LEAST_REST, 3 * (time.monotonic() - began))

    def change(self, server: str) -> None:
        """Put a server in a partition and take it out again, with a second after each change."""
        connection = self.connect()
        while True:
            for verb in "add", "remove":
                self.ask(connection, f"/api/v1/partitions/{verb}", {"name": "bench", "members": [server]})
                time.sleep(1)

    def flood(self, first: int) -> None:
        """Ask for long pages without a pause, each at a new address so that none is remembered."""
        connection = self.connect()
        for number in count(first):
            self.ask(connection, f"/api/v1/ports?sort=load&limit={1000 + number % 4000}")

    def stall(self, path: str) -> None:
        """Ask, and read nothing."""
        connection = self.connect()
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
        threading.Event().wait()


@contextmanager
def running(clients: list[Callable[[], None]]) -> Iterator[None]:
    """Run each in a thread of another process. That has the lowest priority, as real clients have their own cores."""
    def run() -> None:
        os.nice(19)
        for client in clients:
            threading.Thread(target=client, daemon=True).start()
        threading.Event().wait()

    process = FORK.Process(target=run)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
