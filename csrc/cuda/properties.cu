// Reads the properties of the current device that plans depend on.
#include "platform.cuh"

namespace fl {
namespace {

constexpr int kLargestPortableCluster = 8;

__global__ void probe() {}

}  // namespace

DeviceProperties device_properties() {
  const void* kernel = reinterpret_cast<const void*>(probe);
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, kernel));

  int device;
  DeviceProperties properties;
  check(cudaGetDevice(&device));
  check(
      cudaDeviceGetAttribute(&properties.multiprocessors, cudaDevAttrMultiProcessorCount, device));
  properties.shared_bytes = allow_all_shared_memory(kernel);
  // The build compiles every binary for 9.0 as sm_90a.
  properties.warpgroups = code.binaryVersion == 90 && code.ptxVersion == 90;

  // A Hopper GPU that runs code compiled for an older one has no cluster instructions.
  for (int size = 1; code.ptxVersion >= 90 && size <= kLargestPortableCluster; ++size) {
    cudaLaunchAttribute attribute;
    const Launch shape{size, 512, size_t(properties.shared_bytes), Residency::kCluster, size};
    const cudaLaunchConfig_t config = configure(shape, nullptr, &attribute);
    int clusters;
    check(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config));
    properties.resident_clusters.push_back(clusters);
  }
  return properties;
}

}  // namespace fl
