/* The processes that an example starts. Each has its name in ps, and is killed when its parent
 * ends. */
#pragma once

#include <sys/types.h>

#define MAX_CHILDREN 256

struct child {
    char name[24];
    void (*run)(const struct child *child); /* it exits with 0 when this returns */
    const void *role;                       /* the caller's, as is the number */
    unsigned number;
    volatile pid_t pid; /* 0 once it has ended */
};

/* Starts a process with that description, and says so. */
__attribute__((format(printf, 2, 3))) void children_add(struct child child, const char *name, ...);

/* One that has ended, and its status as from waitpid(). NULL if there is none at the moment. */
struct child *children_reap(int *status);

/* Says that it has died, and starts it again. */
void child_replace(struct child *child, int status);

/* How many have that role and have not been reaped. */
unsigned children_running(const void *role);

/* Kills them all, and forgets them. Safe in a signal handler; in a child it does nothing. */
void children_stop(void);
