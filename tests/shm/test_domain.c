/* Opening and closing a domain, under both kinds of name. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/domain.h"
#include "tests/support/confine.h"

#define CREATE SHOAL_OPTIONS(domain, .mode = SHOAL_CREATE)
#define JOIN SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN)

/* A plain name, then a file. */
static const char *name_of_kind(int kind)
{
    return kind ? sandbox_path("segment") : "job";
}

static const char *file_of_kind(int kind)
{
    return sandbox_path(kind ? "segment" : "job.shoal");
}

static void leave_a_mark(shoal_domain *domain)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "mark", SHOAL_OPTIONS(ring, .mode = SHOAL_CREATE), &ring));
    assert_ok(shoal_ring_send(ring, patterned_tensor(domain, 3 * MiB, 1), 0));
    shoal_ring_close(ring);
}

static void the_three_modes(void **state)
{
    shoal_domain *first, *second;

    (void)state;
    for (int kind = 0; kind < 2; kind++) {
        assert_error(shoal_domain_open(name_of_kind(kind), JOIN, &first), SHOAL_ERR_NOT_FOUND,
                     "there is no domain");
        assert_ok(shoal_domain_open(name_of_kind(kind), CREATE, &first));
        leave_a_mark(first);
        assert_error(shoal_domain_open(name_of_kind(kind), CREATE, &second), SHOAL_ERR_EXISTS,
                     "exists");
        assert_ok(shoal_domain_open(shoal_domain_name(first), NULL, &second));
        assert_int_equal(stats_of(first).peers, 2);
        shoal_domain_close(first);
        assert_int_equal(stats_of(second).objects, 1);
        assert_int_equal(stats_of(second).recoveries, 0);
        shoal_domain_close(second);
        assert_int_equal(count_entries(sandbox_path("")), 0);
    }
}

static void no_name_draws_a_unique_one(void **state)
{
    shoal_domain *first, *second, *joiner;

    (void)state;
    assert_ok(shoal_domain_open(NULL, NULL, &first));
    assert_ok(shoal_domain_open(NULL, NULL, &second));
    assert_ok(shoal_domain_open(shoal_domain_name(first), JOIN, &joiner));
    assert_int_equal(stats_of(first).peers, 2);
    assert_int_equal(stats_of(second).peers, 1);
    shoal_domain_close(first);
    shoal_domain_close(second);
    shoal_domain_close(joiner);
}

static void bad_names_and_options_are_refused(void **state)
{
    struct {
        shoal_domain_options known;
        uint64_t newer;
    } longer = {.known.size = sizeof(longer), .newer = 1};
    char name[SHOAL_MAX_DOMAIN_NAME + 2] = {0};
    shoal_domain *domain;

    (void)state;
    assert_error(shoal_domain_open("", NULL, &domain), SHOAL_ERR_INVALID, "empty");
    assert_error(shoal_domain_open(NULL, JOIN, &domain), SHOAL_ERR_INVALID, "needs its name");
    memset(name, 'n', SHOAL_MAX_DOMAIN_NAME + 1);
    assert_error(shoal_domain_open(name, NULL, &domain), SHOAL_ERR_LIMIT, "200 bytes");
    assert_error(shoal_domain_open(sandbox_path("no/folder"), NULL, &domain), SHOAL_ERR_NOT_FOUND,
                 "no/folder");
    assert_error(shoal_domain_open("a\nb\033", JOIN, &domain), SHOAL_ERR_NOT_FOUND, "a\\x0ab\\x1b");
    assert_error(shoal_domain_open("job", SHOAL_OPTIONS(domain, .mode = 7), &domain),
                 SHOAL_ERR_INVALID, "shoal_open_mode");
    assert_error(shoal_domain_open("job", SHOAL_OPTIONS(domain, .capacity = UINT64_MAX), &domain),
                 SHOAL_ERR_LIMIT, "over the limit");
    assert_error(shoal_domain_open("job", &(shoal_domain_options){.size = 3}, &domain),
                 SHOAL_ERR_INVALID, "sizeof");
    assert_error(shoal_domain_open("job", &longer.known, &domain), SHOAL_ERR_VERSION, "newer");
    assert_int_equal(count_entries(sandbox_path("")), 0);

    longer.newer = 0;
    assert_ok(shoal_domain_open(name + 1, &longer.known, &domain));
    shoal_domain_close(domain);
    assert_ok(shoal_domain_open("..", &(shoal_domain_options){0}, &domain));
    shoal_domain_close(domain);
    assert_error(shoal_domain_recover(domain), SHOAL_ERR_STALE, "closed");
}

