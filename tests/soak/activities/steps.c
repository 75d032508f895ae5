/*
 * Workers take steps, save the next boundary and roll back, in a domain that they share for this
 * alone. A step writes its worker's slice of one variable, so wherever a save cut, and whoever was
 * killed, each slice that comes back must be whole.
 */
#include "tests/soak/item.h"

#define SLICE_BYTES (40 * KiB) /* all of them are enough to be shared out */
#define BRIEFLY (5 * MILLISECOND)
#define FOLDER sandbox_path("steps-saved")

/* What can come of others being killed or stopped, or of their saves and restores. */
#define MAY_BE_UPSET                                                            \
    (MAY_WAIT | MAY_ALLOCATE | MAY(SHOAL_ERR_TORN) | MAY(SHOAL_ERR_PEER_DIED) | \
     MAY(SHOAL_ERR_DEADLINE) | MAY(SHOAL_ERR_BUSY) | MAY(SHOAL_CANCELLED))

struct store {
    shoal_domain *domain;
    shoal_variable *variable;
    char *slices;
};

static struct store store;

static void store_close(struct store *which)
{
    CALL_VOID(shoal_variable_close(which->variable));
    CALL_VOID(shoal_domain_close(which->domain));
    *which = (struct store){0};
}

static int fill(const shoal_shard *shard, void *context)
{
    (void)context;
    for (size_t i = 0; i < MAX_WORKERS; i++)
        payload_write((char *)shard->view.data + i * SLICE_BYTES, SLICE_BYTES, item_mint());
    return 0;
}

static bool store_open(struct store *which, const char *name)
{
    const shoal_variable_options *options =
        SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 2,
                      .shape = {MAX_WORKERS, SLICE_BYTES}, .fill = fill, .timeout = BRIEFLY);
    shoal_tensor_info view;

    if (CALL(shoal_domain_open(name,
                               SHOAL_OPTIONS(domain, .capacity = 64 * MiB, .timeout = BRIEFLY),
                               &which->domain),
             MAY_WAIT) ||
        CALL(shoal_variable_open(which->domain, "slices", options, &which->variable),
             MAY_WAIT | MAY_ALLOCATE) ||
        CALL(shoal_variable_view(which->variable, &view), 0)) {
        store_close(which);
        return false;
    }
    which->slices = view.data;
    return true;
}

static int roll_back(const struct store *which)
{
    return CALL(shoal_checkpoint_restore(
                    which->domain, FOLDER, SHOAL_NEWEST,
                    SHOAL_OPTIONS(restore, .roll_back = true, .timeout = BRIEFLY), NULL),
                MAY_BE_UPSET | MAY(SHOAL_ERR_NOT_FOUND));
}

/* It withdraws after a while, so that a stopped worker seldom holds the others up. */
static bool train(void)
{
    static uint64_t number;
    bool stepped = false;

    do {
        if (CALL(shoal_step_begin(store.domain, ++number, NULL, draw_timeout()), MAY_BE_UPSET))
            break;
        payload_write(store.slices + self.index * SLICE_BYTES, SLICE_BYTES, item_mint());
        stepped = !CALL(shoal_step_end(store.domain), 0);
    } while (!one_in(4));
    if (one_in(2))
        CALL(shoal_step_withdraw(store.domain), 0);
    return stepped;
}

static bool save(void)
{
    bool in_place = one_in(4);
    int rc = CALL(shoal_save_start(store.domain, FOLDER, SHOAL_NEXT_BOUNDARY,
                                   SHOAL_OPTIONS(save, .keep = 1, .remove_later = true,
                                                 .in_place = in_place, .keep_in_memory = !in_place,
                                                 .skip_if_busy = true, .timeout = BRIEFLY),
                                   NULL),
                  MAY_BE_UPSET);

    return !(rc == SHOAL_ERR_TORN ? roll_back(&store) : rc);
}

static bool read_back(void)
{
    struct store own = {0};
    bool restored = store_open(&own, NULL) && !roll_back(&own);

    for (size_t i = 0; restored && i < MAX_WORKERS; i++)
        payload_read(own.slices + i * SLICE_BYTES, SLICE_BYTES, "a slice of a checkpoint");
    store_close(&own);
    return restored;
}

static bool step(void)
{
    if (!store.domain && !store_open(&store, "steps"))
        return false;
    if (!one_in(32))
        return train();
    if (!one_in(4))
        return save();
    return one_in(2) ? read_back() : !roll_back(&store);
}

static void rest(void)
{
    store_close(&store);
}

static void audit(void)
{
    read_back();
}

const struct activity step_activity = {
    .name = "steps", .weight = 1, .step = step, .rest = rest, .audit = audit};
