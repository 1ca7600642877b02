/* RNN, GRU, LSTM and DynamicQuantizeLSTM: their definitions and their inference. */
#include "ops/recurrent/layer.h"

#include "ops/sharding.h"

struct sizes {
    dg_dim steps, batch, input, directions, hidden;
    dg_dim width; /* of all the gates */
};

static dg_dim dim_of(const dg_infer *infer, int input, int axis)
{
    const dg_type *type = infer->in[input].type;
    return type->rank == 3 ? type->dims[axis] : DG_DIM_UNKNOWN;
}

/* The operator need not have the input. */
static dg_status require(const dg_infer *infer, int input, int rank, const dg_dim *dims)
{
    return input < infer->node->n_inputs ? dg_require_shape(infer, input, rank, dims) : DG_OK;
}

static dg_status check_weight(const dg_infer *infer, int input, const struct sizes *sizes,
                              dg_dim depth)
{
    bool is_transposed = dg_has_quantised_weights(infer->node);

    return require(infer, input, 3,
                   (const dg_dim[]){sizes->directions, is_transposed ? depth : sizes->width,
                                    is_transposed ? sizes->width : depth});
}

static dg_status check_parameters(const dg_infer *infer, const struct sizes *sizes)
{
    const dg_dim bias[] = {sizes->directions, dg_dim_mul(infer->symbols, 2, sizes->width)};
    const dg_dim peepholes[] = {sizes->directions, dg_dim_mul(infer->symbols, 3, sizes->hidden)};

    if (check_weight(infer, DG_LAYER_R, sizes, sizes->hidden) != DG_OK ||
        check_weight(infer, DG_LAYER_W, sizes, sizes->input) != DG_OK ||
        require(infer, DG_LAYER_B, 2, bias) != DG_OK ||
        require(infer, DG_LAYER_PEEPHOLES, 2, peepholes) != DG_OK)
        return infer->err->status;
    for (int terms = DG_LAYER_W_SCALE; terms < infer->node->n_inputs; terms++) {
        if (require(infer, terms, infer->in[terms].type->rank == 1 ? 1 : 2,
                    (const dg_dim[]){sizes->directions, sizes->width}) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_status read_sizes(const dg_infer *infer, const dg_recurrence *job, struct sizes *sizes)
{
    const dg_attr *hidden = dg_find_attr(infer->node, "hidden_size");

    *sizes = (struct sizes){
        .steps = dim_of(infer, DG_LAYER_X, job->is_batch_first),
        .batch = dim_of(infer, DG_LAYER_X, !job->is_batch_first),
        .input = dim_of(infer, DG_LAYER_X, 2),
        .directions = job->n_directions,
        .hidden = dim_of(infer, DG_LAYER_R, dg_has_quantised_weights(infer->node) ? 1 : 2),
    };
    if (hidden && (hidden->i < 0 || hidden->i > DG_MAX_ELEMENTS))
        return dg_refuse_attr(infer, "hidden_size", "from 0 to 2^48");
    if (hidden)
        sizes->hidden = hidden->i;
    sizes->width = dg_dim_mul(infer->symbols, dg_count_gates(job->cell), sizes->hidden);
    return require(infer, DG_LAYER_X, 3, dg_type_of_rank(DG_UNDEFINED, 3).dims);
}

static dg_status layer_infer(const dg_infer *infer)
{
    const dg_dtype dtype = infer->in[DG_LAYER_X].type->dtype;
    dg_recurrence job;
    struct sizes s;

    if (dg_read_layer_attrs(infer, &job) != DG_OK || read_sizes(infer, &job, &s) != DG_OK ||
        check_parameters(infer, &s) != DG_OK ||
        require(infer, DG_LAYER_LENGTHS, 1, &s.batch) != DG_OK)
        return infer->err->status;

    dg_type y = {dtype, 4, {s.steps, s.directions, s.batch, s.hidden}};
    dg_type state = {dtype, 3, {s.directions, s.batch, s.hidden}};
    if (job.is_batch_first) {
        y = (dg_type){dtype, 4, {s.batch, s.steps, s.directions, s.hidden}};
        state = (dg_type){dtype, 3, {s.batch, s.directions, s.hidden}};
    }
    infer->out[0].type = y;
    for (int i = 0; i < dg_count_ports(infer->node->op->outputs) - 1; i++) {
        if (require(infer, DG_LAYER_INITIAL_H + i, 3, state.dims) != DG_OK)
            return infer->err->status;
        infer->out[1 + i].type = state;
    }
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_spell(rule, dg_attr_int(rule->node, "layout") ? "b,,,,b,b,b -> b,b,b"
                                                          : "1b,,,,b,1b,1b -> 11b,1b,1b");
}

static const dg_sharding_def sharding = {
    .summary = "1b1,111,111 -> 11b1,1b1. Only the batch is sharded, since each step reads the "
               "whole hidden state. The lengths and the initial states are sharded with it.",
    .build = build_rule,
    .depends_on = {"layout"},
};

/* Before opset 7, an attribute said whether Y is wanted. */
static void layer_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    if (opset < 7 && dg_find_attr(node, "output_sequence"))
        dg_edit_remove_attr(edit, node, "output_sequence");
}

// clang-format off
#define OPTIONAL(name, floats) {name, floats, 'T', DG_OPTIONAL}
#define LATER_INPUTS(floats)                                      \
    OPTIONAL("B", floats),                                        \
    {"sequence_lens", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},   \
    OPTIONAL("initial_h", floats)
#define FLOAT_INPUTS                                                                    \
    {"X", DG_TYPES_FLOAT, 'T'}, {"W", DG_TYPES_FLOAT, 'T'}, {"R", DG_TYPES_FLOAT, 'T'}, \
    LATER_INPUTS(DG_TYPES_FLOAT)
#define OUTPUTS(floats) OPTIONAL("Y", floats), OPTIONAL("Y_h", floats)
#define ATTRS                                               \
    {{"activation_alpha", DG_ATTR_FLOATS}, DG_NO_DEFAULT},  \
    {{"activation_beta", DG_ATTR_FLOATS}, DG_NO_DEFAULT},   \
    {{"activations", DG_ATTR_STRINGS}, DG_NO_DEFAULT},      \
    {DG_FLOAT("clip", 0), DG_NO_DEFAULT},                   \
    {DG_STRING("direction", "forward")},                    \
    {DG_INT("hidden_size", 0), DG_NO_DEFAULT}
// clang-format on

#define FUNCTIONS(cell)                                                                       \
    .variant = &(const dg_cell){cell}, .infer = layer_infer, .reference = dg_layer_reference, \
    .tuned = dg_layer_tuned, .weight_layout = dg_layer_weight_layout, .count_work = dg_count_layer

const dg_op_def dg_op_rnn = {
    .name = "RNN",
    .summary = "A simple recurrent layer",
    .since_opset = 14,
    .oldest_opset = 1,
    .inputs = DG_PORTS(FLOAT_INPUTS),
    .outputs = DG_PORTS(OUTPUTS(DG_TYPES_FLOAT)),
    .attrs = DG_ATTRS(ATTRS, {DG_INT("layout", 0)}),
    .sharding = &sharding,
    .upgrade = layer_upgrade,
    FUNCTIONS(DG_CELL_RNN),
};

const dg_op_def dg_op_gru = {
    .name = "GRU",
    .summary = "A layer of gated recurrent units",
    .since_opset = 14,
    .oldest_opset = 1,
    .inputs = DG_PORTS(FLOAT_INPUTS),
    .outputs = DG_PORTS(OUTPUTS(DG_TYPES_FLOAT)),
    .attrs = DG_ATTRS(ATTRS, {DG_INT("layout", 0)}, {DG_INT("linear_before_reset", 0)}),
    .sharding = &sharding,
    .upgrade = layer_upgrade,
    FUNCTIONS(DG_CELL_GRU),
};

const dg_op_def dg_op_lstm = {
    .name = "LSTM",
    .summary = "A long short-term memory layer",
    .since_opset = 14,
    .oldest_opset = 1,
    .inputs = DG_PORTS(FLOAT_INPUTS, OPTIONAL("initial_c", DG_TYPES_FLOAT),
                       OPTIONAL("P", DG_TYPES_FLOAT)),
    .outputs = DG_PORTS(OUTPUTS(DG_TYPES_FLOAT), OPTIONAL("Y_c", DG_TYPES_FLOAT)),
    .attrs = DG_ATTRS(ATTRS, {DG_INT("input_forget", 0)}, {DG_INT("layout", 0)}),
    .sharding = &sharding,
    .upgrade = layer_upgrade,
    FUNCTIONS(DG_CELL_LSTM),
};

#define FLOAT32 DG_TYPE(DG_FLOAT32)

const dg_op_def dg_op_dynamic_quantize_lstm = {
    .name = "DynamicQuantizeLSTM",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "LSTM with 8-bit weights; the input and the hidden state are quantised as it runs",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"X", FLOAT32}, {"W", DG_TYPES_8BIT_INT, 'W'}, {"R", DG_TYPES_8BIT_INT, 'R'},
                 LATER_INPUTS(FLOAT32), OPTIONAL("initial_c", FLOAT32), OPTIONAL("P", FLOAT32),
                 {"W_scale", FLOAT32}, {"W_zero_point", DG_TYPES_8BIT_INT, 'W'},
                 {"R_scale", FLOAT32}, {"R_zero_point", DG_TYPES_8BIT_INT, 'R'}),
    .outputs = DG_PORTS(OUTPUTS(FLOAT32), OPTIONAL("Y_c", FLOAT32)),
    .attrs = DG_ATTRS(ATTRS, {DG_INT("input_forget", 0)}),
    .why_no_sharding = "it quantises the whole batch with one scale",
    FUNCTIONS(DG_CELL_LSTM),
};
