#include "check/guess.h"

#include "base/random.h"
#include "target/document.h"
#include "tensor/element.h"

#include <math.h>

enum { MOST_GUESSED_RANK = 6, MOST_HINTED_SIZE = 1 << 16 };

int dg_guess_below(dg_guesser *guesser, int count)
{
    return count > 1 ? (int)(dg_random_bits(&guesser->stream) % (uint64_t)count) : 0;
}

bool dg_guess_chance(dg_guesser *guesser, int percent)
{
    return dg_guess_below(guesser, 100) < percent;
}

static dg_dim guess_size(dg_guesser *guesser)
{
    return guesser->sizes[dg_guess_below(guesser, DG_GUESSED_SIZES)];
}

/* ---- What the guards ask for ---- */

static const dg_condition *find_condition(const dg_conditions *needs, const char *subject,
                                          dg_test test)
{
    for (size_t i = 0; i < needs->count; i++) {
        const dg_condition *need = &needs->at[i];
        if (need->test == test && strcmp(dg_variable_of_subject(need->subject), subject) == 0)
            return need;
    }
    return NULL;
}

const dg_condition *dg_find_in_sample(const dg_guesser *guesser, const char *subject, dg_test test)
{
    return guesser->follows_sample ? find_condition(&guesser->template->sample, subject, test)
                                   : NULL;
}

const dg_condition *dg_find_hint(dg_guesser *guesser, const char *subject, dg_test test)
{
    const dg_guard *const *guards = guesser->template->rule->guards;
    const dg_condition *hint = dg_find_in_sample(guesser, subject, test);

    for (int i = 0; !hint && i < DG_MAX_GUARDS && guards[i]; i++) {
        if (dg_needs_of(guards[i]))
            hint = find_condition(&dg_needs_of(guards[i])->conditions, subject, test);
    }
    return hint;
}

/* Keeps the last axes. */
static void set_rank(dg_guesser *guesser, dg_type *type, int64_t rank)
{
    dg_type old = *type;

    type->rank = (int)dg_min(rank, DG_MAX_RANK);
    for (int back = 1; back <= type->rank; back++)
        type->dims[type->rank - back] =
            back <= old.rank ? old.dims[old.rank - back] : guess_size(guesser);
}

/* A name stands for the same size all through the graph. */
static dg_dim size_of_name(const dg_guesser *guesser, const char *name)
{
    uint64_t hash = 0;

    while (*name)
        hash = hash * 31 + (unsigned char)*name++;
    return guesser->sizes[hash % DG_GUESSED_SIZES];
}

static void follow_shape(dg_guesser *guesser, const json_t *shape, dg_type *type)
{
    bool is_open = dg_json_is_word(json_array_get(shape, 0), "...");
    int count = (int)json_array_size(shape) - is_open;

    set_rank(guesser, type, is_open ? dg_max(count, type->rank) : count);
    for (int back = 1; back <= count; back++) {
        const json_t *dim = json_array_get(shape, json_array_size(shape) - (size_t)back);
        if (json_is_integer(dim))
            type->dims[type->rank - back] = dg_min(json_integer_value(dim), MOST_HINTED_SIZE);
        else if (!dg_json_is_word(dim, "_"))
            type->dims[type->rank - back] = size_of_name(guesser, json_string_value(dim));
    }
}

void dg_follow_hints(dg_guesser *guesser, const char *name, dg_type *type)
{
    const dg_condition *hint;

    if ((hint = dg_find_hint(guesser, name, DG_TEST_DTYPES)) &&
        !dg_dtype_in(type->dtype, hint->dtypes))
        type->dtype = dg_guess_dtype(guesser, hint->dtypes);
    if ((hint = dg_find_hint(guesser, name, DG_TEST_RANKS))) {
        int choice = dg_guess_below(guesser, (int)json_array_size(hint->operand));
        set_rank(guesser, type, json_integer_value(json_array_get(hint->operand, (size_t)choice)));
    }
    if ((hint = dg_find_hint(guesser, name, DG_TEST_SHAPE)))
        follow_shape(guesser, hint->operand, type);
    if ((hint = dg_find_hint(guesser, name, DG_TEST_MIN_LAST_AXIS_BYTES))) {
        int64_t least =
            dg_ceil_div(8 * json_integer_value(hint->operand), dg_dtype_bits(type->dtype));
        set_rank(guesser, type, dg_max(type->rank, 1));
        dg_dim *last = &type->dims[type->rank - 1];
        *last = dg_max(*last, dg_min(least, MOST_HINTED_SIZE));
    }
}

