/* Cases for anything that is a bounded FIFO queue. Its file supplies the calls and the scenes. */
#pragma once

#include "tests/crash/props.h"

#define QUEUE_NAME "queue"
#define QUEUE_CAPACITY 4
#define QUEUE_BURST 3
#define QUEUE_WIDE 40 /* bytes in the widest record */

/* The items of one call: records side by side, or tensors. */
struct cargo {
    size_t count; /* to move; afterwards, moved */
    size_t record_size;
    uint64_t records[QUEUE_BURST * QUEUE_WIDE / 8];
    shoal_tensor tensors[QUEUE_BURST];
};

/* Tries once. It need not set `count` when it fails. */
typedef int queue_call(void *handle, struct cargo *cargo);

struct queue_kind {
    void *(*open)(struct trial *trial); /* creates or joins */
    void (*close)(void *handle);
    queue_call *push, *pop; /* of one item */
    /*
     * Where an empty queue's memory can serve others: has them take all of it, which they must get
     * if nobody else is at work, and has them leave again. May be NULL.
     */
    void (*sublet)(struct trial *trial, void *handle, bool alone);
    void (*evict)(void *handle);
    size_t record_size; /* 0 for tensors */
    bool one_at_each_end;
};

struct queue_move {
    enum {
        QUEUE_PUSH,
        QUEUE_POP
    } way;
    queue_call *call; /* in place of the kind's */
    size_t count;     /* 1 by default */
};

/* What the survivor does while the victim is stopped or lies dead. */
enum queue_work {
    LAP_AND_FILL,  /* goes round twice, and leaves every cell with a new item */
    LAP_AND_DRAIN, /* the same, and leaves it empty */
    NUDGE,         /* pushes one and pops one */
};

struct queue_scene {
    const char *name;
    struct queue_move victim;
    uint32_t passed; /* items that have gone through before */
    uint32_t queued;
    enum queue_work work;
    bool cold; /* the call is the first on its handle */
    enum crash_company company;
    struct queue_move companion;
};

/* Adds a case called PREFIX/NAME for each scene. Both must last. */
void queue_add_cases(const char *prefix, const struct queue_kind *kind,
                     const struct queue_scene *scenes, size_t count);

const struct queue_kind *queue_kind_of(const struct trial *trial);
