/* Saving and restoring variables. Rank 1 takes part only where the match has two items. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/shoal/common.h"
#include "bench/state.h"
#include "shm/base/clock.h"

static shoal_domain *domain;
static uint64_t step;
static char *file;

static bool takes_part(const struct worker *worker)
{
    return worker->rank == 0 || worker->match->items == 2;
}

static const char *layer_name(size_t number)
{
    static char name[32];

    snprintf(name, sizeof(name), "layer_%zu", number);
    return name;
}

static void *open_layer(size_t number)
{
    shoal_variable *variable;
    shoal_tensor_info view;

    check(shoal_variable_open(
        domain, layer_name(number),
        SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {TENSOR_BYTES}),
        &variable));
    check(shoal_variable_view(variable, &view));
    shoal_variable_close(variable);
    return view.data;
}

static void setup_without_snapshot(struct worker *worker)
{
    size_t count = state_bytes() / TENSOR_BYTES;

    domain = open_domain();
    if (worker->rank != 0)
        return;
    for (size_t i = 0; i < count; i++)
        state_fill(open_layer(i), TENSOR_BYTES, i);
}

static void setup(struct worker *worker)
{
    setup_without_snapshot(worker);
    if (worker->rank == 0)
        check(shoal_save_prepare(domain, disk_folder(), state_bytes()));
}

/* From the end of one step, through the call that asks for the save, to the start of the next. */
static uint64_t stall_once(const struct worker *worker)
{
    shoal_save_result result = {.size = sizeof(result)};
    uint64_t began, took;
    shoal_save *save;

    check(shoal_step_begin(domain, ++step, NULL, SHOAL_FOREVER));
    if (worker->match->items == 2)
        worker_meet(worker);
    began = clock_now();
    check(shoal_step_end(domain));
    check(shoal_save_start(domain, disk_folder(), step, SHOAL_OPTIONS(save, .keep = 1), &save));
    check(shoal_step_begin(domain, ++step, NULL, SHOAL_FOREVER));
    took = clock_now() - began;
    check(shoal_step_end(domain));
    check(shoal_save_wait(save, SHOAL_FOREVER, &result));
    if (result.in_place || result.bytes != state_bytes())
        bench_fail("the state was not copied into a snapshot");
    shoal_save_close(save);
    return took;
}

static uint64_t timed_save(shoal_save_options options)
{
    shoal_save_result result = {.size = sizeof(result)};
    uint64_t began;

    if (file)
        must(unlink(file), file);
    else if (asprintf(&file, "%s/step-0000000001.safetensors", disk_folder()) < 0)
        bench_fail("out of memory");
    sync();
    began = clock_now();
    check(shoal_checkpoint_save(domain, disk_folder(), 1, &options, &result));
    if (result.io_uring == options.no_io_uring || result.in_place != options.in_place)
        bench_fail("io_uring, or the memory for a snapshot, was refused");
    return clock_now() - began;
}

static uint64_t save_once(const struct worker *worker)
{
    (void)worker;
    return timed_save(*SHOAL_OPTIONS(save, .keep = 0));
}

static uint64_t save_in_place_once(const struct worker *worker)
{
    (void)worker;
    return timed_save(*SHOAL_OPTIONS(save, .in_place = true));
}

static uint64_t save_by_fallback_once(const struct worker *worker)
{
    (void)worker;
    return timed_save(*SHOAL_OPTIONS(save, .no_io_uring = true, .no_direct_io = true));
}

static void empty_domain(void)
{
    for (size_t i = 0; i < state_bytes() / TENSOR_BYTES; i++)
        check(shoal_domain_delete(domain, layer_name(i)));
    check(shoal_arena_trim(domain));
}

static uint64_t timed_restore(bool into_empty)
{
    uint64_t began, took;

    if (!file)
        timed_save(*SHOAL_OPTIONS(save, .in_place = true));
    if (into_empty)
        empty_domain();
    disk_forget(file);
    began = clock_now();
    check(shoal_checkpoint_restore(domain, disk_folder(), SHOAL_NEWEST,
                                   SHOAL_OPTIONS(restore, .roll_back = true), NULL));
    took = clock_now() - began;
    for (size_t i = 0; i < state_bytes() / TENSOR_BYTES; i++)
        state_check_and_spoil(open_layer(i), TENSOR_BYTES, i);
    return took;
}

static uint64_t restore_once(const struct worker *worker)
{
    (void)worker;
    return timed_restore(false);
}

static uint64_t restore_missing_once(const struct worker *worker)
{
    (void)worker;
    return timed_restore(true);
}

#define CONTENDER(name, set_up, once)                                  \
    static void run_##name(struct worker *worker, uint64_t iterations) \
    {                                                                  \
        uint64_t took = 0;                                             \
                                                                       \
        while (takes_part(worker) && iterations--)                     \
            took += (once)(worker);                                    \
        round_took(worker, took);                                      \
    }                                                                  \
    const struct contender name = {                                    \
        .setup = (set_up), .run = run_##name, .launch = disk_launch, .sweep = disk_sweep}

CONTENDER(save_stall, setup, stall_once);
CONTENDER(save_durable, setup, save_once);
CONTENDER(save_by_fallback, setup, save_by_fallback_once);
CONTENDER(save_in_place, setup_without_snapshot, save_in_place_once);
CONTENDER(restore, setup, restore_once);
CONTENDER(restore_without_snapshot, setup_without_snapshot, restore_once);
CONTENDER(restore_missing, setup_without_snapshot, restore_missing_once);
