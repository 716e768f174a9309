// A CPU stand-in for a GPU: one fiber per CUDA thread, switched at barriers and warp operations.
//
// A fiber runs as far as it can before the next one starts, in a seeded random order, so a missing
// barrier shows as a wrong result. Shared memory starts as NaN, the target of an asynchronous copy
// is NaN until it is awaited, and a launch whose threads all wait throws instead of hanging.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "core/launch.h"

namespace emulator {

struct Settings {
  fl::DeviceProperties device;
  unsigned seed = 0;
  std::string dropped_barrier;     // "file:line" of a block barrier that does nothing.
  std::set<std::string> barriers;  // Those reached since this was last cleared.
};
extern Settings settings;

struct Index {
  unsigned x;
};
extern Index thread, block, block_size, grid_size;

void run(const fl::Launch& shape, const std::function<void()>& kernel);

void* shared_memory();
bool sync_block(bool vote, const char* file, int line);
void spin();
void sync_cluster();
// The same place in the shared memory of another block of the cluster.
void* in_block(int rank, void* shared);

// Waits for the whole warp and returns what each lane gave, kSlotBytes apart.
constexpr size_t kSlotBytes = 64;
const char* exchange(const void* data, size_t bytes);

void copy_async(void* shared, const void* global, int bytes);
void commit_copies();
void await_copies(int pending);

}  // namespace emulator
