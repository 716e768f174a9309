// Reads the properties of the current device that plans depend on.
#include <cuda.h>

#include "platform.cuh"

namespace fl {
namespace {

// The probe's launch bound tells the host whether the code that the driver chose is for sm_90a. Its
// version numbers cannot: they are the same for plain compute_90, compiled just in time.
constexpr int kThreadsWithWarpgroups = 512;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ __launch_bounds__(kThreadsWithWarpgroups) void probe() {}
#else
__global__ __launch_bounds__(2 * kThreadsWithWarpgroups) void probe() {}
#endif

template <class Function>
Function* from_driver(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12040, cudaEnableDefault));
  require(function, "the driver is too old");
  return reinterpret_cast<Function*>(function);
}

}  // namespace

// A stream of a green context owns fewer than the device has.
int stream_multiprocessors(Stream stream) {
  static const auto context_of = from_driver<CUresult(CUstream, CUcontext*)>("cuStreamGetCtx");
  static const auto resource_of = from_driver<decltype(cuCtxGetDevResource)>("cuCtxGetDevResource");
  CUcontext context;
  CUdevResource resource;
  // A thread that has not used CUDA yet has no context for its default stream.
  if (context_of(CUstream(stream), &context) != CUDA_SUCCESS) {
    check(cudaFree(nullptr));
    require(context_of(CUstream(stream), &context) == CUDA_SUCCESS, "the stream has no context");
  }
  require(resource_of(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS,
          "cannot count the stream's multiprocessors");
  return resource.sm.smCount;
}

DeviceProperties device_properties(Stream stream) {
  const void* kernel = reinterpret_cast<const void*>(probe);
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, kernel));

  DeviceProperties properties;
  properties.multiprocessors = stream_multiprocessors(stream);
  properties.shared_bytes = allow_all_shared_memory(kernel);
  properties.warpgroups = code.maxThreadsPerBlock == kThreadsWithWarpgroups;
  int device, major, minor;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  properties.capability = 10 * major + minor;
  return properties;
}

}  // namespace fl
