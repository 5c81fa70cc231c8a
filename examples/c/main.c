/* Reads a handwritten digit with the model that kcc compiled from examples/digits.h5. */
#include <stdio.h>

#include "model.h"

/* An image of 8 by 8 pixels, row by row. The model takes 0 for paper and 1 for ink. */
static const char drawing[] = "  ####  "
                              " ##  ## "
                              "     ## "
                              "   ###  "
                              "    ### "
                              "     ## "
                              " ##  ## "
                              "  ####  ";

static _Alignas(16) unsigned char arena[MODEL_ARENA_BYTES];

int main(void) {
    float image[MODEL_IN0_COUNT], scores[MODEL_OUT0_COUNT];
    for (int i = 0; i < MODEL_IN0_COUNT; i++) image[i] = drawing[i] == '#';

    model_run(image, scores, arena);

    int best = 0;
    for (int digit = 1; digit < MODEL_OUT0_COUNT; digit++)
        if (scores[digit] > scores[best]) best = digit;
    printf("It is a %d, with a probability of %.2f.\n", best, scores[best]);
    return 0;
}
