#include "ipc/registry/route.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_HINTS 4

int query_set(struct query *query, const char *name, const char *constraint, const char *modality)
{
    int rc;

    if ((rc = title_set(&query->title, name, NULL)))
        return rc;
    if ((rc = constraint_set(query->constraint, constraint)) ||
        (rc = modality_set(query->modality, modality, NULL)))
        return fail_within(rc, "cannot resolve '%s'", name);
    return 0;
}

static bool answers(const struct query *query, const struct sighted_entry *seen)
{
    const struct title *title = &seen->card.title;

    if (!same_when_clean(title->name, query->title.name) ||
        (*query->modality && strcmp(query->modality, seen->card.modality)) ||
        (query->entry && query->entry != seen->id))
        return false;
    return *query->constraint ? version_meets(title->version, query->constraint)
                              : same_when_clean(title->version, query->title.version);
}

int route_open(struct route *route, const shoal_registry *registry)
{
    route->ids = calloc(registry->limits.servers, sizeof(*route->ids));
    route->scratch = calloc(registry->limits.servers, sizeof(*route->scratch));
    pthread_mutex_init(&route->mutex, NULL);
    return route->ids && route->scratch ? 0 : fail_no_heap();
}

void route_close(struct route *route)
{
    free((void *)route->ids);
    free(route->scratch);
}

/* Returns the table's count of changes from before it began. */
static uint64_t rewrite(struct route *route, const shoal_registry *registry)
{
    uint64_t changes = atomic_load(&registry->header->changes);
    struct sighted_entry seen;
    struct title best;
    uint32_t count = 0;

    for (uint32_t index = 0; index < registry->limits.servers; index++) {
        if (!entry_read(registry, index, CARD_WORDS, &seen) || !answers(&route->query, &seen))
            continue;

        /* An exact query's versions are one in canonical form, though they may not parse alike. */
        int rank = count && *route->query.constraint
                       ? version_rank(seen.card.title.version, best.version)
                       : !count;

        if (rank > 0) {
            best = seen.card.title;
            count = 0;
        }
        if (rank >= 0)
            route->scratch[count++] = seen.id;
    }
    for (uint32_t i = 0; i < count; i++)
        store_relaxed(&route->ids[i], route->scratch[i]);
    /* These pair with pick() and route_choose(). */
    store_release(&route->count, count);
    store_release(&route->changes, changes + 1);
    return changes;
}

static bool pick(const struct route *route, const shoal_registry *registry, uint64_t turn,
                 struct sighted_entry *chosen)
{
    uint32_t count = load_acquire(&route->count), lowest = UINT32_MAX;
    shoal_entry_id best = count == 1 ? load_relaxed(&route->ids[0]) : 0;

    for (uint32_t i = 0; count > 1 && i < count && lowest; i++) {
        shoal_entry_id id = load_relaxed(&route->ids[(turn + i) % count]);
        uint32_t load = entry_load(registry, id);

        if (load < lowest) {
            lowest = load;
            best = id;
        }
    }
    return best && entry_read(registry, (uint32_t)best, CARD_HEAD_WORDS, chosen) &&
           chosen->id == best;
}

/*
 * A scan can miss both a server that registers behind it and the one ahead of it that then leaves.
 * Leaving counts as a change before it shows, so the scan is repeated until it has been a quiet
 * one.
 */
static NOINLINE bool choose_afresh(struct route *route, const shoal_registry *registry,
                                   uint64_t turn, struct sighted_entry *chosen)
{
    uint64_t changes;
    bool found;

    pthread_mutex_lock(&route->mutex);
    do {
        changes = rewrite(route, registry);
        found = pick(route, registry, turn, chosen);
    } while (changes != atomic_load(&registry->header->changes) ||
             (!found && load_relaxed(&route->count)));
    pthread_mutex_unlock(&route->mutex);
    return found;
}

bool route_choose(struct route *route, const shoal_registry *registry, uint64_t turn,
                  struct sighted_entry *chosen)
{
    if (likely(load_acquire(&route->changes) == atomic_load(&registry->header->changes) + 1 &&
               pick(route, registry, turn, chosen)))
        return true;
    return choose_afresh(route, registry, turn, chosen);
}

int route_refuse(const struct route *route, const shoal_registry *registry)
{
    const struct query *query = &route->query;
    char others[MOST_HINTS * (SHOAL_MAX_PREDICTOR_VERSION + SHOAL_MAX_MODALITY + 8)] = "";
    struct sighted_entry seen;
    int hints = 0, used = 0;

    if (query->entry && ((uint32_t)query->entry >= registry->limits.servers ||
                         entry_phase_of(registry, query->entry) != ENTRY_LIVE))
        return entry_refuse_stale(registry, query->entry);
    for (uint32_t i = 0; i < registry->limits.servers && hints < MOST_HINTS; i++)
        if (entry_read(registry, i, CARD_WORDS, &seen) &&
            same_when_clean(seen.card.title.name, query->title.name))
            used += snprintf(others + used, sizeof(others) - (size_t)used, "%s%s (%s)",
                             hints++ ? ", " : "", seen.card.title.version, seen.card.modality);
    return fail(SHOAL_ERR_NOT_FOUND,
                "registry '%s' has no server of '%s' that matches '%s'%s%s; %s%s",
                registry->object.name, query->title.name,
                *query->constraint ? query->constraint : query->title.version,
                *query->modality ? " with the modality " : "", query->modality,
                hints ? "it has " : "start one, or wait for it", others);
}

int route_resolve(struct route *route, const shoal_registry *registry, uint64_t timeout,
                  shoal_entry *entry)
{
    struct waiter waiter = waiter_for(registry->object.domain, SHOAL_WAIT_SLEEP, timeout);
    struct wait_reason reason = {SHOAL_EMPTY, "a matching server to be registered", 0};
    struct sighted_entry chosen;
    int rc;

    for (;;) {
        if (route_choose(route, registry, 0, &chosen)) {
            if ((rc = entry_report(registry, chosen.id, entry)) != SHOAL_END)
                return rc;
        } else if ((rc = object_wait(&registry->object, &waiter, &registry->header->changed,
                                     reason)) < 0) {
            break;
        }
    }
    if (rc == SHOAL_TIMED_OUT) {
        route_refuse(route, registry);
        return fail_within(rc, "timed out");
    }
    return rc == SHOAL_EMPTY ? route_refuse(route, registry) : rc;
}

int shoal_registry_resolve(shoal_registry *registry, const char *name, const char *constraint,
                           const char *modality, uint64_t timeout, shoal_entry *entry)
{
    struct route route = {0};
    int rc;

    if (!entry)
        return fail_null("the output");
    if (!(rc = object_enter(registry)) &&
        !(rc = query_set(&route.query, name, constraint, modality)) &&
        !(rc = route_open(&route, registry)))
        rc = route_resolve(&route, registry, timeout, entry);
    route_close(&route);
    return rc;
}
