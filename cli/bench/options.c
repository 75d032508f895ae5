/* The command line of shoal bench. */
#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/link.h"
#include "cli/common.h"
#include "cli/launch/placement.h"

#define MAX_SECONDS 86400
#define MAX_RATE 1e8

#define REFUSE(...) (complain(__VA_ARGS__), usage_error("shoal bench"))

static const char help[] =
    "usage: shoal bench [OPTIONS] [TRANSPORT...]\n"
    "\n"
    "Measures round trips and one-way streams between two processes on this host. The transports\n"
    "are Shoal's ring, tensor and rendezvous, and beside them mailbox, pipe and socket.\n"
    "By default it measures all six.\n"
    "\n"
    "  --sizes LIST       of messages, from 8 bytes to 1G (default 8,4K,64K,1M)\n"
    "  --wait LIST        spin, sleep, or Shoal's own default, adaptive (default spin,sleep)\n"
    "  --touch            write and read every byte, not only the first eight\n"
    "  --rate N           N round trips a second, each timed from when it was due\n"
    "  --seconds S        of round trips for each row (default 0.15)\n"
    "  --cpus LIST        such as 2,6 or 0-15: the first two are measured; the matrix has all\n"
    "  --nodes A,B        in place of --cpus: send from NUMA node A to node B\n"
    "  --memory-node N    place shared memory on that node\n"
    "  --matrix           also measure the round trip between each two CPUs\n"
    "  --only-matrix      measure nothing else\n"
    "  --json             print JSON in place of the table\n"
    "  --report FILE      also write a page of HTML with charts\n"
    "  -q, --quiet        show no progress\n"
    "  -h, --help         print this\n"
    "\n"
    "example: shoal bench ring pipe --sizes 64 --rate 50000 --seconds 5 --report latency.html\n";

const char *const wait_names[MAX_WAITS] = {
    [SHOAL_WAIT_ADAPTIVE] = "adaptive", [SHOAL_WAIT_SPIN] = "spin", [SHOAL_WAIT_SLEEP] = "sleep"};

static struct topology topology;

/* Reads a whole number at the start of `text`. If there is none, `rest` is not empty. */
static uint64_t leading_number(const char *text, const char **rest)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);

    *rest = isdigit((unsigned char)*text) ? end : "?";
    return value;
}

static void add_size(struct plan *plan, const char *text)
{
    uint64_t size = size_from(text);
    size_t place = 0;

    if (size < sizeof(uint64_t) || size > MAX_MESSAGE)
        REFUSE("a size is from 8 bytes to 1G, such as 64, 4K or 16M, and not '%s'", text);
    while (place < plan->size_count && plan->sizes[place] < size)
        place++;
    if (place < plan->size_count && plan->sizes[place] == size)
        return;
    if (plan->size_count == MAX_SIZES)
        REFUSE("--sizes takes at most %d sizes", MAX_SIZES);
    for (size_t i = plan->size_count++; i > place; i--)
        plan->sizes[i] = plan->sizes[i - 1];
    plan->sizes[place] = size;
}

static bool waits_by(const struct plan *plan, shoal_wait_mode wait)
{
    for (size_t i = 0; i < plan->wait_count; i++)
        if (plan->waits[i] == wait)
            return true;
    return false;
}

static void add_wait(struct plan *plan, const char *text)
{
    for (int wait = 0; wait < MAX_WAITS; wait++) {
        if (strcmp(text, wait_names[wait]) == 0) {
            if (!waits_by(plan, wait))
                plan->waits[plan->wait_count++] = wait;
            return;
        }
    }
    REFUSE("a wait is spin, sleep or adaptive, not '%s'", text);
}

static void add_transport(struct plan *plan, const char *text)
{
    for (int id = 0; id < TRANSPORTS; id++) {
        if (strcmp(text, transports[id].name) == 0) {
            plan->transports[id] = true;
            return;
        }
    }
    REFUSE("a transport is ring, tensor, rendezvous, mailbox, pipe or socket, not '%s'", text);
}

static void add_cpus(struct plan *plan, const char *text)
{
    const char *rest;
    uint64_t first = leading_number(text, &rest), last = first;

    if (*rest == '-')
        last = leading_number(rest + 1, &rest);
    if (*rest || last < first)
        REFUSE("--cpus takes numbers and ranges, such as 2,6 or 0-15, not '%s'", text);
    for (uint64_t number = first; number <= last; number++) {
        size_t i = 0;

        while (i < topology.count && (uint64_t)topology.cpus[i].number != number)
            i++;
        if (i == topology.count)
            REFUSE("CPU %ju does not exist, or this process may not use it", (uintmax_t)number);
        if (plan->cpu_count == CPU_SETSIZE)
            REFUSE("--cpus takes at most %d CPUs", CPU_SETSIZE);
        plan->cpus[plan->cpu_count++] = (int)number;
    }
}

static void add_each(struct plan *plan, const char *list, void (*add)(struct plan *, const char *))
{
    char item[64];

    do {
        int length = (int)strcspn(list, ",");

        snprintf(item, sizeof(item), "%.*s", length, list);
        add(plan, item);
        list += length;
    } while (*list++);
}

static void parse_nodes(int nodes[2])
{
    const char *rest;
    uint64_t from = leading_number(optarg, &rest), to = from, count = shoal_numa_node_count();

    if (*rest == ',')
        to = leading_number(rest + 1, &rest);
    if (*rest || from >= count || to >= count)
        REFUSE("--nodes takes two of the nodes 0 to %d, such as 0,0, not '%s'", (int)count - 1,
               optarg);
    nodes[0] = (int)from;
    nodes[1] = (int)to;
}

