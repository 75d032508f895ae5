#include "ipc/store/dense/layout.h"

#include <string.h>

#include "alloc/tensor.h"
#include "ipc/store/partition.h"

static uint64_t product_from(const struct layout *layout, int dimension)
{
    uint64_t product = 1;

    for (int i = dimension; i < layout->ndim; i++)
        product *= (uint64_t)layout->shape[i];
    return product;
}

static struct layout derive(struct layout layout)
{
    layout.size = (uint8_t)shoal_dtype_size(layout.dtype);
    layout.elements = product_from(&layout, 0);
    layout.width = product_from(&layout, 1);
    layout.inner = product_from(&layout, layout.axis + 1);
    layout.length = layout.ndim ? (uint64_t)layout.shape[layout.axis] : 1;
    layout.shorter = layout.length / layout.shards;
    layout.longer = layout.length % layout.shards;
    return layout;
}

int layout_make(shoal_dtype dtype, int ndim, const int64_t *shape,
                const shoal_partitioner *partitioner, struct layout *layout)
{
    struct layout made = {.shards = 1, .dtype = (uint8_t)dtype, .ndim = (uint8_t)ndim};
    uint64_t bytes;
    int rc = tensor_measure(dtype, ndim, shape, &bytes);

    if (rc)
        return rc;
    memcpy(made.shape, shape, (size_t)ndim * sizeof(*shape));
    if (ndim && partitioner->kind > SHOAL_PARTITION_NONE) {
        uint64_t length;

        if (partitioner->axis >= ndim)
            return fail(SHOAL_ERR_INVALID, "the shape [%s] has no axis %d to partition",
                        shape_text(ndim, shape).text, partitioner->axis);
        length = (uint64_t)shape[partitioner->axis];
        if ((rc =
                 partitioner_count(partitioner, length, length ? bytes / length : 0, &made.shards)))
            return rc;
        made.partitioned = true;
        made.axis = (uint8_t)partitioner->axis;
        made.by_mod = partitioner->by_mod;
    }
    *layout = derive(made);
    return 0;
}

struct layout layout_of_slot(const struct layout *layout, bool per_row)
{
    struct layout slot = *layout;

    slot.dtype = SHOAL_FLOAT32;
    if (per_row && slot.ndim)
        slot.ndim = 1;
    return derive(slot);
}

static uint64_t shard_length(const struct layout *layout, uint32_t shard)
{
    return layout->shorter + (shard < layout->longer);
}

struct layout layout_of_shard(const struct layout *layout, uint32_t shard)
{
    struct layout alone = {.shards = 1, .dtype = layout->dtype, .ndim = layout->ndim};

    memcpy(alone.shape, layout->shape, sizeof(alone.shape));
    if (layout->ndim)
        alone.shape[layout->axis] = (int64_t)shard_length(layout, shard);
    return derive(alone);
}

shoal_tensor_info layout_info(const struct layout *layout)
{
    shoal_tensor_info info = {
        .bytes = layout->elements * layout->size,
        .dtype = layout->dtype,
        .ndim = layout->ndim,
    };

    memcpy(info.shape, layout->shape, layout->ndim * sizeof(*info.shape));
    return info;
}

shoal_shard layout_shard(const struct layout *layout, uint32_t shard)
{
    const struct layout alone = layout_of_shard(layout, shard);
    const uint64_t start = shard * layout->shorter + min_u64(shard, layout->longer);

    return (shoal_shard){
        .size = sizeof(shoal_shard),
        .view = layout_info(&alone),
        .index = (int)shard,
        .axis = layout->axis,
        .first = (int64_t)(layout->by_mod ? shard : start),
        .stride = layout->by_mod ? layout->shards : 1,
    };
}

struct run layout_find_run(const struct layout *layout, uint64_t first, uint64_t most)
{
    const uint64_t slice = first / layout->inner, within = first % layout->inner;
    const uint64_t outer = slice < layout->length ? 0 : slice / layout->length;
    const uint64_t index = slice - outer * layout->length;
    const uint64_t shorter = layout->shorter, longer = layout->longer;
    uint64_t shard, place, length;

    if (layout->by_mod) {
        shard = index % layout->shards;
        place = index / layout->shards;
    } else {
        /* Ids are random, so this is better not a branch. */
        const uint64_t is_early = index < longer * (shorter + 1),
                       counted = index - longer * !is_early;

        shard = counted / (shorter + is_early);
        place = counted % (shorter + is_early);
    }
    length = shard_length(layout, (uint32_t)shard);
    return (struct run){
        .shard = (uint32_t)shard,
        .offset = (outer * length + place) * layout->inner + within,
        .count = min_u64(most, (layout->by_mod ? 1 : length - place) * layout->inner - within),
    };
}
