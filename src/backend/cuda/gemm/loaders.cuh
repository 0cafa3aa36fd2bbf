// Tasks, and the ways in which the threads of a block bring a step of an operand to shared memory.
//
// Given: `kRows` and `kColumns`, of a tile; `kPanels`; and `kWindowAxes`, which is 0 for a matmul.

constexpr int kLoaders = 128;
constexpr int kStepWords = kStepBytes / 16;
constexpr int kPanelColumns = kColumns / kPanels;

struct Task {
  u32 tile;
  u32 split;
  i32 matrix, outer, inner;
  i32 row;
  i32 column;
  i32 first_step, end_step;

  DEVICE Task(const ProductSizes& sizes, u32 number) {
    tile = number / sizes.splits;
    split = number - tile * sizes.splits;
    matrix = tile / sizes.matrix_tiles;
    outer = u32(matrix) / sizes.inner_matrices;
    inner = matrix - outer * sizes.inner_matrices;
    const u32 within = tile - matrix * sizes.matrix_tiles, swath = within / sizes.swath_tiles;
    const u32 place = within - swath * sizes.swath_tiles;
    const bool is_whole = swath < sizes.whole_swaths;
    const u32 across = is_whole ? place / kSwathTiles : place / sizes.last_swath_height;
    const u32 down = place - across * (is_whole ? kSwathTiles : sizes.last_swath_height.value);
    row = (swath * kSwathTiles + down) * kRows;
    column = across * kPanelColumns;
    first_step = split * sizes.split_steps;
    end_step = Min(first_step + sizes.split_steps, sizes.steps);
  }

  // Of the right operand, for a column of the tile.
  DEVICE i32 source_column(const ProductSizes& sizes, int own) const {
    return column + own % kPanelColumns + own / kPanelColumns * sizes.columns;
  }
};

// One step of some rows or columns. Each line's words are shuffled by its place among eight, which
// spreads a word of all eight over the banks.
template <int kLines>
struct alignas(1024) StepTile {
  Word<16> words[kLines][kStepWords];

  DEVICE Word<16>& at(u32 line, u32 word) { return words[line][word ^ line % 8]; }
};

struct Stage {
  StepTile<kRows> left;
  StepTile<kColumns> right;
};

struct Source {
  const u8* data;
  const u8* extra;  // A word to pad an image with, or the parameters of quantised weights.
};

// A loader is made for a task, and then given its steps in order. `slot` counts them modulo
// `kAhead`, and is known when compiling. A thread has one word of every 16th line.
struct ThreadLoader {
  static constexpr int kAhead = 1;
  static constexpr int kLineStep = kLoaders / kStepWords;

  static DEVICE u32 word() { return threadIdx.x % kStepWords; }
  static DEVICE u32 line() { return threadIdx.x % kLoaders / kStepWords; }
};

template <bool kIsLeft>
struct LineLoader : ThreadLoader {
  static constexpr int kLines = kIsLeft ? kRows : kColumns;

  const u8* lines[kLines / kLineStep];

  DEVICE LineLoader(Source source, const ProductSizes& sizes, const Task& task) {
    const MatrixStrides& strides = kIsLeft ? sizes.left : sizes.right;
    const u8* matrix = source.data + task.outer * strides.outer + task.inner * strides.inner;
    EACH(i, kLines / kLineStep) {
      const int own = line() + i * kLineStep;
      const i32 number = kIsLeft ? Min(task.row + own, sizes.rows - 1)
                                 : Min(task.source_column(sizes, own), kPanels * sizes.columns - 1);
      lines[i] = matrix + number * strides.line;
    }
  }

  DEVICE void load(StepTile<kLines>& tile, const ProductSizes& sizes, int step, int) const {
    const i32 start = step * kStepBytes + word() * 16;
    const i32 bytes = Min(Max(sizes.depth_bytes - start, 0), 16);
    Word<16>* to = &tile.at(line(), word());
    EACH(i, kLines / kLineStep) fetch_word(to + i * kLoaders, lines[i] + start, bytes);
  }
};

// Each row is the window of one pixel of a convolution's result.
struct WindowLoader : ThreadLoader {
  static constexpr int kOwnRows = kRows / kLineStep;
  static constexpr int kAxes = kWindowAxes > 0 ? kWindowAxes : 1;

