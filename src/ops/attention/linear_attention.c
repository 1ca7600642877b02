/* LinearAttention: each head keeps a matrix of key size by value size. A token decays it, writes
 * the product of its key and its value into it, and reads it with its queries. The delta rules
 * write only what the matrix does not yet give for that key. */
#include "base/watch.h"
#include "kernels/attention/state.h"
#include "kernels/move/convert.h"
#include "ops/attention/heads.h"

#include <math.h>

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA, N_INPUTS };
enum { OUTPUT, PRESENT, STATES };
enum { BATCH, TIME, WIDTH };
/* The bits of a rule's index. */
enum { GATED = 1, DELTA = 2 };

static const char *const rules[] = {"linear", "gated", "delta", "gated_delta", NULL};

/* How many heads each operand has. A key's head serves neighbouring states, and a state
 * neighbouring outputs. */
typedef struct heads {
    int64_t query, key, state, output;
} heads;

static heads heads_of(const dg_node *node)
{
    int64_t query = dg_attr_int(node, "q_num_heads"), key = dg_attr_int(node, "kv_num_heads");
    int64_t value = dg_attr_int(node, "v_num_heads");

    return (heads){query, key, value ? value : key, value ? value : query};
}

/* ---- Inference ---- */

static dg_status check_attributes(const dg_infer *infer)
{
    heads n = heads_of(infer->node);
    int rule = dg_attr_choice(infer->node, "update_rule", rules);

    if (dg_check_choice(infer, "update_rule", rules) != DG_OK)
        return infer->err->status;
    if (n.key < 1)
        return dg_refuse_attr(infer, "kv_num_heads", "positive");
    if (n.query < 1 || n.query > INT32_MAX || n.query % n.key != 0)
        return dg_refuse_attr(infer, "q_num_heads", "a multiple of kv_num_heads");
    if (dg_attr_int(infer->node, "v_num_heads") &&
        (n.state < 1 || n.state > INT32_MAX || n.state % n.key != 0 || n.query != n.key))
        return dg_refuse_attr(infer, "v_num_heads",
                              "0, or a multiple of equal q_num_heads and kv_num_heads");
    for (int input = DECAY; input <= BETA; input++) {
        bool is_needed = rule & (input == DECAY ? GATED : DELTA);
        if (is_needed != (infer->in[input].type != NULL))
            return dg_infer_fail(infer, DG_ERR_MODEL, "update_rule \"%s\" %s %s", rules[rule],
                                 is_needed ? "needs" : "takes no",
                                 infer->node->op->inputs[input].name);
    }
    return DG_OK;
}

static dg_dim dim_of(const dg_infer *infer, int input, int axis)
{
    const dg_type *type = infer->in[input].type;
    return type && type->rank == 3 ? type->dims[axis] : DG_DIM_UNKNOWN;
}

static dg_status find_head_size(const dg_infer *infer, int input, int64_t n_heads, dg_dim *size)
{
    dg_dim width = dim_of(infer, input, WIDTH);

    *size = dg_dim_div(infer->symbols, width, n_heads);
    if (dg_dim_is_number(width) && (width == 0 || width % n_heads != 0))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%s is %" PRId64 " wide, which does not make %" PRId64 " heads",
                             infer->node->op->inputs[input].name, width, n_heads);
    return DG_OK;
}

/* A gate has a number for each state, or else `other_width` numbers. */
static dg_dim gate_width(const dg_infer *infer, int input, int64_t n_states, dg_dim other_width)
{
    return dim_of(infer, input, WIDTH) == n_states ? n_states : other_width;
}

