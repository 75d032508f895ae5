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

#include "arguments.h"
#include "children.h"
#include "word2vec.h"

static const struct usage usage = {
    "shoal-word2vec",
    "Learns word vectors from a text, by default that of Debian's dict-gcide, with worker\n"
    "processes that share their tables through Shoal. One that is killed is replaced.",
    "shoal-word2vec --data corpus.txt --output vectors.txt --near cat,dog"};

static struct flags flags = {.text = "/usr/share/dictd/gcide.dict.dz",
                             .near = "king,horse,red,iron,seven,river",
                             .epochs = 3,
                             .dim = 64,
                             .window = 5,
                             .negatives = 5,
                             .min_count = 5,
                             .seed = 1};
static struct text text;
static struct model model;
static char identity[128];

static void parse(int argc, char **argv)
{
    const struct flag all[] = {
        {"--data", "FILE", "UTF-8 text, gzipped or not", .text = &flags.text},
        {"--epochs", "N", "passes over the text", .number = &flags.epochs, 1, 100000},
        {"--seed", "N", "decides the first vectors and the order of slices", .number = &flags.seed,
         0, UINT64_MAX},
        {"--checkpoint", "DIR",
         "resume from there, and save there now and then, on SIGTERM and at the end",
         .text = &flags.checkpoint},
        {"--save-every", "S", "seconds between those saves (default 5)",
         .seconds = &flags.save_every},
        {"--workers", "N", "processes that train", .number = &flags.workers, 1, MAX_CHILDREN},
        {"--output", "FILE", "write the vectors there, in the word2vec text format",
         .text = &flags.output},
        {"--near", "WORDS", "print the neighbours of these", .text = &flags.near},
        {"--dim", "N", "floats in a vector", .number = &flags.dim, 1, SHOAL_MAX_ROW},
        {"--window", "N", "the furthest that a context word can be", .number = &flags.window, 1,
         100},
        {"--negatives", "N", "random words to tell each real one from", .number = &flags.negatives,
         1, MAX_NEGATIVES},
        {"--min-count", "N", "uses before a word gets a vector", .number = &flags.min_count, 1,
         UINT32_MAX},
        {0},
    };
    size_t cores = 1;

    shoal_numa_cpus(-1, 0, NULL, &cores);
    flags.workers = cores < MAX_CHILDREN ? cores : MAX_CHILDREN;
    arguments_parse(argc, argv, &usage, all);
    if (flags.save_every > 0 && !flags.checkpoint)
        errx(2, "--save-every needs --checkpoint");
    if (flags.save_every == 0)
        flags.save_every = 5;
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

static void work(const struct child *worker)
{
    struct model own;

    (void)worker;
    model_open(&own, shoal_domain_name(model.domain), &flags, text);
    worker_run(&own, &flags, text);
    model_close(&own);
}

/* Replaces the killed, whose slices go back by themselves. False once all have finished. */
static bool tend_workers(void)
{
    int status;

    for (struct child *worker; (worker = children_reap(&status));) {
        if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
            child_replace(worker, status);
        else if (status)
            errx(1, "%s failed: %s", worker->name,
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
    }
    return children_running(NULL);
}

static void save_and_end(const sigset_t *signals)
{
    save(SHOAL_NEXT_BOUNDARY);
    children_stop();
    model_close(&model);
    sigprocmask(SIG_UNBLOCK, signals, NULL);
    raise(SIGTERM);
}

static void train(void)
{
    const uint64_t words_before = words_read(), total = flags.epochs * text_slices(text);
    double began = seconds_now(), reported = began, saved = began;
    sigset_t signals;

    /* The workers inherit this, so a SIGTERM for the whole group leaves them to reach a boundary.
     */
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    if (flags.checkpoint)
        sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (unsigned i = 0; i < flags.workers; i++)
        children_add((struct child){.run = work}, "worker-%u", i);

    while (tend_workers()) {
        if (sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = 250000000}) == SIGTERM)
            save_and_end(&signals);
        if (seconds_now() >= reported + 1) {
            reported = seconds_now();
            printf("%3" PRIu64 "%% done, %.0f words/s\n", 100 * slices_done() / total,
                   (double)(words_read() - words_before) / (reported - began));
        }
        if (flags.checkpoint && seconds_now() >= saved + flags.save_every) {
            save(SHOAL_NEXT_BOUNDARY);
            saved = seconds_now();
        }
    }
    printf("words=%" PRIu64 " words_per_second=%.0f\n", words_read(),
           (double)(words_read() - words_before) / (seconds_now() - began));
    if (flags.checkpoint)
        save(total);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

int main(int argc, char **argv)
{
    output_open();
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        errx(1, "this system has no C.UTF-8 locale");
    parse(argc, argv);
    text = text_load(flags.text);
    file_check(flags.output);

    model_open(&model, NULL, &flags, text);
    if (flags.checkpoint)
        resume();
    train();
    vectors_report(&model, &flags, text);
    model_close(&model);
    output_check();
    return 0;
}
