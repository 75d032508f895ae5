/*
 * The order of recovery. What the dead had published in objects is settled there, then its other
 * holds are ended, then each kind undoes its work, and last its memory is swept. Each step can be
 * repeated, so the next rescuer starts from the top.
 */
#include "ipc/object/directory.h"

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
