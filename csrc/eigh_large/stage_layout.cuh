// The shared memory of one stage of the on-chip reduction.
#pragma once

#include "core/householder.cuh"
#include "eigh_large/eigh_large.h"
#include "eigh_large/resident_rows.cuh"
#include "hopper.cuh"

namespace fl {

constexpr int kMostThreads = 512, kMostWarps = kMostThreads / kWarp;

// What a row's owner tells the team: its entries of A x and of A's last column.
template <class T>
struct alignas(2 * sizeof(T) < 16 ? 8 : 16) RowMessage {
  T product, column;
};

template <class T>
struct Scalars {
  Mailbox mailboxes[2];
  Reflector<T> reflector;
  T alpha;
  alignas(16) Real<T> sums[2][kMostWarps];  // Each warp's part of xᴴ A x, and of xᴴ x.
};

// The shape of a launch, and where its arrays begin in shared memory, in packs.
struct Layout {
  int size, stop, blocks;
  RowShare share;
  int length;          // Of the vectors, in scalars.
  int first_arrivals;  // Those of earlier stages.
  int vectors, partial, column, spill, inbox, end;

  // Two inboxes are used in turn. Each has a message per row, and then one per block.
  FL_HOST_DEVICE int messages() const { return size + blocks; }
};

template <class T>
Layout make_layout(const ReductionStage& stage, int stop, int first_arrivals) {
  constexpr int kPack = Pack<T>::kSize;
  const RowShare share = RowShare::of<T>(stage.size, stage.blocks, stage.threads);
  Layout layout{};
  layout.size = stage.size;
  layout.stop = stop;
  layout.blocks = stage.blocks;
  layout.share = share;
  layout.length = round_up(stage.blocks * share.packs * kPack, kGroup);
  layout.first_arrivals = first_arrivals;
  layout.vectors = ceil_div(sizeof(Scalars<T>), 16);
  layout.partial = layout.vectors + 3 * layout.length / kPack;
  layout.column = layout.partial + share.slices * (share.packs | 1);
  layout.spill = layout.column + share.packs;
  layout.inbox = layout.spill + kGroup * share.spilled;
  const bool shared_inbox = stage.residency != Residency::kGrid;
  layout.end = layout.inbox + shared_inbox * 2 * layout.messages() * sizeof(RowMessage<T>) / 16;
  return layout;
}

}  // namespace fl
