/*
 * Fills the vector registers from stdin, prints its process identifier on stderr, and spins. At
 * SIGUSR1 it writes the registers to stdout. It uses AVX-512's if stdin has enough for them.
 *
 * A task that sleeps has its registers in the guest's memory, where any snapshot finds them. This
 * one keeps a vCPU busy, so they survive only if the monitor saves and restores the vCPU's own.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define HIGH "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

/* Nothing else here keeps a value in a vector register, so they need not be named as clobbered. */
#define HOLD(numbers, move, name, size)                                                            \
    __asm__ volatile(".irp n," numbers "\n" move " \\n * " size "(%0), %%" name "\\n\n.endr\n"     \
                     "1: cmpl $0, %2\n"                                                            \
                     "je 1b\n"                                                                     \
                     ".irp n," numbers "\n" move " %%" name "\\n, \\n * " size "(%1)\n.endr"       \
                     :                                                                             \
                     : "r"(given), "r"(found), "m"(is_asked)                                       \
                     : "memory", "cc")

static unsigned char given[32 * 64], found[sizeof given];
static volatile sig_atomic_t is_asked;

static void note_signal(int number)
{
    is_asked = number;
}

int main(void)
{
    size_t size = fread(given, 1, sizeof given, stdin);
    cpu_set_t second = {0};
    CPU_SET(1, &second);
    if (sched_setaffinity(0, sizeof second, &second) < 0 ||
        signal(SIGUSR1, note_signal) == SIG_ERR) {
        perror("vectors");
        return 1;
    }
    fprintf(stderr, "%d\n", getpid());
    if (size == sizeof given)
        HOLD(LOW "," HIGH, "vmovdqu64", "zmm", "64");
    else
        HOLD(LOW, "vmovdqu", "ymm", "32");
    return fwrite(found, 1, size, stdout) == size ? 0 : 1;
}
