"""The manual, as far as tests read it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages() -> list[Path]:
    folders = ["docs", "examples", "charts", "deploy"]
    return sorted(
        [*ROOT.glob("*.md"), ROOT / "fuzz/README.md", *(p for f in folders for p in (ROOT / f).rglob("*.md"))]
    )


def blocks(page: Path, language: str) -> list[str]:
    return [text for name, text in _FENCED.findall(page.read_text()) if name == language]


def commands(page: Path) -> list[str]:
    """The lines of its shell blocks."""
    return [line for block in blocks(page, "sh") for line in block.splitlines()]


def links(page: Path) -> list[str]:
    """Where its links and images lead, within the repository."""
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", page.read_text()))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if not re.match(r"\w+:", target)]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    found: set[str] = set()
    for heading in re.findall(r"^#+ (.*)$", _FENCED.sub("", page.read_text()), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(next(name for name in (anchor, *(f"{anchor}-{n}" for n in range(1, 99))) if name not in found))
    return found
