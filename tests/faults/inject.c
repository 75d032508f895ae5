#include "tests/faults/inject.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <jansson.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "alloc/refill.h"

/*
 * Jansson allocates thousands of times for one checkpoint. Unless SHOAL_TEST_EVERY_FAULT is set,
 * one in this many is failed, and none starts a lasting shortage.
 */
#define JSON_STRIDE 13

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct trial {
    struct fault fault;
    long calls, json_calls;
    bool running, every;
    struct strike strike;
    void *frames[16];
    int frame_count;
} trial;

static struct {
    void *blocks[1 << 14];
    size_t count;
} live;

static _Thread_local bool parsing;

static bool is_shortage(int number)
{
    return number == ENOMEM || number == EMFILE || number == ENOSPC;
}

static bool strikes(enum fault_kind kind, const char *call, int number)
{
    bool struck = false;

    pthread_mutex_lock(&mutex);
    if (trial.running && kind == trial.fault.kind) {
        if (trial.strike.call) {
            struck = (trial.fault.lasting || parsing) && number == trial.strike.number &&
                     is_shortage(number);
        } else if ((struck = trial.calls++ == trial.fault.point)) {
            trial.strike = (struct strike){call, number};
            trial.frame_count = backtrace(trial.frames, ARRAY_SIZE(trial.frames));
        }
    }
    pthread_mutex_unlock(&mutex);
    if (struck)
        errno = number;
    return struck;
}

static void *remember(void *block)
{
    pthread_mutex_lock(&mutex);
    if (live.count == ARRAY_SIZE(live.blocks))
        abort();
    if (block)
        live.blocks[live.count++] = block;
    pthread_mutex_unlock(&mutex);
    return block;
}

/* What libc allocated for itself is not there. */
static void forget(const void *block)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = live.count; block && i--;) {
        if (live.blocks[i] == block) {
            live.blocks[i] = live.blocks[--live.count];
            break;
        }
    }
    pthread_mutex_unlock(&mutex);
}

static void *moved(void *old, void *block)
{
    if (block)
        forget(old);
    return remember(block);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,bugprone-macro-parentheses) */

/* CMakeLists.txt takes the names from the lines that start with one of these three. */
#define WRAP(name, type, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

