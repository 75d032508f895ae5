/* shoal top: the report of shoal stat, again and again. */
#include <getopt.h>
#include <limits.h>
#include <poll.h>
#include <shoal/core.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

/* The alternate screen, no cursor, and long lines cut rather than wrapped. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"

static const char help[] =
    "usage: shoal top [--interval SECONDS] [--count N] [NAME]\n"
    "\n"
    "Shows what 'shoal stat' does, and keeps it up to date until the job ends. On a terminal, the\n"
    "arrows, j, k, space and b scroll, and q quits. In a pipe it prints one report after another.\n"
    "NAME is by default $SHOAL_DOMAIN, or else the only live domain.\n"
    "\n"
    "  -i, --interval SECONDS  between reports (default 1)\n"
    "  -n, --count N           stop after N reports\n"
    "\n"
    "example: shoal top --interval 5 >> job.log\n";

struct top {
    char *name;
    double interval;
    int count;
    json_t *sample;
    bool on_screen, has_keys;
    struct termios before;
    sigset_t signals;
    int signal_fd;
    int fatal_signal;
    int first_line;
};

static void enter_screen(struct top *top)
{
    struct termios keys;

    if (!top->on_screen)
        return;
    top->has_keys = tcgetpgrp(STDIN_FILENO) == getpgrp() && !tcgetattr(STDIN_FILENO, &top->before);
    keys = top->before;
    keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    keys.c_cc[VMIN] = keys.c_cc[VTIME] = 0;
    if (top->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    fputs(ENTER_SCREEN, stdout);
}

static void leave_screen(const struct top *top)
{
    if (!top->on_screen)
        return;
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    if (top->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &top->before);
}

static void draw(struct top *top)
{
    struct winsize size = terminal_size();
    int rows = (size.ws_row ? size.ws_row : 24) - 1, lines = 0, number = 0;
    char *text, *rest;
    size_t length;
    FILE *page = allocated(open_memstream(&text, &length));

    print_screen(page, top->sample, size.ws_col);
    fclose(page);
    for (rest = allocated(text); *rest; rest++)
        lines += *rest == '\n';
    top->first_line = top->first_line > lines - rows ? lines - rows : top->first_line;
    top->first_line = top->first_line < 0 ? 0 : top->first_line;
    fputs("\033[H", stdout);
    for (rest = text; number < lines && number < top->first_line + rows; number++) {
        const char *line = strsep(&rest, "\n");

        if (number >= top->first_line)
            printf("\033[K%s%s\033[m\n", *line == '!' ? "\033[1m" : "", line);
    }
    printf("\033[J\033[%dH\033[7m q quits, the arrows scroll; lines %d-%d of %d \033[m", rows + 1,
           top->first_line + 1, number, lines);
    fflush(stdout);
    free(text);
}

/* False to quit. An arrow's escape sequence ends with A or B, and a page key's has 5 or 6. */
static bool read_keys(struct top *top)
{
    int page = terminal_size().ws_row - 2;
    char keys[64];
    ssize_t count = read(STDIN_FILENO, keys, sizeof(keys));

    for (ssize_t i = 0; i < count; i++) {
        if (keys[i] == 'q')
            return false;
        top->first_line += (keys[i] == 'j' || keys[i] == 'B') - (keys[i] == 'k' || keys[i] == 'A');
        top->first_line +=
            page * ((keys[i] == ' ' || keys[i] == '6') - (keys[i] == 'b' || keys[i] == '5'));
    }
    return count > 0;
}

/* False to quit. */
static bool read_signal(struct top *top)
{
    struct signalfd_siginfo info;

    if (read(top->signal_fd, &info, sizeof(info)) < 0 || info.ssi_signo == SIGWINCH)
        return true;
    if (info.ssi_signo != SIGTSTP) {
        top->fatal_signal = (int)info.ssi_signo;
        return false;
    }
    leave_screen(top);
    raise(SIGSTOP);
    enter_screen(top);
    return true;
}

/* Shows the sample until the next is due. False to quit. */
static bool show(struct top *top)
{
    double due = real_at(top->sample, "clock_seconds") + top->interval, left;

    do {
        struct pollfd inputs[] = {{top->signal_fd, POLLIN, 0},
                                  {top->has_keys ? STDIN_FILENO : -1, POLLIN, 0}};

        if (top->on_screen)
            draw(top);
        left = due - clock_seconds();
        if (poll(inputs, 2, left > 0 ? (int)(left * 1000) : 0) <= 0)
            break;
        if ((inputs[0].revents && !read_signal(top)) || (inputs[1].revents && !read_keys(top)))
            return false;
    } while (left > 0);
    return true;
}

static int watch(struct top *top)
{
    for (int shown = 1;; shown += top->count > 0) {
        json_t *before = top->sample;
        int rc;

        if (!top->on_screen) {
            puts(text_at(top->sample, "time"));
            print_screen(stdout, top->sample, 0);
            putchar('\n');
        }
        if (fflush(stdout) || (shown == top->count && !top->on_screen) || !show(top) ||
            shown == top->count)
            return 0;
        if ((rc = sample_take(top->name, before, &top->sample)))
            return rc;
        json_decref(before);
    }
}

/* So that whatever ends the command first gives the terminal back. */
static void catch_signals(struct top *top)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};

    sigemptyset(&top->signals);
    for (size_t i = 0; top->on_screen && i < sizeof(signals) / sizeof(*signals); i++)
        sigaddset(&top->signals, signals[i]);
    if ((top->signal_fd = signalfd(-1, &top->signals, SFD_CLOEXEC)) >= 0)
        sigprocmask(SIG_BLOCK, &top->signals, NULL);
}

static void parse_options(int argc, char **argv, struct top *top)
{
    static const struct option options[] = {
        {"interval", required_argument, NULL, 'i'},
        {"count", required_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };

    for (int option; (option = getopt_long(argc, argv, "i:n:h", options, NULL)) != -1;) {
        if (option == 'h')
            show_help(help);
        if (option == '?')
            usage_error(argv[0]);
        if (option == 'i')
            top->interval = parse_real(argv[0], "--interval", 0.05, LONGEST_INTERVAL);
        if (option == 'n')
            top->count = parse_number(argv[0], "--count", 1, INT_MAX);
    }
    top->name = choose_domain(argc, argv, optind, EXIT_FAILURE);
}

int command_top(int argc, char **argv)
{
    const char *terminal = getenv("TERM");
    struct top top = {.interval = 1};
    int rc;

    parse_options(argc, argv, &top);
    top.on_screen = isatty(STDOUT_FILENO) && terminal && *terminal && strcmp(terminal, "dumb");
    if (!(rc = sample_take(top.name, NULL, &top.sample))) {
        catch_signals(&top);
        enter_screen(&top);
        rc = watch(&top);
        leave_screen(&top);
        sigprocmask(SIG_UNBLOCK, &top.signals, NULL);
    }
    if (top.fatal_signal)
        raise(top.fatal_signal);
    if (rc == SHOAL_ERR_NOT_FOUND && top.sample) {
        complain("domain '%s' has ended", top.name);
        rc = 0;
    } else if (rc) {
        complain("%s", shoal_last_error());
    }
    json_decref(top.sample);
    free(top.name);
    return rc ? EXIT_FAILURE : EXIT_SUCCESS;
}
