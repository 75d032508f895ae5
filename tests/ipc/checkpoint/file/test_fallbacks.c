/* Saves under sandboxes and on poor file systems, and requests that io_uring cuts short or fails.
 */
#include <dlfcn.h>
#include <errno.h>
#include <liburing.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "ipc/checkpoint/file/ahead.h"
#include "tests/ipc/checkpoint/file/fixture.h"
#include "tests/support/confine.h"

#define BYTES (17 * MiB + 77)
#define WRITES 10 /* for that much data, and the header */
#define OLD 1
#define NEW 2

#ifdef SYS_renameat
#define SYS_RENAME SYS_renameat
#else
#define SYS_RENAME SYS_renameat2
#endif

/* What happens inside the ring is no system call, so this stands in for liburing's. */
static struct {
    int victim; /* counts down to the request that is spoilt */
    void (*spoil)(struct io_uring_sqe *entry);
    int submissions;
    bool no_rings;
} spy;

int io_uring_submit(struct io_uring *ring)
{
    int (*real)(struct io_uring *) = dlsym(RTLD_NEXT, "io_uring_submit");
    struct io_uring_sqe *entry = &ring->sq.sqes[ring->sq.sqe_head & *ring->sq.kring_mask];

    spy.submissions++;
    if (entry->opcode != IORING_OP_NOP && spy.spoil && !spy.victim--)
        spy.spoil(entry);
    return real(ring);
}

int io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    int (*real)(unsigned, struct io_uring *, unsigned) = dlsym(RTLD_NEXT, "io_uring_queue_init");

    return spy.no_rings ? -ENOMEM : real(entries, ring, flags);
}

/* Unlike a seccomp filter, this does not keep a reader from trying. */
static void have_no_memory_for_rings(void)
{
    spy.no_rings = true;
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

/* A child's save of step 1, and what should come of it. */
struct trial {
    long refused[2]; /* system calls; 0, which may be read(), is none */
    int error;
    void (*prepare)(void);
    struct write_request request;
    const char *words; /* of the error; NULL if it succeeds */
    bool no_io_uring;
    bool no_direct_io;
};

static void try_save(void *argument)
{
    const struct trial *trial = argument;
    bool io_uring = host_has_io_uring(), direct_io = host_has_direct_io();
    struct sample sample = {trial->request, NEW, BYTES};
    struct write_result result = {0};
    int rc;

    for (size_t i = 0; i < ARRAY_SIZE(trial->refused) && trial->refused[i]; i++)
        confine_refuse(trial->refused[i], trial->error);
    if (trial->prepare)
        trial->prepare();
    sample.request.step = 1;
    spy.submissions = 0;
    rc = write_sample(FOLDER, sample, &result);
    if (trial->words) {
        assert_that(rc < 0);
        assert_error(rc, rc, trial->words);
        return;
    }
    assert_ok(rc);
    assert_that(result.io_uring == (io_uring && !trial->no_io_uring));
    assert_that(result.direct_io == (direct_io && !trial->no_direct_io));
    assert_that(!trial->request.no_io_uring || !spy.submissions);
    assert_that(seeds_at(FOLDER, 1) == NEW);
}

static void run_trials(const struct trial *trials, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        save(1, OLD);
        child_join(child_start(try_save, (void *)&trials[i]));
        assert_int_equal(count_entries(FOLDER), 1);
        assert_int_equal(seeds_at(FOLDER, 1), trials[i].words ? OLD : NEW);
    }
}

static void it_falls_back_and_says_so(void **state)
{
    const struct trial trials[] = {
        {.error = 0},
        {{SYS_io_uring_setup}, EPERM, .no_io_uring = true},
        {{SYS_io_uring_enter}, ENOSYS, .no_io_uring = true},
        {.prepare = have_no_memory_for_rings, .no_io_uring = true},
        {.request.no_io_uring = true, .no_io_uring = true},
        {{SYS_fcntl}, EINVAL, .no_direct_io = true},
        {.request.no_direct_io = true, .no_direct_io = true},
        {{SYS_io_uring_setup, SYS_fcntl}, EPERM, .no_io_uring = true, .no_direct_io = true},
        {{SYS_fallocate, SYS_flock}, .error = EOPNOTSUPP},
    };

    (void)state;
    run_trials(trials, ARRAY_SIZE(trials));
}

/* Some kernels count a ring as locked memory, of which a container may be allowed none. */
static void save_and_read_with_no_locked_memory(void *unused)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    (void)unused;
    assert_that(!syscall(SYS_capget, &header, sets));
    sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    assert_that(!syscall(SYS_capset, &header, sets));
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    try_save(&(struct trial){0});
}

static void no_locked_memory_is_needed(void **state)
{
    (void)state;
    child_join(child_start(save_and_read_with_no_locked_memory, NULL));
}

/* The kernel cuts one write short, and fails those after it. */
static void limit_file_size(void)
{
    assert_that(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5 * MiB, 5 * MiB}));
}

