/* A save or a restore takes at most one more copy of the state, and a save in place 64 MiB. */
#include <fcntl.h>
#include <unistd.h>

#include "tests/ipc/checkpoint/fixture.h"

#define STATE (96 * MiB)
#define WIDTH 254 /* with its key, a row takes 1 KiB */
#define SLACK (8 * MiB)
#define READ_BUFFERS (48 * MiB)

static shoal_domain *domain;
static uint64_t before, resident_before;

static uint64_t status_bytes(const char *field)
{
    char text[4096] = {0};
    int fd = open("/proc/self/status", O_RDONLY);

    assert_that(read(fd, text, sizeof(text) - 1) > 0 && !close(fd) && strstr(text, field));
    return strtoull(strstr(text, field) + strlen(field), NULL, 10) * KiB;
}

static void start_measuring(void)
{
    int fd = open("/proc/self/clear_refs", O_WRONLY);

    if (write(fd, "5", 1) != 1) /* resets the peak */
        _exit(CHILD_SKIPS);
    close(fd);
    before = status_bytes("VmRSS:");
    resident_before = stats_of(domain).resident_bytes;
}

/* The process is the domain's only user, so its peak counts the domain's pages too. */
static void assert_extra(const char *what, uint64_t most)
{
    uint64_t peak = status_bytes("VmHWM:");

    if (peak > before + most || stats_of(domain).resident_bytes > resident_before + most)
        fail_msg("%s took over %" PRIu64 " MiB\n", what, most / MiB);
    start_measuring();
}

static void make_variables(void)
{
    for (char name[] = "a"; *name < 'a' + 12; ++*name)
        memset(variable_view(
                   domain, name,
                   SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {STATE / 12}))
                   .data,
               1, STATE / 12);
}

static void make_table(void)
{
    static float rows[64 * WIDTH];
    shoal_table *table;
    int64_t keys[64];

    assert_ok(
        shoal_table_open(domain, "t", SHOAL_OPTIONS(table, .ndim = 1, .shape = {WIDTH}), &table));
    for (int64_t key = 0; key < (int64_t)(STATE / KiB);) {
        for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
            keys[i] = key++;
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_SET, keys, 64, rows, ARRAY_SIZE(rows)));
    }
    shoal_table_close(table);
}

static void save_and_restore(void *is_table)
{
    domain = fresh_domain(GiB);
    (is_table ? make_table : make_variables)();
    start_measuring();
    assert_ok(
        shoal_checkpoint_save(domain, FOLDER, 1, SHOAL_OPTIONS(save, .in_place = true), NULL));
    assert_extra("a save in place", 64 * MiB);
    assert_ok(restore_step(domain, 1));
    assert_extra("a restore", STATE + READ_BUFFERS + SLACK);
    for (int i = 0; i < 2; i++)
        assert_ok(save_step(domain, 1));
    assert_extra("saves", STATE + SLACK);
    assert_ok(restore_step(domain, 1));
    assert_extra("a restore beside a snapshot", READ_BUFFERS + SLACK);
    assert_ok(shoal_save_trim(domain));
    assert_that(stats_of(domain).resident_bytes <= resident_before - STATE);
}

static void save_own_tensors_too(void *is_table)
{
    shoal_named_tensor tensor = {"mine", {malloc(STATE), STATE, SHOAL_UINT8, 1, {STATE}}};

    domain = fresh_domain(GiB);
    (is_table ? make_table : make_variables)();
    assert_that(tensor.info.data);
    memset(tensor.info.data, 1, STATE);
    start_measuring();
    assert_ok(shoal_checkpoint_save(
        domain, NULL, 1, SHOAL_OPTIONS(save, .tensors = &tensor, .tensor_count = 1), NULL));
    assert_extra("a save with as much again in tensors", 2 * STATE + SLACK);
}

static void measure(void *is_table)
{
    skip_if_sanitized();
    child_join(child_start(save_and_restore, is_table));
    child_join(child_start(save_own_tensors_too, is_table));
}

static void of_variables(void **state)
{
    (void)state;
    measure(NULL);
}

static void of_a_table(void **state)
{
    measure(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {sandbox_test(of_variables), sandbox_test(of_a_table)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
