"""Fails if a language's suite lacks a test that is named after a row of docs/scenarios.md."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# For each language: its test files, and what finds the name of each test.
SUITES = {
    "Rust": ("tests/rust/**/*.rs", r"#\[test\]\s*fn (\w+)"),
    "Python": ("tests/python/test_*.py", r"def test_(\w+)"),
    "Kotlin": ("tests/kotlin/src/*.kt", r"@Test\s+(?:@.*\s+)*fun (\w+)"),
    "Swift": ("tests/swift/suite/Tests/*.swift", r"func test_([a-zA-Z]+)"),
}
LANGUAGES = {"In every language": list(SUITES), "In the core, and from Python": ["Python"]}


def squashed(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower().replace("c++", "cpp"))


def tests(language: str) -> set[str]:
    files, pattern = SUITES[language]
    return {squashed(name) for file in ROOT.glob(files) for name in re.findall(pattern, file.read_text("utf-8"))}


def main() -> int:
    page = (ROOT / "docs/scenarios.md").read_text("utf-8")
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", page, re.MULTILINE))
    faults = []
    for heading, languages in LANGUAGES.items():
        rows = re.findall(r"^\| (.+?) \|", sections[heading], re.MULTILINE)[1:]
        faults += [] if rows else [f"there are no rows under `{heading}`"]
        for language in languages:
            known = tests(language)
            faults += [f"{language} has no test for `{row}`" for row in rows if squashed(row) not in known]
    print("\n".join(faults) or "every scenario has its tests")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
