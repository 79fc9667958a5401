// Preloaded into Open MPI's ranks, so that each write finds its socket full seven times, as it may on
// a loaded machine. The library then queues the bytes, and sends them only when it is called again.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/uio.h>

ssize_t writev(int socket, const struct iovec *parts, int count) {
    static ssize_t (*write_parts)(int, const struct iovec *, int);
    static unsigned char attempts[1024];
    if (!write_parts) write_parts = dlsym(RTLD_NEXT, "writev");
    if (socket > 2 && socket < 1024 && ++attempts[socket] % 8 != 0) {
        errno = EAGAIN;
        return -1;
    }
    return write_parts(socket, parts, count);
}
