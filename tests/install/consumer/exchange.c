/* Two processes: the parent sends a tensor, and the child doubles it and sends it back. */
#include <shoal/shoal.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LENGTH 1000
#define PATIENCE SHOAL_SECONDS(60)

struct link {
    shoal_domain *domain;
    shoal_ring *there;
    shoal_ring *back;
};

static void require(bool ok, const char *complaint)
{
    if (!ok) {
        fprintf(stderr, "exchange: %s\n", complaint);
        exit(1);
    }
}

static void check(int status)
{
    if (status != SHOAL_OK) {
        fprintf(stderr, "exchange: %s: %s\n", shoal_status_name(status), shoal_last_error());
        exit(1);
    }
}

static struct link open_link(const char *name)
{
    struct link link;
    check(shoal_domain_open(name, NULL, &link.domain));
    check(shoal_ring_open(link.domain, "there", NULL, &link.there));
    check(shoal_ring_open(link.domain, "back", NULL, &link.back));
    return link;
}

static void close_link(struct link link)
{
    shoal_ring_close(link.there);
    shoal_ring_close(link.back);
    shoal_domain_close(link.domain);
}

static int run_child(const char *name)
{
    struct link link = open_link(name);
    shoal_tensor tensor;
    check(shoal_ring_recv(link.there, PATIENCE, &tensor));
    int32_t *values = shoal_tensor_data(tensor);
    for (int i = 0; i < LENGTH; i++)
        values[i] *= 2;
    check(shoal_ring_send(link.back, tensor, PATIENCE));
    close_link(link);
    return 0;
}

static int run_parent(const char *program)
{
    struct link link = open_link(NULL);
    const char *name = shoal_domain_name(link.domain);
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (child == 0) {
        execl(program, program, name, (char *)NULL);
        _exit(127);
    }

    shoal_tensor tensor;
    check(shoal_tensor_alloc(link.domain, SHOAL_INT32, 1, (int64_t[]){LENGTH}, NULL, &tensor));
    int32_t *values = shoal_tensor_data(tensor);
    for (int i = 0; i < LENGTH; i++)
        values[i] = i;
    check(shoal_ring_send(link.there, tensor, PATIENCE));

    check(shoal_ring_recv(link.back, PATIENCE, &tensor));
    values = shoal_tensor_data(tensor);
    for (int i = 0; i < LENGTH; i++)
        require(values[i] == 2 * i, "the tensor came back wrong");
    check(shoal_tensor_release(tensor));

    int status;
    require(waitpid(child, &status, 0) == child && status == 0, "the child failed");
    close_link(link);
    return 0;
}

int main(int argc, char **argv)
{
    return argc > 1 ? run_child(argv[1]) : run_parent(argv[0]);
}
