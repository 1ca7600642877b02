#include "api/verify/roundings.h"

#include "ops/elementwise/steps.h"
#include "ops/matmul/product.h"
#include "tensor/element.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct dg_rounded {
    dg_tensor tensor;
    uint8_t *codes;   /* that a QuantizeLinear made of it, if they are bytes */
    double magnitude; /* the largest that is finite */
    bool is_met;
};

/* Whether the step quantises its first input, and another step has computed that. */
static bool rounds_its_input(const dg_run *run)
{
    const dg_node *node = run->node;
    bool is_product = node->op == &dg_op_matmul_nbits || node->op == &dg_op_linear;
    bool rounds = node->op == &dg_op_quantize_linear ||
                  node->op == &dg_op_dynamic_quantize_linear ||
                  (is_product && dg_describe_product(node).quantisation != DG_ROWS_STAY);

    return rounds && dg_input(node, 0)->producer && dg_type_count(&run->in[0]->type) > 0;
}

static double element_of(const dg_tensor *tensor, int64_t index)
{
    return dg_load_double(tensor->type.dtype, tensor->data, index);
}

static bool gives_bytes(const dg_run *run)
{
    return run->node->op == &dg_op_quantize_linear &&
           dg_dtype_in(run->out[0]->type.dtype, DG_TYPES_8BIT_INT);
}

static dg_status record(void *context, const dg_run *run)
{
    dg_roundings *roundings = context;
    if (!rounds_its_input(run))
        return DG_OK;

    const dg_tensor *input = run->in[0];
    struct dg_rounded rounded = {{input->type, malloc(dg_type_bytes(&input->type))}};
    if (gives_bytes(run))
        rounded.codes = malloc(dg_type_bytes(&run->out[0]->type));
    if (!rounded.tensor.data || (gives_bytes(run) && !rounded.codes) ||
        !DG_LIST_RESERVE(&roundings->inputs, 1)) {
        free(rounded.codes);
        free(rounded.tensor.data);
        return dg_out_of_memory(run->err);
    }
    memcpy(rounded.tensor.data, input->data, dg_type_bytes(&input->type));
    for (int64_t i = 0, count = dg_type_count(&input->type); i < count; i++) {
        if (isfinite(element_of(input, i)))
            rounded.magnitude = fmax(rounded.magnitude, fabs(element_of(input, i)));
    }
    roundings->inputs.at[roundings->inputs.count++] = rounded;
    return DG_OK;
}

/* As dg_compare_tensors would judge, but it stops at the first element that is too far off. */
static bool is_near(const dg_tensor *input, const struct dg_rounded *recorded, double tolerance)
{
    for (int64_t i = 0, count = dg_type_count(&input->type); i < count; i++) {
        double actual = element_of(input, i), expected = element_of(&recorded->tensor, i);
        bool is_same = actual == expected || (isnan(actual) && isnan(expected));
        if (!is_same && !(fabs(actual - expected) <= tolerance * recorded->magnitude))
            return false;
    }
    return true;
}

/* Passes rename, merge and reorder nodes, so a counterpart is known by its data. */
static dg_status follow(void *context, const dg_run *run)
{
    dg_roundings *roundings = context;
    size_t count = rounds_its_input(run) ? roundings->inputs.count : 0, first = roundings->next;
    bool is_found = false;

    for (size_t i = 0; i < count; i++) {
        const dg_tensor *input = run->in[0];
        struct dg_rounded *recorded = &roundings->inputs.at[(first + i) % count];
        size_t bytes = dg_type_bytes(&input->type);

        if (recorded->tensor.type.dtype != input->type.dtype ||
            !dg_shapes_provably_equal(&recorded->tensor.type, &input->type))
            continue;
        recorded->is_met = true;
        if (is_found || !is_near(input, recorded, roundings->tolerance))
            continue;
        /* A view of a feed or a weight, which must not be written, is the same already. */
        if (memcmp(input->data, recorded->tensor.data, bytes) != 0)
            memcpy(input->data, recorded->tensor.data, bytes);
        roundings->next = (first + i + 1) % count;
        is_found = true;
    }
    return DG_OK;
}

/* ---- Codes ---- */

static void record_codes(void *context, const dg_run *run)
{
    const dg_roundings *roundings = context;

    if (rounds_its_input(run) && gives_bytes(run))
        memcpy(roundings->inputs.at[roundings->inputs.count - 1].codes, run->out[0]->data,
               dg_type_bytes(&run->out[0]->type));
}

static bool differs_by_flips(const uint8_t *codes, const uint8_t *recorded, int64_t count)
{
    enum { CODES_PER_FLIP = 100 };
    int64_t n_flips = 0;

    for (int64_t i = 0; i < count; i++) {
        if (abs((int8_t)(codes[i] - recorded[i])) > 1)
            return false;
        n_flips += codes[i] != recorded[i];
    }
    return n_flips <= dg_ceil_div(count, CODES_PER_FLIP);
}

static void follow_codes(void *context, const dg_run *run)
{
    dg_roundings *roundings = context;
    if (run->node->op != &dg_op_fused_elementwise || !dg_ends_quantised(dg_steps_of(run->node)))
        return;

    const dg_tensor *output = run->out[0];
    int64_t n_codes = dg_type_count(&output->type);
    size_t count = roundings->inputs.count, first = roundings->next;
    bool is_found = false;
    for (size_t i = 0; i < count; i++) {
        struct dg_rounded *recorded = &roundings->inputs.at[(first + i) % count];

        if (!recorded->codes || !dg_shapes_provably_equal(&recorded->tensor.type, &output->type))
            continue;
        recorded->is_met = true;
        if (is_found || !differs_by_flips(output->data, recorded->codes, n_codes))
            continue;
        memcpy(output->data, recorded->codes, (size_t)n_codes);
        roundings->next = (first + i + 1) % count;
        is_found = true;
    }
}

dg_observer dg_record_roundings(dg_roundings *roundings)
{
    return (dg_observer){record, record_codes, roundings};
}

dg_observer dg_follow_roundings(dg_roundings *roundings, double tolerance)
{
    roundings->next = 0;
    roundings->tolerance = tolerance;
    for (size_t i = 0; i < roundings->inputs.count; i++)
        roundings->inputs.at[i].is_met = false;
    return (dg_observer){follow, follow_codes, roundings};
}

bool dg_met_all_roundings(const dg_roundings *roundings)
{
    for (size_t i = 0; i < roundings->inputs.count; i++) {
        if (!roundings->inputs.at[i].is_met)
            return false;
    }
    return true;
}

void dg_roundings_free(dg_roundings *roundings)
{
    for (size_t i = 0; i < roundings->inputs.count; i++) {
        free(roundings->inputs.at[i].tensor.data);
        free(roundings->inputs.at[i].codes);
    }
    free(roundings->inputs.at);
}
