/*
 * Who is woken, when many sleep. A sleep that runs out would hide a lost wake, so this program
 * stands between the library and the kernel: it can make sleeps endless, and holds those who wake.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/doze.h"
#include "shm/wait.h"
#include "tests/ipc/executor/fixture.h"

#define CROWD 8

static struct scene {
    _Atomic uint64_t endless_from; /* the length from which a sleep has no end */
    turn_t asleep;                 /* in such a sleep */
    turn_t woken;
    _Atomic pid_t last_woken;
    turn_t released; /* those woken may go on */
    turn_t ready, called, served;
} * scene;

static shoal_domain *test_domain;
static bool is_member, is_in_crowd, is_to_doze;

/* While it is on, this process's sleeps run out at once. */
static struct {
    bool on;
    uint64_t last_length;
    struct event *signalled; /* once, during the next sleep, for some other sleeper */
} hurry;

/* As a great crowd would. */
static void book_all_turns(void)
{
    for (int i = 0; i < 1000; i++)
        doze_take_turn(test_domain, clock_now(), UINT64_MAX);
}

static uint64_t length_of(const struct timespec *span)
{
    return (uint64_t)span->tv_sec * SECOND + (uint64_t)span->tv_nsec;
}

long intercept(long number, ...) __asm__("syscall");

/* It reads six arguments, however many were given. */
__attribute__((no_sanitize("address"))) long intercept(long number, ...)
{
    long (*call)(long, ...), words[6], result;
    void *next = dlsym(RTLD_NEXT, "syscall");
    const struct timespec *span;
    bool is_watched, is_endless;
    va_list list;

    memcpy(&call, &next, sizeof(call));
    va_start(list, number);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        words[i] = va_arg(list, long);
    va_end(list);
    memcpy(&span, &words[3], sizeof(void *));
    if (hurry.on && number == SYS_futex && (int)words[1] == FUTEX_WAIT) {
        hurry.last_length = length_of(span);
        if (hurry.signalled)
            event_signal(hurry.signalled);
        hurry.signalled = NULL;
        errno = ETIMEDOUT;
        return -1;
    }
    is_watched = is_in_crowd && number == SYS_futex && (int)words[1] == FUTEX_WAIT;
    is_endless = is_watched && length_of(span) >= scene->endless_from;
    if (is_endless)
        scene->asleep++;
    result =
        call(number, words[0], words[1], words[2], is_endless ? 0 : words[3], words[4], words[5]);
    if (is_endless)
        scene->asleep--;
    if (is_watched && is_to_doze && result) {
        int number_of_error = errno;

        book_all_turns();
        errno = number_of_error;
    }
    if (is_watched && !result) {
        scene->last_woken = getpid();
        scene->woken++;
        turn_await(&scene->released, 1);
    }
    return result;
}

/* Something that a crowd waits on. Each member takes one, and no more. */
struct service {
    void *(*open)(shoal_domain *domain);
    void (*prepare)(void *handle); /* optional */
    void (*give)(void *handle);
    int (*take)(void *handle);
    void (*close)(void *handle);
};

static void *open_ring(shoal_domain *domain, const shoal_ring_options *options)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "it", options, &ring));
    return ring;
}

static void close_ring(void *ring)
{
    shoal_ring_close(ring);
}

static void *open_records(shoal_domain *domain)
{
    return open_ring(domain, SHOAL_OPTIONS(ring, .record_size = 8, .capacity = CROWD));
}

static int push(void *ring)
{
    return shoal_ring_push(ring, &(uint64_t){0}, 8, SHOAL_FOREVER);
}

static int pop(void *ring)
{
    return shoal_ring_pop(ring, 8, SHOAL_FOREVER, &(uint64_t){0});
}

static void give_record(void *ring)
{
    assert_ok(push(ring));
}

static void give_room(void *ring)
{
    assert_ok(pop(ring));
}

static void fill(void *ring)
{
    for (int i = 0; i < CROWD; i++)
        give_record(ring);
}

static void *open_tensors(shoal_domain *domain)
{
    return open_ring(domain, NULL);
}

static void give_tensor(void *ring)
{
    assert_ok(shoal_ring_send(ring, patterned_tensor(test_domain, 8, 0), 0));
}

static int take_tensor(void *ring)
{
    return shoal_ring_recv(ring, SHOAL_FOREVER, &(shoal_tensor){0});
}

