/* A GGUF file's tensors, and the other files of a split model. */
#include "import/config.h"
#include "import/gguf.h"

enum { MOST_DIMS = 4, DEFAULT_ALIGNMENT = 32, MOST_ALIGNMENT = 1 << 30, MOST_FILES = 99999 };
enum { F32 = 0, F16 = 1, BF16 = 30 };

static void refuse_type(dg_checkpoint *checkpoint, const char *tensor, uint64_t number)
{
    static const char *const names[] = {
        [9] = "Q8_1",   [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",
        [19] = "IQ1_S", [21] = "IQ3_S", [22] = "IQ2_S",   [24] = "I8",     [25] = "I16",
        [26] = "I32",   [27] = "I64",   [28] = "F64",     [29] = "IQ1_M",  [34] = "TQ1_0",
        [35] = "TQ2_0", [40] = "NVFP4", [41] = "Q1_0",
    };
    const char *name = number < DG_COUNT(names) ? names[number] : NULL;
    dg_text supported = {"F32, F16, BF16"};

    for (int i = 0; i < DG_N_QUANT_TYPES; i++)
        dg_text_append(&supported, ", %s", dg_quant_types[i].name);
    dg_checkpoint_fail(
        checkpoint, DG_ERR_UNSUPPORTED, "tensor \"%s\" has type %s, which is not one of %s", tensor,
        name ? name : dg_checkpoint_printf(checkpoint, "%" PRIu64, number), supported.text);
}

/* Its offset counts from the start of the data. */
static dg_stored read_description(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    dg_stored tensor = {dg_gguf_name(checkpoint, gguf), .source.file = gguf->file};
    uint64_t rank = dg_gguf_unsigned(checkpoint, gguf, 4);

    if (rank > MOST_DIMS) {
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "tensor \"%s\" has %" PRIu64 " dims",
                           tensor.name, rank);
        return tensor;
    }
    tensor.type.rank = (int)rank;
    for (int axis = tensor.type.rank - 1; axis >= 0; axis--) /* the innermost comes first */
        tensor.type.dims[axis] = (int64_t)dg_gguf_unsigned(checkpoint, gguf, 8);

    uint64_t type = dg_gguf_unsigned(checkpoint, gguf, 4);
    tensor.type.dtype = type == F16 ? DG_FLOAT16 : type == BF16 ? DG_BFLOAT16 : DG_FLOAT32;
    tensor.quant = dg_quant_type_numbered((int64_t)type);
    if (type != F32 && type != F16 && type != BF16 && !tensor.quant)
        refuse_type(checkpoint, tensor.name, type);
    tensor.source.offset = dg_gguf_unsigned(checkpoint, gguf, 8);
    return tensor;
}

static void read_own_tensors(const dg_config *config, dg_gguf *gguf)
{
    dg_checkpoint *checkpoint = config->checkpoint;
    int64_t alignment =
        dg_config_count(config, "general.alignment", DEFAULT_ALIGNMENT, MOST_ALIGNMENT);
    size_t first = checkpoint->tensors.count;

    /* The data starts after the last description. */
    gguf->position = gguf->entries_end;
    for (uint64_t i = 0; i < gguf->n_tensors && dg_checkpoint_ok(checkpoint); i++)
        read_description(checkpoint, gguf);
    size_t data = (size_t)dg_round_up((int64_t)gguf->position, alignment);

    gguf->position = gguf->entries_end;
    for (uint64_t i = 0; i < gguf->n_tensors && dg_checkpoint_ok(checkpoint); i++) {
        dg_stored tensor = read_description(checkpoint, gguf);
        if (tensor.source.offset % (size_t)alignment != 0 || tensor.source.offset > INT64_MAX)
            dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "tensor \"%s\" has a damaged offset, %zu",
                               tensor.name, tensor.source.offset);
        tensor.source.offset += data;
        dg_add_stored(checkpoint, &tensor);
    }
    dg_refuse_overlaps(checkpoint, first);
}

/* The files of a split model differ only in the end of their names. */
static const char *split_suffix(dg_checkpoint *checkpoint, int64_t index, int64_t count)
{
    return dg_checkpoint_printf(checkpoint, "-%05" PRId64 "-of-%05" PRId64 ".gguf", index + 1,
                                count);
}

static void read_other_file(dg_checkpoint *checkpoint, const char *path, int64_t index)
{
    dg_gguf gguf = {0};

    dg_gguf_read_header(checkpoint, path, &gguf);
    if (dg_checkpoint_ok(checkpoint)) {
        dg_config config = {checkpoint, dg_gguf_settings(checkpoint, &gguf)};
        if (dg_config_count(&config, "split.no", 0, MOST_FILES) != index)
            dg_config_refuse(&config, "split.no", DG_ERR_MODEL, "its name calls for %" PRId64,
                             index);
        read_own_tensors(&config, &gguf);
        dg_blame_file(checkpoint, gguf.file);
    }
    dg_gguf_free(&gguf);
}

void dg_gguf_read_tensors(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    dg_config config = {checkpoint, dg_gguf_settings(checkpoint, gguf)};
    int64_t count = dg_config_count(&config, "split.count", 0, MOST_FILES);
    const char *path = checkpoint->path, *suffix = split_suffix(checkpoint, 0, count);
    int stem = (int)strlen(path) - (int)strlen(suffix);

    if (count > 1 && (stem < 0 || strcmp(path + stem, suffix) != 0))
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "it is the first of %" PRId64 " files, so its name must end in \"%s\"",
                           count, suffix);
    read_own_tensors(&config, gguf);
    for (int64_t index = 1; index < count && dg_checkpoint_ok(checkpoint); index++)
        read_other_file(checkpoint,
                        dg_checkpoint_printf(checkpoint, "%.*s%s", stem, path,
                                             split_suffix(checkpoint, index, count)),
                        index);
}
