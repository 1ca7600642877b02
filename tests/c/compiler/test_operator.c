/* The public interface for single operators. */
#include "dougong/operator.h"
#include "ops/ops.h"
#include "testing.h"

#include <string.h>

static dg_error err;

static void run_once(const dg_operator_call *call, const void *const *inputs, void *const *outputs)
{
    dg_operator *prepared;

    if (dg_operator_prepare(call, NULL, &prepared, &err) != DG_OK ||
        dg_operator_run(prepared, inputs, outputs, &err) != DG_OK)
        fail_msg("%s", err.message);
    dg_operator_free(prepared);
}

static void reads_and_writes_views(void **state)
{
    const float matrix[] = {1, 2, 3, 4, 5, 6}, row[] = {0, 10, 20};
    const float expected[] = {24, 16, -1, 23, 15, -1, 22, 14}; /* C[i, j] is at 7 - 3i - j */
    float out[] = {-1, -1, -1, -1, -1, -1, -1, -1};
    dg_descriptor inputs[] = {
        {"B", DG_FLOAT32, 1, {2}, .offset = 1},
        {"A", DG_FLOAT32, 2, {3, 2}, .offset = 3, .has_strides = true, .strides = {1, -2}},
    };
    dg_descriptor output = {"C", DG_FLOAT32, 2, {3, 2}, 7, .has_strides = true, {-3, -1}};
    size_t bytes;

    (void)state;
    assert_int_equal(dg_descriptor_bytes(&output, &bytes, &err), DG_OK);
    assert_int_equal(bytes, sizeof out);
    run_once(&(dg_operator_call){"Add", NULL, 0, inputs, 2, &output, 1},
             (const void *[]){row, matrix}, (void *[]){out});
    assert_memory_equal(out, expected, sizeof out);
}

static void works_in_place_at_any_alignment(void **state)
{
    const int32_t before[] = {1, 2, 3, 4, 5, 6}, after[] = {1, 4, 2, 5, 3, 6};
    const int64_t perm[] = {1, 0};
    dg_attribute attribute = {"perm", DG_ATTRIBUTE_INTS, .ints = perm, .n_ints = 2};
    dg_descriptor input = {"data", DG_INT32, 2, {2, 3}};
    _Alignas(int32_t) char memory[sizeof before + 1];

    (void)state;
    for (char *data = memory; data < memory + 2; data++) {
        dg_descriptor output = {"transposed"};
        memcpy(data, before, sizeof before);
        run_once(&(dg_operator_call){"Transpose", &attribute, 1, &input, 1, &output, 1},
                 (const void *[]){data}, (void *[]){data});
        assert_memory_equal(data, after, sizeof after);
        assert_true(output.dtype == DG_INT32 && output.rank == 2 && output.dims[0] == 3);
    }
}

static void leaves_the_neighbouring_nibbles(void **state)
{
    const int8_t values[] = {1, 2, 3};
    dg_attribute to = {"to", .i = DG_INT4};
    dg_descriptor input = {"input", DG_INT8, 1, {3}};
    const uint8_t expected[][2] = {{0x21, 0xf3}, {0x1f, 0x32}};

    (void)state;
    for (int offset = 0; offset < 2; offset++) {
        uint8_t out[] = {0xff, 0xff};
        dg_descriptor output = {"output", DG_INT4, 1, {3}, offset};
        run_once(&(dg_operator_call){"Cast", &to, 1, &input, 1, &output, 1},
                 (const void *[]){values}, (void *[]){out});
        assert_memory_equal(out, expected[offset], sizeof out);
    }
}

