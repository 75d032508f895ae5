#include "tests/soak/soak.h"

extern const struct activity domain_activity, tensor_activity, ring_activity, rendezvous_activity,
    work_activity, append_activity, object_activity, variable_activity, group_activity,
    varying_activity, broadcast_activity, abort_activity, model_activity, checkpoint_activity;
extern const struct activity predictor_activity, executor_activity;
extern const struct activity table_activity, step_activity;

/* A worker that is killed while it joins counts under the first. */
const struct activity *const activities[] = {
    &domain_activity, &tensor_activity,     &ring_activity,      &rendezvous_activity,
    &work_activity,   &append_activity,     &object_activity,    &variable_activity,
    &model_activity,  &group_activity,      &varying_activity,   &broadcast_activity,
    &abort_activity,  &checkpoint_activity, &predictor_activity, &executor_activity,
    &table_activity,  &step_activity,
};

const size_t activity_count = ARRAY_SIZE(activities);

_Static_assert(ARRAY_SIZE(activities) <= MAX_ACTIVITIES, "raise MAX_ACTIVITIES");
