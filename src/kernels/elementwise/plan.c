#include "kernels/elementwise/plan.h"

#include <assert.h>

enum { PLAIN_COST = 32, WHOLE_VECTORS = 64 /* elements, of any size */ };

/* ---- Choosing a kernel ---- */

struct kernel {
    dg_block_fn *run;
    dg_dtype numbers, bools; /* the dtypes in which it takes and gives them */
};

static bool ignores_sign(dg_function function)
{
    return function == DG_FN_ADD || function == DG_FN_SUB || function == DG_FN_MUL ||
           function == DG_FN_AND || function == DG_FN_OR || function == DG_FN_XOR ||
           function == DG_FN_COMPLEMENT || function == DG_FN_EQUAL || function == DG_FN_SELECT;
}

/* NULL if the integers must be widened first. */
static dg_block_fn *kernel_of_width(const dg_elementwise_kernels *kernels, dg_function function,
                                    dg_dtype dtype)
{
    bool any_sign = ignores_sign(function);

    if (dtype == DG_UINT8 || (dtype == DG_INT8 && any_sign))
        return kernels->uint8[function];
    if (dtype == DG_INT32 || (dtype == DG_UINT32 && any_sign))
        return kernels->int32[function];
    if (dtype == DG_UINT64 && any_sign)
        return kernels->int64[function];
    return dtype == DG_BOOL ? kernels->boolean[function] : NULL;
}

/* Only a power, or a sum of halves, has numbers of two dtypes. Its first may be Where's bool. */
static struct kernel choose_kernel(const dg_elementwise_kernels *kernels, dg_function function,
                                   dg_dtype first, dg_dtype last)
{
    const dg_dtype_set in_float32 = DG_TYPE(DG_FLOAT32) | DG_TYPES_HALF;

    if (dg_dtype_in(last, in_float32) && dg_dtype_in(first, in_float32 | DG_TYPE(DG_BOOL)) &&
        kernels->float32[function])
        return (struct kernel){kernels->float32[function], DG_FLOAT32, DG_BOOL};
    if (dg_dtype_in(first, DG_TYPES_FLOAT) || dg_dtype_in(last, DG_TYPES_FLOAT)) {
        if (kernels->float64[function])
            return (struct kernel){kernels->float64[function], DG_FLOAT64, DG_BOOL};
        return (struct kernel){dg_plain_reals, DG_FLOAT64, DG_FLOAT64};
    }

    dg_block_fn *narrow = kernel_of_width(kernels, function, last);
    if (narrow)
        return (struct kernel){narrow, last, DG_BOOL};
    if (last != DG_UINT64 && kernels->int64[function])
        return (struct kernel){kernels->int64[function], DG_INT64, DG_BOOL};
    return (struct kernel){last == DG_UINT64 ? dg_plain_uint64 : dg_plain_integers, DG_INT64,
                           DG_INT64};
}

/* Roughly, and only to decide when another thread is worth it. */
static int cost_of(struct kernel kernel, dg_function function)
{
    static const uint8_t extra[DG_N_FUNCTIONS] = {
        [DG_FN_SQRT] = 1,   [DG_FN_EXP] = 2,       [DG_FN_EXPM1] = 3,    [DG_FN_LOG] = 3,
        [DG_FN_LOG1P] = 4,  [DG_FN_ERF] = 4,       [DG_FN_SIN] = 5,      [DG_FN_COS] = 5,
        [DG_FN_TAN] = 9,    [DG_FN_ASIN] = 3,      [DG_FN_ACOS] = 3,     [DG_FN_ATAN] = 3,
        [DG_FN_SINH] = 4,   [DG_FN_COSH] = 3,      [DG_FN_TANH] = 3,     [DG_FN_ASINH] = 7,
        [DG_FN_ACOSH] = 7,  [DG_FN_ATANH] = 7,     [DG_FN_ELU] = 3,      [DG_FN_SELU] = 3,
        [DG_FN_CELU] = 3,   [DG_FN_SIGMOID] = 3,   [DG_FN_SOFTPLUS] = 5, [DG_FN_MISH] = 3,
        [DG_FN_GELU] = 3,   [DG_FN_GELU_TANH] = 3, [DG_FN_SWISH] = 3,    [DG_FN_SCALED_TANH] = 3,
        [DG_FN_DIV] = 1,    [DG_FN_MOD] = 3,       [DG_FN_REM] = 3,      [DG_FN_POW] = 15,
        [DG_FN_EXP2] = 2,   [DG_FN_LOG2] = 3,      [DG_FN_LOG10] = 3,    [DG_FN_ERFC] = 5,
        [DG_FN_ERFINV] = 6, [DG_FN_LGAMMA] = 25,   [DG_FN_ATAN2] = 4,
    };

    if (kernel.bools != DG_BOOL)
        return PLAIN_COST;
    return (1 + extra[function]) * (dg_dtype_bits(kernel.numbers) == 64 ? 2 : 1);
}

/* ---- From steps to actions ---- */

