/* A convolution of each channel by itself. The weights are a row of biases and a row for each tap,
 * each padded to a multiple of 16 channels. */

/* One vector of channels, for the `cells` cells along a row whose first input is column `start`. */
KERNEL void depthwise_tile(const Window s, const Epilogue e, const int cells, int lanes, int held, int top, int start,
                           float *y, const float *x, const float *w, const float *residual) {
    static const float zeros[16] = {0};
    const int pitch = PARTS(s.channels, 16) * 16, last_start = (s.out_width - cells) * s.stride_across - s.left;
    const int across = s.taps_across <= 7 ? s.taps_across : 1; /* how many taps to unroll */
    vec sum[8];
    UNROLL for (int i = 0; i < cells; i++) sum[i] = v_load(w);
    for (int down = 0; down < s.taps_down; down++) {
        const int row = top + down * s.dilation_down;
        if (row < 0 || row >= s.height) continue;
        const int at = ((held == s.height ? row : row % held) * s.width + start) * s.channels;
        for (int first = 0; first < s.taps_across; first += across)
            UNROLL for (int tap = 0; tap < across; tap++) {
                const vec weight = v_load(w + (1 + down * s.taps_across + first + tap) * pitch);
                UNROLL for (int i = 0; i < cells; i++) {
                    /* Most columns are inside the image in every tile, so their test costs nothing. */
                    const int j = i * s.stride_across + (first + tap) * s.dilation_across;
                    const int is_padding = (s.left && j < s.left && start + j < 0) ||
                                           (last_start + j >= s.width && start + j >= s.width);
                    sum[i] = v_fma(v_load_n(is_padding ? zeros : x + (at + j * s.channels), lanes), weight, sum[i]);
                }
            }
    }
    UNROLL for (int i = 0; i < cells; i++)
        finish(e, sum[i], v_splat(e.low), v_splat(e.high), y + i * s.channels, residual + i * s.channels, lanes);
}

/* The tiles of a few rows, one below the other, so that each finds most of its inputs in the cache. */
KERNEL void depthwise_column(const Window s, const Epilogue e, const int cells, int lanes, int held, int first,
                             int last, int cell, float *y, const float *x, const float *w, const float *residual) {
    DO_NOT_UNROLL for (int row = first; row < last; row++) {
        const int to = (row * s.out_width + cell) * s.channels;
        depthwise_tile(s, e, cells, lanes, held, row * s.stride_down - s.top, cell * s.stride_across - s.left, y + to,
                       x, w, residual + to);
    }
}

/* The output's rows from `first` to `last`. `x` is a ring that holds `held` rows, or else all of them. */
KERNEL void depthwise(const Window s, const Epilogue e, int first, int last, int held, float *y, const float *x,
                      const float *w, const float *residual) {
    const int tiles = PARTS(s.out_width, LANES == 16 ? 8 : LANES == 8 ? 7 : IS_FALLBACK ? 2 : 4);
    const int cells = PARTS(s.out_width, tiles), whole = s.channels / LANES * LANES, band = 3;
    for (int row = first; row < last; row += band)
        for (int tile = 0; tile < tiles; tile++) {
            const int cell = LESSER(tile * cells, s.out_width - cells), end = LESSER(row + band, last);
            for (int c = 0; c < whole; c += LANES)
                depthwise_column(s, e, cells, LANES, held, row, end, cell, y + c, x + c, w + c, residual + c);
            if (whole < s.channels)
                depthwise_column(s, e, cells, s.channels - whole, held, row, end, cell, y + whole, x + whole,
                                 w + whole, residual + whole);
        }
}
