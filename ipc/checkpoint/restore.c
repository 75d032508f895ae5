/*
 * A restore checks every record against the domain, verifies the data, creates what is missing, and
 * last overwrites what was there. A failure before that last phase leaves the domain as it was.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/kinds.h"
#include "shm/base/options.h"

enum fate {
    MISSING,
    CREATED,
    PRESENT, /* and to be overwritten */
    SPARED,
};

struct target {
    struct source source;
    const struct saved_kind *saved;
    struct object object;
    enum fate fate;
};

static const struct saved_kind *find_kind(const char *name)
{
    const struct saved_kind *const *saved = saved_kinds;

    while (*saved && strcmp((*saved)->name, name))
        saved++;
    return *saved;
}

static int examine(struct target *target, shoal_domain *domain)
{
    const struct record *record = target->source.record;
    int rc;

    if (!(target->saved = find_kind(record->kind)))
        return fail(SHOAL_ERR_VERSION, "'%s' is a %s, which Shoal %s cannot restore", record->name,
                    record->kind, shoal_version());
    rc = object_open(domain, target->saved->kind, record->name, SHOAL_JOIN, &target->object);
    if (rc == SHOAL_ERR_NOT_FOUND)
        return target->saved->check(&target->source, NULL);
    if (rc || (rc = target->saved->check(&target->source, &target->object)) < 0)
        return rc;
    target->fate = rc == LEFT_OUT ? SPARED : PRESENT;
    return 0;
}

static int create(struct target *target, shoal_domain *domain)
{
    int rc = 0;

    while (!rc && target->fate == MISSING) {
        rc = target->saved->create(&target->source, domain);
        if (!rc)
            target->fate = CREATED;
        else if (rc == SHOAL_ERR_EXISTS)
            rc = examine(target, domain);
    }
    return rc;
}

static int create_missing(struct target *targets, size_t count, shoal_domain *domain)
{
    int rc = 0;

    for (const struct saved_kind *const *saved = saved_kinds; *saved; saved++)
        for (size_t i = 0; !rc && i < count; i++)
            if (targets[i].saved == *saved)
                rc = create(&targets[i], domain);
    for (size_t i = 0; rc && i < count; i++)
        if (targets[i].fate == CREATED)
            shoal_domain_delete(domain, targets[i].source.record->name);
    return rc;
}

static int overwrite_present(const struct target *targets, size_t count)
{
    int rc;

    for (const struct saved_kind *const *saved = saved_kinds; *saved; saved++)
        for (size_t i = 0; i < count; i++)
            if (targets[i].saved == *saved && targets[i].fate == PRESENT &&
                (rc = (*saved)->overwrite(&targets[i].source, &targets[i].object)))
                return fail_within(rc, "the domain is left partly restored");
    return 0;
}

static int restore(shoal_domain *domain, shoal_checkpoint *checkpoint,
                   const shoal_restore_options *options)
{
    size_t count = checkpoint->manifest.record_count;
    struct target *targets = calloc(count + 1, sizeof(*targets));
    int rc = 0;

    if (!targets)
        return fail_no_heap();
    for (size_t i = 0; !rc && i < count; i++) {
        targets[i].source = (struct source){checkpoint, &checkpoint->manifest.records[i], options};
        rc = examine(&targets[i], domain);
    }
    if (!rc && !(rc = checkpoint_verify(checkpoint)) &&
        !(rc = create_missing(targets, count, domain)))
        rc = overwrite_present(targets, count);
    for (size_t i = 0; i < count; i++)
        object_close(&targets[i].object);
    free(targets);
    /* An object was deleted meanwhile. Callers take "not found" to mean that they start afresh. */
    if (rc == SHOAL_ERR_NOT_FOUND)
        rc = SHOAL_ERR_STALE;
    return rc ? fail_within(rc, "restoring '%s'", checkpoint->path) : 0;
}

int shoal_checkpoint_restore(shoal_domain *domain, const char *directory, uint64_t step,
                             const shoal_restore_options *options, shoal_checkpoint **restored)
{
    shoal_restore_options asked;
    shoal_checkpoint *checkpoint;
    int rc;

    if ((rc = domain_enter(domain)) || (rc = options_read(&asked, options)) ||
        (rc = shoal_checkpoint_open(directory, step, &checkpoint)))
        return rc;
    rc = restore(domain, checkpoint, &asked);
    if (!rc && restored)
        *restored = checkpoint;
    else
        shoal_checkpoint_close(checkpoint);
    return rc;
}
