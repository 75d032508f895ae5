/* What the subcommands share. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/types.h>

#define EXIT_USAGE 2

/* Each takes its own name as argv[0], and returns the exit status. */
int command_bench(int argc, char **argv);
int command_check(int argc, char **argv);
int command_checkpoint(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_gc(int argc, char **argv);
int command_ls(int argc, char **argv);
int command_run(int argc, char **argv);
int command_stat(int argc, char **argv);
int command_top(int argc, char **argv);

/* For a subcommand with no option but --help. Returns the index of its first operand. */
int parse_help_only(int argc, char **argv, const char *help);

/* The value of the option that getopt() has just returned. Exits if it is out of range. */
int parse_number(const char *command, const char *flag, int low, int high);
double parse_real(const char *command, const char *flag, double low, double high);

/* The bytes in a size such as 64, 4K or 8GiB. 0 if it is none. */
uint64_t size_from(const char *text);

/* Prints `help` and exits. */
_Noreturn void show_help(const char *help);

/* Points to the help of `command`, after a message about the mistake, and exits with EXIT_USAGE. */
_Noreturn void usage_error(const char *command);

/* A copy of `text` with whatever a terminal would not simply show written as \xNN. Free it. */
char *printable(const char *text);

struct short_text {
    char text[32];
};

/* Such as 1.5G, and 3m20s. */
struct short_text bytes_text(uint64_t bytes);
struct short_text duration_text(double seconds);

/* The time of day in UTC, as 2026-03-02T09:14:07Z. */
struct short_text date_text(void);

uint64_t nanoseconds_now(void);

/* In a new child: asks for this signal when `parent` dies, and exits if it has already. */
void follow_parent(pid_t parent, int number);

/* Zeros unless standard output is a terminal. */
struct winsize terminal_size(void);

/* Prints a size at the right of nine columns. */
void print_bytes(uint64_t bytes);

/* Prints a message to standard error, as one line of printable text. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* Exits with a message if an allocation gave NULL. */
void *allocated(void *memory);

/* Zeroed memory that children will share. It lasts as long as the process. */
void *shared_memory(size_t size);
