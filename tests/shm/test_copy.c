/* copy_past_cache() cuts a copy into a head, streams, single lines and a tail. */
#include <stdlib.h>
#include <string.h>

#include "shm/base/copy.h"
#include "tests/support/support.h"

#define LARGEST (200 * KiB)
#define MARGIN (2 * (size_t)CACHE_LINE)
#define ROOM (LARGEST + 2 * MARGIN)
#define UNTOUCHED 0xff

static void check_copy(uint8_t *room, size_t offset, const uint8_t *from, size_t size)
{
    uint8_t *to = room + offset;

    memset(room, UNTOUCHED, offset + size + MARGIN);
    assert_that(copy_past_cache(to, from, size) == to);
    assert_that(!memcmp(to, from, size));
    for (size_t i = 0; i < offset; i++)
        assert_that(room[i] == UNTOUCHED);
    for (size_t i = 0; i < MARGIN; i++)
        assert_that(to[size + i] == UNTOUCHED);
}

static void any_size_is_copied_at_any_alignment(void **state)
{
    static const size_t offsets[] = {0, 1, CACHE_LINE - 1, CACHE_LINE};
    uint8_t *from = malloc(LARGEST), *room = aligned_alloc(CACHE_LINE, ROOM);

    (void)state;
    assert_that(from && room);
    for (size_t i = 0; i < LARGEST; i++)
        from[i] = (uint8_t)(i % 251);
    for (size_t whole = 0; whole < LARGEST; whole += 4 * KiB)
        for (size_t size = whole ? whole - 1 : 0; size < whole + MARGIN; size += size % 2 ? 1 : 31)
            for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
                check_copy(room, offsets[i], from + LARGEST - size, size);
    free(room);
    free(from);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_size_is_copied_at_any_alignment),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
