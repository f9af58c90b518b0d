// Maps two huge pages and writes to them. Beyond a cgroup's limit, the first fails or the second brings SIGBUS.
#include <string.h>
#include <sys/mman.h>

int main(void) {
	const size_t size = 4 << 20;
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	if (pages == MAP_FAILED)
		return 1;
	memset(pages, 1, size);
	return 0;
}
