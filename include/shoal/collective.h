/*
 * Collectives among a group of ranks. Every rank makes the same calls in the same order, and none
 * returns from one before all have entered it. One thread at a time may use a handle.
 *
 * Buffers are plain pointers, and counts are in elements. If every rank's buffers lie in the
 * domain's tensors, a large message is read where it is; otherwise it passes through the group in
 * chunks. Either way a buffer is written only by the rank that passed it. The one exception, and
 * the fastest all-reduce, is shoal_group_allreduce_tensor().
 *
 * What can go wrong:
 *
 *   SHOAL_TIMED_OUT, SHOAL_INTERRUPTED
 *       The call is unfinished. Repeat it with the same arguments and untouched buffers, and it
 *       continues; only the timeout may differ. Or give up: close the group and free the buffers.
 *   SHOAL_ERR_MISMATCH
 *       The ranks disagree on the operation, count, dtype, reduction or root, or another rank's
 *       arguments were refused. All are told, no buffer has changed, and the group stays usable.
 *   SHOAL_ERR_PEER_DIED
 *       A rank has died or closed the group. The output may be partly written, and other ranks may
 *       have completed this call. Close the group and open it again.
 */
#ifndef SHOAL_COLLECTIVE_H
#define SHOAL_COLLECTIVE_H

#include <shoal/tensor.h>

#define SHOAL_MAX_RANKS 256
#define SHOAL_MAX_LOCALITY 1024

typedef struct shoal_group shoal_group;

/*
 * Reductions take float16, bfloat16, float32, float64, the signed integers and uint8. They combine
 * the ranks of each NUMA node in rank order, and then the nodes in the order of their lowest ranks,
 * so every rank and every rerun gets the same bits. Half precision accumulates in float32 and is
 * rounded once. A NaN wins every reduction, and loses its sign and payload.
 */
typedef enum shoal_reduction {
    SHOAL_SUM = 1, /* integers wrap */
    SHOAL_PRODUCT, /* integers wrap */
    SHOAL_MIN,
    SHOAL_MAX,
    SHOAL_MEAN, /* the sum divided by the ranks; for integers, exact and rounded towards zero */
    /* Of integers only. */
    SHOAL_BIT_AND,
    SHOAL_BIT_OR,
    SHOAL_BIT_XOR,
} shoal_reduction;

typedef struct shoal_group_options {
    size_t size;
    shoal_wait_mode wait; /* of this handle */
    /*
     * Ranks that give the same number, from 1 to SHOAL_MAX_LOCALITY, count as one NUMA node. By
     * default a rank belongs to the node to which the opening thread is pinned, and all ranks that
     * are not pinned to one node count as one.
     */
    uint32_t locality;
} shoal_group_options;

typedef struct shoal_group_info {
    size_t size; /* set by the caller */
    int rank;
    int ranks;
    int lost_rank;      /* the first to die or leave, as far as is known; otherwise -1 */
    bool lost_by_death; /* it did not close the group */
} shoal_group_info;

/*
 * Takes place `rank` among `size` ranks. It does not wait for the others: the first collective
 * does. A place that a live process has is SHOAL_ERR_BUSY, and another size SHOAL_ERR_MISMATCH.
 *
 * A group ends when any of its ranks dies or closes it. Opening the name then starts a new group,
 * of any size, which the survivors join by closing their old handles and opening it too.
 */
SHOAL_API int shoal_group_open(shoal_domain *domain, const char *name, int rank, int size,
                               const shoal_group_options *options, shoal_group **group);

/* The other ranks can still finish the calls that this one has finished. NULL is ignored. */
SHOAL_API void shoal_group_close(shoal_group *group);

SHOAL_API int shoal_group_describe(shoal_group *group, shoal_group_info *info);

SHOAL_API int shoal_group_barrier(shoal_group *group, uint64_t timeout);

/* Copies the root's `buffer` into everyone else's. */
SHOAL_API int shoal_group_broadcast(shoal_group *group, void *buffer, size_t count,
                                    shoal_dtype dtype, int root, uint64_t timeout);

/*
 * In the calls below a block is `count` elements, and a buffer of several has one for each rank.
 * A buffer that only the root uses is ignored on the others. To work in place, pass the same
 * pointer twice or, where only one of the buffers has several blocks, the caller's own block of it
 * as the other. Any other overlap is refused.
 */

/* One block in, and one out: for everyone, or for the root. */
SHOAL_API int shoal_group_allreduce(shoal_group *group, const void *input, size_t count,
                                    shoal_dtype dtype, shoal_reduction reduction, uint64_t timeout,
                                    void *output);
SHOAL_API int shoal_group_reduce(shoal_group *group, const void *input, size_t count,
                                 shoal_dtype dtype, shoal_reduction reduction, int root,
                                 uint64_t timeout, void *output);

/*
 * All-reduces a whole tensor in place, with the same result. If all ranks use this call, each
 * writes its part of the result straight into the others' tensors, which it holds meanwhile. So
 * after SHOAL_ERR_PEER_DIED, or giving up, a slow rank may still write to the tensor: release it,
 * which is safe, and do not use it again.
 */
SHOAL_API int shoal_group_allreduce_tensor(shoal_group *group, shoal_tensor tensor,
                                           shoal_reduction reduction, uint64_t timeout);

/* Several blocks in; rank r gets the reduction of everyone's block r. */
SHOAL_API int shoal_group_reduce_scatter(shoal_group *group, const void *input, size_t count,
                                         shoal_dtype dtype, shoal_reduction reduction,
                                         uint64_t timeout, void *output);

/* One block in; block r of the output, everyone's or the root's, is rank r's. */
SHOAL_API int shoal_group_allgather(shoal_group *group, const void *input, size_t count,
                                    shoal_dtype dtype, uint64_t timeout, void *output);
SHOAL_API int shoal_group_gather(shoal_group *group, const void *input, size_t count,
                                 shoal_dtype dtype, int root, uint64_t timeout, void *output);

/* Several blocks in at the root; rank r gets block r. */
SHOAL_API int shoal_group_scatter(shoal_group *group, const void *input, size_t count,
                                  shoal_dtype dtype, int root, uint64_t timeout, void *output);

/* Several blocks in and out; block r of rank s's input becomes block s of rank r's output. */
SHOAL_API int shoal_group_alltoall(shoal_group *group, const void *input, size_t count,
                                   shoal_dtype dtype, uint64_t timeout, void *output);

#endif
