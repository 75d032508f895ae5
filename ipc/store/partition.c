#include "ipc/store/partition.h"

#include <math.h>

#include "ipc/store/fields.h"

static const char *const kind_names[] = {
    [SHOAL_PARTITION_DEFAULT] = "a partitioner of no kind",
    [SHOAL_PARTITION_NONE] = "the partitioner of no shards",
    [SHOAL_PARTITION_FIXED] = "the fixed partitioner",
    [SHOAL_PARTITION_AXIS_SIZE] = "the axis size partitioner",
    [SHOAL_PARTITION_MIN_MAX] = "the min-max partitioner",
};

int partitioner_check(const shoal_partitioner *partitioner)
{
    const shoal_partitioner *p = partitioner;
    const uint32_t by_bytes =
        KIND_BIT(SHOAL_PARTITION_AXIS_SIZE) | KIND_BIT(SHOAL_PARTITION_MIN_MAX);
    const uint32_t all = by_bytes | KIND_BIT(SHOAL_PARTITION_FIXED);
    const struct field fields[] = {
        {"axis", all, p->axis, 0, SHOAL_MAX_DIMS - 1},
        {"shards", all, p->shards, 0, INFINITY},
        {"bytes", by_bytes, (double)p->bytes, 0, INFINITY},
        {"by_mod", all, p->by_mod, 0, 1},
        {"same_node", all, p->same_node, 0, 1},
    };
    int rc;

    if ((unsigned)p->kind >= ARRAY_SIZE(kind_names))
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_partitioner_kind", (int)p->kind);
    if ((rc = fields_check(kind_names[p->kind], p->kind, fields, ARRAY_SIZE(fields))))
        return rc;
    if (p->kind == SHOAL_PARTITION_FIXED && !p->shards)
        return fail(SHOAL_ERR_INVALID, "%s needs its number of shards", kind_names[p->kind]);
    if (p->kind == SHOAL_PARTITION_AXIS_SIZE && p->bytes < 1)
        return fail(SHOAL_ERR_INVALID, "%s needs the most bytes of a shard", kind_names[p->kind]);
    return reserved_check("the partitioner", p->reserved, ARRAY_SIZE(p->reserved));
}

static uint64_t divide_up(uint64_t n, uint64_t by)
{
    return n / by + (n % by != 0);
}

int partitioner_count(const shoal_partitioner *partitioner, uint64_t length, uint64_t slice_bytes,
                      uint32_t *shards)
{
    const shoal_partitioner *p = partitioner;
    uint64_t count = p->kind == SHOAL_PARTITION_FIXED ? length : 1, cap = (uint64_t)p->shards;

    if (p->kind == SHOAL_PARTITION_AXIS_SIZE && slice_bytes) {
        count = divide_up(length, max_u64(1, p->bytes / slice_bytes));
        cap = cap ? cap : count;
    } else if (p->kind == SHOAL_PARTITION_MIN_MAX) {
        count = divide_up(length * slice_bytes, p->bytes ? p->bytes : 256 * KiB);
    }
    count = max_u64(1, min_u64(min_u64(count, cap), length));
    if (count > SHOAL_MAX_SHARDS)
        return fail(SHOAL_ERR_LIMIT,
                    "%s gives %" PRIu64 " shards, and the limit is %d; set its `shards`",
                    kind_names[p->kind], count, SHOAL_MAX_SHARDS);
    *shards = (uint32_t)count;
    return 0;
}

shoal_placement shard_placement(const shoal_partitioner *partitioner, shoal_placement asked,
                                uint32_t shard)
{
    int nodes[SHOAL_MAX_NODES];
    uint32_t count = 0;

    if (partitioner->kind <= SHOAL_PARTITION_NONE || partitioner->same_node ||
        asked.policy != SHOAL_PLACE_LOCAL)
        return asked;
    for (int node = 0; node < shoal_numa_node_count(); node++) {
        size_t cpus = 0;

        if (!shoal_numa_cpus(node, 0, NULL, &cpus) && cpus)
            nodes[count++] = node;
    }
    return count ? (shoal_placement){SHOAL_PLACE_NODE, nodes[shard % count]} : asked;
}
