/*
 * The predictor registry: processes register the models that they serve under a name and a
 * version, and others find and call them. A request and its reply carry tensors, with no copy.
 *
 *     server                                     client
 *     shoal_server_open("mnist", "1.2.0")        shoal_predictor_open("mnist", "^1")
 *     shoal_server_serve(), again and again      shoal_predictor_predict(), again and again
 *
 * Each request goes to the highest live version that matches, and among equals to the server with
 * the fewest requests. So a new version takes over as soon as it is registered. The entries of a
 * server that dies vanish, and its requests go to another.
 *
 * Only adding a manifest takes a shared lock. Servers and predictors may outlive the registry
 * handle that they came from.
 */
#ifndef SHOAL_REGISTRY_H
#define SHOAL_REGISTRY_H

#include <shoal/executor.h>

/* Lengths in bytes, without the NUL. A name or a version has no ':' and no '/'. */
#define SHOAL_MAX_PREDICTOR_NAME 127
#define SHOAL_MAX_PREDICTOR_VERSION 63
#define SHOAL_MAX_CANONICAL_NAME (SHOAL_MAX_PREDICTOR_NAME + 1 + SHOAL_MAX_PREDICTOR_VERSION)
#define SHOAL_MAX_MODALITY 63
#define SHOAL_MAX_CONSTRAINT 255
#define SHOAL_MAX_PREDICT_TENSORS 16 /* in a request, and in a reply */
#define SHOAL_MAX_PREDICT_BATCH 256  /* requests */

/* What a predictor is for. Any other string will do too. */
#define SHOAL_MODALITY_GENERAL "general"
#define SHOAL_MODALITY_RAW "raw"
#define SHOAL_MODALITY_UNKNOWN "unknown_modality"
#define SHOAL_MODALITY_IMAGE_CLASSIFICATION "image_classification"
#define SHOAL_MODALITY_IMAGE_OBJECT_DETECTION "image_object_detection"
#define SHOAL_MODALITY_IMAGE_SEMANTIC_SEGMENTATION "image_semantic_segmentation"
#define SHOAL_MODALITY_IMAGE_INSTANCE_SEGMENTATION "image_instance_segmentation"
#define SHOAL_MODALITY_IMAGE_ENHANCEMENT "image_enhancement"

/* Names and versions. docs/registry.md has the grammar of versions and constraints. */

/*
 * Writes "name:version" in lower case, with '_' for each space and '-'. A version that is NULL or
 * empty becomes "latest". Names that are the same in this form are the same name.
 */
SHOAL_API int shoal_canonical_name(const char *name, const char *version,
                                   char canonical[SHOAL_MAX_CANONICAL_NAME + 1]);

/* `order` is -1, 0 or 1 as `left` is below, equal to or above `right`. */
SHOAL_API int shoal_semver_compare(const char *left, const char *right, int *order);
SHOAL_API int shoal_semver_match(const char *version, const char *constraint, bool *matches);

/* The table. */

typedef struct shoal_registry shoal_registry;

typedef struct shoal_registry_options {
    size_t size;
    shoal_open_mode mode;
    uint32_t servers;     /* registered at once; 128 by default, and at most 4,096 */
    uint32_t requests;    /* under way at once, over all servers; 512, and at most 16,384 */
    uint32_t manifests;   /* of frameworks and models together; 128, and at most 4,096 */
    shoal_wait_mode wait; /* of this handle, and of the servers and predictors opened from it */
} shoal_registry_options;

SHOAL_API int shoal_registry_open(shoal_domain *domain, const char *name,
                                  const shoal_registry_options *options, shoal_registry **registry);
SHOAL_API void shoal_registry_close(shoal_registry *registry);

/* Names one registration, and no later one in its place. 0 is none. */
typedef uint64_t shoal_entry_id;

typedef struct shoal_entry {
    size_t size; /* set by the caller, where it is an output */
    shoal_entry_id id;
    shoal_peer owner;
    int32_t pid;
    uint32_t load; /* requests that wait for it, or that it is working on */
    uint32_t max_batch;
    char canonical[SHOAL_MAX_CANONICAL_NAME + 1];
    char name[SHOAL_MAX_PREDICTOR_NAME + 1]; /* as it was given */
    char version[SHOAL_MAX_PREDICTOR_VERSION + 1];
    char modality[SHOAL_MAX_MODALITY + 1];
} shoal_entry;

typedef void shoal_entry_visitor(const shoal_entry *entry, void *context);

/*
 * Visits the servers of exactly this canonical name, oldest first: "1.14" does not find "1.14.0".
 * SHOAL_ERR_NOT_FOUND if there is none. This and the next four calls show only live servers.
 */
SHOAL_API int shoal_registry_lookup(shoal_registry *registry, const char *name, const char *version,
                                    shoal_entry_visitor *visit, void *context);

