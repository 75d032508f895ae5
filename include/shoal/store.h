/*
 * The variable store: named tensors that every process of a domain reads and writes in place.
 *
 * A variable lasts until shoal_domain_delete() or the end of the domain, whoever created it. Unless
 * its optimizer is atomic, Shoal does not order the writes to it: processes share the work out,
 * take turns, or race as in Hogwild. A writer that is killed leaves its update partly applied.
 */
#ifndef SHOAL_STORE_H
#define SHOAL_STORE_H

#include <shoal/optimizer.h>
#include <shoal/scope.h>

#define SHOAL_SCALAR (-1)   /* as `ndim`, where 0 means that the shape is left out */
#define SHOAL_ANY_SIZE (-1) /* as a dimension, when joining */

typedef struct shoal_variable shoal_variable;

/* Along `axis`, index i of the view is index first + i * stride of the whole variable. */
typedef struct shoal_shard {
    size_t size; /* set by the caller */
    shoal_tensor_info view;
    int index;
    int axis;
    int64_t first;
    int64_t stride;
} shoal_shard;

/*
 * Fills in one shard of a new variable, which starts as zeros. One that is not partitioned is a
 * single shard. It returns 0, or a negative status that shoal_variable_open() then returns without
 * having created anything.
 */
typedef int shoal_variable_filler(const shoal_shard *shard, void *context);

/*
 *     SHOAL_OPTIONS(variable, .ndim = 2, .shape = {784, 256}, .optimizer = {.kind = SHOAL_ADAM})
 */
typedef struct shoal_variable_options {
    size_t size;
    shoal_open_mode mode;
    const shoal_scope *scope;
    /* How long this handle waits for a live creator, or for its turn; by default, for ever. */
    uint64_t timeout;

    /* When joining, each of these matches anything if it is left out. */
    shoal_dtype dtype; /* the scope's, or float32 */
    int ndim;          /* a shape is needed to create the variable */
    int64_t shape[SHOAL_MAX_DIMS];
    shoal_partitioner partitioner;
    shoal_optimizer optimizer;

    /* The rest counts only for the process that creates the variable. Give one of the first three.
     */
    shoal_initializer initializer;
    /* The whole contents. With SHOAL_INIT_CONSTANT it may be short, and its last element repeats.
     */
    const void *value;
    size_t value_bytes;
    shoal_variable_filler *fill;
    void *context; /* for `fill` */
    shoal_placement placement;
    bool not_saved;     /* checkpoints leave it out */
    bool not_trainable; /* a mark for whoever lists the variables; it can have no optimizer */
} shoal_variable_options;

/*
 * Of the processes that race to create a variable, one initialises it, and the others wait for the
 * finished value. If that one is killed, another starts afresh. Joining with another dtype or shape
 * is SHOAL_ERR_DTYPE or SHOAL_ERR_SHAPE, and with other shards or another optimizer
 * SHOAL_ERR_MISMATCH. Shard i of a partitioned variable can be opened alone as NAME/part_i.
 */
SHOAL_API int shoal_variable_open(shoal_domain *domain, const char *name,
                                  const shoal_variable_options *options, shoal_variable **variable);
SHOAL_API void shoal_variable_close(shoal_variable *variable);

typedef struct shoal_variable_info {
    size_t size; /* set by the caller */
    char name[SHOAL_MAX_NAME + 1];
    shoal_dtype dtype;
    int ndim;
    int64_t shape[SHOAL_MAX_DIMS];
    uint64_t elements;
    int shards;                    /* 1 if it is not partitioned */
    shoal_partitioner partitioner; /* a fixed one that gives these shards, or none */
    shoal_optimizer optimizer;     /* with its defaults filled in, and its present learning rate */
    const char *slots[4];          /* the names of the optimizer's slots, then NULL */
    uint64_t updates;              /* by the optimizer */
    uint64_t version;              /* the last that was published, or 0 */
    bool trainable;
    bool saved;
} shoal_variable_info;

SHOAL_API int shoal_variable_describe(shoal_variable *variable, shoal_variable_info *info);

/* Visits the variables beneath the scope of this name, or all if it is NULL, in no order. */
SHOAL_API int shoal_variable_list(shoal_domain *domain, const char *scope,
                                  void (*visit)(const shoal_variable_info *info, void *context),
                                  void *context);

/*
 * A writable view, valid until the handle is closed, even if the variable is deleted or restored
 * meanwhile. A forked child may go on using it for as long as the parent keeps the handle open.
 * A variable of several shards has no one view, and gives SHOAL_ERR_MISMATCH.
 */
SHOAL_API int shoal_variable_view(shoal_variable *variable, shoal_tensor_info *view);
SHOAL_API int shoal_variable_shard(shoal_variable *variable, int index, shoal_shard *shard);

/* The view's bytes as a tensor, to be released or sent like any other. It may outlive the handle.
 */
SHOAL_API int shoal_variable_tensor(shoal_variable *variable, shoal_tensor *tensor);

/* Copy `count` elements from the `first`, in the row-major order of the whole, whatever the shards.
 */
SHOAL_API int shoal_variable_read(shoal_variable *variable, uint64_t first, uint64_t count,
                                  void *elements);
SHOAL_API int shoal_variable_write(shoal_variable *variable, uint64_t first, uint64_t count,
                                   const void *elements);

/*
 * Rows are the slices along the first dimension, in the variable's dtype. An id out of range fails
 * the call before it changes anything. Of a repeated id, scatter keeps the last row.
 */
SHOAL_API int shoal_variable_gather(shoal_variable *variable, const int64_t *ids, size_t count,
                                    void *rows);
SHOAL_API int shoal_variable_scatter(shoal_variable *variable, const int64_t *ids, size_t count,
                                     const void *rows);

/* This and the optimizers take float32, and work on variables of float32, float16 or bfloat16. */
SHOAL_API int shoal_variable_scatter_add(shoal_variable *variable, const int64_t *ids, size_t count,
                                         const float *rows);

/*
 * One update by the variable's optimizer, from a gradient of all its `elements`, or of `count`
 * rows, of which those with the same id are summed first. `step` is the job's step, from 1; with 0
 * it is the number of this update.
 */
SHOAL_API int shoal_variable_apply(shoal_variable *variable, const float *gradient,
                                   uint64_t elements, uint64_t step);
SHOAL_API int shoal_variable_apply_rows(shoal_variable *variable, const int64_t *ids, size_t count,
                                        const float *gradients, uint64_t step);

/* For every process, from its next update on. Here 0 means zero. */
SHOAL_API int shoal_variable_set_learning_rate(shoal_variable *variable, double learning_rate);

/* Another handle, to be closed, that views, reads and writes one of the optimizer's slots. */
SHOAL_API int shoal_variable_slot(shoal_variable *variable, const char *name,
                                  shoal_variable **slot);

/*
 * Copies the whole variable into a new version, and numbers it from 1; `version` may be NULL. The
 * copy takes turns with atomic updates. Other writes must be over, as after a barrier.
 */
SHOAL_API int shoal_variable_publish(shoal_variable *variable, uint64_t *version);

/*
 * The newest version, once there is one later than `after`, as a tensor that never changes and that
 * the caller only reads and then releases. It takes no lock and copies nothing. With a timeout of
 * 0 and nothing newer, the result is SHOAL_EMPTY.
 */
SHOAL_API int shoal_variable_latest(shoal_variable *variable, uint64_t after, uint64_t timeout,
                                    shoal_tensor *tensor, uint64_t *version);

#endif
