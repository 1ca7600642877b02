/* A weight that is read and packed in pieces equals one that is packed whole, from memory. */
#include "graph/model.h"
#include "kernels/move/relayout.h"
#include "runtime/pack.h"
#include "sessions.h"

#include <unistd.h>

enum { N_CASES = 150, FILE_BYTES = 12 << 20, OFFSET = 3, RANK = 3 };

/* Like stacked experts: halves of the columns, panels that may overhang them, and steps of depth.
 */
static dg_layout random_layout(uint64_t *seed, const dg_type *type)
{
    dg_layout layout = dg_layout_begin(type);
    int column = (int)random_int(seed, 1, 2), depth = 3 - column;
    int64_t n = dg_ceil_div(type->dims[column], random_int(seed, 1, 2));
    int64_t width = random_int(seed, 1, 70), step = random_int(seed, 1, 8);

    dg_layout_add_blocks(&layout, 0, 1);
    dg_layout_add_blocks(&layout, column, n);
    dg_layout_add_inner(&layout, column, width, dg_ceil_div(n, width));
    dg_layout_add_blocks(&layout, depth, step);
    dg_layout_add_inner(&layout, column, 1, width);
    dg_layout_add_inner(&layout, depth, 1, step);
    return layout;
}

/* A weight at OFFSET of the file, or a block of it. */
static dg_constant *random_weight(uint64_t *seed, dg_model *model, dg_file *file)
{
    static const dg_dtype dtypes[] = {DG_INT4, DG_INT8, DG_FLOAT32};
    dg_type type = {dtypes[random_int(seed, 0, 2)], RANK, {random_int(seed, 1, 3)}};
    int64_t matrix = (FILE_BYTES - OFFSET) / type.dims[0] / (type.dtype == DG_FLOAT32 ? 16 : 8);
    int64_t begin[RANK] = {0};

    type.dims[1] = random_int(seed, 1, INT64_C(2) << random_int(seed, 0, 14));
    type.dims[2] = matrix / type.dims[1];
    dg_source source = {.file = file, .offset = OFFSET, .size = dg_type_bytes(&type)};
    dg_constant *whole = dg_constant_refer(model, &type, &source);
    if (random_int(seed, 0, 1))
        return whole;

    int64_t axis = random_int(seed, 0, RANK - 1);
    begin[axis] = random_int(seed, 0, type.dims[axis] / 2);
    type.dims[axis] -= begin[axis] + random_int(seed, 0, type.dims[axis] / 4);
    return dg_constant_block(model, whole, &type, begin);
}

static void check_packing(const dg_machine *machine, dg_constant *weight, const dg_layout *layout,
                          const uint8_t *plain)
{
    size_t size = dg_layout_bytes(layout);
    void *expected = malloc(size), *packed = malloc(size);
    dg_error err;

    assert_true(expected && packed && weight->source);
    dg_layout_pack_part(machine, layout, plain, weight->source_start, weight->source_strides,
                        expected);
    for (int round = 0; round < 2; round++) { /* from the file, and then loaded */
        memset(packed, 0xA5, size);
        assert_true(dg_pack_constant(machine, weight, layout, packed));
        assert_int_equal(memcmp(packed, expected, size), 0);
        assert_ok(dg_constant_load_with(&machine->team, weight, &err), &err);
    }
    dg_constant_release(weight);
    free(packed);
    free(expected);
}

static void test_pieces_make_the_whole(void **state)
{
    static uint64_t content[FILE_BYTES / sizeof(uint64_t)];
    struct folder folder = make_folder();
    dg_model *model = dg_model_create();
    dg_scratch scratch = {0};
    dg_machine machine = {.team = dg_team_acquire(3), .scratch = &scratch};
    uint64_t seed = 1;
    dg_file *file;
    dg_error err;

    (void)state;
    for (size_t i = 0; i < DG_COUNT(content); i++)
        content[i] = random_bits(&seed);
    assert_ok(dg_write_file(folder.file, content, sizeof content, &err), &err);
    assert_ok(dg_model_open_file(model, folder.file, &file, &err), &err);
    unlink(folder.file);
    rmdir(folder.path);
    for (int i = 0; i < N_CASES; i++) {
        dg_constant *weight = random_weight(&seed, model, file);
        dg_layout layout = random_layout(&seed, &weight->tensor.type);
        check_packing(&machine, weight, &layout, (const uint8_t *)content + OFFSET);
    }
    assert_ok(dg_model_check_files(model, DG_OK, &err), &err);
    dg_team_release(&machine.team);
    dg_scratch_free(&scratch);
    dg_model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_pieces_make_the_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