static void *open_bytes(shoal_domain *domain)
{
    return open_ring(domain, SHOAL_OPTIONS(ring, .variable_length = true));
}

static void give_bytes(void *ring)
{
    assert_ok(shoal_ring_push_bytes(ring, "a", 1, 0));
}

static int take_bytes(void *ring)
{
    return shoal_ring_pop_bytes(ring, 1, SHOAL_FOREVER, &(char){0}, &(size_t){0});
}

static void *open_keys(shoal_domain *domain)
{
    shoal_rendezvous *rendezvous;

    assert_ok(shoal_rendezvous_open(domain, "it", NULL, &rendezvous));
    return rendezvous;
}

static void close_keys(void *rendezvous)
{
    shoal_rendezvous_close(rendezvous);
}

static int key;

static void give_message(void *rendezvous)
{
    assert_ok(shoal_rendezvous_send(rendezvous, &key, sizeof(key), &(shoal_message){0}, 0));
}

static int take_keyed(void *rendezvous)
{
    return shoal_rendezvous_recv(rendezvous, &key, sizeof(key), SHOAL_FOREVER, &(shoal_message){0});
}

static void *open_work(shoal_domain *domain)
{
    shoal_workqueue *queue;

    assert_ok(
        shoal_workqueue_open(domain, "it", SHOAL_OPTIONS(workqueue, .appendable = true), &queue));
    return queue;
}

static void close_work(void *queue)
{
    shoal_workqueue_close(queue);
}

static void give_work(void *queue)
{
    assert_ok(shoal_workqueue_append(queue, "a", 1, 0));
}

static int take_work(void *queue)
{
    return shoal_workqueue_take(queue, SHOAL_FOREVER, &(shoal_lease){0});
}

static shoal_pool *pool;

static void *open_nodes(shoal_domain *domain)
{
    shoal_executor *executor = open_executor(domain, NULL);

    return is_member ? (void *)open_worker(executor, (uint64_t)getpid()) : executor;
}

static void make_pool(void *executor)
{
    pool = trivial_pool(executor, "pool", CROWD);
}

static void close_nodes(void *executor)
{
    shoal_pool_close(pool);
    shoal_executor_close(executor);
}

static void give_node(void *executor)
{
    (void)executor;
    assert_ok(shoal_pool_submit(pool, NULL, 0, NULL, 0, &(shoal_run){0}));
}

static int take_node(void *worker)
{
    const shoal_task *task;

    return shoal_worker_take(worker, SHOAL_FOREVER, &task);
}

static const struct service records = {open_records, NULL, give_record, pop, close_ring};
static const struct service keys = {open_keys, NULL, give_message, take_keyed, close_keys};
static const struct service work = {open_work, NULL, give_work, take_work, close_work};

static const struct service *service;
static int expected;

static void take_one(void *number)
{
    void *handle;

    is_member = true;
    handle = service->open(join_test_domain());
    scene->ready++;
    turn_await(&scene->called, *(int *)number + 1);
    is_in_crowd = true;
    assert_status(service->take(handle), expected);
    scene->served++;
    child_park();
}

static void set_scene(shoal_domain *domain, uint64_t endless_from, int outcome)
{
    test_domain = domain;
    scene = shared_memory(sizeof(*scene));
    scene->endless_from = endless_from;
    expected = outcome;
    is_to_doze = false;
    key = 0;
}

/* Returns once they all sleep. With `own_keys`, each has its number as its key. */
static void *gather(const struct service *wanted, int count, bool own_keys)
{
    pid_t *members = calloc((size_t)count, sizeof(*members));
    void *handle = (service = wanted)->open(test_domain);

    if (service->prepare)
        service->prepare(handle);
    for (int i = 0; i < count; i++) {
        key = own_keys ? i : 0;
        members[i] = child_start(take_one, &i);
    }
    turn_await(&scene->ready, count);
    /* One at a time, or a sleep on a lock would be taken for one on the service. */
    for (int i = 1; i <= count; i++) {
        turn_pass(&scene->called, i);
        if (scene->endless_from != UINT64_MAX && !is_to_doze)
            turn_await(&scene->asleep, i);
    }
    if (scene->endless_from != UINT64_MAX)
        turn_await(&scene->asleep, count);
    for (int i = 0; i < count; i++)
        child_await_sleep(members[i]);
    free(members);
    return handle;
}

