/* The MAXIMUM of each window, or its mean for SUM. Padding counts in a mean only if `counts_pads`. */
KERNEL void pool(const Window s, int how, int counts_pads, float *y, const float *x) {
    const int is_padded = s.top || s.left || (s.out_height - 1) * s.stride_down + s.taps_down > s.height ||
                          (s.out_width - 1) * s.stride_across + s.taps_across > s.width;
    for (int row = 0; row < s.out_height; row++)
        for (int cell = 0; cell < s.out_width; cell++, y += s.channels) {
            const int top = row * s.stride_down - s.top, left = cell * s.stride_across - s.left;
            const int first_row = GREATER(top, 0), first_column = GREATER(left, 0);
            const int rows = is_padded ? LESSER(top + s.taps_down, s.height) - first_row : s.taps_down;
            const int columns = is_padded ? LESSER(left + s.taps_across, s.width) - first_column : s.taps_across;
            const int count = counts_pads ? s.taps_down * s.taps_across : GREATER(rows, 0) * GREATER(columns, 0);
            for (int c = 0; c < s.channels; c += LANES) {
                const int lanes = lanes_at(c, s.channels);
                vec total = v_splat(neutral(how));
                for (int i = 0; i < rows && columns > 0; i++) {
                    const float *in = x + ((first_row + i) * s.width + first_column) * s.channels + c;
                    vec line = v_load_n(in, lanes);
                    for (int j = 1; j < columns; j++) line = v_combine(how, line, v_load_n(in + j * s.channels, lanes));
                    total = v_combine(how, total, line);
                }
                v_store_n(y + c, how == SUM ? total / (float)count : total, lanes);
            }
        }
}
