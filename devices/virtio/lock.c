/* How other threads get at a device: its doorbell and its lock. */
#include <sys/eventfd.h>

#include "devices/virtio/virtio.h"

void virtio_wake(struct virtio *virtio)
{
    eventfd_write(virtio->wiring.doorbell_fd, 1);
}

void virtio_lock(struct virtio *virtio)
{
    __atomic_fetch_add(&virtio->waiting, 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&virtio->turnstile);
    pthread_mutex_lock(&virtio->lock);
    pthread_mutex_unlock(&virtio->turnstile);
    __atomic_fetch_sub(&virtio->waiting, 1, __ATOMIC_RELAXED);
}

void virtio_unlock(struct virtio *virtio)
{
    pthread_mutex_unlock(&virtio->lock);
}
