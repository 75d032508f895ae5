/* How waits use the processor and the kernel. These count events; speed is for the benchmarks. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "tests/support/support.h"

static shoal_ring *open_ring(shoal_domain *domain, int number, uint32_t record_size,
                             shoal_wait_mode wait)
{
    shoal_ring *ring;
    char name[16];

    (void)snprintf(name, sizeof(name), "ring%d", number);
    assert_ok(shoal_ring_open(domain, name,
                              SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC, .capacity = 4,
                                            .record_size = record_size, .wait = wait),
                              &ring));
    return ring;
}

static struct rusage usage_so_far(void)
{
    struct rusage usage;

    assert_that(!getrusage(RUSAGE_THREAD, &usage));
    return usage;
}

static uint64_t cpu_time(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static void a_timeout_is_never_early(void **state)
{
    uint64_t record;

    for (int wait = SHOAL_WAIT_ADAPTIVE; wait <= SHOAL_WAIT_SLEEP; wait++) {
        shoal_ring *ring = open_ring(*state, 0, 8, (shoal_wait_mode)wait);

        assert_status(shoal_ring_pop(ring, 8, 0, &record), SHOAL_EMPTY);
        for (uint64_t timeout = 1; timeout < 50 * MILLISECOND; timeout *= 8) {
            uint64_t start = clock_now();

            assert_error(shoal_ring_pop(ring, 8, timeout, &record), SHOAL_TIMED_OUT,
                         "ring 'ring0': timed out waiting for an item");
            assert_true(clock_now() - start >= timeout);
        }
        shoal_ring_close(ring);
    }
}

static void an_idle_receiver_uses_under_a_hundredth_of_a_core(void **state)
{
    shoal_ring *ring = open_ring(*state, 0, 8, SHOAL_WAIT_ADAPTIVE);
    long sleeps = usage_so_far().ru_nvcsw;
    uint64_t used = cpu_time(), record;

    assert_status(shoal_ring_pop(ring, 8, 2 * SECOND, &record), SHOAL_TIMED_OUT);
    assert_in_range(cpu_time() - used, 0, 2 * SECOND / 100);
    assert_in_range(usage_so_far().ru_nvcsw - sleeps, 1, 40);
    shoal_ring_close(ring);
}

struct relay {
    int from, to;
    uint64_t laps;
    uint32_t record_size;
    shoal_wait_mode wait;
    bool starts;
};

static void pass_on(const struct relay *relay, shoal_domain *domain, shoal_ring *to, uint64_t lap)
{
    shoal_tensor tensor;

    if (relay->record_size) {
        assert_ok(shoal_ring_push(to, &lap, 8, PATIENCE));
        return;
    }
    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT64, 1, &(int64_t){512}, NULL, &tensor));
    *(uint64_t *)shoal_tensor_data(tensor) = lap;
    assert_ok(shoal_ring_send(to, tensor, PATIENCE));
}

static void expect_lap(const struct relay *relay, shoal_ring *from, uint64_t lap)
{
    shoal_tensor tensor;
    uint64_t got;

    if (relay->record_size) {
        assert_ok(shoal_ring_pop(from, 8, PATIENCE, &got));
    } else {
        assert_ok(shoal_ring_recv(from, PATIENCE, &tensor));
        got = *(uint64_t *)shoal_tensor_data(tensor);
        assert_ok(shoal_tensor_release(tensor));
    }
    assert_that(got == lap);
}

static void run_laps(const struct relay *relay, void (*after_warming)(void))
{
    shoal_domain *domain = join_test_domain();
    shoal_ring *from = open_ring(domain, relay->from, relay->record_size, relay->wait);
    shoal_ring *to = open_ring(domain, relay->to, relay->record_size, relay->wait);

    for (uint64_t lap = 0; lap < relay->laps; lap++) {
        if (lap == 10 && after_warming)
            after_warming();
        if (relay->starts)
            pass_on(relay, domain, to, lap);
        expect_lap(relay, from, lap);
        if (!relay->starts)
            pass_on(relay, domain, to, lap);
    }
}

static void relay_on_one_cpu(void *relay)
{
    size_t count;
    int cpu;

    assert_ok(shoal_numa_cpus(-1, 1, &cpu, &count));
    assert_ok(shoal_numa_pin_cpu(cpu));
    run_laps(relay, NULL);
    /* A waiter that spun its full time before giving way would have used 200 us a lap. */
    assert_that(cpu_time() < ((const struct relay *)relay)->laps * 100 * MICROSECOND);
}

