/* Sorts eight digits with the small transformer in sorter.onnx.
 *
 *     cc run_model.c $(pkg-config --cflags --libs dougong) -o run_model
 *     ./run_model sorter.onnx
 */
#include <dougong/dougong.h>

#include <inttypes.h>
#include <stdio.h>

static dg_status sort_digits(dg_session *session, dg_error *err)
{
    int64_t digits[] = {3, 1, 4, 1, 5, 9, 2, 6};
    dg_array input = {
        .name = "digits", .dtype = DG_INT64, .rank = 2, .dims = {1, 8}, .data = digits};
    dg_array output = {.name = "sorted"}; /* the run fills in the rest */

    dg_status status = dg_session_run(session, &input, 1, &output, 1, err);
    if (status != DG_OK)
        return status;

    const int64_t *sorted = output.data;
    for (int64_t i = 0; i < dg_array_count(&output); i++)
        printf("%s%" PRId64, i ? " " : "", sorted[i]);
    printf("\n");
    dg_free(output.data);
    return DG_OK;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s sorter.onnx\n", argv[0]);
        return 2;
    }

    dg_session *session;
    dg_error err;
    dg_status status = dg_session_open(argv[1], NULL, &session, &err);
    if (status == DG_OK) {
        status = sort_digits(session, &err);
        dg_session_free(session);
    }
    if (status != DG_OK)
        fprintf(stderr, "%s\n", err.message);
    return status == DG_OK ? 0 : 1;
}
