/* shoal checkpoint: what a directory of checkpoints holds, and whether it is whole. */
#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <shoal/checkpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/common.h"
#include "cli/json.h"

#define EXIT_DAMAGED 1
#define EXIT_UNREADABLE 2

static const char help[] =
    "usage: shoal checkpoint list|show|verify [--json] [--step N] DIR\n"
    "\n"
    "  list    the checkpoints in DIR, oldest first; it reads only their headers\n"
    "  show    the metadata and the tensors of the newest\n"
    "  verify  every byte of all of them\n"
    "\n"
    "  --json    print JSON\n"
    "  --step N  only the checkpoint of this step\n"
    "\n"
    "DIR may also be any .safetensors file, a sharded set's index, or a folder with one of those.\n"
    "It exits with 1 if it met damage, and with 2 if there was nothing that it could read.\n"
    "\n"
    "example: shoal checkpoint verify checkpoints\n";

struct request {
    const char *path;
    bool json;
    bool one_step;
    bool by_path;    /* it is no directory of checkpoints, and has one step that means nothing */
    uint64_t *steps; /* highest first */
    size_t count;
};

static void print_text(const char *text, const char *end)
{
    char *shown = printable(text);

    printf("%s%s", shown, end);
    free(shown);
}

static int exit_status(int rc)
{
    return rc == SHOAL_ERR_CORRUPT ? EXIT_DAMAGED : rc ? EXIT_UNREADABLE : EXIT_SUCCESS;
}

static shoal_checkpoint_info describe(shoal_checkpoint *checkpoint)
{
    shoal_checkpoint_info info = {.size = sizeof(info)};

    shoal_checkpoint_describe(checkpoint, &info);
    return info;
}

static json_t *summarise(shoal_checkpoint *checkpoint)
{
    shoal_checkpoint_info info = describe(checkpoint);
    json_t *summary = json_object(), *bases;
    time_t seconds = (time_t)(info.time / SHOAL_SECONDS(1));
    char when[32];

    put(summary, "step", info.foreign ? json_null() : json_integer((json_int_t)info.step));
    put(summary, "path", text_json(info.path));
    put(summary, "bytes", json_integer((json_int_t)info.bytes));
    put(summary, "objects", json_integer((json_int_t)info.objects));
    put(summary, "foreign", json_boolean(info.foreign));
    if (info.foreign)
        return summary;
    strftime(when, sizeof(when), "%FT%TZ", gmtime(&seconds));
    put(summary, "id", json_sprintf("%016" PRIx64, info.id));
    put(summary, "time", json_string(when));
    put(summary, "bases", bases = json_array());
    while (info.base) {
        info = describe(info.base);
        json_array_append_new(bases, json_integer((json_int_t)info.step));
    }
    return summary;
}

static int open_one(const struct request *request, uint64_t step, shoal_checkpoint **checkpoint)
{
    return request->by_path ? shoal_checkpoint_open_file(request->path, checkpoint)
                            : shoal_checkpoint_open(request->path, step, checkpoint);
}

/* `whole` has the paths of the files that were verified as the bases of a later step. */
static int verify_once(shoal_checkpoint *checkpoint, json_t *whole)
{
    int rc;

    if (json_object_get(whole, describe(checkpoint).path))
        return 0;
    if ((rc = shoal_checkpoint_verify(checkpoint)))
        return rc;
    while ((checkpoint = describe(checkpoint).base))
        json_object_set_new_nocheck(whole, describe(checkpoint).path, json_true());
    return 0;
}

static void print_listed(const json_t *row)
{
    const json_t *base = json_array_get(json_object_get(row, "bases"), 0);

    if (json_is_integer(json_object_get(row, "step")))
        printf("%10lld", number_at(row, "step"));
    else
        printf("%10s", "-");
    if (text_at(row, "error")) {
        fputs("  ", stdout);
        print_text(text_at(row, "error"), "\n");
        return;
    }
    print_bytes((uint64_t)number_at(row, "bytes"));
    printf(" %7lld  %-20s  ", number_at(row, "objects"),
           text_at(row, "time") ? text_at(row, "time") : "-");
    if (base)
        printf("delta on %lld\n", json_integer_value(base));
    else
        puts(json_is_true(json_object_get(row, "foreign")) ? "foreign" : "full");
}

