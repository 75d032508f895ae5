/*
 * What every part of Shoal shares: results, timeouts and option structs.
 *
 * Calls return 0 or a negative shoal_status, and write their outputs, which come last, only on
 * success. Handles may be shared between threads unless their header says otherwise. A handle
 * inherited through fork() gives SHOAL_ERR_FORKED, and closing or releasing it does nothing.
 */
#ifndef SHOAL_CORE_H
#define SHOAL_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHOAL_VERSION_MAJOR 1
#define SHOAL_VERSION_MINOR 0
#define SHOAL_VERSION_PATCH 0

#ifdef __cplusplus
#define SHOAL_API extern "C" __attribute__((visibility("default")))
#else
#define SHOAL_API __attribute__((visibility("default")))
#endif

typedef enum shoal_status {
    SHOAL_OK = 0,

    /* Ordinary results: the call changed nothing and may be repeated. */
    SHOAL_FULL = -1,        /* no room, and the timeout was 0 */
    SHOAL_EMPTY = -2,       /* nothing to take, and the timeout was 0 */
    SHOAL_END = -3,         /* all work is done */
    SHOAL_DRAINED = -4,     /* no work to hand out, but some is not yet acknowledged */
    SHOAL_TIMED_OUT = -5,   /* shoal_last_error() names whom it waited for */
    SHOAL_INTERRUPTED = -6, /* a signal handler ran while the call slept */
    SHOAL_CANCELLED = -7,   /* the caller's own process called the wait off */

    /* Errors: shoal_last_error() has the object, the cause and the remedy. */
    SHOAL_ERR_INVALID = -20,   /* a bad argument */
    SHOAL_ERR_EXISTS = -21,    /* the name is taken */
    SHOAL_ERR_NOT_FOUND = -22, /* no such name, or the object has been deleted */
    SHOAL_ERR_STALE = -23,     /* a tensor or lease that the caller no longer has */
    SHOAL_ERR_FORKED = -24,    /* a handle that belongs to the parent process */
    SHOAL_ERR_NO_MEMORY = -25, /* the domain, its file system or the host is full */
    SHOAL_ERR_LIMIT = -26,     /* a stated limit was reached */
    SHOAL_ERR_BUSY = -27,      /* another live process has it */
    SHOAL_ERR_DENIED = -28,    /* it belongs to another user, or is not what it should be */
    SHOAL_ERR_VERSION = -29,   /* another layout or format version */
    SHOAL_ERR_PEER_DIED = -30, /* a process that the call depends on is gone */
    SHOAL_ERR_KIND = -31,      /* the wrong sort of object */
    SHOAL_ERR_SHAPE = -32,
    SHOAL_ERR_DTYPE = -33,
    SHOAL_ERR_MISMATCH = -34, /* arguments differ from those of the object or of other ranks */
    SHOAL_ERR_CORRUPT = -35,  /* stored data is damaged, or an invariant does not hold */
    SHOAL_ERR_SYSTEM = -36,   /* a system call failed */
    SHOAL_ERR_ABORTED = -37,  /* a peer has put the object out of use, and said why */
    SHOAL_ERR_DEADLINE = -38, /* a run's deadline passed before it was done */
    SHOAL_ERR_TORN = -39,     /* a step or a restore was cut short, and the store is half written */
} shoal_status;

/* Timeouts are nanoseconds. 0 tries once. */
#define SHOAL_FOREVER UINT64_MAX
#define SHOAL_MILLISECONDS(n) ((uint64_t)(n)*1000000U)
#define SHOAL_SECONDS(n) ((uint64_t)(n)*1000000000U)

/*
 * Option structs start with their own size, so that they can grow. NULL or a zeroed struct gives
 * the defaults. When joining an object, a zero field accepts whatever it was made with.
 *
 *     shoal_ring_open(domain, "events", SHOAL_OPTIONS(ring, .record_size = 8), &ring);
 */
#ifndef __cplusplus
#define SHOAL_OPTIONS(of, ...) \
    (&(const shoal_##of##_options){.size = sizeof(shoal_##of##_options), __VA_ARGS__})
#endif

typedef enum shoal_open_mode {
    SHOAL_CREATE_OR_JOIN = 0,
    SHOAL_CREATE, /* SHOAL_ERR_EXISTS if it is there */
    SHOAL_JOIN,   /* SHOAL_ERR_NOT_FOUND if it is not */
} shoal_open_mode;

typedef enum shoal_wait_mode {
    SHOAL_WAIT_ADAPTIVE = 0, /* spin while that pays, or else yield, then sleep */
    SHOAL_WAIT_SPIN,         /* for a core of one's own; signals do not interrupt it */
    SHOAL_WAIT_SLEEP,
} shoal_wait_mode;

/* The longest name of an object, in bytes. Any bytes but NUL are allowed. */
#define SHOAL_MAX_NAME 255

/*
 * The message of this thread's last error or timeout, on one line. It stays valid until the thread
 * next calls Shoal. The other ordinary results leave it as it was.
 */
SHOAL_API const char *shoal_last_error(void);

/* A few fixed words for a status, such as "timed out". */
SHOAL_API const char *shoal_status_name(int status);

/* The version of the library that is loaded, as "major.minor.patch". */
SHOAL_API const char *shoal_version(void);

#endif
