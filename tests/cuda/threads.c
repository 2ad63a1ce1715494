// A GPU's threads on a CPU, for the LLVM IR that tests/cuda/emulator.py has retargeted. Each thread is a
// coroutine that runs until it must wait for its block or its warp.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, WARP = 32, STACK = 512 << 10, MAX_COPIES = 256 };
enum { FINE, MISALIGNED, STUCK };

typedef struct { int arrived, alive, round; } Meeting;
typedef struct { void *to; const void *from; int size, length; } Copy;
typedef struct { ucontext_t context; int done, copies; Copy copy[MAX_COPIES]; } Thread;

static Thread threads[MAX_THREADS];
static char *stacks;
static ucontext_t scheduler;
static Meeting block_meeting, warp_meetings[MAX_THREADS / WARP];
static int me, fault, progress, block_size[3], block_index[3];
static void (*kernel)(void **);
static void **params;

static void meet(Meeting *meeting) {
    int round = meeting->round;
    meeting->arrived++, progress++;
    while (meeting->round == round) {
        if (meeting->arrived == meeting->alive)
            meeting->arrived = 0, meeting->round++, progress++;
        else
            swapcontext(&threads[me].context, &scheduler);
    }
}

static void meet_warp(void) { meet(&warp_meetings[me / WARP]); }

static void run_thread(void) {
    kernel(params);
    threads[me].done = 1, block_meeting.alive--, warp_meetings[me / WARP].alive--, progress++;
}

static void run_block(int count, int backwards) {
    block_meeting = (Meeting){0, count, 0};
    memset(warp_meetings, 0, sizeof warp_meetings);
    for (int at = 0; at < count; at++) {
        Thread *thread = &threads[at];
        getcontext(&thread->context);
        thread->context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)at * STACK, .ss_size = STACK};
        thread->context.uc_link = &scheduler;
        makecontext(&thread->context, run_thread, 0);
        thread->done = thread->copies = 0, warp_meetings[at / WARP].alive++;
    }
    while (block_meeting.alive && !fault) {
        progress = 0;
        for (int turn = 0; turn < count; turn++)
            if (!threads[me = backwards ? count - 1 - turn : turn].done)
                swapcontext(&scheduler, &threads[me].context);
        if (!progress) fault = STUCK;
    }
}

int launch(void (*entry)(void **), void **values, const int *grid, const int *block) {
    if (!stacks) stacks = malloc((size_t)MAX_THREADS * STACK);
    kernel = entry, params = values, fault = FINE;
    memcpy(block_size, block, sizeof block_size);
    for (int z = grid[2]; z--;)
        for (int y = grid[1]; y--;)
            for (int x = grid[0]; x--;) {
                block_index[0] = x, block_index[1] = y, block_index[2] = z;
                run_block(block[0] * block[1] * block[2], (x + y + z) % 2 == 0);
            }
    return fault;
}

int emu_tid_x(void) { return me % block_size[0]; }
int emu_tid_y(void) { return me / block_size[0] % block_size[1]; }
int emu_tid_z(void) { return me / block_size[0] / block_size[1]; }
int emu_ctaid_x(void) { return block_index[0]; }
int emu_ctaid_y(void) { return block_index[1]; }
int emu_ctaid_z(void) { return block_index[2]; }

void emu_barrier(int number) { meet(&block_meeting); }

void emu_aligned(const void *address, int bytes) {
    if ((uintptr_t)address % bytes) fault = MISALIGNED, swapcontext(&threads[me].context, &scheduler);
}

// shfl.sync, as the PTX manual gives it. The modes are idx, up, down and bfly.
int emu_shuffle(int mode, int mask, int value, int b, int c) {
    static int values[MAX_THREADS];
    int lane = me % WARP, segment = c >> 8 & 31, offset = b & 31;
    int first = lane & segment, last = first | (c & 31 & ~segment);
    int sources[] = {first | (offset & ~segment), lane - offset, lane + offset, lane ^ offset};
    int source = sources[mode], is_valid = mode == 1 ? source >= last : source <= last;
    int lanes = block_size[0] * block_size[1] * block_size[2] - (me - lane);
    if (mask != (lanes < WARP ? (1 << lanes) - 1 : -1)) fault = STUCK;
    values[me] = value;
    meet_warp();
    int received = values[me - lane + (is_valid ? source : lane)];
    meet_warp();
    return received;
}

// A copy lands as late as it may, and its target holds rubbish until then.
void emu_copy(void *to, const void *from, int size, int length) {
    emu_aligned(to, size), emu_aligned(from, size);
    memset(to, 0xff, size);
    threads[me].copy[threads[me].copies++] = (Copy){to, from, size, length};
}

void emu_wait_for_copies(void) {
    for (Copy *it = threads[me].copy; threads[me].copies; it++, threads[me].copies--)
        memset(it->to, 0, it->size), memcpy(it->to, it->from, it->length);
}

// Lane l holds elements 8l to 8l + 7 of a fragment, counted along the rows of the matrix.
void emu_move_tile(char *registers, char *tile, int stride, int size, int by_columns, int stores) {
    emu_aligned(tile, size == 1 ? 16 : 32), emu_aligned(tile + stride * size, 16);
    meet_warp();
    for (int at = 0; at < 8; at++) {
        int row = me % WARP / 2, column = me % 2 * 8 + at;
        char *element = tile + (by_columns ? column * stride + row : row * stride + column) * size;
        memcpy(stores ? element : registers + at * size, stores ? registers + at * size : element, size);
    }
    meet_warp();
}

// Each lane gives its eight elements of A, B and C, and gets those of the result in place of C's.
void emu_multiply(const double *a, const double *b, double *c) {
    static double lefts[MAX_THREADS * 8], rights[MAX_THREADS * 8];
    memcpy(lefts + me * 8, a, 8 * sizeof *a), memcpy(rights + me * 8, b, 8 * sizeof *b);
    meet_warp();
    int start = me / WARP * 256, row = me % WARP / 2;
    for (int at = 0; at < 8; at++)
        for (int k = 0; k < 16; k++)
            c[at] += lefts[start + row * 16 + k] * rights[start + k * 16 + me % 2 * 8 + at];
    meet_warp();
}
