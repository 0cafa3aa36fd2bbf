#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace onnxfuse::cli {

namespace {

constexpr const char* kExitCodes =
    "Exit codes: 0 success, 1 results differ, 2 bad usage, 3 invalid model, 4 unsupported model,\n"
    "5 bad input, 6 device failure, 7 internal failure.";

using Command = ExitCode (*)(const Flags&);

class Parser {
 public:
  Parser() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", std::string(version()));
    app_.footer(kExitCodes);

    CLI::App& running =
        add_model_command("run", "Run a model, and summarise or save its outputs", run,
                          "  onnxfuse run model.onnx --shape batch=8\n"
                          "  onnxfuse run model.onnx --input x=x.npy --output results");
    running.add_option("-o,--output", flags_.output_folder, "Save the outputs in this folder")
        ->type_name("FOLDER");
    repeatable(running, "--expect", flags_.expected, "[NAME=]FILE",
               "Compare outputs with a .npy, .npz or .pb file");
    add_tolerances(running);

    CLI::App& explaining =
        add_model_command("explain", "Show which nodes become which kernels", explain,
                          "  onnxfuse explain model.onnx --shape batch=8\n"
                          "  onnxfuse explain model.onnx --device cuda --source\n"
                          "  onnxfuse explain model.onnx --ir --after sink_transposes");
    CLI::Option* source = explaining.add_flag("--source", flags_.with_source,
                                              "Print each kernel's CUDA source; needs no GPU");
    CLI::Option* ir = explaining
                          .add_flag("--ir", flags_.with_ir,
                                    "Print the compiler's IR after each pass that changes it")
                          ->excludes(source);
    explaining
        .add_option("--after", flags_.after_pass,
                    "Print it only after this pass, or as the trace or the plan")
        ->needs(ir);

    CLI::App& timing =
        add_model_command("bench", "Measure start-up, latency, throughput and memory", bench,
                          "  onnxfuse bench model.onnx --shape batch=8 --seconds 10\n"
                          "  onnxfuse bench model.onnx --device cpu --threads 4 --runs 100");
    timing.add_option("--seconds", flags_.seconds, "How long to run")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    timing.add_option("--runs", flags_.runs, "How often to run, instead")
        ->check(CLI::PositiveNumber);

    CLI::App& profiling =
        add_model_command("profile", "Time each kernel against the roofline, worst first", profile,
                          "  onnxfuse profile model.onnx --shape batch=8\n"
                          "  onnxfuse profile model.onnx --html report.html --trace trace.json");
    profiling.add_option("--html", flags_.html_file, "Write a report with a roofline plot")
        ->type_name("FILE");
    profiling.add_option("--trace", flags_.trace_file, "Write a trace for Perfetto")
        ->type_name("FILE");

    CLI::App& checking =
        add_model_command("check", "List unsupported nodes, then check the results", check,
                          "  onnxfuse check model.onnx\n"
                          "  onnxfuse check model.onnx --data test_data_set_0\n"
                          "  onnxfuse check model.onnx --device cuda --against cpu");
    repeatable(checking, "--data", flags_.data_folders, "FOLDER",
               "ONNX test data; by default any beside the model");
    checking.add_option("--against", flags_.against,
                        "A device, or reference; by default cpu for a GPU, else reference");
    add_tolerances(checking);

    app_.add_subcommand("generate", "Continue a prompt with a language model, as text")
        ->prefix_command()
        ->callback([] {
          throw CLI::ValidationError(
              "generate", "it needs Python's tokenizers; run `python -m onnxfuse generate`");
        });

    add_command("devices", "List the devices and libraries, and how to get what is missing",
                list_devices, "  onnxfuse devices --json");
  }

  int execute(int count, char** arguments) {
    try {
      app_.parse(count, arguments);
      return command_(flags_);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kSuccess : kUsage;
    } catch (const UnsupportedError& error) {
      return report(error, kUnsupported);
    } catch (const ModelError& error) {
      return report(error, kBadModel);
    } catch (const InputError& error) {
      return report(error, kBadInput);
    } catch (const DeviceError& error) {
      return report(error, kDeviceFailure);
    } catch (const std::exception& error) {
      return report(error, kInternalFailure);
    }
  }

 private:
  static void repeatable(CLI::App& command, const std::string& name,
                         std::vector<std::string>& values, const std::string& form,
                         const std::string& help) {
    command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  }

  void add_tolerances(CLI::App& command) {
    command.add_option("--rtol", flags_.rtol, "Relative tolerance")->capture_default_str();
    command.add_option("--atol", flags_.atol, "Absolute tolerance")->capture_default_str();
  }

  CLI::App& add_command(const std::string& name, const std::string& help, Command command,
                        const std::string& examples) {
    CLI::App& added = *app_.add_subcommand(name, help);
    added.footer(fmt::format("Examples:\n{}\n\n{}", examples, kExitCodes));
    added.callback([this, command] { command_ = command; });
    added.add_flag("--json", flags_.json, "Print JSON");
    return added;
  }

  CLI::App& add_model_command(const std::string& name, const std::string& help, Command command,
                              const std::string& examples) {
    CLI::App& added = add_command(name, help, command, examples);
    added.add_option("MODEL", flags_.model, "An .onnx file")->required();
    added.add_option("-d,--device", flags_.options.device, "auto, cpu, cuda or cuda:N")
        ->capture_default_str();
    added
        .add_option("-t,--threads", flags_.options.threads,
                    "CPU threads; by default all that may be used")
        ->check(CLI::PositiveNumber);
    repeatable(added, "-i,--input", flags_.inputs, "[NAME=]FILE",
               "Inputs, from a .npy, .npz or .pb file; the rest are generated");
    repeatable(added, "-s,--shape", flags_.shapes, "NAME=SIZES",
               "A dynamic dimension (batch=8) or an input's shape (x=8x3); by default 1");
    added.add_option("--seed", flags_.seed, "For the generated inputs")->capture_default_str();
    added.add_flag("--tf32", flags_.options.tf32, "Let float32 matmuls and convolutions use TF32");
    const auto add_type = [&](const std::string& flag, std::optional<DType>& option, DType first,
                              DType second, const std::string& help) {
      const auto set = [&option, first, second](const std::string& name) {
        option = name == name_of(first) ? first : second;
      };
      added.add_option_function<std::string>(flag, set, help)
          ->check(CLI::IsMember({std::string(name_of(first)), std::string(name_of(second))}));
    };
    add_type("--precision", flags_.options.precision, DType::Float16, DType::BFloat16,
             "Run float32 products in this type");
    add_type("--weights", flags_.options.weights, DType::Int8, DType::Int4,
             "Quantise large matrices to this type");
    added
        .add_option("--memory-limit", flags_.options.memory_limit,
                    "The most to hold on the device, as in 512MiB")
        ->transform(CLI::AsSizeValue(true));
    added
        .add_option("--skip-padding", flags_.options.skip_padding,
                    "Leave out the positions at which this input is zero")
        ->type_name("MASK");
    return added;
  }

  int report(const std::exception& error, ExitCode code) const {
    if (flags_.json) print({{"error", error.what()}, {"exit_code", code}});
    fmt::print(stderr, "onnxfuse: {}\n", error.what());
    return code;
  }

  CLI::App app_{"Runs ONNX models on CPUs and NVIDIA GPUs.", "onnxfuse"};
  Flags flags_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace onnxfuse::cli

int main(int count, char** arguments) { return onnxfuse::cli::Parser().execute(count, arguments); }
