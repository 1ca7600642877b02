/* MoeInitRoutingV3: gives each expert its tokens, as consecutive rows. */
#include "kernels/move/copy.h"
#include "ops/moe/routing.h"
#include "ops/quant/dynamic_quant.h"
#include "ops/sharding.h"

enum { X, EXPERT_IDX, SCALE, OFFSET };
enum { EXPANDED_X, ROW_IDX, GROUP_LIST, EXPANDED_SCALE };
enum { NOT_QUANTISED = -1, QUANTISED_BY_ROW = 1 }; /* quant_mode */

/* ---- Inference ---- */

static dg_status require_either(const dg_infer *infer, const char *name, int one, int other)
{
    int64_t value = dg_attr_int(infer->node, name);
    dg_text choices = {""};

    if (value == one || value == other)
        return DG_OK;
    dg_text_append(&choices, "%d or %d", one, other);
    return dg_refuse_attr(infer, name, choices.text);
}

static dg_status check_experts(const dg_infer *infer)
{
    int64_t n_experts = dg_attr_int(infer->node, "expert_num");
    const dg_attr *range = dg_get_attr(infer->node, "active_expert_range");

    if (n_experts <= 0 || n_experts > INT32_MAX)
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "expert_num is %" PRId64 ", but must be a positive int32", n_experts);
    bool has_all = range->count == 2 && range->ints[0] == 0 && range->ints[1] == n_experts;
    if (range->count != 0 && !has_all)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "active_expert_range %s is not supported; it must cover all %" PRId64
                             " experts",
                             dg_dims_text(NULL, range->ints, range->count).text, n_experts);
    return DG_OK;
}

static dg_status check_modes(const dg_infer *infer)
{
    dg_dtype dtype = infer->in[X].type->dtype;

    if (dg_require_default(infer, "drop_pad_mode") != DG_OK ||
        require_either(infer, "expert_tokens_num_type", 0, 1) != DG_OK ||
        require_either(infer, "row_idx_type", 0, 1) != DG_OK ||
        require_either(infer, "quant_mode", NOT_QUANTISED, QUANTISED_BY_ROW) != DG_OK)
        return infer->err->status;
    if (dg_attr_int(infer->node, "quant_mode") == QUANTISED_BY_ROW &&
        !dg_dtype_in(dtype, DG_TYPES_AS_FLOAT32))
        return dg_infer_fail(infer, DG_ERR_DTYPE, "x is %s, but quant_mode 1 takes %s",
                             dg_dtype_name(dtype), dg_dtype_set_text(DG_TYPES_AS_FLOAT32).text);
    return DG_OK;
}

static dg_status check_row_count(const dg_infer *infer, dg_dim n_rows)
{
    int64_t n_active = dg_attr_int(infer->node, "active_num");

    if (!dg_dim_is_number(n_rows))
        return DG_OK;
    if (n_rows > INT32_MAX)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "expert_idx has %" PRId64 " elements, too many for an int32", n_rows);
    if (n_active > 0 && n_active < n_rows)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "active_num %" PRId64 " would drop some of the %" PRId64
                             " rows, which is not supported",
                             n_active, n_rows);
    return DG_OK;
}

static dg_dim matrix_dim(const dg_type *type, int axis)
{
    return type->rank == 2 ? type->dims[axis] : DG_DIM_UNKNOWN;
}

static dg_status routing_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type, *experts = infer->in[EXPERT_IDX].type;
    dg_dim x_dims[] = {matrix_dim(x, 0), matrix_dim(x, 1)};
    dg_dim expert_dims[] = {x_dims[0], matrix_dim(experts, 1)};
    dg_dim n_rows = dg_dim_mul(infer->symbols, matrix_dim(experts, 0), expert_dims[1]);

    if (check_experts(infer) != DG_OK || check_modes(infer) != DG_OK ||
        dg_require_shape(infer, X, 2, x_dims) != DG_OK ||
        dg_require_shape(infer, EXPERT_IDX, 2, expert_dims) != DG_OK ||
        check_row_count(infer, n_rows) != DG_OK)
        return infer->err->status;

    bool quantises = dg_attr_int(infer->node, "quant_mode") == QUANTISED_BY_ROW;
    dg_dim n_experts = dg_attr_int(infer->node, "expert_num");
    infer->out[EXPANDED_X].type = (dg_type){quantises ? DG_INT8 : x->dtype, 2, {n_rows, x_dims[1]}};
    infer->out[ROW_IDX].type = dg_type_make(DG_INT32, 1, &n_rows);
    infer->out[GROUP_LIST].type = dg_type_make(DG_INT64, 1, &n_experts);
    infer->out[EXPANDED_SCALE].type = dg_type_make(DG_FLOAT32, 1, &n_rows);
    return DG_OK;
}

/* ---- Execution ---- */

struct routing {
    dg_routing sorted;
    const char *tokens;
    const float *token_scales; /* NULL unless the tokens are quantised */
    char *rows;
    int64_t row_bytes;
};

/* Once for each token, however many experts it goes to. */
static dg_status quantise_tokens(const dg_run *run, const dg_quantize_kernels *kernels,
                                 struct routing *routing)
{
    const dg_tensor *x = run->in[X];
    dg_quantisation quantisation = {kernels, x, DG_INT8};

