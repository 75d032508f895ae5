/*
 * Layout: the snapshot is the body of a named object, so that it outlasts the saver.
 *
 *     padding | the tensors, as in the file | a catalog of them, if it is kept
 *
 * Its contents count only while the journal says that it is kept. That is cleared before the first
 * byte is overwritten and set after the last, so a death in between leaves warm memory and no more.
 */
#include "ipc/checkpoint/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "alloc/block.h"
#include "ipc/checkpoint/file/write.h"

#define SNAPSHOT_NAME "shoal.snapshot"
/* One that is outgrown gets this fraction more, as tables grow a little with every save. */
#define HEADROOM 16

const struct object_kind snapshot_kind = {
    .id = KIND_SNAPSHOT,
    .name = "snapshot",
    .layout = sizeof(struct journal),
};

static void find_data(struct snapshot *snapshot)
{
    uintptr_t body = (uintptr_t)snapshot->object.body;

    snapshot->data = (uint8_t *)snapshot->object.body + (align_up(body, IMAGE_ALIGNMENT) - body);
    snapshot->size = snapshot->object.size - IMAGE_ALIGNMENT;
}

int snapshot_join(shoal_domain *domain, struct snapshot *snapshot)
{
    int rc = object_open(domain, &snapshot_kind, SNAPSHOT_NAME, SHOAL_JOIN, &snapshot->object);

    if (!rc)
        find_data(snapshot);
    return rc;
}

void snapshot_close(struct snapshot *snapshot)
{
    object_close(&snapshot->object);
    snapshot->data = NULL;
    snapshot->size = 0;
}

static int create(shoal_domain *domain, uint64_t bytes, struct snapshot *snapshot)
{
    struct object *object = &snapshot->object;
    int rc = object_open(domain, &snapshot_kind, SNAPSHOT_NAME, SHOAL_CREATE, object);

    if (rc < 0 || (rc = object_allocate(object, align_up(bytes, IMAGE_ALIGNMENT) + IMAGE_ALIGNMENT,
                                        (shoal_placement){0}))) {
        object_close(object);
        return rc;
    }
    block_disown(object->heap, object->pin);
    object_publish(object);
    find_data(snapshot);
    return 0;
}

/* A helper may still be copying for a save that died or gave up, and its hold keeps that memory. */
int snapshot_join_to_write(shoal_domain *domain, struct snapshot *snapshot)
{
    _Atomic hold_ref *pieces = &journal_of(domain)->pieces;
    int rc = snapshot_join(domain, snapshot);

    if (!rc && atomic_load(pieces)) {
        object_delete(&snapshot->object);
        snapshot_close(snapshot);
        rc = SHOAL_ERR_NOT_FOUND;
    }
    if (rc == SHOAL_ERR_NOT_FOUND)
        atomic_store(pieces, 0);
    return rc;
}

/* The old one goes first, so that the domain never needs room for two. */
static int outgrow(shoal_domain *domain, struct snapshot *snapshot, uint64_t bytes,
                   uint64_t carried)
{
    void *front = malloc(carried + 1);
    int rc;

    if (!front)
        return fail_no_heap();
    memcpy(front, snapshot->data, carried);
    object_delete(&snapshot->object);
    snapshot_close(snapshot);
    if ((rc = create(domain, bytes + bytes / HEADROOM, snapshot)) &&
        (rc = create(domain, bytes, snapshot)) && carried)
        create(domain, carried, snapshot);
    if (snapshot->data)
        memcpy(snapshot->data, front, carried);
    free(front);
    return rc;
}

int snapshot_reserve(shoal_domain *domain, struct snapshot *snapshot, uint64_t bytes,
                     uint64_t carried)
{
    int rc = snapshot->data ? 0 : snapshot_join_to_write(domain, snapshot);

    snapshot_forget(domain);
    if (rc == SHOAL_ERR_NOT_FOUND)
        return create(domain, bytes, snapshot);
    return rc || bytes <= snapshot->size ? rc : outgrow(domain, snapshot, bytes, carried);
}

/* The catalog is counts, strings and these, end to end. With no `bytes` it is only measured. */
struct placed {
    shoal_tensor_info info;
    uint64_t offset;
};

struct cursor {
    char *bytes;
    uint64_t at;
};

static void put(struct cursor *cursor, const void *data, size_t size)
{
    if (cursor->bytes)
        memcpy(cursor->bytes + cursor->at, data, size);
    cursor->at += size;
}

static void put_text(struct cursor *cursor, const char *text)
{
    put(cursor, text, strlen(text) + 1);
}

