/* Names, versions and constraints. The cases follow dlframework and its semver library. */
#include <stdio.h>
#include <string.h>

#include "tests/ipc/registry/fixture.h"

static void canonical_names(void **state)
{
    static const char *const cases[][3] = {
        {"TensorFlow", "1.14", "tensorflow:1.14"},
        {"MXNet", "", "mxnet:latest"},
        {"MXNet", NULL, "mxnet:latest"},
        {"ONNX Runtime-GPU", "1.0.0-RC1", "onnx_runtime_gpu:1.0.0_rc1"},
        {" a ", "no version", "_a_:no_version"},
        {"Über", "1", "Über:1"},
    };
    char canonical[SHOAL_MAX_CANONICAL_NAME + 1];

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(shoal_canonical_name(cases[i][0], cases[i][1], canonical));
        assert_string_equal(canonical, cases[i][2]);
    }
}

static void bad_names(void **state)
{
    char name[SHOAL_MAX_PREDICTOR_NAME + 2] = "", version[SHOAL_MAX_PREDICTOR_VERSION + 2] = "";
    char out[SHOAL_MAX_CANONICAL_NAME + 1];

    (void)state;
    assert_error(shoal_canonical_name("", "1.0", out), SHOAL_ERR_INVALID, "name is empty");
    assert_error(shoal_canonical_name(NULL, "1.0", out), SHOAL_ERR_INVALID, "name is empty");
    assert_error(shoal_canonical_name("a:b", "c", out), SHOAL_ERR_INVALID, "name 'a:b'");
    assert_error(shoal_canonical_name("a", "b:c", out), SHOAL_ERR_INVALID, "version 'b:c'");
    assert_error(shoal_canonical_name("a/b", "1", out), SHOAL_ERR_INVALID, "name 'a/b'");
    memset(name, 'n', SHOAL_MAX_PREDICTOR_NAME);
    memset(version, '1', SHOAL_MAX_PREDICTOR_VERSION);
    assert_ok(shoal_canonical_name(name, version, out));
    assert_int_equal(strlen(out), SHOAL_MAX_CANONICAL_NAME);
    version[SHOAL_MAX_PREDICTOR_VERSION] = '1';
    assert_error(shoal_canonical_name(name, version, out), SHOAL_ERR_INVALID, "longer than 63");
    name[SHOAL_MAX_PREDICTOR_NAME] = 'n';
    assert_error(shoal_canonical_name(name, "1", out), SHOAL_ERR_INVALID, "longer than 127");
}

static int order_of(const char *left, const char *right)
{
    int order;

    assert_ok(shoal_semver_compare(left, right, &order));
    return order;
}

static void versions_are_ordered(void **state)
{
    static const char *const rising[] = {"0",
                                         "0.0.1",
                                         "0.9",
                                         "1.0.0-2",
                                         "1.0.0-11",
                                         "1.0.0-99999999999999999999999",
                                         "1.0.0-1a",
                                         "1.0.0-alpha",
                                         "1.0.0-alpha.1",
                                         "1.0.0-alpha.beta",
                                         "1.0.0-alpha-x",
                                         "1.0.0-beta.2",
                                         "1.0.0-beta.11",
                                         "1.0.0-rc.1",
                                         "1.0.0",
                                         "1.2",
                                         "1.10",
                                         "18446744073709551615"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(rising); i++)
        for (size_t j = 0; j < ARRAY_SIZE(rising); j++)
            assert_int_equal(order_of(rising[i], rising[j]), (i > j) - (i < j));
    assert_int_equal(order_of("v1", "1.0.0+build.5"), 0);
    assert_int_equal(order_of("1.02-rc.01+a", "1.2.0-rc.1+b"), 0);
}

/* The versions of each list are separated by spaces. */
static void expect_all(const char *constraint, const char *versions, bool expected)
{
    char copy[128], *rest = copy;
    const char *version;
    bool matches;

    (void)snprintf(copy, sizeof(copy), "%s", versions);
    while ((version = strtok_r(rest, " ", &rest))) {
        assert_ok(shoal_semver_match(version, constraint, &matches));
        if (matches != expected)
            fail_msg("'%s' %s %s\n", constraint, matches ? "admits" : "refuses", version);
    }
}