/* The one that is woken is held, so the rest can be woken only by it. */
static void wake_one_and_then_the_rest(shoal_domain *domain, const struct service *wanted)
{
    void *handle;

    set_scene(domain, 2 * MILLISECOND, 0);
    handle = gather(wanted, CROWD, false);
    for (int i = 0; i < CROWD; i++)
        service->give(handle);
    turn_await(&scene->woken, 1);
    usleep(20000);
    assert_int_equal(scene->woken, 1);
    turn_pass(&scene->released, 1);
    turn_await(&scene->served, CROWD);
    service->close(handle);
}

static void records_wake_one_who_wakes_the_rest(void **state)
{
    wake_one_and_then_the_rest(*state, &records);
}

static void so_does_room(void **state)
{
    static const struct service room = {open_records, fill, give_room, push, close_ring};

    wake_one_and_then_the_rest(*state, &room);
}

static void so_do_tensors(void **state)
{
    static const struct service tensors = {open_tensors, NULL, give_tensor, take_tensor,
                                           close_ring};

    wake_one_and_then_the_rest(*state, &tensors);
}

static void so_do_records_of_any_length(void **state)
{
    static const struct service bytes = {open_bytes, NULL, give_bytes, take_bytes, close_ring};

    wake_one_and_then_the_rest(*state, &bytes);
}

static void so_do_messages(void **state)
{
    wake_one_and_then_the_rest(*state, &keys);
}

static void so_does_work(void **state)
{
    wake_one_and_then_the_rest(*state, &work);
}

static void so_do_nodes(void **state)
{
    static const struct service nodes = {open_nodes, make_pool, give_node, take_node, close_nodes};

    wake_one_and_then_the_rest(*state, &nodes);
}

static void a_trickle_wakes_one_for_each_item(void **state)
{
    void *ring;

    set_scene(*state, 2 * MILLISECOND, 0);
    ring = gather(&records, CROWD, false);
    turn_pass(&scene->released, 1);
    for (int i = 1; i <= CROWD; i++) {
        give_record(ring);
        turn_await(&scene->served, i);
        assert_int_equal(scene->woken, i);
    }
    close_ring(ring);
}

/* There are more keys than events. */
static void a_message_wakes_its_own_receiver_among_other_keys(void **state)
{
    const int count = 65;
    void *rendezvous;

    set_scene(*state, 2 * MILLISECOND, 0);
    rendezvous = gather(&keys, count, true);
    turn_pass(&scene->released, 1);
    for (key = count - 1; key >= 0; key--) {
        give_message(rendezvous);
        turn_await(&scene->served, count - key);
    }
    close_keys(rendezvous);
}

static void the_end_of_work_reaches_every_taker(void **state)
{
    void *queue = open_work(*state);
    shoal_lease last;

    set_scene(*state, 2 * MILLISECOND, SHOAL_END);
    give_work(queue);
    assert_ok(shoal_workqueue_take(queue, 0, &last));
    assert_ok(shoal_workqueue_seal(queue));
    close_work(gather(&work, CROWD, false));
    turn_pass(&scene->released, 1);
    assert_ok(shoal_workqueue_ack(queue, &last));
    turn_await(&scene->served, CROWD);
    close_work(queue);
}

/* Their wants may have come to differ, as when another thread has taken a lease meanwhile. */
static void a_seal_wakes_every_taker_itself(void **state)
{
    void *queue;

    set_scene(*state, 2 * MILLISECOND, SHOAL_END);
    queue = gather(&work, CROWD, false);
    assert_ok(shoal_workqueue_seal(queue));
    turn_await(&scene->woken, CROWD);
    close_work(queue);
}

static void lose_the_baton(shoal_domain *domain, void (*strike)(pid_t))
{
    void *ring;

    set_scene(domain, UINT64_MAX, 0);
    ring = gather(&records, CROWD, false);
    for (int i = 1; i < CROWD; i++)
        give_record(ring);
    /* On a busy machine all may have been between two naps. */
    while (!scene->woken && scene->served < CROWD - 1)
        usleep(200);
    if (scene->woken)
        strike(scene->last_woken);
    turn_pass(&scene->released, 1);
    turn_await(&scene->served, CROWD - 1);
    close_ring(ring);
}