  Source source;
  i32 pixels[kOwnRows];  // Of each window's first tap, which may lie outside the image.
  i32 corners[kOwnRows][kAxes];

  DEVICE WindowLoader(Source image, const ProductSizes& sizes, const Task& task)
      : source{image.data + task.inner * sizes.left.inner, image.extra} {
    EACH(i, kOwnRows) {
      u32 rest = Min<i32>(task.row + line() + i * kLineStep, sizes.rows - 1);
      EACH(back, kAxes) {
        const WindowAxis& axis = sizes.axes[kAxes - 1 - back];
        corners[i][kAxes - 1 - back] = rest % axis.positions * axis.stride - axis.before;
        rest = rest / axis.positions;
      }
      EACH(axis, kAxes) rest = rest * sizes.axes[axis].size + corners[i][axis];
      pixels[i] = rest;
    }
  }

  DEVICE void load(StepTile<kRows>& tile, const ProductSizes& sizes, int step, int) const {
    const u32 number = step * kStepWords + word();
    u32 tap = number / sizes.tap_words, reach[kAxes], shift = 0;
    const u8* channels = source.data + (number - tap * sizes.tap_words) * 16;
    EACH(back, kAxes) {
      const WindowAxis& axis = sizes.axes[kAxes - 1 - back];
      reach[kAxes - 1 - back] = (back + 1 < kAxes ? tap % axis.taps : tap) * axis.dilation;
      tap = tap / axis.taps;
    }
    EACH(axis, kAxes) shift = shift * sizes.axes[axis].size + reach[axis];
    Word<16>* to = &tile.at(line(), word());
    EACH(i, kOwnRows) {
      bool is_inside = number * 16 < sizes.depth_bytes;
      EACH(axis, kAxes) is_inside &= corners[i][axis] + reach[axis] < u32(sizes.axes[axis].size);
      const u8* from = channels + u64{pixels[i] + shift} * u32(sizes.left.line);
      if (kSame<Left, u8> && source.extra != nullptr) {
        fetch_word<true>(to + i * kLoaders, is_inside ? from : source.extra, 16);
      } else {
        fetch_word<true>(to + i * kLoaders, from, is_inside ? 16 : 0);
      }
    }
  }
};

// Expands quantised weights. Each warp has every fourth strip, and keeps `kSteps` in flight.
template <int kSteps>
struct CodeLoader {
  static constexpr int kAhead = kSteps;
  static constexpr int kOwnStrips = (kColumns / kStripWidth + 3) / (kLoaders / 32);

  CodedStrip strips[kOwnStrips];
  CodedPacket packets[kAhead][kOwnStrips];
  i32 last_step;

  static DEVICE u32 first_line(int strip) {
    return (threadIdx.x % kLoaders / 32 + strip * (kLoaders / 32)) * kStripWidth;
  }

  DEVICE CodeLoader(Source source, const ProductSizes& sizes, const Task& task)
      : last_step(task.end_step - 1) {
    EACH(i, kOwnStrips) {
      strips[i] = {source.data, source.extra, sizes,
                   u32(Min(task.source_column(sizes, first_line(i)), kPanels * sizes.columns - 1))};
    }
    EACH(slot, kAhead) fetch(task.first_step + slot, slot);
  }

  DEVICE void fetch(int step, int slot) {
    EACH(i, kOwnStrips) packets[slot][i] = strips[i].fetch(Min(step, last_step));
  }

  DEVICE void load(StepTile<kColumns>& tile, const ProductSizes&, int step, int slot) {
    const u32 lane = threadIdx.x % 32;
    // Odd lines take their halves in the other order, or two lines would store to the same banks.
    const bool is_odd = lane / 4 % 2;
    EACH(i, kOwnStrips) {
      CodedPacket packet = packets[slot][i];
      packet.swap_halves_if(is_odd);
      EACH(side, 2) EACH(half, 2) {
        tile.at(first_line(i) + 8 * side + lane / 4, 4 * (half ^ is_odd) + lane % 4) =
            packet.weights(side, half);
      }
    }
    fetch(step + kAhead, slot);
  }
};
