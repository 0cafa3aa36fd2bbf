#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/compare.h"
#include "cli/progress.h"

namespace onnxfuse::cli {
namespace {

namespace fs = std::filesystem;

// The folder itself if it holds tensors, and else the data sets in it.
std::vector<fs::path> data_sets_in(const fs::path& folder) {
  if (fs::exists(folder / "output_0.pb")) return {folder};
  std::vector<fs::path> sets;
  std::error_code unreadable;
  for (const fs::path& entry : fs::directory_iterator(folder, unreadable)) {
    if (fs::exists(entry / "output_0.pb")) sets.push_back(entry);
  }
  std::ranges::sort(sets);
  return sets;
}

std::vector<std::string> numbered_files(const fs::path& folder, std::string_view kind) {
  std::vector<std::string> files;
  for (fs::path file; fs::exists(file = folder / fmt::format("{}_{}.pb", kind, files.size()));)
    files.push_back(file);
  return files;
}

class Checker {
 public:
  explicit Checker(const Flags& flags) : flags_(flags), session_(flags.model, flags.options) {}

  Json against_data(const fs::path& folder) {
    Flags own = flags_;
    own.inputs = numbered_files(folder, "input");
    const ValueFeeds feeds = make_inputs(session_, own).feeds;
    const auto expected = load_named(numbered_files(folder, "output"), session_.outputs());
    std::vector<std::string> names;
    std::vector<Value> values;
    for (const auto& [name, tensor] : expected) {
      names.push_back(name);
      values.emplace_back(tensor);
    }
    return judge(folder.string(), feeds, names, values);
  }

  Json against_peer() {
    const Inputs inputs = make_inputs(session_, flags_);
    std::vector<std::string> names;
    for (const ValueInfo& output : session_.outputs()) names.push_back(output.name);
    // The quick one goes first, so that inputs which do not suit the model are found at once.
    inputs.advising([&] { return run_on(session_, inputs.feeds, names); });
    return judge(peer_device(), inputs.feeds, names, run_on(peer(), inputs.feeds, names));
  }

  const Session& session() const { return session_; }

 private:
  struct Mismatch {
    size_t index;
    std::string difference;
  };

  std::string peer_device() const {
    return !flags_.against.empty()      ? flags_.against
           : session_.device().is_cpu() ? "reference"
                                        : "cpu";
  }

  const Session& peer() {
    if (!peer_) peer_.emplace(flags_.model, Options{peer_device(), flags_.options.threads});
    return *peer_;
  }

  std::vector<Value> run_on(const Session& session, const ValueFeeds& feeds,
                            const std::vector<std::string>& names) const {
    const std::string device = &session == &session_ ? session.device().name() : peer_device();
    ProgressLine line;
    const auto show = [&](const Progress& at) {
      line.show(
          static_cast<double>(at.steps_done) / static_cast<double>(std::max<int64_t>(at.steps, 1)),
          fmt::format("running on {}: stage {}, step {} of {}", device, at.stage, at.steps_done,
                      at.steps));
    };
    return session.run_values(feeds, {.output_names = names, .progress = show});
  }

  std::optional<Mismatch> first_mismatch(const ValueFeeds& feeds,
                                         const std::vector<std::string>& names,
                                         const std::vector<Value>& expected) const {
    const std::vector<Value> actual = run_on(session_, feeds, names);
    for (size_t i = 0; i < names.size(); ++i) {
      if (auto difference = find_difference(actual[i], expected[i], flags_.rtol, flags_.atol))
        return Mismatch{i, *difference};
    }
    return std::nullopt;
  }

  // Asking for a value keeps it from being fused away, which can hide a fault. So after all at
  // once, they are tried in ever sparser sets.
  Json first_divergence(const ValueFeeds& feeds) {
    const std::vector<NodeOutput>& values = session_.node_outputs();
    for (size_t step = 1; step < 4 * values.size(); step *= 4) {
      std::vector<std::string> names;
      for (size_t i = (values.size() - 1) % step; i < values.size(); i += step)
        names.push_back(values[i].name);
      const std::optional<Mismatch> found =
          first_mismatch(feeds, names, run_on(peer(), feeds, names));
      if (!found) continue;
      const NodeOutput& value = *std::ranges::find(values, names[found->index], &NodeOutput::name);
      return {{"node", value.node},
              {"value", value.name},
              {"from", peer_device()},
              {"difference", found->difference}};
    }
    return nullptr;
  }

  Json judge(const std::string& against, const ValueFeeds& feeds,
             const std::vector<std::string>& names, const std::vector<Value>& expected) {
    const std::optional<Mismatch> found = first_mismatch(feeds, names, expected);
    Json verdict{{"against", against}, {"matches", !found}};
    if (found)
      verdict.update({{"output", names[found->index]},
                      {"difference", found->difference},
                      {"first_divergence", first_divergence(feeds)}});
    return verdict;
  }

  const Flags& flags_;
  Session session_;
  std::optional<Session> peer_;
};

void print_verdict(const Json& verdict) {
  const auto text = [](const Json& field) { return field.get<std::string>(); };
  fmt::print("against  {}: {}\n", text(verdict["against"]),
             verdict["matches"] ? "the outputs match"
                                : fmt::format("output {:?}: {}", text(verdict["output"]),
                                              text(verdict["difference"])));
  if (verdict["matches"]) return;
  const Json& first = verdict["first_divergence"];
  fmt::print("         {}\n",
             first.is_null()
                 ? "no node diverges when onnxfuse computes it in a second way"
                 : fmt::format("the first to diverge from {} is {}: {}", text(first["from"]),
                               text(first["node"]), text(first["difference"])));
}

}  // namespace

ExitCode check(const Flags& flags) {
  Checker checker(flags);
  std::vector<fs::path> sets;
  for (const std::string& folder : flags.data_folders) {
    const std::vector<fs::path> found = data_sets_in(folder);
    if (found.empty())
      throw InputError(fmt::format("{:?} holds no output_0.pb, and no folder that does", folder));
    sets.insert(sets.end(), found.begin(), found.end());
  }
  if (sets.empty() && flags.against.empty() && flags.inputs.empty())
    sets = data_sets_in(fs::absolute(flags.model).parent_path());

  if (!flags.json) {
    fmt::print("device   {}\nnodes    all are supported\n", describe_device(checker.session()));
    std::fflush(stdout);
  }
  Json verdicts = Json::array();
  for (const fs::path& set : sets) verdicts.push_back(checker.against_data(set));
  if (sets.empty()) verdicts.push_back(checker.against_peer());
  if (flags.json) {
    print({{"device", checker.session().device().name()}, {"checks", verdicts}});
  } else {
    std::ranges::for_each(verdicts, print_verdict);
  }
  return std::ranges::all_of(verdicts,
                             [](const Json& verdict) { return verdict["matches"].get<bool>(); })
             ? kSuccess
             : kMismatch;
}

}  // namespace onnxfuse::cli
