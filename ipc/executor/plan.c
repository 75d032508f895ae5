/* From a graph to a plan, in linear time and with no recursion. */
#include "ipc/executor/plan.h"

#include <stdlib.h>
#include <string.h>

#include "shm/base/hash.h"

#define IN_DOUBT 1

/* Arrays by the builder's numbers of nodes. */
struct sorting {
    const shoal_graph *graph;
    struct plan *plan;
    bool infer_edges;
    uint32_t count;
    uint32_t *edges;
    struct list *parents, *children; /* in `edges` */
    uint32_t *waiting;               /* for how many parents; scratch before that */
    uint32_t *rank;                  /* the place in the plan */
    uint32_t *order;                 /* the reverse */
};

static const char *draft_name(const shoal_graph *graph, uint32_t node)
{
    return symbol_text(&graph->node_names, node);
}

static void append(uint32_t *links, struct list *list, uint32_t item)
{
    links[list->first + list->count++] = item;
}

/* Sets room aside for as many items as a list has counted, and empties it. */
static void lay_out(struct list *list, uint32_t *used)
{
    list->first = *used;
    *used += list->count;
    list->count = 0;
}

static int find_writers(const shoal_graph *graph, struct plan *plan)
{
    for (uint32_t port = 0; port < plan->count.ports; port++)
        plan->ports[port].writer = NONE;
    for (uint32_t node = 0; node < plan->count.nodes; node++) {
        for_each_in(graph->links, graph->nodes[node].after, parent)
            if (!graph->nodes[*parent].defined)
                return fail(SHOAL_ERR_INVALID, "node '%s' comes after '%s', which is no node",
                            draft_name(graph, node), draft_name(graph, *parent));
        for_each_in(graph->links, graph->nodes[node].outputs, port) {
            if (plan->ports[*port].writer != NONE)
                return fail(SHOAL_ERR_INVALID, "tensor '%s' is written by node '%s' and by '%s'",
                            symbol_text(&graph->tensor_names, *port),
                            draft_name(graph, plan->ports[*port].writer), draft_name(graph, node));
            plan->ports[*port].writer = node;
        }
    }
    return 0;
}

static void add_edge(struct sorting *sorting, uint32_t parent, uint32_t node)
{
    if (parent == NONE || sorting->waiting[parent] == node + 1)
        return;
    sorting->waiting[parent] = node + 1;
    append(sorting->edges, &sorting->parents[node], parent);
    sorting->children[parent].count++;
}

static void find_edges(struct sorting *sorting)
{
    const shoal_graph *graph = sorting->graph;
    uint32_t used = 0;

    for (uint32_t node = 0; node < sorting->count; node++) {
        sorting->parents[node].first = used;
        for_each_in(graph->links, graph->nodes[node].after, parent)
            add_edge(sorting, *parent, node);
        if (sorting->infer_edges)
            for_each_in(graph->links, graph->nodes[node].inputs, port)
                add_edge(sorting, sorting->plan->ports[*port].writer, node);
        used += sorting->parents[node].count;
    }
    for (uint32_t node = 0; node < sorting->count; node++)
        lay_out(&sorting->children[node], &used);
    for (uint32_t node = 0; node < sorting->count; node++) {
        sorting->waiting[node] = sorting->parents[node].count;
        for_each_in(sorting->edges, sorting->parents[node], parent)
            append(sorting->edges, &sorting->children[*parent], node);
    }
}

static uint32_t waiting_parent(const struct sorting *sorting, uint32_t node)
{
    const uint32_t *parent = sorting->edges + sorting->parents[node].first;

    while (!sorting->waiting[*parent])
        parent++;
    return *parent;
}

/* Each node that still waits has a parent that does, so going up must come round. */
static int refuse_cycle(struct sorting *sorting)
{
    uint32_t node = 0;

    while (!sorting->waiting[node])
        node++;
    for (; sorting->rank[node] != NONE; node = waiting_parent(sorting, node))
        sorting->rank[node] = NONE;
    return fail(SHOAL_ERR_INVALID,
                "the graph has a cycle: node '%s' waits for '%s', and so for itself",
                draft_name(sorting->graph, node),
                draft_name(sorting->graph, waiting_parent(sorting, node)));
}

/* Depth first, which keeps chains together. The stack grows down from the end of `order`. */
static int sort(struct sorting *sorting)
{
    uint32_t placed = 0, top = sorting->count;

    for (uint32_t node = sorting->count; node--;)
        if (!sorting->waiting[node])
            sorting->order[--top] = node;
    while (top < sorting->count) {
        uint32_t node = sorting->order[top++];
        struct list children = sorting->children[node];

        sorting->rank[node] = placed;
        sorting->order[placed++] = node;
        while (children.count--) {
            uint32_t child = sorting->edges[children.first + children.count];

            if (!--sorting->waiting[child])
                sorting->order[--top] = child;
        }
    }
    return placed == sorting->count ? 0 : refuse_cycle(sorting);
}

