/*
 * The list of works. It is written before the queue is published and never changes. A work has one
 * entry however many slices it is cut into: a slice is computed from its item's number.
 */
#include "ipc/workqueue/works.h"

#include <stdio.h>
#include <string.h>

#include "ipc/workqueue/appended.h"
#include "ipc/workqueue/workqueue.h"

#define DIGITS 20 /* of a uint64_t */
#define RANGE_SIZE (sizeof("?start=&end=") + 2 * (size_t)DIGITS)
#define QUOTED 100 /* bytes of a work in a message */

struct works works_of(const struct workqueue_header *header, const struct workqueue_config *config)
{
    struct workqueue_layout at = workqueue_layout(config);
    const char *body = (const char *)header;

    return (struct works){(const void *)(body + at.entries), body + at.works, body + at.prefix};
}

static size_t size_of_work(const shoal_workqueue_options *options, uint64_t index)
{
    return options->work_sizes ? options->work_sizes[index] : strlen(options->works[index]);
}

static uint64_t records_of_work(const shoal_workqueue_options *options, uint64_t num_slices,
                                uint64_t index)
{
    return num_slices && options->record_counts ? options->record_counts[index]
                                                : SHOAL_UNKNOWN_RECORDS;
}

static uint64_t items_in(uint64_t records, uint64_t num_slices)
{
    return records == SHOAL_UNKNOWN_RECORDS ? 1 : min_u64(records, num_slices);
}

/* Sums stop at a size that is refused, so that none can wrap round. */
static uint64_t add_capped(uint64_t sum, uint64_t more)
{
    return min_u64(sum + min_u64(more, SHOAL_MAX_POSITIONS), SHOAL_MAX_POSITIONS);
}

void works_measure(const shoal_workqueue_options *options, struct workqueue_config *config)
{
    config->num_slices = options->num_slices;
    config->prefix_size = options->prefix ? strlen(options->prefix) : 0;
    config->work_count = options->works ? options->count : 0;
    config->count = options->works ? 0 : options->count;
    for (uint64_t i = 0; i < config->work_count; i++) {
        uint64_t records = records_of_work(options, config->num_slices, i);
        size_t size = size_of_work(options, i);

        config->count = add_capped(config->count, items_in(records, config->num_slices));
        config->work_bytes = add_capped(config->work_bytes, size);
        config->longest_work = max_u64(config->longest_work, size);
    }
}

void works_store(struct workqueue_header *header, const shoal_workqueue_options *options)
{
    const struct workqueue_config *config = &header->config;
    struct workqueue_layout at = workqueue_layout(config);
    struct work_entry *entries = (void *)((char *)header + at.entries), next = {0};

    for (uint64_t i = 0; i < config->work_count; i++) {
        next.size = size_of_work(options, i);
        next.records = records_of_work(options, config->num_slices, i);
        entries[i] = next;
        memcpy((char *)header + at.works + next.offset, options->works[i], next.size);
        next.offset += next.size;
        next.first_item += items_in(next.records, config->num_slices);
    }
    if (options->prefix)
        memcpy((char *)header + at.prefix, options->prefix, config->prefix_size);
}

/* The part of a work to quote, which takes in the byte at `offset`. */
struct excerpt {
    char text[QUOTED + sizeof("......")];
};

static struct excerpt excerpt(const char *work, size_t size, size_t offset)
{
    size_t start = offset < QUOTED ? 0 : offset - QUOTED / 2, end = min_u64(size, start + QUOTED);
    struct excerpt excerpt;

    /* Not in the middle of a UTF-8 sequence. */
    while (start && start < offset && (work[start] & 0xc0) == 0x80)
        start++;
    while (end < size && end > start && (work[end] & 0xc0) == 0x80)
        end--;
    (void)snprintf(excerpt.text, sizeof(excerpt.text), "%s%.*s%s", start ? "..." : "",
                   (int)(end - start), work + start, end < size ? "..." : "");
    return excerpt;
}

