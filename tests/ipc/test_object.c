/* Named objects, with rings standing for all kinds. */
#include <stdio.h>
#include <string.h>

#include "ipc/ring/ring.h"
#include "tests/support/support.h"

#define TINY(...) SHOAL_OPTIONS(ring, .capacity = 1, .record_size = 8, __VA_ARGS__)

static void modes_kinds_and_names(void **state)
{
    char name[SHOAL_MAX_NAME + 2] = {0};
    shoal_workqueue *queue;
    shoal_ring *ring;

    assert_error(shoal_ring_open(*state, "a", TINY(.mode = SHOAL_JOIN), &ring), SHOAL_ERR_NOT_FOUND,
                 "nothing called 'a'");
    assert_ok(shoal_ring_open(*state, "a", TINY(.mode = SHOAL_CREATE), &ring));
    shoal_ring_close(ring);
    assert_status(shoal_ring_open(*state, "a", TINY(.mode = SHOAL_CREATE), &ring),
                  SHOAL_ERR_EXISTS);
    assert_error(shoal_workqueue_open(*state, "a", NULL, &queue), SHOAL_ERR_KIND,
                 "is a ring, not a work queue");
    assert_status(shoal_ring_open(*state, "", NULL, &ring), SHOAL_ERR_INVALID);
    assert_status(shoal_ring_open(*state, NULL, NULL, &ring), SHOAL_ERR_INVALID);
    memset(name, '\xff', SHOAL_MAX_NAME + 1);
    assert_error(shoal_ring_open(*state, name, NULL, &ring), SHOAL_ERR_LIMIT, "255 bytes");
    assert_ok(shoal_ring_open(*state, name + 1, NULL, &ring));
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(*state, name + 1));
    assert_status(shoal_domain_delete(*state, name + 1), SHOAL_ERR_NOT_FOUND);
}

/* Each takes over the entry of a longer one. */
static void a_name_of_any_length_is_read_whole(void **state)
{
    char name[SHOAL_MAX_NAME + 1];
    shoal_ring *ring;

    memset(name, 'n', sizeof(name));
    for (size_t length = SHOAL_MAX_NAME; length; length--) {
        name[length] = '\0';
        assert_ok(shoal_ring_open(*state, name, TINY(.mode = SHOAL_CREATE), &ring));
        shoal_ring_close(ring);
        assert_ok(shoal_ring_open(*state, name, TINY(.mode = SHOAL_JOIN), &ring));
        shoal_ring_close(ring);
        assert_ok(shoal_domain_delete(*state, name));
    }
}

static void a_failed_creation_leaves_the_name_free(void **state)
{
    shoal_ring *ring;

    assert_error(shoal_ring_open(*state, "big",
                                 SHOAL_OPTIONS(ring, .capacity = SHOAL_MAX_RING_CAPACITY), &ring),
                 SHOAL_ERR_NO_MEMORY, "cannot create ring 'big'");
    assert_ok(shoal_ring_open(*state, "big", TINY(.mode = SHOAL_CREATE), &ring));
    shoal_ring_close(ring);
}

static void a_new_object_of_the_same_name_is_another(void **state)
{
    shoal_ring *old, *fresh;
    uint64_t record = 1;

    assert_ok(shoal_ring_open(*state, "ring", TINY(), &old));
    assert_ok(shoal_domain_delete(*state, "ring"));
    assert_ok(shoal_ring_open(*state, "ring", TINY(.mode = SHOAL_CREATE), &fresh));
    assert_ok(shoal_ring_push(fresh, &record, 8, 0));
    assert_error(shoal_ring_pop(old, 8, 0, &record), SHOAL_ERR_NOT_FOUND, "has been deleted");
    shoal_ring_close(old);
    assert_ok(shoal_ring_pop(fresh, 8, 0, &record));
    shoal_ring_close(fresh);
}

static int open_numbered(shoal_domain *domain, uint32_t number, shoal_open_mode mode)
{
    shoal_ring *ring = NULL;
    char name[16];
    int rc;

    (void)snprintf(name, sizeof(name), "%u", number);
    rc = shoal_ring_open(domain, name, TINY(.mode = mode), &ring);
    shoal_ring_close(ring);
    return rc;
}

static void the_directory_fills_and_reuses_its_entries(void **state)
{
    const uint32_t limit = 256 * MiB / (4 * KiB);

    for (uint32_t i = 0; i < limit; i++)
        assert_ok(open_numbered(*state, i, SHOAL_CREATE));
    assert_error(open_numbered(*state, limit, SHOAL_CREATE), SHOAL_ERR_LIMIT, "65536 objects");
    assert_ok(shoal_domain_delete(*state, "12345"));
    assert_ok(open_numbered(*state, limit, SHOAL_CREATE));
    for (uint32_t i = 0; i <= limit; i++)
        assert_status(open_numbered(*state, i, SHOAL_JOIN), i == 12345 ? SHOAL_ERR_NOT_FOUND : 0);
}

static void claim_and_park(void *turn)
{
    struct object object;

    assert_that(object_open(join_test_domain(), &ring_kind, "ring", SHOAL_CREATE, &object) ==
                OBJECT_CLAIMED);
    assert_ok(object_allocate(&object, 4 * MiB, (shoal_placement){0}));
    turn_pass(turn, 1);
    child_park();
}

static void a_builder_is_waited_for_while_it_lives(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(claim_and_park, turn);
    shoal_domain *impatient;
    shoal_ring *ring;
    char pid[32];

    turn_await(turn, 1);
    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .timeout = SHOAL_MILLISECONDS(20)),
                                &impatient));
    (void)snprintf(pid, sizeof(pid), "pid %d ", child);
    assert_error(shoal_ring_open(impatient, "ring", TINY(), &ring), SHOAL_TIMED_OUT, pid);
    shoal_domain_close(impatient);
    child_kill(child);
    assert_ok(shoal_ring_open(*state, "ring", TINY(.mode = SHOAL_CREATE), &ring));
    assert_int_equal(stats_of(*state).used_bytes, 2 * MiB);
    shoal_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(modes_kinds_and_names),
        domain_test(a_name_of_any_length_is_read_whole),
        domain_test(a_failed_creation_leaves_the_name_free),
        domain_test(a_new_object_of_the_same_name_is_another),
        domain_test(the_directory_fills_and_reuses_its_entries),
        domain_test(a_builder_is_waited_for_while_it_lives),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
