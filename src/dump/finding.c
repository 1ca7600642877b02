#include "dump/finding.h"

#include "dump/reading.h"
#include "kernels/move/convert.h"
#include "kernels/move/relayout.h"
#include "tensor/compare.h"
#include "tensor/element.h"
#include "tensor/format.h"

#include <math.h>
#include <stdlib.h>

struct judge {
    const dg_evidence *evidence;
    const dg_machine *machine;
    dg_tensor file, expected[DG_N_SIDES]; /* as real numbers; the expected ones are plain too */
    dg_reading reading;
    dg_tensor dumped; /* the file, by that reading */
    dg_finding *finding;
    dg_text *note;
};

/* ---- Forms of a tensor ---- */

/* The same bytes, in a dtype whose elements can be measured. */
static dg_tensor as_real_numbers(dg_tensor tensor)
{
    dg_type *type = &tensor.type;

    if (type->dtype == DG_FLOAT4_E1M2)
        type->dtype = DG_UINT4;
    if (!dg_dtype_in(type->dtype, DG_TYPES_COMPLEX))
        return tensor;
    type->dtype = type->dtype == DG_COMPLEX64 ? DG_FLOAT32 : DG_FLOAT64;
    if (type->rank == 0)
        type->dims[type->rank++] = 1;
    type->dims[type->rank - 1] *= 2;
    return tensor;
}

/* The data is scratch memory, and NULL if that is short. */
static dg_tensor unpack(const dg_machine *machine, const dg_layout *layout, const void *stored)
{
    dg_type type = dg_type_make(layout->logical.dtype, layout->logical.rank, layout->logical.dims);
    void *plain = dg_scratch_take(machine->scratch, dg_type_bytes(&type) + 1);

    if (plain && dg_type_count(&type) > 0)
        dg_layout_unpack(machine, layout, stored, plain);
    return (dg_tensor){type, plain};
}

static dg_tensor measurable(const dg_machine *machine, const dg_tensor *tensor)
{
    dg_layout layout = tensor->packed ? *tensor->packed : dg_type_layout(&tensor->type);
    dg_tensor plain = {tensor->type, tensor->data};

    if (tensor->packed)
        plain.data = unpack(machine, &layout, tensor->data).data;
    if (plain.data && dg_format_is_tiled(plain.type.format)) {
        layout = dg_type_layout(&plain.type);
        plain = unpack(machine, &layout, plain.data);
    }
    return as_real_numbers(plain);
}

/* ---- Notes ---- */

DG_PRINTF(2, 3) static void tell(const struct judge *judge, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    dg_text_append(judge->note, "%s", judge->note->text[0] ? "; " : "");
    dg_text_vappend(judge->note, format, args);
    va_end(args);
}

static void tell_size(const struct judge *judge)
{
    const dg_type *file = &judge->evidence->file.type, *type = &judge->finding->type;

    if (dg_is_raw(&judge->file))
        tell(judge, "the file has %zu bytes, but %s takes %zu", dg_type_bytes(file),
             dg_type_text(NULL, type).text, dg_type_bytes(type));
    else
        tell(judge, "the file has %s, but the tensor is %s", dg_type_text(NULL, file).text,
             dg_type_text(NULL, type).text);
}

static void tell_order(const struct judge *judge)
{
    const dg_layout *layout = &judge->reading.layout;
    dg_dim order[DG_MAX_RANK];
    int n_moved = 0;

    for (int axis = 0; axis < layout->rank; axis++) {
        order[axis] = layout->axes[axis].logical_axis;
        n_moved += order[axis] != axis;
    }
    tell(judge, "%s: its axes are in the order %s", n_moved == 2 ? "transposed" : "permuted",
         dg_dims_text(NULL, order, layout->rank).text);
}

/* Whether the file's shape promises another order of the elements than they have. A file that only
 * merges or splits axes promises none. */
static bool misleads(const struct judge *judge)
{
    const dg_reading *reading = &judge->reading;

    if (reading->is_permuted)
        return true;
    return !reading->has_its_shape && judge->file.type.rank == judge->dumped.type.rank;
}

/* A file that is cut short may by chance have the size of another dtype or layout. */
static bool is_guessed_from_size(const struct judge *judge)
{
    const dg_type *file = &judge->file.type, *type = &judge->finding->type;

    if (dg_is_raw(&judge->file))
        return dg_type_bytes(file) != dg_type_bytes(type);
    return dg_type_count(file) != dg_type_count(&judge->dumped.type) &&
           (file->rank <= 1 || !judge->reading.has_its_shape);
}

