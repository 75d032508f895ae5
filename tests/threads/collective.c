/* Each thread is a rank, and rewrites its buffers as soon as a call returns. */
#include <stdlib.h>

#include "tests/threads/threads.h"

#define RANKS 4
#define MOST_ELEMENTS 50000
#define CALLS 150

static bool buffers_are_tensors;
static uint32_t localities;
static int notes[RANKS]; /* plain memory, which only barriers order */

struct rank {
    shoal_group *group;
    int rank;
    int32_t *input, *output; /* of RANKS blocks each */
};

static int32_t element(int call, int rank, size_t index)
{
    return (call + (int32_t)index) * (rank + 1);
}

static void reduce(const struct rank *self, int call, size_t count)
{
    assert_ok(shoal_group_allreduce(self->group, self->input, count, SHOAL_INT32, SHOAL_SUM,
                                    PATIENCE, self->output));
    for (size_t i = 0; i < count; i++)
        assert_that(self->output[i] == element(call, 0, i) * (RANKS * (RANKS + 1) / 2));
}

static void exchange(const struct rank *self, int call, size_t count)
{
    assert_ok(
        shoal_group_alltoall(self->group, self->input, count, SHOAL_INT32, PATIENCE, self->output));
    for (size_t i = 0; i < RANKS * count; i++)
        assert_that(self->output[i] ==
                    element(call, (int)(i / count), (size_t)self->rank * count + i % count));
}

static void broadcast(const struct rank *self, int call, size_t count)
{
    int root = call % RANKS;

    assert_ok(shoal_group_broadcast(self->group, self->input, count, SHOAL_INT32, root, PATIENCE));
    for (size_t i = 0; i < count; i++)
        assert_that(self->input[i] == element(call, root, i));
}

static void pass_notes(const struct rank *self, int call)
{
    notes[self->rank] = call;
    assert_ok(shoal_group_barrier(self->group, PATIENCE));
    for (int rank = 0; rank < RANKS; rank++)
        assert_that(notes[rank] == call);
    assert_ok(shoal_group_barrier(self->group, PATIENCE));
}

static void make_calls(const struct rank *self)
{
    static void (*const calls[])(const struct rank *, int, size_t) = {reduce, exchange, broadcast};
    uint64_t script = 1; /* the same for every rank */

    for (int call = 0; call < CALLS; call++) {
        size_t count = 1 + random_below(&script, call % 10 ? 100 : MOST_ELEMENTS);

        for (size_t i = 0; i < RANKS * count; i++)
            self->input[i] = element(call, self->rank, i);
        calls[call % ARRAY_SIZE(calls)](self, call, count);
        if (call % 7 == 0)
            pass_notes(self, call);
    }
}

static void be_a_rank(struct thread *thread)
{
    int64_t shape[] = {2, RANKS, MOST_ELEMENTS};
    struct rank self = {.rank = (int)thread->index};
    int32_t *private_buffer = calloc((size_t)2 * RANKS * MOST_ELEMENTS, sizeof(int32_t));
    shoal_tensor tensor;

    assert_that(private_buffer);
    assert_ok(shoal_tensor_alloc(thread->domain, SHOAL_INT32, 3, shape, NULL, &tensor));
    self.input = buffers_are_tensors ? shoal_tensor_data(tensor) : private_buffer;
    self.output = self.input + (size_t)RANKS * MOST_ELEMENTS;
    assert_ok(shoal_group_open(thread->domain, "group", self.rank, RANKS,
                               SHOAL_OPTIONS(group, .locality = 1 + thread->index % localities),
                               &self.group));
    make_calls(&self);
    shoal_group_close(self.group);
    assert_ok(shoal_tensor_release(tensor));
    free(private_buffer);
}

static void hammer(shoal_domain *domain, bool in_tensors)
{
    buffers_are_tensors = in_tensors;
    for (localities = 1; localities <= 2; localities++)
        run_threads(domain, RANKS, be_a_rank);
}

static void messages_pass_through_the_group(void **state)
{
    hammer(*state, false);
}

static void tensors_are_read_where_they_are(void **state)
{
    hammer(*state, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(messages_pass_through_the_group),
        domain_test(tensors_are_read_where_they_are),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
