/*
 * The snapshot is used first, since it is warm, and private memory makes up the rest of one copy of
 * the state. A snapshot that is kept is that one copy already, and leaves no stage.
 */
#include "ipc/checkpoint/stage.h"

#include "ipc/checkpoint/file/ahead.h"
#include "ipc/checkpoint/file/scratch.h"
#include "shm/base/host.h"

/* Of the free memory. The objects that the restore fills may need the rest. */
#define SHARE 4

void stage_open(struct stage *stage, shoal_domain *domain, uint64_t bytes)
{
    if (atomic_load(&journal_of(domain)->kept.serial))
        return;
    snapshot_join_to_write(domain, &stage->snapshot);
    if (bytes < stage->snapshot.size + AHEAD_MIN_BYTES)
        return;
    bytes = min_u64(bytes - stage->snapshot.size, host_memory_available() / SHARE);
    if ((stage->scratch = scratch_map(bytes)))
        stage->scratch_size = bytes;
}

static void *take(uint8_t *memory, uint64_t size, uint64_t *used, uint64_t bytes)
{
    if (!memory || bytes > size - *used)
        return NULL;
    *used += bytes;
    return memory + *used - bytes;
}

void *stage_take(struct stage *stage, const struct file_tensor *tensor)
{
    uint64_t bytes = stage_room(tensor);
    void *warm = take(stage->snapshot.data, stage->snapshot.size, &stage->snapshot_used, bytes);

    return warm ? warm : take(stage->scratch, stage->scratch_size, &stage->scratch_used, bytes);
}

void stage_close(struct stage *stage)
{
    snapshot_close(&stage->snapshot);
    scratch_unmap(stage->scratch, stage->scratch_size);
}