/* On `node`, or with -1 anywhere; if it can be, on `other`'s node but not on its core. */
static const struct cpu *choose_cpu(int node, const struct cpu *other)
{
    const struct cpu *best = NULL;
    int best_score = -1;

    for (const struct cpu *cpu = topology.cpus; cpu < topology.cpus + topology.count; cpu++) {
        int score =
            other ? 4 * (cpu->core != other->core) + 2 * (cpu != other) + (cpu->node == other->node)
                  : 0;

        if ((node < 0 || cpu->node == node) && score > best_score) {
            best = cpu;
            best_score = score;
        }
    }
    if (!best)
        REFUSE("this process may use no CPU of node %d", node);
    return best;
}

static void choose_cpus(struct plan *plan, const int nodes[2])
{
    if (plan->cpu_count) {
        if (nodes[0] >= 0)
            REFUSE("--cpus and --nodes exclude each other");
        plan->pair[0] = plan->cpus[0];
        plan->pair[1] = plan->cpus[plan->cpu_count > 1];
        return;
    }

    const struct cpu *sender = choose_cpu(nodes[0], NULL);
    plan->pair[0] = sender->number;
    plan->pair[1] = choose_cpu(nodes[1], sender)->number;
    for (const struct cpu *cpu = topology.cpus; cpu < topology.cpus + topology.count; cpu++)
        if (nodes[0] < 0 || cpu->node == nodes[0] || cpu->node == nodes[1])
            plan->cpus[plan->cpu_count++] = cpu->number;
}

static void check_matrix(const struct plan *plan)
{
    if (plan->cpu_count < 2)
        REFUSE("a matrix needs at least two CPUs");
    for (size_t i = 0; i < plan->cpu_count; i++)
        for (size_t j = 0; j < i; j++)
            if (plan->cpus[i] == plan->cpus[j])
                REFUSE("CPU %d is in the matrix twice", plan->cpus[i]);
}

static void complete_groups(struct plan *plan)
{
    bool share_a_cpu = plan->pair[0] == plan->pair[1];

    if (!plan->size_count)
        add_each(plan, "8,4K,64K,1M", add_size);
    if (!plan->wait_count)
        add_each(plan, share_a_cpu ? "sleep" : "spin,sleep", add_wait);
    if (share_a_cpu && waits_by(plan, SHOAL_WAIT_SPIN))
        REFUSE("spinning needs two CPUs, and both processes would be on CPU %d", plan->pair[0]);
    for (size_t i = 0; i < plan->wait_count; i++) {
        size_t largest = plan->sizes[plan->size_count - 1];
        bool any = false;

        for (int id = 0; id < TRANSPORTS; id++)
            any |= plan_includes(plan, id, plan->waits[i], largest);
        if (!any)
            REFUSE("none of these transports has %s waits and messages of %zu bytes: a ring's are "
                   "at most 1M, and only Shoal's transports are adaptive",
                   wait_names[plan->waits[i]], largest);
    }
}

void plan_parse(int argc, char **argv, struct plan *plan)
{
    static const struct option options[] = {
        {"sizes", required_argument, NULL, 's'},
        {"wait", required_argument, NULL, 'w'},
        {"touch", no_argument, NULL, 't'},
        {"rate", required_argument, NULL, 'r'},
        {"seconds", required_argument, NULL, 'S'},
        {"cpus", required_argument, NULL, 'c'},
        {"nodes", required_argument, NULL, 'n'},
        {"memory-node", required_argument, NULL, 'N'},
        {"matrix", no_argument, NULL, 'm'},
        {"only-matrix", no_argument, NULL, 'M'},
        {"json", no_argument, NULL, 'j'},
        {"report", required_argument, NULL, 'R'},
        {"quiet", no_argument, NULL, 'q'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool matrix = false, only_matrix = false;
    int option, nodes[2] = {-1, -1};

    *plan = (struct plan){.seconds = 0.15};
    topology_read(&topology);
    while ((option = getopt_long(argc, argv, "qh", options, NULL)) != -1) {
        switch (option) {
        case 's':
            add_each(plan, optarg, add_size);
            break;
        case 'w':
            add_each(plan, optarg, add_wait);
            break;
        case 't':
            plan->touch = true;
            break;
        case 'r':
            plan->rate = parse_real(argv[0], "--rate", 1, MAX_RATE);
            break;
        case 'S':
            plan->seconds = parse_real(argv[0], "--seconds", 0.001, MAX_SECONDS);
            break;
        case 'c':
            add_each(plan, optarg, add_cpus);
            break;
        case 'n':
            parse_nodes(nodes);
            break;
        case 'N':
            plan->placement =
                (shoal_placement){SHOAL_PLACE_NODE, parse_number(argv[0], "--memory-node", 0,
                                                                 shoal_numa_node_count() - 1)};
            break;
        case 'M':
            only_matrix = matrix = true;
            break;
        case 'm':
            matrix = true;
            break;
        case 'j':
            plan->json = true;
            break;
        case 'R':
            plan->report = optarg;
            break;
        case 'q':
            plan->quiet = true;
            break;
        case 'h':
            show_help(help);
        default:
            usage_error(argv[0]);
        }
    }
    for (int id = 0; id < TRANSPORTS; id++)
        plan->transports[id] = optind == argc;
    for (int i = optind; i < argc; i++)
        add_each(plan, argv[i], add_transport);
    choose_cpus(plan, nodes);
    if (matrix)
        check_matrix(plan);
    else
        plan->cpu_count = 0;
    if (only_matrix)
        plan->size_count = plan->wait_count = 0;
    else
        complete_groups(plan);
}
