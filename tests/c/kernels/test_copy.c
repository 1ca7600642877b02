/* The strided copy and the layout converter, against their definitions an element at a time. */
#include "testing.h"

#include "kernels/move/copy.h"
#include "kernels/move/relayout.h"

#include <stdlib.h>
#include <string.h>

static const dg_dtype widths[] = {DG_INT4,    DG_INT8,  DG_FLOAT16,
                                  DG_FLOAT32, DG_INT64, DG_COMPLEX128};

/* It starts at an odd address and ends with its allocation, where a sanitizer watches. */
static uint8_t *random_buffer(uint64_t *seed, size_t bytes)
{
    uint8_t *memory = malloc(bytes + 1);
    assert_non_null(memory);
    for (size_t i = 0; i <= bytes; i++)
        memory[i] = (uint8_t)random_bits(seed);
    return memory + 1;
}

static void free_buffer(uint8_t *buffer)
{
    free(buffer - 1);
}

static void copy_element(dg_dtype dtype, uint8_t *to, int64_t target, const uint8_t *from,
                         int64_t source)
{
    int size = dg_dtype_bits(dtype) / 8;
    if (size > 0) {
        memcpy(to + target * size, from + source * size, (size_t)size);
        return;
    }
    int nibble = source % 2 ? from[source / 2] >> 4 : from[source / 2] & 15;
    uint8_t *byte = &to[target / 2];
    *byte = (uint8_t)(target % 2 ? (*byte & 15) | nibble << 4 : (*byte & 0xf0) | nibble);
}

/* Lays one side out in a random order of axes, with gaps. Gives the elements that it spans. */
static int64_t choose_strides(uint64_t *seed, dg_walk *walk, int side, int64_t *offset)
{
    int first = (int)random_int(seed, 0, walk->rank);
    int64_t span = 1;

    *offset = 0;
    for (int i = 0; i < walk->rank; i++) {
        dg_walk_axis *axis = &walk->axes[(first + i) % walk->rank];
        int64_t kind = random_int(seed, side == DG_COPY_FROM ? 0 : 2, 9);
        if (kind == 0) /* a broadcast */
            continue;
        span += kind == 2;
        axis->strides[side] = kind == 1 ? -span : span;
        *offset += kind == 1 ? span * dg_max(axis->extent - 1, 0) : 0;
        span *= dg_max(axis->extent, 1);
    }
    int64_t margin = random_int(seed, 0, 2);
    *offset += margin;
    return span + margin;
}

static void check_random_copy(uint64_t *seed, const dg_team *team, dg_dtype dtype)
{
    static const int64_t longest[] = {0, 5000, 200, 36, 12}, short_runs[] = {1, 2, 3, 4, 8, 16};
    dg_copy copy = {dtype, .walk.rank = (int)random_int(seed, 0, 4)};

    for (int i = 0; i < copy.walk.rank; i++) {
        bool short_run = random_int(seed, 0, 3) == 0;
        copy.walk.axes[i].extent = short_run
                                       ? short_runs[random_int(seed, 0, DG_COUNT(short_runs) - 1)]
                                       : random_int(seed, 0, longest[copy.walk.rank]);
    }
    int64_t n_from = choose_strides(seed, &copy.walk, DG_COPY_FROM, &copy.from_offset);
    int64_t n_to = choose_strides(seed, &copy.walk, DG_COPY_TO, &copy.to_offset);
    size_t bytes = dg_dtype_bytes(dtype, n_to);
    uint8_t *from = random_buffer(seed, dg_dtype_bytes(dtype, n_from));
    uint8_t *to = random_buffer(seed, bytes);
    uint8_t *expected = memcpy(random_buffer(seed, bytes), to, bytes);

    for (int64_t i = 0; i < dg_walk_count(&copy.walk); i++) {
        int64_t offsets[DG_WALK_OPERANDS];
        dg_walk_offsets(&copy.walk, i, offsets);
        copy_element(dtype, expected, copy.to_offset + offsets[DG_COPY_TO], from,
                     copy.from_offset + offsets[DG_COPY_FROM]);
    }
    copy.to = to;
    copy.from = from;
    dg_copy_strided(team, &copy);
    assert_int_equal(memcmp(to, expected, bytes), 0);

    free_buffer(from);
    free_buffer(to);
    free_buffer(expected);
}

static void test_copy_writes_the_walk_and_nothing_else(void **state)
{
    const dg_machine *machine = *state;
    uint64_t seed = 1;

    for (size_t i = 0; i < 2400; i++)
        check_random_copy(&seed, &machine->team, widths[i % DG_COUNT(widths)]);
}

