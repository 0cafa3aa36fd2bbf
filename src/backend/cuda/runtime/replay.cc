#include "backend/cuda/runtime/replay.h"

#include "core/util.h"

namespace onnxfuse::backend::cuda {

class Replay::Recorder : public GpuQueue {
 public:
  Recorder(const Gpu& gpu, CUstream stream, std::byte* control, std::span<const Address> externals,
           Replay& replay)
      : GpuQueue(gpu, stream, control, no_poll_), externals_(externals), replay_(replay) {}

  ~Recorder() override {
    CUgraph abandoned = nullptr;
    if (is_open_ && driver().cuStreamEndCapture(stream(), &abandoned) == CUDA_SUCCESS)
      driver().cuGraphDestroy(abandoned);
  }

  void call(const LibraryCall& callee, std::span<const Address> addresses) override {
    if (std::ranges::all_of(addresses,
                            [](Address address) { return address.external == Address::kFixed; })) {
      open();
      return GpuQueue::call(callee, addresses);
    }
    close();
    replay_.parts_.emplace_back(
        Outside{&callee, map_to_vector(addresses, [&](Address a) { return relative(a); })});
  }

  void close() {
    if (!std::exchange(is_open_, false)) return;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    check(driver().cuStreamEndCapture(stream(), &graph), "recording a CUDA graph");
    Graph part{own(gpu(), graph, driver().cuGraphDestroy), nullptr, std::exchange(updates_, {})};
    check(driver().cuGraphInstantiate(&executable, graph, 0), "building a CUDA graph");
    part.executable = own(gpu(), executable, driver().cuGraphExecDestroy);
    replay_.parts_.emplace_back(std::move(part));
  }

 private:
  void open() {
    if (is_open_) return;
    check(driver().cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_RELAXED),
          "recording a CUDA graph");
    is_open_ = true;
  }

  Relative relative(Address address) const {
    const bool is_fixed = address.external == Address::kFixed;
    const CUdeviceptr base = is_fixed ? 0 : to_handle(externals_[address.external].pointer);
    return {address.external, static_cast<int64_t>(to_handle(address.pointer) - base)};
  }

  void submit(const Function& function, Grid grid, Parameters& parameters,
              std::span<const Moving> moving) override {
    open();
    GpuQueue::submit(function, grid, parameters, moving);
    if (moving.empty()) return;
    // The next node will depend on just the one that was added.
    CUstreamCaptureStatus status{};
    const CUgraphNode* last = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    check(
        driver().cuStreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &last, &edges, &count),
        "recording a CUDA graph");
    updates_.push_back({*last,
                        {function.handle(), static_cast<unsigned>(grid.blocks), 1, 1,
                         static_cast<unsigned>(grid.threads), 1, 1,
                         static_cast<unsigned>(function.shared_bytes())},
                        parameters,
                        map_to_vector(moving, [&](const Moving& each) {
                          return std::pair(each.position, relative(each.address));
                        })});
  }

  static inline const Poll no_poll_ = [](int /*steps*/) {};

  std::span<const Address> externals_;
  Replay& replay_;
  bool is_open_ = false;
  std::vector<NodeUpdate> updates_;
};

uint64_t Replay::Relative::resolve(std::span<const Address> externals) const {
  return (external == Address::kFixed ? 0 : to_handle(externals[external].pointer)) + offset;
}

Replay::Replay(const Gpu& gpu, CUstream stream, std::byte* control, const Binding& binding,
               std::span<const Address> externals, Address arena) {
  Recorder recorder(gpu, stream, control, externals, *this);
  binding.run(externals, arena, recorder);
  recorder.close();
}

void Replay::launch(CUstream stream, std::span<const Address> externals) {
  const auto launch_graph = [&](Graph& part) {
    for (auto& [node, kernel, parameters, moving] : part.updates) {
      bool has_moved = false;
      for (const auto& [position, address] : moving)
        has_moved |= parameters.set(position, address.resolve(externals));
      if (!has_moved) continue;
      // This affects only later launches, not those that are queued.
      std::vector<void*> pointers = parameters.pointers();
      kernel.kernelParams = pointers.data();
      check(driver().cuGraphExecKernelNodeSetParams(part.executable.get(), node, &kernel),
            "updating a CUDA graph");
    }
    check(driver().cuGraphLaunch(part.executable.get(), stream), "launching a CUDA graph");
  };
  const auto issue = [&](Outside& part) {
    part.callee->issue(stream, map_to_vector(part.addresses, [&](const Relative& address) {
                         return std::bit_cast<void*>(address.resolve(externals));
                       }));
  };
  for (auto& part : parts_) std::visit(Overloaded{launch_graph, issue}, part);
}

}  // namespace onnxfuse::backend::cuda
