/* Which server a request goes to. */
#pragma once

#include "ipc/registry/registry.h"

struct query {
    struct title title;
    char constraint[SHOAL_MAX_CONSTRAINT + 1]; /* empty: exactly the title's version */
    char modality[SHOAL_MAX_MODALITY + 1];     /* empty: any */
    shoal_entry_id entry;                      /* 0: any */
};

/*
 * The servers of the highest version that answers a query, as of the table's last change. Threads
 * read the list while one rewrites it, which is safe because every id that it ever had answers the
 * query, and each is tested for life.
 */
struct route {
    struct query query;
    _Atomic uint64_t changes; /* the table's count, + 1, when the list was made */
    _Atomic uint32_t count;
    _Atomic shoal_entry_id *ids;
    shoal_entry_id *scratch;
    pthread_mutex_t mutex; /* of the one who rewrites it */
};

int query_set(struct query *query, const char *name, const char *constraint, const char *modality);

/* Set the query in a zeroed route first. Closing a zeroed route does nothing. */
int route_open(struct route *route, const shoal_registry *registry);
void route_close(struct route *route);

/*
 * The least loaded, with the head of its card; `turn` breaks ties. False if there is none. It makes
 * no system call, so the server may be dead and not yet recovered.
 */
bool route_choose(struct route *route, const shoal_registry *registry, uint64_t turn,
                  struct sighted_entry *chosen);

/* The same for a server that the kernel shows alive, waiting for one if need be. */
int route_resolve(struct route *route, const shoal_registry *registry, uint64_t timeout,
                  shoal_entry *entry);

/* Says that nothing answers the query, and which versions there are. */
COLD int route_refuse(const struct route *route, const shoal_registry *registry);
