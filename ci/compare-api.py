"""Compares Rust's, Kotlin's or Swift's public interface with its snapshot. Each has one declaration on a line."""

import argparse
import dataclasses
import re
import sys
from pathlib import Path

# Rust has no optional arguments, so its `fn` lines never match, and must stay as they are.
_FUNCTION = re.compile(r"(?![^(]*\bfn )(?P<head>[^(]*\b(?:fun|func|init)\b[^(]*)\((?P<rest>.*)")
# An arrow's `>` closes no bracket.
_TOKEN = re.compile(r'"[^"]*"|->|.')


@dataclasses.dataclass(frozen=True)
class Function:
    head: str
    parameters: list[str]
    tail: str


def parse_function(line: str) -> Function | None:
    if not (match := _FUNCTION.fullmatch(line)):
        return None
    parameters = [""]
    depth = 0
    for token in _TOKEN.finditer(match["rest"]):
        if depth == 0 and token[0] == ")":
            named = [parameter.strip() for parameter in parameters if parameter]
            return Function(match["head"], named, match["rest"][token.end() :])
        if depth == 0 and token[0] == ",":
            parameters.append("")
            continue
        if token[0] in "([<":
            depth += 1
        elif token[0] in ")]>":
            depth -= 1
        parameters[-1] += token[0]
    return None


def takes_the_same_calls(new: Function, old: Function) -> bool:
    """A parameter may gain a default, and optional ones may be added."""
    if (new.head, new.tail) != (old.head, old.tail):
        return False
    is_kotlin = ": kotlin " in old.head
    unmatched = list(old.parameters)
    for parameter in new.parameters:
        if unmatched and unmatched[0] in (parameter, parameter.partition(" = ")[0]):
            del unmatched[0]
        elif " = " not in parameter:
            return False
        elif is_kotlin and unmatched:
            # Kotlin's arguments may go by position.
            return False
        elif is_kotlin and old.parameters and "->" in old.parameters[-1]:
            # A trailing lambda would go to the new parameter.
            return False
    return not unmatched


def broken(kept: set[str], current: set[str]) -> list[str]:
    """The lines of the snapshot that no longer hold. Java has no optional arguments, so its lines must stay."""
    functions = [function for line in current if (function := parse_function(line))]
    found = []
    for line in sorted(kept - current):
        old = parse_function(line)
        if old is None or not any(takes_the_same_calls(new, old) for new in functions):
            found.append(line)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("current", type=Path)
    parser.add_argument("--update", action="store_true", help="record additions in the snapshot")
    options = parser.parse_args()
    kept = set(options.snapshot.read_text().splitlines())
    current = set(options.current.read_text().splitlines())
    if lost := broken(kept, current):
        sys.exit("\n".join([f"these lines of {options.snapshot} were removed or changed, so put them back:", *lost]))
    if options.update:
        options.snapshot.write_text(options.current.read_text())
    elif added := sorted(current - kept):
        sys.exit("\n".join(["these are compatible additions, so record them with ci/update-api:", *added]))


if __name__ == "__main__":
    main()
