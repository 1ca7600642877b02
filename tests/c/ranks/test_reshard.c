/* Every pair of placements, resharded on the ranks that mpirun starts. The program initialises MPI
 * itself. With the argument `huge` it instead gathers blocks of more than 2 GiB. */
#include "dougong/dougong.h"
#include "graph/model.h"
#include "runtime/program.h"
#include "spmd/reshard_ops.h"
#include "tensor/element.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "failed: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        abort();
    }
}

struct test {
    dg_ranks *ranks;
    dg_seat seat;
    dg_type whole;
    dg_sharding from, to;
};

/* ---- What each rank should hold ---- */

static bool is_arithmetic(const struct test *test)
{
    return dg_dtype_in(test->whole.dtype, DG_TYPES_NUMBER);
}

/* Small enough for every sum and product to be exact in every dtype. */
static int64_t offered(const struct test *test, int64_t element, int64_t member)
{
    if (!test->from.partial)
        return test->whole.dtype == DG_BOOL ? element % 3 == 0
                                            : element % 61 % (is_arithmetic(test) ? 61 : 7);
    if (is_arithmetic(test))
        return 1 + (element + element / 5 * member + member) % 3;
    return (element + member) % 5 == 0;
}

static int64_t combined(dg_partial_kind kind, int64_t a, int64_t b)
{
    if (kind == DG_PARTIAL_SUM || kind == DG_PARTIAL_PRODUCT)
        return kind == DG_PARTIAL_SUM ? a + b : a * b;
    return kind == DG_PARTIAL_MAX ? dg_max(a, b) : dg_min(a, b);
}

/* This rank's place among the `count` that differ only along these mesh axes. */
static int64_t member_along(const dg_seat *seat, unsigned mesh_axes, int64_t *count)
{
    int64_t member = 0;

    *count = 1;
    for (int m = 0; m < seat->mesh.n_axes; m++) {
        if (mesh_axes & 1U << m) {
            member = member * seat->mesh.sizes[m] + dg_mesh_coordinate(&seat->mesh, seat->rank, m);
            *count *= seat->mesh.sizes[m];
        }
    }
    return member;
}

static double held_at_first(const struct test *test, int64_t element)
{
    int64_t count;
    return (double)offered(test, element, member_along(&test->seat, test->from.partial, &count));
}

static double true_value(const struct test *test, int64_t element)
{
    int64_t count;
    int64_t value = offered(test, element, 0);

    member_along(&test->seat, test->from.partial, &count);
    for (int64_t member = 1; member < count; member++)
        value = combined(test->from.kind, value, offered(test, element, member));
    return (double)value;
}

static dg_tensor make_block(const struct test *test, const dg_sharding *sharding,
                            double (*value_of)(const struct test *, int64_t))
{
    dg_type type = dg_block_type(NULL, &test->seat, &test->whole, sharding);
    dg_box box = dg_block_box(&test->seat, &test->whole, sharding);
    dg_tensor block = {type, calloc(dg_type_bytes(&type) + 1, 1)};
    int64_t strides[DG_MAX_RANK];

    require(block.data, "memory");
    dg_type_strides(&test->whole, strides);
    for (int64_t i = 0; i < dg_type_count(&type); i++) {
        int64_t element = 0, rest = i;
        for (int axis = type.rank - 1; axis >= 0; rest /= type.dims[axis--])
            element += (box.begin[axis] + rest % type.dims[axis]) * strides[axis];
        dg_store_double(type.dtype, block.data, i, value_of(test, element));
    }
    return block;
}

/* ---- Resharding ---- */

static dg_value *add_steps(dg_edit *edit, const struct test *test, dg_value *block,
                           const dg_sharding *from, const dg_sharding *to)
{
    dg_reshard_steps steps = dg_steps_between(from, to);

    for (int i = 0; i < steps.count; i++)
        block = dg_edit_reshard_step(
            edit, &test->seat, &steps.at[i],
            &(dg_step_operands){block, dg_edit_int64s(edit, test->whole.dims, test->whole.rank)});
    return block;
}

/* A partial result is judged by its total. */
static dg_sharding without_partial(dg_sharding sharding)
{
    sharding.partial = 0;
    sharding.kind = DG_PARTIAL_NONE;
    return sharding;
}

