/* Where the elements of a tensor lie when it is cut into shards along one axis. */
#pragma once

#include "ipc/store/shape.h"
#include "shm/base/compiler.h"

struct layout {
    int64_t shape[SHOAL_MAX_DIMS];
    uint64_t elements;
    uint64_t length;  /* of the axis */
    uint64_t inner;   /* elements from one index of the axis to the next */
    uint64_t width;   /* of a row: a slice along the first dimension */
    uint64_t shorter; /* a shard has so many indices, */
    uint64_t longer;  /* but the first so many shards have one more */
    uint32_t shards;
    uint8_t dtype, size, ndim, axis;
    uint8_t partitioned; /* though perhaps into one shard */
    uint8_t by_mod;
};

/* Checks the shape and the partitioner against each other. */
int layout_make(shoal_dtype dtype, int ndim, const int64_t *shape,
                const shoal_partitioner *partitioner, struct layout *layout);

/* Float32 in the same shards, with one element for each of `layout`'s, or else for each row. */
struct layout layout_of_slot(const struct layout *layout, bool per_row);

/* One shard, as a tensor of its own. */
struct layout layout_of_shard(const struct layout *layout, uint32_t shard);

/* Everything but the view's data. */
shoal_shard layout_shard(const struct layout *layout, uint32_t shard);
shoal_tensor_info layout_info(const struct layout *layout);

static inline uint64_t layout_rows(const struct layout *layout)
{
    return layout->ndim ? (uint64_t)layout->shape[0] : 1;
}

/* Elements that follow each other both in the whole and in one shard. */
struct run {
    uint32_t shard;
    uint64_t offset; /* in the shard */
    uint64_t count;
};

struct run layout_find_run(const struct layout *layout, uint64_t first, uint64_t most);

/* The longest run, of up to `most`, that begins with element `first` of the whole. */
HOT_INLINE struct run layout_run(const struct layout *layout, uint64_t first, uint64_t most)
{
    return layout->shards == 1 ? (struct run){0, first, most}
                               : layout_find_run(layout, first, most);
}