static void print_verified(const json_t *row)
{
    if (json_is_integer(json_object_get(row, "step")))
        printf("step %lld: ", number_at(row, "step"));
    if (text_at(row, "error"))
        print_text(text_at(row, "error"), "\n");
    else if (json_is_true(json_object_get(row, "foreign")))
        puts("well formed, but it has no checksums to verify");
    else
        puts("ok");
}

/* Opens each checkpoint, and verifies it if asked. A row that has an error says no more. */
static int survey(const struct request *request, bool verify, json_t *rows)
{
    json_t *whole = allocated(json_object());
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < request->count; i++) {
        shoal_checkpoint *checkpoint = NULL;
        int rc = open_one(request, request->steps[i], &checkpoint);
        json_t *row;

        /* Retention has removed it meanwhile. */
        if (rc == SHOAL_ERR_NOT_FOUND && !request->by_path && !request->one_step)
            continue;
        if (!rc && verify)
            rc = verify_once(checkpoint, whole);
        row = rc ? json_object() : summarise(checkpoint);
        if (rc) {
            put(row, "step",
                request->by_path ? json_null() : json_integer((json_int_t)request->steps[i]));
            put(row, "error", text_json(shoal_last_error()));
            status = status == EXIT_DAMAGED ? status : exit_status(rc);
        }
        put(row, "ok", json_boolean(!rc));
        allocated(json_array_insert_new(rows, 0, row) ? NULL : rows);
        shoal_checkpoint_close(checkpoint);
    }
    json_decref(whole);
    return status;
}

static int report(const struct request *request, bool verify)
{
    json_t *rows = allocated(json_array());
    int status = survey(request, verify, rows);

    if (request->json)
        print_json(rows);
    else if (!verify)
        puts("      STEP     SIZE OBJECTS  SAVED                 KIND");
    for (size_t i = 0; !request->json && i < json_array_size(rows); i++)
        (verify ? print_verified : print_listed)(json_array_get(rows, i));
    if (verify && !json_array_size(rows)) {
        complain("there is no checkpoint in '%s'", request->path);
        status = EXIT_UNREADABLE;
    }
    json_decref(rows);
    return status;
}

static int list(const struct request *request)
{
    return report(request, false);
}

static int verify(const struct request *request)
{
    return report(request, true);
}

static json_t *entry_json(const shoal_checkpoint_entry *entry)
{
    json_t *shape = json_array();

    for (int i = 0; i < entry->ndim; i++)
        json_array_append_new(shape, json_integer(entry->shape[i]));
    return allocated(json_pack("{s:o, s:o, s:s, s:s, s:b, s:s, s:o, s:I}", "name",
                               text_json(entry->name), "part", text_json(entry->part), "key",
                               entry->key, "kind", entry->kind, "delta", entry->delta, "dtype",
                               shoal_dtype_name(entry->dtype), "shape", shape, "bytes",
                               (json_int_t)entry->bytes));
}

static json_t *detail(shoal_checkpoint *checkpoint)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)};
    shoal_checkpoint_info info = describe(checkpoint);
    json_t *whole = summarise(checkpoint), *metadata, *tensors;

    put(whole, "metadata", metadata = json_object());
    put(whole, "tensors", tensors = json_array());
    for (size_t i = 0; i < info.metadata_count; i++) {
        json_t *key = text_json(info.metadata[i].key);

        put(metadata, json_string_value(key), text_json(info.metadata[i].value));
        json_decref(key);
    }
    for (uint64_t i = 0; !shoal_checkpoint_entry_at(checkpoint, i, &entry); i++)
        json_array_append_new(tensors, entry_json(&entry));
    return whole;
}

