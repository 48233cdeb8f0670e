"""A real Prometheus scrapes rsm, fires the shipped alerts, and answers every query of the shipped dashboard."""
import gzip
import json
import os
import re
import socket
import subprocess
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from needs import need_program, need_released_programs
from rig import RELEASED, ROOT, RSM, RSMCTL, bring_up, node_ids, until_role, until_standby_known, wait_for
from simlab import Lab

OpenLab = Callable[[Path | str], Lab]
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


class Prometheus:
    def __init__(self, folder: Path, stack: ExitStack, targets: dict[str, tuple[str, str]]) -> None:
        """Each target is an address and a set of metrics, and its name becomes its `subnet` and `instance`."""
        groups = [{"targets": [address], "labels": {"subnet": name, "instance": name, "__param_set": metrics}}
                  for name, (address, metrics) in targets.items()]
        config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
                  "rule_files": [str(ROOT / "configs/rsm-alerts.yml")],
                  "scrape_configs": [{"job_name": "rsm", "static_configs": groups}]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self.address = free_address()
        process = subprocess.Popen(["prometheus", f"--config.file={folder}/prometheus.yml", "--log.level=error",
                                    f"--storage.tsdb.path={folder}/data", f"--web.listen-address={self.address}"])
        stack.callback(process.wait)
        stack.callback(process.kill)

    def query(self, expression: str) -> list[Any]:
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        return list(json.load(OPENER.open(url))["data"]["result"])

    def until_scraped(self, targets: int) -> None:
        def is_scraped() -> bool:
            with suppress(OSError):
                return len(self.query("rsm_findings_current == 1")) == targets
            return False

        wait_for("the first scrapes", is_scraped)

    def firing(self) -> set[tuple[str, str, str]]:
        labels = [series["metric"] for series in self.query('ALERTS{alertstate="firing"}')]
        return {(it["alertname"], it["subnet"], it.get("subject", "")) for it in labels}


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    need_program("prometheus")
    with ExitStack() as stack:
        yield stack


def status(lab: Lab, host: str = "", rsmctl: Path | str = RSMCTL) -> Any:
    return json.loads(lab.run(f"{rsmctl} --json status", host).stdout)


def test_a_dead_leaf_fires_an_alert_under_rsm_and_beside_opensm(open_lab: OpenLab, stack: ExitStack,
                                                                tmp_path: Path) -> None:
    managed, watched = open_lab("fat2 6"), open_lab("fat2 6")
    ids, addresses = node_ids(managed.topology), [free_address(), free_address()]
    targets = {"rsm": (addresses[0], "full"), "opensm": (addresses[1], "small")}
    prometheus = Prometheus(tmp_path, stack, targets)
    bring_up(managed, f"{RSM} -F /dev/null --metrics {addresses[0]}")
    bring_up(watched, "opensm -F /dev/null -d 2")
    watch = f"{RSM} -F /dev/null --watch -s 1 --metrics {addresses[1]}"
    watcher = watched.start(watch, ids["node00001"])
    managers = [(managed, ""), (watched, ids["node00001"])]
    prometheus.until_scraped(2)
    assert prometheus.firing() == set()

    for lab, _ in managers:
        lab.console(f'Unlink "{ids["leaf003"]}"')
    lost = {("InfinibandSwitchLost", subnet, "leaf003") for subnet in targets}
    wait_for("the alerts", lambda: prometheus.firing() == lost)
    for lab, host in managers:
        shown = lab.run(f"{RSMCTL} status", host)
        assert shown.returncode == 0
        assert "leaf003 is missing, which cuts off 3 servers (node[00009-00011])" in shown.stdout

    # The watcher has seen the leaf only in its earlier run.
    watcher.terminate()
    watcher.wait()
    watched.start(watch, ids["node00001"])
    wait_for("the watcher", lambda: status(*managers[1]).get("problems"))
    for lab, host in managers:
        assert lab.run(f"{RSMCTL} port drain leaf003 --reason 'a new one is on its way'", host).returncode == 0
    wait_for("the marks", lambda: len(prometheus.query("rsm_switches_in_maintenance > 0")) == 2)
    wait_for("silence", lambda: not prometheus.firing())
    assert [status(lab, host)["problems"] for lab, host in managers] == [[], []]