static void a_failed_save_leaves_the_old_checkpoint_and_no_litter(void **state)
{
    const struct trial trials[] = {
        {{SYS_fallocate}, EOPNOTSUPP, limit_file_size, .words = "File too large"},
        {{SYS_fallocate},
         EOPNOTSUPP,
         limit_file_size,
         {.no_io_uring = true},
         .words = "File too large"},
        {{SYS_fsync}, EIO, .words = "cannot sync the file"},
    };

    (void)state;
    run_trials(trials, ARRAY_SIZE(trials));
}

static void open_without_rename(void *unused)
{
    struct draft draft;

    (void)unused;
    confine_refuse(SYS_RENAME, ENOSYS);
    assert_error(draft_open(&draft, FOLDER, 0), SHOAL_ERR_SYSTEM, "committed by renaming");
    draft_close(&draft);
}

static void a_mount_with_no_rename_is_refused_before_any_work(void **state)
{
    (void)state;
    child_join(child_start(open_without_rename, NULL));
    assert_int_equal(count_entries(FOLDER), 0);
}

static void fill_the_disk(void *unused)
{
    const struct sample sample = {{.step = 2, .keep = 1}, NEW, BYTES};

    (void)unused;
    confine_tmpfs(FOLDER, 3 * BYTES / 2);
    save_sample((struct sample){{.step = 1}, OLD, BYTES});
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_error(write_sample(FOLDER, sample, NULL), SHOAL_ERR_NO_MEMORY,
                     attempt ? "cannot write" : "cannot reserve");
        assert_that(strstr(shoal_last_error(), "No space left") && count_entries(FOLDER) == 1);
        confine_refuse(SYS_fallocate, EOPNOTSUPP);
    }
    assert_that(seeds_at(FOLDER, SHOAL_NEWEST) == OLD);
}

static void a_full_file_system_loses_nothing(void **state)
{
    (void)state;
    assert_ok(mkdir(FOLDER, 0700));
    child_join(child_start(fill_the_disk, NULL));
}

static void cut_at_a_block(struct io_uring_sqe *entry)
{
    entry->len = (uint32_t)align_up(entry->len / 2, IMAGE_ALIGNMENT);
}

/* O_DIRECT then refuses it. */
static void cut_anywhere(struct io_uring_sqe *entry)
{
    entry->len = 1001;
}

static void fail_it(struct io_uring_sqe *entry)
{
    entry->fd = -1;
}

static void (*const spoilers[])(struct io_uring_sqe *) = {cut_at_a_block, cut_anywhere, fail_it};

static void each_write_to_the_ring_may_be_cut_short_or_fail(void **state)
{
    (void)state;
    if (!host_has_io_uring())
        skip();
    for (int trial = 0; trial < WRITES * (int)ARRAY_SIZE(spoilers); trial++) {
        spy.spoil = spoilers[trial / WRITES];
        spy.victim = trial % WRITES;
        save_sample((struct sample){{.no_direct_io = trial % 4 == 3}, (uint64_t)trial, BYTES});
        assert_true(spy.victim < 0);
        assert_int_equal(seeds_at(FOLDER, 0), trial);
    }
    spy.spoil = NULL;
}

/* False where the file system is itself in memory. */
static bool drop_from_cache(const char *path)
{
    int fd = open(path, O_RDONLY);
    void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
    unsigned char resident = 1;

    assert_that(!posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) && !mincore(page, 1, &resident));
    munmap(page, 1);
    close(fd);
    return !(resident & 1);
}

/* The first read, the last that finds a fresh buffer, the first that reuses one, and the last. */
static void a_read_from_the_ring_may_be_cut_short_or_fail(void **state)
{
    const int victims[] = {0, AHEAD_DEPTH - 1, AHEAD_DEPTH, AHEAD_DEPTH + 1};
    shoal_checkpoint *checkpoint;

    (void)state;
    if (!host_has_io_uring() || !host_has_direct_io() || prctl(PR_GET_SECCOMP) > 0)
        skip();
    save_sample((struct sample){{.step = 1}, NEW, (AHEAD_DEPTH + 1) * AHEAD_CHUNK + MiB + 77});
    if (!drop_from_cache(file_of(1)))
        skip();
    assert_ok(shoal_checkpoint_open(FOLDER, 1, &checkpoint));
    for (size_t trial = 0; trial < ARRAY_SIZE(victims) * ARRAY_SIZE(spoilers); trial++) {
        drop_from_cache(file_of(1));
        spy.spoil = spoilers[trial % ARRAY_SIZE(spoilers)];
        spy.victim = victims[trial / ARRAY_SIZE(spoilers)];
        assert_seeded(checkpoint, "a", NULL, NEW);
        assert_true(spy.victim < 0);
    }
    spy.spoil = NULL;
    shoal_checkpoint_close(checkpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(it_falls_back_and_says_so),
        sandbox_test(no_locked_memory_is_needed),
        sandbox_test(a_failed_save_leaves_the_old_checkpoint_and_no_litter),
        sandbox_test(a_mount_with_no_rename_is_refused_before_any_work),
        sandbox_test(a_full_file_system_loses_nothing),
        sandbox_test(each_write_to_the_ring_may_be_cut_short_or_fail),
        sandbox_test(a_read_from_the_ring_may_be_cut_short_or_fail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
