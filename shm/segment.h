/* The segment as the kernel sees it: mapping it, and giving it pages. */
#pragma once

#include "shm/domain.h"

/* Sizes `domain->fd` and maps it. A capacity of 0 is replaced by the default. */
int segment_create(shoal_domain *domain, uint64_t capacity);
void segment_publish(shoal_domain *domain);

/* From segment_attach(): its creator has not got to the end. */
#define SEGMENT_UNFINISHED 1

/* Maps the segment in `domain->fd`, after checking that this build understands it. */
int segment_attach(shoal_domain *domain);
void segment_unmap(shoal_domain *domain);

/* Says where the pages that a range does not yet have are to lie. False if they will not. */
bool segment_place(shoal_domain *domain, uint64_t offset, uint64_t size, int place);

/* Makes a range safe to touch. A full file system is SHOAL_ERR_NO_MEMORY here, not SIGBUS later. */
int segment_reserve(shoal_domain *domain, uint64_t offset, uint64_t size);

/* The same for the first `size` bytes of the table at `offset`. Takes no lock. */
int segment_grow_table(shoal_domain *domain, struct table_extent *table, uint64_t offset,
                       uint64_t size);

/* The same for one huge page, which it tries to make one. Returns 1 if it did. */
int segment_reserve_huge(shoal_domain *domain, uint64_t offset, bool try_huge);

/* Fails if the host, the cgroup or the file system visibly cannot supply `size` more bytes. */
int segment_check_room(shoal_domain *domain, uint64_t size);

/* Fills this process's page tables for a reserved range. */
void segment_populate(shoal_domain *domain, uint64_t offset, uint64_t size);

/* Gives pages back. The range must be reserved again before it is touched. */
void segment_punch(shoal_domain *domain, uint64_t offset, uint64_t size);
