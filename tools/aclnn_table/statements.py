"""Compiles the body of a row, for one of its APIs."""

import re

from .expressions import Expressions, call, constant
from .macros import arguments_of, expand, substitute_lines
from .nodes import Node
from .rows import Api, Table
from .text import Line, TableError, closing, split

PROMOTIONS = ["common", "float", "same", "exact"]  # in the interpreter's order
MOST_NAMES = 190  # that its scope holds, beside T and index
INVALID = "ACLNN_ERR_PARAM_INVALID"


def clause(line: Line) -> tuple[str, list[Line]]:
    """What lies between the keyword and the colon, and what the line governs."""
    head, *rest = split(line.text, ":")
    if not rest:
        raise TableError("expected a colon")
    inline = ":".join(rest)
    return head.partition(" ")[2], [Line(line.where, inline)] if inline else line.block


class Body:
    def __init__(self, api: Api, table: Table, functions: dict[str, int]) -> None:
        self.table = table
        labels = {p.result: p.label for p in api.parameters}
        labels |= {p.name: p.label for p in api.parameters}
        self.expressions = Expressions(functions, table.macros, labels)
        self.bound = self.expressions.bound
        self.bound |= {"T", "index", *labels, *api.row.parameters()}
        self.tree = self.block(api.row.body)
        if unknown := self.expressions.read - self.bound:
            raise api.line.error(f"nothing is called {', '.join(sorted(unknown))}")
        if len(self.bound) > MOST_NAMES:
            raise api.line.error(f"the row has more than {MOST_NAMES} names")

    def block(self, lines: list[Line]) -> Node:
        nodes, rest = [], list(lines)
        while rest:
            line = rest.pop(0)
            try:
                nodes.append(self.statement(line, rest))
            except TableError as error:
                raise (error if ".txt:" in str(error) else line.error(str(error))) from None
        return Node("BLOCK", tuple(nodes))

    def statement(self, line: Line, following: list[Line]) -> Node:
        keyword, _, rest = line.text.partition(" ")
        if keyword == "if" and not rest.startswith("="):
            return self.branch(line, following)
        if keyword in {"for", "match"}:
            return (self.loop if keyword == "for" else self.match)(*clause(line))
        if line.block:
            raise TableError("nothing may be indented under this")
        simple = {
            "let": lambda: self.binding("LET", *rest.split("=", 1)),
            "append": lambda: self.binding("APPEND", *rest.split(",", 1)),
            "require": lambda: self.requirement(*split(rest, ",")),
            "refuse": lambda: self.requirement("False", *split(rest, ",")),
            "promote": lambda: self.promotion(rest),
            "use": lambda: self.use(rest),
            "optional": lambda: self.optional(rest.split()),
            "return": lambda: Node("RETURN"),
        }
        try:
            return simple[keyword]() if keyword in simple else self.formula(line.text)
        except TypeError:
            raise TableError(f"this is not the form of `{keyword}`") from None

    def branch(self, line: Line, following: list[Line]) -> Node:
        condition, lines = clause(line)
        otherwise = Node("BLOCK")
        if following and following[0].text.startswith("elif "):
            otherwise = self.branch(following.pop(0), following)
        elif following and following[0].text.startswith("else:"):
            otherwise = self.block(clause(following.pop(0))[1])
        return Node("BRANCH", (self.expressions.of_text(condition), self.block(lines), otherwise))

    def loop(self, head: str, lines: list[Line]) -> Node:
        name, _, items = head.partition(" in ")
        self.bound.add(name)
        return Node("FOR", (self.expressions.of_text(items), self.block(lines)), name)

    def match(self, subject: str, lines: list[Line]) -> Node:
        cases = [clause(line) for line in lines]
        *others, last = [value.strip('"') for values, _ in cases for value in split(values, ",")]
        choices = f"{', '.join(others)} or {last}" if others else last
        message = f"{{name({subject})}} is {{{subject}}}, but must be {choices}"
        node = self.requirement("False", f'"{message}"')
        for values, block in reversed(cases):
            test = call("in", *map(self.expressions.of_text, (subject, f"[{values}]")))
            node = Node("BRANCH", (test, self.block(block), node))
        return node

    def binding(self, code: str, name: str, value: str) -> Node:
        self.bound.add(name.strip())
        return Node(code, (self.expressions.of_text(value),), name.strip())

    def optional(self, names: list[str]) -> Node:
        self.bound.update(names)
        return Node("BLOCK")

    def requirement(self, condition: str, message: str, status: str = INVALID) -> Node:
        pieces = re.split(r"\{(.*?)\}", message[1:-1])
        parts = [
            self.expressions.of_text(piece) if index % 2 else constant(piece)
            for index, piece in enumerate(pieces)
            if piece
        ]
        return Node("REQUIRE", (self.expressions.of_text(condition), *parts), number=status)

    def promotion(self, text: str) -> Node:
        rule, _, names = text.partition(" ")
        voters, _, others = names.partition("/")
        if rule not in PROMOTIONS:
            raise TableError(f"the rule must be one of {', '.join(PROMOTIONS)}")
        nodes = [self.expressions.name(name) for name in voters.split()]
        nodes += [Node("NAME", (), self.expressions.name(name).text, 1) for name in others.split()]
        return Node("PROMOTE", tuple(nodes), number=PROMOTIONS.index(rule))

    def use(self, text: str) -> Node:
        if text in self.table.apis:
            row = self.table.apis[text].row
            self.bound.update(row.parameters())
            return self.block(row.body)
        name, _, arguments = text.removesuffix(")").partition("(")
        if name not in self.table.macros:
            raise TableError(f"{name} is not defined")
        macro = self.table.macros[name]
        return self.block(substitute_lines(macro.block, arguments_of(name, macro, arguments)))

    def fill_holes(self, text: str, holes: dict[str, str]) -> str:
        """Puts a variable in the place of each {expression}."""
        while (start := text.find("{")) >= 0:
            end = closing(text, start)
            # A macro's argument may have put one hole into another.
            source = text[start + 1 : end].translate(str.maketrans("{}", "()", "$"))
            variable = holes.setdefault(source, f"hole{len(holes)}_")
            text = f"{text[:start]}${variable}{text[end + 1 :]}"
        return text

    def formula(self, text: str) -> Node:
        """Its results get new names, since the notation lets none be both read and defined."""
        match = re.fullmatch(r"([\w, ]+?) = (.*)", text)
        if not match:
            raise TableError("expected a statement")
        results = [name for name in split(match[1], ",") if name != "_"]
        shared: list[str] = []
        calls = expand(re.sub(r"\$(\w+)", r"{\1}", match[2]), self.table.macros, shared)
        targets = re.sub(r"\b(?!_\b)\w+", r"\g<0>_", match[1])
        holes: dict[str, str] = {}
        text = self.fill_holes("; ".join([*shared, f"{targets} = {calls}"]), holes)

        words = re.findall(r"(?<![\w$.])[A-Za-z]\w*\b(?![(.])", re.sub(r"<[^>]*>", "", text))
        operands = [word for word in dict.fromkeys(words) if word[-1] != "_" and word != "inf"]
        self.bound |= set(results)
        terms = [Node("OPERAND", (self.expressions.name(name),), name) for name in operands]
        terms += [Node("HOLE", (self.expressions.of_text(s),), name) for s, name in holes.items()]
        terms += [Node("RESULT", (Node("NAME", text=name),), f"{name}_") for name in results]
        return Node("FORMULA", tuple(terms), text)
