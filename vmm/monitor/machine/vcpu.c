/*
 * The vCPUs' threads. To stop one, set its immediate_exit and then signal it: wherever it is,
 * its next KVM_RUN completes any device access in progress and returns EINTR. Only then is its
 * state whole enough to save.
 */
#include "vmm/monitor/machine/architecture.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define KICK_SIGNAL SIGUSR1

bool vcpu_create(struct machine *machine, uint32_t index, struct error *error)
{
    struct vcpu *vcpu = &machine->vcpus[index];
    vcpu->machine = machine;
    vcpu->fd = ioctl(machine->vm_fd, KVM_CREATE_VCPU, (unsigned long)index);
    int size = ioctl(machine->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0);
    if (vcpu->fd < 0 || size < 0)
        return failure_errno(error, "KVM cannot create vCPU %u", index);
    vcpu->run = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
    return vcpu->run != MAP_FAILED || failure_errno(error, "cannot map vCPU %u", index);
}

static void access_device(struct machine *machine, bool port_space, uint64_t address, void *data,
                          uint32_t size, bool write)
{
    for (size_t index = 0; index < machine->slot_count; index++) {
        const struct placement *placement = &machine->placements[index];
        const struct machine_slot *slot = &machine->slots[index];
        if (placement->port_space == port_space && address - placement->address < placement->size) {
            slot->access(slot->context, address - placement->address, data, size, write);
            return;
        }
    }
    if (!architecture_access(machine, port_space, address, data, size, write) && !write)
        memset(data, 0xff, size); /* an empty bus */
}

static void access_ports(struct vcpu *vcpu)
{
    const struct kvm_run *run = vcpu->run;
    uint8_t *data = (uint8_t *)vcpu->run + run->io.data_offset;
    for (size_t index = 0; index < run->io.count; index++)
        access_device(vcpu->machine, true, run->io.port, data + index * run->io.size, run->io.size,
                      run->io.direction == KVM_EXIT_IO_OUT);
}

static bool powered_off(const struct kvm_run *run)
{
    return run->exit_reason == KVM_EXIT_SYSTEM_EVENT &&
           run->system_event.type == KVM_SYSTEM_EVENT_SHUTDOWN;
}

/* True if the vCPU was kicked; false if it can never run again. */
static bool run_until_kicked(struct vcpu *vcpu)
{
    struct machine *machine = vcpu->machine;
    struct kvm_run *run = vcpu->run;
    struct error error;
    for (;;) {
        if (ioctl(vcpu->fd, KVM_RUN, 0) < 0) {
            if (errno == EINTR)
                return true;
            if (errno == EAGAIN)
                continue; /* a secondary vCPU was woken, but not yet started */
            error_set_errno(&error, "KVM cannot run the guest");
            break;
        }
        if (run->exit_reason == KVM_EXIT_MMIO) {
            access_device(machine, false, run->mmio.phys_addr, run->mmio.data, run->mmio.len,
                          run->mmio.is_write);
        } else if (run->exit_reason == KVM_EXIT_IO) {
            access_ports(vcpu);
        } else if (run->exit_reason == KVM_EXIT_SHUTDOWN ||
                   run->exit_reason == KVM_EXIT_SYSTEM_EVENT) {
            machine->config.stopped(machine->config.context,
                                    powered_off(run) ? "the guest shut itself down" : NULL);
            return false;
        } else {
            error_set(&error, "KVM stopped the guest with exit reason %u (detail %#x)",
                      run->exit_reason, run->internal.suberror);
            break;
        }
    }
    machine->config.stopped(machine->config.context, error.message);
    return false;
}

static void *run_thread(void *context)
{
    struct vcpu *vcpu = context;
    struct machine *machine = vcpu->machine;
    pthread_mutex_lock(&machine->lock);
    for (bool alive = true; alive;) {
        while (!machine->should_run)
            pthread_cond_wait(&machine->changed, &machine->lock);
        machine->running_count++;
        __atomic_store_n(&vcpu->run->immediate_exit, 0, __ATOMIC_SEQ_CST);
        pthread_mutex_unlock(&machine->lock);
        alive = run_until_kicked(vcpu);
        pthread_mutex_lock(&machine->lock);
        machine->running_count--;
        pthread_cond_broadcast(&machine->changed);
    }
    /* Stays, so that its identifier remains safe to signal. */
    for (;;)
        pthread_cond_wait(&machine->changed, &machine->lock);
    return NULL;
}

static void ignore_kick(int signal_number)
{
    (void)signal_number;
}

bool machine_resume(struct machine *machine, struct error *error)
{
    pthread_mutex_lock(&machine->lock);
    machine->should_run = true;
    pthread_cond_broadcast(&machine->changed);
    pthread_mutex_unlock(&machine->lock);

    if (machine->thread_count == 0)
        sigaction(KICK_SIGNAL, &(struct sigaction){.sa_handler = ignore_kick}, NULL);
    for (; machine->thread_count < machine->config.vcpu_count; machine->thread_count++) {
        struct vcpu *vcpu = &machine->vcpus[machine->thread_count];
        errno = pthread_create(&vcpu->thread, NULL, run_thread, vcpu);
        if (errno != 0)
            return failure_errno(error, "cannot start a vCPU's thread");
    }
    return true;
}

void machine_pause(struct machine *machine)
{
    pthread_mutex_lock(&machine->lock);
    machine->should_run = false;
    for (uint32_t index = 0; index < machine->thread_count; index++) {
        __atomic_store_n(&machine->vcpus[index].run->immediate_exit, 1, __ATOMIC_SEQ_CST);
        pthread_kill(machine->vcpus[index].thread, KICK_SIGNAL);
    }
    while (machine->running_count > 0)
        pthread_cond_wait(&machine->changed, &machine->lock);
    pthread_mutex_unlock(&machine->lock);
}
