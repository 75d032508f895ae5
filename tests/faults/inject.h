/* Fails one chosen call of those that the library makes, and counts the memory that it has. */
#pragma once

#include "tests/support/support.h"

enum fault_kind {
    FAULT_HEAP,   /* malloc and its like */
    FAULT_DOMAIN, /* the domain is full */
    FAULT_SYSTEM, /* a system call */
    FAULT_KINDS,
};

struct fault {
    enum fault_kind kind;
    long point;   /* how many calls of the kind succeed first */
    bool lasting; /* what has run out stays so until injection is paused */
};

/* The call that was failed. */
struct strike {
    const char *call;
    int number; /* its errno */
};

/* Starts paused. Calls count, in every thread, only between the next two. */
void inject_plan(struct fault fault);
void inject_resume(void);
/* Returns what was struck since it resumed, or NULL. Nothing is struck again. */
const struct strike *inject_pause(void);

bool inject_has_struck(void);

/* Says on stderr what was struck, and from where. */
void inject_explain(void);

/* Blocks that have been allocated and not freed. */
size_t inject_live_blocks(void);
