/* The table of servers: adding and removing entries, and listing them. None of it takes a lock. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/registry/registry.h"
#include "shm/base/options.h"

/* A death before this leaves routes that do not know of the change, until recovery vacates it. */
static void announce(const shoal_registry *registry)
{
    atomic_fetch_add(&registry->header->changes, 1);
    event_signal(&registry->header->changed);
}

static bool claim(const shoal_registry *registry, shoal_entry_id *id)
{
    for (uint32_t index = 0; index < registry->limits.servers; index++) {
        _Atomic uint64_t *word = &registry->entries[index].state;
        uint64_t state = atomic_load(word);
        uint32_t generation = (uint32_t)(state >> 32) % UINT32_MAX + 1; /* never 0 */
        uint64_t building = entry_state(generation, registry->object.heap->self, ENTRY_BUILDING);

        if (entry_phase(state) == ENTRY_VACANT && cas64(word, state, building)) {
            *id = entry_id(index, building);
            return true;
        }
    }
    return false;
}

static bool move(const shoal_registry *registry, shoal_entry_id id, enum entry_phase from,
                 enum entry_phase to)
{
    shoal_peer self = registry->object.heap->self;

    return cas64(&entry_at(registry, id)->state, entry_state(id >> 32, self, from),
                 entry_state(id >> 32, self, to));
}

int entry_add(const shoal_registry *registry, struct card *card, shoal_entry_id *id)
{
    if (!claim(registry, id)) {
        peer_sweep(registry->object.domain);
        if (!claim(registry, id))
            return fail(SHOAL_ERR_LIMIT,
                        "registry '%s' has no room for '%s': it has its limit of %u servers; "
                        "create it with more",
                        registry->object.name, title_canonical(&card->title).text,
                        registry->limits.servers);
    }
    card->pid = getpid();
    card->ticket = atomic_fetch_add(&registry->header->tickets, 1);
    for (uint32_t i = 0; i < registry->bitmap_words; i++)
        store_relaxed(&entry_bitmap(registry, *id)[i], 0);
    words_write(entry_at(registry, *id)->card, card, CARD_WORDS);
    move(registry, *id, ENTRY_BUILDING, ENTRY_LIVE); /* releases the card to entry_read() */
    announce(registry);
    return 0;
}

/* A scan that finds an entry gone must also find the count changed; see choose_afresh(). */
static void forewarn(const shoal_registry *registry)
{
    atomic_fetch_add(&registry->header->changes, 1);
}

void entry_drain(const shoal_registry *registry, shoal_entry_id id)
{
    forewarn(registry);
    if (move(registry, id, ENTRY_LIVE, ENTRY_DRAINING))
        announce(registry);
}

void entry_vacate(const shoal_registry *registry, shoal_entry_id id, shoal_peer owner)
{
    _Atomic uint64_t *word = &entry_at(registry, id)->state;
    uint64_t state = atomic_load(word);

    if (entry_id((uint32_t)id, state) != id || entry_owner(state) != owner)
        return;
    forewarn(registry);
    if (cas64(word, state, entry_state(id >> 32, 0, ENTRY_VACANT)))
        announce(registry);
}

bool entry_read(const shoal_registry *registry, uint32_t index, size_t words,
                struct sighted_entry *seen)
{
    struct entry *entry = &registry->entries[index];
    uint64_t state = atomic_load(&entry->state);

    if (entry_phase(state) != ENTRY_LIVE)
        return false;
    seen->id = entry_id(index, state);
    seen->owner = entry_owner(state);
    words_read(&seen->card, entry->card, words);
    return atomic_load(&entry->state) == state;
}

bool entry_probe(const shoal_registry *registry, const struct sighted_entry *seen)
{
    if (peer_probe(registry->object.domain, seen->owner))
        return true;
    /* Recovery has done this, unless it had to be put off. */
    entry_vacate(registry, seen->id, seen->owner);
    return false;
}

uint32_t entry_load(const shoal_registry *registry, shoal_entry_id id)
{
    uint32_t load = 0;

    for (uint32_t i = 0; i < registry->bitmap_words; i++)
        load += (uint32_t)__builtin_popcountll(load_relaxed(&entry_bitmap(registry, id)[i]));
    return load;
}

