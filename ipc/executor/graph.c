/* Building a graph. Each call makes room for all that it adds before it adds anything. */
#include "ipc/executor/graph.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/tensor.h"
#include "ipc/store/shape.h"
#include "shm/base/hash.h"
#include "shm/base/options.h"

#define MAX_TEXT (GiB) /* of one table, so that all three fit 32-bit offsets */

/* Makes room for `needed` zeroed items in the array that `array` points to. */
static bool grow(void *array, size_t *room, size_t needed, size_t size)
{
    size_t larger = next_power_of_two(needed);
    char *items;

    if (needed <= *room)
        return true;
    memcpy(&items, array, sizeof(items));
    if (!(items = reallocarray(items, larger, size)))
        return false;
    memset(items + *room * size, 0, (larger - *room) * size);
    memcpy(array, &items, sizeof(items));
    *room = larger;
    return true;
}

static size_t symbol_size(const struct symbols *symbols, uint32_t number)
{
    return symbols->starts[number + 1] - symbols->starts[number] - 1;
}

/* The bucket that has the symbol's number plus one, or the empty one where it belongs. */
static uint32_t *bucket_of(const struct symbols *symbols, const char *bytes, size_t size)
{
    for (size_t at = hash_bytes(bytes, size, 0);; at++) {
        uint32_t *bucket = &symbols->buckets[at & (symbols->bucket_count - 1)];

        if (!*bucket || (symbol_size(symbols, *bucket - 1) == size &&
                         !memcmp(symbol_text(symbols, *bucket - 1), bytes, size)))
            return bucket;
    }
}

static int symbols_reserve(struct symbols *symbols, size_t count, size_t bytes)
{
    size_t bucket_count = next_power_of_two(2 * (symbols->count + count) + 1);
    uint32_t *buckets;

    if (symbols->text_size + bytes > MAX_TEXT)
        return fail(SHOAL_ERR_LIMIT, "a graph's names are limited to %s", size_text(MAX_TEXT).text);
    if (!grow(&symbols->text, &symbols->text_room, symbols->text_size + bytes + 1, 1) ||
        !grow(&symbols->starts, &symbols->start_room, symbols->count + count + 1, sizeof(uint32_t)))
        return fail_no_heap();
    if (bucket_count <= symbols->bucket_count)
        return 0;
    if (!(buckets = calloc(bucket_count, sizeof(*buckets))))
        return fail_no_heap();
    free(symbols->buckets);
    symbols->buckets = buckets;
    symbols->bucket_count = bucket_count;
    for (uint32_t number = 0; number < symbols->count; number++)
        *bucket_of(symbols, symbol_text(symbols, number), symbol_size(symbols, number)) =
            number + 1;
    return 0;
}

static uint32_t intern(struct symbols *symbols, const char *bytes, size_t size)
{
    uint32_t *bucket = bucket_of(symbols, bytes, size);

    if (!*bucket) {
        memmove(symbols->text + symbols->text_size, bytes, size);
        symbols->text_size += size;
        symbols->text[symbols->text_size++] = '\0';
        symbols->starts[++symbols->count] = (uint32_t)symbols->text_size;
        *bucket = (uint32_t)symbols->count;
    }
    return *bucket - 1;
}

static uint32_t look_up(const struct symbols *symbols, const char *name)
{
    return symbols->count ? *bucket_of(symbols, name, strlen(name)) - 1 : NONE;
}

static void symbols_free(struct symbols *symbols)
{
    free(symbols->text);
    free(symbols->starts);
    free(symbols->buckets);
}

int name_check(const char *what, const char *name)
{
    json_t *string;

    if (!name || !*name)
        return fail(SHOAL_ERR_INVALID, "%s needs a name", what);
    if (strnlen(name, SHOAL_MAX_NAME + 1) > SHOAL_MAX_NAME)
        return fail(SHOAL_ERR_LIMIT, "the name of %s has at most %d bytes, unlike '%.40s...'", what,
                    SHOAL_MAX_NAME, name);
    errno = 0;
    if (!(string = json_string(name)) && errno == ENOMEM)
        return fail_no_heap();
    if (!string)
        return fail(SHOAL_ERR_INVALID, "the name of %s must be UTF-8, unlike '%s'", what, name);
    json_decref(string);
    return 0;
}

