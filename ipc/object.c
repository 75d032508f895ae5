/*
 * Named objects.
 *
 * Layout: an object's body is a raw block in the arena. The directory is a container like any
 * other, with one hold on the body; each open handle, and each call that pins the object, has
 * another. So the body lasts while anyone can reach it, and a dead peer's handles close as its
 * holds are ended.
 *
 * Invariant: a LIVE entry's hold is takeable. A hold inside an object is QUEUED only while the
 * object has an entry.
 *
 * Creation commits when the entry turns LIVE; a death before that leaves only holds that name the
 * dead. Deletion commits when it turns DELETING. The contents are then discarded, the directory's
 * hold is ended and the entry freed, each of which can be repeated, and every recovery finishes any
 * deletion that it meets. What a handle sends into a deleted object is discarded when the handle is
 * closed, or else dies with its sender.
 *
 * A kind that lends its contents stays DELETING while it is pinned, and whoever unpins it tries to
 * finish. A new pin counts only if the entry is still LIVE afterwards, so either it sees the
 * deletion or the deleter sees it.
 */
#include "ipc/object.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/check.h"
#include "shm/base/options.h"

static const struct object_kind *const *kinds;
static const struct object_kind no_kind = {.name = "damaged object"};

void objects_set_kinds(const struct object_kind *const *table)
{
    kinds = table;
}

/* One life of an entry, read without a lock. */
struct listing {
    struct name_id id;
    enum name_phase phase;
    const struct object_kind *kind;
    hold_ref body;
};

/* False unless the entry is LIVE or DELETING. */
static bool read_entry(const shoal_domain *domain, uint32_t index, struct listing *listing)
{
    struct name_entry *entry = name_entry(domain, index);
    uint64_t state = atomic_load(&entry->state);
    uint32_t kind;

    if (name_phase(state) < NAME_LIVE)
        return false;
    kind = load_relaxed(&entry->kind);
    listing->id = (struct name_id){index, name_generation(state)};
    listing->kind = kind < KIND_LIMIT && kinds[kind] ? kinds[kind] : &no_kind;
    listing->body = load_relaxed(&entry->body);
    fence_acquire(); /* pairs with names_publish() and name_write(), in a later life */
    state = atomic_load(&entry->state);
    listing->phase = name_phase(state);
    return name_generation(state) == listing->id.generation && listing->phase >= NAME_LIVE;
}

/* Leaves `name` alone, which is most of the struct. */
static void start(struct object *object, shoal_domain *domain, const struct object_kind *kind,
                  struct name_id id)
{
    memset(object, 0, offsetof(struct object, name) + 1);
    object->domain = domain;
    object->heap = heap_of(domain);
    object->kind = kind;
    object->id = id;
}

static void set_body(struct object *object, hold_ref pin)
{
    object->pin = pin;
    object->body = hold_data(object->heap, pin);
    object->size = tensor_bytes(object->heap, pin);
}

/* A handle's hold. It leaves room for one more, so that recovery can pin when memory has run out.
 */
static int retain_for_long(struct heap *heap, hold_ref source, hold_ref *pin)
{
    hold_ref spare;
    int rc = hold_retain(heap, source, &spare);

    if (!rc) {
        rc = hold_retain(heap, spare, pin);
        hold_release(heap, spare);
    }
    return rc;
}

static int finish_deleting(shoal_domain *domain, const struct listing *listing);

static int pin_by(int (*retain)(struct heap *, hold_ref, hold_ref *), shoal_domain *domain,
                  const struct listing *listing, struct object *object)
{
    hold_ref pin;
    int rc = retain(heap_of(domain), listing->body, &pin);

    if (rc)
        return rc == SHOAL_ERR_STALE ? SHOAL_ERR_NOT_FOUND : rc;
    start(object, domain, listing->kind, listing->id);
    set_body(object, pin);
    return 0;
}

/* For a caller that will use the contents. */
static int pin_live(int (*retain)(struct heap *, hold_ref, hold_ref *), shoal_domain *domain,
                    const struct listing *listing, struct object *object)
{
    int rc = pin_by(retain, domain, listing, object);

    if (rc || !listing->kind->lends_contents || !object_is_deleted(object))
        return rc;
    object_unpin(object);
    object->domain = NULL;
    return SHOAL_ERR_NOT_FOUND;
}

static int pin_listed(shoal_domain *domain, const struct listing *listing, struct object *object)
{
    return pin_by(hold_retain, domain, listing, object);
}

int object_pin(shoal_domain *domain, const struct object_kind *kind, uint32_t index,
               struct object *object)
{
    struct listing listing;

