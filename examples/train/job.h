/* The training job, as one process sees it. job.c is the part to read first. */
#pragma once

#include <shoal/shoal.h>

#include "flags.h"
#include "network.h"

struct job {
    const struct flags *flags;
    const struct dataset *data;
    uint64_t batches, steps; /* in an epoch */

    shoal_domain *domain;
    shoal_workqueue *queue;
    shoal_rendezvous *rendezvous;
    shoal_variable *variables[4];
    struct model model;
    uint64_t *steps_done;
};

/* Joins the job in the domain called `name`, or with NULL starts one. Set flags and data first. */
void job_open(struct job *job, const char *name);
void job_close(struct job *job);

void job_load(const struct job *job);
void job_train(const struct job *job, unsigned rank);

/* Both do nothing without --checkpoint. */
void job_save(const struct job *job);
void job_resume(const struct job *job);

/* Ends the process with Shoal's message unless `status` is SHOAL_OK. */
void check(int status);
