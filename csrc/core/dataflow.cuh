// How blocks of one launch wait for each other.
//
// The GPU promises no order among blocks, so a block does not take its task from its index but from
// a ticket. Tickets are drawn in dependency order: whatever a task waits for has been drawn by a
// block that is running, and the launch cannot deadlock however few blocks are resident.
#pragma once

#include "core/arena.h"
#include "core/collective.cuh"

namespace fl {

// A launch's counters begin with the tickets, on a cache line of their own.
constexpr int kTicketCounters = 32;

// Zeroed counters for a launch, or null if its tasks are independent and each has its own block.
inline int* take_counters(bool needed, int64_t count, Arena& arena, Stream stream) {
  if (!needed) return nullptr;
  int* counters = arena.take<int>(kTicketCounters + count);
  clear_async(counters, (kTicketCounters + count) * sizeof(int), stream);
  return counters;
}

// Uses the first word of shared memory, between barriers of its own.
FL_DEVICE int draw_ticket(int* tickets) {
  int* slot = shared_memory<int>();
  sync_block();
  if (thread_index() == 0) *slot = atomicAdd(tickets, 1);
  sync_block();
  const int ticket = *slot;
  sync_block();
  return uniform(ticket);
}

// Tells other blocks that everything this block has written so far is there. The sender's warp
// waits for those writes.
FL_DEVICE void signal(int* counter, int sender = 0) {
  sync_block();
  if (thread_index() == sender) add_release(counter, 1);
}

// Holds the block until `counter` reaches `wanted`, and makes what the signallers wrote visible.
FL_DEVICE void await_signals(const int* counter, int wanted) {
  if (thread_index() == 0) {
    while (load_acquire(counter) < wanted) spin();
  }
  sync_block();
}

// The same for one thread and without a barrier. It reads the counter only when it has to.
class Progress {
 public:
  FL_DEVICE explicit Progress(const int* counter) : counter_(counter) {}

  // Returns the count that it has seen.
  FL_DEVICE int await(int wanted, bool urgent = false) {
    // Acquiring empties L1 under the blocks that have work, so a long wait only peeks. That
    // costs one more trip to L2 at its end, which an urgent one saves.
    while (seen_ < wanted && (seen_ = load_acquire(counter_)) < wanted) {
      if (urgent) spin();
      while (!urgent && load_relaxed(counter_) < wanted) spin(100);
    }
    return seen_;
  }

 private:
  const int* counter_;
  int seen_ = 0;
};

// The same for a whole warp, whose even and odd lanes each name a counter and its starting value.
// Both are read in one trip. Returns the lesser count.
FL_DEVICE int await_pair(const int* counter, int start, int wanted, bool urgent) {
  int seen;
  while ((seen = group_min(load_acquire(counter) - start, 2)) < wanted) {
    if (urgent) spin();
    while (!urgent && ballot(load_relaxed(counter) - start < wanted)) spin(100);
  }
  sync_warp();
  return seen;
}

}  // namespace fl
