// How the blocks of a cluster exchange numbers once per step: each writes straight into the shared
// memory of those that need them. That saves 0.45 µs over a trip through L2 (messages.cuh), but
// each byte takes nearly twice as long.
//
// Steps use two sets of slots in turn. Each block must hear from all others in each step, and pass
// a barrier of its own between steps: then nobody overwrites what another has yet to read.
#pragma once

#include "core/collective.cuh"
#include "hopper.cuh"

namespace fl {

constexpr int kLargestCluster = 16;

// Through what the blocks that share a matrix exchange numbers.
enum class Link { kNone, kL2, kCluster };

// Calls body(link) with a constant.
template <class Body>
void with_link(int blocks, bool clustered, Body body) {
  if (blocks == 1) return body(std::integral_constant<Link, Link::kNone>());
  if (!clustered) return body(std::integral_constant<Link, Link::kL2>());
  require(blocks <= kLargestCluster, "too many blocks for a cluster");
  body(std::integral_constant<Link, Link::kCluster>());
}

class alignas(16) Inbox {
 public:
  // By all threads of the cluster.
  FL_DEVICE void open() {
    if (thread_index() < 2) boxes_[thread_index()].open();
    sync_warp();
    sync_cluster();
  }

  // By one thread in each step, with the number of messages that its block will get.
  FL_DEVICE void expect(int step, int count) { boxes_[step & 1].expect(count * sizeof(Message)); }

  // The slot is named by its address in the sender's own block.
  template <class Payload>
  FL_DEVICE void send(int step, int rank, void* slot, const Payload& payload) {
    static_assert(sizeof(Payload) == sizeof(Message));
    Message message;
    memcpy(&message, &payload, sizeof(message));
    boxes_[step & 1].send(rank, slot, message);
  }

  // By whole warps.
  FL_DEVICE void await(int step) {
    boxes_[step & 1].await(step >> 1);
    sync_warp();
  }

 private:
  Mailbox boxes_[2];
};

}  // namespace fl
