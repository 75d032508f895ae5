/*
 * The instructions that an operation runs. They are recorded once, by single steps; a trial then
 * reaches any one of them by a few breakpoints.
 */
#pragma once

#include "tests/crash/tracee.h"

/* What an instruction does that another process could notice, or be noticed by. */
enum effect {
    EFFECT_NONE,
    EFFECT_READS,   /* shared memory */
    EFFECT_CHANGES, /* writes to shared memory, or is a system call */
};

#define TRACE_LIMIT 250000

/*
 * Point k is the moment when k instructions have run, up to `stepped`. The rest of a longer
 * operation is skimmed at full speed, and has a point only after each instruction that changes
 * something. The points go from 0 to `length`.
 */
struct trace {
    uint32_t length;
    uint32_t stepped;
    struct point {
        uintptr_t pc;
        int32_t previous;   /* the last point before it at the same address, or -1 */
        enum effect effect; /* of the instruction that led here */
    } points[TRACE_LIMIT + 1];
};

/* Records up to the next halt, and steps the first `limit` instructions. */
void trace_record(struct trace *trace, struct tracee *tracee, uint32_t limit);

/* Runs from point 0 to `point`. False if this run took another path, and stands somewhere else. */
bool trace_reach(const struct trace *trace, struct tracee *tracee, uint32_t point);

/* Prints the function and line of a point, and those that it is inlined in. */
void trace_print_place(const struct trace *trace, uint32_t point);

/*
 * From this call on, the calling thread's clock ticks once for each reading, until it is called
 * with false. So an operation takes the same path whether it is stepped or not, and stays out of
 * the vDSO, whose retry loop a stepped reader may never leave.
 */
void trace_tame_clock(bool tame);
