"""The RPM, by Debian's rpm tools, and the container's layout, in namespaces of its own. No container engine is used."""
import json
import os
import re
import subprocess

import pytest

from needs import need_program
from rig import ROOT, RSM, RSMCTL, wait_for
from simlab import SHIM
from witness import faults


def run(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    need_program("rpmbuild")
    env = os.environ | {"RSM": RSM, "RSMCTL": RSMCTL, "CARGO_TARGET_DIR": str(tmp_path_factory.mktemp("target"))}
    # Compressing would take longer than all the rest.
    return run(ROOT / "packaging/rpm", "--define", "_binary_payload w0.gzdio", env=env).strip()


def test_every_link_of_the_packaged_manual_leads_to_a_packaged_file(tmp_path):
    run(ROOT / "packaging/stage", tmp_path, env=os.environ | {"RSM": RSM, "RSMCTL": RSMCTL})
    manual = tmp_path / "share/doc/rsm"
    links = [(page.name, link) for page in manual.glob("*.md")
             for link in re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text())]
    assert links and not [(page, link) for page, link in links if ".." in link or not (manual / link).exists()]


def test_the_rpm_installs_verifies_and_goes_again(package, tmp_path):
    assert "digests OK" in run("rpm", "--checksig", package)
    assert run("rpm", "-qp", "--qf", "%{NAME} %{VERSION}\n", package) == run(RSM, "--version")
    needs = run("rpm", "-qp", "--requires", package)
    assert "libc.so.6" in needs and "libib" not in needs
    files = run("rpm", "-qlp", package).split()
    assert all(file.startswith("/usr/") for file in files)
    assert {"/usr/share/man/man8/rsm.8.gz", "/usr/share/bash-completion/completions/rsmctl",
            "/usr/share/doc/rsm/examples/rsm-alerts.yml", "/usr/share/doc/rsm/examples/rsm-dashboard.json",
            "/usr/share/doc/rsm/examples/rsm.toml", "/usr/lib/systemd/system/rsm@.service"} <= set(files)

    rpm = ["unshare", "-r", "rpm", "--root", tmp_path, "--dbpath", "/db", "--nodeps", "--noscripts"]
    run(*rpm, "--install", package)
    run(*rpm, "--verify", "rsm")
    unit = (tmp_path / "usr/lib/systemd/system/rsm.service").read_text()
    for program in [*re.findall(r"^Exec\w+=/(\S+)", unit, re.M), "usr/bin/rsm"]:
        assert run(tmp_path / program, "--version").startswith("rsm")
    run(*rpm, "--erase", "rsm")
    assert not [path for path in (tmp_path / "usr").rglob("*") if not path.is_dir()]


def test_the_rpms_scripts_start_nothing_and_stop_rsm_only_when_it_is_erased(package, tmp_path):
    def calls(tag, installed_afterwards):
        script = run("rpm", "-qp", "--qf", f"%{{{tag}}}", package).replace("/run/systemd/system", str(tmp_path))
        stand_ins = 'systemctl() { echo "$1"; }; rm() { echo disable; }\n'
        return run("sh", "-c", stand_ins + script, "sh", str(installed_afterwards)).split()

    assert calls("POSTIN", 1) == ["daemon-reload"]
    assert calls("POSTIN", 2) + calls("PREUN", 1) + calls("POSTUN", 1) == ["daemon-reload"] * 2
    assert calls("PREUN", 0) + calls("POSTUN", 0) == ["stop", "disable", "daemon-reload"]


def test_rsm_runs_as_the_containerfile_has_it_with_a_read_only_root_and_no_capability(open_lab):
    lab, recipe = open_lab("fat2 4"), (ROOT / "packaging/Containerfile").read_text()
    env = dict(re.findall(r"^ENV (\w+)=(\S+)", recipe, re.M))
    volumes = json.loads(re.search(r"^VOLUME (.*)", recipe, re.M)[1])
    # Only ibsim's shim needs the lab's folder, and it stands for the devices. Every other mount becomes read-only.
    script = f"""set -e
        mount --bind {lab.dir} {lab.dir}
        mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mount -t tmpfs none /var/log
        for volume in {' '.join(volumes)}; do mkdir -p $volume; mount -t tmpfs none $volume; done
        for folder in / /run /var/lib /var/log; do mount -o remount,bind,ro $folder; done
        cd {lab.home()}
        exec setpriv --bounding-set -all --no-new-privs env LD_PRELOAD={SHIM} {RSM} -F /dev/null"""
    env |= {"PATH": os.environ["PATH"], "IBSIM_SOCKNAME": lab.dir.name}
    with (lab.home() / "log").open("w") as log:
        rsm = subprocess.Popen(["unshare", "-rm", "sh", "-c", script], env=env, stdout=log, stderr=log)
    lab.managers.append(rsm)
    root = f"/proc/{rsm.pid}/root"
    dumped = f"{root}{env['OSM_TMP_DIR']}/opensm-subnet.lst"
    wait_for("the dump", lambda: rsm.poll() is not None or os.path.exists(dumped))
    assert rsm.poll() is None and faults(lab) == []
    assert not os.access(f"{root}/etc", os.W_OK)
    status = json.loads(run(RSMCTL, "--json", "--socket", root + env["RSM_SOCKET"], "status"))
    assert status["state"].upper() == "MASTER"
    wait_for("the saved LIDs", lambda: any("lids.json" in files for *_, files in os.walk(root + env["RSM_STATE_DIR"])))
    rsm.terminate()
    assert rsm.wait() == 0
    assert not re.search("Read-only|Permission denied|not permitted", (lab.home() / "log").read_text())
