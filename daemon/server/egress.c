#include "server/egress.h"

#include <arpa/nameser.h>
#include <search.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/install.h"
#include "base/log.h"
#include "sandbox/network.h"
#include "server/gateways.h"

enum {
        QUESTION_BYTES = 4 * KIB,
        UNREAD_BYTES = 4 * MIB, /* past this, it is not listened to until it reads its answers */
        RESTART_PAUSE_S = 1,
};

static void on_event(struct port *port);

/* The tree holds pointers to the sandboxes' places, since two have the same id during a rollback. */
static int compare_ids(const void *left, const void *right)
{
        return strcmp(left, right);
}

struct sandbox *egress_find(const struct egress *egress, const char *id)
{
        char **found = tfind(id, &egress->sandboxes, compare_ids);
        return found ? CONTAINER_OF(*found, struct sandbox, place) : NULL;
}

static int send_socket(struct sandbox *sandbox, int namespace_fd, bool is_dns)
{
        struct port *port = &sandbox->server->egress.port;
        int fd = is_dns ? network_listen(namespace_fd, SOCK_DGRAM, EGRESS_DNS_ADDRESS, NS_DEFAULTPORT)
                        : network_listen(namespace_fd, SOCK_STREAM, EGRESS_PROXY_ADDRESS, EGRESS_PROXY_PORT);
        if (fd < 0)
                return fd;

        port_attach(port, &fd, 1);
        size_t mark = frame_begin(&port->out, EGRESS_ATTACH, 0, 1);
        frame_put_text(&port->out, "sandbox", sandbox->place);
        frame_put_number(&port->out, "owner", sandbox->blueprint.owner->uid);
        frame_put_number(&port->out, "dns", is_dns);
        frame_end(&port->out, mark);
        port_flush(port);
        return 0;
}

int egress_attach(struct sandbox *sandbox, struct error *err)
{
        struct egress *egress = &sandbox->server->egress;
        bool needs_dns = sandbox->blueprint.network == NETWORK_NAT;
        bool needs_proxy = sandbox->blueprint.network == NETWORK_PROXY || gateways_exist(sandbox);

        if (!needs_dns && !needs_proxy)
                return 0;
        if (!tsearch(sandbox->place, &egress->sandboxes, compare_ids))
                return error_errno(err, ENOMEM, "give the sandbox its network");
        if (!port_is_open(&egress->port))
                return 0;

        struct cgroup cgroup = sandbox_cgroup(sandbox);
        AUTO_CLOSE int namespace_fd = network_open_namespace(&cgroup, sandbox->first_host_id);
        int r = MIN(namespace_fd, 0);
        if (r == 0 && needs_proxy)
                r = send_socket(sandbox, namespace_fd, false);
        if (r == 0 && needs_dns)
                r = send_socket(sandbox, namespace_fd, true);
        return r < 0 ? error_errno(err, r, "give the sandbox its network") : 0;
}

void egress_detach(struct sandbox *sandbox)
{
        struct egress *egress = &sandbox->server->egress;
        if (!tdelete(sandbox->place, &egress->sandboxes, compare_ids) || !port_is_open(&egress->port))
                return;
        size_t mark = frame_begin(&egress->port.out, EGRESS_DETACH, 0, 0);
        frame_put_text(&egress->port.out, "sandbox", sandbox->place);
        frame_end(&egress->port.out, mark);
        port_flush(&egress->port);
}

int egress_open(struct server *server, struct error *err)
{
        struct egress *egress = &server->egress;
        struct crew like = server->builders;

        like.role = "egress process";
        egress->started = now_usec();
        if (install_path(like.program, INSTALL_HELPERS "/sbx-egress", err) < 0)
                return -ENOENT;
        int pid = crew_spawn(&like, &egress->port, on_event, err);
        if (pid < 0)
                return pid;
        egress->pid_fd = pidfd_open(pid, 0);
        return 0;
}

void egress_close(struct egress *egress)
{
        timer_stop(&egress->restart);
        if (!port_is_open(&egress->port))
                return;
        pidfd_send_signal(egress->pid_fd, SIGKILL, NULL, 0);
        close_and_reset(&egress->pid_fd);
        port_close(&egress->port);
        egress->generation++;
        egress->waiting_questions = 0;
}

static void restart(struct timer *timer)
{
        struct server *server = CONTAINER_OF(timer, struct server, egress.restart);
        struct sandbox *sandbox;
        struct error err;

        if (egress_open(server, &err) < 0) {
                log_error("%s", err.message);
                timer_start(timer, RESTART_PAUSE_S * USEC_PER_SEC, restart);
                return;
        }
        TAILQ_FOREACH(sandbox, &server->sandboxes, link)
                if (egress_find(&server->egress, sandbox->place) && egress_attach(sandbox, &err) < 0)
                        log_warning("sandbox %s: %s", sandbox->id, err.message);
}

static void on_event(struct port *port)
{
        struct server *server = CONTAINER_OF(port, struct server, egress.port);
        struct egress *egress = &server->egress;
        struct frame frame;
        int r;

        while ((r = frame_peek(&port->in, QUESTION_BYTES, &frame)) > 0 && egress_answer(server, &frame))
                buffer_consume(&port->in, frame_size(&frame));
        port->paused = port->out.size > UNREAD_BYTES;
        port_flush(port);
        if (r == 0 && !port->ended && !port->hung_up)
                return;

        log_error("the egress process %s, and will be replaced", r == 0 ? "died" : "sent a bad frame");
        egress_close(egress);
        timer_start(&egress->restart, egress->started + RESTART_PAUSE_S * USEC_PER_SEC - now_usec(), restart);
}
