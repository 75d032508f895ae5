/* The memory limits of cgroups, as files on a tmpfs that only the child sees. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/compiler.h"
#include "tests/support/confine.h"

#define ROOT "/sys/fs/cgroup"

/* Each version's files say: a limit of 64 MiB, of which 60 are used, 16 of those for page cache. */
static const struct version {
    const char *marker; /* in /proc/self/cgroup */
    const char *files[3][2];
} versions[] = {
    {"0::/",
     {{ROOT "/memory.max", "67108864\n"},
      {ROOT "/memory.current", "62914560\n"},
      {ROOT "/memory.stat", "anon 1\ninactive_file 12582912\nactive_file 4194304\n"}}},
    {":memory:/",
     {{ROOT "/memory/memory.limit_in_bytes", "67108864\n"},
      {ROOT "/memory/memory.usage_in_bytes", "62914560\n"},
      {ROOT "/memory/memory.stat",
       "active_file 1\ntotal_inactive_file 12582912\ntotal_active_file 4194304\n"}}},
};

static bool is_in_use(const struct version *version)
{
    FILE *file = fopen("/proc/self/cgroup", "r");
    char text[4096];

    if (!file)
        return false;
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    (void)fclose(file);
    return strstr(text, version->marker);
}

static void allocate_under_a_limit(void *argument)
{
    const struct version *version = argument;
    shoal_domain *domain;
    shoal_tensor tensor;

    confine_tmpfs(ROOT, MiB);
    assert_ok(mkdir(ROOT "/memory", 0700));
    for (size_t i = 0; i < ARRAY_SIZE(version->files); i++) {
        FILE *file = fopen(version->files[i][0], "w");

        assert_that(file && fputs(version->files[i][1], file) >= 0 && !fclose(file));
    }
    assert_ok(shoal_domain_open("job", NULL, &domain));
    assert_that(stats_of(domain).capacity == 64 * MiB);
    assert_error(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){24 * MiB}, NULL, &tensor),
                 SHOAL_ERR_NO_MEMORY, "cgroup has 20971520 free");
    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){16 * MiB}, NULL, &tensor));
}

static void try_version(const struct version *version)
{
    if (!is_in_use(version))
        skip();
    child_join(child_start(allocate_under_a_limit, (void *)version));
}

static void a_limit_of_version_2_is_kept(void **state)
{
    (void)state;
    try_version(&versions[0]);
}

static void a_limit_of_version_1_is_kept(void **state)
{
    (void)state;
    try_version(&versions[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_limit_of_version_2_is_kept),
        sandbox_test(a_limit_of_version_1_is_kept),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