static void an_empty_domain_is_small_whatever_its_capacity(void **state)
{
    shoal_domain *domain;

    (void)state;
    for (uint64_t capacity = 2 * MiB; capacity <= 1024 * GiB; capacity *= 2) {
        assert_ok(shoal_domain_open("job", SHOAL_OPTIONS(domain, .capacity = capacity), &domain));
        assert_invariants(domain);
        assert_int_equal(stats_of(domain).capacity, capacity);
        assert_in_range(stats_of(domain).resident_bytes, 1, MiB);
        shoal_domain_close(domain);
    }
}

struct run {
    const char *name;
    turn_t *turn;
};

static void start_afresh_and_park(void *argument)
{
    const struct run *run = argument;
    shoal_domain *domain;

    assert_ok(shoal_domain_open(run->name, NULL, &domain));
    leave_a_mark(domain);
    turn_pass(run->turn, 1);
    child_park();
}

static size_t count_segments_in_use(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[PATH_MAX + 128];
    size_t count = 0;

    assert_non_null(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, "shoal:") || strstr(line, sandbox_path(""));
    (void)fclose(maps);
    return count;
}

static void a_hundred_killed_jobs_leave_no_more_than_one(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_domain *domain;

    (void)state;
    for (int round = 0; round < 300; round++) {
        /* Under one plain name, one file, and a new name each time. */
        pid_t child =
            child_start(start_afresh_and_park,
                        &(struct run){round < 200 ? name_of_kind(round / 100) : NULL, turn});

        turn_await(turn, 1);
        turn_pass(turn, 0);
        child_kill(child);
        assert_int_equal(count_entries(sandbox_path("")), round < 100 ? 1 : 2);
    }
    assert_status(shoal_domain_open(name_of_kind(1), JOIN, &domain), SHOAL_ERR_NOT_FOUND);
    assert_ok(shoal_domain_open("job", NULL, &domain));
    shoal_domain_close(domain);
    assert_int_equal(count_entries(sandbox_path("")), 0);
}

static void exit_without_closing(void *name)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(name, NULL, &domain));
    exit(0);
}

static void the_last_to_exit_removes_the_name(void **state)
{
    shoal_domain *domain;

    (void)state;
    for (int kind = 0; kind < 2; kind++) {
        assert_ok(shoal_domain_open(name_of_kind(kind), NULL, &domain));
        child_join(child_start(exit_without_closing, (void *)name_of_kind(kind)));
        assert_int_equal(count_entries(sandbox_path("")), 1);
        shoal_domain_close(domain);
        child_join(child_start(exit_without_closing, (void *)name_of_kind(kind)));
        assert_int_equal(count_entries(sandbox_path("")), 0);
    }
}

static void print_with_streams_closed(void *name)
{
    shoal_domain *domain;

    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    for (int opens = 0; opens < 3; opens++) {
        assert_ok(shoal_domain_open(name, NULL, &domain));
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
            assert_that(write(fd, "a message", 9) < 0);
    }
}

static void a_segment_never_takes_a_standard_descriptor(void **state)
{
    (void)state;
    for (int kind = 0; kind < 2; kind++)
        child_join(child_start(print_with_streams_closed, (void *)name_of_kind(kind)));
}

static void closing_leaves_nothing_in_the_process(void **state)
{
    size_t descriptors = count_descriptors();
    shoal_domain *domain;

    (void)state;
    for (int round = 0; round < 200; round++) {
        assert_ok(shoal_domain_open(name_of_kind(round % 2), NULL, &domain));
        leave_a_mark(domain);
        assert_int_not_equal(count_segments_in_use(), 0);
        shoal_domain_close(domain);
    }
    assert_int_equal(count_descriptors(), descriptors);
    assert_int_equal(count_segments_in_use(), 0);
}

static void race_to_open(void *argument)
{
    const struct run *run = argument;
    shoal_domain *domain;

    turn_await(run->turn, 1);
    assert_ok(shoal_domain_open(run->name, NULL, &domain));
    ++*run->turn;
    turn_await(run->turn, 9);
    assert_that(stats_of(domain).peers == 8);
    ++*run->turn;
    turn_await(run->turn, 17);
    shoal_domain_close(domain);
}

