#pragma once

#include <stdbool.h>

/*
 * Moves the caller into a network namespace that has only loopback, as the same user. Where the
 * system forbids that, as most containers do, it changes nothing and returns false.
 */
bool enter_private_network(void);
