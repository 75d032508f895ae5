/*
 * Published versions of a variable.
 *
 * Layout: a version is a tensor that is written once. The body has the number of the newest, and
 * two cells: version n's hold is in cell n % 2, and the other cell is the spare.
 *
 * Invariants: the newest version's hold can be taken. Only the holder of the turn writes the number
 * or a cell, and it overwrites the spare only after discarding what was there. While the turn is
 * free the spare holds nothing.
 *
 * Publishing copies, offers the hold, stores it in the spare, and commits by raising the number.
 * Then it discards the hold of the version before, which readers keep alive with holds of their
 * own. A death before the store leaves a hold that ends with the dead. A later one leaves a tensor
 * in the spare, unpublished or outdated, which recovery or the heir to the turn discards.
 *
 * A reader retains what the newest cell has, and keeps it if the number is still the same. It
 * starts over only because another version has been committed, so a stopped publisher delays no
 * reader.
 */
#include "ipc/store/dense/body.h"
#include "shm/lock.h"

static hold_ref spare_of(const struct variable_body *body)
{
    return atomic_load(&body->versions[(atomic_load(&body->version) + 1) % 2]);
}

void versions_drop_spare(const struct object *object)
{
    hold_ref spare = spare_of(object->body);

    if (spare)
        hold_discard(object->heap, spare);
}

int versions_recover(const struct object *object, shoal_peer dead)
{
    struct variable_body *body = object->body;
    uint64_t turn = atomic_load(&body->turn.word);
    hold_ref spare = spare_of(body);

    /* What was the spare while the dead had the turn never becomes the newest. */
    if (spare && lock_holder(turn) == dead && atomic_load(&body->turn.word) == turn)
        hold_discard(object->heap, spare);
    return 0;
}

int shoal_variable_publish(shoal_variable *variable, uint64_t *version)
{
    const struct layout *layout;
    struct variable_body *body;
    struct writing writing;
    shoal_tensor copy;
    uint64_t number;
    hold_ref ref;
    int rc = enter_whole(variable, __func__);

    if (rc)
        return rc;
    if (object_is_deleted(&variable->object))
        return object_refuse_deleted(&variable->object);
    body = body_of(variable);
    layout = &body->layout;
    if ((rc = shoal_tensor_alloc(variable->object.domain, layout->dtype, layout->ndim,
                                 layout->shape, NULL, &copy)))
        return fail_within(rc, "cannot publish variable '%s'", variable->object.name);
    if ((rc = writing_begin(variable, true, &writing))) {
        shoal_tensor_release(copy);
        return rc;
    }
    variable_copy_out(variable, 0, 0, layout->elements, shoal_tensor_data(copy));
    tensor_offer(variable->object.heap, copy, &ref);
    number = load_relaxed(&body->version) + 1;
    /* Both pair with retain_newest(). */
    atomic_store(&body->versions[number % 2], ref);
    atomic_store(&body->version, number);
    event_signal(&body->published);
    versions_drop_spare(&variable->object);
    writing_end(&writing);
    if (version)
        *version = number;
    return 0;
}

static int retain_newest(const struct object *object, hold_ref *ref, uint64_t *number)
{
    const struct variable_body *body = object->body;

    for (;;) {
        int rc;

        *number = atomic_load(&body->version);
        rc = hold_retain(object->heap, atomic_load(&body->versions[*number % 2]), ref);
        if (atomic_load(&body->version) == *number)
            return rc == SHOAL_ERR_STALE ? refuse_lost_data(object) : rc;
        if (!rc)
            hold_release(object->heap, *ref);
    }
}

int shoal_variable_latest(shoal_variable *variable, uint64_t after, uint64_t timeout,
                          shoal_tensor *tensor, uint64_t *version)
{
    const struct wait_reason reason = {SHOAL_EMPTY, "a new version", 0};
    struct variable_body *body;
    struct waiter waiter;
    uint64_t number;
    hold_ref ref;
    int rc = enter_whole(variable, __func__);

    if (rc)
        return rc;
    if (!tensor)
        return fail_null("tensor");
    body = body_of(variable);
    waiter = waiter_for(variable->object.domain, SHOAL_WAIT_ADAPTIVE, timeout);
    while (atomic_load(&body->version) <= after)
        if ((rc = object_wait(&variable->object, &waiter, &body->published, reason)) < 0)
            return rc;
    if ((rc = retain_newest(&variable->object, &ref, &number)))
        return rc;
    *tensor = tensor_handle(variable->object.heap, ref);
    if (version)
        *version = number;
    return 0;
}
