// ofi_beside is "ringbench run send-lat --beside" for libfabric's tcp provider, in its best case:
// the pings have an endpoint of their own.
//
//   ofi_beside PING_SIZE BULK_SIZE SECONDS
//
// Both sides spin. Prints one JSON line, with half the round trip and the rate of the writes.
#define _GNU_SOURCE
#include "ofi.h"

// The same terms as in ringbench's package plan.
enum { BULK_WINDOW = 8 };
static const double PAUSE_S = 200e-6;

enum { BULK, PINGS, ENDPOINTS };

static struct fid_ep *eps[ENDPOINTS];
static long ping_size, bulk_size, writes_posted;
static char *ping, *pong;

static void echo(void)
{
	for (;;) {
		long next = rx_done + 1;
		POST(fi_recv(eps[PINGS], ping, ping_size, NULL, 0, NULL));
		await(&rx_done, next);
		POST(fi_send(eps[PINGS], pong, ping_size, NULL, 0, NULL));
	}
}

static void fill_window(void)
{
	const struct fi_msg_rma bulk = {
		.msg_iov = &(struct iovec){ .iov_base = tx, .iov_len = bulk_size },
		.iov_count = 1,
		.rma_iov = &(struct fi_rma_iov){ .len = bulk_size, .key = KEY },
		.rma_iov_count = 1,
	};
	while (writes_posted < writes_done + BULK_WINDOW) {
		POST(fi_writemsg(eps[BULK], &bulk, FI_COMPLETION | FI_DELIVERY_COMPLETE));
		writes_posted++;
	}
}

static void step(void)
{
	fill_window();
	poll_cq();
}

static double round_trip(void)
{
	long answered = rx_done + 1;
	double start = now();
	POST(fi_send(eps[PINGS], ping, ping_size, NULL, 0, NULL));
	POST(fi_recv(eps[PINGS], pong, ping_size, NULL, 0, NULL));
	while (rx_done < answered)
		step();
	return now() - start;
}

// phase pings for that long, and then waits for the last write. It returns the number of samples.
static long phase(double seconds, double *samples)
{
	long count = 0;
	double end = now() + seconds;
	do {
		for (double resume = now() + PAUSE_S; now() < resume;)
			step();
		samples[count++] = round_trip() / 2;
	} while (now() < end);
	await(&writes_done, writes_posted);
	return count;
}

static void measure(double seconds)
{
	double *samples = calloc(seconds / PAUSE_S + 2, sizeof *samples);
	phase(seconds / 10, samples);
	long warmup_writes = writes_done;
	double start = now();
	long count = phase(seconds, samples);
	double elapsed = now() - start;
	qsort(samples, count, sizeof *samples, ascending);
	printf("{\"ops\":%ld,\"p50_us\":%.3f,\"p99_us\":%.3f,\"beside_bytes_per_s\":%.0f}\n", count, samples[count / 2] * 1e6,
	       samples[count * 99 / 100] * 1e6, (writes_done - warmup_writes) * bulk_size / elapsed);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		die("usage", "PING_SIZE BULK_SIZE SECONDS");
	double seconds = atof(argv[3]);
	ping_size = atol(argv[1]);
	bulk_size = atol(argv[2]);
	if (ping_size < 1 || bulk_size < 1 || !(seconds > 0 && seconds <= DEADLINE_S / 2))
		die("usage", "the sizes must be positive, and SECONDS above 0 and at most 15");
	ping = buffer(ping_size);
	pong = buffer(ping_size);
	pid_t server = connect_sides(eps, ENDPOINTS, bulk_size);
	if (server == 0)
		echo();
	measure(seconds);
	finish(server);
}
