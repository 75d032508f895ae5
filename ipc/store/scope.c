/*
 * Scopes. A stack keeps the full names of the scopes that have been entered, as the keys of a JSON
 * object, and a default name is the first that is not among them.
 */
#include "ipc/store/scope.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/store/initializer.h"
#include "ipc/store/partition.h"
#include "shm/base/options.h"

struct frame {
    shoal_scope scope;
    struct frame *outer;
    json_t *entered_before; /* what leaving a saved scope goes back to */
};

struct shoal_scope_stack {
    struct frame *top;
    json_t *entered;
    struct frame root;
};

static int check_defaults(const shoal_scope *scope)
{
    int rc;

    if (scope->dtype && !shoal_dtype_size(scope->dtype))
        return fail(SHOAL_ERR_INVALID, "%d is no dtype", (int)scope->dtype);
    if ((rc = initializer_check(&scope->initializer)) ||
        (rc = partitioner_check(&scope->partitioner)))
        return rc;
    return options_check_modes(scope->mode, SHOAL_WAIT_ADAPTIVE);
}

static int read_scope(const shoal_scope *given, shoal_scope *scope)
{
    int rc = options_read(scope, given);

    if (rc)
        return rc;
    if (!memchr(scope->name, '\0', sizeof(scope->name)))
        return fail(SHOAL_ERR_LIMIT, "a scope's name is longer than the limit of %d bytes",
                    SHOAL_MAX_NAME);
    return (rc = check_defaults(scope)) ? fail_within(rc, "scope '%s'", scope->name) : 0;
}

static int append_name(shoal_scope *scope, const char *name, const char *suffix)
{
    size_t used = strlen(scope->name), room = sizeof(scope->name) - used;

    if ((size_t)snprintf(scope->name + used, room, "%s%s%s", used && *name ? "/" : "", name,
                         suffix) >= room)
        return fail(SHOAL_ERR_LIMIT, "the name '%.40s...' is longer than the limit of %d bytes",
                    scope->name, SHOAL_MAX_NAME);
    return 0;
}

static void override(shoal_scope *scope, const shoal_scope *own)
{
    uint64_t seed = own->initializer.seed ? own->initializer.seed : scope->initializer.seed;

    if (own->dtype)
        scope->dtype = own->dtype;
    if (own->initializer.kind)
        scope->initializer = own->initializer;
    scope->initializer.seed = seed;
    if (own->partitioner.kind)
        scope->partitioner = own->partitioner;
}

int scope_resolve(const shoal_scope *scope, const char *name, const shoal_scope *asked,
                  shoal_scope *resolved)
{
    int rc;

    if (!name || !*name)
        return fail(SHOAL_ERR_INVALID, "an object needs a name");
    if ((rc = read_scope(scope, resolved)) || (rc = append_name(resolved, name, "")))
        return rc;
    if ((rc = check_defaults(asked)))
        return fail_within(rc, "cannot open '%s'", resolved->name);
    if (asked->mode)
        resolved->mode = asked->mode;
    override(resolved, asked);
    return 0;
}

int shoal_scope_stack_create(shoal_scope_stack **stack)
{
    shoal_scope_stack *made;

    if (!stack)
        return fail_null("stack");
    if (!(made = calloc(1, sizeof(*made))) || !(made->entered = json_object())) {
        free(made);
        return fail_no_heap();
    }
    made->root.scope = (shoal_scope){.size = sizeof(shoal_scope), .mode = SHOAL_CREATE};
    made->top = &made->root;
    *stack = made;
    return 0;
}

bool scope_contains(const char *scope, const char *name)
{
    size_t length = strlen(scope);

    return !length || (!strncmp(name, scope, length) && name[length] == '/');
}

static void forget_beneath(json_t *entered, const char *name)
{
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe(entered, next, key, value)
    {
        if (scope_contains(name, key))
            json_object_del(entered, key);
    }
}

static void pop(shoal_scope_stack *stack)
{
    struct frame *frame = stack->top;

    if (frame->entered_before) {
        json_decref(stack->entered);
        stack->entered = frame->entered_before;
    } else {
        forget_beneath(stack->entered, frame->scope.name);
    }
    stack->top = frame->outer;
    free(frame);
}

void shoal_scope_stack_close(shoal_scope_stack *stack)
{
    if (!stack)
        return;
    while (stack->top->outer)
        pop(stack);
    json_decref(stack->entered);
    free(stack);
}

shoal_scope *shoal_scope_current(shoal_scope_stack *stack)
{
    return stack ? &stack->top->scope : NULL;
}

static int take_default_name(const shoal_scope_stack *stack, const char *name, shoal_scope *scope)
{
    const size_t outer = strlen(scope->name);
    char suffix[24] = "";
    int rc;

    for (size_t n = 1;
         !(rc = append_name(scope, name, suffix)) && json_object_get(stack->entered, scope->name);
         n++) {
        scope->name[outer] = '\0';
        (void)snprintf(suffix, sizeof(suffix), "_%zu", n);
    }
    return rc;
}

static int derive(shoal_scope_stack *stack, const shoal_scope_options *options, shoal_scope *scope)
{
    const shoal_scope own = {.dtype = options->dtype,
                             .initializer = options->initializer,
                             .partitioner = options->partitioner};
    int rc = read_scope(options->saved ? options->saved : &stack->top->scope, scope);

    if (rc || (rc = check_defaults(&own)))
        return rc;
    if ((unsigned)options->reuse > SHOAL_REUSE_AUTO)
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_reuse", (int)options->reuse);
    scope->size = sizeof(*scope);
    override(scope, &own);
    if (options->reuse)
        scope->mode = options->reuse == SHOAL_REUSE ? SHOAL_JOIN : SHOAL_CREATE_OR_JOIN;
    if (options->saved)
        return 0;
    if (options->name)
        return append_name(scope, options->name, "");
    if (!options->default_name || !*options->default_name)
        return fail(SHOAL_ERR_INVALID, "a scope needs a name, a default name or a saved scope");
    if (options->reuse)
        return fail(
            SHOAL_ERR_INVALID,
            "the default name '%s' makes a new scope, which has nothing to reuse; give a name",
            options->default_name);
    return take_default_name(stack, options->default_name, scope);
}

int shoal_scope_enter(shoal_scope_stack *stack, const shoal_scope_options *options,
                      shoal_scope **scope)
{
    shoal_scope_options asked;
    shoal_scope inner;
    struct frame *frame;
    int rc;

    if (!stack || !scope)
        return fail_null(stack ? "scope" : "stack");
    if ((rc = options_read(&asked, options)) || (rc = derive(stack, &asked, &inner)))
        return rc;
    if (!(frame = malloc(sizeof(*frame))))
        return fail_no_heap();
    *frame = (struct frame){inner, stack->top, asked.saved ? json_copy(stack->entered) : NULL};
    if ((asked.saved && !frame->entered_before) ||
        json_object_set_new_nocheck(stack->entered, inner.name, json_true())) {
        json_decref(frame->entered_before);
        free(frame);
        return fail_no_heap();
    }
    stack->top = frame;
    *scope = &frame->scope;
    return 0;
}

int shoal_scope_leave(shoal_scope_stack *stack, shoal_scope *scope)
{
    if (!stack)
        return fail_null("stack");
    if (!stack->top->outer)
        return fail(SHOAL_ERR_INVALID, "the root scope cannot be left");
    if (scope != &stack->top->scope)
        return fail(SHOAL_ERR_INVALID, "scopes are left in order, and '%s' is the innermost",
                    stack->top->scope.name);
    pop(stack);
    return 0;
}
