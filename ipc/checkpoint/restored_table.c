/* Restoring a table: its options from the newest record, and its keys from each in turn. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/saved_table.h"
#include "ipc/checkpoint/table_keys.h"
#include "ipc/store/shape.h"

#define BUFFER_BYTES (256 * KiB)

/* A record, with the options that would create it. */
struct saved {
    const struct source *whole, *newest;
    shoal_table_options options;
    uint64_t updates, step;
    uint32_t value_count;
    struct format formats[MAX_VALUES];
    bool is_optimizers[MAX_VALUES];
};

static int refuse(const struct source *source, const char *part)
{
    return fail(SHOAL_ERR_CORRUPT, "table '%s' has an impossible part '%s'", source->name, part);
}

static int read_struct(const struct source *source, const char *part, shoal_dtype dtype, void *to,
                       size_t bytes)
{
    int rc = source_read(source, part, 0, bytes, to);

    return rc || source_find(source, part)->dtype == dtype ? rc : refuse(source, part);
}

static int read_initializer(const struct source *source, const char *part, shoal_initializer *to)
{
    struct initializer_numbers from;
    int rc = read_struct(source, part, SHOAL_FLOAT64, &from, sizeof(from));
    const double whole[] = {from.kind, from.fan, from.distribution, from.seed_high, from.seed_low};

    for (size_t i = 0; !rc && i < ARRAY_SIZE(whole); i++)
        if (!(whole[i] >= 0 && whole[i] <= UINT32_MAX))
            rc = refuse(source, part);
    if (!rc && from.kind > SHOAL_INIT_UNIT_SCALING)
        rc = source_refuse_unknown(source, "initializer");
    if (!rc)
        *to = (shoal_initializer){(shoal_initializer_kind)from.kind,
                                  (shoal_fan)from.fan,
                                  (shoal_initializer_kind)from.distribution,
                                  (uint64_t)from.seed_high << 32 | (uint64_t)from.seed_low,
                                  from.value,
                                  from.low,
                                  from.high,
                                  from.mean,
                                  from.stddev,
                                  .scale = from.scale};
    return rc;
}

static int read_format(const struct source *source, const char *slot, struct format *format)
{
    struct part_name part = values_part(slot);
    const shoal_tensor_info *info = source_find(source, part.text);
    shoal_slot_options options = {0};
    int rc;

    if (!info || !info->ndim || strlen(slot) > SHOAL_MAX_SLOT_NAME)
        return refuse(source, part.text);
    if ((rc = read_initializer(source, initializer_part(slot).text, &options.initializer)))
        return rc;
    options.dtype = info->dtype;
    options.ndim = info->ndim > 1 ? info->ndim - 1 : SHOAL_SCALAR;
    memcpy(options.shape, info->shape + 1, (size_t)(info->ndim - 1) * sizeof(*info->shape));
    if (format_make(&options, SHOAL_INIT_ZEROS, source->name, format))
        return fail_within(SHOAL_ERR_CORRUPT, "part '%s' of table '%s'", part.text, source->name);
    memcpy(format->name, slot, strlen(slot) + 1);
    return 0;
}

/* The optimizer is the one that was saved, even where the restore leaves it out. */
static int read_slots(struct saved *saved)
{
    struct source source = *saved->newest;
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    uint32_t slot_count, found = 0;
    shoal_optimizer optimizer;
    const char *part;
    uint64_t updates;
    int rc;

    source.options = &(shoal_restore_options){0};
    if ((rc = source_optimizer(&source, &optimizer, &updates)))
        return rc;
    slot_count = optimizer_slots(&optimizer, slots);
    for (size_t number = 0; (part = source_part(&source, number)); number++) {
        struct format *format = &saved->formats[saved->value_count];
        const char *name = part + strlen(SLOT_PREFIX);

        if (strncmp(part, SLOT_PREFIX, strlen(SLOT_PREFIX)) != 0)
            continue;
        if (saved->value_count == MAX_VALUES || !*name)
            return refuse(&source, part);
        if ((rc = read_format(&source, name, format)))
            return rc;
        for (uint32_t slot = 0; slot < slot_count; slot++) {
            if (strcmp(slots[slot].name, name) != 0)
                continue;
            if (format->dtype != SHOAL_FLOAT32 ||
                format->width != (slots[slot].per_row ? 1 : saved->formats[0].width))
                return refuse(&source, part);
            saved->is_optimizers[saved->value_count] = true;
            found++;
        }
        saved->value_count++;
    }
    return found == slot_count ? 0 : refuse(&source, "optimizer");
}

