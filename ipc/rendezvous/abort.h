/* The state of an abort; abort.c has the protocol. */
#pragma once

#include <shoal/rendezvous.h>

#include "ipc/object.h"

#define ABORT_NOTICES 32

struct abort_notices {
    _Atomic uint32_t drawn;
    struct abort_notice {
        shoal_peer peer;
        char text[SHOAL_MAX_ABORT_TEXT + 1];
    } notices[ABORT_NOTICES];
};

struct table;

/* Gives SHOAL_ERR_ABORTED, with the code and text in the message. */
COLD int abort_refuse(const shoal_rendezvous *rendezvous);

/* All that follows the commit. Anyone may do it, any number of times. */
void abort_finish(const struct table *table, const struct object *object);

void abort_check(const struct table *table, const struct object *object, struct checker *checker);
