/* Starting or joining a save, and waiting for it. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/header.h"
#include "ipc/checkpoint/file/write.h"
#include "ipc/checkpoint/own_tensors.h"
#include "shm/base/options.h"

struct shoal_save {
    shoal_domain *domain;
    uint64_t serial;
    bool joined;
};

static int add_metadata(struct manifest *manifest, const shoal_save_options *options,
                        uint64_t *terms)
{
    const shoal_metadata *pairs = options->metadata;
    size_t bytes = 0;
    int rc;

    for (size_t i = 0; i < options->metadata_count; i++) {
        if (!pairs || !pairs[i].key || !pairs[i].value)
            return fail(SHOAL_ERR_INVALID, "pair %zu of the metadata is NULL, or half of it", i);
        bytes += strlen(pairs[i].key) + strlen(pairs[i].value);
        if (bytes > SHOAL_MAX_METADATA)
            return fail(SHOAL_ERR_LIMIT, "the metadata is over %s; put large values in tensors",
                        size_text(SHOAL_MAX_METADATA).text);
        if ((rc = manifest_add_metadata(manifest, pairs[i].key, pairs[i].value)))
            return rc;
        *terms += hash_bytes(pairs[i].key, strlen(pairs[i].key), 1);
    }
    return header_measure(manifest, IMAGE_ALIGNMENT, &bytes);
}

static bool has_just_ended(const shoal_domain *domain, uint64_t step)
{
    return cut_includes_self(domain) && atomic_load(&place_of(domain)->seat->step) == step;
}

/*
 * A save can be joined until its cut. After that, a caller that has not yet asked for it is merely
 * late, if the save is still under way or the caller has not moved since.
 */
static bool can_join(const struct saver *saver, uint64_t serial)
{
    shoal_domain *domain = saver->domain;
    const struct save_entry *entry = save_entry(domain, serial);
    struct request request = request_read(&entry->request);
    uint32_t phase = atomic_load(&entry->phase);
    bool running;

    if (request.directory != saver->request.directory || request.step != saver->request.step ||
        serial == atomic_load(&journal_of(domain)->cancelled))
        return false;
    running = phase < SHOAL_SAVE_DONE && peer_alive(domain, atomic_load(&entry->saver));
    if (phase == SHOAL_SAVE_WAITING)
        return running;
    return request.step != SHOAL_NEXT_BOUNDARY &&
           serial > atomic_load(&caller_of(domain)->last_save) &&
           (running || (phase == SHOAL_SAVE_DONE && has_just_ended(domain, request.step)) ||
            (phase == SHOAL_SAVE_FAILED && has_just_ended(domain, request.step) &&
             cut_highest_step(domain) > request.step));
}

/* Sets `*found` to the serial of a save to join, or 0. */
static int find_save(const struct saver *saver, uint64_t terms, uint64_t *found)
{
    const struct journal *journal = journal_of(saver->domain);
    uint64_t newest = atomic_load(&journal->saves), undone = atomic_load(&journal->saves_undone);

    *found = 0;
    for (uint64_t serial = newest; serial > undone && newest - serial < SAVE_ENTRIES; serial--) {
        const struct save_entry *entry = save_entry(saver->domain, serial);
        bool agrees = atomic_load(&entry->terms) == terms;

        if (!can_join(saver, serial) || atomic_load(&entry->serial) != serial)
            continue;
        if (!agrees)
            return fail(SHOAL_ERR_MISMATCH,
                        "another caller has started this save with another scope, other tensor "
                        "names or other metadata keys; what differs between ranks belongs in "
                        "variables");
        *found = serial;
        break;
    }
    return 0;
}

static bool has_cut(const shoal_domain *domain, uint64_t serial)
{
    return atomic_load(&save_entry(domain, serial)->phase) != SHOAL_SAVE_WAITING;
}

/* Returns 0 with either the serial of a save to join, or the turn. */
static int join_or_take_turn(const struct saver *saver, uint64_t terms, uint64_t *found)
{
    shoal_domain *domain = saver->domain;
    struct waiter waiter = journal_waiter(domain, saver->options.timeout);
    const struct journal *journal = journal_of(domain);

    for (;;) {
        bool mine = turn_try(domain);
        uint64_t newest = atomic_load(&journal->saves);
        /* Before the search, or the very save to join could be taken for another. */
        bool busy = save_is_running(domain);
        bool in_the_way = cut_waits_for_self(domain) &&
                          (busy ? !has_cut(domain, newest)
                                : peer_registered(domain, atomic_load(&journal->restorer)));
        int rc = find_save(saver, terms, found);

        if (mine && (rc || *found))
            turn_release(domain);
        if (mine || rc || *found)
            return rc;
        if (in_the_way)
            return fail(SHOAL_ERR_BUSY, "another save or a restore is waiting for this process to "
                                        "end a step; go on, or cancel that save");
        if (busy && saver->options.skip_if_busy)
            return fail(SHOAL_ERR_BUSY, "an earlier save is still under way");
        if ((rc = journal_wait(&waiter)) && !(rc == SHOAL_INTERRUPTED && saver->foreground))
            return rc;
    }
}

