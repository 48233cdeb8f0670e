"""Cables and sensors: perfquery and mstflint read rsm's simulator through ibsim's shim, and agree with rsm.

ibsim has none of these, so on ibsim itself all of it has to be unknown.
"""
import json
import math
import re
import sys

import pytest

import getreg
from needs import need
from rig import ROOT, RSM, RSMCTL, bring_up, node_ids, wait_for

UPLINK = "leaf001/3"


class Simulation:
    def __init__(self, lab, topology):
        lab.sim.kill()
        lab.sim.wait()
        self.lab, self.socket = lab, lab.dir / "control"
        flags = f"--simulate {topology} --ibsim-socket {lab.dir.name} --socket {self.socket}"
        lab.start(f"env -u LD_PRELOAD {RSM} {flags}", "simulator")
        wait_for("the simulator", lambda: "Ctrl-C" in (lab.home("simulator") / "output").read_text())
        nodes = self.tool("ibswitches")
        self.lid = int(re.search(r'"leaf001".* lid (\d+)', nodes)[1])

    def tool(self, command):
        done = self.lab.run(command)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def ask(self, words):
        return json.loads(self.tool(f"env -u LD_PRELOAD {RSMCTL} --socket {self.socket} --json {words}"))

    def port(self):
        return self.ask(f"cables {UPLINK}")["ports"][0]

    def spoil(self):
        """Leaves counts that differ from each other and no longer move, so that two readers can agree exactly."""
        self.ask(f"sim ber {UPLINK} 1e-8 --effective 1e-7 --raw 1e-4")
        wait_for("errors", lambda: self.port()["since_clear"]["symbol_errors"] > 100)
        self.ask(f"sim ber {UPLINK} 0 --raw 0")

    def register(self, number, node, **indexes):
        """Its bytes, as mstflint's library reads them."""
        start = getreg.encode(node, **indexes)[:8].hex()
        output = self.tool(f"{sys.executable} {ROOT}/tests/tools/getreg.py {self.lid} {number} {start}")
        return bytes.fromhex(output.split()[-1])

    def sensor(self, number, node, **indexes):
        return getreg.decode(node, self.register(number, node, **indexes))

    def page(self, number, node, part, **indexes):
        """A group or a page of the uplink's register, which follows two words of indexes."""
        return getreg.decode(part, self.register(number, node, pnat=1, local_port=3, **indexes)[8:])


@pytest.fixture
def simulate(open_lab, tmp_path):
    def start(speed="EDR"):
        lab = open_lab("fat2 4")
        topology = tmp_path / "fabric.topo"
        topology.write_text(re.sub(r"4x[A-Z]DR", f"4x{speed}", lab.topology.read_text()))
        return Simulation(lab, topology)

    return start


def needs_mstflint():
    need(getreg.LIBRARY.exists(), "mstflint")


@pytest.mark.parametrize("speed,mode,code", [("FDR", "Fire-code", 1), ("EDR", "RS-FEC", 2), ("HDR", "RS-FEC2", 4)])
def test_perfquery_prints_the_fec_counters_that_rsm_does(simulate, speed, mode, code):
    simulation = simulate(speed)
    simulation.spoil()
    fec = simulation.port()["fec"]
    fields = dict(re.findall(r"^(\w+):\.*(\w+)$", simulation.tool(f"perfquery -T {simulation.lid} 3"), re.M))

    def blocks(kind):
        by_lane = sum(int(fields.get(f"FEC{kind}BlockCtrLane{lane}", 0)) for lane in range(12))
        return by_lane if speed == "FDR" else int(fields[f"PortFEC{kind}BlockCtr"])

    assert (fec["corrected_blocks"], fec["uncorrectable_blocks"]) == (blocks("Correctable"), blocks("Uncorrectable"))
    assert fec["corrected_blocks"] > fec["uncorrectable_blocks"] > 0 and fec["mode"] == mode
    assert re.search(rf"FECModeActive:\.*{code}$", simulation.tool(f"smpquery PIE {simulation.lid} 3"), re.M)


def test_mstflint_gives_the_sensors_and_the_cause_of_a_loss_of_link_as_rsm_does(simulate):
    needs_mstflint()
    simulation = simulate()
    for fault in ("temperature leaf001 107.375", "fan leaf001 2 1200", "fan leaf001 5 30000"):
        simulation.ask(f"sim {fault}")
    [switch] = simulation.ask("cables leaf001")["switches"]
    heat = simulation.sensor(0x900A, "mtmp_ext", sensor_index=0)
    assert switch["temperature_celsius"] == heat["temperature"] / 8 == 107.375
    assert switch["temperature_limit_celsius"] == heat["temperature_threshold_hi"] / 8
    active, alarms = simulation.sensor(0x9001, "mfcr_ext")["tacho_active"], simulation.sensor(0x9007, "fore_ext")
    fans = []
    for number in (number for number in range(10) if active >> number & 1):
        rpm = simulation.sensor(0x9003, "mfsm_ext", tacho=number)["rpm"]
        slow, fast = (alarms[f"fan_{side}_limit"] >> number & 1 for side in ("under", "over"))
        fans.append({"number": number, "rpm": rpm, "state": "too_slow" if slow else "too_fast" if fast else "ok"})
    assert switch["fans"] == fans and {fan["state"] for fan in fans} == {"ok", "too_slow", "too_fast"}

    for fault in (f"ber {UPLINK} 1e-10", f"degrade {UPLINK}"):
        simulation.ask(f"sim {fault}")
    page = simulation.page(0x5031, "pddr_reg_ext", "pddr_link_down_info_page_ext", page_select=6)
    assert (page["down_blame"], page["local_reason_opcode"], page["remote_reason_opcode"]) == (1, 2, 1)
    expected = {"blame": "local", "local_code": 2, "remote_code": 1, "reason": "too many bit errors"}
    assert simulation.port()["link_down"] == expected


