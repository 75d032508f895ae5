/* What the tests share: a sandbox, child processes, and assertions that show Shoal's message. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <shoal/shoal.h>
#include <sys/types.h>

/* Shoal's fail() and cmocka's have nothing in common; tests use fail_msg(). */
#undef fail
#undef fail_msg
#define fail_msg(...)                  \
    do {                               \
        print_error(__VA_ARGS__);      \
        fail_here(__FILE__, __LINE__); \
    } while (0)
_Noreturn void fail_here(const char *file, int line);

/* Long enough for a loaded machine. A test that waits this long has failed. */
#define PATIENCE SHOAL_SECONDS(30)

/* For limits on address space, mlockall(), and counts of page faults or system calls. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define skip_if_sanitized() skip()
#else
#define skip_if_sanitized() (void)0
#endif

/* These work in children too, where a failure prints its place and makes the child exit with 1. */
#define assert_ok(call) assert_status(call, SHOAL_OK)
#define assert_status(call, status) expect_status(call, status, NULL, #call, __FILE__, __LINE__)
/* The message must contain `words`. */
#define assert_error(call, status, words) \
    expect_status(call, status, words, #call, __FILE__, __LINE__)
#define assert_that(condition)                      \
    do {                                            \
        if (!(condition))                           \
            fail_msg("not true: %s\n", #condition); \
    } while (0)
void expect_status(int got, int wanted, const char *words, const char *call, const char *file,
                   int line);

/*
 * Each test gets a fresh folder, which is also SHOAL_DIR, and afterwards its children are killed
 * and the folder is removed. With domain_test(), *state is a domain called "test" of 256 MiB, which
 * must pass the invariant checker at the end.
 */
#define sandbox_test(f) cmocka_unit_test_setup_teardown(f, sandbox_setup, sandbox_teardown)
#define domain_test(f) cmocka_unit_test_setup_teardown(f, domain_setup, domain_teardown)
int sandbox_setup(void **state);
int sandbox_teardown(void **state);
int domain_setup(void **state);
int domain_teardown(void **state);

/* A path in the folder. The last few results stay valid. */
const char *sandbox_path(const char *name);

/* Removes all that is in the folder. Returns 0 or -1. */
int sandbox_empty(void);

/* How many entries a folder has, and how many descriptors the process. */
size_t count_entries(const char *folder);
#define count_descriptors() count_entries("/proc/self/fd")

/* Joins "test"; for children. */
shoal_domain *join_test_domain(void);

shoal_domain_stats stats_of(shoal_domain *domain);
void assert_invariants(shoal_domain *domain);

/* Forks a child that runs `body` and exits with 0. It dies with the test. */
pid_t child_start(void (*body)(void *argument), void *argument);
/* Waits for it, at most PATIENCE, and fails unless it exited with 0 or with this. */
#define CHILD_SKIPS 77
void child_join(pid_t child);
void child_kill(pid_t child);
/* Returns once it has stopped. */
void child_stop(pid_t child);
void child_continue(pid_t child);
/* Returns once it sleeps in the kernel. */
void child_await_sleep(pid_t child);
/* For a child that waits to be killed. */
_Noreturn void child_park(void);

/* Zeroed memory that children started afterwards share with the test. Freed with the sandbox. */
void *shared_memory(size_t size);

/* A counter in shared_memory(), for taking turns. Waiting fails after PATIENCE. */
typedef _Atomic int turn_t;
void turn_pass(turn_t *turn, int value);
void turn_await(turn_t *turn, int value); /* until it is at least `value` */

/* A one-dimensional uint8 tensor filled from `seed`, and the check that it still is. */
shoal_tensor patterned_tensor(shoal_domain *domain, size_t bytes, uint64_t seed);
bool tensor_has_pattern(shoal_tensor tensor, uint64_t seed);
void fill_with_pattern(void *data, size_t bytes, uint64_t seed);

/* A seeded generator: a number below `bound`. */
uint64_t random_below(uint64_t *seed, uint64_t bound);
