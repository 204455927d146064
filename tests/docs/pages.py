"""Reads the pages of the manual, and the examples in their fenced blocks."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

# The name under which a program is saved, for the shell block that builds it.
SOURCE_FILES = {"c": "example.c", "go": "example.go", "rust": "example.rs"}
TAGS = {"sh": {"gpu", "manual"}, "python": {"gpu", "torch"}, "c": {"gpu"}, "go": set(), "rust": set()}


@dataclass
class Example:
    page: Path
    line: int
    language: str
    tags: set[str]
    code: str
    files: dict[str, str] = field(default_factory=dict)
    output: str | None = None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def examples_of(page):
    """A program and the shell block right after it are one example. An `output` block belongs to the one before."""
    text = page.read_text()
    examples = []
    previous_end = 0
    for block in FENCE.finditer(text):
        language, *tags = block[1].split() or [""]
        example = Example(page, text.count("\n", 0, block.start()) + 1, language, set(tags), block[2])
        adjacent = examples and not text[previous_end : block.start()].strip()
        previous_end = block.end()
        if language == "text":
            continue
        if language == "output" and adjacent:
            examples[-1].output = example.code
            continue
        if language not in TAGS or not example.tags <= TAGS[language]:
            raise ValueError(f"{example}: cannot run a block marked '{block[1]}'; see tests/docs/README.md")
        if language == "sh" and adjacent and examples[-1].language in SOURCE_FILES:
            program = examples.pop()
            example.files[SOURCE_FILES[program.language]] = program.code
            example.tags |= program.tags
        examples.append(example)
    return examples


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
