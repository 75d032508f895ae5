#include "alloc/cache.h"

#include <stdlib.h>

/* Busy blocks to look past before making a new one. A needless large one costs much more. */
#define SMALL_PROBES 8
#define LARGE_PROBES 256

/* A thread and a domain each end in their own time, and the later frees the cache. */
enum cache_state {
    CACHE_IN_USE,
    CACHE_SPARE,     /* its thread has ended; the next one inherits its blocks */
    CACHE_ABANDONED, /* its domain is closed */
};

_Thread_local struct cache_slot thread_caches[SHOAL_MAX_DOMAINS];

static pthread_key_t exit_key;
static bool have_exit_key;

static void free_circle(struct warm *last)
{
    struct warm *warm = last->next;

    last->next = NULL;
    for (struct warm *next; warm; warm = next) {
        next = warm->next;
        free(warm);
    }
}

static void free_cache(struct cache *cache)
{
    for (int place = 0; place < PLACE_COUNT; place++) {
        for (unsigned index = 0; cache->circles[place] && index < SIZE_CLASSES; index++)
            if (cache->circles[place][index])
                free_circle(cache->circles[place][index]);
        free(cache->circles[place]);
    }
    free(cache);
}

static void vacate_slot(struct cache_slot *slot)
{
    if (slot->cache && atomic_exchange(&slot->cache->state, CACHE_SPARE) == CACHE_ABANDONED)
        free_cache(slot->cache);
    *slot = (struct cache_slot){0};
}

static void on_thread_exit(void *slots)
{
    for (int i = 0; i < SHOAL_MAX_DOMAINS; i++)
        vacate_slot((struct cache_slot *)slots + i);
}

static void make_exit_key(void)
{
    have_exit_key = !pthread_key_create(&exit_key, on_thread_exit);
}

void caches_destroy(struct heap *heap)
{
    vacate_slot(&thread_caches[heap->domain->index]);
    for (struct cache *cache = heap->caches, *next; cache; cache = next) {
        next = cache->next;
        if (atomic_exchange(&cache->state, CACHE_ABANDONED) == CACHE_SPARE)
            free_cache(cache);
    }
}

static struct cache *adopt_cache(struct heap *heap)
{
    struct cache *cache;

    pthread_mutex_lock(&heap->mutex);
    for (cache = heap->caches; cache && atomic_load(&cache->state) != CACHE_SPARE;)
        cache = cache->next;
    if (cache) {
        atomic_store(&cache->state, CACHE_IN_USE);
    } else if ((cache = calloc(1, sizeof(*cache)))) {
        cache->next = heap->caches;
        heap->caches = cache;
    }
    pthread_mutex_unlock(&heap->mutex);
    return cache;
}

/* NULL if malloc fails. */
static struct warm **find_circle(struct heap *heap, uint64_t bytes, int place)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct cache_slot *slot = &thread_caches[heap->domain->index];
    struct warm ***circles;

    if (slot->serial != load_relaxed(&heap->domain->serial)) {
        vacate_slot(slot);
        pthread_once(&once, make_exit_key);
        if (have_exit_key)
            pthread_setspecific(exit_key, thread_caches);
        if (!(slot->cache = adopt_cache(heap)))
            return NULL;
        slot->serial = load_relaxed(&heap->domain->serial);
    }
    circles = &slot->cache->circles[place];
    if (!*circles && !(*circles = calloc(SIZE_CLASSES, sizeof(struct warm *))))
        return NULL;
    return &(*circles)[size_class(bytes)];
}

static void drop_next(struct warm **circle)
{
    struct warm *stale = (*circle)->next;

    if (stale == *circle)
        *circle = NULL;
    else
        (*circle)->next = stale->next;
    free(stale);
}

static hold_ref search(const struct heap *heap, struct warm **circle, uint64_t bytes)
{
    const struct warm *first = NULL;
    hold_ref ref = 0;

    for (int probes = bytes > LARGEST_SMALL ? LARGE_PROBES : SMALL_PROBES;
         probes && !ref && *circle && (*circle)->next != first;) {
        struct warm *warm = (*circle)->next;

        if (load_relaxed(&warm->descriptor->incarnation) != warm->incarnation) {
            drop_next(circle);
            continue;
        }
        ref = warm_claim(heap, warm, bytes);
        first = first ? first : warm;
        /* A new block goes in before the last one tried, so that the next round reaches it. */
        if (--probes || ref)
            *circle = warm;
    }
    return ref;
}

int cache_alloc_slowly(struct heap *heap, uint64_t bytes, int place, hold_ref *ref)
{
    struct warm **circle = find_circle(heap, bytes, place), *warm;
    int rc;

    if (!circle)
        return fail_no_heap();
    if (load_relaxed(&heap->account->trim_wanted))
        blocks_trim_small(heap, TRIM_EXCESS, 0);
    if ((*ref = search(heap, circle, bytes)))
        return 0;
    if (!(warm = malloc(sizeof(*warm))))
        return fail_no_heap();
    if ((rc = refill(heap, bytes, place, ref))) {
        free(warm);
        return rc;
    }
    warm->number = ref_number(*ref);
    warm->descriptor = descriptor_at(heap, warm->number);
    warm->incarnation = load_relaxed(&warm->descriptor->incarnation);
    warm->next = *circle ? (*circle)->next : warm;
    if (*circle)
        (*circle)->next = warm;
    *circle = warm;
    return 0;
}
