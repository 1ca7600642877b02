/* A sharding request, planned for a small model. The first line is the mesh, and each other one is
 * "auto", "strict" or GLOB=MAPPING. */
#include "dougong/spmd.h"
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

static bool read_line(dg_options *options, char *line)
{
    char *mapping = strchr(line, '=');
    dg_error err;

    if (strcmp(line, "auto") == 0)
        dg_options_set_auto_sharding(options, true);
    if (strcmp(line, "strict") == 0)
        dg_options_set_strict_sharding(options, true);
    if (!mapping)
        return true;
    *mapping++ = '\0';
    return accepted(dg_options_shard(options, line, mapping, &err), &err);
}

static void plan(const dg_options *options, bool as_json)
{
    char *text;
    dg_error err;
    dg_status status = dg_describe_sharding(SMALL_MODEL, options, as_json, &text, &err);

    assert(status != DG_ERR_IO);
    if (accepted(status, &err))
        dg_free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    char *request = strndup((const char *)bytes, size), *rest = request;
    dg_options *options = create_options();
    dg_error err;

    assert(request);
    bool ok = accepted(dg_options_set_mesh(options, strsep(&rest, "\n"), &err), &err);
    while (ok && rest)
        ok = read_line(options, strsep(&rest, "\n"));
    if (ok)
        plan(options, size % 2);
    dg_options_free(options);
    free(request);
    return 0;
}
