// Which tiles of keys a block of queries visits.
//
// Given: the `Programs` and their flags; `kTileKeys`, the keys in a tile; and `kCellRows`, the most
// rows of cells that a block of queries touches.

struct QueryBlock {
  i32 batch;
  i32 first_head;
  i32 heads;
  i32 first_query;
  i32 last_query;
};

struct Visit {
  i32 first;  // Negative when there are no more.
  i32 is_masked;
};

// Goes from the last tile to the first, so that only the first visit can be to a ragged one. A
// whole warp calls it, and each lane looks at the marks of one tile.
class KeyTiles {
 public:
  DEVICE KeyTiles(const QueryBlock& block, int begin, int end)
      : block_(block), begin_(begin), end_(end) {
    top_ = (begin < end ? (end - 1) / kTileKeys * kTileKeys : -1) + kStep;
  }

  DEVICE Visit next(const Programs& programs) {
    while (visible_ == 0) {
      if ((top_ -= kStep) < begin_) return {-1, true};
      if (!kHasMarks) return {top_, false};
      const int first = top_ - static_cast<int>(threadIdx.x % 32) * kTileKeys;
      const int marks = first >= begin_ ? marks_of(programs, first) : 0;
      visible_ = __ballot_sync(~0U, marks & kVisible);
      masked_ = __ballot_sync(~0U, marks & kMasked);
    }
    const int lane = __ffs(visible_) - 1;
    visible_ &= visible_ - 1;
    return {top_ - lane * kTileKeys, static_cast<i32>(masked_ >> lane & 1)};
  }

 private:
  static constexpr int kStep = kHasMarks ? 32 * kTileKeys : kTileKeys;

  static_assert(kCellSize % kTileKeys == 0 || kTileKeys % (kCellSize / 2) == 0);

  DEVICE int marks_of(const Programs& programs, int first) const {
    const int first_row = block_.first_query / kCellSize, first_column = first / kCellSize;
    const int last_row = block_.last_query / kCellSize;
    const int last_column = (Min(first + kTileKeys, end_) - 1) / kCellSize;
    int marks = 0;
#pragma unroll 1
    for (int head = 0; head < (kMarksVaryByHead ? block_.heads : 1); ++head) {
      // Unrolled, so that any loads are in flight together.
      EACH(row, kCellRows) EACH(column, (kTileKeys + kCellSize - 1) / kCellSize) {
        marks |=
            programs.marks(block_.batch, block_.first_head + head, Min(first_row + row, last_row),
                           Min(first_column + column, last_column));
      }
    }
    return marks;
  }

  QueryBlock block_;
  int begin_;
  int end_;
  int top_;
  u32 visible_ = 0;
  u32 masked_ = 0;
};
