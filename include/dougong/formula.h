/* Formulas, in the notation of docs/ascend/pass-files.md, compiled into one operator.
 *
 * A builder holds a small graph, whose values are numbered. Each formula adds to it:
 *
 *     dg_binding bindings[] = {{"x", DG_BIND_VALUE, x}, {"k", DG_BIND_FLOAT, .f = 0.5}, {"y"}};
 *     dg_builder_apply(builder, "y = Tanh(Mul(x, $k))", bindings, 3, &err);
 *
 * The target's support table is not consulted. After a failure, a builder can only be freed. */
#ifndef DOUGONG_FORMULA_H
#define DOUGONG_FORMULA_H

#include "dougong/operator.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dg_builder dg_builder;

typedef enum dg_binding_kind {
    DG_BIND_NOTHING,
    /* For a name. Several values must be the last operand of a formula that is one call. */
    DG_BIND_VALUE,
    DG_BIND_VALUES,
    /* For a variable. As an operand it keeps all its digits. */
    DG_BIND_INT,
    DG_BIND_FLOAT,
    DG_BIND_STRING,
    DG_BIND_INTS,
    DG_BIND_FLOATS,
} dg_binding_kind;

/* Only the fields of its kind are read: `i` for a value, and `ints` for several. */
typedef struct dg_binding {
    const char *name;
    dg_binding_kind kind;
    int64_t i;
    double f;
    const char *s;
    const int64_t *ints;
    const float *floats;
    size_t count;
} dg_binding;

/* `options` give the target and the number of threads; NULL means the defaults. */
DG_API dg_status dg_builder_create(const dg_options *options, dg_builder **builder, dg_error *err);
DG_API void dg_builder_free(dg_builder *builder);

/* dg_operator_run takes the inputs' addresses in the order of these calls. */
DG_API dg_status dg_builder_input(dg_builder *builder, const dg_descriptor *input, int64_t *value,
                                  dg_error *err);
/* Copies the array. */
DG_API dg_status dg_builder_constant(dg_builder *builder, const dg_array *array, int64_t *value,
                                     dg_error *err);
/* Adds the formula's nodes. The binding of a name that it defines becomes that value. */
DG_API dg_status dg_builder_apply(dg_builder *builder, const char *formula, dg_binding *bindings,
                                  size_t count, dg_error *err);
/* A value laid out densely. A dim that depends on the data is negative. Its dtype is DG_UNDEFINED
 * if there is no such value. */
DG_API dg_descriptor dg_builder_describe(const dg_builder *builder, int64_t value);
/* Has a value written where `output` says. The addresses come in the order of these calls. */
DG_API dg_status dg_builder_output(dg_builder *builder, int64_t value, const dg_descriptor *output,
                                   dg_error *err);
/* Fuses what it can, and gives the operator. The builder can then only be freed. */
DG_API dg_status dg_builder_finish(dg_builder *builder, dg_operator **prepared, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
