#include <cublasLt.h>

#include "backend/cuda/launches.h"
#include "compiler/epilogue.h"
#include "core/fail.h"
#include "core/lru_cache.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

// What NVIDIA recommends for Hopper. An algorithm takes only what it needs of it.
constexpr uint64_t kMostScratchBytes = 32 << 20;

struct Cublas {
  SharedLibrary library{"cuBLASLt", "libcublasLt.so.13", kInstallLibraries};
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
  ONNXFUSE_IMPORT(cublasLtMatmul);
};

const Cublas& cublas() {
  static const Cublas api;
  return api;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<DeviceError>("cuBLASLt failed: {}", cublas().cublasLtGetStatusString(status));
}

cublasLtHandle_t handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[gpu.index()];
  if (handle == nullptr) check(cublas().cublasLtCreate(&handle));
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
  const auto is_contiguous = [&](int axis) {
    return known_equal(region.strides[axis], 1) || known_equal(region.shape[axis], 1);
  };
  const bool is_row_major =
      is_contiguous(rank - 1) &&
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

struct Problem {
  int gpu = 0;
  DType type;
  Matrix right;
  Matrix left;
  Matrix result;
  int64_t batches;
  bool allows_tf32;
  bool has_bias;
  bool has_relu;
  bool has_residual;

  auto operator<=>(const Problem&) const = default;
};

/// A problem's descriptors and algorithm.
class Algorithm {
 public:
  Algorithm(const Gpu& gpu, const Problem& problem) : handle_(handle_for(gpu)), problem_(problem) {
    const bool is_double = problem.type == DType::Float64;
    const bool uses_tf32 = problem.allows_tf32 && problem.type == DType::Float32;
    check(api_.cublasLtMatmulDescInit_internal(&operation_, sizeof operation_,
                                               is_double   ? CUBLAS_COMPUTE_64F
                                               : uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                           : CUBLAS_COMPUTE_32F,
                                               is_double ? CUDA_R_64F : CUDA_R_32F));
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSA,
        problem.right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSB,
        problem.left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation_, CUBLASLT_MATMUL_DESC_EPILOGUE,
        (problem.has_bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
            (problem.has_relu ? CUBLASLT_EPILOGUE_RELU : 0) |
            (problem.has_bias || problem.has_relu ? 0 : CUBLASLT_EPILOGUE_DEFAULT));
    describe(problem.right, right_);
    describe(problem.left, left_);
    describe(problem.result, result_);
    choose();
  }

  int64_t scratch_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }

  enum Operand : uint8_t { Left, Right, Result, Scratch, Bias, Residual };

  void issue(CUstream stream, std::span<void* const> at) const {
    cublasLtMatmulDescOpaque_t operation = operation_;
    if (problem_.has_bias) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at[Bias]);
    const std::array<double, 2> doubles{1, problem_.has_residual ? 1.0 : 0.0};
    const std::array<float, 2> floats{1, problem_.has_residual ? 1.0F : 0.0F};
    const auto scale = [&](int i) -> const void* {
      return problem_.type == DType::Float64 ? static_cast<const void*>(&doubles[i]) : &floats[i];
    };
    check(api_.cublasLtMatmul(handle_, &operation, scale(0), at[Right], &right_, at[Left], &left_,
                              scale(1), at[problem_.has_residual ? Residual : Result], &result_,
                              at[Result], &result_, &choice_.algo, at[Scratch],
                              choice_.workspaceSize, stream));
  }

 private:
  template <typename T>
  void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t attribute,
           T value) const {
    check(api_.cublasLtMatmulDescSetAttribute(&operation, attribute,
                                              static_cast<const void*>(&value), sizeof value));
  }

  void describe(const Matrix& matrix, cublasLtMatrixLayoutOpaque_t& layout) const {
    const cudaDataType_t type = problem_.type == DType::Float16    ? CUDA_R_16F
                                : problem_.type == DType::BFloat16 ? CUDA_R_16BF
                                : problem_.type == DType::Float32  ? CUDA_R_32F
                                                                   : CUDA_R_64F;
    check(api_.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type, matrix.rows,
                                                 matrix.columns, matrix.leading));
    if (problem_.batches == 1) return;
    const auto count = static_cast<int32_t>(problem_.batches);
    check(api_.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                                sizeof count));
    check(api_.cublasLtMatrixLayoutSetAttribute(&layout,
                                                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &matrix.batch_stride, sizeof matrix.batch_stride));
  }

  void choose() {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(api_.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(
          api_.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostScratchBytes);
    // A split over the depth must add its parts in float32, and in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem_.right.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem_.left.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem_.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem_.result.alignment);
    // The choice depends on how the bias is aligned; nothing is read.
    if (problem_.has_bias)
      set(operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
          uintptr_t{256} + problem_.result.alignment);
    int found = 0;
    check(api_.cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &right_, &left_, &result_,
                                              &result_, &preference, 1, &choice_, &found));
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
  }

  const Cublas& api_ = cublas();
  cublasLtHandle_t handle_;
  Problem problem_;
  cublasLtMatmulDescOpaque_t operation_{};
  mutable cublasLtMatrixLayoutOpaque_t right_{};  // The library's functions take no const.
  mutable cublasLtMatrixLayoutOpaque_t left_{};
  mutable cublasLtMatrixLayoutOpaque_t result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

