/* Rings, rendezvous, pollers, work queues and collectives. */
#include <stdio.h>

#include "tests/faults/sweep.h"

static void pass_tensors(shoal_domain *domain, const char *name, shoal_ring_kind kind)
{
    shoal_ring *ring;
    shoal_tensor tensor;

    must(shoal_ring_open(domain, name, SHOAL_OPTIONS(ring, .kind = kind, .capacity = 4), &ring));
    if (kind == SHOAL_RING_BROADCAST)
        must(shoal_ring_subscribe(ring));
    for (uint64_t seed = 0; seed < 2; seed++) {
        tensor = fallible_tensor(domain, 100, seed);
        must(shoal_ring_send(ring, tensor, 0));
    }
    must(shoal_ring_recv(ring, 0, &tensor));
    consume(tensor, 0);
    exposed(shoal_ring_close(ring));
    must(shoal_domain_delete(domain, name));
}

static void rings_of_tensors(shoal_domain *domain)
{
    pass_tensors(domain, "mpmc", SHOAL_RING_MPMC);
    pass_tensors(domain, "spsc", SHOAL_RING_SPSC);
    pass_tensors(domain, "broadcast", SHOAL_RING_BROADCAST);
}

static void pass_bytes(shoal_domain *domain, const char *name, shoal_ring_kind kind)
{
    char sent[1000], received[1000];
    shoal_ring *ring;
    size_t size;

    fill_with_pattern(sent, sizeof(sent), kind);
    must(shoal_ring_open(domain, name,
                         SHOAL_OPTIONS(ring, .kind = kind, .capacity = 4, .variable_length = true),
                         &ring));
    if (kind == SHOAL_RING_BROADCAST)
        must(shoal_ring_subscribe(ring));
    for (size_t length = 10; length <= sizeof(sent); length *= 100) {
        must(shoal_ring_push_bytes(ring, sent, length, 0));
        must(shoal_ring_pop_bytes(ring, sizeof(received), 0, received, &size));
        assert_int_equal(size, length);
        assert_memory_equal(received, sent, length);
    }
    assert_status(shoal_ring_pop_bytes(ring, sizeof(received), 0, received, &size), SHOAL_EMPTY);
    exposed(shoal_ring_close(ring));
}

static void rings_of_records_that_spill(shoal_domain *domain)
{
    pass_bytes(domain, "mpmc", SHOAL_RING_MPMC);
    pass_bytes(domain, "spsc", SHOAL_RING_SPSC);
    pass_bytes(domain, "broadcast", SHOAL_RING_BROADCAST);
}

static void rendezvous(shoal_domain *domain)
{
    shoal_rendezvous *meeting;
    shoal_channel *channel;
    shoal_message message;
    shoal_token *token;

    must(shoal_rendezvous_open(domain, NULL, SHOAL_OPTIONS(rendezvous, .channels = 4), &meeting));
    must(shoal_rendezvous_resolve(meeting, "key", 3, &channel));
    must(shoal_token_open(&token));
    for (uint64_t seed = 0; seed < 3; seed++) {
        message = (shoal_message){.tensor = fallible_tensor(domain, 100, seed)};
        must(shoal_rendezvous_send(meeting, "key", 3, &message, 0));
    }
    must(shoal_channel_send(channel, &(shoal_message){.tag = 7}, 0));
    must(shoal_channel_recv(channel, 0, &message));
    shoal_tensor first = message.tensor;
    must(shoal_rendezvous_recv_with(
        meeting, "key", 3, SHOAL_OPTIONS(recv, .token = token, .copy = true), 0, &message));
    consume(first, 0);
    consume(message.tensor, 1);
    must(shoal_rendezvous_abort(meeting, 1, "enough"));
    shoal_token_close(token);
    exposed(shoal_channel_close(channel));
    exposed(shoal_rendezvous_close(meeting));
}

static void a_lease_in_a_message(shoal_domain *domain)
{
    shoal_message message = {.has_lease = true};
    shoal_rendezvous *meeting;
    shoal_workqueue *queue;

    must(shoal_workqueue_open(domain, "work",
                              SHOAL_OPTIONS(workqueue, .mode = SHOAL_CREATE, .count = 2), &queue));
    must(shoal_rendezvous_open(domain, "keys", SHOAL_OPTIONS(rendezvous, .channels = 4), &meeting));
    for (int i = 0; i < 2; i++) {
        must(shoal_workqueue_take(queue, 0, &message.lease));
        must(shoal_rendezvous_send(meeting, "key", 3, &message, 0));
    }
    must(shoal_rendezvous_recv(meeting, "key", 3, 0, &message));
    assert_that(message.has_lease && message.lease.item == 0);
    must(shoal_workqueue_ack(queue, &message.lease));
    must(shoal_rendezvous_recv(meeting, "key", 3, 0, &message));
    must(shoal_lease_release(domain, &message.lease));
    must(shoal_workqueue_take(queue, 0, &message.lease));
    assert_int_equal(message.lease.item, 1);
    shoal_rendezvous_close(meeting);
    shoal_workqueue_close(queue);
}