#define FALLIBLE(name, type, parameters, arguments, number, failure)                       \
    WRAP(name, type, parameters)                                                           \
    {                                                                                      \
        return strikes(FAULT_SYSTEM, #name, number) ? (failure) : __real_##name arguments; \
    }

#define ALLOCATOR(name, parameters, arguments, old)                                             \
    WRAP(name, void *, parameters)                                                              \
    {                                                                                           \
        return strikes(FAULT_HEAP, #name, ENOMEM) ? NULL : moved(old, __real_##name arguments); \
    }

/* clang-format off */
ALLOCATOR(malloc, (size_t size), (size), NULL)
ALLOCATOR(calloc, (size_t count, size_t size), (count, size), NULL)
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
ALLOCATOR(realloc, (void *old, size_t size), (old, size), old)
ALLOCATOR(reallocarray, (void *old, size_t count, size_t size), (old, count, size), old)
ALLOCATOR(strdup, (const char *text), (text), NULL)
ALLOCATOR(strndup, (const char *text, size_t size), (text, size), NULL)

FALLIBLE(open, int, (const char *path, int flags, mode_t mode), (path, flags, mode), EMFILE, -1)
FALLIBLE(openat, int, (int at, const char *path, int flags, mode_t mode), (at, path, flags, mode),
         EMFILE, -1)
FALLIBLE(opendir, DIR *, (const char *path), (path), EMFILE, NULL)
FALLIBLE(fopen, FILE *, (const char *path, const char *mode), (path, mode), EMFILE, NULL)
FALLIBLE(scandirat, int, (int at, const char *path, void *list, void *filter, void *order),
         (at, path, list, filter, order), EMFILE, -1)
FALLIBLE(scandir, int, (const char *path, void *list, void *filter, void *order),
         (path, list, filter, order), EMFILE, -1)
FALLIBLE(eventfd, int, (unsigned count, int flags), (count, flags), EMFILE, -1)
FALLIBLE(mkdir, int, (const char *path, mode_t mode), (path, mode), ENOSPC, -1)
FALLIBLE(fallocate, int, (int fd, int mode, off_t offset, off_t size), (fd, mode, offset, size),
         ENOSPC, -1)
FALLIBLE(ftruncate, int, (int fd, off_t size), (fd, size), ENOSPC, -1)
FALLIBLE(pwrite, ssize_t, (int fd, const void *bytes, size_t size, off_t offset),
         (fd, bytes, size, offset), ENOSPC, -1)
FALLIBLE(linkat, int, (int from_at, const char *from, int to_at, const char *to, int flags),
         (from_at, from, to_at, to, flags), ENOSPC, -1)
FALLIBLE(renameat, int, (int from_at, const char *from, int to_at, const char *to),
         (from_at, from, to_at, to), ENOSPC, -1)
FALLIBLE(pread, ssize_t, (int fd, void *bytes, size_t size, off_t offset),
         (fd, bytes, size, offset), EIO, -1)
FALLIBLE(read, ssize_t, (int fd, void *bytes, size_t size), (fd, bytes, size), EIO, -1)
FALLIBLE(fstat, int, (int fd, struct stat *status), (fd, status), ENOMEM, -1)
FALLIBLE(fstatat, int, (int at, const char *path, struct stat *status, int flags),
         (at, path, status, flags), EIO, -1)
FALLIBLE(realpath, char *, (const char *path, char *resolved), (path, resolved), EIO, NULL)
FALLIBLE(getentropy, int, (void *bytes, size_t size), (bytes, size), ENOSYS, -1)
FALLIBLE(fcntl, int, (int fd, int command, void *argument), (fd, command, argument), ENOLCK, -1)
FALLIBLE(flock, int, (int fd, int operation), (fd, operation), ENOLCK, -1)
FALLIBLE(mmap, void *, (void *address, size_t size, int access, int flags, int fd, off_t offset),
         (address, size, access, flags, fd, offset), ENOMEM, MAP_FAILED)
FALLIBLE(mremap, void *, (void *old, size_t old_size, size_t size, int flags, void *address),
         (old, old_size, size, flags, address), ENOMEM, MAP_FAILED)
FALLIBLE(madvise, int, (void *address, size_t size, int advice), (address, size, advice),
         ENOMEM, -1)
FALLIBLE(io_uring_queue_init, int, (unsigned depth, struct io_uring *ring, unsigned flags),
         (depth, ring, flags), ENOMEM, -ENOMEM)
FALLIBLE(pthread_create, int, (pthread_t *thread, void *attributes, void *run, void *context),
         (thread, attributes, run, context), EAGAIN, EAGAIN)
/* clang-format on */

/* EINVAL is how an older kernel answers a newer flag. */
WRAP(memfd_create, int, (const char *name, unsigned flags))
{
    if (strikes(FAULT_SYSTEM, "memfd_create", EMFILE) ||
        (flags != MFD_CLOEXEC && strikes(FAULT_SYSTEM, "memfd_create", EINVAL)))
        return -1;
    return __real_memfd_create(name, flags);
}

/* Nothing here cuts the power, and waiting for the disk would be most of the time. */
WRAP(fsync, int, (int fd))
{
    (void)fd;
    return strikes(FAULT_SYSTEM, "fsync", EIO) ? -1 : 0;
}

WRAP(free, void, (void *block))
{
    forget(block);
    __real_free(block);
}

PRINTF(2, 3) int __wrap_asprintf(char **text, const char *format, ...);

WRAP(asprintf, int, (char **text, const char *format, ...))
{
    va_list arguments;
    int length;

    if (strikes(FAULT_HEAP, "asprintf", ENOMEM))
        return -1;
    va_start(arguments, format);
    length = vasprintf(text, format, arguments);
    va_end(arguments);
    remember(*text);
    return length;
}

WRAP(open_memstream, FILE *, (char **text, size_t *size))
{
    return strikes(FAULT_HEAP, "open_memstream", ENOMEM) ? NULL : __real_open_memstream(text, size);
}

/* The library prints only into memory. */
WRAP(vfprintf, int, (FILE * stream, const char *format, va_list arguments))
{
    return strikes(FAULT_HEAP, "vfprintf", ENOMEM) ? -1
                                                   : __real_vfprintf(stream, format, arguments);
}

WRAP(sje_mallocx, void *, (size_t size, int flags))
{
    return strikes(FAULT_HEAP, "mallocx", ENOMEM) ? NULL : __real_sje_mallocx(size, flags);
}

/* The two ways to more of the domain: a block that is not warm, and an entry of a table. */
static int fail_as_full(void)
{
    return fail(SHOAL_ERR_NO_MEMORY, "the domain is full");
}

WRAP(refill, int, (struct heap * heap, uint64_t bytes, int place, hold_ref *ref))
{
    return strikes(FAULT_DOMAIN, "refill", ENOSPC) ? fail_as_full()
                                                   : __real_refill(heap, bytes, place, ref);
}

WRAP(segment_grow_table, int, (shoal_domain * domain, void *table, uint64_t offset, uint64_t size))
{
    return strikes(FAULT_DOMAIN, "segment_grow_table", ENOSPC)
               ? fail_as_full()
               : __real_segment_grow_table(domain, table, offset, size);
}

/* Jansson's parser reads past a failed allocation, and can abort if a later one succeeds. */
WRAP(json_loadb, json_t *, (const char *text, size_t size, size_t flags, json_error_t *error))
{
    json_t *parsed;

    parsing = !inject_has_struck();
    parsed = __real_json_loadb(text, size, flags, error);
    parsing = false;
    return parsed;
}

static void *allocate_for_json(size_t size)
{
    bool counts;

    pthread_mutex_lock(&mutex);
    counts = trial.strike.call || trial.every ||
             (!trial.fault.lasting && trial.running && trial.json_calls++ % JSON_STRIDE == 0);
    pthread_mutex_unlock(&mutex);
    if (counts && strikes(FAULT_HEAP, "jansson's malloc", ENOMEM))
        return NULL;
    return remember(__real_malloc(size));
}

void inject_plan(struct fault fault)
{
    json_set_alloc_funcs(allocate_for_json, __wrap_free);
    pthread_mutex_lock(&mutex);
    trial = (struct trial){.fault = fault, .every = getenv("SHOAL_TEST_EVERY_FAULT")};
    pthread_mutex_unlock(&mutex);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,bugprone-macro-parentheses) */

void inject_resume(void)
{
    pthread_mutex_lock(&mutex);
    trial.running = !trial.strike.call;
    pthread_mutex_unlock(&mutex);
}

const struct strike *inject_pause(void)
{
    bool struck;

    pthread_mutex_lock(&mutex);
    struck = trial.running && trial.strike.call;
    trial.running = false;
    pthread_mutex_unlock(&mutex);
    return struck ? &trial.strike : NULL;
}

bool inject_has_struck(void)
{
    return trial.strike.call;
}

void inject_explain(void)
{
    if (!trial.strike.call)
        return;
    print_error("%s was failed %s, as call %ld of its kind; for addr2line:\n", trial.strike.call,
                trial.fault.lasting ? "from then on" : "once", trial.fault.point);
    backtrace_symbols_fd(trial.frames, trial.frame_count, STDERR_FILENO);
}

size_t inject_live_blocks(void)
{
    return live.count;
}
