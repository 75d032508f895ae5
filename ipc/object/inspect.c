/* Looking at objects without changing them, as the checker and observers do. */
#include "alloc/check.h"
#include "ipc/object/directory.h"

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
    return object->kind->id && (object->body = ref_memory(object->heap, body, &object->size)) &&
           object->size >= LINE_PAIR && (uintptr_t)object->body % LINE_PAIR == 0;
}

bool object_peek(shoal_domain *domain, uint32_t index, struct object *object)
{
    struct listing listing;

    if (!read_entry(domain, index, &listing))
        return false;
    object_start(object, domain, listing.kind, listing.id);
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

    object_start(&object, domain, listing->kind, listing->id);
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
