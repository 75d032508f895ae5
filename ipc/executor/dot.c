/* Graphviz. Nodes are boxes, tensors are ellipses, and edges that only give order are dashed. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/executor/graph.h"
#include "ipc/store/shape.h"

struct output {
    FILE *stream;
    bool failed; /* neither ferror() nor fclose() tells that a memory stream could not grow */
};

PRINTF(2, 3) static void put(struct output *out, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    out->failed |= vfprintf(out->stream, format, arguments) < 0;
    va_end(arguments);
}

/* In a label, a backslash starts an escape and an ampersand an entity. */
static void put_text(struct output *out, const char *text)
{
    char printable[4 * SHOAL_MAX_NAME + 8];

    text_escape(text, sizeof(printable), printable);
    for (const char *c = printable; *c; c++) {
        if (*c == '&')
            put(out, "&amp;");
        else
            put(out, *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    }
}

static void put_node(struct output *out, const shoal_graph *graph, uint32_t number)
{
    const struct draft_node *node = &graph->nodes[number];
    const char *name = symbol_text(&graph->node_names, number);

    put(out, "    n%u [shape=box, %slabel=\"", number, node->defined ? "" : "color=red, ");
    put_text(out, name);
    if (node->defined && strcmp(name, symbol_text(&graph->trades, node->trade)) != 0) {
        put(out, "\\n");
        put_text(out, symbol_text(&graph->trades, node->trade));
        put(out, "()");
    }
    put(out, "\"];\n");
    for_each_in(graph->links, node->after, parent)
        put(out, "    n%u -> n%u [style=dashed];\n", *parent, number);
    for_each_in(graph->links, node->inputs, tensor)
        put(out, "    t%u -> n%u;\n", *tensor, number);
    for_each_in(graph->links, node->outputs, tensor)
        put(out, "    n%u -> t%u;\n", number, *tensor);
}

static void put_tensor(struct output *out, const shoal_graph *graph, uint32_t number)
{
    const struct type *type = &graph->tensors[number].type;

    put(out, "    t%u [label=\"", number);
    put_text(out, symbol_text(&graph->tensor_names, number));
    if (type->dtype)
        put(out, "\\n%s", shoal_dtype_name(type->dtype));
    if (graph->tensors[number].declared && type->ndim >= 0)
        put(out, " [%s]", shape_text(type->ndim, type->shape).text);
    put(out, "\"];\n");
}

int shoal_graph_to_dot(const shoal_graph *graph, char **text)
{
    char *made = NULL;
    size_t size;
    struct output output = {0}, *out = &output;

    if (!graph || !text)
        return fail_null(graph ? "the output" : "the graph");
    if (!(out->stream = open_memstream(&made, &size)))
        return fail_no_heap();
    put(out, "digraph {\n");
    for (uint32_t number = 0; number < graph->tensor_names.count; number++)
        put_tensor(out, graph, number);
    for (uint32_t number = 0; number < graph->node_names.count; number++)
        put_node(out, graph, number);
    put(out, "}\n");
    if (fclose(out->stream) || out->failed || !made) {
        free(made);
        return fail_no_heap();
    }
    *text = made;
    return 0;
}
