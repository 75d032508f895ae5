/*
 * The directory of named objects: pinning and deleting them.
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
#include "ipc/object/directory.h"

#include "shm/doze.h"

static const struct object_kind *const *kinds;
static const struct object_kind no_kind = {.name = "damaged object"};

void objects_set_kinds(const struct object_kind *const *table)
{
    kinds = table;
}

bool read_entry(const shoal_domain *domain, uint32_t index, struct listing *listing)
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

static int pin_by(retainer *retain, shoal_domain *domain, const struct listing *listing,
                  struct object *object)
{
    hold_ref pin;
    int rc = retain(heap_of(domain), listing->body, &pin);

    if (rc)
        return rc == SHOAL_ERR_STALE ? SHOAL_ERR_NOT_FOUND : rc;
    object_start(object, domain, listing->kind, listing->id);
    object_set_body(object, pin);
    return 0;
}

int pin_live(retainer *retain, shoal_domain *domain, const struct listing *listing,
             struct object *object)
{
    int rc = pin_by(retain, domain, listing, object);

    if (rc || !listing->kind->lends_contents || !object_is_deleted(object))
        return rc;
    object_unpin(object);
    object->domain = NULL;
    return SHOAL_ERR_NOT_FOUND;
}

int pin_listed(shoal_domain *domain, const struct listing *listing, struct object *object)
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

static void discard(const struct object *object, hold_ref ref, void *context)
{
    (void)context;
    hold_discard(object->heap, ref);
}

void discard_contents(const struct object *object)
{
    if (object->kind->each_hold)
        object->kind->each_hold(object, discard, NULL);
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

int finish_deleting(shoal_domain *domain, const struct listing *listing)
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
    doze_rouse(domain, 0, id);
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