static void tell_storage(const struct judge *judge)
{
    const dg_reading *reading = &judge->reading;
    const dg_type *stored = &reading->stored;

    if (reading->is_far_off && is_guessed_from_size(judge))
        tell_size(judge);
    if (stored->dtype != judge->expected[DG_REFERENCE].type.dtype)
        tell(judge, "in %s", dg_dtype_name(stored->dtype));
    if (reading->is_permuted)
        tell_order(judge);
    else if (dg_format_is_tiled(stored->format))
        tell(judge, "in the layout %s", dg_format_text(stored).text);
    if (!reading->has_its_shape)
        tell(judge, "the file's shape is %s", dg_shape_text(NULL, &judge->file.type).text);
}

static void tell_worst(const struct judge *judge, int side)
{
    const dg_distance *distance = &judge->finding->distances[side];
    const dg_tensor *dumped = &judge->dumped, *expected = &judge->expected[side];

    if (distance->n_nans > 0)
        tell(judge, "%" PRId64 " NaN", distance->n_nans);
    if (distance->n_infinities > 0)
        tell(judge, "%" PRId64 " infinite", distance->n_infinities);
    tell(judge, "element %s is %.7g, not %.7g",
         dg_position_text(&expected->type, distance->worst).text,
         dg_load_double(dumped->type.dtype, dumped->data, distance->worst),
         dg_load_double(expected->type.dtype, expected->data, distance->worst));
}

/* ---- The verdict ---- */

static bool is_within(const dg_distance *distance, double tolerance)
{
    return (distance->relative <= tolerance && distance->overall <= tolerance) ||
           (distance->only_flips && tolerance > 0);
}

/* Indices and sizes are exact, whatever they come from. Sums of codes are not. */
static bool may_be_inexact(const dg_value *value)
{
    const dg_value *operand = dg_input(value->producer, 0);

    return !dg_dtype_in(value->type.dtype,
                        (DG_TYPES_INTEGER | DG_TYPE(DG_BOOL)) & ~DG_TYPES_CODES) ||
           (value->type.dtype == DG_INT32 && operand &&
            dg_dtype_in(operand->type.dtype, DG_TYPES_CODES));
}

static double tolerance_for(const struct judge *judge, int side)
{
    const dg_evidence *evidence = judge->evidence;
    double tolerance = fmax(evidence->tolerances[side], dg_tolerance_of(judge->dumped.type.dtype));

    if (!may_be_inexact(judge->finding->tensor->value))
        return 0;
    return evidence->fixed_tolerance > 0 && tolerance > 0 ? evidence->fixed_tolerance : tolerance;
}