static dg_status linear_attention_infer(const dg_infer *infer)
{
    dg_symbols *symbols = infer->symbols;
    dg_dim batch = dim_of(infer, QUERY, BATCH), time = dim_of(infer, QUERY, TIME);
    heads n = heads_of(infer->node);
    dg_dim key_size, value_size;

    if (check_attributes(infer) != DG_OK ||
        find_head_size(infer, QUERY, n.query, &key_size) != DG_OK ||
        find_head_size(infer, VALUE, n.state, &value_size) != DG_OK)
        return infer->err->status;

    dg_dim widths[N_INPUTS] = {
        [QUERY] = DG_DIM_UNKNOWN,
        [KEY] = dg_dim_mul(symbols, n.key, key_size),
        [VALUE] = DG_DIM_UNKNOWN,
        [DECAY] = gate_width(infer, DECAY, n.state, dg_dim_mul(symbols, n.state, key_size)),
        [BETA] = gate_width(infer, BETA, n.state, 1),
    };
    const dg_type *kept = infer->in[infer->in[PAST].type ? PAST : QUERY].type;
    dg_type state = {kept->dtype, 4, {batch, n.state, key_size, value_size}};
    for (int input = 0; input < N_INPUTS; input++) {
        dg_type wanted = input == PAST ? state : (dg_type){.rank = 3, {batch, time, widths[input]}};
        if (dg_require_shape(infer, input, wanted.rank, wanted.dims) != DG_OK)
            return infer->err->status;
    }
    infer->out[OUTPUT].type = (dg_type){
        infer->in[QUERY].type->dtype, 3, {batch, time, dg_dim_mul(symbols, n.output, value_size)}};
    infer->out[PRESENT].type = state;
    infer->out[STATES].type =
        (dg_type){state.dtype, 5, {batch, time, n.state, key_size, value_size}};
    return DG_OK;
}

/* ---- Execution, in float32 ---- */

typedef struct recurrence {
    const dg_run *run;
    const dg_state_kernels *kernels;
    heads n;
    int64_t n_tokens, key_size, value_size;
    float scale;
    const float *in[N_INPUTS];
    float *work; /* `work_size` floats for each worker's head_work */
    int64_t work_size;
} recurrence;

typedef struct head_work {
    dg_state state;
    float *decay, *weights; /* as long as a key */
    float *row;             /* as long as a value */
} head_work;

/* What an input has for one head of a token. A width of 1 serves every head. */
static const float *head_at(const recurrence *r, int input, int64_t token, int64_t head,
                            int64_t n_heads)
{
    int64_t width = r->run->in[input]->type.dims[WIDTH];
    return r->in[input] + token * width + head * (width / n_heads);
}

static void find_decay(const recurrence *r, int64_t token, int64_t head, float *factors)
{
    const dg_tensor *decay = r->run->in[DECAY];
    const float *logs = decay ? head_at(r, DECAY, token, head, r->n.state) : &(float){0};
    bool has_one = !decay || decay->type.dims[WIDTH] == r->n.state;

    for (int64_t k = 0; k < r->key_size; k++)
        factors[k] = has_one && k > 0 ? factors[0] : expf(logs[k]);
}

static void update_state(const recurrence *r, int64_t token, int64_t head, const head_work *work)
{
    const float *key = head_at(r, KEY, token, head / (r->n.state / r->n.key), r->n.key);
    const float *value = head_at(r, VALUE, token, head, r->n.state);

    find_decay(r, token, head, work->decay);
    if (r->run->in[BETA]) {
        float beta = *head_at(r, BETA, token, head, r->n.state);
        for (int64_t k = 0; k < r->key_size; k++) /* the state has yet to decay */
            work->weights[k] = work->decay[k] * key[k];
        r->kernels->read(&work->state, work->weights, work->row);
        for (int64_t i = 0; i < r->value_size; i++)
            work->row[i] = beta * (value[i] - work->row[i]);
        value = work->row;
    }
    r->kernels->write(&work->state, work->decay, key, value);
}

/* Stores the `index`th run of `count` elements of an output, if that is needed. */
static void store(const recurrence *r, int output, int64_t index, const float *from, int64_t count)
{
    const dg_tensor *to = r->run->out[output];

    if (to)
        dg_convert(r->run->machine->kernels, DG_FLOAT32, from, to->type.dtype,
                   (char *)to->data + dg_dtype_bytes(to->type.dtype, index * count), count);
}

static void give_outputs(const recurrence *r, int64_t token, int64_t head, const head_work *work)
{
    int64_t group = r->n.output / r->n.state;

    for (int64_t output = head * group; output < (head + 1) * group; output++) {
        int64_t query = output / (r->n.output / r->n.query);
        r->kernels->read(&work->state, head_at(r, QUERY, token, query, r->n.query), work->row);
        for (int64_t i = 0; i < r->value_size; i++)
            work->row[i] *= r->scale;
        store(r, OUTPUT, token * r->n.output + output, work->row, r->value_size);
    }
}

