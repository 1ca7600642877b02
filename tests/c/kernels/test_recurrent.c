/* Recurrent layers with packed weights, against their reference. */
#include "machines.h"
#include "tensors.h"

#include "kernels/matmul/formats.h"
#include "kernels/move/relayout.h"
#include "kernels/recurrent/recurrent.h"

enum { N_STEPS = 4, INPUT_SIZE = 9 };

static dg_weight plain_weight(const dg_tensor *tensor)
{
    const dg_dim *dims = tensor->type.dims;
    return (dg_weight){dg_dense_matrices(tensor->data, DG_FLOAT32, dims[1], dims[2], true),
                       .n = dims[1]};
}

static void pack(const dg_machine *machine, const dg_tensor *tensor, dg_weight *weight)
{
    dg_layout layout = dg_layout_begin(&tensor->type);

    dg_layout_add_blocks(&layout, 0, 1);
    dg_layout_add_panels(&layout,
                         dg_find_weight_format(machine->kernels, DG_FLOAT32, &weight->codes),
                         &weight->codes, (dg_panel_axes){1, 2, DG_NO_AXIS, DG_NO_AXIS}, weight->n);

    void *packed = dg_scratch_take(machine->scratch, dg_layout_bytes(&layout));
    dg_layout_pack(machine, &layout, tensor->data, NULL, packed);
    dg_matrices_set_packed(&weight->codes, &layout, 1);
    weight->codes.data = packed;
}

/* `outlier` goes into the first row's second input. */
static void check(const dg_machine *machine, dg_recurrence job, float outlier)
{
    const int64_t hidden = job.hidden_size, width = dg_count_gates(job.cell) * hidden;
    const int64_t n_matrices = dg_count_recurrent_matrices(job.cell);
    enum { X, W, R, BIAS, ACTUAL, EXPECTED, N_TENSORS };
    const dg_dim shapes[N_TENSORS][3] = {{N_STEPS, job.batch, INPUT_SIZE},
                                         {1, width, INPUT_SIZE},
                                         {n_matrices, width / n_matrices, hidden},
                                         {1, 2, width},
                                         {N_STEPS, job.batch, hidden},
                                         {N_STEPS, job.batch, hidden}};
    dg_tensor t[N_TENSORS];
    uint64_t seed = 1;

    for (int i = 0; i < N_TENSORS; i++)
        t[i] = random_tensor(&seed, dg_type_make(DG_FLOAT32, 3, shapes[i]), 0, i == R ? 0.2 : 1);
    ((float *)t[X].data)[job.batch * INPUT_SIZE] = outlier;
    job.x = t[X].data;
    job.bias = t[BIAS].data;
    job.input_weight = plain_weight(&t[W]);
    job.recurrent_weight = plain_weight(&t[R]);
    job.y = t[EXPECTED].data;
    assert_true(dg_recurrence_reference(machine, &job));

    pack(machine, &t[W], &job.input_weight);
    pack(machine, &t[R], &job.recurrent_weight);
    job.y = t[ACTUAL].data;
    assert_true(dg_recurrence_run(machine, &job));
    for (int64_t i = 0; i < N_STEPS * job.batch * hidden; i++)
        assert_close(element(&t[ACTUAL], i), element(&t[EXPECTED], i), 1e-5);
    for (int i = 0; i < N_TENSORS; i++)
        free(t[i].data);
    dg_scratch_reset(machine->scratch);
}

static void test_cells(const dg_machine *machine)
{
    static const int64_t sizes[][2] = {{1, 1}, {2, 16}, {13, 37}, {1, 130}};
    static const float outliers[] = {0, 1e30F, -INFINITY, NAN};

    for (int form = 0; form < 4; form++) {
        dg_cell cell = form == 3 ? DG_CELL_GRU : (dg_cell)form;
        dg_recurrence job = {
            .cell = cell,
            .n_directions = 1,
            .resets_after_product = form == 3,
            .clip = INFINITY,
            .activations = {{{cell == DG_CELL_RNN ? DG_FN_TANH : DG_FN_SIGMOID},
                             {DG_FN_TANH},
                             {DG_FN_TANH}}},
            .n_steps = N_STEPS,
            .input_size = INPUT_SIZE,
            .dtype = DG_FLOAT32,
        };

        for (size_t i = 0; i < DG_COUNT(sizes); i++) {
            job.batch = sizes[i][0];
            job.hidden_size = sizes[i][1];
            for (size_t j = 0; j < DG_COUNT(outliers); j++)
                check(machine, job, outliers[j]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {MACHINE_TEST(test_cells)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
