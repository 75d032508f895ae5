#include "tests/crash/trace.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "tests/support/support.h"

#define TICK (50 * MICROSECOND)

/*
 * To see which instructions touch shared memory, the recorder takes away the tracee's access to all
 * of it, and gives that back for one step at each fault.
 */
struct guards {
    struct tracee *tracee;
    int protection; /* PROT_NONE, or PROT_READ to see only writes */
    size_t count;
    struct mapping {
        uintptr_t start, end;
    } mappings[32];
};

static void protect_all(const struct guards *guards, int protection)
{
    for (size_t i = 0; i < guards->count; i++)
        tracee_protect(guards->tracee, guards->mappings[i].start, guards->mappings[i].end,
                       protection);
}

static void raise_guards(struct guards *guards)
{
    char path[64], *line = NULL, *rest;
    size_t size = 0;
    FILE *maps;

    (void)snprintf(path, sizeof(path), "/proc/%d/maps", guards->tracee->process);
    assert_that((maps = fopen(path, "r")) != NULL);
    guards->count = 0;
    while (getline(&line, &size, maps) > 0) {
        struct mapping mapping = {.start = strtoull(line, &rest, 16)};

        mapping.end = strtoull(rest + 1, &rest, 16);
        if (strncmp(rest, " rw-s", 5) != 0)
            continue;
        assert_that(guards->count < ARRAY_SIZE(guards->mappings));
        guards->mappings[guards->count++] = mapping;
    }
    free(line);
    (void)fclose(maps);
    protect_all(guards, guards->protection);
}

static void lower_guards(const struct guards *guards)
{
    protect_all(guards, PROT_READ | PROT_WRITE);
}

static struct mapping guard_at(const struct guards *guards, uintptr_t address)
{
    for (size_t i = 0; i < guards->count; i++)
        if (address >= guards->mappings[i].start && address < guards->mappings[i].end)
            return guards->mappings[i];
    fail_msg("the traced process may not access %#" PRIxPTR "\n", address);
}

static enum effect step_guarded(const struct guards *guards)
{
    struct tracee *tracee = guards->tracee;
    uintptr_t denied = tracee_step(tracee);
    enum effect effect = EFFECT_READS;
    struct mapping mapping;

    if (!denied)
        return EFFECT_NONE;
    mapping = guard_at(guards, denied);
    tracee_protect(tracee, mapping.start, mapping.end, PROT_READ);
    if (tracee_step(tracee)) {
        effect = EFFECT_CHANGES;
        tracee_protect(tracee, mapping.start, mapping.end, PROT_READ | PROT_WRITE);
        if (tracee_step(tracee)) {
            /* A copy from one mapping to another. */
            lower_guards(guards);
            assert_that(tracee_step(tracee) == 0);
            protect_all(guards, guards->protection);
        }
    }
    tracee_protect(tracee, mapping.start, mapping.end, guards->protection);
    return effect;
}

/* The kernel needs access too, and the call may change what is mapped. */
static enum effect step_syscall(struct guards *guards)
{
    lower_guards(guards);
    assert_that(tracee_step(guards->tracee) == 0);
    raise_guards(guards);
    return EFFECT_CHANGES;
}

/* A string instruction counts as two: its first round, and all the others. */
static enum effect finish_repeating(struct guards *guards, uint64_t code, enum effect first_round)
{
    if (first_round)
        lower_guards(guards);
    assert_that(tracee_run_to(guards->tracee, guards->tracee->pc + arch_repeating_size(code)));
    if (first_round)
        protect_all(guards, guards->protection);
    return first_round;
}

/* Runs through the next change. False if a halt comes first. */
static bool skim(struct guards *guards)
{
    struct tracee *tracee = guards->tracee;
    uintptr_t pc;
    uint64_t code;

    tracee_run_to_event(tracee);
    pc = tracee->pc;
    code = tracee_code(tracee);
    if (code_is_trap(code))
        return false;
    if (code_is_syscall(code))
        step_syscall(guards);
    else if (step_guarded(guards) && tracee->pc == pc)
        finish_repeating(guards, code, EFFECT_CHANGES);
    return true;
}

static int by_address_then_time(const void *left, const void *right, void *context)
{
    const struct point *points = context;
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;

    if (points[a].pc != points[b].pc)
        return points[a].pc < points[b].pc ? -1 : 1;
    return a - b;
}

