/* Saves under sandboxes, failing disks, kills and each other. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/checkpoint/writer.h"
#include "tests/ipc/checkpoint/fixture.h"
#include "tests/support/confine.h"

#define BYTES (20 * MiB + 77)
#define OLD 1
#define NEW 2

#ifdef SYS_renameat
#define SYS_RENAME SYS_renameat
#else
#define SYS_RENAME SYS_renameat2
#endif

/* These stand in for the C library's and liburing's, to watch the calls and to cut writes short. */
static struct {
    size_t longest; /* 0: no limit */
    int shortened;
    char calls[16];
} spy;

static size_t shorten(size_t size)
{
    if (!spy.longest || size <= spy.longest)
        return size;
    spy.shortened++;
    return spy.longest;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    return syscall(SYS_pwrite64, fd, bytes, shorten(size), offset);
}

int io_uring_submit(struct io_uring *ring)
{
    int (*real)(struct io_uring *) = dlsym(RTLD_NEXT, "io_uring_submit");
    struct io_uring_sqe *entry = &ring->sq.sqes[ring->sq.sqe_head & *ring->sq.kring_mask];

    entry->len = (uint32_t)shorten(entry->len);
    return real(ring);
}

static void note_call(char call)
{
    size_t length = strlen(spy.calls);

    if (length + 1 < sizeof(spy.calls))
        spy.calls[length] = call;
}

int fsync(int fd)
{
    struct stat status;

    note_call(!fstat(fd, &status) && S_ISDIR(status.st_mode) ? 'D' : 'F');
    return (int)syscall(SYS_fsync, fd);
}

int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    note_call(to[0] == '.' ? 'r' : 'R');
    return (int)syscall(SYS_RENAME, from_directory, from, to_directory, to, 0);
}

int unlinkat(int directory, const char *name, int flags)
{
    note_call('U');
    return (int)syscall(SYS_unlinkat, directory, name, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* From now on this process gets `action` for a system call whose `argument` has these `bits`. */
static void filter(int call, int argument, uint32_t bits, uint32_t action)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * argument),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    assert_ok(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_SIZE(rules), rules}));
}

static void refuse(int call, int error)
{
    filter(call, 0, 0, SECCOMP_RET_ERRNO | (uint32_t)error);
}

/* What this host grants, found without Shoal. */
static bool host_has_io_uring(void)
{
    struct io_uring ring;

    if (io_uring_queue_init(1, &ring, 0))
        return false;
    io_uring_queue_exit(&ring);
    return true;
}

static bool host_has_direct_io(void)
{
    int fd = open(sandbox_path("probe"), O_WRONLY | O_CREAT | O_DIRECT, 0600);

    return fd >= 0 && !close(fd);
}

/* A child's save of step 1, after `prepare`, and what should come of it. */
struct trial {
    void (*prepare)(void);
    shoal_save_options options;
    const char *words; /* of the error; NULL if it succeeds */
    bool no_io_uring;
    bool no_direct_io;
};

static void try_save(void *argument)
{
    const struct trial *trial = argument;
    shoal_save_result result = {.size = sizeof(result)};
    bool io_uring = host_has_io_uring(), direct_io = host_has_direct_io();
    shoal_save_options options = trial->options;
    shoal_domain *domain = join_test_domain();
    int rc;

    options.size = sizeof(options);
    if (trial->prepare)
        trial->prepare();
    rc = shoal_checkpoint_save(domain, FOLDER, 1, &options, &result);
    if (trial->words) {
        assert_that(rc < 0 && strstr(shoal_last_error(), FOLDER));
        assert_error(rc, rc, trial->words);
        return;
    }
    assert_ok(rc);
    assert_that(result.io_uring == (io_uring && !trial->no_io_uring));
    assert_that(result.direct_io == direct_io || trial->no_direct_io);
    assert_that(!result.direct_io || !trial->no_direct_io);
    assert_that(!spy.longest || spy.shortened > 10);
}

static void run_trials(shoal_domain *domain, const struct trial *trials, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fill(domain, "v", BYTES, OLD);
        assert_ok(save_step(domain, 1));
        fill(domain, "v", BYTES, NEW);
        child_join(child_start(try_save, (void *)&trials[i]));
        assert_int_equal(count_files(), 1);
        memset(variable_view(domain, "v", NULL).data, 0, BYTES);
        assert_ok(restore_step(domain, 1));
        assert_true(holds(domain, "v", trials[i].words ? OLD : NEW));
    }
}

static void refuse_ring_setup(void)
{
    refuse(SYS_io_uring_setup, EPERM);
}

static void refuse_ring_use(void)
{
    refuse(SYS_io_uring_enter, ENOSYS);
}

static void kill_for_ring_setup(void)
{
    filter(SYS_io_uring_setup, 0, 0, SECCOMP_RET_KILL_PROCESS);
}

