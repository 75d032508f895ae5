/* shoal-serve gives the accuracy that training reported, through kills and a newer checkpoint. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/examples/idx_files.h"

#define SERVE SHOAL_SERVE, "--data=data"
#define ENDLESS "--passes=1000000000"
#define OLD_VERSION "1.1.0"
#define NEW_VERSION "1.48.0"

/* What a pass prints for the checkpoint in old/, after one step, and for the one in new/. */
static char old_line[64], new_line[64];

static void train_both(void)
{
    struct result old = train("--epochs=1", "--trainers=7", "--checkpoint=old");
    struct result new = train("--epochs=12", "--checkpoint=new");

    assert_that(old.accuracy != new.accuracy);
    snprintf(old_line, sizeof(old_line), "test_accuracy=%.4f version=" OLD_VERSION, old.accuracy);
    snprintf(new_line, sizeof(new_line), "test_accuracy=%.4f version=" NEW_VERSION, new.accuracy);
}

static int is_checkpoint(const struct dirent *entry)
{
    return strstr(entry->d_name, ".safetensors") != NULL;
}

/* Commits the newest checkpoint of new/ into old/, as a save does. */
static void deliver_new_checkpoint(void)
{
    char from[300], to[300];
    struct dirent **entries;
    int count = scandir(sandbox_path("new"), &entries, is_checkpoint, versionsort);

    assert_that(count > 0);
    snprintf(from, sizeof(from), "new/%s", entries[count - 1]->d_name);
    snprintf(to, sizeof(to), "old/%s", entries[count - 1]->d_name);
    assert_that(rename(sandbox_path(from), sandbox_path(to)) == 0);
    while (count--)
        free(entries[count]);
    free(entries);
}

static void await_passes(const char *line, int count)
{
    while (count--)
        program_await(line);
}

static void kill_and_await_replacement(const char *name)
{
    char words[64];
    int started;
    pid_t pid = 0;

    snprintf(words, sizeof(words), "started %s pid=", name);
    started = count_occurrences(program.output, words);
    for (const char *at = program.output; (at = strstr(at, words)); at++)
        pid = (pid_t)strtol(at + strlen(words), NULL, 10);
    assert_that(pid > 0 && kill(pid, SIGKILL) == 0);
    while (count_occurrences(program.output, words) == started)
        program_await("started ");
}

static void it_gives_the_accuracy_of_training(void **state)
{
    (void)state;
    train_both();
    assert_exit(program_run(SERVE, "--checkpoint=new", "--passes=3"), 0, "");
    assert_int_equal(count_occurrences(program.output, new_line), 3);
    assert_printed("started normalise-1 ");
    assert_printed("started layers-1 ");
    assert_printed("started argmax-1 ");
}

/* The pipe holds about a hundred lines, so a few hundred show that the client has gone on. */
static void live_through_kills_and_a_swap(const char *workers)
{
    static const char *const victims[] = {"layers-0", "normalise-0", "argmax-0", "server"};

    train_both();
    program_start(SERVE, "--checkpoint=old", ENDLESS, workers);
    program_await("started client");
    await_passes(old_line, 5);
    kill_and_await_replacement("layers-0");
    await_passes(old_line, 120);
    deliver_new_checkpoint();
    for (size_t i = 0; i < sizeof(victims) / sizeof(victims[0]); i++) {
        kill_and_await_replacement(victims[i]);
        await_passes(new_line, 120);
    }
    assert_that(kill(program.pid, SIGTERM) == 0);
    assert_exit(program_finish(), 128 + SIGTERM, "layers-0 died (Killed): replacing it");

    /* Only the pass that met the swap can have had answers from both versions. */
    assert_in_range(count_occurrences(program.output, "version=mixed"), 0, 1);
    assert_int_equal(count_occurrences(program.output, "test_accuracy="),
                     count_occurrences(program.output, old_line) +
                         count_occurrences(program.output, new_line) +
                         count_occurrences(program.output, "version=mixed"));
    assert_null(strstr(strstr(program.output, new_line), old_line));
    assert_int_equal(count_occurrences(program.errors, "\n"), 5);
}

static void another_worker_takes_over(void **state)
{
    (void)state;
    live_through_kills_and_a_swap("--workers=2");
}

static void a_sole_worker_is_waited_for(void **state)
{
    (void)state;
    live_through_kills_and_a_swap("--workers=1");
}

static void a_client_joins_from_outside(void **state)
{
    static const char script[] =
        "\"$0\" --data=data --checkpoint=new --domain=demo --passes=0 >log &"
        "until grep -qs serving log; do sleep 0.02; done;"
        "\"$0\" --data=data --domain=demo; kill $!; wait";

    (void)state;
    train_both();
    program_start("sh", "-ec", script, SHOAL_SERVE);
    assert_exit(program_finish(), 0, "");
    assert_printed(new_line);
}

static void a_damaged_checkpoint_is_passed_over(void **state)
{
    (void)state;
    train_both();
    deliver_new_checkpoint();
    shell("truncate -s -100 old/*48*");
    assert_exit(program_run(SERVE, "--checkpoint=old"), 0, "old: passing over step 48: ");
    assert_printed(old_line);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    assert_exit(program_run(SERVE), 2, "--checkpoint");
    assert_exit(program_run(SERVE, "--checkpoint=x", "--workers=17"), 2, "from 1 to 16");
    assert_exit(program_run(SERVE, "--checkpoint=absent"), 1, "absent");
    assert_exit(program_run(SERVE, "--checkpoint=data"), 1, "data: no checkpoint to serve");
    assert_exit(program_run(SERVE, "--domain=nobody"), 1, "nobody");
    train("--epochs=1", "--checkpoint=old");
    write_images(TRAIN_IMAGES, IDX_UBYTE, TRAIN_SAMPLES, 7, 99);
    assert_exit(program_run(SERVE, "--checkpoint=old"), 1, "trained on another data set");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        data_test(it_gives_the_accuracy_of_training),   data_test(another_worker_takes_over),
        data_test(a_sole_worker_is_waited_for),         data_test(a_client_joins_from_outside),
        data_test(a_damaged_checkpoint_is_passed_over), data_test(mistakes_are_named),
    };

    require_program(SHOAL_SERVE);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