/* The black list is left for create() to read. */
static int read_options(struct saved *saved)
{
    const struct source *source = saved->newest;
    const shoal_slot_options rows = format_options(saved->formats);
    struct table_settings settings;
    struct table_traits traits;
    struct admission admission;
    int rc;

    if ((rc = read_struct(source, TRAITS_PART, SHOAL_INT64, &traits, sizeof(traits))) ||
        (rc = read_struct(source, SETTINGS_PART, SHOAL_FLOAT64, &settings, sizeof(settings))))
        return rc;
    if (!traits.partitions || traits.partitions > SHOAL_MAX_SHARDS)
        return refuse(source, TRAITS_PART);
    if (traits.admission > SHOAL_ADMIT_NONE)
        return source_refuse_unknown(source, "admission");
    saved->step = traits.step;
    saved->options = (shoal_table_options){
        .dtype = rows.dtype,
        .ndim = rows.ndim,
        .partitioner = {SHOAL_PARTITION_FIXED, .shards = (int)traits.partitions,
                        .same_node = !traits.spread},
        .atomic = traits.atomic,
        .initializer = rows.initializer,
        .admission = {(shoal_admission_kind)traits.admission, traits.threshold,
                      traits.expected_keys, .error_rate = settings.error_rate},
        .eviction = {traits.steps_to_live, .l2_threshold = settings.l2_threshold},
        .default_value = (float)settings.default_value,
        .placement = source->options->placement,
        .not_trainable = traits.not_trainable,
    };
    memcpy(saved->options.shape, rows.shape, sizeof(rows.shape));
    if (admission_resolve(&saved->options.admission, &admission) ||
        eviction_check(&saved->options.eviction))
        return fail_within(SHOAL_ERR_CORRUPT, "table '%s'", source->name);
    if (admission.hashes && (!source_find(source, BLOOM_PART) ||
                             source_find(source, BLOOM_PART)->bytes != admission_bytes(&admission)))
        return refuse(source, BLOOM_PART);
    return source_optimizer(source, &saved->options.optimizer, &saved->updates);
}

/* A part of `count` cells, each of `bytes`. */
static bool has_cells(const struct source *source, const char *part, shoal_dtype dtype,
                      uint64_t count, uint64_t bytes)
{
    const shoal_tensor_info *info = source_find(source, part);

    return info && info->dtype == dtype && info->bytes % bytes == 0 && info->bytes / bytes == count;
}

static int check_lengths(const struct saved *saved, const struct source *source, bool waiting)
{
    const struct keyset_parts *parts = &keyset_parts[waiting];
    const shoal_tensor_info *keys = source_find(source, parts->keys);
    const shoal_tensor_info *erased = source_find(source, parts->erased);
    uint64_t count = keys ? keys->bytes / sizeof(int64_t) : 0;

    if (!keys && waiting)
        return 0;
    if (!has_cells(source, parts->keys, SHOAL_INT64, count, sizeof(int64_t)))
        return refuse(source, parts->keys);
    if (erased && erased->dtype != SHOAL_INT64)
        return refuse(source, parts->erased);
    if (source_find(source, parts->steps) &&
        !has_cells(source, parts->steps, SHOAL_UINT32, count, 4))
        return refuse(source, parts->steps);
    if (waiting)
        return has_cells(source, parts->values, SHOAL_UINT32, count, 4)
                   ? 0
                   : refuse(source, parts->values);
    for (const struct format *format = saved->formats; format < saved->formats + saved->value_count;
         format++)
        if (!has_cells(source, values_part(format->name).text, format->dtype, count, format->bytes))
            return refuse(source, values_part(format->name).text);
    return 0;
}

static int read_saved(const struct source *source, struct saved *saved)
{
    int rc;

    *saved = (struct saved){.whole = source, .newest = source, .value_count = 1};
    while (saved->newest->next)
        saved->newest = saved->newest->next;
    if ((rc = read_format(saved->newest, "", saved->formats)) || (rc = read_slots(saved)) ||
        (rc = read_options(saved)))
        return rc;
    for (; !rc && source; source = source->next)
        if (!(rc = check_lengths(saved, source, false)))
            rc = check_lengths(saved, source, true);
    return rc;
}

static int optimizer_is_kept(const struct saved *saved, const struct object *table, bool *kept)
{
    shoal_optimizer present = table_options_like(table->body).optimizer;

    return optimizer_carries_over(saved->newest, &saved->options.optimizer, &present, kept);
}

