#include "lapack/routines.h"

#include <dlfcn.h>

#include <string>

#include "lapack/lapack.h"

namespace fl {

bool find_lapack(const char* library) {
  const char* names[2][lapack::kRoutines] = {{"gemm", "trsm", "potrf", "potri", "getrf", "getrs",
                                              "geqrf", "orgqr", "ormqr", "syevd", "gesdd", "geev"},
                                             {"gemm", "trsm", "potrf", "potri", "getrf", "getrs",
                                              "geqrf", "ungqr", "unmqr", "heevd", "gesdd", "geev"}};
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  bool found = handle;
  for (int i = 0; i < 4 * lapack::kRoutines && found; ++i) {
    const std::string name = "sdcz"[i % 4] + std::string(names[i % 4 / 2][i / 4]) + "_";
    found = (lapack::addresses[i / 4][i % 4] = dlsym(handle, name.c_str())) != nullptr;
  }
  return found;
}

}  // namespace fl
