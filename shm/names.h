/* The directory of named objects. It knows names and kinds; what a body is, it leaves to others. */
#pragma once

#include "shm/domain.h"

enum name_phase {
    NAME_FREE,
    NAME_BUILDING,
    NAME_LIVE,
    NAME_DELETING
};

/* One life of one entry. */
struct name_id {
    uint32_t index;
    uint32_t generation;
};

/* From names_open(): the name was free and is now the caller's, to publish or to free. */
#define NAME_CLAIMED 1

static inline struct name_entry *name_entry(const shoal_domain *domain, uint32_t index)
{
    return (struct name_entry *)domain_at(domain, layout_names_offset()) + index;
}

/* Pairs with the release in new_entry(): entries below the count have pages. */
static inline uint32_t names_count(const shoal_domain *domain)
{
    return load_acquire(&domain->segment->names.count);
}

/* An entry's state is {generation:32, builder:30, phase:2}. */
static inline enum name_phase name_phase(uint64_t state)
{
    return (enum name_phase)(state & 3);
}

static inline uint32_t name_generation(uint64_t state)
{
    return (uint32_t)(state >> 32);
}

static inline uint64_t name_state(uint32_t generation, shoal_peer builder, enum name_phase phase)
{
    return (uint64_t)generation << 32 | (uint64_t)builder << 2 | phase;
}

/* Takes no lock, so the result counts only if the entry's generation is the same afterwards. */
const char *name_read(const struct name_entry *entry, char name[SHOAL_MAX_NAME + 1]);

/* Finds or claims a name, waiting up to `timeout` while another peer builds it. */
int names_open(shoal_domain *domain, const char *name, uint32_t kind, shoal_open_mode mode,
               uint64_t timeout, struct name_id *id);
void names_publish(shoal_domain *domain, struct name_id id, uint64_t body);

/* Makes the name available at once; the entry lasts until names_free(). False if another did. */
bool names_unpublish(shoal_domain *domain, struct name_id id);

/* Ends the life of an entry that is being deleted, or that the caller is building. Repeatable. */
void names_free(shoal_domain *domain, struct name_id id);

void names_recover(shoal_domain *domain, shoal_peer dead);
void names_check(shoal_domain *domain, struct checker *checker);
