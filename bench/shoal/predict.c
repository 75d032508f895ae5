/* Rank 0 calls a function that rank 1 serves. Each request has a new input and a new output. */
#include "bench/shoal/common.h"

static shoal_domain *domain;
static shoal_server *server;
static shoal_predictor *predictor;
static int64_t input_bytes;

static void answer(shoal_call *const *calls, size_t count, void *context)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        uint64_t number = input_answer(first_word(calls[i]->inputs[0]), (size_t)input_bytes);

        calls[i]->outputs[calls[i]->output_count++] = wrap_number(domain, sizeof(number), number);
    }
}

static void setup(struct worker *worker)
{
    shoal_registry *registry;

    domain = open_domain();
    input_bytes = (int64_t)worker->match->bytes;
    check(shoal_registry_open(domain, "models", NULL, &registry));
    if (worker->rank == 1)
        check(shoal_server_open(registry, "next", "1.0.0",
                                SHOAL_OPTIONS(server, .function = answer), &server));
    worker_meet(worker);
    if (worker->rank == 0)
        check(shoal_predictor_open(registry, "next", "^1", NULL, &predictor));
}

static void call(uint64_t number)
{
    shoal_prediction prediction;
    shoal_tensor input;

    check(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &input_bytes, NULL, &input));
    input_write(first_word(input), (size_t)input_bytes, number);
    check(shoal_predictor_predict(predictor, &input, 1, SHOAL_FOREVER, &prediction));
    expect(unwrap_number(prediction.outputs[0]), number + 1);
    check(shoal_tensor_release(input));
}

static void run(struct worker *worker, uint64_t trips)
{
    if (worker->rank == 0)
        time_each(worker, trips, call);
    else
        while (trips--)
            check(shoal_server_serve(server, SHOAL_FOREVER));
}

const struct contender predict = {.setup = setup, .run = run};
