/*
 * The variable store: named tensors that every process of a domain reads and writes in place.
 *
 * A variable lasts until it is deleted or the domain ends, whoever created it. Shoal does not order
 * the writes to it: processes share the work out, take turns, or race as in Hogwild. A writer that
 * is killed leaves its update partly applied.
 */
#ifndef SHOAL_STORE_H
#define SHOAL_STORE_H

#include <shoal/tensor.h>

#define SHOAL_SCALAR (-1)   /* as `ndim`, where 0 means that the shape is left out */
#define SHOAL_ANY_SIZE (-1) /* as a dimension, when joining */

typedef struct shoal_variable shoal_variable;

/*
 * Fills in a new variable, which starts as zeros. It returns 0, or a negative status that
 * shoal_variable_open() then returns without having created anything.
 */
typedef int shoal_initializer(const shoal_tensor_info *view, void *context);

/*
 *     SHOAL_OPTIONS(variable, .dtype = SHOAL_FLOAT32, .ndim = 2, .shape = {784, 256})
 */
typedef struct shoal_variable_options {
    size_t size;
    shoal_open_mode mode;
    shoal_dtype dtype; /* left out, it matches any, and a new variable is float32 */
    int ndim;          /* left out, it matches any; a shape is needed to create the variable */
    int64_t shape[SHOAL_MAX_DIMS];

    /* The rest counts only for the process that creates the variable. */
    const void *value; /* the initial contents; with no value and no initializer, zeros */
    size_t value_bytes;
    shoal_initializer *initializer;
    void *context; /* for the initializer */
    shoal_placement placement;
    bool not_saved; /* checkpoints leave it out */
} shoal_variable_options;

/*
 * Of the processes that race to create a variable, one initialises it, and the others wait for the
 * finished value, at most for the domain's timeout. If that one is killed, another starts afresh.
 * Joining with another dtype or shape is SHOAL_ERR_DTYPE or SHOAL_ERR_SHAPE.
 */
SHOAL_API int shoal_variable_open(shoal_domain *domain, const char *name,
                                  const shoal_variable_options *options, shoal_variable **variable);
SHOAL_API void shoal_variable_close(shoal_variable *variable);

/*
 * A writable view, valid until the handle is closed, even if the variable is deleted or restored
 * meanwhile. A forked child may go on using it for as long as the parent keeps the handle open.
 */
SHOAL_API int shoal_variable_view(shoal_variable *variable, shoal_tensor_info *view);

/* The same bytes as a tensor, to be released or sent like any other. It may outlive the handle. */
SHOAL_API int shoal_variable_tensor(shoal_variable *variable, shoal_tensor *tensor);

#endif
