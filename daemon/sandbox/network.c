#include "sandbox/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/fdpass.h"
#include "base/fs.h"
#include "base/install.h"
#include "base/io.h"
#include "sandbox/build.h"

int network_raise_loopback(struct build *build, struct error *err)
{
        struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
        AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        return fd < 0 ? -errno : or_errno(ioctl(fd, SIOCSIFFLAGS, &loopback));
}

const char *network_host_certificates(void)
{
        const char *const paths[] = { getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt",
                                      "/etc/pki/tls/certs/ca-bundle.crt" };
        for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
                if (paths[i] && access(paths[i], R_OK) == 0)
                        return paths[i];
        return NULL;
}

/* An operator's bundle may hold a private key too. */
static void keep_certificates(struct buffer *text)
{
        static const char last_line[] = "-----END CERTIFICATE-----";
        AUTO_BUFFER struct buffer all = TAKE_VALUE(*text, (struct buffer){ 0 });

        for (const char *start, *end = buffer_text(&all);
             (start = strstr(end, "-----BEGIN CERTIFICATE-----")) && (end = strstr(start, last_line));)
                buffer_printf(text, "%.*s%s\n", (int)(end - start), start, last_line);
}

static int share_file(int folder_fd, const char *name, const char *path, void (*edit)(struct buffer *text),
                      struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        int r = read_file_at(AT_FDCWD, path, LIMIT_CERTIFICATES_BYTES, &text);
        if (r == 0 && edit)
                edit(&text);
        if (r == 0)
                r = text.failed ? -ENOMEM : replace_file_at(folder_fd, name, text.data, text.size, 0444);
        return r < 0 ? error_errno(err, r, "copy %s for the sandboxes", path) : 0;
}

int network_furnish(int root_fd, struct error *err)
{
        static const char *const shipped[] = { INSTALL_DATA "/network/apt.conf",
                                               INSTALL_DATA "/network/node-fetch.cjs" };
        const char *certificates = network_host_certificates();
        char path[PATH_MAX];

        AUTO_CLOSE int folder_fd = open_folder_at(root_fd, &NETWORK_FILES[1], 0755);
        if (folder_fd < 0)
                return error_errno(err, folder_fd, "make the sandboxes' " NETWORK_FILES);
        for (size_t i = 0; i < ARRAY_SIZE(shipped); i++)
                if (install_path(path, shipped[i], err) < 0 ||
                    share_file(folder_fd, basename(path), path, NULL, err) < 0)
                        return -EINVAL;
        return certificates
                       ? share_file(folder_fd, basename(NETWORK_CERTIFICATES), certificates, keep_certificates, err)
                       : 0;
}

/* A pid can pass to another process at any time, but only this sandbox's user namespace was made by `first_id`. */
static int open_namespace_of(long pid, uid_t first_id)
{
        char path[48];
        uid_t maker;

        FORMAT(path, "/proc/%ld/ns/net", pid);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        AUTO_CLOSE int user_fd = fd < 0 ? -1 : ioctl(fd, NS_GET_USERNS);
        if (user_fd < 0 || ioctl(user_fd, NS_GET_OWNER_UID, &maker) < 0)
                return -errno;
        return maker == first_id && first_id != 0 ? TAKE_FD(fd) : -ESRCH;
}

int network_open_namespace(const struct cgroup *cgroup, uid_t first_id)
{
        char pids[4 * KIB] = "";
        AUTO_CLOSE int list_fd = cgroup_open(cgroup, CGROUP_UNIFIED, "cgroup.procs", O_RDONLY);
        if (list_fd < 0 || read(list_fd, pids, sizeof(pids) - 1) < 0)
                return list_fd < 0 ? list_fd : -errno;

        int r = -ESRCH;
        char *rest = pids;
        for (long pid; r < 0 && (pid = strtol(rest, &rest, 10)) > 0;)
                r = open_namespace_of(pid, first_id);
        return r;
}

static int socket_in(int namespace_fd, int family, int type)
{
        AUTO_CLOSE int home_fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
        if (home_fd < 0 || setns(namespace_fd, CLONE_NEWNET) < 0)
                return -errno;
        int fd = or_errno(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (setns(home_fd, CLONE_NEWNET) < 0)
                abort();
        return fd;
}

/* SO_REUSEPORT, which only the same user can share, lets it bind beside the socket of a process that is still dying. */
int network_listen(int namespace_fd, int type, const char *address, uint16_t port)
{
        struct sockaddr_in place = { AF_INET, htons(port), { inet_addr(address) } };
        AUTO_CLOSE int fd = socket_in(namespace_fd, AF_INET, type);
        if (fd < 0)
                return fd;
        if (setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)) < 0 ||
            bind(fd, &place, sizeof(place)) < 0 || (type == SOCK_STREAM && listen(fd, LIMIT_PROXY_BACKLOG) < 0))
                return -errno;
        return TAKE_FD(fd);
}

int network_listen_abstract(int namespace_fd, const char *name)
{
        struct sockaddr_un place;
        AUTO_CLOSE int fd = socket_in(namespace_fd, AF_UNIX, SOCK_STREAM);
        if (fd < 0)
                return fd;
        if (bind(fd, &place, abstract_address(&place, name)) < 0 || listen(fd, LIMIT_CHANNEL_BACKLOG) < 0)
                return -errno;
        return TAKE_FD(fd);
}
