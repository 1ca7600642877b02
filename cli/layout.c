/* dougong layout convert, shape, where and check */
#include "layout_job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define TILING_FLAGS \
    (FLAG(SHAPE) | FLAG(DTYPE) | FLAG(FROM) | FLAG(TO) | FLAG(ADDITIONAL_DTYPE) | FLAG(TARGET))

static bool run_job(const request *parsed, bool (*steps)(layout_job *work))
{
    layout_job work;
    bool ok = layout_job_start(&work, parsed) && steps(&work);

    layout_job_free(&work);
    return ok;
}

/* ---- convert ---- */

static bool allocate(dg_array *array, dg_dtype dtype, int rank, const int64_t *dims)
{
    dg_error err;

    *array = (dg_array){.dtype = dtype, .rank = rank};
    memcpy(array->dims, dims, sizeof array->dims);
    return succeeded(dg_array_allocate(array, &err), &err);
}

static bool convert_to_tiled(layout_job *work)
{
    const request *parsed = work->parsed;
    const dg_tiling *tiling = &work->tiling;
    dg_error err;

    if (!read_plain(work, parsed->operand) || !resolve_tiling(work) ||
        !allocate(&work->stored, tiling->dtype, tiling->storage_rank, tiling->storage_dims))
        return false;
    dg_status status = dg_tiling_pack(tiling, work->plain.data, NULL, work->stored.data,
                                      tiling->bytes, parsed->options, &err);
    return succeeded(status, &err) && write_array(&work->stored, parsed->output);
}

static bool resolve_for_return(layout_job *work)
{
    const dg_tiling *tiling = &work->tiling;
    dg_error err;

    if (work->stored.rank == 1 && work->parsed->given & FLAG(ADDITIONAL_DTYPE)) {
        if (!resolve_tiling(work))
            return false;
    } else if (!succeeded(resolve_from_storage(work, &err), &err)) {
        return false;
    }
    return dg_array_bytes(&work->stored) == tiling->bytes ||
           fail("%s has %zu bytes, but the storage shape %s takes %zu", work->parsed->operand,
                dg_array_bytes(&work->stored),
                list_text(tiling->storage_dims, tiling->storage_rank).text, tiling->bytes);
}

static bool convert_to_plain(layout_job *work)
{
    const request *parsed = work->parsed;
    const dg_tiling *tiling = &work->tiling;
    dg_error err;

    if (!(parsed->given & FLAG(SHAPE)))
        return fail("converting from %s needs --shape, since padding hides the logical shape",
                    dg_format_name(tiling->format));
    if (!read_stored(work, parsed->operand) || !resolve_for_return(work) ||
        !allocate(&work->plain, tiling->dtype, tiling->rank, tiling->dims))
        return false;
    dg_status status = dg_tiling_unpack(tiling, work->stored.data, work->plain.data,
                                        dg_array_bytes(&work->plain), parsed->options, &err);
    return succeeded(status, &err) && write_array(&work->plain, parsed->output);
}

static bool convert_file(layout_job *work)
{
    return work->converts_back ? convert_to_plain(work) : convert_to_tiled(work);
}

static bool convert(const request *parsed)
{
    return run_job(parsed, convert_file);
}

static const command convert_command = {
    .name = "layout convert",
    .operand = "FILE",
    .summary = "Convert a tensor to a tiled format, or back",
    .details = "A file whose name does not end in .npy is a raw little-endian dump, in or out.\n"
               "Reading one needs --shape and --dtype. Converting back always needs --shape.",
    .examples = {"w.npy -o w_nz.bin", "w.npy --additional-dtype int8 --target Ascend950 -o nz.npy",
                 "dump.bin --from FRACTAL_NZ --shape 17,33 --dtype int8 -o w.npy",
                 "image.npy --from NHWC --to NC1HWC0 -o tiled.npy"},
    .accepted = FLAG(OUTPUT) | TILING_FLAGS | FLAG(THREADS),
    .required = FLAG(OUTPUT),
    .execute = convert,
};

/* ---- shape ---- */

static bool print_shape(layout_job *work)
{
    const dg_tiling *tiling = &work->tiling;

    if (!resolve_tiling(work))
        return false;
    const char *name = dg_format_name(tiling->format);
    int code = dg_format_code(tiling->format);
    integers_text storage = list_text(tiling->storage_dims, tiling->storage_rank);

    if (work->parsed->given & FLAG(JSON))
        printf("{\"storage_shape\": %s, \"format\": \"%s\", \"format_code\": %d, \"c0\": %d, "
               "\"bytes\": %zu, \"padding\": %" PRId64 "}\n",
               storage.text, name, code, tiling->c0, tiling->bytes, tiling->padding);
    else
        printf("storage shape  %s\n"
               "format         %s (%d)\n"
               "C0             %d\n"
               "bytes          %zu\n"
               "padding        %" PRId64 " elements\n",
               storage.text, name, code, tiling->c0, tiling->bytes, tiling->padding);
    return true;
}

static bool shape(const request *parsed)
{
    return run_job(parsed, print_shape);
}

