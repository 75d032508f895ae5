/* atomic_queue's MPMC queue of numbers above 0, behind a C interface. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

size_t atomic_queue_bytes(void);
void atomic_queue_create(void *queue);
void atomic_queue_push(void *queue, uint64_t number);
uint64_t atomic_queue_pop(void *queue);
bool atomic_queue_try_push(void *queue, uint64_t number);
bool atomic_queue_try_pop(void *queue, uint64_t *number);

#ifdef __cplusplus
}
#endif
