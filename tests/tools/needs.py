"""What a system test does when something that it needs is missing."""
import os
import shutil
from pathlib import Path

import pytest

from rig import RELEASED, SHARED


def need(is_there: object, what: str) -> None:
    """Skips the test without `what`. CI must have every tool, so there the test fails."""
    if is_there:
        return
    if os.environ.get("CI"):
        pytest.fail(f"this needs {what}")
    pytest.skip(f"this needs {what}")


def need_program(name: str) -> None:
    need(shutil.which(name), name)


def need_released_programs() -> None:
    need((RELEASED / "rsm").exists(), f"the released programs in {RELEASED}, which tests/setup builds")


def third_party(name: str) -> Path:
    """A file of third-party data. Those are not in the repository, so even CI skips a test that lacks one."""
    path = SHARED / "data" / name
    if not path.exists():
        pytest.skip(f"{path} is absent; RSM_SHARED names another folder")
    return path
