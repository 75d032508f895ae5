// libcuckoo at its best: rows inside its buckets, no hashing of keys that are already random, and
// huge pages that stay warm from one table to the next, as Shoal's do.
#include <array>
#include <cstring>
#include <libcuckoo/cuckoohash_map.hh>
#include <map>
#include <optional>

#include "bench/embeddings.h"

extern "C" float *private_floats(size_t bytes);

namespace
{

std::multimap<size_t, void *> &warm()
{
    static std::multimap<size_t, void *> blocks;
    return blocks;
}

template <class T> struct huge_allocator {
    using value_type = T;

    huge_allocator() = default;
    template <class U> huge_allocator(const huge_allocator<U> & /*other*/)
    {
    }

    T *allocate(size_t count)
    {
        auto block = warm().extract(count * sizeof(T));
        return static_cast<T *>(block ? block.mapped() : private_floats(count * sizeof(T)));
    }

    void deallocate(T *memory, size_t count)
    {
        warm().emplace(count * sizeof(T), memory);
    }

    bool operator==(const huge_allocator & /*other*/) const
    {
        return true;
    }

    bool operator!=(const huge_allocator & /*other*/) const
    {
        return false;
    }
};

using row = std::array<float, ROW_FLOATS>;

std::optional<libcuckoo::cuckoohash_map<int64_t, row, std::hash<int64_t>, std::equal_to<>,
                                        huge_allocator<std::pair<const int64_t, row>>>>
    map;

void create()
{
    map.emplace();
}

void insert(const int64_t *keys, const float *rows)
{
    for (size_t i = 0; i < TABLE_BATCH; i++) {
        row value;
        std::memcpy(&value, rows + i * ROW_FLOATS, sizeof(value));
        map->insert_or_assign(keys[i], value);
    }
}

void lookup(const int64_t *keys, float *rows)
{
    for (size_t i = 0; i < TABLE_BATCH; i++)
        map->find_fn(keys[i], [=](const row &value) {
            std::memcpy(rows + i * ROW_FLOATS, &value, sizeof(value));
        });
}

uint64_t size()
{
    return map->size();
}

void destroy()
{
    map.reset();
}

} // namespace

const embeddings libcuckoo_embeddings = {create, insert, lookup, size, destroy};
