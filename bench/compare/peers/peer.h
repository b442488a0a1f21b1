// Shared by the C baselines: arguments, the two pinned processes, timing and the JSON result.
//
// The server listens on PEER_ADDRESS (127.0.0.1 by default), in the network namespace that the file
// PEER_SERVER_NETNS names (the client's by default).
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { DEADLINE_S = 30 };

struct run {
	int sleeps;
	const char *test;
	long size, iters, warmup, window;
};

static void die(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(1);
}

static inline struct run parse(int argc, char **argv)
{
	if (argc != 6)
		die("usage", "spin|sleep TEST SIZE ITERS WINDOW");
	long iters = atol(argv[4]);
	if (iters < 1 || atol(argv[3]) < 1 || atol(argv[5]) < 1)
		die("usage", "SIZE, ITERS and WINDOW must be positive");
	return (struct run){ strcmp(argv[1], "sleep") == 0, argv[2], atol(argv[3]), iters, iters / 10 + 1, atol(argv[5]) };
}

static const char *server_address(void)
{
	const char *address = getenv("PEER_ADDRESS");
	return address ? address : "127.0.0.1";
}

static inline int is(const struct run *r, const char *test) { return strcmp(r->test, test) == 0; }

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static char *buffer(size_t size)
{
	return memset(aligned_alloc(4096, (size / 4096 + 1) * 4096), 1, size);
}

// split forks the server onto CPU 0 and keeps the client on CPU 1. It returns 0 in the server.
static pid_t split(int gate[2])
{
	cpu_set_t cpus;
	if (pipe(gate))
		die("pipe", "failed");
	pid_t server = fork();
	if (server < 0)
		die("fork", strerror(errno));
	if (server == 0) {
		const char *netns = getenv("PEER_SERVER_NETNS");
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (netns && setns(open(netns, O_RDONLY), CLONE_NEWNET))
			die(netns, strerror(errno));
	}
	CPU_ZERO(&cpus);
	CPU_SET(server != 0, &cpus);
	sched_setaffinity(0, sizeof cpus, &cpus);
	alarm(DEADLINE_S);
	return server;
}

static void announce(int gate[2], const struct sockaddr_in *addr)
{
	if (write(gate[1], addr, sizeof *addr) != sizeof *addr)
		die("server", "cannot announce its address");
}

static void discover(int gate[2], struct sockaddr_in *addr)
{
	close(gate[1]);
	if (read(gate[0], addr, sizeof *addr) != sizeof *addr)
		die("server", "did not start");
}

static void finish(pid_t server)
{
	fflush(stdout);
	kill(server, SIGKILL);
	waitpid(server, NULL, 0);
	_exit(0);
}

static int ascending(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static inline void report_latency(const struct run *r, double *seconds)
{
	qsort(seconds, r->iters, sizeof *seconds, ascending);
	printf("{\"test\":\"%s\",\"size\":%ld,\"p50_us\":%.3f,\"p99_us\":%.3f}\n", r->test, r->size,
	       seconds[r->iters / 2] * 1e6, seconds[r->iters * 99 / 100] * 1e6);
}

static inline void report_rate(const struct run *r, double seconds)
{
	printf("{\"test\":\"%s\",\"size\":%ld,\"msgs_per_s\":%.3f,\"bytes_per_s\":%.0f}\n", r->test,
	       r->size, r->iters / seconds, r->iters / seconds * r->size);
}
