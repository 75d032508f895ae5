/* A registry called "models", and predictors whose answer is their input's number plus a bonus. */
#pragma once

#include "shm/base/compiler.h"
#include "tests/support/support.h"

static inline shoal_registry *open_registry(shoal_domain *domain)
{
    shoal_registry *registry;

    assert_ok(shoal_registry_open(domain, "models", NULL, &registry));
    return registry;
}

static inline shoal_tensor wrap(shoal_domain *domain, uint64_t number)
{
    shoal_tensor tensor;

    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT64, 0, NULL, NULL, &tensor));
    *(uint64_t *)shoal_tensor_data(tensor) = number;
    return tensor;
}

static inline uint64_t number_in(shoal_tensor tensor)
{
    const uint64_t *data = shoal_tensor_data(tensor);

    assert_that(data);
    return *data;
}

static inline uint64_t unwrap(const shoal_prediction *prediction)
{
    uint64_t number = number_in(prediction->outputs[0]);

    assert_that(prediction->output_count == 1);
    assert_ok(shoal_tensor_release(prediction->outputs[0]));
    return number;
}

static inline void fill_in(shoal_domain *domain, shoal_call *call, uint64_t bonus)
{
    call->outputs[call->output_count++] = wrap(domain, number_in(call->inputs[0]) + bonus);
}

static inline shoal_server *open_server(shoal_registry *registry, const char *name,
                                        const char *version)
{
    shoal_server *server;

    assert_ok(shoal_server_open(registry, name, version, NULL, &server));
    return server;
}

static inline shoal_predictor *open_predictor(shoal_registry *registry, const char *name,
                                              const char *constraint)
{
    shoal_predictor *predictor;

    assert_ok(shoal_predictor_open(registry, name, constraint, NULL, &predictor));
    return predictor;
}

static inline shoal_request submit(shoal_domain *domain, shoal_predictor *predictor,
                                   uint64_t number)
{
    shoal_tensor input = wrap(domain, number);
    shoal_request request;

    assert_ok(shoal_predictor_submit(predictor, &input, 1, PATIENCE, &request));
    assert_ok(shoal_tensor_release(input));
    return request;
}

static inline shoal_call *take_one(shoal_server *server, uint64_t timeout)
{
    shoal_call *call;
    size_t count;

    assert_ok(shoal_server_take(server, timeout, 1, &call, &count));
    assert_that(count == 1);
    return call;
}

static inline int try_take(shoal_server *server, uint64_t timeout)
{
    shoal_call *call;
    size_t count;

    return shoal_server_take(server, timeout, 1, &call, &count);
}

static inline void answer(shoal_domain *domain, shoal_server *server, shoal_call *call,
                          uint64_t bonus)
{
    fill_in(domain, call, bonus);
    assert_ok(shoal_server_reply(server, call));
}

static inline uint64_t result_of(shoal_predictor *predictor, shoal_request request)
{
    shoal_prediction prediction;

    assert_ok(shoal_predictor_wait(predictor, request, PATIENCE, &prediction));
    return unwrap(&prediction);
}

/* Also the call in which a request moves on from a server that is gone. */
static inline int try_wait(shoal_predictor *predictor, shoal_request request)
{
    shoal_prediction prediction;

    return shoal_predictor_wait(predictor, request, 0, &prediction);
}
