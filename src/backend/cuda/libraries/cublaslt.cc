#include <cublasLt.h>

#include <bit>

#include "backend/cuda/libraries/library_launch.h"
#include "backend/cuda/libraries/rows.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

// What NVIDIA recommends for Hopper. An algorithm takes only what it needs of it.
constexpr int64_t kMostScratchBytes = 32 << 20;

// Scratch only buys speed, so it may not be what breaks a limit on memory.
int64_t most_scratch_bytes(const Setting& setting) {
  return std::min(kMostScratchBytes, setting.memory_limit.value_or(INT64_MAX) / 32);
}

struct Cublas {
  NvidiaLibrary library = NvidiaLibrary::of_toolkit("cuBLASLt", "libcublasLt");
  ONNXFUSE_IMPORT(cublasLtCreate);
  ONNXFUSE_IMPORT(cublasLtGetVersion);
  ONNXFUSE_IMPORT(cublasLtGetStatusString);
  ONNXFUSE_IMPORT(cublasLtMatmulDescInit_internal);
  ONNXFUSE_IMPORT(cublasLtMatmulDescSetAttribute);
  ONNXFUSE_IMPORT(cublasLtMatrixLayoutInit_internal);
  ONNXFUSE_IMPORT(cublasLtMatrixLayoutSetAttribute);
  ONNXFUSE_IMPORT(cublasLtMatmulPreferenceInit_internal);
  ONNXFUSE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  ONNXFUSE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  ONNXFUSE_IMPORT(cublasLtMatmulAlgoCheck);
  ONNXFUSE_IMPORT(cublasLtMatmul);
};

const Cublas& cublas() {
  static const Cublas api;
  return api;
}

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<DeviceError>("cuBLASLt failed: {}", cublas().cublasLtGetStatusString(status));
}

cublasLtHandle_t handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[gpu.index()];
  if (handle == nullptr) check_cublas(cublas().cublasLtCreate(&handle));
  return handle;
}

/// A matrix as cuBLAS sees it, in column-major order. Our row-major C = A B is its Ct = Bt At.
struct Matrix {
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  bool is_transposed;
  int alignment;

  auto operator<=>(const Matrix&) const = default;
};

Matrix matrix_of(const Region& region, const Array& array, int alignment) {
  const int rank = length(array.shape);
  const bool is_row_major =
      region.is_contiguous(-1) &&
      (array.shape[rank - 2] == 1 || array.strides[rank - 2] >= array.shape[rank - 1]);
  const int inner = rank - (is_row_major ? 1 : 2);
  const int outer = rank - (is_row_major ? 2 : 1);
  int64_t batch_stride = 0;
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (array.shape[axis] > 1) batch_stride = array.strides[axis];
  }
  const int64_t leading = array.shape[outer] == 1 ? array.shape[inner] : array.strides[outer];
  return {array.shape[inner], array.shape[outer], leading, batch_stride, !is_row_major, alignment};
}

struct MatmulProblem {
  DType type;
  Matrix right;
  Matrix left;
  Matrix result;
  int64_t batches;
  bool allows_tf32;
  int64_t most_scratch_bytes;
  Fused fused;

  auto operator<=>(const MatmulProblem&) const = default;
};

// Choosing an algorithm takes longer than a small product does, and every new batch or length
// brings new numbers of rows. Those that are nearly the same share one choice.
MatmulProblem with_round_rows(MatmulProblem problem) {
  if (problem.batches > 1 || problem.left.is_transposed) return problem;
  const int64_t rows = problem.result.columns;
  const auto step = std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(rows)) / 32, 8);
  problem.left.columns = problem.result.columns = round_up(rows, step);
  problem.result.batch_stride = 0;
  return problem;
}

