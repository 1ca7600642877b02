#include "graph/print.h"

#include "graph/model.h"
#include "graph/op.h"
#include "kernels/elementwise/chain.h"
#include "tensor/element.h"

enum { SPELLED_OUT_ELEMENTS = 8, INDENT = 4 };

/* Names are the user's: a control character must not break the line, or reach the terminal. */
void dg_print_name(const char *name, FILE *out)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            fprintf(out, "\\x%02x", *c);
        else
            fputc(*c, out);
    }
}

bool dg_is_spelled_out(const dg_tensor *tensor)
{
    return tensor && tensor->data && tensor->type.rank <= 1 &&
           dg_dtype_in(tensor->type.dtype, DG_TYPES_ORDINARY) &&
           dg_type_count(&tensor->type) <= SPELLED_OUT_ELEMENTS;
}

void dg_print_elements(const dg_tensor *tensor, FILE *out)
{
    dg_dtype dtype = tensor->type.dtype;

    fputs(tensor->type.rank ? "[" : "", out);
    for (int64_t i = 0; i < dg_type_count(&tensor->type); i++) {
        fputs(i ? ", " : "", out);
        if (dg_dtype_in(dtype, DG_TYPES_SIGNED))
            fprintf(out, "%" PRId64, dg_load_int(dtype, tensor->data, i));
        else
            fprintf(out, "%g", dg_load_double(dtype, tensor->data, i));
    }
    fputs(tensor->type.rank ? "]" : "", out);
}

static void print_string(const char *text, FILE *out)
{
    fputc('"', out);
    dg_print_name(text, out);
    fputc('"', out);
}

/* [t0 = Affine<2, 3>(x0), t1 = Mul(t0, x1)] */
static void print_chain(const dg_chain *chain, FILE *out)
{
    for (int i = 0; i < chain->n_steps; i++) {
        const dg_chain_step *step = &chain->steps[i];

        fprintf(out, "%st%d = %s", i > 0 ? ", " : "[", i, step->name);
        if (step->formula.alpha != 0 || step->formula.beta != 0)
            fprintf(out, "<%g, %g>", step->formula.alpha, step->formula.beta + 0.0);
        for (int j = 0; j < step->n_arguments; j++) {
            bool is_input = step->arguments[j] < DG_FIRST_RESULT;
            fprintf(out, "%s%c%d", j > 0 ? ", " : "(", is_input ? 'x' : 't',
                    step->arguments[j] - (is_input ? 0 : DG_FIRST_RESULT));
        }
        fputc(')', out);
    }
    fputc(']', out);
}

void dg_attr_print_value(const dg_attr *attr, FILE *out)
{
    switch (attr->kind) {
    case DG_ATTR_INT:
        fprintf(out, "%" PRId64, attr->i);
        break;
    case DG_ATTR_FLOAT:
        fprintf(out, "%g", attr->f);
        break;
    case DG_ATTR_STRING:
        print_string(attr->s, out);
        break;
    case DG_ATTR_STRINGS:
        fputc('[', out);
        for (int i = 0; i < attr->count; i++) {
            fputs(i > 0 ? ", " : "", out);
            print_string(attr->strings[i], out);
        }
        fputc(']', out);
        break;
    case DG_ATTR_INTS:
        dg_print_elements(&(dg_tensor){{DG_INT64, 1, {attr->count}}, (void *)attr->ints}, out);
        break;
    case DG_ATTR_FLOATS:
        dg_print_elements(&(dg_tensor){{DG_FLOAT32, 1, {attr->count}}, (void *)attr->floats}, out);
        break;
    case DG_ATTR_TENSOR:
        if (dg_is_spelled_out(&attr->tensor->tensor))
            dg_print_elements(&attr->tensor->tensor, out);
        else
            fputs(dg_type_text(NULL, &attr->tensor->tensor.type).text, out);
        break;
    case DG_ATTR_GRAPH:
        fputs("graph", out);
        break;
    case DG_ATTR_TYPE:
        fputs(dg_type_text(NULL, attr->type).text, out);
        break;
    case DG_ATTR_CHAIN:
        print_chain(attr->chain, out);
        break;
    }
}

