/*
 * Loads the library as a language binding would, and uses it from a thread that was running before
 * the load and exits after the unload. Both catch libraries that are careless with thread-locals.
 */
#include <shoal/shoal.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALL(function, ...) ((__typeof__(&(function)))find(#function))(__VA_ARGS__)

static void *library;
static pthread_barrier_t turn;

static void require(bool ok, const char *complaint)
{
    if (!ok) {
        fprintf(stderr, "load: %s\n", complaint);
        exit(1);
    }
}

static void *find(const char *name)
{
    void *function = dlsym(library, name);
    require(function != NULL, dlerror());
    return function;
}

static void check(int status)
{
    require(status == SHOAL_OK, CALL(shoal_last_error, ));
}

static void use_library(void)
{
    shoal_domain *domain;
    shoal_tensor tensor;
    shoal_tensor_info info;
    check(CALL(shoal_domain_open, NULL, NULL, &domain));
    check(CALL(shoal_tensor_alloc, domain, SHOAL_FLOAT32, 2, (int64_t[]){16, 8}, NULL, &tensor));
    check(CALL(shoal_tensor_describe, tensor, &info));
    require(info.bytes == sizeof(float[16][8]), "the tensor has the wrong size");
    memset(info.data, 1, info.bytes);
    check(CALL(shoal_tensor_release, tensor));
    require(CALL(shoal_tensor_release, tensor) == SHOAL_ERR_STALE, "a stale handle was accepted");
    require(*CALL(shoal_last_error, ) != '\0', "the error has no message");
    CALL(shoal_domain_close, domain);
}

static void *run_thread(void *unused)
{
    pthread_barrier_wait(&turn); /* loaded */
    use_library();
    pthread_barrier_wait(&turn); /* used */
    pthread_barrier_wait(&turn); /* unloaded */
    return unused;
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: load LIBRARY");
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    require(pthread_create(&thread, NULL, run_thread, NULL) == 0, "cannot start a thread");

    library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    require(library != NULL, dlerror());
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    use_library();
    require(dlclose(library) == 0, "dlclose failed");
    pthread_barrier_wait(&turn);
    return pthread_join(thread, NULL);
}
