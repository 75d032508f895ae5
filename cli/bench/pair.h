/* Two processes in a domain of their own, which leave nothing behind however the command ends. */
#pragma once

#include <shoal/domain.h>

/* Takes the line of progress off a terminal. */
#define CLEAR_LINE "\r\033[K"

struct side {
    int rank; /* 0 sends and keeps the time; 1 echoes */
    shoal_domain *domain;
    int pipe_in, pipe_out, socket; /* to and from the other */
};

/* Runs `work` in both, pinned to `cpus`, and waits for them. If either fails, the command exits. */
void pair_run(const int cpus[2], void (*work)(const struct side *side, void *context),
              void *context);

/* For `work`. The first failure is the one that the command reports. */
__attribute__((format(printf, 1, 2))) _Noreturn void pair_fail(const char *format, ...);

static inline void pair_check(int status)
{
    if (status)
        pair_fail("%s", shoal_last_error());
}
