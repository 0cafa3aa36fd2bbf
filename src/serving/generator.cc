// A generator has no thread of its own. A caller that finds no token waiting takes a turn for all.
#include "onnxfuse/generator.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "core/fail.h"
#include "core/util.h"
#include "platform/mutex.h"
#include "serving/prompts.h"
#include "serving/scheduler.h"

namespace onnxfuse {
namespace {

using serving::Mailbox;

GeneratorOptions with_valid_limits(GeneratorOptions options) {
  if (options.max_length && *options.max_length < 2)
    fail<InputError>("max_length is {}; use 2 or more, or leave it out", *options.max_length);
  if (options.max_batch < 1) fail<InputError>("max_batch is {}; use 1 or more", options.max_batch);
  if (options.kept_caches < 0)
    fail<InputError>("kept_caches is {}; use 0 or more", options.kept_caches);
  return options;
}

}  // namespace

class Generator::Impl {
 public:
  Impl(const std::filesystem::path& model, const GeneratorOptions& given)
      : options(with_valid_limits(given)),
        folder(model),
        decoder(folder, options.session),
        scheduler_(decoder, options) {
    if (!options.max_length) options.max_length = folder.max_length;
    if (const std::optional<int64_t> positions = decoder.positions())
      options.max_length = std::min(*positions, options.max_length.value_or(INT64_MAX));
  }

  void submit(const std::shared_ptr<Mailbox>& mailbox) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(arrived_, [](const auto& each) { return each->request->is_cancelled.load(); });
    if (!mailbox->has_ended) arrived_.push_back(mailbox);
  }

  std::optional<int64_t> next(Mailbox& mailbox, const std::function<void()>& poll) {
    constexpr auto kPollInterval = std::chrono::milliseconds(50);
    for (;; poll ? poll() : void()) {
      std::unique_lock lock(mutex_);
      if (mailbox.request->is_cancelled) return std::nullopt;
      if (!mailbox.tokens.empty()) {
        const int64_t token = mailbox.tokens.front();
        mailbox.tokens.pop_front();
        return token;
      }
      if (mailbox.error) std::rethrow_exception(std::exchange(mailbox.error, nullptr));
      if (mailbox.has_ended) return std::nullopt;
      if (!turn_in_process_) {
        take_turn(lock);
      } else if (*turn_in_process_ == fork_depth()) {
        turn_ended_.wait_for(lock, kPollInterval);
      } else {
        fail<Error>("the process was forked in the middle of a step; open the generator again");
      }
    }
  }

  GeneratorStats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  GeneratorOptions options;
  serving::ModelFolder folder;
  serving::Decoder decoder;

 private:
  void take_turn(std::unique_lock<Mutex>& lock) {
    for (const std::shared_ptr<Mailbox>& mailbox : std::exchange(arrived_, {})) {
      scheduler_.add(mailbox->request);
      open_.push_back(mailbox);
    }
    turn_in_process_ = fork_depth();
    lock.unlock();
    scheduler_.take_turn();
    lock.lock();
    turn_in_process_.reset();
    for (const std::shared_ptr<Mailbox>& mailbox : open_) mailbox->deliver();
    std::erase_if(open_, [](const auto& each) { return each->request->is_over(); });
    stats_ = scheduler_.stats();
    turn_ended_.notify_all();
  }

  serving::Scheduler scheduler_;  // Belongs to whoever takes the turn.
  mutable Mutex mutex_;
  std::condition_variable_any turn_ended_;
  std::optional<int> turn_in_process_;
  std::vector<std::shared_ptr<Mailbox>> arrived_;
  std::vector<std::shared_ptr<Mailbox>> open_;
  GeneratorStats stats_;
};

class Generation::Impl {
 public:
  ~Impl() { mailbox->request->is_cancelled = true; }

  std::shared_ptr<Generator::Impl> generator;
  std::shared_ptr<Mailbox> mailbox;
};

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<int64_t> Generation::next(const std::function<void()>& poll) {
  return impl_->generator->next(*impl_->mailbox, poll);
}

void Generation::cancel() { impl_->mailbox->request->is_cancelled = true; }

Generator::Generator(const std::filesystem::path& model, const GeneratorOptions& options)
    : impl_(std::make_shared<Impl>(model, options)) {}

Generation Generator::generate(std::vector<int64_t> prompt, int64_t max_new_tokens,
                               const GenerateOptions& options) const {
  const auto request = make_request(impl_->decoder, impl_->folder, max_length(), std::move(prompt),
                                    max_new_tokens, options);
  auto generation = std::make_unique<Generation::Impl>();
  generation->generator = impl_;
  generation->mailbox =
      std::make_shared<Mailbox>(Mailbox{request, request->tokens.size(), {}, request->has_ended});
  impl_->submit(generation->mailbox);
  return Generation(std::move(generation));
}

Device Generator::device() const { return impl_->decoder.session().backend().device(); }
const std::vector<int64_t>& Generator::end_tokens() const { return impl_->folder.end_tokens; }
std::optional<int64_t> Generator::max_length() const { return impl_->options.max_length; }

std::vector<ValueInfo> Generator::encoder_inputs() const {
  const runtime::SessionCore* encoder = impl_->decoder.encoder();
  return encoder != nullptr ? encoder->script().inputs : std::vector<ValueInfo>();
}

GeneratorStats Generator::stats() const {
  GeneratorStats stats = impl_->stats();
  stats.session = impl_->decoder.session().stats();
  return stats;
}

std::vector<std::pair<const char*, int64_t>> GeneratorStats::fields() const {
  return concatenated(session.fields(), {{"steps", steps},
                                         {"generated_tokens", generated_tokens},
                                         {"prompt_chunks", prompt_chunks},
                                         {"reused_tokens", reused_tokens},
                                         {"largest_batch", largest_batch},
                                         {"in_place_updates", in_place_updates}});
}

}  // namespace onnxfuse
