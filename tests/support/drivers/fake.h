/* What all fake drivers share. DIRECTORY is where the library is; the device comes from macros. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Called first by each driver: logs the start, then acts out the fault that the test has set.
   Returns the status to fail with, or zero. */
static int start(const char *api) {
    char path[4096], fault[32] = "";
    FILE *file = fopen(DIRECTORY "/starts", "a");
    if (file) {
        fprintf(file, "%s %d\n", api, (int)getpid());
        fclose(file);
    }
    snprintf(path, sizeof path, "%s/%s.fault", DIRECTORY, api);
    if ((file = fopen(path, "r"))) {
        if (!fgets(fault, sizeof fault, file)) fault[0] = 0;
        fclose(file);
    }
    if (!strcmp(fault, "crash")) *(volatile int *)0 = 0;
    if (!strcmp(fault, "exit")) exit(0);
    if (!strcmp(fault, "hang")) sleep(600);
#ifndef _WIN32
    if (!strcmp(fault, "daemon") && fork() == 0) { /* keeps every pipe open */
        sleep(600);
        _exit(0);
    }
#endif
    if (!strcmp(fault, "noise")) {
        for (int i = 0; i < 20000; i++) {
            fputs("driver noise {\"\xff\n", stdout);
            fputs("driver noise\n", stderr);
        }
        fflush(stdout);
    }
    return atoi(fault);
}
