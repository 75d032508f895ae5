/*
 * The parsers of versions and constraints against their grammars as regular expressions, and their
 * answers against laws that must hold. An input is a version, a second version and a constraint,
 * on a line each.
 */
#undef NDEBUG
#include <assert.h>
#include <regex.h>
#include <shoal/registry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORDS "[0-9A-Za-z-]+(\\.[0-9A-Za-z-]+)*"
#define DOTTED(part) "v?" part "(\\." part "){0,2}(-" WORDS ")?(\\+" WORDS ")?"
#define PATTERN DOTTED("([0-9]+|[xX*])")
#define GAP "[ \t]"
#define SIGN "(=|!=|>|<|>=|=>|<=|=<|~|~>|\\^)"
#define TERM GAP "*(" SIGN "?" GAP "*" PATTERN "|" PATTERN GAP "+-" GAP "+" PATTERN ")" GAP "*"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static regex_t version_grammar, constraint_grammar, long_number;

__attribute__((constructor)) static void compile_grammars(void)
{
    const int flags = REG_EXTENDED | REG_NOSUB;
    int failed = regcomp(&version_grammar, "^" DOTTED("[0-9]+") "$", flags) |
                 regcomp(&constraint_grammar, "^" TERM "((,|\\|\\|)" TERM ")*$", flags) |
                 regcomp(&long_number, "[0-9]{20}", flags);

    assert(!failed);
}

/* A text of the grammar may be refused only for a number that overflows, or for its length. */
static bool agrees(int status, const regex_t *grammar, const char *text)
{
    bool grammatical = !regexec(grammar, text, 0, NULL, 0);

    if (status) {
        assert(status == SHOAL_ERR_INVALID && !strchr(shoal_last_error(), '\n'));
        assert(!grammatical || !regexec(&long_number, text, 0, NULL, 0) ||
               strlen(text) > SHOAL_MAX_CONSTRAINT);
    } else {
        assert(grammatical);
    }
    return !status;
}

static int order_of(const char *left, const char *right)
{
    int order = 2, rc = shoal_semver_compare(left, right, &order);

    assert(!rc && abs(order) <= 1);
    return order;
}

static bool admits(const char *version, const char *first, const char *second, const char *third)
{
    char constraint[SHOAL_MAX_CONSTRAINT + 1];
    bool matches = false;
    int rc;

    (void)snprintf(constraint, sizeof(constraint), "%s%s%s", first, second, third);
    rc = shoal_semver_match(version, constraint, &matches);
    assert(!rc);
    return matches;
}

static void compare_versions(const char *one, const char *other)
{
    int order = order_of(one, other);

    assert(order == -order_of(other, one) && !order_of(one, one));
    /* A lone major is a wildcard in a constraint, and a prerelease may fail every term. */
    if (strlen(other) > 100 || other[strcspn(other, ".-+")] != '.' || strchr(one, '-'))
        return;
    assert(admits(one, "", "", other) == (order == 0));
    assert(admits(one, "!=", "", other) == (order != 0));
    assert(admits(one, "<", "", other) == (order < 0));
    assert(admits(one, ">=", " ", other) == (order >= 0));
    assert(!admits(one, "^", "", other) || order >= 0);
    assert(!admits(one, "~", "", other) || order >= 0);
}

static void combine(const char *version, const char *constraint, bool matches)
{
    if (strlen(constraint) > 100)
        return;
    assert(admits(version, constraint, "||", "<*") == matches);
    assert(admits(version, constraint, "||", constraint) == matches);
    assert(strstr(constraint, "||") || admits(version, constraint, ",", constraint) == matches);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), *rest = text;
    const char *one = strsep(&rest, "\n"), *other = rest ? strsep(&rest, "\n") : "";
    const char *constraint = rest ? rest : "";
    bool matches = false;
    int order;

    assert(text);
    if (!agrees(shoal_semver_compare(one, "1", &order), &version_grammar, one))
        one = "1.2.3";
    if (agrees(shoal_semver_compare("1", other, &order), &version_grammar, other))
        compare_versions(one, other);
    if (agrees(shoal_semver_match(one, constraint, &matches), &constraint_grammar, constraint))
        combine(one, constraint, matches);
    free(text);
    return 0;
}
