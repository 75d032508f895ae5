/* The NVIDIA GPUs that a rank will see, found without CUDA. */
#pragma once

#define MAX_GPUS 64

struct gpu {
    int node; /* -1 if the firmware does not say */
    char uuid[48];
};

struct gpus {
    struct gpu gpus[MAX_GPUS];
    int count;
};

/* Those that this process may use, in PCI order. `root` goes before /sys, /proc and /dev. */
void gpus_read(const char *root, struct gpus *gpus);

/*
 * Keeps those that `visible`, a value of CUDA_VISIBLE_DEVICES, names by index or by the start of a
 * UUID, in its order. As in CUDA, the list ends before an entry that names none. NULL keeps all.
 */
void gpus_select(struct gpus *gpus, const char *visible);
