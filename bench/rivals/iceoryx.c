/*
 * iceoryx through its C binding, polling. It needs its daemon, RouDi, of which a host can have only
 * one, under fixed names in /tmp and /dev/shm. Whoever holds the lock file owns those names.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/work.h"

#define ROUDI_LOCK "/tmp/iox-unique-roudi.lock"
#define CONFIG_FILE "roudi.toml"
#define CLIENT "shoal-bench-iceoryx-"

/* Each publisher keeps its last chunk while it loans the next. */
#define CHUNKS 4
#define MANAGEMENT_MIB 63

static iox_pub_t publisher;
static iox_sub_t subscriber;
static uint32_t chunk_bytes;

static void refuse_if_roudi_runs(void)
{
    int lock = open(ROUDI_LOCK, O_RDONLY | O_CLOEXEC);

    if (lock < 0 && errno == ENOENT)
        return;
    if (lock < 0 || flock(lock, LOCK_SH | LOCK_NB))
        bench_fail("another RouDi has " ROUDI_LOCK ", and a host can run only one; it was left "
                   "alone, so stop it to measure iceoryx");
    close(lock);
}

static void write_config(size_t bytes)
{
    int fd = must(open(CONFIG_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), CONFIG_FILE);

    must(dprintf(fd,
                 "[general]\nversion = 1\n[[segment]]\n"
                 "[[segment.mempool]]\nsize = %zu\ncount = %d\n",
                 bytes, CHUNKS),
         CONFIG_FILE);
    close(fd);
}

static void launch(const struct match *match)
{
    const char *roudi[] = {
        "iox-roudi", "--config-file", CONFIG_FILE, "--log-level", "error", "-m", "off", NULL,
    };
    char line[512] = "";
    int ends[2];

    refuse_if_roudi_runs();
    write_config(match->bytes);
    must(pipe2(ends, O_CLOEXEC), "pipe");
    launch_program(roudi, ends[1]);
    close(ends[1]);

    /* Only once this RouDi is ready is it certain that the workers will not meet another. */
    FILE *output = fdopen(ends[0], "r");
    do {
        if (!output || !fgets(line, sizeof(line), output))
            bench_fail("iox-roudi did not start (it needs %ju MiB in /dev/shm): %.*s",
                       (uintmax_t)(CHUNKS * match->bytes / MiB + MANAGEMENT_MIB),
                       (int)strcspn(line, "\n"), line);
    } while (!strstr(line, "RouDi is ready"));
    launch_workers(match);
}

static void sweep(void)
{
    static const char *const files[] = {
        "/tmp/" CLIENT "0",      "/tmp/" CLIENT "0.lock", "/tmp/" CLIENT "1",
        "/tmp/" CLIENT "1.lock", "/dev/shm/iceoryx_mgmt", "/tmp/roudi",
        "/tmp/roudi.lock",
    };

    if (access(CONFIG_FILE, F_OK))
        return;
    int lock = open(ROUDI_LOCK, O_RDONLY | O_CLOEXEC);
    if (lock < 0)
        return;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
        const struct group *group = getgrgid(getegid());

        if (group)
            shm_unlink(group->gr_name); /* the segment of chunks */
        for (size_t i = 0; i < ARRAY_SIZE(files); i++)
            unlink(files[i]);
        unlink(ROUDI_LOCK);
    }
    close(lock);
}

static void setup(struct worker *worker)
{
    static const char *const names[] = {CLIENT "0", CLIENT "1"};
    static iox_pub_storage_t publisher_storage;
    static iox_sub_storage_t subscriber_storage;

    chunk_bytes = worker->match->bytes;
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(names[worker->rank]);
    publisher = iox_pub_init(&publisher_storage, "bench", "from", names[worker->rank], NULL);
    subscriber = iox_sub_init(&subscriber_storage, "bench", "from", names[!worker->rank], NULL);
    while (!iox_pub_has_subscribers(publisher) ||
           iox_sub_get_subscription_state(subscriber) != SubscribeState_SUBSCRIBED)
        usleep(1000);
}

static void publish(uint64_t number)
{
    void *chunk;
    enum iox_AllocationResult result = iox_pub_loan_chunk(publisher, &chunk, chunk_bytes);

    if (result != AllocationResult_SUCCESS)
        bench_fail("iox_pub_loan_chunk gave result %d", result);
    *(uint64_t *)chunk = number;
    iox_pub_publish_chunk(publisher, chunk);
}

static uint64_t take(uint64_t expected)
{
    const void *chunk;

    (void)expected;
    while (iox_sub_take_chunk(subscriber, &chunk) != ChunkReceiveResult_SUCCESS)
        continue;
    uint64_t number = *(const uint64_t *)chunk;
    iox_sub_release_chunk(subscriber, chunk);
    return number;
}

static void run(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, publish, take);
}

const struct contender iceoryx_rtt = {.launch = launch, .setup = setup, .run = run, .sweep = sweep};
