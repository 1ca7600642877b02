#include "graph/converted.h"

#include "kernels/move/convert.h"

enum { PIECE = 4096 };

struct converter {
    dg_derivation derivation;
    const dg_kernels *kernels;
    dg_constant original; /* a copy, whose source outlives the original */
    dg_dtype dtype;
};

static void read_converted(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct converter *job = (const struct converter *)self;
    const size_t bytes = dg_dtype_bytes(job->dtype, 1);
    const int64_t end = (int64_t)((offset + size) / bytes);
    float given[PIECE];

    for (int64_t first = (int64_t)(offset / bytes); first < end; first += PIECE) {
        const int64_t count = dg_min(PIECE, end - first);

        dg_constant_read(&job->original, (dg_element_range){first, count}, given);
        dg_convert(job->kernels, job->original.tensor.type.dtype, given, job->dtype,
                   (char *)to + ((size_t)first * bytes - offset), count);
    }
}

dg_constant *dg_converted_constant(dg_model *model, const dg_machine *machine,
                                   const dg_constant *original, dg_dtype dtype)
{
    struct converter *job = dg_arena_alloc(&model->arena, 1, sizeof *job);
    dg_type type = original->tensor.type;
    if (!job)
        return NULL;

    *job = (struct converter){{read_converted}, machine->kernels, *original, dtype};
    type.dtype = dtype;
    return dg_constant_derive(model, &type, &job->derivation,
                              original->source ? NULL : &machine->team);
}
