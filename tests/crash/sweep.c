/*
 * Runs the cases, each over the points of its operation.
 *
 *     test_crash [PATTERN]                           the cases whose names match
 *     test_crash CASE MODE POINT [COMPANION_POINT]   one trial
 *
 * By default it tries a seeded sample of the points. With SHOAL_TEST_FULL=1, each row ends in:
 *
 *   every instruction   a short operation, killed and stopped at each
 *   every state         a long one, or one with a companion. An instruction that neither writes to
 *                       shared memory nor calls the kernel leaves a kill the same state as the one
 *                       before it, and is passed over; for a stop it must not read it either.
 *   every change        a long one with a companion. As above, but from all of the companion's
 *                       states except one, stops come only where kills do.
 *
 * Late kills are always by state. Only the first part of a very long operation is stepped; in the
 * rest, which is skimmed, stops too come only at changes. The instructions that a row counts are
 * those stepped, summed over the companion's states.
 */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/hash.h"
#include "tests/crash/trial.h"

#define SKIPPED 77
#define MAX_CASES 1024

#define SHORT_OPERATION 750 /* instructions */

struct effort {
    uint32_t points;       /* for each mode and state of the companion */
    uint32_t pauses;       /* states of the companion */
    uint32_t instructions; /* to step; the rest of a longer operation is skimmed */
};

static const struct effort full_effort = {UINT32_MAX, UINT32_MAX, 100000};
#ifdef SANITIZED
static const struct effort usual_effort = {1, 1, 100};
#else
static const struct effort usual_effort = {8, 2, 2000};
#endif

static const char *const mode_names[CRASH_MODES] = {"kill", "kill-late", "stop"};

static struct entry {
    char name[96];
    struct crash_case subject;
} entries[MAX_CASES];
static size_t entry_count;

static const char *program;
static const struct effort *effort = &usual_effort;
static struct trace *victim_trace, *companion_trace;

struct tally {
    uint64_t instructions;
    uint64_t tried[CRASH_MODES];
    uint64_t strayed;
    uint64_t failed;
};

struct sweep {
    const struct entry *entry;
    struct plan plan;
    uint64_t seed;
    uint32_t pause, pauses; /* which of the companion's states, and of how many */
    struct tally tally;
    enum effect thinning;
    bool pauses_left_out;
    bool outcome_rose;
};

void crash_add(const struct crash_case *subject, const char *name_format, ...)
{
    struct entry *entry = &entries[entry_count++];
    va_list arguments;

    assert_that(entry_count < MAX_CASES && subject->victim.operate && subject->verdict);
    entry->subject = *subject;
    va_start(arguments, name_format);
    (void)vsnprintf(entry->name, sizeof(entry->name), name_format, arguments);
    va_end(arguments);
}

static void print_course(const char *who, const struct course *course)
{
    uint32_t point = course->record ? course->trace->length : course->point;

    printf("%s was at point %u of %u: ", who, point, course->trace->length);
    trace_print_place(course->trace, point);
}

static void report(const struct sweep *sweep, const char *phase)
{
    const struct plan *plan = &sweep->plan;

    printf("FAILED: %s, mode %s, in %s\n", sweep->entry->name, mode_names[plan->mode], phase);
    if (plan->subject->company)
        print_course("The companion", &plan->companion);
    if (plan->companion.record)
        return;
    print_course("The victim", &plan->victim);
    printf("To repeat it: %s%s %s %s %u", effort == &full_effort ? "SHOAL_TEST_FULL=1 " : "",
           program, sweep->entry->name, mode_names[plan->mode],
           plan->victim.record ? victim_trace->length : plan->victim.point);
    if (plan->subject->company)
        printf(" %u", plan->companion.point);
    printf("\n");
}

/* Recording ends as any trial does, with a kill after the last instruction. */
static bool record_victim(struct sweep *sweep)
{
    struct course *course = &sweep->plan.victim;
    const char *failed_in;

    sweep->plan.mode = CRASH_KILL;
    course->trace->length = 0;
    course->record = effort->instructions;
    failed_in = trial_run(&sweep->plan).failed_in;
    if (failed_in)
        report(sweep, failed_in);
    course->record = 0;
    return !failed_in;
}

static bool record_companion(struct sweep *sweep)
{
    const char *failed_in;

    sweep->plan.companion.record = effort->instructions;
    failed_in = trial_run(&sweep->plan).failed_in;
    if (failed_in)
        report(sweep, failed_in);
    sweep->plan.companion.record = 0;
    return !failed_in;
}

/* Goes through the points that follow at least `effect`, and picks up to `wanted` of them. */
struct picker {
    const struct trace *trace;
    enum effect effect;
    uint32_t wanted, left, next;
    bool with_ends;
};

static struct picker picker_for(const struct trace *trace, enum effect effect, uint32_t wanted,
                                bool with_ends)
{
    struct picker picker = {trace, effect, wanted, 0, 0, with_ends};

    for (uint32_t k = 0; k <= trace->length; k++)
        picker.left += trace->points[k].effect >= effect;
    return picker;
}

