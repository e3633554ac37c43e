/*
 * Fills the sixteen AVX registers from stdin, prints its process identifier on stderr, and spins.
 * At SIGUSR1 it writes the registers to stdout.
 *
 * A task that sleeps has its registers in the guest's memory, where any snapshot finds them. This
 * one keeps a vCPU busy, so they survive only if the monitor saves and restores the vCPU's own.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define EACH_REGISTER(line) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" line "\n.endr\n"

static volatile sig_atomic_t is_asked;

static void note_signal(int number)
{
    is_asked = number;
}

int main(void)
{
    static unsigned char given[16][32], found[16][32];
    cpu_set_t second = {0};
    CPU_SET(1, &second);
    if (fread(given, sizeof given, 1, stdin) != 1 ||
        sched_setaffinity(0, sizeof second, &second) < 0 || signal(SIGUSR1, note_signal) == SIG_ERR)
        return 1;
    fprintf(stderr, "%d\n", getpid());
    /* clang-format off */
    __asm__ volatile(EACH_REGISTER("vmovdqu \\n * 32(%[given]), %%ymm\\n")
                     "1: cmpl $0, %[is_asked]\n"
                     "je 1b\n"
                     EACH_REGISTER("vmovdqu %%ymm\\n, \\n * 32(%[found])")
                     :
                     : [given] "r"(given), [found] "r"(found), [is_asked] "m"(is_asked)
                     : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    /* clang-format on */
    return fwrite(found, sizeof found, 1, stdout) == 1 ? 0 : 1;
}
