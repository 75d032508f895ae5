#include "ipc/checkpoint/journal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/directory.h"
#include "shm/base/clock.h"
#include "shm/lock.h"

struct caller *caller_of(const shoal_domain *domain)
{
    static struct caller callers[SHOAL_MAX_DOMAINS];

    return &callers[domain->index];
}

static size_t without_slashes(const char *text, size_t length)
{
    while (length > 1 && text[length - 1] == '/')
        length--;
    return length;
}

/* realpath(), for a path whose last components need not exist. It cuts `path` up. */
static char *resolve(char *path)
{
    char *resolved = realpath(*path == '/' ? "/" : ".", NULL), *name, *joined;

    while (resolved && (name = strsep(&path, "/"))) {
        if (!*name || !strcmp(name, "."))
            continue;
        if (asprintf(&joined, "%s/%s", resolved[1] ? resolved : "", name) < 0)
            joined = NULL;
        free(resolved);
        resolved = joined ? realpath(joined, NULL) : NULL;
        if (!resolved && errno == ENOENT)
            resolved = joined;
        else
            free(joined);
    }
    return resolved;
}

static uint64_t hash_text(const char *text)
{
    return text && *text ? hash_bytes(text, without_slashes(text, strlen(text)), 0) | 1 : 0;
}

int request_make(const char *directory, const char *scope, uint64_t step, struct request *request,
                 char **path)
{
    *path = NULL;
    if (directory) {
        char *copy;
        int rc = directory_check_path(directory);

        if (rc)
            return rc;
        if (strlen(directory) >= PATH_MAX)
            return fail(SHOAL_ERR_LIMIT, "the directory's path is over %d bytes", PATH_MAX - 1);
        if (!(copy = strdup(directory)))
            return fail_no_heap();
        if (!(*path = resolve(copy)))
            rc = fail_errno(errno, "cannot use the directory '%s'", directory);
        free(copy);
        if (rc)
            return rc;
    }
    *request = (struct request){hash_text(*path), hash_text(scope), step};
    return 0;
}

struct request request_read(const struct shared_request *shared)
{
    return (struct request){atomic_load(&shared->directory), atomic_load(&shared->scope),
                            atomic_load(&shared->step)};
}

void request_write(struct shared_request *shared, struct request request)
{
    atomic_store(&shared->directory, request.directory);
    atomic_store(&shared->scope, request.scope);
    atomic_store(&shared->step, request.step);
}

bool request_covers(const char *scope, const char *name)
{
    size_t length = scope ? without_slashes(scope, strlen(scope)) : 0;

    return !length || (!strncmp(name, scope, length) && (!name[length] || name[length] == '/'));
}

bool turn_try(shoal_domain *domain)
{
    return lock_acquire(domain, &journal_of(domain)->turn, "a save or a restore", 0) >= 0;
}

void turn_release(shoal_domain *domain)
{
    lock_release(&journal_of(domain)->turn);
    event_signal(&journal_of(domain)->changed);
}

struct waiter journal_waiter(shoal_domain *domain, uint64_t timeout)
{
    struct waiter waiter = board_waiter(domain, timeout);

    waiter.mode = SHOAL_WAIT_SLEEP;
    return waiter;
}

int journal_wait(struct waiter *waiter)
{
    struct journal *journal = journal_of(waiter->domain);

    if (waiter->timeout && gate_help(waiter->domain))
        return 0;
    return board_wait(waiter, &journal->changed, lock_holder(load_relaxed(&journal->turn.word)),
                      "a save or a restore");
}

uint64_t save_entry_open(shoal_domain *domain, struct request request, uint64_t terms)
{
    struct journal *journal = journal_of(domain);
    uint64_t serial = atomic_load(&journal->saves) + 1;
    struct save_entry *entry = save_entry(domain, serial);
    _Atomic uint64_t *const counts[] = {&entry->step,          &entry->objects,  &entry->bytes,
                                        &entry->bytes_written, &entry->stall_ns, &entry->write_ns};

    if (serial > 1 && atomic_load(&save_entry(domain, serial - 1)->phase) != SHOAL_SAVE_DONE)
        atomic_store(&journal->last_failure, serial - 1);
    atomic_store(&entry->serial, 0);
    request_write(&entry->request, request);
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        atomic_store(counts[i], 0);
    atomic_store(&entry->facts, 0);
    atomic_store(&entry->deltas, 0);
    atomic_store(&entry->later, 0);
    atomic_store(&entry->terms, terms);
    atomic_store(&entry->saver, domain->self);
    atomic_store(&entry->phase, SHOAL_SAVE_WAITING);
    atomic_store(&entry->serial, serial);
    atomic_store(&journal->saves, serial);
    event_signal(&journal->changed);
    return serial;
}