    if (index >= names_count(domain) || !read_entry(domain, index, &listing) ||
        listing.phase != NAME_LIVE || listing.kind != kind)
        return SHOAL_ERR_NOT_FOUND;
    return pin_live(hold_retain, domain, &listing, object);
}

void object_unpin(struct object *object)
{
    struct listing listing;

    hold_release(object->heap, object->pin);
    if (object->kind->lends_contents && read_entry(object->domain, object->id.index, &listing) &&
        listing.phase == NAME_DELETING && listing.id.generation == object->id.generation)
        finish_deleting(object->domain, &listing);
}

bool object_read_name(struct object *object)
{
    name_read(name_entry(object->domain, object->id.index), object->name);
    return !object_is_deleted(object);
}

int object_pin_next(shoal_domain *domain, const struct object_kind *kind, uint32_t *index,
                    struct object *object)
{
    while (*index < names_count(domain)) {
        int rc = object_pin(domain, kind, (*index)++, object);

        if (rc == SHOAL_ERR_NOT_FOUND)
            continue;
        if (rc || object_read_name(object))
            return rc;
        object_unpin(object);
    }
    return SHOAL_END;
}

/* SHOAL_EMPTY: it was deleted just now. */
static int join(shoal_domain *domain, const struct object_kind *kind, const char *name,
                struct name_id id, struct object *object)
{
    struct listing listing;
    int rc;

    if (!read_entry(domain, id.index, &listing) || listing.id.generation != id.generation)
        return SHOAL_EMPTY;
    if (listing.kind != kind)
        return fail(SHOAL_ERR_KIND, "'%s' in domain '%s' is a %s, not a %s", name, domain->name,
                    listing.kind->name, kind->name);
    rc = pin_live(retain_for_long, domain, &listing, object);
    return rc == SHOAL_ERR_NOT_FOUND ? SHOAL_EMPTY : rc;
}

int object_open_within(shoal_domain *domain, const struct object_kind *kind, const char *name,
                       shoal_open_mode mode, uint64_t timeout, struct object *object)
{
    struct name_id id;
    int rc = domain_enter(domain);

    object->domain = NULL;
    if (rc)
        return rc;
    do
        rc = names_open(domain, name, kind->id, mode, timeout, &id);
    while (!rc && (rc = join(domain, kind, name, id, object)) == SHOAL_EMPTY);
    if (rc < 0)
        return rc;
    if (rc == OBJECT_CLAIMED) {
        start(object, domain, kind, id);
        object->claimed = true;
    }
    (void)snprintf(object->name, sizeof(object->name), "%s", name);
    domain_ref(domain, 1);
    return rc;
}

int object_open(shoal_domain *domain, const struct object_kind *kind, const char *name,
                shoal_open_mode mode, struct object *object)
{
    return object_open_within(domain, kind, name, mode, domain ? domain->timeout : 0, object);
}

int handle_open(const struct handle_type *type, struct opening opening, const void *options,
                void *opened)
{
    size_t size = align_up(type->size, LINE_PAIR);
    void *handle;
    int rc;

    if (!opened)
        return fail(SHOAL_ERR_INVALID, "opening '%s': the output is NULL",
                    opening.name ? opening.name : "");
    if (!(handle = aligned_alloc(LINE_PAIR, size + align_up(type->options_size, LINE_PAIR))))
        return fail_no_heap();
    memset(handle, 0, size);
    opening.options = (char *)handle + size;
    if ((rc = options_copy(opening.options, options, type->options_size)) ||
        (rc = type->attach(handle, &opening))) {
        type->close(handle);
        return rc;
    }
    memcpy(opened, &handle, sizeof(handle));
    return 0;
}

int object_allocate(struct object *object, uint64_t size, shoal_placement placement)
{
    hold_ref body, pin;
    int rc = raw_alloc(object->heap, align_up(max_u64(size, 1), LINE_PAIR), placement, &body);

    if (!rc && (rc = retain_for_long(object->heap, body, &pin)))
        hold_release(object->heap, body);
    if (rc)
        return fail_within(rc, "cannot create %s '%s'", object->kind->name, object->name);
    object->unpublished = body;
    set_body(object, pin);
    memset(object->body, 0, object->size);
    return 0;
}

void object_publish(struct object *object)
{
    hold_offer(object->heap, object->unpublished);
    names_publish(object->domain, object->id, object->unpublished);
    object->unpublished = 0;
    object->claimed = false;
}

static void discard(const struct object *object, hold_ref ref, void *context)
{
    (void)context;
    hold_discard(object->heap, ref);
}

static void discard_contents(const struct object *object)
{
    if (object->kind->each_hold)
        object->kind->each_hold(object, discard, NULL);
}