static void takes_a_variadic_port_in_order(void **state)
{
    const uint8_t first[] = {1}, second[] = {2, 3}, expected[] = {1, 2, 3};
    uint8_t out[3];
    dg_descriptor inputs[] = {
        {"inputs", DG_UINT8, 1, {1}}, {"inputs", DG_UINT8, 1, {0}}, {"inputs", DG_UINT8, 1, {2}}};

    (void)state;
    run_once(&(dg_operator_call){"Concat", &(dg_attribute){"axis"}, 1, inputs, 3,
                                 &(dg_descriptor){"concat_result"}, 1},
             (const void *[]){first, NULL, second}, (void *[]){out});
    assert_memory_equal(out, expected, sizeof out);
}

static void takes_c0_from_the_storage_shape(void **state)
{
    const float x[] = {1, 10}, expected[] = {41, 52, 63};
    float nz[2][16][2] = {{{1, 2}, {4, 5}}, {{3, NAN}, {6, NAN}}}, y[3];
    dg_descriptor inputs[] = {{"A", DG_FLOAT32, 1, {2}},
                              {"B",
                               DG_FLOAT32,
                               2,
                               {2, 3},
                               .format = DG_FORMAT_FRACTAL_NZ,
                               .storage_rank = 4,
                               .storage_dims = {2, 1, 16, 2}}};

    (void)state;
    run_once(&(dg_operator_call){"MatMul", NULL, 0, inputs, 2, &(dg_descriptor){"Y"}, 1},
             (const void *[]){x, nz}, (void *[]){y});
    assert_memory_equal(y, expected, sizeof y);
}

static void checks_in_the_run_what_depends_on_data(void **state)
{
    const int64_t one = 1, fits = 2, too_large = 1000;
    int64_t out[2] = {0};
    dg_descriptor inputs[] = {{"input", DG_INT64}, {"shape", DG_INT64, 1, {1}}};
    dg_operator_call call = {"Expand", NULL, 0, inputs, 2, &(dg_descriptor){"output"}, 1};
    dg_operator *prepared;

    (void)state;
    assert_int_equal(dg_operator_prepare(&call, NULL, &prepared, &err), DG_ERR_SHAPE);
    *call.outputs = (dg_descriptor){"output", DG_INT64, 1, {2}};
    assert_int_equal(dg_operator_prepare(&call, NULL, &prepared, &err), DG_OK);

    void *outputs[] = {out};
    assert_int_equal(dg_operator_run(prepared, (const void *[]){&one, NULL}, outputs, &err),
                     DG_ERR_ARGUMENT);
    assert_int_equal(dg_operator_run(prepared, (const void *[]){&one, &too_large}, outputs, &err),
                     DG_ERR_SHAPE);
    assert_int_equal(out[0], 0);
    assert_int_equal(dg_operator_run(prepared, (const void *[]){&one, &fits}, outputs, &err),
                     DG_OK);
    assert_int_equal(out[1], 1);
    dg_operator_free(prepared);
}