static void keep_message(int status, const shoal_message *message, void *kept)
{
    assert_ok(status);
    *(shoal_message *)kept = *message;
}

static void polling(shoal_domain *domain)
{
    shoal_message message = {0};
    shoal_rendezvous *meeting;
    shoal_channel *channel;
    shoal_poll_event event;
    shoal_poller *poller;
    shoal_ring *ring;
    size_t count;
    int descriptor;

    assert_ok(shoal_ring_open(domain, "ring", SHOAL_OPTIONS(ring, .record_size = 8), &ring));
    assert_ok(
        shoal_rendezvous_open(domain, "keys", SHOAL_OPTIONS(rendezvous, .channels = 4), &meeting));
    assert_ok(shoal_rendezvous_resolve(meeting, "idle", 4, &channel));
    must(shoal_poller_open(domain, NULL, &poller));
    must(shoal_poller_add_ring(poller, ring, SHOAL_READABLE, ring));
    must(shoal_poller_add_channel(poller, channel, SHOAL_READABLE, channel));
    must(shoal_rendezvous_recv_async(meeting, "key", 3, NULL, poller, keep_message, &message));
    must(shoal_poller_descriptor(poller, &descriptor));
    must(shoal_rendezvous_send(meeting, "key", 3, &(shoal_message){.tag = 7}, 0));
    must(shoal_poll(poller, PATIENCE, 0, NULL, NULL));
    assert_int_equal(message.tag, 7);
    must(shoal_ring_push(ring, &message.tag, 8, 0));
    must(shoal_poll(poller, PATIENCE, 1, &event, &count));
    assert_that(count == 1 && event.context == ring);
    exposed(shoal_poller_close(poller));
    shoal_channel_close(channel);
    shoal_rendezvous_close(meeting);
    shoal_ring_close(ring);
}

static void work_queue(shoal_domain *domain)
{
    static const char *const items[] = {"in/a?start=0&end=2", "in/a?start=2&end=4", "in/b", "in/c"};
    FILE *file = fopen(sandbox_path("list"), "w");
    shoal_prefetcher *prefetcher;
    shoal_workqueue *queue;
    shoal_lease lease;
    const char **works;
    uint64_t count;
    char text[64];

    assert_that(file && fputs("a\nb\n", file) >= 0 && !fclose(file));
    must(shoal_workqueue_load_list(sandbox_path("list"), &works, &count));
    must(shoal_workqueue_open(
        domain, "work",
        SHOAL_OPTIONS(workqueue, .count = count, .works = works, .prefix = "in/", .num_slices = 2,
                      .appendable = true, .append_capacity = 4, .max_leases = 8,
                      .record_counts = (uint64_t[]){4, SHOAL_UNKNOWN_RECORDS}),
        &queue));
    free(works);
    must(shoal_workqueue_append(queue, "c", 1, 0));
    must(shoal_workqueue_seal(queue));
    must(shoal_prefetcher_open(queue, 2, &prefetcher));
    for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
        must(shoal_prefetcher_take(prefetcher, 0, &lease));
        must(shoal_workqueue_read(queue, &lease, sizeof(text), text, NULL));
        assert_string_equal(text, items[i]);
        must(shoal_workqueue_ack(queue, &lease));
    }
    exposed(shoal_prefetcher_close(prefetcher));
    assert_status(shoal_workqueue_take(queue, 0, &lease), SHOAL_END);
    exposed(shoal_workqueue_close(queue));
}

/* One thread plays both ranks: a call that has timed out goes on when it is repeated. */
static int reduce_on_both(shoal_group *groups[2], const shoal_tensor tensors[2], bool done[2])
{
    for (int turn = 0; !done[0] || !done[1]; turn++) {
        int rank = turn % 2;
        int rc = done[rank]
                     ? 0
                     : shoal_group_allreduce_tensor(groups[rank], tensors[rank], SHOAL_SUM, 0);

        assert_that(turn < 10000);
        if (rc && rc != SHOAL_TIMED_OUT)
            return rc;
        done[rank] = !rc;
    }
    return 0;
}

static void collectives(shoal_domain *domain)
{
    const int64_t count = 100000;
    shoal_group *groups[2];
    shoal_tensor tensors[2];
    bool done[2] = {false, false};

    for (int rank = 0; rank < 2; rank++) {
        must(shoal_group_open(domain, "group", rank, 2, NULL, &groups[rank]));
        must(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &count, NULL, &tensors[rank]));
        memset(shoal_tensor_data(tensors[rank]), rank + 1, (size_t)count);
    }
    must(reduce_on_both(groups, tensors, done));
    for (int rank = 0; rank < 2; rank++) {
        const uint8_t *sums = shoal_tensor_data(tensors[rank]);

        assert_that(sums[0] == 3 && !memcmp(sums, sums + 1, (size_t)count - 1));
        must(shoal_tensor_release(tensors[rank]));
        exposed(shoal_group_close(groups[rank]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fault_test(rings_of_tensors), fault_test(rings_of_records_that_spill),
        fault_test(rendezvous),       fault_test(a_lease_in_a_message),
        fault_test(polling),          fault_test(work_queue),
        fault_test(collectives),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
