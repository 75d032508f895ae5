/* shoal-word2vec on a made-up text, in which the words of one topic always come together. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cli/program.h"

#define SHOAL_WORD2VEC (SHOAL_BIN_DIR "/shoal-word2vec")
#define DICTIONARY "/usr/share/dictd/gcide.dict.dz"
#define TOPICS 60
#define WORDS_IN_TOPIC 12
#define LINES 6000
#define WORDS_IN_LINE 20
#define SMALL "--dim", "16", "--workers", "2", "--near", "T7w3 t41w0"

static const char *write_text(const char *start)
{
    FILE *file = fopen(sandbox_path("text"), "w");
    uint64_t seed = 1;

    fputs(start, file);
    for (int line = 0; line < LINES; line++) {
        uint64_t topic = random_below(&seed, TOPICS);

        for (int word = 0; word < WORDS_IN_LINE; word++)
            fprintf(file, "t%dw%d ", (int)topic, (int)random_below(&seed, WORDS_IN_TOPIC));
        fprintf(file, "once%d.\r\n", line);
    }
    assert_int_equal(fclose(file), 0);
    return sandbox_path("text");
}

static void assert_neighbours(const char *word, const char *topic)
{
    const char *line = strstr(program.output, word);
    char *copy;

    assert_non_null(line);
    copy = strndup(line, strcspn(line, "\n"));
    if (count_occurrences(copy, topic) != 8)
        fail_msg("%s\n", copy);
    free(copy);
}

static void assert_learned(void)
{
    assert_printed("vocabulary=720 left_out=6000");
    assert_neighbours("t7w3:", " t7w");
    assert_neighbours("t41w0:", " t41w");
}

static void it_learns_and_writes_vectors(void **state)
{
    /* A byte order mark, curly quotes, and a byte of Latin-1. */
    const char *text = write_text("\xef\xbb\xbf\u201c\u00c9t\u00e9\u201d \u00e9T\u00c9 "
                                  "\u00e9t\u00e9,\u00e9t\u00e9\xe9\u00e9t\u00e9 ");
    size_t room = 0, lines = 0;
    bool has_summer = false;
    char *line = NULL;
    FILE *file;

    (void)state;
    assert_int_equal(program_run(SHOAL_WORD2VEC, SMALL, "--epochs", "5", "--output",
                                 sandbox_path("vectors"), "--data", text),
                     0);
    assert_printed("words=630025 words_per_second=");
    assert_printed("vocabulary=721 left_out=6000");
    assert_neighbours("t7w3:", " t7w");
    file = fopen(sandbox_path("vectors"), "r");
    for (; getline(&line, &room, file) > 0; lines++) {
        assert_true(lines ? count_occurrences(line, " ") == 16 : !strcmp(line, "721 16\n"));
        has_summer |= !strncmp(line, "\u00e9t\u00e9 ", 6);
    }
    assert_true(lines == 722 && has_summer);
    free(line);
    fclose(file);
}

/* It goes on until it is told to end, so each kill finds it at work. */
static void killed_workers_are_replaced(void **state)
{
    pid_t worker;

    (void)state;
    program_start(SHOAL_WORD2VEC, SMALL, "--epochs", "100000", "--checkpoint",
                  sandbox_path("saves"), "--data", write_text(""));
    worker = program_await_number("started worker-0 pid=");
    for (int kills = 0; kills < 3; kills++) {
        program_await("% done");
        kill(worker, SIGKILL);
        worker = program_await_number("started worker-0 pid=");
    }
    kill(program.pid, SIGTERM);
    assert_int_equal(program_finish(), -SIGTERM);
    assert_printed("saved step ");
    assert_int_equal(count_occurrences(program.errors, "worker-0 died (Killed): replacing it"), 3);
}

static void it_resumes_after_a_kill_and_a_sigterm(void **state)
{
#define JOB                                                                                   \
    SHOAL_WORD2VEC, SMALL, "--epochs", "12", "--checkpoint", sandbox_path("saves"), "--data", \
        sandbox_path("text")
    pid_t worker;

    (void)state;
    write_text("");
    program_start(JOB);
    worker = program_await_number("started worker-0 pid=");
    kill(worker, SIGKILL);
    program_await("started worker-0 pid=");
    kill(-program.pid, SIGTERM);
    program_finish();
    assert_int_equal(program_run(JOB), 0);
    assert_printed("resumed after ");
    assert_learned();
    assert_int_equal(program_run(JOB), 0);
    assert_printed("words_per_second=0");
    assert_learned();
    assert_exit(program_run(JOB, "--seed", "2"), 1, "--seed 1, and this run has");
}

static void an_accent_of_its_own_stays_in_its_word(void **state)
{
    (void)state;
    assert_int_equal(program_run(SHOAL_WORD2VEC, "--epochs", "1", "--min-count", "1", "--near",
                                 "nai\u0308ve", "--data", write_text("Nai\u0308ve ")),
                     0);
    assert_printed("vocabulary=6721 ");
}

static void bad_input_is_named(void **state)
{
    FILE *file = fopen(sandbox_path("wide"), "w");

    (void)state;
    fwrite("\xff\xfeh\0i\0", 1, 6, file);
    fclose(file);
    assert_exit(program_run(SHOAL_WORD2VEC, "--data", sandbox_path("wide")), 1, "UTF-16");
    assert_exit(program_run(SHOAL_WORD2VEC, "--data", sandbox_path("missing")), 1, "No such file");
    assert_exit(program_run(SHOAL_WORD2VEC, "--data", "/dev/null"), 1, "empty");
    assert_exit(program_run(SHOAL_WORD2VEC, "--dim", "0"), 2, "--dim");
    assert_exit(program_run(SHOAL_WORD2VEC, "--output", sandbox_path("no/folder"), "--data",
                            write_text("")),
                1, "cannot write");
    assert_exit(program_run(SHOAL_WORD2VEC, "--epochs", "1", "--min-count", "9999", "--data",
                            sandbox_path("text")),
                1, "lower --min-count");
}

static void the_dictionary_gives_neighbours_that_make_sense(void **state)
{
    const char *colours;

    (void)state;
    skip_if_sanitized();
    if (!getenv("SHOAL_TEST_FULL") || access(DICTIONARY, R_OK))
        skip();
    program_start(SHOAL_WORD2VEC, "--epochs", "1", "--dim", "32", "--near", "red");
    while (program_await_or_end("% done"))
        continue;
    assert_int_equal(program_finish(), 0);
    assert_non_null(colours = strstr(program.output, "red:"));
    assert_true(!!strstr(colours, " blue") + !!strstr(colours, " yellow") +
                    !!strstr(colours, " green") + !!strstr(colours, " brown") +
                    !!strstr(colours, " black") + !!strstr(colours, " white") >=
                2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(it_learns_and_writes_vectors),
        sandbox_test(killed_workers_are_replaced),
        sandbox_test(it_resumes_after_a_kill_and_a_sigterm),
        sandbox_test(an_accent_of_its_own_stays_in_its_word),
        sandbox_test(bad_input_is_named),
        sandbox_test(the_dictionary_gives_neighbours_that_make_sense),
    };

    require_program(SHOAL_WORD2VEC);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
