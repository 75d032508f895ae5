#include "ipc/store/distinct.h"

#include <stdlib.h>
#include <string.h>

#include "shm/base/error.h"

int distinct_begin(_Atomic(struct distinct *) *kept, size_t most, size_t width,
                   struct distinct **distinct)
{
    /* At most a quarter full, as a mispredicted probe costs more than clearing does. */
    size_t slots = next_power_of_two(4 * most), bytes;
    struct distinct *room;

    if (most > UINT32_MAX / 4 || __builtin_mul_overflow(most, width * sizeof(float), &bytes))
        return fail(SHOAL_ERR_LIMIT, "%zu gradients are too many for one call", most);
    bytes += sizeof(*room) + slots * sizeof(*room->places) +
             most * (sizeof(*room->keys) + sizeof(*room->rows) + sizeof(*room->summed));
    if ((room = atomic_exchange(kept, NULL)) && room->bytes >= bytes) {
        bytes = room->bytes;
    } else {
        free(room);
        if (!(room = malloc(bytes)))
            return fail_no_heap();
    }
    *room = (struct distinct){.keys = (int64_t *)(room + 1),
                              .width = width,
                              .bytes = bytes,
                              .mask = (uint32_t)(slots - 1)};
    room->rows = (const float **)(room->keys + most);
    room->places = (uint32_t *)(room->rows + most);
    room->next_sum = (float *)(room->places + slots);
    room->summed = (bool *)(room->next_sum + most * width);
    memset(room->places, 0, slots * sizeof(*room->places));
    *distinct = room;
    return 0;
}

void distinct_end(_Atomic(struct distinct *) *kept, struct distinct *distinct)
{
    free(atomic_exchange(kept, distinct));
}

void distinct_sum(struct distinct *distinct, size_t place, const float *row, float factor)
{
    size_t width = distinct->width;

    if (!distinct->summed[place]) {
        if (distinct->rows[place])
            memcpy(distinct->next_sum, distinct->rows[place], width * sizeof(float));
        else
            memset(distinct->next_sum, 0, width * sizeof(float));
        distinct->rows[place] = distinct->next_sum;
        distinct->summed[place] = true;
        distinct->next_sum += width;
    }
    row_kernels->add_scaled((float *)distinct->rows[place], factor, row, SHOAL_FLOAT32, width);
}
