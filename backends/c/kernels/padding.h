KERNEL void copy_floats(float *y, const float *x, int count) {
    for (int i = 0; i < count; i += LANES) v_store_n(y + i, v_load_n(x + i, lanes_at(i, count)), lanes_at(i, count));
}

KERNEL void zero_floats(float *y, int count) {
    for (int i = 0; i < count; i += LANES) v_store_n(y + i, v_splat(0), lanes_at(i, count));
}

/* Copies what `rows` rows of the output read, from row `first` on, with zeros for the padding. */
KERNEL void pad_rows(const Window s, int first, int rows, float *y, const float *x) {
    const int height = (rows - 1) * s.stride_down + (s.taps_down - 1) * s.dilation_down + 1;
    const int width = (s.out_width - 1) * s.stride_across + (s.taps_across - 1) * s.dilation_across + 1;
    const int left = LESSER(s.left, width), inside = LESSER(s.width, width - left);
    for (int i = 0; i < height; i++, y += width * s.channels) {
        const int row = first * s.stride_down - s.top + i;
        if (row < 0 || row >= s.height) {
            zero_floats(y, width * s.channels);
            continue;
        }
        zero_floats(y, left * s.channels);
        copy_floats(y + left * s.channels, x + row * s.width * s.channels, inside * s.channels);
        zero_floats(y + (left + inside) * s.channels, (width - left - inside) * s.channels);
    }
}
