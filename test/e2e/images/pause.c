// The sandboxes' program. It reaps its children, and ends when it is told to.
#include <signal.h>
#include <unistd.h>

static void quit(int signal) { _exit(0); }

int main(void) {
	signal(SIGINT, quit);
	signal(SIGTERM, quit);
	signal(SIGCHLD, SIG_IGN);
	for (;;)
		pause();
}
