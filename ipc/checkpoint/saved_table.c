/*
 * Saving a table. The rows' marks say which are live and which have changed since the last cut, so
 * a plan reads one byte a row, and notes where each stretch of rows begins in the file.
 *
 * A plan starts a new mark. Only the save that follows a durable one can be a delta: after any
 * other the marks that it needed are gone, and the table is saved whole.
 */
#include "ipc/checkpoint/saved_table.h"

#include <stdio.h>
#include <string.h>

#define STRETCH 8192U /* rows */

enum content {
    VALUES,
    KEYS,
    STEPS,
    ERASED
};

struct stretch {
    uint32_t partition, first_row;
    uint64_t place; /* of its first chosen row, among those of its part */
};

struct notes {
    uint32_t cuts;
    uint8_t mark; /* of the chosen rows; 0 for all that are live */
    uint32_t part_count;
    struct {
        uint8_t content, waiting, value;
    } parts[MAX_VALUES + 7];
    uint64_t first_stretch[3]; /* of the admitted keys, of the waiting ones, and the end */
    struct stretch stretches[];
};

struct part_name values_part(const char *slot)
{
    struct part_name name;

    (void)snprintf(name.text, sizeof(name.text), "%s%s", *slot ? SLOT_PREFIX : "", slot);
    return name;
}

struct part_name initializer_part(const char *slot)
{
    struct part_name name;

    (void)snprintf(name.text, sizeof(name.text), "initializer%s%s", *slot ? "." : "", slot);
    return name;
}

static const struct keyset *set_of(struct table_body *body, bool waiting, uint32_t partition)
{
    return waiting ? waiting_of(body, partition) : &body->partitions[partition].keys;
}

/* Moves `*row` to the next chosen row below `end`, and returns how many follow on; 0 if none. */
static uint32_t next_run(uint8_t *data, const struct keyset *set, uint8_t mark, uint32_t *row,
                         uint32_t end)
{
    while (*row < end) {
        /* The cut keeps them still. */
        const uint8_t *marks = (const uint8_t *)mark_at(data, set, *row), *from = marks, *to;
        const uint8_t *limit = marks + min_u64(column_run(&set->marks, *row), end - *row);

        if (mark) {
            from = memchr(marks, mark, (size_t)(limit - marks));
            for (to = from = from ? from : limit; to < limit && *to == mark;)
                to++;
        } else {
            while (from < limit && !*from)
                from++;
            to = memchr(from, 0, (size_t)(limit - from));
        }
        *row += (uint32_t)(from - marks);
        if (from < limit)
            return (uint32_t)((to ? to : limit) - from);
    }
    return 0;
}

static uint32_t stretch_end(const struct keyset *set, uint32_t first_row)
{
    return (uint32_t)min_u64((uint64_t)first_row + STRETCH, load_relaxed(&set->last_row) + 1);
}

static uint8_t *copy_values(uint8_t *data, const struct column *column, uint32_t first,
                            uint32_t count, uint8_t *to)
{
    for (uint32_t run; count; first += run, count -= run) {
        run = (uint32_t)min_u64(column_run(column, first), count);
        to = mempcpy(to, column_at(data, column, first), (size_t)run * column->width);
    }
    return to;
}

static uint8_t *copy_entries(uint8_t *data, const struct keyset *set, enum content content,
                             uint32_t first, uint32_t count, uint8_t *to)
{
    for (uint32_t run; count; first += run, count -= run) {
        const struct entry *entries = entry_at(data, &set->index, first);

        run = (uint32_t)min_u64(column_run(&set->index.entries, first), count);
        for (uint32_t i = 0; content == KEYS && i < run; i++, to += sizeof(uint64_t))
            *(uint64_t *)to = load_relaxed(&entries[i].key);
        for (uint32_t i = 0; content == STEPS && i < run; i++, to += sizeof(uint32_t))
            *(uint32_t *)to = load_relaxed(&entries[i].step);
    }
    return to;
}

static void fill_erased(const struct object *table, const struct notes *notes, bool waiting,
                        uint64_t skip, uint64_t count, uint8_t *to)
{
    for (uint32_t partition = 0; count; partition++) {
        const struct keyset *set = set_of(table->body, waiting, partition);
        uint32_t listed = keyset_erased(set, notes->cuts), first = (uint32_t)min_u64(skip, listed);
        uint32_t taken = (uint32_t)min_u64(listed - first, count);

        to = copy_values(table->heap->data, &set->erased, first, taken, to);
        skip -= first;
        count -= taken;
    }
}

/* The last that begins at or before `place`. */
static const struct stretch *find_stretch(const struct notes *notes, bool waiting, uint64_t place)
{
    uint64_t low = notes->first_stretch[waiting], high = notes->first_stretch[waiting + 1];

    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;

        *(notes->stretches[middle].place <= place ? &low : &high) = middle;
    }
    return &notes->stretches[low];
}

