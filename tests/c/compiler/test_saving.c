/* Saving a model in two files, as one above 2 GiB is saved, over the model that it was read from.
 */
#include "api/session.h"
#include "onnx/onnx.h"
#include "sessions.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

__typeof__(rename) __wrap_rename, __real_rename;

static int renames_left = -1; /* before the accident */
static bool accident_kills;

int __wrap_rename(const char *from, const char *to)
{
    if (renames_left < 0 || renames_left-- > 0)
        return __real_rename(from, to);
    if (accident_kills)
        raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

static dg_status save_in_two_files(const char *source, const char *path, dg_error *err)
{
    dg_session *session = open_session(source, 1);
    dg_scratch scratch = {0};
    dg_machine machine = {session->program->kernels, {1}, &scratch};
    dg_status status = dg_onnx_write_within(session->model, NULL, path, &machine, 0, err);

    dg_scratch_free(&scratch);
    dg_session_free(session);
    return status;
}

static uint64_t results_of(const char *path)
{
    dg_session *session = open_session(path, 1);
    struct arrays inputs = make_inputs(session, 2, 3);
    uint64_t digest = 0;
    dg_error err;

    assert_ok(digest_run(&digest, session, &inputs, &err), &err);
    free_arrays(&inputs);
    dg_session_free(session);
    return digest;
}

static const char old_model[] = FIXTURE("quantised"), new_model[] = FIXTURE("resnet-torchscript");

static int save_the_old_model(void **state)
{
    static struct folder folder;
    dg_error err;

    folder = make_folder();
    *state = &folder;
    return save_in_two_files(old_model, folder.file, &err) != DG_OK;
}

static int clean_up(void **state)
{
    remove_folder(*state);
    return 0;
}

static void test_a_kill_at_either_rename_leaves_the_old_pair(void **state)
{
    const struct folder *folder = *state;

    for (int n_done = 0; n_done < 2; n_done++) {
        dg_error err;
        int ending;
        pid_t child = fork();
        if (child == 0) {
            renames_left = n_done;
            accident_kills = true;
            _exit(save_in_two_files(new_model, folder->file, &err));
        }
        assert_int_equal(waitpid(child, &ending, 0), child);
        assert_true(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL);
        assert_int_equal(results_of(folder->file), results_of(old_model));
    }
}

static void test_a_failure_at_either_rename_leaves_only_the_old_pair(void **state)
{
    const struct folder *folder = *state;

    for (int n_done = 0; n_done < 2; n_done++) {
        dg_error err;
        renames_left = n_done;
        assert_int_equal(save_in_two_files(new_model, folder->file, &err), DG_ERR_IO);
        assert_int_equal(visit_files(folder, NULL), 2);
        assert_int_equal(results_of(folder->file), results_of(old_model));
    }
}

static int is_not_private(const char *path)
{
    struct stat info;
    return stat(path, &info) != 0 || (info.st_mode & ACCESSPERMS) != (S_IRUSR | S_IWUSR);
}

static void test_the_old_weights_go_with_their_model(void **state)
{
    const struct folder *folder = *state;
    dg_error err;

    assert_int_equal(chmod(folder->file, S_IRUSR | S_IWUSR), 0);
    assert_ok(save_in_two_files(folder->file, folder->file, &err), &err);
    assert_int_equal(visit_files(folder, is_not_private), 2);
    assert_int_equal(results_of(folder->file), results_of(old_model));

    dg_session *session = open_session(new_model, 1);
    assert_ok(dg_session_save(session, folder->file, &err), &err);
    dg_session_free(session);
    assert_int_equal(visit_files(folder, NULL), 1);
}

static void test_a_model_that_was_moved_aside_keeps_its_weights(void **state)
{
    const struct folder *folder = *state;
    char aside[PATH_MAX];
    dg_error err;

    snprintf(aside, sizeof aside, "%s/aside.onnx", folder->path);
    assert_int_equal(rename(folder->file, aside), 0);
    assert_ok(save_in_two_files(new_model, folder->file, &err), &err);
    assert_int_equal(results_of(aside), results_of(old_model));
    assert_int_equal(results_of(folder->file), results_of(new_model));
}

#define OVER_THE_OLD_MODEL(test) cmocka_unit_test_setup_teardown(test, save_the_old_model, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        OVER_THE_OLD_MODEL(test_a_kill_at_either_rename_leaves_the_old_pair),
        OVER_THE_OLD_MODEL(test_a_failure_at_either_rename_leaves_only_the_old_pair),
        OVER_THE_OLD_MODEL(test_the_old_weights_go_with_their_model),
        OVER_THE_OLD_MODEL(test_a_model_that_was_moved_aside_keeps_its_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
