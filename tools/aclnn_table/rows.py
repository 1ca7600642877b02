"""Reads the table: each API's signature, and the lines that say what it does."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from .text import Line, TableError, closing, read_lines, split

# For each kind of parameter: its C type, and what the interpreter makes of it.
KINDS = {
    "tensor": ("const aclTensor *", "TENSOR"),
    "list": ("const aclTensorList *", "LIST"),
    "scalar": ("const aclScalar *", "SCALAR"),
    "scalars": ("const aclScalarList *", "SCALARS"),
    "ints": ("const aclIntArray *", "INTS"),
    "floats": ("const aclFloatArray *", "FLOATS"),
    "bools": ("const aclBoolArray *", "BOOLS"),
    "string": ("const char *", "STRING"),
    "int": ("int64_t ", "INT"),
    "int32": ("int32_t ", "INT"),
    "int8": ("int8_t ", "INT"),
    "uint64": ("uint64_t ", "INT"),
    "bool": ("bool ", "INT"),
    "double": ("double ", "REAL"),
    "float": ("float ", "REAL"),
    "dtype": ("aclDataType ", "DTYPE"),
}


@dataclass(frozen=True)
class Parameter:
    label: str  # in the header
    name: str  # in the row
    kind: str
    is_optional: bool
    is_const: bool  # though it is an output
    result: str = ""  # the name whose last value is written to it

    def c_type(self) -> str:
        c_type = KINDS[self.kind][0]
        return c_type.removeprefix("const ") if self.result and not self.is_const else c_type


@dataclass
class Row:
    """What the APIs of adjacent signatures share."""

    family: str
    about: str = ""
    call: str = ""
    declarations: list[str] = field(default_factory=list)
    body: list[Line] = field(default_factory=list)
    apis: list["Api"] = field(default_factory=list)

    def parameters(self) -> dict[str, Parameter]:
        """Those of any of its APIs, in the order in which they first appear."""
        return {p.name: p for api in self.apis for p in api.parameters}


@dataclass
class Api:
    name: str
    line: Line
    row: Row
    parameters: list[Parameter]
    outputs: list[str]  # labels, in the order of the signature's arrow
    headers: list[str]
    is_foreach: bool
    base: str = ""  # the API whose in-place form it is


@dataclass
class Macro:
    parameters: list[str]
    text: str
    block: list[Line]


@dataclass
class Table:
    apis: dict[str, Api] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    macros: dict[str, Macro] = field(default_factory=dict)


def read_parameter(line: Line, text: str, results: dict[str, str]) -> Parameter:
    match = re.fullmatch(r"(const )?(?:(\w+) )?(\w+)(?::(\w+))?(\?)?", text)
    if not match or (match[2] or "tensor") not in KINDS:
        raise line.error(f'"{text}" is no parameter')
    const, kind, label, name, optional = match.groups()
    result = (results[label] or name or label) if label in results else ""
    return Parameter(label, name or label, kind or "tensor", bool(optional), bool(const), result)


def in_place_form(api: Api, name: str) -> Api:
    """The first parameter takes the place of the first output."""
    first, *others = api.parameters
    out = next(p for p in others if p.label == api.outputs[0])
    first = replace(first, label=f"{first.label}Ref", result=out.result, is_const=True)
    return replace(
        api,
        name=name or api.name.replace("aclnn", "aclnnInplace"),
        parameters=[first, *(p for p in others if p != out)],
        outputs=[first.label, *api.outputs[1:]],
        base=api.name,
    )


def header_of(name: str) -> str:
    words = re.sub(r"^aclnn(Inplace)?", "", name)
    return re.sub(r"(?<=.)([A-Z])", r"_\1", words).lower()


def read_signature(line: Line, row: Row) -> list[Api]:
    opening = line.text.index("(")
    name, end = line.text[:opening], closing(line.text, opening)
    arrow, _, flag_text = line.text[end + 1 :].partition("|")
    results = dict(text.partition(":")[::2] for text in split(arrow.replace("->", ""), ","))
    flags = dict(text.partition("=")[::2] for text in flag_text.split())
    texts = split(line.text[opening + 1 : end], ",")
    parameters = [read_parameter(line, text, results) for text in texts]

    if unknown := flags.keys() - {"header", "inplace", "foreach"}:
        raise line.error(f"unknown flag {unknown.pop()}")
    if not results or results.keys() - {p.label for p in parameters}:
        raise line.error("the outputs after -> must be parameters")
    headers = flags.get("header", header_of(name)).split(",")
    api = Api(name, line, row, parameters, list(results), headers, "foreach" in flags)
    return [api, in_place_form(api, flags["inplace"])] if "inplace" in flags else [api]


def read_body(row: Row, block: list[Line]) -> None:
    for line in block:
        keyword, _, rest = line.text.partition(" ")
        if keyword == "about":
            row.about = f"{row.about} {rest}".strip()
        elif keyword == "call":
            row.call = rest
        elif keyword == "declare":
            row.declarations.append(rest)
        else:
            row.body.append(line)


def read_macro(line: Line, table: Table) -> None:
    match = re.fullmatch(r"define (\w+)\(([^)]*)\)(?::| = (.*))", line.text)
    if not match or match[1] in table.macros:
        raise line.error("expected a new `define name(a, b) = ...` or `define name(a, b):`")
    table.macros[match[1]] = Macro(split(match[2], ","), match[3] or "", line.block)


def read_file(path: Path, table: Table) -> None:
    row = Row("")
    for line in read_lines(path):
        if line.text.startswith("family "):
            row = Row(line.text.removeprefix("family "))
        elif line.text.startswith("define "):
            read_macro(line, table)
        elif re.match(r"aclnn\w+\(", line.text) and row.family:
            row.apis += read_signature(line, row)
            if line.block:
                read_body(row, line.block)
                table.rows.append(row)
                row = Row(row.family)
        else:
            raise line.error("expected `family`, `define` or, in a family, a signature")
    if row.apis:
        raise row.apis[-1].line.error("the row has no body")


def read_table(folder: Path) -> Table:
    table = Table()
    for path in sorted(folder.glob("*.txt")):
        read_file(path, table)
    for api in (api for row in table.rows for api in row.apis):
        if (other := table.apis.setdefault(api.name, api)) is not api:
            raise TableError(f"{api.line.where}: {api.name} is also at {other.line.where}")
    return table
