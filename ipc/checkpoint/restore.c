/*
 * A restore takes the turn, chooses a checkpoint and prepares it, and only then takes a cut. It
 * sets GATE_BROKEN before it changes anything, and commits by clearing it; a death in between
 * leaves the store refused until a restore gets to the end that has the same scope or none, and
 * that either has the same directory or overwrites all the objects that the journal has noted.
 * Its entry in the journal, which later callers share, is written just before the commit, so that
 * none is given the step of an earlier restore.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/load.h"
#include "ipc/checkpoint/restored.h"
#include "ipc/checkpoint/snapshot.h"
#include "shm/base/options.h"

struct restore {
    shoal_domain *domain;
    shoal_restore_options options;
    struct request request;
    char *directory;
    uint64_t restores_before; /* the call began */

    /* The checkpoint that was chosen is on disk, or else in the snapshot. */
    shoal_checkpoint *checkpoint;
    struct snapshot snapshot;
    struct manifest remembered;
    struct load load;
    shoal_restored *restored;
};

static struct restore_entry *restore_entry(const shoal_domain *domain, uint64_t serial)
{
    return &journal_of(domain)->restored[serial % RESTORE_ENTRIES];
}

static void note_restore(const struct restore *restore, uint64_t step)
{
    struct journal *journal = journal_of(restore->domain);
    uint64_t serial = atomic_load(&journal->restores) + 1;
    struct restore_entry *entry = restore_entry(restore->domain, serial);

    atomic_store(&entry->serial, 0);
    request_write(&entry->request, restore->request);
    atomic_store(&entry->step, step);
    atomic_store(&entry->torn, atomic_load(&board_of(restore->domain)->torn));
    atomic_store(&entry->serial, serial);
    atomic_store(&journal->restores, serial);
    if (step != NOTHING_FOUND)
        raise_u64(&caller_of(restore->domain)->last_restore, serial);
}

/* Leaving objects out, or old rows in, counts as another scope. */
static uint64_t manner_of(const shoal_restore_options *options)
{
    return (uint64_t)options->existing_only << 1 | (uint64_t)options->merge << 2 |
           (uint64_t)options->weights_only << 3;
}

/*
 * The serial of the newest restore of this directory and scope, if it gave what is wanted and the
 * process has not gone on to another since; or 0. One that found nothing hides no other.
 */
static uint64_t find_earlier(const struct restore *restore, uint64_t *step)
{
    shoal_domain *domain = restore->domain;
    uint64_t newest = atomic_load(&journal_of(domain)->restores), wanted = restore->request.step;
    uint64_t oldest = restore->options.roll_back
                          ? restore->restores_before + 1
                          : max_u64(atomic_load(&caller_of(domain)->last_restore), 1);

    for (uint64_t serial = newest; serial >= oldest && newest - serial < RESTORE_ENTRIES;
         serial--) {
        const struct restore_entry *entry = restore_entry(domain, serial);
        struct request request = request_read(&entry->request);

        *step = atomic_load(&entry->step);
        if (atomic_load(&entry->serial) != serial || !request_same_place(request, restore->request))
            continue;
        if (*step != NOTHING_FOUND)
            return wanted == request.step || wanted == *step ? serial : 0;
        if (wanted == request.step)
            return serial;
    }
    return 0;
}

/* Once, or a crowd of workers would push the restores that did something out of the journal. */
static void note_nothing_found(const struct restore *restore)
{
    uint64_t step;

    if (!find_earlier(restore, &step) || step != NOTHING_FOUND)
        note_restore(restore, NOTHING_FOUND);
}

/* That nothing was found is shared only with a caller that would disturb a running job. */
static bool find_shared(const struct restore *restore, uint64_t *step)
{
    shoal_domain *domain = restore->domain;
    uint64_t serial, torn = atomic_load(&board_of(domain)->torn);

    /* In this order: apply() mends the tear and writes its entry while the gate is BROKEN. */
    if (atomic_load(&board_of(domain)->gate) & GATE_BROKEN ||
        !(serial = find_earlier(restore, step)))
        return false;
    if (*step == NOTHING_FOUND)
        return !is_tear(torn) && cut_includes_others(domain);
    /* A partial restore that came after the tear has done all that another would. */
    if (is_tear(torn) && torn != atomic_load(&restore_entry(domain, serial)->torn))
        return false;
    raise_u64(&caller_of(domain)->last_restore, serial);
    return true;
}

/* From take_turn(): there is no need to. */
#define SHARED_RESTORE 1

