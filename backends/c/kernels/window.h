/* A window that slides over one image of `height * width * channels` floats. */
typedef struct {
    int height, width, channels;
    int out_height, out_width;
    int taps_down, taps_across;
    int stride_down, stride_across;
    int dilation_down, dilation_across;
    int top, left; /* the padding */
} Window;
