/*
 * An item is a word, {check:20, seat:7, serial:37}, that no other item of the run has. Its payload
 * is computed from that word, so whoever meets it can test every byte.
 */
#pragma once

#include "tests/soak/soak.h"

#define SERIAL_BITS 37

uint64_t item_make(uint32_t seat, uint64_t serial);
uint64_t item_mint(void);

static inline uint64_t item_serial(uint64_t item)
{
    return item & ((UINT64_C(1) << SERIAL_BITS) - 1);
}

static inline uint32_t item_seat(uint64_t item)
{
    return (uint32_t)(item >> SERIAL_BITS) & 127;
}

/* Payloads have at least 8 bytes. Past 1 KiB only samples are written, to keep kills in Shoal. */
void payload_write(void *payload, size_t bytes, uint64_t item);
/* The item that it carries, or 0. Damage is a finding. */
uint64_t payload_read(const void *payload, size_t bytes, const char *where);

/* Mostly small; now and then more than 2 MiB. */
size_t item_tensor_bytes(uint64_t item);
int item_to_tensor(uint64_t item, shoal_tensor *tensor);
uint64_t item_from_tensor(shoal_tensor tensor, const char *where);

/*
 * The pocket has the tensors that a worker keeps for a while, across settlements too. Each is
 * checked again when it is pushed out. pocket_keep() may also release the tensor at once.
 */
void pocket_keep(shoal_tensor tensor, uint64_t item);
bool pocket_pick(shoal_tensor *tensor, uint64_t *item);
void pocket_empty(void);

/* A tensor to send. Sometimes the pocket keeps a second hold on it. */
int item_to_shared_tensor(uint64_t item, shoal_tensor *tensor);

/* Compares the domain's live tensors with what is in the pockets. */
void pockets_audit(void);
