/* Attributes, and operands that are sizes or axes. Their names are the only clue to their form. */
#include "check/guess.h"
#include "target/document.h"

#define ANY(guesser, choices) ((choices)[dg_guess_below(guesser, DG_COUNT(choices))])

static bool is(const char *name, const char *other)
{
    return strcmp(name, other) == 0;
}

static void shuffle(dg_guesser *guesser, int64_t *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int j = dg_guess_below(guesser, i + 1);
        int64_t item = items[i];
        items[i] = items[j];
        items[j] = item;
    }
}

static int guess_perm(dg_guesser *guesser, int rank, int64_t *perm)
{
    for (int axis = 0; axis < rank; axis++)
        perm[axis] = axis;
    if (rank > 2 && dg_guess_chance(guesser, 40))
        shuffle(guesser, perm + rank - 2, 2);
    else
        shuffle(guesser, perm, rank);
    return rank;
}

static int guess_axes(dg_guesser *guesser, int rank, int64_t *axes)
{
    int count = (int)dg_min(guesser->list_length, dg_max(rank, 1));
    bool are_last = dg_guess_chance(guesser, 40), from_end = dg_guess_chance(guesser, 50);

    axes[0] = 0;
    guess_perm(guesser, rank, axes);
    for (int i = 0; i < count; i++)
        axes[i] = (are_last ? rank - count + i : axes[i]) - (from_end ? rank : 0);
    return count;
}

/* For a Reshape, or now and then an Expand. */
static int guess_sizes(dg_guesser *guesser, const dg_type *x, int64_t *sizes)
{
    dg_type type = dg_guess_chance(guesser, 30) ? dg_guess_shape(guesser, x) : *x;
    int axis = dg_guess_below(guesser, type.rank), change = dg_guess_below(guesser, 6);

    if (change == 0 && dg_type_count(&guesser->base) == dg_type_count(x))
        type = guesser->base;
    memcpy(sizes, type.dims, sizeof type.dims);
    if (change == 1 || (change == 0 && dg_guess_chance(guesser, 50)))
        shuffle(guesser, sizes, type.rank);
    if (change == 2 && axis + 1 < type.rank) {
        sizes[axis + 1] *= sizes[axis];
        memmove(sizes + axis, sizes + axis + 1, (size_t)(--type.rank - axis) * sizeof *sizes);
    }
    if (change == 3 && type.rank < DG_MAX_RANK) {
        memmove(sizes + axis + 1, sizes + axis, (size_t)(type.rank++ - axis) * sizeof *sizes);
        sizes[axis] = axis + 1 < type.rank && sizes[axis] % 2 == 0 ? 2 : 1;
        sizes[axis + 1] /= sizes[axis];
    }
    if (dg_guess_chance(guesser, guesser->boldness))
        sizes[dg_guess_below(guesser, type.rank)] = -dg_guess_below(guesser, 2);
    return type.rank;
}

static int fill(dg_guesser *guesser, int count, int least, int most, int64_t *ints)
{
    for (int i = 0; i < count; i++)
        ints[i] = least + dg_guess_below(guesser, most - least + 1);
    return count;
}

static int guess_bounds(dg_guesser *guesser, const char *port, const dg_type *x, int64_t *ints)
{
    dg_dim half = x->rank > 0 ? x->dims[x->rank - 1] / 2 : 0;
    const int64_t starts[] = {0, 0, half, 1, -1}, ends[] = {INT32_MAX, half, 1, -1, INT32_MIN};
    const int64_t steps[] = {1, 1, 1, 2, -1};

    for (int i = 0; i < guesser->list_length; i++)
        ints[i] = is(port, "starts") ? ANY(guesser, starts)
                  : is(port, "ends") ? ANY(guesser, ends)
                                     : ANY(guesser, steps);
    return guesser->list_length;
}

/* -1 if the name gives no clue. */
static int guess_list(dg_guesser *guesser, const char *name, const dg_type *x, int64_t *ints)
{
    int n_spatial = (int)dg_max(x->rank - 2, 0);

    if (is(name, "perm"))
        return guess_perm(guesser, x->rank, ints);
    if (is(name, "axes"))
        return guess_axes(guesser, x->rank + dg_guess_chance(guesser, 20), ints);
    if (is(name, "shape") || is(name, "sizes"))
        return guess_sizes(guesser, x, ints);
    if (is(name, "starts") || is(name, "ends") || is(name, "steps"))
        return guess_bounds(guesser, name, x, ints);
    if (is(name, "pads"))
        return fill(guesser, 2 * (dg_guess_chance(guesser, 50) ? x->rank : n_spatial), 0,
                    dg_guess_below(guesser, 3), ints);
    if (is(name, "repeats"))
        return fill(guesser, x->rank, 1, 2, ints);
    if (is(name, "strides") || is(name, "dilations") || is(name, "kernel_shape"))
        return fill(guesser, n_spatial, 1, 2, ints);
    if (!is(name, "split") || x->rank == 0)
        return -1;

    dg_dim length = x->dims[dg_guess_below(guesser, x->rank)];
    ints[0] = dg_guess_chance(guesser, 70) ? length / 2 : 1;
    ints[1] = length - ints[0];
    return 2;
}