void object_close(struct object *object)
{
    shoal_domain *domain = object->domain;

    if (!domain || domain->forked)
        return;
    if (object->pin && (object->kind->lends_contents ? object->claimed : object_is_deleted(object)))
        discard_contents(object);
    if (object->pin)
        object_unpin(object);
    if (object->unpublished)
        hold_release(object->heap, object->unpublished);
    if (object->claimed)
        names_free(domain, object->id);
    object->domain = NULL;
    domain_unref(domain);
}

int object_duplicate(const struct object *object, struct object *copy)
{
    hold_ref pin;
    int rc = retain_for_long(object->heap, object->pin, &pin);

    copy->domain = NULL;
    if (rc)
        return rc;
    *copy = *object;
    copy->pin = pin;
    domain_ref(object->domain, 1);
    return 0;
}

int object_refuse(const struct object *object)
{
    return object ? domain_refuse(object->domain) : fail(SHOAL_ERR_INVALID, "the handle is NULL");
}

int object_refuse_deleted(const struct object *object)
{
    return fail(SHOAL_ERR_NOT_FOUND, "%s '%s' has been deleted", object->kind->name, object->name);
}

int object_wait_slowly(const struct object *object, struct waiter *waiter, struct event *event,
                       struct wait_reason reason, const void *key, size_t key_size)
{
    const struct wait_cause cause = {reason.what, reason.peer, object->id, key, key_size};
    struct culprit culprit;
    int rc;

    if (object_is_deleted(object))
        return object_refuse_deleted(object);
    if ((rc = wait_slowly(waiter, event, &cause)) != SHOAL_TIMED_OUT)
        return rc;
    if (!waiter->timeout && reason.at_once != SHOAL_TIMED_OUT)
        return reason.at_once;
    culprit = peer_describe(object->domain, reason.peer);
    error_timed_out(object->kind->name, object->name, reason.what, &culprit);
    return rc;
}

int object_match(const struct object *object, const char *option, uint64_t asked, uint64_t actual)
{
    if (!asked || asked == actual)
        return 0;
    return fail(SHOAL_ERR_MISMATCH,
                "%s '%s' exists with %s %" PRIu64 ", not %" PRIu64
                "; leave that option 0 to accept it",
                object->kind->name, object->name, option, actual, asked);
}

static bool is_on_loan(const struct heap *heap, const struct listing *listing)
{
    uint32_t own = ref_number(listing->body);

    if (listing->kind->lends_contents)
        for_each_hold(heap, hold_descriptor(heap, own), number)
            if (number != own && word_state(atomic_load(&hold_at(heap, number)->word)) != HOLD_NONE)
                return hold_is_takeable(heap, listing->body);
    return false;
}

static int finish_deleting(shoal_domain *domain, const struct listing *listing)
{
    struct object object;
    int rc;

    if (is_on_loan(heap_of(domain), listing))
        return 0;
    /* If the directory's hold has gone, someone has got further than the contents. */
    rc = listing->kind->each_hold ? pin_listed(domain, listing, &object) : SHOAL_ERR_NOT_FOUND;
    if (rc && rc != SHOAL_ERR_NOT_FOUND)
        return rc;
    if (!rc) {
        if (object.kind->deleted)
            object.kind->deleted(&object);
        discard_contents(&object);
        hold_release(object.heap, object.pin);
    }
    hold_discard(heap_of(domain), listing->body);
    names_free(domain, listing->id);
    return 0;
}

/* False if someone else was first. */
static bool delete_entry(shoal_domain *domain, struct name_id id)
{
    struct listing listing;

    if (!names_unpublish(domain, id))
        return false;
    /* The name is gone whatever happens here: a later recovery can do the rest. */
    if (read_entry(domain, id.index, &listing) && listing.phase == NAME_DELETING)
        finish_deleting(domain, &listing);
    return true;
}

void object_delete(const struct object *object)
{
    delete_entry(object->domain, object->id);
}

int shoal_domain_delete(shoal_domain *domain, const char *name)
{
    struct name_id id;
    int rc = domain_enter(domain);

    while (!rc && !(rc = names_open(domain, name, 0, SHOAL_JOIN, domain->timeout, &id)) &&
           !delete_entry(domain, id))
        continue;
    return rc;
}

static void settle(const struct object *object, hold_ref ref, void *dead)
{
    hold_settle(object->heap, ref, *(shoal_peer *)dead);
}

static int settle_object(shoal_domain *domain, const struct listing *listing, shoal_peer dead)
{
    struct object object;
    int rc;

    /* The dead may have sent into it after the deleter had been through, so nothing may stay. */
    if (listing->phase == NAME_DELETING && !listing->kind->lends_contents)
        return finish_deleting(domain, listing);
    hold_settle(heap_of(domain), listing->body, dead);
    if (!listing->kind->each_hold)
        return 0;
    if (!(rc = pin_listed(domain, listing, &object))) {
        listing->kind->each_hold(&object, settle, &dead);
        object_unpin(&object);
    }
    return rc;
}

