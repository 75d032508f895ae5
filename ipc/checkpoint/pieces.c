/*
 * Layout: the saver holds one raw block, with a list of pieces and then the kinds' notes, and puts
 * its hold in the journal. A helper makes holds of its own on that block and on the snapshot, so
 * the saver may die under it.
 *
 * Everyone draws pieces from a counter, claims each by swapping its own name in, and commits it by
 * storing DONE. A piece only reads state that the cut keeps still, so it can be copied twice. The
 * saver goes through the list at the end, and copies whatever is unclaimed or names the dead.
 */
#include "ipc/checkpoint/pieces.h"

#include <string.h>

#include "ipc/checkpoint/journal.h"
#include "shm/base/copy.h"

#define PIECE_BYTES (2 * MiB)
#define DONE UINT32_MAX
#define NO_KIND UINT32_MAX

struct piece {
    _Atomic shoal_peer claim;
    uint32_t kind; /* NO_KIND for a range of bytes; or else fill() makes it */
    struct name_id id;
    uint32_t part;
    uint64_t notes;        /* from the start of the block */
    uint64_t first, count; /* rows, or bytes of the segment */
    uint64_t to;           /* in the segment */
};

struct piece_list {
    alignas(LINE_PAIR) _Atomic uint64_t drawn;
    alignas(LINE_PAIR) uint64_t count;
    hold_ref snapshot;
    bool small; /* and so copied sooner than a sleeper wakes */
    struct piece pieces[];
};

/* With no list it only measures. */
struct cutter {
    struct heap *heap;
    struct piece_list *list;
    uint64_t count;
    uint64_t notes_end;
};

static void add_pieces(struct cutter *cutter, struct piece whole, uint64_t unit_bytes)
{
    uint64_t stride = max_u64(PIECE_BYTES / unit_bytes, 1);

    for (uint64_t done = 0; done < whole.count; done += stride, cutter->count++) {
        struct piece *piece = cutter->list ? &cutter->list->pieces[cutter->count] : NULL;

        if (!piece)
            continue;
        *piece = whole;
        piece->first += done;
        piece->count = min_u64(stride, whole.count - done);
        piece->to += done * unit_bytes;
    }
}

static void cut_tensor(struct cutter *cutter, const struct file_tensor *tensor, uint64_t to,
                       uint64_t notes)
{
    const struct origin *origin = tensor->source;

    for (size_t i = 0; i < origin->range_count; to += origin->ranges[i++].bytes)
        add_pieces(cutter,
                   (struct piece){.kind = NO_KIND,
                                  .first = heap_offset_of(cutter->heap, origin->ranges[i].data),
                                  .count = origin->ranges[i].bytes,
                                  .to = to},
                   1);
    if (origin->sort == FROM_ROWS && tensor->info.bytes)
        add_pieces(cutter,
                   (struct piece){.kind = origin->subject->kind,
                                  .id = origin->subject->object.id,
                                  .part = origin->part,
                                  .notes = notes,
                                  .count = tensor->info.bytes / origin->row_bytes,
                                  .to = to},
                   origin->row_bytes);
}

static void cut_all(struct cutter *cutter, const struct outline *outline, uint64_t data)
{
    for (size_t i = 0; i < outline->manifest.record_count; i++) {
        const struct record *record = &outline->manifest.records[i];
        const struct origin *origin = record->part_count ? record->parts[0].tensor.source : NULL;
        const struct subject *subject = origin ? origin->subject : NULL;

        if (!subject)
            continue;
        for (const struct part *part = record->parts; part < record->parts + record->part_count;
             part++)
            cut_tensor(cutter, &part->tensor, data + part->tensor.offset, cutter->notes_end);
        if (cutter->list && subject->note_bytes)
            memcpy((uint8_t *)cutter->list + cutter->notes_end, subject->notes,
                   subject->note_bytes);
        cutter->notes_end += align_up(subject->note_bytes, CACHE_LINE);
    }
}

static bool is_object(const struct piece *piece, const struct object *object)
{
    return object->id.index == piece->id.index && object->id.generation == piece->id.generation;
}

static void fill(const struct piece_list *list, const struct piece *piece,
                 const struct object *object)
{
    saved_kinds[piece->kind]->fill(object, (const uint8_t *)list + piece->notes, piece->part,
                                   piece->first, piece->count,
                                   domain_at(object->domain, piece->to));
}

