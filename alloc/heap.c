#include "alloc/heap.h"

#include "alloc/arena.h"
#include "alloc/cache.h"
#include "alloc/tensor.h"
#include "shm/base/hash.h"
#include "shm/segment.h"

#define MOST_WARM_BYTES (2 * GiB)

struct heap heap_table[SHOAL_MAX_DOMAINS];

/* Offsets are from the start of the area. */
struct geometry {
    uint32_t max_units, max_descriptors, max_extras, first_extra;
    uint64_t units, holds, data, end;
};

static struct geometry geometry_for(uint64_t capacity)
{
    struct geometry g = {
        .max_units = (uint32_t)(2 * capacity / UNIT_SIZE),
        .max_descriptors = (uint32_t)clamp_u64(capacity / 256, 1 << 17, 1 << 26),
        .units = align_up(sizeof(struct heap_header), LAYOUT_PAGE),
    };

    g.max_extras = 2 * g.max_descriptors;
    g.first_extra = (uint32_t)align_up(FIRST_DESCRIPTOR + DESCRIPTOR_STEP * g.max_descriptors,
                                       LAYOUT_PAGE / CACHE_LINE);
    g.holds = align_up(g.units + g.max_units * sizeof(struct unit), LAYOUT_PAGE);
    g.data = align_up(g.holds + (uint64_t)(g.first_extra + g.max_extras) * CACHE_LINE, UNIT_SIZE);
    g.end = g.data + g.max_units * UNIT_SIZE;
    return g;
}

uint64_t heap_fingerprint(void)
{
    return hash_combine(hash_combine(sizeof(struct heap_header), sizeof(struct descriptor)),
                        sizeof(struct unit));
}

uint64_t heap_area_size(uint64_t capacity)
{
    return geometry_for(capacity).end;
}

static void open_account(struct heap *heap)
{
    const shoal_domain *domain = heap->domain;

    store_relaxed(&heap->account->warm_bytes, domain->warm_bytes
                                                  ? domain->warm_bytes
                                                  : min_u64(domain->capacity / 4, MOST_WARM_BYTES));
    store_relaxed(&heap->account->trim_wanted, TRIM_NONE);
}

int heap_attach(shoal_domain *domain, bool creating)
{
    struct geometry geometry = geometry_for(domain->capacity);
    uint64_t offset = layout_area_offset(domain->capacity);
    uint8_t *area = domain_at(domain, offset);
    struct heap *heap = heap_of(domain);
    int rc;

    if (creating && (rc = segment_reserve(domain, offset, geometry.units)))
        return rc;
    *heap = (struct heap){
        .holds = area + geometry.holds,
        .data = area + geometry.data,
        .domain = domain,
        .header = (struct heap_header *)area,
        .self = domain->self,
        .first_extra = geometry.first_extra,
        .units = (struct unit *)(area + geometry.units),
        .max_units = geometry.max_units,
        .capacity_units = (uint32_t)(domain->capacity / UNIT_SIZE),
        .max_descriptors = geometry.max_descriptors,
        .max_extras = geometry.max_extras,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    heap->account = account_of(heap, heap->self);
    if (!domain->observer)
        open_account(heap);
    return 0;
}

void heap_detach(shoal_domain *domain)
{
    struct heap *heap = heap_of(domain);

    caches_destroy(heap);
    arenas_destroy(heap);
    pthread_mutex_destroy(&heap->mutex);
    *heap = (struct heap){0};
}

void heap_linger(shoal_domain *domain)
{
    domain_ref(domain, holds_count_mine(heap_of(domain)));
}

void heap_stat(shoal_domain *domain, shoal_domain_stats *stats)
{
    const struct heap *heap = heap_of(domain);

    for (uint32_t index = 0; index < unit_count(heap); index++) {
        uint8_t flags = load_relaxed(&heap->units[index].flags);

        if (!load_relaxed(&heap->units[index].owner) && !flags)
            continue;
        stats->used_bytes += UNIT_SIZE;
        stats->huge_bytes += flags & UNIT_HUGE ? UNIT_SIZE : 0;
        stats->unplaced_bytes += flags & UNIT_UNPLACED ? UNIT_SIZE : 0;
    }
    for_each_descriptor(heap, number) {
        struct descriptor *descriptor = descriptor_at(heap, number);

        if (!load_relaxed(&descriptor->owner) || !load_relaxed(&descriptor->dtype) ||
            block_is_idle(descriptor, atomic_load(&descriptor->hold.word)))
            continue;
        stats->tensors++;
        /* The shape may be half written. */
        stats->tensor_bytes += min_u64(tensor_bytes(heap, make_ref(number, 0)),
                                       extent_bytes(load_relaxed(&descriptor->extent)));
    }
}
