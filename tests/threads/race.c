/* Shows that ThreadSanitizer sees into a domain: two threads write one tensor with no order. */
#include "tests/threads/threads.h"

static volatile uint8_t *data;

static void scribble(struct thread *thread)
{
    for (int i = 0; i < 1000000; i++)
        data[i % 64] = (uint8_t)thread->index;
}

int main(void)
{
    shoal_domain *domain;
    shoal_tensor tensor;

    /* The report may end the program, so the sandbox is removed first. */
    if (domain_setup((void **)&domain))
        return 1;
    tensor = patterned_tensor(domain, 64, 0);
    data = shoal_tensor_data(tensor);
    if (sandbox_teardown(NULL))
        return 1;
    run_threads(domain, 2, scribble);
    return 0;
}
