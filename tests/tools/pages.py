"""Reads the manual's Markdown: its code blocks, its spans of code, its links and its anchors."""
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

FENCED = r"^```(?P<language>\w*)\n(?P<fenced>(?:.*\n)*?)```$"
INDENTED = r"(?<=\n\n)(?P<indented>(?:    .*\n)+)"
CONTINUES = "<!-- continues -->\n"
BLOCK = re.compile(f"{FENCED}|{INDENTED}", re.M)


@dataclass(frozen=True)
class Excerpt:
    page: Path
    line: int
    text: str
    language: str = ""

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"


class Page:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, path.read_text()
        # With the lines where they were.
        self.prose = BLOCK.sub(lambda block: "\n" * block[0].count("\n"), self.text)

    def excerpt(self, match: re.Match[str], text: str, language: str = "") -> Excerpt:
        return Excerpt(self.path, match.string.count("\n", 0, match.start()) + 1, text, language)

    def blocks(self) -> list[Excerpt]:
        """An indented block counts as shell commands. One that follows CONTINUES is part of the one before it."""
        blocks: list[Excerpt] = []
        for block in BLOCK.finditer(self.text):
            if block["indented"]:
                blocks.append(self.excerpt(block, textwrap.dedent(block["indented"]), "sh"))
            elif self.text.endswith(CONTINUES, 0, block.start()):
                blocks[-1] = replace(blocks[-1], text=blocks[-1].text + block["fenced"])
            else:
                blocks.append(self.excerpt(block, block["fenced"], block["language"]))
        return blocks

    def spans(self) -> Iterator[Excerpt]:
        """In the first column of a table of rsmctl's commands, each gets the words that the table leaves out."""
        for span in re.finditer(r"`([^`]+)`", self.prose):
            text, before = " ".join(span[1].replace(r"\|", "|").split()), self.prose[: span.start()]
            if before.endswith("\n| "):
                heading = before.rsplit("\n\n", 1)[-1].split("|")[1].strip(" `")
                if heading.startswith("rsmctl"):
                    text = f"{heading} {text}"
                elif heading == "Command" and self.path.name == "rsmctl.md":
                    text = f"rsmctl {text}"
            yield self.excerpt(span, text)

    def links(self) -> Iterator[Excerpt]:
        return (self.excerpt(link, link[1]) for link in re.finditer(r"\]\(([^)\s]+)\)", self.prose))

    def anchors(self) -> set[str]:
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
