/* The key parser against the grammar as a regular expression, and against the key's creation. */
#undef NDEBUG
#include <assert.h>
#include <regex.h>
#include <shoal/rendezvous.h>
#include <stdlib.h>
#include <string.h>

#define OR_UNSET(pattern) "(" pattern "|\\*)"
#define WORD OR_UNSET("[A-Za-z][A-Za-z0-9_]*")
#define NUMBERED "(replica|task|cpu|CPU|gpu|GPU)"
#define PART(number) "/(job:" WORD "|" NUMBERED ":" number "|device:" WORD "(:" number ")?)"
#define DEVICE(digits) "(/|(" PART(OR_UNSET(digits)) ")+)"
#define KEY(digits) "^" DEVICE(digits) ";0*[0-9A-Fa-f]{1,16};" DEVICE(digits) ";[^;]+;[^;]+$"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* They differ only in numbers of 19 digits, some of which overflow. */
static regex_t must_parse, may_parse;

__attribute__((constructor)) static void compile_grammar(void)
{
    int failed = regcomp(&must_parse, KEY("0*[0-9]{1,18}"), REG_EXTENDED | REG_NOSUB) |
                 regcomp(&may_parse, KEY("0*[0-9]{1,19}"), REG_EXTENDED | REG_NOSUB);

    assert(!failed);
}

/* A NUL becomes another byte that has no meaning in a key. */
static char *text_of(shoal_key_span span)
{
    char *text = calloc(span.size + 1, 1);

    assert(text);
    memcpy(text, span.text, span.size);
    for (size_t i = 0; i < span.size; i++)
        if (!text[i])
            text[i] = '?';
    return text;
}

static bool same_span(shoal_key_span one, shoal_key_span other)
{
    return one.size == other.size && !memcmp(one.text, other.text, one.size);
}

static bool same_device(const shoal_key_device *one, const shoal_key_device *other)
{
    return same_span(one->name, other->name) && same_span(one->job, other->job) &&
           same_span(one->type, other->type) && one->replica == other->replica &&
           one->task == other->task && one->id == other->id;
}

static void create_again(const shoal_key_fields *fields)
{
    char *source = text_of(fields->source.name), *destination = text_of(fields->destination.name);
    char *edge = text_of(fields->edge), key[SHOAL_MAX_KEY + 1];
    shoal_key_fields again;
    size_t size;
    int rc = shoal_key_create(source, fields->incarnation, destination, edge, 1, 2, key, &size);

    if (rc != SHOAL_ERR_LIMIT) {
        rc = rc ? rc : shoal_key_parse(key, size, &again);
        assert(!rc && again.incarnation == fields->incarnation);
        assert(same_device(&again.source, &fields->source));
        assert(same_device(&again.destination, &fields->destination));
        assert(same_span(again.edge, (shoal_key_span){edge, fields->edge.size}));
    }
    free(source);
    free(destination);
    free(edge);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of((shoal_key_span){(const char *)data, size});
    shoal_key_fields fields;
    int rc = shoal_key_parse(data, size, &fields);

    if (rc) {
        assert(rc == SHOAL_ERR_INVALID && !strchr(shoal_last_error(), '\n'));
        assert(regexec(&must_parse, text, 0, NULL, 0) == REG_NOMATCH);
    } else {
        assert(regexec(&may_parse, text, 0, NULL, 0) == 0);
        assert(fields.incarnation == strtoull(text + fields.source.name.size + 1, NULL, 16));
        create_again(&fields);
    }
    free(text);
    return 0;
}
