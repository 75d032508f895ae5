/*
 * Scopes give the variables and tables that are opened in them a prefix, a mode and defaults.
 * They belong to the process; nothing here touches a domain.
 */
#ifndef SHOAL_SCOPE_H
#define SHOAL_SCOPE_H

#include <shoal/initializer.h>
#include <shoal/tensor.h>

#define SHOAL_MAX_SHARDS 1024

/* None makes more shards than the axis is long, or fewer than one. */
typedef enum shoal_partitioner_kind {
    SHOAL_PARTITION_DEFAULT = 0, /* the scope's, or else none */
    SHOAL_PARTITION_NONE,
    SHOAL_PARTITION_FIXED,     /* `shards` */
    SHOAL_PARTITION_AXIS_SIZE, /* as few as keep each within `bytes`; `shards` at most, if set */
    SHOAL_PARTITION_MIN_MAX,   /* one for every `bytes` (256 KiB) begun; `shards` (1) at most */
} shoal_partitioner_kind;

/*
 * Plain data, which cuts a variable along one axis.
 *
 *     .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 4}
 */
typedef struct shoal_partitioner {
    shoal_partitioner_kind kind;
    int axis;
    int shards;
    bool by_mod;    /* index i goes to shard i mod shards; otherwise each has a contiguous range */
    bool same_node; /* with local placement, shards otherwise go round the NUMA nodes */
    uint64_t bytes;
    uint64_t reserved[3];
} shoal_partitioner;

/*
 * Plain data: a copy is a saved scope, and one can be written out by hand. The defaults count only
 * where an object is created.
 */
typedef struct shoal_scope {
    size_t size;
    char name[SHOAL_MAX_NAME + 1]; /* such as "tower/layer_1"; empty at the root */
    shoal_open_mode mode;          /* for an object whose own is SHOAL_CREATE_OR_JOIN */
    shoal_dtype dtype;
    shoal_initializer initializer;
    shoal_partitioner partitioner;
} shoal_scope;

/* Nested scopes and the default names that they have used. It belongs to one thread at a time. */
typedef struct shoal_scope_stack shoal_scope_stack;

/* Once a scope reuses, nothing inside it can go back to SHOAL_CREATE. */
typedef enum shoal_reuse {
    SHOAL_REUSE_INHERIT = 0,
    SHOAL_REUSE,      /* SHOAL_JOIN */
    SHOAL_REUSE_AUTO, /* SHOAL_CREATE_OR_JOIN */
} shoal_reuse;

typedef struct shoal_scope_options {
    size_t size;
    /* The first of these three that is set says where to go. */
    const shoal_scope *saved; /* to that scope, with its mode and defaults, from anywhere */
    const char *name;         /* beneath the current scope */
    const char *default_name; /* the first of d, d_1, d_2... not yet entered beneath it */
    shoal_reuse reuse;
    /* Each that is 0 is inherited. */
    shoal_dtype dtype;
    shoal_initializer initializer;
    shoal_partitioner partitioner;
} shoal_scope_options;

/* A stack starts at the root, which has no name and the mode SHOAL_CREATE. */
SHOAL_API int shoal_scope_stack_create(shoal_scope_stack **stack);
SHOAL_API void shoal_scope_stack_close(shoal_scope_stack *stack);

/* The innermost scope, valid until it is left. Its mode and defaults may be changed in place. */
SHOAL_API shoal_scope *shoal_scope_current(shoal_scope_stack *stack);

SHOAL_API int shoal_scope_enter(shoal_scope_stack *stack, const shoal_scope_options *options,
                                shoal_scope **scope);

/* `scope` must be the innermost. The default names beneath it come free. */
SHOAL_API int shoal_scope_leave(shoal_scope_stack *stack, shoal_scope *scope);

#endif
