/* shoal-train gives the same weights whatever happens to its processes. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/examples/idx_files.h"
#include "tests/support/confine.h"

/* More lines than the pipe holds, so a run cannot end before the test has had its turn. */
#define LONG_RUN "--epochs=120"

/* The result of a long run with two trainers that nothing disturbs. */
static struct result undisturbed(void)
{
    static struct result result;

    if (!result.line[0])
        result = train(LONG_RUN);
    return result;
}

static void it_learns_and_uses_every_sample(void **state)
{
    static const char *const counts[] = {"1", "2", "3", "4", "9"};

    (void)state;
    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
        assert_that(train("--epochs=12", "--trainers", counts[i]).accuracy > 0.95);
        assert_printed("801 training and 200 test images of 35 pixels, 3 classes");
        assert_int_equal(count_occurrences(program.output, "  samples 801  loss "), 12);
        assert_that(!strpbrk(program.output, "\r\033"));
    }
}

static void only_the_seed_and_the_trainers_matter(void **state)
{
    struct result result = train("--trainers=3", "--loaders=1");

    (void)state;
    assert_same(result, train("--trainers=3", "--loaders=3"));
    assert_same(result, train("--trainers=3", "--loaders=20", "--checkpoint=a/b"));
    assert_different(result, train("--trainers=3", "--seed=0"));
    assert_different(result, train("--trainers=2"));
}

static void train_beside_a_tiny_dev_shm(void *unused)
{
    (void)unused;
    confine_tmpfs("/dev/shm", 4096);
    assert_that(train("--epochs=12").accuracy > 0.95);
}

static void it_needs_no_room_in_dev_shm(void **state)
{
    (void)state;
    child_join(child_start(train_beside_a_tiny_dev_shm, NULL));
}

static void workers_have_names_and_one_thread(void **state)
{
    (void)state;
    program_start(TRAIN, LONG_RUN);
    program_await("epoch 1/");
    await_process(await_worker("loader-1"), "comm", "loader-1\n");
    await_process(await_worker("trainer-1"), "comm", "trainer-1\n");
    assert_that(strstr(process_file(pid_of("trainer-1"), "status"), "Threads:\t1\n"));
    program_kill(program.pid);
}

static void a_killed_loader_is_replaced(void **state)
{
    struct result expected = undisturbed();

    (void)state;
    program_start(TRAIN, LONG_RUN, "--loaders=1");
    for (int i = 0; i < 3; i++) {
        program_await("epoch ");
        kill_worker("loader-0");
        program_await("started loader-0");
    }
    assert_same(expected, finish_training());
    assert_int_equal(count_occurrences(program.errors, "loader-0 died (Killed): replacing it"), 3);
    assert_int_equal(count_occurrences(program.output, "epoch 1/"), 1);
}

static void a_killed_job_resumes(void **state)
{
    struct result expected = undisturbed();

    (void)state;
    program_start(TRAIN, LONG_RUN, "--checkpoint=saved");
    program_await("epoch 2/");
    program_kill(-program.pid);

    program_start(TRAIN, LONG_RUN, "--checkpoint=saved", "--loaders=3");
    assert_in_range(program_await_number("resumed step="), 1 * 4, 119 * 4);
    program_await("epoch ");
    program_kill(program.pid);
    assert_same(expected, train(LONG_RUN, "--checkpoint=saved", "--loaders=1"));
}

static void a_killed_trainer_means_going_back(void **state)
{
    struct result expected = undisturbed();

    (void)state;
    program_start(TRAIN, LONG_RUN, "--checkpoint=saved");
    program_await("epoch 3/");
    kill_worker("trainer-0");
    assert_in_range(program_await_number("resumed step="), 2 * 4, 119 * 4);
    assert_same(expected, finish_training());

    program_start(TRAIN, LONG_RUN);
    program_await("epoch 3/");
    kill_worker("trainer-1");
    assert_same(expected, finish_training());
    assert_that(strstr(program.errors, "trainer-1 died (Killed): starting over"));
    assert_int_equal(count_occurrences(program.output, "epoch 1/"), 2);
}

static void going_back_reads_no_file(void **state)
{
    struct result expected = undisturbed();

    (void)state;
    program_start(TRAIN, LONG_RUN, "--checkpoint=saved");
    for (int deaths = 0; !strstr(program.output, "from memory"); deaths++) {
        /* Only a death in the very midst of a snapshot leaves none. */
        assert_in_range(deaths, 0, 8);
        program_await("epoch ");
        program_await("epoch ");
        kill_worker("trainer-1");
        program_await("resumed step=");
        program_await("started trainer-1");
    }
    assert_same(expected, finish_training());
}

