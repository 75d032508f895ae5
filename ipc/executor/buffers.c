/*
 * Which tensors share a buffer. Nodes that are not ordered may run at once, so a buffer can be used
 * again only by a descendant of all its readers. It comes free at the first child of its last
 * reader, if that is one, and from there passes down from first child to first child until a node
 * needs it. So a chain of any length has two buffers. Where it is in doubt whether a reader comes
 * first, the buffer is not used again.
 */
#include <stdlib.h>

#include "ipc/executor/plan.h"

#define MOST_CANDIDATES 16 /* looked at for one tensor */

struct buffer {
    uint32_t next, consumer;
};

struct shelf {
    uint32_t first, last; /* both one more than the number, so that 0 is none */
};

struct planner {
    struct plan *plan;
    bool by_consumer;
    struct buffer *buffers;
    struct shelf *shelves; /* the buffers that are free for each node */
    bool *kept;            /* for each port: its buffer never comes free */
};

static uint32_t first_child(const struct plan *plan, uint32_t node)
{
    return plan->links[plan->nodes[node].children.first];
}

static bool can_share(const struct port *port)
{
    return port->binding == NONE && port->type.whole;
}

static uint32_t freed_at(const struct plan *plan, const struct port *port)
{
    return first_child(plan, plan->links[port->readers.first + port->readers.count - 1]);
}

static int find_kept(struct plan *plan, bool *kept)
{
    struct question *questions = calloc(plan->count.links, sizeof(*questions));
    size_t count = 0;
    int rc;

    if (!questions)
        return fail_no_heap();
    for (uint32_t number = 0; number < plan->count.ports; number++) {
        const struct port *port = &plan->ports[number];

        if (!(kept[number] = !can_share(port) || freed_at(plan, port) == plan_sink(plan)))
            for_each_in(plan->links, port->readers, reader)
                questions[count++] =
                    (struct question){*reader, freed_at(plan, port), number, ANSWER_OPEN};
    }
    rc = plan_answer(plan, questions, count);
    for (size_t i = 0; i < count; i++)
        kept[questions[i].subject] |= questions[i].answer != ANSWER_YES;
    free(questions);
    return rc;
}

static void pass_on(struct planner *planner, struct shelf from, uint32_t node)
{
    struct shelf *to = &planner->shelves[node];

    if (!from.first)
        return;
    planner->buffers[from.last - 1].next = to->first;
    to->last = to->first ? to->last : from.last;
    to->first = from.first;
}

/* Growing a buffer costs memory; leaving part of one unused costs only if it is missed later. */
static uint64_t misfit(uint64_t has, uint64_t needed)
{
    return has >= needed ? has - needed : (UINT64_C(1) << 62) + needed - has;
}

/* Takes the best fit off the shelf. Returns its number plus one, or 0. */
static uint32_t take_from(struct planner *planner, struct shelf *shelf, uint64_t bytes,
                          uint32_t consumer)
{
    uint32_t best = 0, before_best = 0, before = 0, left = MOST_CANDIDATES;
    uint64_t least = UINT64_MAX;

    for (uint32_t at = shelf->first; at && left--;
         before = at, at = planner->buffers[at - 1].next) {
        uint64_t cost = misfit(planner->plan->buffer_bytes[at - 1], bytes);

        if (cost < least && planner->buffers[at - 1].consumer == consumer) {
            least = cost;
            best = at;
            before_best = before;
        }
    }
    if (!best)
        return 0;
    *(before_best ? &planner->buffers[before_best - 1].next : &shelf->first) =
        planner->buffers[best - 1].next;
    if (shelf->last == best)
        shelf->last = before_best;
    return best;
}

static void assign(struct planner *planner, uint32_t node, uint32_t number)
{
    struct plan *plan = planner->plan;
    struct port *port = &plan->ports[number];
    uint32_t consumer = NONE, found = 0;

    if (can_share(port) && planner->by_consumer)
        consumer = plan->nodes[plan->links[port->readers.first]].trade;
    if (can_share(port))
        found = take_from(planner, &planner->shelves[node], port->type.bytes, consumer);
    port->buffer = found ? found - 1 : plan->count.buffers++;
    planner->buffers[port->buffer].consumer = consumer;
    plan->buffer_bytes[port->buffer] = max_u64(plan->buffer_bytes[port->buffer], port->type.bytes);
    if (!planner->kept[number])
        pass_on(planner, (struct shelf){port->buffer + 1, port->buffer + 1}, freed_at(plan, port));
}

int plan_buffers(struct plan *plan, bool by_consumer)
{
    struct planner planner = {plan, by_consumer,
                              calloc((size_t)plan->count.ports + 1, sizeof(struct buffer)),
                              calloc((size_t)plan->count.nodes + 1, sizeof(struct shelf)),
                              calloc((size_t)plan->count.ports + 1, sizeof(bool))};
    int rc = planner.buffers && planner.shelves && planner.kept ? find_kept(plan, planner.kept)
                                                                : fail_no_heap();

    for (struct port *port = plan->ports; port < plan->ports + plan->count.ports; port++)
        if (port->writer != NONE && !port->type.whole)
            port->buffer = plan->count.buffers++;
    plan->count.passing_buffers = plan->count.buffers;
    for (uint32_t node = 0; !rc && node < plan->count.nodes; node++) {
        for_each_in(plan->links, plan->nodes[node].outputs, port)
            if (plan->ports[*port].type.whole)
                assign(&planner, node, *port);
        pass_on(&planner, planner.shelves[node], first_child(plan, node));
    }
    free(planner.buffers);
    free(planner.shelves);
    free(planner.kept);
    return rc;
}