static void print_tensor(const json_t *tensor)
{
    char *shape = allocated(json_dumps(json_object_get(tensor, "shape"), 0));
    char *kind = printable(text_at(tensor, "kind"));

    printf("%-10s %-13s %-18s", kind, text_at(tensor, "dtype"), shape);
    print_bytes((uint64_t)number_at(tensor, "bytes"));
    fputs("  ", stdout);
    print_text(text_at(tensor, "key"),
               json_is_true(json_object_get(tensor, "delta")) ? " (changes only)\n" : "\n");
    free(kind);
    free(shape);
}

static void print_detail(const json_t *whole)
{
    json_t *metadata = json_object_get(whole, "metadata"), *bases = json_object_get(whole, "bases");
    const json_t *tensors = json_object_get(whole, "tensors");

    print_text(text_at(whole, "path"), "\n");
    if (text_at(whole, "id"))
        printf("step %lld, saved %s as %s", number_at(whole, "step"), text_at(whole, "time"),
               text_at(whole, "id"));
    else
        fputs("foreign, with no checksums", stdout);
    for (size_t i = 0; i < json_array_size(bases); i++)
        printf("%s %lld", i ? " on" : ", a delta on", json_integer_value(json_array_get(bases, i)));
    putchar('\n');
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        print_text(json_object_iter_key(at), " = ");
        print_text(json_string_value(json_object_iter_value(at)), "\n");
    }
    puts("\nKIND       DTYPE         SHAPE                  SIZE  TENSOR");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        print_tensor(json_array_get(tensors, i));
}

static int show(const struct request *request)
{
    shoal_checkpoint *checkpoint;
    int rc = open_one(request, request->one_step ? request->steps[0] : SHOAL_NEWEST, &checkpoint);
    json_t *whole;

    if (rc) {
        complain("%s", shoal_last_error());
        return exit_status(rc);
    }
    whole = detail(checkpoint);
    (request->json ? print_json : print_detail)(whole);
    json_decref(whole);
    shoal_checkpoint_close(checkpoint);
    return EXIT_SUCCESS;
}

/* Fills in the steps, or finds that the path is to be opened as a file. */
static int look(struct request *request)
{
    shoal_checkpoint *file = NULL;
    size_t room = 0;
    int rc;

    while (!(rc = shoal_checkpoint_list(request->path, room, request->steps, &request->count)) &&
           request->count > room) {
        room = request->count;
        request->steps = allocated(reallocarray(request->steps, room, sizeof(uint64_t)));
    }
    if (rc != SHOAL_ERR_INVALID && (rc || request->count))
        return rc;
    request->by_path = shoal_checkpoint_open_file(request->path, &file) != SHOAL_ERR_NOT_FOUND;
    request->count = request->by_path;
    shoal_checkpoint_close(file);
    return 0;
}

static uint64_t parse_step(const char *text, const char *command)
{
    char *end;
    uint64_t step = strtoull(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || step > SHOAL_MAX_STEP) {
        complain("--step takes a whole number from 0 to %" PRIu64 ", not '%s'", SHOAL_MAX_STEP,
                 text);
        usage_error(command);
    }
    return step;
}

int command_checkpoint(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"step", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    static const struct action {
        const char *name;
        int (*run)(const struct request *request);
    } actions[] = {{"list", list}, {"show", show}, {"verify", verify}, {0}};
    struct request request = {.steps = allocated(calloc(1, sizeof(uint64_t)))};
    const struct action *action = actions;
    int status = EXIT_UNREADABLE;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h')
            show_help(help);
        if (option == '?')
            usage_error(argv[0]);
        if (option == 's')
            request.steps[0] = parse_step(optarg, argv[0]);
        request.one_step |= option == 's';
        request.json |= option == 'j';
    }
    while (optind < argc && action->name && strcmp(action->name, argv[optind]))
        action++;
    if (argc - optind != 2 || !action->name) {
        complain("say list, show or verify, and then one directory");
        usage_error(argv[0]);
    }
    request.path = argv[optind + 1];
    request.count = 1;
    if (!request.one_step && look(&request))
        complain("%s", shoal_last_error());
    else
        status = action->run(&request);
    free(request.steps);
    return status;
}
