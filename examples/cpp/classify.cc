// Runs the demo model on a few tokens: classify examples/demo/model.onnx

#include <onnxfuse/onnxfuse.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: classify MODEL\n";
    return 2;
  }
  try {
    const onnxfuse::Session session(arguments[1]);
    const auto tokens = onnxfuse::Tensor::from<int64_t>({3, 14, 15, 92}, {1, 4});
    const onnxfuse::Tensor probabilities = session.run({{"tokens", tokens}})[0];
    for (const float probability : probabilities.values<float>()) std::cout << probability << '\n';
  } catch (const onnxfuse::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
