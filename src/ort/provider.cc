#include "ort/provider.h"

#include <charconv>

#include "onnxfuse/provider.h"
#include "ort/claim.h"

namespace onnxfuse::ort {
namespace {

constexpr std::string_view kOptionPrefix = "ep.onnxfuseexecutionprovider.";

void set_option(Options& options, std::string_view name, const std::string& value) {
  const auto refuse = [&](std::string_view wanted) {
    fail<InputError>("provider option {} is {}; use {}", quote(name), quote(value), wanted);
  };
  const auto positive = [&](auto number) {
    const char* end = value.data() + value.size();
    if (std::from_chars(value.data(), end, number).ptr != end || number < 1)
      refuse("a positive integer");
    return number;
  };
  if (name == "threads") {
    options.threads = positive(int{});
  } else if (name == "tf32") {
    options.tf32 = value == "1" || value == "true" || value == "True";
    if (!options.tf32 && value != "0" && value != "false" && value != "False") refuse("1 or 0");
  } else if (name == "precision") {
    options.precision = dtype_from_name(value);
    if (!options.precision || !is_half(*options.precision)) refuse("float16 or bfloat16");
  } else if (name == "weights") {
    options.weights = dtype_from_name(value);
    if (options.weights != DType::Int8 && options.weights != DType::Int4) refuse("int8 or int4");
  } else if (name == "memory_limit") {
    options.memory_limit = positive(int64_t{});
  } else if (name == "skip_padding") {
    options.skip_padding = value;
  } else {
    fail<InputError>(
        "provider option {} is unknown; there are threads, tf32, precision, weights, "
        "memory_limit and skip_padding",
        quote(name));
  }
}

Options read_options(Device device, const OrtSessionOptions* settings) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(settings, &entries));
  Options options{.device = device.name()};
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "ep.context_enable" && value == "1") {
      fail<InputError>(
          "ep.context_enable is set, but onnxfuse compiles for each shape as it comes and writes "
          "no "
          "EPContext model; unset it, for kernels are kept on disk without it");
    }
    if (key.starts_with(kOptionPrefix))
      set_option(options, key.substr(kOptionPrefix.size()), value);
  }
  return options;
}

Provider& provider(OrtEp* self) { return *static_cast<Provider*>(self); }

}  // namespace

Provider::Provider(Device device, const OrtSessionOptions* settings, const OrtLogger* logger,
                   const OrtKernelRegistry* copy_kernels)
    : OrtEp{kApiVersion},
      options_(read_options(device, settings)),
      logger_(logger),
      copy_kernels_(copy_kernels) {
  options_.log = [this](LogLevel level, const std::string& message) {
    const OrtLoggingLevel severity =
        level == LogLevel::Warning ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO;
    ORT_CXX_LOG_NOEXCEPT(logger_, severity, ("onnxfuse " + message).c_str());
  };
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { provider(self).claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** groups, OrtNode**) noexcept {
    return guarded([&] {
      // Nodes that stay with ONNX Runtime might read the padding.
      if (!provider(self).options_.skip_padding.empty() && !provider(self).has_whole_graph_) {
        fail<InputError>(
            "skip_padding needs the whole model, but some nodes stay with ONNX Runtime; leave the "
            "option out, or log at the info level to see which");
      }
      for (size_t i = 0; i < count; ++i) {
        auto group = std::make_unique<Group>(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i]),
                                             provider(self).options_);
        groups[i] = provider(self).groups_.emplace_back(std::move(group)).get();
      }
    });
  };
  // The groups go when the provider does.
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, size_t) noexcept {};
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool waits) noexcept {
    return guarded([&] {
      if (!waits) return;
      for (const std::unique_ptr<Group>& group : provider(self).groups_)
        group->session().synchronize();
    });
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
    *registry = provider(self).copy_kernels_;
    return nullptr;
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  const auto explain = std::bind_front(options_.log, LogLevel::Info);
  const OrtNodeFusionOptions fusion{kApiVersion, /*drop_constant_initializers=*/true};
  for (const Nodes& group : claim_groups(graph, copy_kernels_ != nullptr, explain)) {
    has_whole_graph_ = graph.GetParentNode() == nullptr && group.size() == graph.GetNodes().size();
    const std::vector<const OrtNode*> nodes(group.begin(), group.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(),
                                                                        nodes.size(), &fusion));
  }
}

}  // namespace onnxfuse::ort
