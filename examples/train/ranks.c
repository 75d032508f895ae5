#include "ranks.h"

#include <err.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* How often a waiting rank looks whether the job is finished. */
#define TICK SHOAL_MILLISECONDS(20)

static struct {
    const struct flags *flags;
    shoal_domain *domain;
    shoal_group *group;
    shoal_variable *mark;
    atomic_int *finished;
} ranks;

void ranks_open(const struct flags *flags)
{
    static atomic_int finished_alone;
    const char *restarts = getenv("TORCHELASTIC_RESTART_COUNT");
    shoal_tensor_info view;

    ranks.flags = flags;
    ranks.finished = &finished_alone;
    if (!flags->launch)
        return;
    check(shoal_domain_open(flags->launch, NULL, &ranks.domain));
    check(shoal_variable_open(ranks.domain, "shoal-train/finished",
                              SHOAL_OPTIONS(variable, .dtype = SHOAL_INT32, .ndim = SHOAL_SCALAR),
                              &ranks.mark));
    check(shoal_variable_view(ranks.mark, &view));
    ranks.finished = view.data;
    if (ranks_finished() && (!restarts || strcmp(restarts, "0") == 0))
        errx(1, "this launch has trained already; give each run its own `shoal run`");
}

void ranks_close(void)
{
    if (!ranks.domain)
        return;
    shoal_variable_close(ranks.mark);
    shoal_domain_close(ranks.domain);
}

static bool succeeded(int status)
{
    if (status != SHOAL_ERR_PEER_DIED && status != SHOAL_TIMED_OUT)
        check(status);
    return status == SHOAL_OK;
}

bool ranks_meet(void)
{
    int status;

    if (!ranks.domain)
        return true;
    check(shoal_group_open(ranks.domain, "shoal-train/ranks", ranks.flags->rank,
                           ranks.flags->trainers, SHOAL_OPTIONS(group, .wait = SHOAL_WAIT_SLEEP),
                           &ranks.group));
    do
        status = shoal_group_barrier(ranks.group, TICK);
    while (status == SHOAL_TIMED_OUT && !ranks_finished());
    return succeeded(status);
}

void ranks_part(void)
{
    shoal_group_close(ranks.group);
    ranks.group = NULL;
}

bool ranks_share(void *bytes, size_t size)
{
    return !ranks.group || succeeded(shoal_group_broadcast(ranks.group, bytes, size, SHOAL_UINT8, 0,
                                                           SHOAL_FOREVER));
}

enum workers_state ranks_agree(enum workers_state state)
{
    int32_t worst = state;

    if (ranks.group && !succeeded(shoal_group_allreduce(ranks.group, &worst, 1, SHOAL_INT32,
                                                        SHOAL_MAX, SHOAL_FOREVER, &worst)))
        return WORKERS_LOST_TRAINER;
    return worst;
}

void ranks_mark_finished(void)
{
    *ranks.finished = true;
}

bool ranks_finished(void)
{
    return *ranks.finished;
}
