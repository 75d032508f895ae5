/* What the checkpoint tests share. */
#pragma once

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/ipc/checkpoint/folder.h"

static inline int save_step(shoal_domain *domain, uint64_t step)
{
    return shoal_checkpoint_save(domain, FOLDER, step, NULL, NULL);
}

static inline int restore_step(shoal_domain *domain, uint64_t step)
{
    return shoal_checkpoint_restore(domain, FOLDER, step, SHOAL_OPTIONS(restore, .roll_back = true),
                                    NULL);
}

static inline shoal_domain *fresh_domain(uint64_t capacity)
{
    shoal_domain *domain = NULL;

    assert_ok(shoal_domain_open(NULL, SHOAL_OPTIONS(domain, .capacity = capacity), &domain));
    return domain;
}

/* The view is good until the variable is deleted. */
static inline shoal_tensor_info variable_view(shoal_domain *domain, const char *name,
                                              const shoal_variable_options *options)
{
    shoal_variable *variable = NULL;
    shoal_tensor_info view;

    assert_ok(shoal_variable_open(domain, name, options, &variable));
    assert_ok(shoal_variable_view(variable, &view));
    shoal_variable_close(variable);
    return view;
}

static inline uint8_t noise(uint64_t seed, size_t i)
{
    return (uint8_t)(((i + 1) * (2 * seed + 1) * UINT64_C(0x9e3779b97f4a7c15)) >> 56);
}

static inline void fill_view(shoal_tensor_info view, uint64_t seed)
{
    for (size_t i = 0; i < view.bytes; i++)
        ((uint8_t *)view.data)[i] = noise(seed, i);
}

/* Fills a variable of bytes from `seed`, creating it if need be. */
static inline void fill(shoal_domain *domain, const char *name, size_t bytes, uint64_t seed)
{
    fill_view(variable_view(domain, name,
                            SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1,
                                          .shape = {(int64_t)bytes})),
              seed);
}

static inline bool holds(shoal_domain *domain, const char *name, uint64_t seed)
{
    shoal_tensor_info view = variable_view(domain, name, NULL);

    for (size_t i = 0; i < view.bytes; i++)
        if (((const uint8_t *)view.data)[i] != noise(seed, i))
            return false;
    return true;
}

/* Hidden files included. */
static inline int count_files(void)
{
    DIR *folder = opendir(FOLDER);
    int count = -2;

    assert_that(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
