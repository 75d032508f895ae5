/* Creating, joining and deleting a variable, while the survivor does the same. */
#include "tests/crash/props.h"

#define NAME "weights"
#define SUBJECT 7

static shoal_variable *handle;
static int status;

static int initialize(const shoal_shard *shard, void *context)
{
    (void)context;
    stamp(shard->view.data, shard->view.bytes, SUBJECT);
    return 0;
}

static int open_as(struct trial *trial, shoal_open_mode mode)
{
    return shoal_variable_open(trial->domain, NAME,
                               SHOAL_OPTIONS(variable, .mode = mode, .timeout = CRASH_TIMEOUT,
                                             .dtype = SHOAL_UINT8, .ndim = 1, .shape = {SMALL},
                                             .fill = initialize),
                               &handle);
}

static void let_go(void)
{
    shoal_tensor_info view;

    if (!handle)
        return;
    assert_ok(shoal_variable_view(handle, &view));
    assert_that(read_stamp(view.data, view.bytes) == SUBJECT);
    shoal_variable_close(handle);
    handle = NULL;
}

static void create_first(struct trial *trial)
{
    squatters_warm(trial);
    assert_ok(open_as(trial, SHOAL_CREATE));
    let_go();
}

static void keep_open(struct trial *trial)
{
    assert_ok(open_as(trial, SHOAL_JOIN));
}

static void open_either(struct trial *trial)
{
    status = open_as(trial, SHOAL_CREATE_OR_JOIN);
}

static void delete_it(struct trial *trial)
{
    status = shoal_domain_delete(trial->domain, NAME);
}

static void finish(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
    let_go();
}

static void race_to_create(struct trial *trial)
{
    crash_got_lock(trial, open_as(trial, SHOAL_CREATE_OR_JOIN));
    squatters_move_in(trial);
}

static void delete_meanwhile(struct trial *trial)
{
    crash_got_lock(trial, shoal_domain_delete(trial->domain, NAME));
    squatters_move_in(trial);
}

/* 1 if the variable exists. Whichever handle is open must still see the value. */
static int exists(struct trial *trial)
{
    int rc;

    squatters_move_in(trial);
    let_go();
    rc = open_as(trial, SHOAL_JOIN);
    if (rc != SHOAL_ERR_NOT_FOUND)
        assert_ok(rc);
    let_go();
    assert_ok(open_as(trial, SHOAL_CREATE_OR_JOIN));
    let_go();
    assert_ok(shoal_domain_delete(trial->domain, NAME));
    squatters_move_out(trial);
    return !rc;
}

static int still_exists(struct trial *trial)
{
    assert_that(exists(trial));
    return 0;
}

static int is_gone(struct trial *trial)
{
    return !exists(trial);
}

CRASH_CASES
{
    const struct crash_script opener = {.operate = open_either, .finish = finish};
    const struct crash_script deleter = {.operate = delete_it, .finish = finish};

    crash_add(&(struct crash_case){.set_up = squatters_warm,
                                   .victim = opener,
                                   .meanwhile = race_to_create,
                                   .verdict = exists},
              "variable/create");
    crash_add(&(struct crash_case){.set_up = create_first,
                                   .victim = opener,
                                   .meanwhile = race_to_create,
                                   .verdict = still_exists,
                                   .no_outcome = true},
              "variable/join");
    crash_add(&(struct crash_case){.set_up = create_first,
                                   .victim = opener,
                                   .meanwhile = delete_meanwhile,
                                   .verdict = exists,
                                   .no_outcome = true},
              "variable/join-while-deleted");
    crash_add(&(struct crash_case){.set_up = create_first,
                                   .victim = deleter,
                                   .meanwhile = squatters_move_in,
                                   .verdict = is_gone},
              "variable/delete");
    crash_add(&(struct crash_case){.set_up = create_first,
                                   .victim = deleter,
                                   .stage = keep_open,
                                   .meanwhile = squatters_move_in,
                                   .verdict = is_gone},
              "variable/delete-while-open");
}
