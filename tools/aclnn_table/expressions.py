"""Compiles a row's expressions, which are a part of Python's."""

import ast
import math
from dataclasses import dataclass, field

from .macros import expand
from .nodes import Node
from .rows import Macro
from .text import TableError

DTYPES = """bool int4 int8 int16 int32 int64 uint4 uint8 uint16 uint32 uint64 float16 bfloat16
    float32 float64 complex64 complex128 float8_e4m3fn float8_e5m2 float8_e8m0 float4_e2m1
    float4_e1m2 hifloat8""".split()  # noqa: SIM905
NOTHING = Node("NAME", text="nothing")


def call(function: str, *arguments: Node) -> Node:
    return Node("CALL", arguments, number=function)


def constant(value: object) -> Node:
    if value is None:
        return NOTHING
    if isinstance(value, str):
        return Node("TEXT", text=value)
    if isinstance(value, float):
        return Node("REAL", number=value)
    if not isinstance(value, int):
        raise TableError(f"{value!r} is not supported")
    if abs(value) < 2**31:
        return Node("INT", number=int(value))
    high, low = divmod(value, 2**30)
    return call("add", call("mult", constant(high), constant(2**30)), constant(low))


def negation(node: Node) -> Node:
    return Node("CHOICE", (node, constant(0), constant(1)))


def comparison(operator: ast.cmpop, left: Node, right: Node) -> Node:
    match operator:
        case ast.Gt():
            return call("lt", right, left)
        case ast.GtE():
            return call("lte", right, left)
        case ast.Is():
            return call("eq", left, right)
        case ast.NotEq() | ast.IsNot():
            return negation(call("eq", left, right))
        case ast.NotIn():
            return negation(call("in", left, right))
    return call(type(operator).__name__.lower(), left, right)


CONSTANTS = {name: call("as_dtype", Node("INT", number=f"DG_{name.upper()}")) for name in DTYPES}
CONSTANTS |= {"inf": constant(math.inf), "pi": constant(math.pi)}


@dataclass
class Expressions:
    """Those of one API."""

    functions: dict[str, int]  # the interpreter's, each with its number of arguments
    macros: dict[str, Macro]
    labels: dict[str, str]  # the header's names for the row's
    read: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)

    def parse(self, text: str) -> ast.expr:
        try:
            return ast.parse(expand(text.strip(), self.macros, []), mode="eval").body
        except SyntaxError as error:
            raise TableError(f'"{text}": {error.msg}') from None

    def of_text(self, text: str) -> Node:
        return self.of(self.parse(text))

    def name(self, name: str) -> Node:
        if name == "None":  # a macro's argument
            return constant(None)
        self.read.add(name)
        return Node("NAME", text=name)

    def function(self, name: str, arguments: list[ast.expr]) -> Node:
        if name == "name":
            text = ast.unparse(arguments[0])
            return constant(self.labels.get(text, text))
        nodes = [self.of(argument) for argument in arguments]
        if name == "range":
            nodes = [constant(0)] * (len(nodes) == 1) + nodes + [constant(1)] * (len(nodes) < 3)
        if self.functions.get(name) != len(nodes):
            raise TableError(f"there is no function {name} of {len(nodes)} arguments")
        return call(name, *nodes)

    def comprehension(self, item: ast.expr, source: ast.comprehension) -> Node:
        name = ast.unparse(source.target)
        self.bound.add(name)
        condition = self.of(source.ifs[0]) if source.ifs else constant(1)
        return Node("COMPREHENSION", (self.of(source.iter), condition, self.of(item)), name)

    def of(self, tree: ast.expr | None) -> Node:
        match tree:
            case None:
                return NOTHING
            case ast.Constant(value):
                return constant(value)
            case ast.Name(name):
                is_constant = name in CONSTANTS and name not in self.labels
                return CONSTANTS[name] if is_constant else self.name(name)
            case ast.List(items) | ast.Tuple(items):
                return Node("LIST", tuple(map(self.of, items)))
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
                return constant(-value)
            case ast.UnaryOp(ast.USub(), operand):
                return call("mult", constant(-1), self.of(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return negation(self.of(operand))
            case ast.BinOp(left, ast.Mod(), right):
                a, b = self.of(left), self.of(right)
                return call("sub", a, call("mult", call("floordiv", a, b), b))
            case ast.BinOp(left, operator, right):
                return self.function(type(operator).__name__.lower(), [left, right])
            case ast.BoolOp(logic, operands):
                return Node(type(logic).__name__.upper(), tuple(map(self.of, operands)))
            case ast.Compare(left, operators, others):
                nodes = [self.of(operand) for operand in (left, *others)]
                tests = tuple(map(comparison, operators, nodes, nodes[1:]))
                return Node("AND", tests) if len(tests) > 1 else tests[0]
            case ast.IfExp(condition, first, second):
                return Node("CHOICE", tuple(map(self.of, (condition, first, second))))
            case ast.Subscript(items, ast.Slice(start, stop, None)):
                return call("slice", self.of(items), self.of(start), self.of(stop))
            case ast.Subscript(items, index):
                return call("item", self.of(items), self.of(index))
            case ast.ListComp(item, [source]) if len(source.ifs) < 2:
                return self.comprehension(item, source)
            case ast.Call(ast.Name(name), arguments, []):
                return self.function(name, arguments)
        raise TableError(f'"{ast.unparse(tree)}" is not supported')
