/* Allocating, retaining and releasing, and the arena's reserve and trim. */
#include <string.h>

#include "tests/soak/item.h"

static bool allocate(void)
{
    uint64_t item = item_mint();
    shoal_tensor tensor;

    if (item_to_tensor(item, &tensor))
        return false;
    pocket_keep(tensor, item);
    return true;
}

static bool retain(void)
{
    shoal_tensor tensor, another;
    uint64_t item;

    if (!pocket_pick(&tensor, &item) || CALL(shoal_tensor_retain(tensor, &another), 0))
        return false;
    pocket_keep(another, item);
    return true;
}

static bool allocate_zeroed(int64_t bytes)
{
    const shoal_tensor_options *options = SHOAL_OPTIONS(tensor, .zeroed = true);
    shoal_tensor tensor;
    uint8_t *data;

    if (CALL(shoal_tensor_alloc(self.domain, SHOAL_UINT8, 1, &bytes, options, &tensor),
             MAY_ALLOCATE))
        return false;
    data = shoal_tensor_data(tensor);
    if (data[0] || memcmp(data, data + 1, min_u64((uint64_t)bytes, 4 * KiB) - 1) || data[bytes - 1])
        found(CORRUPTED, 1, "a zeroed tensor is not");
    data[0] = data[bytes - 1] = 1;
    CALL(shoal_tensor_release(tensor), 0);
    if (CALL(shoal_tensor_release(tensor), MAY(SHOAL_ERR_STALE)) == SHOAL_OK)
        found(DUPLICATED, 1, "a handle was released twice");
    return true;
}

/* A refusal first takes what it can from every other peer. */
static bool ask_too_much(void)
{
    int64_t bytes = DOMAIN_CAPACITY;
    shoal_tensor tensor;

    if (!CALL(shoal_tensor_alloc(self.domain, SHOAL_UINT8, 1, &bytes, NULL, &tensor), MAY_ALLOCATE))
        CALL(shoal_tensor_release(tensor), 0);
    return false;
}

static bool step(void)
{
    switch (draw(1024)) {
    case 0:
    case 1:
        return !CALL(shoal_arena_trim(self.domain), MAY(SHOAL_INTERRUPTED));
    case 2:
        return !CALL(shoal_arena_reserve(self.domain, 2 * MiB, NULL), MAY_ALLOCATE);
    case 3:
    case 4:
        return allocate_zeroed((int64_t)(2 * MiB + draw(MiB)));
    case 5:
        return ask_too_much();
    default:
        if (one_in(8))
            return allocate_zeroed(1 + (int64_t)draw(KiB));
        return one_in(3) ? retain() : allocate();
    }
}

const struct activity tensor_activity = {.name = "tensors", .weight = 3, .step = step};
