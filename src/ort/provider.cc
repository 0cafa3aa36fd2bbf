#include "ort/provider.h"

#include "core/text_option.h"
#include "onnxfuse/provider.h"
#include "ort/claim.h"
#include "ort/termination.h"

namespace onnxfuse::ort {
namespace {

constexpr std::string_view kOptionPrefix = "ep.onnxfuseexecutionprovider.";

Options read_options(Device device, const OrtSessionOptions* settings) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(settings, &entries));
  Options options{.device = device.name()};
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "ep.context_enable" && value == "1") {
      fail<InputError>(
          "ep.context_enable is set, but onnxfuse compiles for each shape as it comes and writes "
          "no EPContext model; unset it, for kernels are kept on disk without it");
    }
    if (!key.starts_with(kOptionPrefix)) continue;
    const std::string name = key.substr(kOptionPrefix.size());
    if (name != kDeviceIdKey) set_provider_option(options, name, value);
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
  OnRunStart = [](OrtEp*, const OrtRunOptions* options) noexcept -> OrtStatus* {
    enter_run(options);
    return nullptr;
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool waits) noexcept {
    enter_run(nullptr);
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
