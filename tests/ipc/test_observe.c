/* shoal/observe.h, through a real observer, whose mapping cannot be written. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/object.h"
#include "shm/base/clock.h"
#include "tests/support/confine.h"

/* The last look, a line for each object: "kind name[/part] figure=value ...". */
static char report[1 << 16];
static const char *wanted_name;
static uint64_t wanted_bytes;

static shoal_domain *observe(void)
{
    shoal_domain *observer;

    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .observe = true), &observer));
    return observer;
}

static void write_object(const shoal_object_info *object, void *out)
{
    fprintf(out, "\n%s %s", object->kind, object->name);
    if (object->part)
        fprintf(out, "/%.*s", (int)object->part_size, (const char *)object->part);
    else if (wanted_name && !strcmp(object->name, wanted_name))
        wanted_bytes = object->bytes;
    for (const shoal_figure *figure = object->figures; figure; figure = figure->next) {
        if (figure->text)
            fprintf(out, " %s=%s", figure->name, figure->text);
        else
            fprintf(out, " %s=%" PRIu64, figure->name, figure->value);
    }
    fputc(' ', out);
}

static const char *look(void)
{
    shoal_domain *observer = observe();
    FILE *out = fmemopen(memset(report, 0, sizeof(report)), sizeof(report) - 1, "w");

    assert_ok(shoal_domain_list_objects(observer, write_object, out));
    fclose(out);
    shoal_domain_close(observer);
    return report;
}

#define assert_shown(...)                                   \
    do {                                                    \
        char words[256];                                    \
                                                            \
        snprintf(words, sizeof(words), __VA_ARGS__);        \
        if (!strstr(look(), words))                         \
            fail_msg("'%s' is not in:%s\n", words, report); \
    } while (0)

static uint64_t bytes_in(const char *name)
{
    wanted_name = name;
    look();
    return wanted_bytes;
}

struct sighting {
    pid_t pid;
    shoal_peer_info info;
    shoal_wait_info wait;
    char words[512]; /* "what|kind|name|key" */
};

static void note_peer(const shoal_peer_info *peer, void *context)
{
    struct sighting *seen = context;
    const shoal_wait_info *wait = peer->waits;

    if (peer->pid != seen->pid)
        return;
    seen->info = *peer;
    if (!wait)
        return;
    seen->wait = *wait;
    snprintf(seen->words, sizeof(seen->words), "%s|%s|%s|%.*s", wait->what, wait->kind, wait->name,
             (int)wait->key_size, wait->key ? (const char *)wait->key : "");
}

static struct sighting sight(pid_t pid)
{
    struct sighting seen = {.pid = pid};
    shoal_domain *observer = observe();

    assert_ok(shoal_domain_list_peers(observer, note_peer, &seen));
    shoal_domain_close(observer);
    return seen;
}

static struct sighting await_wait(pid_t pid, uint64_t at_least)
{
    for (uint64_t deadline = clock_now() + PATIENCE; clock_now() < deadline; usleep(1000)) {
        struct sighting seen = sight(pid);

        if (*seen.words && seen.wait.waited_ns >= at_least)
            return seen;
    }
    fail_msg("pid %d was never seen to wait\n", pid);
}

static void rings_of_every_kind_count_their_items(void **state)
{
    static const char *const names[] = {"MPMC", "SPSC", "broadcast"};
    static const shoal_ring_kind kinds[] = {SHOAL_RING_MPMC, SHOAL_RING_SPSC, SHOAL_RING_BROADCAST};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        shoal_ring *ring;
        uint64_t word = 0;

        assert_ok(shoal_ring_open(
            *state, names[i],
            SHOAL_OPTIONS(ring, .kind = kinds[i], .capacity = 8, .record_size = 8), &ring));
        assert_status(shoal_ring_pop(ring, 8, 0, &word), SHOAL_EMPTY);
        for (int count = 0; count < 100 + 8; count++) {
            assert_ok(shoal_ring_push(ring, &word, 8, 0));
            if (count < 100)
                assert_ok(shoal_ring_pop(ring, 8, 0, &word));
        }
        assert_shown("ring %s depth=8 capacity=8 pushed=108 popped=100 type=%s ", names[i],
                     names[i]);
        assert_ok(shoal_ring_pop(ring, 8, 0, &word));
        assert_shown("ring %s depth=7 capacity=8 pushed=108 popped=101 ", names[i]);
        shoal_ring_close(ring);
    }
}

