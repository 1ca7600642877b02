/* Trilu: the upper or lower triangle of each matrix, with zeros elsewhere. */
#include "ops/movement.h"
#include "tensor/element.h"

#include <string.h>

struct triangle {
    const char *from;
    char *to;
    int64_t n_rows, n_columns, element_bytes;
    int64_t diagonal; /* its column in row 0 */
    bool upper;
};

static dg_status trilu_infer(const dg_infer *infer)
{
    if (dg_check_least_rank(infer, 2) != DG_OK || dg_check_one_element(infer, 1) != DG_OK)
        return infer->err->status;
    return dg_infer_like_input(infer);
}

static void cut_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct triangle *triangle = context;
    size_t row_bytes = (size_t)(triangle->n_columns * triangle->element_bytes);

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        const char *from = triangle->from + (size_t)row * row_bytes;
        char *to = triangle->to + (size_t)row * row_bytes;
        int64_t edge = row % triangle->n_rows + triangle->diagonal + !triangle->upper;
        size_t left =
            (size_t)(dg_min(dg_max(edge, 0), triangle->n_columns) * triangle->element_bytes);

        if (triangle->upper) {
            memset(to, 0, left);
            memcpy(to + left, from + left, row_bytes - left);
        } else {
            memcpy(to, from, left);
            memset(to + left, 0, row_bytes - left);
        }
    }
}

static dg_status trilu_reference(const dg_run *run)
{
    const dg_type *x = &run->in[0]->type;
    int64_t k = run->in[1] ? dg_load_int(DG_INT64, run->in[1]->data, 0) : 0;
    struct triangle triangle = {
        .from = run->in[0]->data,
        .to = run->out[0]->data,
        .n_rows = x->dims[x->rank - 2],
        .n_columns = x->dims[x->rank - 1],
        .element_bytes = dg_dtype_bits(x->dtype) / 8,
        .diagonal = dg_min(k, DG_MAX_ELEMENTS), /* so that adding a row can't overflow */
        .upper = dg_attr_int(run->node, "upper") != 0,
    };
    int64_t n_rows = dg_type_count_axes(x, 0, x->rank - 1);
    int64_t row_bytes = triangle.n_columns * triangle.element_bytes;

    dg_parallel_ranges(dg_team_for_copy(&run->machine->team, n_rows, row_bytes), n_rows,
                       DG_COPY_GRAIN_BYTES / row_bytes, cut_rows, &triangle);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_axes_from(rule->in->rank - 2, rule->in->rank));
}

static const dg_sharding_def sharding = {
    .summary = "abc -> a11. Each matrix is whole.",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(1),
};

const dg_op_def dg_op_trilu = {
    .name = "Trilu",
    .summary = "The upper or lower triangle of each matrix",
    .since_opset = 14,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}, {"k", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("upper", 1)}),
    .sharding = &sharding,
    .infer = trilu_infer,
    .reference = trilu_reference,
};
