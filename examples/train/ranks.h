/*
 * Under `shoal run`, each rank looks after one trainer, and the ranks keep in step through a group
 * in the launcher's domain. Without a launcher there is one rank, which agrees with itself.
 *
 * The calls that return bool give false if a rank has died or the job is finished.
 */
#pragma once

#include "workers.h"

void ranks_open(const struct flags *flags);
void ranks_close(void);

/* Forms the group anew, waiting for the launcher to replace whoever is missing. */
bool ranks_meet(void);
void ranks_part(void);

/* Gives everyone rank 0's bytes. */
bool ranks_share(void *bytes, size_t size);

/* The most urgent of all ranks' states. A lost rank is a lost trainer. */
enum workers_state ranks_agree(enum workers_state state);

/* The mark lasts, so that a rank that is restarted at the very end waits for nobody. */
void ranks_mark_finished(void);
bool ranks_finished(void);