static int take_turn(const struct restore *restore, uint64_t *shared_step)
{
    shoal_domain *domain = restore->domain;
    struct waiter waiter = journal_waiter(domain, restore->options.timeout);
    int rc;

    /* A death inside a step must be known before a restore is passed off as good enough. */
    peer_sweep(domain);
    for (;;) {
        bool mine = turn_try(domain);

        if (find_shared(restore, shared_step)) {
            if (mine)
                turn_release(domain);
            return SHARED_RESTORE;
        }
        if (mine)
            return 0;
        if (seat_is_inside(atomic_load(&place_of(domain)->seat->word)))
            return fail(SHOAL_ERR_BUSY, "a save or another restore is under way");
        save_entry_cancel(domain, atomic_load(&journal_of(domain)->saves), false);
        if ((rc = journal_wait(&waiter)))
            return rc;
    }
}

static void drop_choice(struct restore *restore)
{
    load_clear(&restore->load);
    shoal_restored_free(restore->restored);
    restore->restored = NULL;
    manifest_free(&restore->remembered);
    restore->remembered = (struct manifest){0};
    snapshot_close(&restore->snapshot);
}

/* SHOAL_ERR_NOT_FOUND unless the snapshot has what is wanted, and the directory nothing newer. */
static int recall(struct restore *restore, struct request wanted)
{
    shoal_domain *domain = restore->domain;
    uint64_t step, newest, serial = snapshot_find(domain, wanted, &step);
    size_t count = 0;
    int rc;

    if (!serial || (restore->options.from_disk && restore->directory))
        return SHOAL_ERR_NOT_FOUND;
    if (wanted.step == SHOAL_NEWEST && restore->directory &&
        !shoal_checkpoint_list(restore->directory, 1, &newest, &count) && count && newest > step)
        return SHOAL_ERR_NOT_FOUND;
    if (!(rc = snapshot_describe(domain, serial, &restore->snapshot, &restore->remembered)) &&
        !(rc = restored_make(NULL, &restore->remembered, step, !restore->options.no_tensors,
                             &restore->restored)) &&
        !snapshot_still_holds(domain, serial))
        rc = SHOAL_ERR_NOT_FOUND;
    if (rc)
        drop_choice(restore);
    return rc;
}

static int describe_file(struct restore *restore, const shoal_checkpoint *checkpoint)
{
    return restored_make(checkpoint, &checkpoint->manifest, checkpoint->manifest.lineage.self.step,
                         !restore->options.no_tensors, &restore->restored);
}

/* Callers take "not found" to mean that they start afresh, so an object that goes is not that. */
static int refuse(const shoal_checkpoint *checkpoint, int status)
{
    if (status == SHOAL_ERR_NOT_FOUND)
        status = SHOAL_ERR_STALE;
    if (!checkpoint)
        return fail_within(status, "restoring the snapshot in memory");
    return fail_within(status, "restoring '%s'", checkpoint->path);
}

static int use_file(shoal_checkpoint *checkpoint, void *context)
{
    struct restore *restore = context;
    int rc;

    if (!(rc = load_prepare(&restore->load, checkpoint, &checkpoint->manifest)) &&
        !(rc = describe_file(restore, checkpoint)))
        return 0;
    rc = refuse(checkpoint, rc);
    drop_choice(restore);
    return rc;
}

static int choose(struct restore *restore)
{
    uint64_t step = restore->request.step;
    const char *damage;
    int rc = recall(restore, restore->request);

    if (!rc && (rc = load_prepare(&restore->load, NULL, &restore->remembered)))
        return refuse(NULL, rc);
    if (rc != SHOAL_ERR_NOT_FOUND)
        return rc;
    if (!restore->directory)
        return fail(rc, "domain '%s' keeps no such snapshot in memory", restore->domain->name);
    if (step != SHOAL_NEWEST || !restore->options.allow_older) {
        rc = shoal_checkpoint_open(restore->directory, step, &restore->checkpoint);
        return rc ? rc : use_file(restore->checkpoint, restore);
    }
    if ((rc = checkpoint_open_usable(restore->directory, step, use_file, restore,
                                     &restore->checkpoint)))
        return rc;
    damage = restore->checkpoint->damage;
    return damage && !(restore->restored->damage = strdup(damage)) ? fail_no_heap() : 0;
}

/* What was saved before belongs to a past that the store is about to leave. */
static void forget_saves(shoal_domain *domain)
{
    struct journal *journal = journal_of(domain);

    atomic_store(&journal->tip.serial, 0);
    atomic_store(&journal->saves_undone, atomic_load(&journal->saves));
}

/* The caller learns what step survived, which is all that a save that was cut short could tell. */
static void settle_newest_save(shoal_domain *domain)
{
    uint64_t newest = atomic_load(&journal_of(domain)->saves);
    const struct save_entry *entry = save_entry(domain, newest);
    int status = atomic_load(&entry->status);

    if (atomic_load(&entry->phase) < SHOAL_SAVE_DONE || status == SHOAL_ERR_TORN ||
        status == SHOAL_CANCELLED)
        save_entry_tell(domain, newest);
}