// The layers of a model pose the same few problems.
std::shared_ptr<const Algorithm> algorithm_for(const Gpu& gpu, Problem problem) {
  static std::mutex mutex;
  static LruCache<Problem, std::shared_ptr<const Algorithm>> known(1024);
  problem.gpu = gpu.index();
  const std::scoped_lock lock(mutex);
  const auto* found = known.find(problem);
  return found != nullptr ? *found
                          : known.insert(problem, std::make_shared<Algorithm>(gpu, problem));
}

class MatMulLaunch : public GpuLaunch, LibraryCall {
 public:
  MatMulLaunch(const Call& call, const Binder& binder, bool allows_tf32) {
    const compiler::SimpleEpilogue epilogue = *as_simple_epilogue(*call.epilogue);
    const Array left = binder.array(call.inputs[0]);
    const Array right = binder.array(call.inputs[1]);
    const Place result = binder.place(*epilogue.result);
    const auto place_of = [&](const Access* access) {
      return access ? binder.place(*access) : result;
    };
    places_ = {left.place,
               right.place,
               result,
               result,
               place_of(epilogue.bias),
               place_of(epilogue.residual)};
    const int alignment =
        std::min({binder.alignment(result), binder.alignment(places_[Algorithm::Bias]),
                  binder.alignment(places_[Algorithm::Residual])});
    const int64_t rows = left.shape.end()[-2];
    const int64_t columns = right.shape.back();
    problem_ = {.type = left.type,
                .right = matrix_of(call.inputs[1], right, binder.alignment(right.place)),
                .left = matrix_of(call.inputs[0], left, binder.alignment(left.place)),
                .result = {columns, rows, columns, rows * columns, false, alignment},
                .batches = product_of(std::span(left.shape).first(left.shape.size() - 2)),
                .allows_tf32 = allows_tf32,
                .has_bias = epilogue.bias != nullptr,
                .has_relu = epilogue.has_relu,
                .has_residual = epilogue.residual != nullptr};
  }

  void prepare(const Gpu& gpu) override { algorithm_ = algorithm_for(gpu, problem_); }
  int64_t scratch_bytes() const override { return algorithm_ ? algorithm_->scratch_bytes() : 0; }

  void run(const Frame& frame) const override {
    std::array<Address, kOperands> addresses;
    for (size_t i = 0; i < kOperands; ++i)
      addresses[i] = i == Algorithm::Scratch ? frame.scratch : frame[places_[i]];
    GpuQueue::of(frame).call(*this, addresses);
  }

  std::string schedule() const override {
    const Matrix& left = problem_.left;
    return fmt::format("cuBLASLt, {} x {} x {}{}{}{}{}", problem_.result.columns,
                       left.is_transposed ? left.columns : left.rows, problem_.result.rows,
                       problem_.batches > 1 ? fmt::format(", {} times", problem_.batches) : "",
                       problem_.has_bias ? ", bias" : "", problem_.has_residual ? ", residual" : "",
                       problem_.has_relu ? ", ReLU" : "");
  }

 private:
  static constexpr size_t kOperands = Algorithm::Residual + 1;

  void issue(CUstream stream, std::span<void* const> pointers) const override {
    algorithm_->issue(stream, pointers);
  }

  std::array<Place, kOperands> places_;
  Problem problem_{};
  std::shared_ptr<const Algorithm> algorithm_;
};

}  // namespace

LaunchPtr bind_matmul(const Call& call, const Binder& binder, const Setting& setting) {
  return std::make_unique<MatMulLaunch>(call, binder, setting.allows_tf32);
}

std::string cublas_version() {
  const size_t version = cublas().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace onnxfuse::backend::cuda
