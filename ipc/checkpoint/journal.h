/*
 * The journal: what the peers of a domain know of each other's saves and restores.
 *
 * Layout: it lies in the board. One lock, the turn, is held for the whole of a save or a restore,
 * and only its holder writes here, but for the words that call a save off or note that its failure
 * has been told. Saves and restores each have a ring of entries, numbered by a serial.
 *
 * An entry counts while it holds its serial, which is cleared before the rest is written and set
 * after; readers look at it again when they have read the rest. A save ends with the store of its
 * last phase. If the saver dies, its entry stays as it was, and whoever reads it asks the kernel
 * and takes it for a failure. The next holder of the turn repairs nothing.
 */
#pragma once

#include <shoal/save.h>

#include "alloc/hold.h"
#include "ipc/checkpoint/file/manifest.h"
#include "ipc/step/cut.h"

#define DEFAULT_PATIENCE SHOAL_SECONDS(600)
#define SAVE_ENTRIES 24
#define RESTORE_ENTRIES 16
#define NOTHING_FOUND UINT64_MAX

/* What is asked for: hashes of the directory's path and the scope, either 0 for none, and a step.
 */
struct request {
    uint64_t directory;
    uint64_t scope;
    uint64_t step;
};

struct shared_request {
    _Atomic uint64_t directory, scope, step;
};

enum save_facts {
    SAVED_IN_PLACE = 1,
    SAVED_BY_IO_URING = 2,
    SAVED_DIRECTLY = 4,
};

struct save_entry {
    _Atomic uint64_t serial;
    struct shared_request request;
    _Atomic uint64_t terms; /* a hash of what all its callers must agree on */
    _Atomic shoal_peer saver;
    _Atomic uint32_t phase;
    _Atomic int32_t status;
    _Atomic uint32_t facts, deltas, later;
    _Atomic uint64_t step, objects, bytes, bytes_written, stall_ns, write_ns;
    char message[896]; /* written before the phase turns FAILED */
};

struct restore_entry {
    _Atomic uint64_t serial;
    struct shared_request request;
    _Atomic uint64_t step; /* or NOTHING_FOUND */
    _Atomic uint64_t torn; /* the board's word, as the restore left it */
};

/* The last save that became durable, on which the next can be a delta. */
struct chain_tip {
    _Atomic uint64_t serial; /* 0: there is none */
    struct request request;
    struct checkpoint_ref saved;
    uint32_t deltas;
};

/* The snapshot, while a restore may use it. */
struct kept_snapshot {
    _Atomic uint64_t serial;
    struct shared_request request;
    _Atomic uint64_t identity; /* of its object */
    _Atomic uint64_t catalog, catalog_bytes;
};

/* For observers: the last save that reached a disk. */
struct durable_save {
    _Atomic uint64_t step, ended; /* the time; 0 if there is none */
    _Atomic uint32_t facts;
};

/* What a restore that has set GATE_BROKEN is overwriting. */
struct overwrite {
    struct request request;
    uint64_t objects[512]; /* a bit for each directory entry, modulo the size */
};

struct journal {
    struct lock turn;
    struct event changed;
    _Atomic uint64_t saves, restores;           /* the newest serials */
    _Atomic uint64_t cancelled, unwanted, told; /* a save's serial each */
    _Atomic uint64_t last_failure;              /* among the saves before the newest */
    _Atomic uint64_t saves_undone; /* those up to this one came before the last restore */
    _Atomic shoal_peer restorer;   /* while it has asked for a cut */
    _Atomic hold_ref pieces;       /* until every one of them has been copied */
    struct chain_tip tip;
    struct overwrite overwrite;
    struct durable_save durable;
    struct kept_snapshot kept;
    struct restore_entry restored[RESTORE_ENTRIES];
    struct save_entry saved[SAVE_ENTRIES];
};

static inline struct journal *journal_of(const shoal_domain *domain)
{
    _Static_assert(sizeof(struct journal) <= sizeof(board_of(domain)->journal), "it fits");
    return (struct journal *)board_of(domain)->journal;
}

/* What one process remembers. Beside domain_table. */
struct caller {
    _Atomic uint64_t last_save, last_restore; /* that it started or joined */
    _Atomic bool launching;                   /* guards the next two */
    pthread_t saver;
    bool has_saver;
};

struct caller *caller_of(const shoal_domain *domain);

/*
 * Fills in a request, and gives the directory's absolute path, for the caller to free. Two
 * spellings of a directory get one hash, even before it exists.
 */
int request_make(const char *directory, const char *scope, uint64_t step, struct request *request,
                 char **path);
struct request request_read(const struct shared_request *shared);
void request_write(struct shared_request *shared, struct request request);

static inline bool request_same_place(struct request a, struct request b)
{
    return a.directory == b.directory && a.scope == b.scope;
}

/* Whether a save or a restore of `scope`, which may be NULL, takes in the object of this name. */
bool request_covers(const char *scope, const char *name);

bool turn_try(shoal_domain *domain);
void turn_release(shoal_domain *domain);

/* One pause of a wait for the turn or for a save, in which it may help with the snapshot. */
int journal_wait(struct waiter *waiter);
struct waiter journal_waiter(shoal_domain *domain, uint64_t timeout);

static inline struct save_entry *save_entry(const shoal_domain *domain, uint64_t serial)
{
    return &journal_of(domain)->saved[serial % SAVE_ENTRIES];
}

/* For the holder of the turn. */
uint64_t save_entry_open(shoal_domain *domain, struct request request, uint64_t terms);
void save_entry_advance(shoal_domain *domain, uint64_t serial, shoal_save_phase phase);

/* Records `status`, and the thread's message if it is a failure. */
void save_entry_close(shoal_domain *domain, uint64_t serial, int status);

/* How far a save has got. For one that has failed, returns its status and sets the message. */
int save_entry_read(shoal_domain *domain, uint64_t serial, shoal_save_result *result);

/* Notes that somebody knows of this save's failure. False if that was so already. */
bool save_entry_tell(shoal_domain *domain, uint64_t serial);

/*
 * Calls off a save that is still waiting for its cut, which it may yet take. Unless it is
 * `unwanted`, that is a failure like any other, of which somebody must be told.
 */
void save_entry_cancel(shoal_domain *domain, uint64_t serial, bool unwanted);

/* Whether the newest save has not ended, and its saver lives. */
bool save_is_running(const shoal_domain *domain);