static void a_death_of_the_one_woken_only_delays_the_rest(void **state)
{
    lose_the_baton(*state, child_kill);
}

static void so_does_a_stop(void **state)
{
    lose_the_baton(*state, child_stop);
}

static void *gather_to_doze(shoal_domain *domain, int outcome)
{
    void *ring;

    set_scene(domain, LONGEST_NAP + 1, outcome);
    is_to_doze = true;
    ring = gather(&records, CROWD, false);
    turn_pass(&scene->released, 1);
    book_all_turns();
    return ring;
}

static void a_deletion_rouses_those_who_doze(void **state)
{
    void *ring = gather_to_doze(*state, SHOAL_ERR_NOT_FOUND);

    assert_ok(shoal_domain_delete(*state, "it"));
    turn_await(&scene->served, CROWD);
    close_ring(ring);
}

static void join_and_stay(void *joined)
{
    join_test_domain();
    turn_pass(joined, 1);
    child_park();
}

static void a_death_rouses_those_who_doze(void **state)
{
    turn_t *joined = shared_memory(sizeof(*joined));
    pid_t victim = child_start(join_and_stay, joined);
    void *ring;

    turn_await(joined, 1);
    ring = gather_to_doze(*state, 0);
    child_kill(victim);
    assert_ok(shoal_domain_recover(*state));
    turn_await(&scene->woken, CROWD);
    close_ring(ring);
}

/* Returns the length of the waiter's next sleep, in a great crowd. */
static uint64_t next_sleep(struct waiter *waiter, struct event *event)
{
    book_all_turns();
    hurry.on = true;
    for (hurry.last_length = 0; !hurry.last_length;)
        assert_that(wait_pause_for(waiter, event, "a test", 0) >= 0);
    hurry.on = false;
    return hurry.last_length;
}

static struct waiter old_waiter(shoal_domain *domain, struct event *event, uint64_t topic)
{
    struct waiter waiter = waiter_for(test_domain = domain, SHOAL_WAIT_SLEEP, SHOAL_FOREVER);

    waiter.topic = topic;
    next_sleep(&waiter, event);
    waiter.began -= 10 * SECOND;
    return waiter;
}

/* As when its own sweep finds the death. */
static void a_rouse_reaches_one_who_is_about_to_doze(void **state)
{
    struct event *event = bell_draw(*state);
    struct waiter waiter = old_waiter(*state, event, 0);

    doze_rouse_all(*state);
    assert_true(next_sleep(&waiter, event) <= LONGEST_NAP);
    waiter.turn = 0;
    assert_true(next_sleep(&waiter, event) > LONGEST_NAP);
}

static void one_who_does_no_chores_takes_no_turn(void **state)
{
    struct event *event = bell_draw(*state);
    struct waiter waiter = old_waiter(*state, event, 0);

    waiter.no_chores = true;
    assert_true(next_sleep(&waiter, event) <= LONGEST_NAP);
}

/* If it left with an item and the bit clear, no signal would reach the rest. */
static void one_whose_sleep_runs_out_takes_up_a_lost_baton(void **state)
{
    struct event *event = bell_draw(*state);
    struct waiter waiter = old_waiter(*state, event, SOLE_TOPIC);

    assert_false(wait_leave(&waiter));
    hurry.signalled = event;
    next_sleep(&waiter, event);
    assert_false(event_has_sleepers(event));
    assert_true(wait_leave(&waiter));
    assert_true(event_has_sleepers(event));
}

/* The first sleep of a wait that follows one which timed out after `timeout`. */
static uint64_t sleep_on_repeating(shoal_domain *domain, uint64_t timeout, bool is_signalled)
{
    struct event *event = bell_draw(test_domain = domain);
    struct waiter waiter = waiter_for(domain, SHOAL_WAIT_ADAPTIVE, timeout);

    while (wait_pause_for(&waiter, event, "a test", 0) >= 0)
        continue;
    if (is_signalled)
        event_signal(event);
    waiter = waiter_for(domain, SHOAL_WAIT_ADAPTIVE, SHOAL_FOREVER);
    return next_sleep(&waiter, event);
}

static void a_long_wait_that_is_repeated_goes_on_where_it_was(void **state)
{
    int tries = 50; /* it starts afresh if it loses the processor in between */

    while (sleep_on_repeating(*state, LONGEST_NAP, false) < LONGEST_NAP)
        assert_true(--tries);
    assert_int_equal(sleep_on_repeating(*state, LONGEST_NAP, true), MILLISECOND);
    assert_int_equal(sleep_on_repeating(*state, LONGEST_NAP / 10, false), MILLISECOND);
}

