/* The files and flags that shoal-train takes, and those that it refuses. */
#include <string.h>

#include "tests/examples/idx_files.h"

#define assert_refused(words)                      \
    do {                                           \
        assert_exit(program_run(TRAIN), 1, words); \
        assert_string_equal(program.output, "");   \
    } while (0)

/* Changes a fresh copy of the data set with a shell command, which runs in its folder. */
static void alter(const char *command)
{
    static const char script[] =
        "[ -d sound ] || cp -r data sound; rm -r data; cp -r sound data; cd data; "
        "I=train-images-idx3-ubyte L=train-labels-idx1-ubyte; "
        "poke() { printf $3 | dd of=$1 bs=1 seek=$2 conv=notrunc; }; eval \"$0\"";

    assert_exit(program_run("sh", "-ec", script, command), 0, "");
}

static void the_usual_names_and_packings_are_read(void **state)
{
    static const char *const changes[] = {
        "gzip *",
        "gzip -k train-*; touch README ._$I",
        "for f in *; do gzip $f; mv $f.gz $f; done",
        "for f in *; do mv $f $f.gz; done",
        "(head -c 999 $I | gzip; tail -c +1000 $I | gzip) >$I.gz; rm $I",
        "for f in *; do mv $f $(echo $f | sed s/-idx/.idx/); mkdir $f; done",
        "for f in *; do mv $f emnist-digits-$(echo $f | sed s/t10k/test/); done",
        "for f in *; do rm $f; ln -s ../sound/$f; done",
    };
    struct result result = train("--epochs=2");

    (void)state;
    for (size_t i = 0; i < sizeof(changes) / sizeof(changes[0]); i++) {
        alter(changes[i]);
        assert_same(result, train("--epochs=2"));
    }

    alter("for f in *; do : >set-ab-$f; : >set-b-$f; mv $f set-a-$f; done");
    assert_refused("several sets");
    assert_same(result, train("--epochs=2", "--data=data/set-a"));
    assert_same(result, train("--epochs=2", "--data=data/set-a-"));
}

static void every_element_type_is_read(void **state)
{
    static const int types[] = {IDX_SHORT, IDX_INT, IDX_FLOAT, IDX_DOUBLE};
    struct result result = train("--epochs=2");

    (void)state;
    for (size_t i = 0; i < sizeof(types) / sizeof(types[0]); i++) {
        write_images(TRAIN_IMAGES, types[i], TRAIN_SAMPLES, 7, 1);
        write_labels(TRAIN_LABELS, types[i], TRAIN_SAMPLES);
        assert_same(result, train("--epochs=2"));
    }
}

static void a_set_may_be_smaller_than_a_batch(void **state)
{
    (void)state;
    write_images(TRAIN_IMAGES, IDX_UBYTE, 3, 40, 1);
    write_labels(TRAIN_LABELS, IDX_UBYTE, 3);
    write_images(TEST_IMAGES, IDX_UBYTE, 3, 40, 1);
    write_labels(TEST_LABELS, IDX_UBYTE, 3);
    assert_that(train("--trainers=3").accuracy == 1);
    assert_printed("of 200 pixels");
}

