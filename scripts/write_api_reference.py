"""Generate docs/api.md from the signatures and docstrings of the names in `evocell.__all__`.

Run it with `make docs`. A test fails while the page is out of date.
"""

from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
_INTRODUCTION = """\
# Python API reference

Every name below is an attribute of `evocell`. This page is generated from the docstrings by
`make docs`. A parameter typed `Unpack[...Keywords]` accepts the keywords listed under that class.
"""
_MAX_SIGNATURE_WIDTH = 100


def render_reference() -> str:
    """Return the page's Markdown: the functions, then the classes."""
    package = griffe.load(
        "evocell",
        search_paths=[ROOT / "src"],
        docstring_parser="google",
        # Otherwise each line of a "Returns" section is an item of its own.
        docstring_options={"returns_multiple_items": False},
    )
    names = [str(name) for name in package.exports if not str(name).startswith("_")]
    members = [package[name].final_target for name in sorted(names, key=str.lower)]
    blocks = [_INTRODUCTION.rstrip()]
    for title, kind in (("Functions", griffe.Kind.FUNCTION), ("Classes", griffe.Kind.CLASS)):
        selected = [member for member in members if member.kind is kind]
        links = ", ".join(f"[`{member.name}`](#{member.name.lower()})" for member in selected)
        blocks += [f"## {title}", links]
        for member in selected:
            blocks.append(f"### {member.name}")
            blocks += render_function(member) if member.is_function else render_class(member)
    return "\n\n".join(blocks) + "\n"


def render_function(function: griffe.Function) -> Iterator[str]:
    signature = format_signature(function)
    if len(signature) > _MAX_SIGNATURE_WIDTH:
        signature = format_signature(function, indent="\n    ")
    yield f"```py\n{signature}\n```"
    yield from render_docstring(function)


def render_class(cls: griffe.Class) -> Iterator[str]:
    """Yield the docstring, then the fields that it does not list, properties and methods."""
    yield from render_docstring(cls)
    listed_names = {
        attribute.name
        for section in (cls.docstring.parsed if cls.docstring else ())
        if section.kind is griffe.DocstringSectionKind.attributes
        for attribute in section.value
    }
    items = []
    for name, member in cls.all_members.items():
        if name.startswith("_") or name in listed_names:
            continue
        summary = join_lines(member.docstring.value.split("\n\n")[0]) if member.docstring else ""
        if member.is_function:
            declaration = format_signature(member)
        elif member.is_attribute and member.annotation:
            declaration = f"{name}: {member.annotation}"
        else:
            continue
        items.append(f"- `{declaration}`: {summary}".removesuffix(": "))
    if items:
        yield "Members:"
        yield "\n".join(items)


def render_docstring(member: griffe.Object) -> Iterator[str]:
    for section in member.docstring.parsed if member.docstring else ():
        if isinstance(section.value, str):
            yield section.value
            continue
        items = []
        for item in section.value:
            label = getattr(item, "name", "") or item.annotation
            description = join_lines(item.description)
            items.append(f"- `{label}`: {description}" if label else f"- {description}")
        yield f"{section.kind.value.capitalize()}:"
        yield "\n".join(items)


def format_signature(function: griffe.Function, indent: str = "") -> str:
    """Return the signature without `self`; with an `indent`, one parameter to a line."""
    parts = []
    prefixes = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        is_keyword_only = parameter.kind is griffe.ParameterKind.keyword_only
        if is_keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        prefix = prefixes.get(parameter.kind, "")
        default = "" if prefix or parameter.default is None else f" = {parameter.default}"
        parts.append(f"{prefix}{parameter.name}: {parameter.annotation}{default}")
    parameters = indent + f",{indent}".join(parts) + ",\n" if indent else ", ".join(parts)
    return f"{function.name}({parameters}) -> {function.returns}"


def join_lines(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(render_reference(), encoding="utf-8")