enum deadline_wait {
    FOR_THE_RUN,
    FOR_ROOM,
    IN_A_POLLER,
    DEADLINE_WAITS,
};

static void note_status(int status, const shoal_run_result *result, void *noted)
{
    (void)result;
    *(int *)noted = status;
}

static void outwait_a_deadline(void *how)
{
    /* For two seconds nobody dozes who waits for a peer. */
    const shoal_run_options *options = SHOAL_OPTIONS(run, .deadline = SHOAL_MILLISECONDS(2300));
    shoal_domain *domain = test_domain = join_test_domain();
    shoal_executor *executor;
    shoal_poller *poller;
    char name[] = {(char)('a' + *(int *)how), 0};
    int status = 0;

    assert_ok(shoal_executor_open(
        domain, name, SHOAL_OPTIONS(executor, .max_queued = SHOAL_NO_QUEUE), &executor));
    open_worker(executor, 0);
    pool = trivial_pool(executor, "pool", 1);
    is_in_crowd = is_to_doze = true;
    if (*(int *)how == FOR_ROOM)
        give_node(executor);
    if (*(int *)how == IN_A_POLLER) {
        assert_ok(shoal_poller_open(domain, NULL, &poller));
        assert_ok(shoal_pool_run_async(pool, NULL, 0, options, poller, note_status, &status, NULL));
        assert_ok(shoal_poll(poller, SHOAL_FOREVER, 0, NULL, &(size_t){0}));
    } else {
        status = shoal_pool_run(pool, NULL, 0, options, SHOAL_FOREVER, NULL);
    }
    assert_status(status, SHOAL_ERR_DEADLINE);
    scene->served++;
    child_park();
}

/* No signal tells of a deadline. */
static void nobody_dozes_through_a_deadline(void **state)
{
    set_scene(*state, LONGEST_NAP + 1, 0);
    turn_pass(&scene->released, 1);
    for (int how = 0; how < DEADLINE_WAITS; how++)
        child_start(outwait_a_deadline, &how);
    turn_await(&scene->served, DEADLINE_WAITS);
}

static void turns_are_spread_and_bounded(void **state)
{
    uint64_t now = clock_now(), last = 0;

    for (int i = 0; i < 6; i++)
        assert_int_equal(doze_take_turn(*state, now, UINT64_MAX), now + LONGEST_NAP);
    for (int i = 6; i < 128; i++) {
        uint64_t turn = doze_take_turn(*state, now, UINT64_MAX);

        assert_true(turn >= last + 10 * MILLISECOND);
        last = turn;
    }
    assert_int_equal(doze_take_turn(*state, now, SECOND), now + SECOND);
    for (int i = 0; i < 1000; i++)
        assert_true(doze_take_turn(*state, now, UINT64_MAX) <= now + 3 * SECOND);
    now += 3 * SECOND;
    assert_int_equal(doze_take_turn(*state, now, UINT64_MAX), now + LONGEST_NAP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(records_wake_one_who_wakes_the_rest),
        domain_test(so_does_room),
        domain_test(so_do_tensors),
        domain_test(so_do_records_of_any_length),
        domain_test(so_do_messages),
        domain_test(so_does_work),
        domain_test(so_do_nodes),
        domain_test(a_trickle_wakes_one_for_each_item),
        domain_test(a_message_wakes_its_own_receiver_among_other_keys),
        domain_test(the_end_of_work_reaches_every_taker),
        domain_test(a_seal_wakes_every_taker_itself),
        domain_test(a_death_of_the_one_woken_only_delays_the_rest),
        domain_test(so_does_a_stop),
        domain_test(a_deletion_rouses_those_who_doze),
        domain_test(a_death_rouses_those_who_doze),
        domain_test(a_rouse_reaches_one_who_is_about_to_doze),
        domain_test(one_who_does_no_chores_takes_no_turn),
        domain_test(one_whose_sleep_runs_out_takes_up_a_lost_baton),
        domain_test(a_long_wait_that_is_repeated_goes_on_where_it_was),
        domain_test(nobody_dozes_through_a_deadline),
        domain_test(turns_are_spread_and_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
