/* An operator of a pass file, as an ONNX function. One body serves every dtype: a constant is cast
 * to that of its neighbour. */
#include "onnx/writer.h"
#include "rewrite/function.h"
#include "tensor/element.h"

/* A dot keeps these apart from the formula's own names. */
static dg_text inner_name(const dg_pattern *formula, const dg_statement *statement,
                          const char *role, int index)
{
    dg_text name = {""};
    dg_text_append(&name, "%s.%s%d", formula->names[statement->name], role, index);
    return name;
}

/* The caller adds the attributes, and ends it. A NULL input is not written. */
static size_t begin_node(dg_encoder *encoder, const char *op, const char *input, const char *second,
                         const char *output)
{
    size_t node = dg_encode_begin(encoder, FUNCTION_NODE);

    dg_encode_text(encoder, NODE_INPUT, input);
    dg_encode_text(encoder, NODE_INPUT, second);
    dg_encode_text(encoder, NODE_OUTPUT, output);
    dg_encode_text(encoder, NODE_OP_TYPE, op);
    return node;
}

static void write_reference(dg_encoder *encoder, const char *name, dg_attr_kind kind,
                            const char *variable)
{
    size_t attribute = dg_encode_begin(encoder, NODE_ATTRIBUTE);

    dg_encode_text(encoder, ATTRIBUTE_NAME, name);
    dg_encode_text(encoder, ATTRIBUTE_REFERENCE, variable);
    dg_encode_int(encoder, ATTRIBUTE_TYPE, dg_attr_type_code(kind));
    dg_encode_end(encoder, attribute);
}

static void write_numbers(dg_writer *writer, const dg_pattern_term *term, dg_dtype dtype)
{
    double data[DG_MAX_LISTED] = {0};
    bool is_list = term->kind == DG_TERM_LIST;
    dg_constant constant = {{{dtype, is_list, {term->count}}, data}};

    for (int i = 0; i < (is_list ? term->count : 1); i++)
        dg_store_double(dtype, data, i, is_list ? term->list[i] : term->number);
    dg_write_attr(writer, NODE_ATTRIBUTE, &(dg_attr){"value", DG_ATTR_TENSOR, .tensor = &constant});
}

static void write_constant(dg_writer *writer, const dg_defined_op *function,
                           const dg_statement *statement, int operand)
{
    const dg_pattern *formula = &function->formula;
    const dg_pattern_term *term = &statement->terms[operand];
    dg_typing typing = dg_constant_typing(statement, statement->ops[0], operand);
    dg_text given = inner_name(formula, statement, "given", operand);
    dg_text typed = inner_name(formula, statement, "in", operand);
    dg_encoder *encoder = &writer->encoder;
    bool is_cast = typing.like >= 0 || term->kind == DG_TERM_VARIABLE;

    size_t node = begin_node(encoder, "Constant", NULL, NULL, is_cast ? given.text : typed.text);
    if (term->kind == DG_TERM_VARIABLE) {
        const char *variable = formula->variables[term->name];
        dg_attr_kind kind = dg_find_attr_def(&function->op, variable)->fallback.kind;
        write_reference(encoder, dg_constant_attr_name(kind), kind, variable);
    } else {
        write_numbers(writer, term, is_cast ? DG_FLOAT64 : typing.dtype);
    }
    dg_encode_end(encoder, node);
    if (!is_cast)
        return;

    const char *like = typing.like < 0 ? NULL : formula->names[statement->terms[typing.like].name];
    node = begin_node(encoder, like ? "CastLike" : "Cast", given.text, like, typed.text);
    if (!like)
        dg_write_attr(writer, NODE_ATTRIBUTE, &(dg_attr)DG_INT("to", typing.dtype));
    dg_encode_end(encoder, node);
}

static bool is_constant(const dg_pattern_term *term)
{
    return term->kind != DG_TERM_NAME && term->kind != DG_TERM_ANYTHING;
}

static void write_ports(dg_encoder *encoder, const dg_pattern *formula, const dg_statement *call)
{
    const dg_statement *output = call;

    for (int i = 0; i < call->n_terms; i++) {
        const dg_pattern_term *term = &call->terms[i];
        if (is_constant(term))
            dg_encode_text(encoder, NODE_INPUT, inner_name(formula, call, "in", i).text);
        else
            dg_encode_text(encoder, NODE_INPUT,
                           term->kind == DG_TERM_NAME ? formula->names[term->name] : "");
    }
    for (int port = 0; port < dg_count_call_outputs(call, call->ops[0]); port++) {
        if (output && output->port == port) {
            dg_encode_text(encoder, NODE_OUTPUT, formula->names[output->name]);
            output = dg_next_output(formula, output);
        } else {
            dg_encode_text(encoder, NODE_OUTPUT, inner_name(formula, call, "out", port).text);
        }
    }
}

static void write_call(dg_writer *writer, const dg_defined_op *function, const dg_statement *call)
{
    const dg_pattern *formula = &function->formula;
    dg_encoder *encoder = &writer->encoder;

    for (int i = 0; i < call->n_terms; i++) {
        if (is_constant(&call->terms[i]))
            write_constant(writer, function, call, i);
    }

    size_t node = begin_node(encoder, call->ops[0]->name, NULL, NULL, NULL);
    dg_encode_text(encoder, NODE_DOMAIN, call->ops[0]->domain);
    write_ports(encoder, formula, call);
    for (int i = 0; i < call->n_attrs; i++) {
        const dg_attr_term *term = &call->attrs[i];
        if (term->variable < 0)
            dg_write_attr(writer, NODE_ATTRIBUTE, &term->attr);
        else
            write_reference(encoder, term->attr.name, term->attr.kind,
                            formula->variables[term->variable]);
    }
    dg_encode_end(encoder, node);
}

void dg_write_function(dg_writer *writer, const dg_defined_op *function)
{
    const dg_pattern *formula = &function->formula;
    const dg_op_def *op = &function->op;
    dg_encoder *encoder = &writer->encoder;
    size_t message = dg_encode_begin(encoder, MODEL_FUNCTION);

    dg_encode_text(encoder, FUNCTION_NAME, op->name);
    dg_encode_text(encoder, FUNCTION_DOMAIN, op->domain);
    dg_encode_text(encoder, FUNCTION_DOC_STRING, op->summary);
    for (int i = 0; i < dg_count_ports(op->inputs); i++)
        dg_encode_text(encoder, FUNCTION_INPUT, op->inputs[i].name);
    for (int i = 0; i < dg_count_ports(op->outputs); i++)
        dg_encode_text(encoder, FUNCTION_OUTPUT, op->outputs[i].name);
    for (int i = 0; i < op->attrs.count; i++)
        dg_write_attr(writer, FUNCTION_DEFAULT, &op->attrs.at[i].fallback);
    for (int i = 0; i < formula->n_statements; i++) {
        const dg_statement *statement = &formula->statements[i];
        if (statement->n_ops == 0)
            dg_encode_end(encoder,
                          begin_node(encoder, "Identity", formula->names[statement->terms[0].name],
                                     NULL, formula->names[statement->name]));
        else if (statement == dg_first_output(formula, statement))
            write_call(writer, function, statement);
    }
    dg_write_opsets(writer, FUNCTION_OPSET_IMPORT);
    dg_encode_end(encoder, message);
}