/* Of the trainers, the loaders, the parent and the whole job, each after a pause of its own. */
static void fifty_kills_change_nothing(void **state)
{
    static const char *const names[] = {"trainer-0", "trainer-1", "loader-0", "loader-1"};
    struct result expected = train("--epochs=500");
    bool running = false;
    uint64_t seed = 50;

    (void)state;
    for (int kills = 0; kills < 50;) {
        uint64_t victim = random_below(&seed, 6);
        char started[32];

        if (!running) {
            program_start(TRAIN, "--epochs=500", "--checkpoint=saved", "--save-every=0.001");
            program_await("started trainer-1");
        }
        /* It is at most a page of output ahead. Near its end it finishes, and another begins. */
        if (!program_await_or_end("epoch ") ||
            strtol(strrchr(program.output, 'h') + 1, NULL, 10) > 400) {
            assert_same(expected, finish_training());
            shell("rm -r saved");
            running = false;
            continue;
        }
        kills++;
        usleep((useconds_t)random_below(&seed, 5000));
        if (!(running = victim < 4)) {
            program_kill(victim == 4 ? program.pid : -program.pid);
            continue;
        }
        kill_worker(names[victim]);
        snprintf(started, sizeof(started), "started %s", names[victim < 2 ? 1 : victim]);
        program_await_or_end(started);
    }
    if (running)
        assert_same(expected, finish_training());
    assert_same(expected, train("--epochs=500", "--checkpoint=saved"));
}

static void terminate_and_resume(struct result expected, pid_t whom, int status)
{
    int saved;

    program_await("epoch 2/");
    await_worker("trainer-1");
    assert_ok(kill(whom, SIGTERM));
    saved = program_await_number("saved step=");
    assert_exit(program_finish(), status, "");
    program_start(TRAIN, LONG_RUN, "--checkpoint=saved");
    /* The trainers go on until they are stopped, and may save another epoch. */
    assert_in_range(program_await_number("resumed step="), saved, 120 * 4);
    assert_same(expected, finish_training());
    shell("rm -r saved");
}

static void sigterm_saves_first(void **state)
{
    struct result expected = undisturbed();

    (void)state;
    program_start(TRAIN, LONG_RUN, "--checkpoint=saved");
    terminate_and_resume(expected, program.pid, -SIGTERM);
    program_start(TRAIN, LONG_RUN, "--checkpoint=saved");
    terminate_and_resume(expected, -program.pid, -SIGTERM);
    if (access(SHOAL, X_OK))
        skip();
    program_start(SHOAL, "run", "-n2", TRAIN, LONG_RUN, "--checkpoint=saved");
    terminate_and_resume(expected, program.pid, 128 + SIGTERM);
}

static void a_folder_that_cannot_be_written_is_refused_at_once(void **state)
{
    (void)state;
    assert_exit(program_run(TRAIN, "--checkpoint=/proc/self"), 1, "cannot save in '/proc/self'");
    assert_that(!strstr(program.output, "started"));
    assert_exit(program_run(TRAIN, "--save-every=1"), 2, "needs --checkpoint");
    assert_exit(program_run(TRAIN, "--checkpoint=saved", "--save-every=0"), 2, "above 0");
}

static void a_checkpoint_serves_only_its_own_run(void **state)
{
    struct result result = train("--epochs=3", "--checkpoint=saved");

    (void)state;
    assert_that(!strstr(program.output, "resumed"));
    assert_same(result, train("--epochs=3", "--checkpoint=saved"));
    assert_printed("resumed step=12\n");
    assert_that(!strstr(program.output, "epoch "));

    assert_exit(program_run(TRAIN, "--checkpoint=saved", "--seed=2"), 1, "with seed 1, not 2");
    assert_exit(program_run(TRAIN, "--checkpoint=saved", "--trainers=3"), 1, "trainers 2, not 3");
    assert_exit(program_run(TRAIN, "--checkpoint=saved", "--epochs=2"), 1, "trained for 3 epochs");

    result = train("--epochs=5");
    assert_same(result, train("--epochs=5", "--checkpoint=saved"));
    assert_int_equal(count_occurrences(program.output, "epoch "), 2);

    write_images(TRAIN_IMAGES, IDX_UBYTE, TRAIN_SAMPLES, 7, 3);
    assert_exit(program_run(TRAIN, "--checkpoint=saved"), 1, "saved with data set");
}

static void a_damaged_checkpoint_is_refused(void **state)
{
    (void)state;
    train("--epochs=1", "--checkpoint=saved");
    shell("printf damage | dd of=$(echo saved/*.safetensors) bs=1 seek=30000 conv=notrunc");
    assert_exit(program_run(TRAIN, "--checkpoint=saved"), 1, ".safetensors");
    assert_that(!strstr(program.output, "started"));
}

static void a_workers_error_ends_the_job(void **state)
{
    (void)state;
    /* As a full disk would, a limit on the size of files makes the next save fail. */
    program_start("sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh", TRAIN, LONG_RUN,
                  "--checkpoint=saved");
    program_await("epoch 1/");
    assert_that(
        !prlimit(await_worker("trainer-0"), RLIMIT_FSIZE, &(struct rlimit){8192, 8192}, NULL));
    assert_exit(program_finish(), 1, "File too large");
    assert_that(strstr(program.errors, "trainer-0 failed"));
}

