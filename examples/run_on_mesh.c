/* Runs the demo's model across the processes that mpirun starts, with the automatic plan.
 *
 *     mpirun -n 2 run_on_mesh examples/sorter.onnx tp=2 */
#include <dougong/dougong.h>

#include <stdio.h>
#include <stdlib.h>

static dg_status open_session(const char *path, const char *mesh, dg_ranks *ranks,
                              dg_session **session, dg_error *err)
{
    dg_options *options = dg_options_create();
    if (!options) {
        *err = (dg_error){DG_ERR_MEMORY, "out of memory"};
        return err->status;
    }

    dg_options_set_ranks(options, ranks);
    dg_options_set_auto_sharding(options, true);
    dg_status status = dg_options_set_mesh(options, mesh, err);
    if (status == DG_OK)
        status = dg_session_open(path, options, session, err);
    dg_options_free(options);
    return status;
}

/* Every rank gives the whole input, and gets the whole output. */
static dg_status sort_digits(dg_session *session, bool prints, dg_error *err)
{
    int64_t digits[] = {3, 1, 4, 1, 5, 9, 2, 6};
    dg_array input = {
        .name = "digits", .dtype = DG_INT64, .rank = 2, .dims = {1, 8}, .data = digits};
    dg_array output = {.name = dg_session_output(session, 0)->name};

    if (dg_session_run(session, &input, 1, &output, 1, err) != DG_OK)
        return err->status;
    for (int64_t i = 0; prints && i < dg_array_count(&output); i++) {
        double digit = 0;
        dg_array_get(&output, i, &digit);
        printf("%g%s", digit, i + 1 < dg_array_count(&output) ? " " : "\n");
    }
    dg_free(output.data);
    return DG_OK;
}

int main(int argc, char **argv)
{
    dg_ranks *ranks = NULL;
    dg_session *session = NULL;
    dg_error err;

    if (argc != 3) {
        fputs("usage: mpirun -n N run_on_mesh sorter.onnx MESH\n", stderr);
        return EXIT_FAILURE;
    }
    dg_status status = dg_ranks_join(&ranks, &err);
    bool prints = !ranks || dg_ranks_index(ranks) == 0;

    if (status == DG_OK)
        status = open_session(argv[1], argv[2], ranks, &session, &err);
    if (status == DG_OK)
        status = sort_digits(session, prints, &err);
    if (status != DG_OK && prints)
        fprintf(stderr, "%s\n", err.message);
    dg_session_free(session);
    return dg_ranks_leave(ranks, status, &err) == DG_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
