/* Waiting on several objects at once, and through a descriptor. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "shm/wait.h"
#include "tests/ipc/rendezvous/fixture.h"

#define PATIENCE_MS ((int)(PATIENCE / MILLISECOND))
#define BOTH_WAYS (SHOAL_READABLE | SHOAL_WRITABLE)

static shoal_poller *open_poller(shoal_domain *domain)
{
    shoal_poller *poller;

    assert_ok(shoal_poller_open(domain, NULL, &poller));
    return poller;
}

static shoal_ring *open_ring(shoal_domain *domain, const char *name, shoal_ring_kind kind)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(
        domain, name, SHOAL_OPTIONS(ring, .kind = kind, .capacity = 2, .record_size = 8), &ring));
    return ring;
}

static int descriptor_of(shoal_poller *poller)
{
    int descriptor;

    assert_ok(shoal_poller_descriptor(poller, &descriptor));
    return descriptor;
}

static bool is_readable(int descriptor, int milliseconds)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}

/* Of a poller with one handle. */
static unsigned ready_within(shoal_poller *poller, uint64_t timeout)
{
    shoal_poll_event event;
    size_t count;
    int rc = shoal_poll(poller, timeout, 1, &event, &count);

    assert_that(rc ? rc == SHOAL_EMPTY : count == 1);
    return rc ? 0 : event.ready;
}

static void a_channel_is_ready_as_its_calls_would_be(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 1, 3);
    shoal_channel *channel = resolve(rv, "k");
    shoal_poller *poller = open_poller(*state);

    assert_ok(shoal_poller_add_channel(poller, channel, BOTH_WAYS, NULL));
    assert_int_equal(ready_within(poller, 0), SHOAL_WRITABLE);
    assert_ok(try_send_bare(rv, "other"));
    assert_int_equal(ready_within(poller, 0), 0);
    assert_ok(try_receive(rv, "other"));
    for (int queued = 1; queued <= 3; queued++) {
        assert_ok(try_send_bare(rv, "k"));
        assert_int_equal(ready_within(poller, 0), queued < 3 ? BOTH_WAYS : SHOAL_READABLE);
    }
    assert_ok(shoal_poller_add_channel(poller, channel, SHOAL_WRITABLE, NULL));
    assert_int_equal(ready_within(poller, 0), 0);
    assert_ok(shoal_rendezvous_abort(rv, 1, NULL));
    assert_int_equal(ready_within(poller, 0), SHOAL_WRITABLE);
    assert_ok(shoal_poller_remove(poller, channel));
    assert_int_equal(ready_within(poller, 0), 0);
    shoal_poller_close(poller);
    shoal_channel_close(channel);
    shoal_rendezvous_close(rv);
}

static void every_kind_of_ring_is_ready_as_its_calls_would_be(void **state)
{
    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        shoal_ring *ring = open_ring(*state, "ring", kind);
        shoal_poller *poller = open_poller(*state);
        uint64_t record = 0;

        assert_ok(shoal_poller_add_ring(poller, ring, BOTH_WAYS, NULL));
        for (int lap = 0; lap < 3; lap++) {
            assert_int_equal(ready_within(poller, 0), SHOAL_WRITABLE);
            assert_ok(shoal_ring_push(ring, &record, 8, 0));
            assert_int_equal(ready_within(poller, 0), BOTH_WAYS);
            assert_ok(shoal_ring_push(ring, &record, 8, 0));
            assert_int_equal(ready_within(poller, 0), SHOAL_READABLE);
            assert_ok(shoal_ring_pop(ring, 8, 0, &record));
            assert_ok(shoal_ring_pop(ring, 8, 0, &record));
        }
        assert_ok(shoal_domain_delete(*state, "ring"));
        assert_int_equal(ready_within(poller, 0), BOTH_WAYS);
        shoal_poller_close(poller);
        shoal_ring_close(ring);
    }
}

static void take_and_park(void *turn)
{
    shoal_workqueue *queue;

    assert_ok(shoal_workqueue_open(join_test_domain(), "work", NULL, &queue));
    assert_ok(shoal_workqueue_take(queue, 0, &(shoal_lease){0}));
    turn_pass(turn, 1);
    child_park();
}

