/* What each sleeping thread waits for, written down for observers. */
#pragma once

#include "shm/names.h"

#define NO_OBJECT ((struct name_id){UINT32_MAX, 0})

struct wait_cause {
    const char *what; /* a literal that follows "waiting for" */
    shoal_peer peer;  /* or 0 */
    struct name_id object;
    const void *key;
    size_t key_size;
};

/* A record's contents. */
struct sleep {
    uint64_t since;
    struct name_id object;
    shoal_peer peer;
    uint32_t key_size;
    char what[48];
    char key[48];
};

/* Returns the record to give to sleeper_leave(), or NULL if there was none to be had. */
struct sleeper *sleeper_enter(shoal_domain *domain, const struct wait_cause *cause, uint64_t since);
void sleeper_leave(struct sleeper *sleeper);

/* Whose thread sleeps in a record, or 0. The peer may be dead. */
shoal_peer sleeper_read(const shoal_domain *domain, uint32_t index, struct sleep *sleep);
