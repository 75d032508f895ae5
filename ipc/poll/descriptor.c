#include "ipc/poll/descriptor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "shm/base/thread.h"

#include "shm/base/error.h"
#include "shm/base/file.h"

static void *run(void *argument)
{
    struct descriptor_thread *descriptor = argument;
    bool stopping = false;

    pthread_setname_np(pthread_self(), "shoal-poll");
    while (!stopping) {
        descriptor->await(descriptor->context);
        pthread_mutex_lock(&descriptor->mutex);
        atomic_store(&descriptor->raised, true);
        eventfd_write(descriptor->fd, 1);
        while (!(stopping = descriptor->stopping) && load_relaxed(&descriptor->raised))
            pthread_cond_wait(&descriptor->lowered, &descriptor->mutex);
        pthread_mutex_unlock(&descriptor->mutex);
    }
    return NULL;
}

static void destroy(struct descriptor_thread *descriptor)
{
    if (descriptor->fd >= 0)
        close(descriptor->fd);
    pthread_cond_destroy(&descriptor->lowered);
    pthread_mutex_destroy(&descriptor->mutex);
    free(descriptor);
}

int descriptor_start(void (*await)(void *context), void *context,
                     struct descriptor_thread **started)
{
    struct descriptor_thread *descriptor = calloc(1, sizeof(*descriptor));
    int number;

    if (!descriptor)
        return fail_no_heap();
    descriptor->await = await;
    descriptor->context = context;
    pthread_mutex_init(&descriptor->mutex, NULL);
    pthread_cond_init(&descriptor->lowered, NULL);
    descriptor->fd = file_off_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if ((number =
             descriptor->fd < 0 ? errno : thread_start(&descriptor->thread, run, descriptor))) {
        destroy(descriptor);
        return fail_errno(number, "cannot give a poller its descriptor and thread");
    }
    *started = descriptor;
    return 0;
}

void descriptor_lower(struct descriptor_thread *descriptor)
{
    eventfd_t count;

    if (!atomic_load(&descriptor->raised))
        return;
    pthread_mutex_lock(&descriptor->mutex);
    eventfd_read(descriptor->fd, &count);
    atomic_store(&descriptor->raised, false);
    pthread_mutex_unlock(&descriptor->mutex);
    pthread_cond_signal(&descriptor->lowered);
}

void descriptor_stop(struct descriptor_thread *descriptor)
{
    pthread_mutex_lock(&descriptor->mutex);
    descriptor->stopping = true;
    pthread_mutex_unlock(&descriptor->mutex);
    pthread_cond_signal(&descriptor->lowered);
    pthread_join(descriptor->thread, NULL);
    destroy(descriptor);
}
