/*
 * A partitioned variable with an atomic optimizer and published versions. Every update adds one to
 * each element, so only a kill inside one can make elements differ, and then by one.
 */
#include <inttypes.h>

#include "tests/soak/soak.h"

#define NAME "model"
#define ROWS 24
#define WIDTH 40
#define LENGTH (ROWS * WIDTH)

/* Of this round. An update that is begun and not done was cut short, or is under way. */
static struct books {
    _Atomic uint64_t begun, done, published;
} * books;

static shoal_variable *model;

static bool open_model(void)
{
    const shoal_variable_options *options = SHOAL_OPTIONS(
        variable, .ndim = 2, .shape = {ROWS, WIDTH}, .initializer.kind = SHOAL_INIT_ZEROS,
        .not_saved = true, .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 5},
        .optimizer = {
            .kind = SHOAL_MOMENTUM, .momentum = SHOAL_ZERO, .learning_rate = 1, .atomic = true});

    return model || !CALL(shoal_variable_open(self.domain, NAME, options, &model), MAY_ALLOCATE);
}

static bool update(void)
{
    float gradients[LENGTH];
    int64_t ids[ROWS];
    int rc;

    for (int i = 0; i < LENGTH; i++)
        gradients[i] = -1;
    for (int i = 0; i < ROWS; i++)
        ids[i] = ROWS - 1 - i;
    books->begun++;
    rc = CALL(one_in(2) ? shoal_variable_apply(model, gradients, LENGTH, 0)
                        : shoal_variable_apply_rows(model, ids, ROWS, gradients, 0),
              MAY_WAIT);
    if (rc)
        books->begun--;
    else
        books->done++;
    return !rc;
}

static bool publish(void)
{
    uint64_t version, known = books->published;

    if (CALL(shoal_variable_publish(model, &version), MAY_ALLOCATE | MAY_WAIT))
        return false;
    if (version <= known)
        found(DUPLICATED, 1, "version %" PRIu64 " came after %" PRIu64, version, known);
    books->published = version;
    return true;
}

static void check_values(const float *values, uint64_t at_least)
{
    const uint64_t done = books->done, begun = books->begun;
    float least = values[0], most = values[0];

    for (int i = 1; i < LENGTH; i++) {
        least = values[i] < least ? values[i] : least;
        most = values[i] > most ? values[i] : most;
    }
    if (least < (float)at_least || most > (float)begun || most - least > (float)(begun - done))
        found(CORRUPTED, 1, "the model has %g to %g after %" PRIu64 " whole updates of %" PRIu64,
              least, most, done, begun);
}

static bool follow(void)
{
    uint64_t version, known = books->published;
    shoal_tensor tensor;

    if (CALL(shoal_variable_latest(model, 0, 0, &tensor, &version),
             MAY_ALLOCATE | (known ? 0 : MAY(SHOAL_EMPTY))))
        return false;
    if (version < known)
        found(LOST, 1, "the latest version is %" PRIu64 ", not %" PRIu64, version, known);
    check_values(shoal_tensor_data(tensor), 0);
    CALL(shoal_tensor_release(tensor), 0);
    return true;
}

static void setup(void)
{
    books = shared_memory(sizeof(*books));
}

static bool step(void)
{
    return open_model() && (one_in(2) ? update() : one_in(2) ? publish() : follow());
}

static void rest(void)
{
    CALL_VOID(shoal_variable_close(model));
    model = NULL;
}

static void audit(void)
{
    float values[LENGTH];

    assert_that(open_model());
    if (!CALL(shoal_variable_read(model, 0, LENGTH, values), 0))
        check_values(values, books->done);
    delete_object(NAME);
    books->begun = books->done = books->published = 0;
}

const struct activity model_activity = {"models", 2, setup, step, rest, audit, NULL};
