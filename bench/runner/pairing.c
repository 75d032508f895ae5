#include "bench/runner/pairing.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/runner/gbench.h"
#include "bench/runner/report.h"
#include "bench/runner/team.h"

#define PAIRS 51
#define PAIR_SECONDS 0.03
#define EVENTS 101
#define TAIL_PAIRS 31
#define QUICK_PAIRS 3
#define QUICK_PAIR_SECONDS 0.005

/* Processes that share a core need rounds of many time slices. */
#define CROWDED_FACTOR 3

/* Rounds double in length until one takes this long, so that rings and caches are in use. */
#define WARM_NANOSECONDS 5e6
#define WARM_ROUNDS 3

#define DISTURBED_SHARE 0.1

/* What a failed match tells Google Benchmark, so that it stops raising the iteration count. */
#define LONG_ENOUGH 1e6

static int warm_rounds;

/* The match being played. */
static struct {
    bool started, failed;
    struct team teams[2];
    struct pair latest[MAX_PAIRS]; /* a ring, since the pairs that count are the last ones */
    size_t played;
} game;

static bool give_up(const struct match *match, enum side side, const char *reason)
{
    report_failure(match, side == SHOAL ? "shoal" : match->rival_name, reason);
    game.failed = true;
    return false;
}

static bool play(const struct match *match, enum side side, uint64_t iterations,
                 struct round *round)
{
    struct team *team = &game.teams[side];

    return team_play(team, iterations, round) || give_up(match, side, team->error);
}

static bool start(const struct match *match, enum side side)
{
    const struct contender *contender = side == SHOAL ? match->shoal : match->rival;
    struct team *team = &game.teams[side];
    struct round round = {0};
    uint64_t iterations = 1;

    if (!contender)
        return give_up(match, side, "it was not installed when shoal-bench was built");
    if (!team_start(team, match, contender))
        return give_up(match, side, team->error);
    for (int long_rounds = 0; long_rounds < warm_rounds;) {
        if (!play(match, side, iterations, &round))
            return false;
        if (round.nanoseconds >= WARM_NANOSECONDS || match->measure == DELAY)
            long_rounds++;
        else
            iterations *= 2;
    }
    return true;
}

static double play_pair(const void *context, uint64_t iterations)
{
    const struct match *match = context;
    struct pair pair = {.fastest_probe = INFINITY};
    double seconds = 0;

    if (match->measure == TAIL)
        iterations = TAIL_ITERATIONS;
    if (!game.started)
        game.started = !game.failed && start(match, RIVAL) && start(match, SHOAL);
    for (size_t turn = 0; turn < 2; turn++) {
        enum side side = (game.played + turn) % 2; /* each goes first in every other pair */
        struct round round = {0};

        if (game.failed || !play(match, side, iterations, &round))
            return LONG_ENOUGH;
        pair.nanoseconds[side] = round.nanoseconds / (double)iterations;
        memcpy(pair.tails[side], round.tail, sizeof(round.tail));
        pair.fastest_probe = fmin(pair.fastest_probe, fmin(round.probes[0], round.probes[1]));
        pair.slowest_probe = fmax(pair.slowest_probe, fmax(round.probes[0], round.probes[1]));
        pair.disturbed |= !(match->threaded && side == SHOAL) &&
                          round.denied > DISTURBED_SHARE * round.nanoseconds;
        seconds += round.nanoseconds / 1e9;
    }
    game.latest[game.played++ % MAX_PAIRS] = pair;
    return seconds;
}

static void finish(const void *context, int repetitions)
{
    struct pair pairs[MAX_PAIRS];

    team_stop(&game.teams[SHOAL]);
    team_stop(&game.teams[RIVAL]);
    if (!game.failed) {
        for (int i = 0; i < repetitions; i++)
            pairs[i] = game.latest[(game.played - 1 - i) % MAX_PAIRS];
        report_pairs(context, pairs, repetitions);
    }
    game.started = game.failed = false;
}

void pairing_register(const struct match *match, bool quick)
{
    char name[256];
    struct gbench benchmark = {
        .name = name,
        .repetitions = quick ? QUICK_PAIRS : PAIRS,
        .min_seconds = quick ? QUICK_PAIR_SECONDS : PAIR_SECONDS,
        .context = match,
        .run = play_pair,
        .finish = finish,
    };

    _Static_assert(PAIRS <= MAX_PAIRS && EVENTS <= MAX_PAIRS, "the ring holds every pair");
    snprintf(name, sizeof(name), "%s/%s/%s", match->id, match->label, match->rival_name);
    if (match_processes(match) > 2)
        benchmark.min_seconds *= CROWDED_FACTOR;
    if (match->measure == DELAY || match->measure == TAIL) {
        if (!quick)
            benchmark.repetitions = match->measure == DELAY ? EVENTS : TAIL_PAIRS;
        benchmark.min_seconds = 0;
    }
    if (match->pairs)
        benchmark.repetitions = quick ? 1 : match->pairs;
    warm_rounds = quick ? 1 : WARM_ROUNDS;
    gbench_register(&benchmark);
}
