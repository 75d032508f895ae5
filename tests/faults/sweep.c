#include "tests/faults/sweep.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "shm/base/error.h"

#define CAPACITY (256 * MiB)

/* NULL between trials, so that a teardown can tell that one has failed. */
static shoal_domain *current;
static int misreports;

void sweep_arm(void)
{
    error_format("no message");
    inject_resume();
}

static bool names_the_cause(int status, const struct strike *strike)
{
    const char *message = shoal_last_error();

    if (strike->number == EINVAL) /* an older kernel is no reason to fail */
        return false;
    if (strike->number == ENOMEM && status != SHOAL_ERR_NO_MEMORY)
        return false;
    if (strstr(message, strerror(strike->number)))
        return status <= SHOAL_ERR_INVALID;
    if (status != SHOAL_ERR_NO_MEMORY)
        return false;
    if (strike->number == ENOSPC)
        return strstr(message, "is full") || strstr(message, "its file system has");
    return strike->number == ENOMEM && strstr(message, "malloc failed");
}

bool sweep_repeats(int status, const char *call, const char *file, int line)
{
    const struct strike *strike = inject_pause();

    if (!status || !strike) {
        expect_status(status, SHOAL_OK, NULL, call, file, line);
        return false;
    }
    if (!names_the_cause(status, strike)) {
        print_error("%s:%d: '%s' is reported as: %s (%s)\n", file, line, strerror(strike->number),
                    shoal_status_name(status), shoal_last_error());
        inject_explain();
        misreports++;
    }
    assert_invariants(current);
    return true;
}

shoal_tensor fallible_tensor(shoal_domain *domain, size_t bytes, uint64_t seed)
{
    shoal_tensor tensor;

    must(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){(int64_t)bytes}, NULL, &tensor));
    fill_with_pattern(shoal_tensor_data(tensor), min_u64(bytes, 4 * KiB), seed);
    return tensor;
}

void consume(shoal_tensor tensor, uint64_t seed)
{
    uint8_t expected[4 * KiB];
    shoal_tensor_info info;

    must(shoal_tensor_describe(tensor, &info));
    fill_with_pattern(expected, sizeof(expected), seed);
    assert_memory_equal(info.data, expected, min_u64(info.bytes, sizeof(expected)));
    must(shoal_tensor_release(tensor));
}

/* Those of a domain's files, and the address space that is set aside while one is mapped. */
static size_t count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    const char *folder = sandbox_path("");
    char line[PATH_MAX + 128], *end;
    size_t count = 0;

    assert_non_null(maps);
    while (fgets(line, sizeof(line), maps)) {
        uint64_t start = strtoull(line, &end, 16), size = strtoull(end + 1, NULL, 16) - start;

        count += strstr(line, "memfd:") || strstr(line, "io_uring") || strstr(line, folder) ||
                 (size > 2 * CAPACITY && size < 4 * CAPACITY && strstr(line, "---p"));
    }
    (void)fclose(maps);
    return count;
}

struct names {
    char names[32][SHOAL_MAX_NAME + 1];
    size_t count;
};

static void note_name(const shoal_object_info *object, void *context)
{
    struct names *all = context;

    assert_that(all->count < ARRAY_SIZE(all->names));
    if (*object->name && !object->part)
        (void)snprintf(all->names[all->count++], sizeof(*all->names), "%s", object->name);
}

/* A hold that has leaked keeps a block, and so a unit, in use. */
static void assert_all_comes_back(shoal_domain *domain)
{
    struct names all = {.count = 0};

    assert_invariants(domain);
    assert_ok(shoal_save_trim(domain));
    assert_ok(shoal_domain_list_objects(domain, note_name, &all));
    for (size_t i = 0; i < all.count; i++)
        shoal_domain_delete(domain, all.names[i]); /* some take others with them */
    assert_ok(shoal_domain_recover(domain));
    assert_ok(shoal_arena_trim(domain));
    assert_int_equal(stats_of(domain).objects, 0);
    assert_int_equal(stats_of(domain).tensors, 0);
    assert_int_equal(stats_of(domain).used_bytes, 0);
}

/* False if the scenario makes too few calls for the fault to strike. */
static bool try_fault(scenario *run, struct fault fault)
{
    size_t blocks = inject_live_blocks(), descriptors = count_descriptors();
    size_t mappings = count_mappings();

    inject_plan(fault);
    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .capacity = CAPACITY), &current));
    run(current);
    assert_all_comes_back(current);
    shoal_domain_close(current);
    assert_int_equal(inject_live_blocks(), blocks);
    assert_int_equal(count_descriptors(), descriptors);
    assert_int_equal(count_mappings(), mappings);
    current = NULL;
    assert_ok(sandbox_empty());
    return inject_has_struck();
}

/* Lasting faults try the same cleaning up again and again, so a long scenario gets fewer. */
static long count_faults(scenario *run, enum fault_kind kind, bool lasting)
{
    bool thinned = lasting && !getenv("SHOAL_TEST_EVERY_FAULT");
    long count = 0;

    for (long point = 0; try_fault(run, (struct fault){kind, point, lasting}); count++)
        point += thinned ? 1 + point / 32 : 1;
    return count;
}

void sweep(void **state)
{
    scenario *run = *(scenario **)*state;
    long counts[FAULT_KINDS];

    misreports = 0;
    for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        count_faults(run, kind, true);
        counts[kind] = count_faults(run, kind, false);
    }
    print_message("%ld allocations, %ld in the domain, %ld system calls\n", counts[FAULT_HEAP],
                  counts[FAULT_DOMAIN], counts[FAULT_SYSTEM]);
    assert_int_not_equal(counts[FAULT_HEAP], 0);
    assert_int_equal(misreports, 0);
}

int sweep_teardown(void **state)
{
    inject_pause();
    if (current)
        inject_explain();
    current = NULL;
    return sandbox_teardown(state);
}
