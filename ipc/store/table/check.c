/* A table's invariants. An observer may be reading memory that has been freed, so it peeks. */
#include "ipc/store/table/table.h"
#include "shm/lock.h"

struct audit {
    const struct heap *heap;
    const struct keyset *set;
    uint32_t partition, partitions;
    uint32_t buckets, last_row, spills;
};

bool table_is_sound(const struct object *table, uint32_t *partitions, const struct keyset **waiting)
{
    const volatile struct table_body *body = table->body;
    bool exact;

    if (table->size < sizeof(*body))
        return false;
    *partitions = body->partition_count;
    exact = body->admission.options.kind == SHOAL_ADMIT_EXACT;
    if (!*partitions || *partitions > SHOAL_MAX_SHARDS ||
        cells_offset(*partitions, exact) > table->size)
        return false;
    *waiting = exact
                   ? (const void *)((const uint8_t *)table->body + cells_offset(*partitions, false))
                   : NULL;
    return true;
}

static const struct entry *peek_entry(const struct audit *audit, uint32_t row)
{
    if (!row || row > audit->last_row)
        return NULL;
    return column_peek(audit->heap, &audit->set->index.entries, row, sizeof(struct entry));
}

static const struct bucket *peek_spill(const struct audit *audit, uint32_t spill)
{
    return column_peek(audit->heap, &audit->set->index.spills, spill - 1, sizeof(struct bucket));
}

static bool is_live(const struct entry *entry)
{
    return load_relaxed(&entry->state) & ENTRY_LIVE;
}

static const char *check_slot(const struct audit *audit, const struct bucket *link, uint32_t slot,
                              uint32_t number)
{
    const struct entry *entry = peek_entry(audit, load_relaxed(&link->rows[slot]));
    uint64_t hash;

    if (!entry || !is_live(entry))
        return "lists a row that has no key";
    hash = key_hash((int64_t)load_relaxed(&entry->key));
    if (((hash >> 40) * audit->partitions) >> 24 != audit->partition ||
        home_bucket(hash, audit->buckets) != number ||
        !(slots_tagged(link, hash_tag(hash)) >> slot & 1))
        return "lists a key where no search would find it";
    return NULL;
}

/* Whether a slot before this one in the chain has the same key. The chain has been walked so far.
 */
static bool is_repeated(const struct audit *audit, const struct bucket *link,
                        const struct bucket *last, uint32_t slot)
{
    const struct entry *entry = peek_entry(audit, load_relaxed(&last->rows[slot])), *other;
    uint64_t key = entry ? load_relaxed(&entry->key) : 0;

    for (uint32_t hops = 0; link && hops <= audit->spills; hops++) {
        for_each_slot(
            earlier,
            slots_tagged(
                link, hash_tag(key_hash(
                          (int64_t)key)))) if ((link != last || earlier < slot) &&
                                               (other = peek_entry(
                                                    audit, load_relaxed(&link->rows[earlier]))) &&
                                               load_relaxed(&other->key) == key) return true;
        link = link == last ? NULL : peek_spill(audit, load_relaxed(&link->next));
    }
    return false;
}

static const char *check_index(const struct audit *audit, uint32_t keys)
{
    const struct index *index = &audit->set->index;
    uint32_t listed = 0, spills = 0;

    for (uint32_t number = 0; number < audit->buckets; number++) {
        const struct bucket *head =
            column_peek(audit->heap, &index->buckets, number, sizeof(*head));

        for (const struct bucket *link = head;;
             link = peek_spill(audit, load_relaxed(&link->next))) {
            if (!link || (link != head && ++spills > audit->spills))
                return "has a broken chain of buckets";
            for_each_slot(slot, slots_used(link))
            {
                const char *fault = check_slot(audit, link, slot, number);

                if (fault || is_repeated(audit, head, link, slot))
                    return fault ? fault : "has a key twice";
                listed++;
            }
            if (!load_relaxed(&link->next))
                break;
        }
    }
    for (uint32_t spill = load_relaxed(&index->free_spill); spill;) {
        const struct bucket *link = peek_spill(audit, spill);

        if (!link || ++spills > audit->spills)
            return "has a broken list of spare buckets";
        spill = load_relaxed(&link->next);
    }
    if (spills != audit->spills)
        return "has lost a bucket";
    return listed == keys ? NULL : "has a key that its index does not list";
}

static const char *check_rows(const struct audit *audit, uint32_t keys)
{
    const struct keyset *set = audit->set;
    uint32_t live = 0, queued = 0;

    for (uint32_t row = 1; row <= audit->last_row; row++) {
        const struct entry *entry = peek_entry(audit, row);
        const _Atomic uint8_t *mark = column_peek(audit->heap, &set->marks, row, 1);

        if (!entry || !mark)
            return "counts a row that has no memory";
        if (load_relaxed(&entry->state) & ENTRY_STAGED)
            return "has an update that nobody will finish";
        if (is_live(entry) != !!load_relaxed(mark))
            return "has a row that checkpoints would misjudge";
        live += is_live(entry);
    }
    for (uint32_t value = 0; value < min_u64(load_relaxed(&set->value_count), MAX_VALUES); value++)
        if (audit->last_row && !column_peek(audit->heap, &set->values[value], audit->last_row,
                                            set->values[value].width))
            return "has a row without its values";
    for (uint32_t row = load_relaxed(&set->first_free); row;) {
        const struct entry *entry = peek_entry(audit, row);

        if (!entry || is_live(entry) || ++queued > audit->last_row)
            return "has a broken queue of free rows";
        row = (uint32_t)load_relaxed(&entry->key);
    }
    if (live != keys)
        return "has miscounted its keys";
    return live + queued == audit->last_row ? NULL : "has lost a row";
}

static const char *check_keyset(struct audit audit, const struct keyset *set)
{
    uint32_t keys = load_relaxed(&set->keys);
    const char *fault;

    audit.set = set;
    audit.buckets = (uint32_t)load_relaxed(&set->index.shape);
    audit.last_row = load_relaxed(&set->last_row);
    audit.spills = load_relaxed(&set->index.spill_count);
    return (fault = check_rows(&audit, keys)) ? fault : check_index(&audit, keys);
}

void table_audit(const struct object *table, struct checker *checker)
{
    struct table_body *body = table->body;
    struct audit audit = {.heap = table->heap};
    const struct keyset *waiting;

    if (!table_is_sound(table, &audit.partitions, &waiting)) {
        check_fail(checker, table->size, "table '%s' is larger than its body", table->name);
        return;
    }
    for (; audit.partition < audit.partitions; audit.partition++) {
        struct partition *partition = &body->partitions[audit.partition];
        uint64_t version = lock_version(&partition->lock);
        const char *fault = version ? check_keyset(audit, &partition->keys) : NULL;

        if (version && !fault && waiting)
            fault = check_keyset(audit, &waiting[audit.partition]);
        if (fault && lock_version(&partition->lock) == version && !object_is_deleted(table))
            check_fail(checker, version, "partition %u of table '%s' %s", audit.partition,
                       table->name, fault);
    }
}