dg_type dg_guess_ints(dg_guesser *guesser, const char *port, const dg_type *x, int64_t *ints)
{
    dg_type type = {DG_INT64, 1, {guess_list(guesser, port, x, ints)}};

    if (type.dims[0] >= 0)
        return type;
    type = dg_guess_shape(guesser, x);
    if (dg_type_count(&type) > DG_MAX_INTS || dg_guess_chance(guesser, 50))
        type = (dg_type){DG_INT64, dg_guess_below(guesser, 2), {1 + dg_guess_below(guesser, 2)}};
    fill(guesser, DG_MAX_INTS, -dg_guess_chance(guesser, guesser->boldness),
         dg_guess_below(guesser, 3), ints);
    return type;
}

/* ---- Attributes ---- */

/* Inference refuses those that are another operator's. */
static const char *guess_word(dg_guesser *guesser, const dg_attr *fallback)
{
    static const char *const words[][8] = {
        {"activation", "Relu", "Tanh", "Sigmoid"},
        {"approximate", "tanh"},
        {"auto_pad", "SAME_UPPER", "SAME_LOWER", "VALID"},
        {"coordinate_transformation_mode", "asymmetric", "align_corners", "pytorch_half_pixel"},
        {"direction", "LEFT", "RIGHT", "reverse", "bidirectional"},
        {"dst_format", "ND", "FRACTAL_NZ"},
        {"mode", "reflect", "edge", "wrap", "nearest", "linear", "cubic", "CRD"},
        {"nearest_mode", "floor", "ceil", "round_prefer_ceil"},
        {"padding_mode", "border", "reflection"},
        {"reduction", "add", "mul", "max", "min"},
        {"src_format", "ND", "FRACTAL_NZ"},
    };

    for (size_t i = 0; i < DG_COUNT(words); i++) {
        int count = 0;
        while (count < (int)DG_COUNT(words[i]) && words[i][count])
            count++;
        if (is(words[i][0], fallback->name))
            return words[i][1 + dg_guess_below(guesser, count - 1)];
    }
    return fallback->s ? fallback->s : "";
}

static int64_t guess_int(dg_guesser *guesser, const char *name, const dg_type *x)
{
    static const int64_t small[] = {0, 0, 1, 1, 1, 2, 2, -1, 3};

    if (is(name, "to") || is(name, "dtype") || is(name, "output_dtype"))
        return dg_guess_dtype(guesser, dg_guess_chance(guesser, 25)
                                           ? DG_TYPES_ORDINARY
                                           : DG_TYPES_ORDINARY & ~DG_TYPE(x->dtype));
    if (strstr(name, "axis"))
        return dg_guess_below(guesser, 2 * x->rank + 1) - x->rank;
    if (strstr(name, "block") || is(name, "bits"))
        return 1 << dg_guess_below(guesser, 6);
    return is(name, "num_outputs") ? 2 : ANY(guesser, small);
}

static bool follow_values(dg_guesser *guesser, const dg_condition *hint, dg_attr *attr)
{
    int choice = dg_guess_below(guesser, (int)json_array_size(hint->operand));
    const json_t *value = json_array_get(hint->operand, (size_t)choice);
    if (attr->kind == DG_ATTR_INT && json_is_integer(value))
        attr->i = json_integer_value(value);
    else if (attr->kind == DG_ATTR_FLOAT)
        attr->f = (float)json_number_value(value);
    else if (attr->kind == DG_ATTR_STRING && json_is_string(value))
        attr->s = json_string_value(value);
    else
        return false;
    return true;
}

dg_attr dg_guess_attr(dg_guesser *guesser, const dg_attr_def *def, bool is_bound,
                      const dg_condition *values, const dg_type *x, dg_attr_storage *storage)
{
    static const float reals[] = {1, 0.5F, 2, 0.125F, 1.5F, 3, 1.0F / 6};
    dg_attr attr = {def->fallback.name, def->fallback.kind};
    int percent = guesser->boldness + (is_bound || def->presence == DG_NO_DEFAULT ? 30 : 0);

    if (values && follow_values(guesser, values, &attr))
        return attr;
    if (def->presence != DG_REQUIRED && !dg_guess_chance(guesser, percent))
        return (dg_attr){0};
    switch (attr.kind) {
    case DG_ATTR_INT:
        attr.i = guess_int(guesser, attr.name, x);
        return attr;
    case DG_ATTR_FLOAT:
        attr.f = ANY(guesser, reals);
        return attr;
    case DG_ATTR_STRING:
        attr.s = guess_word(guesser, &def->fallback);
        return attr;
    case DG_ATTR_INTS:
        attr.ints = storage->ints;
        attr.count = guess_list(guesser, attr.name, x, storage->ints);
        if (attr.count < 0)
            attr.count = fill(guesser, dg_guess_below(guesser, x->rank + 1), 0, 2, storage->ints);
        return attr;
    case DG_ATTR_FLOATS:
        attr.floats = storage->floats;
        for (int count = 1 + dg_guess_below(guesser, 2); attr.count < count;)
            storage->floats[attr.count++] = ANY(guesser, reals);
        return attr;
    default:
        return (dg_attr){0};
    }
}
