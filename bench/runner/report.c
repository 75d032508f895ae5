#include "bench/runner/report.h"

#include <err.h>
#include <jansson.h>
#include <stdio.h>

#include "bench/runner/statistics.h"

/* A pair is dropped if its slowest probe took this many times as long as its fastest. */
#define FLIP_RATIO 1.7
/* Only for the table's columns `near` and `far`. */
#define FAR_NANOSECONDS 300

#define ROW "%-17s %-16s %-12s %11s %11s %7s  %-11s %7s  %-10s %s\n"

struct text {
    char chars[32];
};

struct series {
    double values[MAX_PAIRS];
    size_t count;
};

struct summary {
    struct series times[2], speedups, near, far;
    size_t played;
};

static json_t *results;
static int failures;
static bool is_quick, is_disturbed;

static void add(struct series *series, double value)
{
    series->values[series->count++] = value;
}

static double at(struct series *series, double fraction)
{
    return quantile(series->values, series->count, fraction);
}

static void summarise(const struct pair *pairs, size_t count, bool drop_flipped,
                      struct summary *summary)
{
    *summary = (struct summary){.played = count};
    for (const struct pair *pair = pairs; pair < pairs + count; pair++) {
        double speedup = pair->nanoseconds[RIVAL] / pair->nanoseconds[SHOAL];

        if (drop_flipped && pair->slowest_probe > FLIP_RATIO * pair->fastest_probe)
            continue;
        add(&summary->times[SHOAL], pair->nanoseconds[SHOAL]);
        add(&summary->times[RIVAL], pair->nanoseconds[RIVAL]);
        add(&summary->speedups, speedup);
        if (drop_flipped)
            add(pair->fastest_probe < FAR_NANOSECONDS ? &summary->near : &summary->far, speedup);
    }
}

static const char *unit_of(const struct match *match)
{
    static const char *const units[] = {
        [LATENCY] = "ns", [THROUGHPUT] = "M/s", [DELAY] = "ms", [TAIL] = "ns"};

    return units[match->measure];
}

static double in_unit(const struct match *match, double nanoseconds)
{
    if (match->measure == THROUGHPUT)
        return (match->items ? match->items : 1) * 1e3 / nanoseconds;
    return match->measure == DELAY ? nanoseconds / 1e6 : nanoseconds;
}

static struct text value_text(const struct match *match, double nanoseconds)
{
    struct text text;

    if (match->measure == THROUGHPUT && in_unit(match, nanoseconds) < 1)
        snprintf(text.chars, sizeof(text), "%.1f k/s", 1e3 * in_unit(match, nanoseconds));
    else if (match->measure == THROUGHPUT)
        snprintf(text.chars, sizeof(text), "%.1f M/s", in_unit(match, nanoseconds));
    else if (nanoseconds < 100)
        snprintf(text.chars, sizeof(text), "%.1f ns", nanoseconds);
    else if (nanoseconds < 1e3)
        snprintf(text.chars, sizeof(text), "%.0f ns", nanoseconds);
    else if (nanoseconds < 1e6)
        snprintf(text.chars, sizeof(text), "%.2f us", nanoseconds / 1e3);
    else
        snprintf(text.chars, sizeof(text), "%.2f ms", nanoseconds / 1e6);
    return text;
}

static struct text mode_text(struct series *speedups)
{
    struct text text = {"-"};

    if (speedups->count)
        snprintf(text.chars, sizeof(text), "%.2f (%zu)", at(speedups, 0.5), speedups->count);
    return text;
}

static json_t *mode_json(struct series *speedups)
{
    if (!speedups->count)
        return NULL;
    return json_pack("{sf si}", "speedup", at(speedups, 0.5), "pairs", (int)speedups->count);
}

static json_t *goal_json(bool has_goal, double goal)
{
    return has_goal && goal > 0 ? json_real(goal) : NULL;
}

