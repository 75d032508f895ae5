/* The invariant checker. */
#pragma once

#include "shm/base/hash.h"
#include "shm/domain.h"

struct checker;

/*
 * Notes a violation. Others go on working during a check, so it counts only if every pass notes it
 * with the same text and the same `witness`: a word, or a hash of the words, that would have
 * changed if the structure had moved under the reader. What a peer that is stopped or killed in the
 * middle of an operation leaves behind is no violation.
 */
PRINTF(3, 4) void check_fail(struct checker *checker, uint64_t witness, const char *format, ...);

/* The check could not be completed, and fails with this status. */
void check_give_up(struct checker *checker, int status);