bool dg_has_sample_shape(dg_guesser *guesser, const char *name, const dg_type *type)
{
    const dg_condition *hint = dg_find_in_sample(guesser, name, DG_TEST_SHAPE);
    dg_type wanted = *type;

    if (!hint || !dg_type_is_static(type))
        return true;
    follow_shape(guesser, hint->operand, &wanted);
    return dg_shapes_provably_equal(&wanted, type);
}

/* ---- Types ---- */

static dg_dtype any_of(dg_guesser *guesser, dg_dtype_set set)
{
    for (int skipped = dg_guess_below(guesser, __builtin_popcountll(set)); skipped > 0; skipped--)
        set &= set - 1;
    return set ? (dg_dtype)__builtin_ctzll(set) : DG_FLOAT32;
}

dg_dtype dg_guess_dtype(dg_guesser *guesser, dg_dtype_set allowed)
{
    bool is_usual = !dg_guess_chance(guesser, guesser->boldness / 2);

    if (is_usual && dg_dtype_in(guesser->base.dtype, allowed))
        return guesser->base.dtype;
    if (is_usual && dg_dtype_in(DG_FLOAT32, allowed))
        return DG_FLOAT32;
    allowed &= DG_TYPES_ALL & ~DG_TYPES_COMPLEX;
    return any_of(guesser,
                  dg_dtype_in(DG_FLOAT32, allowed) ? allowed & DG_TYPES_ORDINARY : allowed);
}

static dg_type any_shape(dg_guesser *guesser, int rank)
{
    dg_type type = {0};

    set_rank(guesser, &type, rank);
    return type;
}

/* Each dim of 1 may grow, and any other may become 1. */
static void broadcast_somehow(dg_guesser *guesser, dg_type *type)
{
    for (int axis = 0; axis < type->rank; axis++) {
        if (dg_guess_chance(guesser, 40))
            type->dims[axis] = type->dims[axis] == 1 ? guess_size(guesser) : 1;
    }
}

typedef enum relation {
    SAME,
    SCALAR,
    LAST_AXES,
    BROADCAST,
    MORE_AXES,
    MATRIX,
    BATCH_OF_MATRICES,
    CHANNELS,
    KERNEL,
    OTHER_AXIS,
    BASE,
    UNRELATED,
    N_RELATIONS,
} relation;

dg_type dg_guess_shape(dg_guesser *guesser, const dg_type *neighbour)
{
    dg_type type = dg_type_make(DG_UNDEFINED, neighbour->rank, neighbour->dims);
    int rank = type.rank;
    dg_dim last = rank > 0 ? type.dims[rank - 1] : 1, channels = rank > 1 ? type.dims[1] : 1;

    switch (dg_guess_chance(guesser, 25) ? SAME : (relation)dg_guess_below(guesser, N_RELATIONS)) {
    case SCALAR:
        return any_shape(guesser, 0);
    case LAST_AXES:
        set_rank(guesser, &type, dg_min(rank, 1 + dg_guess_below(guesser, 2)));
        return type;
    case MORE_AXES:
        set_rank(guesser, &type, dg_min(rank + 1, MOST_GUESSED_RANK));
        /* fall through */
    case BROADCAST:
        broadcast_somehow(guesser, &type);
        return type;
    case MATRIX:
        return (dg_type){DG_UNDEFINED, 2, {last, guess_size(guesser)}};
    case BATCH_OF_MATRICES:
        set_rank(guesser, &type, dg_max(rank, 2));
        type.dims[type.rank - 2] = last;
        type.dims[type.rank - 1] = guess_size(guesser);
        return type;
    case CHANNELS:
        return (dg_type){DG_UNDEFINED, 1, {channels}};
    case KERNEL:
        for (int axis = 0; axis < rank; axis++)
            type.dims[axis] = axis == 0 ? guess_size(guesser) : 1 + dg_guess_below(guesser, 2);
        type.dims[1] = channels;
        return type;
    case OTHER_AXIS:
        type.dims[dg_guess_below(guesser, rank)] = guess_size(guesser);
        return type;
    case BASE:
        return guesser->base;
    case UNRELATED:
        return any_shape(guesser, dg_guess_below(guesser, 5));
    default:
        return type;
    }
}

