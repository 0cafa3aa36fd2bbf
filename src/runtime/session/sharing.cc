#include "runtime/session/sharing.h"

#include <malloc.h>

#include <set>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::runtime {
namespace {

// Trimming walks the whole heap.
constexpr int64_t kBytesWorthTrimming = 1 << 20;

struct Commons {
  Mutex mutex;
  std::unordered_map<Digest, Weight::Twin> twins;
  size_t twins_after_pruning = 0;
  std::map<std::string, std::shared_ptr<compiler::Constants::Store>> folded;
};

// Never destroyed, for threads may still open sessions while the process exits.
Commons& commons() {
  static auto* const instance = new Commons;
  return *instance;
}

std::vector<WeightPtr> weights_of(const Script& script) {
  std::vector<WeightPtr> weights;
  std::set<const Weight*> seen;
  const auto add = [&](const WeightPtr& weight) {
    if (weight && seen.insert(weight.get()).second) weights.push_back(weight);
  };
  for (const Slot& slot : script.slots) add(slot.weight);
  for (const model::Node& node : script.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* weight = std::get_if<WeightPtr>(&attribute)) add(*weight);
    }
  }
  return weights;
}

// The one that was there before, if it still lasts. Otherwise `own` takes the place.
std::optional<Weight::Twin> enlist(const Digest& key, const Weight::Twin& own) {
  Commons& all = commons();
  const std::scoped_lock lock(all.mutex);
  if (all.twins.size() > 2 * all.twins_after_pruning) {
    std::erase_if(all.twins, [](const auto& entry) { return entry.second.expired(); });
    all.twins_after_pruning = all.twins.size();
  }
  Weight::Twin& listed = all.twins[key];
  if (!listed.expired()) return listed;
  listed = own;
  return std::nullopt;
}

}  // namespace

int64_t share_weights(const Script& script, Device device) {
  int64_t saved = 0;
  // Equal weights of one model stay apart, so that its plans do not depend on other sessions.
  std::unordered_map<Digest, int> candidates_tried;
  for (const WeightPtr& weight : weights_of(script)) {
    const Digest fingerprint = weight->fingerprint();
    while (const std::optional<Weight::Twin> twin =
               enlist(Digest::of(fmt::format("{} {} {}", device.name(), fingerprint.hex(),
                                             candidates_tried[fingerprint]++)),
                      weight->as_twin())) {
      if (!weight->merge_with(*twin)) continue;
      saved += weight->bytes();
      break;
    }
  }
  if (saved >= kBytesWorthTrimming) malloc_trim(0);
  return saved;
}

std::shared_ptr<compiler::Constants::Store> folded_constants_on(Device device) {
  const std::scoped_lock lock(commons().mutex);
  auto& store = commons().folded[device.name()];
  if (!store) store = std::make_shared<compiler::Constants::Store>();
  return store;
}

}  // namespace onnxfuse::runtime
