#include "tests/soak/item.h"

#include <inttypes.h>
#include <string.h>

#define WORD sizeof(uint64_t)
#define DENSE_WORDS 128
#define SAMPLES 32

static shoal_tensor pocket[POCKET_SIZE];

uint64_t item_make(uint32_t seat, uint64_t serial)
{
    uint64_t name = (uint64_t)seat << SERIAL_BITS | serial;

    return hash_mix(name ^ ledger->seed) << (SERIAL_BITS + 7) | name;
}

uint64_t item_mint(void)
{
    uint64_t serial = load_relaxed(&self.seat->serial) + 1;

    store_relaxed(&self.seat->serial, serial);
    return item_make(self.index, serial);
}

static uint64_t payload_word(uint64_t item, size_t index)
{
    return item * (2 * index + 1);
}

static size_t next_word(size_t index, size_t words)
{
    return index + (index < DENSE_WORDS ? 1 : words / SAMPLES);
}

void payload_write(void *payload, size_t bytes, uint64_t item)
{
    uint8_t *at = payload;

    for (size_t i = 0; i < bytes / WORD; i = next_word(i, bytes / WORD))
        memcpy(at + i * WORD, &(uint64_t){payload_word(item, i)}, WORD);
    memcpy(at + bytes - bytes % WORD, &item, bytes % WORD);
    if (bytes >= 2 * WORD && sabotaged(SABOTAGE_CORRUPT))
        at[WORD] ^= 1;
}

uint64_t payload_read(const void *payload, size_t bytes, const char *where)
{
    const uint8_t *at = payload;
    uint64_t item;
    bool damaged;

    memcpy(&item, at, WORD);
    if (item != item_make(item_seat(item), item_serial(item)) || !item_serial(item) ||
        item_seat(item) > ledger->workers) {
        found(CORRUPTED, 1, "%s: %#" PRIx64 " is no item", where, item);
        return 0;
    }
    damaged = memcmp(at + bytes - bytes % WORD, &item, bytes % WORD);
    for (size_t i = 1; i < bytes / WORD && !damaged; i = next_word(i, bytes / WORD))
        damaged = memcmp(at + i * WORD, &(uint64_t){payload_word(item, i)}, WORD);
    if (damaged)
        found(CORRUPTED, 1, "%s: the %zu bytes of item %#" PRIx64 " are damaged", where, bytes,
              item);
    return item;
}

size_t item_tensor_bytes(uint64_t item)
{
    uint64_t size = hash_mix(item);
    uint64_t sort = hash_mix(size);

    if (sort % 2048 == 0)
        return 2 * MiB + size % (2 * MiB);
    if (sort % 128 == 0)
        return WORD + size % (256 * KiB);
    return WORD + size % (sort % 8 ? 200 : 4 * KiB);
}

int item_to_tensor(uint64_t item, shoal_tensor *tensor)
{
    int64_t bytes = (int64_t)item_tensor_bytes(item);
    int rc =
        CALL(shoal_tensor_alloc(self.domain, SHOAL_UINT8, 1, &bytes, NULL, tensor), MAY_ALLOCATE);

    if (!rc)
        payload_write(shoal_tensor_data(*tensor), (size_t)bytes, item);
    return rc;
}

uint64_t item_from_tensor(shoal_tensor tensor, const char *where)
{
    shoal_tensor_info info;
    uint64_t item;

    if (CALL(shoal_tensor_describe(tensor, &info), 0))
        return 0;
    item = info.bytes < WORD ? 0 : payload_read(info.data, info.bytes, where);
    if (info.bytes < WORD || info.dtype != SHOAL_UINT8 || info.ndim != 1 ||
        (item && info.bytes != item_tensor_bytes(item)))
        found(CORRUPTED, 1, "%s: the tensor of item %#" PRIx64 " has another shape", where, item);
    return item;
}

static void pocket_put(size_t place, shoal_tensor tensor, uint64_t item)
{
    uint64_t old = load_relaxed(&self.seat->pocket[place]);

    if (old && item_from_tensor(pocket[place], "a pocket") != old)
        found(CORRUPTED, 1, "item %#" PRIx64 " was overwritten while it was held", old);
    if (old && !sabotaged(SABOTAGE_LEAK_TENSOR))
        CALL(shoal_tensor_release(pocket[place]), 0);
    pocket[place] = tensor;
    store_relaxed(&self.seat->pocket[place], item);
}

void pocket_keep(shoal_tensor tensor, uint64_t item)
{
    if (item && one_in(2))
        pocket_put(draw(POCKET_SIZE), tensor, item);
    else
        CALL(shoal_tensor_release(tensor), 0);
}

bool pocket_pick(shoal_tensor *tensor, uint64_t *item)
{
    size_t place = draw(POCKET_SIZE);

    *tensor = pocket[place];
    *item = load_relaxed(&self.seat->pocket[place]);
    return *item;
}

void pocket_empty(void)
{
    for (size_t place = 0; place < POCKET_SIZE; place++)
        pocket_put(place, (shoal_tensor){0}, 0);
}

int item_to_shared_tensor(uint64_t item, shoal_tensor *tensor)
{
    shoal_tensor another;
    int rc = item_to_tensor(item, tensor);

    if (!rc && one_in(4) && !CALL(shoal_tensor_retain(*tensor, &another), 0))
        pocket_keep(another, item);
    return rc;
}

static uint64_t pocketed_bytes(void)
{
    uint64_t items[(MAX_WORKERS + 1) * POCKET_SIZE];
    uint64_t bytes = 0;
    size_t count = 0;

    for (size_t i = 0; i < (size_t)(ledger->workers + 1) * POCKET_SIZE; i++) {
        uint64_t item = ledger->seats[i / POCKET_SIZE].pocket[i % POCKET_SIZE];
        size_t seen = 0;

        while (seen < count && items[seen] != item)
            seen++;
        if (item && seen == count) {
            items[count++] = item;
            bytes += item_tensor_bytes(item);
        }
    }
    return bytes;
}

void pockets_audit(void)
{
    uint64_t live = stats_of(self.domain).tensor_bytes;
    uint64_t held = pocketed_bytes() + ledger->lasting_bytes;

    if (live > held)
        found(LEAKED, live - held, "%" PRIu64 " bytes of tensors are held by nobody", live - held);
    if (live < held)
        found(CORRUPTED, 1, "%" PRIu64 " bytes of held tensors have been freed", held - live);
}
