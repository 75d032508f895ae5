#include "cli/launch/gpu.h"

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DRIVER "/sys/bus/pci/drivers/nvidia"

static int is_pci_address(const struct dirent *entry)
{
    return strchr(entry->d_name, ':') != NULL;
}

/* Addresses are in hexadecimal, and only the first field varies in width. */
static int by_address(const struct dirent **left, const struct dirent **right)
{
    const char *a = (*left)->d_name, *b = (*right)->d_name;

    return strlen(a) != strlen(b) ? (int)strlen(a) - (int)strlen(b) : strcmp(a, b);
}

/* Reads the word that follows `label` at the start of a line. */
static bool read_field(const char *path, const char *label, char word[48])
{
    FILE *file = fopen(path, "re");
    char line[256];
    bool found = false;

    if (!file)
        return false;
    while (!found && fgets(line, sizeof(line), file))
        found =
            !strncmp(line, label, strlen(label)) && sscanf(line + strlen(label), "%47s", word) == 1;
    fclose(file);
    return found;
}

/* A container sees all the host's GPUs in sysfs, but has the device files of only its own. */
static bool read_gpu(const char *root, const char *address, struct gpu *gpu)
{
    char path[PATH_MAX], word[48];

    *gpu = (struct gpu){.node = -1};
    snprintf(path, sizeof(path), "%s" DRIVER "/%s/numa_node", root, address);
    if (read_field(path, "", word))
        gpu->node = (int)strtol(word, NULL, 10);
    snprintf(path, sizeof(path), "%s/proc/driver/nvidia/gpus/%s/information", root, address);
    read_field(path, "GPU UUID:", gpu->uuid);
    if (!read_field(path, "Device Minor:", word))
        return false;
    snprintf(path, sizeof(path), "%s/dev/nvidia%s", root, word);
    return access(path, R_OK | W_OK) == 0;
}

void gpus_read(const char *root, struct gpus *gpus)
{
    char path[PATH_MAX];
    struct dirent **entries = NULL;
    int count;

    snprintf(path, sizeof(path), "%s" DRIVER, root);
    count = scandir(path, &entries, is_pci_address, by_address);
    gpus->count = 0;
    for (int i = 0; i < count; i++) {
        if (gpus->count < MAX_GPUS)
            gpus->count += read_gpu(root, entries[i]->d_name, &gpus->gpus[gpus->count]);
        free(entries[i]);
    }
    free(entries);
}

static const struct gpu *find_gpu(const struct gpus *gpus, const char *name, size_t length)
{
    const struct gpu *found = NULL;
    char *end;
    long index = strtol(name, &end, 10);

    if (end != name)
        return index >= 0 && index < gpus->count ? &gpus->gpus[index] : NULL;
    for (int i = 0; i < gpus->count && length; i++) {
        if (strncmp(gpus->gpus[i].uuid, name, length) != 0)
            continue;
        if (found)
            return NULL;
        found = &gpus->gpus[i];
    }
    return found;
}

void gpus_select(struct gpus *gpus, const char *visible)
{
    struct gpus all = *gpus;

    if (!visible)
        return;
    for (gpus->count = 0; gpus->count < MAX_GPUS; visible++) {
        size_t length = strcspn(visible, ",");
        const struct gpu *gpu = find_gpu(&all, visible, length);

        if (!gpu)
            return;
        gpus->gpus[gpus->count++] = *gpu;
        visible += length;
        if (!*visible)
            return;
    }
}
