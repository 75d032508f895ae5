/* The file by which a domain is found. */
#pragma once

#include "shm/domain.h"

enum namefile_lock {
    NAMEFILE_BUSY, /* someone else has it exclusively, or it was replaced just now */
    NAMEFILE_SHARED,
    NAMEFILE_EXCLUSIVE,
};

/* Checks the name, and sets domain->name, path and file_backed. */
int namefile_locate(shoal_domain *domain, const char *name, bool may_create);

/* Returns a descriptor or a status. Refuses what another user could have put there. */
int namefile_open(const shoal_domain *domain, bool create);

/* Takes the strongest lock to be had. Returns an enum namefile_lock or a status. */
int namefile_lock(const shoal_domain *domain, int fd);
bool namefile_in_use(int fd);
void namefile_close(int fd);

/* Under the exclusive lock: removes a file that leads nowhere, unless it is not Shoal's. */
int namefile_discard(const shoal_domain *domain, int fd);

COLD int namefile_absent(const char *name);

/*
 * Returns a lockless descriptor of the segment that the file leads to, or -1 and errno. Only ESRCH
 * means that it leads nowhere.
 */
int namefile_reach(const shoal_domain *domain, int fd);

/* Lists the caller, or under the exclusive lock all peers, and keeps a shared lock from now on. */
int namefile_enlist(shoal_domain *domain, int fd, enum namefile_lock lock);

/* For the last peer, once it has dropped that lock: removes the file, unless a joiner has it. */
void namefile_remove(const shoal_domain *domain);

/* Puts a plain name's file back if someone has deleted it. */
void namefile_republish(shoal_domain *domain);

/* shoal_domain_remove(), for a name that has been located. An observer only looks. */
int namefile_remove_dead(const shoal_domain *domain, uint64_t *bytes);

/* Removes the files of plain names that no living job has. */
void namefile_sweep(const shoal_domain *domain);
