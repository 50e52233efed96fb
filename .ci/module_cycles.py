"""Fails if the top-level modules of a crate depend on each other in a cycle. Run it from the project's root."""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path


def first_segments(text: str, prefix: str) -> list[str]:
    """Returns `a` for each `prefix::a::b`, and `a` and `c` for each `prefix::{a::b, c}`."""
    names = re.findall(rf"(?<![\w:]){prefix}::(\w+)", text)
    for group in re.findall(rf"(?<![\w:]){prefix}::\{{([^;]*)\}};", text):
        while "{" in group:
            group = re.sub(r"\{[^{}]*\}", "", group)
        names += re.findall(r"(?:^|,)\s*(\w+)", group)
    return names


def dependencies(src: Path) -> dict[str, set[str]]:
    modules = {path.stem for path in src.iterdir()} - {"lib", "main"}
    owners = {module: module for module in modules}
    # An item that the crate's root imports belongs to the module that it comes from.
    for root in (src / "lib.rs", src / "main.rs"):
        imports = re.findall(r"use (?:self::|crate::)?(\w+)::([^;]*);", root.read_text() if root.exists() else "")
        for module, items in imports:
            if module in modules:
                owners |= {item: module for item in re.findall(r"\w+", items) if item not in modules}

    graph: dict[str, set[str]] = {module: set() for module in modules}
    for file in src.rglob("*.rs"):
        path = [part for part in file.relative_to(src).with_suffix("").parts if part != "mod"]
        if path[0] in modules:
            text = re.sub(r"//.*", "", file.read_text())
            used = first_segments(text, "crate") + first_segments(text, "::".join(["super"] * len(path)))
            graph[path[0]] |= {owners[name] for name in used if name in owners} - {path[0]}
    return graph


def main() -> None:
    crates = sorted(src for src in Path().glob("*/src") if src.parent.name != "tests")
    if not crates:
        sys.exit("no crates here: run this from the project's root")
    cycles = []
    for src in crates:
        try:
            TopologicalSorter(dependencies(src)).prepare()
        except CycleError as error:
            cycles.append(f"{src} has a cycle of modules: {' -> '.join(reversed(error.args[1]))}")
    sys.exit("\n".join(cycles) or None)


if __name__ == "__main__":
    main()
