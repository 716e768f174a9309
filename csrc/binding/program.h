// A program is the list of launcher calls that an op makes for one shape of input. Python builds it
// once, and then runs it with a single call that passes nothing but addresses.
//
// While it is built, an address is symbolic: the number of a buffer, counted from 1, times 2⁴⁸,
// plus an offset in bytes. Buffer 1 is the workspace. A double may be symbolic too, so that one
// program serves all of its values: the run then has that value in place of a buffer's address.
#pragma once

#include <pybind11/pybind11.h>

#include <cstring>
#include <functional>
#include <string_view>
#include <tuple>

#include "binding/fields.h"

namespace fl {

namespace py = pybind11;

constexpr int kOffsetBits = 48, kMostBuffers = 16;

// A symbolic double is this NaN, plus the number of its buffer.
constexpr uint64_t kSymbolicNan = 0x7ffc'0000'0000'0000;

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

template <class T>
struct IsVector : std::false_type {};
template <class T>
struct IsVector<std::vector<T>> : std::true_type {};

template <class T>
size_t read_fields(const py::dict& given, T& all);

// A struct arrives as a dict, and what is missing or None keeps its default.
template <class T>
void read(py::handle given, T& value) {
  if (given.is_none()) return;
  if constexpr (std::is_pointer_v<T>) {
    value = reinterpret_cast<T>(given.cast<uintptr_t>());
  } else if constexpr (std::is_enum_v<T>) {
    value = T(given.cast<int>());
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = given.cast<T>();
  } else if constexpr (std::is_array_v<T>) {
    require(py::len(given) <= std::extent_v<T>, "a list is too long for its field");
    auto* next = value;
    for (py::handle item : given) read(item, *next++);
  } else if constexpr (IsVector<T>::value) {
    for (py::handle item : given) read(item, value.emplace_back());
  } else {
    require(read_fields(given.cast<py::dict>(), value) == py::len(given), "unknown field");
  }
}

// Returns how many of the given names were fields.
template <class T>
size_t read_fields([[maybe_unused]] const py::dict& given, [[maybe_unused]] T& all) {
  size_t found = 0;
  if constexpr (!std::is_same_v<T, Arena> && !std::is_same_v<T, Stream>) {
    fields(all, [&](std::string_view names, auto&... members) {
      const auto read_next = [&](auto& member) {
        const py::str name = names.substr(0, names.find(','));
        names.remove_prefix(lesser(names.size(), py::len(name) + std::strlen(", ")));
        if (!given.contains(name)) return;
        read(given[name], member);
        ++found;
      };
      (read_next(members), ...);
    });
  }
  return found;
}

// What differs from one run of a program to the next.
struct Run {
  uintptr_t buffers[kMostBuffers + 1];  // Entry 0 is zero, which keeps a null address null.
  Stream stream;
  uintptr_t high_water;

  uintptr_t address(uintptr_t symbolic) const {
    return buffers[symbolic >> kOffsetBits] + symbolic % (uintptr_t(1) << kOffsetBits);
  }

  template <class T>
  void relocate([[maybe_unused]] T& value) const {
    if constexpr (std::is_pointer_v<T>) {
      value = reinterpret_cast<T>(address(reinterpret_cast<uintptr_t>(value)));
    } else if constexpr (std::is_same_v<T, double>) {
      const uint64_t buffer = same_bits<uint64_t>(value) - kSymbolicNan;
      if (buffer <= kMostBuffers) value = same_bits<double>(buffers[buffer]);
    } else if constexpr (std::is_class_v<T> && !IsVector<T>::value) {
      fields(value, [&](const char*, auto&... members) { (relocate(members), ...); });
    }
  }

  template <class T>
  T argument(T stored, [[maybe_unused]] uintptr_t arena) {
    if constexpr (std::is_same_v<T, Arena>) {
      return {address(arena), &high_water};
    } else if constexpr (std::is_same_v<T, Stream>) {
      return stream;
    } else {
      relocate(stored);
      return stored;
    }
  }
};

using Step = std::function<void(Run&)>;

// The launcher's structs take their fields from one dict. Its arena begins at the given address.
template <class... Parameters>
Step make_step(void (*launcher)(Parameters...), uintptr_t arena, const py::dict& given) {
  std::tuple<std::decay_t<Parameters>...> stored{};
  const size_t found =
      std::apply([&](auto&... all) { return (read_fields(given, all) + ...); }, stored);
  require(found == py::len(given), "unknown field");
  return [=](Run& run) {
    std::apply([&](const auto&... all) { launcher(run.argument(all, arena)...); }, stored);
  };
}

class Program {
 public:
  explicit Program(int device) : device_(device) {}

  // Returns the symbolic address at which the step's part of the workspace ends.
  uintptr_t add(Step step) {
    Run query{{}, kWorkspaceQuery, 0};
    for (uintptr_t i = 0; i <= kMostBuffers; ++i) query.buffers[i] = i << kOffsetBits;
    step(query);
    steps_.push_back(std::move(step));
    return query.high_water;
  }

  // The workspace must have Arena::kAlignment bytes to spare.
  void run(uintptr_t stream, const py::list& addresses) const {
    require(addresses.size() <= kMostBuffers, "too many buffers");
    Run run{{}, reinterpret_cast<Stream>(stream), 0};
    uintptr_t* next = run.buffers;
    for (py::handle given : addresses) {
      *++next = PyFloat_Check(given.ptr()) ? same_bits<uintptr_t>(given.cast<double>())
                                           : given.cast<uintptr_t>();
    }
    run.buffers[1] = round_up(run.buffers[1], Arena::kAlignment);
    const py::gil_scoped_release unlocked;  // A long run of launches can fill the stream's queue.
    const DeviceGuard guard(device_);
    for (const Step& step : steps_) step(run);
  }

 private:
  int device_;
  std::vector<Step> steps_;
};

inline py::class_<Program> define_program(py::module_& module) {
  module.attr("OFFSET_BITS") = kOffsetBits;
  module.def("symbolic_number",
             [](int buffer) { return same_bits<double>(kSymbolicNan + buffer); });
  module.attr("ALIGNMENT") = Arena::kAlignment;
  return py::class_<Program>(module, "Program", py::module_local())
      .def(py::init<int>())
      .def("run", &Program::run);
}

// Makes the launcher a method of `program` that appends a call of it.
#define FL_LAUNCHER(name)                                                        \
  program.def(#name, [](Program& self, uintptr_t arena, const py::dict& given) { \
    return self.add(make_step(name, arena, given));                              \
  })

}  // namespace fl