static void fill(const struct object *table, const void *context, uint32_t part, uint64_t first,
                 uint64_t count, void *to)
{
    const struct notes *notes = context;
    enum content content = notes->parts[part].content;
    bool waiting = notes->parts[part].waiting;
    uint8_t *data = table->heap->data;
    const struct stretch *stretch;

    if (content == ERASED) {
        fill_erased(table, notes, waiting, first, count, to);
        return;
    }
    stretch = find_stretch(notes, waiting, first);
    for (uint64_t skip = first - stretch->place; count; stretch++) {
        const struct keyset *set = set_of(table->body, waiting, stretch->partition);
        uint32_t row = stretch->first_row, end = stretch_end(set, row), run;

        for (; count && (run = next_run(data, set, notes->mark, &row, end)); row += run) {
            uint32_t skipped = (uint32_t)min_u64(skip, run);
            uint32_t taken = (uint32_t)min_u64(run - skipped, count);

            to = content == VALUES ? copy_values(data, &set->values[notes->parts[part].value],
                                                 row + skipped, taken, to)
                                   : copy_entries(data, set, content, row + skipped, taken, to);
            skip -= skipped;
            count -= taken;
        }
    }
}

/* Repairs what the dead have left, and counts the stretches. */
static int settle(const struct object *table, uint64_t *stretches)
{
    const struct table_body *body = table->body;

    *stretches = 0;
    for (uint32_t partition = 0; partition < body->partition_count; partition++) {
        struct edit edit;
        int rc = edit_begin(table, partition, table->domain->timeout, &edit);

        if (rc)
            return rc;
        *stretches += load_relaxed(&edit.keys->last_row) / STRETCH + 1;
        *stretches += edit.waiting ? load_relaxed(&edit.waiting->last_row) / STRETCH + 1 : 0;
        edit_end(&edit);
    }
    return 0;
}

/* Returns how many rows are chosen. */
static uint64_t note_stretches(const struct object *table, bool waiting, struct notes *notes)
{
    struct table_body *body = table->body;
    uint64_t next = notes->first_stretch[waiting], place = 0;

    for (uint32_t partition = 0; partition < body->partition_count; partition++) {
        const struct keyset *set = set_of(body, waiting, partition);

        for (uint32_t first = 1; first <= load_relaxed(&set->last_row); first += STRETCH) {
            uint32_t row = first, end = stretch_end(set, first), run;

            notes->stretches[next++] = (struct stretch){partition, first, place};
            for (; (run = next_run(table->heap->data, set, notes->mark, &row, end)); row += run)
                place += run;
        }
    }
    notes->first_stretch[waiting + 1] = next;
    return place;
}

static shoal_tensor_info vector(shoal_dtype dtype, uint64_t length, void *data)
{
    return (shoal_tensor_info){.data = data, .dtype = dtype, .ndim = 1, .shape = {(int64_t)length}};
}

static int plan_filled(struct plan *plan, struct notes *notes, const char *part,
                       shoal_tensor_info like, enum content content, bool waiting, uint32_t value)
{
    notes->parts[notes->part_count].content = (uint8_t)content;
    notes->parts[notes->part_count].waiting = waiting;
    notes->parts[notes->part_count++].value = (uint8_t)value;
    return plan_rows(plan, part, &like);
}

static int plan_keyset(const struct object *table, struct plan *plan, struct notes *notes,
                       bool waiting)
{
    const struct keyset_parts *parts = &keyset_parts[waiting];
    struct table_body *body = table->body;
    uint64_t count = note_stretches(table, waiting, notes), erased = 0;
    int rc = 0;

    for (uint32_t value = 0; !rc && !waiting && value < ready_values(body); value++) {
        const struct format *format = &body->formats[value];
        shoal_tensor_info like = vector(format->dtype, count, NULL);

        like.ndim += format->ndim;
        memcpy(like.shape + 1, format->shape, (size_t)format->ndim * sizeof(*like.shape));
        rc = plan_filled(plan, notes, values_part(format->name).text, like, VALUES, false, value);
    }
    if (waiting)
        rc = plan_filled(plan, notes, parts->values, vector(SHOAL_UINT32, count, NULL), VALUES,
                         true, 0);
    if (!rc)
        rc = plan_filled(plan, notes, parts->keys, vector(SHOAL_INT64, count, NULL), KEYS, waiting,
                         0);
    if (!rc && body->eviction.steps_to_live)
        rc = plan_filled(plan, notes, parts->steps, vector(SHOAL_UINT32, count, NULL), STEPS,
                         waiting, 0);
    if (rc || !plan->delta)
        return rc;
    for (uint32_t partition = 0; partition < body->partition_count; partition++)
        erased += keyset_erased(set_of(body, waiting, partition), notes->cuts);
    return plan_filled(plan, notes, parts->erased, vector(SHOAL_INT64, erased, NULL), ERASED,
                       waiting, 0);
}

