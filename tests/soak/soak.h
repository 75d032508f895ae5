/*
 * The soak test. A supervisor keeps a worker process in each seat, and workers run activities until
 * they are killed. They write what they are about to do, and what they did, into a ledger that lies
 * outside the domain. Time passes in rounds: at the end of each the survivors stand still, and the
 * supervisor empties every container and settles the ledger, so no excuse outlives its round.
 *
 * To add an activity, write a file that defines a struct activity, and list it in activities.c.
 */
#pragma once

#include "shm/base/clock.h"
#include "shm/base/hash.h"
#include "tests/support/support.h"

#define MAX_WORKERS 64
#define MAX_ACTIVITIES 32
#define POCKET_SIZE 8
#define DOMAIN_NAME "soak"
#define DOMAIN_CAPACITY (512 * MiB)

/* An activity keeps its handles in static variables. Any hook but `step` may be NULL. */
struct activity {
    const char *name;
    unsigned weight;
    /* Once, before any worker starts: registers flows, and gets shared_memory() for its books. */
    void (*setup)(void);
    /* A few calls, with short timeouts. True if they achieved something. */
    bool (*step)(void);
    /* Closes every handle: before a settlement, after an audit, and before leaving the domain. */
    void (*rest)(void);
    /* In the supervisor, while all workers rest: checks the books, and leaves no tensor queued. */
    void (*audit)(void);
    /* At the very end: deletes its objects. */
    void (*remove)(void);
};

extern const struct activity *const activities[];
extern const size_t activity_count;

enum finding {
    LOST,
    DUPLICATED,
    CORRUPTED,
    LEAKED, /* bytes */
    ERRORS, /* crashes, unexpected results and broken invariants */
    STALLS,
    FINDING_COUNT,
};

/* Ways for workers to misbehave on purpose, which show that each finding can be made. */
enum sabotage {
    SABOTAGE_NONE,
    SABOTAGE_LOSE_ITEM,
    SABOTAGE_LOSE_WORK,
    SABOTAGE_REPEAT_ITEM,
    SABOTAGE_REPEAT_WORK,
    SABOTAGE_CORRUPT,
    SABOTAGE_LEAK_TENSOR,
    SABOTAGE_LEAK_OBJECT,
    SABOTAGE_CRASH,
    SABOTAGE_HANG,
    SABOTAGE_COUNT,
};

/* Written by the seat's worker alone, and read by the supervisor when that is dead or at rest. */
struct seat {
    alignas(LINE_PAIR) _Atomic bool in_call;
    _Atomic bool resting;
    _Atomic uint32_t activity;
    _Atomic uint64_t serial;
    _Atomic uint64_t pocket[POCKET_SIZE]; /* the items whose tensors it holds */
    _Atomic uint64_t progress[MAX_ACTIVITIES];
};

struct ledger {
    uint64_t seed;
    uint32_t workers; /* the supervisor has the seat after theirs */
    enum sabotage sabotage;
    uint64_t lasting_bytes; /* of the tensors and variables that audits leave in place */
    _Atomic uint64_t round;
    _Atomic uint64_t deaths; /* that the supervisor has seen */
    _Atomic bool settling;
    _Atomic uint64_t findings[FINDING_COUNT];
    struct seat seats[MAX_WORKERS + 1];
};

extern struct ledger *ledger;

/* This process. */
extern struct self {
    shoal_domain *domain;
    struct seat *seat;
    uint32_t index;
    uint64_t random;
} self;

void ledger_create(uint64_t seed, uint32_t workers, enum sabotage sabotage);
void ledger_sit(uint32_t index, uint64_t life);
bool ledger_is_clean(void);

/* Counts a finding, and prints the first few. */
PRINTF(3, 4) void found(enum finding finding, uint64_t amount, const char *format, ...);

static inline uint64_t draw(uint64_t bound)
{
    return random_below(&self.random, bound);
}

static inline bool one_in(uint64_t n)
{
    return !draw(n);
}

/* Mostly 0; always 0 in the supervisor. */
uint64_t draw_timeout(void);

/* True now and then, in a worker of a run that asked for it. */
bool sabotaged(enum sabotage how);

/* Makes a call and gives its status. A failure outside `allowed` is a finding. */
#define CALL(call, allowed) call_end((call_begin(), (call)), allowed, #call)
#define CALL_VOID(call) call_end((call_begin(), (call), 0), 0, #call)
#define MAY(status) (UINT64_C(1) << -(status))
#define MAY_WAIT (MAY(SHOAL_TIMED_OUT) | MAY(SHOAL_INTERRUPTED))
#define MAY_ALLOCATE (MAY(SHOAL_ERR_NO_MEMORY) | MAY(SHOAL_INTERRUPTED))

static inline void call_begin(void)
{
    store_relaxed(&self.seat->in_call, true);
}

int call_end(int status, uint64_t allowed, const char *call);

/* Deletes an object that may not exist. True if it did. */
bool delete_object(const char *name);
void check_invariants(void);

/* worker.c */
_Noreturn void worker_run(uint32_t index, uint64_t life);
void worker_rejoin(void);
void activities_rest(void);
