#pragma once

#include <pthread.h>
#include <signal.h>

/* pthread_create(), for a thread that gets none of the host program's signals. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, before;
    int number;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    number = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return number;
}
