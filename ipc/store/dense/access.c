/* Copying elements and rows in and out, whatever the shards. */
#include <string.h>

#include "ipc/numeric/prefetch.h"
#include "ipc/store/dense/body.h"
#include "shm/lock.h"

/* How many rows ahead a gather or scatter asks for memory. */
#define ROWS_AHEAD 32

int writing_begin(const shoal_variable *variable, bool alone, struct writing *writing)
{
    struct variable_body *body = body_of(variable);
    int rc = gate_enter(&variable->object, &writing->pass);

    writing->turn = NULL;
    if (rc || !(alone || body->optimizer.resolved.atomic))
        return rc;
    rc = lock_acquire(variable->object.domain, &body->turn, "its turn", variable->timeout);
    if (rc < 0) {
        gate_leave(&writing->pass);
        return fail_within(rc, "variable '%s'", variable->object.name);
    }
    if (rc == LOCK_INHERITED)
        versions_drop_spare(&variable->object);
    writing->turn = &body->turn;
    return 0;
}

void writing_end(const struct writing *writing)
{
    if (writing->turn)
        lock_release(writing->turn);
    gate_leave(&writing->pass);
}

enum direction {
    OUT,
    IN,
};

HOT_INLINE void copy(const struct plane *plane, uint64_t first, uint64_t count,
                     enum direction direction, char *theirs)
{
    const size_t size = plane->layout.size;
    struct run run;

    for (uint64_t done = 0; done < count; done += run.count) {
        run = layout_run(&plane->layout, first + done, count - done);
        /* The caller's memory may be a view of this very variable. */
        if (direction == OUT)
            memmove(theirs + done * size, run_data(plane, run), run.count * size);
        else
            memmove(run_data(plane, run), theirs + done * size, run.count * size);
    }
}

void variable_copy_out(const shoal_variable *variable, uint32_t plane, uint64_t first,
                       uint64_t count, void *to)
{
    copy(&variable->planes[plane], first, count, OUT, to);
}

void variable_copy_in(const shoal_variable *variable, uint32_t plane, uint64_t first,
                      uint64_t count, const void *from)
{
    copy(&variable->planes[plane], first, count, IN, (char *)from);
}

static int range_check(const shoal_variable *variable, uint64_t first, uint64_t count,
                       const void *elements)
{
    const struct layout *layout;
    int rc = object_enter(variable);

    if (rc)
        return rc;
    layout = &variable->planes[0].layout;
    if (first > layout->elements || count > layout->elements - first)
        return fail(SHOAL_ERR_SHAPE,
                    "variable '%s' has %" PRIu64 " elements, and not %" PRIu64
                    " from number %" PRIu64,
                    variable->object.name, layout->elements, count, first);
    if (count && !elements)
        return fail(SHOAL_ERR_INVALID, "variable '%s': the elements are NULL",
                    variable->object.name);
    return 0;
}

int shoal_variable_read(shoal_variable *variable, uint64_t first, uint64_t count, void *elements)
{
    int rc;

    if ((rc = range_check(variable, first, count, elements)) || (rc = gate_look(&variable->object)))
        return rc;
    variable_copy_out(variable, 0, first, count, elements);
    return 0;
}

int shoal_variable_write(shoal_variable *variable, uint64_t first, uint64_t count,
                         const void *elements)
{
    struct writing writing;
    int rc;

    if ((rc = range_check(variable, first, count, elements)) ||
        (rc = writing_begin(variable, false, &writing)))
        return rc;
    variable_copy_in(variable, 0, first, count, elements);
    writing_end(&writing);
    return 0;
}

int rows_check(const shoal_variable *variable, const int64_t *ids, size_t count, const void *rows)
{
    const struct layout *layout;
    int rc = object_enter(variable);

    if (rc)
        return rc;
    layout = &variable->planes[0].layout;
    if (count && (!ids || !rows))
        return fail(SHOAL_ERR_INVALID, "variable '%s': the %s are NULL", variable->object.name,
                    ids ? "rows" : "ids");
    for (size_t i = 0; i < count; i++)
        if ((uint64_t)ids[i] >= layout_rows(layout))
            return fail(SHOAL_ERR_INVALID,
                        "variable '%s' has %" PRIu64 " rows, but ids[%zu] is %" PRId64,
                        variable->object.name, layout_rows(layout), i, ids[i]);
    return 0;
}

HOT_INLINE void copy_rows(const struct plane *plane, const int64_t *ids, size_t count,
                          enum direction direction, char *rows)
{
    const uint64_t width = plane->layout.width;
    const uint32_t reach = prefetch_reach(width * plane->layout.size);

    for (size_t i = 0; i < count && width; i++) {
        if (i + ROWS_AHEAD < count)
            prefetch_row(run_data(plane, layout_run(&plane->layout,
                                                    (uint64_t)ids[i + ROWS_AHEAD] * width, 1)),
                         reach);
        copy(plane, (uint64_t)ids[i] * width, width, direction,
             rows + i * width * plane->layout.size);
    }
}

int shoal_variable_gather(shoal_variable *variable, const int64_t *ids, size_t count, void *rows)
{
    int rc;

    if ((rc = rows_check(variable, ids, count, rows)) || (rc = gate_look(&variable->object)))
        return rc;
    copy_rows(&variable->planes[0], ids, count, OUT, rows);
    return 0;
}

int shoal_variable_scatter(shoal_variable *variable, const int64_t *ids, size_t count,
                           const void *rows)
{
    struct writing writing;
    int rc;

    if ((rc = rows_check(variable, ids, count, rows)) ||
        (rc = writing_begin(variable, false, &writing)))
        return rc;
    copy_rows(&variable->planes[0], ids, count, IN, (char *)rows);
    writing_end(&writing);
    return 0;
}
