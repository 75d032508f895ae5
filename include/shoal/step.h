/*
 * Steps tell a checkpoint where it may cut.
 *
 * A process that changes saved state brackets each update, and the acknowledgement of the work that
 * it came from, with shoal_step_begin() and shoal_step_end(). It is a participant from its first
 * step until it withdraws, closes the domain or dies. A process is in one step at a time, which
 * covers all its threads; one of them makes these calls. Loaders take no part.
 */
#ifndef SHOAL_STEP_H
#define SHOAL_STEP_H

#include <shoal/domain.h>

#define SHOAL_MAX_STEP ((uint64_t)INT64_MAX)

typedef struct shoal_step_options {
    size_t size;
    /* A death inside this step does not make the store torn: Hogwild accepts half an update. */
    bool accept_torn;
    /*
     * The step writes only through store calls, or calls shoal_save_fence() before it writes
     * through a view. It can then begin while an in-place save is still writing variables.
     */
    bool fenced;
} shoal_step_options;

/*
 * Costs one atomic exchange, unless a save or a restore holds the caller here. Then it shares in
 * copying the snapshot. SHOAL_ERR_TORN after a restore that was cut short.
 */
SHOAL_API int shoal_step_begin(shoal_domain *domain, uint64_t step,
                               const shoal_step_options *options, uint64_t timeout);

/* Never waits. */
SHOAL_API int shoal_step_end(shoal_domain *domain);

/*
 * Saves no longer wait for the caller, until its next step. Inside a step this gives the step up
 * half done, which leaves the store torn as a death would.
 */
SHOAL_API int shoal_step_withdraw(shoal_domain *domain);

/* Declares a torn store good enough to be saved. It does not mend an interrupted restore. */
SHOAL_API int shoal_step_accept_torn(shoal_domain *domain);

typedef struct shoal_step_stats {
    size_t size; /* set by the caller */
    uint64_t participants;
    uint64_t lowest_step; /* of the steps that the participants last began; 0 if there are none */
    uint64_t highest_step;
    bool torn;                /* a participant was lost inside a step */
    bool restore_interrupted; /* the store is unusable until a restore is repeated */
} shoal_step_stats;

/* Observers too. */
SHOAL_API int shoal_step_stat(shoal_domain *domain, shoal_step_stats *stats);

#endif
