#include "backend/cuda/runtime/queue.h"

#include "core/util.h"

namespace onnxfuse::backend::cuda {

std::vector<std::string> GpuLaunch::sources() const {
  return map_to_vector(functions(), [](const Function* function) { return function->source(); });
}

void GpuQueue::launch(const Function& function, Grid grid, const Arguments& arguments,
                      const Frame& frame) {
  using Base = Arguments::Pointer::Base;
  Parameters parameters(arguments);
  std::vector<Moving> moving;
  for (const auto& [position, base, place] : arguments.pointers()) {
    const Address address = base == Base::Buffer    ? frame[place]
                            : base == Base::Scratch ? frame.scratch + place.offset
                                                    : Address{control_};
    parameters.set(position, to_handle(address.pointer));
    if (address.external != Address::kFixed) moving.push_back({position, address});
  }
  submit(function, grid, parameters, moving);
}

void GpuQueue::submit(const Function& function, Grid grid, Parameters& parameters,
                      std::span<const Moving> /*moving*/) {
  // Every kernel of ours calls `await_predecessor`.
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{static_cast<unsigned>(grid.blocks),
                              1,
                              1,
                              static_cast<unsigned>(grid.threads),
                              1,
                              1,
                              static_cast<unsigned>(function.shared_bytes()),
                              stream_,
                              &overlap,
                              gpu_.traits().architecture >= 90 ? 1U : 0U};
  check(
      driver().cuLaunchKernelEx(&config, function.handle(), parameters.pointers().data(), nullptr),
      "launching a kernel");
}

void GpuQueue::call(const LibraryCall& callee, std::span<const Address> addresses) {
  callee.issue(stream_,
               map_to_vector(addresses, [](Address address) -> void* { return address.pointer; }));
}

void KernelSequence::run(const Frame& frame) const {
  for (const auto& [function, grid, arguments] : calls_)
    GpuQueue::of(frame).launch(*function, grid, arguments, frame);
}

std::vector<Function*> KernelSequence::functions() const {
  std::vector<Function*> distinct;
  for (const KernelLaunch& call : calls_) intern(distinct, call.function.get());
  for (const FunctionPtr& spare : spares_) intern(distinct, spare.get());
  return distinct;
}

}  // namespace onnxfuse::backend::cuda
