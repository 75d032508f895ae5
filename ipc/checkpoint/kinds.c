#include "ipc/checkpoint/kinds.h"

/* Objects are overwritten in this order: work is handed out again only once the data is back. */
const struct saved_kind *const saved_kinds[] = {&saved_variable, &saved_workqueue, NULL};
