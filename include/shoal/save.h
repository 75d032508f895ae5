/*
 * Saving a domain's variables, tables and work queues as one consistent cut, and restoring them.
 *
 * A save waits until every participant (see step.h) is at the chosen boundary, holds them while
 * they copy the state into a snapshot, and writes that out on a thread of the caller's. Whenever it
 * fails or is killed, each checkpoint in the directory is whole. A domain runs one save or restore
 * at a time. checkpoint.h reads the files without a domain.
 */
#ifndef SHOAL_SAVE_H
#define SHOAL_SAVE_H

#include <shoal/checkpoint.h>
#include <shoal/step.h>
#include <shoal/tensor.h>

/*
 * As the step to save: stop each participant where its current step ends, and name the checkpoint
 * after the highest of those steps. One may still begin a step that another is inside, so ranks
 * that meet in every step stop at the same one.
 */
#define SHOAL_NEXT_BOUNDARY (UINT64_MAX - 1)

typedef struct shoal_save shoal_save;

/* A tensor of the caller's own, in any memory. No saved object may have its name. */
typedef struct shoal_named_tensor {
    const char *name;
    shoal_tensor_info info;
} shoal_named_tensor;

typedef struct shoal_save_options {
    size_t size;
    /* Both are copied before shoal_save_start() returns, except tensors that are saved in place. */
    const shoal_metadata *metadata;
    size_t metadata_count;
    const shoal_named_tensor *tensors;
    size_t tensor_count;
    /* Only the object of this name, and those whose names go on from it with a '/'. */
    const char *scope;
    /* Afterwards keep this many checkpoints up to this step, and their bases; 0 keeps all. */
    uint32_t keep;
    /* With `incremental`, the most saves that follow a full one. The default is 8. */
    uint32_t max_deltas;
    /* Tables hold only what changed since the domain's last save, if that is in this directory. */
    bool incremental;
    /*
     * Make no snapshot: write from the objects themselves, whose writers wait meanwhile. A save
     * also does this unasked if the domain has no room for the snapshot.
     */
    bool in_place;
    /* Let a restore in this domain use the snapshot, and not read the files. */
    bool keep_in_memory;
    bool evict;        /* tables first drop the rows that their eviction policy names */
    bool accept_torn;  /* save even though a participant was lost inside a step */
    bool skip_if_busy; /* SHOAL_ERR_BUSY, rather than wait for an earlier save to be written */
    bool remove_later; /* then remove higher steps: a future that has been rolled back */
    bool no_io_uring;  /* do not even try it: for sandboxes that kill rather than refuse */
    bool no_direct_io; /* write through the page cache */
    /*
     * How long to wait for each of: an earlier save, the participants, and another job's save into
     * the directory. The default is 10 minutes.
     */
    uint64_t timeout;
} shoal_save_options;

typedef enum shoal_save_phase {
    SHOAL_SAVE_WAITING = 1, /* for the participants to reach the boundary */
    SHOAL_SAVE_COPYING,
    SHOAL_SAVE_WRITING,
    SHOAL_SAVE_DONE,
    SHOAL_SAVE_FAILED,
} shoal_save_phase;

/* All but the phase is 0 until it is known. */
typedef struct shoal_save_result {
    size_t size; /* set by the caller */
    shoal_save_phase phase;
    uint64_t step;
    uint64_t objects;
    uint64_t bytes;         /* of all tensors */
    uint64_t bytes_written; /* of those, so far */
    uint64_t stall_ns;      /* from the cut until the participants could go on */
    uint64_t write_ns;      /* from then until the checkpoint was durable */
    uint32_t deltas;        /* 0 for a full save, or else its place in the chain */
    uint32_t later;         /* higher steps in the directory, which SHOAL_NEWEST will prefer */
    bool joined;            /* another caller started it */
    bool in_place;
    bool io_uring;  /* false if it was refused or not wanted, and pwrite() did the work */
    bool direct_io; /* false if O_DIRECT was refused or not wanted */
} shoal_save_result;

/*
 * Asks for a checkpoint of the moment when every participant has ended `step`. Either all of them
 * call this before they begin a later step, or one asks ahead of time: SHOAL_ERR_STALE if one has
 * passed it. With no participants the step is only a label, and the call returns once the cut has
 * been taken. Otherwise it returns at once.
 *
 * Callers that name the same directory and step join one save. It has the first one's options and
 * values, and all must give the same scope, tensor names and metadata keys. Saving a step again
 * replaces it atomically. The directory is created if need be; NULL saves to memory only.
 *
 * If an earlier save failed and nobody has been told, this call returns that failure instead of
 * starting, and can be repeated. `save` may be NULL.
 */