static const command shape_command = {
    .name = "layout shape",
    .summary = "Print a tensor's storage shape, format, bytes and padding",
    .details = "The target's rules choose C0 and the format, as aclnnNpuFormatCast does.",
    .examples = {"--shape 17,33 --dtype int8",
                 "--shape 64,64 --dtype int32 --additional-dtype float16 --target Ascend950",
                 "--shape 64,3,7,7 --dtype float16 --to FRACTAL_Z --json"},
    .accepted = TILING_FLAGS | FLAG(JSON),
    .required = FLAG(SHAPE) | FLAG(DTYPE),
    .execute = shape,
};

/* ---- where ---- */

static void print_place(const dg_tiling *tiling, const int64_t *index, bool is_padding,
                        int64_t offset)
{
    int64_t position[DG_MAX_RANK], rest = offset;
    int bits = dg_dtype_bits(tiling->dtype);

    for (int axis = tiling->storage_rank - 1; axis >= 0; axis--) {
        position[axis] = rest % tiling->storage_dims[axis];
        rest /= tiling->storage_dims[axis];
    }
    printf("index          %s%s\n", list_text(index, tiling->rank).text,
           is_padding ? " (padding)" : "");
    printf("storage index  %s\n", list_text(position, tiling->storage_rank).text);
    printf("offset         %" PRId64 "\n", offset);
    printf("byte           %" PRId64, offset * bits / 8);
    if (bits == 4)
        printf(", %s nibble", offset % 2 ? "high" : "low");
    printf("\n");
}

static bool look_up(layout_job *work)
{
    const layout_request *asked = &work->parsed->layout;
    const dg_tiling *tiling = &work->tiling;
    int64_t offset = asked->offset, index[DG_MAX_RANK];
    bool is_padding;
    dg_error err;

    if (!resolve_tiling(work))
        return false;
    if (work->parsed->given & FLAG(INDEX)) {
        if (asked->index.count != tiling->rank)
            return fail("--index has %d entries, but --shape has %d", asked->index.count,
                        tiling->rank);
        if (!succeeded(dg_tiling_offset(tiling, asked->index.at, &offset, &err), &err))
            return false;
    }
    if (!succeeded(dg_tiling_index(tiling, offset, index, &is_padding, &err), &err))
        return false;
    print_place(tiling, index, is_padding, offset);
    return true;
}

static bool where(const request *parsed)
{
    return run_job(parsed, look_up);
}

static const command where_command = {
    .name = "layout where",
    .summary = "Find where an element is stored, or what is stored at an offset",
    .details = "Give --index or --offset. An offset counts elements, not bytes.",
    .examples = {"--shape 17,17 --dtype float16 --index 16,0",
                 "--shape 17,17 --dtype float16 --offset 768"},
    .accepted = TILING_FLAGS | FLAG(INDEX) | FLAG(OFFSET),
    .required = FLAG(SHAPE) | FLAG(DTYPE),
    .exclusive = FLAG(INDEX) | FLAG(OFFSET),
    .needs_one_exclusive = true,
    .execute = where,
};

/* ---- check ---- */

static void print_verdict(const dg_tiling *tiling, const dg_verdict *verdict)
{
    printf("%s: %s%s in %s %s\n", verdict->ok ? "match" : "MISMATCH", dg_dtype_name(tiling->dtype),
           list_text(tiling->dims, tiling->rank).text, dg_format_name(tiling->format),
           list_text(tiling->storage_dims, tiling->storage_rank).text);
    if (!verdict->ok)
        printf("%s\n", verdict->diagnosis);
    if (verdict->n_nonzero_padding > 0)
        printf("padding: %" PRId64 " of %" PRId64 " positions are not zero, which is allowed\n",
               verdict->n_nonzero_padding, tiling->padding);
    else
        printf("padding: %s\n", tiling->padding > 0 ? "all zero" : "none");
}

static bool judge(layout_job *work)
{
    const request *parsed = work->parsed;
    dg_verdict verdict;
    dg_error err;

    if (!read_plain(work, parsed->operand) || !read_stored(work, parsed->second_operand))
        return false;
    /* A storage shape gives C0. Any other shape is left for the verdict to explain. */
    bool has_c0 = work->stored.rank > 1 && !(parsed->given & FLAG(ADDITIONAL_DTYPE)) &&
                  resolve_from_storage(work, &err) == DG_OK;
    if (!has_c0 && !resolve_tiling(work))
        return false;

    if (dg_tiling_check(&work->tiling, work->plain.data, work->stored.data,
                        dg_array_bytes(&work->stored), &verdict, &err))
        return fail("%s", err.message);
    print_verdict(&work->tiling, &verdict);
    return verdict.ok;
}

static bool check(const request *parsed)
{
    return run_job(parsed, judge);
}

static const command check_command = {
    .name = "layout check",
    .operand = "ND STORED",
    .summary = "Check what a device stored against the plain tensor",
    .details =
        "Elements are compared bit for bit, and padding is reported separately. On a mismatch,\n"
        "the command prints the first wrong element and the likely cause, and exits with 1.\n"
        "Each file is .npy or a raw dump. If ND is raw, it needs --shape and --dtype.",
    .examples = {"w.npy dump.bin", "w.bin dump.bin --shape 17,33 --dtype int8",
                 "w.npy dump.bin --additional-dtype float16 --target Ascend910B"},
    .accepted = TILING_FLAGS,
    .execute = check,
};

const command layout_command = {
    .name = "layout",
    .summary = "Convert, look up and check Ascend's tiled formats, such as FRACTAL_NZ",
    .subcommands = {&convert_command, &shape_command, &where_command, &check_command},
};