/* Reports the contenders' times at one quantile. Only the median is a ratio within pairs. */
static void add_row(const struct match *match, const char *label, struct summary *summary,
                    double fraction, bool has_goal)
{
    double shoal = at(&summary->times[SHOAL], fraction);
    double rival = at(&summary->times[RIVAL], fraction);
    bool paired = fraction == 0.5;
    double speedup = paired ? at(&summary->speedups, 0.5) : rival / shoal;
    char ratio[16], spread[32] = "-", kept[32];

    snprintf(ratio, sizeof(ratio), "%.2f", speedup);
    if (paired)
        snprintf(spread, sizeof(spread), "%.2f-%.2f", at(&summary->speedups, 0.25),
                 at(&summary->speedups, 0.75));
    snprintf(kept, sizeof(kept), "%zu/%zu", summary->speedups.count, summary->played);
    printf(ROW, match->id, label, match->rival_name, value_text(match, shoal).chars,
           value_text(match, rival).chars, ratio, spread, kept, mode_text(&summary->near).chars,
           mode_text(&summary->far).chars);
    json_array_append_new(
        results,
        json_pack("{ss ss ss ss sf sf sf so* so* so* so* sb sb}", "id", match->id, "case", label,
                  "rival", match->rival_name, "unit", unit_of(match), "shoal",
                  in_unit(match, shoal), "rival_value", in_unit(match, rival), "speedup", speedup,
                  "near", mode_json(&summary->near), "far", mode_json(&summary->far), "target",
                  goal_json(has_goal, match->target), "limit", goal_json(has_goal, match->limit),
                  "disturbed", is_disturbed, "quick", is_quick));
}

/* A busy machine hurts a contender that only spins more than one that can sleep, as Shoal can. */
static bool warn_if_disturbed(const struct match *match, const struct pair *pairs, size_t count)
{
    size_t disturbed = 0;

    for (size_t i = 0; i < count; i++)
        disturbed += pairs[i].disturbed;
    /* Processes that share a core wait for each other, and a waiter that wakes always queues. */
    if (disturbed <= count / 3 || match_processes(match) != 2 || match->measure == DELAY)
        return false;
    warnx("%s, %s: other work took the cores in %zu of %zu pairs; do not trust this result",
          match->id, match->label, disturbed, count);
    return true;
}

void report_begin(bool quick)
{
    is_quick = quick;
    results = json_array();
    setlinebuf(stdout);
    printf(ROW, "id", "case", "rival", "Shoal", "the rival", "speedup", "quartiles", "pairs",
           "near", "far");
}

/* A row for each quantile: the median, over the same pairs, of what each round gave for it. */
static void add_tail_rows(const struct match *match, const struct pair *pairs, size_t count,
                          bool drop_flipped)
{
    struct pair tails[MAX_PAIRS];
    struct summary summary;
    char label[32];

    for (size_t which = 0; which < TAIL_QUANTILES; which++) {
        for (size_t i = 0; i < count; i++) {
            tails[i] = pairs[i];
            tails[i].nanoseconds[SHOAL] = pairs[i].tails[SHOAL][which];
            tails[i].nanoseconds[RIVAL] = pairs[i].tails[RIVAL][which];
        }
        summarise(tails, count, drop_flipped, &summary);
        (void)snprintf(label, sizeof(label), "%s p%g", match->label, 100 * tail_fractions[which]);
        add_row(match, label, &summary, 0.5, (int)which < match->target_tails);
    }
}

void report_pairs(const struct match *match, const struct pair *pairs, size_t count)
{
    bool drop_flipped = match->measure != DELAY;
    struct summary summary;

    summarise(pairs, count, drop_flipped, &summary);
    if (summary.speedups.count == 0) {
        drop_flipped = false;
        warnx("%s, %s: the cores' latency changed in every pair, so none is dropped", match->id,
              match->label);
        summarise(pairs, count, drop_flipped, &summary);
    }
    is_disturbed = warn_if_disturbed(match, pairs, count);
    add_row(match, match->label, &summary, 0.5, true);
    if (match->measure == TAIL)
        add_tail_rows(match, pairs, count, drop_flipped);
    if (match->measure == DELAY) {
        char label[32];

        (void)snprintf(label, sizeof(label), "%s worst", match->label);
        add_row(match, label, &summary, 1, true);
    }
}

void report_failure(const struct match *match, const char *contender, const char *reason)
{
    printf(ROW, match->id, match->label, match->rival_name, "-", "-", "-", "-", "-", "-", "-");
    warnx("%s, %s: no result from %s: %s", match->id, match->label, contender, reason);
    failures++;
}

bool report_end(const char *json_path)
{
    if (json_path && json_dump_file(results, json_path, JSON_INDENT(2) | JSON_REAL_PRECISION(6))) {
        warn("cannot write %s", json_path);
        failures++;
    }
    json_decref(results);
    return failures == 0;
}
