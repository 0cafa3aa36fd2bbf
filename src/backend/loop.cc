#include "backend/loop.h"

#include "backend/binding.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend {
namespace {

class LoopLaunch : public Launch {
 public:
  LoopLaunch(Backend& backend, const Call& call, const Binder& binder)
      : trips_(binder.sizes()(std::get<ir::Loop>(call.primitive).trips)),
        states_(std::get<ir::Loop>(call.primitive).states),
        inputs_(length(call.inputs)) {
    const int results = call.body->outputs;
    for (const Region& input : call.inputs) ports_.push_back({binder.array(input).place});
    ports_[0].step = sizeof(int64_t);
    for (int index = 0; index < results; ++index) {
      const Array output = binder.array(call.outputs[index]);
      const auto slice_bytes = output.size() / trips_ * static_cast<int64_t>(size_of(output.type));
      ports_.push_back({output.place, index < states_ ? 0 : slice_bytes});
    }
    for (int state = 0; state < states_; ++state) {
      spares_.push_back(binder.array(call.outputs[results + state]).place);
    }

    std::vector<int> alignments = map_to_vector(ports_, [&](const Port& port) {
      return alignment_of(binder.alignment(port.place) | port.step);
    });
    for (int state = 0; state < states_; ++state) {
      alignments[1 + state] = std::min(alignments[1 + state], alignments[inputs_ + state]);
    }
    auto& executable = binder.memo<std::shared_ptr<Executable>>();
    if (!executable) executable = std::make_shared<Executable>(call.body);
    body_.emplace(backend, executable, binder.sizes(), alignments);
  }

  void run(const Frame& frame) const override {
    std::vector<Address> externals(ports_.size());
    for (int64_t trip = 0; trip < trips_; ++trip) {
      for (size_t i = 0; i < ports_.size(); ++i) {
        externals[i] = frame[ports_[i].place] + trip * ports_[i].step;
      }
      for (int state = 0; state < states_; ++state) {
        if (trip > 0) externals[1 + state] = frame[state_after(trip - 1, state)];
        externals[inputs_ + state] = frame[state_after(trip, state)];
      }
      body_->run(externals, frame.scratch, frame.queue, false);
    }
  }

  int64_t scratch_bytes() const override { return body_->arena_bytes(); }

  int64_t launch_count() const override { return trips_ * body_->launch_count(); }

  std::string schedule() const override {
    const auto describe = [](const LaunchPtr& launch) {
      return launch ? launch->schedule() : "idle";
    };
    return fmt::format("{} trips of: {}", trips_, join(body_->launches(), "; ", describe));
  }

  std::vector<std::string> sources() const override {
    std::vector<std::string> all;
    for (const LaunchPtr& launch : body_->launches()) {
      if (launch) all = concatenated(std::move(all), launch->sources());
    }
    return all;
  }

 private:
  struct Port {
    Place place;
    int64_t step = 0;  // In bytes, from one trip to the next.
  };

  // A state alternates between its result and its spare, and ends in the result.
  Place state_after(int64_t trip, int state) const {
    return (trips_ - trip) % 2 == 1 ? ports_[inputs_ + state].place : spares_[state];
  }

  int64_t trips_;
  int states_;
  int inputs_;
  std::vector<Port> ports_;  // The body's inputs and then its outputs.
  std::vector<Place> spares_;
  std::optional<Binding> body_;
};

}  // namespace

LaunchPtr bind_loop(Backend& backend, const Call& call, const Binder& binder) {
  return std::make_shared<LoopLaunch>(backend, call, binder);
}

}  // namespace onnxfuse::backend