/* An extent of 0 stands for as many blocks as the logical axis needs. */
static const struct layout_case {
    int logical_rank;
    int64_t longest;
    dg_layout_axis axes[6];
} layout_cases[] = {
    {0, 0, {{0}}},
    {2, 9, {{1, 1, 0}, {0, 1, 0}}},                                       /* a plain transpose */
    {2, 200, {{1, 64, 0}, {0, 1, 0}, {1, 1, 64}}},                        /* panels */
    {2, 150, {{1, 64, 0}, {0, 4, 0}, {1, 1, 64}, {0, 1, 4}}},             /* 4 rows innermost */
    {3, 40, {{0, 1, 0}, {2, 16, 0}, {1, 16, 0}, {1, 1, 16}, {2, 1, 16}}}, /* FRACTAL_NZ */
    {4, 12, {{0, 1, 0}, {1, 8, 0}, {2, 1, 0}, {3, 1, 0}, {1, 1, 8}}},     /* NC1HWC0 */
    {2, 70, {{0, 1, 3}, {1, 1, 0}, {0, 15, 0}, {1, 1, 1}, {0, 3, 5}}},    /* blocks in blocks */
};

static dg_layout random_layout(uint64_t *seed, const struct layout_case *row, dg_dtype dtype)
{
    dg_type logical = {dtype, row->logical_rank};
    for (int axis = 0; axis < logical.rank; axis++)
        logical.dims[axis] = random_int(seed, 0, row->longest);

    dg_layout layout = dg_layout_begin(&logical);
    for (const dg_layout_axis *axis = row->axes; axis->step; axis++) {
        if (axis->extent)
            dg_layout_add_inner(&layout, axis->logical_axis, axis->step, axis->extent);
        else
            dg_layout_add_blocks(&layout, axis->logical_axis, axis->step);
    }
    return layout;
}

static void check_layout(uint64_t *seed, const dg_machine *machine, const dg_layout *layout,
                         bool strided)
{
    const dg_type *logical = &layout->logical;
    dg_dtype dtype = logical->dtype;
    int64_t strides[DG_MAX_RANK] = {0};
    int64_t span = 1;

    for (int i = 0; i < logical->rank; i++) { /* if strided, column-major with gaps */
        int axis = strided ? i : logical->rank - 1 - i;
        strides[axis] = span;
        span *= logical->dims[axis] + strided;
    }
    size_t stored_bytes = dg_layout_bytes(layout), dense_bytes = dg_type_bytes(logical);
    uint8_t *plain = random_buffer(seed, dg_dtype_bytes(dtype, span));
    uint8_t *stored = random_buffer(seed, stored_bytes);
    uint8_t *dense = random_buffer(seed, dense_bytes);
    uint8_t *expected_stored = memset(random_buffer(seed, stored_bytes), 0, stored_bytes);
    uint8_t *expected_dense = memset(random_buffer(seed, dense_bytes), 0, dense_bytes);

    for (int64_t i = 0; i < dg_type_count(logical); i++) {
        int64_t index[DG_MAX_RANK], source = 0, rest = i;
        for (int axis = logical->rank - 1; axis >= 0; rest /= logical->dims[axis--]) {
            index[axis] = rest % logical->dims[axis];
            source += index[axis] * strides[axis];
        }
        copy_element(dtype, expected_stored, dg_layout_offset(layout, index), plain, source);
        copy_element(dtype, expected_dense, i, plain, source);
    }
    dg_layout_pack(machine, layout, plain, strided ? strides : NULL, stored);
    assert_int_equal(memcmp(stored, expected_stored, stored_bytes), 0);
    dg_layout_unpack(machine, layout, stored, dense);
    assert_int_equal(memcmp(dense, expected_dense, dense_bytes), 0);

    free_buffer(plain);
    free_buffer(stored);
    free_buffer(dense);
    free_buffer(expected_stored);
    free_buffer(expected_dense);
}

static void test_layouts_pack_with_zero_padding_and_unpack(void **state)
{
    uint64_t seed = 2;

    for (size_t row = 0; row < DG_COUNT(layout_cases); row++) {
        for (size_t i = 0; i < 120; i++) {
            dg_dtype dtype = widths[i / 2 % DG_COUNT(widths)];
            dg_layout layout = random_layout(&seed, &layout_cases[row], dtype);
            check_layout(&seed, *state, &layout, i % 2);
        }
    }
}

int main(void)
{
    dg_machine machine = {.team = dg_team_acquire(2)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_copy_writes_the_walk_and_nothing_else, &machine),
        cmocka_unit_test_prestate(test_layouts_pack_with_zero_padding_and_unpack, &machine),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);

    dg_team_release(&machine.team);
    return n_failed;
}
