"""An upgrade: the programs of the last release write their files, and these programs open them.

Saved results of `rsmctl perf` take real adapters to make. The tests of perf open perf/samples/results-v1.json, which
the release's own tests show it to write byte for byte.
"""
import json
import re

from needs import need_released_programs
from rig import RELEASED, RSM, RSMCTL, bring_up, log_of, node_ids

# What an operator changes in the file that `rsm -c` has written.
SETTINGS = {"#priority = 0": "priority = 7", "#lmc = 0": "lmc = 1", '#m_key = "0x0"': 'm_key = "0x5a"'}
STATE_FILES = {"counters.json", "last-good-config.json", "lids.json", "m-keys.json", "registry.json", "routing.json"}


def output(lab, command):
    done = lab.run(command)
    assert done.returncode == 0, done
    return done.stdout


def lids(lab):
    """The LID of each host, by its name."""
    return dict(re.findall(r'# "(node\d+) [^"]*" lid (\d+)', output(lab, "ibnetdiscover")))


def test_a_state_folder_and_a_configuration_of_the_last_release_open_whole(open_lab):
    need_released_programs()
    lab = open_lab("fat2 4")
    ids = node_ids(lab.topology)
    settings = lab.dir / "rsm.toml"
    partitions = lab.dir / "partitions.conf"
    flags = f"-F {settings} -P {partitions}"
    output(lab, f"{RELEASED}/rsm -c {settings}")
    settings.write_text("".join(f"{SETTINGS.get(line, line)}\n" for line in settings.read_text().splitlines()))
    partitions.write_text("Default=0x7fff, ipoib : ALL=full ;\n")

    released = bring_up(lab, f"{RELEASED}/rsm {flags}")
    output(lab, f"{RELEASED}/rsmctl partitions add storage node00006")
    output(lab, f"{RELEASED}/rsmctl port drain leaf001/3")
    # The manager clears a counter that is nearly full, so that only its saved total has these errors.
    lab.console(f'PerformanceSet "{ids["leaf002"]}"[1] PortCounters.SymbolErrorCounter=60000')
    output(lab, f"{RELEASED}/rsmctl counters --interval 0.25")
    released.terminate()
    released.wait()
    [state] = lab.home().glob("0x*")
    assert {file.name for file in state.glob("*.json")} == STATE_FILES
    assert "is good" in output(lab, f"{RSM} --check {flags}")

    # A new ibsim has nothing programmed. With one host away, LIDs that were given from scratch would differ.
    upgraded = open_lab("fat2 4")
    upgraded.console(f'Unlink "{ids["node00001"]}"')
    state = state.rename(upgraded.home() / state.name)
    # The configuration in force can then only be the saved copy.
    settings.write_text("not TOML")
    bring_up(upgraded, f"{RSM} {flags}")

    assert "the last good configuration stays in force" in log_of(upgraded)
    assert "priority 7" in output(upgraded, "sminfo")
    expected = lids(lab)
    del expected["node00001"]
    assert lids(upgraded) == expected and len(expected) == 7
    assert "0x8001" in output(upgraded, f"smpquery pkeys {expected['node00006']} 1")
    assert len(json.loads(upgraded.run(f"{RSMCTL} status --json").stdout)["drains"]) == 1
    assert "60000" in output(upgraded, f"{RSMCTL} counters leaf002/1 --json")
    assert not list(state.glob("*unreadable*"))


def test_a_doctors_report_of_the_last_release_is_compared_with(open_lab):
    need_released_programs()
    lab = open_lab("fat2 4")
    bring_up(lab, f"{RSM} -F /dev/null -o").wait()
    (lab.dir / "saved.json").write_text(lab.run(f"{RELEASED}/rsmctl doctor --json --interval 0.25").stdout)

    def faults():
        report = json.loads(lab.run(f"{RSMCTL} doctor --json --interval 0.25 --since saved.json").stdout)
        return {finding["message"] for finding in report["findings"] if finding["severity"] != "note"}

    assert not [message for message in faults() if "saved report" in message]
    lab.console(f'Unlink "{node_ids(lab.topology)["leaf001"]}"[3]')
    assert "spine000/2 <-> leaf001/3 is missing; the saved report has it" in faults()