// clang-format off
#define X {"x", DG_FLOAT32, 1, {2}}
static const struct refusal {
    const char *op, *target;
    dg_descriptor input, output;
    dg_status status;
    const char *words;
} refusals[] = {
    {"Diag", "host", {"x", DG_INT8, 1, {2}}, {"y"}, DG_ERR_DTYPE, "Diag: input x"},
    {"Diag", "host", {"x", DG_FLOAT32}, {"y"}, DG_ERR_SHAPE, "rank"},
    {"Diag", "host", X, {"y", DG_INT32, 2, {2, 2}}, DG_ERR_DTYPE, "result is float32[2, 2]"},
    {"Diag", "host", X, {"y", DG_FLOAT32, 1, {4}}, DG_ERR_SHAPE, "\"y\" is float32[4]"},
    {"Diag", "Ascend960PR", X, {"y"}, DG_ERR_TARGET, "Ascend960PR does not have Diag"},
    {"Diag", "Ascend910B", {"x", DG_BFLOAT16, 1, {2}}, {"y"}, DG_ERR_TARGET, "x is bfloat16"},
    {"Diag", "host", X, {"y", DG_FLOAT32, 2, {2, 2}, .has_strides = true, {1, 1}},
     DG_ERR_ARGUMENT, "overlap"},
    {"Diag", "host", X, {"y", DG_FLOAT32, 2, {2, 2}, .format = DG_FORMAT_FRACTAL_NZ,
                         .storage_rank = 4, {1, 1, 16, 8}}, DG_ERR_SHAPE, "FRACTAL_NZ"},
    {"Diag", "host", {"x", DG_FLOAT32, 13}, {"y"}, DG_ERR_SHAPE, "input \"x\": rank 13"},
    {"Diag", "host", {"x", DG_FLOAT32, .format = 99}, {"y"}, DG_ERR_ARGUMENT, "99 is not a format"},
    {"Diag", "host", {"X", DG_FLOAT32}, {"y"}, DG_ERR_ARGUMENT, "did you mean \"x\""},
    {"Diagg", "host", X, {"y"}, DG_ERR_ARGUMENT, "did you mean \"Diag\""},
    {"OwnIndices", "host", X, {"y"}, DG_ERR_ARGUMENT, "unknown operator"},
    {"Add", "host", {"A", DG_FLOAT32}, {"C"}, DG_ERR_MODEL, "(B) is missing"},
};
// clang-format on

static void tells_refusals_apart(void **state)
{
    dg_options *options = dg_options_create();

    (void)state;
    for (const struct refusal *row = refusals; row < refusals + DG_COUNT(refusals); row++) {
        dg_descriptor output = row->output;
        dg_operator_call call = {row->op, NULL, 0, &row->input, 1, &output, 1};
        dg_operator *prepared;

        assert_int_equal(dg_options_set_target(options, row->target, &err), DG_OK);
        if (dg_operator_prepare(&call, options, &prepared, &err) != row->status ||
            !strstr(err.message, row->words))
            fail_msg("expected \"%s\", got %d \"%s\"", row->words, err.status, err.message);
        assert_null(prepared);
    }
    dg_options_free(options);
}

/* With vectors at its required ports, any operator either runs or is refused. */
static void survives_every_operator(void **state)
{
    const _Alignas(16) char zeros[64] = {0};
    int n_run = 0;

    (void)state;
    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        dg_descriptor inputs[DG_MAX_PORTS], output = {(*op)->outputs[0].name};
        const void *data[DG_MAX_PORTS];
        dg_operator_call call = {(*op)->name, .inputs = inputs, .outputs = &output, .n_outputs = 1};
        dg_operator *prepared;
        char out[256];

        assert_in_range((*op)->attrs.count, 0, DG_MAX_ATTRS);
        assert_in_range(dg_count_ports((*op)->inputs), 0, DG_MAX_PORTS);
        assert_in_range(dg_count_ports((*op)->outputs), 1, DG_MAX_PORTS);
        for (int i = 0; i < dg_count_ports((*op)->inputs); i++) {
            const dg_port *port = &(*op)->inputs[i];
            data[i] = zeros;
            if (!(port->flags & DG_OPTIONAL))
                inputs[call.n_inputs++] =
                    (dg_descriptor){port->name, __builtin_ctzll(port->dtypes), 1, {2}};
        }
        if (dg_operator_prepare(&call, NULL, &prepared, &err) == DG_OK)
            n_run += dg_operator_run(prepared, data, (void *[]){out}, &err) == DG_OK;
        dg_operator_free(prepared);
    }
    assert_true(n_run > 60);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_and_writes_views),
        cmocka_unit_test(works_in_place_at_any_alignment),
        cmocka_unit_test(leaves_the_neighbouring_nibbles),
        cmocka_unit_test(takes_a_variadic_port_in_order),
        cmocka_unit_test(takes_c0_from_the_storage_shape),
        cmocka_unit_test(checks_in_the_run_what_depends_on_data),
        cmocka_unit_test(tells_refusals_apart),
        cmocka_unit_test(survives_every_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
