#include "serving/decoder.h"

#include <algorithm>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"
#include "model/load.h"
#include "serving/step_inputs.h"

namespace onnxfuse::serving {
namespace {

using runtime::SessionCore;

constexpr const char* kEncoderStates = "encoder_hidden_states";
constexpr const char* kEncoderMask = "encoder_attention_mask";

// A ragged cache is told a length that is rounded up to this, so that many steps share a binding.
constexpr int64_t kLengthUnit = 256;

std::unique_ptr<SessionCore> open_decoder(const std::filesystem::path& path,
                                          const ModelFolder& folder, const Options& options) {
  model::Model model = model::load_file(path);
  append_sampler(model.graph, folder);
  return std::make_unique<SessionCore>(model, options);
}

const ValueInfo* find_named(const std::vector<ValueInfo>& infos, std::string_view name) {
  const auto found = std::ranges::find(infos, name, &ValueInfo::name);
  return found == infos.end() ? nullptr : &*found;
}

std::optional<int64_t> fixed_size(const ValueInfo& info, int axis) {
  if (!info.shape || info.shape->size() < 2) return std::nullopt;
  return (axis < 0 ? info.shape->back() : (*info.shape)[axis]).size;
}

const runtime::Operate* find_ragged_attention(const runtime::Script& script) {
  for (const runtime::Statement& statement : script.statements) {
    const auto* operate = std::get_if<runtime::Operate>(&statement.action);
    if (operate != nullptr && ops::has_ragged_cache(*operate->row)) return operate;
  }
  return nullptr;
}

std::optional<int64_t> rotary_positions(const runtime::Script& script,
                                        const runtime::Operate& attention) {
  constexpr size_t kCosines = 7;
  if (attention.inputs.size() <= kCosines || attention.inputs[kCosines] == runtime::kNoSlot)
    return std::nullopt;
  const WeightPtr& table = script.slots[attention.inputs[kCosines]].weight;
  return table && table->shape().size() == 2 ? std::optional(table->shape()[0]) : std::nullopt;
}

// The first decoder gives these, whether or not the one that continues does.
StatePairs find_cross_pairs(const runtime::Script& script) {
  constexpr std::string_view kPast = "past_key_values";
  StatePairs pairs;
  for (const ValueInfo& input : script.inputs) {
    if (input.name.starts_with(kPast) && input.name.find(".encoder.") != std::string::npos)
      pairs.emplace(input.name, "present" + input.name.substr(kPast.size()));
  }
  return pairs;
}

}  // namespace

Decoder::Decoder(const ModelFolder& folder, const Options& options)
    : step_(open_decoder(folder.decoder, folder, options)),
      pairs_(pairs_by_name(step_->script())),
      cross_pairs_(find_cross_pairs(step_->script())),
      head_size_(folder.head_size) {
  const runtime::Script& script = step_->script();
  const auto refuse = [&](std::string_view why) {
    fail<ModelError>("{} is not a decoder that can generate: {}", quote(folder.decoder.string()),
                     why);
  };
  const auto input_for = [&](StepInput role) {
    return std::ranges::find(script.inputs, role,
                             [](const ValueInfo& input) { return role_of(input.name); });
  };
  const auto takes = [&](StepInput role) { return input_for(role) != script.inputs.end(); };
  std::erase_if(pairs_, [&](const auto& pair) { return cross_pairs_.contains(pair.first); });
  const ValueInfo* logits = find_named(script.outputs, kLogits);
  if (!takes(StepInput::Tokens)) refuse("it has no input \"input_ids\"");
  if (logits == nullptr) refuse("it has no output \"logits\"");
  if (pairs_.empty())
    refuse(
        "it has no cache, whose inputs and outputs are named \"past\" and \"present\"; export it "
        "with its past");
  vocabulary_ = fixed_size(*logits, -1) ? fixed_size(*logits, -1) : folder.vocabulary;

  const ValueInfo& tokens = *input_for(StepInput::Tokens);
  const bool has_encoder =
      !cross_pairs_.empty() || find_named(script.inputs, kEncoderStates) != nullptr;
  // A decoder that was traced on one token after a past may be wrong for more.
  has_own_first_step_ = folder.first_decoder || takes(StepInput::HasPast);
  takes_chunks_ = !has_own_first_step_ && !fixed_size(tokens, 1);
  if (has_encoder && !folder.encoder)
    refuse("it needs an encoder, and there is no encoder_model.onnx beside it");
  if (!has_own_first_step_ && (!cross_pairs_.empty() || !takes_chunks_))
    refuse("it only continues a cache, and there is no decoder_model.onnx beside it");
  if (has_encoder)
    encoder_ = std::make_unique<SessionCore>(model::load_file(*folder.encoder), options);
  if (folder.first_decoder) first_ = open_decoder(*folder.first_decoder, folder, options);
  check_inputs(*step_);
  if (first_) check_inputs(*first_);

  const runtime::Operate* ragged_attention = find_ragged_attention(script);
  const bool is_ragged = ragged_attention != nullptr;
  if (is_ragged) positions_ = rotary_positions(script, *ragged_attention);
  blank_ = {{*step_, pairs_, {}}, is_ragged ? Cache::Alignment::Start : Cache::Alignment::End, {0}};
  can_batch_ = !has_encoder && !fixed_size(tokens, 0) && takes(StepInput::Mask) &&
               (is_ragged || takes(StepInput::Positions)) &&
               std::ranges::all_of(blank_->states.layouts(), [](const auto& layout) {
                 return layout.batch_axis.has_value();
               });
}

void Decoder::check_inputs(const SessionCore& session) const {
  for (const ValueInfo& input : session.script().inputs) {
    const bool is_from_encoder =
        encoder_ && (input.name == kEncoderStates || input.name == kEncoderMask);
    if (!role_of(input.name) && !is_from_encoder && !is_sampler_input(input.name) &&
        !pairs_.contains(input.name) && !cross_pairs_.contains(input.name))
      fail<UnsupportedError>(
          "the decoder has an input {} that a generator cannot make; run it with a State instead",
          quote(input.name));
  }
}

Tensor Decoder::empty_past(const runtime::StateLayout& layout) const {
  std::map<std::string, int64_t> named;
  if (const auto& shape = layout.input->shape; shape && shape->size() == 4) {
    named[(*shape)[2].name] = 0;
    // The genai builder leaves the size of a head to its configuration.
    if (head_size_) named[(*shape)[3].name] = *head_size_;
  }
  return layout.first_value(1, named);
}

bool Decoder::can_run_ahead() const {
  return !step_->backend().device().is_cpu() && blank_->states.can_truncate();
}

Cache Decoder::start(const Feeds& encoder_inputs) const {
  Cache cache = *blank_;
  for (int index = 0; const runtime::StateLayout& layout : cache.states.layouts())
    cache.states.adopt(index++, empty_past(layout));
  if (!encoder_) return cache;
  const Tensor states =
      runtime::tensors_of(encoder_->run(encoder_inputs, {.keep_on_device = true})).at(0);
  if (states.rank() != 3 || states.shape()[0] != 1)
    fail<InputError>("the encoder gave {}; give it one sequence at a time", states.describe());
  const auto mask = encoder_inputs.find("attention_mask");
  cache.from_encoder.emplace(kEncoderStates, states);
  cache.from_encoder.emplace(kEncoderMask, mask != encoder_inputs.end()
                                               ? mask->second
                                               : ones(DType::Int64, {1, states.shape()[1]}));
  return cache;
}

int64_t Decoder::total_length(const Cache& cache, int64_t count) const {
  const int64_t needed = std::ranges::max(cache.lengths) + count;
  if (cache.alignment == Cache::Alignment::End) return needed;
  return std::max({needed, cache.states.length(),
                   std::min(round_up(needed, kLengthUnit), positions().value_or(INT64_MAX))});
}

Feeds Decoder::feeds_for(const SessionCore& session, const Cache& cache, const Tensor& tokens,
                         std::span<const Draw> draws) const {
  const int64_t count = tokens.shape()[1];
  const Step step{tokens, cache.lengths, count, total_length(cache, count),
                  cache.alignment == Cache::Alignment::End};
  Feeds feeds = sampler_feeds(draws);
  for (const ValueInfo& input : session.script().inputs) {
    if (const std::optional<StepInput> role = role_of(input.name))
      feeds.emplace(input.name, make_input(*role, input, step));
    if (const auto kept = cache.from_encoder.find(input.name); kept != cache.from_encoder.end())
      feeds.insert(*kept);
  }
  return feeds;
}

// An ordinary run, whose presents become the cache.
std::vector<Tensor> Decoder::run_first(Cache& cache, const Tensor& tokens,
                                       std::span<const Draw> draws) const {
  SessionCore& session = first_ ? *first_ : *step_;
  StatePairs pairs = pairs_;
  pairs.insert(cross_pairs_.begin(), cross_pairs_.end());
  Feeds feeds = feeds_for(session, cache, tokens, draws);
  RunOptions options{.keep_on_device = true};
  for (const auto& [past, present] : pairs) {
    if (!first_) feeds.emplace(past, empty_past({session, pairs, past}));
    options.output_names.push_back(present);
  }
  if (!draws.empty()) options.output_names.push_back(sampler_output(draws));

  const std::vector<Tensor> results = runtime::tensors_of(session.run(feeds, options));
  session.synchronize();
  auto result = results.begin();
  for (const auto& [past, present] : pairs) {
    if (pairs_.contains(past)) {
      cache.states.adopt(cache.states.index_of(past), *result++);
    } else {
      cache.from_encoder.emplace(past, *result++);
    }
  }
  return {result, results.end()};
}

std::optional<Tensor> Decoder::advance(Cache& cache, const Tensor& tokens,
                                       std::span<const Draw> draws, bool waits) const {
  const int64_t count = tokens.shape()[1];
  RunOptions options{.keep_on_device = !waits};
  if (!draws.empty()) options.output_names = {sampler_output(draws)};
  const std::vector<Tensor> results =
      has_own_first_step_ && cache.lengths[0] == 0
          ? run_first(cache, tokens, draws)
          : cache.states.run(feeds_for(*step_, cache, tokens, draws), options,
                             total_length(cache, count));
  for (int64_t& length : cache.lengths) length += count;
  return draws.empty() ? std::nullopt : std::optional(results[0]);
}

}  // namespace onnxfuse::serving
