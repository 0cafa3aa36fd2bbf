#include "backend/cuda/conv/rows.h"
#include "backend/cuda/libraries/cudnn.h"
#include "backend/cuda/libraries/library_launch.h"
#include "backend/cuda/libraries/rows.h"
#include "core/fail.h"
#include "core/storage.h"
#include "ir/convolution.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

// Of the heuristic's suggestions.
constexpr int64_t kMostCandidates = 48;

/// Shapes have their channels last, and at least two spatial axes.
struct ConvolutionProblem {
  DType type;
  Shape image, filters, result;
  Shape strides, dilations, pads;
  int alignment;
  bool allows_tf32;
  Fused fused;

  auto operator<=>(const ConvolutionProblem&) const = default;
};

/// The first engine that cuDNN's heuristic suggests and that keeps our promises on precision.
class Engine {
 public:
  Engine(const Gpu& gpu, const ConvolutionProblem& problem)
      : gpu_(gpu), problem_(problem), plan_(make_plan()) {}

  int64_t scratch_bytes() const {
    return plan_.values<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1)[0];
  }

  void issue(CUstream stream, std::span<void* const> at) const {
    const auto pointers =
        map_to_vector(operands_, [&](int64_t operand) { return at[operand - 1]; });
    execute(
        gpu_, stream, plan_,
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, operands_)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, at[Operand::ScratchSpace])
            .finish());
  }

 private:
  Descriptor make_plan() {
    const CudnnLease lease(gpu_, CudnnLease::Purpose::Planning);
    return choose(operation_graph(lease.handle()), lease.handle());
  }

  cudnnDataType_t compute_type() const {
    return problem_.type == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }

  // Without an operand, the tensor lies between two operations.
  Descriptor tensor(Shape shape, std::optional<Operand> operand) {
    Shape strides = dense_strides(shape);
    for (Shape* list : {&shape, &strides})
      std::rotate(list->begin() + 1, list->end() - 1, list->end());
    const cudnnDataType_t type = !operand || !is_half(problem_.type) ? compute_type()
                                 : problem_.type == DType::Float16   ? CUDNN_DATA_HALF
                                                                     : CUDNN_DATA_BFLOAT16;
    const int64_t id = operand ? operands_.emplace_back(*operand + 1) : next_virtual_++;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{problem_.alignment})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, !operand)
        .finish();
  }

  Descriptor convolution(const Descriptor& out) {
    const Descriptor geometry =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, compute_type())
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(problem_.pads))
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, problem_.pads)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, problem_.pads)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, problem_.dilations)
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, problem_.strides)
            .finish();
    Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    for (const auto& [name, value] :
         {std::pair(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0),
          std::pair(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0)}) {
      problem_.type == DType::Float64
          ? operation.set(name, CUDNN_TYPE_DOUBLE, value)
          : operation.set(name, CUDNN_TYPE_FLOAT, static_cast<float>(value));
    }
    return operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {geometry})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {tensor(problem_.image, Operand::Left)})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {tensor(problem_.filters, Operand::Right)})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {out})
        .finish();
  }

  // An addition of `term`, or without one a ReLU.
  Descriptor pointwise(const Descriptor& in, const std::optional<Descriptor>& term,
                       const Descriptor& out) {
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    if (term) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*term});
    return operation
        .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
             {Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
                       term ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, compute_type())
                  .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                       CUDNN_PROPAGATE_NAN)
                  .finish()})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {in})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {out})
        .finish();
  }

  Descriptor operation_graph(cudnnHandle_t handle) {
    Shape channels(problem_.result.size(), 1);
    channels.back() = problem_.result.back();
    std::vector<std::optional<Descriptor>> terms;
    if (problem_.fused.residual) terms.emplace_back(tensor(problem_.result, Operand::Residual));
    if (problem_.fused.bias) terms.emplace_back(tensor(channels, Operand::Bias));
    if (problem_.fused.relu) terms.emplace_back();
    const auto result_after = [&](size_t done) {
      return tensor(problem_.result,
                    done == terms.size() ? std::optional(Operand::Result) : std::nullopt);
    };
    Descriptor value = result_after(0);
    std::vector operations{convolution(value)};
    for (const std::optional<Descriptor>& term : terms) {
      const Descriptor in = std::exchange(value, result_after(operations.size()));
      operations.push_back(pointwise(in, term, value));
    }
    return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .finish();
  }

  bool is_exact(const Descriptor& engine) const {
    const auto is_harmless = [&](cudnnBackendNumericalNote_t note) {
      if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
        return problem_.type != DType::Float32 || problem_.allows_tf32;
      return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
    };
    return std::ranges::all_of(engine.values<cudnnBackendNumericalNote_t>(
                                   CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                   CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
                               is_harmless);
  }

  static bool needs_compiling(const Descriptor& engine) {
    return contains(engine.values<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                              CUDNN_TYPE_BEHAVIOR_NOTE,
                                                              CUDNN_BEHAVIOR_NOTE_TYPE_COUNT),
                    CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  }

  // An engine that has to be compiled would stall each new shape, and is the last resort.
  Descriptor choose(const Descriptor& graph, cudnnHandle_t handle) const {
    for (const auto& [mode, may_compile] :
         {std::pair(CUDNN_HEUR_MODE_A, false), std::pair(CUDNN_HEUR_MODE_FALLBACK, false),
          std::pair(CUDNN_HEUR_MODE_A, true)}) {
      Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
      heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
      if (!heuristic.try_finish()) continue;
      for (const Descriptor& candidate :
           heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                           kMostCandidates)) {
        const Descriptor engine =
            candidate.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
        if (!is_exact(engine) || (needs_compiling(engine) && !may_compile)) continue;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {candidate});
        if (plan.try_finish()) return plan;
      }
    }
    fail<DeviceError>("cuDNN {} cannot convolve {} with {}; try a smaller batch", cudnn_version(),
                      describe(problem_.type, problem_.image),
                      describe(problem_.type, problem_.filters));
  }

  const Gpu& gpu_;
  ConvolutionProblem problem_;
  std::vector<int64_t> operands_;  // As cuDNN's ids, which start at 1.
  int64_t next_virtual_ = 100;
  Descriptor plan_;
};