int shoal_graph_create(const shoal_graph_options *given, shoal_graph **created)
{
    shoal_graph_options options;
    shoal_graph *graph;
    int rc = created ? options_read(&options, given) : fail_null("the output");

    if (rc)
        return rc;
    if (!(graph = calloc(1, sizeof(*graph))))
        return fail_no_heap();
    graph->infer_edges = options.infer_edges;
    *created = graph;
    return 0;
}

void shoal_graph_close(shoal_graph *graph)
{
    if (!graph)
        return;
    symbols_free(&graph->node_names);
    symbols_free(&graph->tensor_names);
    symbols_free(&graph->trades);
    free(graph->nodes);
    free(graph->tensors);
    free(graph->links);
    free(graph);
}

/* What a call may add to one table of symbols. */
struct need {
    size_t mentions, count, bytes;
};

static int survey(const struct symbols *symbols, const char *what, const char *const *names,
                  struct need *need)
{
    for (; names && *names; names++, need->mentions++) {
        int rc;

        if (look_up(symbols, *names) != NONE)
            continue;
        if ((rc = name_check(what, *names)))
            return rc;
        need->bytes += strlen(*names) + 1;
        if (symbols->count + ++need->count > SHOAL_MAX_GRAPH_NODES)
            return fail(SHOAL_ERR_LIMIT, "a graph has at most %d nodes, and as many tensors",
                        SHOAL_MAX_GRAPH_NODES);
    }
    return 0;
}

static int make_room(shoal_graph *graph, struct need nodes, struct need tensors)
{
    int rc;

    if ((rc = symbols_reserve(&graph->node_names, nodes.count, nodes.bytes)) ||
        (rc = symbols_reserve(&graph->tensor_names, tensors.count, tensors.bytes)))
        return rc;
    if (!grow(&graph->nodes, &graph->node_room, graph->node_names.count + nodes.count,
              sizeof(*graph->nodes)) ||
        !grow(&graph->tensors, &graph->tensor_room, graph->tensor_names.count + tensors.count,
              sizeof(*graph->tensors)) ||
        !grow(&graph->links, &graph->link_room,
              graph->link_count + nodes.mentions + tensors.mentions, sizeof(*graph->links)))
        return fail_no_heap();
    return 0;
}

static struct list add_links(shoal_graph *graph, struct symbols *symbols, const char *const *names)
{
    struct list list = {(uint32_t)graph->link_count, 0};

    for (; names && *names; names++, list.count++)
        graph->links[graph->link_count++] = intern(symbols, *names, strlen(*names));
    return list;
}

static size_t trade_size(const shoal_node_options *options)
{
    return strlen(options->function) + 1 + sizeof(struct trade_key) +
           options->worker_count * sizeof(uint64_t);
}

static uint32_t add_trade(shoal_graph *graph, uint32_t node, const shoal_node_options *options)
{
    struct trade_key key = {(uint32_t)max_u64(options->replicas, 1),
                            options->replicas > 1 ? node : NONE, (uint32_t)options->worker_count};
    char *spare = graph->trades.text + graph->trades.text_size;
    char *ids = mempcpy(stpcpy(spare, options->function) + 1, &key, sizeof(key));

    if (key.worker_count)
        memcpy(ids, options->workers, key.worker_count * sizeof(uint64_t));
    graph->worker_count += key.worker_count;
    return intern(&graph->trades, spare, trade_size(options));
}

const char *trade_read(const shoal_graph *graph, uint32_t trade, struct trade_key *key)
{
    const char *rest = strchr(symbol_text(&graph->trades, trade), '\0') + 1;

    memcpy(key, rest, sizeof(*key));
    return rest + sizeof(*key);
}

static int prepare_node(shoal_graph *graph, const char *name, const shoal_node_options *options)
{
    struct need nodes = {0}, tensors = {0};
    int rc;

    if (options->replicas > SHOAL_MAX_REPLICAS)
        return fail(SHOAL_ERR_LIMIT, "it may have %d replicas, not %u", SHOAL_MAX_REPLICAS,
                    options->replicas);
    if (options->worker_count && !options->workers)
        return fail(SHOAL_ERR_INVALID, "worker_count is given without workers");
    if (options->workers && !options->worker_count)
        return fail(SHOAL_ERR_INVALID, "its list of workers is empty; leave it out to allow any");
    if ((rc = name_check("a function", options->function)) ||
        (rc = survey(&graph->node_names, "a node", SHOAL_NAMES(name), &nodes)) ||
        (rc = survey(&graph->node_names, "a node", options->after, &nodes)) ||
        (rc = survey(&graph->tensor_names, "a tensor", options->inputs, &tensors)) ||
        (rc = survey(&graph->tensor_names, "a tensor", options->outputs, &tensors)))
        return rc;
    if (graph->link_count + graph->worker_count + nodes.mentions - 1 + tensors.mentions +
            min_u64(options->worker_count, UINT32_MAX) >
        SHOAL_MAX_GRAPH_LINKS)
        return fail(SHOAL_ERR_LIMIT, "a graph has at most %d links", SHOAL_MAX_GRAPH_LINKS);
    if ((rc = make_room(graph, nodes, tensors)))
        return rc;
    return symbols_reserve(&graph->trades, 1, trade_size(options) + 1);
}

