/* Forming a group and leaving it, and its collectives. The survivor is rank 0, the victim rank 1.
 */
#include "tests/crash/crash.h"

/* The shortest message that two ranks take piece by piece. */
#define LONG_COUNT (32 * KiB / sizeof(float) + 1)

struct collective {
    const char *name;
    size_t count; /* 0 for a barrier */
    enum {
        PRIVATE,
        IN_ARENA,
        AS_TENSOR
    } buffer;
    bool second_half; /* the victim has made the call once already, and timed out */
};

static const struct collective barrier = {.name = "barrier"};

static shoal_group *group;
static int status = SHOAL_TIMED_OUT;
static shoal_tensor tensor;
static float private_values[LONG_COUNT], *values = private_values;

static int rank_of(const struct trial *trial)
{
    return trial->role != SURVIVOR;
}

static int try_open(struct trial *trial)
{
    return shoal_group_open(trial->domain, "group", rank_of(trial), 2, NULL, &group);
}

static void open_group(struct trial *trial)
{
    assert_ok(try_open(trial));
}

static void close_group(struct trial *trial)
{
    (void)trial;
    shoal_group_close(group);
    group = NULL;
}

static void get_ready(struct trial *trial)
{
    const struct collective *call = trial->variant;

    open_group(trial);
    if (call->buffer != PRIVATE) {
        assert_ok(shoal_tensor_alloc(trial->domain, SHOAL_FLOAT32, 1, &(int64_t){LONG_COUNT}, NULL,
                                     &tensor));
        values = shoal_tensor_data(tensor);
    }
    for (size_t i = 0; i < call->count; i++)
        values[i] = (float)(i << rank_of(trial));
}

/* Takes the call as far as it will go. */
static void advance(struct trial *trial)
{
    const struct collective *call = trial->variant;

    if (status != SHOAL_TIMED_OUT)
        return;
    if (call->buffer == AS_TENSOR)
        status = shoal_group_allreduce_tensor(group, tensor, SHOAL_SUM, 0);
    else
        status = call->count ? shoal_group_allreduce(group, values, call->count, SHOAL_FLOAT32,
                                                     SHOAL_SUM, 0, values)
                             : shoal_group_barrier(group, 0);
}

static void begin(struct trial *trial)
{
    get_ready(trial);
    advance(trial);
}

static void conclude(struct trial *trial)
{
    const struct collective *call = trial->variant;

    advance(trial);
    for (size_t i = 0; i < call->count && status == SHOAL_OK; i++)
        assert_that(values[i] == (float)(3 * i));
    if (status == SHOAL_ERR_PEER_DIED && (trial->mode != CRASH_STOP || call->buffer == AS_TENSOR))
        assert_error(shoal_group_barrier(group, 0), SHOAL_ERR_PEER_DIED, "rank 1");
    else if (status != SHOAL_OK)
        assert_status(status, SHOAL_TIMED_OUT);
    assert_ok(shoal_tensor_release(tensor));
    /* An unfinished call may hold the other rank's tensor. */
    if (call->buffer == AS_TENSOR)
        close_group(trial);
}

/* Whatever has happened, the name serves for a new group. */
static void form_again(struct trial *trial)
{
    shoal_group *other;

    close_group(trial);
    open_group(trial);
    assert_ok(shoal_group_open(trial->domain, "group", 1, 2, NULL, &other));
    assert_status(shoal_group_barrier(group, 0), SHOAL_TIMED_OUT);
    assert_ok(shoal_group_barrier(other, 0));
    assert_ok(shoal_group_barrier(group, 0));
    shoal_group_close(other);
    close_group(trial);
}

static int judge_call(struct trial *trial)
{
    conclude(trial);
    assert_that(status != SHOAL_TIMED_OUT || trial->mode == CRASH_STOP);
    return status == SHOAL_OK;
}

static void open_if_possible(struct trial *trial)
{
    if (!group)
        crash_got_lock(trial, try_open(trial));
}

/* A victim that lives is met at a barrier. One that had joined and died is reported. */
static int judge_forming(struct trial *trial)
{
    if (!group)
        open_group(trial);
    conclude(trial);
    assert_that((status == SHOAL_OK) == (trial->mode == CRASH_STOP));
    return status != SHOAL_TIMED_OUT;
}

/* The size that a dead rank asked for binds nobody. */
static int judge_shrinking(struct trial *trial)
{
    int rc = shoal_group_open(trial->domain, "group", 0, 1, NULL, &group);

    assert_status(rc, trial->mode == CRASH_STOP ? SHOAL_ERR_MISMATCH : SHOAL_OK);
    if (rc)
        open_group(trial);
    return 0;
}

static void lose_a_rank(struct trial *trial)
{
    crash_dismiss(crash_invite(trial, open_group, NULL));
}

static int judge_leaving(struct trial *trial)
{
    shoal_group_info info = {.size = sizeof(info)};

    assert_error(shoal_group_barrier(group, 0), SHOAL_ERR_PEER_DIED, "rank 1");
    assert_ok(shoal_group_describe(group, &info));
    assert_that(info.lost_rank == 1);
    (void)trial;
    return 0;
}

static void add_forming(const char *name, crash_hook *set_up)
{
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {NULL, open_group, advance},
                                   .meanwhile = open_if_possible,
                                   .verdict = judge_forming,
                                   .clean_up = form_again,
                                   .no_outcome = set_up != open_group,
                                   .variant = &barrier},
              "collective/%s", name);
}

/* Nobody runs beside the victim, so a call of more than two rounds is swept in two halves. */
static void add_call(const struct collective *call)
{
    crash_add(
        &(struct crash_case){.set_up = begin,
                             .victim = {call->second_half ? begin : get_ready, advance, conclude},
                             .stage = advance,
                             .meanwhile = advance,
                             .verdict = judge_call,
                             .clean_up = form_again,
                             .no_outcome = call->buffer != PRIVATE && !call->second_half,
                             .variant = call},
        "collective/%s", call->name);
}

CRASH_CASES
{
    static const struct collective allreduces[] = {
        {"allreduce-line", 3, PRIVATE, false},
        {"allreduce-small", 100, PRIVATE, false},
        {"allreduce-staged", LONG_COUNT, PRIVATE, false},
        {"allreduce-direct-start", LONG_COUNT, IN_ARENA, false},
        {"allreduce-direct-end", LONG_COUNT, IN_ARENA, true},
        {"allreduce-tensor-start", LONG_COUNT, AS_TENSOR, false},
        {"allreduce-tensor-end", LONG_COUNT, AS_TENSOR, true},
    };

    add_forming("create", NULL);
    add_forming("join", open_group);
    add_forming("replace", lose_a_rank);
    crash_add(&(struct crash_case){.victim = {NULL, open_group, NULL},
                                   .verdict = judge_shrinking,
                                   .clean_up = form_again,
                                   .no_outcome = true},
              "collective/shrink");
    crash_add(&(struct crash_case){.set_up = open_group,
                                   .victim = {open_group, close_group, NULL},
                                   .verdict = judge_leaving,
                                   .clean_up = form_again,
                                   .no_outcome = true},
              "collective/close");
    add_call(&barrier);
    for (size_t i = 0; i < ARRAY_SIZE(allreduces); i++)
        add_call(&allreduces[i]);
}