static void a_queue_is_ready_with_work_a_dead_peers_lease_or_its_end(void **state)
{
    shoal_poller *poller = open_poller(*state);
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_workqueue *queue;
    shoal_lease lease;
    pid_t child;

    assert_ok(shoal_workqueue_open(*state, "work",
                                   SHOAL_OPTIONS(workqueue, .count = 2, .window = 1), &queue));
    assert_ok(shoal_poller_add_workqueue(poller, queue, NULL));
    assert_int_equal(ready_within(poller, 0), SHOAL_READABLE);
    child = child_start(take_and_park, turn);
    turn_await(turn, 1);
    assert_int_equal(ready_within(poller, 0), 0);
    child_kill(child);
    for (uint64_t item = 0; item < 2; item++) {
        assert_int_equal(ready_within(poller, PATIENCE), SHOAL_READABLE);
        assert_ok(shoal_workqueue_take(queue, 0, &lease));
        assert_int_equal(lease.item, item);
        assert_int_equal(ready_within(poller, 0), 0);
        assert_ok(shoal_workqueue_ack(queue, &lease));
    }
    assert_int_equal(ready_within(poller, 0), SHOAL_READABLE);
    assert_status(shoal_workqueue_take(queue, 0, &lease), SHOAL_END);
    shoal_poller_close(poller);
    shoal_workqueue_close(queue);
}

static void an_open_queue_is_ready_with_an_append_and_a_free_lease(void **state)
{
    shoal_poller *poller = open_poller(*state);
    shoal_workqueue *queue;
    shoal_lease lease;

    assert_ok(shoal_workqueue_open(
        *state, "work", SHOAL_OPTIONS(workqueue, .appendable = true, .max_leases = 1), &queue));
    assert_ok(shoal_poller_add_workqueue(poller, queue, NULL));
    assert_int_equal(ready_within(poller, 0), 0);
    for (int i = 0; i < 2; i++)
        assert_ok(shoal_workqueue_append(queue, "x", 1, 0));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(ready_within(poller, 0), SHOAL_READABLE);
        assert_ok(shoal_workqueue_take(queue, 0, &lease));
        assert_int_equal(ready_within(poller, 0), 0);
        assert_ok(shoal_workqueue_ack(queue, &lease));
    }
    assert_int_equal(ready_within(poller, 0), 0);
    assert_ok(shoal_workqueue_seal(queue));
    assert_int_equal(ready_within(poller, 0), SHOAL_READABLE);
    shoal_poller_close(poller);
    shoal_workqueue_close(queue);
}

#define MANY 300

static void hundreds_of_handles_take_turns(void **state)
{
    shoal_poller *poller = open_poller(*state);
    shoal_ring *rings[MANY];
    int reports[MANY] = {0};

    for (size_t i = 0; i < MANY; i++) {
        char name[16];

        (void)snprintf(name, sizeof(name), "ring %zu", i);
        rings[i] = open_ring(*state, name, SHOAL_RING_MPMC);
        assert_ok(shoal_poller_add_ring(poller, rings[i], SHOAL_READABLE, &reports[i]));
        if (i % 2)
            assert_ok(shoal_ring_push(rings[i], &i, 8, 0));
    }
    for (int call = 0; call < MANY / 2 / 10; call++) {
        shoal_poll_event events[10];
        size_t count;

        assert_ok(shoal_poll(poller, 0, 10, events, &count));
        while (count--)
            ++*(int *)events[count].context;
    }
    shoal_poller_close(poller);
    for (size_t i = 0; i < MANY; i++) {
        assert_int_equal(reports[i], i % 2);
        shoal_ring_close(rings[i]);
    }
}

/* Sleeps are bounded, so a test of the whole would pass without this, only more slowly. */
static void a_signal_rings_the_bells_that_watch_and_no_other(void **state)
{
    shoal_domain *domain = *state;
    struct event *event = &domain->segment->names.changed, *bells[3];
    uint32_t armed[3];

    for (size_t i = 0; i < 3; i++) {
        bells[i] = bell_draw(domain);
        armed[i] = atomic_fetch_or(&bells[i]->word, EVENT_SLEEPERS) | EVENT_SLEEPERS;
    }
    event_watch(domain, event, bells[0]);
    event_watch(domain, event, bells[2]);
    event_signal(event);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(atomic_load(&bells[i]->word) == armed[i], i == 1);
}

#define PRODUCERS 3
#define EACH 300

/* Waits for each answer, so the consumer goes to sleep again and again. */
static void produce(void *argument)
{
    shoal_domain *domain = join_test_domain();
    shoal_rendezvous *rv = open_rendezvous(domain, 0, 0);
    shoal_ring *ring = open_ring(domain, "ring", 0);
    const char *key = argument;

    for (uint64_t i = 0; i < EACH; i++) {
        if (!strcmp(key, "ring"))
            assert_ok(shoal_ring_push(ring, &i, 8, PATIENCE));
        else
            send_value(domain, rv, key, i);
        assert_ok(shoal_rendezvous_recv(rv, key, 1, PATIENCE, &(shoal_message){0}));
    }
}

struct consumer {
    shoal_rendezvous *rv;
    shoal_poller *poller;
    uint64_t from_ring, from_channel, from_callbacks;
};

