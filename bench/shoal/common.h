/* What Shoal's contenders share. They use the public interface and its blocking calls. */
#pragma once

#include <shoal/shoal.h>

#include "bench/work.h"

HOT_INLINE void check(int status)
{
    if (unlikely(status))
        bench_fail("%s: %s", shoal_status_name(status), shoal_last_error());
}

/* Each match has a SHOAL_DIR of its own, so one name serves all. */
static inline shoal_domain *open_domain(void)
{
    shoal_domain *domain;

    check(shoal_domain_open("bench", NULL, &domain));
    return domain;
}

/* What a rank sends on; it receives on the other's. */
static inline const char *name_from(int rank)
{
    return rank == 0 ? "ping" : "pong";
}

HOT_INLINE uint64_t *first_word(shoal_tensor tensor)
{
    uint64_t *data = shoal_tensor_data(tensor);

    if (unlikely(!data))
        bench_fail("%s", shoal_last_error());
    return data;
}

/* A new tensor whose first word is `number`. */
HOT_INLINE shoal_tensor wrap_number(shoal_domain *domain, int64_t bytes, uint64_t number)
{
    shoal_tensor tensor;

    check(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &bytes, NULL, &tensor));
    *first_word(tensor) = number;
    return tensor;
}

/* Reads the first word and releases the tensor. */
HOT_INLINE uint64_t unwrap_number(shoal_tensor tensor)
{
    uint64_t number = *first_word(tensor);

    check(shoal_tensor_release(tensor));
    return number;
}