static void channels_count_through_changes_of_key(void **state)
{
    shoal_message message = {0};
    shoal_rendezvous *rendezvous;

    assert_ok(shoal_rendezvous_open(
        *state, "mail", SHOAL_OPTIONS(rendezvous, .channels = 4, .depth = 4), &rendezvous));
    for (int key = 0; key < 50; key++) {
        assert_ok(shoal_rendezvous_send(rendezvous, &key, sizeof(key), &(shoal_message){0}, 0));
        assert_ok(shoal_rendezvous_recv(rendezvous, &key, sizeof(key), 0, &message));
    }
    for (int i = 0; i < 3; i++)
        assert_ok(shoal_rendezvous_send(rendezvous, "grad", 4, &(shoal_message){0}, 0));
    assert_ok(shoal_rendezvous_recv(rendezvous, "grad", 4, 0, &message));
    assert_shown("rendezvous mail queued=2 sent=53 received=51 busy_channels=1 aborted=0 \n"
                 "channel mail/grad depth=2 capacity=4 sent=3 received=1 ");
    assert_null(strstr(strstr(report, "\nchannel") + 1, "\nchannel"));
    shoal_rendezvous_close(rendezvous);
}

static void a_queue_shows_its_progress(void **state)
{
    shoal_workqueue *queue, *endless;
    shoal_lease lease;

    assert_ok(shoal_workqueue_open(*state, "work",
                                   SHOAL_OPTIONS(workqueue, .count = 10, .num_epochs = 3), &queue));
    for (int i = 0; i < 14; i++) {
        assert_ok(shoal_workqueue_take(queue, 0, &lease));
        if (i < 12)
            assert_ok(shoal_workqueue_ack(queue, &lease));
    }
    assert_shown("work queue work acknowledged=12 remaining=18 leased=2 oldest_holder=%u epoch=1 ",
                 shoal_domain_self(*state));
    assert_ok(shoal_workqueue_open(
        *state, "endless", SHOAL_OPTIONS(workqueue, .count = 10, .num_epochs = SHOAL_ENDLESS),
        &endless));
    assert_shown("work queue endless acknowledged=0 leased=0 ");
    shoal_workqueue_close(endless);
    shoal_workqueue_close(queue);
}

/* One object of each kind that the tests above have not made. */
static void make_the_rest(shoal_domain *domain)
{
    shoal_variable *variable;
    shoal_table *table;
    shoal_registry *registry;
    shoal_executor *executor;
    shoal_graph *graph;
    shoal_pool *pool;
    float rows[3 * 4];

    assert_ok(shoal_variable_open(
        domain, "w", SHOAL_OPTIONS(variable, .ndim = 2, .shape = {1024, 256}), &variable));
    shoal_variable_close(variable);
    assert_ok(
        shoal_table_open(domain, "emb", SHOAL_OPTIONS(table, .ndim = 1, .shape = {4}), &table));
    assert_ok(shoal_table_lookup(table, (int64_t[]){7, 8, 9}, 3, NULL, ARRAY_SIZE(rows), rows));
    shoal_table_close(table);
    assert_ok(shoal_registry_open(domain, "models", NULL, &registry));
    shoal_registry_close(registry);
    assert_ok(shoal_executor_open(domain, "stages", NULL, &executor));
    assert_ok(shoal_graph_create(NULL, &graph));
    assert_ok(shoal_graph_add_node(graph, "only", SHOAL_OPTIONS(node, .function = "f")));
    assert_ok(shoal_pool_create(executor, "plan", graph, 4, NULL, &pool));
    shoal_graph_close(graph);
    shoal_pool_close(pool);
    shoal_executor_close(executor);
}

static void the_other_kinds_have_figures(void **state)
{
    shoal_registry *registry;
    shoal_server *server;

    make_the_rest(*state);
    assert_ok(shoal_registry_open(*state, "models", NULL, &registry));
    assert_ok(shoal_server_open(registry, "net", "1.2.0", NULL, &server));
    assert_shown("variable w dtype=float32 shape=[1024, 256] updates=0 ");
    assert_in_range(bytes_in("w"), MiB, MiB + 8 * KiB);
    assert_shown("table emb keys=3 waiting_keys=0 updates=0 width=4 ");
    assert_shown("registry models servers=1 queued=0 ");
    assert_shown("server models/0 predictor=net:1.2.0 process=%u load=0 ",
                 shoal_domain_self(*state));
    assert_shown("executor stages workers=0 active=0 ");
    assert_shown("plan active=0 slots=4 nodes=1 ");
    shoal_server_close(server);
    shoal_registry_close(registry);
}