/* A task is one state of one item of the batch. */
static void run_head(void *context, int64_t task, int worker)
{
    const recurrence *r = context;
    int64_t size = r->key_size * r->value_size, head = task % r->n.state;
    int64_t first = task / r->n.state * r->n_tokens;
    float *state = r->work + worker * r->work_size, *rest = state + size;
    head_work work = {
        {state, r->key_size, r->value_size}, rest, rest + r->key_size, rest + 2 * r->key_size};

    if (r->in[PAST])
        memcpy(state, r->in[PAST] + task * size, (size_t)size * sizeof *state);
    else
        memset(state, 0, (size_t)size * sizeof *state);
    for (int64_t token = first; token < first + r->n_tokens; token++) {
        if (dg_watch_has_stopped(r->run->machine->team.watch, worker))
            return;
        update_state(r, token, head, &work);
        store(r, STATES, token * r->n.state + head, state, size);
        give_outputs(r, token, head, &work);
    }
    store(r, PRESENT, task, state, size);
}

static dg_status run_with(const dg_run *run, const dg_state_kernels *kernels)
{
    const dg_team *team = &run->machine->team;
    const dg_dim *state = run->out[PRESENT]->type.dims;
    recurrence r = {run,
                    kernels,
                    heads_of(run->node),
                    .n_tokens = run->in[QUERY]->type.dims[TIME],
                    .key_size = state[2],
                    .value_size = state[3],
                    .scale = dg_attr_float(run->node, "scale")};

    if (r.scale == 0)
        r.scale = 1 / sqrtf((float)r.key_size);
    for (int input = 0; input < N_INPUTS; input++) {
        if (dg_input_as_float32(run, input, &r.in[input]) != DG_OK)
            return run->err->status;
    }
    r.work_size = dg_round_up((r.key_size + 1) * (r.value_size + 2), DG_CACHE_LINE);
    r.work = dg_run_scratch_matrix(run, team->size, (size_t)r.work_size * sizeof *r.work);
    if (!r.work)
        return run->err->status;
    dg_parallel_for(team, state[BATCH] * r.n.state, run_head, &r);
    return DG_OK;
}

static dg_status linear_attention_reference(const dg_run *run)
{
    return run_with(run, &dg_state_reference);
}

static dg_status linear_attention_tuned(const dg_run *run)
{
    return run_with(run, run->machine->kernels->state);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    heads n = heads_of(rule->node);

    dg_rule_spell(rule, "b1h,b1h,b1h,bh,b1h,b1h -> b1h,bh,b1h");
    dg_rule_factor(rule, 'h')->must_divide[0] = n.key;
    if (!dg_input(rule->node, BETA))
        return;

    dg_rule_operand *beta = &rule->in[BETA];
    if (beta->type->dims[WIDTH] == 1)
        beta->letters[WIDTH] = DG_WHOLE;
    else if (beta->type->dims[WIDTH] != n.state) /* it may turn out to be 1 */
        dg_rule_pin(rule, 'h');
}

static void localise(dg_local_node *local)
{
    dg_localise_head_count(local, "q_num_heads");
    dg_localise_head_count(local, "kv_num_heads");
    dg_localise_head_count(local, "v_num_heads");
}

static const dg_sharding_def sharding = {
    .summary = "b1h,b1h,b1h,bh11 -> b1h,bh11. h is the heads, and a mesh axis must divide "
               "kv_num_heads. The gates are sharded like the values.",
    .build = build_rule,
    .depends_on = {"kv_num_heads", "v_num_heads"},
    .localise = localise,
};

const dg_op_def dg_op_linear_attention = {
    .name = "LinearAttention",
    .summary = "Attention with a state of fixed size: linear, gated, delta or gated delta",
    .since_opset = 27,
    .inputs = DG_PORTS({"query", DG_TYPES_AS_FLOAT32, 'T'}, {"key", DG_TYPES_AS_FLOAT32, 'T'},
                       {"value", DG_TYPES_AS_FLOAT32, 'T'},
                       {"past_state", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                       {"decay", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"beta", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}, {"present_state", DG_TYPES_AS_FLOAT32},
                        {"states", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .attrs =
        DG_ATTRS({DG_STRING("update_rule", "gated_delta")}, {DG_FLOAT("scale", 0)},
                 {DG_INT("q_num_heads", 0), DG_REQUIRED}, {DG_INT("kv_num_heads", 0), DG_REQUIRED},
                 {DG_INT("v_num_heads", 0)}, {DG_INT("chunk_size", 64)}),
    .sharding = &sharding,
    .infer = linear_attention_infer,
    .reference = linear_attention_reference,
    .tuned = linear_attention_tuned,
};
