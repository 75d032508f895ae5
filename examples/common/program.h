/* What each example needs as a program: reading its arguments, starting processes, failing. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define DEFAULT_DATA "/usr/share/datasets/fashion-mnist"

/* Both exit with status 2 and a message about `what`, such as "--epochs", if the text is bad. */
uint64_t argument_number(const char *what, const char *text, uint64_t low, uint64_t high);
const char *argument_folder(const char *what, const char *text);

/* fork() that exits if it fails. The child has `name` in ps, and is killed when its parent ends. */
pid_t process_fork(const char *name);

/* Ends the process with Shoal's message unless `status` is SHOAL_OK. */
void check(int status);

/* From now on, check() answers a peer's death by waiting for the parent to end this process. */
void check_leaves_deaths_to_parent(void);
