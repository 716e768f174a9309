#include "machine.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>

namespace emulator {

Settings settings;
Index thread, block, block_size, grid_size;

namespace {

using fl::kWarp;

constexpr size_t kStackBytes = 64 * 1024;
constexpr size_t kGuardBytes = 1024;
constexpr char kPoison = char(0xff);
// Independent blocks run this many at a time, so that those which poll flags really have to wait.
constexpr int kOverlap = 3;

// GCC's own jumps save three words, without the system call of swapcontext or the unwinding of
// longjmp. A jump may not be inlined into the function that set its target.
using Context = void* [5];

[[noreturn]] __attribute__((noinline)) void jump(Context target) { __builtin_longjmp(target, 1); }

struct Fiber;

struct Barrier {
  size_t expected = 0;
  std::vector<Fiber*> waiting;
  bool votes = false;
};

struct Warp {
  Barrier barrier;
  alignas(16) char slots[2][kWarp][kSlotBytes];  // Two sets, used in turn.
};

struct Block {
  unsigned index;
  Barrier barrier;
  std::vector<Warp> warps;
  std::vector<char> shared;
};

struct Copy {
  void* target;
  char data[16];
  int bytes, group;
};

struct Fiber {
  Context context;
  std::unique_ptr<char[]> stack;
  Block* block;
  unsigned index;
  bool vote_result;
  int exchanges, copy_groups;
  std::deque<Copy> copies;
};

std::deque<Fiber> pool;
std::deque<Fiber*> runnable;
std::vector<Block> blocks;
Barrier cluster_barrier;
Fiber* current;
Context host;
const std::function<void()>* body;
std::minstd_rand generator;
size_t unfinished, idle_spins;
const char* fault;

[[noreturn]] void resume_next() {
  if (runnable.empty() || fault) jump(host);
  current = runnable.back();
  runnable.pop_back();
  thread.x = current->index;
  block.x = current->block->index;
  jump(current->context);
}

void suspend() {
  if (!__builtin_setjmp(current->context)) resume_next();
}

void fail(const char* message) {
  fault = message;
  suspend();
}

void release_if_complete(Barrier& barrier) {
  if (barrier.waiting.empty() || barrier.waiting.size() < barrier.expected) return;
  auto& fibers = barrier.waiting;
  std::rotate(fibers.begin(), fibers.begin() + generator() % fibers.size(), fibers.end());
  if (generator() % 2) std::reverse(fibers.begin(), fibers.end());
  for (Fiber* fiber : fibers) {
    fiber->vote_result = barrier.votes;
    runnable.push_back(fiber);
  }
  fibers.clear();
  barrier.votes = false;
  // A warp may vote in a polling loop, so that is no sign of progress.
  if (&barrier == &current->block->barrier) idle_spins = 0;
}

bool wait_at(Barrier& barrier, bool vote = false) {
  barrier.votes |= vote;
  barrier.waiting.push_back(current);
  if (barrier.waiting.size() >= barrier.expected) release_if_complete(barrier);
  suspend();
  return current->vote_result;
}

void fiber_main() {
  if (!__builtin_setjmp(current->context)) jump(host);
  for (;;) {
    (*body)();
    // As on the GPU, a thread that has left no longer counts for its block's barriers.
    --unfinished;
    --current->block->barrier.expected;
    release_if_complete(current->block->barrier);
    suspend();
  }
}

void add_fiber() {
  current = &pool.emplace_back();
  current->stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {current->stack.get(), 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(host)) setcontext(&context);
}

void run_fibers() {
  if (!__builtin_setjmp(host)) resume_next();
}

void run_together(const fl::Launch& shape, const unsigned* indices, size_t count) {
  unfinished = count * shape.threads;
  while (pool.size() < unfinished) add_fiber();
  blocks.assign(count, {});
  cluster_barrier = {unfinished, {}, false};
  for (size_t b = 0; b < count; ++b) {
    blocks[b].index = indices[b];
    blocks[b].barrier.expected = shape.threads;
    blocks[b].warps.resize(shape.threads / kWarp);
    for (Warp& warp : blocks[b].warps) warp.barrier.expected = kWarp;
    blocks[b].shared.assign(shape.shared_bytes + kGuardBytes, kPoison);
    for (int t = 0; t < shape.threads; ++t) {
      Fiber& fiber = pool[b * shape.threads + t];
      fiber.block = &blocks[b];
      fiber.index = t;
      fiber.exchanges = fiber.copy_groups = 0;
      fiber.copies.clear();
      runnable.push_back(&fiber);
    }
  }
  std::shuffle(runnable.begin(), runnable.end(), generator);
  fault = nullptr;
  idle_spins = 0;
  run_fibers();

  if (unfinished && !fault) fault = "deadlock: threads wait at a barrier that others never reach";
  for (const Block& b : blocks) {
    if (std::count(b.shared.end() - kGuardBytes, b.shared.end(), kPoison) != kGuardBytes) {
      fault = "write past the end of shared memory";
    }
  }
  if (fault) {
    pool.clear();
    runnable.clear();
    throw std::runtime_error(fault);
  }
}

}  // namespace

void run(const fl::Launch& shape, const std::function<void()>& kernel) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const auto& device = settings.device;
  fl::require(shape.threads % kWarp == 0 && shape.threads <= 1024, "invalid block size");
  fl::require(shape.shared_bytes <= size_t(device.shared_bytes), "too much shared memory");
  body = &kernel;
  block_size.x = shape.threads;
  grid_size.x = shape.blocks;
  generator.seed(++settings.seed);

