/* The cases on modes and on reuse follow those of DeepRec's and TensorFlow's variable stores. */
#include <string.h>
#include <unistd.h>

#include "ipc/store/variable.h"
#include "tests/ipc/store/variables.h"

#define RACERS 8
#define LENGTH 100000

static void modes_decide_between_creating_and_joining(void **state)
{
    const shoal_variable_options *create = OPTIONS(.mode = SHOAL_CREATE, .ndim = 1, .shape = {4});
    shoal_variable *first, *second;

    assert_error(try_open(*state, "v", OPTIONS(.mode = SHOAL_JOIN)), SHOAL_ERR_NOT_FOUND, "v");
    first = open_variable(*state, "v", create);
    assert_error(try_open(*state, "v", create), SHOAL_ERR_EXISTS, "v");
    second = open_variable(*state, "v", NULL);
    assert_ptr_equal(view_of(first).data, view_of(second).data);
    assert_int_equal(view_of(second).dtype, SHOAL_FLOAT32);
    assert_int_equal(view_of(second).bytes, 16);
    shoal_variable_close(first);
    shoal_variable_close(second);
}

static void joining_checks_what_is_stated(void **state)
{
    assert_ok(try_open(*state, "v", OPTIONS(.dtype = SHOAL_INT32, .ndim = 2, .shape = {3, 4})));
    assert_ok(try_open(*state, "v", OPTIONS(.ndim = 2, .shape = {3, 4})));
    assert_ok(try_open(*state, "v", OPTIONS(.dtype = SHOAL_INT32)));
    assert_ok(try_open(*state, "v", OPTIONS(.ndim = 2, .shape = {SHOAL_ANY_SIZE, 4})));
    assert_error(try_open(*state, "v", OPTIONS(.ndim = 1, .shape = {12})), SHOAL_ERR_SHAPE,
                 "variable 'v' has shape [3, 4], but the caller asks for [12]");
    assert_error(try_open(*state, "v", OPTIONS(.ndim = 2, .shape = {SHOAL_ANY_SIZE, 5})),
                 SHOAL_ERR_SHAPE, "[?, 5]");
    assert_error(try_open(*state, "v", OPTIONS(.ndim = SHOAL_SCALAR)), SHOAL_ERR_SHAPE, "for []");
    assert_error(try_open(*state, "v", OPTIONS(.dtype = SHOAL_FLOAT16)), SHOAL_ERR_DTYPE,
                 "variable 'v' is int32, but the caller asks for float16");
    assert_status(try_open(*state, "v", OPTIONS(.dtype = SHOAL_INT8, .ndim = 1, .shape = {1})),
                  SHOAL_ERR_SHAPE);
}

static void another_kind_is_refused(void **state)
{
    shoal_workqueue *queue;

    assert_ok(shoal_workqueue_open(*state, "q", SHOAL_OPTIONS(workqueue, .count = 1), &queue));
    assert_error(try_open(*state, "q", OPTIONS(.ndim = 1, .shape = {1})), SHOAL_ERR_KIND, "q");
    shoal_workqueue_close(queue);
}

static int refuse(const shoal_shard *shard, void *context)
{
    (void)shard;
    return *(int *)context;
}

