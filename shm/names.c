/*
 * The directory of named objects.
 *
 * Layout: a growing table of entries, chained from hash buckets. An entry goes round
 *
 *     FREE -> BUILDING (by a peer) -> LIVE -> DELETING -> FREE
 *
 * and gets a new generation each time. Only looking a name up and leaving FREE need the lock. The
 * other steps are single swaps, and readers walk the table by index, so recovery needs no lock
 * here. A free entry stays on its chain until it is reused.
 *
 * Invariants: no two entries that are BUILDING or LIVE have one name, and each of them is on the
 * chain of its name's bucket. An entry is on at most one chain, the one that `bucket` gives.
 *
 * Creation commits at the swap to LIVE, and deletion at the swap to DELETING. Under the lock, every
 * store leaves the chains whole and the entry FREE until the last, so an inherited lock needs no
 * repair. A builder's death leaves BUILDING, which its recovery or the next opener frees. A
 * deleter's leaves DELETING, which any recovery finishes.
 */
#include "shm/names.h"

#include <string.h>

#include "shm/check.h"
#include "shm/lock.h"
#include "shm/peer.h"
#include "shm/segment.h"
#include "shm/wait.h"

#define BEING_BUILT 2

static struct name_table *table_of(const shoal_domain *domain)
{
    return &domain->segment->names;
}

static shoal_peer builder_of(uint64_t state)
{
    return (uint32_t)state >> 2;
}

static bool owns_its_name(uint64_t state)
{
    return name_phase(state) == NAME_BUILDING || name_phase(state) == NAME_LIVE;
}

static uint32_t bucket_of(const char *name)
{
    return hash_bytes(name, strlen(name), 0) % NAME_BUCKETS;
}

static void free_entry(shoal_domain *domain, uint32_t index, uint64_t state)
{
    if (!cas64(&name_entry(domain, index)->state, state,
               name_state(name_generation(state), 0, NAME_FREE)))
        return;
    atomic_store(&table_of(domain)->freed, 1);
    event_signal(&table_of(domain)->changed);
}

/* Returns the state in which it found the entry, or 0. */
static uint64_t look_up(shoal_domain *domain, const char *name, uint32_t *index)
{
    uint32_t link = load_relaxed(&table_of(domain)->buckets[bucket_of(name)]);

    while (link) {
        struct name_entry *entry = name_entry(domain, link - 1);
        uint64_t state = atomic_load(&entry->state);
        char found[SHOAL_MAX_NAME + 1];

        if (owns_its_name(state) && !strcmp(name_read(entry, found), name)) {
            *index = link - 1;
            return state;
        }
        link = load_relaxed(&entry->next);
    }
    return 0;
}

const char *name_read(const struct name_entry *entry, char name[SHOAL_MAX_NAME + 1])
{
    size_t count = 1;

    /* A name is padded with zeros, and most end in the entry's first line. */
    while (count < ARRAY_SIZE(entry->name) && load_relaxed(&entry->name[count - 1]) >> 56)
        count++;
    words_read(name, entry->name, count);
    name[count * sizeof(uint64_t) - 1] = '\0';
    return name;
}

static void name_write(struct name_entry *entry, const char *name)
{
    uint64_t words[ARRAY_SIZE(entry->name)] = {0};

    memcpy(words, name, strlen(name) + 1);
    words_write(entry->name, words, ARRAY_SIZE(words));
}

/* Goes on from the last find, and does not look again after a full round until one is freed. */
static bool find_free_entry(shoal_domain *domain, uint32_t *index)
{
    struct name_table *table = table_of(domain);
    uint32_t count = names_count(domain);

    if (!atomic_exchange(&table->freed, 0))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        *index = (table->rover + i) % count;
        if (name_phase(atomic_load(&name_entry(domain, *index)->state)) == NAME_FREE) {
            table->rover = *index;
            atomic_store(&table->freed, 1);
            return true;
        }
    }
    return false;
}

static int new_entry(shoal_domain *domain, uint32_t *index)
{
    struct name_table *table = table_of(domain);
    uint32_t count = names_count(domain);
    int rc;

    if (count == layout_max_names(domain->capacity))
        return fail(SHOAL_ERR_LIMIT,
                    "domain '%s' has its limit of %u objects; delete some or raise its capacity",
                    domain->name, count);
    rc = segment_grow_table(domain, &table->extent, layout_names_offset(),
                            (count + 1) * sizeof(struct name_entry));
    if (rc)
        return rc;
    store_release(&table->count, count + 1); /* pairs with names_count() */
    *index = count;
    return 0;
}

static void unchain(shoal_domain *domain, uint32_t index)
{
    struct name_entry *entry = name_entry(domain, index);
    _Atomic uint32_t *link = &table_of(domain)->buckets[entry->bucket];

    while (load_relaxed(link) && load_relaxed(link) != index + 1)
        link = &name_entry(domain, load_relaxed(link) - 1)->next;
    if (load_relaxed(link))
        store_relaxed(link, load_relaxed(&entry->next));
}

static int claim(shoal_domain *domain, const char *name, uint32_t kind, struct name_id *id)
{
    _Atomic uint32_t *head = &table_of(domain)->buckets[bucket_of(name)];
    struct name_entry *entry;
    int rc;

    if (!find_free_entry(domain, &id->index) && (rc = new_entry(domain, &id->index)))
        return rc;
    entry = name_entry(domain, id->index);
    id->generation = name_generation(load_relaxed(&entry->state)) + 1;
    unchain(domain, id->index);
    in_program_order();
    name_write(entry, name);
    store_relaxed(&entry->kind, kind);
    entry->bucket = bucket_of(name);
    store_relaxed(&entry->next, load_relaxed(head));
    in_program_order();
    store_relaxed(head, id->index + 1);
    atomic_store(&entry->state, name_state(id->generation, domain->self, NAME_BUILDING));
    return NAME_CLAIMED;
}

