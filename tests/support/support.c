#include "tests/support/support.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "shm/base/hash.h"

static struct {
    char folder[PATH_MAX / 2];
    pid_t children[2 * SHOAL_MAX_PEERS];
    size_t child_count;
    struct {
        void *address;
        size_t size;
    } mappings[64];
    size_t mapping_count;
} sandbox;

static bool in_child;

#ifdef SHOAL_COVERAGE
#include <gcov.h>
#endif

/* gcov writes its counts at exit(), which a child never reaches. */
static void save_coverage(void)
{
#ifdef SHOAL_COVERAGE
    __gcov_dump();
#endif
}

void fail_here(const char *file, int line)
{
    if (!in_child)
        _fail(file, line);
    (void)fprintf(stderr, "%s:%d: failed in child %d\n", file, line, getpid());
    _exit(1);
}

void expect_status(int got, int wanted, const char *words, const char *call, const char *file,
                   int line)
{
    if (got == wanted && (!words || strstr(shoal_last_error(), words)))
        return;
    print_error("%s\n  gave: %s (%s)\n  wanted: %s (%s)\n", call, shoal_status_name(got),
                shoal_last_error(), shoal_status_name(wanted), words ? words : "any message");
    fail_here(file, line);
}

int sandbox_setup(void **state)
{
    const char *parent = getenv("TMPDIR");

    (void)state;
    (void)snprintf(sandbox.folder, sizeof(sandbox.folder), "%s/shoal-test-XXXXXX",
                   parent ? parent : "/tmp");
    return mkdtemp(sandbox.folder) ? setenv("SHOAL_DIR", sandbox.folder, 1) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)status, (void)type;
    return where->level ? remove(path) : 0;
}

int sandbox_empty(void)
{
    return nftw(sandbox.folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

int sandbox_teardown(void **state)
{
    (void)state;
    while (sandbox.child_count)
        child_kill(sandbox.children[0]);
    for (; sandbox.mapping_count; sandbox.mapping_count--)
        munmap(sandbox.mappings[sandbox.mapping_count - 1].address,
               sandbox.mappings[sandbox.mapping_count - 1].size);
    return sandbox_empty() ? -1 : rmdir(sandbox.folder);
}

int domain_setup(void **state)
{
    if (sandbox_setup(state))
        return -1;
    assert_ok(shoal_domain_open("test",
                                SHOAL_OPTIONS(domain, .mode = SHOAL_CREATE, .capacity = 256 * MiB),
                                (shoal_domain **)state));
    return 0;
}

static void print_violation(const char *violation, void *context)
{
    (void)context;
    print_error("%s\n", violation);
}

int domain_teardown(void **state)
{
    int rc = shoal_domain_check(*state, print_violation, NULL);

    shoal_domain_close(*state);
    return sandbox_teardown(state) || rc ? -1 : 0;
}

const char *sandbox_path(const char *name)
{
    static char paths[8][PATH_MAX];
    static size_t next;
    char *path = paths[next++ % ARRAY_SIZE(paths)];

    (void)snprintf(path, PATH_MAX, "%s/%s", sandbox.folder, name);
    return path;
}

size_t count_entries(const char *folder)
{
    DIR *stream = opendir(folder);
    size_t count = 0;

    assert_that(stream);
    while (readdir(stream))
        count++;
    closedir(stream);
    return count - 2;
}

shoal_domain *join_test_domain(void)
{
    shoal_domain *domain = NULL;

    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN), &domain));
    return domain;
}

shoal_domain_stats stats_of(shoal_domain *domain)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};

    assert_ok(shoal_domain_stat(domain, &stats));
    return stats;
}

void assert_invariants(shoal_domain *domain)
{
    assert_ok(shoal_domain_check(domain, print_violation, NULL));
}

