/* Calls residual.tir from C, with no Python and no allocator.
 *
 *     tirc build examples/residual.tir --threads 1 -o libresidual.a --header residual.h
 *     cc -I. examples/residual.c libresidual.a -o residual && ./residual
 */
#include <stdio.h>

#include "residual.h"

enum { BATCH = 8, WIDTH = 32 };

static float x[BATCH][WIDTH], w[RESIDUAL_w_COUNT], y[BATCH][WIDTH];
static unsigned char arena[RESIDUAL_ARENA_BYTES]; /* for a batch of up to 64, the program's bound */

int main(void)
{
    for (int i = 0; i < WIDTH; i++) {
        w[i * WIDTH + i] = 2;
        x[0][i] = (float)(i - 1);
    }
    int status = residual_run(x[0], w, y[0], BATCH, arena, sizeof arena);
    if (status != RESIDUAL_OK) {
        fprintf(stderr, "%s\n", residual_message(status));
        return 1;
    }
    printf("%g %g %g %g\n", y[0][0], y[0][1], y[0][2], y[0][3]);
    return 0;
}
