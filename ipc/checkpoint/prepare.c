/* What is done between saves: testing a directory, and warming or freeing the snapshot. */
#include "ipc/checkpoint/file/directory.h"
#include "ipc/checkpoint/snapshot.h"

static int take_idle_turn(shoal_domain *domain)
{
    struct waiter waiter = journal_waiter(domain, domain->timeout);
    int rc;

    while (!turn_try(domain)) {
        if (save_is_running(domain))
            return fail(SHOAL_ERR_BUSY, "a save is using the snapshot; wait for it first");
        if ((rc = journal_wait(&waiter)))
            return rc;
    }
    return 0;
}

static int check_directory(const char *directory)
{
    struct draft draft;
    int rc = directory_check_path(directory);

    if (rc)
        return rc;
    rc = draft_open(&draft, directory, DEFAULT_PATIENCE);
    draft_close(&draft);
    return rc ? fail_within(rc, "cannot save in '%s'", directory) : 0;
}

int shoal_save_prepare(shoal_domain *domain, const char *directory, uint64_t bytes)
{
    struct snapshot snapshot = {0};
    int rc;

    if ((rc = domain_enter(domain)) || (directory && (rc = check_directory(directory))) || !bytes ||
        (rc = take_idle_turn(domain)))
        return rc;
    if (snapshot_join_to_write(domain, &snapshot) || snapshot.size < bytes)
        rc = snapshot_reserve(domain, &snapshot, min_u64(bytes, domain->capacity), 0);
    snapshot_close(&snapshot);
    turn_release(domain);
    return rc;
}

int shoal_save_trim(shoal_domain *domain)
{
    struct snapshot snapshot = {0};
    int rc;

    if ((rc = domain_enter(domain)) || (rc = take_idle_turn(domain)))
        return rc;
    snapshot_forget(domain);
    if (!(rc = snapshot_join(domain, &snapshot)))
        object_delete(&snapshot.object);
    snapshot_close(&snapshot);
    turn_release(domain);
    return rc == SHOAL_ERR_NOT_FOUND ? 0 : rc;
}
