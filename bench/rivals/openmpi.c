/* OpenMPI over its shared-memory transport, tuned for each size. mpirun starts the workers. */
#include <err.h>
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/rivals/network.h"
#include "bench/work.h"

static int other;
static float *buffer;

static void set_parameter(const char *name, const char *value)
{
    char variable[96];

    snprintf(variable, sizeof(variable), "OMPI_MCA_%s", name);
    must(setenv(variable, value, 1), "setenv");
}

/* No network, no ssh, and every file in the scratch folder. */
static void confine(void)
{
    char scratch[PATH_MAX];

    must(getcwd(scratch, sizeof(scratch)) ? 0 : -1, "getcwd");
    /* mpirun's control port listens on every interface, whatever it is told to use. */
    if (!enter_private_network())
        warnx("no network namespace is allowed here, so mpirun listens on every interface");
    set_parameter("pml", "ob1");
    set_parameter("btl", "self,vader");
    set_parameter("osc", "sm");
    set_parameter("plm", "isolated");
    set_parameter("oob_tcp_if_include", "lo");
    set_parameter("btl_vader_backing_directory", scratch);
    set_parameter("orte_tmpdir_base", scratch);
}

static void tune(size_t bytes)
{
    bool large = bytes > MiB;

    set_parameter("mpi_yield_when_idle", "0");
    set_parameter("btl_vader_eager_limit", "32768");
    set_parameter("btl_vader_single_copy_mechanism", large ? "cma" : "none");
    if (large || bytes == 4 * KiB) {
        set_parameter("coll_tuned_use_dynamic_rules", "1");
        set_parameter("coll_tuned_allreduce_algorithm", large ? "6" : "3");
    }
    /* Otherwise each large all-reduce maps its temporary buffer afresh and faults it in. */
    setenv("MALLOC_MMAP_MAX_", "0", 1);
    setenv("MALLOC_TRIM_THRESHOLD_", "2000000000", 1);
}

static void launch(const struct match *match)
{
    char ranks[16];
    const char *mpirun[] = {
        MPIRUN, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks, NULL,
    };

    snprintf(ranks, sizeof(ranks), "%d", match_processes(match));
    confine();
    tune(match->bytes);
    launch_workers_through(match, mpirun, "OMPI_COMM_WORLD_RANK");
}

/* An MPI call that fails ends the job, so there are no results to check. */
static void setup(struct worker *worker)
{
    MPI_Init(NULL, NULL);
    other = !worker->rank;
}

static void send_number(uint64_t number)
{
    MPI_Send(&number, 1, MPI_UINT64_T, other, 0, MPI_COMM_WORLD);
}

static uint64_t receive_number(uint64_t expected)
{
    uint64_t number = ~expected;

    MPI_Recv(&number, 1, MPI_UINT64_T, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return number;
}

static void run_rtt(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, send_number, receive_number);
}

static void setup_allreduce(struct worker *worker)
{
    setup(worker);
    buffer = private_floats(worker->match->bytes);
}

static void sum(float *data, size_t count)
{
    MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void run_allreduce(struct worker *worker, uint64_t steps)
{
    reduce_steps(worker, steps, buffer, sum);
}

const struct contender openmpi_rtt = {.launch = launch, .setup = setup, .run = run_rtt};
const struct contender openmpi_allreduce = {
    .launch = launch, .setup = setup_allreduce, .run = run_allreduce};