static void bad_options_create_nothing(void **state)
{
    const float two[2] = {1, 2};
    const struct {
        const shoal_variable_options *options;
        int status;
        const char *words;
    } cases[] = {
        {NULL, SHOAL_ERR_INVALID, "whole shape"},
        {OPTIONS(.ndim = 1, .shape = {SHOAL_ANY_SIZE}), SHOAL_ERR_INVALID, "whole shape"},
        {OPTIONS(.shape = {3}), SHOAL_ERR_INVALID, "without ndim"},
        {OPTIONS(.ndim = 9), SHOAL_ERR_INVALID, "ndim is 9"},
        {OPTIONS(.ndim = 1, .shape = {-2}), SHOAL_ERR_INVALID, "negative"},
        {OPTIONS(.dtype = 99), SHOAL_ERR_INVALID, "no dtype"},
        {OPTIONS(.mode = 7, .ndim = 1), SHOAL_ERR_INVALID, "mode"},
        {OPTIONS(.ndim = 1, .value_bytes = 4), SHOAL_ERR_INVALID, "without a value"},
        {OPTIONS(.value = two, .fill = refuse), SHOAL_ERR_INVALID, "not both"},
        {OPTIONS(.ndim = 1, .shape = {3}, .value = two, .value_bytes = 8), SHOAL_ERR_SHAPE,
         "float32 [3] takes 12 bytes, but the value has 8"},
        {OPTIONS(.ndim = 1, .fill = refuse, .context = &(int){SHOAL_ERR_SYSTEM}), SHOAL_ERR_SYSTEM,
         "initializer"},
        {OPTIONS(.ndim = 1, .fill = refuse, .context = &(int){1}), SHOAL_ERR_INVALID, "returned 1"},
        {OPTIONS(.ndim = 1, .shape = {1 << 28}), SHOAL_ERR_NO_MEMORY, "variable 'v'"},
        {OPTIONS(.ndim = 1, .placement = {SHOAL_PLACE_NODE, -1}), SHOAL_ERR_INVALID, "node"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_error(try_open(*state, "v", cases[i].options), cases[i].status, cases[i].words);
        assert_int_equal(stats_of(*state).objects, 0);
        assert_int_equal(stats_of(*state).tensors, 0);
    }
    assert_status(try_open(*state, NULL, NULL), SHOAL_ERR_INVALID);
    assert_status(try_open(NULL, "v", NULL), SHOAL_ERR_INVALID);
    assert_ok(try_open(*state, "v", OPTIONS(.ndim = 1, .shape = {3})));
}

static void zeros_are_zeros_even_in_reused_memory(void **state)
{
    static const uint8_t zeros[4096];
    shoal_variable *variable;

    assert_ok(shoal_tensor_release(patterned_tensor(*state, sizeof(zeros), 1)));
    variable = open_variable(
        *state, "v", OPTIONS(.ndim = 1, .shape = {1024}, .initializer.kind = SHOAL_INIT_ZEROS));
    assert_memory_equal(view_of(variable).data, zeros, sizeof(zeros));
    shoal_variable_close(variable);
}

static void only_the_creators_value_counts(void **state)
{
    shoal_variable_options options = *OPTIONS(.dtype = SHOAL_INT64, .ndim = SHOAL_SCALAR,
                                              .value = &(int64_t){7}, .value_bytes = 8);
    shoal_variable *variable;

    assert_ok(try_open(*state, "v", &options));
    options.value = &(int64_t){8};
    variable = open_variable(*state, "v", &options);
    assert_int_equal(view_of(variable).ndim, 0);
    assert_int_equal(*(int64_t *)view_of(variable).data, 7);
    shoal_variable_close(variable);
}

static void it_lies_on_the_node_that_was_asked_for(void **state)
{
    int wanted = shoal_numa_current_node(), node;
    shoal_variable *variable = open_variable(
        *state, "v",
        OPTIONS(.ndim = 1, .shape = {1 << 20}, .placement = {SHOAL_PLACE_NODE, wanted}));
    int rc = shoal_numa_node_of(view_of(variable).data, &node);

    shoal_variable_close(variable);
    if (rc)
        skip();
    else
        assert_int_equal(node, wanted);
}

struct race {
    turn_t start;
    turn_t runs;
    bool first_hangs;
};

static int count_up(const shoal_shard *shard, void *context)
{
    struct race *race = context;
    int32_t *values = shard->view.data;

    for (int i = 0; i < LENGTH; i++) {
        values[i] += i;
        if (i == LENGTH / 2 && !atomic_fetch_add(&race->runs, 1) && race->first_hangs)
            child_park();
    }
    return 0;
}

static shoal_variable *open_counted(shoal_domain *domain, struct race *race)
{
    shoal_variable *variable =
        open_variable(domain, "v",
                      OPTIONS(.dtype = SHOAL_INT32, .ndim = 1, .shape = {LENGTH}, .fill = count_up,
                              .context = race));
    const int32_t *values = view_of(variable).data;

    for (int i = LENGTH - 1; i >= 0; i--)
        assert_that(values[i] == i);
    return variable;
}

static void racer(void *argument)
{
    struct race *race = argument;
    shoal_domain *domain = join_test_domain();

    turn_await(&race->start, 1);
    open_counted(domain, race);
}

static void one_of_the_racers_initialises_it(void **state)
{
    struct race *race = shared_memory(sizeof(*race));
    pid_t racers[RACERS];

    for (int i = 0; i < RACERS; i++)
        racers[i] = child_start(racer, race);
    turn_pass(&race->start, 1);
    for (int i = 0; i < RACERS; i++)
        child_join(racers[i]);
    assert_ok(shoal_domain_recover(*state));
    shoal_variable_close(open_counted(*state, race));
    assert_int_equal(race->runs, 1);
}

static void another_starts_afresh_if_the_initialiser_is_killed(void **state)
{
    struct race *race = shared_memory(sizeof(*race));
    pid_t first, others[2];

    race->first_hangs = true;
    turn_pass(&race->start, 1);
    first = child_start(racer, race);
    turn_await(&race->runs, 1);
    for (int i = 0; i < 2; i++)
        others[i] = child_start(racer, race);
    usleep(50000);
    assert_int_equal(race->runs, 1);
    child_kill(first);
    for (int i = 0; i < 2; i++)
        child_join(others[i]);
    assert_int_equal(race->runs, 2);
    assert_ok(shoal_domain_recover(*state));
    assert_int_equal(stats_of(*state).tensors, 1);
}

static void impatient_racer(void *argument)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .timeout = SHOAL_MILLISECONDS(200)),
                                &domain));
    open_counted(domain, argument);
}