static void racing_openers_meet_in_one_domain(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t children[8];

    (void)state;
    for (int round = 0; round < 20; round++) {
        turn_pass(turn, 0);
        for (size_t i = 0; i < 8; i++)
            children[i] = child_start(race_to_open, &(struct run){name_of_kind(round % 2), turn});
        turn_pass(turn, 1);
        for (size_t i = 0; i < 8; i++)
            child_join(children[i]);
        assert_int_equal(count_entries(sandbox_path("")), 0);
    }
}

static void wait_for_a_record(void *turn)
{
    shoal_domain *domain;
    shoal_ring *ring;
    uint64_t record;

    assert_ok(shoal_domain_open("job", NULL, &domain));
    assert_ok(shoal_ring_open(domain, "ring", SHOAL_OPTIONS(ring, .record_size = 8), &ring));
    turn_pass(turn, 1);
    assert_ok(shoal_ring_pop(ring, 8, PATIENCE, &record));
}

static void a_waiter_puts_a_deleted_name_back(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(wait_for_a_record, turn);
    shoal_domain *domain = NULL;
    shoal_ring *ring;

    (void)state;
    turn_await(turn, 1);
    assert_int_equal(unlink(file_of_kind(0)), 0);
    for (int tries = 0; tries < 3000 && access(file_of_kind(0), F_OK); tries++)
        usleep(10000);
    /* A joiner that came before the waiter had locked the new file would remove it again. */
    child_await_sleep(child);
    assert_ok(shoal_domain_open("job", JOIN, &domain));
    assert_ok(shoal_ring_open(domain, "ring", SHOAL_OPTIONS(ring, .mode = SHOAL_JOIN), &ring));
    assert_ok(shoal_ring_push(ring, &(uint64_t){1}, 8, 0));
    child_join(child);
    shoal_ring_close(ring);
    shoal_domain_close(domain);
}

static void another_layout_is_refused_by_both_versions(void **state)
{
    shoal_domain *domain, *joiner;

    (void)state;
    for (int kind = 0; kind < 2; kind++) {
        assert_ok(shoal_domain_open(name_of_kind(kind), NULL, &domain));
        domain->segment->identity.layout_version = 999;
        assert_error(shoal_domain_open(name_of_kind(kind), NULL, &joiner), SHOAL_ERR_VERSION,
                     "has layout version 999");
        assert_non_null(strstr(shoal_last_error(), "this library has layout version"));
        domain->segment->identity.layout_version = LAYOUT_VERSION;
        domain->segment->identity.fingerprint++;
        assert_error(shoal_domain_open(name_of_kind(kind), NULL, &joiner), SHOAL_ERR_VERSION,
                     "fingerprint");
        shoal_domain_close(domain);
    }
}

static void a_file_that_is_damaged_while_in_use_is_refused(void **state)
{
    shoal_domain *domain, *joiner;

    (void)state;
    assert_ok(shoal_domain_open(name_of_kind(1), NULL, &domain));
    assert_ok(truncate(file_of_kind(1), (off_t)domain->size - 1));
    assert_error(shoal_domain_open(name_of_kind(1), NULL, &joiner), SHOAL_ERR_CORRUPT, "been cut");
    domain->segment->identity.magic++;
    assert_error(shoal_domain_open(name_of_kind(1), NULL, &joiner), SHOAL_ERR_DENIED,
                 "not a Shoal domain");
    shoal_domain_close(domain);
}

static void write_file(const char *path, const char *text, mode_t mode)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, mode);

    assert_true(fd >= 0 && write(fd, text, strlen(text)) >= 0 && !fchmod(fd, mode) && !close(fd));
}

static void assert_refused_and_kept(int kind, const char *words, off_t size)
{
    shoal_domain *domain;
    struct stat status;

    assert_error(shoal_domain_open(name_of_kind(kind), NULL, &domain), SHOAL_ERR_DENIED, words);
    /* Creating another domain sweeps the directory. */
    assert_ok(shoal_domain_open("other", NULL, &domain));
    shoal_domain_close(domain);
    assert_int_equal(stat(file_of_kind(kind), &status), 0);
    assert_int_equal(status.st_size, size);
    assert_int_equal(unlink(file_of_kind(kind)), 0);
}

