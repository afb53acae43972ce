#include "guest/relay.h"

#include <fcntl.h>

#include "base/limit.h"
#include "guest/secrets.h"

enum {
        STEPS_PER_TURN = 16,
        PIPE_SIZE_MAX = MIB, /* the most that an unprivileged process can ask for */
};

static void drop_destination(struct relay *relay)
{
        watch_close(&relay->to);
        buffer_free(&relay->pending);
        if (!relay->capture)
                watch_close(&relay->from);
}

/* Returns how many bytes are dealt with. */
static size_t deliver(struct relay *relay, const char *data, size_t size)
{
        ssize_t count = relay->to.fd < 0 ? (ssize_t)size : write(relay->to.fd, data, size);
        if (count >= 0 || errno == EAGAIN)
                return MAX(count, 0);
        drop_destination(relay);
        return size;
}

static bool deliver_pending(struct relay *relay)
{
        for (size_t count = 1; relay->pending.size > 0 && count > 0;) {
                count = deliver(relay, relay->pending.data, relay->pending.size);
                buffer_consume(&relay->pending, count);
        }
        return relay->pending.size == 0;
}

static void pass_on(struct relay *relay, const char *data, size_t size, bool last)
{
        AUTO_BUFFER struct buffer masked = { 0 };
        if (relay->masked) {
                mask_feed(&relay->mask, secrets_values(), data, size, last, &masked);
                data = buffer_text(&masked);
                size = masked.size;
        }
        if (relay->capture) {
                spool_append(&relay->spool, &relay->clip, data, size);
                clip_append(&relay->clip, data, size);
        }
        size_t delivered = deliver(relay, data, size);
        buffer_append(&relay->pending, data + delivered, size - delivered);
}

/* Returns the bytes moved, or a negative errno. */
static ssize_t move_chunk(struct relay *relay)
{
        /* splice(2) does not say which side failed or is not ready, so the end and any error are left to read(2). */
        if (!relay->capture && !relay->masked && !relay->cannot_splice && !relay->finishing) {
                ssize_t count = splice(relay->from.fd, NULL, relay->to.fd, NULL, PIPE_SIZE_MAX, SPLICE_F_NONBLOCK);
                if (count >= 0 || errno == EAGAIN)
                        return or_errno(count);
                relay->cannot_splice = true;
        }

        static char chunk[RELAY_CHUNK]; /* on the stack, the probes would touch every page */
        ssize_t count = read(relay->from.fd, chunk, sizeof(chunk));
        if (count <= 0)
                return or_errno(count);
        pass_on(relay, chunk, count, false);
        return count;
}

static void pump(struct relay *relay)
{
        for (int step = 0; relay->finishing || step < STEPS_PER_TURN; step++) {
                if (relay->finished || !deliver_pending(relay))
                        return;
                ssize_t count = relay->finishing && relay->allowance == 0 ? -EAGAIN : move_chunk(relay);
                relay->at_end = count <= 0 && count != -EAGAIN;
                if (count <= 0 && relay->finishing && relay->mask.held.size > 0) {
                        pass_on(relay, "", 0, true);
                        continue;
                }
                if (count <= 0) {
                        relay->finished = relay->finishing;
                        return;
                }
                relay->allowance -= MIN(relay->allowance, (size_t)count);
        }
        watch_rearm(relay->pending.size > 0 || relay->from.fd < 0 ? &relay->to : &relay->from);
}

static void take_turn(struct relay *relay)
{
        pump(relay);
        relay->moved(relay);
}

static void source_ready(struct watch *watch)
{
        take_turn(CONTAINER_OF(watch, struct relay, from));
}

static void destination_ready(struct watch *watch)
{
        take_turn(CONTAINER_OF(watch, struct relay, to));
}

int relay_listen(struct relay *relay)
{
        return relay->from.events ? 0 : watch_start(&relay->from, relay->from.fd, EPOLLIN, source_ready);
}

int relay_start(struct relay *relay, int from, int to)
{
        relay->from = (struct watch){ .fd = from };
        int r = to < 0 ? 0 : relay_listen(relay);
        return watch_start(&relay->to, to, EPOLLOUT, destination_ready) < 0 ? -ENOMEM : r;
}

void relay_finish(struct relay *relay)
{
        if (!relay->finishing)
                relay->allowance = PIPE_SIZE_MAX;
        relay->finishing = true;
        pump(relay);
}

void relay_abandon(struct relay *relay)
{
        drop_destination(relay);
        relay_finish(relay);
}

void relay_close(struct relay *relay)
{
        watch_close(&relay->from);
        watch_close(&relay->to);
        buffer_free(&relay->pending);
        clip_free(&relay->clip);
        mask_free(&relay->mask);
}