int shoal_graph_add_node(shoal_graph *graph, const char *name, const shoal_node_options *given)
{
    shoal_node_options options;
    struct draft_node *node;
    uint32_t number;
    int rc = graph ? name_check("a node", name) : fail_null("the graph");

    if (rc || (rc = options_read(&options, given)))
        return rc;
    if ((number = look_up(&graph->node_names, name)) != NONE && graph->nodes[number].defined)
        return fail(SHOAL_ERR_EXISTS, "the graph has a node '%s' already", name);
    options.function = options.function ? options.function : name;
    if ((rc = prepare_node(graph, name, &options)))
        return fail_within(rc, "cannot add node '%s'", name);
    number = intern(&graph->node_names, name, strlen(name));
    node = &graph->nodes[number];
    node->defined = true;
    node->idempotent = options.idempotent;
    node->argument = options.argument;
    node->trade = add_trade(graph, number, &options);
    node->after = add_links(graph, &graph->node_names, options.after);
    node->inputs = add_links(graph, &graph->tensor_names, options.inputs);
    node->outputs = add_links(graph, &graph->tensor_names, options.outputs);
    return 0;
}

static int read_type(const shoal_port_options *options, struct type *type)
{
    int rank = shape_rank(options->ndim), rc = shape_check(options->ndim, options->shape);
    int64_t least[SHOAL_MAX_DIMS];

    if (rc)
        return rc;
    *type = (struct type){.dtype = (uint8_t)options->dtype,
                          .ndim = options->ndim ? rank : -1,
                          .whole = options->dtype && shape_is_known(options->ndim, options->shape)};
    for (int i = 0; i < rank; i++) {
        type->shape[i] = options->shape[i];
        least[i] = options->shape[i] == SHOAL_ANY_SIZE ? 0 : options->shape[i];
    }
    return tensor_measure(options->dtype ? options->dtype : SHOAL_UINT8, rank, least, &type->bytes);
}

int shoal_graph_add_tensor(shoal_graph *graph, const char *name, const shoal_port_options *given)
{
    struct draft_tensor tensor = {.declared = true};
    shoal_port_options options;
    struct need need = {0};
    uint32_t number;
    int rc = graph ? name_check("a tensor", name) : fail_null("the graph");

    if (rc || (rc = options_read(&options, given)))
        return rc;
    if ((number = look_up(&graph->tensor_names, name)) != NONE && graph->tensors[number].declared)
        return fail(SHOAL_ERR_EXISTS, "the graph has declared tensor '%s' already", name);
    if ((rc = read_type(&options, &tensor.type)) ||
        (rc = survey(&graph->tensor_names, "a tensor", SHOAL_NAMES(name), &need)) ||
        (rc = make_room(graph, (struct need){0}, need)))
        return fail_within(rc, "cannot add tensor '%s'", name);
    tensor.output = options.output;
    number = intern(&graph->tensor_names, name, strlen(name));
    graph->tensors[number] = tensor;
    return 0;
}

int type_admit(const struct type *type, const char *name, const shoal_tensor_info *info)
{
    if (!shape_matches(info->ndim, info->shape, type_ndim(type), type->shape))
        return fail(SHOAL_ERR_SHAPE, "tensor '%s' must have shape [%s], not [%s]", name,
                    shape_text(type->ndim, type->shape).text,
                    shape_text(info->ndim, info->shape).text);
    if (type->dtype && type->dtype != info->dtype)
        return fail(SHOAL_ERR_DTYPE, "tensor '%s' must be %s, not %s", name,
                    shoal_dtype_name(type->dtype), shoal_dtype_name(info->dtype));
    return 0;
}
