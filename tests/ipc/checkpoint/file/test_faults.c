/*
 * At each system call of a save in turn: a kill, ENOSPC, EIO, a short write, and a power cut. Every
 * checkpoint that is then listed must be whole, nothing may be lost unless the new one is there,
 * and the next save must leave what an unbroken one does. Without SHOAL_TEST_FULL=1, kills and
 * errors are tried at a share of the calls.
 */
#include <errno.h>
#include <sys/syscall.h>

#include "tests/ipc/checkpoint/file/calls.h"
#include "tests/ipc/checkpoint/file/power.h"

#define TEMPLATE sandbox_path("template")
#define SAMPLING 7
#define REPLAY sandbox_path("replay")

static const struct scenario {
    const char *name;
    int chain;     /* there are steps 1 to this, each a delta on the one before */
    bool replaced; /* and then step 1 was saved again */
    struct sample sample;
    bool delta;
    const char *fresh; /* in a census, the new checkpoint */
    const char *after;
    size_t files;
} scenarios[] = {
    {"the first", 0, false, {{.step = 1}, 9, 0}, false, " 1:9 ", " 1:9 ", 1},
    {"a step again", 1, false, {{.step = 1}, 9, 2 * MiB + 77}, false, " 1:9 ", " 1:9 ", 1},
    {"a delta", 2, false, {{.step = 3, .keep = 1}, 9, 0}, true, " 3:921 ", " 3:921 2:21 1:1 ", 3},
    {"a base again", 2, false, {{.step = 1, .keep = 1}, 9, 0}, false, " 1:9 ", " 2:21 1:9 ", 3},
    {"after a chain", 3, true, {{.step = 4, .keep = 1}, 9, 0}, false, " 4:9 ", " 4:9 ", 1},
    {"a rollback",
     3,
     false,
     {{.step = 2, .remove_later = true}, 9, 0},
     false,
     " 2:9 ",
     " 2:9 1:1 ",
     2},
    {"a fresh start", 1, false, {{.remove_later = true}, 9, 0}, false, " 0:9 ", " 0:9 ", 1},
};

enum fault {
    KILL,
    NO_SPACE,
    IO_ERROR,
    SHORT_WRITE
};

struct run {
    const struct scenario *scenario;
    struct sample sample;
    struct census before;
    /* From the child. */
    int status;
    char message[1024];
};

static void remove_folder(const char *path)
{
    DIR *folder = opendir(path);

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    assert_that(!folder || (!closedir(folder) && !rmdir(path)));
}

static void prepare(struct run *run, const struct scenario *scenario, bool io_uring)
{
    struct checkpoint_ref last = {0};

    remove_folder(FOLDER);
    remove_folder(TEMPLATE);
    for (uint64_t step = 1; step <= (uint64_t)scenario->chain; step++)
        last = save(step, step, .base = last);
    if (scenario->replaced)
        save(1, 8);
    *run = (struct run){
        .scenario = scenario, .sample = scenario->sample, .before = take_census(FOLDER)};
    run->sample.request.no_io_uring = !io_uring;
    if (scenario->delta)
        run->sample.request.base = last;
    if (scenario->chain) {
        write_file(sandbox_path("saved/.shoal-draft-0123456789abcdef"), "left", 4);
        assert_ok(rename(FOLDER, TEMPLATE));
    }
}

/* No save writes to a file that exists, so links do as well as copies. */
static void reset_folder(void)
{
    DIR *template = opendir(TEMPLATE);
    int folder;

    remove_folder(FOLDER);
    if (!template)
        return;
    assert_ok(mkdir(FOLDER, 0700));
    folder = open(FOLDER, O_PATH);
    for (const struct dirent *entry; (entry = readdir(template));)
        linkat(dirfd(template), entry->d_name, folder, entry->d_name, 0);
    assert_that(!close(folder) && !closedir(template));
}

static void save_and_tell(void *argument)
{
    struct run *run = argument;

    run->status = write_sample(FOLDER, run->sample, NULL);
    snprintf(run->message, sizeof(run->message), "%s", shoal_last_error());
}

/* Whether each checkpoint of a census is in one of two others. */
static bool is_within(const char *part, const char *one, const char *other)
{
    for (const char *end; (end = strchr(part + 1, ' ')); part = end) {
        size_t size = (size_t)(end - part) + 1;

        if (!memmem(one, strlen(one), part, size) && !memmem(other, strlen(other), part, size))
            return false;
    }
    return true;
}

static void judge(const struct run *run, const char *folder, bool succeeded, int point)
{
    const struct scenario *scenario = run->scenario;
    struct census now = take_census(folder);
    bool committed = strstr(now.text, scenario->fresh);

    if (!is_within(now.text, run->before.text, scenario->after) ||
        !is_within(committed ? scenario->after : run->before.text, now.text, "") ||
        (succeeded && strncmp(now.text, scenario->after, 4)) || (succeeded && !committed))
        fail_msg("%s, call %d: '%s' became '%s'\n", scenario->name, point, run->before.text,
                 now.text);
    assert_ok(write_sample(folder, run->sample, NULL));
    assert_string_equal(take_census(folder).text, scenario->after);
    assert_int_equal(count_entries(folder), scenario->files);
}

