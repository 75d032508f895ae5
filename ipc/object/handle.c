/* An object as a handle sees it: opening, creating, waiting on and closing it. */
#include <stdio.h>
#include <stdlib.h>

#include "ipc/object/directory.h"
#include "shm/base/options.h"

/* It leaves room for one more hold, so that recovery can pin when memory has run out. */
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
        object_start(object, domain, kind, id);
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
    if (!(handle = aligned_alloc(LINE_PAIR, size + align_up(type->options.now, LINE_PAIR))))
        return fail_no_heap();
    memset(handle, 0, size);
    opening.options = (char *)handle + size;
    if ((rc = options_copy(opening.options, options, type->options)) ||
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
    object_set_body(object, pin);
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