static void a_worker_that_keeps_dying_ends_the_job(void **state)
{
    (void)state;
    program_start(TRAIN, LONG_RUN, "--loaders=1");
    kill(await_worker("trainer-1"), SIGSTOP);
    for (int deaths = 0; deaths < 20; deaths++) {
        if (kill(pid_of("loader-0"), SIGKILL) || !program_await_or_end("started loader-0"))
            break;
    }
    assert_exit(program_finish(), 1, "loader-0 died (Killed): giving up after 10 deaths");
}

static void an_interrupt_ends_everything(void **state)
{
    (void)state;
    program_start(TRAIN, LONG_RUN);
    program_await("epoch 1/");
    await_worker("trainer-1");
    killpg(program.pid, SIGINT);
    assert_exit(program_finish(), -SIGINT, "");

    program_start(TRAIN, LONG_RUN);
    program_await("epoch 1/");
    await_worker("trainer-1");
    kill(program.pid, SIGTERM);
    assert_exit(program_finish(), -SIGTERM, "");
    assert_string_equal(program.errors, "");
}

static void kill_rank(const char *trainer)
{
    const char *parent = strstr(process_file(await_worker(trainer), "status"), "PPid:");

    assert_that(parent && kill((pid_t)strtol(parent + 5, NULL, 10), SIGKILL) == 0);
}

static void ranks_of_a_launch_are_trainers(void **state)
{
    struct result expected = undisturbed();

    (void)state;
    if (access(SHOAL, X_OK))
        skip();
    program_start(SHOAL, "run", "-n2", "--max-restarts=1", TRAIN, LONG_RUN, "--checkpoint=saved");
    program_await("epoch 2/");
    kill_rank("trainer-0");
    assert_in_range(program_await_number("resumed step="), 1 * 4, 119 * 4);
    assert_same(expected, finish_training());

    program_start(SHOAL, "run", "-n2", "--max-restarts=1", TRAIN, LONG_RUN);
    program_await("epoch 2/");
    kill_rank("trainer-1");
    assert_same(expected, finish_training());

    program_start(SHOAL, "run", "-n2", "--max-restarts=1", "--restart-group", TRAIN, LONG_RUN);
    program_await("epoch 2/");
    kill_rank("trainer-1");
    assert_same(expected, finish_training());

    /* A rank replaces its own trainer, with no help from the launcher. */
    program_start(SHOAL, "run", "-n2", TRAIN, LONG_RUN);
    program_await("epoch 2/");
    kill_worker("trainer-1");
    assert_same(expected, finish_training());

    program_start(SHOAL, "run", "-n2", TRAIN, LONG_RUN);
    program_await("epoch 2/");
    kill_rank("trainer-1");
    assert_exit(program_finish(), 137, "rank 1 was killed");
    assert_exit(program_run(SHOAL, "run", "-n2", TRAIN, "--trainers=3"), 2, "2 ranks");
}

static void a_rank_that_dies_after_the_end_changes_nothing(void **state)
{
    static const char script[] = "\"$@\" && [ $RANK$TORCHELASTIC_RESTART_COUNT != 00 ]";
    struct result expected = train("--epochs=2");

    (void)state;
    if (access(SHOAL, X_OK))
        skip();
    program_start(SHOAL, "run", "-n2", "--max-restarts=1", "sh", "-c", script, "sh", TRAIN,
                  "--epochs=2");
    assert_same(expected, finish_training());
    assert_that(strstr(program.errors, "restarting it"));
}

static void the_defaults_learn_fashion_mnist(void **state)
{
    (void)state;
#ifdef SHOAL_SANITIZED
    skip();
#endif
    if (access("/usr/share/datasets/fashion-mnist", R_OK))
        skip();
    program_start(SHOAL_TRAIN);
    assert_that(finish_training().accuracy >= 0.88);
    assert_int_equal(count_occurrences(program.output, "  samples 60000  loss "), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        data_test(it_learns_and_uses_every_sample),
        data_test(only_the_seed_and_the_trainers_matter),
        data_test(it_needs_no_room_in_dev_shm),
        data_test(workers_have_names_and_one_thread),
        data_test(a_killed_loader_is_replaced),
        data_test(a_killed_job_resumes),
        data_test(a_killed_trainer_means_going_back),
        data_test(going_back_reads_no_file),
        data_test(fifty_kills_change_nothing),
        data_test(sigterm_saves_first),
        data_test(a_folder_that_cannot_be_written_is_refused_at_once),
        data_test(a_checkpoint_serves_only_its_own_run),
        data_test(a_damaged_checkpoint_is_refused),
        data_test(a_workers_error_ends_the_job),
        data_test(a_worker_that_keeps_dying_ends_the_job),
        data_test(an_interrupt_ends_everything),
        data_test(ranks_of_a_launch_are_trainers),
        data_test(a_rank_that_dies_after_the_end_changes_nothing),
        sandbox_test(the_defaults_learn_fashion_mnist),
    };

    require_program(SHOAL_TRAIN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
