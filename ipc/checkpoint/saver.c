#include "ipc/checkpoint/saver.h"

#include <stdlib.h>

#include "ipc/checkpoint/file/write.h"
#include "ipc/checkpoint/in_place.h"
#include "ipc/checkpoint/pieces.h"
#include "shm/base/clock.h"
#include "shm/base/thread.h"

#define DEFAULT_DELTAS 8

/* What the thread finds out as it goes. */
struct run {
    struct saver *saver;
    struct save_entry *entry;
    struct chain_tip base; /* with a serial, if this may be a delta */
    bool in_place;
    struct in_place fences;
    uint64_t cut_time, release_time;
};

static bool is_cancelled(const void *context)
{
    const struct saver *saver = context;

    return atomic_load(&journal_of(saver->domain)->cancelled) == saver->serial;
}

/* Before the cut, since it reads the disk. */
static void choose_base(struct run *run)
{
    const struct saver *saver = run->saver;
    const struct chain_tip *tip = &journal_of(saver->domain)->tip;
    uint32_t most = saver->options.max_deltas ? saver->options.max_deltas : DEFAULT_DELTAS;

    if (saver->options.incremental && saver->directory && atomic_load(&tip->serial) &&
        request_same_place(tip->request, saver->request) &&
        checkpoint_can_extend(saver->directory, tip->saved, SHOAL_MAX_STEP, most + 1))
        run->base = *tip;
}

static void let_go(struct run *run)
{
    if (!run->saver->holds_cut)
        return;
    cut_release(run->saver->domain);
    run->saver->holds_cut = false;
}

static int plan(struct run *run)
{
    struct saver *saver = run->saver;
    struct cut cut = {saver->options.accept_torn, is_cancelled, saver, 0};
    struct plan plan = {.serial = saver->serial, .evict = saver->options.evict};
    int rc;

    choose_base(run);
    if ((rc = cut_take(saver->domain, &cut, saver->options.timeout)))
        return rc;
    run->cut_time = clock_now();
    saver->request.step = cut.step;
    atomic_store(&run->entry->step, cut.step);
    atomic_store(&run->entry->phase, SHOAL_SAVE_COPYING);
    if (run->base.saved.step < cut.step)
        plan.since = atomic_load(&run->base.serial);
    if ((rc = outline_add_objects(&saver->outline, saver->domain, saver->scope, plan)))
        return rc;
    atomic_store(&run->entry->objects, saver->outline.object_count);
    atomic_store(&run->entry->bytes, saver->outline.bytes);
    atomic_store(&run->entry->deltas, saver->outline.has_delta ? run->base.deltas + 1 : 0);
    return 0;
}

static int take_snapshot(struct run *run)
{
    struct saver *saver = run->saver;
    struct outline *outline = &saver->outline;
    bool keep = (saver->options.keep_in_memory || !saver->directory) && !outline->has_delta;
    uint64_t room = outline->bytes + (keep ? snapshot_catalog_bytes(&outline->manifest) : 0);
    int rc;

    if ((rc = snapshot_reserve(saver->domain, &saver->snapshot, room, outline->front)) ||
        (rc = pieces_copy(outline, &saver->snapshot, saver->options.timeout)))
        return rc;
    if (keep)
        snapshot_keep(&saver->snapshot, &outline->manifest, outline->bytes, saver->serial,
                      saver->request);
    let_go(run);
    outline_drop_holds(outline);
    return 0;
}

static int set_aside(struct run *run)
{
    struct saver *saver = run->saver;
    int rc = saver->options.in_place ? 0 : take_snapshot(run);
    bool lost_tensors = saver->outline.front && !saver->snapshot.data;

    run->in_place =
        saver->options.in_place || (rc == SHOAL_ERR_NO_MEMORY && saver->directory && !lost_tensors);
    if (run->in_place) {
        snapshot_forget(saver->domain);
        atomic_fetch_or(&run->entry->facts, SAVED_IN_PLACE);
        rc = in_place_begin(&run->fences, saver->domain, &saver->outline, saver->snapshot.data);
    }
    run->release_time = clock_now();
    atomic_store(&run->entry->stall_ns, run->release_time - run->cut_time);
    return rc;
}

static int pull(void *context, const struct file_tensor *tensor, uint64_t offset, size_t size,
                void *into)
{
    in_place_pull(&((struct run *)context)->fences, tensor, offset, size, into);
    return 0;
}

static int note_progress(void *context, struct write_progress progress)
{
    struct run *run = context;

    atomic_store(&run->entry->bytes_written, progress.written);
    if (run->in_place && run->saver->holds_cut && in_place_advance(&run->fences, progress.taken))
        let_go(run);
    return 0;
}

/* The journal first: until it has the new tip, a kind must be able to answer for the old one. */
static void move_tip(const struct run *run, struct checkpoint_ref saved)
{
    const struct saver *saver = run->saver;
    struct chain_tip *tip = &journal_of(saver->domain)->tip;

    atomic_store(&tip->serial, 0);
    in_program_order();
    tip->request = saver->request;
    tip->saved = saved;
    tip->deltas = atomic_load(&run->entry->deltas);
    atomic_store(&tip->serial, saver->serial);
}

