#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "feeds.h"

namespace onnxfuse::python {
namespace {

using namespace nb::literals;

// Each tag is a reference to a future. The lock is taken once for the batch, because each time may
// wait for a whole turn of another thread.
void settle_futures(std::span<const Answer> answers) {
  const nb::gil_scoped_acquire gil;
  const nb::str settle("_settle");
  for (const Answer& answer : answers) {
    const nb::object future = nb::steal(reinterpret_cast<PyObject*>(answer.tag()));
    try {
      future.attr(settle)(answer);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(future);
    }
  }
}

/// The Python class closes it first, for its threads need the lock that a destructor holds.
class FutureBatcher {
 public:
  FutureBatcher(const Session& session, std::map<std::string, double> pad,
                std::optional<int64_t> max_batch, std::optional<int64_t> max_positions,
                int64_t max_queue, std::optional<bool> round_sizes)
      : session_(session),
        batcher_(session, {std::move(pad), max_batch, max_positions, max_queue, round_sizes,
                           settle_futures}) {}

  Answer submit(nb::handle future, nb::handle output_names, nb::handle input_feed,
                nb::handle timeout) const {
    const Device device = session_.device();
    const nb::dict arrays = by_name(input_feed, "input_feed");
    const Feeds feeds = to_tensor_feeds(session_.inputs(), device, arrays,
                                        device.is_cpu() ? std::nullopt : std::optional(Stream{}));
    nb::object held = nb::borrow(future);
    Answer answer = batcher_.submit(feeds, {to_output_names(output_names), to_deadline(timeout),
                                            reinterpret_cast<uintptr_t>(held.ptr())});
    held.release();
    return answer;
  }

  void close() const { batcher_.close(); }
  nb::dict stats() const { return to_counts(batcher_.stats()); }

 private:
  const Session& session_;
  Batcher batcher_;
};

nb::list results_of(const Answer& answer) {
  nb::list results;
  for (Tensor& tensor : answer.get()) results.append(to_object(tensor));
  return results;
}

}  // namespace

void bind_batcher(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Answer>(module, "Answer")
      .def("results", results_of)
      .def(
          "hasten", [](const Answer& answer) { answer.hasten(check_signals); }, Unlocked())
      .def("cancel", &Answer::cancel);

  nb::class_<FutureBatcher>(module, "Batcher")
      .def(nb::init<const Session&, std::map<std::string, double>, std::optional<int64_t>,
                    std::optional<int64_t>, int64_t, std::optional<bool>>(),
           "session"_a, "pad"_a, "max_batch"_a.none(), "max_positions"_a.none(), "max_queue"_a,
           "round_sizes"_a.none(), nb::keep_alive<1, 2>())
      .def("submit", &FutureBatcher::submit, "future"_a, "output_names"_a.none(),
           "input_feed"_a.none(), "timeout"_a.none())
      .def("close", &FutureBatcher::close, Unlocked())
      .def("stats", &FutureBatcher::stats);
}

}  // namespace onnxfuse::python
