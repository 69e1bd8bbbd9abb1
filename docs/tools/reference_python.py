"""The reference page of the names in `hushtune.__all__`, from their source."""

import ast
from typing import Any

from reference_text import (
    find_definition,
    format_docstring,
    format_line,
    format_table,
    read_attribute_docstrings,
)

import hushtune

LINE_LENGTH = 100
INTRODUCTION = """\
# Python names

These are the names that `import hushtune` offers. Everything else in the package is internal, and may change.
[Run from Python](../how-to/python.md) has examples."""


def format_signature(function: ast.FunctionDef, name: str) -> str:
    """Return a function's signature as it stands in the source, in a code block."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults

    def spell(argument: ast.arg, default: ast.expr | None) -> str:
        return f"{ast.unparse(argument)} = {ast.unparse(default)}" if default else ast.unparse(argument)

    parts = [spell(*pair) for pair in zip(positional, defaults, strict=True) if pair[0].arg != "self"]
    if arguments.vararg:
        parts.append(f"*{ast.unparse(arguments.vararg)}")
    elif arguments.kwonlyargs:
        parts.append("*")
    parts += [spell(*pair) for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    if arguments.kwarg:
        parts.append(f"**{ast.unparse(arguments.kwarg)}")
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    signature = f"{name}({', '.join(parts)}){result}"
    if len(signature) > LINE_LENGTH:
        signature = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```text\n{signature}\n```"


def format_class(name: str, value: type) -> list[str]:
    """Return the blocks that describe a class, its fields and its public methods."""
    definition = find_definition(value)
    blocks = [format_docstring(ast.get_docstring(definition))]
    meanings = read_attribute_docstrings(value)
    rows = []
    methods = []
    for node in definition.body:
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_"):
            field = ast.unparse(node.target)
            meaning = format_line(meanings[field]) if field in meanings else ""
            rows.append([f"`{field}`", f"`{ast.unparse(node.annotation)}`", meaning])
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            docstring = ast.get_docstring(node)
            if node.returns and any("property" in ast.unparse(each) for each in node.decorator_list):
                meaning = format_line(docstring) if docstring else ""
                rows.append([f"`{node.name}`", f"`{ast.unparse(node.returns)}`", meaning])
            else:
                methods += [format_signature(node, f"{name}.{node.name}"), format_docstring(docstring)]
    if rows:
        blocks.append(format_table(["Attribute", "Type", "Meaning"], rows))
    return blocks + methods


def format_name(name: str, value: Any) -> str:
    """Return the section of one public function or class."""
    if isinstance(value, type):
        blocks = format_class(name, value)
    else:
        definition = find_definition(value)
        signature = format_signature(definition, f"hushtune.{name}")
        blocks = [signature, format_docstring(ast.get_docstring(definition))]
    return "\n\n".join([f"### hushtune.{name}", *blocks])


def render_python_page() -> str:
    """Return the text of docs/reference/python.md."""
    groups: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors": []}
    for name in sorted(hushtune.__all__):
        value = getattr(hushtune, name)
        if not isinstance(value, type):
            group = "Functions"
        elif issubclass(value, Exception):
            group = "Errors"
        else:
            group = "Classes"
        groups[group].append(format_name(name, value))
    blocks = [INTRODUCTION]
    for title, sections in groups.items():
        blocks += [f"## {title}", *sections]
    return "\n\n".join(blocks) + "\n"