void save_entry_advance(shoal_domain *domain, uint64_t serial, shoal_save_phase phase)
{
    atomic_store(&save_entry(domain, serial)->phase, phase);
    event_signal(&journal_of(domain)->changed);
}

void save_entry_close(shoal_domain *domain, uint64_t serial, int status)
{
    struct save_entry *entry = save_entry(domain, serial);
    struct durable_save *durable = &journal_of(domain)->durable;

    if (!status && atomic_load(&entry->request.directory)) {
        atomic_store(&durable->step, atomic_load(&entry->step));
        atomic_store(&durable->facts, atomic_load(&entry->facts));
        atomic_store(&durable->ended, clock_now());
    }
    atomic_store(&entry->status, status);
    if (status)
        (void)snprintf(entry->message, sizeof(entry->message), "%s", cause_of(status));
    save_entry_advance(domain, serial, status ? SHOAL_SAVE_FAILED : SHOAL_SAVE_DONE);
}

static int recall(const shoal_domain *domain, uint64_t serial, shoal_save_result *result)
{
    bool durable = atomic_load(&journal_of(domain)->last_failure) < serial;

    *result = (shoal_save_result){.phase = durable ? SHOAL_SAVE_DONE : SHOAL_SAVE_FAILED};
    if (durable)
        return 0;
    return fail(SHOAL_ERR_STALE,
                "this save or a later one failed, and only the last %d are remembered in full",
                SAVE_ENTRIES);
}

int save_entry_read(shoal_domain *domain, uint64_t serial, shoal_save_result *result)
{
    const struct save_entry *entry = save_entry(domain, serial);
    bool orphaned = atomic_load(&entry->phase) < SHOAL_SAVE_DONE &&
                    !peer_probe(domain, atomic_load(&entry->saver));
    shoal_save_phase phase = atomic_load(&entry->phase);
    uint32_t facts = atomic_load(&entry->facts);
    int rc = 0;

    *result = (shoal_save_result){
        .phase = phase,
        .step = atomic_load(&entry->step),
        .objects = atomic_load(&entry->objects),
        .bytes = atomic_load(&entry->bytes),
        .bytes_written = atomic_load(&entry->bytes_written),
        .stall_ns = atomic_load(&entry->stall_ns),
        .write_ns = atomic_load(&entry->write_ns),
        .deltas = atomic_load(&entry->deltas),
        .later = atomic_load(&entry->later),
        .in_place = facts & SAVED_IN_PLACE,
        .io_uring = facts & SAVED_BY_IO_URING,
        .direct_io = facts & SAVED_DIRECTLY,
    };
    if (phase == SHOAL_SAVE_FAILED) {
        rc = fail(error_negative(atomic_load(&entry->status)), "%.*s",
                  (int)sizeof(entry->message) - 1, entry->message);
    } else if (orphaned && phase != SHOAL_SAVE_DONE) {
        result->phase = SHOAL_SAVE_FAILED;
        rc = fail(SHOAL_ERR_PEER_DIED,
                  "the process that ran a save in domain '%s' died before it was known to be "
                  "durable; the earlier checkpoints are whole",
                  domain->name);
    }
    fence_acquire(); /* the message is read before the serial; pairs with save_entry_open() */
    return atomic_load(&entry->serial) == serial ? rc : recall(domain, serial, result);
}

bool save_entry_tell(shoal_domain *domain, uint64_t serial)
{
    return raise_u64(&journal_of(domain)->told, serial);
}

void save_entry_cancel(shoal_domain *domain, uint64_t serial, bool unwanted)
{
    const struct save_entry *entry = save_entry(domain, serial);

    if (atomic_load(&entry->phase) != SHOAL_SAVE_WAITING || atomic_load(&entry->serial) != serial)
        return;
    if (unwanted)
        raise_u64(&journal_of(domain)->unwanted, serial);
    raise_u64(&journal_of(domain)->cancelled, serial);
    event_signal(&board_of(domain)->moved);
}

bool save_is_running(const shoal_domain *domain)
{
    const struct save_entry *entry = save_entry(domain, atomic_load(&journal_of(domain)->saves));

    return atomic_load(&entry->phase) < SHOAL_SAVE_DONE &&
           peer_alive(domain, atomic_load(&entry->saver));
}
