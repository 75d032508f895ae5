/*
 * Variables that are created, joined and deleted at once, which must never be seen half
 * initialised, and one that lasts, in which each seat counts its steps.
 */
#include <inttypes.h>

#include "tests/soak/item.h"

#define COUNTERS "counters"

static const char *const names[] = {"variable-a", "variable-b"};

static _Atomic uint64_t *books; /* each seat's count, which a kill can leave one behind */
static shoal_variable *counters;

static int initialize(const shoal_shard *shard, void *context)
{
    payload_write(shard->view.data, shard->view.bytes, *(uint64_t *)context);
    return one_in(8) ? SHOAL_ERR_INVALID : 0;
}

/* The variable's tensor must outlive the handle, and perhaps the name. */
static void check_contents(shoal_variable *variable, const char *name)
{
    shoal_tensor_info view;
    shoal_tensor tensor;
    uint64_t item;

    if (CALL(shoal_variable_view(variable, &view), 0) ||
        CALL(shoal_variable_tensor(variable, &tensor), 0))
        return;
    item = payload_read(view.data, view.bytes, name);
    CALL_VOID(shoal_variable_close(variable));
    if (one_in(4))
        delete_object(name);
    if (item_from_tensor(tensor, name) != item)
        found(CORRUPTED, 1, "%s changed while its tensor was held", name);
    CALL(shoal_tensor_release(tensor), 0);
}

static bool visit(const char *name)
{
    uint64_t item = item_mint();
    const shoal_variable_options *to_create = SHOAL_OPTIONS(
        variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {(int64_t)item_tensor_bytes(item)},
        .fill = initialize, .context = &item);
    const shoal_variable_options *to_join = SHOAL_OPTIONS(variable, .mode = SHOAL_JOIN);
    shoal_variable *variable;
    int rc = CALL(shoal_variable_open(self.domain, name, to_create, &variable),
                  MAY_ALLOCATE | MAY(SHOAL_ERR_SHAPE) | MAY(SHOAL_ERR_INVALID));

    if (rc == SHOAL_ERR_SHAPE)
        rc = CALL(shoal_variable_open(self.domain, name, to_join, &variable),
                  MAY_ALLOCATE | MAY(SHOAL_ERR_NOT_FOUND));
    if (!rc)
        check_contents(variable, name);
    return !rc;
}

static uint64_t *open_counters(void)
{
    const shoal_variable_options *options =
        SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT64, .ndim = 1, .shape = {MAX_WORKERS});
    shoal_tensor_info view;

    if (!counters &&
        CALL(shoal_variable_open(self.domain, COUNTERS, options, &counters), MAY_ALLOCATE))
        return NULL;
    return CALL(shoal_variable_view(counters, &view), 0) ? NULL : view.data;
}

static void check_counter(const uint64_t *counts, uint32_t seat)
{
    if (counts[seat] - books[seat] > 1)
        found(CORRUPTED, 1, "seat %u counted to %" PRIu64 ", and its counter says %" PRIu64, seat,
              load_relaxed(&books[seat]), counts[seat]);
    books[seat] = counts[seat];
}

static void setup(void)
{
    books = shared_memory(MAX_WORKERS * sizeof(*books));
    ledger->lasting_bytes += MAX_WORKERS * sizeof(uint64_t);
}

static bool step(void)
{
    uint64_t *counts;

    if (!one_in(4))
        return visit(names[draw(ARRAY_SIZE(names))]);
    if ((counts = open_counters())) {
        check_counter(counts, self.index);
        counts[self.index]++;
        books[self.index]++;
    }
    return false;
}

static void rest(void)
{
    CALL_VOID(shoal_variable_close(counters));
    counters = NULL;
}

static void audit(void)
{
    uint64_t *counts = open_counters();

    assert_that(counts);
    for (uint32_t seat = 0; seat < ledger->workers; seat++)
        check_counter(counts, seat);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        delete_object(names[i]);
}

static void remove_counters(void)
{
    delete_object(COUNTERS);
}

const struct activity variable_activity = {"variables", 2,     setup,          step,
                                           rest,        audit, remove_counters};
