#include "backend/cuda/attention/kernel_parts.h"

#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/device_code.h"
#include "core/fail.h"

namespace onnxfuse::backend::cuda {
namespace {

struct AttentionMemo {
  std::optional<ProgramSource> programs;
  std::map<std::string, FunctionPtr> functions;
};

}  // namespace

GpuAttention::GpuAttention(const Call& call, const Binder& binder, const Setting& setting)
    : BoundAttention(call, binder), call(call), binder(binder), setting(setting) {
  if (std::max(rows(), keys) >= 1 << 30)
    fail<InputError>("attention on the GPU takes fewer than 2^30 queries and keys");
  auto& memo = binder.memo<AttentionMemo>();
  ProgramSource::Narrowings narrowings = ProgramSource::find_narrowings(call, binder.sizes());
  if (!memo.programs || memo.programs->narrowings() != narrowings)
    memo = {ProgramSource(call, std::move(narrowings))};
}

FunctionPtr GpuAttention::function(const std::string& constants, int shared_bytes,
                                   const std::function<std::string()>& code) const {
  using Zeroes = ir::Attention::Zeroes;
  auto& [programs, functions] = binder.memo<AttentionMemo>();
  FunctionPtr& function = functions[constants];
  if (function) return function;
  const std::string common = fmt::format(
      "using T = {};\nconstexpr int kSharedBytes = {};\n"
      "constexpr bool kZeroesHiddenRows = {}, kZeroesUndefinedRows = {};\n",
      device_type(q.type), shared_bytes, how.zeroes != Zeroes::None,
      how.zeroes == Zeroes::UndefinedRows);
  return function = setting.functions.get(
             fmt::format("{}{}{}{}{}{}{}", common, constants, programs->text(), device_code::mma,
                         device_code::key_tiles, device_code::scores, code()),
             shared_bytes);
}

void GpuAttention::add_program_arguments(Arguments& arguments) const {
  binder.memo<AttentionMemo>().programs->add_arguments(arguments, binder);
}

bool has_row_strides_of(const Array& array, int64_t elements) {
  return (array.strides[0] | array.strides[1] | array.strides[2]) % elements == 0;
}

}  // namespace onnxfuse::backend::cuda