static void answer(struct consumer *consumer, const char *key, uint64_t value, uint64_t *next)
{
    assert_int_equal(value, (*next)++);
    assert_ok(try_send_bare(consumer->rv, key));
}

static void answer_callback(int status, const shoal_message *message, void *context)
{
    struct consumer *consumer = context;

    assert_ok(status);
    answer(consumer, "a", consume(message), &consumer->from_callbacks);
    if (consumer->from_callbacks < EACH)
        assert_ok(shoal_rendezvous_recv_async(consumer->rv, KEY("async"), NULL, consumer->poller,
                                              answer_callback, consumer));
}

static void serve_three_processes(shoal_domain *domain, bool through_epoll)
{
    static char keys[PRODUCERS][8] = {"ring", "channel", "async"};
    struct consumer consumer = {open_rendezvous(domain, 0, 0), open_poller(domain), 0, 0, 0};
    shoal_channel *channel = resolve(consumer.rv, "channel");
    shoal_ring *ring = open_ring(domain, "ring", SHOAL_RING_MPMC);
    int loop = epoll_create1(EPOLL_CLOEXEC);
    pid_t children[PRODUCERS];

    for (size_t i = 0; i < PRODUCERS; i++)
        children[i] = child_start(produce, keys[i]);
    if (through_epoll)
        assert_that(!epoll_ctl(loop, EPOLL_CTL_ADD, descriptor_of(consumer.poller),
                               &(struct epoll_event){.events = EPOLLIN}));
    assert_ok(shoal_poller_add_ring(consumer.poller, ring, SHOAL_READABLE, ring));
    assert_ok(shoal_poller_add_channel(consumer.poller, channel, SHOAL_READABLE, channel));
    assert_ok(shoal_rendezvous_recv_async(consumer.rv, KEY("async"), NULL, consumer.poller,
                                          answer_callback, &consumer));
    while (consumer.from_ring < EACH || consumer.from_channel < EACH ||
           consumer.from_callbacks < EACH) {
        shoal_poll_event events[2];
        shoal_message message;
        size_t count = 0;
        uint64_t record;
        int rc;

        assert_that(!through_epoll ||
                    epoll_wait(loop, &(struct epoll_event){0}, 1, PATIENCE_MS) == 1);
        rc = shoal_poll(consumer.poller, through_epoll ? 0 : PATIENCE, 2, events, &count);
        assert_that(!rc || rc == SHOAL_EMPTY);
        while (count--) {
            if (events[count].context == ring) {
                assert_ok(shoal_ring_pop(ring, 8, 0, &record));
                answer(&consumer, "r", record, &consumer.from_ring);
            } else {
                assert_ok(shoal_channel_recv(channel, 0, &message));
                answer(&consumer, "c", consume(&message), &consumer.from_channel);
            }
        }
    }
    for (size_t i = 0; i < PRODUCERS; i++)
        child_join(children[i]);
    close(loop);
    shoal_poller_close(consumer.poller);
    shoal_ring_close(ring);
    shoal_channel_close(channel);
    shoal_rendezvous_close(consumer.rv);
}

static void a_blocking_poll_serves_three_processes(void **state)
{
    serve_three_processes(*state, false);
}

static void an_epoll_loop_serves_three_processes(void **state)
{
    serve_three_processes(*state, true);
}

static void the_descriptor_is_readable_until_a_poll_finds_nothing(void **state)
{
    shoal_ring *ring = open_ring(*state, "ring", SHOAL_RING_SPSC);
    size_t descriptors = count_descriptors();
    shoal_poller *poller = open_poller(*state);
    int descriptor = descriptor_of(poller);
    uint64_t record = 0;

    assert_int_equal(descriptor_of(poller), descriptor);
    assert_ok(shoal_poller_add_ring(poller, ring, SHOAL_READABLE, NULL));
    for (int lap = 0; lap < 3; lap++) {
        assert_that(!is_readable(descriptor, 10));
        assert_ok(shoal_ring_push(ring, &record, 8, 0));
        assert_that(is_readable(descriptor, PATIENCE_MS));
        assert_int_equal(ready_within(poller, 0), SHOAL_READABLE);
        assert_that(is_readable(descriptor, 0));
        assert_ok(shoal_ring_pop(ring, 8, 0, &record));
        assert_int_equal(ready_within(poller, 0), 0);
    }
    shoal_poller_close(poller);
    assert_int_equal(count_descriptors(), descriptors);
    shoal_ring_close(ring);
}

