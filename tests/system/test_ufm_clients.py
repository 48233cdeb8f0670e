"""UFM's clients against rsm on ibsim, with smpquery as the witness.

Two are the real ones, which tests/setup installs. The requests of the others are replayed, with what each demands of
the replies. Those of ib-kubernetes and NICo follow their source, and Slurm's a description of its scripts.
"""
import importlib.util
import json
import os
import re
import shutil
import subprocess
from urllib.parse import quote, urlsplit

import pytest
from test_tenants import Site

from needs import need
from rig import CACHE, RSM, until_role, wait_for
from served import serve
from ufm import Ufm

LIMITED_DEFAULT = 0x7FFF
NICO_RATES = {2.5, 5, 10, 14, 20, 25, 30, 40, 56, 60, 80, 100, 112, 120, 168, 200, 300}


class ServedSite(Site):
    """gpu002 to gpu005 are in no tenant."""

    def command(self, host, program=RSM):
        return f"{super().command(host, program)} --http 127.0.0.1:0"

    def guids(self, server):
        return [f"{int(node[2:], 16) + 1:016x}" for node in self.ids[server]]

    def at_index_0(self, server):
        tables = [self.lab.run("smpquery pkeys -D 0", adapter).stdout for adapter in self.ids[server]]
        return {int(re.search(r"^ *0: *(\S+)", table, re.M)[1], 16) for table in tables}

    def holds(self, server, *keys, first=LIMITED_DEFAULT):
        """Waits for both adapters and the switch ports that face them, since a reply does not wait long for those."""
        def is_held():
            tables = [read(adapter) for adapter in self.ids[server] for read in (self.keys, self.switch_port_keys)]
            return tables == [set(keys)] * 4 and self.at_index_0(server) == {first}

        wait_for(f"{server} to hold {keys}, with {first} at index 0", is_held)


@pytest.fixture
def site(open_lab):
    site = ServedSite(open_lab("rails 2 4 2"))
    site.master = site.lead(site.first)
    site.api = serve(site.lab, site.first)
    return site


def with_standby(site):
    site.stand_by(site.second)
    return serve(site.lab, site.second, site.api.tokens)


def fail_over(site):
    site.master.kill()
    site.master.wait()
    site.led_by(site.second)


def test_openstacks_driver_keeps_one_endpoint_through_a_failover_and_back(site, monkeypatch):
    need(importlib.util.find_spec("networking_mlnx_baremetal"), "networking-mlnx-baremetal, which tests/setup installs")
    from networking_mlnx_baremetal.ufmclient import exceptions
    from networking_mlnx_baremetal.ufmclient.client import UfmClient

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    standby = with_standby(site)
    pkey = UfmClient(standby.url, "tenants", standby.tokens["tenants"], True, timeout=60).pkey
    two, three = site.guids("gpu002"), site.guids("gpu003")
    # Ironic knows a port by its DHCP client identifier.
    client_ids = ["ff:00:00:00:00:00:02:00:00:02:c9:00:" + ":".join(re.findall("..", guid)) for guid in two]

    def life_of(key):
        full = int(key, 16) | 0x8000
        pkey.add_guids(key, client_ids)
        site.holds("gpu002", full, first=full)
        assert key in pkey.list() and key in pkey.list(with_guid=True)
        assert pkey.get(key, with_guid=True)["guids"] == [
            {"guid": guid, "index0": True, "membership": "full"} for guid in sorted(two)]
        pkey.update(key, three, full_membership=False)
        site.holds("gpu002")
        site.holds("gpu003", int(key, 16))
        pkey.delete(key)
        site.holds("gpu003")
        assert pkey.get(key) == {}
        with pytest.raises(exceptions.ResourceNotFoundError):
            pkey.delete(key)

    life_of("0x2a")
    pkey.add_guids("0x50", site.guids("gpu004"), ip_over_ib=False)
    # This changes nothing on the fabric, with no group and no QoS, and has to reach the standby all the same.
    qos = {"mtu_limit": 4, "service_level": 3, "rate_limit": 100}
    Ufm(standby).send("PUT", "/resources/pkeys/qos_conf", {"pkey": "0x50", **qos})
    fail_over(site)
    site.holds("gpu004", 0x8050, first=0x8050)
    assert Ufm(standby).get("/resources/pkeys/0x50?qos_conf=true")["qos_conf"] == qos
    life_of("0x2b")
    pkey.remove_guids("0x50", site.guids("gpu004"))
    site.holds("gpu004")

    site.lab.start(site.command(site.first), site.first)
    site.led_by(site.first)
    until_role(site.lab, site.second, "STANDBY")
    again = {"pkey": "0x50", "guids": []}
    wait_for("the standby to reach the master", lambda: standby.request(
        "POST", "/ufmRest/actions/remove_guids_from_pkey", "tenants", again).status == 200)
    life_of("0x2c")
    assert sorted(pkey.list()) == ["0x1", "0x2", "0x7fff"]
    changes = site.ask(site.first, "partitions history 0x2a")["changes"]
    assert len(changes) == 3 and all("tenants" in change["user"] for change in changes)
    with pytest.raises(exceptions.AccessError):
        UfmClient(standby.url, "viewer", standby.tokens["viewer"], True).pkey.add_guids("0x2a", two)


