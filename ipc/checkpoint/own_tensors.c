#include "ipc/checkpoint/own_tensors.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/copy.h"
#include "shm/base/thread.h"

#define PIECE_BYTES (2 * MiB)
#define BYTES_PER_THREAD (8 * MiB)
#define MOST_THREADS 8
#define WORTH_ESTIMATING (4 * MiB)
#define CATALOG_ENTRY_BYTES 512 /* at most */

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int check_names_differ(const shoal_save_options *options)
{
    size_t count = options->tensor_count;
    const char **names;
    int rc = 0;

    if (count < 2)
        return 0;
    if (!(names = calloc(count, sizeof(*names))))
        return fail_no_heap();
    for (size_t i = 0; i < count; i++)
        names[i] = options->tensors[i].name;
    qsort((void *)names, count, sizeof(*names), compare_names);
    for (size_t i = 1; !rc && i < count; i++)
        if (!strcmp(names[i - 1], names[i]))
            rc = fail(SHOAL_ERR_INVALID, "tensor '%s' is given twice", names[i]);
    free((void *)names);
    return rc;
}

int own_tensors_check(const shoal_save_options *options, uint64_t *terms)
{
    for (size_t i = 0; i < options->tensor_count; i++) {
        const shoal_named_tensor *tensor = options->tensors ? &options->tensors[i] : NULL;
        uint64_t bytes;
        int rc;

        if (!tensor || !tensor->name || !*tensor->name || strlen(tensor->name) > SHOAL_MAX_NAME)
            return fail(SHOAL_ERR_INVALID, "tensor %zu needs a name of 1 to %d bytes", i,
                        SHOAL_MAX_NAME);
        if ((rc =
                 tensor_measure(tensor->info.dtype, tensor->info.ndim, tensor->info.shape, &bytes)))
            return fail_within(rc, "tensor '%s'", tensor->name);
        if (bytes != tensor->info.bytes || (bytes && !tensor->info.data))
            return fail(SHOAL_ERR_SHAPE, "tensor '%s' takes %" PRIu64 " bytes, but has %zu",
                        tensor->name, bytes, tensor->info.data ? tensor->info.bytes : 0);
        *terms += hash_bytes(tensor->name, strlen(tensor->name), 2);
    }
    return check_names_differ(options);
}

/* Whether it can lie before everything else in the file, and leave all that aligned. */
static bool goes_in_front(const shoal_named_tensor *tensor)
{
    return tensor->info.bytes && tensor->info.bytes % sizeof(uint64_t) == 0;
}

struct copy {
    const shoal_named_tensor *tensors;
    uint8_t *front;
    uint64_t bytes;
    _Atomic uint64_t drawn;
};

/* Pieces are drawn as they are needed, so a thread whose core is busy holds up no other. */
static void *copy_pieces(void *context)
{
    struct copy *copy = context;
    const shoal_named_tensor *tensor = copy->tensors;
    uint64_t start = 0, at; /* of that tensor, and of what is next, in the front */

    while ((at = atomic_fetch_add(&copy->drawn, PIECE_BYTES)) < copy->bytes)
        for (uint64_t end = min_u64(at + PIECE_BYTES, copy->bytes); at < end;) {
            uint64_t limit = start + (goes_in_front(tensor) ? tensor->info.bytes : 0);

            if (at < limit) {
                copy_past_cache(copy->front + at, (const uint8_t *)tensor->info.data + (at - start),
                                min_u64(limit, end) - at);
                at = min_u64(limit, end);
            } else {
                start = limit;
                tensor++;
            }
        }
    return NULL;
}

/* One core cannot fill the memory's bandwidth, and the caller is stalled meanwhile. */
static void copy_front(const struct saver *saver, uint64_t bytes)
{
    struct copy copy = {saver->options.tensors, saver->snapshot.data, bytes, 0};
    uint64_t wanted = saver->foreground ? 1 : min_u64(bytes / BYTES_PER_THREAD, MOST_THREADS);
    pthread_t helpers[MOST_THREADS];
    size_t started = 0;
    cpu_set_t allowed;

    if (wanted > 1 && !sched_getaffinity(0, sizeof(allowed), &allowed))
        while (started + 1 < min_u64(wanted, (uint64_t)CPU_COUNT(&allowed)) &&
               !thread_start(&helpers[started], copy_pieces, &copy))
            started++;
    copy_pieces(&copy);
    while (started)
        pthread_join(helpers[--started], NULL);
}

static uint64_t estimate_objects(const struct saver *saver)
{
    struct object object;
    uint64_t bytes = 0;

    for (const struct saved_kind *const *saved = saved_kinds; *saved; saved++)
        for (uint32_t index = 0; !object_pin_next(saver->domain, (*saved)->kind, &index, &object);
             object_unpin(&object))
            bytes += request_covers(saver->scope, object.name) ? (*saved)->estimate(&object) : 0;
    return bytes;
}

/* With room for the rest too: to outgrow the snapshot later, the front must be held twice. */
static int reserve_front(struct saver *saver, uint64_t front)
{
    const shoal_save_options *options = &saver->options;
    struct snapshot *snapshot = &saver->snapshot;

    if (front >= WORTH_ESTIMATING) {
        uint64_t whole = estimate_objects(saver);

        for (size_t i = 0; i < options->tensor_count; i++)
            whole += options->tensors[i].info.bytes;
        if (snapshot_join_to_write(saver->domain, snapshot) || snapshot->size < whole)
            snapshot_reserve(saver->domain, snapshot,
                             whole + MiB + CATALOG_ENTRY_BYTES * options->tensor_count, 0);
    }
    return snapshot_reserve(saver->domain, snapshot, front, 0);
}

/* A save that has to wait for its cut may never get it, and must not cost the only checkpoint. */
static bool must_spare_snapshot(shoal_domain *domain)
{
    const struct kept_snapshot *kept = &journal_of(domain)->kept;

    return atomic_load(&kept->serial) && !atomic_load(&kept->request.directory) &&
           (cut_waits_for_self(domain) || cut_includes_others(domain));
}

/* Most go straight into the snapshot, so that they are copied once. */
int own_tensors_add(struct saver *saver)
{
    const shoal_save_options *options = &saver->options;
    uint64_t front = 0;
    int rc;

    for (size_t i = 0; !options->in_place && i < options->tensor_count; i++)
        front += goes_in_front(&options->tensors[i]) ? options->tensors[i].info.bytes : 0;
    if (front && (must_spare_snapshot(saver->domain) || reserve_front(saver, front)))
        front = 0;
    if (front)
        copy_front(saver, front);
    for (size_t i = 0; i < options->tensor_count; i++) {
        const shoal_named_tensor *tensor = &options->tensors[i];
        bool direct = front && goes_in_front(tensor);

        if ((rc = outline_add_tensor(&saver->outline, tensor, direct ? FROM_SNAPSHOT : FROM_PRIVATE,
                                     options->in_place)))
            return rc;
    }
    return 0;
}
