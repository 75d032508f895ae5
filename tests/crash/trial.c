/*
 * The survivor is forked anew for each trial, and forks and traces the others. So every trial
 * starts from the same memory, which makes the paths repeat, and a failure ends only the trial.
 */
#include "tests/crash/trial.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Where a traced party waits for the survivor. */
enum {
    HALT_PREPARED = 1,
    HALT_OPERATED,
    HALT_FINISHED,
};

#define CAPACITY (64 * MiB)
#define RECORDING_PATIENCE (10 * PATIENCE)

static struct {
    struct result result;
    turn_t sibling_thread;
    alignas(CACHE_LINE) uint8_t notes[CRASH_NOTES_SIZE];
} * shared;

static const struct crash_case *subject;
static struct tracee victim, companion;

int crash_open(struct trial *trial, shoal_open_mode mode)
{
    return shoal_domain_open(
        trial->domain_name,
        SHOAL_OPTIONS(domain, .mode = mode, .capacity = CAPACITY, .warm_bytes = subject->warm_bytes,
                      .timeout = subject->timeout ? subject->timeout : CRASH_TIMEOUT),
        &trial->domain);
}

bool crash_got_lock(const struct trial *trial, int status)
{
    char pid[16];

    if (status == SHOAL_TIMED_OUT && trial->mode == CRASH_STOP) {
        (void)snprintf(pid, sizeof(pid), "%d", trial->victim);
        assert_error(status, SHOAL_TIMED_OUT, pid);
        return false;
    }
    assert_ok(status);
    return true;
}

static void call(crash_hook *hook, struct trial *trial)
{
    if (hook)
        hook(trial);
}

struct visit {
    struct trial trial;
    crash_hook *arrive, *leave;
    turn_t *turn;
};

static void be_guest(void *argument)
{
    struct visit *visit = argument;

    assert_ok(crash_open(&visit->trial, SHOAL_JOIN));
    visit->arrive(&visit->trial);
    turn_pass(visit->turn, 1);
    turn_await(visit->turn, 2);
    call(visit->leave, &visit->trial);
}

struct guest crash_invite(const struct trial *trial, crash_hook *arrive, crash_hook *leave)
{
    struct visit visit = {*trial, arrive, leave, shared_memory(sizeof(turn_t))};
    struct guest guest = {child_start(be_guest, &visit), visit.turn};
    siginfo_t end = {0};

    while (!atomic_load(guest.turn)) {
        waitid(P_PID, guest.pid, &end, WEXITED | WNOHANG | WNOWAIT);
        assert_that(!end.si_pid);
        usleep(50);
    }
    return guest;
}

void crash_dismiss(struct guest guest)
{
    turn_pass(guest.turn, 2);
    child_join(guest.pid);
}

static _Noreturn void act(const struct crash_script *script, struct trial *trial)
{
    crash_hook *operate = script->operate;

    trace_tame_clock(true);
    TRACEE_HALT();
    operate(trial);
    TRACEE_HALT();
    trace_tame_clock(false);
    call(script->finish, trial);
    TRACEE_HALT();
    child_park();
}

static void *be_sibling(void *argument)
{
    struct trial trial = *(struct trial *)argument;

    trial.role = COMPANION;
    call(subject->companion.prepare, &trial);
    tracee_submit();
    turn_pass(&shared->sibling_thread, gettid());
    act(&subject->companion, &trial);
}

static void be_traced(void *argument)
{
    struct trial *trial = argument;
    const struct crash_script *script =
        trial->role == VICTIM ? &subject->victim : &subject->companion;
    pthread_t sibling;

    trial->domain = NULL;
    if (subject->start == START_ALL_JOINED)
        assert_ok(crash_open(trial, SHOAL_JOIN));
    call(script->prepare, trial);
    if (subject->company == COMPANY_THREAD) {
        assert_that(pthread_create(&sibling, NULL, be_sibling, trial) == 0);
        turn_await(&shared->sibling_thread, 1);
    }
    tracee_submit();
    act(script, trial);
}

static struct tracee start_traced(struct trial trial, enum crash_role role)
{
    pid_t child;

    trial.role = role;
    child = child_start(be_traced, &trial);
    return tracee_adopt(child, child);
}

static void advance(struct tracee *tracee, const struct course *course)
{
    if (course->record)
        trace_record(course->trace, tracee, course->record);
    else if (!trace_reach(course->trace, tracee, course->point))
        shared->result.strayed = true;
}

static void go_on(struct tracee *tracee)
{
    if (tracee->process)
        tracee_run_to_halt(tracee, HALT_FINISHED);
}

static void kill_victim(void)
{
    tracee_kill(&victim, subject->company == COMPANY_THREAD ? &companion : NULL);
}

static void enter(const char *phase)
{
    shared->result.failed_in = phase;
}

static void check(const struct trial *trial, const char *phase)
{
    enter(phase);
    if (trial->domain)
        assert_invariants(trial->domain);
}