def test_the_ufmclient_crate_keeps_one_endpoint_through_a_failover(site):
    driver = shutil.which("ufm-driver") or shutil.which(CACHE / "rsm-tests/bin/ufm-driver")
    need(driver, "ufm-driver, which tests/setup builds")
    standby = with_standby(site)
    env = os.environ | {"UFM_ADDRESS": "127.0.0.1", "UFM_PORT": str(urlsplit(standby.url).port),
                        "UFM_HTTP_SCHEMA": "http", "UFM_USERNAME": "tenants", "UFM_PASSWORD": standby.tokens["tenants"]}

    def call(*arguments):
        return json.loads(subprocess.run([driver, *arguments], env=env, stdout=subprocess.PIPE, check=True).stdout)

    def bind(server):
        guids = [{"guid": guid, "index0": True, "membership": "full"} for guid in site.guids(server)]
        qos = {"mtu_limit": 2, "service_level": 0, "rate_limit": 2.5}
        call("create_partition", json.dumps({"name": "", "pkey": 5, "ipoib": True, "qos": qos, "guids": guids}))
        site.holds(server, 0x8005, first=0x8005)

    assert call("version").startswith("rsm-")
    ports = call("list_port")
    assert len(ports) == 16 and {port["logical_state"] for port in ports} == {"Active"}
    assert [port["guid"] for port in ports if port["system_name"] == "gpu002"] == site.guids("gpu002")
    bind("gpu002")
    fail_over(site)
    bind("gpu003")
    found = call("get_partition", "0x5")
    assert {member["guid"] for member in found["guids"]} == {*site.guids("gpu002"), *site.guids("gpu003")}
    assert found["name"] == "api_pkey_0x5" and found in call("list_partition")
    call("delete_partition", "0x5")
    site.holds("gpu002")
    site.holds("gpu003")
    assert call("get_partition", "0x5")["error"].startswith("Not found")


def test_ib_kubernetes_finds_the_guids_that_it_has_handed_out(site):
    ufm = Ufm(site.api)
    ufm.send("GET", "/app/ufm_version")
    virtual, physical = ["0200000000000001", "020000000000000a"], site.guids("gpu002")

    def in_use():
        listing = ufm.get("/resources/pkeys/?guids_data=true")
        guids = {member["guid"]: key for key, partition in listing.items() for member in partition["guids"]}
        assert all(re.fullmatch("[0-9a-f]{16}", guid) and re.fullmatch("0x[1-9a-f][0-9a-f]*", key)
                   for guid, key in guids.items())
        return guids

    before = in_use()
    # It repeats a call whose answer it has missed.
    for _ in range(2):
        ufm.add("0x002A", virtual + physical, index0=True, ip_over_ib=True, membership="full")
    assert in_use() == before | dict.fromkeys(virtual + physical, "0x2a")
    site.holds("gpu002", 0x802A, first=0x802A)
    for _ in range(2):
        ufm.send("POST", "/actions/remove_guids_from_pkey", {"pkey": "0x002A", "guids": virtual + physical})
    assert in_use() == before and ufm.is_gone("0x2a")
    site.holds("gpu002")
    ufm.send("GET", "/resources/vports", status=404)


