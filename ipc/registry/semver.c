/* A constraint is evaluated as it is parsed, so it needs no memory and is its own stored form. */
#include "ipc/registry/semver.h"

#include <shoal/registry.h>
#include <string.h>

#define DIGITS "0123456789"
#define WORD DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-"
#define SPACES " \t"

struct parser {
    const char *at;
    const char *expected; /* set at the first error, which `at` then points to */
};

/* A version in a constraint. Parts that are left out or wild are 0. */
struct pattern {
    struct semver base;
    int numbers; /* how many were written before any wildcard */
    bool wild;   /* it stands for all versions that start with those numbers */
};

enum relation {
    EQUAL,
    UNEQUAL,
    ABOVE,
    BELOW,
    AT_LEAST,
    AT_MOST,
    TILDE,
    CARET,
};

/* Longer signs come first. */
static const struct {
    const char *sign;
    enum relation relation;
} signs[] = {
    {"!=", UNEQUAL}, {">=", AT_LEAST}, {"=>", AT_LEAST}, {"<=", AT_MOST},
    {"=<", AT_MOST}, {"~>", TILDE},    {"=", EQUAL},     {">", ABOVE},
    {"<", BELOW},    {"~", TILDE},     {"^", CARET},
};

static bool reject(struct parser *parser, const char *expected)
{
    parser->expected = expected;
    return false;
}

static bool skip(struct parser *parser, const char *text)
{
    if (strncmp(parser->at, text, strlen(text)))
        return false;
    parser->at += strlen(text);
    return true;
}

static bool skip_spaces(struct parser *parser)
{
    size_t count = strspn(parser->at, SPACES);

    parser->at += count;
    return count;
}

static bool parse_number(struct parser *parser, uint64_t *number)
{
    size_t digits = strspn(parser->at, DIGITS);

    *number = 0;
    for (size_t i = 0; i < digits; i++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, parser->at[i] - '0', number))
            return reject(parser, "a number below 2^64");
    parser->at += digits;
    return digits || reject(parser, "a number");
}

static bool parse_words(struct parser *parser)
{
    do {
        size_t length = strspn(parser->at, WORD);

        if (!length)
            return reject(parser, "a letter, a digit or '-'");
        parser->at += length;
    } while (skip(parser, "."));
    return true;
}

static bool parse_pattern(struct parser *parser, bool wildcards, struct pattern *pattern)
{
    int parts = 0;

    *pattern = (struct pattern){0};
    skip(parser, "v");
    do {
        uint64_t number;

        if (wildcards && (skip(parser, "x") || skip(parser, "X") || skip(parser, "*")))
            pattern->wild = true;
        else if (!parse_number(parser, &number))
            return false;
        else if (!pattern->wild)
            pattern->base.parts[pattern->numbers++] = number;
    } while (++parts < SEMVER_PARTS && skip(parser, "."));
    pattern->wild |= parts == 1;

    if (skip(parser, "-")) {
        pattern->base.prerelease = parser->at;
        if (!parse_words(parser))
            return false;
        pattern->base.prerelease_size = (size_t)(parser->at - pattern->base.prerelease);
    }
    return !skip(parser, "+") || parse_words(parser);
}

static bool parse_version(struct parser *parser, struct semver *version)
{
    struct pattern pattern;
    bool parsed = parse_pattern(parser, false, &pattern);

    *version = pattern.base;
    return parsed && (!*parser->at || reject(parser, "the end"));
}

bool semver_parse(const char *text, struct semver *version)
{
    return parse_version(&(struct parser){.at = text}, version);
}

