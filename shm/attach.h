/* Getting from a name to a mapped segment with the caller in it, and out again. */
#pragma once

#include "shm/domain.h"

/* From attach_once(): someone else is in the way. The message is set, in case time runs out. */
#define ATTACH_LATER 1
/* From attach_once(): a leftover was cleared away. */
#define ATTACH_AGAIN 2

/* Never waits. Unless it returns 0, nothing is left open. Keep fork() out meanwhile. */
int attach_once(shoal_domain *domain, const shoal_domain_options *options);

/* Gives up the caller's share in the name, and removes it if that was the last. No fork(). */
void attach_drop_name(shoal_domain *domain);

/* Lets go of the segment and the name; a peer that has not left is dead from here. No fork(). */
void attach_undo(shoal_domain *domain);
