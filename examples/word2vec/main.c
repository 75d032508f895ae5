/* The supervisor: keeps the workers running, reports progress, and saves. */
#include <err.h>
#include <inttypes.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#include "word2vec.h"

static struct flags flags;
static struct text text;
static struct model model;
static pid_t workers[MAX_WORKERS];
static char identity[128];

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static uint64_t words_read(void)
{
    return model.words_read[0] + model.words_read[1];
}

static uint64_t slices_done(void)
{
    shoal_workqueue_info info = {.size = sizeof(info)};

    check(shoal_workqueue_describe(model.slices, &info));
    return info.acknowledged;
}

static void resume(void)
{
    shoal_checkpoint *newest;
    const char *saved;
    int rc;

    (void)snprintf(identity, sizeof(identity),
                   "a text with CRC %08lx, --dim %" PRIu64 " --epochs %" PRIu64
                   " --min-count %" PRIu64 " --seed %" PRIu64,
                   crc32_z(0, (const Bytef *)text.bytes, text.size), flags.dim, flags.epochs,
                   flags.min_count, flags.seed);
    check(shoal_save_prepare(model.domain, flags.checkpoint, 0));
    if ((rc = shoal_checkpoint_open(flags.checkpoint, SHOAL_NEWEST, &newest)) ==
        SHOAL_ERR_NOT_FOUND)
        return;
    check(rc);
    saved = shoal_checkpoint_metadata(newest, "word2vec");
    if (!saved || strcmp(saved, identity) != 0)
        errx(1, "'%s' was saved from %s, and this run has %s", flags.checkpoint,
             saved ? saved : "another program", identity);
    shoal_checkpoint_close(newest);
    check(shoal_checkpoint_restore(model.domain, flags.checkpoint, SHOAL_NEWEST, NULL, NULL));
    printf("resumed after %" PRIu64 " slices\n", slices_done());
}

/* The workers stop only for the snapshot, and this process has nothing better to do than wait. */
static void save(uint64_t step)
{
    shoal_save_result result = {.size = sizeof(result)};

    check(shoal_checkpoint_save(
        model.domain, flags.checkpoint, step,
        SHOAL_OPTIONS(save, .metadata = &(shoal_metadata){"word2vec", identity},
                      .metadata_count = 1, .incremental = true, .keep = 2, .remove_later = true),
        &result));
    printf("saved step %" PRIu64 " (%s, %.1f MB); training stopped for %.1f ms\n", result.step,
           result.deltas ? "changes" : "whole", (double)result.bytes / 1e6,
           (double)result.stall_ns / 1e6);
}

static void start_worker(size_t seat)
{
    struct model own;

    if ((workers[seat] = process_fork("w2v-worker"))) {
        printf("worker %zu is pid %d\n", seat, workers[seat]);
        return;
    }
    model_open(&own, shoal_domain_name(model.domain), &flags, text);
    worker_run(&own, &flags, text);
    model_close(&own);
    _exit(0);
}

/* Replaces the killed, whose slices go back by themselves. False once all have finished. */
static bool tend_workers(void)
{
    bool running = false;

    for (size_t seat = 0; seat < flags.workers; seat++) {
        int status;

        if (workers[seat] && waitpid(workers[seat], &status, WNOHANG) > 0) {
            workers[seat] = 0;
            if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
                printf("worker %zu was killed\n", seat);
                start_worker(seat);
            } else if (status) {
                errx(1, "worker %zu failed: %s", seat,
                     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
            }
        }
        running |= workers[seat] != 0;
    }
    return running;
}

static void save_and_end(const sigset_t *signals)
{
    save(SHOAL_NEXT_BOUNDARY);
    for (size_t seat = 0; seat < flags.workers; seat++)
        if (workers[seat] && !kill(workers[seat], SIGKILL))
            waitpid(workers[seat], NULL, 0);
    model_close(&model);
    sigprocmask(SIG_UNBLOCK, signals, NULL);
    raise(SIGTERM);
}

static void train(void)
{
    const uint64_t words_before = words_read(), total = flags.epochs * text_slices(text);
    double began = seconds(), reported = began, saved = began;
    sigset_t signals;

    /* The workers inherit this, so a SIGTERM for the whole group leaves them to reach a boundary.
     */
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    if (flags.checkpoint)
        sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (size_t seat = 0; seat < flags.workers; seat++)
        start_worker(seat);

    while (tend_workers()) {
        if (sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = 250000000}) == SIGTERM)
            save_and_end(&signals);
        if (seconds() >= reported + 1) {
            reported = seconds();
            printf("%3" PRIu64 "%% done, %.0f words/s\n", 100 * slices_done() / total,
                   (double)(words_read() - words_before) / (reported - began));
        }
        if (flags.checkpoint && seconds() >= saved + (double)flags.save_seconds) {
            save(SHOAL_NEXT_BOUNDARY);
            saved = seconds();
        }
    }
    printf("words=%" PRIu64 " words_per_second=%.0f\n", words_read(),
           (double)(words_read() - words_before) / (seconds() - began));
    if (flags.checkpoint)
        save(total);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

int main(int argc, char **argv)
{
    FILE *output;

    setlinebuf(stdout);
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        errx(1, "this system has no C.UTF-8 locale");
    flags_parse(argc, argv, &flags);
    text = text_load(flags.text);
    /* Better to hear of it now than after training. */
    if (flags.output && (!(output = fopen(flags.output, "ae")) || fclose(output)))
        err(1, "cannot write '%s'", flags.output);

    model_open(&model, NULL, &flags, text);
    if (flags.checkpoint)
        resume();
    train();
    vectors_report(&model, &flags, text);
    model_close(&model);
    if (ferror(stdout))
        errx(1, "cannot write to standard output");
    return 0;
}
