/* The cases follow those of DeepRec's and TensorFlow's variable scopes. */
#include "tests/ipc/store/variables.h"

#define SCOPE(...) SHOAL_OPTIONS(scope, __VA_ARGS__)

static shoal_scope_stack *stack;

static void start_stack(void)
{
    shoal_scope_stack_close(stack);
    assert_ok(shoal_scope_stack_create(&stack));
}

static shoal_scope *enter(const shoal_scope_options *options)
{
    shoal_scope *scope = NULL;

    assert_ok(shoal_scope_enter(stack, options, &scope));
    return scope;
}

static void leave(void)
{
    assert_ok(shoal_scope_leave(stack, shoal_scope_current(stack)));
}

/* Enters, saves and leaves. */
static shoal_scope visit(const shoal_scope_options *options)
{
    shoal_scope saved = *enter(options);

    leave();
    return saved;
}

static int get(shoal_domain *domain, const char *name)
{
    return try_open(domain, name,
                    OPTIONS(.scope = shoal_scope_current(stack), .ndim = 1, .shape = {1}));
}

static void assert_next_layer(const char *name)
{
    shoal_scope layer = visit(SCOPE(.default_name = "layer"));

    assert_string_equal(layer.name, name);
}

static void names_nest_and_modes_decide(void **state)
{
    start_stack();
    enter(SCOPE(.name = "foo"));
    enter(SCOPE(.name = "bar"));
    assert_ok(get(*state, "v"));
    assert_ok(try_open(*state, "foo/bar/v", OPTIONS(.mode = SHOAL_JOIN)));
    assert_error(get(*state, "v"), SHOAL_ERR_EXISTS, "foo/bar/v");
    assert_ok(
        try_open(*state, "v", OPTIONS(.scope = shoal_scope_current(stack), .mode = SHOAL_JOIN)));
    shoal_scope_current(stack)->mode = SHOAL_JOIN;
    assert_ok(get(*state, "v"));
    assert_error(get(*state, "w"), SHOAL_ERR_NOT_FOUND, "foo/bar/w");
    leave();
    enter(SCOPE(.name = "bar", .reuse = SHOAL_REUSE_AUTO));
    assert_ok(get(*state, "w"));
    assert_ok(get(*state, "w"));
    assert_int_equal(stats_of(*state).objects, 2);
}

static void reuse_is_inherited_and_creating_cannot_be_regained(void **state)
{
    (void)state;
    start_stack();
    assert_int_equal(enter(SCOPE(.name = "a"))->mode, SHOAL_CREATE);
    assert_int_equal(enter(SCOPE(.name = "b", .reuse = SHOAL_REUSE))->mode, SHOAL_JOIN);
    assert_int_equal(enter(SCOPE(.name = "c"))->mode, SHOAL_JOIN);
    assert_int_equal(enter(SCOPE(.name = "d", .reuse = SHOAL_REUSE_AUTO))->mode,
                     SHOAL_CREATE_OR_JOIN);
    assert_int_equal(enter(SCOPE(.name = ""))->mode, SHOAL_CREATE_OR_JOIN);
    assert_string_equal(shoal_scope_current(stack)->name, "a/b/c/d");
}

static void a_saved_scope_ignores_where_it_is_entered(void **state)
{
    shoal_scope tower;

    start_stack();
    enter(SCOPE(.name = "root"));
    enter(SCOPE(.name = "towerA"));
    assert_ok(get(*state, "v"));
    tower = *shoal_scope_current(stack);
    leave();
    enter(SCOPE(.name = "foo", .dtype = SHOAL_INT8, .reuse = SHOAL_REUSE_AUTO));
    enter(SCOPE(.name = "bar"));
    assert_int_equal(visit(SCOPE(.saved = &tower)).mode, SHOAL_CREATE);
    assert_int_equal(enter(SCOPE(.saved = &tower, .reuse = SHOAL_REUSE))->dtype, 0);
    assert_ok(get(*state, "v"));
    assert_error(get(*state, "w"), SHOAL_ERR_NOT_FOUND, "'root/towerA/w'");
    leave();
    assert_string_equal(shoal_scope_current(stack)->name, "root/foo/bar");
}

static void default_names_count_up_and_come_free(void **state)
{
    shoal_scope *s;

    (void)state;
    start_stack();
    enter(SCOPE(.name = "s"));
    assert_next_layer("s/layer");
    assert_next_layer("s/layer_1");
    assert_next_layer("s/layer_2");
    leave();
    s = enter(SCOPE(.name = "s"));
    assert_next_layer("s/layer");
    visit(SCOPE(.name = "layer_1"));
    enter(SCOPE(.saved = s));
    assert_next_layer("s/layer_2");
    assert_next_layer("s/layer_3");
    leave();
    assert_next_layer("s/layer_2");
    leave();
    assert_string_equal(enter(SCOPE(.default_name = "s"))->name, "s_1");
    assert_string_equal(enter(SCOPE(.name = "\xff", .default_name = "unused"))->name, "s_1/\xff");
    assert_next_layer("s_1/\xff/layer");
    assert_next_layer("s_1/\xff/layer_1");
}

