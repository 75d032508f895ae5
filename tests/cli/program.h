/* Runs a real program inside a sandbox_test(), one at a time, and follows its output. */
#pragma once

#include "tests/support/support.h"

#define SHOAL (SHOAL_BIN_DIR "/shoal")
#define SHOAL_PIPELINE (SHOAL_BIN_DIR "/shoal-pipeline")
#define SHOAL_SERVE (SHOAL_BIN_DIR "/shoal-serve")
#define SHOAL_TRAIN (SHOAL_BIN_DIR "/shoal-train")

extern struct program {
    pid_t pid;            /* also its process group */
    int status;           /* once it has ended: its exit status, or minus the signal */
    char output[1 << 20]; /* what has been read so far */
    char errors[1 << 16]; /* once it has ended */
} program;

/* Exits with 77, which is a skip, if a program was left out of the build. */
void require_program(const char *path);

/*
 * Standard output is a pipe of one page. So a program that prints as it goes is never far past the
 * last line that the test has asked for, however the two are scheduled.
 */
#define program_start(...) program_start_array((const char *[]){__VA_ARGS__, NULL})
void program_start_array(const char *const *arguments);

/* Reads on to the next `words`, and returns the rest of their line. */
const char *program_await(const char *words);
/* The same, but false if the output ends first. */
bool program_await_or_end(const char *words);
/* The same, for the number that follows them. */
int program_await_number(const char *words);

/* Waits for the end, and fails if any of the program's processes or domains is still there. */
int program_finish(void);
/* The same with no such check, for a test that has children of its own. */
int program_collect(void);
#define program_run(...) (program_start(__VA_ARGS__), program_finish())

/* Sends SIGKILL to a process or a group, and waits for all the rest to go without further help. */
void program_kill(pid_t victim);

#define assert_exit(call, wanted, words) expect_exit(call, wanted, words, __FILE__, __LINE__)
/* Standard error must contain `words`. */
void expect_exit(int status, int wanted, const char *words, const char *file, int line);
#define assert_printed(words) assert_that(strstr(program.output, words))

int count_occurrences(const char *text, const char *words);

/* Reads /proc/PID/NAME. The result lasts until the next call. */
const char *process_file(pid_t pid, const char *name);

/* Waits, at most PATIENCE, until /proc/PID/NAME contains `words`. */
void await_process(pid_t pid, const char *name, const char *words);
