/* The five-field keys. The cases follow the behaviour and the tests of TensorFlow's rendezvous. */
#include "tests/ipc/rendezvous/fixture.h"

#define S "/job:mnist/replica:1/task:2/CPU:0"
#define D "/job:mnist/replica:1/task:2/device:GPU:0"
#define K S ";0000000000001ed2;" D ";var0;0:0"

static bool is(shoal_key_span span, const char *text)
{
    return span.size == strlen(text) && !memcmp(span.text, text, span.size);
}

static shoal_key_fields parse(const char *key)
{
    shoal_key_fields fields;

    assert_ok(shoal_key_parse(KEY(key), &fields));
    return fields;
}

static void assert_device(shoal_key_device device, const char *job, int64_t replica, int64_t task,
                          const char *type, int64_t id)
{
    assert_that(is(device.job, job) && is(device.type, type));
    assert_that(device.replica == replica && device.task == task && device.id == id);
}

static void a_key_is_created_and_parsed(void **state)
{
    char key[SHOAL_MAX_KEY + 1];
    shoal_key_fields fields;
    size_t size;

    (void)state;
    assert_ok(shoal_key_create(S, 7890, D, "var0", 0, 0, key, &size));
    assert_string_equal(key, K);
    assert_int_equal(size, strlen(K));
    fields = parse(key);
    assert_that(is(fields.source.name, S) && is(fields.destination.name, D));
    assert_device(fields.source, "mnist", 1, 2, "CPU", 0);
    assert_device(fields.destination, "mnist", 1, 2, "GPU", 0);
    assert_that(fields.incarnation == 7890 && is(fields.edge, "var0") && is(fields.frame, "0:0"));
}

static void creating_checks_only_the_length(void **state)
{
    char key[SHOAL_MAX_KEY + 1], edge[SHOAL_MAX_KEY] = {0};
    size_t size;

    (void)state;
    assert_ok(shoal_key_create("%s", UINT64_MAX, "", ";", -1, INT64_MAX, key, &size));
    assert_string_equal(key, "%s;ffffffffffffffff;;;;-1:9223372036854775807");
    memset(edge, 'e', SHOAL_MAX_KEY - strlen("/;0000000000000000;/;;0:0"));
    assert_ok(shoal_key_create("/", 0, "/", edge, 0, 0, key, &size));
    assert_int_equal(size, SHOAL_MAX_KEY);
    assert_error(shoal_key_create("/", 0, "/", edge, 0, 10, key, &size), SHOAL_ERR_LIMIT, "256");
    assert_status(shoal_key_create(NULL, 0, "/", "e", 0, 0, key, &size), SHOAL_ERR_INVALID);
}

static void every_form_of_device_is_read(void **state)
{
    shoal_key_fields fields = parse("/cpu:0;1ED2;/gpu:3;a/b:0;7:9");

    (void)state;
    assert_device(fields.source, "", -1, -1, "CPU", 0);
    assert_device(fields.destination, "", -1, -1, "GPU", 3);
    assert_that(fields.incarnation == 7890 && is(fields.edge, "a/b:0"));
    fields = parse("/job:*;0;/device:TPU;e;0:0");
    assert_device(fields.source, "", -1, -1, "", -1);
    assert_device(fields.destination, "", -1, -1, "TPU", -1);
    fields = parse("/;0ffffffffffffffff;/device:xPu_1:7/task:3/job:a/job:B_2/task:*;e;anything");
    assert_device(fields.source, "", -1, -1, "", -1);
    assert_device(fields.destination, "B_2", -1, -1, "xPu_1", 7);
    assert_that(fields.incarnation == UINT64_MAX);
    fields = parse("/GPU:1/device:CPU;0;/device:*:4/replica:*;e;f");
    assert_device(fields.source, "", -1, -1, "CPU", -1);
    assert_device(fields.destination, "", -1, -1, "", 4);
}

static void a_bad_key_is_refused_with_its_fault(void **state)
{
    static const char *const cases[][2] = {
        {"", "1 fields"},
        {"foo;bar;baz", "3 fields"},
        {S ";" D ";", "3 fields"},
        {K ";" K, "10 fields"},
        {K ";", "6 fields"},
        {S ";1;" D ";a;b;0:0", "6 fields"},
        {";1;;e;x", "source"},
        {S ";1;;e;x", "destination"},
        {S ";;" D ";e;0:0", "incarnation"},
        {S ";0x1;" D ";e;0:0", "incarnation, '0x1'"},
        {S ";xyz;" D ";e;0:0", "incarnation"},
        {S ";+1;" D ";e;0:0", "incarnation"},
        {S ";10000000000000000;" D ";e;0:0", "incarnation"},
        {S ";1;" D ";;0:0", "edge is empty"},
        {S ";1;" D ";e;", "frame is empty"},
        {"CPU:0;1;" D ";e;0:0", "source, 'CPU:0'"},
        {"/job:1a;1;" D ";e;0:0", "source"},
        {"/job:a-b;1;" D ";e;0:0", "source"},
        {"/task:-1;1;" D ";e;0:0", "source"},
        {"/task:9223372036854775808;1;" D ";e;0:0", "source"},
        {S ";1;/tpu:0;e;0:0", "destination"},
        {S ";1;/cpu:0/;e;0:0", "destination"},
        {S ";1;/device:GPU:;e;0:0", "destination"},
    };
    shoal_key_fields fields;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_error(shoal_key_parse(KEY(cases[i][0]), &fields), SHOAL_ERR_INVALID, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_is_created_and_parsed),
        cmocka_unit_test(creating_checks_only_the_length),
        cmocka_unit_test(every_form_of_device_is_read),
        cmocka_unit_test(a_bad_key_is_refused_with_its_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