static void steps_and_checkpoints_appear_once_used(void **state)
{
    assert_string_equal(look(), "");
    assert_ok(shoal_step_begin(*state, 7, NULL, 0));
    assert_true(sight(getpid()).info.in_step);
    assert_int_equal(sight(getpid()).info.step, 7);
    assert_ok(shoal_step_end(*state));
    assert_shown("steps  step=7 participants=1 ");
    assert_ok(shoal_checkpoint_save(*state, sandbox_path("saved"), 7,
                                    SHOAL_OPTIONS(save, .no_io_uring = true), NULL));
    assert_shown("checkpoints  step=7 age=");
    assert_shown(" phase=done ");
    assert_shown(" saves=1 restores=0 without_io_uring=1 ");
    assert_ok(shoal_step_withdraw(*state));
}

static void memory_is_put_down_to_whoever_has_it(void **state)
{
    shoal_tensor kept = patterned_tensor(*state, 3 * MiB, 1), again;
    shoal_ring *ring;
    uint64_t empty;

    assert_ok(shoal_ring_open(*state, "ring", NULL, &ring));
    empty = bytes_in("ring");
    assert_ok(shoal_tensor_retain(kept, &again));
    assert_ok(shoal_ring_send(ring, patterned_tensor(*state, 5 * MiB, 2), 0));
    assert_int_equal(sight(getpid()).info.held_bytes, 3 * MiB);
    assert_int_equal(sight(getpid()).info.held_tensors, 1);
    assert_int_equal(sight(getpid()).info.allocated_bytes, stats_of(*state).used_bytes);
    assert_int_equal(bytes_in("ring"), empty + 5 * MiB);
    assert_ok(shoal_tensor_release(again));
    assert_ok(shoal_ring_recv(ring, 0, &again));
    assert_int_equal(sight(getpid()).info.held_bytes, 8 * MiB);
    assert_int_equal(bytes_in("ring"), empty);
    assert_ok(shoal_tensor_release(again));
    assert_ok(shoal_tensor_release(kept));
    shoal_ring_close(ring);
}

static void meet_at_the_barrier(void *argument)
{
    shoal_group *group;

    (void)argument;
    assert_ok(shoal_group_open(join_test_domain(), "ranks", 1, 2, NULL, &group));
    assert_ok(shoal_group_barrier(group, PATIENCE));
    child_park();
}

static void a_sleeper_says_whom_it_waits_for(void **state)
{
    struct sighting seen;
    shoal_group *group;
    pid_t child;

    assert_ok(shoal_group_open(*state, "ranks", 0, 2, NULL, &group));
    assert_shown("group ranks ranks=2 rounds=0 missing=1 ");
    seen = await_wait(child = child_start(meet_at_the_barrier, NULL), 0);
    assert_string_equal(seen.words, "rank 0|group|ranks|");
    assert_int_equal(seen.wait.peer, shoal_domain_self(*state));
    assert_true(seen.info.alive && seen.info.visible);
    assert_shown("rank ranks/0 process=%u behind=1 ", shoal_domain_self(*state));
    assert_ok(shoal_group_barrier(group, PATIENCE));
    for (uint64_t deadline = clock_now() + PATIENCE; *sight(child).words; usleep(1000))
        assert_that(clock_now() < deadline);
    child_kill(child);
    shoal_group_close(group);
}

static void receive_in_slices(void *argument)
{
    shoal_rendezvous *rendezvous;
    shoal_message message;

    (void)argument;
    assert_ok(shoal_rendezvous_open(join_test_domain(), "mail", NULL, &rendezvous));
    while (shoal_rendezvous_recv(rendezvous, "grad", 4, SHOAL_MILLISECONDS(10), &message))
        continue;
}

static void repeated_timeouts_are_one_wait_and_death_ends_it(void **state)
{
    pid_t child = child_start(receive_in_slices, NULL);
    struct sighting seen = await_wait(child, SHOAL_MILLISECONDS(200));

    assert_string_equal(seen.words, "a message|rendezvous|mail|grad");
    child_kill(child);
    seen = sight(child);
    assert_true(seen.info.peer && !seen.info.alive && !*seen.words);
    assert_int_equal(stats_of(*state).recoveries, 0);
    assert_ok(shoal_domain_recover(*state));
    assert_int_equal(sight(child).info.peer, 0);
}

static void a_dead_sleepers_record_is_used_again(void **state)
{
    const struct wait_cause cause = {.what = "nothing", .object = NO_OBJECT};
    shoal_domain *domain = *state;
    struct sleeper *sleeper;

    for (int i = 0; i < SLEEPERS; i++)
        domain->segment->sleepers[i].state = (uint64_t)domain->self << 2;
    assert_null(sleeper_enter(domain, &cause, 0));
    for (int i = 0; i < SLEEPERS; i++)
        domain->segment->sleepers[i].state = (uint64_t)(domain->self + PEER_SLOTS) << 2;
    assert_non_null(sleeper = sleeper_enter(domain, &cause, 0));
    assert_string_equal(sight(getpid()).words, "nothing|||");
    sleeper_leave(sleeper);
}

