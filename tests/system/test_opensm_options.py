"""Every key of `opensm -c` and every flag of `opensm --help` is applied, or the manual says why it is not.

What becomes of each is read from what the programs do. The manual's two tables have to agree with that, both ways.
"""
import re
import subprocess

import pytest

from needs import need_program
from rig import ROOT, RSM, RSMCTL

MANUAL = (ROOT / "docs/from-opensm.md").read_text()
# Values other than the default, for the keys where the next number or the other truth value will not do.
VALUES = {"guid": "0x2c90300000001", "part_enforce": "in", "routing_engine": "updn", "console": "local",
          "max_op_vls": "3", "vl_stall_count": "3", "leaf_vl_stall_count": "3", "force_link_speed": "1",
          "force_link_speed_ext": "1", "force_link_width": "2", "log_flags": "0x43", "cc_cct": "0:1,1:2",
          "cc_sw_cong_setting_credit_starvation_return_delay": "1:2", "max_rate_enum": "18"}
FLAG_VALUES = {"--routing_engine": "updn", "--part_enforce": "in", "--console": "local", "--debug": "3",
               "--config": "/dev/null"}
# These end the program, so they cannot go with --check.
ACTIONS = {"--version": [], "--help": [], "--create-config": ["-"]}


@pytest.fixture(autouse=True)
def opensm_is_installed():
    need_program("opensm")


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return done.returncode, done.stdout


def listed(heading):
    """The keys and flags in the first column of the table under a heading. Each row has to give a reason."""
    section = MANUAL.partition(f"\n### {heading}\n")[2].partition("\n#")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `")]
    assert rows and all(len(reason.split()) > 2 for _, reason in rows)
    return {name for names, _ in rows for name in re.findall(r"`([-\w]+)[^`]*`", names)}


def other_value(key, default):
    for ending, value in [("vlarb_high", "1:1"), ("vlarb_low", "1:1"), ("sl2vl", "0,1"), ("high_limit", "1")]:
        if key.endswith(ending):
            return value
    if key in VALUES:
        return VALUES[key]
    if default in ("TRUE", "FALSE"):
        return "FALSE" if default == "TRUE" else "TRUE"
    if default == "(null)" or default.startswith("/"):
        return "/site/file"
    *sl, number = default.split()
    return " ".join([*sl, hex(int(number, 0) + 1)])


def test_every_key_is_applied_or_has_its_reason(tmp_path):
    run("opensm", "-F", "/dev/null", "-c", "generated", cwd=tmp_path)
    defaults = dict(re.findall(r"^(\w+) (.*)", (tmp_path / "generated").read_text(), re.MULTILINE))
    assert len(defaults) > 140
    fates = {"applied": set(), "needless": set(), "lost": set()}
    for key, default in defaults.items():
        (tmp_path / "conf").write_text(f"{key} {other_value(key, default)}\n")
        status, imported = run(RSMCTL, "import-opensm", "conf", cwd=tmp_path)
        assert status == 0 and "bad value" not in imported and "unknown key" not in imported, imported
        if re.search(r"^\[\w.*\]\n\w+ = ", imported, re.MULTILINE):
            fates["applied"].add(key)
            continue
        status, report = run(RSM, "--simulate", "--check", "-F", "conf", cwd=tmp_path)
        verdict = report.splitlines()[-1]
        assert status == 0 and (key in verdict) != ("is good" in verdict), report
        fates["lost" if key in verdict else "needless"].add(key)

    assert fates["lost"] == {name for name in listed("Not applied") if not name.startswith("-")}
    assert fates["needless"] == {name for name in listed("Needless") if not name.startswith("-")}


def test_every_flag_is_applied_or_has_its_reason(tmp_path):
    usage = run("opensm", "--help", cwd=tmp_path)[1]
    flags = re.findall(r"^(--\w[-\w]*)((?:, -[\w?])*)( [<\[])?", usage, re.MULTILINE)
    assert len(flags) > 60
    own_help = run(RSM, "--help", cwd=tmp_path)[1]
    also_applied = MANUAL.partition("These are applied too")[2].partition("\n\n")[0]
    (tmp_path / "1").write_text("# a file\n")
    needless, lost = set(), set()
    for flag, letters, has_value in flags:
        fates = set()
        for spelling in [flag, *re.findall(r"-[\w?]", letters)]:
            if flag in ACTIONS:
                assert run(RSM, spelling, *ACTIONS[flag], cwd=tmp_path)[0] == 0, spelling
                continue
            value = [FLAG_VALUES.get(flag, "1")] if has_value else []
            status, report = run(RSM, "--simulate", "--check", spelling, *value, cwd=tmp_path)
            assert status != 2, report
            fates.add("needless" if "is not needed" in report else "lost" if "is ignored" in report else "applied")
            assert "is ignored" not in report or "not carry over" in report.splitlines()[-1], report
        assert len(fates) <= 1, f"{flag} and its letter differ"
        if "needless" in fates:
            needless.add(flag)
        elif "lost" in fates:
            lost.add(flag)
        else:
            assert re.search(rf"{flag}\b", own_help + also_applied), f"{flag} is applied, and nothing says so"

    assert lost == {name for name in listed("Not applied") if name.startswith("--")}
    assert needless == {name for name in listed("Needless") if name.startswith("--")}
