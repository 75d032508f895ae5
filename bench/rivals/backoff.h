#pragma once

#include "shm/base/compiler.h"

/* Leaves the contended lines to the other side for a while. */
HOT_INLINE void back_off(int pauses)
{
    for (int i = 0; i < pauses; i++)
        cpu_relax();
}
