/* One save, from its cut until it is durable. It runs in the process that started it.
 */
#pragma once

#include "ipc/checkpoint/outline.h"
#include "ipc/checkpoint/snapshot.h"

struct saver {
    shoal_domain *domain;
    uint64_t serial;
    struct request request; /* has the step of the cut, once that is taken */
    char *directory;
    char *scope;
    shoal_save_options options; /* whose pointers are not to be followed */
    struct outline outline;
    struct snapshot snapshot;
    bool holds_cut;
    bool foreground; /* the caller would only wait, so no thread is started */
};

/*
 * Takes over a saver whose entry is open, with the turn and with the cut that has been asked for.
 * It gives all that back even if it fails, and `status`, unless 0, is such a failure.
 */
int saver_launch(struct saver *saver, int status);
void saver_free(struct saver *saver);

/* Says which save a failure belongs to. */
int saver_fail(const struct saver *saver, int status);

/* The domain's `closing` service: withdraws, and waits for this process's save. */
void saver_close_domain(shoal_domain *domain);
