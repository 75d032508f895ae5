/* shoal gc and shoal doctor. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/base/compiler.h"
#include "tests/cli/program.h"
#include "tests/support/confine.h"

struct job {
    turn_t started;
    char name[256];
};

static void run_job(void *argument)
{
    struct job *job = argument;
    shoal_domain *domain;

    assert_ok(shoal_domain_open(job->name, NULL, &domain));
    patterned_tensor(domain, 8 * MiB, 1);
    turn_pass(&job->started, 1);
    child_park();
}

static pid_t start_job(const char *name)
{
    struct job *job = shared_memory(sizeof(*job));
    pid_t child;

    snprintf(job->name, sizeof(job->name), "%s", name);
    child = child_start(run_job, job);
    turn_await(&job->started, 1);
    return child;
}

static bool exists(const char *name)
{
    return !lstat(sandbox_path(name), &(struct stat){0});
}

static void write_file(const char *name, const char *text)
{
    int fd = open(sandbox_path(name), O_WRONLY | O_CREAT, 0600);

    assert_that(fd >= 0 && write(fd, text, strlen(text)) >= 0 && !close(fd));
}

static void gc_removes_only_dead_names(void **state)
{
    (void)state;
    write_file("notes.shoal", "the user's own");
    child_kill(start_job("dead\n\033[2J"));
    assert_exit(program_run(SHOAL, "gc", "--dry-run"), 0, "");
    assert_printed("would remove dead\\x0a\\x1b[2J (");
    assert_true(exists("dead\n\033[2J.shoal"));
    assert_exit(program_run(SHOAL, "gc"), 0, "");
    assert_int_equal(count_occurrences(program.output, "removed"), 1);
    assert_true(!exists("dead\n\033[2J.shoal") && exists("test.shoal") && exists("notes.shoal"));
    assert_exit(program_run(SHOAL, "gc"), 0, "");
    assert_string_equal(program.output, "nothing to remove\n");
    assert_exit(program_run(SHOAL, "gc", "test"), 1, "in use");
    assert_exit(program_run(SHOAL, "gc", "absent"), 1, "no domain 'absent'");
}

static void gc_frees_files_and_spares_the_rest(void **state)
{
    static const char *const spared[] = {"shm/stopped", "shm/empty", "shm/notes",
                                         "shm/pipe",    "shm/link",  "outside"};
    pid_t stopped;

    (void)state;
    assert_ok(mkdir(sandbox_path("shm"), 0700));
    child_kill(start_job(sandbox_path("shm/dead")));
    child_kill(start_job(sandbox_path("outside")));
    child_stop(stopped = start_job(sandbox_path("shm/stopped")));
    write_file("shm/empty", "");
    write_file("shm/notes", "the user's own");
    assert_ok(mkfifo(sandbox_path("shm/pipe"), 0600));
    assert_ok(symlink("../outside", sandbox_path("shm/link")));
    program_start(SHOAL, "gc", "shm/");
    assert_exit(program_collect(), 0, "");
    assert_printed("removed shm/dead (8.");
    assert_false(exists("shm/dead"));
    for (size_t i = 0; i < ARRAY_SIZE(spared); i++) {
        assert_true(exists(spared[i]));
        if (strchr(spared[i], '/')) {
            program_start(SHOAL, "gc", spared[i]);
            assert_exit(program_collect(), 1, spared[i]);
        }
    }
    child_kill(stopped);
    assert_exit(program_run(SHOAL, "gc", "shm/stopped"), 0, "");
    assert_false(exists("shm/stopped"));
}

static void remove_for_ever(void *name)
{
    for (;;)
        shoal_domain_remove(name, false, NULL);
}

static void removal_never_takes_a_domain_that_is_being_made(void **state)
{
    const char *names[] = {"test", sandbox_path("file")};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        pid_t remover = child_start(remove_for_ever, (void *)names[i]);

        for (int round = 0; round < 100; round++) {
            shoal_domain *domain, *joiner;

            assert_ok(shoal_domain_open(names[i], NULL, &domain));
            assert_ok(
                shoal_domain_open(names[i], SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN), &joiner));
            shoal_domain_close(joiner);
            shoal_domain_close(domain);
        }
        child_kill(remover);
    }
}

static void doctor_covers_everything_and_leaves_nothing(void **state)
{
    static const char *const subjects[] = {" name directory ", " /proc ", " memory ",
                                           " huge pages ",     " NUMA ",  " io_uring ",
                                           " checkpoints "};

    (void)state;
    assert_ok(mkdir(sandbox_path("saved"), 0700));
    assert_exit(program_run(SHOAL, "doctor", "saved"), 0, "");
    for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
        assert_printed(subjects[i]);
    assert_ok(rmdir(sandbox_path("saved")));
    assert_exit(program_run(SHOAL, "doctor", "saved\033"), 1, "");
    assert_printed("FAILED   checkpoints     saved\\x1b: No such file");
}

static void doctor_finds_an_open_name_directory(void **state)
{
    (void)state;
    assert_ok(chmod(sandbox_path(""), 0777));
    program_start(SHOAL, "doctor");
    assert_exit(program_collect(), 1, "");
    assert_printed("FAILED   name directory ");
    assert_printed("-> set SHOAL_DIR");
}

static void doctor_finds_a_tight_limit(void **state)
{
    (void)state;
    assert_exit(program_run("sh", "-c", "ulimit -f 1000000 && exec \"$0\" doctor", SHOAL), 0, "");
    assert_printed("warning  memory ");
    assert_printed("-> raise ulimit -f");
}

static void examine_in_a_container(void *argument)
{
    (void)argument;
    confine_refuse(SYS_io_uring_setup, EPERM);
    assert_exit(program_run(SHOAL, "doctor"), 0, "");
    assert_printed("warning  io_uring        refused (Operation not permitted)");
}

static void doctor_finds_io_uring_refused(void **state)
{
    (void)state;
    child_join(child_start(examine_in_a_container, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(gc_removes_only_dead_names),
        sandbox_test(gc_frees_files_and_spares_the_rest),
        sandbox_test(removal_never_takes_a_domain_that_is_being_made),
        sandbox_test(doctor_covers_everything_and_leaves_nothing),
        sandbox_test(doctor_finds_an_open_name_directory),
        sandbox_test(doctor_finds_a_tight_limit),
        sandbox_test(doctor_finds_io_uring_refused),
    };

    require_program(SHOAL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
