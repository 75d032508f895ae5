/* Opening and describing tables, and what the domain needs of them. layout.h has the structure. */
#include "ipc/store/table/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/store/partition.h"
#include "ipc/store/scope.h"
#include "ipc/store/shape.h"
#include "shm/base/options.h"

#define DEFAULT_PARTITIONS 16

int table_enter(const shoal_table *table, struct gate_pass *pass)
{
    int rc = object_enter(table);

    if (unlikely(rc || object_is_deleted(&table->object)))
        return rc ? rc : error_negative(object_refuse_deleted(&table->object));
    return pass ? gate_enter(&table->object, pass) : gate_look(&table->object);
}

int table_check_batch(const shoal_table *table, const int64_t *keys, size_t count,
                      const float *rows, size_t length, int mismatch)
{
    const struct format *format;
    int rc = object_enter(table);

    if (rc)
        return rc;
    format = &((const struct table_body *)table->object.body)->formats[table->value];
    if (count > SHOAL_MAX_BATCH_KEYS)
        return fail(SHOAL_ERR_LIMIT, "table '%s': a call takes at most 2^30 keys, not %zu",
                    table->object.name, count);
    if (length != count * format->width)
        return fail(mismatch,
                    "table '%s': %zu keys with rows of [%s] take %zu floats, but there are %zu",
                    table->object.name, count, shape_text(format->ndim, format->shape).text,
                    count * format->width, length);
    if (count && (!keys || !rows))
        return fail(SHOAL_ERR_INVALID, "table '%s': the keys or the rows are NULL",
                    table->object.name);
    return 0;
}

static shoal_slot_options rows_asked(const shoal_table_options *options)
{
    shoal_slot_options rows = {
        .dtype = options->dtype, .ndim = options->ndim, .initializer = options->initializer};

    memcpy(rows.shape, options->shape, sizeof(rows.shape));
    return rows;
}

/* The first dimension of a table has no end. */
static int count_partitions(const shoal_partitioner *partitioner, uint32_t *count)
{
    *count = partitioner->kind ? 1 : DEFAULT_PARTITIONS;
    if (partitioner->axis || partitioner->by_mod)
        return fail(SHOAL_ERR_INVALID, "a table is partitioned by the hash of its keys, not by an "
                                       "axis or by_mod");
    if (partitioner->kind <= SHOAL_PARTITION_NONE)
        return 0;
    return partitioner_count(partitioner, UINT32_MAX, UINT32_MAX, count);
}

static void lay_out(struct table_body *body, const shoal_table_options *options)
{
    body->atomic = options->atomic || options->optimizer.atomic;
    body->saved = !options->not_saved;
    body->trainable = !options->not_trainable;
    body->default_value = options->default_value;
    body->partitioner = options->partitioner;
    body->placement = options->placement;
    body->eviction = options->eviction;
    store_relaxed(&body->declared, (struct declared){.values = 1});
    store_relaxed(&body->ready_values, 1);
    admission_fill(&body->admission, &options->admission, cells_of(body));
    for (uint32_t partition = 0; partition < body->partition_count; partition++) {
        body->partitions[partition].placement =
            shard_placement(&options->partitioner, options->placement, partition);
        keyset_init(&body->partitions[partition].keys, body->formats[0].bytes);
        if (counts_exactly(body))
            keyset_init(waiting_of(body, partition), sizeof(uint32_t));
    }
}

int table_build(struct object *table, const shoal_table_options *options)
{
    shoal_slot_options rows = rows_asked(options);
    struct admission admission;
    struct table_body *body;
    struct format format;
    uint32_t partitions;
    int rc;

    rows.dtype = rows.dtype ? rows.dtype : SHOAL_FLOAT32;
    if ((rc = format_make(&rows, SHOAL_INIT_TRUNCATED_NORMAL, table->name, &format)) ||
        (rc = count_partitions(&options->partitioner, &partitions)) ||
        (rc = admission_resolve(&options->admission, &admission)) ||
        (rc = eviction_check(&options->eviction)))
        return fail_within(rc, "table '%s'", table->name);
    rc = object_allocate(table,
                         cells_offset(partitions, admission.options.kind == SHOAL_ADMIT_EXACT) +
                             admission_bytes(&admission),
                         options->placement);
    if (rc)
        return rc;
    body = table->body;
    body->partition_count = partitions;
    body->admission = admission;
    body->formats[0] = format;
    lay_out(body, options);
    return 0;
}