int table_record_check(const struct source *source, const struct object *table)
{
    const struct table_body *body = table ? table->body : NULL;
    uint32_t value_count;
    struct saved saved;
    bool kept;
    int rc = read_saved(source, &saved);

    if (rc || !table)
        return rc;
    if (!body->saved)
        return LEFT_OUT;
    if ((rc = optimizer_is_kept(&saved, table, &kept)))
        return rc;
    value_count = declared_of(body).values;
    for (uint32_t n = 0; !rc && n < saved.value_count; n++) {
        shoal_slot_options like = format_options(&saved.formats[n]);
        uint32_t value = n ? table_find_slot(body, saved.formats[n].name) : 0;

        if (saved.is_optimizers[n] && !kept)
            continue;
        if (value || !n)
            rc = format_match(table, &body->formats[value], &like, "the checkpoint");
        else if (++value_count > MAX_VALUES)
            rc = fail(SHOAL_ERR_LIMIT, "table '%s' has no room for the saved slot '%s'",
                      table->name, saved.formats[n].name);
    }
    return rc;
}

/* Counters mean nothing to a filter of another size. */
static int load_bloom(const struct saved *saved, struct table_body *body)
{
    const struct admission *admission = &body->admission;
    uint64_t stride = BUFFER_BYTES / max_u64(admission->cell_bytes, 1);
    struct admission theirs;
    void *buffer;
    int rc = admission_resolve(&saved->options.admission, &theirs);

    if (rc || !admission->hashes || theirs.hashes != admission->hashes ||
        theirs.cells != admission->cells || theirs.cell_bytes != admission->cell_bytes)
        return rc;
    if (!(buffer = malloc(BUFFER_BYTES)))
        return fail_no_heap();
    for (uint64_t first = 0, count; !rc && first < admission->cells; first += count) {
        count = min_u64(stride, admission->cells - first);
        if (!(rc = source_read(saved->newest, BLOOM_PART, first * admission->cell_bytes,
                               count * admission->cell_bytes, buffer)))
            admission_merge(admission, cells_of(body), first, count, buffer);
    }
    free(buffer);
    return rc;
}

static int load(const struct saved *saved, const struct object *table)
{
    struct table_body *body = table->body;
    bool merge = saved->whole->options->merge, kept;
    uint32_t values = 1;
    int rc = optimizer_is_kept(saved, table, &kept);

    for (uint32_t n = 1; !rc && n < saved->value_count; n++) {
        shoal_slot_options like = format_options(&saved->formats[n]);
        uint32_t value;

        if ((kept || !saved->is_optimizers[n]) &&
            !(rc = table_open_slot(table, saved->formats[n].name, &like, &value)))
            values |= 1U << value;
    }
    atomic_store(&body->tracking.serial, 0);
    if (rc || (!merge && (rc = table_clear(table))))
        return rc;
    if (kept) {
        store_relaxed(&body->optimizer.updates, saved->updates);
        rc = optimizer_set_rate(&body->optimizer, saved->options.optimizer.learning_rate);
    }
    if (!merge)
        store_relaxed(&body->step, 0);
    table_note_step(body, saved->step);
    if (rc || (rc = load_bloom(saved, body)))
        return rc;
    /* Last uses that count the optimizer's updates mean nothing to another optimizer. */
    return table_load_keys(saved->whole, table, (struct key_loading){values, saved->step || kept});
}

static int build(struct saved *saved, struct object *table)
{
    const shoal_tensor_info *list = source_find(saved->newest, BLACK_LIST_PART);
    shoal_table_options *options = &saved->options;
    int64_t *keys = list ? malloc(list->bytes + 1) : NULL;
    int rc = list && !keys ? fail_no_heap() : 0;

    if (keys && !(rc = source_read(saved->newest, BLACK_LIST_PART, 0, list->bytes, keys))) {
        options->admission.black_list = keys;
        options->admission.black_list_count = list->bytes / sizeof(*keys);
    }
    if (!rc && !(rc = table_build(table, options)) && options->optimizer.kind)
        rc = table_adopt_optimizer(table, &options->optimizer);
    options->admission.black_list_count = 0;
    free(keys);
    return rc;
}

int table_record_create(const struct source *source, shoal_domain *domain)
{
    struct object table;
    struct saved saved;
    int rc = read_saved(source, &saved);

    if (rc || (rc = object_open(domain, &table_kind, source->name, SHOAL_CREATE, &table)) < 0)
        return rc;
    if (!(rc = build(&saved, &table)) && !(rc = load(&saved, &table)))
        object_publish(&table);
    object_close(&table);
    return rc;
}

int table_record_overwrite(const struct source *source, const struct object *table)
{
    struct saved saved;
    int rc = read_saved(source, &saved);

    return rc ? rc : load(&saved, table);
}
