"""Fixtures for the tests against ibsim."""
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from rig import topogen
from served import Served, simulate
from simlab import Lab


@pytest.fixture
def open_lab(tmp_path: Path) -> Iterator[Callable[[Path | str], Lab]]:
    """Starts ibsim on a topology file, or on a shape of topogen's. A failed test shows the managers' logs."""
    if not shutil.which("ibsim"):
        pytest.skip("ibsim is not installed")
    labs: list[Lab] = []
    with ExitStack() as stack:

        def start(fabric: Path | str) -> Lab:
            labs.append(stack.enter_context(Lab(fabric if isinstance(fabric, Path) else topogen(fabric, tmp_path))))
            return labs[-1]

        yield start
        for log in (log for lab in labs for name in ("log", "output") for log in lab.dir.glob(f"*/{name}")):
            print(f"--- {log.parent.name}/{log.name}", *log.read_text(errors="replace").splitlines()[-40:], sep="\n")


@pytest.fixture
def simulated() -> Iterator[Callable[..., Served]]:
    """Starts `rsm --simulate` on a fabric and with flags, and makes a token for each role."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(simulate(*arguments))
