"""What is made of the table: headers, C, and signatures for the tests."""

import json
import textwrap
from collections.abc import Iterable
from dataclasses import asdict

from .chips import CHIPS, Rules, TensorRule
from .nodes import Pools, index_in
from .rows import KINDS, Api, Parameter, Row, Table
from .statements import Body

NOTICE = "Generated from Dougong's table of aclnn APIs."


def wrap(text: str) -> str:
    return textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def first_phase(api: Api) -> str:
    parameters = [f"{p.c_type()}{p.label}" for p in api.parameters]
    parameters += ["uint64_t *workspaceSize", "aclOpExecutor **executor"]
    return f"aclnnStatus {api.name}GetWorkspaceSize({', '.join(parameters)})"


# ---- Headers ----


def declaration(api: Api) -> str:
    second = "void *workspace, uint64_t workspaceSize, aclOpExecutor *executor, aclrtStream stream"
    about = api.row.about.replace("`", "").replace("*/", "* /")
    lines = [f"/* {about} */"] if about and not api.base else []
    lines += [f"ACL_API {first_phase(api)};", f"ACL_API aclnnStatus {api.name}({second});"]
    if api is api.row.apis[0]:
        lines += [f"ACL_API {text};" for text in api.row.declarations]
    if len(api.headers) > 1:  # a program may include them all
        guard = f"DOUGONG_DECLARES_{api.name}"
        lines = [f"#ifndef {guard}", f"#define {guard}", *lines, "#endif"]
    return "\n".join(map(wrap, lines))