static int try_open(shoal_domain *domain, const char *name, uint32_t kind, shoal_open_mode mode,
                    struct name_id *id, uint64_t *state)
{
    struct name_table *table = table_of(domain);
    int rc = lock_acquire(domain, &table->lock, "the directory's lock", domain->timeout);

    if (rc < 0)
        return rc;
    if (rc == LOCK_INHERITED)
        atomic_store(&table->freed, 1);
    *state = look_up(domain, name, &id->index);
    id->generation = name_generation(*state);
    if (*state)
        rc = name_phase(*state) == NAME_BUILDING ? BEING_BUILT : 0;
    else if (mode == SHOAL_JOIN)
        rc = fail(SHOAL_ERR_NOT_FOUND, "domain '%s' has nothing called '%s'", domain->name, name);
    else
        rc = claim(domain, name, kind, id);
    lock_release(&table->lock);
    return rc;
}

static int await_builder(shoal_domain *domain, const char *name, uint32_t index, uint64_t state,
                         uint64_t timeout)
{
    struct waiter waiter = waiter_for(domain, SHOAL_WAIT_ADAPTIVE, timeout);
    _Atomic uint64_t last_probe = 0;
    int rc = 0;

    waiter.last_probe = &last_probe;
    while (rc >= 0 && atomic_load(&name_entry(domain, index)->state) == state)
        if ((rc = wait_pause_for(&waiter, &table_of(domain)->changed, "an object's creation",
                                 builder_of(state))) == WAIT_PROBE)
            peer_probe(domain, builder_of(state));
    if (rc == SHOAL_TIMED_OUT) {
        struct culprit culprit = peer_describe(domain, builder_of(state));

        error_timed_out("object", name, "its creation", &culprit);
    }
    return rc < 0 ? rc : 0;
}

int names_open(shoal_domain *domain, const char *name, uint32_t kind, shoal_open_mode mode,
               uint64_t timeout, struct name_id *id)
{
    uint64_t state;
    int rc;

    if (!name || !*name)
        return fail(SHOAL_ERR_INVALID, "domain '%s': an object needs a name", domain->name);
    if (strnlen(name, SHOAL_MAX_NAME + 1) > SHOAL_MAX_NAME)
        return fail(SHOAL_ERR_LIMIT, "the name '%.40s...' is longer than the limit of %d bytes",
                    name, SHOAL_MAX_NAME);
    while ((rc = try_open(domain, name, kind, mode, id, &state)) == BEING_BUILT)
        if ((rc = await_builder(domain, name, id->index, state, timeout)))
            return rc;
    if (!rc && mode == SHOAL_CREATE)
        return fail(SHOAL_ERR_EXISTS, "domain '%s' already has something called '%s'", domain->name,
                    name);
    return rc;
}

void names_publish(shoal_domain *domain, struct name_id id, uint64_t body)
{
    struct name_entry *entry = name_entry(domain, id.index);

    /* Pairs with the load of `body` by whoever pins it, who then checks the state again. */
    store_release(&entry->body, body);
    atomic_store(&entry->state, name_state(id.generation, 0, NAME_LIVE));
    event_signal(&table_of(domain)->changed);
}

bool names_unpublish(shoal_domain *domain, struct name_id id)
{
    return cas64(&name_entry(domain, id.index)->state, name_state(id.generation, 0, NAME_LIVE),
                 name_state(id.generation, 0, NAME_DELETING));
}

void names_free(shoal_domain *domain, struct name_id id)
{
    uint64_t state = atomic_load(&name_entry(domain, id.index)->state);

    if (state == name_state(id.generation, 0, NAME_DELETING) ||
        state == name_state(id.generation, domain->self, NAME_BUILDING))
        free_entry(domain, id.index, state);
}

void names_recover(shoal_domain *domain, shoal_peer dead)
{
    for (uint32_t index = 0, count = names_count(domain); index < count; index++) {
        uint64_t state = atomic_load(&name_entry(domain, index)->state);

        if (name_phase(state) == NAME_BUILDING && builder_of(state) == dead)
            free_entry(domain, index, state);
    }
    /* It may have died between freeing an entry and saying so. */
    atomic_store(&table_of(domain)->freed, 1);
}

/* Whether the name's chain leads to this entry before any other that owns the name. */
static bool is_found_first(shoal_domain *domain, uint32_t index, const char *name)
{
    uint32_t count = names_count(domain);
    uint32_t link = load_relaxed(&table_of(domain)->buckets[bucket_of(name)]);

    for (uint32_t steps = 0; link && link <= count && steps < count; steps++) {
        struct name_entry *entry = name_entry(domain, link - 1);
        char other[SHOAL_MAX_NAME + 1];

        if (link == index + 1)
            return true;
        if (owns_its_name(atomic_load(&entry->state)) && !strcmp(name_read(entry, other), name))
            return false;
        link = load_relaxed(&entry->next);
    }
    return false;
}

void names_check(shoal_domain *domain, struct checker *checker)
{
    for (uint32_t index = 0, count = names_count(domain); index < count; index++) {
        struct name_entry *entry = name_entry(domain, index);
        uint64_t state = atomic_load(&entry->state);
        char name[SHOAL_MAX_NAME + 1];

        if (!owns_its_name(state))
            continue;
        if (!is_found_first(domain, index, name_read(entry, name)))
            check_fail(checker, state, "the name '%s' does not lead to its entry %u", name, index);
        if (name_phase(state) == NAME_BUILDING && !peer_registered(domain, builder_of(state)))
            check_fail(checker, state, "'%s' is being built by a peer that is gone", name);
    }
}