dg_guesser dg_guesser_make(const dg_template *template, const dg_recipe *recipe)
{
    static const dg_dim sizes[] = {1, 2, 2, 2, 3, 3, 4, 4, 5, 8};
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5};
    const dg_pattern *pattern = &template->pattern;
    dg_guesser guesser = {recipe->style, recipe->data, template};

    for (int i = 0; i < DG_GUESSED_SIZES; i++)
        guesser.sizes[i] = sizes[dg_guess_below(&guesser, DG_COUNT(sizes))];
    guesser.base = any_shape(&guesser, ranks[dg_guess_below(&guesser, DG_COUNT(ranks))]);
    guesser.base.dtype =
        dg_guess_chance(&guesser, 50)
            ? DG_FLOAT32
            : any_of(&guesser, dg_guess_chance(&guesser, 50) ? DG_TYPES_FLOAT : DG_TYPES_ORDINARY);
    guesser.boldness = 25 * dg_guess_below(&guesser, 3);
    guesser.follows_sample = dg_guess_chance(&guesser, 50);
    guesser.is_positive = dg_guess_chance(&guesser, 25);

    /* An intermediate can be steered only through what it is made from. */
    for (int name = 0; name < pattern->n_names; name++) {
        if (dg_guess_chance(&guesser, 60))
            dg_follow_hints(&guesser, pattern->names[name], &guesser.base);
    }
    return guesser;
}

/* ---- Data ---- */

/* So that some data lies beyond each bound that the pattern has. */
static double largest_number(const dg_pattern *pattern)
{
    double largest = 1;

    for (int i = 0; i < pattern->n_statements; i++) {
        for (int j = 0; j < pattern->statements[i].n_terms; j++) {
            double number = fabs(pattern->statements[i].terms[j].number);
            largest = number < 1e4 ? fmax(largest, number) : largest;
        }
    }
    return largest;
}

void dg_guess_data(dg_guesser *guesser, const dg_tensor *tensor)
{
    const double amplitudes[] = {1, 2, 4, 8, 2 * largest_number(&guesser->template->pattern)};
    dg_dtype dtype = tensor->type.dtype;
    double amplitude = amplitudes[dg_guess_below(guesser, DG_COUNT(amplitudes))];
    bool is_positive =
        guesser->is_positive || dg_dtype_in(dtype, DG_TYPES_UNSIGNED | DG_TYPE(DG_FLOAT8_E8M0));
    bool has_ties = dg_guess_chance(guesser, 20), is_uniform = dg_guess_chance(guesser, 15);
    double uniform = dg_guess_chance(guesser, 80);

    for (int64_t i = 0; i < dg_type_count(&tensor->type); i++) {
        double fraction = (double)(dg_random_bits(&guesser->data_stream) >> 11) * 0x1p-53;
        double number = amplitude * (is_positive ? fraction : 2 * fraction - 1);
        if (has_ties)
            number = round(2 * number) / 2;
        if (dtype == DG_BOOL)
            number = fraction < 0.5;
        dg_store_double(dtype, tensor->data, i, is_uniform ? uniform : number);
    }
}