static struct list copy_list(struct plan *plan, const uint32_t *links, struct list list)
{
    struct list copy = {plan->count.links, 0};

    for_each_in(links, list, item)
        append(plan->links, &copy, *item);
    plan->count.links += copy.count;
    return copy;
}

static void copy_nodes(const struct sorting *sorting)
{
    const shoal_graph *graph = sorting->graph;
    struct plan *plan = sorting->plan;
    struct node *sink = &plan->nodes[plan_sink(plan)], *root = &plan->nodes[plan_root(plan)];

    for (uint32_t at = 0; at < sorting->count; at++) {
        uint32_t number = sorting->order[at];
        const struct draft_node *draft = &graph->nodes[number];
        struct node *node = &plan->nodes[at];

        *node = (struct node){.argument = draft->argument,
                              .name = graph->node_names.starts[number],
                              .trade = draft->trade,
                              .parents.first = plan->count.links,
                              .idempotent = draft->idempotent};
        for_each_in(sorting->edges, sorting->parents[number], parent)
            append(plan->links, &node->parents, sorting->rank[*parent]);
        plan->count.links += node->parents.count;
        node->children.count = (uint32_t)max_u64(sorting->children[number].count, 1);
        lay_out(&node->children, &plan->count.links);
        node->inputs = copy_list(plan, graph->links, draft->inputs);
        node->outputs = copy_list(plan, graph->links, draft->outputs);
        plan->count.most_ports =
            (uint32_t)max_u64(plan->count.most_ports, node->inputs.count + node->outputs.count);
    }
    sink->trade = root->trade = NONE;
    sink->parents.first = plan->count.links;
    for (uint32_t at = 0; at < sorting->count; at++)
        if (!sorting->children[sorting->order[at]].count)
            append(plan->links, &sink->parents, at);
    root->children.first = plan->count.links += sink->parents.count;
    for (uint32_t at = 0; at <= plan_sink(plan); at++) {
        if (!plan->nodes[at].parents.count)
            append(plan->links, &root->children, at);
        for_each_in(plan->links, plan->nodes[at].parents, parent)
            append(plan->links, &plan->nodes[*parent].children, at);
    }
    plan->count.links += root->children.count;
}

static uint32_t copy_text(struct plan *plan, const struct symbols *symbols)
{
    if (symbols->text_size)
        memcpy(plan->text + plan->count.text, symbols->text, symbols->text_size);
    plan->count.text += (uint32_t)symbols->text_size;
    return plan->count.text - (uint32_t)symbols->text_size;
}

static void copy_ports(const struct sorting *sorting)
{
    const shoal_graph *graph = sorting->graph;
    struct plan *plan = sorting->plan;
    uint32_t text = copy_text(plan, &graph->tensor_names);

    for (uint32_t node = 0; node < plan->count.nodes; node++)
        for_each_in(plan->links, plan->nodes[node].inputs, port)
            plan->ports[*port].readers.count++;
    for (uint32_t number = 0; number < plan->count.ports; number++) {
        struct port *port = &plan->ports[number];

        port->type = graph->tensors[number].declared ? graph->tensors[number].type
                                                     : (struct type){.ndim = -1};
        port->name = text + graph->tensor_names.starts[number];
        port->writer = port->writer == NONE ? NONE : sorting->rank[port->writer];
        port->binding = port->buffer = NONE;
        lay_out(&port->readers, &plan->count.links);
    }
    for (uint32_t node = 0; node < plan->count.nodes; node++)
        for_each_in(plan->links, plan->nodes[node].inputs, port)
            append(plan->links, &plan->ports[*port].readers, node);
}

static void bind_port(struct plan *plan, uint32_t port)
{
    plan->ports[port].binding = plan->count.bindings.count;
    append(plan->links, &plan->count.bindings, port);
    plan->count.links++;
}

static int find_bindings(const shoal_graph *graph, struct plan *plan)
{
    plan->count.bindings.first = plan->count.links;
    for (uint32_t number = 0; number < plan->count.ports; number++) {
        const struct port *port = &plan->ports[number];

        if (port->writer != NONE)
            continue;
        if (graph->tensors[number].output || !port->readers.count)
            return fail(SHOAL_ERR_INVALID, "tensor '%s' is declared, but no node %s it",
                        plan->text + port->name, port->readers.count ? "writes" : "uses");
        bind_port(plan, number);
    }
    for (uint32_t number = 0; number < plan->count.ports; number++)
        if (plan->ports[number].writer != NONE &&
            (graph->tensors[number].output || !plan->ports[number].readers.count))
            bind_port(plan, number);
    return 0;
}

