/* A variable is saved as one tensor under its own name. */
#include "ipc/checkpoint/kinds.h"
#include "ipc/store/variable.h"

#define DATA_PART ""

static int variable_retain(const struct object *object, shoal_tensor *data, shoal_tensor_info *view)
{
    shoal_variable *variable = NULL;
    int rc = variable_adopt(object, &variable);

    if (!rc && !(rc = shoal_variable_view(variable, view)))
        rc = shoal_variable_tensor(variable, data);
    shoal_variable_close(variable);
    return rc;
}

static int save(const struct object *variable, struct record *record)
{
    struct part *part;
    int rc;

    if (!variable_is_saved(variable))
        return LEFT_OUT;
    if (!(part = record_add_part(record, DATA_PART)))
        return fail_no_heap();
    rc = variable_retain(variable, &part->hold, &part->tensor.info);
    return rc == SHOAL_ERR_NOT_FOUND ? LEFT_OUT : rc;
}

static int check(const struct source *source, const struct object *variable)
{
    const struct file_tensor *tensor = record_find(source->record, DATA_PART);
    shoal_variable_options saved;

    if (!tensor)
        return fail(SHOAL_ERR_CORRUPT, "variable '%s' has no tensor", source->record->name);
    if (!variable)
        return 0;
    if (!variable_is_saved(variable))
        return LEFT_OUT;
    saved = variable_options_like(&tensor->info);
    return variable_match(variable, &saved, "the checkpoint");
}

static int read_into(const shoal_shard *shard, void *context)
{
    const struct source *source = context;

    return checkpoint_read(source->checkpoint, record_find(source->record, DATA_PART), shard->view.data);
}

/* Reading it as its initializer means that nobody can join it half filled. */
static int create(const struct source *source, shoal_domain *domain)
{
    shoal_variable_options options =
        variable_options_like(&record_find(source->record, DATA_PART)->info);
    shoal_variable *variable = NULL;
    int rc;

    options.mode = SHOAL_CREATE;
    options.placement = source->options->placement;
    options.fill = read_into;
    options.context = (void *)source;
    rc = shoal_variable_open(domain, source->record->name, &options, &variable);
    shoal_variable_close(variable);
    return rc;
}

static int overwrite(const struct source *source, const struct object *variable)
{
    shoal_tensor data = {0};
    shoal_tensor_info view;
    int rc = variable_retain(variable, &data, &view);

    if (!rc)
        rc = read_into(&(shoal_shard){.view = view}, (void *)source);
    shoal_tensor_release(data);
    return rc;
}

const struct saved_kind saved_variable = {
    .name = "variable",
    .kind = &variable_kind,
    .save = save,
    .check = check,
    .create = create,
    .overwrite = overwrite,
};
