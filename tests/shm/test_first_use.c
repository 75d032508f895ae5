/* What only a process that has not yet used the library can show. */
#include <pthread.h>

#include "tests/support/support.h"

static shoal_domain *domain;

static void *open_domain(void *unused)
{
    assert_ok(shoal_domain_open("test", NULL, &domain));
    return unused;
}

static void open_in_another_thread(void)
{
    pthread_t thread;

    assert_that(!pthread_create(&thread, NULL, open_domain, NULL) && !pthread_join(thread, NULL));
}

static void be_no_peer(void *unused)
{
    (void)unused;
    assert_error(shoal_domain_recover(domain), SHOAL_ERR_FORKED, "inherited");
}

static void a_fork_that_began_before_the_first_open_is_noticed(void **state)
{
    (void)state;
    assert_that(!pthread_atfork(open_in_another_thread, NULL, NULL));
    child_join(child_start(be_no_peer, NULL));
    shoal_domain_close(domain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_fork_that_began_before_the_first_open_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
