/*
 * One step. For each micro-batch:
 *
 *     hidden forward --> output forward --> output backward --> hidden backward
 *
 * and then for each layer: sum --> adam --> commit. The weights are variables, which no edge
 * mentions, but a layer's gradients come after every node that reads its weights.
 */
#include <stdio.h>

#include "pipeline.h"

struct label label(const char *what, unsigned micro_batch)
{
    struct label label;

    snprintf(label.text, sizeof(label.text), "%s %u", what, micro_batch);
    return label;
}

struct span layer_span(const struct dataset *data, uint64_t layer)
{
    size_t hidden = network_hidden_size(data);

    return layer == HIDDEN_LAYER ? (struct span){0, hidden}
                                 : (struct span){hidden, network_size(data) - hidden};
}

/* A declared tensor keeps its buffer from run to run, so that a step allocates nothing. */
static void declare(shoal_graph *graph, const char *name, int64_t rows, size_t columns)
{
    check(shoal_graph_add_tensor(
        graph, name,
        SHOAL_OPTIONS(port, .dtype = SHOAL_FLOAT32, .ndim = 2, .shape = {rows, columns})));
}

/* Every node is idempotent, as none writes what it reads. */
static void add(shoal_graph *graph, const char *name, const char *function, uint64_t argument,
                const char *const *inputs, const char *const *outputs)
{
    check(shoal_graph_add_node(graph, name,
                               SHOAL_OPTIONS(node, .function = function, .argument = argument,
                                             .inputs = inputs, .outputs = outputs,
                                             .idempotent = true)));
}

static void add_pass(shoal_graph *graph, const char *function, unsigned micro_batch,
                     const char *const *inputs, const char *const *outputs)
{
    struct label name = label(function, micro_batch);

    add(graph, name.text, function, 0, inputs, outputs);
}

static void add_branch(shoal_graph *graph, const struct dataset *data, unsigned i)
{
    struct label batch = label(BATCH_PORT, i), totals = label(TOTALS_PORT, i);
    struct label hidden = label("hidden", i), hidden_error = label("hidden error", i);
    struct label error = label("error", i), hidden_gradient = label("hidden gradient", i);
    struct label output_gradient = label("output gradient", i);

    declare(graph, batch.text, SHOAL_ANY_SIZE, data->pixels + 1);
    declare(graph, hidden.text, BATCH_SIZE, HIDDEN);
    declare(graph, error.text, BATCH_SIZE, data->classes);
    declare(graph, totals.text, 1, TOTALS);
    declare(graph, hidden_error.text, BATCH_SIZE, HIDDEN);
    declare(graph, output_gradient.text, 1, layer_span(data, OUTPUT_LAYER).count);
    declare(graph, hidden_gradient.text, 1, layer_span(data, HIDDEN_LAYER).count);

    add_pass(graph, "hidden forward", i, SHOAL_NAMES(batch.text), SHOAL_NAMES(hidden.text));
    add_pass(graph, "output forward", i, SHOAL_NAMES(batch.text, hidden.text),
             SHOAL_NAMES(error.text, totals.text));
    add_pass(graph, "output backward", i, SHOAL_NAMES(batch.text, hidden.text, error.text),
             SHOAL_NAMES(output_gradient.text, hidden_error.text));
    add_pass(graph, "hidden backward", i, SHOAL_NAMES(batch.text, hidden_error.text),
             SHOAL_NAMES(hidden_gradient.text));
}

/* Adds up the micro-batches' tensors "WHAT 0", "WHAT 1" and so on into "WHAT". */
static void add_sum(shoal_graph *graph, const char *name, const char *what, unsigned micro_batches)
{
    struct label terms[MAX_MICRO_BATCHES];
    const char *inputs[MAX_MICRO_BATCHES + 1] = {0};

    for (unsigned i = 0; i < micro_batches; i++) {
        terms[i] = label(what, i);
        inputs[i] = terms[i].text;
    }
    add(graph, name, "sum", 0, inputs, SHOAL_NAMES(what));
}

static void add_update(shoal_graph *graph, const struct dataset *data, uint64_t layer,
                       unsigned micro_batches)
{
    static const struct names {
        const char *sum, *gradient, *adam, *next, *commit;
    } layers[] = {
        {"hidden sum", "hidden gradient", "hidden adam", "hidden next", "hidden commit"},
        {"output sum", "output gradient", "output adam", "output next", "output commit"},
    };
    const struct names *names = &layers[layer];

    declare(graph, names->gradient, 1, layer_span(data, layer).count);
    declare(graph, names->next, 3, layer_span(data, layer).count);
    add_sum(graph, names->sum, names->gradient, micro_batches);
    add(graph, names->adam, "adam", layer, SHOAL_NAMES(names->gradient, TOTALS_PORT),
        SHOAL_NAMES(names->next));
    add(graph, names->commit, "commit", layer, SHOAL_NAMES(names->next), NULL);
}

shoal_graph *graph_build(const struct dataset *data, unsigned micro_batches)
{
    shoal_graph *graph;

    check(shoal_graph_create(SHOAL_OPTIONS(graph, .infer_edges = true), &graph));
    for (unsigned i = 0; i < micro_batches; i++)
        add_branch(graph, data, i);
    check(shoal_graph_add_tensor(
        graph, TOTALS_PORT,
        SHOAL_OPTIONS(port, .dtype = SHOAL_FLOAT32, .ndim = 1, .shape = {TOTALS}, .output = true)));
    add_sum(graph, "totals sum", TOTALS_PORT, micro_batches);
    add_update(graph, data, HIDDEN_LAYER, micro_batches);
    add_update(graph, data, OUTPUT_LAYER, micro_batches);
    return graph;
}
