#include "progress.h"

#include <inttypes.h>
#include <unistd.h>

#include "program.h"

struct progress progress_start(uint64_t steps_per_epoch, uint64_t epochs)
{
    double now = seconds_now();

    return (struct progress){.steps_per_epoch = steps_per_epoch,
                             .epochs = epochs,
                             .terminal = isatty(STDOUT_FILENO),
                             .shown_at = now,
                             .started_at = now};
}

void progress_show(struct progress *progress, uint64_t steps_done, const float *totals)
{
    uint64_t steps = progress->steps_per_epoch;
    bool epoch_ends = steps_done % steps == 0;
    double now = seconds_now();

    progress->loss += totals[TOTAL_LOSS];
    progress->samples += totals[TOTAL_SAMPLES];
    if (!epoch_ends && now - progress->shown_at < (progress->terminal ? 0.1 : 5))
        return;

    progress_clear();
    printf("epoch %" PRIu64 "/%" PRIu64 "  step %" PRIu64 "/%" PRIu64
           "  samples %.0f  loss %.4f  %.0f samples/s%s",
           (steps_done + steps - 1) / steps, progress->epochs, steps_done, steps * progress->epochs,
           progress->samples, progress->loss / progress->samples,
           progress->samples / (now - progress->started_at),
           progress->terminal && !epoch_ends ? "" : "\n");
    fflush(stdout);
    progress->shown_at = now;
    if (epoch_ends)
        *progress = progress_start(steps, progress->epochs);
}

void progress_clear(void)
{
    if (isatty(STDOUT_FILENO)) {
        fputs("\r\033[K", stdout);
        fflush(stdout);
    }
}

void progress_introduce(const struct dataset *data)
{
    printf("%zu training and %zu test images of %zu pixels, %zu classes, %zu weights\n",
           data->train.images.rows, data->test.images.rows, data->pixels, data->classes,
           network_size(data));
}

void progress_conclude(const struct dataset *data, const float *weights)
{
    printf("test_accuracy=%.4f weights=%016" PRIx64 "\n", network_test_accuracy(data, weights),
           network_hash(data, weights));
    output_check();
}
