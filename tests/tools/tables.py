"""The command line and the output of a benchmark."""
import argparse


def is_quick(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, only to see that it works")
    return bool(parser.parse_args().quick)


def table(title: str, method: str, *columns: str) -> None:
    """Start a Markdown table, whose rows follow as they are measured."""
    print(f"\n## {title}\n\n{method}\n")
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |", flush=True)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "no SMP"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def ratio(theirs: float | None, ours: float | None) -> str:
    return f"{theirs / ours:,.1f}" if theirs and ours else ""
