// What a launcher says about a launch. Shared by the CUDA platform and the emulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace fl {

using std::int64_t;
using Stream = void*;

// A launcher that is given this stream queues nothing. It still takes its workspace and checks its
// arguments, so a workspace query tells how much workspace the real run needs.
inline const Stream kWorkspaceQuery = reinterpret_cast<Stream>(-1);

constexpr int kWarp = 32;

struct Launch {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  bool cooperative = false;  // Whether all blocks must run at the same time.
  int cluster = 1;           // So many blocks in a row reach each other's shared memory: up to 16.
};

struct DeviceProperties {
  int multiprocessors;
  int shared_bytes;  // The most that one block may use.
  bool warpgroups;   // Whether the code for this device has warpgroup products.
  int capability;    // Such as 90.
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace fl
