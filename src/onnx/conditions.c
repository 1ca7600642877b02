/* The ranges that a specialised graph relies on, as JSON: a list of [least, size, most]. A size is
 * a number, ["dim", input, axis], or [function, size, size]. */
#include "onnx/conditions.h"

#include "graph/model.h"
#include "onnx/schema.h"
#include "target/document.h"

#include <stdlib.h>
#include <string.h>

/* ---- Writing. Each gives NULL if memory is short. ---- */

static json_t *write_size(const dg_graph *graph, dg_dim dim);

static json_t *write_atom(const dg_graph *graph, dg_dim dim)
{
    dg_dim a, b;
    const char *function = dg_dim_function(graph->model->symbols, dim, &a, &b);

    if (function)
        return json_pack("[soo]", function, write_size(graph, a), write_size(graph, b));
    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_type *type = &graph->inputs[i].value->type;
        for (int axis = 0; axis < type->rank; axis++) {
            if (type->dims[axis] == dim)
                return json_pack("[sii]", "dim", i, axis);
        }
    }
    return NULL;
}

static json_t *write_term(const dg_graph *graph, const dg_term *term)
{
    json_t *product = json_integer(term->coefficient);

    for (int i = 0; i < DG_MAX_FACTORS && term->factors[i]; i++)
        product = json_pack("[soo]", "mul", product, write_atom(graph, term->factors[i]));
    return product;
}

static json_t *write_size(const dg_graph *graph, dg_dim dim)
{
    dg_polynomial polynomial;

    if (dg_dim_is_number(dim) || !dg_dim_expand(graph->model->symbols, dim, &polynomial))
        return json_integer(dim);

    json_t *sum = write_term(graph, polynomial.terms);
    for (int i = 1; i < polynomial.n_terms; i++)
        sum = json_pack("[soo]", "add", sum, write_term(graph, &polynomial.terms[i]));
    return sum;
}

static dg_dim any_size(void *context, dg_dim symbol)
{
    (void)context, (void)symbol;
    return 61; /* unlikely to make a divisor 0 */
}

/* A size that is too long to work out meets no condition, and would take too long to write. */
static json_t *write_condition(const dg_graph *graph, const dg_dim_range *range)
{
    dg_substitution trial = {graph->model->symbols, NULL, any_size};

    if (dg_dim_substitute(&trial, range->dim) == DG_DIM_UNKNOWN)
        return json_pack("[iii]", 1, 0, 0);
    return json_pack("[IoI]", (json_int_t)range->least, write_size(graph, range->dim),
                     (json_int_t)range->most);
}

char *dg_write_conditions(const dg_graph *graph)
{
    const dg_dim_range *range;
    json_t *list = json_array();
    int failed = 0;

    for (size_t i = 0; (range = dg_symbols_condition(graph->model->symbols, i)); i++)
        failed |= json_array_append_new(list, write_condition(graph, range));

    char *text = failed ? NULL : json_dumps(list, JSON_COMPACT);
    json_decref(list);
    return text;
}

/* ---- Reading ---- */

/* DG_DIM_UNKNOWN if it is malformed. The parser has bounded the depth. */
static dg_dim read_size(const dg_graph *graph, json_t *size)
{
    static const struct {
        const char *name;
        dg_dim (*apply)(dg_symbols *symbols, dg_dim a, dg_dim b);
    } functions[] = {{"add", dg_dim_add}, {"mul", dg_dim_mul}, {"div", dg_dim_div},
                     {"min", dg_dim_min}, {"max", dg_dim_max}, {"broadcast", dg_dim_broadcast}};
    const char *name;
    json_t *left, *right;

    if (json_is_integer(size) && dg_dim_is_number(json_integer_value(size)))
        return json_integer_value(size);
    if (json_unpack(size, "[soo!]", &name, &left, &right) != 0)
        return DG_DIM_UNKNOWN;

    dg_dim a = read_size(graph, left), b = read_size(graph, right);
    if (strcmp(name, "dim") == 0 && a >= 0 && a < graph->n_inputs && b >= 0 &&
        b < graph->inputs[a].value->type.rank)
        return graph->inputs[a].value->type.dims[b];
    for (size_t i = 0; i < DG_COUNT(functions); i++) {
        if (strcmp(name, functions[i].name) == 0)
            return functions[i].apply(graph->model->symbols, a, b);
    }
    return DG_DIM_UNKNOWN;
}

static dg_status read_condition(const dg_graph *graph, json_t *condition, dg_error *err)
{
    json_int_t least, most;
    json_t *size;
    dg_dim dim = json_unpack(condition, "[IoI!]", &least, &size, &most) == 0
                     ? read_size(graph, size)
                     : DG_DIM_UNKNOWN;

    if (dim == DG_DIM_UNKNOWN)
        return dg_fail(err, DG_ERR_MODEL, DG_KEY_SPECIALISED " has a malformed condition");
    if (!dg_dim_rely_on_range(graph->model->symbols, dim, least, most))
        return dg_fail(err, DG_ERR_SHAPE, "the model was compiled for other sizes than these dims");
    return DG_OK;
}

dg_status dg_read_conditions(const dg_graph *graph, const char *text, dg_error *err)
{
    json_t *list;
    dg_status status = dg_json_load(text, strlen(text), &list, err);

    if (status != DG_ERR_MEMORY && !json_is_array(list))
        status = dg_fail(err, DG_ERR_MODEL, DG_KEY_SPECIALISED " is not a JSON list");
    for (size_t i = 0; status == DG_OK && i < json_array_size(list); i++)
        status = read_condition(graph, json_array_get(list, i), err);
    json_decref(list);
    return status;
}