static void copy_trades(const shoal_graph *graph, struct plan *plan)
{
    uint32_t text = copy_text(plan, &graph->trades);

    for (uint32_t number = 0; number < plan->count.trades; number++) {
        const char *function = symbol_text(&graph->trades, number);
        struct trade_key key;
        const char *ids = trade_read(graph, number, &key);

        plan->trades[number] = (struct trade){.hash = hash_bytes(function, strlen(function), 0),
                                              .name = text + graph->trades.starts[number],
                                              .replicas = key.replicas,
                                              .workers = {plan->count.links, 2 * key.worker_count}};
        memcpy(plan->links + plan->count.links, ids, key.worker_count * sizeof(uint64_t));
        plan->count.links += 2 * key.worker_count;
    }
    for (uint32_t node = plan->count.nodes; node--;) {
        plan->trades[plan->nodes[node].trade].first_node = node;
        plan->trades[plan->nodes[node].trade].node_count++;
    }
}

/* IN_DOUBT if no reader is known to be out of order, but some are not known to be in order. */
static int check_readers(struct plan *plan, size_t most)
{
    struct question *questions = calloc(most + 1, sizeof(*questions));
    size_t count = 0;
    int rc;

    if (!questions)
        return fail_no_heap();
    for (uint32_t node = 0; node < plan->count.nodes; node++)
        for_each_in(plan->links, plan->nodes[node].inputs, port)
            if (plan->ports[*port].writer != NONE)
                questions[count++] =
                    (struct question){plan->ports[*port].writer, node, *port, ANSWER_OPEN};
    rc = plan_answer(plan, questions, count);
    for (const struct question *asked = questions; rc >= 0 && asked < questions + count; asked++)
        if (asked->answer == ANSWER_OPEN)
            rc = IN_DOUBT;
        else if (asked->answer == ANSWER_NO)
            rc = fail(SHOAL_ERR_INVALID,
                      "node '%s' reads tensor '%s', but is not ordered after its writer '%s'",
                      node_name(plan, asked->node), plan->text + plan->ports[asked->subject].name,
                      node_name(plan, asked->ancestor));
    free(questions);
    return rc;
}

static int compile(struct sorting *sorting)
{
    const shoal_graph *graph = sorting->graph;
    struct plan *plan = sorting->plan;
    int rc = find_writers(graph, plan);

    if (rc)
        return rc;
    find_edges(sorting);
    if ((rc = sort(sorting)))
        return rc;
    copy_text(plan, &graph->node_names);
    copy_nodes(sorting);
    copy_ports(sorting);
    copy_trades(graph, plan);
    if ((rc = find_bindings(graph, plan)))
        return rc;
    return sorting->infer_edges ? 0 : check_readers(plan, graph->link_count);
}

static int make(const shoal_graph *graph, bool infer_edges, struct plan *plan)
{
    size_t nodes = graph->node_names.count, ports = graph->tensor_names.count;
    struct list *lists = calloc(2 * nodes + 1, sizeof(*lists));
    uint32_t *numbers = calloc(3 * nodes + 2 * graph->link_count + 1, sizeof(*numbers));
    int rc;

    /* An input is in two lists, and may give an edge, which is in two more. */
    *plan = (struct plan){
        .count = {.nodes = (uint32_t)nodes,
                  .ports = (uint32_t)ports,
                  .trades = (uint32_t)graph->trades.count},
        .nodes = calloc(nodes + 2, sizeof(struct node)),
        .ports = calloc(ports + 1, sizeof(struct port)),
        .trades = calloc(graph->trades.count + 1, sizeof(struct trade)),
        .buffer_bytes = calloc(ports + 1, sizeof(uint64_t)),
        .links = calloc(4 * graph->link_count + 3 * nodes + ports + 2 * graph->worker_count + 1,
                        sizeof(uint32_t)),
        .text = malloc(graph->node_names.text_size + graph->tensor_names.text_size +
                       graph->trades.text_size + 1),
    };
    if (!lists || !numbers || !plan->nodes || !plan->ports || !plan->trades ||
        !plan->buffer_bytes || !plan->links || !plan->text)
        rc = fail_no_heap();
    else
        rc = compile(&(struct sorting){graph, plan, infer_edges, (uint32_t)nodes,
                                       numbers + 3 * nodes, lists, lists + nodes, numbers,
                                       numbers + nodes, numbers + 2 * nodes});
    free(lists);
    free(numbers);
    return rc;
}

/*
 * An edge from a writer to its reader changes nothing if they are ordered already, and makes the
 * graph sound if they are not. It closes no cycle, as every writer precedes its readers in the
 * plan.
 */
int plan_make(const shoal_graph *graph, struct plan *plan)
{
    int rc = make(graph, graph->infer_edges, plan);
    uint64_t swept = plan->swept;

    if (rc != IN_DOUBT)
        return rc;
    plan_free(plan);
    rc = make(graph, true, plan);
    plan->swept += swept;
    return rc;
}

void plan_free(struct plan *plan)
{
    free(plan->nodes);
    free(plan->ports);
    free(plan->trades);
    free(plan->buffer_bytes);
    free(plan->links);
    free(plan->text);
}

int shoal_graph_validate(const shoal_graph *graph)
{
    struct plan plan;
    int rc;

    if (!graph)
        return fail_null("the graph");
    rc = plan_make(graph, &plan);
    plan_free(&plan);
    return rc;
}
