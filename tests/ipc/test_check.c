/* The invariant checker can fail: each of these breaks one word, and then mends it. */
#include <string.h>

#include "ipc/rendezvous/table.h"
#include "ipc/ring/ring.h"
#include "ipc/workqueue/leases.h"
#include "tests/support/support.h"

struct search {
    const char *words;
    bool found;
};

static void look_for(const char *violation, void *context)
{
    struct search *search = context;

    search->found |= strstr(violation, search->words) != NULL;
}

static void assert_noticed(const char *words)
{
    struct search search = {words, false};
    shoal_domain *observer;

    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .observe = true), &observer));
    assert_status(shoal_domain_check(observer, look_for, &search), SHOAL_ERR_CORRUPT);
    if (!search.found)
        fail_msg("no violation has '%s': %s\n", words, shoal_last_error());
    shoal_domain_close(observer);
}

#define assert_noticed_when(word, wrong, words) \
    do {                                        \
        uint64_t right = (word);                \
                                                \
        (word) = (wrong);                       \
        assert_noticed(words);                  \
        (word) = right;                         \
    } while (0)

#define NOBODY ((shoal_peer)0x12345)

static void broken_holds_blocks_and_units(void **state)
{
    shoal_tensor first = patterned_tensor(*state, 100, 1),
                 second = patterned_tensor(*state, 100, 2);
    struct heap *heap = heap_of(*state);
    struct descriptor *a = descriptor_of(heap, first.opaque[1]);
    struct descriptor *b = descriptor_of(heap, second.opaque[1]);

    assert_noticed_when(a->hold.word, hold_word(1, NOBODY, HOLD_HELD), "peer that is gone");
    assert_noticed_when(a->hold.word, hold_word(1, 0, HOLD_QUEUED), "in no container");
    assert_noticed_when(a->extras, 2, "mislinked");
    assert_noticed_when(a->offset, b->offset, "overlap");
    assert_noticed_when(a->offset, 64 * GiB, "outside the data");
    assert_noticed_when(a->owner, 0, "vacant descriptors");
    assert_noticed_when(heap->units[0].blocks, 1, "miscounted");
    assert_noticed_when(heap->units[0].owner, NOBODY, "unit 0 belongs to a peer that is gone");
    assert_noticed_when(heap->header->used_units, 2, "the totals");
    assert_ok(shoal_tensor_release(first));
    assert_ok(shoal_tensor_release(second));
}

static void broken_names_and_rings(void **state)
{
    struct name_entry *entry = name_entry(*state, 0);
    shoal_ring *tensors, *wide, *spsc;
    struct cell *cells;

    assert_ok(shoal_ring_open(*state, "tensors", NULL, &tensors));
    assert_ok(shoal_ring_open(*state, "wide", SHOAL_OPTIONS(ring, .record_size = 16), &wide));
    assert_ok(shoal_ring_open(*state, "spsc", SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC), &spsc));
    for (uint64_t i = 0; i < 2; i++)
        assert_ok(shoal_ring_send(tensors, patterned_tensor(*state, 100, i), 0));
    assert_ok(shoal_ring_push(wide, (uint64_t[2]){0}, 16, 0));
    cells = tensors->view.cells.array;

    assert_noticed_when(entry->name[0], 'x', "does not lead to its entry");
    assert_noticed_when(entry->body, entry->body + 1, "lost its body");
    assert_noticed_when(cells[0].control, CELL_EMPTY, "out of order");
    assert_noticed_when(cells[0].payload, cells[1].payload, "queued twice");
    assert_noticed_when(cells[0].payload, UINT64_MAX, "no hold");
    assert_noticed_when(tensors->view.header->head, 1, "hint");
    assert_noticed_when(tensors->view.header->geometry.capacity, 1 << 20, "damaged header");
    assert_noticed_when(wide->view.cells.array[0].payload, 1, "lost its buffer");
    assert_noticed_when(spsc->view.header->head, 1, "head at 1");
    assert_noticed_when(spsc->view.header->producer, NOBODY, "an end of ring 'spsc'");
    shoal_ring_close(tensors);
    shoal_ring_close(wide);
    shoal_ring_close(spsc);
}

static void broken_broadcasts_and_lengths(void **state)
{
    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        struct ring_view *view;
        shoal_ring *ring;
        uint64_t *length;

        assert_ok(shoal_ring_open(
            *state, "ring", SHOAL_OPTIONS(ring, .kind = kind, .variable_length = true), &ring));
        view = &ring->view;
        if (ring_is_broadcast(view))
            assert_ok(shoal_ring_subscribe(ring));
        assert_ok(shoal_ring_push_bytes(ring, "short", 5, 0));
        length = (uint64_t *)view->slots + (kind == SHOAL_RING_MPMC);
        assert_noticed_when(*length, 241, "a length that is out of place");
        if (ring_is_broadcast(view)) {
            assert_noticed_when(*length, UINT64_MAX, "no hold");
            assert_noticed_when(view->header->head, 2, "head at 2");
            assert_noticed_when(view->header->tail, 1025, "tail at 1025");
            assert_noticed_when(view->header->producer, NOBODY, "the writer of ring 'ring'");
            assert_noticed_when(view->header->seats_used, 0, "hidden from the writer");
            assert_noticed_when(view->seats[0].owner, NOBODY, "reader 0 of ring 'ring' is a peer");
            assert_noticed_when(view->seats[0].position, 2, "ahead of the writer");
        }
        shoal_ring_close(ring);
        assert_ok(shoal_domain_delete(*state, "ring"));
    }
}

static void broken_leases_and_channels(void **state)
{
    struct workqueue_header *header;
    shoal_rendezvous *rendezvous;
    shoal_workqueue *queue;
    struct channel *channel;
    struct table table;
    shoal_lease lease;

    assert_ok(shoal_workqueue_open(*state, "queue", SHOAL_OPTIONS(workqueue, .count = 9), &queue));
    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    header = ((struct object *)queue)->body;
    assert_noticed_when(header->cells[1].position, 0, "two leases on position 0");
    assert_noticed_when(header->cells[1].position, 5, "ahead of the cursor");
    assert_noticed_when(header->cells[0].control, lease_control(1, NOBODY, LEASE_HELD), "is gone");
    shoal_workqueue_close(queue);

    assert_ok(shoal_rendezvous_open(*state, "rendezvous", SHOAL_OPTIONS(rendezvous, .channels = 1),
                                    &rendezvous));
    assert_ok(shoal_rendezvous_send(rendezvous, "key", 3, &(shoal_message){0}, 0));
    assert_true(table_view((struct object *)rendezvous, &table));
    channel = (struct channel *)table.channels;
    assert_noticed_when(channel->key[0], 'x', "its key does not lead to");
    assert_noticed_when(channel->state, channel->state + NOBODY, "is gone");
    shoal_rendezvous_close(rendezvous);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(broken_holds_blocks_and_units),
        domain_test(broken_names_and_rings),
        domain_test(broken_broadcasts_and_lengths),
        domain_test(broken_leases_and_channels),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