static void defaults_are_inherited_and_count_only_when_creating(void **state)
{
    shoal_variable *variable;
    shoal_scope *scope;

    start_stack();
    enter(SCOPE(.name = "a", .dtype = SHOAL_INT32,
                .initializer = INIT(CONSTANT, .value = 3, .seed = 9)));
    scope = enter(
        SCOPE(.name = "b", .partitioner = CUT(FIXED, .shards = 2), .reuse = SHOAL_REUSE_AUTO));
    variable = open_variable(*state, "v", OPTIONS(.scope = scope, .ndim = 1, .shape = {4}));
    assert_int_equal(info_of(variable).shards, 2);
    assert_memory_equal(contents_of(variable), ((int32_t[]){3, 3, 3, 3}), 16);
    shoal_variable_close(variable);

    variable = open_variable(*state, "w",
                             OPTIONS(.scope = scope, .dtype = SHOAL_FLOAT32, .ndim = 1,
                                     .shape = {2}, .partitioner = CUT(NONE),
                                     .value = (float[]){1, 2}, .value_bytes = 8));
    assert_that(((float *)view_of(variable).data)[1] == 2);
    shoal_variable_close(variable);
    assert_ok(try_open(*state, "w", OPTIONS(.scope = scope)));
    assert_int_equal(visit(SCOPE(.name = "c", .initializer = INIT(NORMAL))).initializer.seed, 9);
}

static void misuse_is_refused_and_changes_nothing(void **state)
{
    char long_name[SHOAL_MAX_NAME] = "";
    shoal_scope *outer, *scope;

    start_stack();
    assert_error(shoal_scope_leave(stack, shoal_scope_current(stack)), SHOAL_ERR_INVALID, "root");
    outer = enter(SCOPE(.name = "outer"));
    enter(SCOPE(.name = "inner"));
    memset(long_name, 'x', sizeof(long_name) - 1);
    assert_error(shoal_scope_leave(stack, outer), SHOAL_ERR_INVALID,
                 "'outer/inner' is the innermost");
    assert_error(shoal_scope_enter(stack, NULL, &scope), SHOAL_ERR_INVALID, "needs a name");
    assert_error(shoal_scope_enter(stack, SCOPE(.default_name = "d", .reuse = SHOAL_REUSE), &scope),
                 SHOAL_ERR_INVALID, "nothing to reuse");
    assert_error(shoal_scope_enter(stack, SCOPE(.name = "n", .reuse = 9), &scope),
                 SHOAL_ERR_INVALID, "shoal_reuse");
    assert_error(shoal_scope_enter(stack, SCOPE(.name = "n", .dtype = 99), &scope),
                 SHOAL_ERR_INVALID, "dtype");
    assert_error(shoal_scope_enter(stack, SCOPE(.name = long_name), &scope), SHOAL_ERR_LIMIT,
                 "255");
    assert_error(get(*state, long_name), SHOAL_ERR_LIMIT, "255");
    assert_error(get(*state, ""), SHOAL_ERR_INVALID, "needs a name");
    assert_string_equal(shoal_scope_current(stack)->name, "outer/inner");
}

static void add_up(const shoal_variable_info *info, void *context)
{
    *(uint64_t *)context += info->trainable ? info->elements : 1000 * info->elements;
}

static uint64_t listed(shoal_domain *domain, const char *scope)
{
    uint64_t sum = 0;

    assert_ok(shoal_variable_list(domain, scope, add_up, &sum));
    return sum;
}

static void variables_are_listed_by_scope(void **state)
{
    const shoal_scope a = {.name = "a"};

    assert_ok(try_open(*state, "v", OPTIONS(.scope = &a, .ndim = 1, .shape = {1})));
    assert_ok(try_open(*state, "b/v",
                       OPTIONS(.scope = &a, .ndim = 1, .shape = {2}, .not_trainable = true)));
    assert_ok(try_open(*state, "ab/v",
                       OPTIONS(.ndim = 1, .shape = {4}, .partitioner = CUT(FIXED, .shards = 2))));
    assert_int_equal(listed(*state, NULL), 2005);
    assert_int_equal(listed(*state, "a"), 2001);
    assert_ok(shoal_domain_delete(*state, "a/b/v"));
    assert_int_equal(listed(*state, ""), 5);
    assert_int_equal(listed(*state, "a/b"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(names_nest_and_modes_decide),
        sandbox_test(reuse_is_inherited_and_creating_cannot_be_regained),
        domain_test(a_saved_scope_ignores_where_it_is_entered),
        sandbox_test(default_names_count_up_and_come_free),
        domain_test(defaults_are_inherited_and_count_only_when_creating),
        domain_test(misuse_is_refused_and_changes_nothing),
        domain_test(variables_are_listed_by_scope),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
