#include "ranks.h"

#include "flags.h"

#include <math.h>

static dg_ranks *ranks;
static dg_error failure = {DG_ERR_ARGUMENT};

bool ranks_join(const command *cmd, int argc, char **argv)
{
    dg_error err;

    if (!cmd->runs_on_ranks || !(peek_at_flags(argc, argv) & SHARDING_FLAGS))
        return true;
    if (!succeeded(dg_ranks_join(&ranks, &err), &err))
        return false;
    if (!ranks_is_first())
        hold_messages(&failure);
    return true;
}

bool ranks_leave(bool ok)
{
    bool has_told = !ok || !ranks_is_first();
    dg_status status = dg_ranks_leave(ranks, ok ? DG_OK : DG_ERR_ARGUMENT, &failure);

    ranks = NULL;
    return has_told ? status == DG_OK : succeeded(status, &failure);
}

void ranks_set_in(dg_options *options)
{
    dg_options_set_ranks(options, ranks);
}

bool ranks_is_first(void)
{
    return !ranks || dg_ranks_index(ranks) == 0;
}

double ranks_bytes_sent(void)
{
    return ranks ? (double)dg_ranks_bytes_sent(ranks) : NAN;
}

bool ranks_maximum(double *value)
{
    dg_error err;
    return !ranks || succeeded(dg_ranks_maximum(ranks, value, &err), &err);
}

bool ranks_all(bool holds)
{
    double failures = !holds;
    return ranks_maximum(&failures) && failures == 0;
}