static bool pick(struct picker *picker, uint64_t *seed, uint32_t *point)
{
    while (picker->left) {
        *point = picker->next++;
        if (picker->trace->points[*point].effect < picker->effect)
            continue;
        picker->left--;
        if (picker->with_ends && (!*point || !picker->left))
            return true;
        if (random_below(seed, picker->left + 1) < picker->wanted) {
            picker->wanted--;
            return true;
        }
    }
    return false;
}

static struct result try_point(struct sweep *sweep)
{
    struct result result = trial_run(&sweep->plan);

    /* A path can depend on a pid or on the time. Only a trial that passed is ever repeated. */
    for (int i = 0; i < 2 && result.strayed && !result.failed_in; i++)
        result = trial_run(&sweep->plan);
    sweep->tally.strayed += result.strayed;
    sweep->tally.tried[sweep->plan.mode] += !result.strayed;
    sweep->tally.failed += result.failed_in != NULL;
    return result;
}

/* A point is tried if the instruction before it has at least this effect. */
static enum effect least_effect(const struct sweep *sweep, enum crash_mode mode)
{
    const struct crash_case *subject = sweep->plan.subject;
    bool is_short =
        victim_trace->length <= SHORT_OPERATION && victim_trace->stepped == victim_trace->length;

    if ((subject->broken && victim_trace->stepped == victim_trace->length) ||
        (effort == &full_effort && is_short && !subject->company && mode != CRASH_KILL_LATE))
        return EFFECT_NONE;
    if (mode == CRASH_STOP && (is_short || sweep->pause == sweep->pauses / 2))
        return EFFECT_READS;
    return EFFECT_CHANGES;
}

static uint32_t points_for(const struct crash_case *subject)
{
    if (subject->broken)
        return UINT32_MAX;
    return subject->most_points ? min_u64(subject->most_points, effort->points) : effort->points;
}

static bool sweep_mode(struct sweep *sweep, enum crash_mode mode)
{
    const struct crash_case *subject = sweep->plan.subject;
    enum effect effect = least_effect(sweep, mode);
    struct picker picker = picker_for(victim_trace, effect, points_for(subject), true);
    uint32_t *point = &sweep->plan.victim.point;
    int outcome = 0;

    sweep->plan.mode = mode;
    if (mode == CRASH_STOP && effect > sweep->thinning)
        sweep->thinning = effect;
    while (pick(&picker, &sweep->seed, point)) {
        struct result result = try_point(sweep);

        if (result.failed_in && subject->broken && *point)
            continue;
        if (!result.failed_in && mode == CRASH_KILL && !subject->no_outcome && !result.strayed) {
            if (*point && result.outcome < outcome)
                result.failed_in = "the outcome: less happened than with an earlier kill";
            sweep->outcome_rose |= *point && result.outcome > outcome;
            outcome = result.outcome;
        }
        if (result.failed_in) {
            report(sweep, result.failed_in);
            return false;
        }
    }
    return true;
}

static bool sweep_victim(struct sweep *sweep)
{
    if (!record_victim(sweep))
        return false;
    sweep->tally.instructions += victim_trace->stepped;
    return sweep_mode(sweep, CRASH_KILL) &&
           (!sweep->plan.subject->meanwhile || sweep_mode(sweep, CRASH_KILL_LATE)) &&
           sweep_mode(sweep, CRASH_STOP);
}

static bool sweep_companion(struct sweep *sweep)
{
    struct picker picker;

    if (!record_companion(sweep))
        return false;
    picker = picker_for(companion_trace, EFFECT_CHANGES, effort->pauses, false);
    sweep->pauses = min_u64(picker.left, effort->pauses);
    sweep->pauses_left_out = picker.left > effort->pauses;
    for (; pick(&picker, &sweep->seed, &sweep->plan.companion.point); sweep->pause++)
        if (!sweep_victim(sweep))
            return false;
    return true;
}

/* What is wrong with a sweep whose trials all went as they should, or NULL. */
static const char *flaw_of(const struct sweep *sweep)
{
    const struct crash_case *subject = sweep->plan.subject;

    if (subject->broken)
        return sweep->tally.failed ? NULL : "the harness found nothing wrong with it";
    if (!subject->no_outcome && !sweep->outcome_rose && !sweep->pauses_left_out)
        return "every kill had the same outcome";
    if (sweep->tally.strayed > sweep->tally.tried[CRASH_STOP])
        return "its path differs too much from run to run";
    return NULL;
}

static void print_row(const char *name, const struct tally *tally, const char *remark)
{
    printf("%-52s %12lu %7lu %7lu %7lu  %s", name, tally->instructions, tally->tried[CRASH_KILL],
           tally->tried[CRASH_KILL_LATE], tally->tried[CRASH_STOP], remark);
    if (tally->strayed)
        printf("; %lu not reached", tally->strayed);
    printf("\n");
    (void)fflush(stdout);
}