static void unsound_files_are_named_with_the_cause(void **state)
{
    static const char *const cases[][2] = {
        {"rm *", TRAIN_IMAGES ": no such file"},
        {"rm t10k-labels*", TEST_LABELS ": no such file"},
        {"rm $L; ln -s nowhere $L", TRAIN_LABELS ": No such file"},
        {": >$I", TRAIN_IMAGES ": cut short: there is no IDX header"},
        {"truncate -s 10 $I", TRAIN_IMAGES ": cut short inside the header"},
        {"truncate -s -1 $L", TRAIN_LABELS ": cut short: it has 800 of 801 bytes"},
        {"echo >>$L", TRAIN_LABELS ": longer than"},
        {"echo '<html>' >$I", TRAIN_IMAGES ": not an IDX file"},
        {"poke $I 2 '\\012'", TRAIN_IMAGES ": not an IDX file"},
        {"gzip $I; truncate -s 2000 $I.gz", TRAIN_IMAGES ".gz: cut short"},
        {"gzip $I; truncate -s -3 $I.gz", TRAIN_IMAGES ".gz: cut short"},
        {"gzip $I; poke $I.gz $(($(wc -c <$I.gz) - 8)) oops", ".gz: incorrect data check"},
        {"poke $I 4 '\\377\\377\\377\\377\\377\\377\\377\\377'", "more data than this machine"},
        {"poke $I 4 '\\0\\0\\0\\0'", TRAIN_IMAGES ": empty"},
        {"cp $L $I", TRAIN_IMAGES ": not images"},
        {"cp $I $L", TRAIN_LABELS ": not labels"},
        {"cp t10k-labels* $L", TRAIN_LABELS " has 200 labels, but " TRAIN_IMAGES " has 801"},
        {"poke t10k-labels* 9 '\\007'", TEST_LABELS " has the label 7"},
        {"poke $L 2 '\\011'; poke $L 9 '\\377'", TRAIN_LABELS ": label 1 is -1"},
    };

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        alter(cases[i][0]);
        assert_refused(cases[i][1]);
    }

    alter("");
    write_images(TEST_IMAGES, IDX_UBYTE, TEST_SAMPLES, 8, 1);
    assert_refused(TEST_IMAGES " has images of 40 pixels");
    write_images(TEST_IMAGES, IDX_UBYTE, 1, 60000, 1);
    assert_refused("the limit is 262144");
    write_images(TEST_IMAGES, IDX_FLOAT, TEST_SAMPLES, 7, 1);
    shell("printf '\\177\\300' | dd of=" TEST_IMAGES " bs=1 seek=16 conv=notrunc");
    assert_refused(TEST_IMAGES ": image 0 has a pixel that is not a finite number");
    assert_exit(program_run(TRAIN, "--data=absent"), 1, "absent: no such folder");
    assert_exit(program_run(TRAIN, "--data=absent/too"), 1, "absent/too: No such file");
}

static void bad_flags_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"--loaders=0", "--loaders must be a whole number from 1 to 64, not '0'"},
        {"--trainers=65", "--trainers must be"},
        {"--epochs=1.5", "--epochs must be"},
        {"--epochs=", "--epochs must be"},
        {"--seed=-1", "--seed must be"},
        {"--seed=18446744073709551616", "--seed must be"},
        {"--checkpoint=", "--checkpoint needs a folder"},
        {"--seed", "requires an argument"},
        {"--speed=3", "--speed"},
        {"data", "unexpected argument 'data'"},
    };

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
        assert_exit(program_run(TRAIN, cases[i][0]), 2, cases[i][1]);
    assert_exit(program_run(TRAIN, "--checkpoint=" TRAIN_LABELS), 1, TRAIN_LABELS);
}

static void all_the_examples_read_their_flags_alike(void **state)
{
    static const char *const programs[] = {SHOAL_TRAIN, SHOAL_PIPELINE, SHOAL_SERVE,
                                           (SHOAL_BIN_DIR "/shoal-word2vec")};

    (void)state;
    for (size_t i = 0; i < sizeof(programs) / sizeof(programs[0]); i++) {
        assert_exit(program_run(programs[i], "--data=elsewhere", "--help"), 0, "");
        assert_printed("  --checkpoint DIR  ");
        assert_printed("(default /usr/share/");
        assert_exit(program_run(programs[i], "--version"), 0, "");
        assert_printed(shoal_version());
        assert_exit(program_run(programs[i], "stray"), 2, "unexpected argument 'stray'");
        assert_exit(program_run(programs[i], "--data="), 2, "--data needs");
        if (strcmp(programs[i], SHOAL_SERVE))
            assert_exit(program_run(programs[i], "--save-every=0.5"), 2, "needs --checkpoint");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        data_test(the_usual_names_and_packings_are_read),
        data_test(every_element_type_is_read),
        data_test(a_set_may_be_smaller_than_a_batch),
        data_test(unsound_files_are_named_with_the_cause),
        data_test(bad_flags_are_refused),
        sandbox_test(all_the_examples_read_their_flags_alike),
    };

    require_program(SHOAL_TRAIN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
