/* Building, validating, planning and drawing graphs. */
#include <jansson.h>
#include <pthread.h>
#include <unistd.h>

#include "tests/ipc/executor/fixture.h"

#include "ipc/executor/plan.h"

static void assert_invalid(shoal_graph *graph, const char *words)
{
    assert_error(shoal_graph_validate(graph), SHOAL_ERR_INVALID, words);
    shoal_graph_close(graph);
}

static void each_flaw_is_named(void **state)
{
    shoal_graph *graph = new_graph(false);

    (void)state;
    NODE(graph, "below", AFTER("c"));
    NODE(graph, "a", .argument = 0);
    NODE(graph, "b", AFTER("a", "c"));
    NODE(graph, "c", AFTER("b"));
    assert_invalid(graph, "cycle: node 'c' waits for 'b'");

    NODE(graph = new_graph(false), "a", AFTER("a"));
    assert_invalid(graph, "cycle: node 'a'");

    NODE(graph = new_graph(true), "a", READS("x"), WRITES("x"));
    assert_invalid(graph, "cycle: node 'a'");

    NODE(graph = new_graph(false), "a", READS("x"), WRITES("x"));
    assert_invalid(graph, "node 'a' reads tensor 'x', but is not ordered");

    NODE(graph = new_graph(false), "a", AFTER("ghost"));
    assert_invalid(graph, "node 'a' comes after 'ghost', which is no node");

    NODE(graph = new_graph(false), "a", WRITES("x"));
    NODE(graph, "b", AFTER("a"), WRITES("x"));
    assert_invalid(graph, "tensor 'x' is written by node 'a' and by 'b'");

    NODE(graph = new_graph(false), "a", WRITES("x"));
    NODE(graph, "b", READS("x"));
    assert_invalid(graph, "node 'b' reads tensor 'x', but is not ordered after its writer 'a'");

    TENSOR(graph = new_graph(false), "typo", FLOATS(1));
    assert_invalid(graph, "tensor 'typo' is declared, but no node uses it");

    TENSOR(graph = new_graph(false), "y", .output = true);
    NODE(graph, "a", READS("y"));
    assert_invalid(graph, "tensor 'y' is declared, but no node writes it");
}

static void a_refused_addition_changes_nothing(void **state)
{
    shoal_graph *graph = new_graph(false);
    char long_name[SHOAL_MAX_NAME + 2] = {0}, *before, *after;

    (void)state;
    memset(long_name, 'n', SHOAL_MAX_NAME + 1);
    NODE(graph, "a", WRITES("x"));
    TENSOR(graph, "x", FLOATS(2));
    assert_ok(shoal_graph_to_dot(graph, &before));
    assert_error(shoal_graph_add_node(graph, "a", NULL), SHOAL_ERR_EXISTS, "'a'");
    assert_error(shoal_graph_add_node(graph, "", NULL), SHOAL_ERR_INVALID, "needs a name");
    assert_error(shoal_graph_add_node(graph, "caf\xe9", NULL), SHOAL_ERR_INVALID, "UTF-8");
    assert_error(
        shoal_graph_add_node(graph, "b", SHOAL_OPTIONS(node, AFTER("c"), READS("y", long_name))),
        SHOAL_ERR_LIMIT, "node 'b'");
    assert_error(shoal_graph_add_node(graph, "b", SHOAL_OPTIONS(node, .workers = &(uint64_t){1})),
                 SHOAL_ERR_INVALID, "list of workers is empty");
    assert_error(shoal_graph_add_node(graph, "b", SHOAL_OPTIONS(node, .replicas = 257)),
                 SHOAL_ERR_LIMIT, "replicas");
    assert_error(shoal_graph_add_tensor(graph, "x", NULL), SHOAL_ERR_EXISTS, "'x'");
    assert_error(shoal_graph_add_tensor(graph, "y", SHOAL_OPTIONS(port, FLOATS(-2))),
                 SHOAL_ERR_INVALID, "tensor 'y'");
    assert_error(shoal_graph_add_tensor(graph, "y", SHOAL_OPTIONS(port, FLOATS(INT64_MAX))),
                 SHOAL_ERR_SHAPE, "tensor 'y'");
    assert_error(shoal_graph_add_tensor(graph, "y", SHOAL_OPTIONS(port, .dtype = 99)),
                 SHOAL_ERR_DTYPE, "tensor 'y'");
    assert_ok(shoal_graph_to_dot(graph, &after));
    assert_string_equal(before, after);
    assert_ok(shoal_graph_validate(graph));
    free(before);
    free(after);
    shoal_graph_close(graph);
}

struct name {
    char text[16];
};

static struct name numbered(char letter, int number)
{
    struct name name;

    (void)snprintf(name.text, sizeof(name.text), "%c%d", letter, number);
    return name;
}

#define LONG 100000

