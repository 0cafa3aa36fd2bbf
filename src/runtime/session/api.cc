// The public API, in terms of the layers beneath it.

#include "runtime/session/api.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "core/storage.h"
#include "model/load.h"
#include "model/tensor_file.h"
#include "runtime/session/implementations.h"
#include "runtime/session/profile.h"
#include "runtime/session/state_api.h"
#include "runtime/session/warm.h"

namespace onnxfuse {

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

State::State(const Session& session, StatePairs pairs, std::optional<int64_t> capacity)
    : impl_(std::make_unique<Impl>(session.impl_, std::move(pairs), capacity)) {}

Session::Session(const std::filesystem::path& model, const Options& options)
    : Session(std::make_unique<Impl>(model::load_file(model), options)) {}

Session Session::from_bytes(std::span<const std::byte> model, const Options& options) {
  return Session(std::make_unique<Impl>(model::load_bytes(model), options));
}

std::string Session::to_bytes() const {
  if (!impl_->skeleton) fail<InputError>("the session was made from a file; read that instead");
  return serialize(*impl_->skeleton);
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Device Session::device() const { return impl_->backend().device(); }
Stream Session::stream() const { return impl_->backend().stream(); }
const ModelMetadata& Session::metadata() const { return impl_->metadata; }
const std::vector<ValueInfo>& Session::inputs() const { return impl_->script().inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return impl_->script().outputs; }

const std::vector<NodeOutput>& Session::node_outputs() const {
  return impl_->script().node_outputs;
}

const std::vector<ValueInfo>& Session::overridable_initializers() const {
  return impl_->script().defaults;
}

std::vector<Tensor> Session::run(const Feeds& feeds, const RunOptions& options) const {
  return runtime::tensors_of(impl_->run(feeds, options));
}

std::vector<Value> Session::run_values(const ValueFeeds& feeds, const RunOptions& options) const {
  return impl_->run(feeds, options);
}

void Session::warm(const AxisSizes& sizes, const Feeds& feeds, const RunOptions& options) const {
  runtime::warm(*impl_, sizes, feeds, options);
}

void Session::synchronize() const { impl_->synchronize(); }

Explanation Session::explain(const ValueFeeds& feeds, std::string_view device) const {
  return impl_->explain(feeds, device);
}

std::vector<Listing> Session::explain_ir(const ValueFeeds& feeds, std::string_view device,
                                         std::string_view after) const {
  return impl_->explain_ir(feeds, device, after);
}

Profile Session::profile(const ValueFeeds& feeds) const { return profile(feeds, {}); }

Profile Session::profile(const ValueFeeds& feeds, const std::function<void()>& poll) const {
  return runtime::profile(*impl_, feeds, {.poll = poll});
}

Stats Session::stats() const { return impl_->stats(); }
void Session::release_memory() const { impl_->backend().release_memory(); }

Tensor Tensor::to(Device device) const {
  if (device == device_ && is_dense()) return *this;
  const Tensor host = dense_copy(device_.is_cpu() ? *this : backend::cuda::download(*this));
  return device.is_cpu() ? host : backend::cuda::upload(host, device.index);
}

Tensor Tensor::clone() const {
  if (!is_dense()) return to(device_);
  if (!device_.is_cpu()) return backend::cuda::upload(*this, device_.index);
  return copy_of(type_, shape_, {static_cast<const std::byte*>(data_), bytes()});
}

DeviceScope::DeviceScope(Device device)
    : current_(device.is_cpu() ? nullptr : backend::cuda::make_current(device.index)) {}

Tensor Tensor::from_doubles(DType type, Shape shape, std::span<const double> values) {
  Tensor tensor = empty(type, std::move(shape));
  if (tensor.size() != std::ssize(values)) {
    fail<InputError>("{} needs {} values, not {}", tensor.describe(), tensor.size(), values.size());
  }
  ir::store_elements(map_to_vector(values, std::bind_front(ir::scalar_from_real, type)), tensor);
  return tensor;
}

std::vector<double> Tensor::to_doubles() const {
  const Tensor host = to(Device::cpu());
  std::vector<double> values(size());
  for (const auto* element = static_cast<const std::byte*>(host.data()); double& value : values) {
    const ir::Scalar stored =
        ir::load_scalar(type_, std::exchange(element, element + size_of(type_)));
    value = ir::real_from_bits(ir::compute(ir::Op::Cast, type_, DType::Float64, stored).concrete());
  }
  return values;
}

Tensor Tensor::load(const std::filesystem::path& path) {
  const model::NamedTensors tensors = load_all(path);
  if (tensors.size() != 1)
    fail<InputError>("{} holds {} arrays, not one", quote(path.string()), tensors.size());
  return tensors[0].second;
}

model::NamedTensors Tensor::load_all(const std::filesystem::path& path) {
  return model::read_tensors(path);
}

void Tensor::save(const std::filesystem::path& path) const {
  model::write_tensor(to(Device::cpu()), path);
}

std::vector<Component> devices() {
  return concatenated({{"cpu", true, backend::cpu::describe_processor()}},
                      backend::cuda::devices());
}

std::vector<Component> libraries() { return backend::cuda::libraries(); }
std::vector<ImplementationInfo> implementations() { return runtime::list_implementations(); }
std::vector<OperatorInfo> operators() { return map_to_vector(ops::all_operators(), ops::describe); }
void check_cuda_source(const std::string& source) { check_cuda_source(source, "sm_90"); }

void check_cuda_source(const std::string& source, std::string_view architecture) {
  backend::cuda::check_source(source, architecture);
}

}  // namespace onnxfuse