def header(name: str, apis: list[Api]) -> str:
    guard = f"DOUGONG_ACLNNOP_{name.upper()}_H"
    # CANN's examples fill a bool array from a std::array, which they leave to the header.
    takes_bools = any(p.kind == "bools" for api in apis for p in api.parameters)
    parts = [
        f"/* {NOTICE} */\n#ifndef {guard}\n#define {guard}",
        '#include "aclnn/aclnn_base.h"',
        "#ifdef __cplusplus\n" + "#include <array>\n" * takes_bools + 'extern "C" {\n#endif',
        *map(declaration, apis),
        "#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n\n".join(parts)


def headers(table: Table) -> dict[str, str]:
    members: dict[str, list[Api]] = {}
    for api in table.apis.values():
        for name in api.headers:
            members.setdefault(name, []).append(api)
    return {f"aclnnop/aclnn_{name}.h": header(name, apis) for name, apis in members.items()}


def forwarding_headers(paths: Iterable[str]) -> dict[str, str]:
    """CANN has each header in level2/ as well."""
    names = [path.rpartition("/")[2] for path in paths]
    return {f"aclnnop/level2/{name}": f'#include "../{name}"\n' for name in names}


def calls_header(table: Table) -> str:
    """The prototypes of the C functions that rows call."""
    lines = [f"/* {NOTICE} */", "#ifndef ACL_CALLS_H\n#define ACL_CALLS_H", '#include "plan.h"']
    for row in (row for row in table.rows if row.call):
        parameters = [f"{KINDS[p.kind][0]}{name}" for name, p in row.parameters().items()]
        lines.append(wrap(f"void {row.call}(struct plan *plan, {', '.join(parameters)});"))
    return "\n".join([*lines, "#endif\n"])


# ---- table.c ----


def argument(parameter: Parameter) -> str:
    kind = KINDS[parameter.kind][1]
    member = {"INT": "i = (int64_t)", "DTYPE": "i = ", "REAL": "f = "}.get(kind, "pointer = ")
    return f"{{.{member}{parameter.label}}}"


def entry_points(api: Api, record: str) -> str:
    lines = [f"static const struct api api = {record};"]
    lines.append(f"union argument arguments[] = {{{', '.join(map(argument, api.parameters))}}};")
    if not api.row.call:
        lines.append("return first_phase(__func__, &api, arguments, workspaceSize, executor);")
    else:
        labels = {p.name: p.label for p in api.parameters}
        passed = ", ".join(labels.get(name, "0") for name in api.row.parameters())
        checks = [*lines, "interpret(&plan, &api, arguments);"] if api.row.body else []
        lines = ["struct plan plan;", "plan_begin(&plan, __func__);", *checks]
        lines.append(f"{api.row.call}(&plan, {passed});")
        lines.append("return plan_end(&plan, workspaceSize, executor);")
    return "\n    ".join([f"{first_phase(api)}\n{{", *lines]) + f"\n}}\nSECOND_PHASE({api.name})"


def parameter_record(parameter: Parameter, row: Row, pools: Pools) -> str:
    names = parameter.label, parameter.name, "" if row.call else parameter.result
    kind = f"PARAMETER_{KINDS[parameter.kind][1]}"
    return "{{{}, {}, {}, {}, {:d}}}".format(*map(pools.text, names), kind, parameter.is_optional)


def array(declaration: str, items: Iterable[str]) -> str:
    return f"{declaration}[] = {{\n" + "".join(f"    {item},\n" for item in items) + "};"


def bits(prefix: str, names: Iterable[str]) -> str:
    return " | ".join(f"1ULL << {prefix}{name.upper()}" for name in sorted(names)) or "0"


def rule_record(parameter: Parameter, rule: TensorRule, sets: dict[str, int], pools: Pools) -> str:
    dtypes = ", ".join(str(index_in(sets, bits("DG_", rule.dtypes[chip]))) for chip in CHIPS)
    formats = "UINT32_MAX" if rule.formats is None else bits("DG_FORMAT_", rule.formats)
    numbers = pools.text(parameter.label), pools.text(parameter.name), *rule.ranks
    return f"{{{', '.join(map(str, numbers))}, {{{dtypes}}}, {formats}}}"


def chip_rules(table: Table, rules: Rules, pools: Pools) -> list[str]:
    sets: dict[str, int] = {}
    tensors: list[str] = []
    apis = []
    for name, api in sorted(table.apis.items()):
        own = [p for p in api.parameters if p.kind in {"tensor", "list"}]
        lacking, unknown = (bits("CHIP_", rules.chips(name, word)) for word in ("not", "unknown"))
        apis.append(f'{{"{name}", {lacking}, {unknown}, {len(own)}, {len(tensors)}}}')
        tensors += [rule_record(p, rules.tensor(name, p.label), sets, pools) for p in own]
    return [
        array("const uint64_t table_dtype_sets", sets),
        array("const struct tensor_rule table_tensor_rules", tensors),
        array("const struct api_rules table_api_rules", apis),
        f"const size_t table_n_apis = {len(apis)};\n_Atomic bool table_has_warned[{len(apis)}];",
    ]


def source(table: Table, rules: Rules, functions: dict[str, int]) -> str:
    pools = Pools()
    parameters: list[str] = []
    entries = []
    for api in table.apis.values():
        body = pools.siblings((Body(api, table, functions).tree,))
        record = f"{{{len(parameters)}, {body}, {len(api.parameters)}, {api.is_foreach:d}}}"
        parameters += [parameter_record(p, api.row, pools) for p in api.parameters]
        entries.append(entry_points(api, record))
    includes = [*headers(table), "calls.h", "interpreter/functions.h"]
    parts = [
        f"/* {NOTICE} */",
        "".join(f'#include "{name}"\n' for name in includes) + "#include <math.h>",
        *chip_rules(table, rules, pools),
        f"const uint16_t name_of_dtype = {pools.text('T')}, name_of_index = {pools.text('index')};",
        array("const char *const table_texts", map(json.dumps, pools.texts)),
        array("const double table_reals", pools.reals),
        array("function *const table_functions", pools.functions),
        array("const struct node table_nodes", pools.nodes),
        array("const struct parameter table_parameters", parameters),
    ]
    return "\n\n".join(parts + entries) + "\n"


# ---- For tests ----


def signatures(table: Table, rules: Rules) -> str:
    return json.dumps(
        {
            api.name: {
                "family": api.row.family,
                "parameters": [asdict(parameter) for parameter in api.parameters],
                "outputs": api.outputs,
                "is_foreach": api.is_foreach,
                "base": api.base,
                "labels_in_rules": sorted(rules.labels(api.name)),
            }
            for api in table.apis.values()
        }
    )
