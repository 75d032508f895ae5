/* The cases of `crowd`, whose variant is its number of processes, and of `tenfold`. */
#pragma once

#define CROWD_JOBS 256

enum population {
    KEYS,
    TENSORS,
    OBJECTS,
    PEERS
};