/* Every server, sorted by canonical name and then by age; and only the oldest of each name. */
SHOAL_API int shoal_registry_list(shoal_registry *registry, shoal_entry_visitor *visit,
                                  void *context);
SHOAL_API int shoal_registry_list_names(shoal_registry *registry, shoal_entry_visitor *visit,
                                        void *context);

/*
 * The least loaded server of the highest version that meets `constraint`. NULL or "latest" asks for
 * the highest release, or failing that for a server with no version. A NULL modality is any. It
 * waits for one to be registered; with a timeout of 0, none is SHOAL_ERR_NOT_FOUND.
 */
SHOAL_API int shoal_registry_resolve(shoal_registry *registry, const char *name,
                                     const char *constraint, const char *modality, uint64_t timeout,
                                     shoal_entry *entry);

/* SHOAL_ERR_STALE once that server has unregistered or died. */
SHOAL_API int shoal_registry_describe(shoal_registry *registry, shoal_entry_id id,
                                      shoal_entry *entry);

/*
 * Manifests say which models exist and what they need, whether or not anyone serves them now. They
 * last as long as the registry. The caller sets `size`, in outputs too, whose strings stay valid
 * until the registry handle is closed.
 */

typedef struct shoal_framework {
    size_t size;
    const char *name;
    const char *version;
    const char *canonical; /* only in outputs */
} shoal_framework;

typedef struct shoal_model {
    size_t size;
    const char *name;
    const char *version;    /* a semantic version, or "latest", the default */
    const char *framework;  /* its name */
    const char *constraint; /* on the framework's version; "latest" by default */
    const char *modality;   /* "general" by default */
    const char *canonical;  /* only in outputs, as in "tensorflow:1.1.4/inception:3.0" */
} shoal_model;

/* A canonical name that is taken is SHOAL_ERR_EXISTS. A model gets the highest framework it can. */
SHOAL_API int shoal_registry_add_framework(shoal_registry *registry,
                                           const shoal_framework *framework);
SHOAL_API int shoal_registry_add_model(shoal_registry *registry, const shoal_model *model);

SHOAL_API int shoal_registry_find_framework(shoal_registry *registry, const char *name,
                                            const char *version, shoal_framework *framework);
/* The model of this name and version whose constraint `framework` meets. */
SHOAL_API int shoal_registry_find_model(shoal_registry *registry, const shoal_framework *framework,
                                        const char *name, const char *version, shoal_model *model);

/* Sorted by canonical name. */
SHOAL_API int shoal_registry_list_frameworks(shoal_registry *registry,
                                             void (*visit)(const shoal_framework *, void *context),
                                             void *context);
SHOAL_API int shoal_registry_list_models(shoal_registry *registry,
                                         void (*visit)(const shoal_model *, void *context),
                                         void *context);

/* Serving. */

typedef struct shoal_server shoal_server;

/* A request as its server sees it. It belongs to the server handle, and lasts until the reply. */
typedef struct shoal_call {
    const shoal_model *model; /* NULL unless the caller used shoal_predictor_open_model() */
    size_t input_count;
    size_t output_count; /* 0 at first */
    /* Shared with the caller, so only to be read. The reply releases them. */
    shoal_tensor inputs[SHOAL_MAX_PREDICT_TENSORS];
    /* The reply consumes them. An input may serve as an output. */
    shoal_tensor outputs[SHOAL_MAX_PREDICT_TENSORS];
} shoal_call;

/* Gives each call of a batch its outputs, or passes it to shoal_call_fail(). */
typedef void shoal_predict_function(shoal_call *const *calls, size_t count, void *context);

typedef struct shoal_server_options {
    size_t size;
    const char *modality; /* "general" by default */
    /*
     * A batch is the oldest requests. It is handed out once it has `max_batch` of them (1 by
     * default), or its oldest has waited for `max_delay` nanoseconds.
     */
    uint32_t max_batch;
    uint64_t max_delay;

    /* What shoal_server_serve() runs: a function, a graph, or for shoal_server_take() neither. */
    shoal_predict_function *function;
    void *context;
    /*
     * A graph, whose handle must stay open as long as the server. Each request is one run, and
     * those of a batch run side by side. The graph's inputs that are not constants are the
     * request's, and its outputs the reply's, both in the order of shoal_pool_port().
     */
    shoal_pool *pool;
    const shoal_binding *constants; /* such as weights; the server retains them */
    size_t constant_count;
    uint64_t run_timeout; /* after which a batch's runs fail with SHOAL_ERR_DEADLINE; 0: never */
} shoal_server_options;

/*
 * Registers a predictor, beside any others of that name and version. Requests arrive from now on,
 * so load the model first. A full table is SHOAL_ERR_LIMIT.
 */
