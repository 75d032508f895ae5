/* The steps of opening a file, for those who put checkpoints together from them. */
#pragma once

#include "ipc/checkpoint/file/header.h"
#include "ipc/checkpoint/file/reader.h"

/*
 * Opens `name` in a directory whose path is `folder`, or NULL if the name is a whole path. The
 * caller closes `*file` even if this fails.
 */
int checkpoint_attach(int directory, const char *folder, const char *name, shoal_checkpoint **file);

/* The caller frees the bytes, which may be NULL, in any case. */
int checkpoint_read_header(shoal_checkpoint *file, struct header *header);

/* Opens the chain below a file that has been decoded. */
int checkpoint_open_bases(shoal_checkpoint *file, int directory, const char *folder);

/* Lists the file's own tensors as its entries, and puts entries in their order. */
int checkpoint_index(shoal_checkpoint *file);
void checkpoint_sort_entries(shoal_checkpoint *checkpoint);

int lineage_read(int directory, const char *name, struct lineage *lineage);

/* Of that very save, under either of its names. SHOAL_ERR_CORRUPT if it is missing. */
int lineage_find(int directory, struct checkpoint_ref save, struct lineage *lineage);
