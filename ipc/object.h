/*
 * What all named objects have in common. A service's open call is handle_open(), whose attach()
 * goes like this:
 *
 *     rc = object_open(domain, &ring_kind, name, options->mode, &ring->object);
 *     if (rc == OBJECT_CLAIMED)
 *         rc = build(ring);      object_allocate(), fill the body in, object_publish()
 *     else if (rc == 0)
 *         rc = compare(ring);    the options against the body
 */
#pragma once

#include "alloc/tensor.h"
#include "ipc/description.h"
#include "shm/base/options.h"
#include "shm/check.h"
#include "shm/names.h"
#include "shm/wait.h"

/* Stored in the directory. ipc/kinds.c lists the kinds that exist. */
enum kind_id {
    KIND_RING = 1,
    KIND_WORKQUEUE,
    KIND_RENDEZVOUS,
    KIND_GROUP,
    KIND_VARIABLE,
    KIND_REGISTRY,
    KIND_TABLE,
    KIND_SNAPSHOT,
    KIND_EXECUTOR,
    KIND_POOL,
    KIND_LIMIT,
};

struct object;

typedef void hold_visitor(const struct object *object, hold_ref ref, void *context);

/*
 * What the domain needs from each kind. Any operation may be NULL. They run beside every other
 * operation on the object and beside themselves, must not wait, and can be cut short by a kill.
 */
struct object_kind {
    enum kind_id id;
    const char *name;
    uint64_t layout; /* goes into the fingerprint: any sum of the sizes of its shared structs */
    /*
     * Visits each hold that is published in the object from the start of the call to its end, and
     * perhaps some that have been taken. Recovery, deletion and the checker build on it.
     */
    void (*each_hold)(const struct object *object, hold_visitor *visit, void *context);
    /*
     * Undoes what a peer that has died or is leaving had under way; its holds are gone by now. A
     * stopped caller may resume long after the peer's slot has been reused, so it changes only
     * words that name `dead`, and those by compare-and-swap. An error puts the peer's recovery
     * off, to be done again from the start.
     */
    int (*recover)(const struct object *object, shoal_peer dead);
    /* Called at least once after its name has gone, if the kind has each_hold(). */
    void (*deleted)(const struct object *object);
    /*
     * Only reads. The caller may be an observer, under whom the body can be freed and reused, so
     * this and each_hold() read their geometry once and test it against object->size.
     */
    void (*check)(const struct object *object, struct checker *checker);
    /* Gives its figures to `shoal stat`. As wary as check(), and bounded whatever it reads. */
    void (*describe)(const struct object *object, struct description *out);
    /* Handles use its holds without retaining them, so a deletion leaves those to the last pin. */
    bool lends_contents;
};

/* Indexed by kind_id; see ipc/kinds.c. */
void objects_set_kinds(const struct object_kind *const *table);

/* A pinned object: its body stays mapped and keeps its meaning, even if it is deleted meanwhile. */
struct object {
    shoal_domain *domain;
    struct heap *heap;
    void *body;
    uint64_t size;
    const struct object_kind *kind;
    struct name_id id;
    hold_ref pin;
    hold_ref unpublished; /* the directory's hold, while the object is being built */
    bool claimed;
    char name[SHOAL_MAX_NAME + 1]; /* empty after object_pin() */
};

#define OBJECT_CLAIMED NAME_CLAIMED

/* On failure `object` is left so that object_close() does nothing. */
int object_open(shoal_domain *domain, const struct object_kind *kind, const char *name,
                shoal_open_mode mode, struct object *object);

/*
 * The same, but waits up to `timeout` for a live creator, rather than for the domain's timeout. It
 * is for kinds whose creation takes as long as the user's data or code makes it.
 */
int object_open_within(shoal_domain *domain, const struct object_kind *kind, const char *name,
                       shoal_open_mode mode, uint64_t timeout, struct object *object);

/* The arguments of a public open call. */
struct opening {
    shoal_domain *domain;
    const char *name;
    const void *more; /* any further ones */
    void *options;    /* set by handle_open(): a whole copy, which attach() may change */
};

