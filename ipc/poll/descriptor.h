/*
 * An eventfd, and the thread that raises it. The thread waits until there is something to do,
 * raises the descriptor, and then stands still until it has been lowered. So while a program is
 * busy, neither the thread nor the kernel has a part in it.
 */
#pragma once

#include <pthread.h>

#include "shm/base/compiler.h"

struct descriptor_thread {
    /* Returns when there is something to do, and must do so promptly once it is to stop. */
    void (*await)(void *context);
    void *context;
    int fd;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t lowered;
    _Atomic bool raised;
    bool stopping;
};

int descriptor_start(void (*await)(void *context), void *context,
                     struct descriptor_thread **started);
void descriptor_lower(struct descriptor_thread *descriptor);
void descriptor_stop(struct descriptor_thread *descriptor);