static void a_live_creator_is_waited_for_however_slow(void **state)
{
    struct race *race = shared_memory(sizeof(*race));
    pid_t first, second;

    race->first_hangs = true;
    turn_pass(&race->start, 1);
    first = child_start(racer, race);
    turn_await(&race->runs, 1);
    assert_error(try_open(*state, "v", OPTIONS(.timeout = SHOAL_MILLISECONDS(5))), SHOAL_TIMED_OUT,
                 "its creation");
    second = child_start(impatient_racer, race);
    usleep(500000);
    child_kill(first);
    child_join(second);
}

static void views_and_tensors_survive_deletion(void **state)
{
    const shoal_variable_options *options =
        OPTIONS(.ndim = 1, .shape = {1000}, .initializer.kind = SHOAL_INIT_ZEROS);
    shoal_variable *old = open_variable(*state, "v", options), *fresh;
    float *values = view_of(old).data;
    shoal_tensor tensor;

    values[999] = 5;
    assert_ok(shoal_domain_delete(*state, "v"));
    fresh = open_variable(*state, "v", options);
    assert_that(((float *)view_of(fresh).data)[999] == 0 && values[999] == 5);
    assert_ok(shoal_variable_tensor(old, &tensor));
    shoal_variable_close(old);
    assert_ptr_equal(shoal_tensor_data(tensor), values);
    assert_int_equal(stats_of(*state).tensors, 2);
    assert_ok(shoal_tensor_release(tensor));
    shoal_variable_close(fresh);
    assert_int_equal(stats_of(*state).tensors, 1);
    assert_ok(shoal_domain_delete(*state, "v"));
    assert_int_equal(stats_of(*state).tensors, 0);
}

struct heirloom {
    shoal_variable *variable;
    float *values;
};

static void heir(void *argument)
{
    struct heirloom *heirloom = argument;
    shoal_tensor_info view;

    assert_status(shoal_variable_view(heirloom->variable, &view), SHOAL_ERR_FORKED);
    shoal_variable_close(heirloom->variable);
    heirloom->values[1] = heirloom->values[0] + 1;
}

static void a_forked_child_writes_through_an_inherited_view(void **state)
{
    shoal_variable *variable = open_variable(*state, "v", OPTIONS(.ndim = 1, .shape = {2}));
    struct heirloom heirloom = {variable, view_of(variable).data};

    heirloom.values[0] = 41;
    child_join(child_start(heir, &heirloom));
    assert_that(heirloom.values[1] == 42);
    shoal_variable_close(variable);
}

static void churn(void *argument)
{
    shoal_domain *domain = join_test_domain();

    (void)argument;
    for (int i = 0; i < 3000; i++) {
        shoal_variable *variable = open_variable(domain, "v",
                                                 OPTIONS(.dtype = SHOAL_INT32, .ndim = SHOAL_SCALAR,
                                                         .value = &(int32_t){7}, .value_bytes = 4));
        int rc = i % 2 ? shoal_domain_delete(domain, "v") : 0;

        assert_that(!rc || rc == SHOAL_ERR_NOT_FOUND);
        assert_that(*(int32_t *)view_of(variable).data == 7);
        shoal_variable_close(variable);
    }
    shoal_domain_close(domain);
}

static void opening_never_fails_for_a_deletion_beside_it(void **state)
{
    pid_t children[3];

    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        children[i] = child_start(churn, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        child_join(children[i]);
    assert_int_equal(stats_of(*state).tensors, stats_of(*state).objects);
}

static void note_violation(const char *violation, void *context)
{
    *(bool *)context |= strstr(violation, "variable 'v' has lost its data") != NULL;
}

static void steal(const struct object *object, hold_ref ref, void *context)
{
    (void)context;
    hold_discard(object->heap, ref);
}

static void the_checker_notices_lost_data(void **state)
{
    struct object object;
    bool noticed = false;

    assert_ok(try_open(*state, "v", OPTIONS(.ndim = 1, .shape = {2})));
    assert_invariants(*state);
    assert_ok(object_open(*state, &variable_kind, "v", SHOAL_JOIN, &object));
    variable_kind.each_hold(&object, steal, NULL);
    object_close(&object);
    assert_status(shoal_domain_check(*state, note_violation, &noticed), SHOAL_ERR_CORRUPT);
    assert_true(noticed);
    assert_error(try_open(*state, "v", NULL), SHOAL_ERR_CORRUPT, "lost its data");
    assert_ok(shoal_domain_delete(*state, "v"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(modes_decide_between_creating_and_joining),
        domain_test(joining_checks_what_is_stated),
        domain_test(another_kind_is_refused),
        domain_test(bad_options_create_nothing),
        domain_test(zeros_are_zeros_even_in_reused_memory),
        domain_test(only_the_creators_value_counts),
        domain_test(it_lies_on_the_node_that_was_asked_for),
        domain_test(one_of_the_racers_initialises_it),
        domain_test(another_starts_afresh_if_the_initialiser_is_killed),
        domain_test(a_live_creator_is_waited_for_however_slow),
        domain_test(views_and_tensors_survive_deletion),
        domain_test(a_forked_child_writes_through_an_inherited_view),
        domain_test(opening_never_fails_for_a_deletion_beside_it),
        domain_test(the_checker_notices_lost_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
