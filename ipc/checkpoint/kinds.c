#include "ipc/checkpoint/kinds.h"

/* Objects are overwritten in this order, so that a queue is wound back after the data. */
const struct saved_kind *const saved_kinds[] = {&saved_variable, &saved_table, &saved_workqueue,
                                                NULL};