static uint64_t put_catalog(struct cursor cursor, const struct manifest *manifest)
{
    put(&cursor, &manifest->metadata_count, sizeof(size_t));
    for (size_t i = 0; i < manifest->metadata_count; i++) {
        put_text(&cursor, manifest->metadata[i].key);
        put_text(&cursor, manifest->metadata[i].value);
    }
    put(&cursor, &manifest->record_count, sizeof(size_t));
    for (size_t i = 0; i < manifest->record_count; i++) {
        const struct record *record = &manifest->records[i];

        put_text(&cursor, record->name);
        put_text(&cursor, record->kind);
        put(&cursor, &record->part_count, sizeof(size_t));
        for (size_t j = 0; j < record->part_count; j++) {
            const struct part *part = &record->parts[j];

            put_text(&cursor, part->name);
            put(&cursor, &(struct placed){part->tensor.info, part->tensor.offset},
                sizeof(struct placed));
        }
    }
    return cursor.at;
}

uint64_t snapshot_catalog_bytes(const struct manifest *manifest)
{
    return put_catalog((struct cursor){0}, manifest);
}

static uint64_t identity_of(const struct snapshot *snapshot)
{
    return (uint64_t)snapshot->object.id.index << 32 | snapshot->object.id.generation;
}

void snapshot_keep(const struct snapshot *snapshot, const struct manifest *manifest,
                   uint64_t data_bytes, uint64_t serial, struct request request)
{
    struct kept_snapshot *kept = &journal_of(snapshot->object.domain)->kept;
    struct cursor cursor = {.bytes = (char *)snapshot->data + data_bytes};

    atomic_store(&kept->catalog_bytes, put_catalog(cursor, manifest));
    atomic_store(&kept->catalog, data_bytes);
    atomic_store(&kept->identity, identity_of(snapshot));
    request_write(&kept->request, request);
    atomic_store(&kept->serial, serial);
}

uint64_t snapshot_find(shoal_domain *domain, struct request wanted, uint64_t *step)
{
    const struct kept_snapshot *kept = &journal_of(domain)->kept;
    uint64_t serial = atomic_load(&kept->serial);
    struct request has = request_read(&kept->request);

    *step = has.step;
    if ((wanted.directory && wanted.directory != has.directory) ||
        (wanted.step != SHOAL_NEWEST && wanted.step != has.step))
        return 0;
    return serial;
}

static void get(struct cursor *cursor, void *data, size_t size)
{
    memcpy(data, cursor->bytes + cursor->at, size);
    cursor->at += size;
}

static size_t get_count(struct cursor *cursor)
{
    size_t count;

    get(cursor, &count, sizeof(count));
    return count;
}

static const char *get_text(struct cursor *cursor)
{
    const char *text = cursor->bytes + cursor->at;

    cursor->at += strlen(text) + 1;
    return text;
}

static int get_catalog(struct cursor cursor, uint8_t *data, struct manifest *manifest)
{
    int rc;

    for (size_t pairs = get_count(&cursor); pairs; pairs--) {
        const char *key = get_text(&cursor);

        if ((rc = manifest_add_metadata(manifest, key, get_text(&cursor))))
            return rc;
    }
    for (size_t records = get_count(&cursor); records; records--) {
        const char *name = get_text(&cursor);
        struct record *record = manifest_add_record(manifest, name, get_text(&cursor));

        if (!record)
            return fail_no_heap();
        for (size_t parts = get_count(&cursor); parts; parts--) {
            struct part *part = record_add_part(record, get_text(&cursor));
            struct placed placed;

            if (!part)
                return fail_no_heap();
            get(&cursor, &placed, sizeof(placed));
            part->tensor.info = placed.info;
            part->tensor.info.data = data + placed.offset;
        }
    }
    return 0;
}

int snapshot_describe(shoal_domain *domain, uint64_t serial, struct snapshot *snapshot,
                      struct manifest *manifest)
{
    const struct kept_snapshot *kept = &journal_of(domain)->kept;
    uint64_t at = atomic_load(&kept->catalog), bytes = atomic_load(&kept->catalog_bytes);
    struct cursor copy = {0};
    int rc = snapshot_join(domain, snapshot);

    if (rc)
        return rc;
    if (identity_of(snapshot) != atomic_load(&kept->identity) ||
        !snapshot_still_holds(domain, serial))
        return SHOAL_ERR_NOT_FOUND;
    if (!(copy.bytes = malloc(bytes)))
        return fail_no_heap();
    memcpy(copy.bytes, snapshot->data + at, bytes);
    rc = snapshot_still_holds(domain, serial) ? get_catalog(copy, snapshot->data, manifest)
                                              : SHOAL_ERR_NOT_FOUND;
    free(copy.bytes);
    return rc;
}
