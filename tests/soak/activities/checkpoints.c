/*
 * Saves and restores in one directory, from which a whole checkpoint must always be had once there
 * has been one. Each is of a domain of its own, since a restore would void everyone's leases.
 */
#include "tests/soak/item.h"

#define STATE_BYTES (300 * KiB)

static _Atomic bool *ever_saved;

static void setup(void)
{
    ever_saved = shared_memory(sizeof(*ever_saved));
}

static bool save(shoal_domain *domain, const shoal_tensor_info *state)
{
    const shoal_save_options *options = SHOAL_OPTIONS(save, .keep = 2, .timeout = MILLISECOND);

    payload_write(state->data, state->bytes, item_mint());
    if (CALL(shoal_checkpoint_save(domain, sandbox_path("checkpoints"), draw(4), options, NULL),
             MAY_WAIT | MAY(SHOAL_ERR_DEADLINE)))
        return false;
    *ever_saved = true;
    return true;
}

static bool restore(shoal_domain *domain, const shoal_tensor_info *state)
{
    bool must_exist = *ever_saved;
    int rc = CALL(
        shoal_checkpoint_restore(domain, sandbox_path("checkpoints"), SHOAL_NEWEST, NULL, NULL),
        MAY(SHOAL_ERR_NOT_FOUND) | MAY(SHOAL_ERR_CORRUPT) | MAY(SHOAL_INTERRUPTED));

    if (rc == SHOAL_ERR_CORRUPT || (rc == SHOAL_ERR_NOT_FOUND && must_exist))
        found(rc == SHOAL_ERR_CORRUPT ? CORRUPTED : LOST, 1, "%s", shoal_last_error());
    if (!rc)
        payload_read(state->data, state->bytes, "a restored variable");
    return !rc;
}

static bool in_own_domain(bool (*work)(shoal_domain *, const shoal_tensor_info *))
{
    const shoal_variable_options *options =
        SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {STATE_BYTES});
    shoal_variable *variable = NULL;
    shoal_tensor_info state;
    shoal_domain *domain;
    bool worked;

    if (CALL(shoal_domain_open(NULL, SHOAL_OPTIONS(domain, .capacity = 8 * MiB), &domain),
             MAY(SHOAL_INTERRUPTED)))
        return false;
    worked = !CALL(shoal_variable_open(domain, "state", options, &variable), MAY_ALLOCATE) &&
             !CALL(shoal_variable_view(variable, &state), 0) && work(domain, &state);
    CALL_VOID(shoal_variable_close(variable));
    CALL_VOID(shoal_domain_close(domain));
    return worked;
}

/* Seldom, as each takes as long as thousands of the other steps. */
static bool step(void)
{
    return one_in(64) && in_own_domain(one_in(2) ? save : restore);
}

static void audit(void)
{
    in_own_domain(restore);
}

const struct activity checkpoint_activity = {
    .name = "checkpoints", .weight = 1, .setup = setup, .step = step, .audit = audit};
