/* What each example needs as a program: reading its arguments, and starting its processes. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define DEFAULT_DATA "/usr/share/datasets/fashion-mnist"

/* Both exit with status 2 and a message about `what`, such as "--epochs", if the text is bad. */
uint64_t argument_number(const char *what, const char *text, uint64_t low, uint64_t high);
const char *argument_folder(const char *what, const char *text);

/* fork() that exits if it fails. The child has `name` in ps, and is killed when its parent ends. */
pid_t process_fork(const char *name);
