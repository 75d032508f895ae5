#include "tests/threads/threads.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_barrier_t start_line;
static void (*thread_body)(struct thread *thread);

static void *run_thread(void *thread)
{
    pthread_barrier_wait(&start_line);
    thread_body(thread);
    return NULL;
}

void run_threads(shoal_domain *domain, unsigned count, void (*body)(struct thread *thread))
{
    static uint64_t runs;
    struct thread threads[MOST_THREADS];
    pthread_t ids[MOST_THREADS];

    assert_that(count <= MOST_THREADS);
    /* Otherwise cmocka would jump from the failing thread into the main one's stack. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    thread_body = body;
    pthread_barrier_init(&start_line, NULL, count);
    runs++;
    for (unsigned i = 0; i < count; i++) {
        threads[i] = (struct thread){domain, i, runs * MOST_THREADS + i};
        assert_that(pthread_create(&ids[i], NULL, run_thread, &threads[i]) == 0);
    }
    for (unsigned i = 0; i < count; i++)
        pthread_join(ids[i], NULL);
    pthread_barrier_destroy(&start_line);
    unsetenv("CMOCKA_TEST_ABORT");
}

shoal_tensor tensor_saying(shoal_domain *domain, uint64_t value)
{
    int64_t length = 1 + (int64_t)(value % 40);
    shoal_tensor tensor;
    uint64_t *words;

    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT64, 1, &length, NULL, &tensor));
    words = shoal_tensor_data(tensor);
    for (int64_t i = 0; i < length; i++)
        words[i] = value;
    return tensor;
}

uint64_t consume_tensor(shoal_tensor tensor)
{
    shoal_tensor_info info;
    uint64_t *words, value;

    assert_ok(shoal_tensor_describe(tensor, &info));
    words = info.data;
    value = words[0];
    assert_that(info.shape[0] == 1 + (int64_t)(value % 40));
    for (int64_t i = 0; i < info.shape[0]; i++) {
        assert_that(words[i] == value);
        words[i] = ~value;
    }
    assert_ok(shoal_tensor_release(tensor));
    return value;
}
