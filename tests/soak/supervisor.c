#include "tests/soak/supervisor.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUND_KILLS 64
#define LONGEST_ROUND SECOND
#define REPORT_INTERVAL (30 * SECOND)

enum condition {
    VACANT,
    RUNNING,
    STOPPED,
    RESTING,
    DYING,
};

static struct worker {
    pid_t pid;
    enum condition condition;
    uint64_t lives;
    uint64_t stopped_until;
} workers[MAX_WORKERS];

static const struct plan *plan;
static struct totals *totals;
static sigset_t awaited;
static bool interrupted;
static uint64_t last_progress[MAX_ACTIVITIES];

static void start(uint32_t index)
{
    struct worker *worker = &workers[index];

    worker->pid = fork();
    assert_that(worker->pid >= 0);
    if (!worker->pid)
        worker_run(index, worker->lives);
    worker->lives++;
    worker->condition = RUNNING;
}

static void strike(struct worker *worker)
{
    if (worker->condition == VACANT)
        return;
    kill(worker->pid, SIGKILL);
    worker->condition = DYING;
}

static void resume(uint32_t index)
{
    ledger->seats[index].resting = false;
    kill(workers[index].pid, SIGCONT);
    workers[index].condition = RUNNING;
}

static void note_stop(uint32_t index)
{
    struct worker *worker = &workers[index];

    if (worker->condition == DYING)
        return;
    if (ledger->seats[index].resting) {
        worker->condition = RESTING;
        return;
    }
    totals->stops++;
    worker->condition = STOPPED;
    worker->stopped_until = clock_now() + draw((one_in(16) ? 50 : 3) * MILLISECOND);
}

static void note_death(uint32_t index, int status)
{
    struct seat *seat = &ledger->seats[index];

    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) {
        found(ERRORS, 1, "worker %u ended by itself in '%s', with wait status %#x", index,
              activities[seat->activity]->name, status);
    } else if (!seat->resting) {
        totals->kills++;
        totals->kills_in_calls += seat->in_call;
        totals->activities[seat->activity].kills++;
    }
    flows_excuse(index);
    ledger->deaths++;
    seat->in_call = seat->resting = false;
    seat->activity = 0;
    for (size_t place = 0; place < POCKET_SIZE; place++)
        seat->pocket[place] = 0;
    workers[index].condition = VACANT;
}

/* Waits a moment for news of the workers. */
static void hear_news(void)
{
    struct timespec span = clock_timespec(MILLISECOND);
    int signal = sigtimedwait(&awaited, NULL, &span);
    int status;
    pid_t pid;

    interrupted |= signal == SIGINT || signal == SIGTERM;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0) {
        for (uint32_t index = 0; index < ledger->workers; index++) {
            if (workers[index].pid != pid || workers[index].condition == VACANT)
                continue;
            if (WIFSTOPPED(status))
                note_stop(index);
            else
                note_death(index, status);
        }
    }
}

static void tend(uint32_t index)
{
    struct worker *worker = &workers[index];

    if (worker->condition == VACANT) {
        start(index);
    } else if (worker->condition == RESTING) {
        resume(index);
    } else if (worker->condition == STOPPED && clock_now() >= worker->stopped_until) {
        if (one_in(8))
            strike(worker);
        else
            resume(index);
    }
}

static void strike_all(void)
{
    for (uint32_t index = 0; index < ledger->workers; index++)
        strike(&workers[index]);
}

static void play_round(uint64_t deadline)
{
    uint64_t enough = min_u64(totals->kills + ROUND_KILLS, plan->kills);
    bool strikes = ledger->sabotage != SABOTAGE_HANG;

    deadline = min_u64(deadline, clock_now() + LONGEST_ROUND);
    ledger->settling = false;
    while (totals->kills < enough && clock_now() < deadline && !interrupted && ledger_is_clean()) {
        for (uint32_t index = 0; index < ledger->workers; index++)
            tend(index);
        /* These also find workers asleep in a wait. */
        if (strikes && one_in(64))
            strike(&workers[draw(ledger->workers)]);
        if (strikes && one_in(2048))
            strike_all();
        hear_news();
    }
}