/* Nobody knows what a lost step wrote, so whatever a restore leaves out may be half updated. */
static bool mends_tear(const shoal_restore_options *options)
{
    return !(options->scope && *options->scope) && !options->merge && !options->weights_only;
}

static int apply(struct restore *restore)
{
    shoal_domain *domain = restore->domain;
    struct overwrite *overwrite = &journal_of(domain)->overwrite;
    bool was_broken = atomic_load(&board_of(domain)->gate) & GATE_BROKEN;
    int rc;

    if (was_broken && restore->request.directory != overwrite->request.directory &&
        (rc = load_check_overwrite(&restore->load)))
        return refuse(restore->checkpoint, rc);
    forget_saves(domain);
    load_note_overwrite(&restore->load, !was_broken);
    overwrite->request = restore->request;
    cut_announce(domain, GATE_CLOSED | GATE_BROKEN);
    if ((rc = load_apply(&restore->load))) {
        if (!was_broken && !restore->load.overwriting)
            cut_announce(domain, GATE_CLOSED);
        return refuse(restore->checkpoint, rc);
    }
    if (mends_tear(&restore->options))
        board_mend(domain);
    cut_rewind(domain, restore->restored->step);
    settle_newest_save(domain);
    note_restore(restore, restore->restored->step);
    cut_announce(domain, GATE_CLOSED);
    restore->restored->objects = restore->load.objects;
    return 0;
}

static int check_domain(const struct restore *restore)
{
    shoal_domain *domain = restore->domain;

    if (seat_is_inside(atomic_load(&place_of(domain)->seat->word)))
        return fail(SHOAL_ERR_INVALID, "a restore cannot run inside a step; end it, or withdraw");
    if (atomic_load(&board_of(domain)->gate) & GATE_BROKEN && restore->request.scope &&
        restore->request.scope != journal_of(domain)->overwrite.request.scope)
        return fail(SHOAL_ERR_TORN, "a restore with another scope was cut short; repeat that one, "
                                    "or restore everything");
    return 0;
}

static int restore_with_turn(struct restore *restore)
{
    shoal_domain *domain = restore->domain;
    struct journal *journal = journal_of(domain);
    struct cut cut = {.accept_torn = true};
    int rc;

    if ((rc = check_domain(restore)))
        return rc;
    if ((rc = choose(restore)) == SHOAL_ERR_NOT_FOUND)
        note_nothing_found(restore);
    if (rc || (rc = cut_ask(domain, ANY_BOUNDARY, restore->options.timeout)))
        return rc;
    atomic_store(&journal->restorer, domain->self);
    if (!(rc = cut_take(domain, &cut, restore->options.timeout)))
        rc = apply(restore);
    atomic_store(&journal->restorer, 0);
    cut_release(domain);
    return rc;
}

/* Retention may have removed the file by now, which leaves only the step to give. */
static int describe_shared(struct restore *restore, uint64_t step)
{
    struct request wanted = restore->request;
    int rc;

    if (step == NOTHING_FOUND)
        return fail(SHOAL_ERR_NOT_FOUND, "the job in domain '%s' started without a checkpoint",
                    restore->domain->name);
    wanted.step = step;
    if ((rc = recall(restore, wanted)) == SHOAL_ERR_NOT_FOUND && restore->directory &&
        !(rc = shoal_checkpoint_open(restore->directory, step, &restore->checkpoint)))
        rc = describe_file(restore, restore->checkpoint);
    if (rc == SHOAL_ERR_NOT_FOUND)
        rc = restored_make(NULL, NULL, step, false, &restore->restored);
    if (!rc)
        restore->restored->shared = true;
    return rc;
}

int shoal_checkpoint_restore(shoal_domain *domain, const char *directory, uint64_t step,
                             const shoal_restore_options *options, shoal_restored **restored)
{
    struct restore restore = {.domain = domain,
                              .load = {.domain = domain, .options = &restore.options}};
    uint64_t shared_step = 0;
    int rc;

    if ((rc = domain_enter(domain)) || (rc = options_read(&restore.options, options)) ||
        (rc = request_make(directory, restore.options.scope, step, &restore.request,
                           &restore.directory)))
        return rc;
    restore.request.scope ^= manner_of(&restore.options);
    restore.restores_before = atomic_load(&journal_of(domain)->restores);
    if (!restore.options.timeout)
        restore.options.timeout = DEFAULT_PATIENCE;
    if ((rc = take_turn(&restore, &shared_step)) == SHARED_RESTORE) {
        rc = describe_shared(&restore, shared_step);
    } else if (!rc) {
        rc = restore_with_turn(&restore);
        turn_release(domain);
    }
    if (!rc && restored) {
        *restored = restore.restored;
        restore.restored = NULL;
    }
    drop_choice(&restore);
    shoal_checkpoint_close(restore.checkpoint);
    free(restore.directory);
    return rc;
}
