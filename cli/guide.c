#include "guide.h"

#include "files.h"

#include <jansson.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool run_graphviz(FILE *source, const char *path)
{
    posix_spawn_file_actions_t actions;
    char *words[] = {"dot", "-Tsvg", "-o", (char *)path, NULL};
    pid_t child;
    int status = 1;

    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, fileno(source), STDIN_FILENO);
    if (!error)
        error = posix_spawnp(&child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return fail("the pictures need Graphviz, but its `dot` cannot be run: %s", strerror(error));
    waitpid(child, &status, 0);
    return status == 0 || fail("Graphviz could not draw \"%s\"", path);
}

static bool draw(const char *dot, const char *path)
{
    FILE *source = tmpfile();
    bool ok = source && fputs(dot, source) >= 0 && fseek(source, 0, SEEK_SET) == 0
                  ? run_graphviz(source, path)
                  : fail("cannot write a temporary file for \"%s\"", path);

    if (source)
        fclose(source);
    return ok;
}

static bool write_one(const char *path, const char *text)
{
    char *folder = strdup(path);
    dg_error err;
    bool ok =
        allocated(folder) && make_folder(dirname(folder)) &&
        (has_suffix(path, ".svg") ? draw(text, path)
                                  : succeeded(dg_write_file(path, text, strlen(text), &err), &err));

    free(folder);
    if (ok)
        puts(path);
    return ok;
}

bool write_guide(const request *parsed)
{
    char *json;
    dg_error err;

    if (!succeeded(dg_options_guide_files(parsed->options, parsed->operand, &json, &err), &err))
        return false;

    json_t *files = json_loads(json, 0, NULL), *text;
    const char *name;
    bool ok = allocated(files) && make_folder(parsed->guide);
    dg_free(json);
    json_object_foreach(files, name, text) {
        char *path = ok ? path_in(parsed->guide, name, "") : NULL;
        ok = path && write_one(path, json_string_value(text));
        free(path);
    }
    json_decref(files);
    return ok;
}
