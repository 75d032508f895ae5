/* Which channels new keys take over. */
#include <stdio.h>

#include "ipc/rendezvous/rendezvous.h"
#include "tests/ipc/rendezvous/fixture.h"

#define CHANNELS 1000

static const char *numbered(uint64_t number)
{
    static char key[24];

    (void)snprintf(key, sizeof(key), "%" PRIu64, number);
    return key;
}

static void use_keys(shoal_rendezvous *rv, uint64_t first, uint64_t count)
{
    for (uint64_t number = first; number < first + count; number++) {
        assert_ok(try_send_bare(rv, numbered(number)));
        assert_ok(try_receive(rv, numbered(number)));
    }
}

static uint64_t state_of(const shoal_rendezvous *rv, uint32_t index)
{
    return ((const struct channel *)(rv->table.channels + index * rv->table.stride))->state;
}

static uint32_t channels_taken_by(shoal_rendezvous *rv, uint64_t first, uint64_t count)
{
    uint64_t before[CHANNELS];
    uint32_t taken = 0;

    for (uint32_t index = 0; index < CHANNELS; index++)
        before[index] = state_of(rv, index);
    use_keys(rv, first, count);
    for (uint32_t index = 0; index < CHANNELS; index++)
        taken += state_of(rv, index) != before[index];
    return taken;
}

static void keys_that_serve_once_stay_within_a_few_channels(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, CHANNELS, 2);

    use_keys(rv, 0, CHANNELS);
    assert_in_range(channels_taken_by(rv, CHANNELS, CHANNELS), 1, CHANNELS / 10);
    shoal_rendezvous_close(rv);
}

/* At first each looks like a key that serves once, and is pushed out before it comes back. */
static void keys_that_come_back_end_up_with_channels_of_their_own(void **state)
{
    const uint64_t keys = 100;
    shoal_rendezvous *rv = open_rendezvous(*state, CHANNELS, 2);

    use_keys(rv, keys, CHANNELS);
    for (int step = 0; step < 200; step++)
        use_keys(rv, 0, keys);
    assert_int_equal(channels_taken_by(rv, 0, keys), 0);
    shoal_rendezvous_close(rv);
}

static void every_channel_can_still_be_filled(void **state)
{
    for (uint32_t channels = 1; channels <= 35; channels++) {
        shoal_rendezvous *rv = open_rendezvous(*state, channels, 2);

        use_keys(rv, 100, 2000);
        for (uint64_t number = 0; number < channels; number++)
            assert_ok(try_send_bare(rv, numbered(number)));
        assert_status(try_send_bare(rv, "one more"), SHOAL_FULL);
        assert_invariants(*state);
        shoal_rendezvous_close(rv);
        assert_ok(shoal_domain_delete(*state, "rv"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(keys_that_serve_once_stay_within_a_few_channels),
        domain_test(keys_that_come_back_end_up_with_channels_of_their_own),
        domain_test(every_channel_can_still_be_filled),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