static int recover_object(shoal_domain *domain, const struct listing *listing, shoal_peer dead)
{
    struct object object;
    int rc;

    /* The dead's may have been the last pin. */
    if (listing->phase == NAME_DELETING && listing->kind->lends_contents)
        return finish_deleting(domain, listing);
    if (!listing->kind->recover)
        return 0;
    if (!(rc = pin_live(hold_retain, domain, listing, &object))) {
        rc = listing->kind->recover(&object, dead);
        object_unpin(&object);
    }
    return rc;
}

static int each_object(shoal_domain *domain, shoal_peer dead,
                       int (*step)(shoal_domain *, const struct listing *, shoal_peer))
{
    for (uint32_t index = 0, count = names_count(domain); index < count; index++) {
        struct listing listing;
        int rc = read_entry(domain, index, &listing) ? step(domain, &listing, dead) : 0;

        if (rc && rc != SHOAL_ERR_NOT_FOUND)
            return rc;
    }
    return 0;
}

int objects_recover(shoal_domain *domain, shoal_peer dead)
{
    int rc = each_object(domain, dead, settle_object);

    /* There was no room for a pin. The dead may have had the spare one. */
    if (rc) {
        holds_recover(heap_of(domain), dead, HOLD_HELD);
        if ((rc = each_object(domain, dead, settle_object)))
            return rc;
    }
    holds_recover(heap_of(domain), dead, HOLD_OFFERED);
    rc = each_object(domain, dead, recover_object);
    return rc ? rc : heap_sweep_peer(domain, dead);
}

static void count_hold(const struct object *object, hold_ref ref, void *census)
{
    census_count(census, ref, object->name);
}

static void check_body(const struct object *object, enum name_phase phase, struct census *census)
{
    if (object->kind->each_hold)
        object->kind->each_hold(object, count_hold, census);
    if (object->kind->check && phase == NAME_LIVE)
        object->kind->check(object, census->checker);
}

/* For a ref that is in range. False if it leads to no memory that could be a body. */
static bool find_body(struct object *object, hold_ref body)
{
    return object->kind != &no_kind &&
           (object->body = ref_memory(object->heap, body, &object->size)) &&
           object->size >= LINE_PAIR && (uintptr_t)object->body % LINE_PAIR == 0;
}

bool object_peek(shoal_domain *domain, uint32_t index, struct object *object)
{
    struct listing listing;

    if (!read_entry(domain, index, &listing))
        return false;
    start(object, domain, listing.kind, listing.id);
    return ref_is_in_range(object->heap, listing.body) && find_body(object, listing.body) &&
           object_read_name(object) &&
           (domain->observer ||
            hold_retain(object->heap, listing.body, &object->pin) != SHOAL_ERR_STALE);
}

const char *object_identify(shoal_domain *domain, struct name_id id, char name[SHOAL_MAX_NAME + 1])
{
    struct listing listing;

    if (id.index < names_count(domain)) {
        name_read(name_entry(domain, id.index), name);
        if (read_entry(domain, id.index, &listing) && listing.id.generation == id.generation)
            return listing.kind->name;
    }
    *name = '\0';
    return "";
}

/*
 * An observer cannot pin, and may read a body that is being reused. A peer does pin, if there is
 * room to, so that it does not race with its own threads.
 */
static void check_object(shoal_domain *domain, const struct listing *listing, struct census *census)
{
    struct object object;
    int rc = 0;

    start(&object, domain, listing->kind, listing->id);
    object_read_name(&object);
    if (!census_count(census, listing->body, object.name) || !find_body(&object, listing->body)) {
        if (listing->phase == NAME_LIVE)
            check_fail(census->checker, listing->body, "'%s' has lost its body or its kind",
                       object.name);
        return;
    }
    if (!domain->observer)
        rc = hold_retain(object.heap, listing->body, &object.pin);
    if (rc != SHOAL_ERR_STALE)
        check_body(&object, listing->phase, census);
    if (object.pin)
        object_unpin(&object);
}

void objects_check(shoal_domain *domain, struct checker *checker)
{
    struct census census;

    if (!census_begin(&census, heap_of(domain), checker))
        return;
    for (uint32_t index = 0, count = names_count(domain); index < count; index++) {
        struct listing listing;

        if (read_entry(domain, index, &listing))
            check_object(domain, &listing, &census);
    }
    census_finish(&census);
}