/// A problem's descriptors and algorithm.
class Algorithm {
 public:
  Algorithm(const Gpu& gpu, const MatmulProblem& problem)
      : handle_(handle_for(gpu)), problem_(problem) {
    const bool is_double = problem.type == DType::Float64;
    const bool uses_tf32 = problem.allows_tf32 && problem.type == DType::Float32;
    check_cublas(api_.cublasLtMatmulDescInit_internal(&operation_, sizeof operation_,
                                                      is_double   ? CUBLAS_COMPUTE_64F
                                                      : uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                  : CUBLAS_COMPUTE_32F,
                                                      is_double ? CUDA_R_64F : CUDA_R_32F));
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSA,
        problem.right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSB,
        problem.left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation_, CUBLASLT_MATMUL_DESC_EPILOGUE,
        (problem.fused.bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
            (problem.fused.relu ? CUBLASLT_EPILOGUE_RELU : 0) |
            (problem.fused.bias || problem.fused.relu ? 0 : CUBLASLT_EPILOGUE_DEFAULT));
    describe(problem.right, right_);
    describe(problem.left, left_);
    describe(problem.result, result_);
    // The choice depends on how the bias is aligned; nothing is read.
    if (problem.fused.bias)
      set(operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{256} + problem.result.alignment);
    const MatmulProblem typical = with_round_rows(problem);
    if (typical == problem || !adopt(*algorithm_for<Algorithm>(gpu, typical))) choose();
  }

  int64_t scratch_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }

  void issue(CUstream stream, std::span<void* const> at) const {
    cublasLtMatmulDescOpaque_t operation = operation_;
    if (problem_.fused.bias) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at[Bias]);
    const std::array<double, 2> doubles{1, problem_.fused.residual ? 1.0 : 0.0};
    const std::array<float, 2> floats{1, problem_.fused.residual ? 1.0F : 0.0F};
    const auto scale = [&](int i) -> const void* {
      return problem_.type == DType::Float64 ? static_cast<const void*>(&doubles[i]) : &floats[i];
    };
    check_cublas(api_.cublasLtMatmul(
        handle_, &operation, scale(0), at[Right], &right_, at[Left], &left_, scale(1),
        at[problem_.fused.residual ? Residual : Result], &result_, at[Result], &result_,
        &choice_.algo, at[ScratchSpace], choice_.workspaceSize, stream));
  }

 private:
  template <typename T>
  void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t attribute,
           T value) const {
    check_cublas(api_.cublasLtMatmulDescSetAttribute(
        &operation, attribute, static_cast<const void*>(&value), sizeof value));
  }

  void describe(const Matrix& matrix, cublasLtMatrixLayoutOpaque_t& layout) const {
    const cudaDataType_t type = problem_.type == DType::Float16    ? CUDA_R_16F
                                : problem_.type == DType::BFloat16 ? CUDA_R_16BF
                                : problem_.type == DType::Float32  ? CUDA_R_32F
                                                                   : CUDA_R_64F;
    check_cublas(api_.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type, matrix.rows,
                                                        matrix.columns, matrix.leading));
    if (problem_.batches == 1) return;
    const auto count = static_cast<int32_t>(problem_.batches);
    check_cublas(api_.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                       &count, sizeof count));
    check_cublas(
        api_.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                              &matrix.batch_stride, sizeof matrix.batch_stride));
  }

  bool adopt(const Algorithm& other) {
    choice_ = other.choice_;
    cublasLtMatmulHeuristicResult_t needs{};
    const cublasStatus_t status = api_.cublasLtMatmulAlgoCheck(
        handle_, &operation_, &right_, &left_, &result_, &result_, &choice_.algo, &needs);
    choice_.workspaceSize = std::max(choice_.workspaceSize, needs.workspaceSize);
    return status == CUBLAS_STATUS_SUCCESS;
  }

  void choose() {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check_cublas(api_.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(
          api_.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, problem_.most_scratch_bytes);
    // A split over the depth must add its parts in float32, and in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem_.right.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem_.left.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem_.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem_.result.alignment);
    int found = 0;
    check_cublas(api_.cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &right_, &left_,
                                                     &result_, &result_, &preference, 1, &choice_,
                                                     &found));
    if (found == 0) check_cublas(CUBLAS_STATUS_NOT_SUPPORTED);
  }

  const Cublas& api_ = cublas();
  cublasLtHandle_t handle_;
  MatmulProblem problem_;
  cublasLtMatmulDescOpaque_t operation_{};
  mutable cublasLtMatrixLayoutOpaque_t right_{};  // The library's functions take no const.
  mutable cublasLtMatrixLayoutOpaque_t left_{};
  mutable cublasLtMatrixLayoutOpaque_t result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