/* False if its object cannot be pinned, as when it has been deleted. */
static bool copy_piece(shoal_domain *domain, const struct piece_list *list,
                       const struct piece *piece)
{
    struct object object;
    bool same;

    if (piece->kind == NO_KIND) {
        (list->small ? memcpy : copy_past_cache)(domain_at(domain, piece->to),
                                                 domain_at(domain, piece->first), piece->count);
        return true;
    }
    if (object_pin(domain, saved_kinds[piece->kind]->kind, piece->id.index, &object))
        return false;
    if ((same = is_object(piece, &object)))
        fill(list, piece, &object);
    object_unpin(&object);
    return same;
}

static bool copy_some(shoal_domain *domain, struct piece_list *list)
{
    bool copied = false;
    uint64_t number;

    while ((number = atomic_fetch_add(&list->drawn, 1)) < list->count) {
        struct piece *piece = &list->pieces[number];

        if (cas32(&piece->claim, 0, domain->self))
            /* Releases the bytes to finish(). */
            store_release(&piece->claim, copy_piece(domain, list, piece) ? DONE : 0);
        copied = true;
    }
    if (copied)
        event_signal(&board_of(domain)->moved);
    return copied;
}

bool pieces_help(shoal_domain *domain)
{
    hold_ref shared = atomic_load(&journal_of(domain)->pieces), list, snapshot;
    struct heap *heap = heap_of(domain);
    bool copied = false;

    if (!shared || hold_retain(heap, shared, &list))
        return false;
    if (!hold_retain(heap, ((struct piece_list *)hold_data(heap, list))->snapshot, &snapshot)) {
        copied = copy_some(domain, hold_data(heap, list));
        hold_release(heap, snapshot);
    }
    hold_release(heap, list);
    return copied;
}

static void copy_as_saver(const struct outline *outline, shoal_domain *domain,
                          const struct piece_list *list, const struct piece *piece)
{
    if (copy_piece(domain, list, piece))
        return;
    for (const struct subject *subject = outline->subjects; subject; subject = subject->next)
        if (is_object(piece, &subject->object))
            fill(list, piece, &subject->object);
}

static int finish(const struct outline *outline, shoal_domain *domain, struct piece_list *list,
                  uint64_t timeout)
{
    struct waiter waiter = board_waiter(domain, timeout);
    shoal_peer claim;
    int rc;

    for (struct piece *piece = list->pieces; piece < list->pieces + list->count; piece++)
        while ((claim = load_acquire(&piece->claim)) != DONE) {
            if (peer_registered(domain, claim)) {
                if ((rc = board_wait_for_move(&waiter, claim, "its share of a snapshot")))
                    return rc;
            } else if (cas32(&piece->claim, claim, DONE)) {
                copy_as_saver(outline, domain, list, piece);
            }
        }
    return 0;
}

static void copy_private(const struct outline *outline, uint8_t *data)
{
    for (size_t i = 0; i < outline->manifest.tensor_count; i++) {
        const struct file_tensor *tensor = outline->manifest.tensors[i];

        if (((const struct origin *)tensor->source)->sort == FROM_PRIVATE)
            memcpy(data + tensor->offset, tensor->info.data, tensor->info.bytes);
    }
}

int pieces_copy(const struct outline *outline, const struct snapshot *snapshot, uint64_t timeout)
{
    shoal_domain *domain = snapshot->object.domain;
    struct journal *journal = journal_of(domain);
    struct heap *heap = heap_of(domain);
    uint64_t data = heap_offset_of(heap, snapshot->data), notes;
    struct cutter cutter = {.heap = heap};
    struct piece_list *list;
    hold_ref block;
    int rc;

    cut_all(&cutter, outline, data);
    notes = align_up(sizeof(*list) + cutter.count * sizeof(struct piece), LINE_PAIR);
    if ((rc = raw_alloc(heap, notes + align_up(cutter.notes_end, LINE_PAIR), (shoal_placement){0},
                        &block)))
        return rc;
    list = hold_data(heap, block);
    *list = (struct piece_list){.count = cutter.count,
                                .snapshot = snapshot->object.pin,
                                .small = outline->bytes < COPY_FITS_CACHE};
    cutter = (struct cutter){.heap = heap, .list = list, .notes_end = notes};
    cut_all(&cutter, outline, data);

    if (!list->small) {
        atomic_store(&journal->pieces, block);
        cut_announce(domain, GATE_CLOSED | GATE_HELP);
        event_signal(&journal->changed);
    }
    copy_private(outline, snapshot->data);
    copy_some(domain, list);
    cut_announce(domain, GATE_CLOSED);
    if (!(rc = finish(outline, domain, list, timeout)))
        atomic_store(&journal->pieces, 0);
    hold_release(heap, block);
    return rc;
}