/* malloc and the sanitizers make these too, and cannot take such errors. */
static bool is_about_memory(long call)
{
    return call == SYS_mmap || call == SYS_munmap || call == SYS_brk || call == SYS_madvise ||
           call == SYS_mprotect || call == SYS_futex || call == SYS_sigaltstack;
}

static bool must_be_reported(long call)
{
    return call == SYS_pwrite64 || call == SYS_fsync || call == SYS_ftruncate ||
           call == SYS_linkat ||
#ifdef SYS_renameat
           call == SYS_renameat ||
#endif
           call == SYS_renameat2;
}

/* Returns how many faults it injected: 0 or 1, or -1 if the save has no such call. */
static int try_fault(struct run *run, enum fault fault, int point)
{
    int error = fault == NO_SPACE ? ENOSPC : EIO;
    struct call call;

    reset_folder();
    call = calls_start(save_and_tell, run);
    for (int i = 0; calls_enter(&call), i < point && call.number != SYS_exit_group; i++)
        assert_that(calls_resume(&call));
    if (fault == KILL || call.number == SYS_exit_group || is_about_memory(call.number) ||
        (fault == SHORT_WRITE && call.number != SYS_pwrite64)) {
        calls_kill(&call);
        if (fault == KILL)
            judge(run, FOLDER, false, point);
        return call.number == SYS_exit_group ? -1 : fault == KILL;
    }
    if (fault == SHORT_WRITE)
        calls_shorten(&call, call.arguments[2] > IMAGE_ALIGNMENT ? IMAGE_ALIGNMENT : 1001);
    else
        calls_fail(&call, error);
    while (calls_resume(&call))
        continue;
    if (fault == SHORT_WRITE ? run->status : !run->status && must_be_reported(call.number))
        fail_msg("%s: call %d, number %ld, gave %d\n", run->scenario->name, point, call.number,
                 run->status);
    if (run->status && !strstr(run->message, strerror(error)))
        fail_msg("%s: call %d is reported as: %s\n", run->scenario->name, point, run->message);
    judge(run, FOLDER, !run->status, point);
    return 1;
}

/* Only the writing differs, so the first save and the large one are enough. */
static bool is_tried_with_io_uring(const struct scenario *scenario)
{
    return !scenario->chain || scenario->sample.bytes;
}

static void sweep(enum fault fault, int least)
{
    struct run *run = shared_memory(sizeof(*run));
    int stride = fault == SHORT_WRITE || getenv("SHOAL_TEST_FULL") ? 1 : SAMPLING;
    int injected = 0;

    for (size_t i = 0; i < 2 * ARRAY_SIZE(scenarios); i++) {
        const struct scenario *scenario = &scenarios[i / 2];
        bool io_uring = i % 2;

        if (io_uring && (fault == SHORT_WRITE || !is_tried_with_io_uring(scenario)))
            continue;
        prepare(run, scenario, io_uring);
        for (int point = (int)(i + fault) % stride, count;
             (count = try_fault(run, fault, point)) >= 0; point += stride)
            injected += count;
    }
    print_message("%d faults\n", injected);
    assert_true(injected >= least / stride);
}

static void a_kill_at_any_call_loses_nothing(void **state)
{
    (void)state;
    sweep(KILL, 300);
}

static void a_full_disk_at_any_call_loses_nothing(void **state)
{
    (void)state;
    sweep(NO_SPACE, 300);
}

static void an_io_error_at_any_call_loses_nothing(void **state)
{
    (void)state;
    sweep(IO_ERROR, 300);
}

static void any_write_may_be_short(void **state)
{
    (void)state;
    sweep(SHORT_WRITE, 13);
}

static int cut_power(const struct run *run, const struct disk *disk, bool succeeded, int point)
{
    for (unsigned happened = 0; happened < 1U << disk->changes; happened++) {
        assert_ok(mkdir(REPLAY, 0700));
        disk_replay(disk, happened, REPLAY);
        judge(run, REPLAY, succeeded, point);
        remove_folder(REPLAY);
    }
    return 1 << disk->changes;
}

/* What a cut may leave only grows between syncs, so it is tried before each, and at the end. */
static void a_power_cut_at_any_call_loses_nothing(void **state)
{
    struct run *run = shared_memory(sizeof(*run));
    int outcomes = 0;

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(scenarios); i++) {
        struct disk disk;
        struct call call;
        int point = 0;

        if (i % 2 && !is_tried_with_io_uring(&scenarios[i / 2]))
            continue;
        prepare(run, &scenarios[i / 2], i % 2);
        reset_folder();
        disk_open(&disk, FOLDER);
        for (call = calls_start(save_and_tell, run);
             calls_enter(&call), call.number != SYS_exit_group; point++) {
            if (call.number == SYS_fsync) {
                outcomes += cut_power(run, &disk, false, point);
                disk_sync(&disk, call.child, (int)call.arguments[0]);
            }
            assert_that(calls_resume(&call));
            disk_update(&disk);
        }
        calls_kill(&call);
        assert_ok(run->status);
        outcomes += cut_power(run, &disk, true, point);
        disk_close(&disk);
    }
    print_message("%d outcomes\n", outcomes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_kill_at_any_call_loses_nothing),
        sandbox_test(a_full_disk_at_any_call_loses_nothing),
        sandbox_test(an_io_error_at_any_call_loses_nothing),
        sandbox_test(any_write_may_be_short),
        sandbox_test(a_power_cut_at_any_call_loses_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