SHOAL_API int shoal_save_start(shoal_domain *domain, const char *directory, uint64_t step,
                               const shoal_save_options *options, shoal_save **save);

/*
 * 0 once the checkpoint is durable, the save's own error if it has failed, and SHOAL_TIMED_OUT
 * while it goes on; a save whose own time ran out is SHOAL_ERR_DEADLINE. A timeout of 0 polls.
 * `result` may be NULL, and is written in all three cases.
 */
SHOAL_API int shoal_save_wait(shoal_save *save, uint64_t timeout, shoal_save_result *result);

/* Calls off a save that is still waiting for its cut: it then ends with SHOAL_CANCELLED. */
SHOAL_API int shoal_save_cancel(shoal_save *save);

/* The save goes on. Closing the domain waits for the saves that this process is writing. */
SHOAL_API void shoal_save_close(shoal_save *save);

/* Waits for the domain's save, if one is under way. Returns a failure that nobody has been told. */
SHOAL_API int shoal_save_flush(shoal_domain *domain, uint64_t timeout);

/* Waits until an in-place save has written this object, or for NULL, everything. */
SHOAL_API int shoal_save_fence(shoal_domain *domain, const char *name, uint64_t timeout);

/*
 * Optional, before training: fails now if the directory cannot take checkpoints, and warms `bytes`
 * for the snapshot, so that the first save stalls no longer than the rest, and a restore has room
 * to verify in. NULL and 0 skip either.
 */
SHOAL_API int shoal_save_prepare(shoal_domain *domain, const char *directory, uint64_t bytes);

/* Frees the snapshot's memory, which otherwise stays warm for the next save. */
SHOAL_API int shoal_save_trim(shoal_domain *domain);

/*
 * Starts a save and waits for it, signals or not, without a thread. So it must not be called inside
 * a step by the thread that has to end that step. `result` may be NULL.
 */
SHOAL_API int shoal_checkpoint_save(shoal_domain *domain, const char *directory, uint64_t step,
                                    const shoal_save_options *options, shoal_save_result *result);

typedef struct shoal_restore_options {
    size_t size;
    const char *scope;         /* as in a save: the rest of the checkpoint is left out */
    shoal_placement placement; /* of the objects that have to be created */
    bool roll_back;            /* restore even if the domain has been restored already */
    bool allow_older;          /* pass over damaged checkpoints when looking for SHOAL_NEWEST */
    bool existing_only;        /* create no objects */
    bool weights_only;         /* leave the optimizers' slots, rates and counts out */
    bool merge;                /* tables keep the rows that the checkpoint lacks */
    bool from_disk;            /* even if the snapshot was kept in memory */
    bool no_tensors;           /* leave the caller's own tensors unread */
    /* A work queue with another list, seed or slicing starts afresh, instead of being an error. */
    bool restart_changed_queues;
    /* How long to wait for a save, another restore or the participants. The default is 10 minutes.
     */
    uint64_t timeout;
} shoal_restore_options;

/* Made by the library, which may add fields. It belongs to no domain. */
typedef struct shoal_restored {
    uint64_t step;
    uint64_t objects; /* that this call restored */
    bool shared;      /* another call had done the work, and this one changed nothing */
    bool from_memory;
    const char *damage; /* why a newer checkpoint was passed over, or NULL */
    const shoal_metadata *metadata;
    size_t metadata_count;
    const shoal_named_tensor *tensors;
    size_t tensor_count;
} shoal_restored;

/*
 * Restores `step`, or SHOAL_NEWEST. It verifies the data and that it fits the domain, waits for the
 * participants to end their steps, and only then changes anything. It writes in place, so views
 * stay valid, creates the objects that are missing, voids all leases on the saved queues, and
 * leaves other objects alone. If it is killed, steps, store calls and saves give SHOAL_ERR_TORN
 * until someone repeats it. With `scope`, `merge` or `weights_only`, a torn store stays torn.
 *
 * Every worker may call it as it starts: concurrent callers share one restore, and later ones are
 * given its step, unless they set `roll_back` or the store has been torn since.
 *
 * SHOAL_ERR_NOT_FOUND if there is no such checkpoint or directory. A NULL directory takes the
 * snapshot in memory. `restored` may be NULL.
 */
SHOAL_API int shoal_checkpoint_restore(shoal_domain *domain, const char *directory, uint64_t step,
                                       const shoal_restore_options *options,
                                       shoal_restored **restored);

/* The value that was saved under `key`, or NULL. */
SHOAL_API const char *shoal_restored_metadata(const shoal_restored *restored, const char *key);
SHOAL_API void shoal_restored_free(shoal_restored *restored);

#endif