static void recover(const struct trial *trial)
{
    int rc;

    enter("recovery");
    if (!trial->domain)
        return;
    /* What a paused peer's lock keeps it from doing is done by the next call. */
    rc = shoal_domain_recover(trial->domain);
    if (rc != SHOAL_TIMED_OUT || !companion.process || companion.halts == HALT_FINISHED)
        assert_ok(rc);
    check(trial, "the check after recovery");
}

static void expect_count(const char *what, uint64_t count, uint64_t wanted)
{
    if (count != wanted)
        fail_msg("%s: %" PRIu64 ", not %" PRIu64 "\n", what, count, wanted);
}

static void expect_no_files(void)
{
    DIR *folder = opendir(sandbox_path(""));

    assert_that(folder != NULL);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_type != DT_DIR)
            fail_msg("the file %s is left\n", entry->d_name);
    closedir(folder);
}

static void take_places(const struct plan *plan, struct trial *trial)
{
    enter("set-up");
    if (subject->start != START_NO_DOMAIN)
        assert_ok(crash_open(trial, SHOAL_CREATE));
    call(subject->set_up, trial);

    enter("preparation");
    if (subject->company == COMPANY_PAUSED || subject->company == COMPANY_DEAD)
        companion = start_traced(*trial, COMPANION);
    victim = start_traced(*trial, VICTIM);
    trial->victim = victim.process;
    if (subject->company == COMPANY_THREAD)
        companion = tracee_adopt(victim.process, shared->sibling_thread);
    call(subject->stage, trial);

    enter("the companion's operation");
    if (subject->company)
        advance(&companion, &plan->companion);
    if (subject->company == COMPANY_DEAD)
        tracee_kill(&companion, NULL);

    enter("the operation");
    advance(&victim, &plan->victim);
}

static void interfere(struct trial *trial)
{
    if (trial->mode != CRASH_STOP)
        kill_victim();
    check(trial, "the check at the point");
    if (trial->mode != CRASH_KILL) {
        enter("the survivor's work");
        call(subject->meanwhile, trial);
        check(trial, "the check after the survivor's work");
    }
    if (trial->mode != CRASH_STOP)
        recover(trial);
    enter("the rest of the operation");
    go_on(&victim);
    go_on(&companion);
    if (subject->company == COMPANY_DEAD || trial->mode == CRASH_STOP || companion.process)
        recover(trial);
}

static void judge(struct trial *trial)
{
    shoal_domain_stats stats;

    enter("the verdict");
    shared->result.outcome = subject->verdict(trial);
    assert_that(trial->domain != NULL);
    /* Before the others go, for their deaths would cover up a leak. */
    expect_count("tensors left", stats_of(trial->domain).tensors, 0);

    enter("clean-up");
    call(subject->clean_up, trial);
    kill_victim();
    tracee_kill(&companion, NULL);
    recover(trial);

    enter("the final count");
    assert_ok(shoal_arena_trim(trial->domain));
    stats = stats_of(trial->domain);
    expect_count("tensors", stats.tensors, 0);
    expect_count("objects", stats.objects, 0);
    expect_count("peers", stats.peers, 1);
    expect_count("bytes in use", stats.used_bytes, 0);
    check(trial, "the last check");
    shoal_domain_close(trial->domain);
    expect_no_files();
}

/* Tracer and tracee take turns, which costs far less on one core than across two. */
static void stay_on_this_core(void)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof(cores), &cores);
}

static void be_survivor(void *argument)
{
    const struct plan *plan = argument;
    bool recording = plan->victim.record || plan->companion.record;
    char path[4096];
    struct trial trial = {.mode = plan->mode,
                          .domain_name = subject->file_backed ? path : "test",
                          .variant = subject->variant,
                          .notes = shared->notes};

    (void)snprintf(path, sizeof(path), "%s", sandbox_path("segment"));
    alarm((recording ? RECORDING_PATIENCE : PATIENCE) / SECOND);
    stay_on_this_core();
    if (subject->broken)
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    take_places(plan, &trial);
    interfere(&trial);
    judge(&trial);
    enter(NULL);
}

/* What a process does only once, such as starting jemalloc, is then no part of any trace. */
static void warm_up(void)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(NULL, SHOAL_OPTIONS(domain, .capacity = CAPACITY), &domain));
    assert_ok(shoal_tensor_release(patterned_tensor(domain, 1, 0)));
    shoal_domain_close(domain);
}

void trials_init(void)
{
    assert_that(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    shared = shared_memory(sizeof(*shared));
    warm_up();
}

struct result trial_run(const struct plan *plan)
{
    struct plan copy = *plan;
    siginfo_t end = {0};
    pid_t survivor;

    subject = plan->subject;
    memset(shared, 0, sizeof(*shared));
    enter("the start");
    survivor = child_start(be_survivor, &copy);
    assert_that(waitid(P_PID, survivor, &end, WEXITED | WNOWAIT) == 0);
    child_kill(survivor);
    if (end.si_code != CLD_EXITED)
        printf("the survivor was ended: %s\n",
               end.si_status == SIGALRM ? "it hung" : strsignal(end.si_status));
    /* The next trial must not meet the processes of a failed one, which take a moment to die. */
    while (wait(NULL) > 0)
        continue;
    return shared->result;
}
