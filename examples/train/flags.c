#include "flags.h"

#include <err.h>
#include <stddef.h>

#define MAX_EPOCHS 1000000
#define SHARED_FLAGS 6

void flags_parse(int argc, char **argv, const struct usage *usage, const struct flag *own,
                 struct flags *flags)
{
    struct flag all[SHARED_FLAGS + 9] = {
        {"--data", "DIR", "IDX files, gzipped or not; DIR/PREFIX picks one of several sets",
         .text = &flags->data},
        {"--epochs", "N", "passes over the training set", .number = &flags->epochs, 1, MAX_EPOCHS},
        {"--seed", "N", "decides the first weights and the order of samples",
         .number = &flags->seed, 0, UINT64_MAX},
        {"--checkpoint", "DIR", "resume from there, and save there after each epoch and on SIGTERM",
         .text = &flags->checkpoint},
        {"--save-every", "S", "also save every S seconds, such as 30 or 0.5",
         .seconds = &flags->save_every},
        {"--loaders", "N", "processes that build batches", .number = &flags->loaders, 1,
         MAX_WORKERS},
    };

    for (size_t i = 0; own[i].name; i++)
        all[SHARED_FLAGS + i] = own[i];
    flags->data = DEFAULT_DATA;
    flags->epochs = 10;
    flags->seed = 1;
    flags->loaders = 2;
    arguments_parse(argc, argv, usage, all);
    if (flags->save_every > 0 && !flags->checkpoint)
        errx(2, "--save-every needs --checkpoint");
}
