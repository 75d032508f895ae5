/* Beginning and ending a step, and passing the gate, while the survivor wants to save. */
#include "tests/crash/props.h"

static shoal_variable *variable;
static int status;

static void open_variable(struct trial *trial)
{
    assert_ok(shoal_variable_open(
        trial->domain, "w",
        SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {SMALL}), &variable));
}

static void begin(struct trial *trial)
{
    status = shoal_step_begin(trial->domain, 1, NULL, 0);
}

static void end(struct trial *trial)
{
    status = shoal_step_end(trial->domain);
}

static void withdraw(struct trial *trial)
{
    status = shoal_step_withdraw(trial->domain);
}

static void write_outside_a_step(struct trial *trial)
{
    static const uint8_t ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};

    (void)trial;
    status = shoal_variable_write(variable, 0, sizeof(ones), ones);
}

static void finish(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
}

/* So that a victim which was only stopped leaves what a dead one would. */
static void give_up(struct trial *trial)
{
    assert_ok(status);
    assert_ok(shoal_step_withdraw(trial->domain));
}

static int save(struct trial *trial, uint64_t timeout)
{
    return shoal_checkpoint_save(trial->domain, NULL, SHOAL_NEXT_BOUNDARY,
                                 SHOAL_OPTIONS(save, .timeout = timeout), NULL);
}

/* Only a stopped victim can make it wait, and is then named. */
static void try_to_save(struct trial *trial)
{
    int rc = save(trial, trial->mode == CRASH_STOP ? CRASH_TIMEOUT : PATIENCE);

    if (rc == SHOAL_ERR_DEADLINE)
        assert_that(!crash_got_lock(trial, SHOAL_TIMED_OUT));
    else
        assert_that(!rc || rc == SHOAL_ERR_TORN);
}

static int is_torn(struct trial *trial)
{
    shoal_step_stats stats = {.size = sizeof(stats)};

    assert_ok(shoal_step_stat(trial->domain, &stats));
    assert_status(save(trial, PATIENCE), stats.torn ? SHOAL_ERR_TORN : SHOAL_OK);
    assert_ok(shoal_step_accept_torn(trial->domain));
    assert_ok(save(trial, PATIENCE));
    assert_ok(shoal_save_trim(trial->domain));
    return stats.torn;
}

static int is_whole(struct trial *trial)
{
    return !is_torn(trial);
}

static int stays_torn(struct trial *trial)
{
    assert_that(is_torn(trial));
    return 0;
}

static void close_variable(struct trial *trial)
{
    assert_ok(status);
    (void)trial;
    shoal_variable_close(variable);
}

static int stays_whole(struct trial *trial)
{
    assert_that(is_whole(trial));
    assert_ok(shoal_domain_delete(trial->domain, "w"));
    return 0;
}

CRASH_CASES
{
    crash_add(&(struct crash_case){.victim = {NULL, begin, give_up},
                                   .meanwhile = try_to_save,
                                   .verdict = is_torn},
              "step/begin");
    crash_add(&(struct crash_case){.victim = {begin, end, finish},
                                   .meanwhile = try_to_save,
                                   .verdict = is_whole},
              "step/end");
    crash_add(&(struct crash_case){.victim = {begin, withdraw, finish},
                                   .meanwhile = try_to_save,
                                   .verdict = stays_torn,
                                   .no_outcome = true},
              "step/give-up");
    crash_add(&(struct crash_case){.victim = {open_variable, write_outside_a_step, close_variable},
                                   .meanwhile = try_to_save,
                                   .verdict = stays_whole,
                                   .no_outcome = true},
              "step/store-call");
}