static void refuse_direct_io(void)
{
    filter(SYS_fcntl, 2, O_DIRECT, SECCOMP_RET_ERRNO | EINVAL);
}

static void refuse_the_optional(void)
{
    refuse(SYS_fallocate, EOPNOTSUPP);
    refuse(SYS_flock, ENOSYS);
}

static void it_falls_back_and_says_so(void **state)
{
    const struct trial trials[] = {
        {0},
        {refuse_ring_setup, .no_io_uring = true},
        {refuse_ring_use, .no_io_uring = true},
        {kill_for_ring_setup, {.no_io_uring = true}, .no_io_uring = true},
        {refuse_direct_io, .no_direct_io = true},
        {NULL, {.no_direct_io = true}, .no_direct_io = true},
        {.prepare = refuse_the_optional},
    };

    run_trials(*state, trials, ARRAY_SIZE(trials));
}

static void cut_writes_at_blocks(void)
{
    spy.longest = 75 * WRITER_ALIGNMENT;
}

static void cut_writes_anywhere(void)
{
    spy.longest = 300001;
}

static void short_writes_are_resumed(void **state)
{
    const struct trial trials[] = {
        {.prepare = cut_writes_at_blocks},
        {cut_writes_at_blocks, {.no_io_uring = true}, .no_io_uring = true},
        {cut_writes_anywhere, {.no_direct_io = true}, .no_direct_io = true},
    };

    run_trials(*state, trials, ARRAY_SIZE(trials));
}

/* O_DIRECT is granted, and then the writes are refused for their alignment. */
static void save_unaligned(void *argument)
{
    shoal_domain *domain = join_test_domain();

    cut_writes_anywhere();
    assert_ok(shoal_checkpoint_save(domain, FOLDER, 1, argument, NULL));
}

static void direct_io_may_be_refused_midway(void **state)
{
    for (int no_io_uring = 0; no_io_uring < 2; no_io_uring++) {
        fill(*state, "v", BYTES, no_io_uring);
        child_join(
            child_start(save_unaligned, (void *)SHOAL_OPTIONS(save, .no_io_uring = no_io_uring)));
        memset(variable_view(*state, "v", NULL).data, 0, BYTES);
        assert_ok(restore_step(*state, 1));
        assert_true(holds(*state, "v", no_io_uring));
    }
}

static void refuse_renaming(void)
{
    refuse(SYS_RENAME, ENOSYS);
    filter(SYS_fallocate, 0, 0, SECCOMP_RET_KILL_PROCESS); /* the work has begun */
}

static void fail_to_reserve(void)
{
    refuse(SYS_fallocate, ENOSPC);
}

static void fail_to_write(void)
{
    refuse(SYS_pwrite64, ENOSPC);
}

static void fail_to_truncate(void)
{
    refuse(SYS_ftruncate, EIO);
}

static void fail_to_sync(void)
{
    refuse(SYS_fsync, EIO);
}

/* The kernel cuts one write short, and fails those after it. */
static void limit_file_size(void)
{
    refuse(SYS_fallocate, EOPNOTSUPP);
    assert_that(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5 * MiB, 5 * MiB}));
}

static void a_failed_save_leaves_the_old_checkpoint_and_no_litter(void **state)
{
    const struct trial trials[] = {
        {refuse_renaming, .words = "committed by renaming"},
        {fail_to_reserve, .words = "No space left"},
        {fail_to_write, {.no_io_uring = true}, .words = "No space left"},
        {fail_to_truncate, .words = "Input/output error"},
        {fail_to_sync, .words = "cannot sync the file"},
        {limit_file_size, .words = "File too large"},
        {limit_file_size, {.no_io_uring = true}, .words = "File too large"},
    };

    run_trials(*state, trials, ARRAY_SIZE(trials));
}

static void fill_the_disk(void *unused)
{
    shoal_domain *domain = join_test_domain();

    (void)unused;
    confine_tmpfs(FOLDER, 30 * MiB);
    fill(domain, "v", BYTES, OLD);
    assert_ok(save_step(domain, 1));
    fill(domain, "v", BYTES, NEW);
    for (int attempt = 0; attempt < 2; attempt++) {
        int rc = shoal_checkpoint_save(domain, FOLDER, 2, SHOAL_OPTIONS(save, .keep = 1), NULL);

        assert_error(rc, SHOAL_ERR_NO_MEMORY, attempt ? "cannot write" : "cannot reserve");
        assert_that(strstr(shoal_last_error(), "No space left") && count_files() == 1);
        refuse(SYS_fallocate, EOPNOTSUPP);
    }
    assert_ok(restore_step(domain, SHOAL_NEWEST));
    assert_that(holds(domain, "v", OLD));
}