static dg_tensor reshard(const struct test *test, const dg_tensor *block)
{
    dg_model *model = dg_model_create();
    dg_graph *graph = model->graph = dg_graph_create(model, "reshard", 1, 1);
    dg_value *value = graph->inputs[0].value = dg_value_create(graph, "x");
    dg_sharding last = without_partial(test->to);
    dg_error err = {0};
    dg_edit edit = dg_edit_begin(graph, &err);
    dg_machine machine = {dg_kernels_select(dg_cpu_isas()), {1}};
    dg_program *program = NULL;
    dg_tensor result = {0};

    model->ranks = test->ranks;
    value->type = block->type;
    value = add_steps(&edit, test, value, &test->from, &test->to);
    dg_graph_set_output(graph, 0, "y", add_steps(&edit, test, value, &test->to, &last));
    require(dg_edit_commit(&edit) == DG_OK && dg_program_schedule(graph, &program, &err) == DG_OK &&
                dg_program_pack(program, &machine, INT64_MAX, &err) == DG_OK &&
                dg_program_run(program, &machine.team, NULL, &block, &(dg_tensor *){&result},
                               &err) == DG_OK,
            err.message);
    dg_program_release(program);
    dg_model_free(model);
    return result;
}

static void check_pair(const struct test *test)
{
    dg_sharding last = without_partial(test->to);
    dg_tensor block = make_block(test, &test->from, held_at_first);
    dg_tensor expected = make_block(test, &last, true_value);
    dg_tensor result = reshard(test, &block);
    const dg_mesh *mesh = &test->seat.mesh;
    dg_text what = dg_type_text(NULL, &test->whole);
    bool is_same = dg_shapes_provably_equal(&result.type, &expected.type);

    for (int64_t i = 0; is_same && i < dg_type_count(&result.type); i++)
        is_same = dg_load_double(result.type.dtype, result.data, i) ==
                  dg_load_double(result.type.dtype, expected.data, i);
    dg_text_append(&what, " from %s to %s", dg_sharding_text(mesh, &test->from).text,
                   dg_sharding_text(mesh, &test->to).text);
    require(is_same, what.text);
    free(block.data);
    free(expected.data);
    free(result.data);
}

/* ---- All pairs ---- */

/* Each mesh axis is a digit of `number`: it cuts an axis, is partial, or holds copies. False if two
 * cut the same axis. */
static bool placement(const struct test *test, int number, dg_partial_kind kind,
                      dg_sharding *sharding)
{
    int rank = test->whole.rank;

    *sharding = dg_sharding_whole(rank);
    for (int m = 0; m < test->seat.mesh.n_axes; m++, number /= rank + 2) {
        int digit = number % (rank + 2);
        if (digit < rank && sharding->dims_mapping[digit] != DG_UNCUT)
            return false;
        if (digit < rank)
            sharding->dims_mapping[digit] = (int8_t)m;
        sharding->partial |= (unsigned)(digit == rank) << m;
    }
    sharding->kind = sharding->partial ? kind : DG_PARTIAL_NONE;
    return !sharding->partial || kind != DG_PARTIAL_NONE;
}

static int check_all_pairs(struct test *test, dg_partial_kind kind)
{
    dg_partial_kind target_kind = kind == DG_PARTIAL_SUM ? kind : DG_PARTIAL_NONE;
    int n_placements = 1, n_checked = 0;

    for (int m = 0; m < test->seat.mesh.n_axes; m++)
        n_placements *= test->whole.rank + 2;
    for (int pair = 0; pair < n_placements * n_placements; pair++) {
        if (placement(test, pair / n_placements, kind, &test->from) &&
            placement(test, pair % n_placements, target_kind, &test->to)) {
            check_pair(test);
            n_checked++;
        }
    }
    return n_checked;
}