static void what_is_planted_under_the_name_is_refused_and_kept(void **state)
{
    (void)state;
    write_file(sandbox_path("target"), "", 0600);
    for (int kind = 0; kind < 2; kind++) {
        assert_int_equal(symlink(sandbox_path("target"), file_of_kind(kind)), 0);
        assert_refused_and_kept(kind, "symbolic link", 0);
        assert_int_equal(link(sandbox_path("target"), file_of_kind(kind)), 0);
        assert_refused_and_kept(kind, "one link", 0);
        assert_int_equal(mkfifo(file_of_kind(kind), 0600), 0);
        assert_refused_and_kept(kind, "not a plain file", 0);
        write_file(file_of_kind(kind), "", 0666);
        assert_refused_and_kept(kind, "mode 0600", 0);
        write_file(file_of_kind(kind), "my thesis", 0600);
        assert_refused_and_kept(kind, "not Shoal's file", 9);
        if (geteuid())
            continue;
        write_file(file_of_kind(kind), "", 0600);
        assert_int_equal(chown(file_of_kind(kind), 1, 1), 0);
        assert_refused_and_kept(kind, "of user 0", 0);
    }
}

static void an_open_name_directory_is_refused(void **state)
{
    shoal_domain *domain;

    (void)state;
    assert_int_equal(chmod(sandbox_path(""), 0777), 0);
    assert_error(shoal_domain_open("job", NULL, &domain), SHOAL_ERR_DENIED, "SHOAL_DIR");
}

static void join_as_nobody(void *unused)
{
    shoal_domain *domain;

    (void)unused;
    confine_to_nobody();
    for (int kind = 0; kind < 2; kind++)
        assert_status(shoal_domain_open(name_of_kind(kind), NULL, &domain), SHOAL_ERR_DENIED);
}

static void another_user_cannot_join(void **state)
{
    shoal_domain *domains[2];

    (void)state;
    assert_int_equal(chmod(sandbox_path(""), 0755), 0);
    for (int kind = 0; kind < 2; kind++)
        assert_ok(shoal_domain_open(name_of_kind(kind), NULL, &domains[kind]));
    child_join(child_start(join_as_nobody, NULL));
    for (int kind = 0; kind < 2; kind++)
        shoal_domain_close(domains[kind]);
}

static void an_observer_sees_but_takes_no_part(void **state)
{
    shoal_domain *domain, *observer, *next;
    shoal_ring *ring;

    (void)state;
    for (int kind = 0; kind < 2; kind++) {
        const shoal_domain_options *observe = SHOAL_OPTIONS(domain, .observe = true);

        assert_status(shoal_domain_open(name_of_kind(kind), observe, &observer),
                      SHOAL_ERR_NOT_FOUND);
        assert_ok(shoal_domain_open(name_of_kind(kind), NULL, &domain));
        leave_a_mark(domain);
        assert_ok(shoal_domain_open(name_of_kind(kind), observe, &observer));
        assert_int_equal(stats_of(observer).peers, 1);
        assert_int_equal(stats_of(observer).tensor_bytes, 3 * MiB);
        assert_true(shoal_domain_peer_alive(observer, shoal_domain_self(domain)));
        assert_invariants(observer);
        assert_error(shoal_ring_open(observer, "mark", NULL, &ring), SHOAL_ERR_INVALID, "observe");
        shoal_domain_close(domain);
        assert_int_equal(stats_of(observer).peers, 0);
        assert_ok(shoal_domain_open(name_of_kind(kind), CREATE, &next));
        shoal_domain_close(observer);
        shoal_domain_close(next);
    }
}

static void open_under_limits(void *unused)
{
    const shoal_domain_options *large = SHOAL_OPTIONS(domain, .capacity = 8 * GiB);
    shoal_domain *domain;

    (void)unused;
    assert_that(!setrlimit(RLIMIT_AS, &(struct rlimit){GiB, GiB}));
    assert_error(shoal_domain_open("job", large, &domain), SHOAL_ERR_NO_MEMORY, "ulimit -v");
    assert_ok(shoal_domain_open("job", CREATE, &domain));
    leave_a_mark(domain);
    shoal_domain_close(domain);

    assert_that(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){200 * MiB, 200 * MiB}));
    assert_error(shoal_domain_open("job", large, &domain), SHOAL_ERR_LIMIT, "ulimit -f");
    assert_ok(shoal_domain_open("job", CREATE, &domain));
    leave_a_mark(domain);
}

