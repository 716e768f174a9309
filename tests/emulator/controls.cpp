// The emulator's settings, as a second Python module beside the library's own binding.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <utility>

#include "machine.h"

PYBIND11_MODULE(_emulator_controls, module) {
  using emulator::settings;
  module.def("set_device", [](int multiprocessors, int shared, bool warpgroups, int capability) {
    settings.device = {multiprocessors, shared, warpgroups, capability};
  });
  module.def("seed", [](unsigned seed) { settings.seed = seed; });
  module.def("drop_barrier", [](std::string site) { settings.dropped_barrier = site; });
  module.def("take_barriers", [] { return std::exchange(settings.barriers, {}); });
}
