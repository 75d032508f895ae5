/* Checkpoints in a program that has given Jansson an allocator of its own, which may fail. */
#include <errno.h>
#include <jansson.h>

#include "tests/ipc/checkpoint/file/fixture.h"

#define PREFIX 16 /* so that free() cannot take its blocks */
#define NAME "\xc3\xa9"

static long countdown = -1; /* to the one call that fails */

static void *allocate(size_t size)
{
    char *block = countdown-- ? malloc(PREFIX + size) : NULL;

    if (block)
        return (char *)memset(block, 0, PREFIX) + PREFIX;
    errno = ENOMEM;
    return NULL;
}

static void release(void *block)
{
    free((char *)block - PREFIX);
}

static int try_save(void)
{
    struct manifest manifest = {0};
    struct record *record = manifest_add_record(&manifest, NAME, "variable");
    struct part *part = record_add_part(record, "");
    int rc = SHOAL_ERR_NO_MEMORY;
    uint8_t byte = 1;

    if (part) {
        part->tensor.info = (shoal_tensor_info){&byte, 1, SHOAL_UINT8, 0, {0}};
        lay_out(&manifest);
        rc = write_manifest(FOLDER, &manifest, &(struct write_request){.step = 1}, NULL);
    }
    manifest_free(&manifest);
    return rc;
}

static void a_save_that_succeeds_can_be_read(void **state)
{
    bool failed = true;

    (void)state;
    for (long victim = 0; failed; victim++) {
        int rc;

        countdown = victim;
        rc = try_save();
        failed = countdown < 0;
        countdown = -1;
        assert_that(failed || !rc);
        if (!rc)
            assert_ok(check_step(1));
    }
}

static void a_lack_of_memory_is_not_damage(void **state)
{
    (void)state;
    assert_ok(try_save());
    /* Further on, Jansson drops bytes of a long string when it cannot grow its buffer. */
    for (long victim = 0; victim < 6; victim++) {
        countdown = victim;
        assert_status(check_step(1), SHOAL_ERR_NO_MEMORY);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_save_that_succeeds_can_be_read),
        sandbox_test(a_lack_of_memory_is_not_damage),
    };

    json_set_alloc_funcs(allocate, release);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