static shoal_entry public_form(const shoal_registry *registry, const struct sighted_entry *seen)
{
    const struct card *card = &seen->card;
    shoal_entry entry = {.size = sizeof(entry),
                         .id = seen->id,
                         .owner = seen->owner,
                         .pid = card->pid,
                         .load = entry_load(registry, seen->id),
                         .max_batch = card->max_batch};

    memcpy(entry.canonical, title_canonical(&card->title).text, sizeof(entry.canonical));
    memcpy(entry.name, card->title.name, sizeof(entry.name));
    memcpy(entry.version, card->title.version, sizeof(entry.version));
    memcpy(entry.modality, card->modality, sizeof(entry.modality));
    return entry;
}

int entry_report(const shoal_registry *registry, shoal_entry_id id, shoal_entry *out)
{
    struct sighted_entry seen;
    shoal_entry entry;

    if ((uint32_t)id >= registry->limits.servers ||
        !entry_read(registry, (uint32_t)id, CARD_WORDS, &seen) || seen.id != id ||
        !entry_probe(registry, &seen))
        return SHOAL_END;
    entry = public_form(registry, &seen);
    return report_write(out, &entry);
}

int entry_refuse_stale(const shoal_registry *registry, shoal_entry_id id)
{
    return fail(SHOAL_ERR_STALE,
                "registry '%s' has no entry %#" PRIx64
                ": its server has unregistered or died; resolve the name again",
                registry->object.name, id);
}

int shoal_registry_describe(shoal_registry *registry, shoal_entry_id id, shoal_entry *entry)
{
    int rc = object_enter(registry);

    if (rc)
        return rc;
    rc = entry_report(registry, id, entry);
    return rc == SHOAL_END ? entry_refuse_stale(registry, id) : rc;
}

struct row {
    uint64_t ticket;
    shoal_entry entry;
};

static int compare_rows(const void *left, const void *right)
{
    const struct row *one = left, *other = right;
    int order = strcmp(one->entry.canonical, other->entry.canonical);

    return order ? order : (one->ticket > other->ticket) - (one->ticket < other->ticket);
}

/* Visits a sorted copy, so a visitor may call anything. Returns the number of entries. */
static int list(shoal_registry *registry, const char *only, bool distinct,
                shoal_entry_visitor *visit, void *context)
{
    struct sighted_entry seen;
    struct row *rows;
    int count = 0, rc = object_enter(registry);

    if (rc)
        return rc;
    if (!visit)
        return fail_null("the visitor");
    if (!(rows = malloc(registry->limits.servers * sizeof(*rows))))
        return fail_no_heap();
    for (uint32_t index = 0; index < registry->limits.servers; index++)
        if (entry_read(registry, index, CARD_WORDS, &seen) &&
            (!only || !strcmp(title_canonical(&seen.card.title).text, only)) &&
            entry_probe(registry, &seen))
            rows[count++] = (struct row){seen.card.ticket, public_form(registry, &seen)};
    qsort(rows, (size_t)count, sizeof(*rows), compare_rows);
    for (int i = 0; i < count; i++)
        if (!distinct || !i || strcmp(rows[i].entry.canonical, rows[i - 1].entry.canonical))
            visit(&rows[i].entry, context);
    free(rows);
    return count;
}

int shoal_registry_lookup(shoal_registry *registry, const char *name, const char *version,
                          shoal_entry_visitor *visit, void *context)
{
    char canonical[SHOAL_MAX_CANONICAL_NAME + 1];
    int rc = shoal_canonical_name(name, version, canonical);

    if (rc || (rc = list(registry, canonical, false, visit, context)))
        return rc < 0 ? rc : 0;
    return fail(SHOAL_ERR_NOT_FOUND,
                "registry '%s' has no server of exactly '%s'; resolve the name to match a range",
                registry->object.name, canonical);
}

int shoal_registry_list(shoal_registry *registry, shoal_entry_visitor *visit, void *context)
{
    int rc = list(registry, NULL, false, visit, context);

    return rc < 0 ? rc : 0;
}

int shoal_registry_list_names(shoal_registry *registry, shoal_entry_visitor *visit, void *context)
{
    int rc = list(registry, NULL, true, visit, context);

    return rc < 0 ? rc : 0;
}
