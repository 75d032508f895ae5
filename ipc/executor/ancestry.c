/*
 * Which nodes are ancestors of which, in linear time. No way is known to answer every such question
 * in that time, so a few may be left open.
 *
 * The first step joins each node to its deepest parent, which makes a tree of longest paths. That
 * settles a parent, an ancestor in the tree, one that feeds into it from the side, and any two
 * nodes that are joined by way of the spine, the longest path of all. What is left takes one pass
 * for every 64 ancestors asked about, over just the nodes that lie between, until MOST_SWEEPS is
 * spent.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/executor/plan.h"

/* A node's descendants in the tree are numbered from `first`, itself, to `first + size - 1`. */
struct branch {
    uint32_t parent, depth, first, size, used;
    uint32_t heir; /* its child in the graph that has the most below it in the tree */
    /* Depths on the spine: the first that it reaches, and one past the last that reaches it. */
    uint32_t joins, leaves;
};

static bool is_within(const struct branch *tree, uint32_t top, uint32_t node)
{
    return tree[node].first - tree[top].first < tree[top].size;
}

static void grow_tree(const struct plan *plan, struct branch *tree)
{
    uint32_t roots = 0;

    for (uint32_t node = 0; node <= plan_sink(plan); node++) {
        tree[node].parent = NONE;
        for_each_in(plan->links, plan->nodes[node].parents, parent)
            if (tree[*parent].depth >= tree[node].depth) {
                tree[node].parent = *parent;
                tree[node].depth = tree[*parent].depth + 1;
            }
    }
    for (uint32_t node = plan_sink(plan) + 1; node--;) {
        tree[node].size++;
        for_each_in(plan->links, plan->nodes[node].parents, parent)
            if (!tree[*parent].heir || tree[node].size > tree[tree[*parent].heir].size)
                tree[*parent].heir = node;
        if (tree[node].parent != NONE)
            tree[tree[node].parent].size += tree[node].size;
    }
    for (uint32_t node = 0; node <= plan_sink(plan); node++) {
        uint32_t *used = tree[node].parent == NONE ? &roots : &tree[tree[node].parent].used;

        tree[node].first = *used;
        tree[node].used = *used + 1;
        *used += tree[node].size;
    }
}

static void follow_spine(const struct plan *plan, struct branch *tree)
{
    uint32_t sink = plan_sink(plan);

    for (uint32_t node = 0; node <= sink; node++) {
        tree[node].joins = is_within(tree, node, sink) ? tree[node].depth : NONE;
        tree[node].leaves = is_within(tree, node, sink) ? tree[node].depth + 1 : 0;
        for_each_in(plan->links, plan->nodes[node].parents, parent)
            tree[node].leaves = (uint32_t)max_u64(tree[node].leaves, tree[*parent].leaves);
    }
    for (uint32_t node = sink + 1; node--;)
        for_each_in(plan->links, plan->nodes[node].parents, parent)
            tree[*parent].joins = (uint32_t)min_u64(tree[*parent].joins, tree[node].joins);
}

/* Sorts by counting, from `from` into `to`. `starts` has room for every node and one more. */
static void sort_by(bool ancestor, const struct question *from, struct question *to, size_t count,
                    uint64_t *starts, uint32_t nodes)
{
    memset(starts, 0, (nodes + 1) * sizeof(*starts));
    for (size_t i = 0; i < count; i++)
        starts[(ancestor ? from[i].ancestor : from[i].node) + 1]++;
    for (uint32_t node = 0; node < nodes; node++)
        starts[node + 1] += starts[node];
    for (size_t i = 0; i < count; i++)
        to[starts[ancestor ? from[i].ancestor : from[i].node]++] = from[i];
}

/* The parents of the node that is asked about have its number in `used`. */
static enum answer glance(const struct branch *tree, const struct question *asked)
{
    const struct branch *above = &tree[asked->ancestor], *below = &tree[asked->node];

    if (asked->ancestor >= asked->node || above->depth >= below->depth)
        return ANSWER_NO;
    if (above->used == asked->node || above->joins < below->leaves ||
        is_within(tree, asked->ancestor, asked->node) || is_within(tree, above->heir, asked->node))
        return ANSWER_YES;
    return ANSWER_OPEN;
}

/* The questions come by node. */
static void answer_quickly(const struct plan *plan, struct branch *tree, struct question *questions,
                           size_t count)
{
    for (uint32_t node = 0; node <= plan_sink(plan); node++)
        tree[node].used = NONE;
    for (struct question *asked = questions; asked < questions + count; asked++) {
        if (asked == questions || asked[-1].node != asked->node)
            for_each_in(plan->links, plan->nodes[asked->node].parents, parent)
                tree[*parent].used = asked->node;
        asked->answer = glance(tree, asked);
    }
}

/* The questions come by ancestor, and the first is open. Returns how many it has dealt with. */
static size_t answer_in_one_pass(struct plan *plan, struct question *questions, size_t count,
                                 uint64_t *reached)
{
    uint32_t ancestors[64], known = 0, first = questions->ancestor, last = first;
    size_t end = 0;

    for (; end < count; end++) {
        if (questions[end].answer != ANSWER_OPEN)
            continue;
        if (!known || ancestors[known - 1] != questions[end].ancestor) {
            if (known == ARRAY_SIZE(ancestors))
                break;
            ancestors[known++] = questions[end].ancestor;
        }
        last = (uint32_t)max_u64(last, questions[end].node);
    }
    memset(reached + first, 0, (last - first + 1) * sizeof(*reached));
    for (uint32_t bit = 0; bit < known; bit++)
        reached[ancestors[bit]] = UINT64_C(1) << bit;
    for (uint32_t node = first; node <= last; node++) {
        plan->swept += 1 + plan->nodes[node].parents.count;
        for_each_in(plan->links, plan->nodes[node].parents, parent)
            reached[node] |= *parent >= first ? reached[*parent] : 0;
    }
    for (size_t i = 0, bit = 0; i < end; i++) {
        if (questions[i].answer != ANSWER_OPEN)
            continue;
        bit += ancestors[bit] != questions[i].ancestor;
        questions[i].answer = reached[questions[i].node] >> bit & 1 ? ANSWER_YES : ANSWER_NO;
    }
    return end;
}

/* The questions come by ancestor. */
static void answer_by_passes(struct plan *plan, struct question *questions, size_t count,
                             uint64_t *reached)
{
    uint64_t limit = plan->swept;

    for (uint32_t node = 0; node <= plan_sink(plan); node++)
        limit += MOST_SWEEPS * (UINT64_C(1) + plan->nodes[node].parents.count);
    for (size_t i = 0; i < count && plan->swept < limit;)
        i += questions[i].answer == ANSWER_OPEN
                 ? answer_in_one_pass(plan, questions + i, count - i, reached)
                 : 1;
}

int plan_answer(struct plan *plan, struct question *questions, size_t count)
{
    uint32_t nodes = plan_sink(plan) + 1;
    struct branch *tree = calloc(nodes, sizeof(*tree));
    uint64_t *words = calloc((size_t)nodes + 1, sizeof(*words));
    struct question *by_node = calloc(count + 1, sizeof(*by_node));
    int rc = tree && words && by_node ? 0 : fail_no_heap();

    if (!rc) {
        grow_tree(plan, tree);
        follow_spine(plan, tree);
        sort_by(false, questions, by_node, count, words, nodes);
        answer_quickly(plan, tree, by_node, count);
        sort_by(true, by_node, questions, count, words, nodes);
        answer_by_passes(plan, questions, count, words);
    }
    free(tree);
    free(words);
    free(by_node);
    return rc;
}