/* The first worker that is neither dead nor resting, or -1. */
static int find_restless(void)
{
    for (uint32_t index = 0; index < ledger->workers; index++)
        if (workers[index].condition != VACANT && workers[index].condition != RESTING)
            return (int)index;
    return -1;
}

static void await_rest(void)
{
    uint64_t deadline = clock_now() + plan->patience;

    ledger->settling = true;
    for (int restless; (restless = find_restless()) >= 0; hear_news()) {
        for (uint32_t index = 0; index < ledger->workers; index++)
            if (workers[index].condition == STOPPED)
                resume(index);
        if (clock_now() > deadline && workers[restless].condition != DYING) {
            found(STALLS, 1, "worker %d is stuck in '%s'", restless,
                  activities[ledger->seats[restless].activity]->name);
            strike(&workers[restless]);
        }
    }
}

static void check_progress(size_t activity)
{
    uint64_t progress = 0;

    for (uint32_t index = 0; index < ledger->workers; index++)
        progress += atomic_exchange(&ledger->seats[index].progress[activity], 0);
    totals->activities[activity].progress += progress;
    if (progress || !last_progress[activity])
        last_progress[activity] = clock_now();
    else if (clock_now() - last_progress[activity] > plan->patience)
        found(STALLS, 1, "'%s' no longer achieves anything", activities[activity]->name);
}

static void hang_up(int signal)
{
    static const char message[] = "stalled: the supervisor is stuck in a call\n";

    (void)signal;
    _exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? 2 : 1);
}

static void settle(void)
{
    alarm((unsigned)(plan->patience / SECOND) + 60);
    check_invariants();
    CALL(shoal_domain_recover(self.domain), 0);
    for (size_t i = 0; i < activity_count; i++) {
        check_progress(i);
        if (activities[i]->audit)
            activities[i]->audit();
    }
    activities_rest();
    pocket_empty();
    flows_settle(&totals->flows);
    pockets_audit();
    check_invariants();
    ledger->round++;
}

/* With every worker gone and every object deleted, the domain must be as empty as it began. */
static void check_nothing_is_left(void)
{
    shoal_domain_stats stats;

    strike_all();
    await_rest();
    CALL(shoal_domain_recover(self.domain), 0);
    for (size_t i = 0; i < activity_count; i++)
        if (activities[i]->remove)
            activities[i]->remove();
    CALL(shoal_arena_trim(self.domain), 0);
    check_invariants();
    stats = stats_of(self.domain);
    if (stats.used_bytes || stats.tensors || stats.objects)
        found(LEAKED, max_u64(stats.used_bytes, 1),
              "%" PRIu64 " bytes, %" PRIu64 " tensors and %" PRIu64 " objects are left at the end",
              stats.used_bytes, stats.tensors, stats.objects);
}

static void take_signals(void)
{
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGINT);
    sigaddset(&awaited, SIGTERM);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = hang_up}, NULL);
}

void supervise(const struct plan *given_plan, struct totals *given_totals)
{
    uint64_t began = clock_now(), reported = began;
    uint64_t deadline = clock_deadline(began, given_plan->duration);

    plan = given_plan;
    totals = given_totals;
    take_signals();
    ledger_sit(ledger->workers, 0);
    assert_ok(shoal_domain_open(
        DOMAIN_NAME, SHOAL_OPTIONS(domain, .mode = SHOAL_CREATE, .capacity = DOMAIN_CAPACITY),
        &self.domain));
    flows_setup();
    for (size_t i = 0; i < activity_count; i++)
        if (activities[i]->setup)
            activities[i]->setup();
    do {
        play_round(deadline);
        await_rest();
        settle();
        alarm(0);
        if (clock_now() - reported > REPORT_INTERVAL) {
            reported = clock_now();
            fprintf(stderr, "%" PRIu64 " s: %" PRIu64 " kills\n", (reported - began) / SECOND,
                    totals->kills);
        }
    } while (totals->kills < plan->kills && clock_now() < deadline && !interrupted &&
             ledger_is_clean());
    check_nothing_is_left();
    shoal_domain_close(self.domain);
}
