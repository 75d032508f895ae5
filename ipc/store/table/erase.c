/* Erasing keys: by name, by a rule, or all. */
#include "ipc/store/fields.h"
#include "ipc/store/table/table.h"

#include <math.h>

/* Rows looked at for each hold of a lock. */
#define STRIDE 4096

struct named {
    const int64_t *keys;
    uint64_t erased;
};

static int erase_named(struct edit *edit, size_t i, struct found found, void *context)
{
    struct named *named = context;

    named->erased += edit_erase(edit, named->keys[i], found);
    return 0;
}

static int erase_keys(const struct object *table, const int64_t *keys, size_t count,
                      uint64_t *erased)
{
    struct named named = {0};
    int rc = 0;

    for (size_t first = 0; !rc && first < count; first += TABLE_BLOCK) {
        named.keys = keys + first;
        rc = edit_each(table, named.keys, NULL, min_u64(count - first, TABLE_BLOCK), erase_named,
                       &named);
    }
    if (!rc && erased)
        *erased = named.erased;
    return rc;
}

int shoal_table_erase(shoal_table *table, const int64_t *keys, size_t count, uint64_t *erased)
{
    struct gate_pass pass;
    int rc;

    if (count && !keys)
        return fail_null("keys");
    if ((rc = table_enter(table, &pass)))
        return rc;
    rc = erase_keys(&table->object, keys, count, erased);
    gate_leave(&pass);
    return rc;
}

/* With no rule, all are. */
static bool is_doomed(const struct edit *edit, const struct keyset *set, struct found found,
                      const shoal_eviction *rule, uint64_t step)
{
    const struct format *format = ((const struct table_body *)edit->table->body)->formats;

    if (!rule)
        return true;
    if (rule->steps_to_live)
        return (int32_t)((uint32_t)step - load_relaxed(&found.entry->step)) >
               (int64_t)rule->steps_to_live;
    return set == edit->keys &&
           0.5 * row_kernels->sum_squares(value_at(edit->editor.heap->data, set, 0, found.row),
                                          format->dtype, format->width) <
               rule->l2_threshold;
}

/* False if the keyset has no rows beyond these. */
static bool sweep_rows(struct edit *edit, struct keyset *set, uint32_t first,
                       const shoal_eviction *rule, uint64_t step, uint64_t *erased)
{
    uint32_t last = set ? load_relaxed(&set->last_row) : 0;

    for (uint32_t row = first; row <= last && row - first < STRIDE; row++) {
        struct found found = {row, 0, entry_at(edit->editor.heap->data, &set->index, row)};

        if (!(load_relaxed(&found.entry->state) & ENTRY_LIVE) ||
            !is_doomed(edit, set, found, rule, step))
            continue;
        if (set == edit->keys)
            *erased += edit_erase(edit, (int64_t)load_relaxed(&found.entry->key), found);
        else
            keyset_erase(&edit->editor, set, row);
    }
    return last >= first + STRIDE;
}

static int sweep(const struct object *table, const shoal_eviction *rule, uint64_t step,
                 uint64_t *erased)
{
    const struct table_body *body = table->body;
    uint64_t count = 0;

    for (uint32_t partition = 0; partition < body->partition_count; partition++) {
        for (uint32_t first = 1, more = true; more; first += STRIDE) {
            struct edit edit;
            int rc = edit_begin(table, partition, table->domain->timeout, &edit);

            if (rc)
                return rc;
            more = sweep_rows(&edit, edit.keys, first, rule, step, &count);
            more |= sweep_rows(&edit, edit.waiting, first, rule, step, &count);
            edit_end(&edit);
        }
    }
    if (erased)
        *erased = count;
    return 0;
}

int eviction_check(const shoal_eviction *rule)
{
    const struct field fields[] = {
        {"steps_to_live", 1, (double)rule->steps_to_live, 0, INT32_MAX},
        {"l2_threshold", 1, rule->l2_threshold, 0, INFINITY},
    };
    int rc = fields_check("eviction", 0, fields, ARRAY_SIZE(fields));

    if (!rc && rule->steps_to_live && rule->l2_threshold)
        return fail(SHOAL_ERR_INVALID, "eviction goes by steps_to_live or l2_threshold, not both");
    return rc ? rc : reserved_check("eviction", rule->reserved, ARRAY_SIZE(rule->reserved));
}

int table_evict(const struct object *table, const shoal_eviction *rule, uint64_t step,
                uint64_t *erased)
{
    struct table_body *body = table->body;
    int rc = eviction_check(rule);

    if (rc)
        return fail_within(rc, "table '%s'", table->name);
    if (!rule->steps_to_live && !rule->l2_threshold)
        return fail(SHOAL_ERR_INVALID,
                    "table '%s': there is no rule to evict by; set steps_to_live or l2_threshold",
                    table->name);
    if (rule->steps_to_live && !body->eviction.steps_to_live)
        return fail(SHOAL_ERR_INVALID,
                    "table '%s' does not record when keys are used; create it with steps_to_live",
                    table->name);
    return sweep(table, rule, table_note_step(body, step), erased);
}

int shoal_table_evict(shoal_table *table, const shoal_eviction *rule, uint64_t step,
                      uint64_t *erased)
{
    struct gate_pass pass;
    int rc = table_enter(table, &pass);

    if (rc)
        return rc;
    if (!rule)
        rule = &((const struct table_body *)table->object.body)->eviction;
    rc = table_evict(&table->object, rule, step, erased);
    gate_leave(&pass);
    return rc;
}

int table_clear(const struct object *table)
{
    struct table_body *body = table->body;

    admission_forget(&body->admission, cells_of(body));
    return sweep(table, NULL, 0, NULL);
}

int shoal_table_clear(shoal_table *table)
{
    struct gate_pass pass;
    int rc = table_enter(table, &pass);

    if (rc)
        return rc;
    rc = table_clear(&table->object);
    gate_leave(&pass);
    return rc;
}