struct value {
    int place;
    dg_dtype dtype;
};

struct planner {
    dg_chain_plan *plan;
    struct value values[DG_CHAIN_VALUES];
    bool is_free[DG_MAX_CHAIN_PLACES];
    bool is_read_in_full[DG_MAX_CHAIN_PLACES]; /* so it cannot be uniform */
};

static int size_of(dg_dtype dtype)
{
    return dg_dtype_bits(dtype) / 8;
}

static int new_buffer(struct planner *planner, dg_dtype dtype)
{
    dg_chain_plan *plan = planner->plan;

    plan->buffer_sizes[plan->n_places] = (uint8_t)size_of(dtype);
    return plan->n_places++;
}

static int take_buffer(struct planner *planner, dg_dtype dtype)
{
    const dg_chain_plan *plan = planner->plan;

    for (int place = DG_OUTPUT_PLACE + 1; place < plan->n_places; place++) {
        if (planner->is_free[place] && plan->buffer_sizes[place] == size_of(dtype)) {
            planner->is_free[place] = false;
            return place;
        }
    }
    return new_buffer(planner, dtype);
}

static struct value convert(dg_chain_plan *plan, struct value from, int place, dg_dtype dtype)
{
    plan->actions[plan->n_actions++] = (dg_chain_action){
        .from = from.dtype, .to = dtype, .n_in = 1, .in = {from.place}, .out = place};
    plan->cost++;
    return (struct value){place, dtype};
}

/* Such an input is converted again only when it has changed, so nothing may share its buffer. */
static bool is_broadcast(const dg_chain_plan *plan, int place)
{
    return place < DG_OUTPUT_PLACE && plan->inputs[place].operand != DG_WHOLE_OPERAND;
}

/* Gives the dtype of the kernel's result, whose place is still to be set. */
static dg_dtype add_kernel(struct planner *planner, const dg_chain_step *step)
{
    dg_chain_plan *plan = planner->plan;
    const struct value *values = planner->values;
    struct kernel kernel = choose_kernel(plan->kernels->elementwise, step->formula.function,
                                         values[step->arguments[0]].dtype,
                                         values[step->arguments[step->n_arguments - 1]].dtype);
    dg_chain_action action = {kernel.run, &step->formula, .n_in = step->n_arguments};
    bool takes_uniform = kernel.numbers == DG_FLOAT32 && step->dtype != DG_BOOL &&
                         step->formula.function != DG_FN_SELECT && step->n_arguments > 1;
    bool is_temporary[DG_MAX_ARGUMENTS] = {0};

    for (int i = 0; i < step->n_arguments; i++) {
        struct value argument = values[step->arguments[i]];
        dg_dtype wanted = argument.dtype == DG_BOOL ? kernel.bools : kernel.numbers;

        if (argument.dtype != wanted) {
            is_temporary[i] = !is_broadcast(plan, argument.place);
            int place = (is_temporary[i] ? take_buffer : new_buffer)(planner, wanted);
            argument = convert(plan, argument, place, wanted);
            plan->actions[plan->n_actions - 1].lasts = !is_temporary[i];
        }
        action.in[i] = argument.place;
        planner->is_read_in_full[values[step->arguments[i]].place] |=
            !takes_uniform || argument.place > DG_OUTPUT_PLACE;
    }
    for (int i = 0; i < step->n_arguments; i++)
        planner->is_free[action.in[i]] = is_temporary[i];
    plan->actions[plan->n_actions++] = action;
    plan->cost += cost_of(kernel, step->formula.function);
    return step->dtype == DG_BOOL ? kernel.bools : kernel.numbers;
}

/* A result may take the buffer of an argument that nothing reads afterwards. */
static void add_step(struct planner *planner, const dg_chain *chain, int index)
{
    dg_chain_plan *plan = planner->plan;
    const dg_chain_step *step = &chain->steps[index];
    bool is_last = index == chain->n_steps - 1,
         has_kernel = step->formula.function != DG_FN_IDENTITY;
    struct value result = planner->values[step->arguments[0]];

    if (has_kernel)
        result.dtype = add_kernel(planner, step);
    else
        planner->is_read_in_full[result.place] = true;
    for (int i = 0; i < step->n_arguments; i++) {
        if (chain->last_readers[step->arguments[i]] == index)
            planner->is_free[planner->values[step->arguments[i]].place] = true;
    }

    bool converts = !has_kernel || result.dtype != step->dtype;
    if (has_kernel) {
        result.place = is_last && !converts ? DG_OUTPUT_PLACE : take_buffer(planner, result.dtype);
        plan->actions[plan->n_actions - 1].out = result.place;
        planner->is_free[result.place] = converts;
    }
    if (converts)
        result =
            convert(plan, result, is_last ? DG_OUTPUT_PLACE : take_buffer(planner, step->dtype),
                    step->dtype);
    if (dg_is_recoding(step))
        plan->actions[plan->n_actions - 1].formula = &step->formula;
    planner->values[DG_FIRST_RESULT + index] = result;
}

