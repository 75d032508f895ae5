/*
 * What a job is doing, as `shoal stat` and `shoal top` show it. These calls are for observers too
 * (see shoal_domain_options.observe). They take no lock and write nothing, so figures are each from
 * a slightly different moment. What a visitor is given lasts until it returns.
 *
 * An open observer is no peer, but its mapping keeps the memory of a job that has ended. One that
 * watches for long should open the domain anew for each look.
 */
#ifndef SHOAL_OBSERVE_H
#define SHOAL_OBSERVE_H

#include <shoal/domain.h>

/* A thread that sleeps in a call. One that spins, as with SHOAL_WAIT_SPIN, is not seen. */
typedef struct shoal_wait_info {
    const struct shoal_wait_info *next;
    const char *what; /* words that follow "waiting for", as in the message of a timeout */
    const char *kind; /* of the object that it waits on; "" if there is none */
    const char *name;
    const void *key; /* in a rendezvous, the first 48 bytes of the key; or NULL */
    size_t key_size;
    shoal_peer peer;    /* whom it waits for; 0 if anyone could end the wait */
    uint64_t waited_ns; /* calls that time out and are at once repeated count as one */
} shoal_wait_info;

typedef struct shoal_peer_info {
    size_t size; /* set by the library */
    shoal_peer peer;
    int32_t pid;
    const char *command; /* the name of the thread that opened the domain */
    bool alive;          /* false until a death has been recovered, after which it is not listed */
    bool visible;        /* /proc/PID is this process, and not one of another PID namespace */
    bool takes_steps;
    bool in_step;
    uint64_t step; /* that it is in, or has ended last */
    /* Tensors that it holds and no object does. One that several peers hold counts for each. */
    uint64_t held_tensors;
    uint64_t held_bytes;
    /* Its share of used_bytes: what it allocated, whoever has that now, and what it keeps warm. */
    uint64_t allocated_bytes;
    const shoal_wait_info *waits; /* a list */
} shoal_peer_info;

SHOAL_API int shoal_domain_list_peers(shoal_domain *domain,
                                      void (*visit)(const shoal_peer_info *peer, void *context),
                                      void *context);

typedef enum shoal_figure_type {
    SHOAL_FIGURE_LEVEL = 1, /* a number that may rise and fall */
    SHOAL_FIGURE_TOTAL,     /* a count so far, of which two looks give a rate */
    SHOAL_FIGURE_BYTES,
    SHOAL_FIGURE_NANOSECONDS,
    SHOAL_FIGURE_PEER,
    SHOAL_FIGURE_TEXT,
} shoal_figure_type;

/* docs/command.md lists them. One that does not apply is left out, and releases may add more. */
typedef struct shoal_figure {
    const struct shoal_figure *next;
    const char *name;
    shoal_figure_type type;
    uint64_t value;
    const char *text; /* NULL unless that is its type */
} shoal_figure;

/*
 * An object, or a part of the one before it, such as a channel of a rendezvous. The domain's steps
 * and its checkpoints are each described as an object whose name is "".
 */
typedef struct shoal_object_info {
    size_t size; /* set by the library */
    const char *kind;
    const char *name;
    const void *part; /* any bytes; NULL for the object itself */
    size_t part_size;
    uint64_t id;                 /* the same in two looks if their totals can be compared */
    uint64_t bytes;              /* its own memory and that of the tensors in it; 0 for a part */
    const shoal_figure *figures; /* a list, the most telling first */
} shoal_object_info;

/* Takes time in proportion to the capacities of rings and channels. */
SHOAL_API int shoal_domain_list_objects(shoal_domain *domain,
                                        void (*visit)(const shoal_object_info *object,
                                                      void *context),
                                        void *context);

#endif