/* The failure of this save, if nobody has been told of it. */
static int take_failure(shoal_domain *domain, uint64_t serial, shoal_save_result *result)
{
    int rc;

    *result = (shoal_save_result){.phase = SHOAL_SAVE_DONE};
    if (!serial || !(rc = save_entry_read(domain, serial, result)))
        return 0;
    return save_entry_tell(domain, serial) ? rc : 0;
}

static int check_domain(const struct saver *saver)
{
    shoal_domain *domain = saver->domain;
    shoal_save_result earlier;
    int rc = take_failure(domain, atomic_load(&journal_of(domain)->saves), &earlier);

    if (rc)
        return fail_within(rc, "nothing was started, since an earlier save has failed");
    if (atomic_load(&board_of(domain)->gate) & GATE_BROKEN)
        return board_refuse_broken(domain);
    if (board_is_torn(board_of(domain)) && !saver->options.accept_torn)
        return cut_refuse_torn(domain);
    return 0;
}

/* With the turn, which it gives back or hands on. It takes the saver over. */
static int start(struct saver *saver, uint64_t terms, uint64_t *serial)
{
    shoal_domain *domain = saver->domain;
    uint64_t step = saver->request.step;
    int rc = check_domain(saver);

    if (rc) {
        turn_release(domain);
        rc = saver_fail(saver, rc);
        saver_free(saver);
        return rc;
    }
    /* The gate first, since a caller that joins goes on to its next step at once. */
    rc = cut_ask(domain, step == SHOAL_NEXT_BOUNDARY ? ANY_BOUNDARY : step, saver->options.timeout);
    saver->holds_cut = !rc;
    *serial = saver->serial = save_entry_open(domain, saver->request, terms);
    if (!rc && !(rc = cut_check_target(domain)))
        rc = own_tensors_add(saver);
    return saver_launch(saver, rc);
}

/* `done` is the first phase that ends the wait. */
static int await(shoal_domain *domain, uint64_t serial, shoal_save_phase done, uint64_t timeout,
                 shoal_save_result *result)
{
    struct waiter waiter = journal_waiter(domain, timeout);
    int rc;

    while (!(rc = save_entry_read(domain, serial, result)) && result->phase < done)
        if ((rc = journal_wait(&waiter)))
            return rc;
    return rc;
}

/* Nothing else would keep a caller that marks no steps from writing under the snapshot. */
static int await_snapshot(const shoal_save *save, const shoal_save_options *options)
{
    /* The process's own saver keeps to the timeout by itself. */
    uint64_t timeout = save->joined ? options->timeout : SHOAL_FOREVER;
    shoal_save_result result;
    int rc;

    do
        rc = await(save->domain, save->serial, SHOAL_SAVE_WRITING, timeout, &result);
    while (rc == SHOAL_INTERRUPTED);
    if (result.phase == SHOAL_SAVE_FAILED)
        return 0; /* that is for its waiters to hear */
    if (!rc && result.in_place && !options->in_place)
        while ((rc = shoal_save_fence(save->domain, NULL, timeout)) == SHOAL_INTERRUPTED)
            continue;
    return rc;
}

static int check_options(const char *directory, uint64_t step, const shoal_save_options *options)
{
    if (step > SHOAL_MAX_STEP && step != SHOAL_NEXT_BOUNDARY)
        return fail(SHOAL_ERR_INVALID, "%s is no step to save",
                    step == SHOAL_NEWEST ? "SHOAL_NEWEST" : "a number above SHOAL_MAX_STEP");
    if (options->in_place && (options->keep_in_memory || !directory))
        return fail(SHOAL_ERR_INVALID, "a save in place has no snapshot to keep in memory");
    if (options->max_deltas >= SHOAL_MAX_CHAIN)
        return fail(SHOAL_ERR_LIMIT, "max_deltas is %u, and at most %d can follow a full save",
                    options->max_deltas, SHOAL_MAX_CHAIN - 1);
    return 0;
}

static int prepare(struct saver *saver, const char *directory, uint64_t step,
                   const shoal_save_options *given, uint64_t *terms)
{
    shoal_save_options *options = &saver->options;
    int rc;

    if ((rc = options_read(options, given)) || (rc = check_options(directory, step, options)) ||
        (rc = request_make(directory, options->scope, step, &saver->request, &saver->directory)))
        return rc;
    if (options->scope && !(saver->scope = strdup(options->scope)))
        return fail_no_heap();
    if (!options->timeout)
        options->timeout = DEFAULT_PATIENCE;
    *terms = saver->request.scope;
    if ((rc = add_metadata(&saver->outline.manifest, options, terms)) ||
        (rc = own_tensors_check(options, terms)))
        return saver_fail(saver, rc);
    return 0;
}

