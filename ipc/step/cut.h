/*
 * The holder's side of the board. The layer above sees to it that there is one holder at a time:
 *
 *     cut_ask(), cut_take(), perhaps cut_announce(), and in any case cut_release()
 */
#pragma once

#include "ipc/step/gate.h"

/* Stops steps beyond `target` from beginning. Store calls will wait up to `patience`. */
int cut_ask(shoal_domain *domain, uint64_t target, uint64_t patience);

/* SHOAL_ERR_STALE if a participant has begun a step beyond the target. */
int cut_check_target(shoal_domain *domain);

struct cut {
    bool accept_torn;
    bool (*cancelled)(const void *context); /* may be NULL */
    const void *context;
    /* Set by cut_take(): the target, or else the highest step that anyone has ended. */
    uint64_t step;
};

/*
 * Waits until every participant is at the boundary and every store call has left, and closes the
 * gate to all but the calling thread.
 */
int cut_take(shoal_domain *domain, struct cut *cut, uint64_t timeout);

/* Replaces the gate's flags. Only the thread that took the cut may. */
void cut_announce(shoal_domain *domain, uint32_t flags);

/* Opens the gate, but leaves GATE_BROKEN as it is. Repeatable. */
void cut_release(shoal_domain *domain);

/* Under a cut, after a restore: every participant has now ended `step`. */
void cut_rewind(shoal_domain *domain, uint64_t step);

/* Whether a cut is being asked for that cannot be taken until this process moves on. */
bool cut_waits_for_self(const shoal_domain *domain);

/* The highest step that anyone has begun since the last restore, or else that one's. */
uint64_t cut_highest_step(const shoal_domain *domain);

static inline bool cut_includes_self(const shoal_domain *domain)
{
    return atomic_load(&place_of(domain)->seat->word);
}

/* Whether any other live process is a participant. */
bool cut_includes_others(shoal_domain *domain);

COLD int cut_refuse_torn(const shoal_domain *domain);
