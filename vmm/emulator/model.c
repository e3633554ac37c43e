#include "vmm/emulator/model.h"

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

static const struct model models[] = {
    {
        .platform = "amd64",
        .qemu = "qemu-system-x86_64",
        .qemu_package = "qemu-system-x86",
        .machine = "q35,sata=off,smbus=off,i8042=off",
        /*
         * The "fast" string instructions are emulated a byte at a time. XSAVE, and all that needs
         * it, is off because QEMU 7.2 does not tell KVM when a guest executes XSETBV.
         */
        .processor = "max,erms=off,fsrm=off,xsave=off,xsaveopt=off,xgetbv1=off,avx=off,avx2=off,"
                     "fma=off,f16c=off,vaes=off,mpx=off,pku=off",
        /* With more, the guests of its KVM hang and panic. */
        .processor_count = "1",
        /* The timer checks misjudge a CPU that is short of time. */
        .kernel_options = "console=ttyS0 no_timer_check tsc=reliable",
    },
    {
        .platform = "arm64",
        .qemu = "qemu-system-aarch64",
        .qemu_package = "qemu-system-arm",
        .machine = "virt,virtualization=on,gic-version=3",
        /* The core of Graviton2 and Ampere Altra. Each has a thread, so they run in parallel. */
        .processor = "neoverse-n1",
        .processor_count = "2",
        .kernel_options = "console=ttyAMA0 cryptomgr.notests",
    },
};

const struct model *model_find(const char *platform)
{
    for (size_t index = 0; index < ARRAY_LENGTH(models); index++) {
        if (text_equal(models[index].platform, platform))
            return &models[index];
    }
    return NULL;
}