static int compare(const struct object *table, const shoal_table_options *asked)
{
    const struct table_body *body = table->body;
    shoal_slot_options rows = rows_asked(asked);
    uint32_t partitions = 0;
    int rc = format_match(table, body->formats, &rows, "the caller");

    if (rc)
        return rc;
    if (asked->partitioner.kind && (rc = count_partitions(&asked->partitioner, &partitions)))
        return fail_within(rc, "table '%s'", table->name);
    if ((asked->atomic || asked->optimizer.atomic) && !body->atomic)
        return fail(SHOAL_ERR_MISMATCH, "table '%s' was not created atomic", table->name);
    return object_match(table, "partitions", partitions, body->partition_count);
}

static int join_optimizer(const struct object *table, const shoal_optimizer *asked)
{
    struct table_body *body = table->body;
    struct gate_pass pass;
    int rc;

    if (!optimizer_is_ready(body)) {
        if ((rc = gate_enter(table, &pass)))
            return rc;
        rc = table_adopt_optimizer(table, asked);
        gate_leave(&pass);
        if (rc)
            return rc;
    }
    rc = optimizer_match(asked, &body->optimizer.resolved);
    return rc ? fail_within(rc, "table '%s'", table->name) : 0;
}

static int check_options(const shoal_table_options *options)
{
    shoal_optimizer resolved;
    int rc;

    if (options->dtype && !shoal_dtype_size(options->dtype))
        return fail(SHOAL_ERR_INVALID, "%d is no dtype", (int)options->dtype);
    if ((rc = options_check_modes(options->mode, SHOAL_WAIT_ADAPTIVE)) ||
        (rc = shape_check(options->ndim, options->shape)) ||
        (rc = partitioner_check(&options->partitioner)))
        return rc;
    return optimizer_resolve(&options->optimizer, &resolved);
}

static int attach(void *handle, const struct opening *opening)
{
    shoal_table_options *options = opening->options;
    struct object *table = handle;
    shoal_scope scope = {.size = sizeof(scope),
                         .mode = options->mode,
                         .dtype = options->dtype,
                         .initializer = options->initializer,
                         .partitioner = options->partitioner},
                scoped;
    int rc;

    pthread_mutex_init(&((shoal_table *)handle)->mutex, NULL);
    if ((rc = check_options(options)) ||
        (rc = scope_resolve(options->scope, opening->name, &scope, &scoped)))
        return fail_within(rc, "table '%s'", opening->name);
    if (!(rc = object_open(opening->domain, &table_kind, scoped.name, scoped.mode, table))) {
        if ((rc = compare(table, options)) || !options->optimizer.kind)
            return rc;
        return join_optimizer(table, &options->optimizer);
    }
    if (rc != OBJECT_CLAIMED)
        return rc;
    options->dtype = scoped.dtype;
    options->initializer = scoped.initializer;
    options->partitioner = scoped.partitioner;
    if ((rc = table_build(table, options)) ||
        (options->optimizer.kind && (rc = table_adopt_optimizer(table, &options->optimizer))))
        return rc;
    object_publish(table);
    return 0;
}

void shoal_table_close(shoal_table *table)
{
    if (!table)
        return;
    object_close(&table->object);
    free(load_relaxed(&table->distinct));
    free(table);
}

static void close_handle(void *handle)
{
    shoal_table_close(handle);
}

int shoal_table_open(shoal_domain *domain, const char *name, const shoal_table_options *options,
                     shoal_table **table)
{
    static const struct handle_type type = {sizeof(shoal_table), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.domain = domain, .name = name}, options, table);
}

