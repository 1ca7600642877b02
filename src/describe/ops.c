/* What `dougong ops` prints. */
#include "ops/ops.h"
#include "describe/describe.h"
#include "graph/print.h"
#include "graph/sharding_rule.h"

#include <string.h>

int dg_op_oldest_opset(const dg_op_def *op)
{
    return op->oldest_opset ? op->oldest_opset : op->since_opset;
}

const char *dg_op_domain_name(const dg_op_def *op)
{
    return dg_op_domain(op)[0] ? dg_op_domain(op) : "ai.onnx";
}

/* Two domains may have operators of one name. */
static bool comes_before(const dg_op_def *a, const dg_op_def *b)
{
    int order = strcmp(a->name, b->name);
    return (order ? order : strcmp(dg_op_domain(a), dg_op_domain(b))) < 0;
}

const dg_op_def *dg_next_op_by_name(const dg_op_def *previous)
{
    const dg_op_def *next = NULL;

    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        if ((!previous || comes_before(previous, *op)) && (!next || comes_before(*op, next)))
            next = *op;
    }
    return next;
}

void dg_print_op_list(FILE *out)
{
    for (const dg_op_def *op = dg_next_op_by_name(NULL); op; op = dg_next_op_by_name(op))
        fprintf(out, "%-32s %-13s %s\n", op->name, dg_op_domain_name(op), op->summary);
}

static void print_ports(const char *heading, const dg_port *ports, FILE *out)
{
    fprintf(out, "\n%s\n", heading);
    for (const dg_port *port = ports; port < ports + dg_count_ports(ports); port++) {
        if (!port->dtypes) {
            fprintf(out, "  %s: not supported\n", port->name);
            continue;
        }

        const dg_port *first = ports;
        while (first < port && (!port->same || first->same != port->same))
            first++;

        fprintf(out, "  %s%s%s: ", port->name, port->flags & DG_OPTIONAL ? " (optional)" : "",
                port->flags & DG_VARIADIC ? " (one or more)" : "");
        if (first < port)
            fprintf(out, "as %s\n", first->name);
        else
            fprintf(out, "%s\n", dg_dtype_set_text(port->dtypes).text);
    }
}

static void print_attrs(dg_attr_defs attrs, FILE *out)
{
    for (int i = 0; i < attrs.count; i++) {
        const dg_attr *attr = &attrs.at[i].fallback;
        fprintf(out, "%s  %s: %s, ", i ? "" : "\nAttributes\n", attr->name,
                dg_attr_kind_name(attr->kind));
        if (attrs.at[i].presence == DG_HAS_DEFAULT) {
            fputs("by default ", out);
            dg_attr_print_value(attr, out);
        } else {
            fputs(attrs.at[i].presence == DG_REQUIRED ? "required" : "optional", out);
        }
        fputc('\n', out);
    }
}

dg_text dg_sharding_summary(const dg_op_def *op)
{
    const char *reason = dg_why_no_sharding(op);
    dg_text text = {0};

    if (op->sharding)
        dg_text_append(&text, "%s", op->sharding->summary);
    else
        dg_text_append(&text, "No rule%s%s.", reason ? ", since " : "", reason ? reason : "");
    return text;
}

static void print_sharding(const dg_op_def *op, FILE *out)
{
    dg_name_list names = dg_names_without_influence(op);

    fputs("\nSharding\n  ", out);
    dg_print_wrapped(dg_sharding_summary(op).text, 2, 2, out);
    if (names.count == 0)
        return;
    int column = fprintf(out, "  Without influence: ");
    dg_print_wrapped(dg_name_list_text(&names).text, column, 4, out);
}

void dg_print_op(const dg_op_def *op, FILE *out)
{
    fprintf(out, "%s (%s, from opset %d)\n%s\n", op->name, dg_op_domain_name(op),
            dg_op_oldest_opset(op), op->summary);
    print_ports("Inputs", op->inputs, out);
    print_ports("Outputs", op->outputs, out);
    print_attrs(op->attrs, out);
    if (op->expand)
        fputs("\nIt is replaced by other operators as the model is read.\n", out);
    else if (op->decompose)
        fputs("\nIt is saved as it is, but runs as the operators that it stands for.\n", out);
    print_sharding(op, out);
}