    quantisation.y = dg_run_scratch(run, (size_t)dg_type_count(&x->type));
    quantisation.scales = dg_run_scratch(run, dg_dtype_bytes(DG_FLOAT32, x->type.dims[0]));
    if (!quantisation.y || !quantisation.scales)
        return run->err->status;
    routing->tokens = quantisation.y;
    routing->token_scales = quantisation.scales;
    return dg_quantise_rows(run, &quantisation);
}

static void copy_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct routing *routing = context;
    int64_t bytes = routing->row_bytes;

    (void)worker;
    for (int64_t row = begin; row < end; row++)
        memcpy(routing->rows + row * bytes,
               routing->tokens + routing->sorted.order[row] / routing->sorted.k * bytes,
               (size_t)bytes);
}

static void write_row_idx(const struct routing *routing, bool is_inverse, int32_t *row_idx)
{
    for (int32_t row = 0; row < routing->sorted.n_rows; row++) {
        if (is_inverse)
            row_idx[routing->sorted.order[row]] = row;
        else
            row_idx[row] = routing->sorted.order[row];
    }
}

static void write_group_list(const struct routing *routing, bool as_sizes, int64_t *list)
{
    for (int64_t expert = 0; expert < routing->sorted.n_experts; expert++) {
        int64_t start = expert > 0 ? routing->sorted.ends[expert - 1] : 0;
        list[expert] = routing->sorted.ends[expert] - (as_sizes ? start : 0);
    }
}

static void write_scales(const struct routing *routing, float *scales)
{
    for (int64_t row = 0; row < routing->sorted.n_rows; row++) {
        int64_t token = routing->sorted.order[row] / routing->sorted.k;
        scales[row] = routing->token_scales ? routing->token_scales[token] : 1;
    }
}

static void write_outputs(const dg_run *run, struct routing *routing)
{
    dg_tensor *const *out = run->out;

    if (routing->row_bytes > 0)
        dg_parallel_ranges(&run->machine->team, routing->sorted.n_rows,
                           dg_ceil_div(DG_COPY_GRAIN_BYTES, routing->row_bytes), copy_rows,
                           routing);
    if (out[ROW_IDX])
        write_row_idx(routing, dg_attr_int(run->node, "row_idx_type") == 0, out[ROW_IDX]->data);
    if (out[GROUP_LIST])
        write_group_list(routing, dg_attr_int(run->node, "expert_tokens_num_type") == 1,
                         out[GROUP_LIST]->data);
    if (out[EXPANDED_SCALE])
        write_scales(routing, out[EXPANDED_SCALE]->data);
}

static dg_status route(const dg_run *run, const dg_quantize_kernels *kernels)
{
    const dg_type *expanded = &run->out[EXPANDED_X]->type;
    struct routing routing = {
        .tokens = run->in[X]->data,
        .rows = run->out[EXPANDED_X]->data,
        .row_bytes = (int64_t)dg_dtype_bytes(expanded->dtype, expanded->dims[1]),
    };

    if (dg_sort_by_expert(run, run->in[EXPERT_IDX], dg_attr_int(run->node, "expert_num"),
                          &routing.sorted) != DG_OK)
        return run->err->status;
    if (dg_attr_int(run->node, "quant_mode") == QUANTISED_BY_ROW &&
        quantise_tokens(run, kernels, &routing) != DG_OK)
        return run->err->status;
    write_outputs(run, &routing);
    return DG_OK;
}

static dg_status routing_reference(const dg_run *run)
{
    return route(run, &dg_quantize_reference);
}

static dg_status routing_tuned(const dg_run *run)
{
    return route(run, run->machine->kernels->quantize);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_spell_axes(&rule->in[X], 0, "th");
    dg_spell_axes(&rule->in[EXPERT_IDX], 0, "t1");
    if (dg_attr_int(rule->node, "quant_mode") == NOT_QUANTISED)
        dg_spell_axes(&rule->out[EXPANDED_X], 0, "1h");
}

static const dg_sharding_def sharding = {
    .summary = "th,t1 -> 1h. The tokens are whole, since a row's place depends on all of them. So "
               "is h, if rows are quantised.",
    .build = build_rule,
    .depends_on = {"quant_mode"},
};

const dg_op_def dg_op_moe_init_routing_v3 = {
    .name = "MoeInitRoutingV3",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Copies each token to the experts that it is routed to",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_BYTES}, {"expert_idx", DG_TYPE(DG_INT32)},
                       DG_REFUSED_PORT("scale"), DG_REFUSED_PORT("offset")),
    .outputs = DG_PORTS({"expanded_x", DG_TYPES_BYTES},
                        {"expanded_row_idx", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
                        {"expert_tokens_count_or_cumsum", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                        {"expanded_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}),
    .attrs =
        DG_ATTRS({DG_INT("active_num", -1)},
                 {DG_INT("expert_capacity", -1)}, /* matters only to drop_pad_mode 1 */
                 {DG_INT("expert_num", -1)}, {DG_INT("drop_pad_mode", 0)},
                 {DG_INT("expert_tokens_num_type", 0)},
                 {DG_INT("expert_tokens_num_flag", 0)}, /* the group list is written regardless */
                 {DG_INT("quant_mode", NOT_QUANTISED)}, {DG_INTS("active_expert_range", NULL, 0)},
                 {DG_INT("row_idx_type", 0)}),
    .sharding = &sharding,
    .infer = routing_infer,
    .reference = routing_reference,
    .tuned = routing_tuned,
};
