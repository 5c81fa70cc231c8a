/* The loops that c_speed.py times, so that Python is not part of a model's time. */
#ifdef RUN
#include "model.h"

void repeat(long count, void **p) {
    while (count--) RUN;
}
#else
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "platform.h"
#define LANES BASELINE_LANES
#define INSTRUCTIONS
#include "vector.h"

enum { CHAINS = 12 };
const int multiply_adds = CHAINS * LANES;

/* Nothing but independent multiply-adds, on the widest vectors that the processor has. */
void repeat(long count, float **p) {
    vec sum[CHAINS], a = v_load(p[0]);
    UNROLL for (int i = 0; i < CHAINS; i++) sum[i] = v_load(p[0] + i * LANES);
    for (; count > 0; count--) {
        UNROLL for (int i = 0; i < CHAINS; i++) sum[i] = v_fma(a, a, sum[i]);
    }
    UNROLL for (int i = 0; i < CHAINS; i++) v_store(p[0] + i * LANES, sum[i]);
}
#endif
