/* Reading an operator's definition, and checking a node against it. */
#include "graph/op.h"
#include "graph/subgraphs.h"
#include "tensor/format.h"

#include <assert.h>
#include <string.h>

const char *dg_op_domain(const dg_op_def *op)
{
    return op->domain ? op->domain : DG_DOMAIN_ONNX;
}

int dg_count_ports(const dg_port *ports)
{
    int count = 0;
    while (ports && ports[count].name)
        count++;
    return count;
}

const dg_port *dg_port_at(const dg_port *ports, int index)
{
    int count = dg_count_ports(ports);
    if (index < count)
        return &ports[index];
    return count > 0 && (ports[count - 1].flags & DG_VARIADIC) ? &ports[count - 1] : NULL;
}

int dg_input_slots(const dg_node *node)
{
    return (int)dg_max(node->n_inputs, dg_count_ports(node->op->inputs));
}

int dg_output_slots(const dg_node *node)
{
    return (int)dg_max(node->n_outputs, dg_count_ports(node->op->outputs));
}

bool dg_use_takes_nz(const dg_use *use)
{
    const dg_node *node = use->node;
    return node && use->index < dg_count_own_inputs(node) &&
           (dg_port_at(node->op->inputs, use->index)->flags & DG_TAKES_NZ);
}

bool dg_use_needs_untiling(const dg_use *use)
{
    return use->value && dg_format_is_tiled(use->value->type.format) && dg_use_takes_nz(use);
}

/* ---- Attributes ---- */

const dg_attr_def *dg_find_attr_def(const dg_op_def *op, const char *name)
{
    for (int i = 0; i < op->attrs.count; i++) {
        if (dg_same_name(op->attrs.at[i].fallback.name, name))
            return &op->attrs.at[i];
    }
    return NULL;
}

const dg_attr *dg_find_attr(const dg_node *node, const char *name)
{
    for (int i = 0; i < node->n_attrs; i++) {
        if (dg_same_name(node->attrs[i].name, name))
            return &node->attrs[i];
    }
    return NULL;
}

const dg_attr *dg_get_attr(const dg_node *node, const char *name)
{
    const dg_attr *attr = dg_find_attr(node, name);
    if (attr)
        return attr;

    const dg_attr_def *def = dg_find_attr_def(node->op, name);
    assert(def);
    return &def->fallback;
}

int64_t dg_attr_int(const dg_node *node, const char *name)
{
    return dg_get_attr(node, name)->i;
}

float dg_attr_float(const dg_node *node, const char *name)
{
    return dg_get_attr(node, name)->f;
}

const char *dg_attr_string(const dg_node *node, const char *name)
{
    return dg_get_attr(node, name)->s;
}

/* ---- Checking ---- */

static dg_status check_attrs(const dg_node *node, dg_error *err)
{
    for (int i = 0; i < node->n_attrs; i++) {
        const dg_attr *attr = &node->attrs[i];
        const dg_attr_def *def = dg_find_attr_def(node->op, attr->name);
        if (!def)
            return dg_fail(err, DG_ERR_MODEL, "unknown attribute \"%s\"", attr->name);
        if (dg_find_attr(node, attr->name) != attr)
            return dg_fail(err, DG_ERR_MODEL, "attribute \"%s\" is given twice", attr->name);
        if (attr->kind != def->fallback.kind)
            return dg_fail(err, DG_ERR_MODEL, "attribute \"%s\" must be %s, not %s", attr->name,
                           dg_attr_kind_name(def->fallback.kind), dg_attr_kind_name(attr->kind));
    }
    for (int i = 0; i < node->op->attrs.count; i++) {
        const dg_attr_def *def = &node->op->attrs.at[i];
        if (def->presence == DG_REQUIRED && !dg_find_attr(node, def->fallback.name))
            return dg_fail(err, DG_ERR_MODEL, "attribute \"%s\" is missing", def->fallback.name);
    }
    return DG_OK;
}

/* The first input that must have the same dtype as input `index`; it may be that one itself. */
static int first_of_same_dtype(const dg_node *node, int index, char letter)
{
    int first = letter ? 0 : index;
    while (first < index &&
           (!dg_input(node, first) || dg_port_at(node->op->inputs, first)->same != letter))
        first++;
    return first;
}

static bool takes_format(const dg_port *port, dg_format format)
{
    return !dg_format_is_tiled(format) || (port->flags & DG_ANY_FORMAT) ||
           ((port->flags & DG_TAKES_NZ) && dg_format_is_nz(format));
}

static dg_status check_input(const dg_node *node, int index, dg_error *err)
{
    const dg_port *port = dg_port_at(node->op->inputs, index);
    const dg_value *value = index < dg_count_own_inputs(node) ? dg_input(node, index) : NULL;

    if (!port)
        return dg_fail(err, DG_ERR_MODEL, "it has %d inputs, but takes at most %d",
                       dg_count_own_inputs(node), index);
    if (!value && !(port->flags & DG_OPTIONAL))
        return dg_fail(err, DG_ERR_MODEL, "input %d (%s) is missing", index, port->name);
    if (!value)
        return DG_OK;
    if (!port->dtypes)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "input %d (%s) is not supported", index,
                       port->name);
    if (!dg_dtype_in(value->type.dtype, port->dtypes))
        return dg_fail(err, DG_ERR_DTYPE, "input %s (\"%s\") is %s; Dougong supports %s here",
                       port->name, value->name, dg_dtype_name(value->type.dtype),
                       dg_dtype_set_text(port->dtypes).text);
    if (!takes_format(port, value->type.format))
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "input %s (\"%s\") is %s; a TransData must make it plain first", port->name,
                       value->name, dg_format_name(value->type.format));

    const dg_value *peer = dg_input(node, first_of_same_dtype(node, index, port->same));
    if (peer->type.dtype != value->type.dtype)
        return dg_fail(err, DG_ERR_DTYPE,
                       "inputs \"%s\" and \"%s\" must have one dtype, not %s and %s", peer->name,
                       value->name, dg_dtype_name(peer->type.dtype),
                       dg_dtype_name(value->type.dtype));
    return DG_OK;
}

static dg_status check_outputs(const dg_node *node, dg_error *err)
{
    const dg_port *ports = node->op->outputs;

    if (node->n_outputs > 0 && !dg_port_at(ports, node->n_outputs - 1))
        return dg_fail(err, DG_ERR_MODEL, "it has %d outputs, but gives at most %d",
                       node->n_outputs, dg_count_ports(ports));
    for (int i = 0; i < node->n_outputs; i++) {
        const dg_port *port = dg_port_at(ports, i);
        if (!port->dtypes && node->outputs[i]->uses)
            return dg_fail(err, DG_ERR_UNSUPPORTED, "output %d (%s) is not supported", i,
                           port->name);
    }
    for (int i = node->n_outputs; i < dg_count_ports(ports); i++) {
        if (i == 0 || !(ports[i].flags & DG_OPTIONAL))
            return dg_fail(err, DG_ERR_MODEL, "output %d (%s) is missing", i, ports[i].name);
    }
    return DG_OK;
}

dg_status dg_check_node(const dg_node *node, dg_error *err)
{
    int64_t n_inputs = dg_max(dg_count_own_inputs(node), dg_count_ports(node->op->inputs));

    for (int i = 0; i < n_inputs; i++) {
        if (check_input(node, i, err) != DG_OK)
            return dg_node_blame(err, node);
    }
    if (check_outputs(node, err) != DG_OK || check_attrs(node, err) != DG_OK)
        return dg_node_blame(err, node);
    return DG_OK;
}