def nico_round(ufm):
    """What its monitor reads, with the types and ranges that it cannot do without."""
    assert isinstance(ufm.get("/app/ufm_version")["ufm_release_version"], str)
    assert {name: type(value) for name, value in ufm.get("/app/smconf").items()} == {
        "subnet_prefix": str, "m_key": str, "sm_key": str, "sa_key": str, "m_key_per_port": bool}
    for port in ufm.get("/resources/ports?sys_type=Computer"):
        texts = "guid", "name", "systemID", "dname", "system_name", "physical_state", "logical_state"
        assert all(isinstance(port[name], str) for name in texts) and isinstance(port["lid"], int)
        assert port["logical_state"] in ("Active", "Down", "Initialize", "Armed")
    partitions = {}
    for key in ufm.get("/resources/pkeys?qos_conf=true"):
        found = partitions[key] = ufm.get(f"/resources/pkeys/{key}?guids_data=true&qos_conf=true")
        qos = found["qos_conf"]
        assert isinstance(found["partition"], str) and isinstance(found["ip_over_ib"], bool)
        assert qos["mtu_limit"] in (2, 4) and qos["service_level"] in range(16) and qos["rate_limit"] in NICO_RATES
        assert all(it["membership"] in ("full", "limited") and isinstance(it["index0"], bool) for it in found["guids"])
    assert partitions["0x7fff"]["membership"] == "limited" and partitions["0x7fff"]["guids"] == []
    return partitions


def test_nico_binds_sets_qos_and_waits_for_the_partition_to_vanish(site):
    ufm, guids = Ufm(site.api, prefix="/ufmRestV3"), site.guids("gpu002")
    odd = f"odd=0x70, ipoib, mtu=3, rate=21 : 0x{site.guids('gpu005')[0]}=both ;\n"
    site.file(site.first).write_text(site.policy + odd)
    site.ask(site.first, "reload")
    assert nico_round(ufm)["0x70"]["qos_conf"] == {
        "mtu_limit": 2, "service_level": 0, "rate_limit": 300, "rsm_mtu_bytes": 1024, "rsm_rate_gbps": 400}
    assert ufm.is_gone("0x100")
    for guid in guids:
        ufm.add("0x100", [guid], ip_over_ib=True, membership="full", index0=True)
    site.holds("gpu002", 0x8100, first=0x8100)
    wanted = {"mtu_limit": 4, "service_level": 0, "rate_limit": 200.0}
    assert nico_round(ufm)["0x100"]["qos_conf"] == {"mtu_limit": 2, "service_level": 0, "rate_limit": 2.5}
    reply = ufm.send("PUT", "/resources/pkeys/qos_conf", {"pkey": "0x100", **wanted})
    assert "cannot join the groups" in str(reply.headers), "ibsim's links have an MTU of 2048"
    assert nico_round(ufm)["0x100"]["qos_conf"] == wanted
    for guid in guids:
        assert not ufm.is_gone("0x100")
        ufm.send("POST", "/actions/remove_guids_from_pkey", {"pkey": "0x100", "guids": [guid]})
    assert ufm.is_gone("0x100")
    site.holds("gpu002")
    assert site.file(site.first).read_text() == site.policy + odd


def test_slurm_gives_each_job_a_partition_even_where_an_epilog_has_failed(site):
    ufm = Ufm(site.api, prefix="/ufmRestV3")

    def prolog(job, hosts):
        assert ufm.get("/app/ufm_version")
        ufm.send("POST", "/resources/pkeys/hosts", {"hosts_names": hosts, "pkey": hex(job % 0x7FFE or 1),
                                                    "ip_over_ib": "true", "index0": "true", "membership": "full"})

    def epilog(job, hosts):
        ufm.send("DELETE", f"/resources/pkeys/{hex(job % 0x7FFE or 1)}/hosts/{quote(hosts, safe=',')}")

    prolog(0x7FFE + 0x10, "gpu[002-003,005]")
    for server in "gpu002", "gpu003", "gpu005":
        site.holds(server, 0x8010, first=0x8010)
    site.holds("gpu004")
    prolog(0x11, "gpu003,gpu004")
    site.holds("gpu003", 0x8010, 0x8011, first=0x8011)
    site.holds("gpu002", 0x8010, first=0x8010)
    for _ in range(2):
        epilog(0x11, "gpu003,gpu004")
    # Index 0 does not fall back to the earlier job, where the next program on this host would find itself.
    site.holds("gpu003", 0x8010)
    epilog(0x7FFE + 0x10, "gpu[002-003,005]")
    assert ufm.is_gone("0x10") and ufm.is_gone("0x11")
    site.holds("gpu003")
    assert site.file(site.first).read_text() == site.policy