static void link_visits(struct trace *trace)
{
    struct point *points = trace->points;
    int32_t count = (int32_t)trace->stepped + 1;
    int32_t *order = calloc(count, sizeof(*order));

    assert_that(order != NULL);
    for (int32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof(*order), by_address_then_time, points);
    for (int32_t i = 1; i < count; i++)
        if (points[order[i]].pc == points[order[i - 1]].pc)
            points[order[i]].previous = order[i - 1];
    free(order);
}

void trace_record(struct trace *trace, struct tracee *tracee, uint32_t limit)
{
    struct guards guards = {.tracee = tracee, .protection = PROT_NONE};
    enum effect effect = EFFECT_CHANGES;

    raise_guards(&guards);
    for (uint32_t k = 0;; k++) {
        uint64_t code = tracee_code(tracee);

        trace->points[k] = (struct point){tracee->pc, -1, effect};
        trace->length = trace->stepped = k;
        if (code_is_trap(code) || k == limit)
            break;
        if (code_is_syscall(code))
            effect = step_syscall(&guards);
        else if (k && trace->points[k - 1].pc == tracee->pc)
            effect = finish_repeating(&guards, code, effect);
        else
            effect = step_guarded(&guards);
    }
    protect_all(&guards, guards.protection = PROT_READ);
    while (skim(&guards)) {
        assert_that(trace->length < TRACE_LIMIT);
        trace->points[++trace->length] = (struct point){tracee->pc, -1, EFFECT_CHANGES};
    }
    lower_guards(&guards);
    link_visits(trace);
}

/*
 * Each hop goes to the furthest point whose address does not come up on the way. Loops that run a
 * little longer or shorter this time are passed over unnoticed.
 */
static bool hop_to(const struct trace *trace, struct tracee *tracee, uint32_t point)
{
    int32_t at = 0;

    while (at < (int32_t)point) {
        int32_t next = (int32_t)point;

        while (next > at + 1 && trace->points[next].previous >= at)
            next--;
        if (trace->points[next].pc == tracee->pc)
            assert_that(tracee_step(tracee) == 0);
        else if (!tracee_run_to(tracee, trace->points[next].pc))
            return false;
        at = next;
    }
    return true;
}

static bool skim_through(struct tracee *tracee, uint32_t changes)
{
    struct guards guards = {.tracee = tracee, .protection = PROT_READ};

    raise_guards(&guards);
    while (changes && skim(&guards))
        changes--;
    lower_guards(&guards);
    return !changes;
}

bool trace_reach(const struct trace *trace, struct tracee *tracee, uint32_t point)
{
    return hop_to(trace, tracee, min_u64(point, trace->stepped)) &&
           (point <= trace->stepped || skim_through(tracee, point - trace->stepped)) &&
           tracee->pc == trace->points[point].pc;
}

void trace_print_place(const struct trace *trace, uint32_t point)
{
    uintptr_t pc = trace->points[point].pc;
    char program[] = "addr2line", options[] = "-fipe", file[4096], offset[32];
    struct link_map *object;
    Dl_info info;
    pid_t child;

    if (!dladdr1((void *)pc, &info, (void **)&object, RTLD_DL_LINKMAP))
        return;
    if (*object->l_name)
        (void)snprintf(file, sizeof(file), "%s", object->l_name);
    else
        (void)snprintf(file, sizeof(file), "/proc/%d/exe", getpid());
    (void)snprintf(offset, sizeof(offset), "%#" PRIxPTR, pc - object->l_addr);
    printf("%s+%s\n", info.dli_fname, offset);
    (void)fflush(stdout);
    if (!posix_spawnp(&child, program, NULL, NULL, (char *[]){program, options, file, offset, NULL},
                      environ))
        waitpid(child, NULL, 0);
}

static _Thread_local bool clock_is_tame;
static _Thread_local uint64_t last_reading;

void trace_tame_clock(bool tame)
{
    if (!last_reading)
        clock_now();
    clock_is_tame = tame;
}

/* Stands in for the C library's, for all the code in this program. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, clock, now);
    if (clock_is_tame) {
        last_reading += TICK;
    } else {
        syscall(SYS_clock_gettime, CLOCK_MONOTONIC, now);
        last_reading = max_u64(last_reading, now->tv_sec * SECOND + now->tv_nsec);
    }
    *now = clock_timespec(last_reading);
    return 0;
}