static int order_of(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

/* One part of a prerelease. A number loses its leading zeros, so it may be of any length. */
struct word {
    const char *text;
    size_t size;
    bool numeric;
};

static struct word next_word(const char **at)
{
    struct word word = {.text = *at, .size = strspn(*at, WORD)};

    *at += word.size + 1;
    word.numeric = strspn(word.text, DIGITS) == word.size;
    for (; word.numeric && word.size && *word.text == '0'; word.size--)
        word.text++;
    return word;
}

static int compare_words(struct word left, struct word right)
{
    int order;

    if (left.numeric != right.numeric)
        return left.numeric ? -1 : 1;
    if (left.numeric && left.size != right.size)
        return order_of(left.size, right.size);
    order = memcmp(left.text, right.text, min_u64(left.size, right.size));
    return order ? order_of(order > 0, order < 0) : order_of(left.size, right.size);
}

static int compare_prereleases(const struct semver *left, const struct semver *right)
{
    const char *one = left->prerelease, *other = right->prerelease;
    bool more_left = true, more_right = true;

    if (!one || !other)
        return order_of(!one, !other);
    while (more_left && more_right) {
        struct word word = next_word(&one);
        int order = compare_words(word, next_word(&other));

        if (order)
            return order;
        more_left = one < left->prerelease + left->prerelease_size;
        more_right = other < right->prerelease + right->prerelease_size;
    }
    return order_of(more_left, more_right);
}

static int compare_parts(const struct semver *left, const struct semver *right, int count)
{
    for (int i = 0; i < count; i++)
        if (left->parts[i] != right->parts[i])
            return order_of(left->parts[i], right->parts[i]);
    return 0;
}

int semver_compare(const struct semver *left, const struct semver *right)
{
    int order = compare_parts(left, right, SEMVER_PARTS);

    return order ? order : compare_prereleases(left, right);
}

/* How many leading parts a tilde or a caret holds fixed. */
static int fixed_parts(enum relation relation, const struct pattern *pattern)
{
    const struct semver *base = &pattern->base;

    if (relation == TILDE && !pattern->wild && !compare_parts(base, &(struct semver){0}, 3))
        return 0;
    if (relation == TILDE)
        return (int)min_u64(pattern->numbers, 2);
    for (int i = 0; i < pattern->numbers; i++)
        if (base->parts[i])
            return i + 1;
    return pattern->numbers;
}

static bool holds(enum relation relation, const struct pattern *pattern,
                  const struct semver *version)
{
    int order = semver_compare(version, &pattern->base);
    int by_range = pattern->wild ? compare_parts(version, &pattern->base, pattern->numbers) : order;

    if (version->prerelease && !pattern->base.prerelease && (relation != UNEQUAL || pattern->wild))
        return false;
    switch (relation) {
    case EQUAL:
        return order >= 0 && !by_range;
    case UNEQUAL:
        return by_range;
    case ABOVE:
        return order > 0;
    case BELOW:
        return order < 0;
    case AT_LEAST:
        return order >= 0;
    case AT_MOST:
        return by_range <= 0;
    default:
        return order >= 0 &&
               !compare_parts(version, &pattern->base, fixed_parts(relation, pattern));
    }
}

/* A term, or a range `A - B`, and the spaces around it. */
static bool parse_term(struct parser *parser, const struct semver *version, bool *met)
{
    enum relation relation = EQUAL;
    struct pattern pattern;
    bool has_sign = false;

    skip_spaces(parser);
    for (size_t i = 0; i < ARRAY_SIZE(signs) && !has_sign; i++)
        if ((has_sign = skip(parser, signs[i].sign)))
            relation = signs[i].relation;
    skip_spaces(parser);
    if (!parse_pattern(parser, true, &pattern))
        return false;
    if (skip_spaces(parser) && !has_sign && skip(parser, "-")) {
        *met &= holds(AT_LEAST, &pattern, version);
        relation = AT_MOST;
        if (!skip_spaces(parser))
            return reject(parser, "a space");
        if (!parse_pattern(parser, true, &pattern))
            return false;
        skip_spaces(parser);
    }
    *met &= holds(relation, &pattern, version);
    return true;
}

static bool evaluate(struct parser *parser, const struct semver *version)
{
    bool any = false;

    do {
        bool all = true;

        do
            if (!parse_term(parser, version, &all))
                return false;
        while (skip(parser, ","));
        any |= all;
    } while (skip(parser, "||"));
    return *parser->at ? reject(parser, "',', '||' or the end") : any;
}

bool constraint_admits(const char *constraint, const struct semver *version)
{
    return evaluate(&(struct parser){.at = constraint}, version);
}

static int refuse(const char *text, const char *what, const char *example,
                  const struct parser *parser)
{
    return fail(SHOAL_ERR_INVALID, "'%.*s' is not a %s, such as '%s': expected %s at byte %td",
                (int)text_fit(text, SHOAL_MAX_CONSTRAINT), text, what, example, parser->expected,
                parser->at - text + 1);
}

int semver_require(const char *text, struct semver *version)
{
    struct parser parser = {.at = text};

    if (!text)
        return fail_null("the version");
    return parse_version(&parser, version) ? 0 : refuse(text, "version", "1.2.3", &parser);
}

int constraint_check(const char *constraint)
{
    struct parser parser = {.at = constraint};

    if (!constraint)
        return fail_null("the constraint");
    if (strnlen(constraint, SHOAL_MAX_CONSTRAINT + 1) > SHOAL_MAX_CONSTRAINT)
        return fail(SHOAL_ERR_INVALID, "the constraint '%.20s...' is longer than %d bytes",
                    constraint, SHOAL_MAX_CONSTRAINT);
    evaluate(&parser, &(struct semver){0});
    return parser.expected ? refuse(constraint, "version constraint", ">=1.2, <2", &parser) : 0;
}

int shoal_semver_compare(const char *left, const char *right, int *order)
{
    struct semver one, other;
    int rc;

    if ((rc = semver_require(left, &one)) || (rc = semver_require(right, &other)))
        return rc;
    if (!order)
        return fail_null("the output");
    *order = semver_compare(&one, &other);
    return 0;
}

int shoal_semver_match(const char *version, const char *constraint, bool *matches)
{
    struct semver parsed;
    int rc;

    if ((rc = semver_require(version, &parsed)) || (rc = constraint_check(constraint)))
        return rc;
    if (!matches)
        return fail_null("the output");
    *matches = constraint_admits(constraint, &parsed);
    return 0;
}
