/*
 * Kills or stops a process at each instruction of an operation, and has a survivor judge the rest.
 *
 * Every file in cases/ is part of the suite. It lists its cases like this:
 *
 *     CRASH_CASES
 *     {
 *         crash_add(&(struct crash_case){.set_up = create, .victim = {join, push, leave},
 *                                        .meanwhile = lap, .verdict = drain, .clean_up = delete},
 *                   "ring/push");
 *     }
 *
 * A name starts with that of its file. One trial runs in fresh processes and a fresh domain:
 *
 *     survivor    set_up           stage             meanwhile              verdict  clean_up
 *     victim              prepare         oper... (killed, or) ...ate  finish
 *
 * Each hook may be NULL but `operate` and `verdict`. Hooks keep their handles in static variables,
 * of which each process has its own, and fail by the assertions of support.h.
 *
 * Around them the harness checks that nothing hangs, that the invariants hold at the point, before
 * recovery and after it, that the verdict leaves no tensor, and that after `clean_up` the domain is
 * as empty as it began and leaves no file.
 */
#pragma once

#include "shm/base/clock.h"
#include "tests/support/support.h"

enum crash_mode {
    CRASH_KILL,      /* recovery follows at once, and `meanwhile` is left out */
    CRASH_KILL_LATE, /* `meanwhile` runs before anyone is asked to recover */
    CRASH_STOP,      /* `meanwhile` runs, then the victim goes on, and is alive at the verdict */
    CRASH_MODES,
};

enum crash_role {
    SURVIVOR,
    VICTIM,
    COMPANION,
    CRASH_ROLES,
};

#define CRASH_NOTES_SIZE (16 * KiB)

struct trial {
    enum crash_role role; /* of the one who runs the hook */
    enum crash_mode mode;
    shoal_domain *domain; /* that one's handle */
    const char *domain_name;
    const void *variant; /* the case's */
    void *notes;         /* zeroed, and shared by all; `operate` should keep out of it */
    pid_t victim;        /* for the survivor, from `stage` on */
};

typedef void crash_hook(struct trial *trial);

struct crash_script {
    crash_hook *prepare;
    crash_hook *operate; /* the call under test, and as little else as can be */
    crash_hook *finish;  /* only if it lives: notes the result, and lets go of every tensor */
};

/* A second traced party. The sweep is repeated for each state that its operation passes through. */
enum crash_company {
    COMPANY_NONE,
    COMPANY_PAUSED, /* another peer, which goes on after the victim */
    COMPANY_THREAD, /* a thread of the victim, which shares its fate */
    COMPANY_DEAD,   /* another peer, killed before the victim starts and not yet recovered */
};

/* Who has the domain open before `prepare`. A survivor that has not opens it by the verdict. */
enum crash_start {
    START_ALL_JOINED,
    START_SURVIVOR_JOINED,
    START_NO_DOMAIN,
};

struct crash_case {
    crash_hook *set_up;
    struct crash_script victim;
    crash_hook *stage;
    crash_hook *meanwhile;
    /*
     * Takes out whatever is left, and returns how much of the operation happened: 0 or 1, or a
     * number of items. From one kill point to the next that must never fall, and it must rise once.
     */
    int (*verdict)(struct trial *trial);
    crash_hook *clean_up; /* closes and deletes the objects */
    bool no_outcome;      /* the operation leaves nothing to tell by, and the number is ignored */

    const void *variant;
    enum crash_company company;
    struct crash_script companion;
    enum crash_start start;
    bool file_backed;
    uint64_t timeout;     /* of everyone's domain handle; CRASH_TIMEOUT by default */
    uint64_t warm_bytes;  /* the same; the library's default by default */
    uint32_t most_points; /* for each mode, even in a full run, if its trials are slow */
    bool broken;          /* tests the harness: trials must fail, except before and after it */
};

/* Nobody runs beside the one who waits, so a wait that is not over by then never would be. */
#define CRASH_TIMEOUT (2 * MILLISECOND)

/* Copies the case. */
PRINTF(2, 3) void crash_add(const struct crash_case *subject, const char *name_format, ...);

#define CRASH_CASES __attribute__((constructor)) static void add_cases(void)

/* Opens the trial's domain as the harness would, into trial->domain. */
int crash_open(struct trial *trial, shoal_open_mode mode);

/*
 * For a call in `meanwhile` that needs a lock. True if it succeeded. The only other result allowed
 * is a timeout that names a stopped victim.
 */
bool crash_got_lock(const struct trial *trial, int status);

/*
 * Starts one more peer, with a trial of its own, and returns when it has run `arrive`. Dismissing
 * it has it run `leave`, which may be NULL, and exit without closing anything.
 */
struct guest {
    pid_t pid;
    turn_t *turn;
};
struct guest crash_invite(const struct trial *trial, crash_hook *arrive, crash_hook *leave);
void crash_dismiss(struct guest guest);
