/* How much memory the host and the process's cgroups have. Huge where they do not say. */
#pragma once

#include <stdint.h>

uint64_t host_memory_limit(void);

/* What could be had now, counting the page cache as free. */
uint64_t host_memory_available(void);
