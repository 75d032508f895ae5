/*
 * Slots, and the optimizer that keeps its state in some. They can be added to a table in use.
 *
 * Under the table's lock, formats are written beyond the declared ones, and one store declares
 * them, which is the commit. Each partition then gains the column under its own lock: it is filled
 * for every live row, and only then counted, after which inserts fill it too. Whoever wants to use
 * a slot first does that for the partitions that lack it, so a death or a full domain half way
 * leaves nothing to undo. Until all have it, a slot is left out of saves, and holds up no call that
 * does not need it. The optimizer's slots become ready together.
 */
#include <stdio.h>
#include <string.h>

#include "ipc/store/shape.h"
#include "ipc/store/table/table.h"
#include "shm/lock.h"

int format_make(const shoal_slot_options *options, shoal_initializer_kind otherwise,
                const char *name, struct format *format)
{
    uint64_t bytes;
    int rc;

    *format = (struct format){.dtype = options->dtype,
                              .ndim = shape_rank(options->ndim),
                              .initializer = options->initializer};
    memcpy(format->shape, options->shape, (size_t)format->ndim * sizeof(*format->shape));
    if (!is_row_dtype(format->dtype))
        return fail(SHOAL_ERR_DTYPE, "rows are float32, float16 or bfloat16, not %s",
                    shoal_dtype_name(format->dtype));
    if (!shape_is_known(options->ndim, options->shape))
        return fail(SHOAL_ERR_INVALID, "it does not exist, and creating it takes a row's shape");
    if (format->ndim == SHOAL_MAX_DIMS)
        return fail(SHOAL_ERR_LIMIT, "a row has at most %d dimensions", SHOAL_MAX_DIMS - 1);
    if ((rc = tensor_measure(format->dtype, format->ndim, format->shape, &bytes)))
        return rc;
    if (!bytes || bytes / shoal_dtype_size(format->dtype) > SHOAL_MAX_ROW)
        return fail(bytes ? SHOAL_ERR_LIMIT : SHOAL_ERR_SHAPE,
                    "a row has 1 to %d elements, and cannot be [%s]", SHOAL_MAX_ROW,
                    shape_text(format->ndim, format->shape).text);
    format->bytes = (uint32_t)bytes;
    format->width = (uint32_t)(bytes / shoal_dtype_size(format->dtype));
    return filler_make(&options->initializer, otherwise, name, format->dtype, format->ndim,
                       format->shape, &format->filler);
}

int format_match(const struct object *table, const struct format *format,
                 const shoal_slot_options *options, const char *asker)
{
    const char *slot = *format->name ? "slot " : "rows";

    if (!shape_matches(format->ndim, format->shape, options->ndim, options->shape))
        return fail(SHOAL_ERR_SHAPE, "table '%s' has %s%s of shape [%s], but %s asks for [%s]",
                    table->name, slot, format->name, shape_text(format->ndim, format->shape).text,
                    asker, shape_text(shape_rank(options->ndim), options->shape).text);
    if (options->dtype && options->dtype != format->dtype)
        return fail(SHOAL_ERR_DTYPE, "table '%s' has %s%s of %s, but %s asks for %s", table->name,
                    slot, format->name, shoal_dtype_name(format->dtype), asker,
                    shoal_dtype_name(options->dtype));
    return 0;
}

shoal_slot_options format_options(const struct format *format)
{
    shoal_slot_options options = {.size = sizeof(options),
                                  .dtype = format->dtype,
                                  .ndim = format->ndim ? format->ndim : SHOAL_SCALAR,
                                  .initializer = format->initializer};

    memcpy(options.shape, format->shape, sizeof(options.shape));
    return options;
}

uint32_t table_find_slot(const struct table_body *body, const char *name)
{
    for (uint32_t value = 1, count = declared_of(body).values; value < count; value++)
        if (!strcmp(body->formats[value].name, name))
            return value;
    return 0;
}

static int widen(struct edit *edit, const struct format *format)
{
    struct keyset *set = edit->keys;
    uint32_t value = load_relaxed(&set->value_count);
    uint8_t *data = edit->editor.heap->data;
    int rc = keyset_widen(&edit->editor, set, format->bytes);

    if (rc)
        return fail_within(rc, "table '%s' cannot add slot '%s'", edit->table->name, format->name);
    for (uint32_t row = 1; row <= load_relaxed(&set->last_row); row++)
        filler_row(&format->filler, (int64_t)load_relaxed(&entry_at(data, &set->index, row)->key),
                   format->dtype, value_at(data, set, value, row), format->width);
    store_release(&set->value_count, value + 1); /* a death before it only wastes the work */
    return 0;
}

int table_require(const struct object *table, uint32_t values)
{
    struct table_body *body = table->body;
    /* Pairs with the swap below, which follows the locks under which the columns were filled. */
    uint32_t ready = ready_values(body);
    struct declared declared = declared_of(body);
    int rc = 0;

    if (likely(ready >= values))
        return 0;
    if (values > declared.first_slot)
        values = (uint32_t)max_u64(values, optimizer_values(declared));
    for (uint32_t partition = 0; !rc && partition < body->partition_count; partition++) {
        struct edit edit;

        if ((rc = edit_begin(table, partition, table->domain->timeout, &edit)))
            return rc;
        while (!rc && load_relaxed(&edit.keys->value_count) < values)
            rc = widen(&edit, &body->formats[load_relaxed(&edit.keys->value_count)]);
        edit_end(&edit);
    }
    if (rc)
        return rc;
    atomic_store(&body->tracking.serial, 0); /* the last save lacks these */
    while (ready < values && !atomic_compare_exchange_weak(&body->ready_values, &ready, values))
        continue;
    return 0;
}

