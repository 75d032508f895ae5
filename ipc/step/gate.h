/*
 * Every store call that changes saved state passes the gate:
 *
 *     struct gate_pass pass;
 *
 *     if ((rc = gate_enter(&table->object, &pass)))
 *         return rc;
 *     ...
 *     gate_leave(&pass);
 *
 * So it falls wholly before or after a cut, waits until an in-place save has written the object,
 * and is refused after an interrupted restore. Enter before taking any lock. Passes nest within a
 * thread: to change several objects as one, enter for each before changing any.
 */
#pragma once

#include "ipc/object.h"
#include "ipc/step/board.h"

struct gate_pass {
    struct board *board;
    struct lane *lane;
    const struct board *outer;
};

struct gate_thread {
    const struct board *inside; /* the board that it has a pass for, or whose cut it holds */
    uint32_t lane;              /* counted from 1; 0 until it is drawn */
};

extern _Thread_local struct gate_thread gate_thread;

uint32_t gate_draw_lane(void);
int gate_enter_slowly(const struct object *object, struct gate_pass *pass);

/* Counts the thread in, whatever the gate says, and returns what it says. */
HOT_INLINE uint64_t gate_step_in(const shoal_domain *domain, struct gate_pass *pass)
{
    const struct place *place = place_of(domain);
    struct gate_thread *thread = &gate_thread;
    uint32_t lane = likely(thread->lane) ? thread->lane : gate_draw_lane();

    *pass = (struct gate_pass){place->board, &place->seat->lanes[lane - 1], thread->inside};
    thread->inside = place->board;
    atomic_fetch_add(&pass->lane->word, 1);
    return atomic_load(&place->board->gate);
}

HOT_INLINE void gate_leave(const struct gate_pass *pass)
{
    gate_thread.inside = pass->outer;
    /* Pairs with the holder's look at the lanes, in cut.c. */
    atomic_fetch_sub_explicit(&pass->lane->word, 1, memory_order_release);
    if (unlikely(load_relaxed(&pass->board->gate) & GATE_CLOSED))
        event_signal(&pass->board->moved);
}

/*
 * For a handle that has passed object_enter(). Fails with SHOAL_ERR_TORN, SHOAL_INTERRUPTED, or
 * SHOAL_TIMED_OUT after the timeout of the save that it waited for; there is then nothing to leave.
 */
HOT_INLINE int gate_enter(const struct object *object, struct gate_pass *pass)
{
    if (likely(!(gate_step_in(object->domain, pass) & (GATE_CLOSED | GATE_FENCED | GATE_BROKEN))))
        return 0;
    return gate_enter_slowly(object, pass);
}

/* For calls that only read: SHOAL_ERR_TORN after an interrupted restore. One load. */
HOT_INLINE int gate_look(const struct object *object)
{
    if (unlikely((load_relaxed(&board_of(object->domain)->gate) & (GATE_BROKEN | GATE_CLOSED)) ==
                 GATE_BROKEN))
        return error_negative(board_refuse_broken(object->domain));
    return 0;
}

/* Whether an in-place save has yet to write the object in this directory entry. */
static inline bool gate_fences(const struct board *board, uint64_t gate, uint32_t entry)
{
    return gate & GATE_FENCED && atomic_load(&board->fences[entry % FENCES]);
}

/* What those who wait do while the gate says GATE_HELP. False if nothing was left to do. */
typedef bool gate_helper(shoal_domain *domain);
void gate_set_helper(gate_helper *helper);

/* Does that, if the gate says so. */
bool gate_help(shoal_domain *domain);

/* One turn of a wait for the holder of `gate`: helps it, or else lets a little time pass. */
int gate_wait(struct waiter *waiter, uint64_t gate);
