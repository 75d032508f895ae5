/* Finding GPUs and their nodes, in a made-up /sys, /proc and /dev. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/launch/gpu.h"
#include "tests/support/support.h"

static void put(const char *folder, const char *address, const char *name, const char *text)
{
    char path[PATH_MAX];
    FILE *file;

    snprintf(path, sizeof(path), "%s/%s/%s", sandbox_path(folder), address, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    assert_non_null(file = fopen(path, "we"));
    assert_that(fputs(text, file) >= 0 && !fclose(file));
}

static void add_gpu(const char *address, const char *node, int minor, bool granted)
{
    char text[256];

    put("sys/bus/pci/drivers/nvidia", address, "numa_node", node);
    snprintf(text, sizeof(text),
             "Model: \t\t Some GPU\nGPU UUID: \t GPU-ab%d-0000\nDevice Minor: \t %d\n", minor,
             minor);
    put("proc/driver/nvidia/gpus", address, "information", text);
    snprintf(text, sizeof(text), "nvidia%d", minor);
    if (granted)
        put("dev", ".", text, "");
}

/* The nodes of the visible GPUs, as text. */
static const char *nodes_with(const char *visible)
{
    static char text[4 * MAX_GPUS];
    struct gpus gpus;
    size_t length = 0;

    gpus_read(sandbox_path("."), &gpus);
    gpus_select(&gpus, visible);
    text[0] = '\0';
    for (int i = 0; i < gpus.count; i++)
        length += snprintf(text + length, sizeof(text) - length, "%d ", gpus.gpus[i].node);
    return text;
}

static void build_host(void)
{
    add_gpu("10000:01:00.0", "-1\n", 0, true);
    add_gpu("0000:9a:00.0", "3\n", 1, true);
    add_gpu("0000:0a:00.0", "0\n", 2, true);
    add_gpu("0000:3b:00.0", "1\n", 3, false);
    add_gpu("0000:90:00.0", "2\n", 4, true);
    put("sys/bus/pci/drivers/nvidia", ".", "bind", "");
}

static void usable_gpus_come_in_pci_order(void **state)
{
    (void)state;
    assert_string_equal(nodes_with(NULL), "");
    build_host();
    assert_string_equal(nodes_with(NULL), "0 2 3 -1 ");
}

static void the_visible_devices_choose_and_order_them(void **state)
{
    (void)state;
    build_host();
    assert_string_equal(nodes_with("2,0"), "3 0 ");
    assert_string_equal(nodes_with("1, 2,"), "2 3 ");
    assert_string_equal(nodes_with("GPU-ab4-0000,GPU-ab1"), "2 3 ");
    assert_string_equal(nodes_with("0,2,-1,1"), "0 3 ");
    assert_string_equal(nodes_with("1,4,0"), "2 ");
    assert_string_equal(nodes_with("GPU-ab"), "");
    assert_string_equal(nodes_with("GPU-ab3"), "");
    assert_string_equal(nodes_with(""), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(usable_gpus_come_in_pci_order),
        sandbox_test(the_visible_devices_choose_and_order_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
