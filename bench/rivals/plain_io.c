/* What a checkpoint is measured against: one process that copies, writes or reads the same bytes.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/state.h"
#include "shm/base/clock.h"

#define FILE_NAME "state"

static char *state, *copy;
static size_t bytes;
/* Of each buffer. A larger state goes round it, so that both sides fit in memory together. */
static size_t held;

/* Warm, and in huge pages like Shoal's. */
static char *warm_memory(void)
{
    char *memory =
        mmap(NULL, held + 2 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    must(memory == MAP_FAILED ? -1 : 0, "mmap");
    memory += -(uintptr_t)memory % (2 * MiB);
    madvise(memory, held, MADV_HUGEPAGE);
    state_fill(memory, held, 0);
    return memory;
}

static void setup(struct worker *worker)
{
    bytes = state_bytes();
    held = min_u64(bytes, GiB);
    if (worker->rank == 0)
        state = warm_memory();
}

static uint64_t copy_once(void)
{
    uint64_t began = clock_now(), took;

    for (size_t done = 0; done < bytes; done += held)
        memcpy(copy, state, min_u64(held, bytes - done));
    took = clock_now() - began;
    state_check_and_spoil(copy, held, 0);
    return took;
}

static uint64_t write_once(void)
{
    uint64_t began;
    int fd;

    must(chdir(disk_folder()), "chdir");
    unlink(FILE_NAME);
    sync();
    began = clock_now();
    fd = must(open(FILE_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "open");
    for (size_t done = 0; done < bytes;)
        done += must(write(fd, state + done % held, TENSOR_BYTES - done % TENSOR_BYTES), "write");
    must(fsync(fd), "fsync");
    close(fd);
    return clock_now() - began;
}

static uint64_t read_once(void)
{
    uint64_t began, took;
    int fd;

    disk_forget(FILE_NAME);
    began = clock_now();
    fd = must(open(FILE_NAME, O_RDONLY | O_CLOEXEC), "open");
    for (size_t done = 0, got; done < bytes; done += got)
        if (!(got =
                  must(read(fd, state + done % held, TENSOR_BYTES - done % TENSOR_BYTES), "read")))
            bench_fail("the file is too short");
    close(fd);
    took = clock_now() - began;
    state_check_and_spoil(state, held, 0);
    return took;
}

static void repeat(struct worker *worker, uint64_t iterations, uint64_t (*once)(void))
{
    uint64_t took = 0;

    while (worker->rank == 0 && iterations--)
        took += once();
    round_took(worker, took);
}

static void setup_copy(struct worker *worker)
{
    setup(worker);
    if (worker->rank == 0)
        copy = warm_memory();
}

static void setup_read(struct worker *worker)
{
    setup(worker);
    if (worker->rank == 0)
        write_once();
}

static void run_copy(struct worker *worker, uint64_t iterations)
{
    repeat(worker, iterations, copy_once);
}

static void run_write(struct worker *worker, uint64_t iterations)
{
    repeat(worker, iterations, write_once);
}

static void run_read(struct worker *worker, uint64_t iterations)
{
    repeat(worker, iterations, read_once);
}

const struct contender plain_memcpy = {.setup = setup_copy, .run = run_copy};
const struct contender plain_write = {
    .setup = setup, .run = run_write, .launch = disk_launch, .sweep = disk_sweep};
const struct contender plain_read = {
    .setup = setup_read, .run = run_read, .launch = disk_launch, .sweep = disk_sweep};