static int compare_doubles(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static dg_tensor sorted(const dg_machine *machine, const dg_tensor *tensor)
{
    int64_t count = dg_type_count(&tensor->type);
    double *values = dg_scratch_take(machine->scratch, (size_t)count * sizeof *values);

    for (int64_t i = 0; values && i < count; i++) {
        values[i] = dg_load_double(tensor->type.dtype, tensor->data, i);
        values[i] = isnan(values[i]) ? INFINITY : values[i];
    }
    if (values)
        qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (dg_tensor){dg_type_make(DG_FLOAT64, 1, &count), values};
}

/* Unrelated tensors with one distribution are alike too once they are sorted, so this is strict. */
static bool note_a_shuffle(const struct judge *judge, int side)
{
    const dg_distance *distance = &judge->finding->distances[side];
    double tolerance = judge->finding->tolerances[side] / 10;
    if (!(fabs(distance->norm_ratio - 1) <= tolerance + 1e-12) || isinf(distance->relative))
        return true;

    dg_tensor dumped = sorted(judge->machine, &judge->dumped);
    dg_tensor expected = sorted(judge->machine, &judge->expected[side]);
    if (!dumped.data || !expected.data)
        return false;

    dg_distance left = dg_measure_distance(&dumped, &expected, 0);
    if (left.relative <= tolerance && left.total < distance->total / 10) {
        judge->finding->kind = DG_REARRANGED;
        tell(judge, "permuted: it has the right values in another order");
    }
    return true;
}

static dg_finding_kind choose_kind(const struct judge *judge)
{
    const dg_finding *finding = judge->finding;
    const dg_node *node = finding->tensor->value->producer;
    const dg_distance *reference = &finding->distances[DG_REFERENCE];

    if (node && node->stream)
        return DG_RANDOM;
    /* A file that is wrong by itself does not make the nodes that read its tensor so. */
    if (!is_within(&finding->distances[DG_OWN], finding->tolerances[DG_OWN]) &&
        !is_within(reference, finding->tolerances[DG_OWN]))
        return DG_WRONG;
    if (misleads(judge))
        return DG_REARRANGED;
    return is_within(reference, finding->tolerances[DG_REFERENCE]) ? DG_AGREES : DG_INHERITED;
}

static bool has_shape_of(const struct judge *judge, int side)
{
    return dg_shapes_provably_equal(&judge->dumped.type, &judge->expected[side].type);
}

static bool decide(const struct judge *judge)
{
    dg_finding *finding = judge->finding;
    int side = has_shape_of(judge, DG_OWN) ? DG_OWN : DG_REFERENCE;

    for (int i = 0; i < DG_N_SIDES; i++) {
        finding->tolerances[i] = tolerance_for(judge, i);
        if (has_shape_of(judge, i))
            finding->distances[i] = dg_measure_distance(&judge->dumped, &judge->expected[i],
                                                        judge->evidence->least_magnitude);
    }
    finding->kind = choose_kind(judge);
    tell_storage(judge);
    if (finding->kind != DG_WRONG)
        return true;
    if (!note_a_shuffle(judge, side))
        return false;
    if (finding->kind == DG_WRONG)
        tell_worst(judge, side);
    return true;
}

/* ---- Going on from the dump ---- */

static void adopt(const struct judge *judge)
{
    const dg_tensor *plain = &judge->expected[DG_OWN], *dumped = &judge->dumped;
    dg_tensor *own = judge->evidence->own;
    /* A square that is transposed may well have been read so by the next node. */
    bool is_as_stored = judge->reading.is_permuted &&
                        dg_shapes_provably_equal(&judge->reading.stored, &dumped->type);
    const void *elements = is_as_stored ? judge->file.data : dumped->data;

    if (dumped->type.dtype == plain->type.dtype)
        memcpy(plain->data, elements, dg_type_bytes(&plain->type));
    else
        dg_convert(judge->machine->kernels, dumped->type.dtype, elements, plain->type.dtype,
                   plain->data, dg_type_count(&plain->type));
    if (plain->data != own->data) {
        dg_layout layout = dg_type_layout(&own->type);
        dg_layout_pack(judge->machine, &layout, plain->data, NULL, own->data);
    }
}

/* Where a shape depends on data, the two sides may have different ones. */
static bool read_file(struct judge *judge)
{
    const dg_type *shape = NULL;

    judge->reading.cost = INFINITY;
    for (int side = DG_N_SIDES - 1; side >= 0; side--) {
        double cost = judge->reading.cost;
        dg_improve_reading(&judge->file, &judge->expected[side], &judge->reading);
        if (judge->reading.cost < cost)
            shape = &judge->expected[side].type;
    }
    if (!shape)
        return true;
    judge->dumped = unpack(judge->machine, &judge->reading.layout, judge->file.data);
    judge->dumped.type = dg_type_make(judge->dumped.type.dtype, shape->rank, shape->dims);
    return judge->dumped.data;
}

bool dg_judge(const dg_evidence *evidence, const dg_machine *machine, dg_finding *finding,
              dg_text *note, dg_dtype *dtype)
{
    static const dg_distance none = {NAN, NAN, NAN, NAN, NAN};
    struct judge judge = {evidence, machine, as_real_numbers(evidence->file), .finding = finding,
                          .note = note};
    dg_tensor *expected = judge.expected;

    finding->type = evidence->reference->type;
    finding->distances[DG_REFERENCE] = finding->distances[DG_OWN] = none;
    expected[DG_REFERENCE] = measurable(machine, evidence->reference);
    expected[DG_OWN] = evidence->own ? measurable(machine, evidence->own) : expected[DG_REFERENCE];
    if (!expected[DG_REFERENCE].data || !expected[DG_OWN].data || !read_file(&judge))
        return false;
    if (!judge.dumped.data) {
        finding->kind = DG_WRONG_SIZE;
        tell_size(&judge);
        return true;
    }
    if (!decide(&judge))
        return false;
    if (evidence->own && has_shape_of(&judge, DG_OWN)) {
        *dtype = judge.dumped.type.dtype;
        adopt(&judge);
    }
    return true;
}
