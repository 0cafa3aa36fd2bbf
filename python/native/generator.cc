#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "feeds.h"

namespace onnxfuse::python {
namespace {

using namespace nb::literals;

void construct_generator(Generator* self, const std::filesystem::path& model, std::string device,
                         int threads, bool tf32, const std::optional<std::string>& precision,
                         const std::optional<std::string>& weights,
                         std::optional<int64_t> max_length, int64_t max_batch,
                         int64_t kept_caches) {
  const GeneratorOptions options{to_options(std::move(device), threads, tf32, precision, weights),
                                 max_length, max_batch, kept_caches};
  const nb::gil_scoped_release unlocked;
  new (self) Generator(model, options);
}

Generation generate(const Generator& generator, std::vector<int64_t> prompt, int64_t max_new_tokens,
                    double temperature, std::optional<int64_t> top_k, std::optional<double> top_p,
                    std::optional<uint64_t> seed, std::optional<std::vector<int64_t>> stop,
                    const nb::dict& encoder_inputs) {
  const std::optional<Stream> stream =
      generator.device().is_cpu() ? std::nullopt : std::optional(Stream{});
  const GenerateOptions options{
      temperature,
      top_k,
      top_p,
      seed,
      std::move(stop),
      to_tensor_feeds(generator.encoder_inputs(), generator.device(), encoder_inputs, stream)};
  const nb::gil_scoped_release unlocked;
  return generator.generate(std::move(prompt), max_new_tokens, options);
}

int64_t next_token(Generation& generation) {
  const std::optional<int64_t> token = [&] {
    const nb::gil_scoped_release unlocked;
    return generation.next(check_signals);
  }();
  if (!token) throw nb::stop_iteration();
  return *token;
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("__iter__", [](nb::handle self) { return self; })
      .def("__next__", next_token)
      .def("close", &Generation::cancel);

  nb::class_<Generator>(module, "Generator")
      .def("__init__", construct_generator, "model"_a, "device"_a, "threads"_a, "tf32"_a,
           "precision"_a.none(), "weights"_a.none(), "max_length"_a.none(), "max_batch"_a,
           "kept_caches"_a)
      .def("_generate", generate, "prompt"_a, "max_new_tokens"_a, "temperature"_a, "top_k"_a.none(),
           "top_p"_a.none(), "seed"_a.none(), "stop"_a.none(), "encoder_inputs"_a)
      .def("get_encoder_inputs", &Generator::encoder_inputs)
      .def("stats", [](const Generator& generator) { return to_counts(generator.stats()); })
      .def_prop_ro("device", [](const Generator& generator) { return generator.device().name(); })
      .def_prop_ro("end_tokens", &Generator::end_tokens)
      .def_prop_ro("max_length", &Generator::max_length);
}

}  // namespace onnxfuse::python