static int write_out(struct run *run)
{
    struct saver *saver = run->saver;
    const shoal_save_options *options = &saver->options;
    struct write_request request = {
        .step = saver->request.step,
        .base = saver->outline.has_delta ? run->base.saved : (struct checkpoint_ref){0},
        .image = run->in_place ? NULL : saver->snapshot.data,
        .pull = pull,
        .progress = note_progress,
        .context = run,
        .keep = options->keep,
        .remove_later = options->remove_later,
        .no_io_uring = options->no_io_uring,
        .no_direct_io = options->no_direct_io,
    };
    struct write_result result = {0};
    struct draft draft;
    int rc;

    while ((rc = draft_open(&draft, saver->directory, options->timeout)) == SHOAL_INTERRUPTED)
        draft_close(&draft);
    if (!rc)
        rc = checkpoint_write(&draft, &saver->outline.manifest, &request, &result);
    draft_close(&draft);
    let_go(run);
    if (!result.saved.id)
        return rc;
    atomic_store(&run->entry->write_ns, clock_now() - run->release_time);
    atomic_store(&run->entry->bytes_written, saver->outline.bytes);
    atomic_store(&run->entry->later, result.later);
    atomic_fetch_or(&run->entry->facts, (result.io_uring ? SAVED_BY_IO_URING : 0U) |
                                            (result.direct_io ? SAVED_DIRECTLY : 0U));
    move_tip(run, result.saved);
    return rc;
}

void saver_free(struct saver *saver)
{
    outline_free(&saver->outline);
    snapshot_close(&saver->snapshot);
    free(saver->directory);
    free(saver->scope);
    free(saver);
}

int saver_fail(const struct saver *saver, int status)
{
    const char *where = saver->directory ? saver->directory : "memory";

    if (saver->request.step == SHOAL_NEXT_BOUNDARY)
        return fail_within(status, "saving the next boundary in '%s'", where);
    return fail_within(status, "saving step %" PRIu64 " in '%s'", saver->request.step, where);
}

/* The entry is closed last but for the turn, so whoever sees the end finds all given back. */
static int conclude(struct saver *saver, int status)
{
    shoal_domain *domain = saver->domain;
    uint64_t serial = saver->serial;

    if (saver->holds_cut)
        cut_release(domain);
    if (status == SHOAL_CANCELLED && atomic_load(&journal_of(domain)->unwanted) == serial)
        save_entry_tell(domain, serial);
    if (status)
        status = saver_fail(saver, status);
    saver_free(saver);
    /* To a waiter these two would mean that the save goes on. */
    save_entry_close(domain, serial,
                     status == SHOAL_TIMED_OUT     ? SHOAL_ERR_DEADLINE
                     : status == SHOAL_INTERRUPTED ? SHOAL_CANCELLED
                                                   : status);
    turn_release(domain);
    return status;
}

static void *save(void *context)
{
    struct saver *saver = context;
    struct run run = {.saver = saver, .entry = save_entry(saver->domain, saver->serial)};
    int rc;

    if (!(rc = plan(&run)) && !(rc = set_aside(&run)) && saver->directory) {
        save_entry_advance(saver->domain, saver->serial, SHOAL_SAVE_WRITING);
        rc = write_out(&run);
    }
    in_place_end(&run.fences);
    conclude(saver, rc);
    return NULL;
}

/* One that has given the turn back has nothing left to do. */
static void join_saver(struct caller *caller)
{
    if (caller->has_saver)
        pthread_join(caller->saver, NULL);
    caller->has_saver = false;
}

int saver_launch(struct saver *saver, int status)
{
    struct caller *caller = caller_of(saver->domain);
    int number;

    if (!status && saver->foreground) {
        save(saver);
        return 0;
    }
    if (!status) {
        /* The thread may give the turn back before pthread_create() has returned. */
        while (atomic_exchange(&caller->launching, true))
            sched_yield();
        join_saver(caller);
        number = thread_start(&caller->saver, save, saver);
        caller->has_saver = !number;
        atomic_store(&caller->launching, false);
        if (!number)
            return 0;
        status = fail_errno(number, "cannot start a thread");
    }
    save_entry_tell(saver->domain, saver->serial);
    return conclude(saver, status);
}

void saver_close_domain(shoal_domain *domain)
{
    struct caller *caller = caller_of(domain);
    uint64_t newest = atomic_load(&journal_of(domain)->saves);

    /* A step that this process will never reach is not to be saved under that name. */
    if (atomic_load(&save_entry(domain, newest)->saver) == domain->self &&
        cut_waits_for_self(domain))
        save_entry_cancel(domain, newest, true);
    board_unseat(domain, domain->self);
    join_saver(caller);
    atomic_store(&caller->last_save, 0);
    atomic_store(&caller->last_restore, 0);
}
