/*
 * shoal-serve: the network of shoal-train as a predictor. Each box is a process of its own:
 *
 *     client --images--> server --run--> normalise --> layers --> argmax --classes--> client
 *
 * The client (client.c) knows only the predictor's name. The server (server.c) registers each
 * checkpoint as a version of it, and the workers (stages.c) run the nodes of its graph.
 */
#pragma once

#include <shoal/shoal.h>

#include "network.h"
#include "program.h"

#define REGISTRY "models"
#define EXECUTOR "executor"
#define POOL "classifier"
#define PREDICTOR "perceptron"

#define STAGES 3
#define MAX_WORKERS 16 /* of one stage */
#define IN_FLIGHT 4    /* requests of one client, and runs of the graph */

struct flags {
    const char *data;
    const char *checkpoint; /* NULL: only a client */
    const char *domain;     /* NULL: a name is drawn */
    uint64_t workers, passes;
};

/* What a process is given. The data set is shared by inheritance, but each opens the domain. */
struct process {
    const struct flags *flags;
    struct dataset *data;
    shoal_domain *domain;
    unsigned stage; /* of a worker */
};

extern const char *const stage_names[STAGES];

void stages_create_pool(shoal_domain *domain, const struct dataset *data);
void stages_work(const struct process *process);
void server_run(const struct process *process);
void client_run(const struct process *process);
