/*
 * What a power cut may leave of a directory, by the least that POSIX promises. A file has the bytes
 * that it had at its last fsync(), and none without one. Of the changes to names since the
 * directory's last fsync(), each may have happened or not, though a rename is one change. A new
 * directory exists only if its parent has been synced.
 */
#pragma once

#include <dirent.h>

#include "tests/ipc/checkpoint/file/fixture.h"

#define MAX_NAMES 16
#define MAX_CHANGES 8

/* For each name that was ever seen, an inode or 0. */
struct names {
    ino_t inodes[MAX_NAMES];
};

struct disk {
    char folder[256];
    struct file_name names[MAX_NAMES];
    struct {
        ino_t inode;
        int fd; /* keeps the number from being used again */
        struct contents synced;
    } files[MAX_NAMES];
    /* The first is durable, and each of the others is one change later. */
    struct names history[MAX_CHANGES + 1];
    size_t changes;
    bool reachable;
};

static inline struct contents *disk_file(struct disk *disk, const char *path)
{
    struct stat status;
    size_t i = 0;

    assert_ok(stat(path, &status));
    while (disk->files[i].inode && disk->files[i].inode != status.st_ino)
        assert_that(++i < MAX_NAMES);
    if (!disk->files[i].inode)
        disk->files[i].fd = open(path, O_PATH);
    disk->files[i].inode = status.st_ino;
    return &disk->files[i].synced;
}

static inline struct names disk_look(struct disk *disk, bool synced)
{
    DIR *folder = opendir(disk->folder);
    struct names now = {0};

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct contents *contents;
        char path[600];
        size_t i = 0;

        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        while (*disk->names[i].text && strcmp(disk->names[i].text, entry->d_name))
            assert_that(++i < MAX_NAMES);
        assert_that(memccpy(disk->names[i].text, entry->d_name, 0, sizeof(disk->names[i].text)));
        snprintf(path, sizeof(path), "%s/%s", disk->folder, entry->d_name);
        contents = disk_file(disk, path);
        if (synced)
            *contents = read_file(path);
        now.inodes[i] = entry->d_ino;
    }
    if (folder)
        closedir(folder);
    return now;
}

/* All that the folder holds now is durable. */
static inline void disk_open(struct disk *disk, const char *folder)
{
    *disk = (struct disk){.reachable = !access(folder, F_OK)};
    snprintf(disk->folder, sizeof(disk->folder), "%s", folder);
    disk->history[0] = disk_look(disk, true);
}

/* After each system call. True if it changed a name. */
static inline bool disk_update(struct disk *disk)
{
    struct names now = disk_look(disk, false);

    if (!memcmp(&now, &disk->history[disk->changes], sizeof(now)))
        return false;
    assert_that(disk->changes < MAX_CHANGES);
    disk->history[++disk->changes] = now;
    return true;
}

static inline bool is_same_file(const char *path, const char *folder, const char *relative)
{
    struct stat one, other;
    char joined[300];

    snprintf(joined, sizeof(joined), "%s/%s", folder, relative);
    return !stat(path, &one) && !stat(joined, &other) && one.st_ino == other.st_ino;
}

/* Before an fsync(). */
static inline void disk_sync(struct disk *disk, pid_t process, int fd)
{
    struct stat status;
    char path[64];

    sprintf(path, "/proc/%d/fd/%d", process, fd);
    assert_ok(stat(path, &status));
    if (S_ISREG(status.st_mode)) {
        free(disk_file(disk, path)->bytes);
        *disk_file(disk, path) = read_file(path);
    } else if (is_same_file(path, disk->folder, ".")) {
        disk->history[0] = disk->history[disk->changes];
        disk->changes = 0;
    } else if (is_same_file(path, disk->folder, "..")) {
        disk->reachable = true;
    }
}

/* Fills an empty folder with what is left if the changes whose bits are set have happened. */
static inline void disk_replay(const struct disk *disk, unsigned happened, const char *folder)
{
    for (size_t i = 0; disk->reachable && i < MAX_NAMES; i++) {
        ino_t inode = disk->history[0].inodes[i];
        struct contents contents;
        size_t file = 0;
        char path[400];

        for (size_t change = 0; change < disk->changes; change++)
            if (happened >> change & 1 &&
                disk->history[change + 1].inodes[i] != disk->history[change].inodes[i])
                inode = disk->history[change + 1].inodes[i];
        if (!inode)
            continue;
        while (disk->files[file].inode != inode)
            assert_that(++file < MAX_NAMES);
        contents = disk->files[file].synced;
        snprintf(path, sizeof(path), "%s/%s", folder, disk->names[i].text);
        write_file(path, contents.bytes ? contents.bytes : "", contents.size);
    }
}

static inline void disk_close(struct disk *disk)
{
    for (size_t i = 0; i < MAX_NAMES && disk->files[i].inode; i++) {
        close(disk->files[i].fd);
        free(disk->files[i].synced.bytes);
    }
}