/* Under the table's lock: writes the format of one more value. */
static int draft_slot(const struct object *table, struct declared *declared, const char *name,
                      shoal_slot_options options)
{
    struct table_body *body = table->body;
    char stream[SHOAL_MAX_NAME + SHOAL_MAX_SLOT_NAME + 2];
    struct format *format = &body->formats[declared->values];
    int rc;

    if (declared->values == MAX_VALUES)
        return fail(SHOAL_ERR_LIMIT, "table '%s' has its limit of %d slots", table->name,
                    SHOAL_MAX_SLOTS);
    if (!*name || strlen(name) > SHOAL_MAX_SLOT_NAME)
        return fail(*name ? SHOAL_ERR_LIMIT : SHOAL_ERR_INVALID,
                    "table '%s': a slot's name has 1 to %d bytes, and cannot be '%s'", table->name,
                    SHOAL_MAX_SLOT_NAME, name);
    if (table_find_slot(body, name))
        return fail(SHOAL_ERR_EXISTS, "table '%s' already has a slot '%s'", table->name, name);
    options.dtype = options.dtype ? options.dtype : SHOAL_FLOAT32;
    if (!options.ndim) {
        options.ndim = format_options(body->formats).ndim;
        memcpy(options.shape, body->formats[0].shape, sizeof(options.shape));
    }
    (void)snprintf(stream, sizeof(stream), "%s/%s", table->name, name);
    if ((rc = format_make(&options, SHOAL_INIT_ZEROS, stream, format)))
        return fail_within(rc, "slot '%s' of table '%s'", name, table->name);
    (void)snprintf(format->name, sizeof(format->name), "%s", name);
    declared->values++;
    return 0;
}

static void declare(struct table_body *body, struct declared declared)
{
    store_release(&body->declared, declared); /* pairs with declared_of() */
}

/* A dead holder has declared all of its change or none. */
static int lock_table(const struct object *table)
{
    int rc = lock_acquire(table->domain, &((struct table_body *)table->body)->lock,
                          "the slots of a table", table->domain->timeout);

    return rc < 0 ? fail_within(rc, "table '%s'", table->name) : 0;
}

static int find_or_declare(const struct object *table, const char *name,
                           const shoal_slot_options *options, uint32_t *value)
{
    struct table_body *body = table->body;
    struct declared declared = declared_of(body);
    char unique[SHOAL_MAX_SLOT_NAME + sizeof("_4294967295")];
    int rc;

    if ((*value = table_find_slot(body, name)) && options->mode != SHOAL_CREATE)
        return format_match(table, &body->formats[*value], options, "the caller");
    if (options->mode == SHOAL_JOIN)
        return fail(SHOAL_ERR_NOT_FOUND, "table '%s' has no slot '%s'", table->name, name);
    for (uint32_t suffix = 1; *value; *value = table_find_slot(body, unique))
        (void)snprintf(unique, sizeof(unique), "%s_%u", name, suffix++);
    *value = declared.values;
    if (!(rc = draft_slot(table, &declared, table_find_slot(body, name) ? unique : name, *options)))
        declare(body, declared);
    return rc;
}

int table_open_slot(const struct object *table, const char *name, const shoal_slot_options *options,
                    uint32_t *value)
{
    int rc = lock_table(table);

    if (rc)
        return rc;
    rc = find_or_declare(table, name, options, value);
    lock_release(&((struct table_body *)table->body)->lock);
    return rc ? rc : table_require(table, *value + 1);
}

static int declare_optimizer(const struct object *table, const shoal_optimizer *asked)
{
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    struct table_body *body = table->body;
    struct declared declared = declared_of(body);
    shoal_optimizer resolved;
    int rc;

    if (declared.has_optimizer)
        return 0;
    if (!body->trainable)
        return fail(SHOAL_ERR_INVALID, "table '%s' is not trainable, and can have no optimizer",
                    table->name);
    if ((rc = optimizer_resolve(asked, &resolved)))
        return fail_within(rc, "table '%s'", table->name);
    resolved.atomic = body->atomic;
    declared.has_optimizer = true;
    declared.first_slot = declared.values;
    declared.slot_count = (uint8_t)optimizer_slots(&resolved, slots);
    for (uint32_t slot = 0; slot < declared.slot_count; slot++) {
        shoal_slot_options options = {
            .ndim = slots[slot].per_row ? SHOAL_SCALAR : 0,
            .initializer = {.kind = SHOAL_INIT_CONSTANT, .value = slots[slot].initial},
        };

        if ((rc = draft_slot(table, &declared, slots[slot].name, options)))
            return rc;
    }
    optimizer_state_init(&body->optimizer, &resolved);
    declare(body, declared);
    return 0;
}

int table_adopt_optimizer(const struct object *table, const shoal_optimizer *asked)
{
    int rc = lock_table(table);

    if (rc)
        return rc;
    rc = declare_optimizer(table, asked);
    lock_release(&((struct table_body *)table->body)->lock);
    return rc ? rc : table_require(table, optimizer_values(declared_of(table->body)));
}
