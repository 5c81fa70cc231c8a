/* Packed weights, which are the same for every processor. The output channels are cut into panels
 * of 16. A panel has a row of biases, if there are any, and then a row for each input. Under 16
 * channels, the rows are only as long as the next power of two, and zeros follow the last. */

KERNEL int panel_width(int channels) {
    return channels > 8 ? 16 : channels > 4 ? 8 : channels > 2 ? 4 : channels;
}

/* Where a channel starts, in panels of so many rows. */
KERNEL int panel_offset(int channel, int rows) { return channel / 16 * 16 * rows + channel % 16; }
