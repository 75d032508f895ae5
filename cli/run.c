/* shoal run: the command line and the domain. launch/ has the processes. */
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <shoal/domain.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/common.h"
#include "cli/launch/launch.h"
#include "cli/launch/placement.h"

#define MAX_RANKS (SHOAL_MAX_PEERS - 1) /* the launcher is a peer too */

static const char help[] =
    "usage: shoal run -n N [OPTIONS] [--] COMMAND [ARGS]\n"
    "\n"
    "Starts N ranks of COMMAND in one domain, which lasts until the last of them has ended.\n"
    "Each finds SHOAL_DOMAIN, RANK, WORLD_SIZE and torchrun's other variables set.\n"
    "\n"
    "  -n, --ranks N       how many ranks; there may be more than cores\n"
    "  --max-restarts K    restart after a failure, K times in all (default 0)\n"
    "  --restart-group     restart all ranks, not only the one that failed\n"
    "  --prefix            put [RANK] before each line of output\n"
    "  --no-pin            do not pin the ranks to NUMA nodes and cores\n"
    "  --pin-to-gpu        pin rank R to the NUMA node of CUDA device R\n"
    "  --grace SECONDS     how long a rank may take to end before it is killed (default 30)\n"
    "  --domain NAME       the domain's name, or a file's path (default: a unique name)\n"
    "  --capacity SIZE     a limit on the domain's memory, such as 8G (default: the host's)\n"
    "  -h, --help          print this\n"
    "\n"
    "Exits with the status of the first failure that was not restarted, or 128 + its signal.\n"
    "\n"
    "example: shoal run -n 2 --max-restarts 3 -- shoal-train --checkpoint ckpt\n";

static void parse_options(int argc, char **argv, struct launch *launch)
{
    static const struct option options[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"max-restarts", required_argument, NULL, 'k'},
        {"restart-group", no_argument, NULL, 'r'},
        {"prefix", no_argument, NULL, 'p'},
        {"no-pin", no_argument, NULL, 'u'},
        {"pin-to-gpu", no_argument, NULL, 'G'},
        {"grace", required_argument, NULL, 'g'},
        {"domain", required_argument, NULL, 'd'},
        {"capacity", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int option;

    while ((option = getopt_long(argc, argv, "+n:h", options, NULL)) != -1) {
        switch (option) {
        case 'n':
            launch->ranks = parse_number(argv[0], "--ranks", 1, MAX_RANKS);
            break;
        case 'k':
            launch->max_restarts = parse_number(argv[0], "--max-restarts", 0, INT_MAX);
            break;
        case 'g':
            launch->grace = parse_number(argv[0], "--grace", 0, INT_MAX);
            break;
        case 'r':
            launch->restart_group = true;
            break;
        case 'p':
            launch->prefix = true;
            break;
        case 'u':
            launch->pin = false;
            break;
        case 'G':
            launch->pin_to_gpu = true;
            break;
        case 'd':
            launch->domain = optarg;
            break;
        case 'c':
            if (!(launch->capacity = size_from(optarg))) {
                complain("--capacity must be a size such as 512M or 8G, not '%s'", optarg);
                usage_error(argv[0]);
            }
            break;
        case 'h':
            show_help(help);
        default:
            usage_error(argv[0]);
        }
    }
    if (!launch->ranks || optind == argc) {
        complain("run needs %s", launch->ranks ? "a command" : "-n, the number of ranks");
        usage_error(argv[0]);
    }
    if (launch->pin_to_gpu && !launch->pin) {
        complain("--pin-to-gpu and --no-pin exclude each other");
        usage_error(argv[0]);
    }
    launch->command = argv + optind;
}

static void find_gpus(struct gpus *gpus)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");

    gpus_read("", gpus);
    if (!gpus->count) {
        complain("--pin-to-gpu: this process can use no NVIDIA GPU");
        exit(EXIT_FAILURE);
    }
    gpus_select(gpus, visible);
    if (!gpus->count) {
        complain("--pin-to-gpu: CUDA_VISIBLE_DEVICES='%s' names no GPU by index or UUID", visible);
        exit(EXIT_FAILURE);
    }
}

static struct rank *plan_ranks(struct launch *launch)
{
    struct rank *ranks = shared_memory(launch->ranks * sizeof(*ranks));
    struct topology topology;
    struct gpus gpus = {.count = 0};
    int nodes[MAX_RANKS];

    if (launch->pin_to_gpu)
        find_gpus(&gpus);
    topology_read(&topology);
    topology_sort(&topology);
    launch->pin = launch->pin && topology.count;
    if (launch->pin)
        topology_choose_nodes(&topology, &gpus, launch->ranks, nodes);
    for (int i = 0; i < launch->ranks; i++) {
        ranks[i].number = i;
        if (launch->pin)
            topology_place(&topology, nodes, i, launch->ranks, &ranks[i].cpus);
    }
    return ranks;
}

/* Otherwise the domain or a pipe would get a closed stream's number, and with it the output. */
static void fill_closed_streams(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

int command_run(int argc, char **argv)
{
    struct launch launch = {.grace = 30, .pin = true};
    shoal_domain *domain;
    struct rank *ranks;
    int status;

    parse_options(argc, argv, &launch);
    ranks = plan_ranks(&launch);
    fill_closed_streams();
    /* As a peer, the launcher keeps the domain's contents while no rank is alive. */
    if (shoal_domain_open(launch.domain,
                          SHOAL_OPTIONS(domain, .mode = SHOAL_CREATE, .capacity = launch.capacity),
                          &domain)) {
        complain("%s", shoal_last_error());
        return EXIT_FAILURE;
    }
    launch.domain = shoal_domain_name(domain);
    launch.output_lock = shared_memory(sizeof(pthread_mutex_t));
    relay_init_lock(launch.output_lock);
    status = supervise(&launch, ranks);
    shoal_domain_close(domain);
    return status;
}
