#include "tests/soak/bytes.h"

#include <inttypes.h>

#define MAY_MOVE (MAY_WAIT | MAY(SHOAL_ERR_BUSY))

static uint8_t record[4 * MiB];

bool item_push_bytes(shoal_ring *ring, uint64_t item)
{
    size_t size = item_tensor_bytes(item);

    payload_write(record, size, item);
    return !CALL(shoal_ring_push_bytes(ring, record, size, draw_timeout()),
                 MAY_MOVE | MAY_ALLOCATE | MAY(SHOAL_FULL));
}

int item_pop_bytes(shoal_ring *ring, const char *where, uint64_t *item)
{
    size_t size = one_in(2) ? draw(200) : sizeof(record);
    int rc;

    do
        rc = CALL(shoal_ring_pop_bytes(ring, size, draw_timeout(), record, &size),
                  MAY_MOVE | MAY(SHOAL_EMPTY) | MAY(SHOAL_ERR_MISMATCH));
    while (rc == SHOAL_ERR_MISMATCH && size <= sizeof(record));
    if (rc && rc != SHOAL_ERR_MISMATCH)
        return rc;
    *item = rc || size < sizeof(*item) ? 0 : payload_read(record, size, where);
    if (size != item_tensor_bytes(*item))
        found(CORRUPTED, 1, "%s: item %#" PRIx64 " came with %zu bytes", where, *item, size);
    return 0;
}
