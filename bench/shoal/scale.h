/* The cases of `crowd`, whose variant is its number of processes, and of `tenfold`. */
#pragma once

#define CROWD_JOBS 256

/* With one hop a job, a round is mostly the waking of idle peers. With many, they stay busy. */
#define CROWD_HOPS (CROWD_JOBS * 4000)

enum population {
    KEYS,
    TENSORS,
    OBJECTS,
    PEERS
};

/* Where the observer of `watched` runs. */
enum watching {
    SPARE_CORE,
    BUSY_CORE,
};