SHOAL_API int shoal_server_open(shoal_registry *registry, const char *name, const char *version,
                                const shoal_server_options *options, shoal_server **server);

/*
 * Takes the entry out of the table. The requests that have reached the server are still handed
 * out, without delay, and after them comes SHOAL_END. Repeating it does nothing.
 */
SHOAL_API int shoal_server_unregister(shoal_server *server);

/* Requests that it has not answered fail over, as if it had died. */
SHOAL_API void shoal_server_close(shoal_server *server);

SHOAL_API shoal_entry_id shoal_server_id(const shoal_server *server);

/*
 * Waits for one batch, runs the predictor on it in this thread, and replies. Several threads may do
 * so at once. SHOAL_EMPTY if no batch was due and the timeout was 0.
 */
SHOAL_API int shoal_server_serve(shoal_server *server, uint64_t timeout);

/*
 * The same in two halves. A batch has at least one call and at most `room`. Each is replied to
 * once, at any time, in any order and from any thread. A reply to a caller that has gone succeeds.
 * If an output is not a valid handle, both sides get that error.
 */
SHOAL_API int shoal_server_take(shoal_server *server, uint64_t timeout, size_t room,
                                shoal_call **calls, size_t *count);
SHOAL_API int shoal_server_reply(shoal_server *server, shoal_call *call);

/*
 * Makes the reply an error: the caller gets `status`, and the first 255 bytes of `text`, or of
 * shoal_last_error() if that is NULL. What is no SHOAL_ERR_ status becomes SHOAL_ERR_ABORTED.
 */
SHOAL_API void shoal_call_fail(shoal_call *call, int status, const char *text);

/* Calling. */

typedef struct shoal_predictor shoal_predictor;

typedef struct shoal_predictor_options {
    size_t size;
    const char *modality; /* any by default */
    shoal_entry_id entry; /* to use this one of the matching servers, and never another */
    /*
     * How many servers may die while they work on one request before it fails with
     * SHOAL_ERR_PEER_DIED; 3 by default. With 1, no request is ever run twice.
     */
    uint32_t max_attempts;
    /* While no server matches, opening succeeds and requests wait for one. Otherwise both fail. */
    bool wait_for_server;
} shoal_predictor_options;

/* `constraint` is as for shoal_registry_resolve(), and is applied anew to each request. */
SHOAL_API int shoal_predictor_open(shoal_registry *registry, const char *name,
                                   const char *constraint, const shoal_predictor_options *options,
                                   shoal_predictor **predictor);

/*
 * Finds both manifests, and calls the servers that have exactly the framework's name and version,
 * and the model's modality. Each request tells them the model.
 */
SHOAL_API int shoal_predictor_open_model(shoal_registry *registry, const shoal_framework *framework,
                                         const char *name, const char *version,
                                         const shoal_predictor_options *options,
                                         shoal_predictor **predictor);

/* Cancels the requests that are under way. */
SHOAL_API void shoal_predictor_close(shoal_predictor *predictor);

typedef struct shoal_prediction {
    shoal_entry_id entry; /* who answered */
    char version[SHOAL_MAX_PREDICTOR_VERSION + 1];
    size_t output_count;
    shoal_tensor outputs[SHOAL_MAX_PREDICT_TENSORS]; /* the caller's, to be released */
} shoal_prediction;

/*
 * One request and its reply. The caller keeps its inputs, which the server reads in place. A
 * timeout or a signal cancels the request. SHOAL_ERR_NOT_FOUND if no server matches, and
 * SHOAL_ERR_PEER_DIED if its server is gone and no other can take the request.
 */
SHOAL_API int shoal_predictor_predict(shoal_predictor *predictor, const shoal_tensor *inputs,
                                      size_t count, uint64_t timeout, shoal_prediction *prediction);

/* Passed by value, for one thread at a time. Once it has ended, it gives SHOAL_ERR_STALE. */
typedef struct shoal_request {
    uint64_t opaque[2];
} shoal_request;

/*
 * The same in two halves, to have many requests under way. The inputs are retained, so the caller
 * may release its handles at once. This waits only if the registry has its limit of requests.
 */
SHOAL_API int shoal_predictor_submit(shoal_predictor *predictor, const shoal_tensor *inputs,
                                     size_t count, uint64_t timeout, shoal_request *request);

/*
 * After SHOAL_TIMED_OUT or SHOAL_INTERRUPTED the request goes on; a prediction or an error ends it.
 * This is also the call in which a request fails over.
 */
SHOAL_API int shoal_predictor_wait(shoal_predictor *predictor, shoal_request request,
                                   uint64_t timeout, shoal_prediction *prediction);

/* Ends a request. A server that has begun on it finishes, and its outputs are dropped. */
SHOAL_API int shoal_predictor_cancel(shoal_predictor *predictor, shoal_request request);

#endif
