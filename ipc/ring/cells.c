#include "ipc/ring/cells.h"

void cells_each_full(const struct cells *cells,
                     void (*visit)(const struct sighting *seen, void *context), void *context)
{
    for (uint64_t index = 0; index <= cells->mask; index++) {
        struct sighting seen = cells_look(cells, index);

        if (sighting_state(&seen) == CELL_FULL && sighting_holds(&seen))
            visit(&seen, context);
    }
}

struct hold_walk {
    const struct object *object;
    hold_visitor *visit;
    void *context;
};

static void visit_hold(const struct sighting *seen, void *context)
{
    const struct hold_walk *walk = context;

    walk->visit(walk->object, seen->payload, walk->context);
}

void cells_each_hold(const struct cells *cells, const struct object *object, hold_visitor *visit,
                     void *context)
{
    cells_each_full(cells, visit_hold, &(struct hold_walk){object, visit, context});
}

uint64_t cells_length(const struct cells *cells)
{
    struct sighting head = cells_find_head(cells, load_acquire(cells->head_hint));
    struct sighting tail = cells_find_tail(cells, head.position);

    if (sighting_state(&tail) == CELL_FULL)
        return cells->mask + 1;
    return min_u64(tail.position - head.position, cells->mask + 1);
}

static uint64_t skip(const struct cells *cells, uint64_t position, bool full_ones_too)
{
    for (uint64_t steps = 2 * (cells->mask + 1); steps; steps--) {
        struct sighting seen = cells_look(cells, position);

        if (seen.position > position)
            position = max_u64(position + 1, seen.position - min_u64(cells->mask, seen.position));
        else if (full_ones_too && seen.position == position && sighting_state(&seen) == CELL_FULL)
            position++;
        else
            break;
    }
    return position;
}

struct cells_span cells_peek(const struct cells *cells)
{
    uint64_t head = skip(cells, load_acquire(cells->head_hint), false);
    uint64_t tail = skip(cells, max_u64(head, load_acquire(cells->tail_hint)), true);

    return (struct cells_span){head, min_u64(tail - head, cells->mask + 1)};
}

/* From the oldest position, the cells must count up by one, the FULL ones first. */
void cells_check(const struct cells *cells, const struct object *object, struct checker *checker)
{
    uint64_t head_hint = load_acquire(cells->head_hint), tail_hint = load_acquire(cells->tail_hint);
    uint64_t head = UINT64_MAX, tail, witness = 0;
    bool sound = true;

    for (uint64_t index = 0; index <= cells->mask; index++)
        head = min_u64(head, cells_look(cells, index).position);
    tail = head;
    for (uint64_t step = 0; step <= cells->mask; step++) {
        struct sighting seen = cells_look(cells, head + step);

        witness = hash_combine(witness, seen.control);
        if (sighting_state(&seen) == CELL_FULL)
            sound &= tail++ == head + step;
        else if (sighting_state(&seen) != CELL_EMPTY)
            sound &= sighting_state(&seen) == CELL_SEALED && !step;
        sound &= seen.position == head + step;
    }
    if (!sound)
        check_fail(checker, witness, "%s '%s' has cells out of order", object->kind->name,
                   object->name);
    else if (head_hint > head || tail_hint > tail)
        check_fail(checker, witness, "%s '%s' has a hint that is ahead of its cells",
                   object->kind->name, object->name);
}
