/* All of Shoal. Start with domain.h and tensor.h; core.h has the conventions. */
#ifndef SHOAL_SHOAL_H
#define SHOAL_SHOAL_H

#include <shoal/checkpoint.h>
#include <shoal/collective.h>
#include <shoal/core.h>
#include <shoal/domain.h>
#include <shoal/executor.h>
#include <shoal/graph.h>
#include <shoal/initializer.h>
#include <shoal/numa.h>
#include <shoal/observe.h>
#include <shoal/optimizer.h>
#include <shoal/poll.h>
#include <shoal/registry.h>
#include <shoal/rendezvous.h>
#include <shoal/ring.h>
#include <shoal/save.h>
#include <shoal/scope.h>
#include <shoal/step.h>
#include <shoal/store.h>
#include <shoal/table.h>
#include <shoal/tensor.h>
#include <shoal/workqueue.h>

#endif
