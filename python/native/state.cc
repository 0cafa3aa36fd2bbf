#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "bindings.h"
#include "feeds.h"

namespace onnxfuse::python {
namespace {

using namespace nb::literals;

/// Python's threads take turns with a state, rather than corrupt it.
class LockedState {
 public:
  LockedState(const Session& session, StatePairs pairs, std::optional<int64_t> capacity)
      : session_(session), state_(session, std::move(pairs), capacity) {}

  template <typename Action>
  auto with(Action action) {
    const nb::gil_scoped_release unlocked;
    const std::scoped_lock lock(mutex_);
    return action(state_);
  }

  nb::list run(nb::handle output_names, nb::handle input_feed, nb::handle stream) {
    RunOptions options{.output_names = to_output_names(output_names), .poll = check_signals};
    if (!stream.is_none()) options.stream = to_stream(stream);
    const nb::dict arrays = by_name(input_feed, "input_feed");
    const Feeds feeds = tensors_of(arrays, options.stream);
    nb::list results;
    for (Tensor& result : with([&](State& state) { return state.run(feeds, options); }))
      results.append(to_object(result));
    return results;
  }

  nb::object get(const std::string& name) {
    Tensor value = with([&](State& state) { return state.get(name); });
    return to_object(value);
  }

  void set(const std::string& name, nb::handle value) {
    nb::dict arrays;
    arrays[nb::cast(name)] = value;
    const Feeds feeds = tensors_of(arrays, std::nullopt);
    with([&](State& state) {
      // The copy is not on the stream that the tensor was made ready for.
      session_.synchronize();
      state.set(name, feeds.at(name));
    });
  }

  /// For what never changes.
  const State& declared() const { return state_; }

 private:
  Feeds tensors_of(const nb::dict& arrays, std::optional<Stream> stream) const {
    return to_tensor_feeds(session_.inputs(), session_.device(), arrays,
                           consuming_stream(session_, stream));
  }

  const Session& session_;
  State state_;
  std::mutex mutex_;
};

}  // namespace

void bind_state(nb::module_& module) {
  nb::class_<LockedState>(module, "State")
      .def(nb::init<const Session&, StatePairs, std::optional<int64_t>>(), "session"_a, "pairs"_a,
           "capacity"_a.none(), nb::keep_alive<1, 2>())
      .def("run", &LockedState::run, "output_names"_a.none(), "input_feed"_a.none(), nb::kw_only(),
           "stream"_a = nb::none())
      .def("get", &LockedState::get, "name"_a)
      .def("set", &LockedState::set, "name"_a, "value"_a.none())
      .def("reset", [](LockedState& self) { self.with(std::mem_fn(&State::reset)); })
      .def(
          "truncate",
          [](LockedState& self, int64_t length) {
            self.with([=](State& state) { state.truncate(length); });
          },
          "length"_a)
      .def("get_inputs", [](const LockedState& self) { return self.declared().inputs(); })
      .def("get_outputs", [](const LockedState& self) { return self.declared().outputs(); })
      .def_prop_ro("pairs", [](const LockedState& self) { return self.declared().pairs(); })
      .def_prop_ro("length",
                   [](LockedState& self) { return self.with(std::mem_fn(&State::length)); })
      .def_prop_ro("in_place_updates", [](LockedState& self) {
        return self.with(std::mem_fn(&State::in_place_updates));
      });
}

}  // namespace onnxfuse::python
