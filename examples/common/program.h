/* What each example needs as a program: its output, the time, and failing. */
#pragma once

#include <stdio.h>

/* Makes each line appear whole and at once, whichever process prints it. */
void output_open(void);

/* These end the process with a message if something cannot be written. */
void output_check(void);
FILE *file_open(const char *path, const char *mode);
void file_close(FILE *file, const char *path);

/* So that a file is refused now, and not after training. NULL is none. */
void file_check(const char *path);

double seconds_now(void);

/* Ends the process with Shoal's message unless `status` is SHOAL_OK. */
void check(int status);

/* From now on, check() answers a peer's death by waiting for the parent to end this process. */
void check_leaves_deaths_to_parent(void);
