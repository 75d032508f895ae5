/* Records that vary in length. varying.c has the protocol. */
#pragma once

#include "ipc/ring/ring.h"

/* Bytes before the record in a slot, or after the word of an MPMC buffer. */
#define VARYING_HEADER 8

void varying_each_hold(const struct ring_view *view, const struct object *object,
                       hold_visitor *visit, void *context);
void varying_check(const struct ring_view *view, const struct object *object,
                   struct checker *checker);