static int start_or_join(shoal_domain *domain, const char *directory, uint64_t step,
                         const shoal_save_options *options, bool foreground, shoal_save *save)
{
    struct saver *saver = calloc(1, sizeof(*saver));
    shoal_save_options asked;
    bool alone;
    uint64_t terms;
    int rc;

    if (!saver)
        return fail_no_heap();
    saver->domain = save->domain = domain;
    saver->foreground = foreground;
    if (!(rc = prepare(saver, directory, step, options, &terms)) &&
        (rc = join_or_take_turn(saver, terms, &save->serial)))
        rc = saver_fail(saver, rc);
    asked = saver->options;
    alone = !rc && !cut_includes_self(domain) && !cut_includes_others(domain);
    save->joined = !rc && save->serial;
    if (rc || save->joined)
        saver_free(saver);
    else
        rc = start(saver, terms, &save->serial);
    raise_u64(&caller_of(domain)->last_save, save->serial);
    return !rc && alone && !foreground ? await_snapshot(save, &asked) : rc;
}

int shoal_save_start(shoal_domain *domain, const char *directory, uint64_t step,
                     const shoal_save_options *options, shoal_save **save)
{
    shoal_save *handle;
    int rc = domain_enter(domain);

    if (rc)
        return rc;
    if (!(handle = calloc(1, sizeof(*handle))))
        return fail_no_heap();
    if ((rc = start_or_join(domain, directory, step, options, false, handle)) || !save) {
        free(handle);
        return rc;
    }
    domain_ref(domain, 1);
    *save = handle;
    return 0;
}

static int save_enter(const shoal_save *save)
{
    if (!save)
        return fail(SHOAL_ERR_INVALID, "the handle is NULL");
    return save->domain->forked ? error_negative(domain_refuse(save->domain)) : 0;
}

int shoal_save_wait(shoal_save *save, uint64_t timeout, shoal_save_result *out)
{
    shoal_save_result result;
    int rc = save_enter(save), written;

    if (rc)
        return rc;
    rc = await(save->domain, save->serial, SHOAL_SAVE_DONE, timeout, &result);
    if (result.phase == SHOAL_SAVE_FAILED)
        save_entry_tell(save->domain, save->serial);
    result.joined = save->joined;
    written = out ? report_write(out, &result) : 0;
    return rc ? rc : written;
}

int shoal_save_cancel(shoal_save *save)
{
    shoal_save_result result;
    int rc = save_enter(save);

    if (rc)
        return rc;
    save_entry_cancel(save->domain, save->serial, true);
    rc = await(save->domain, save->serial, SHOAL_SAVE_COPYING, save->domain->timeout, &result);
    if (rc == SHOAL_CANCELLED)
        return 0;
    return rc ? rc : fail(SHOAL_ERR_BUSY, "the save has taken its cut, and can only be waited for");
}

void shoal_save_close(shoal_save *save)
{
    if (save && !save->domain->forked)
        domain_unref(save->domain);
    free(save);
}

int shoal_checkpoint_save(shoal_domain *domain, const char *directory, uint64_t step,
                          const shoal_save_options *options, shoal_save_result *result)
{
    shoal_save save = {0};
    int rc;

    if ((rc = domain_enter(domain)) ||
        (rc = start_or_join(domain, directory, step, options, true, &save)))
        return rc;
    while ((rc = shoal_save_wait(&save, SHOAL_FOREVER, result)) == SHOAL_INTERRUPTED)
        continue;
    return rc;
}

int shoal_save_flush(shoal_domain *domain, uint64_t timeout)
{
    shoal_save_result result;
    struct waiter waiter;
    uint64_t newest;
    int rc = domain_enter(domain);

    if (rc)
        return rc;
    waiter = journal_waiter(domain, timeout);
    newest = atomic_load(&journal_of(domain)->saves);
    while (!(rc = take_failure(domain, newest, &result)) && result.phase < SHOAL_SAVE_DONE)
        if ((rc = journal_wait(&waiter)))
            return rc;
    return rc;
}

int shoal_save_fence(shoal_domain *domain, const char *name, uint64_t timeout)
{
    struct name_id id = {0};
    struct waiter waiter;
    uint64_t gate;
    int rc = domain_enter(domain);

    if (rc || !(atomic_load(&board_of(domain)->gate) & (GATE_CLOSED | GATE_FENCED)) ||
        (name && (rc = names_open(domain, name, 0, SHOAL_JOIN, domain->timeout, &id))))
        return rc;
    waiter = board_waiter(domain, timeout);
    while ((gate = atomic_load(&board_of(domain)->gate)) & GATE_CLOSED ||
           (name ? gate_fences(board_of(domain), gate, id.index) : gate & GATE_FENCED))
        if ((rc = gate_wait(&waiter, gate)))
            return rc;
    return 0;
}
