#include "passes/quant/quantized_source.h"

#include "kernels/quant/records.h"

enum { TILE_ELEMENTS = 16 << 10 };

struct quantizer {
    dg_derivation derivation;
    const dg_kernels *kernels;
    dg_float_weight weight;
    const dg_quant_type *type;
    bool depth_is_last;
    int64_t n, k, per_row; /* records */
};

/* Some records of some rows. The rows of all the matrices are counted through. */
struct tile {
    int64_t row, rows, record, records;
};

/* As [rows][records * elements], with zeros past k. */
static void read_tile(const struct quantizer *job, struct tile tile, float *to)
{
    const int64_t width = tile.records * job->type->elements;
    const int64_t first = tile.record * job->type->elements, depth = dg_min(width, job->k - first);
    float line[TILE_ELEMENTS / DG_QUANT_GROUP];

    if (job->depth_is_last && width == job->k) {
        dg_read_floats(job->kernels, &job->weight,
                       (dg_element_range){tile.row * job->k, tile.rows * job->k}, to);
        return;
    }
    memset(to, 0, (size_t)(tile.rows * width) * sizeof *to);
    for (int64_t i = 0; job->depth_is_last && i < tile.rows; i++)
        dg_read_floats(job->kernels, &job->weight,
                       (dg_element_range){(tile.row + i) * job->k + first, depth}, to + i * width);
    for (int64_t k = 0; !job->depth_is_last && k < depth; k++) {
        int64_t start = (tile.row / job->n * job->k + first + k) * job->n + tile.row % job->n;

        dg_read_floats(job->kernels, &job->weight, (dg_element_range){start, tile.rows}, line);
        for (int64_t i = 0; i < tile.rows; i++)
            to[i * width + k] = line[i];
    }
}

/* Writes the part of the tile's bytes that lies in a range. */
static void encode_tile(const struct quantizer *job, struct tile tile, int64_t offset, int64_t size,
                        uint8_t *to)
{
    const int64_t bytes = job->type->bytes, length = tile.records * bytes;
    float values[TILE_ELEMENTS];
    uint8_t records[2 * TILE_ELEMENTS];

    read_tile(job, tile, values);
    job->kernels->records->encode(job->type, values, tile.rows * tile.records, records);
    for (int64_t i = 0; i < tile.rows; i++) {
        int64_t start = ((tile.row + i) * job->per_row + tile.record) * bytes - offset;
        int64_t begin = dg_max(start, 0), end = dg_min(start + length, size);

        if (begin < end)
            memcpy(to + begin, records + i * length + (begin - start), (size_t)(end - begin));
    }
}

/* A tile is long in the direction in which the weight is stored. */
static void read_records(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct quantizer *job = (const struct quantizer *)self;
    const int64_t row_bytes = job->per_row * job->type->bytes;
    const int64_t end = dg_ceil_div((int64_t)(offset + size), row_bytes);
    const int64_t in_tile = TILE_ELEMENTS / job->type->elements;
    const int64_t most_records = job->depth_is_last ? dg_min(job->per_row, in_tile) : 1;
    struct tile tile = {(int64_t)offset / row_bytes};

    for (; tile.row < end; tile.row += tile.rows) {
        tile.rows =
            dg_min(dg_min(end - tile.row, in_tile / most_records), job->n - tile.row % job->n);
        for (tile.record = 0; tile.record < job->per_row; tile.record += most_records) {
            tile.records = dg_min(most_records, job->per_row - tile.record);
            encode_tile(job, tile, (int64_t)offset, (int64_t)size, to);
        }
    }
}

dg_constant *dg_quantized_constant(dg_model *model, const dg_machine *machine,
                                   const dg_float_weight *weight, bool depth_is_last,
                                   const dg_quant_type *type)
{
    struct quantizer *job = dg_arena_alloc(&model->arena, 1, sizeof *job);
    dg_type stored = weight->type;
    dg_dim *matrix = &stored.dims[stored.rank++ - 2];
    if (!job)
        return NULL;

    *job = (struct quantizer){{read_records},
                              machine->kernels,
                              *weight,
                              type,
                              depth_is_last,
                              .n = matrix[!depth_is_last],
                              .k = matrix[depth_is_last]};
    stored.dtype = DG_UINT8;
    matrix[0] = job->n;
    matrix[1] = job->per_row = dg_ceil_div(job->k, type->elements);
    matrix[2] = type->bytes;
    return dg_constant_derive(model, &stored, &job->derivation,
                              weight->is_in_memory ? &machine->team : NULL);
}