def text(number):
    return number.to_bytes(16, "big").strip(b"\0 ").decode()


def test_mstflint_gives_the_module_and_the_bit_errors_as_rsm_does(simulate):
    needs_mstflint()
    simulation = simulate("HDR")
    simulation.spoil()
    for fault in (f"temperature {UPLINK} 66.25", f"light {UPLINK} -12.5"):
        simulation.ask(f"sim {fault}")
    page = simulation.page(0x5031, "pddr_reg_ext", "pddr_module_info_ext", page_select=3, module_info_ext=1)

    def dbm(field):
        return round(10 * math.log10(page[field] / 1000), 2)

    module = simulation.port()["module"]
    assert module | {"age_seconds": 0} == {
        "kind": {1: "active_cable"}[page["cable_type"]], "vendor": text(page["vendor_name"]),
        "part": text(page["vendor_pn"]), "revision": text(page["vendor_rev"]), "serial": text(page["vendor_sn"]),
        "length_meters": page["cable_length"],
        "temperature_celsius": page["temperature"] / 256, "age_seconds": 0,
        "rx_power_dbm": [dbm(f"rx_power_lane{lane}") for lane in range(4)],
        "tx_power_dbm": [dbm(f"tx_power_lane{lane}") for lane in range(4)]}
    assert (module["temperature_celsius"], page["temperature_high_th"] / 256) == (66.25, 80)
    assert [round(dbm(f"{way}_power_{side}_th")) for way in ("rx", "tx") for side in ("low", "high")] == [-10, 5, -8, 4]
    doctor = simulation.lab.run(f"env -u LD_PRELOAD {RSMCTL} --socket {simulation.socket} doctor").stdout
    assert f"receives -12.5 dBm on lane 0, which is below its module's limit of {dbm('rx_power_low_th'):.1f}" in doctor

    # The rates fall as bits go on being received, so rsm's reading lies between two of mstflint's.
    before = simulation.page(0x5008, "ppcnt_reg_ext", "phys_layer_stat_cntrs_ext", grp=0x16)
    own = simulation.port()["since_clear"]
    after = simulation.page(0x5008, "ppcnt_reg_ext", "phys_layer_stat_cntrs_ext", grp=0x16)

    def values(group):
        def long(name):
            return group[f"{name}_high"] << 32 | group[f"{name}_low"]

        def rate(name, coefficient):
            return float(f"{group[f'{coefficient}_ber_coef']}e-{group[f'{name}_ber_magnitude']}")

        # Later versions of the database have renamed this field.
        symbol = "symbol" if "symbol_ber_coef" in group else "symbol_fec"
        return {"seconds": long("time_since_last_clear") / 1000, "received_bits": long("phy_received_bits"),
                "raw_errors": sum(long(f"phy_raw_errors_lane{lane}") for lane in range(8)),
                "effective_errors": long("phy_effective_errors"), "symbol_errors": long("phy_symbol_errors"),
                "raw_ber": rate("raw", "raw"), "effective_ber": rate("effective", "effective"),
                "symbol_ber": rate("symbol", symbol)}

    for name, first in values(before).items():
        low, high = sorted([first, values(after)[name]])
        assert 0 < low <= own[name] <= high, name
    assert own["raw_errors"] > own["effective_errors"] > own["symbol_errors"]


def test_on_ibsim_all_is_unknown_and_the_doctor_says_so(open_lab):
    lab = open_lab("fat2 4")
    bring_up(lab, f"{RSM} -F /dev/null")
    # On a host where no daemon runs, rsmctl reads the fabric itself.
    for host in ("", node_ids(lab.topology)["node00003"]):
        done = lab.run(f"{RSMCTL} cables {UPLINK}", host)
        assert done.returncode == 0 and re.search(r"^Serial:\s+unknown$", done.stdout, re.M), done.stdout + done.stderr
        assert "the devices do not offer them" in done.stderr
    doctor = lab.run(f"{RSMCTL} doctor").stdout
    assert "rsm has no reading of the raw and effective BER on 32 of 32 ports" in doctor