#define plan_struct(plan, part, dtype, numbers) \
    plan_copy(plan, part, (shoal_tensor_info[]){vector(dtype, sizeof(numbers) / 8, &(numbers))})

static int plan_initializer(struct plan *plan, const struct format *format)
{
    const shoal_initializer *from = &format->initializer;
    struct initializer_numbers numbers = {
        from->kind,           from->fan,    from->distribution, (uint32_t)(from->seed >> 32),
        (uint32_t)from->seed, from->value,  from->low,          from->high,
        from->mean,           from->stddev, from->scale,
    };

    return plan_struct(plan, initializer_part(format->name).text, SHOAL_FLOAT64, numbers);
}

static int plan_admission(struct plan *plan, struct table_body *body)
{
    const struct admission *admission = &body->admission;
    shoal_dtype dtype = admission->cell_bytes == 1   ? SHOAL_UINT8
                        : admission->cell_bytes == 2 ? SHOAL_UINT16
                        : admission->cell_bytes == 4 ? SHOAL_UINT32
                                                     : SHOAL_INT64;
    shoal_tensor_info like = vector(dtype, admission->cells, NULL);
    int rc;

    if (!admission->cells)
        return 0;
    rc = plan_shared(plan, admission->hashes ? BLOOM_PART : BLACK_LIST_PART, &like);
    return rc ? rc : plan_range(plan, cells_of(body), admission_bytes(admission));
}

static int plan_options(struct plan *plan, struct table_body *body)
{
    const shoal_table_options options = table_options_like(body);
    struct table_traits traits = {
        .partitions = body->partition_count,
        .spread = options.partitioner.kind > SHOAL_PARTITION_NONE && !options.partitioner.same_node,
        .atomic = options.atomic,
        .not_trainable = options.not_trainable,
        .admission = options.admission.kind,
        .threshold = options.admission.threshold,
        .expected_keys = options.admission.expected_keys,
        .steps_to_live = options.eviction.steps_to_live,
        .step = load_relaxed(&body->step),
    };
    struct table_settings settings = {options.admission.error_rate, options.eviction.l2_threshold,
                                      options.default_value};
    int rc;

    if ((rc = plan_struct(plan, TRAITS_PART, SHOAL_INT64, traits)) ||
        (rc = plan_struct(plan, SETTINGS_PART, SHOAL_FLOAT64, settings)))
        return rc;
    if (optimizer_is_ready(body))
        rc = plan_optimizer(plan, &options.optimizer, load_relaxed(&body->optimizer.updates));
    for (uint32_t value = 0; !rc && value < ready_values(body); value++)
        rc = plan_initializer(plan, &body->formats[value]);
    return rc ? rc : plan_admission(plan, body);
}

static int plan_table(const struct object *table, struct plan *plan)
{
    struct table_body *body = table->body;
    struct tracking *tracking = &body->tracking;
    struct notes *notes;
    uint64_t stretches;
    int rc;

    if (!body->saved)
        return LEFT_OUT;
    if (plan->evict && (body->eviction.steps_to_live || body->eviction.l2_threshold) &&
        (rc = table_evict(table, &body->eviction, 0, NULL)))
        return rc;
    if ((rc = settle(table, &stretches)))
        return rc;
    if (!(notes = plan_notes(plan, sizeof(*notes) + stretches * sizeof(struct stretch))))
        return fail_no_heap();
    /* A death from here on leaves a serial that no durable save has. */
    plan->delta = atomic_exchange(&tracking->serial, plan->serial) == plan->since && plan->since;
    notes->cuts = atomic_fetch_add(&tracking->cuts, 1);
    notes->mark = plan->delta ? tracking_mark(notes->cuts) : 0;
    if ((rc = plan_keyset(table, plan, notes, false)) ||
        (counts_exactly(body) && (rc = plan_keyset(table, plan, notes, true))))
        return rc;
    return plan_options(plan, body);
}

static uint64_t estimate(const struct object *table)
{
    struct table_body *body = table->body;
    uint64_t key = sizeof(int64_t) + (body->eviction.steps_to_live ? sizeof(uint32_t) : 0), row = 0;
    uint64_t bytes = admission_bytes(&body->admission);

    for (uint32_t value = 0; value < ready_values(body); value++)
        row += body->formats[value].bytes;
    for (uint32_t partition = 0; partition < body->partition_count; partition++) {
        const struct keyset *waiting = waiting_of(body, partition);

        bytes += load_relaxed(&set_of(body, false, partition)->keys) * (key + row);
        bytes += waiting ? load_relaxed(&waiting->keys) * (key + sizeof(uint32_t)) : 0;
    }
    return body->saved ? bytes : 0;
}

const struct saved_kind saved_table = {
    .name = "table",
    .kind = &table_kind,
    .has_deltas = true,
    .estimate = estimate,
    .plan = plan_table,
    .fill = fill,
    .check = table_record_check,
    .create = table_record_create,
    .overwrite = table_record_overwrite,
};
