/* The training job, as one process sees it. job.c is the part to read first. */
#pragma once

#include <shoal/shoal.h>

#include "flags.h"
#include "network.h"
#include "program.h"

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
/* Waits for a trainer's batch. False if the step, an epoch's last, has none for it. */
bool job_receive(const struct job *job, uint64_t step, unsigned rank, shoal_message *message);
void job_train(const struct job *job, unsigned rank);

/* resume.c. These do nothing without --checkpoint. */

/* Inside `step`, for one trainer: asks for a checkpoint of that step if one is due. */
void job_save_if_due(const struct job *job, uint64_t step);
/* Saves whatever step the trainers reach next, and waits until that is durable. */
void job_save_now(const struct job *job);
void job_resume(const struct job *job);
/* After a trainer's death, in the same domain. False if there is nothing to go back to. */
bool job_roll_back(const struct job *job);