static void the_default_capacity_fits_the_process_limits(void **state)
{
    (void)state;
    skip_if_sanitized();
    child_join(child_start(open_under_limits, NULL));
}

static void open_with_memory_locked(void *unused)
{
    shoal_domain *domain;

    (void)unused;
    if (mlockall(MCL_CURRENT | MCL_FUTURE))
        _exit(CHILD_SKIPS);
    assert_ok(shoal_domain_open("job", SHOAL_OPTIONS(domain, .capacity = GiB), &domain));
    assert_that(stats_of(domain).resident_bytes < MiB);
}

static void mlockall_does_not_fill_the_segment(void **state)
{
    (void)state;
    skip_if_sanitized();
    child_join(child_start(open_with_memory_locked, NULL));
}

/* So it is where a huge page is larger than a unit, which then covers none. */
static void allocate_while_collapsing_does_nothing(void *unused)
{
    shoal_domain *domain = join_test_domain();
    shoal_tensor tensor;

    (void)unused;
    confine_refuse(SYS_madvise, 0);
    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){8 * MiB}, NULL, &tensor));
    assert_that(stats_of(domain).resident_bytes >= 8 * MiB);
}

static void memory_is_reserved_whatever_madvise_says(void **state)
{
    (void)state;
    child_join(child_start(allocate_while_collapsing_does_nothing, NULL));
}

/* With vm.memfd_noexec at 2, Linux 6.3 to 6.5 refuse any other kind. */
static void the_memfd_can_never_be_executed(void **state)
{
    const shoal_domain *domain = *state;

    if (access("/proc/sys/vm/memfd_noexec", F_OK))
        skip();
    assert_int_equal(fchmod(domain->fd, 0700), -1);
    assert_int_equal(errno, EPERM);
}

static void open_without_fallocate(void *unused)
{
    shoal_domain *domain;

    (void)unused;
    confine_refuse(SYS_fallocate, EOPNOTSUPP);
    assert_error(shoal_domain_open(name_of_kind(1), NULL, &domain), SHOAL_ERR_SYSTEM, "on a tmpfs");
}

static void a_file_system_that_cannot_reserve_is_refused(void **state)
{
    (void)state;
    child_join(child_start(open_without_fallocate, NULL));
    assert_int_equal(count_entries(sandbox_path("")), 0);
}

static void a_process_has_a_limit_of_domains(void **state)
{
    const shoal_domain_options *small = SHOAL_OPTIONS(domain, .capacity = 1);
    shoal_domain *domains[SHOAL_MAX_DOMAINS], *another;
    size_t count = 0;

    (void)state;
    while (count < SHOAL_MAX_DOMAINS && !shoal_domain_open(NULL, small, &domains[count]))
        count++;
    assert_error(shoal_domain_open(NULL, small, &another), SHOAL_ERR_LIMIT, "64 domains");
    assert_int_equal(count, SHOAL_MAX_DOMAINS);
    while (count)
        shoal_domain_close(domains[--count]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(the_three_modes),
        sandbox_test(no_name_draws_a_unique_one),
        sandbox_test(bad_names_and_options_are_refused),
        sandbox_test(an_empty_domain_is_small_whatever_its_capacity),
        sandbox_test(a_hundred_killed_jobs_leave_no_more_than_one),
        sandbox_test(the_last_to_exit_removes_the_name),
        sandbox_test(a_segment_never_takes_a_standard_descriptor),
        sandbox_test(closing_leaves_nothing_in_the_process),
        sandbox_test(racing_openers_meet_in_one_domain),
        sandbox_test(a_waiter_puts_a_deleted_name_back),
        sandbox_test(another_layout_is_refused_by_both_versions),
        sandbox_test(a_file_that_is_damaged_while_in_use_is_refused),
        sandbox_test(what_is_planted_under_the_name_is_refused_and_kept),
        sandbox_test(an_open_name_directory_is_refused),
        sandbox_test(an_observer_sees_but_takes_no_part),
        sandbox_test(the_default_capacity_fits_the_process_limits),
        sandbox_test(mlockall_does_not_fill_the_segment),
        domain_test(memory_is_reserved_whatever_madvise_says),
        domain_test(the_memfd_can_never_be_executed),
        sandbox_test(a_file_system_that_cannot_reserve_is_refused),
        sandbox_test(a_process_has_a_limit_of_domains),
        sandbox_test(another_user_cannot_join),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
