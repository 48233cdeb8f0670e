"""The examples of the README and the manual, against the programs. docs/testing.md lists the kinds of example."""
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import pytest

from needs import need_program
from pages import Excerpt, Page
from rig import ROOT, RSM, RSMCTL, wait_for

PAGES = [Page(path) for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]]
# What shell examples may run apart from rsm's own programs and scripts. Any other block has to name its language.
PROGRAMS = {"apt", "cargo", "cd", "curl", "dnf", "export", "git", "ibnetdiscover", "install", "journalctl", "jq",
            "podman", "rustup", "saquery", "sleep", "systemctl"}
# Stand-ins for the placeholders whose values are checked as they are parsed.
VALUES = {"N": "1", "SECONDS": "1", "ADDR": "127.0.0.1:9315", "KEY": "1", "LMC": "1"}
VARYING = [
    (r"\b\d+ million a second", "RATE"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
    (r"\b[\d.]+ ?(us|µs|ms|s|seconds?|min|minutes?)\b", "DURATION"),
    (r"\bby [\w.-]+( as [\w.-]+)?(?=, DURATION|[:)])", "by USER"),
    # A cable that is pulled in the first seconds has not been read yet.
    (r"(an unplugged cable); its serial number is \w+", r"\1"),
    (r"\b(SymbolErrorCounter|PortRcvErrors)[ =]\d+(\(\+\d+\))?", r"\1 COUNT"),
]


class Shell:
    """A folder of its own, in which `rsm` and `rsmctl` are the programs under test and share a socket."""

    def __init__(self, folder: Path) -> None:
        self.dir = folder
        (folder / "bin").mkdir()
        (folder / "docs").symlink_to(ROOT / "docs")
        (folder / "bin/rsm").symlink_to(RSM)
        (folder / "bin/rsmctl").symlink_to(RSMCTL)
        self.env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "RSM_SOCKET": f"{folder}/socket"}

    def run(self, command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["bash", "-c", command], cwd=self.dir, env=self.env, text=True, timeout=120,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def accepts(self, name: str, text: str, command: str) -> None:
        (self.dir / name).write_text(text)
        done = self.run(f"{command} {name}")
        assert done.returncode == 0, done.stdout

    def simulate(self, command: str, stack: ExitStack) -> None:
        assert command.startswith("rsm --simulate")
        with (self.dir / "log").open("w") as log:
            rsm = subprocess.Popen([RSM, *shlex.split(command)[1:]], cwd=self.dir, env=self.env, stdout=log, stderr=log)
        stack.callback(rsm.wait)
        stack.callback(rsm.kill)
        wait_for("the simulation", lambda: rsm.poll() is not None or "Ctrl-C" in (self.dir / "log").read_text())
        assert rsm.poll() is None, (self.dir / "log").read_text()
        if link := re.search(r"(http://\S+)/#token=(\S+)", (self.dir / "log").read_text()):
            self.env |= {"API": f"{link[1]}/api/v1", "UFM": f"{link[1]}/ufmRest", "TOKEN": link[2]}


@pytest.fixture
def shell() -> Iterator[Shell]:
    # pytest's own folders make too long a path for a socket.
    with tempfile.TemporaryDirectory() as folder:
        yield Shell(Path(folder))


def masked(output: str) -> str:
    output = re.sub(r"^SIMULATED: .*\n", "", output, flags=re.M)
    for pattern, mask in VARYING:
        output = re.sub(pattern, mask, output)
    return output.strip()


def check_transcript(shell: Shell, text: str) -> None:
    """`$ cat FILE` makes that file. Unless the transcript starts its own simulation, it gets the default one."""
    steps = [step.partition("\n")[::2] for step in re.split(r"^\$ ", text, flags=re.M)[1:]]
    assert text.startswith("$ ")
    with ExitStack() as stack:
        if not any(command.endswith(" &") for command, _ in steps):
            shell.simulate("rsm --simulate", stack)
        for command, shown in steps:
            if command.endswith(" &"):
                shell.simulate(command.removesuffix(" &"), stack)
            elif command.startswith("cat "):
                (shell.dir / command.removeprefix("cat ")).write_text(shown)
            else:
                assert command.startswith(("rsmctl ", "curl ")), f"a transcript cannot run `{command}`"
                if "..." in shown.splitlines():
                    check_abridged(shell, command, shown)
                else:
                    assert output_of(shell, command, masked(shown)) == masked(shown), command


def check_abridged(shell: Shell, command: str, shown: str) -> None:
    """Each line that is shown begins a line of the output. Measured rates vary, and the order of rows with them."""
    def lines(text: str) -> list[str]:
        text = re.sub(r"\d+\.\d+|\d+%", "RATE", masked(text)).replace(" or earlier", "")
        return [" ".join(line.split()) for line in text.splitlines() if line != "..."]

    output = lines(shell.run(command).stdout)
    missing = [line for line in lines(shown) if not any(printed.startswith(line) for printed in output)]
    assert not missing, (command, output)


def output_of(shell: Shell, command: str, expected: str) -> str:
    """A person types more slowly than this, so the doctor gets time for errors to add up."""
    outputs = []

    def is_final() -> bool:
        outputs.append(masked(shell.run(command).stdout))
        return outputs[-1] == expected or not command.startswith("rsmctl doctor")

    with suppress(TimeoutError):
        wait_for("the findings", is_final, limit=60)
    return outputs[-1]


def simple_commands(line: str) -> Iterator[list[str]]:
    """The words of each command in a line, without a prompt, sudo, variables and redirections."""
    line = re.sub(r"^\w*\$ |\s#.*", "", line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;<>")
    lexer.whitespace_split = True
    for is_operator, group in itertools.groupby(lexer, lambda word: word in ("&", "&&", "|", "||", ";")):
        words = list(itertools.takewhile(lambda word: word not in (">", ">>", "<"), group))
        words = list(itertools.dropwhile(lambda word: word == "sudo" or re.match(r"[A-Z_]+=", word), words))
        if words and not is_operator:
            yield words


def check_parses(shell: Shell, words: list[str], is_fragment: bool = False) -> None:
    """With --help at the end, everything before it is parsed and nothing is run."""
    done = shell.run(shlex.join([*(VALUES.get(word, word) for word in words), "--help"]))
    ends_in_a_bare_flag = is_fragment and words[-1].startswith("-") and "a value is required" in done.stdout
    assert done.returncode == 0 or ends_in_a_bare_flag, f"{shlex.join(words)}: {done.stdout}"


def check_commands(shell: Shell, text: str) -> None:
    for words in (words for line in text.splitlines() for words in simple_commands(line)):
        if words[:2] == ["cargo", "run"]:
            words = ["rsmctl" if "rsmctl" in words else "rsm", *words[words.index("--") + 1 :]]
        if (program := Path(words[0]).name) in ("rsm", "rsmctl"):
            check_parses(shell, [program, *words[1:]])
        else:
            is_known = words[0] in PROGRAMS or (ROOT / words[0]).is_file()
            assert is_known, f"`{words[0]}` is no known program. If this block is not shell commands, name its language"


@cache
def sources(pattern: str) -> str:
    folders = [folder for folder in ROOT.iterdir() if folder.is_dir() and folder.name not in ("target", ".git", "fuzz")]
    return "".join(path.read_text() for folder in folders for path in folder.rglob(pattern))


def check_calls(text: str, keyword: str, pattern: str) -> None:
    """A fragment of code cannot be run, but what it calls has to exist."""
    called = set(re.findall(r"(?<!def )\b([a-z_]\w*)\(", text))
    defined = set(re.findall(rf"\b{keyword} (\w+)", sources(pattern)))
    assert called and not called - defined


def check_prometheus(shell: Shell, text: str) -> None:
    need_program("promtool")
    shutil.copy(ROOT / "configs/rsm-alerts.yml", shell.dir)
    shell.accepts("prometheus.yml", text, "promtool check config")


def check_example(shell: Shell, example: Excerpt) -> None:
    match example.language:
        case "console":
            check_transcript(shell, example.text)
        case "sh":
            check_commands(shell, example.text)
        case "toml" | "opensm":
            shell.accepts("example", example.text, "rsm --simulate --check -F")
        case "qos":
            shell.accepts("qos-policy.conf", example.text, "rsm --simulate --check -Q -Y")
        case "partitions":
            shell.accepts("partitions.conf", example.text, "rsmctl partitions check")
        case "yaml":
            check_prometheus(shell, example.text)
        case "rust":
            check_calls(example.text, "fn", "*.rs")
        case "python":
            check_calls(example.text, "def", "*.py")
        case "text":
            assert not re.search(r"^(\w*\$ |rsm(ctl)? )", example.text, re.M), "commands go in `console` or `sh`"
        case _:
            raise AssertionError(f"a block of the language `{example.language}` cannot be checked")


@pytest.mark.parametrize("example", [block for page in PAGES for block in page.blocks()], ids=str)
def test_an_example_holds(shell: Shell, example: Excerpt) -> None:
    check_example(shell, example)


@pytest.mark.parametrize("language, text", [
    ("", "rsmctl status\n"),
    ("sh", "error: a message that was indented\n"),
    ("sh", "sudo rsm --check && rsmctl sweep --no-such-flag\n"),
    ("sh", "rsm -p 16\n"),
    ("toml", "[manager]\nprio = 1\n"),
    ("opensm", "m_key_protection_level 9\n"),
    ("qos", "qos-ulps\ndefault : 16\nend-qos-ulps\n"),
    ("partitions", "a=1 : ALL=ful1 ;\n"),
    ("rust", "sim.no_such_method();\n"),
    ("text", "$ rsmctl status\n"),
    ("console", "$ rsm --simulate ring:3 &\n$ rsmctl handover\ndone\n"),
    ("console", "$ rsm --simulate ring:3 &\n$ rsmctl status\n...\nWeather: fine\n"),
])
def test_a_wrong_example_is_caught(shell: Shell, language: str, text: str) -> None:
    with pytest.raises(AssertionError):
        check_example(shell, Excerpt(ROOT, 0, text, language))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path.name)
def test_the_commands_and_flags_in_the_text_exist(shell: Shell, page: Page) -> None:
    flags = set(re.findall(r"--[\w-]+", (ROOT / "tests/cli/surface.txt").read_text()))
    for span in page.spans():
        if re.match(r"rsm(ctl)? ", span.text):
            # As in a synopsis: `rsmctl port disable|enable NODE[/PORT] [--force]`.
            words = shlex.split(re.sub(r"[][]| > .*", "", span.text))
            for choice in itertools.product(*(word.split("|") for word in words)):
                check_parses(shell, list(choice), is_fragment=True)
        elif flag := re.match(r"--[\w-]+", span.text):
            assert flag[0] in flags, f"{span}: {flag[0]}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path.name)
def test_the_links_lead_somewhere(page: Page) -> None:
    for link in (link for link in page.links() if "://" not in link.text):
        name, _, anchor = link.text.partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists() and (not anchor or anchor in Page(target).anchors()), link


def test_the_readme_leads_to_every_page() -> None:
    linked = {ROOT / link.text.partition("#")[0] for link in PAGES[0].links()}
    assert not {page.path for page in PAGES[1:]} - linked
