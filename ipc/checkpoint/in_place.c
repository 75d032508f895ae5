#include "ipc/checkpoint/in_place.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/journal.h"

/* Counts a tensor's fence up or down. A copy needs none. */
static void move_fence(struct in_place *save, const struct file_tensor *tensor, int change)
{
    const struct origin *origin = tensor->source;
    const struct subject *subject = origin->subject;

    if (origin->sort != FROM_RANGES && origin->sort != FROM_ROWS && !origin->borrowed)
        return;
    save->fenced += (size_t)change;
    if (!subject || saved_kinds[subject->kind]->has_views)
        save->fenced_views += (size_t)change;
    if (subject)
        atomic_fetch_add(&board_of(save->domain)->fences[subject->object.id.index % FENCES],
                         (uint32_t)change);
}

static void announce(const struct in_place *save)
{
    cut_announce(save->domain, GATE_FENCED | (save->fenced_views ? GATE_VIEWS : 0));
}

int in_place_begin(struct in_place *save, shoal_domain *domain, struct outline *outline,
                   uint8_t *front)
{
    uint64_t widest = 1;

    *save = (struct in_place){.domain = domain, .manifest = &outline->manifest};
    /* A saver that died may have left some up. */
    for (size_t i = 0; i < FENCES; i++)
        if (load_relaxed(&board_of(domain)->fences[i]))
            store_relaxed(&board_of(domain)->fences[i], 0);
    for (size_t i = 0; i < outline->manifest.tensor_count; i++) {
        struct file_tensor *tensor = outline->manifest.tensors[i];
        const struct origin *origin = tensor->source;

        if (origin->sort == FROM_SNAPSHOT)
            tensor->info.data = front + tensor->offset;
        if (origin->range_count == 1)
            tensor->info.data = (void *)origin->ranges[0].data;
        if (origin->sort == FROM_ROWS && tensor->info.bytes)
            widest = max_u64(widest, origin->row_bytes);
        move_fence(save, tensor, 1);
    }
    if (!(save->row = malloc(widest)))
        return fail_no_heap();
    announce(save);
    return 0;
}

static void pull_ranges(const struct origin *origin, uint64_t offset, size_t size, uint8_t *into)
{
    for (const struct range *range = origin->ranges; size; range++) {
        uint64_t skipped = min_u64(offset, range->bytes);
        uint64_t some = min_u64(size, range->bytes - skipped);

        if (some)
            memcpy(into, range->data + skipped, some);
        offset -= skipped;
        into += some;
        size -= some;
    }
}

static void fill(const struct origin *origin, uint64_t first, uint64_t count, void *into)
{
    const struct subject *subject = origin->subject;

    saved_kinds[subject->kind]->fill(&subject->object, subject->notes, origin->part, first, count,
                                     into);
}

void in_place_pull(struct in_place *save, const struct file_tensor *tensor, uint64_t offset,
                   size_t size, uint8_t *into)
{
    const struct origin *origin = tensor->source;

    if (origin->sort == FROM_RANGES) {
        pull_ranges(origin, offset, size, into);
        return;
    }
    while (size) {
        uint64_t row = origin->row_bytes, within = offset % row, some = size - size % row;

        if (within || !some) {
            some = min_u64(size, row - within);
            fill(origin, offset / row, 1, save->row);
            memcpy(into, save->row + within, some);
        } else {
            fill(origin, offset / row, some / row, into);
        }
        offset += some;
        into += some;
        size -= some;
    }
}

bool in_place_advance(struct in_place *save, uint64_t taken)
{
    size_t fenced = save->fenced;

    for (; save->next < save->manifest->tensor_count; save->next++) {
        const struct file_tensor *tensor = save->manifest->tensors[save->next];

        if (tensor->offset + tensor->info.bytes > taken)
            break;
        move_fence(save, tensor, -1);
    }
    if (save->fenced != fenced)
        announce(save);
    return !save->fenced;
}

void in_place_end(struct in_place *save)
{
    free(save->row);
}