static void a_full_file_system_loses_nothing(void **state)
{
    (void)state;
    assert_ok(mkdir(FOLDER, 0700));
    child_join(child_start(fill_the_disk, NULL));
}

static void syncs_come_in_the_order_that_survives_a_power_cut(void **state)
{
    memset(&spy, 0, sizeof(spy));
    assert_ok(save_step(*state, 1));
    assert_string_equal(spy.calls, "DrFRD");
    memset(&spy, 0, sizeof(spy));
    assert_ok(shoal_checkpoint_save(*state, FOLDER, 2, SHOAL_OPTIONS(save, .keep = 1), NULL));
    assert_string_equal(spy.calls, "rFRDU");
}

/* Another job, which saves ever higher steps, each with data that follows from the step. */
struct job {
    turn_t saves;
    _Atomic uint64_t durable;
    uint64_t first_step;
    int limit;
};

static void save_often(void *argument)
{
    shoal_domain *domain = fresh_domain(64 * MiB);
    struct job *job = argument;

    for (uint64_t step = job->first_step; job->saves < job->limit; step++) {
        fill(domain, "v", MiB, step);
        assert_ok(
            shoal_checkpoint_save(domain, FOLDER, step, SHOAL_OPTIONS(save, .keep = 1), NULL));
        job->durable = step;
        job->saves++;
    }
}

static uint64_t restore_newest_of_job(shoal_domain *domain)
{
    shoal_checkpoint_info info = {.size = sizeof(info)};
    shoal_checkpoint *restored;

    assert_ok(shoal_checkpoint_restore(domain, FOLDER, SHOAL_NEWEST, NULL, &restored));
    assert_ok(shoal_checkpoint_describe(restored, &info));
    shoal_checkpoint_close(restored);
    assert_that(holds(domain, "v", info.step));
    return info.step;
}

static void killed_saves_lose_nothing_and_the_next_tidies_up(void **state)
{
    struct job *job = shared_memory(sizeof(*job));
    uint64_t seed = 1;

    for (int round = 0; round < 40; round++) {
        pid_t saver;

        *job = (struct job){.first_step = job->durable + 1, .limit = INT_MAX};
        saver = child_start(save_often, job);
        turn_await(&job->saves, 1);
        usleep((useconds_t)random_below(&seed, 8000));
        child_kill(saver);
        assert_in_range(restore_newest_of_job(*state), job->durable, job->durable + 1);
        assert_in_range(count_files(), 1, 2);
    }
    write_file(sandbox_path("saved/.shoal-draft-0123456789abcdef"), "left", 4);
    assert_ok(shoal_checkpoint_save(*state, FOLDER, job->durable + 2,
                                    SHOAL_OPTIONS(save, .keep = 1), NULL));
    assert_int_equal(count_files(), 1);
}

static void two_jobs_and_a_reader_share_a_directory(void **state)
{
    struct job *jobs = shared_memory(2 * sizeof(*jobs));
    pid_t savers[2];

    for (int i = 0; i < 2; i++) {
        jobs[i].limit = 40;
        savers[i] = child_start(save_often, &jobs[i]);
    }
    for (int saves = 1; saves <= 40; saves++) {
        turn_await(&jobs[0].saves, saves);
        assert_true(restore_newest_of_job(*state) >= (uint64_t)saves - 1);
    }
    for (int i = 0; i < 2; i++)
        child_join(savers[i]);
    assert_int_equal(restore_newest_of_job(*state), 39);
    assert_int_equal(count_files(), 1);
}

static void begin_a_draft(void *turn)
{
    struct draft draft;

    assert_ok(draft_open(&draft, FOLDER, 0));
    turn_pass(turn, 1);
    child_park();
}

static void a_save_waits_for_a_live_saver_only(void **state)
{
    const shoal_save_options *briefly = SHOAL_OPTIONS(save, .timeout = SHOAL_MILLISECONDS(20));
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t other = child_start(begin_a_draft, turn);

    turn_await(turn, 1);
    assert_error(shoal_checkpoint_save(*state, FOLDER, 1, briefly, NULL), SHOAL_TIMED_OUT,
                 "another save");
    assert_int_equal(count_files(), 1);
    child_kill(other);
    assert_ok(save_step(*state, 1));
    assert_int_equal(count_files(), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(it_falls_back_and_says_so),
        domain_test(short_writes_are_resumed),
        domain_test(direct_io_may_be_refused_midway),
        domain_test(a_failed_save_leaves_the_old_checkpoint_and_no_litter),
        domain_test(a_full_file_system_loses_nothing),
        domain_test(syncs_come_in_the_order_that_survives_a_power_cut),
        domain_test(killed_saves_lose_nothing_and_the_next_tidies_up),
        domain_test(two_jobs_and_a_reader_share_a_directory),
        domain_test(a_save_waits_for_a_live_saver_only),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