pid_t child_start(void (*body)(void *argument), void *argument)
{
    /* cmocka catches these, and would have a crashed child go on to the next test. */
    static const int caught[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    pid_t child;

    assert_that(sandbox.child_count < ARRAY_SIZE(sandbox.children));
    (void)fflush(NULL);
    child = fork();
    assert_that(child >= 0);
    if (child) {
        sandbox.children[sandbox.child_count++] = child;
        return child;
    }
    in_child = true;
    sandbox.child_count = 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
        (void)signal(caught[i], SIG_DFL);
    body(argument);
    (void)fflush(NULL);
    save_coverage();
    _exit(0);
}

static void forget_child(pid_t child)
{
    for (size_t i = 0; i < sandbox.child_count; i++)
        if (sandbox.children[i] == child)
            sandbox.children[i] = sandbox.children[--sandbox.child_count];
}

void child_join(pid_t child)
{
    uint64_t deadline = clock_now() + PATIENCE;
    int status;

    while (waitpid(child, &status, WNOHANG) != child) {
        if (clock_now() > deadline)
            fail_msg("child %d is still running\n", child);
        usleep(200);
    }
    forget_child(child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == CHILD_SKIPS) {
        if (in_child)
            _exit(CHILD_SKIPS);
        skip();
    }
    if (status)
        fail_msg("child %d ended with wait status %#x\n", child, status);
}

void child_kill(pid_t child)
{
    kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    forget_child(child);
}

void child_stop(pid_t child)
{
    int status;

    assert_that(kill(child, SIGSTOP) == 0);
    assert_that(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
}

void child_continue(pid_t child)
{
    assert_that(kill(child, SIGCONT) == 0);
}

static char state_of(pid_t child)
{
    char path[32], line[512] = "";
    const char *name_end;
    FILE *file;

    (void)snprintf(path, sizeof(path), "/proc/%d/stat", child);
    assert_that((file = fopen(path, "r")) && fgets(line, sizeof(line), file) && !fclose(file));
    assert_that(name_end = strrchr(line, ')'));
    return name_end[2];
}

void child_await_sleep(pid_t child)
{
    uint64_t deadline = clock_now() + PATIENCE;

    while (state_of(child) != 'S') {
        assert_that(clock_now() < deadline);
        usleep(200);
    }
}

void child_park(void)
{
    save_coverage();
    for (;;)
        pause();
}

void *shared_memory(size_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_that(address != MAP_FAILED && sandbox.mapping_count < ARRAY_SIZE(sandbox.mappings));
    sandbox.mappings[sandbox.mapping_count].address = address;
    sandbox.mappings[sandbox.mapping_count++].size = size;
    return address;
}

void turn_pass(turn_t *turn, int value)
{
    atomic_store(turn, value);
}

void turn_await(turn_t *turn, int value)
{
    uint64_t deadline = clock_now() + PATIENCE;

    while (atomic_load(turn) < value) {
        if (clock_now() > deadline)
            fail_msg("turn %d never came; it is %d\n", value, atomic_load(turn));
        usleep(100);
    }
}

static uint8_t pattern_byte(uint64_t mixed_seed, size_t i)
{
    return (uint8_t)((mixed_seed >> (i % 8 * 8)) + i / 8 + i / 4096);
}

void fill_with_pattern(void *data, size_t bytes, uint64_t seed)
{
    uint64_t mixed = hash_mix(seed + 1);

    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)data)[i] = pattern_byte(mixed, i);
}

shoal_tensor patterned_tensor(shoal_domain *domain, size_t bytes, uint64_t seed)
{
    int64_t length = (int64_t)bytes;
    shoal_tensor tensor;

    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &length, NULL, &tensor));
    fill_with_pattern(shoal_tensor_data(tensor), bytes, seed);
    return tensor;
}

bool tensor_has_pattern(shoal_tensor tensor, uint64_t seed)
{
    uint64_t mixed = hash_mix(seed + 1);
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(tensor, &info));
    for (size_t i = 0; i < info.bytes; i++)
        if (((const uint8_t *)info.data)[i] != pattern_byte(mixed, i))
            return false;
    return true;
}

uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    *seed += UINT64_C(0x9e3779b97f4a7c15);
    return hash_mix(*seed) % bound;
}
