/*
 * The MPMC queue of 8-byte words under rings and channels.
 *
 * Layout: a power of two of 16-byte cells, {lap, state} and a payload. Position p lives in cell
 * p mod capacity, which goes EMPTY(p) -> FULL(p) -> EMPTY(p + capacity). There is no shared head or
 * tail: the cells say everything. Each user keeps a cursor, and the shared hints only save a walk.
 *
 * Invariants: positions are filled in order and cleared in order, since a cursor passes a position
 * only on seeing that done. A cursor or a hint is never ahead of the truth.
 *
 * A push commits with one 16-byte swap that writes state and payload together; nothing is reserved
 * first, so a death leaves no gap for others to wait at. A word is popped with one swap that clears
 * the cell. A tensor's pop commits on its hold instead (alloc/hold.c), and a death before the cell
 * is cleared leaves a ref that is no longer takeable, which the next to meet it clears.
 *
 * An empty queue can be SEALED at its one open position, so that a push under way fails. Unsealing
 * skips that position. Rings never do this; channels do, to change keys.
 */
#pragma once

#include "ipc/object.h"

enum cell_state {
    CELL_EMPTY,
    CELL_FULL,
    CELL_SEALED,
};

struct cell {
    alignas(16) _Atomic uint64_t control; /* {position without its index:62, state:2} */
    _Atomic uint64_t payload;
};

/* A process's view. */
struct cells {
    struct cell *array;
    uint64_t mask;
    _Atomic uint64_t *tail_hint;
    _Atomic uint64_t *head_hint;
};

/* A cell as it was at one moment. */
struct sighting {
    struct cell *cell;
    uint64_t position;
    uint64_t control;
    uint64_t payload;
};

#define HINT_STRIDE 32

HOT_INLINE enum cell_state sighting_state(const struct sighting *seen)
{
    return (enum cell_state)(seen->control & 3);
}

/* Acquires what the pusher wrote before its swap, and what a popper read before its own. */
HOT_INLINE struct sighting cells_look(const struct cells *cells, uint64_t position)
{
    struct cell *cell = &cells->array[position & cells->mask];
    uint64_t control = load_acquire(&cell->control);

    return (struct sighting){cell, control >> 2 | (position & cells->mask), control,
                             load_acquire(&cell->payload)};
}

/* Whether the payload belongs to the control word. A swap on the cell tests that by itself. */
HOT_INLINE bool sighting_holds(const struct sighting *seen)
{
    return load_relaxed(&seen->cell->control) == seen->control;
}

/* A cell that is laps ahead of a cursor shows that everything up to its last lap is done. */
HOT_INLINE uint64_t cells_catch_up(const struct cells *cells, const struct sighting *seen,
                                   _Atomic uint64_t *hint)
{
    return max_u64(seen->position - cells->mask, load_acquire(hint)); /* see cells_advance() */
}

/* Finds the first position not yet filled. If the queue is full, `seen` is the oldest item. */
HOT_INLINE struct sighting cells_find_tail(const struct cells *cells, uint64_t position)
{
    for (unsigned steps = 1;; steps++) {
        struct sighting seen = cells_look(cells, position);

        if (unlikely(seen.position > position))
            position = cells_catch_up(cells, &seen, cells->tail_hint);
        else if (likely(sighting_state(&seen) != CELL_FULL) || seen.position < position)
            return seen;
        else if (steps % HINT_STRIDE)
            position++;
        else
            position = max_u64(position + 1, load_acquire(cells->tail_hint));
    }
}

/* Finds the first position not yet cleared, which is FULL unless the queue is empty. */
HOT_INLINE struct sighting cells_find_head(const struct cells *cells, uint64_t position)
{
    for (unsigned steps = 1;; steps++) {
        struct sighting seen = cells_look(cells, position);

        if (likely(seen.position <= position))
            return seen;
        if (seen.position == position + cells->mask + 1 && steps % HINT_STRIDE)
            position++;
        else
            position = cells_catch_up(cells, &seen, cells->head_hint);
    }
}

/* Commits a push into a cell that was seen EMPTY. */
HOT_INLINE bool cell_fill(const struct sighting *seen, uint64_t payload)
{
    return cas128(&seen->cell->control, seen->control, seen->payload, seen->control | CELL_FULL,
                  payload);
}

/* Moves a cell that was seen FULL or SEALED on to its next lap. */
HOT_INLINE bool cell_clear(const struct cells *cells, const struct sighting *seen)
{
    return cas64(&seen->cell->control, seen->control,
                 (seen->control & ~UINT64_C(3)) + ((cells->mask + 1) << 2));
}

HOT_INLINE bool cell_seal(const struct sighting *seen)
{
    return cas64(&seen->cell->control, seen->control, seen->control | CELL_SEALED);
}

/* Released, so that whoever starts from here sees the cells before it as this thread did. */
HOT_INLINE void cells_advance(_Atomic uint64_t *cursor, _Atomic uint64_t *hint, uint64_t position)
{
    store_release(cursor, position + 1);
    if (unlikely((position + 1) % HINT_STRIDE == 0))
        store_release(hint, position + 1);
}

/* No hold has the number 0, so a word below 2^32 can mean something else beside refs. */
HOT_INLINE bool payload_is_ref(uint64_t payload)
{
    return ref_number(payload);
}

/* Clears a FULL cell whose tensor has been taken. True if it is worth looking again. */
static inline bool cell_clear_if_taken(const struct cells *cells, const struct heap *heap,
                                       const struct sighting *seen)
{
    if (!sighting_holds(seen))
        return true;
    if (!payload_is_ref(seen->payload) || hold_is_takeable(heap, seen->payload))
        return false;
    cell_clear(cells, seen);
    return true;
}

/* Takes the tensor in a cell that was seen FULL. Returns 0 if another was first. */
HOT_INLINE hold_ref cell_take(const struct cells *cells, const struct heap *heap,
                              const struct sighting *seen)
{
    hold_ref taken;

    /* A later lap's payload would be taken out of turn. */
    if (unlikely(!sighting_holds(seen)))
        return 0;
    taken = tensor_take(heap, seen->payload);
    cell_clear(cells, seen);
    return taken;
}

/* Visits the payload of every FULL cell. Hints play no part: their writers may have died. */
void cells_each_full(const struct cells *cells,
                     void (*visit)(const struct sighting *seen, void *context), void *context);

void cells_each_hold(const struct cells *cells, const struct object *object, hold_visitor *visit,
                     void *context);

/* The first position not yet cleared, and how many are filled from there. */
struct cells_span {
    uint64_t head, length;
};

/* For observers: it ends whatever the cells hold, and falls short if they move on meanwhile. */
struct cells_span cells_peek(const struct cells *cells);

uint64_t cells_length(const struct cells *cells);
void cells_check(const struct cells *cells, const struct object *object, struct checker *checker);