LaunchPtr bind_convolution(const Call& call, const Binder& binder, const Setting& setting) {
  const auto& conv = std::get<ir::Conv>(call.primitive);
  const LibraryOperands operands(call, binder);
  ConvolutionProblem problem{
      operands.left.type,
      operands.left.shape,
      operands.right.shape,
      binder.sizes()(call.outputs[0].shape),
      conv.strides,
      conv.dilations,
      binder.sizes()(conv.before),
      std::min({operands.result_alignment, operands.alignment(Left), operands.alignment(Right)}),
      setting.allows_tf32,
      operands.fused};
  const Shape window(problem.filters.begin() + 1, problem.filters.end() - 1);
  std::string schedule = fmt::format("cuDNN, window {}, {} to {} channels", join(window, " x "),
                                     problem.image.back(), problem.result.back());
  if (window.size() == 1) {
    for (Shape* shape : {&problem.image, &problem.filters, &problem.result})
      shape->insert(shape->begin() + 1, 1);
    for (Shape* steps : {&problem.strides, &problem.dilations}) steps->insert(steps->begin(), 1);
    problem.pads.insert(problem.pads.begin(), 0);
  }
  return std::make_shared<LibraryLaunch<ConvolutionProblem, Engine>>(operands, std::move(problem),
                                                                     std::move(schedule));
}

// cuDNN pads both ends of an axis alike, and its tensor cores want whole words of channels.
ir::Value with_even_padding(ir::Value call) {
  const ir::Conv conv = *call.node().as<ir::Conv>();
  for (int axis = 0; axis < length(conv.before); ++axis) {
    const ir::Dim before = conv.before[axis];
    const ir::Dim even_size =
        (call.operand(0).size(axis + 1) + 2 * before - reach_of(call, axis)) / conv.strides[axis] +
        1;
    if (before < 0 || even_size != call.size(axis + 1)) call = padded_in_memory(call, axis);
  }
  const std::optional<int64_t> channels = call.operand(1).size(-1).known();
  if (!channels || conv.groups != 1 || !is_half(call.type())) return call;
  const int64_t added = round_up(*channels, kHalvesInWord) - *channels;
  return call.with_operands(map_to_vector(call.operands(), [&](ir::Value operand) {
    return pad_axis(operand, call.rank() - 1, 0, added);
  }));
}

// cuDNN has fused engines ready only for what suits its tensor cores.
bool has_fused_engine(const Call& call, const Kernel& epilogue) {
  const auto& conv = std::get<ir::Conv>(call.primitive);
  const Region& result = call.outputs[0];
  return is_half(result.type) && conv.groups == 1 && conv.before.size() <= 2 &&
         result.shape.back().known_factor() % kHalvesInWord == 0 &&
         is_library_epilogue(call, epilogue);
}

// Our own kernels lack float64, waste their tiles on narrow groups, and are tuned only for `wgmma`.
// But cuDNN takes tens of milliseconds to plan each new size of image.
bool beats_own_kernels(ir::Value call, const GpuTraits& gpu) {
  const ir::Dims& image = call.operand(0).shape();
  return call.type() == DType::Float64 ||
         (std::all_of(image.begin() + 1, image.end(), std::mem_fn(&ir::Dim::is_static)) &&
          (!gpu.has_wgmma() || has_narrow_groups(call)));
}

}  // namespace

TableRow cudnn_row(const Setting& setting) {
  return {{.name = "cudnn",
           .kind = Implementation::Kind::Convolution,
           .summary = "NVIDIA's cuDNN, for up to three spatial axes",
           .accepts =
               [](ir::Value call) {
                 return is_float(call.type()) && call.node().as<ir::Conv>()->before.size() <= 3;
               },
           .is_preferred =
               [&](ir::Value call) { return beats_own_kernels(call, setting.gpu) && has_cudnn(); },
           .lower = with_even_padding,
           .takes_epilogue = has_fused_engine,
           .wants_merged_layers = true},
          [&](const Call& call, const Binder& binder) {
            return bind_convolution(call, binder, setting);
          }};
}

}  // namespace onnxfuse::backend::cuda