/* Each node of the second half also reads the tensor of its mirror in the first. */
static shoal_graph *long_chain(bool mirrored, bool closed)
{
    shoal_graph *graph = new_graph(false);

    for (int i = LONG; i--;) {
        TENSOR(graph, numbered('t', i + 1).text, FLOATS(4));
        NODE(graph, numbered('n', i).text, .function = "sum",
             AFTER(i || closed ? numbered('n', (i + LONG - 1) % LONG).text : NULL),
             READS(numbered('t', i).text,
                   mirrored && i > LONG / 2 ? numbered('t', LONG - i).text : NULL),
             WRITES(numbered('t', i + 1).text));
    }
    return graph;
}

static void *validate_long_chains(void *argument)
{
    shoal_graph *graph = long_chain(true, false);

    assert_ok(shoal_graph_validate(graph));
    shoal_graph_close(graph);
    assert_invalid(long_chain(false, true), "cycle");
    return argument;
}

static void a_hundred_thousand_nodes_need_next_to_no_stack(void **state)
{
    pthread_attr_t attributes;
    pthread_t thread;

    (void)state;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 256 * KiB), 0);
    assert_int_equal(pthread_create(&thread, &attributes, validate_long_chains, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

static void a_chain_has_two_buffers_and_one_for_its_output(void **state)
{
    shoal_graph *graph = long_chain(false, false);
    struct plan plan;

    (void)state;
    assert_ok(plan_make(graph, &plan));
    assert_ok(plan_buffers(&plan, false));
    assert_int_equal(plan.count.buffers, 3);
    plan_free(&plan);
    shoal_graph_close(graph);
}

#define WIDTH 100

/* Layers, each node after three of the layer before. The second half reads from the first. */
static void a_mesh_of_a_hundred_thousand_nodes_is_judged_exactly(void **state)
{
    shoal_graph *graph = new_graph(false);
    uint64_t random = 1;
    struct plan plan;

    (void)state;
    for (int i = 0; i < LONG; i++) {
        int above = i - i % WIDTH - WIDTH, far = LONG - 1 - i + (int)random_below(&random, WIDTH);

        NODE(graph, numbered('n', i).text, .function = "sum", WRITES(numbered('t', i).text),
             AFTER(above < 0 ? NULL : numbered('n', i - WIDTH).text,
                   numbered('n', above + (i + 1) % WIDTH).text,
                   numbered('n', above + (i + 10) % WIDTH).text),
             READS(i > LONG / 2 + 20 * WIDTH ? numbered('t', far).text : NULL));
    }
    assert_ok(plan_make(graph, &plan));
    assert_in_range(plan.swept, 0, 4 * LONG); /* one sweep */
    plan_free(&plan);
    NODE(graph, "stray", AFTER("n50000"), READS("t0", "t49902"));
    assert_invalid(graph, "node 'stray' reads tensor 't49902'");
}

/*
 * Such a mesh again. A longer chain beside it keeps it off the spine, so most of its readers need a
 * pass.
 */
static shoal_graph *tangle(int nodes)
{
    shoal_graph *graph = new_graph(false);
    uint64_t random = 1;

    for (int i = 0; i < nodes / WIDTH + 2; i++)
        NODE(graph, numbered('c', i).text, AFTER(i ? numbered('c', i - 1).text : NULL));
    for (int i = 0; i < nodes; i++) {
        int above = i - i % WIDTH - WIDTH, far = (int)random_below(&random, nodes / 2 - 20 * WIDTH);

        TENSOR(graph, numbered('t', i).text, FLOATS(1));
        NODE(graph, numbered('n', i).text, WRITES(numbered('t', i).text),
             AFTER(above < 0 ? NULL : numbered('n', i - WIDTH).text,
                   numbered('n', above + (i + 1) % WIDTH).text,
                   numbered('n', above + (i + 10) % WIDTH).text),
             READS(i > nodes / 2 ? numbered('t', far).text : NULL,
                   numbered('t', i % (nodes / 2 - 20 * WIDTH)).text));
    }
    return graph;
}

static bool is_parent(const struct plan *plan, uint32_t node, uint32_t child)
{
    for_each_in(plan->links, plan->nodes[child].parents, parent)
        if (*parent == node)
            return true;
    return false;
}

static void what_is_too_costly_to_prove_is_made_so(void **state)
{
    shoal_graph *graph = tangle(LONG);
    const uint64_t sweep = 4 * LONG + 2 * LONG / WIDTH + 2 * WIDTH;
    struct plan plan;

    (void)state;
    assert_ok(plan_make(graph, &plan));
    assert_in_range(plan.swept, (MOST_SWEEPS - 1) * sweep, (MOST_SWEEPS + 1) * sweep);
    for (const struct port *port = plan.ports; port < plan.ports + plan.count.ports; port++)
        for_each_in(plan.links, port->readers, reader)
            assert_that(is_parent(&plan, port->writer, *reader));
    plan.swept = 0;
    assert_ok(plan_buffers(&plan, false));
    assert_in_range(plan.swept, 0, (MOST_SWEEPS + 1) * (sweep + LONG));
    plan_free(&plan);
    /* What is plain to see is still refused. */
    NODE(graph, "stray", AFTER("n50000"), READS("t99999"));
    assert_invalid(graph, "node 'stray' reads tensor 't99999'");
}

#define SOME 300

/* Enough nodes for several passes of 64 ancestors. */
static void ancestry_agrees_with_the_transitive_closure(void **state)
{
    static struct question questions[SOME * SOME];
    static bool above[SOME][SOME];

    (void)state;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        shoal_graph *graph = new_graph(false);
        uint64_t random = seed;
        struct plan plan;

        for (int i = 0; i < SOME; i++) {
            struct name parents[3];
            const char *after[4] = {0};

            for (uint64_t n = i ? random_below(&random, 4) : 0; n--; after[n] = parents[n].text)
                parents[n] =
                    numbered('n', i - 1 - (int)random_below(&random, min_u64(i, 10 * seed)));
            NODE(graph, numbered('n', i).text, .after = after);
        }
        assert_ok(plan_make(graph, &plan));
        memset(above, 0, sizeof(above));
        for (uint32_t node = 0; node < SOME; node++) {
            for (uint32_t other = 0; other < SOME; other++) {
                for_each_in(plan.links, plan.nodes[node].parents, parent)
                    above[node][other] |= other == *parent || above[*parent][other];
                questions[node * SOME + other] = (struct question){.ancestor = other, .node = node};
            }
        }
        assert_ok(plan_answer(&plan, questions, ARRAY_SIZE(questions)));
        for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
            assert_that(questions[i].answer ==
                        (above[questions[i].node][questions[i].ancestor] ? ANSWER_YES : ANSWER_NO));
        plan_free(&plan);
        shoal_graph_close(graph);
    }
}

static void names_stay_text_in_graphviz(void **state)
{
    shoal_graph *graph = new_graph(false);
    char *text;

    (void)state;
    TENSOR(graph, "x", .dtype = SHOAL_FLOAT32, .ndim = 2, .shape = {SHOAL_ANY_SIZE, 3});
    NODE(graph, "a\"]; n9 [\\N&lt;\n", .function = "f", WRITES("x"));
    NODE(graph, "größe", AFTER("a\"]; n9 [\\N&lt;\n"), READS("x"));
    assert_ok(shoal_graph_to_dot(graph, &text));
    assert_string_equal(text,
                        "digraph {\n"
                        "    t0 [label=\"x\\nfloat32 [?, 3]\"];\n"
                        "    n0 [shape=box, label=\"a\\\"]; n9 [\\\\N&amp;lt;\\\\x0a\\nf()\"];\n"
                        "    n0 -> t0;\n"
                        "    n1 [shape=box, label=\"größe\"];\n"
                        "    n0 -> n1 [style=dashed];\n"
                        "    t0 -> n1;\n"
                        "}\n");
    free(text);
    shoal_graph_close(graph);
}

static void lay_out(void *unused)
{
    (void)unused;
    execlp("dot", "dot", "-Tjson", "-o", sandbox_path("json"), sandbox_path("dot"), NULL);
    _exit(CHILD_SKIPS);
}

static void graphviz_draws_each_name_as_it_is(void **state)
{
    static const char *const names[] = {
        "a\"]; n9 [x", "\\N\\G\\l\\n", "ends in \\", "&lt;&#65;&", "<b>bold</b>",
        "{a|b}",       "größe 模型",   "%s%n",       "/* # //",    "a -> b",
    };
    shoal_graph *graph = new_graph(false);
    json_t *drawing, *objects;
    FILE *file;
    char *text;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        NODE(graph, names[i], AFTER(i ? names[i - 1] : NULL), WRITES(names[i]));
    assert_ok(shoal_graph_to_dot(graph, &text));
    shoal_graph_close(graph);
    assert_non_null(file = fopen(sandbox_path("dot"), "w"));
    assert_that(fputs(text, file) >= 0 && !fclose(file));
    free(text);
    child_join(child_start(lay_out, NULL));

    assert_non_null(drawing = json_load_file(sandbox_path("json"), 0, NULL));
    objects = json_object_get(drawing, "objects");
    assert_int_equal(json_array_size(objects), 2 * ARRAY_SIZE(names));
    assert_int_equal(json_array_size(json_object_get(drawing, "edges")), 2 * ARRAY_SIZE(names) - 1);
    for (size_t i = 0; i < json_array_size(objects); i++) {
        json_t *steps = json_object_get(json_array_get(objects, i), "_ldraw_");
        json_t *last = json_array_get(steps, json_array_size(steps) - 1);

        assert_string_equal(json_string_value(json_object_get(last, "text")),
                            names[i % ARRAY_SIZE(names)]);
    }
    json_decref(drawing);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_flaw_is_named),
        cmocka_unit_test(a_refused_addition_changes_nothing),
        cmocka_unit_test(a_hundred_thousand_nodes_need_next_to_no_stack),
        cmocka_unit_test(a_chain_has_two_buffers_and_one_for_its_output),
        cmocka_unit_test(a_mesh_of_a_hundred_thousand_nodes_is_judged_exactly),
        cmocka_unit_test(what_is_too_costly_to_prove_is_made_so),
        cmocka_unit_test(ancestry_agrees_with_the_transitive_closure),
        cmocka_unit_test(names_stay_text_in_graphviz),
        sandbox_test(graphviz_draws_each_name_as_it_is),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