static int match_work(const struct object *queue, const shoal_workqueue_options *other,
                      const char *whose, uint64_t index)
{
    struct works works = works_of(queue->body, config_of(queue));
    const char *ours = works.bytes + works.entries[index].offset, *theirs = other->works[index];
    size_t our_size = works.entries[index].size, their_size = size_of_work(other, index), same = 0;

    if (our_size == their_size && !memcmp(ours, theirs, our_size))
        return 0;
    while (same < min_u64(our_size, their_size) && ours[same] == theirs[same])
        same++;
    return fail(SHOAL_ERR_MISMATCH,
                "work queue '%s' has '%s' as work %" PRIu64 ", but %s list has '%s'", queue->name,
                excerpt(ours, our_size, same).text, index, whose,
                excerpt(theirs, their_size, same).text);
}

static int match_records(const struct object *queue, const shoal_workqueue_options *other,
                         const char *whose, uint64_t index)
{
    const struct workqueue_config *config = config_of(queue);
    uint64_t ours = works_of(queue->body, config).entries[index].records;
    uint64_t theirs = records_of_work(other, config->num_slices, index);

    if (ours == theirs)
        return 0;
    return fail(SHOAL_ERR_MISMATCH,
                "work queue '%s' has a record count of %" PRId64 " for work %" PRIu64
                ", but %s list has %" PRId64 "%s",
                queue->name, (int64_t)ours, index, whose, (int64_t)theirs,
                max_u64(ours, theirs) == SHOAL_UNKNOWN_RECORDS ? " (-1 is unknown)" : "");
}

static int match_list(const struct object *queue, const shoal_workqueue_options *other,
                      const char *whose)
{
    uint64_t count = config_of(queue)->work_count;
    int rc = 0;

    for (uint64_t i = 0; !rc && i < min_u64(count, other->count); i++)
        if (!(rc = match_work(queue, other, whose, i)) && other->record_counts)
            rc = match_records(queue, other, whose, i);
    if (rc || count == other->count)
        return rc;
    return fail(SHOAL_ERR_MISMATCH,
                "work queue '%s' has a list of %" PRIu64 " works, but %s list has %" PRIu64,
                queue->name, count, whose, other->count);
}

static uint64_t count_as_given(const struct workqueue_config *config)
{
    return config->work_count ? config->work_count : config->count;
}

int works_match(const struct object *queue, const shoal_workqueue_options *asked)
{
    const struct workqueue_config *config = config_of(queue);
    const char *prefix = works_of(queue->body, config).prefix;
    int rc;

    if ((rc = object_match(queue, "num_slices", asked->num_slices, config->num_slices)) ||
        (asked->works && (rc = match_list(queue, asked, "the given"))))
        return rc;
    if (asked->prefix && strcmp(asked->prefix, prefix))
        return fail(SHOAL_ERR_MISMATCH,
                    "work queue '%s' exists with prefix '%s', not '%s'; leave that option NULL to "
                    "accept it",
                    queue->name, prefix, asked->prefix);
    return object_match(queue, "count", asked->count, count_as_given(config));
}

int works_match_saved(const struct object *queue, const shoal_workqueue_options *saved)
{
    const struct workqueue_config *config = config_of(queue);
    int rc = workqueue_match_saved(queue, "num_slices", saved->num_slices, config->num_slices);

    if (rc)
        return rc;
    if (saved->works)
        return match_list(queue, saved, "the saved");
    if (config->work_count)
        return fail(SHOAL_ERR_MISMATCH,
                    "work queue '%s' has a list of works, but was saved with none", queue->name);
    return workqueue_match_saved(queue, "count", saved->count, config->count);
}

size_t works_read_size(const struct workqueue_config *config)
{
    uint64_t listed = config->work_count ? config->longest_work : DIGITS;

    if (config->num_slices)
        listed += RANGE_SIZE;
    return config->prefix_size + max_u64(listed, config->append_size) + 1;
}

