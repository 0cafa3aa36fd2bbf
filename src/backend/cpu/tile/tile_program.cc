#include "backend/cpu/tile/tile_program.h"

#include <fmt/format.h>
#include "backend/cpu/tile/fuse_loops.h"
#include "backend/cpu/tile/prefetch.h"
#include "backend/cpu/tile/registers.h"
#include "backend/cpu/tile/streaming.h"
#include "backend/cpu/tile/translate.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {

TileProgram::TileProgram(const Kernel& kernel, Tiling tiling, const Binder& binder,
                         int64_t accumulator_stride)
    : tiling(std::move(tiling)) {
  translate(kernel, binder, accumulator_stride, *this);
  fuse_loops(*this);
  allocate_registers(*this);
  find_streamed_stores(*this);
  plan_prefetches(*this);
  compile_streaming_loops(*this);
  for (const Instruction& instruction : kernel.code) {
    const int cost = instruction.kind == Instruction::Kind::Map ? traits(instruction.op).cost : 2;
    if (instruction.kind != Instruction::Kind::Constant) element_cycles += cost / 12.0;
  }
}

std::vector<const Section*> TileProgram::sections() const {
  std::vector<const Section*> all{&setup};
  for (size_t pass = 0; pass < kept.size(); ++pass) {
    all.push_back(&kept[pass]);
    if (pass < sweeps.size()) all.push_back(&sweeps[pass]);
  }
  return all;
}

std::span<const TileOp> TileProgram::parts_of(const TileOp& op) const {
  return op.kind == TileOp::Kind::Fused ? std::span(fusions[op.fusion].members) : std::span(&op, 1);
}

bool TileProgram::streams() const {
  return std::ranges::any_of(fusions, [](const Fusion& x) { return x.streaming_code != nullptr; });
}

std::string TileProgram::loops_text() const {
  if (fusions.empty()) return "";
  std::string text = streams() ? ", streamed" : "";
  text += fmt::format(", {} fused loop{}", fusions.size(), fusions.size() == 1 ? "" : "s");
  const auto sums =
      std::ranges::count_if(fusions, [](const Fusion& x) { return x.loop.sum() != nullptr; });
  return sums == 0 ? text : fmt::format("{}, {} summing", text, sums);
}

int64_t TileProgram::capacity(Span span) const {
  const int64_t elements = (span.rows ? tiling.rows : 1) * (span.columns ? tiling.columns : 1);
  return round_up(elements, kVectorBytes / 4) + kVectorBytes / 4;
}

}  // namespace onnxfuse::backend::cpu
