/* The checker finds each kind of damage, and appenders that die mid-write are found out. */
#include "ipc/workqueue/workqueue.h"
#include "tests/ipc/workqueue/fixture.h"

static void *region(shoal_workqueue *queue, uint64_t offset)
{
    return (char *)queue->object.body + offset;
}

/* Crosses the words out when a violation has them. */
static void look_for(const char *violation, void *context)
{
    const char **words = (const char **)context;

    if (*words && strstr(violation, *words))
        *words = NULL;
}

static void assert_found(shoal_domain *domain, void *place, uint64_t wrong, const char *words)
{
    _Atomic uint64_t *word = place;
    uint64_t right = atomic_exchange(word, wrong);

    assert_status(shoal_domain_check(domain, look_for, (void *)&words), SHOAL_ERR_CORRUPT);
    assert_null(words);
    atomic_store(word, right);
    assert_invariants(domain);
}

static void damage_is_found(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b"), .appendable = true,
                                        .append_capacity = 4, .max_attempts = 1);
    struct workqueue_header *header = queue->object.body;
    struct workqueue_layout at = workqueue_layout(&header->config);
    struct append_slot *slots = region(queue, at.slots);
    struct work_entry *entries = region(queue, at.entries);
    struct append_buffer *buffer = region(queue, at.buffers + 2 * at.buffer_size);

    release(queue, take(queue));
    take(queue);
    append(queue, "at position 2, in slot and buffer 2");
    append(queue, "and 3");

    assert_found(*state, &header->config.work_bytes, UINT64_MAX, "damaged header");
    assert_found(*state, &header->config.total, 3, "damaged header");
    assert_found(*state, &entries[1].first_item, 0, "damaged list");
    assert_found(*state, &header->cells[0].position, 1, "two leases on position 1");
    assert_found(*state, &header->cells[0].position, 2, "ahead of the cursor");
    assert_found(*state, &slots[2].content, 0, "follows a gap");
    assert_found(*state, &slots[2].content, UINT64_MAX, "or the seal");
    assert_found(*state, &slots[3].content, 3, "lost its buffer");
    assert_found(*state, &slots[3].content, 1000, "lost its buffer");
    assert_found(*state, buffer + 1, 2000, "too long");
    assert_found(*state, &buffer->writer, PEER_SLOTS + 7, "a peer that is gone");
    shoal_workqueue_close(queue);
}

/* As if it had a thread in the middle of an append in every buffer. */
static void write_to_every_buffer(void *turn)
{
    shoal_workqueue *queue = join_queue();
    struct workqueue_layout at = workqueue_layout(config_of(&queue->object));

    for (uint64_t i = 0; i < at.buffer_count; i++)
        ((struct append_buffer *)region(queue, at.buffers + i * at.buffer_size))->writer =
            queue->object.heap->self;
    turn_pass(turn, 1);
    child_park();
}

static void an_appender_that_only_polls_gets_the_buffers_of_the_dead(void **state)
{
    shoal_workqueue *poller, *queue = open_queue(*state, .appendable = true, .append_capacity = 1);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t writer = child_start(write_to_every_buffer, turn);

    turn_await(turn, 1);
    assert_status(shoal_workqueue_append(queue, "a", 1, 0), SHOAL_FULL);
    /* A handle of its own, whose next probe is due. */
    poller = open_queue(*state, .mode = SHOAL_JOIN);
    child_kill(writer);
    assert_ok(shoal_workqueue_append(poller, "b", 1, 0));
    assert_yields(queue, "b", SHOAL_EMPTY);
    shoal_workqueue_close(poller);
    shoal_workqueue_close(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(damage_is_found),
        domain_test(an_appender_that_only_polls_gets_the_buffers_of_the_dead),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