struct handle_type {
    size_t size;
    struct sizes options;
    /* Checks the options, and opens the object into a zeroed handle. */
    int (*attach)(void *handle, const struct opening *opening);
    /* Undoes as much as attach() has done, and calls free(). */
    void (*close)(void *handle);
};

/* Reads the options, and makes a handle that is stored in `*opened` if it attaches. */
int handle_open(const struct handle_type *type, struct opening opening, const void *options,
                void *opened);

/*
 * Gives a claimed object a body, zeroed and aligned to 128 bytes. The builder may store holds that
 * it has offered in it; if the object is closed unpublished, each_hold() finds and releases them.
 */
int object_allocate(struct object *object, uint64_t size, shoal_placement placement);
void object_publish(struct object *object);
void object_close(struct object *object);

/* Deletes this very object, and not a later one of its name. Lock-free, and repeatable. */
void object_delete(const struct object *object);

/* A second handle's worth of the same object, to be closed separately. */
int object_duplicate(const struct object *object, struct object *copy);

/*
 * Pins the object of this kind in a directory entry, for the length of one call. Lock-free.
 * SHOAL_ERR_NOT_FOUND, with no message, if there is none. Entries go up to names_count().
 */
int object_pin(shoal_domain *domain, const struct object_kind *kind, uint32_t index,
               struct object *object);
void object_unpin(struct object *object);

/* Pins the next object of this kind from `*index` on, with its name. SHOAL_END after the last. */
int object_pin_next(shoal_domain *domain, const struct object_kind *kind, uint32_t *index,
                    struct object *object);

/* Reads the name of a pinned object into object->name. False if it has been deleted. */
bool object_read_name(struct object *object);

/*
 * Looks at the live object in an entry, as observers can. For a peer it sets `pin` if there is
 * room, and the caller unpins. Without one, what was read counts only if the object is not yet
 * deleted.
 */
bool object_peek(shoal_domain *domain, uint32_t index, struct object *object);

/* Reads an object's name and returns that of its kind. Both are "" if it is gone. */
const char *object_identify(shoal_domain *domain, struct name_id id, char name[SHOAL_MAX_NAME + 1]);

COLD int object_refuse(const struct object *object);
COLD int object_refuse_deleted(const struct object *object);

/* The first step of each public call on a handle, which must begin with its struct object. */
HOT_INLINE int object_enter(const void *handle)
{
    const struct object *object = handle;

    if (unlikely(!object || object->domain->forked))
        return error_negative(object_refuse(object));
    return 0;
}

static inline bool object_is_deleted(const struct object *object)
{
    return atomic_load(&name_entry(object->domain, object->id.index)->state) !=
           name_state(object->id.generation, 0, NAME_LIVE);
}

/* Why a wait is going on, for when it ends badly. */
struct wait_reason {
    int at_once;      /* the result for a timeout of 0: SHOAL_EMPTY, say */
    const char *what; /* a literal that follows "waiting for" */
    shoal_peer peer;  /* whom to name, or 0 */
};

/* `key`, which may be NULL, tells observers what part of the object is waited on. */
int object_wait_slowly(const struct object *object, struct waiter *waiter, struct event *event,
                       struct wait_reason reason, const void *key, size_t key_size);

/* wait_pause(), which also ends when the object is deleted, and leaves a message. */
HOT_INLINE int object_wait(const struct object *object, struct waiter *waiter, struct event *event,
                           struct wait_reason reason)
{
    if (likely(waiter->spins))
        return wait_pause(waiter, event);
    return object_wait_slowly(object, waiter, event, reason, NULL, 0);
}

/* For joiners: SHOAL_ERR_MISMATCH, naming both values, unless `asked` is 0 or equals `actual`. */
int object_match(const struct object *object, const char *option, uint64_t asked, uint64_t actual);

/* The objects' share of struct domain_services. */
int objects_recover(shoal_domain *domain, shoal_peer dead);
void objects_check(shoal_domain *domain, struct checker *checker);
