/* Which operator a node is, and in which opset. */
#include "onnx/reader.h"
#include "ops/ops.h"

#include <string.h>

bool dg_is_default_domain(dg_span domain)
{
    return !domain.size || dg_span_is(domain, "ai.onnx");
}

static dg_status read_opset(dg_reader *reader, dg_span import, const char *domain, int newest,
                            int *opset)
{
    int64_t version = dg_wire_int(import, OPSET_VERSION);
    if (version < 1)
        return dg_fail(reader->err, DG_ERR_MODEL, "opset %" PRId64 " of %s does not exist", version,
                       domain);
    if (version > newest)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "opset %" PRId64 " of %s is newer than %d, the newest that Dougong knows",
                       version, domain, newest);
    /* Of several imports of one domain, ONNX binds nodes to the highest. */
    *opset = (int)dg_max(*opset, version);
    return DG_OK;
}

dg_status dg_read_opsets(dg_reader *reader, dg_repeated imports, dg_opsets *opsets)
{
    dg_status status = DG_OK;
    dg_repeated import = imports;

    opsets->imports = imports;
    while (!status && dg_wire_next(&import)) {
        dg_span domain = dg_wire_span(import.span, OPSET_DOMAIN);
        if (dg_is_default_domain(domain))
            status = read_opset(reader, import.span, "ai.onnx", ONNX_NEWEST_OPSET, &opsets->onnx);
        else if (dg_span_is(domain, DG_DOMAIN_DOUGONG))
            status = read_opset(reader, import.span, DG_DOMAIN_DOUGONG, DOUGONG_OPSET, &(int){0});
        else if (dg_span_is(domain, DG_DOMAIN_MICROSOFT))
            status =
                read_opset(reader, import.span, DG_DOMAIN_MICROSOFT, MICROSOFT_OPSET, &(int){0});
    }
    reader->model->info.opset = (int)dg_max(reader->model->info.opset, opsets->onnx);
    return status;
}

bool dg_is_constant_node(dg_span node)
{
    return dg_span_is(dg_wire_span(node, NODE_OP_TYPE), "Constant") &&
           dg_is_default_domain(dg_wire_span(node, NODE_DOMAIN));
}

typedef struct op_name {
    char domain[128], type[128];
} op_name;

static bool copy_text(dg_span text, char *to, size_t capacity)
{
    if (!text.size || text.size >= capacity || memchr(text.bytes, '\0', text.size))
        return false;
    memcpy(to, text.bytes, text.size);
    return true;
}

/* Its type is empty if no operator could have such a name. */
static op_name op_name_of(dg_span node)
{
    dg_span domain = dg_wire_span(node, NODE_DOMAIN);
    op_name name = {DG_DOMAIN_ONNX};

    if (dg_is_default_domain(domain) || copy_text(domain, name.domain, sizeof name.domain))
        copy_text(dg_wire_span(node, NODE_OP_TYPE), name.type, sizeof name.type);
    return name;
}

const dg_op_def *dg_node_operator(dg_span node)
{
    op_name name = op_name_of(node);
    const dg_op_alias *alias = dg_find_op_alias(name.domain, name.type);

    if (alias)
        return alias->op;
    return strcmp(name.domain, DG_DOMAIN_CPU) == 0 ? NULL : dg_find_op(name.domain, name.type);
}

static dg_status fail_without_import(const dg_reader *reader, const char *domain)
{
    return dg_fail(reader->err, DG_ERR_MODEL, "the model imports no opset of %s",
                   domain[0] ? domain : "ai.onnx");
}

/* 0 if the domain is not imported. */
static int64_t imported_opset(const dg_opsets *opsets, const char *domain)
{
    int64_t opset = domain[0] ? 0 : opsets->onnx;

    for (dg_repeated import = opsets->imports; dg_wire_next(&import);) {
        if (dg_span_is(dg_wire_span(import.span, OPSET_DOMAIN), domain))
            opset = dg_max(opset, dg_wire_int(import.span, OPSET_VERSION));
    }
    return opset;
}

static int64_t opset_in_force(const dg_reader *reader, const dg_call *call, const char *domain)
{
    int64_t own = call ? imported_opset(&call->function->opsets, domain) : 0;
    int64_t opset = own ? own : imported_opset(&reader->opsets, domain);

    /* It has only one, and ONNX Runtime asks for no import of it. */
    return !opset && strcmp(domain, DG_DOMAIN_MICROSOFT) == 0 ? MICROSOFT_OPSET : opset;
}

static dg_status resolve_alias(const dg_reader *reader, const dg_call *call,
                               const dg_op_alias *alias, dg_node *node)
{
    int64_t opset = opset_in_force(reader, call, alias->domain);

    if (!opset)
        return fail_without_import(reader, alias->domain);
    if (opset < alias->oldest_opset || opset > alias->newest_opset)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "the model has opset %" PRId64 " of this operator's domain, but Dougong "
                       "has it in opsets %d to %d",
                       opset, alias->oldest_opset, alias->newest_opset);
    if (alias->ignores_attrs)
        node->n_attrs = 0;
    return DG_OK;
}

dg_status dg_resolve_opset(const dg_reader *reader, const dg_call *call, dg_span message,
                           dg_node *node)
{
    const dg_op_def *op = node->op;
    op_name name = op_name_of(message);
    const dg_op_alias *alias = dg_find_op_alias(name.domain, name.type);
    int oldest = op->oldest_opset ? op->oldest_opset : op->since_opset;

    if (alias)
        return resolve_alias(reader, call, alias, node);
    node->opset = (int)opset_in_force(reader, call, name.domain);
    if (!node->opset)
        return fail_without_import(reader, name.domain);
    if (node->opset < oldest)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "the model has opset %d, but Dougong has this operator from opset %d on",
                       node->opset, oldest);
    return DG_OK;
}

dg_span dg_node_name(dg_span node)
{
    dg_span name = dg_wire_span(node, NODE_NAME);
    dg_repeated output = dg_wire_spans(node, NODE_OUTPUT);

    while (!name.size && dg_wire_next(&output))
        name = output.span;
    return name;
}

dg_status dg_reader_blame_node(dg_reader *reader, dg_span node)
{
    return dg_fail_within(reader->err, "node \"%s\" (%s)",
                          dg_reader_label(reader, dg_node_name(node)),
                          dg_reader_label(reader, dg_wire_span(node, NODE_OP_TYPE)));
}