static void more_processes_than_cores_keep_moving(void **state)
{
    pid_t children[8];

    (void)state;
    for (int wait = SHOAL_WAIT_ADAPTIVE; wait <= SHOAL_WAIT_SLEEP; wait += SHOAL_WAIT_SLEEP) {
        for (int i = 0; i < 8; i++)
            children[i] = child_start(relay_on_one_cpu, &(struct relay){i, (i + 1) % 8, 500, 8,
                                                                        (shoal_wait_mode)wait, !i});
        for (int i = 0; i < 8; i++)
            child_join(children[i]);
    }
}

static void on_signal(int number)
{
    (void)number;
}

static void wait_until_interrupted(void *unused)
{
    const struct itimerval often = {{0, 20000}, {0, 20000}};
    shoal_domain *domain = join_test_domain();
    shoal_ring *ring = open_ring(domain, 0, 8, SHOAL_WAIT_ADAPTIVE);
    shoal_rendezvous *rendezvous;
    shoal_workqueue *queue;
    shoal_message message;
    uint64_t record = 0;

    (void)unused;
    assert_ok(shoal_rendezvous_open(domain, "rendezvous", NULL, &rendezvous));
    assert_ok(shoal_workqueue_open(domain, "queue",
                                   SHOAL_OPTIONS(workqueue, .count = 2, .window = 1), &queue));
    assert_ok(shoal_workqueue_take(queue, 0, &message.lease));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);

    assert_status(shoal_ring_pop(ring, 8, SHOAL_FOREVER, &record), SHOAL_INTERRUPTED);
    while (!shoal_ring_push(ring, &record, 8, 0))
        continue;
    assert_status(shoal_ring_push(ring, &record, 8, SHOAL_FOREVER), SHOAL_INTERRUPTED);
    assert_status(shoal_rendezvous_recv(rendezvous, "k", 1, SHOAL_FOREVER, &message),
                  SHOAL_INTERRUPTED);
    assert_status(shoal_workqueue_take(queue, SHOAL_FOREVER, &message.lease), SHOAL_INTERRUPTED);
}

static void a_signal_ends_any_wait(void **state)
{
    (void)state;
    child_join(child_start(wait_until_interrupted, NULL));
}

/* A call that nothing else makes, to show in the trace where set-up ends. */
static void mark_the_trace(void)
{
    getppid();
}

static void relay_alone_on_a_cpu(void *argument)
{
    const struct relay *relay = argument;
    size_t count;
    int cpus[2];

    assert_ok(shoal_numa_cpus(-1, 2, cpus, &count));
    if (count < 2)
        _exit(CHILD_SKIPS);
    assert_ok(shoal_numa_pin_cpu(cpus[relay->starts]));
    run_laps(relay, mark_the_trace);
    mark_the_trace();
}

static void trace_self(void *argument)
{
    char self[PATH_MAX] = "";

    assert_that(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
    execlp("strace", "strace", "-o", sandbox_path("trace"), self, argument, NULL);
    _exit(CHILD_SKIPS);
}

static size_t calls_between_marks(void)
{
    FILE *trace = fopen(sandbox_path("trace"), "r");
    size_t marks = 0, calls = 0;
    char line[4096];

    assert_non_null(trace);
    while (fgets(line, sizeof(line), trace)) {
        if (!strncmp(line, "getppid", 7))
            marks++;
        else if (marks == 1)
            calls++;
    }
    (void)fclose(trace);
    assert_int_equal(marks, 2);
    return calls;
}

static struct relay busy_relay(bool tensors, bool starts)
{
    return (struct relay){2 * tensors + starts, 2 * tensors + !starts, 1000000,
                          tensors ? 0 : 8,      SHOAL_WAIT_SPIN,       starts};
}

static void a_million_round_trips_make_no_system_call(void **state)
{
    (void)state;
    skip_if_sanitized();
    for (int tensors = 0; tensors < 2; tensors++) {
        struct relay echo = busy_relay(tensors, false);
        pid_t partner = child_start(relay_alone_on_a_cpu, &echo);
        uint64_t start = clock_now();

        child_join(child_start(trace_self, (void *)(tensors ? "tensors" : "records")));
        child_join(partner);
        /* A partner that the scheduler holds up is not busy, and is asked after now and then. */
        assert_in_range(calls_between_marks(), 0, 4 + (clock_now() - start) / (50 * MILLISECOND));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_timeout_is_never_early),
        domain_test(an_idle_receiver_uses_under_a_hundredth_of_a_core),
        domain_test(more_processes_than_cores_keep_moving),
        domain_test(a_signal_ends_any_wait),
        domain_test(a_million_round_trips_make_no_system_call),
    };

    if (argc == 2) {
        struct relay relay = busy_relay(!strcmp(argv[1], "tensors"), true);

        relay_alone_on_a_cpu(&relay);
        return 0;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