dg_text dg_attr_text(const dg_attr *attr)
{
    dg_text text = {""};

    if (attr->kind == DG_ATTR_INT)
        dg_text_append(&text, "%" PRId64, attr->i);
    else if (attr->kind == DG_ATTR_FLOAT)
        dg_text_append(&text, "%.7g", attr->f);
    else if (attr->kind == DG_ATTR_STRING)
        dg_text_append(&text, "\"%s\"", attr->s ? attr->s : "");
    else if (attr->kind == DG_ATTR_INTS)
        text = dg_dims_text(NULL, attr->ints, attr->count);
    else
        dg_text_append(&text, "%s", attr->kind ? dg_attr_kind_name(attr->kind) : "left out");
    return text;
}

static void print_operand(const dg_value *value, FILE *out)
{
    if (!value)
        fputc('_', out);
    else if (dg_is_spelled_out(dg_value_tensor(value)))
        dg_print_elements(dg_value_tensor(value), out);
    else
        dg_print_name(value->name, out);
}

static void print_definition(const dg_graph *graph, const dg_value *value, FILE *out)
{
    dg_print_name(value->name, out);
    fputs(": ", out);
    dg_print_name(dg_type_text(graph->model->symbols, &value->type).text, out);
}

static void print_call(const dg_node *node, FILE *out)
{
    fprintf(out, "%s(", node->op->name);
    for (int i = 0; i < node->n_inputs; i++) {
        fputs(i ? ", " : "", out);
        print_operand(node->inputs[i].value, out);
        if (node->inputs[i].mark)
            fprintf(out, " @%d", node->inputs[i].mark);
    }
    fputc(')', out);
    for (int i = 0; i < node->n_attrs; i++) {
        fprintf(out, "%s%s = ", i ? ", " : " {", node->attrs[i].name);
        dg_attr_print_value(&node->attrs[i], out);
    }
    fputs(node->n_attrs ? "}" : "", out);
    for (int i = 0; i < node->runs_after.count; i++) {
        fputs(i ? ", " : " after ", out);
        dg_print_name(node->runs_after.at[i]->name, out);
    }
}

static void print_node(const dg_node *node, int indent, FILE *out)
{
    fprintf(out, "%*s", indent, "");
    for (int i = 0; i < node->n_outputs; i++) {
        fputs(i ? ", " : "", out);
        if (i == 0 || node->outputs[i]->uses)
            print_definition(node->graph, node->outputs[i], out);
        else
            fputc('_', out);
    }
    fputs(" = ", out);
    print_call(node, out);
    fputc('\n', out);

    for (int i = 0; i < node->n_attrs; i++) {
        if (node->attrs[i].kind == DG_ATTR_GRAPH) {
            fprintf(out, "%*s%s:\n", indent + INDENT, "", node->attrs[i].name);
            dg_graph_print_indented(node->attrs[i].graph, indent + 2 * INDENT, out);
        }
    }
}

void dg_graph_print_indented(const dg_graph *graph, int indent, FILE *out)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        fprintf(out, "%*sinput ", indent, "");
        print_definition(graph, graph->inputs[i].value, out);
        fputs(graph->inputs[i].fallback ? " (has a default)\n" : "\n", out);
    }
    for (const dg_node *node = graph->first; node; node = node->next)
        print_node(node, indent, out);
    for (int i = 0; i < graph->n_outputs; i++) {
        fprintf(out, "%*soutput ", indent, "");
        dg_print_name(graph->outputs[i].name, out);
        fputs(" = ", out);
        print_operand(graph->outputs[i].use.value, out);
        fputc('\n', out);
    }
}

void dg_graph_print(const dg_graph *graph, FILE *out)
{
    dg_graph_print_indented(graph, 0, out);
}
