#include "ipc/checkpoint/file/scratch.h"

#include <stdint.h>
#include <sys/mman.h>

#include "shm/layout.h"

void *scratch_map(size_t size)
{
    size_t whole = align_up(size, HUGE_PAGE), slack;
    uint8_t *room =
        mmap(NULL, whole + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (room == MAP_FAILED)
        return NULL;
    if ((slack = -(uintptr_t)room % HUGE_PAGE))
        munmap(room, slack);
    munmap(room + slack + whole, HUGE_PAGE - slack);
    madvise(room + slack, whole, MADV_HUGEPAGE);
    madvise(room + slack, whole, MADV_DONTFORK);
    return room + slack;
}

void scratch_unmap(void *memory, size_t size)
{
    if (memory)
        munmap(memory, align_up(size, HUGE_PAGE));
}