static void join_by_path(void *turn)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(sandbox_path("file"), NULL, &domain));
    turn_pass(turn, 1);
    turn_await(turn, 2);
}

static void join_from_another_namespace(void *turn)
{

    confine_pids(join_by_path, turn);
}

static void a_pid_of_another_namespace_is_not_trusted(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    struct sighting seen = {.pid = 1};
    shoal_domain *domain;
    pid_t child;

    (void)state;
    assert_ok(shoal_domain_open(sandbox_path("file"), NULL, &domain));
    child = child_start(join_from_another_namespace, turn);
    for (siginfo_t info = {0}; !*turn && !info.si_pid; usleep(1000))
        waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
    assert_ok(shoal_domain_list_peers(domain, note_peer, &seen));
    turn_pass(turn, 2);
    shoal_domain_close(domain);
    child_join(child);
    assert_true(seen.info.alive && !seen.info.visible);
}

/* What an observer finds in a body that was freed and reused under it, a few words at a time. */
static void scribbled_bodies_are_read_safely(void **state)
{
    shoal_rendezvous *rendezvous;
    shoal_workqueue *queue;
    shoal_domain *observer;
    shoal_group *group;
    shoal_ring *ring;
    uint64_t seed = 1;

    make_the_rest(*state);
    assert_ok(shoal_ring_open(*state, "ring", SHOAL_OPTIONS(ring, .capacity = 8), &ring));
    assert_ok(shoal_rendezvous_open(
        *state, "mail", SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = 2), &rendezvous));
    assert_ok(shoal_workqueue_open(*state, "work",
                                   SHOAL_OPTIONS(workqueue, .count = 3, .max_leases = 4,
                                                 .appendable = true, .append_capacity = 4,
                                                 .append_size = 8),
                                   &queue));
    assert_ok(shoal_group_open(*state, "ranks", 0, 2, NULL, &group));
    observer = observe();
    for (int round = 0; round < 4000; round++) {
        static uint32_t before[1024];
        FILE *out = fmemopen(report, sizeof(report), "w");
        struct object object;
        size_t words;

        assert_true(object_peek(*state, random_below(&seed, names_count(*state)), &object));
        words = min_u64(object.size / sizeof(*before), ARRAY_SIZE(before));
        memcpy(before, object.body, words * sizeof(*before));
        for (uint64_t hits = 1ULL << random_below(&seed, 10); hits; hits--)
            ((uint32_t *)object.body)[random_below(&seed, 1 + random_below(&seed, words))] =
                (uint32_t)random_below(&seed, 2ULL << random_below(&seed, 32));
        assert_ok(shoal_domain_list_objects(observer, write_object, out));
        memcpy(object.body, before, words * sizeof(*before));
        object_unpin(&object);
        fclose(out);
    }
    shoal_domain_close(observer);
    shoal_group_close(group);
    shoal_workqueue_close(queue);
    shoal_rendezvous_close(rendezvous);
    shoal_ring_close(ring);
}

static void bad_arguments_are_refused(void **state)
{
    assert_error(shoal_domain_list_peers(*state, NULL, NULL), SHOAL_ERR_INVALID, "visit");
    assert_error(shoal_domain_list_objects(*state, NULL, NULL), SHOAL_ERR_INVALID, "visit");
    assert_error(shoal_domain_list_peers(NULL, note_peer, NULL), SHOAL_ERR_INVALID, "NULL");
    assert_error(shoal_domain_remove(NULL, false, NULL), SHOAL_ERR_INVALID, "NULL");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(rings_of_every_kind_count_their_items),
        domain_test(channels_count_through_changes_of_key),
        domain_test(a_queue_shows_its_progress),
        domain_test(the_other_kinds_have_figures),
        domain_test(steps_and_checkpoints_appear_once_used),
        domain_test(memory_is_put_down_to_whoever_has_it),
        domain_test(a_sleeper_says_whom_it_waits_for),
        domain_test(repeated_timeouts_are_one_wait_and_death_ends_it),
        domain_test(a_dead_sleepers_record_is_used_again),
        sandbox_test(a_pid_of_another_namespace_is_not_trusted),
        domain_test(scribbled_bodies_are_read_safely),
        domain_test(bad_arguments_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