shoal_table_options table_options_like(struct table_body *body)
{
    shoal_slot_options rows = format_options(body->formats);
    shoal_table_options options = {
        .size = sizeof(options),
        .dtype = rows.dtype,
        .ndim = rows.ndim,
        .partitioner = body->partitioner,
        .atomic = body->atomic,
        .initializer = rows.initializer,
        .admission = body->admission.options,
        .eviction = body->eviction,
        .default_value = body->default_value,
        .placement = body->placement,
        .not_saved = !body->saved,
        .not_trainable = !body->trainable,
    };

    memcpy(options.shape, rows.shape, sizeof(options.shape));
    if (options.admission.black_list_count)
        options.admission.black_list = cells_of(body);
    if (declared_of(body).has_optimizer)
        options.optimizer = optimizer_describe(&body->optimizer);
    return options;
}

int shoal_table_child(shoal_table *parent, const char *name, shoal_open_mode mode,
                      shoal_table **child)
{
    shoal_scope beneath = {.size = sizeof(beneath)};
    shoal_table_options options;
    int rc = table_enter(parent, NULL);

    if (rc)
        return rc;
    memcpy(beneath.name, parent->object.name, sizeof(beneath.name));
    options = table_options_like(parent->object.body);
    options.mode = mode;
    options.scope = &beneath;
    return shoal_table_open(parent->object.domain, name, &options, child);
}

static int attach_slot(void *handle, const struct opening *opening)
{
    const shoal_slot_options *options = opening->options;
    const shoal_table *table = opening->more;
    shoal_table *slot = handle;
    struct gate_pass pass;
    int rc;

    if (!opening->name)
        return fail_null("name");
    if ((rc = options_check_modes(options->mode, SHOAL_WAIT_ADAPTIVE)) ||
        (rc = shape_check(options->ndim, options->shape)))
        return fail_within(rc, "slot '%s' of table '%s'", opening->name, table->object.name);
    pthread_mutex_init(&slot->mutex, NULL);
    /* In this order: a deleter may miss the new pin, and then this sees the deletion. */
    if ((rc = object_duplicate(&table->object, &slot->object)) || (rc = table_enter(table, &pass)))
        return rc;
    rc = table_open_slot(&table->object, opening->name, options, &slot->value);
    gate_leave(&pass);
    return rc;
}

int shoal_table_slot(shoal_table *table, const char *name, const shoal_slot_options *options,
                     shoal_table **slot)
{
    static const struct handle_type type = {sizeof(shoal_table), SIZES(*options), attach_slot,
                                            close_handle};
    int rc = object_enter(table);

    if (rc)
        return rc;
    return handle_open(&type, (struct opening){table->object.domain, name, .more = table}, options,
                       slot);
}

static shoal_table_info describe(const struct object *table, uint32_t value)
{
    struct table_body *body = table->body;
    const struct format *format = &body->formats[value];
    struct declared declared = declared_of(body);
    shoal_table_info info = {
        .size = sizeof(info),
        .dtype = format->dtype,
        .ndim = format->ndim,
        .width = format->width,
        .bytes = table->size,
        .step = table_step(body),
        .updates = declared.has_optimizer ? load_relaxed(&body->optimizer.updates) : 0,
        .partitions = (int)body->partition_count,
        .slot_count = declared.values - 1,
        .optimizer = table_options_like(body).optimizer,
        .admission = body->admission.options,
        .eviction = body->eviction,
        .bloom_hashes = body->admission.hashes,
        .bloom_counters = body->admission.hashes ? body->admission.cells : 0,
        .default_value = body->default_value,
        .atomic = body->atomic,
        .trainable = body->trainable && !value,
        .saved = body->saved,
    };

    (void)snprintf(info.name, sizeof(info.name), "%s", table->name);
    memcpy(info.slot, format->name, sizeof(info.slot));
    memcpy(info.shape, format->shape, sizeof(info.shape));
    for (int slot = 0; slot < info.slot_count; slot++)
        memcpy(info.slots[slot], body->formats[slot + 1].name, sizeof(info.slots[slot]));
    for (uint32_t partition = 0; partition < body->partition_count; partition++) {
        const struct keyset *keys = &body->partitions[partition].keys;
        const struct keyset *waiting = waiting_of(body, partition);

        info.keys += load_relaxed(&keys->keys);
        info.waiting_keys += waiting ? load_relaxed(&waiting->keys) : 0;
        info.bytes += keyset_bytes(keys) + (waiting ? keyset_bytes(waiting) : 0);
    }
    return info;
}

