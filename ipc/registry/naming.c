#include "ipc/registry/naming.h"

#include <string.h>

/* Not tolower(), which depends on the locale of the process. */
static char clean(char c)
{
    if (c == ' ' || c == '-')
        return '_';
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

bool same_when_clean(const char *one, const char *other)
{
    for (; clean(*one) == clean(*other); one++, other++)
        if (!*one)
            return true;
    return false;
}

static int copy_checked(char *out, const char *text, size_t limit, const char *what)
{
    size_t length = text ? strnlen(text, limit + 1) : 0;

    if (!length)
        return fail(SHOAL_ERR_INVALID, "the %s is empty", what);
    if (length > limit)
        return fail(SHOAL_ERR_INVALID, "the %s '%.*s...' is longer than %zu bytes", what,
                    (int)text_fit(text, 40), text, limit);
    memcpy(out, text, length + 1);
    return 0;
}

static int copy_part(char *out, const char *text, size_t limit, const char *what)
{
    if (text && strpbrk(text, ":/"))
        return fail(SHOAL_ERR_INVALID,
                    "the %s '%.*s' has a ':' or a '/', which canonical names use as separators",
                    what, (int)text_fit(text, limit), text);
    return copy_checked(out, text, limit, what);
}

int title_set(struct title *title, const char *name, const char *version)
{
    int rc;

    *title = (struct title){0};
    if ((rc = copy_part(title->name, name, SHOAL_MAX_PREDICTOR_NAME, "name")))
        return rc;
    return copy_part(title->version, version && *version ? version : LATEST,
                     SHOAL_MAX_PREDICTOR_VERSION, "version");
}

static char *put_clean(char *out, const char *text, size_t limit)
{
    for (size_t i = 0; i < limit && text[i]; i++)
        *out++ = clean(text[i]);
    return out;
}

struct canonical title_canonical(const struct title *title)
{
    struct canonical canonical = {{0}};
    char *end = put_clean(canonical.text, title->name, SHOAL_MAX_PREDICTOR_NAME);

    *end++ = ':';
    put_clean(end, title->version, SHOAL_MAX_PREDICTOR_VERSION);
    return canonical;
}

int shoal_canonical_name(const char *name, const char *version,
                         char canonical[SHOAL_MAX_CANONICAL_NAME + 1])
{
    struct title title;
    int rc = title_set(&title, name, version);

    if (rc)
        return rc;
    if (!canonical)
        return fail_null("the output");
    memcpy(canonical, title_canonical(&title).text, sizeof(struct canonical));
    return 0;
}

int modality_set(char modality[SHOAL_MAX_MODALITY + 1], const char *given, const char *otherwise)
{
    *modality = '\0';
    if (!given && !otherwise)
        return 0;
    return copy_checked(modality, given ? given : otherwise, SHOAL_MAX_MODALITY, "modality");
}

int constraint_set(char constraint[SHOAL_MAX_CONSTRAINT + 1], const char *given)
{
    bool latest = !given || same_when_clean(given, LATEST);
    int rc = latest ? 0 : constraint_check(given);

    return rc ? rc
              : copy_checked(constraint, latest ? LATEST : given, SHOAL_MAX_CONSTRAINT,
                             "constraint");
}

bool version_meets(const char *version, const char *constraint)
{
    bool latest = !strcmp(constraint, LATEST);
    struct semver parsed;

    if (!semver_parse(version, &parsed))
        return latest && same_when_clean(version, LATEST);
    return latest ? !parsed.prerelease : constraint_admits(constraint, &parsed);
}

int version_rank(const char *left, const char *right)
{
    struct semver one, other;
    bool left_parses = semver_parse(left, &one), right_parses = semver_parse(right, &other);

    return left_parses && right_parses ? semver_compare(&one, &other) : left_parses - right_parses;
}
