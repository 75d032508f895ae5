/* shoal-pipeline learns what shoal-train does, whatever happens to its processes. */
#include <errno.h>
#include <linux/io_uring.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/examples/idx_files.h"
#include "tests/support/confine.h"

#define PIPELINE SHOAL_PIPELINE, "--data=data"
#define pipeline(...) (program_start(PIPELINE, __VA_ARGS__), finish_training())

#define STEPS 2 /* in an epoch of four micro-batches to a step */

/* A sum of two terms has no order, so these agree to the bit. The last step lacks a batch. */
static void the_stages_compute_what_one_trainer_does(void **state)
{
    (void)state;
    assert_same(train("--trainers=1"), pipeline("--micro-batches=1"));
    assert_same(train("--trainers=2"), pipeline("--micro-batches=2"));
}

static void only_the_seed_and_the_micro_batches_matter(void **state)
{
    struct result result = pipeline("--epochs=12", "--workers=1", "--loaders=1");

    (void)state;
    assert_that(result.accuracy > 0.95);
    assert_int_equal(count_occurrences(program.output, "  samples 801  loss "), 12);
    assert_same(result, pipeline("--epochs=12", "--workers=4", "--loaders=3"));
    assert_different(result, pipeline("--epochs=12", "--seed=0"));
    assert_different(result, pipeline("--epochs=12", "--micro-batches=16"));
    assert_int_equal(count_occurrences(program.output, "  samples 801  loss "), 12);
}

static void live_through_kills(const char *workers)
{
    static const char *const names[] = {"hidden-0", "output-0", "update-0", "loader-0"};
    struct result expected = pipeline("--epochs=1000");
    uint64_t seed = 40;

    program_start(PIPELINE, "--epochs=1000", workers);
    program_await("started driver-0");
    for (int kills = 0; kills < 40; kills++) {
        char started[32];

        /* It is never more than a page of output ahead, so 1,000 epochs outlast the kills. */
        for (int i = 0; i < 3; i++)
            program_await("epoch ");
        usleep((useconds_t)random_below(&seed, 1000));
        kill_worker(names[kills % 4]);
        snprintf(started, sizeof(started), "started %s", names[kills % 4]);
        program_await(started);
    }
    assert_same(expected, finish_training());
    assert_int_equal(count_occurrences(program.errors, "died (Killed): replacing it"), 40);
    assert_int_equal(count_occurrences(program.output, "started driver-0"), 1);
}

static void another_worker_takes_over(void **state)
{
    (void)state;
    live_through_kills("--workers=2");
}

static void a_sole_worker_is_waited_for(void **state)
{
    (void)state;
    live_through_kills("--workers=1");
}

static void it_resumes_from_its_checkpoints(void **state)
{
    struct result expected = pipeline("--epochs=400");
    int saved;

    (void)state;
    program_start(PIPELINE, "--epochs=400", "--checkpoint=saved");
    program_await("epoch 3/");
    kill_worker("driver-0");
    assert_in_range(program_await_number("resumed step="), 2 * STEPS, 399 * STEPS);
    program_await("epoch ");
    program_kill(-program.pid);

    program_start(PIPELINE, "--epochs=400", "--checkpoint=saved", "--workers=1");
    assert_in_range(program_await_number("resumed step="), 2 * STEPS, 399 * STEPS);
    program_await("epoch ");
    await_worker("driver-0");
    assert_ok(kill(-program.pid, SIGTERM));
    saved = program_await_number("saved step=");
    assert_exit(program_finish(), -SIGTERM, "");

    program_start(PIPELINE, "--epochs=400", "--checkpoint=saved");
    /* Training goes on until the workers are stopped, and may save another epoch meanwhile. */
    assert_that(program_await_number("resumed step=") >= saved);
    assert_same(expected, finish_training());
}

static void it_shares_checkpoints_with_shoal_train(void **state)
{
    struct result expected = train("--epochs=6");

    (void)state;
    train("--epochs=2", "--checkpoint=saved");
    pipeline("--epochs=4", "--checkpoint=saved", "--micro-batches=2");
    assert_printed("resumed step=8\n");
    assert_same(expected, train("--epochs=6", "--checkpoint=saved"));
    assert_printed("resumed step=16\n");
    assert_exit(program_run(PIPELINE, "--checkpoint=saved"), 1, "micro-batches 2, not 4");
}