static void print_sweep(const struct sweep *sweep)
{
    static const char *const coverage[] = {
        [EFFECT_NONE] = "every instruction",
        [EFFECT_READS] = "every state",
        [EFFECT_CHANGES] = "every change",
    };
    bool sampled = points_for(sweep->plan.subject) != UINT32_MAX;
    char remark[128];
    int length =
        snprintf(remark, sizeof(remark), "%s", sampled ? "a sample" : coverage[sweep->thinning]);

    if (victim_trace->stepped < victim_trace->length)
        length += snprintf(remark + length, sizeof(remark) - length, ", then skimmed (%u changes)",
                           victim_trace->length - victim_trace->stepped);
    if (sweep->plan.subject->company)
        length +=
            snprintf(remark + length, sizeof(remark) - length, ", from %u starts", sweep->pauses);
    if (sweep->plan.subject->broken)
        (void)snprintf(remark + length, sizeof(remark) - length, "; %lu failed, as they should",
                       sweep->tally.failed);
    print_row(sweep->entry->name, &sweep->tally, remark);
}

static struct sweep sweep_for(const struct entry *entry)
{
    return (struct sweep){.entry = entry,
                          .plan = {.subject = &entry->subject,
                                   .victim.trace = victim_trace,
                                   .companion.trace = companion_trace},
                          .seed = hash_bytes(entry->name, strlen(entry->name), 0),
                          .pauses = 1};
}

static bool run_case(const struct entry *entry, struct tally *total)
{
    struct sweep sweep = sweep_for(entry);
    const char *flaw;

    if (!(entry->subject.company ? sweep_companion(&sweep) : sweep_victim(&sweep)))
        return false;
    if ((flaw = flaw_of(&sweep))) {
        printf("FAILED: %s: %s\n", entry->name, flaw);
        return false;
    }
    print_sweep(&sweep);
    total->instructions += sweep.tally.instructions;
    total->strayed += sweep.tally.strayed;
    for (int mode = 0; mode < CRASH_MODES; mode++)
        total->tried[mode] += sweep.tally.tried[mode];
    return true;
}

static int run_matching(const char *pattern)
{
    struct tally total = {0};
    size_t passed = 0, failed = 0;
    char remark[64];

    printf("%-52s %12s %7s %7s %7s\n", "operation", "instructions", "kills", "late", "stops");
    for (size_t i = 0; i < entry_count; i++)
        if (fnmatch(pattern, entries[i].name, FNM_EXTMATCH) == 0)
            ++*(run_case(&entries[i], &total) ? &passed : &failed);
    (void)snprintf(remark, sizeof(remark), "%zu cases passed, %zu failed", passed, failed);
    print_row("total", &total, remark);
    if (!passed && !failed)
        printf("no case matches %s\n", pattern);
    return passed && !failed ? 0 : 1;
}

static bool parse_point(const char *text, struct course *course)
{
    char *end;
    unsigned long point = strtoul(text ? text : "0", &end, 10);

    course->point = point;
    if (!*end && point <= course->trace->length)
        return true;
    printf("%s is no point: they go from 0 to %u\n", text, course->trace->length);
    return false;
}

static int repeat_trial(const struct entry *entry, enum crash_mode mode, char **points)
{
    struct sweep sweep = sweep_for(entry);
    struct result result;

    if (entry->subject.company &&
        !(record_companion(&sweep) && parse_point(points[1], &sweep.plan.companion)))
        return 1;
    if (!record_victim(&sweep) || !parse_point(points[0], &sweep.plan.victim))
        return 1;
    sweep.plan.mode = mode;
    result = try_point(&sweep);
    if (result.failed_in) {
        report(&sweep, result.failed_in);
        return 1;
    }
    printf("passed, with outcome %d%s\n", result.outcome, result.strayed ? ", off its path" : "");
    print_course("The victim", &sweep.plan.victim);
    return 0;
}

static int run(int count, char **arguments)
{
    if (count <= 1)
        return run_matching(count ? arguments[0] : "*");
    for (size_t i = 0; i < entry_count && (count == 3 || count == 4); i++)
        for (int mode = 0; mode < CRASH_MODES; mode++)
            if (!strcmp(entries[i].name, arguments[0]) && !strcmp(mode_names[mode], arguments[1]))
                return repeat_trial(&entries[i], mode, arguments + 2);
    printf("usage: %s [PATTERN]\n       %s CASE kill|kill-late|stop POINT [COMPANION_POINT]\n",
           program, program);
    return 2;
}

int main(int argc, char **argv)
{
    int status;

    if (!tracing_works()) {
        printf("skipped: this system cannot single-step a child with ptrace\n");
        return SKIPPED;
    }
#ifndef SANITIZED
    const char *full = getenv("SHOAL_TEST_FULL");

    if (full && !strcmp(full, "1"))
        effort = &full_effort;
#endif
    program = argv[0];
    assert_that(sandbox_setup(NULL) == 0);
    victim_trace = shared_memory(2 * sizeof(struct trace));
    companion_trace = victim_trace + 1;
    trials_init();
    status = run(argc - 1, argv + 1);
    return sandbox_teardown(NULL) ? 1 : status;
}