static void constraints(void **state)
{
    static const char *const cases[][3] = {
        {"*", "1.2.3 0.0.0", "1.2.3-beta"},
        {"4.1.x", "4.1.3", "4.2.0 4.0.9"},
        {"1.X", "1.4", "2.0"},
        {"= 2.0", "2.0.0 v2+build", "2.0.1"},
        {"1.2", "1.2.0", "1.2.1"},
        {"1", "1.9.9", "2 0.9"},
        {"1.1 - 2", "1.1.1 2.9", "1.0.9 3"},
        {"~1.2.3", "1.2.5 1.2.3", "1.2.2 1.3.2"},
        {"~> 1.2", "1.2.9", "1.3"},
        {"~1", "1.3.5", "2.1.1"},
        {"~1.1.x", "1.1.0 1.1.4", "1.2.0"},
        {"~0.0.0", "0.0.0 5.1.2", "5.1.2-rc"},
        {"~*", "5.1.2", ""},
        {"0.0.x", "0.0.7", "0.1.0"},
        {"^1.1", "1.1.1 1.9", "4.3.2 1.0.9"},
        {"!=4.x", "5.1.0", "4.1.0 5.1.0-beta"},
        {"!=4.1", "4.1.1 4.1.0-beta", "4.1.0"},
        {">=1.1", "1.1 4.1.0", "4.1.0-beta"},
        {"=>1.x", "1.0.0", "0.9"},
        {"^1.1.2-alpha", "1.2.1-beta1 1.1.2", "1.1.2-a 2.0.0-alpha"},
        {"<=1.1", "1.1.0", "1.1.1"},
        {"=<1.1.x", "1.1.9 0.5", "1.2"},
        {">=1.1, <2, !=1.2.3 || > 3", "3.1.2 1.2.4", "3.0.0 1.2.3 2.5"},
        {"\t>=1 ,<3||7 ", "2 7.1", "3"},
        /* Where the library of origin gives the opposite answer. */
        {"<1.x", "0.9", "1.1.1"},
        {"<2", "1.9.9", "2.5.0 2.0.0"},
        {"^0.2.3", "0.2.9", "0.9.0"},
        {"<1.1.x", "0.5.0 1.0.9", "1.1.0"},
        {"^*", "1.0.0", ""},
        {"^0.0.3", "0.0.3", "0.0.4"},
        {"^0.x", "0.9", "1"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        expect_all(cases[i][0], cases[i][1], true);
        expect_all(cases[i][0], cases[i][2], false);
    }
}

static void what_does_not_parse_is_named(void **state)
{
    static const char *const constraints[][2] = {
        {"", "a number at byte 1"},
        {"latest", "'latest' is not a version constraint"},
        {">=1.0 <2.0", "',', '||' or the end at byte 7"},
        {"1 ||", "a number at byte 5"},
        {"1,,2", "at byte 3"},
        {"1 -2", "a space"},
        {">1 - 2", "at byte 4"},
        {"* || 1.2.3.4", "at byte 11"},
        {"18446744073709551616", "below 2^64"},
    };
    static const char *const versions[] = {"latest", "1.2.3.4", "",   "1.x",
                                           "1.",     "1-",      " 1", "1-a..b"};
    char longest[SHOAL_MAX_CONSTRAINT + 2] = "";
    bool matches;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(constraints); i++)
        assert_error(shoal_semver_match("1", constraints[i][0], &matches), SHOAL_ERR_INVALID,
                     constraints[i][1]);
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        assert_error(shoal_semver_match(versions[i], "*", &matches), SHOAL_ERR_INVALID,
                     "is not a version,");
    memset(longest, '0', SHOAL_MAX_CONSTRAINT);
    assert_ok(shoal_semver_match("0", longest, &matches));
    longest[SHOAL_MAX_CONSTRAINT] = '0';
    assert_error(shoal_semver_match("0", longest, &matches), SHOAL_ERR_INVALID, "longer than 255");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(canonical_names),
        cmocka_unit_test(bad_names),
        cmocka_unit_test(versions_are_ordered),
        cmocka_unit_test(constraints),
        cmocka_unit_test(what_does_not_parse_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
