/* A rendezvous that ends with its last handle; anonymous.c has the protocol. */
#pragma once

#include "ipc/object.h"

#define ANONYMOUS_NAME_SIZE 32

int anonymous_draw_name(char name[ANONYMOUS_NAME_SIZE]);

/* Counts a pin as a handle. False if the last one has gone before. */
bool anonymous_join(const struct object *object);

/* Stops counting the pin, if it was, and deletes the object if no handle is left. */
void anonymous_leave(const struct object *object);

void anonymous_check(const struct object *object, struct checker *checker);
