/* The board and the journal, for observers. Each gives no figure until it has been used. */
#pragma once

#include "ipc/description.h"

void steps_describe(const shoal_domain *domain, struct description *out);
void checkpoints_describe(const shoal_domain *domain, struct description *out);
