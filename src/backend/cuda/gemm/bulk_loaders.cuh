// The loaders that need only one thread, on compute capability 9.0.
//
// Given, besides what loaders.cuh takes: `kLeftIsTransposed` and `kRightIsTransposed`.

// Takes a step in parts: the strips of a transposed operand, or the halves of the columns if they
// are two panels.
template <bool kIsLeft>
struct BulkLoader {
  static constexpr int kAhead = 1;
  static constexpr int kLines = kIsLeft ? kRows : kColumns;
  static constexpr bool kIsTransposed = kIsLeft ? kLeftIsTransposed : kRightIsTransposed;
  static constexpr int kParts = kIsTransposed ? kLines / kStripColumns : kIsLeft ? 1 : kPanels;

  const TensorMap& array;
  i32 inner, outer;
  i32 lines[kParts];

  static DEVICE u32 first_line(int part) { return part * (kLines / kParts); }

  // A matrix that all batches share is there only once.
  DEVICE BulkLoader(const TensorMap& array, const ProductSizes& sizes, const Task& task)
      : array(array),
        inner((kIsLeft ? sizes.left : sizes.right).inner == 0 ? 0 : task.inner),
        outer((kIsLeft ? sizes.left : sizes.right).outer == 0 ? 0 : task.outer) {
    EACH(part, kParts) {
      lines[part] =
          kIsLeft ? task.row + first_line(part) : task.source_column(sizes, first_line(part));
    }
  }

  DEVICE Corner corner(int step, int part) const {
    const i32 depth = step * (kStepBytes / sizeof(Left));
    return {kIsTransposed ? lines[part] : depth, kIsTransposed ? depth : lines[part], inner, outer};
  }

  DEVICE void prefetch(int step) const {
    EACH(part, kParts) prefetch_in_bulk(array, corner(step, part));
  }

  DEVICE void load(StepTile<kLines>& tile, const ProductSizes&, int step, Barrier& filled) const {
    EACH(part, kParts) {
      copy_in_bulk(tile.words[first_line(part)], array, corner(step, part), filled);
    }
  }
};

// For an image of two axes, in which each tap is a whole number of steps.
struct BulkWindowLoader {
  const TensorMap& image;
  Corner corner;
  u32 word, across, down;  // Of the next step.

  DEVICE BulkWindowLoader(const TensorMap& image, const ProductSizes& sizes, const Task& task)
      : image(image) {
    const WindowAxis &y = sizes.axes[0], &x = sizes.axes[1];
    const u32 row = Min(task.row, sizes.rows - 1), line = row / x.positions;
    corner = {i32(task.inner * sizes.left.inner / sizeof(Left)),
              i32(row % x.positions * x.stride - x.before),
              i32(line % y.positions * y.stride - y.before), i32(line / y.positions)};
    const u32 first_word = task.first_step * kStepWords, tap = first_word / sizes.tap_words;
    word = first_word % sizes.tap_words;
    across = tap % x.taps;
    down = tap / x.taps;
  }

  DEVICE void load(StepTile<kRows>& tile, const ProductSizes& sizes, int, Barrier& filled) {
    Corner at = corner;
    at.column += word * (16 / sizeof(Left));
    copy_windows(&tile, image, at, across * sizes.axes[1].dilation, down * sizes.axes[0].dilation,
                 filled);
    word += kStepWords;
    if (word == sizes.tap_words) word = 0, ++across;
    if (across == sizes.axes[1].taps) across = 0, ++down;
  }
};