/* The last work that starts at or before the item. Works with no records have no items. */
static uint64_t find_work(const struct work_entry *entries, uint64_t count, uint64_t item)
{
    uint64_t low = 0, high = count;

    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;

        if (entries[middle].first_item <= item)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static shoal_slice slice_of(const struct workqueue_header *header, uint64_t item)
{
    const struct workqueue_config *config = &header->config;
    const struct work_entry *entries = works_of(header, config).entries;
    uint64_t work, records, slices, nth, size, longer, start;

    if (item >= config->count)
        return (shoal_slice){item - config->count + count_as_given(config), 0,
                             SHOAL_UNKNOWN_RECORDS};
    if (!config->work_count || !config->num_slices)
        return (shoal_slice){item, 0, SHOAL_UNKNOWN_RECORDS};
    work = find_work(entries, config->work_count, item);
    records = entries[work].records;
    slices = max_u64(items_in(records, config->num_slices), 1);
    nth = item - entries[work].first_item;
    size = records / slices;
    longer = records % slices; /* this many have one more, and come first */
    start = nth * size + min_u64(nth, longer);
    return (shoal_slice){work, start, start + size + (nth < longer)};
}

/* For those who only look at a lease. */
static int check_current(const shoal_workqueue *queue, const struct lease_view *lease)
{
    const struct workqueue_header *header = queue->object.body;

    return atomic_load(&header->cells[lease->index].control) == lease->control
               ? 0
               : lease_refuse_stale();
}

int shoal_workqueue_slice(shoal_workqueue *queue, const shoal_lease *lease, shoal_slice *slice)
{
    struct lease_view view;
    int rc = slice ? object_enter(queue) : fail_null("the output");

    if (rc || (rc = lease_find(&queue->object, lease, &view)) || (rc = check_current(queue, &view)))
        return rc;
    *slice = slice_of(queue->object.body, lease->item);
    return 0;
}

/* Counts all that is put, and keeps what fits. */
struct output {
    char *text;
    size_t room;
    size_t length;
};

static char *reserve(struct output *out, size_t size)
{
    out->length += size;
    return out->length < out->room ? out->text + out->length - size : NULL;
}

static void put(struct output *out, const char *bytes, size_t size)
{
    char *place = reserve(out, size);

    if (place)
        memcpy(place, bytes, size);
}

static void put_listed(struct output *out, const struct workqueue_header *header, uint64_t item)
{
    struct works works = works_of(header, &header->config);
    shoal_slice slice = slice_of(header, item);
    char numbers[RANGE_SIZE];

    if (header->config.work_count)
        put(out, works.bytes + works.entries[slice.work].offset, works.entries[slice.work].size);
    else
        put(out, numbers, (size_t)snprintf(numbers, sizeof(numbers), "%" PRIu64, item));
    if (slice.end != SHOAL_UNKNOWN_RECORDS)
        put(out, numbers,
            (size_t)snprintf(numbers, sizeof(numbers), "?start=%" PRIu64 "&end=%" PRIu64,
                             slice.start, slice.end));
}

static void put_appended(struct output *out, struct workqueue_header *header, uint32_t cell)
{
    const struct text *text = appended_cell_text(header, cell);
    size_t size = text_size(text, &header->config);
    char *place = reserve(out, size);

    if (place)
        text_read(text, size, place);
}

int shoal_workqueue_read(shoal_workqueue *queue, const shoal_lease *lease, size_t room, char *text,
                         size_t *length)
{
    struct output out = {text, room, 0};
    struct workqueue_header *header;
    struct lease_view view;
    int rc = text ? object_enter(queue) : fail_null("the output");

    if (rc || (rc = lease_find(&queue->object, lease, &view)))
        return rc;
    header = queue->object.body;
    put(&out, works_of(header, &header->config).prefix, header->config.prefix_size);
    if (lease->item < header->config.count)
        put_listed(&out, header, lease->item);
    else if (header->config.append_capacity)
        put_appended(&out, header, view.index);
    if ((rc = check_current(queue, &view)))
        return rc;
    if (out.length >= room)
        return fail(SHOAL_ERR_LIMIT,
                    "item %" PRIu64 " of work queue '%s' needs a buffer of %zu bytes, not %zu",
                    lease->item, queue->object.name, out.length + 1, room);
    text[out.length] = '\0';
    if (length)
        *length = out.length;
    return 0;
}

void works_check(const struct object *queue, const struct workqueue_config *config,
                 struct checker *checker)
{
    const struct work_entry *entries = works_of(queue->body, config).entries;
    uint64_t offset = 0, items = 0, index = 0;

    for (; index < config->work_count; index++) {
        if (entries[index].offset != offset || entries[index].first_item != items)
            break;
        offset += entries[index].size;
        items += items_in(entries[index].records, config->num_slices);
    }
    if (index < config->work_count || offset != config->work_bytes ||
        (config->work_count && items != config->count))
        check_fail(checker, queue->id.generation, "work queue '%s' has a damaged list of works",
                   queue->name);
}