int shoal_table_set_threads(shoal_table *table, shoal_parallel_for *parallel_for, void *context)
{
    int rc = table_enter(table, NULL);

    if (rc)
        return rc;
    pthread_mutex_lock(&table->mutex);
    table->threads = (struct threads){parallel_for, context};
    pthread_mutex_unlock(&table->mutex);
    return 0;
}

int shoal_table_describe(shoal_table *table, shoal_table_info *info)
{
    shoal_table_info whole;
    int rc = object_enter(table);

    if (rc)
        return rc;
    whole = describe(&table->object, table->value);
    return report_write(info, &whole);
}

int shoal_table_list(shoal_domain *domain, const char *scope,
                     void (*visit)(const shoal_table_info *info, void *context), void *context)
{
    struct object table;
    int rc = domain_enter(domain);

    if (!rc && !visit)
        return fail_null("visit");
    for (uint32_t index = 0; !rc && !(rc = object_pin_next(domain, &table_kind, &index, &table));) {
        shoal_table_info info = describe(&table, 0);

        object_unpin(&table);
        if (scope_contains(scope ? scope : "", info.name))
            visit(&info, context);
    }
    return rc == SHOAL_END ? 0 : rc;
}

static void each_hold(const struct object *table, hold_visitor *visit, void *context)
{
    const struct table_body *body = table->body;
    const struct keyset *waiting;
    uint32_t partitions;

    if (!table_is_sound(table, &partitions, &waiting))
        return;
    for (uint32_t partition = 0; partition < partitions; partition++) {
        keyset_each_hold(table, &body->partitions[partition].keys, visit, context);
        if (waiting)
            keyset_each_hold(table, &waiting[partition], visit, context);
    }
}

/* The next to lock a partition would repair it too, but counts and checkpoints need it sooner. */
static int recover(const struct object *table, shoal_peer dead)
{
    struct table_body *body = table->body;
    struct edit edit;

    writers_recover(&body->writers, dead);
    for (uint32_t partition = 0; partition < body->partition_count; partition++)
        if ((shoal_peer)load_relaxed(&body->partitions[partition].lock.word) == dead &&
            !edit_begin(table, partition, 0, &edit))
            edit_end(&edit);
    return 0;
}

static void describe_figures(const struct object *table, struct description *out)
{
    const struct table_body *body = table->body;
    uint64_t keys = 0, waiting_keys = 0;
    const struct keyset *waiting;
    uint32_t partitions;

    if (!table_is_sound(table, &partitions, &waiting))
        return;
    for (uint32_t partition = 0; partition < partitions; partition++) {
        keys += load_relaxed(&body->partitions[partition].keys.keys);
        waiting_keys += waiting ? load_relaxed(&waiting[partition].keys) : 0;
    }
    figure_level(out, "keys", keys);
    figure_level(out, "waiting_keys", waiting_keys);
    figure_total(out, "updates", load_relaxed(&body->optimizer.updates));
    figure_level(out, "width", body->formats[0].width);
    figure_level(out, "partitions", partitions);
}

const struct object_kind table_kind = {
    .id = KIND_TABLE,
    .name = "table",
    .layout = sizeof(struct table_body) + sizeof(struct partition),
    .each_hold = each_hold,
    .recover = recover,
    .check = table_audit,
    .describe = describe_figures,
    .lends_contents = true,
};