  std::vector<unsigned> order(shape.blocks);
  std::iota(order.begin(), order.end(), 0);
  size_t together = kOverlap;
  if (shape.cooperative) {
    together = order.size();
    fl::require(shape.blocks <= device.multiprocessors, "too many blocks to run together");
  } else if (shape.cluster > 1) {
    together = shape.cluster;
    fl::require(device.warpgroups && together <= 16 && order.size() % together == 0,
                "invalid clusters");
  } else {
    std::shuffle(order.begin(), order.end(), generator);
  }
  for (size_t first = 0; first < order.size(); first += together) {
    run_together(shape, &order[first], std::min(together, order.size() - first));
  }
}

void* shared_memory() { return current->block->shared.data(); }

bool sync_block(bool vote, const char* file, int line) {
  if (thread.x == 0 || !settings.dropped_barrier.empty()) {
    const std::string site = std::strrchr(file, '/') + 1 + (":" + std::to_string(line));
    settings.barriers.insert(site);
    if (site == settings.dropped_barrier) return vote;
  }
  return wait_at(current->block->barrier, vote);
}

void sync_cluster() { wait_at(cluster_barrier); }

void* in_block(int rank, void* shared) {
  if (!blocks.at(rank).barrier.expected) fail("write to a block that has ended");
  return blocks[rank].shared.data() + (static_cast<char*>(shared) - current->block->shared.data());
}

void spin() {
  if (++idle_spins > 300 * unfinished) fail("deadlock: threads poll a flag that nothing sets");
  runnable.push_front(current);
  suspend();
}

const char* exchange(const void* data, size_t bytes) {
  Warp& warp = current->block->warps[current->index / kWarp];
  auto& slots = warp.slots[current->exchanges++ % 2];
  std::memcpy(slots[current->index % kWarp], data, bytes);
  wait_at(warp.barrier);
  return slots[0];
}

void copy_async(void* shared, const void* global, int bytes) {
  if (uintptr_t(shared) % bytes || uintptr_t(global) % bytes) fail("misaligned asynchronous copy");
  Copy copy{shared, {}, bytes, current->copy_groups};
  std::memcpy(copy.data, global, bytes);
  std::memset(shared, kPoison, bytes);
  current->copies.push_back(copy);
}

void commit_copies() { ++current->copy_groups; }

void await_copies(int pending) {
  auto& copies = current->copies;
  while (!copies.empty() && copies.front().group < current->copy_groups - pending) {
    std::memcpy(copies.front().target, copies.front().data, copies.front().bytes);
    copies.pop_front();
  }
}

}  // namespace emulator
