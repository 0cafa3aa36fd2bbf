#include "backend/cuda/gemm/wgmma.h"

#include <fmt/format.h>

#include "backend/cuda/codegen/source_writer.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

struct WgmmaForm {
  std::string_view function;
  std::string_view a_type;
  std::vector<std::string> a_operands;
  std::string transpositions;
};

std::string wgmma_source(const WgmmaForm& form, std::string_view type, int64_t columns) {
  const bool is_integer = type == "u8";
  const bool has_halves = type.ends_with("16");
  const std::string shape = is_integer ? "k32.s32.u8.s8"
                                       : fmt::format("k{1}.f32.{0}.{0}", type,
                                                     has_halves       ? 16
                                                     : type == "tf32" ? 8
                                                                      : 32);
  const std::string options = is_integer   ? ""
                              : has_halves ? ", 1, 1, " + form.transpositions
                                           : ", 1, 1";
  const auto totals = static_cast<int>(columns / 2);
  const int b = totals + length(form.a_operands);
  const auto operands = [](int first, int end) {
    const std::string list = join(
        map_to_vector(integers(first, end), [](int i) { return fmt::format("%{}", i); }), ", ");
    return end - first > 1 ? "{" + list + "}" : list;
  };
  const auto total = [&](int i) {
    return fmt::format(R"("+{}"(totals[{}][{}][{}]))", is_integer ? 'r' : 'f', i / 4, i / 2 % 2,
                       i % 2);
  };
  return fmt::format(
      R"(DEVICE void {function}({total} (&totals)[{groups}][2][2], {a_type} a, u64 b, bool adds) {{
  asm volatile("{{\n.reg .pred adds;\nsetp.ne.b32 adds, %{adds}, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n{columns}{shape} "
      "{totals}, {a}, %{b}, adds{options};\n}}"
      : {outputs}
      : {inputs}, "l"(b), "r"(i32{{adds}}));
}}
)",
      fmt::arg("function", form.function), fmt::arg("groups", columns / 8),
      fmt::arg("a_type", form.a_type), fmt::arg("adds", b + 1), fmt::arg("columns", columns),
      fmt::arg("shape", shape), fmt::arg("total", is_integer ? "i32" : "f32"),
      fmt::arg("totals", operands(0, totals)), fmt::arg("a", operands(totals, b)), fmt::arg("b", b),
      fmt::arg("options", options),
      fmt::arg("outputs", join(map_to_vector(integers(0, totals), total), ", ")),
      fmt::arg("inputs", join(form.a_operands, ", ")));
}

}  // namespace

std::string wgmma_from_shared_memory(WgmmaOperands operands, int64_t columns) {
  const std::string transpositions =
      fmt::format("{:d}, {:d}", operands.a_is_transposed, operands.b_is_transposed);
  return wgmma_source({"multiply_transposed", "u64", {R"("l"(a))"}, transpositions}, operands.type,
                      columns);
}

std::string wgmma_from_registers(DType type, int64_t columns) {
  const auto word = [](int i) { return fmt::format(R"("r"(a.at[{}]))", i); };
  return wgmma_source({"multiply", "Pack<u32, 4>", map_to_vector(integers(0, 4), word), "1"},
                      device_type(type), columns);
}

}  // namespace onnxfuse::backend::cuda