/* ---- Cutting the work into blocks ---- */

static bool have_same_strides(const dg_walk *walk, int a, int b)
{
    for (int axis = 0; axis < walk->rank; axis++) {
        if (walk->axes[axis].strides[a] != walk->axes[axis].strides[b])
            return false;
    }
    return true;
}

/* Inputs of one shape share an operand of the walk. The output's is still free, to compare in. */
static int find_operand(dg_walk *walk, const dg_type *type, int *n_operands)
{
    for (int axis = 0; axis < walk->rank; axis++)
        walk->axes[axis].strides[DG_WHOLE_OPERAND] = 0;
    dg_walk_set_dense(walk, DG_WHOLE_OPERAND, type);
    for (int operand = 0; operand < *n_operands; operand++) {
        if (have_same_strides(walk, operand, DG_WHOLE_OPERAND))
            return operand;
    }
    assert(*n_operands < DG_MAX_BROADCASTS);
    dg_walk_set_dense(walk, *n_operands, type);
    return (*n_operands)++;
}

static void add_inputs(struct planner *planner, const dg_chain_job *job)
{
    dg_chain_plan *plan = planner->plan;
    int64_t count = dg_type_count(&job->out->type);
    int n_operands = 0;

    plan->tiles = dg_walk_over(&job->out->type);
    for (int i = 0; i < job->n_inputs; i++) {
        const dg_type *type = &job->in[i]->type;
        int64_t own_count = dg_type_count(type);
        dg_chain_input *input = &plan->inputs[i];

        *input = (dg_chain_input){job->in[i]->data, size_of(type->dtype), DG_WHOLE_OPERAND};
        if (own_count != count) {
            input->operand =
                own_count == 1 ? DG_NO_OPERAND : find_operand(&plan->tiles, type, &n_operands);
            plan->buffer_sizes[i] = (uint8_t)input->size;
        }
        planner->values[i] = (struct value){i, type->dtype};
    }
    dg_walk_set_dense(&plan->tiles, DG_WHOLE_OPERAND, &job->out->type);
    dg_walk_simplify(&plan->tiles);
}

/* Each buffer starts at a cache line, and has another to spare after it. */
static int64_t block_capacity(const dg_chain_plan *plan)
{
    int bytes = 0, room = DG_CHAIN_ARENA_BYTES;

    for (int place = 0; place < plan->n_places; place++) {
        bytes += plan->buffer_sizes[place];
        room -= plan->buffer_sizes[place] ? 2 * DG_CACHE_LINE : 0;
    }
    if (bytes == 0)
        return INT64_MAX;

    /* What streams past must not push the buffers out of the cache. */
    bytes += plan->output_size;
    for (int i = 0; i < plan->n_inputs; i++)
        bytes += plan->inputs[i].operand == DG_WHOLE_OPERAND ? plan->inputs[i].size : 0;

    int capacity = (int)dg_min(room / bytes, DG_MAX_CHAIN_BLOCK);
    return capacity < WHOLE_VECTORS ? capacity : capacity - capacity % WHOLE_VECTORS;
}

static void cut_into_tiles(dg_chain_plan *plan)
{
    dg_walk *walk = &plan->tiles;
    int64_t capacity = block_capacity(plan);

    plan->full_rank = walk->rank;
    plan->tile_size = 1;
    while (walk->rank > 1 && plan->tile_size * walk->axes[walk->rank - 1].extent <= capacity / 2)
        plan->tile_size *= walk->axes[--walk->rank].extent;
    plan->tiles_per_block = dg_min(walk->axes[walk->rank - 1].extent, capacity / plan->tile_size);
}

static void describe_block(const dg_chain_plan *plan, dg_chain_input *input, bool is_read_in_full)
{
    if (input->operand == DG_WHOLE_OPERAND)
        return;

    input->is_uniform = !is_read_in_full;
    for (int axis = plan->tiles.rank - 1; axis < plan->full_rank; axis++) {
        bool moves =
            input->operand != DG_NO_OPERAND && plan->tiles.axes[axis].strides[input->operand] != 0;
        input->is_spread |= !moves;
        input->is_uniform &= !moves;
    }
}

void dg_plan_chain(dg_chain_plan *plan, const dg_kernels *kernels, const dg_chain_job *job)
{
    struct planner planner = {plan};

    plan->kernels = kernels;
    plan->n_inputs = job->n_inputs;
    plan->n_places = DG_OUTPUT_PLACE + 1;
    plan->n_actions = plan->cost = 0;
    plan->output_size = size_of(job->out->type.dtype);
    for (int place = 0; place < plan->n_places; place++)
        plan->buffer_sizes[place] = 0;

    add_inputs(&planner, job);
    for (int i = 0; i < job->chain->n_steps; i++)
        add_step(&planner, job->chain, i);
    cut_into_tiles(plan);
    for (int i = 0; i < job->n_inputs; i++)
        describe_block(plan, &plan->inputs[i], planner.is_read_in_full[i]);
}