static const struct row {
    dg_type whole; /* uneven over 2 and 4, with empty parts */
    dg_partial_kind kind;
    size_t most_bytes;
} rows[] = {
    {{DG_FLOAT32, 3, {5, 1, 7}}, DG_PARTIAL_SUM, 1 << 30},
    {{DG_FLOAT32, 2, {9, 6}}, DG_PARTIAL_SUM, 50},
    {{DG_FLOAT32, 2, {0, 3}}, DG_PARTIAL_SUM, 1 << 30},
    {{DG_FLOAT32, 2, {5, 3}}, DG_PARTIAL_MAX, 1 << 30},
    {{DG_FLOAT64, 0}, DG_PARTIAL_SUM, 3},
    {{DG_FLOAT16, 2, {3, 5}}, DG_PARTIAL_SUM, 1 << 30},
    {{DG_BFLOAT16, 1, {11}}, DG_PARTIAL_PRODUCT, 1 << 30},
    {{DG_INT64, 2, {2, 7}}, DG_PARTIAL_MIN, 1 << 30},
    {{DG_UINT8, 1, {13}}, DG_PARTIAL_SUM, 2},
    {{DG_BOOL, 2, {3, 5}}, DG_PARTIAL_MAX, 1 << 30},
    {{DG_FLOAT8_E4M3FN, 2, {3, 5}}, DG_PARTIAL_NONE, 1 << 30},
    {{DG_INT4, 2, {5, 3}}, DG_PARTIAL_NONE, 1 << 30},
};

static void check_rows(dg_ranks *ranks, dg_mesh mesh)
{
    struct test test = {ranks, {mesh, ranks->index}};
    int n_checked = 0;

    for (const struct row *row = rows; row < rows + DG_COUNT(rows); row++) {
        test.whole = row->whole;
        ranks->most_bytes = row->most_bytes;
        n_checked += check_all_pairs(&test, row->kind);
    }
    if (ranks->index == 0)
        printf("%d pairs on a mesh of %d axes\n", n_checked, mesh.n_axes);
}

/* 2048 + 1 is 2048 again in float16. */
static void check_halves_add_in_float32(dg_ranks *ranks, dg_mesh line)
{
    const struct test test = {
        ranks, {line, ranks->index}, {DG_FLOAT16}, {0, {0}, 1, DG_PARTIAL_SUM}};
    static const double terms[] = {2048, 1, 1, 2};
    uint16_t term;

    dg_store_double(DG_FLOAT16, &term, 0, terms[ranks->index]);
    dg_tensor sum = reshard(&test, &(dg_tensor){test.whole, &term});
    require(dg_load_double(DG_FLOAT16, sum.data, 0) == 2052, "halves add up in float32");
    free(sum.data);
}

/* Rank 1's block is empty, so this needs memory for three copies in all. */
static void check_huge_message(dg_ranks *ranks, dg_mesh line)
{
    const int64_t length = ((int64_t)1 << 28) + 12345;
    const struct test test = {ranks,
                              {line, ranks->index},
                              {DG_INT64, 2, {1, length}},
                              {2, {0, DG_UNCUT}},
                              dg_sharding_whole(2)};
    dg_tensor block = {dg_block_type(NULL, &test.seat, &test.whole, &test.from)};
    int64_t *numbers = block.data = dg_buffer_alloc(dg_type_bytes(&block.type));

    require(numbers, "memory");
    for (int64_t i = 0; i < dg_type_count(&block.type); i++)
        numbers[i] = i;
    int64_t *gathered = reshard(&test, &block).data;
    for (int64_t i = 0; i < length; i++)
        require(gathered[i] == i, "a message of more than 2 GiB");
    free(numbers);
    free(gathered);
}

int main(int argc, char **argv)
{
    dg_ranks *ranks;
    dg_error err = {0};

    MPI_Init(&argc, &argv);
    require(dg_ranks_join(&ranks, &err) == DG_OK, err.message);
    const dg_mesh line = {1, {ranks->count}, {"a"}};
    if (argc > 1 && strcmp(argv[1], "huge") == 0) {
        check_huge_message(ranks, line);
    } else {
        require(ranks->count == 4, "there are four ranks");
        check_halves_add_in_float32(ranks, line);
        check_rows(ranks, line);
        check_rows(ranks, (dg_mesh){2, {2, 2}, {"a", "b"}});
    }
    require(dg_ranks_leave(ranks, DG_OK, &err) == DG_OK, err.message);
    return MPI_Finalize(); /* which fails if leaving has done it */
}