LaunchPtr bind_matmul(const Call& call, const Binder& binder, const Setting& setting) {
  const LibraryOperands operands(call, binder);
  const Array& left = operands.left;
  const Array& right = operands.right;
  const int64_t rows = left.shape.end()[-2];
  const int64_t columns = right.shape.back();
  const MatmulProblem problem{
      .type = left.type,
      .right = matrix_of(call.inputs[1], right, operands.alignment(Right)),
      .left = matrix_of(call.inputs[0], left, operands.alignment(Left)),
      .result = {columns, rows, columns, rows * columns, false, operands.result_alignment},
      .batches = product_of(std::span(left.shape).first(left.shape.size() - 2)),
      .allows_tf32 = setting.allows_tf32,
      .most_scratch_bytes = most_scratch_bytes(setting),
      .fused = operands.fused};
  return std::make_shared<LibraryLaunch<MatmulProblem, Algorithm>>(
      operands, problem,
      fmt::format("cuBLASLt, {} x {} x {}{}", rows, left.shape.back(), columns,
                  problem.batches > 1 ? fmt::format(", {} times", problem.batches) : ""));
}

// Rows of a result that are not whole words keep the library off its fast kernels, which costs
// several times more than to pad the weights and copy the result.
ir::Value with_whole_words(ir::Value call) {
  // A product with fewer columns takes about as long as the launch of a copy.
  constexpr int64_t kManyColumns = 1024;
  const ir::Value matrix = call.operand(1);
  const std::optional<int64_t> columns = matrix.size(-1).known();
  if (call.rank() != 2 || !is_half(call.type()) || !matrix.node().is_constant || !columns ||
      *columns % kHalvesInWord == 0 || *columns < kManyColumns) {
    return call;
  }
  const int64_t whole = round_up(*columns, kHalvesInWord);
  const ir::Value padded = compact(pad_axis(transpose(matrix, {1, 0}), 0, 0, whole - *columns));
  const ir::Value product =
      call.builder().add(call.node().primitive, call.type(), {call.size(0), whole},
                         {call.operand(0), transpose(padded, {1, 0})});
  return slice(product, 1, 0, *columns);
}

// Rows or columns that are contiguous and do not overlap, and one stride for the whole batch.
bool suits_blas(int /*operand*/, const Region& region) {
  const auto is_major = [&](int inner, int outer) {
    return region.is_contiguous(inner) &&
           (known_equal(region.shape.end()[outer], 1) ||
            region.strides.end()[outer] >= region.shape.end()[inner]);
  };
  std::optional<ir::Dim> expected;
  for (int axis = length(region.shape) - 3; axis >= 0; --axis) {
    if (known_equal(region.shape[axis], 1)) continue;
    const ir::Dim stride = region.strides[axis];
    if (stride.lowest() < 0 || (expected && !known_equal(stride, *expected))) return false;
    expected = stride * region.shape[axis];
  }
  return is_major(-1, -2) || is_major(-2, -1);
}

}  // namespace

TableRow cublaslt_row(const Setting& setting) {
  return {
      {.name = "cublaslt",
       .kind = Implementation::Kind::Product,
       .summary = "NVIDIA's cuBLASLt",
       .accepts = [](ir::Value call) { return is_float(call.type()); },
       .lower = with_whole_words,
       .reads_in_place = suits_blas,
       .takes_epilogue = is_library_epilogue,
       .wants_merged_layers = true},
      [&](const Call& call, const Binder& binder) { return bind_matmul(call, binder, setting); }};
}

std::string cublas_version() {
  const size_t version = cublas().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace onnxfuse::backend::cuda
