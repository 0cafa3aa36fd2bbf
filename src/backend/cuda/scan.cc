#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/device_code.h"
#include "backend/cuda/launches.h"
#include "backend/cuda/runtime/prelude/abi.cuh"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int64_t kChunkForEachLane = 32;

class ScanWriter {
 public:
  ScanWriter(const Call& call, const Array& source, const Setting& setting)
      : outer_(source.shape[0]),
        inner_(source.shape[2]),
        element_bytes_(static_cast<int64_t>(size_of(source.type))),
        lanes_(known_equal(call.inputs[0].shape[2], 1) ? 32 : 1),
        has_plenty_(outer_ * inner_ * lanes_ >= int64_t{setting.gpu.multiprocessors} * 1024) {
    const bool is_sum = std::get<ir::Scan>(call.primitive).reducer == ir::Reducer::Sum;
    function_ = setting.functions.get(fmt::format(
        "using T = {};\n#define Combine {}\nconstexpr {} kIdentity = {};\nconstexpr int kLanes = "
        "{};\n{}",
        device_type(source.type), is_sum ? "Add" : "Mul", is_float(source.type) ? "f64" : "T",
        is_sum ? "-0.0" : "1", lanes_, device_code::scan));
  }

  template <typename Location>
  void scan(Location from, Location to, int64_t size) {
    const int64_t chunk = has_plenty_ ? size : kChunkForEachLane * lanes_;
    const int64_t chunks = ceil_div(size, chunk);
    const Scratch totals{scratch_bytes};
    const auto launch = [&](ScanRole role) {
      calls.push_back({function_, Grid::covering(outer_ * chunks * inner_ * lanes_),
                       Arguments::of(from, to, totals, outer_, size, inner_, chunk, role)});
    };
    if (chunks == 1) return launch(ScanRole::FromIdentity);
    scratch_bytes += outer_ * chunks * inner_ * element_bytes_;
    launch(ScanRole::TotalsOnly);
    scan(totals, totals, chunks);
    launch(ScanRole::FromTotals);
  }

  std::vector<KernelLaunch> calls;
  int64_t scratch_bytes = 0;

 private:
  int64_t outer_;
  int64_t inner_;
  int64_t element_bytes_;
  int lanes_;
  bool has_plenty_;  // Whether the chip is full without cutting the axis.
  FunctionPtr function_;
};

}  // namespace

LaunchPtr bind_scan(const Call& call, const Binder& binder, const Setting& setting) {
  const Array source = binder.array(call.inputs[0]);
  ScanWriter writer(call, source, setting);
  writer.scan(source.place, binder.array(call.outputs[0]).place, source.shape[1]);
  const int levels = length(writer.calls) / 2 + 1;
  return std::make_shared<KernelSequence>(std::move(writer.calls), writer.scratch_bytes, [=] {
    return fmt::format("{} totals over {} elements, in {} levels",
                       source.shape[0] * source.shape[2], source.shape[1], levels);
  });
}

}  // namespace onnxfuse::backend::cuda