static void note_writer(const shoal_object_info *object, void *without_io_uring)
{
    for (const shoal_figure *figure = object->figures; figure; figure = figure->next)
        if (!strcmp(figure->name, "without_io_uring"))
            *(int *)without_io_uring = (int)figure->value;
}

static void observe(const char *name, void *without_io_uring)
{
    shoal_domain *observer;

    assert_ok(shoal_domain_open(name, SHOAL_OPTIONS(domain, .observe = true), &observer));
    assert_ok(shoal_domain_list_objects(observer, note_writer, without_io_uring));
    shoal_domain_close(observer);
}

/* Asks the job's domain how its last checkpoint reached the disk. */
static void save_and_ask(void *refused)
{
    int without_io_uring = -1;

    if (refused)
        confine_refuse(SYS_io_uring_setup, EPERM);
    program_start(PIPELINE, "--epochs=400", refused ? "--checkpoint=a" : "--checkpoint=b");
    program_await("epoch 3/"); /* its save has waited for the one before */
    assert_ok(shoal_domain_list(observe, &without_io_uring));
    program_kill(program.pid);
    assert_int_equal(without_io_uring, refused != NULL);
}

static void it_saves_through_io_uring_unless_that_is_refused(void **state)
{
    int ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});

    (void)state;
    if (ring < 0)
        skip();
    close(ring);
    save_and_ask(NULL);
    child_join(child_start(save_and_ask, &ring));
}

static void it_writes_its_graph_and_a_timeline(void **state)
{
    (void)state;
    pipeline("--epochs=2", "--micro-batches=3", "--graph=step.dot", "--trace=step.json");
    shell("cat step.dot");
    assert_printed("digraph");
    assert_printed("hidden backward 2");
    shell("cat step.json");
    assert_printed("\"hidden commit\"");
    /* Four passes for each micro-batch, three nodes for each layer, and the totals. */
    assert_int_equal(count_occurrences(program.output, "\"X\""), 3 * 4 + 2 * 3 + 1);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    assert_exit(program_run(PIPELINE, "--micro-batches=17"), 2, "from 1 to 16");
    assert_exit(program_run(PIPELINE, "--workers=0"), 2, "--workers must be");
    assert_exit(program_run(PIPELINE, "--trainers=2"), 2, "--help lists");
    assert_exit(program_run(PIPELINE, "--graph=/dev/full"), 1, "cannot write '/dev/full'");
    assert_exit(program_run(PIPELINE, "--trace=absent/t"), 1, "cannot write 'absent/t'");
    assert_null(strstr(program.output, "epoch"));
}

static void the_defaults_learn_fashion_mnist(void **state)
{
    const char *full = getenv("SHOAL_TEST_FULL");

    (void)state;
#ifdef SHOAL_SANITIZED
    skip();
#endif
    if (!full || strcmp(full, "1") || access("/usr/share/datasets/fashion-mnist", R_OK))
        skip();
    program_start(SHOAL_PIPELINE, "--checkpoint=saved");
    program_await("epoch 1/");
    kill_worker("hidden-0");
    kill_worker("loader-1");
    assert_that(finish_training().accuracy >= 0.88);
    assert_int_equal(count_occurrences(program.output, "  samples 60000  loss "), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        data_test(the_stages_compute_what_one_trainer_does),
        data_test(only_the_seed_and_the_micro_batches_matter),
        data_test(another_worker_takes_over),
        data_test(a_sole_worker_is_waited_for),
        data_test(it_resumes_from_its_checkpoints),
        data_test(it_shares_checkpoints_with_shoal_train),
        data_test(it_saves_through_io_uring_unless_that_is_refused),
        data_test(it_writes_its_graph_and_a_timeline),
        data_test(mistakes_are_named),
        sandbox_test(the_defaults_learn_fashion_mnist),
    };

    require_program(SHOAL_PIPELINE);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
