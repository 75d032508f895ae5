/* What a rank finds in its environment: SHOAL_DOMAIN, and the variables that torchrun sets. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/launch/launch.h"

int find_free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int port = -1, fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&address, size) == 0 &&
        getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        port = ntohs(address.sin_port);
    close(fd);
    return port;
}

static void set_number(const char *name, int value)
{
    char text[16];

    snprintf(text, sizeof(text), "%d", value);
    setenv(name, text, true);
}

void set_rank_environment(const struct launch *launch, int rank)
{
    setenv("SHOAL_DOMAIN", launch->domain, true);

    set_number("RANK", rank);
    set_number("LOCAL_RANK", rank);
    set_number("ROLE_RANK", rank);
    set_number("GROUP_RANK", 0);
    set_number("WORLD_SIZE", launch->ranks);
    set_number("LOCAL_WORLD_SIZE", launch->ranks);
    set_number("ROLE_WORLD_SIZE", launch->ranks);
    set_number("GROUP_WORLD_SIZE", 1);
    setenv("ROLE_NAME", "default", true);

    setenv("MASTER_ADDR", "127.0.0.1", true);
    set_number("MASTER_PORT", launch->port);
    setenv("TORCHELASTIC_RUN_ID", launch->domain, true);
    set_number("TORCHELASTIC_RESTART_COUNT", launch->restarts);
    set_number("TORCHELASTIC_MAX_RESTARTS", launch->max_restarts);
    /* The launcher serves no store, so rank 0 must. */
    setenv("TORCHELASTIC_USE_AGENT_STORE", "False", true);

    /* Defaults, which the user's own settings override. */
    setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", false);
    if (launch->ranks > 1)
        setenv("OMP_NUM_THREADS", "1", false);
    if (launch->pin_to_gpu)
        setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", false);
    if (launch->prefix)
        setenv("PYTHONUNBUFFERED", "1", false);
}
