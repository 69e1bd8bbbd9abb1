"""Reading docstrings from the source, and writing them as Markdown."""

import ast
import inspect
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

UNDOCUMENTED = "**Undocumented.**"
"""Stands in a page for a missing description. The tests fail on it."""


@cache
def _parse_module(name: str) -> ast.Module:
    """Return the syntax tree of an imported module."""
    return ast.parse(inspect.getsource(sys.modules[name]))


def find_definition(value: Any) -> Any:
    """Return the syntax tree of a module-level function or class."""
    body = _parse_module(value.__module__).body
    return next(node for node in reversed(body) if getattr(node, "name", None) == value.__name__)


def read_attribute_docstrings(owner: type) -> dict[str, str]:
    """Return the docstrings that follow a class's fields, with those that it inherits from hushtune."""
    docstrings = {}
    for base in reversed(owner.__mro__):
        if not base.__module__.startswith("hushtune"):
            continue
        for field, following in pairwise(find_definition(base).body):
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            if isinstance(field, ast.AnnAssign) and is_text:
                docstrings[ast.unparse(field.target)] = following.value.value
    return docstrings


def format_line(text: str | None) -> str:
    """Return a description on one line, with what Markdown would take for HTML escaped."""
    if not text:
        return UNDOCUMENTED
    parts = " ".join(text.split()).split("`")
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join("---" for _ in header))
    return "\n".join(f"| {line} |" for line in lines)


def format_docstring(docstring: str | None) -> str:
    """Return a docstring as Markdown, with its `Args:`, `Returns:` and `Raises:` sections under labels."""
    if not docstring:
        return UNDOCUMENTED
    text, *sections = re.split(r"(?m)^(Args|Attributes|Returns|Raises):\s*?\n", inspect.cleandoc(docstring))
    blocks = [format_line(paragraph) for paragraph in text.strip().split("\n\n")]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Returns":
            blocks.append(f"**Returns:** {format_line(body)}")
            continue
        names_and_texts = re.split(r"(?m)^ {4}([\w*., ]*?[\w]): ", body)[1:]
        entries = zip(names_and_texts[::2], names_and_texts[1::2], strict=True)
        items = "\n".join(f"- `{name}`: {format_line(meaning)}" for name, meaning in entries)
        blocks += [f"**{'Arguments' if title == 'Args' else title}:**", items or format_line(body)]
    return "\n\n".join(blocks)