def test_every_query_of_the_dashboard_finds_data_in_both_sets(stack: ExitStack, tmp_path: Path) -> None:
    # pytest's own folders make too long a path for a socket.
    env = os.environ | {"RSM_SOCKET": f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"}
    address = free_address()
    prometheus = Prometheus(tmp_path, stack, {name: (address, name) for name in ("full", "small")})
    rsm = subprocess.Popen([RSM, "--simulate", "leaf-spine:8", "--metrics", address, "--perfmgr_sweep_time_s", "1"],
                           env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(rsm.wait)
    stack.callback(rsm.kill)
    wait_for("the simulation", lambda: subprocess.run([RSMCTL, "sweep"], env=env, capture_output=True).returncode == 0)
    for command in ["sim traffic node[00001-00009] --to node00031", "sim errors leaf002/6", "sim errors node00012",
                    "port drain spine003", "sim power off leaf005"]:
        subprocess.run([RSMCTL, *command.split()], env=env, check=True, capture_output=True)
    prometheus.until_scraped(2)

    dashboard = json.loads((ROOT / "configs/rsm-dashboard.json").read_text())
    [variable] = [it for it in dashboard["templating"]["list"] if it["type"] == "query"]
    [(metric, label)] = re.findall(r"^label_values\((\w+), (\w+)\)$", variable["query"])
    instances = {series["metric"][label] for series in prometheus.query(metric)}
    assert instances == {"full", "small"}
    targets = [(panel["title"], target) for panel in dashboard["panels"] for target in panel["targets"]]

    def shows_the_faults_and_the_load(instance: str) -> bool:
        values = {}
        for title, target in targets:
            query = target["expr"].replace("$instance", instance).replace("$__rate_interval", "10s")
            found = wait_for(f"data for {query}", lambda query=query: prometheus.query(query))
            for name in re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")):
                assert all(name in series["metric"] for series in found), query
            values[title] = max(float(series["value"][1]) for series in found)
        print(instance, values)
        return ([values[title] for title in ("Switches", "Adapters", "In maintenance", "Standbys")] == [11, 28, 1, 0]
                and values["Errors"] >= 1 and 0.9 < values["Busiest ports"] < 1.1 and values["Traffic"] > 1e9)

    # The first scrapes may be from before the commands, and the rates are averages over 10 s.
    for instance in instances:
        wait_for(f"the values of {instance}", partial(shows_the_faults_and_the_load, instance), pause=1)

    def scrape(query: str, headers: dict[str, str]) -> bytes:
        return bytes(OPENER.open(urllib.request.Request(f"http://{address}/metrics{query}", headers=headers)).read())

    full, small, packed = scrape("", {}), scrape("?set=small", {}), scrape("", {"Accept-Encoding": "gzip"})
    subprocess.run(["promtool", "check", "metrics"], input=small, check=True)
    assert small.count(b"\ninfiniband_hca_port_symbol_error_total{") == 1 < full.count(b"\ninfiniband_hca_info{")
    assert gzip.decompress(packed).count(b"\ninfiniband_") == full.count(b"\ninfiniband_")
    assert len(packed) < len(full) / 4


def test_a_released_manager_takes_over_a_drained_switch_and_hands_it_back(open_lab: OpenLab) -> None:
    need_released_programs()
    lab = open_lab("fat2 4")
    other, old_rsmctl = node_ids(lab.topology)["node00005"], RELEASED / "rsmctl"
    bring_up(lab, f"{RSM} -F /dev/null -p 5")
    lab.start(f"{RELEASED}/rsm -F /dev/null", other)
    until_role(lab, other, "STANDBY")
    until_standby_known(lab, "")
    assert lab.run(f"{RSMCTL} port drain spine001/2-4 --reason cleaning").returncode == 0
    assert lab.run(f"{old_rsmctl} port release spine001/4").returncode == 0
    assert len(status(lab, "", old_rsmctl)["drained"]) == 2

    assert lab.run(f"{RSMCTL} handover --yes").returncode == 0
    wait_for("the drains", lambda: len(status(lab, other)["drained"]) == 2)
    assert "Problems:   not known" in lab.run(f"{RSMCTL} status", other).stdout
    assert "earlier release" in lab.run(f"{RSMCTL} port drain spine000", other).stderr
    assert lab.run(f"{RSMCTL} port release spine001/3", other).returncode == 0

    until_role(lab, "", "STANDBY")
    until_standby_known(lab, other)
    assert lab.run(f"{old_rsmctl} handover", other).returncode == 0
    wait_for("the drain", lambda: len(status(lab)["drained"]) == 1)
    assert [(drain["by"], len(drain["cables"])) for drain in status(lab)["drains"]] == [(None, 1)]