static void idle_with_a_signal_pending(void *unused)
{
    shoal_domain *domain = join_test_domain();
    shoal_poller *poller = open_poller(domain);
    clock_t before;
    sigset_t signals;
    int descriptor;

    (void)unused;
    assert_ok(shoal_poller_add_ring(poller, open_ring(domain, "ring", 0), SHOAL_READABLE, NULL));
    descriptor = descriptor_of(poller);
    /* A thread that did not block it would take it, and the process would die. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    kill(getpid(), SIGUSR1);

    assert_that(!is_readable(descriptor, 50));
    before = clock();
    assert_that(!is_readable(descriptor, 1000));
    assert_that(clock() - before < CLOCKS_PER_SEC / 100);
}

static void the_thread_takes_no_signal_and_under_a_hundredth_of_a_core(void **state)
{
    (void)state;
    skip_if_sanitized();
    child_join(child_start(idle_with_a_signal_pending, NULL));
}

static void misuse_inherited(void *poller)
{
    assert_status(shoal_poll(poller, 0, 0, NULL, NULL), SHOAL_ERR_FORKED);
    assert_status(shoal_poller_descriptor(poller, &(int){0}), SHOAL_ERR_FORKED);
    shoal_poller_close(poller);
    assert_ok(shoal_ring_push(open_ring(join_test_domain(), "ring", 0), &(uint64_t){0}, 8, 0));
}

static void a_forked_child_leaves_the_parents_poller_working(void **state)
{
    shoal_ring *ring = open_ring(*state, "ring", SHOAL_RING_MPMC);
    shoal_poller *poller = open_poller(*state);
    int descriptor = descriptor_of(poller);

    assert_ok(shoal_poller_add_ring(poller, ring, SHOAL_READABLE, NULL));
    for (int i = 0; i < 20; i++) {
        child_join(child_start(misuse_inherited, poller));
        assert_that(is_readable(descriptor, PATIENCE_MS));
        assert_ok(shoal_ring_pop(ring, 8, 0, &(uint64_t){0}));
        assert_int_equal(ready_within(poller, 0), 0);
    }
    shoal_poller_close(poller);
    shoal_ring_close(ring);
}

/* There, what the program prints would raise it for good. */
static void the_descriptor_keeps_off_closed_standard_streams(void **state)
{
    shoal_poller *poller = open_poller(*state);
    int input = dup(STDIN_FILENO), descriptor;

    close(STDIN_FILENO);
    descriptor = descriptor_of(poller);
    shoal_poller_close(poller);
    if (input >= 0) {
        dup2(input, STDIN_FILENO);
        close(input);
    }
    assert_that(descriptor > STDERR_FILENO);
}

static void bad_arguments_are_refused(void **state)
{
    shoal_ring *ring = open_ring(*state, "ring", SHOAL_RING_MPMC), *foreign;
    shoal_poller *poller = open_poller(*state);
    shoal_domain *other;

    assert_ok(shoal_domain_open("other", NULL, &other));
    foreign = open_ring(other, "ring", SHOAL_RING_MPMC);
    assert_error(shoal_poller_add_ring(poller, foreign, SHOAL_READABLE, NULL), SHOAL_ERR_INVALID,
                 "a poller of its own");
    assert_error(shoal_poller_add_ring(poller, ring, 0, NULL), SHOAL_ERR_INVALID, "interest");
    assert_error(shoal_poller_add_ring(poller, ring, 4, NULL), SHOAL_ERR_INVALID, "interest");
    assert_error(shoal_poller_add_ring(poller, NULL, 1, NULL), SHOAL_ERR_INVALID, "NULL");
    assert_error(shoal_poller_remove(poller, ring), SHOAL_ERR_NOT_FOUND, "not been added");
    assert_error(shoal_poll(poller, 0, 1, NULL, NULL), SHOAL_ERR_INVALID, "NULL");
    assert_error(shoal_poll(NULL, 0, 0, NULL, NULL), SHOAL_ERR_INVALID, "NULL");
    shoal_poller_close(poller);
    shoal_ring_close(foreign);
    shoal_domain_close(other);
    shoal_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_channel_is_ready_as_its_calls_would_be),
        domain_test(every_kind_of_ring_is_ready_as_its_calls_would_be),
        domain_test(a_queue_is_ready_with_work_a_dead_peers_lease_or_its_end),
        domain_test(an_open_queue_is_ready_with_an_append_and_a_free_lease),
        domain_test(hundreds_of_handles_take_turns),
        domain_test(a_signal_rings_the_bells_that_watch_and_no_other),
        domain_test(a_blocking_poll_serves_three_processes),
        domain_test(an_epoll_loop_serves_three_processes),
        domain_test(the_descriptor_is_readable_until_a_poll_finds_nothing),
        domain_test(the_thread_takes_no_signal_and_under_a_hundredth_of_a_core),
        domain_test(a_forked_child_leaves_the_parents_poller_working),
        domain_test(the_descriptor_keeps_off_closed_standard_streams),
        domain_test(bad_arguments_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
